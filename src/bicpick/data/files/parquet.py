"""One Parquet file's columns, typed as the file declares them. Nothing is guessed unless a flag asks for it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bicpick.core.notes import Note
from bicpick.data.files import arrow
from bicpick.data.files.cells import Cells
from bicpick.data.files.columns import as_numbers, declared_labels
from bicpick.data.files.options import ReadOptions

_NUMBER = re.compile(r"U?(?:TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")
_DATE = re.compile(r"DATE|TIMESTAMP[A-Z_ ]*")
_TIME = re.compile(r"TIME(?:_NS| WITH TIME ZONE)?")


@dataclass(frozen=True)
class ParquetSchema:
    """`types` are DuckDB's. `is_ordered` has each column of categories, and `levels` those with levels of their own."""

    names: Sequence[str]
    types: Sequence[str]
    is_ordered: Mapping[str, bool] = field(default_factory=dict)
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    index: Sequence[str] = ()
    notes: Sequence[Note] = ()

    @classmethod
    def load(cls, cells: Cells, data: bytes, options: ReadOptions) -> "ParquetSchema":
        """Load the values into `cells`. DuckDB reads more files than Arrow, but renames `T` beside `t`."""
        names, types = zip(*cells.load_parquet(data), strict=True)
        if not len(cells):
            return cls(names, types)
        try:
            file = pq.ParquetFile(pa.BufferReader(data))
            schema = file.schema_arrow
            is_ordered, index = arrow.categories(schema), arrow.index_columns(schema, options)
            levels = {
                name: arrow.levels(file, name)
                for name, has_order in is_ordered.items()
                if (has_order or schema.pandas_metadata) and pa.types.is_dictionary(schema.field(name).type)
            }
        except (*arrow.DAMAGE, ValueError) as error:
            message = f"Cannot tell which columns the file declares as categories ({error}). Name them in --text."
            return cls(names, types, notes=[Note("categories_unknown", message, doubt=True)])
        units = {name: unit for name, unit in arrow.duration_units(schema).items() if name not in index}
        notes = [*arrow.index_notes(index), *arrow.duration_notes(units)]
        return cls(schema.names, types, is_ordered, levels, index, notes)

    def is_number(self, j: int) -> bool:
        return bool(_NUMBER.fullmatch(self.types[j]))

    def column(self, cells: Cells, j: int, name: str, options: ReadOptions) -> Any:
        """The values at position `j`, which the flags know as `name`."""
        is_category = name in options.text or (name in self.is_ordered and name not in options.numbers)
        if self.is_number(j) and not is_category:
            return as_numbers(np.asarray(cells.computed(f"coalesce(c{j}::DOUBLE, 'NaN')")), options.missing)
        values = declared_labels(next(cells.columns([j], np.arange(len(cells)))), options.missing)
        if is_category:
            found = sorted(pd.Series(values).dropna().unique(), key=float if self.is_number(j) else None)
            levels = list(dict.fromkeys([*self.levels.get(name, ()), *found]))
            return pd.Categorical(values, levels, ordered=self.is_ordered.get(name, False))
        if (_DATE.fullmatch(self.types[j]) or _TIME.fullmatch(self.types[j])) and not options.requests(name):
            kind = "datetime64[us]" if _DATE.fullmatch(self.types[j]) else "timedelta64[us]"
            ticks = np.ma.filled(cells.computed(f"epoch_us(c{j})"), np.iinfo(np.int64).min).astype(kind)
            return np.where(pd.isna(values), np.array("NaT", kind), ticks)
        return values
