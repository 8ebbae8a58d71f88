"""How each column is modelled, and how any table's rows become the numbers that those models see."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.clustering.columns import Columns
from bicpick.clustering.sample import Floats
from bicpick.core.errors import BicpickError
from bicpick.data.categories import Unscored, as_label
from bicpick.data.frames import float_values, is_number_column

CONTINUOUS, COUNT, ORDINAL, CATEGORICAL = TYPES = ("continuous", "count", "ordinal", "categorical")


class Field(NamedTuple):
    """One column of the numbers that a model sees, made from the variable numbered `source`."""

    source: int
    type: str
    n_levels: int = 0
    step: float = 0.0


@dataclass(frozen=True)
class TableVariable:
    """`levels` are those of an ordinal or categorical column, and `heaps` values with a probability of their own.

    A column with heaps makes two fields: the value, with a gap on a heap, and a category for which heap, if any.
    With a heap at 0, the rest of a count is counted from 1.
    """

    name: str
    type: str
    levels: tuple[Any, ...] = ()
    heaps: tuple[float, ...] = ()
    step: float = 0.0

    @property
    def origin(self) -> int:
        return int(self.type == COUNT and 0 in self.heaps)

    def fields(self, source: int) -> list[Field]:
        own = Field(source, self.type, len(self.levels), self.step)
        return [own, Field(source, CATEGORICAL, len(self.heaps) + 1)] if self.heaps else [own]

    def encoded(self, column: pd.Series) -> list[Floats]:
        """A value that is not among the levels is a gap."""
        if self.levels == ("False", "True") and is_number_column(column):
            return [_codes((0, 1), float_values(column))]
        if self.levels and isinstance(self.levels[0], str):
            try:
                return [_codes(self.levels, labels_of(column))]
            except TypeError:
                raise BicpickError(f"Column '{self.name}' of the new rows does not hold labels; convert it.") from None
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object)
        if not is_number_column(column) and column.notna().any():
            raise BicpickError(f"Column '{self.name}' of the new rows is not numeric; convert it first.")
        return self.encoded_numbers(float_values(column))

    def unknown_levels(self, column: pd.Series) -> set[Any]:
        rest = column[np.isnan(self.encoded(column)[0])].dropna()
        return set(labels_of(rest).categories if isinstance(self.levels[0], str) else float_values(rest).tolist())

    def encoded_numbers(self, values: Floats) -> list[Floats]:
        if self.levels:
            return [_codes(self.levels, values)]
        if self.type == COUNT and np.any((values < 0) | (values % 1 > 0)):
            raise BicpickError(
                f"Column '{self.name}' is modelled as a count, but has values that are negative or not whole. "
                "Correct them, or give it the type 'continuous'."
            )
        if not self.heaps:
            return [values]
        which = np.nan_to_num(_codes(self.heaps, values) + 1)
        return [np.where(which > 0, np.nan, values - self.origin), np.where(np.isnan(values), np.nan, which)]


def labels_of(column: pd.Series) -> pd.Categorical:
    """The cells as text, so that True is 'True' however a file or a partition was read."""
    codes, distinct = pd.factorize(column)
    texts = list(map(as_label, distinct))
    again, labels = pd.factorize(np.array(texts, dtype=object))
    return pd.Categorical.from_codes(np.append(again, -1)[codes], labels)


def _codes(levels: Sequence[Any], values: Any) -> Floats:
    if isinstance(values, pd.Categorical):
        return np.append(_codes(levels, values.categories), np.nan)[values.codes]
    codes = pd.Index(levels).get_indexer(values)
    return np.where(codes < 0, np.nan, codes)


@dataclass(frozen=True, eq=False)
class TableColumns(Columns):
    """`names` and `variables` have an entry for each column of the table, and the arrays one for each field."""

    variables: tuple[TableVariable, ...]

    @cached_property
    def fields(self) -> list[Field]:
        return [field for source, variable in enumerate(self.variables) for field in variable.fields(source)]

    @cached_property
    def types(self) -> NDArray[np.str_]:
        return np.array([field.type for field in self.fields])

    @cached_property
    def n_levels(self) -> NDArray[np.intp]:
        return np.array([field.n_levels for field in self.fields])

    @property
    def is_all_categorical(self) -> bool:
        return all(variable.type == CATEGORICAL for variable in self.variables)

    def is_skipped(self, values: Floats) -> Any:
        return np.isnan(values).all(axis=1)

    def read_new(self, new_rows: Any) -> Floats:
        """A row with an unseen level is left with no value, and so gets no cluster."""
        frame = self.frame_of(new_rows).reset_index(drop=True)
        vectors, unscored = [], Unscored(len(frame))
        for variable in self.variables:
            if variable.levels:
                places = unscored.places(variable.levels, frame[variable.name])
                vectors.append(np.where(places < 0, np.nan, places))
            else:
                vectors += variable.encoded(frame[variable.name])
        values = self.stacked(vectors)
        values[unscored.rows] = np.nan
        unscored.warn()
        return values

    def vectors(self, new_rows: Any) -> list[Floats]:
        frame = self.frame_of(new_rows)
        return [vector for variable in self.variables for vector in variable.encoded(frame[variable.name])]
