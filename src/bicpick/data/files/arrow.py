"""What a Parquet file's writer declared beyond the types of the values: categories, an index, and units of time."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from bicpick.core.notes import Note, quoted
from bicpick.data.files.numbers import label_of
from bicpick.data.files.options import ReadOptions

DAMAGE = (pa.ArrowException, OSError, UnicodeError)
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def categories(schema: pa.Schema) -> dict[str, bool]:
    """The columns of categories, and whether each is ordered. Categories of numbers show only in pandas' notes."""
    found = {field.name: bool(field.type.ordered) for field in schema if pa.types.is_dictionary(field.type)}
    for column in (schema.pandas_metadata or {}).get("columns", ()):
        if column.get("pandas_type") == "categorical":
            found[str(column.get("field_name"))] = bool((column.get("metadata") or {}).get("ordered"))
    return {name: is_ordered for name, is_ordered in found.items() if schema.names.count(name) == 1}


def levels(file: pq.ParquetFile, name: str) -> list[str]:
    """A column's categories in the order of its dictionary. Numbers have none, so theirs ascend."""
    pieces = (file.read_row_group(group, [name], use_threads=False)[name] for group in range(file.num_row_groups))
    if pa.types.is_dictionary(file.schema_arrow.field(name).type):
        found = pa.chunked_array([chunk.dictionary for piece in pieces for chunk in piece.chunks])
    else:
        found = pa.chunked_array([piece.unique() for piece in pieces]).sort()
    return [label for label in dict.fromkeys(map(label_of, as_text(found).drop_null().to_pylist())) if label]


def index_columns(schema: pa.Schema, options: ReadOptions) -> list[str]:
    """Those that pandas would read back as the index, unless a flag names them or the file has no others."""
    stored = [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if name in schema.names]
    wanted = (*options.text, *options.numbers, *filter(options.requests, schema.names))
    return [name for name in stored if name not in wanted] if len(stored) < len(schema) else []


def index_notes(names: Collection[str]) -> Sequence[Note]:
    message = f"Left out {quoted(names)}, which pandas saved as the index. To use it, name it in --numbers or --text."
    return [Note("row_labels", message)] if names else []


def duration_units(schema: pa.Schema) -> dict[str, str]:
    return {field.name: field.type.unit for field in schema if pa.types.is_duration(field.type)}


def finest_unit(units: Iterable[str]) -> str:
    return max(units, key=list(_UNITS).index)


def duration_notes(units: Mapping[str, str]) -> list[Note]:
    """Durations are stored as whole numbers, in a unit that the user never chose and may never have seen."""
    return [
        Note("duration_unit", f"Read the durations in '{name}' as numbers of {_UNITS[unit]}.")
        for name, unit in units.items()
    ]


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return column.cast(pa.large_string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Lists and raw bytes, for two.
        return pa.chunked_array([[None if cell is None else str(cell) for cell in column.to_pylist()]], pa.string())
