"""A Dask table prepared for clustering: a sample to search on, and passes over all its rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, TypeVar

import dask.array as da
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.clustering.data import SKIPPED, ClusterData, Columns, PerRow, prepare_frame
from bicpick.clustering.kmeans.moments import Floats, Moments, moments_of
from bicpick.clustering.kmeans.path import centres_by_count
from bicpick.clustering.kmeans.rules import NearestSite
from bicpick.clustering.kmeans.unusual import Regions, Unusual
from bicpick.core.errors import BicpickError
from bicpick.core.observations import Observations
from bicpick.data.dask.rows import DaskRows
from bicpick.data.frames import dropped_rows_note, require_columns
from bicpick.data.sampling import Survey, row_keys, survey
from bicpick.runtime.workers import Workers, block_slices

S = TypeVar("S")

SAMPLE_ROWS = 50_000
_SAMPLE_CELLS = 10_000_000
_BLOCK_ROWS, _LEAST_BLOCK_ROWS, _BLOCK_CELLS = 32_768, 2_048, 1_000_000
_N_REGIONS = 24

_Census = tuple[Moments, Unusual]


@dataclass(frozen=True, eq=False)
class PartitionedData(ClusterData):
    """`values` is only the sample. Whatever is given per row is a lazy Dask array."""

    partitions: DaskRows = field(repr=False)
    n_complete: int
    n_picked: int = 0
    whole: Moments | None = field(default=None, repr=False)  # All the rows as one cluster, if they were sampled.

    @property
    def n_unusual(self) -> int:
        return self.n_picked

    @property
    def n_obs(self) -> int:
        return self.n_complete

    @property
    def n_rows(self) -> int:
        return sum(self.partitions.lengths or ())

    def total(self, summarise: Callable[[Floats], S], merge: Callable[[S, S], S]) -> S:
        if not self.is_sampled:
            return summarise(self.values)
        summary_of = partial(_summary_of_partition, self.columns, summarise, merge)
        return self.partitions.reduce(summary_of, partial(_merged_if_any, merge), "A pass over all rows")

    def per_row(self, function: PerRow, fill: float = SKIPPED) -> Any:
        return lazily(self.partitions, self.columns, function)

    def observations(self, measure: str) -> Observations:
        return Observations(None, measure)


def lazily(partitions: DaskRows, columns: Columns, function: PerRow) -> Any:
    kind = function(np.zeros((1, len(columns.names))))
    return partitions.only(columns.names).map(partial(_applied, columns, function), kind.dtype, kind.shape[1:])


def lazily_on_new(new_rows: Any, columns: Columns, function: PerRow) -> Any:
    """A table is read by name, and an array by position."""
    partitions = DaskRows.of(new_rows)
    if isinstance(new_rows, da.Array):
        partitions = replace(partitions, columns=columns.by_position(len(partitions.columns)))
    columns.require_among(partitions.columns)
    return lazily(partitions, columns, function)


def prepare_partitions(data: Any, names: Iterable[str] | str | None, seed: int) -> PartitionedData:
    """Two passes: one draws the sample that columns are screened on, and one looks for what it missed."""
    partitions = DaskRows.of(data)
    if names is not None:
        names = [names] if isinstance(names, str) else [str(name) for name in names]
        require_columns(pd.DataFrame(columns=list(partitions.columns)), names)
        partitions = partitions.only(names)
    size = max(min(SAMPLE_ROWS, _SAMPLE_CELLS // max(len(partitions.columns), 1)), 1)
    found = survey(partitions, size, seed)
    partitions = replace(partitions, lengths=found.lengths)
    if len(found.sample) == found.n_rows:
        whole = prepare_frame(found.sample, names)
        used = partitions.only(whole.columns.names)
        return PartitionedData(whole.columns, whole.values, whole.complete, whole.notes, used, whole.n_obs)

    prepared = _screened(found, names)
    columns, used = prepared.columns, partitions.only(prepared.columns.names)
    missing = {name: found.missing[name] for name in columns.names}
    if prepared.n_obs < size / 2:  # Gaps took most of the sample, so draw it again from the complete rows.
        found = survey(used, size, seed, only_complete=True)
    uniform = _complete(columns.read(found.sample))
    regions = _regions(uniform, prepared.values, columns.scales, seed)
    census_of = partial(_census_of, columns, regions, seed, found.keys.max())
    moments, unusual = used.reduce(census_of, _merged_census, "Looking for rows unlike the sample")

    n_obs = int(moments.sizes[0])
    columns = replace(columns, scales=np.sqrt(moments.diagonals[0] / n_obs))
    values = np.concatenate([uniform, unusual.rows])
    values.flags.writeable = False
    notes = [note for note in prepared.notes if note.code != "rows_dropped"]
    notes += dropped_rows_note(missing, found.n_rows - n_obs, found.n_rows)
    complete = np.ones(len(values), dtype=bool)
    return PartitionedData(columns, values, complete, tuple(notes), used, n_obs, len(unusual.rows), moments)


def _screened(found: Survey, names: Iterable[str] | None) -> ClusterData:
    """The extremes keep a column that varies in one partition only from passing for a constant."""
    rows = pd.concat([found.sample, found.extremes], ignore_index=True)
    is_repeat = rows.select_dtypes("number").duplicated().to_numpy() & (np.arange(len(rows)) >= len(found.sample))
    try:
        return prepare_frame(rows[~is_repeat] if is_repeat.size else rows, names, len(found.sample) / found.n_rows)
    except BicpickError as error:
        raise BicpickError(f"In a sample of {len(found.sample):,} rows from all partitions: {error}") from None


def _regions(uniform: Floats, with_extremes: Floats, scales: Floats, seed: int) -> Regions:
    with Workers() as workers:
        by_count = centres_by_count(with_extremes / scales, min(_N_REGIONS, len(with_extremes)), seed, workers)
    return Regions.around(NearestSite(1 / scales, by_count[max(by_count)]), uniform)


def _census_of(
    columns: Columns, regions: Regions, seed: int, last_sampled_key: float, frame: pd.DataFrame, number: int
) -> _Census:
    """The moments of all complete rows, and the unusual ones."""

    def of_block(values: Floats, keys: Floats) -> _Census:
        if np.isnan(values.sum()):
            values, keys = _complete(values), keys[~np.isnan(values).any(axis=1)]
        return moments_of(values, np.zeros(len(values), dtype=np.int32), 1), regions.unusual(values, keys)

    keys = row_keys(seed, number, len(frame))
    keys[keys <= last_sampled_key] = np.inf
    blocks = (of_block(values, keys[rows]) for rows, values in _blocks(columns, frame))
    return reduce(_merged_census, blocks, of_block(np.empty((0, len(columns.names))), keys[:0]))


def _merged_census(first: _Census, second: _Census) -> _Census:
    return first[0].merged(second[0]), first[1].merged(second[1])


def _blocks(columns: Columns, frame: pd.DataFrame) -> Iterator[tuple[slice, Floats]]:
    """Each overwrites the last: Dask's workers hand freed memory straight back, so every new array is slow."""
    length = max(_LEAST_BLOCK_ROWS, min(_BLOCK_ROWS, _BLOCK_CELLS // len(columns.names)))
    vectors, room = columns.vectors(frame), np.empty((min(length, len(frame)), len(columns.names)))
    for rows in block_slices(len(frame), length):
        yield rows, columns.stacked([vector[rows] for vector in vectors], room)


def _complete(values: Floats) -> Floats:
    return values[~np.isnan(values).any(axis=1)] if np.isnan(values.sum()) else values


def _applied(columns: Columns, function: PerRow, frame: pd.DataFrame) -> NDArray[Any]:
    return function(columns.read(frame))


def _summary_of_partition(
    columns: Columns, summarise: Callable[[Floats], S], merge: Callable[[S, S], S], frame: pd.DataFrame, number: int
) -> Any:
    """None if it has no complete row."""
    blocks = (_complete(values) for _, values in _blocks(columns, frame))
    return reduce(partial(_merged_if_any, merge), (summarise(block) for block in blocks if len(block)), None)


def _merged_if_any(merge: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else merge(first, second)
