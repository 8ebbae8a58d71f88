"""A Dask table prepared for clustering: a sample to search on, and passes over all its rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.blocks import Workers, block_slices
from bicpick.clustering.data import SKIPPED, ClusterData, Columns, PerRow, prepare_frame
from bicpick.clustering.kmeans.moments import Floats, Moments, moments_of
from bicpick.clustering.kmeans.path import centres_by_count
from bicpick.clustering.kmeans.rules import NearestSite
from bicpick.frames import require_columns
from bicpick.notes import Note, counted, listed
from bicpick.observations import Observations
from bicpick.partitioned.partitions import Partitions
from bicpick.partitioned.sampling import Survey, row_keys, survey

S = TypeVar("S")

SAMPLE_ROWS = 50_000
_SAMPLE_CELLS = 10_000_000
_BLOCK_ROWS = 32_768
_N_REGIONS = 24
_ROWS_PER_REGION = 40


@dataclass(frozen=True, eq=False)
class PartitionedData(ClusterData):
    """`values` is only the sample. Whatever is given per row is a lazy Dask array."""

    partitions: Partitions = field(repr=False)
    n_complete: int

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


def lazily(partitions: Partitions, columns: Columns, function: PerRow) -> Any:
    kind = function(np.zeros((1, len(columns.names))))
    return partitions.only(columns.names).per_row(partial(_applied, columns, function), kind.dtype, kind.shape[1:])


def prepare_partitions(data: Any, names: Iterable[str] | str | None, seed: int) -> PartitionedData:
    """Two passes: one draws the sample that columns are screened on, and one looks for what it missed."""
    partitions = Partitions.of(data)
    if names is not None:
        names = [names] if isinstance(names, str) else [str(name) for name in names]
        require_columns(pd.DataFrame(columns=list(partitions.columns)), names)
        partitions = partitions.only(names)
    found = survey(partitions, max(min(SAMPLE_ROWS, _SAMPLE_CELLS // max(len(partitions.columns), 1)), 1), seed)
    partitions = replace(partitions, lengths=found.lengths)
    if len(found.sample) == found.n_rows:
        whole = prepare_frame(found.sample, names)
        used = partitions.only(whole.columns.names)
        return PartitionedData(whole.columns, whole.values, whole.complete, whole.notes, used, whole.n_obs)

    # The extremes keep a column that varies in one partition only from passing for a constant.
    screened = pd.concat([found.sample, found.extremes], ignore_index=True)
    is_repeat = screened.duplicated().to_numpy() & (np.arange(len(screened)) >= len(found.sample))
    prepared = prepare_frame(screened[~is_repeat], names, share=len(found.sample) / found.n_rows)
    columns, used = prepared.columns, partitions.only(prepared.columns.names)
    uniform = _complete(columns.read(found.sample))
    regions = _Regions.of(prepared.values, columns.scales, seed)
    census = used.reduce(partial(_census_of, columns, regions, seed, found.keys.max()), _Census.merged, "Counting rows")

    n_obs = int(census.moments.sizes[0])
    columns = replace(columns, scales=np.sqrt(census.moments.diagonals[0] / n_obs))
    values = np.concatenate([uniform, census.rows])
    values.flags.writeable = False
    notes = [note for note in prepared.notes if note.code != "rows_dropped"] + _dropped_notes(found, columns, n_obs)
    return PartitionedData(columns, values, np.ones(len(values), dtype=bool), tuple(notes), used, n_obs)


@dataclass(frozen=True, eq=False)
class _Regions:
    """A rough k-means of the sample. A row is unusual if far from every centre, or in a region with few rows."""

    rule: NearestSite
    reach: Floats  # Per region, the squared distance beyond which a row is unusual.

    @classmethod
    def of(cls, sample: Floats, scales: Floats, seed: int) -> "_Regions":
        with Workers() as workers:
            by_count = centres_by_count(sample / scales, min(_N_REGIONS, len(sample)), seed, workers)
        rule = NearestSite(1 / scales, by_count[max(by_count)])
        labels, squared = _located(rule, sample)
        # The usual distance is a high quantile, since the sample also holds the extremes.
        usual = np.quantile(squared, 0.995)
        is_sparse = np.bincount(labels, minlength=len(rule)) < _ROWS_PER_REGION
        return cls(rule, np.where(is_sparse, -1, usual * (1 + 6 / np.sqrt(sample.shape[1]))))


@dataclass(frozen=True, eq=False)
class _Census:
    """The moments of all complete rows, and from each region the unusual rows of lowest key."""

    moments: Moments
    rows: Floats
    regions: NDArray[np.int32]
    keys: Floats

    def merged(self, other: "_Census") -> "_Census":
        rows, keys = np.concatenate([self.rows, other.rows]), np.concatenate([self.keys, other.keys])
        regions = np.concatenate([self.regions, other.regions])
        order = np.lexsort((keys, regions))
        place_in_region = np.arange(len(order)) - np.searchsorted(regions[order], regions[order])
        kept = order[place_in_region < _ROWS_PER_REGION]
        return _Census(self.moments.merged(other.moments), rows[kept], regions[kept], keys[kept])


def _census_of(
    columns: Columns, regions: _Regions, seed: int, last_sampled_key: float, frame: pd.DataFrame, number: int
) -> _Census:
    def of_block(values: Floats, keys: Floats) -> _Census:
        if np.isnan(values.sum()):
            values, keys = _complete(values), keys[~np.isnan(values).any(axis=1)]
        labels, squared = _located(regions.rule, values)
        unusual = (squared > regions.reach[labels]) & (keys > last_sampled_key)
        return _Census(moments_of(values, np.zeros_like(labels), 1), values[unusual], labels[unusual], keys[unusual])

    keys = row_keys(seed, number, len(frame))
    blocks = (of_block(values, keys[rows]) for rows, values in _blocks(columns, frame))
    return reduce(_Census.merged, blocks, of_block(np.empty((0, len(columns.names))), keys[:0]))


def _located(rule: NearestSite, values: Floats) -> tuple[NDArray[np.int32], Floats]:
    labels = rule.assign(values)
    gaps = values * rule.metric - rule.sites[labels]
    return labels, np.einsum("ij,ij->i", gaps, gaps)


def _dropped_notes(found: Survey, columns: Columns, n_obs: int) -> list[Note]:
    if not (n_dropped := found.n_rows - n_obs):
        return []
    where = listed(f"'{name}' ({found.missing[name]:,})" for name in columns.names if found.missing[name])
    message = f"Left out {n_dropped:,} of {counted(found.n_rows, 'row')} with missing values in {where}."
    return [Note("rows_dropped", message, doubt=n_dropped > found.n_rows / 5)]


def _blocks(columns: Columns, frame: pd.DataFrame) -> Iterator[tuple[slice, Floats]]:
    vectors = columns.vectors(frame)
    for rows in block_slices(len(frame), _BLOCK_ROWS):
        yield rows, columns.stacked([vector[rows] for vector in vectors])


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
