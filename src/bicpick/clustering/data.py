"""`ClusterData`: the rows that are clustered, as a sample to search on and as passes over all of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.clustering.columns import Columns, PerRow
from bicpick.clustering.sample import Floats, Sample
from bicpick.core.notes import Note, counted, listed
from bicpick.core.observations import Observations
from bicpick.data.frequencies import checked_frequencies
from bicpick.data.rows import Rows
from bicpick.runtime.workers import Workers, block_slices

S = TypeVar("S")

SKIPPED = -1
_BLOCK_ROWS, _LEAST_BLOCK_ROWS, _BLOCK_CELLS = 32_768, 2_048, 1_000_000


@dataclass(frozen=True, eq=False)
class ClusterData:
    """`sample` has the distinct usable rows, centred but in their own units; of a long Dask table, only some.

    `places` says where in it each input row is, or `SKIPPED`. Of `n_rows` in the input, `n_used` are usable, and
    they stand for `n_obs` observations. `rows` are those that are not in memory. `rare` were picked out of them
    for being unlike the sample. `table` is the input with its unused columns, or a uniform sample of a Dask table.
    """

    columns: Columns
    sample: Sample = field(repr=False)
    places: NDArray[np.intp] | None = field(repr=False)
    notes: tuple[Note, ...]
    n_obs: int
    n_used: int
    n_rows: int
    frequencies: Floats | None = field(default=None, repr=False)
    rows: Rows | None = field(default=None, repr=False)
    frequency_column: str | None = None
    rare: Sample | None = field(default=None, repr=False)
    table: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)

    @property
    def n_columns(self) -> int:
        return len(self.columns.names)

    @property
    def is_sampled(self) -> bool:
        return self.places is None

    def total(self, summarise: Callable[[Sample], S], merge: Callable[[S, S], S], workers: Workers | None = None) -> S:
        """One pass: a mergeable summary of all the usable rows."""
        if self.is_sampled and self.rows is not None:
            of_partition = partial(_summary_of_partition, self._reader, summarise, merge)
            return self.rows.reduce(of_partition, partial(_merged_if_any, merge), "A pass over all rows")
        blocks = [self.sample.take(rows) for rows in block_slices(len(self.sample))]
        return reduce(merge, (workers.map if workers and len(blocks) > 1 else map)(summarise, blocks))

    def per_row(self, function: PerRow, fill: float = SKIPPED) -> Any:
        """`function` of each input row, with `fill` where the row was skipped. For a Dask table it is lazy."""
        if self.rows is not None:
            return self.columns.map(function, self.rows, self._reader.values)
        per_row = function(self.sample.values)[self.places]
        per_row[self.places == SKIPPED] = fill
        return per_row

    def usable(self, frame: pd.DataFrame) -> Sample:
        """Some more of the input's rows, without those that are skipped."""
        block = Sample(self._reader.values(frame), self._reader.frequencies(frame))
        return block.take(~self.columns.is_skipped(block.values))

    def observations(self, measure: str) -> Observations:
        if self.places is None:
            return Observations(None, measure)
        is_used = self.places != SKIPPED
        values = self.sample.values[self.places[is_used]]
        values += self.columns.offsets
        return Observations(values, measure, None if self.frequencies is None else self.frequencies[is_used])

    def summary(self) -> str:
        rows = counted(self.n_rows, "row")
        rows = rows if self.n_used == self.n_rows else f"{self.n_used:,} of {rows}"
        rows += "" if self.n_obs == self.n_used else f", which stand for {self.n_obs:,} observations,"
        return f"Used {rows} and {counted(self.n_columns, 'column')}: {listed(self.columns.names, most=12)}."

    @property
    def _reader(self) -> "_Reader":
        return _Reader(self.columns, self.frequency_column)


@dataclass(frozen=True, eq=False)
class _Reader:
    """Reads a partition. It holds no rows, so that it can travel to Dask's workers."""

    columns: Columns
    frequency_column: str | None

    def frequencies(self, frame: pd.DataFrame) -> Floats:
        name = self.frequency_column
        return np.ones(len(frame)) if name is None else checked_frequencies(frame[name])

    def values(self, frame: pd.DataFrame) -> Floats:
        """With NaN in each row that is skipped."""
        values = self.columns.read(frame)
        values[~(self.frequencies(frame) > 0)] = np.nan
        return values

    def blocks(self, frame: pd.DataFrame) -> Iterator[Sample]:
        """Each overwrites the last: Dask's workers hand freed memory straight back, so every new array is slow."""
        vectors, frequencies = self.columns.vectors(frame), self.frequencies(frame)
        length = max(_LEAST_BLOCK_ROWS, min(_BLOCK_ROWS, _BLOCK_CELLS // len(vectors)))
        room = np.empty((min(length, len(frame)), len(vectors)))
        for rows in block_slices(len(frame), length):
            block = Sample(self.columns.stacked([vector[rows] for vector in vectors], room), frequencies[rows])
            if np.isnan(block.values.sum()) or not block.frequencies.min() > 0:
                block = block.take(~self.columns.is_skipped(block.values) & (block.frequencies > 0))
            if len(block):
                yield block


def _summary_of_partition(
    reader: _Reader, summarise: Callable[[Sample], S], merge: Callable[[S, S], S], frame: pd.DataFrame, number: int
) -> Any:
    """None if it has no usable row."""
    return reduce(partial(_merged_if_any, merge), map(summarise, reader.blocks(frame)), None)


def _merged_if_any(merge: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else merge(first, second)
