"""Parquet files as partitions of whole row groups."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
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
from bicpick.data.files import arrow
from bicpick.data.files.arrow import DAMAGE
from bicpick.data.files.cells import check_width
from bicpick.data.files.columns import as_numbers, declared_labels, labels
from bicpick.data.files.options import ReadOptions
from bicpick.data.files.parts import (
    CODES,
    DATES,
    EMPTY,
    LABELS,
    REAL,
    TIMES,
    WHOLE,
    Kind,
    agreed_kinds,
    as_column,
    naming,
)
from bicpick.data.files.table import unused_name

CELLS_PER_PART = 8_000_000  # 64 MB as numbers, of which a pass makes several copies.


@dataclass(frozen=True)
class ParquetPart:
    """`units` has the unit in which each column of durations is read, which is the same for all files."""

    path: str
    row_groups: tuple[int, ...]
    missing: tuple[str, ...]
    units: Mapping[str, str] = field(hash=False)

    @property
    def place(self) -> str:
        first = self.row_groups[0]
        return f"'{self.path}'" + (f", counting rows from the start of row group {first}" if first else "")

    def read(self, kinds: Mapping[str, Kind]) -> pd.DataFrame:
        table = self._table(list(kinds))
        with naming(self.path, *DAMAGE):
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
        with naming(self.path, *DAMAGE), pq.ParquetFile(self.path, page_checksum_verification=True) as file:
            return file.read_row_groups(self.row_groups, names, use_threads=False)

    def _values(self, table: pa.Table, name: str, kind: Kind) -> Any:
        column = table[name]
        if pa.types.is_duration(column.type):
            column = column.cast(pa.duration(self.units[name])).cast(pa.int64())
        if kind == WHOLE:
            return column.to_numpy()
        if kind == REAL and _is_number(column.type):
            values = column.cast(pa.float64(), safe=False).to_numpy()
            return as_numbers(values, self.missing) if self.missing else values
        if kind in (DATES, TIMES) and not self.missing:
            return _moments(column, kind)
        text = arrow.as_text(column).fill_null("").combine_chunks().dictionary_encode()
        cells = np.array(text.dictionary.to_pylist(), dtype=object)
        distinct = declared_labels(cells, self.missing)
        if kind == REAL:
            distinct[pd.isna(labels(cells))] = None
            try:
                distinct = as_numbers(distinct.astype(float), self.missing)
            except ValueError as error:
                raise BicpickError(f"Column '{name}' is not all numbers ({error}). Pass --missing for gaps.") from None
        values = distinct[text.indices.to_numpy()]
        if kind in (DATES, TIMES):
            return np.where(pd.isna(values), np.array("NaT", str(kind)), _moments(column, kind))
        return values


def survey_parquet(files: Sequence[str], options: ReadOptions) -> tuple[list[ParquetPart], dict[str, Kind], list[Note]]:
    """The partitions, the kind of each column, and notes. Reads only the footers and any ordered categories."""
    runs, by_file, units_by_file, index = [], {}, {}, dict[str, None]()
    orders: dict[str, list[list[str]]] = defaultdict(list)
    for name in files:
        path = str(Path(name).absolute())
        with naming(name, *DAMAGE), pq.ParquetFile(path) as file:
            if not file.metadata.num_rows:
                continue
            left_out = dict.fromkeys(arrow.index_columns(file.schema_arrow, options))
            by_file[name] = {column: kind for column, kind in _kinds(file, options).items() if column not in left_out}
            units_by_file[name] = arrow.duration_units(file.schema_arrow)
            index |= left_out
            for column, is_ordered in arrow.categories(file.schema_arrow).items():
                if is_ordered and by_file[name].get(column) == CODES:
                    orders[column].append(arrow.levels(file, column))
            runs += [(path, groups) for groups in _runs_of_row_groups(file.metadata)]
    kinds: dict[str, Kind] = {**agreed_kinds(by_file)}
    units = _agreed_units(units_by_file, by_file)
    parts = [ParquetPart(path, groups, options.missing, units) for path, groups in runs]
    notes = [*arrow.index_notes(index), *arrow.duration_notes(units)]
    for column, own in orders.items():
        if len(own) == sum(each[column] != EMPTY for each in by_file.values()) and (levels := _agreed_order(own)):
            kinds[column] = levels
        else:
            message = f"The files do not agree on the order of the categories in '{column}', so it has none."
            notes.append(Note("order_ignored", message, doubt=True))
    return parts, kinds, notes


def _agreed_units(units: Mapping[str, Mapping[str, str]], kinds: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """For each column of durations, the finest unit of any file. Both arguments are by file, and then by column."""
    agreed = {}
    for column in next(iter(kinds.values())):
        if found := {file: own[column] for file, own in units.items() if column in own}:
            if plain := [file for file, own in kinds.items() if file not in found and own[column] != EMPTY]:
                raise BicpickError(
                    f"Column '{column}' holds durations in '{next(iter(found))}' but has no unit in '{plain[0]}'. "
                    "Save it in the same way in all files."
                )
            agreed[column] = arrow.finest_unit(found.values())
    return agreed


def _agreed_order(orders: Sequence[list[str]]) -> tuple[str, ...]:
    """The one order of all the levels that keeps each file's, or none. A file lacks numbers that it does not use."""
    levels = max(orders, key=len)
    if not set().union(*orders) <= set(levels):
        with suppress(ValueError):
            levels = sorted(set().union(*orders), key=float)
    is_kept = all(own == [level for level in levels if level in present] for own in orders for present in [set(own)])
    return tuple(levels) if is_kept else ()


def _kinds(file: pq.ParquetFile, options: ReadOptions) -> dict[str, str]:
    schema = file.schema_arrow
    check_width(len(schema))
    if len(set(schema.names)) < len(schema):
        raise BicpickError("Some columns share a name; give each its own.")
    for name in (*options.text, *options.numbers):
        if name not in schema.names:
            raise unknown("column", name, schema.names)
    indices = {file.schema.column(j).path: j for j in range(file.metadata.num_columns)}
    kinds, categories = {}, arrow.categories(schema)
    for name, declared in zip(schema.names, schema.types, strict=True):
        if name in options.text or (name in categories and name not in options.numbers):
            kinds[name] = CODES
        elif _is_number(declared) or pa.types.is_duration(declared) or name in options.numbers:
            is_integer = pa.types.is_integer(declared) or pa.types.is_duration(declared)
            is_whole = is_integer and declared != pa.uint64() and not options.missing
            kinds[name] = WHOLE if is_whole and _has_no_gaps(file.metadata, indices[name]) else REAL
        elif pa.types.is_temporal(declared) and not options.requests(name):
            kinds[name] = DATES if pa.types.is_date(declared) or pa.types.is_timestamp(declared) else TIMES
        else:
            kinds[name] = EMPTY if pa.types.is_null(declared) else LABELS
    return kinds


def _is_number(declared: pa.DataType) -> bool:
    return bool(pa.types.is_integer(declared) or pa.types.is_floating(declared) or pa.types.is_decimal(declared))


def _moments(column: pa.ChunkedArray, kind: Kind) -> Any:
    if pa.types.is_time(column.type):
        column = column.cast(pa.time64("us"), safe=False).cast(pa.int64())
    return column.cast(pa.timestamp("us") if kind == DATES else pa.duration("us"), safe=False).to_numpy()


def _has_no_gaps(metadata: pq.FileMetaData, place: int) -> bool:
    statistics = (metadata.row_group(group).column(place).statistics for group in range(metadata.num_row_groups))
    return all(one is not None and one.null_count == 0 for one in statistics)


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
