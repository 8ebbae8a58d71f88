"""CSV files as partitions. Each goes through the one reader, and then all must agree."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd

from bicpick.errors import BicpickError
from bicpick.frames import refuse_stray_words
from bicpick.notes import Note, counted, quoted
from bicpick.partitioned.partitions import computed, opaque
from bicpick.reading import read_table
from bicpick.reading.columns import labels, without_words
from bicpick.reading.layout import NoRowsError
from bicpick.reading.options import ReadOptions
from bicpick.reading.parts import CODES, EMPTY, LABELS, REAL, WHOLE, Survey, agreed_kinds, as_column, naming
from bicpick.reading.table import InputTable


@dataclass(frozen=True)
class TextPart:
    """In the `signed` columns some file has a '+', beside which '-' is a label and not a gap."""

    path: str
    options: ReadOptions
    signed: frozenset[str] = frozenset()

    @property
    def place(self) -> str:
        return f"'{self.path}'"

    def read(self, kinds: Mapping[str, str]) -> pd.DataFrame:
        table = self._table()
        columns = {name: as_column(self._values(table, name, kind), kind) for name, kind in kinds.items()}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(table.frame)), copy=False)

    def write_with(self, stem: Path, columns: Mapping[str, Any]) -> None:
        self._table().write_with(stem.with_suffix(".csv"), columns)

    def _table(self) -> InputTable:
        with naming(self.path):
            return read_table(self.path, self.options, jobs=1)

    def _values(self, table: InputTable, name: str, kind: str) -> Any:
        column = table.frame[name]
        # A file with nothing but "none" in a column takes it for a gap, though the others show it to be a label.
        if kind in (LABELS, CODES) and (column.dtype.kind == "f" or name in self.signed):
            cells = np.array([*table.text(name), "+" if name in self.signed else ""], dtype=object)
            return labels(without_words(cells, self.options.missing))[:-1]
        return column.to_numpy(dtype=object, na_value=None) if kind in (LABELS, CODES) else column.to_numpy()


@dataclass(frozen=True)
class _Findings:
    """What one file showed. `mark` is its decimal mark, if any number depends on that."""

    kinds: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[Note] = ()
    mark: str | None = None
    signed: frozenset[str] = frozenset()


def survey_text(files: Sequence[str], options: ReadOptions) -> Survey:
    """Reads every file once, on the workers."""
    examine = opaque(_examine)
    tasks = [examine(name, str(Path(name).absolute()), options) for name in files]
    found: dict[str, _Findings] = dict(zip(files, computed(dask.delayed(tasks)), strict=True))
    filled = {name: one for name, one in found.items() if one.kinds}
    kinds = agreed_kinds({name: one.kinds for name, one in filled.items()})
    example_of = {one.mark: name for name, one in reversed(filled.items())}
    if "." in example_of and "," in example_of:
        raise BicpickError(
            f"'{example_of[',']}' has decimal commas, but '{example_of['.']}' seems to have decimal points. "
            "Say how to read the likes of 1,234 and 1.234 with --decimal comma or --decimal point."
        )
    signed = frozenset[str]().union(*(one.signed for one in filled.values()))
    notes = _gathered_notes(filled)
    if empty := [name for name in files if name not in filled]:
        notes.append(Note("files_empty", f"Found no rows in {quoted(empty, most=3)}."))
    return Survey([TextPart(str(Path(name).absolute()), options, signed) for name in filled], kinds, notes)


def _examine(name: str, path: str, options: ReadOptions) -> _Findings:
    with naming(name):
        try:
            table = read_table(path, options, jobs=1)
        except NoRowsError:
            return _Findings()
        columns = {str(label): column for label, column in table.frame.items()}
        for column in columns.values():
            refuse_stray_words(column)
    kinds = {label: _kind(column) for label, column in columns.items()}
    has_fractions = any((columns[label] % 1 > 0).any() for label, kind in kinds.items() if kind == REAL)
    has_mark = has_fractions or table.decimal == "," or any(note.code == "thousands_marks" for note in table.notes)
    signed = frozenset(label for label, kind in kinds.items() if kind in (LABELS, CODES) and "+" in set(columns[label]))
    return _Findings(kinds, table.notes, table.decimal if has_mark else None, signed)


def _kind(column: pd.Series) -> str:
    if column.isna().all():
        return EMPTY
    if isinstance(column.dtype, pd.CategoricalDtype):
        return CODES
    return {"i": WHOLE, "f": REAL}.get(column.dtype.kind, LABELS)


def _gathered_notes(found: Mapping[str, _Findings]) -> list[Note]:
    """Of each sort of note, those of the first file that has any, and how many more files do."""
    by_sort: dict[tuple[str, bool], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, one in found.items():
        for note in one.notes:
            by_sort[note.code, note.doubt][name].append(note.message)
    notes = []
    for (code, doubt), by_file in by_sort.items():
        first, *others = by_file
        more = f" Likewise in {counted(len(others), 'more file')}: {quoted(others, most=2)}." if others else ""
        notes.append(Note(code, f"'{first}': {' '.join(by_file[first])}{more}", doubt))
    return notes
