"""CSV files as partitions. Each goes through the one reader, and then all must agree."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, quoted
from bicpick.data.dask.rows import computed, opaque
from bicpick.data.files import read_table
from bicpick.data.files.columns import labels, without_words
from bicpick.data.files.layout import NoRowsError
from bicpick.data.files.options import ReadOptions
from bicpick.data.files.parts import CODES, EMPTY, LABELS, REAL, WHOLE, Kind, agreed_kinds, as_column, naming
from bicpick.data.files.table import InputTable
from bicpick.data.frames import refuse_stray_words

_ROOM_PER_BYTE = 50  # Parsed numbers can be many times their compressed text, and the disk is not ours to fill.


@dataclass(frozen=True)
class TextPart:
    """In the `signed` columns some file has a '+', beside which '-' is a label and not a gap.

    `parsed` holds the file's frame, if there was room to keep it.
    """

    path: str
    options: ReadOptions
    parsed: Path | None
    signed: frozenset[str] = frozenset()

    @property
    def place(self) -> str:
        return f"'{self.path}'"

    def read(self, kinds: Mapping[str, Kind]) -> pd.DataFrame:
        table = cache(self._table)
        frame = table().frame if self.parsed is None else pd.read_pickle(self.parsed)
        columns = {name: as_column(self._values(frame[name], kind, table), kind) for name, kind in kinds.items()}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)), copy=False)

    def write_with(self, stem: Path, columns: Mapping[str, Any]) -> None:
        self._table().write_with(stem.with_suffix(".csv"), columns)

    def _table(self) -> InputTable:
        with naming(self.path):
            return read_table(self.path, self.options, jobs=1)

    def _values(self, column: pd.Series, kind: Kind, table: Callable[[], InputTable]) -> Any:
        name = str(column.name)
        # A file with nothing but "none" in a column takes it for a gap, though the others show it to be a label.
        is_unsure = column.dtype.kind == "f" or (name in self.signed and name not in self.options.text)
        if kind in (LABELS, CODES) and is_unsure:
            cells = np.array([*table().text(name), "+" if name in self.signed else ""], dtype=object)
            return labels(without_words(cells, self.options.missing))[:-1]
        return column.to_numpy(dtype=object, na_value=None) if kind in (LABELS, CODES) else column.to_numpy()


@dataclass(frozen=True)
class _Findings:
    """What one file showed. `mark` is its decimal mark, if any number depends on that."""

    kinds: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[Note] = ()
    mark: str | None = None
    signed: frozenset[str] = frozenset()


def survey_text(
    files: Sequence[str], options: ReadOptions, scratch: Path | None
) -> tuple[list[TextPart], dict[str, str], list[Note]]:
    """Reads every file once, on the workers. If `scratch` has room to spare, later passes need not parse them again."""
    n_bytes = sum(Path(name).stat().st_size for name in files)
    if scratch and _ROOM_PER_BYTE * n_bytes > shutil.disk_usage(scratch).free:
        scratch = None
    parts = {
        name: TextPart(str(Path(name).absolute()), options, scratch and scratch / str(number))
        for number, name in enumerate(files)
    }
    tasks = [opaque(_examine)(name, opaque(part)) for name, part in parts.items()]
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
    return [replace(parts[name], signed=signed) for name in filled], kinds, notes


def _examine(name: str, part: TextPart) -> _Findings:
    with naming(name):
        try:
            table = read_table(part.path, part.options, jobs=1)
        except NoRowsError:
            return _Findings()
        columns = {str(label): column for label, column in table.frame.items()}
        for column in columns.values():
            refuse_stray_words(column)
    if part.parsed:
        table.frame.to_pickle(part.parsed)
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
    by_sort: dict[Note, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, one in found.items():
        for note in one.notes:
            by_sort[replace(note, message="")][name].append(note.message)
    notes = []
    for sort, by_file in by_sort.items():
        first, *others = by_file
        more = f" Likewise in {counted(len(others), 'more file')}: {quoted(others, most=2)}." if others else ""
        notes.append(replace(sort, message=f"'{first}': {' '.join(by_file[first])}{more}"))
    return notes
