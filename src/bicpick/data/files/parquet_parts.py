"""Parquet files as partitions of whole row groups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bicpick.core.checks import unknown
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note
from bicpick.core.writing import atomic
from bicpick.data.files.cells import check_width
from bicpick.data.files.columns import as_numbers, labels, without_words
from bicpick.data.files.options import ReadOptions
from bicpick.data.files.parts import CODES, EMPTY, LABELS, REAL, WHOLE, agreed_kinds, as_column, naming
from bicpick.data.files.table import unused_name

CELLS_PER_PART = 8_000_000  # 64 MB as numbers, of which a pass makes several copies.
_PANDAS_INDEX = "__index_level_0__"
_DAMAGE = (pa.ArrowException, OSError, UnicodeError)


@dataclass(frozen=True)
class ParquetPart:
    path: str
    row_groups: tuple[int, ...]
    missing: tuple[str, ...]

    @property
    def place(self) -> str:
        first = self.row_groups[0]
        return f"'{self.path}'" + (f", counting rows from the start of row group {first}" if first else "")

    def read(self, kinds: Mapping[str, str]) -> pd.DataFrame:
        table = self._table(list(kinds))
        with naming(self.path, *_DAMAGE):
            columns = {name: as_column(self._values(table, name, kind), kind) for name, kind in kinds.items()}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)

    def write_with(self, stem: Path, columns: Mapping[str, Any]) -> None:
        table = self._table(None)
        for name, values in columns.items():
            added = pa.array(values, pa.string() if values.dtype == object else None, from_pandas=True)
            table = table.append_column(unused_name(name, set(table.column_names)), added)
        with atomic(stem.with_suffix(".parquet")) as scratch:
            pq.write_table(table, scratch)

    def _table(self, names: list[str] | None) -> pa.Table:
        with naming(self.path, *_DAMAGE), pq.ParquetFile(self.path, page_checksum_verification=True) as file:
            return file.read_row_groups(self.row_groups, names, use_threads=False)

    def _values(self, table: pa.Table, name: str, kind: str) -> Any:
        column = table[name]
        if kind == WHOLE:
            return column.to_numpy()
        if kind == REAL and _is_number(column.type):
            values = column.cast(pa.float64(), safe=False).to_numpy()
            return as_numbers(values, self.missing) if self.missing else values
        text = _as_text(column).fill_null("").combine_chunks().dictionary_encode()
        # A partition cannot tell whether another has a '+', beside which '-' is a label and not a gap.
        distinct = labels(without_words(np.array([*text.dictionary.to_pylist(), "+"], dtype=object), self.missing))[:-1]
        if kind == REAL:
            try:
                distinct = as_numbers(distinct.astype(float), self.missing)
            except ValueError as error:
                raise BicpickError(f"Column '{name}' is not all numbers ({error}). Pass --missing for gaps.") from None
        return distinct[text.indices.to_numpy()]


def survey_parquet(files: Sequence[str], options: ReadOptions) -> tuple[list[ParquetPart], dict[str, str], list[Note]]:
    """The partitions, the kind of each column, and notes. Reads only the footers."""
    parts, by_file = [], {}
    for name in files:
        path = str(Path(name).absolute())
        with naming(name, *_DAMAGE), pq.ParquetFile(path) as file:
            if file.metadata.num_rows:
                by_file[name] = _kinds(file, options)
                parts += [ParquetPart(path, groups, options.missing) for groups in _runs_of_row_groups(file.metadata)]
    had_index = [own.pop(_PANDAS_INDEX, None) for own in by_file.values()]
    notes = [Note("row_labels", f"Left out '{_PANDAS_INDEX}', which only numbers or names the rows.")]
    return parts, agreed_kinds(by_file), notes if any(had_index) else []


def _kinds(file: pq.ParquetFile, options: ReadOptions) -> dict[str, str]:
    schema = file.schema_arrow
    check_width(len(schema))
    if len(set(schema.names)) < len(schema):
        raise BicpickError("Some columns share a name; give each its own.")
    for name in (*options.text, *options.numbers):
        if name not in schema.names:
            raise unknown("column", name, schema.names)
    indices = {file.schema.column(j).path: j for j in range(file.metadata.num_columns)}
    kinds = {}
    for name, declared in zip(schema.names, schema.types, strict=True):
        if name in options.text:
            kinds[name] = CODES
        elif _is_number(declared) or name in options.numbers:
            is_whole = pa.types.is_integer(declared) and declared != pa.uint64() and not options.missing
            kinds[name] = WHOLE if is_whole and _has_no_gaps(file.metadata, indices[name]) else REAL
        else:
            kinds[name] = EMPTY if pa.types.is_null(declared) else LABELS
    return kinds


def _is_number(declared: pa.DataType) -> bool:
    return bool(pa.types.is_integer(declared) or pa.types.is_floating(declared) or pa.types.is_decimal(declared))


def _has_no_gaps(metadata: pq.FileMetaData, place: int) -> bool:
    statistics = (metadata.row_group(group).column(place).statistics for group in range(metadata.num_row_groups))
    return all(one is not None and one.null_count == 0 for one in statistics)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return column.cast(pa.large_string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Lists and raw bytes, for two.
        return pa.chunked_array([[None if cell is None else str(cell) for cell in column.to_pylist()]], pa.string())


def _runs_of_row_groups(metadata: pq.FileMetaData) -> Iterator[tuple[int, ...]]:
    run: list[int] = []
    n_cells = 0
    for group in range(metadata.num_row_groups):
        size = metadata.row_group(group).num_rows * metadata.num_columns
        if run and n_cells + size > CELLS_PER_PART:
            yield tuple(run)
            run, n_cells = [], 0
        run.append(group)
        n_cells += size
    yield tuple(run)
