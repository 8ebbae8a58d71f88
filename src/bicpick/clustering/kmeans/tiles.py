"""Rows regrouped into tiles of near neighbours, so that one bound can rule a centre out for a whole tile."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.kmeans.moments import Moments, aligned, moments_of_groups
from bicpick.clustering.sample import Floats, Sample
from bicpick.runtime.jit import kernel

TILE = 128
_PROBES = 48


@dataclass(frozen=True, eq=False)
class Tiles:
    """`cells[t, :, i]` is `sample.values[order[t * TILE + i]] * metric`. The last tile is padded with its last row."""

    sample: Sample
    metric: Floats
    order: NDArray[np.int64]
    cells: Floats
    frequencies: Floats  # In tile order.

    def moments(self, places: NDArray[np.int64], starts: NDArray[np.int64]) -> Moments:
        """In the metric's units, of the rows at `places[starts[j]:starts[j + 1]]` in tile order, for each j."""
        is_repeated = self.sample.n_obs > len(self.sample)
        return moments_of_groups(self.cells, places, starts, self.frequencies if is_repeated else None)

    @cached_property
    def whole(self) -> Moments:
        return self.moments(np.arange(len(self.order)), np.array([0, len(self.order)]))


def tiled(sample: Sample, metric: Floats) -> Tiles:
    """`metric` scales each column, and so defines the distance."""
    values, n_rows = sample.values, len(sample)
    order = np.arange(n_rows)
    spans = np.empty((n_rows // 8 + 64, 2), dtype=np.int64)
    _sort_spatially(values, metric * metric, order, np.empty_like(order), spans, np.empty((4, values.shape[1])))
    cells = aligned((-(-n_rows // TILE), values.shape[1], TILE))
    _fill_cells(values, order, metric, cells)
    return Tiles(sample, metric, order, cells, sample.frequencies[order])


@kernel
def _fill_cells(values: Floats, order: NDArray[np.int64], metric: Floats, cells: Floats) -> None:
    for tile in range(len(cells)):
        for lane in range(TILE):
            row = order[min(tile * TILE + lane, len(order) - 1)]
            for column in range(len(metric)):
                cells[tile, column, lane] = values[row, column] * metric[column]


@kernel(reorder_sums=True)
def _sort_spatially(
    values: Floats,
    weights: Floats,
    order: NDArray[np.int64],
    spare: NDArray[np.int64],
    spans: NDArray[np.int64],
    work: Floats,
) -> None:
    """Halve spans of `order` by a rough 2-means on a few probes, which cuts between clusters where it can."""
    n_columns = values.shape[1]
    normal, middle, low, high = work[0], work[1], work[2], work[3]
    spans[0, 0], spans[0, 1], n_spans = 0, len(order), 1
    while n_spans:
        n_spans -= 1
        first, last = spans[n_spans, 0], spans[n_spans, 1]
        length = last - first
        if length <= TILE // 2:
            continue
        for column in range(n_columns):
            low[column], high[column] = values[order[first], column], values[order[first + length // 2], column]
        for _ in range(4):
            for column in range(n_columns):
                normal[column] = (high[column] - low[column]) * weights[column]
                middle[column] = (high[column] + low[column]) / 2
                low[column] = high[column] = 0.0
            n_high = 0
            for probe in range(_PROBES):
                row = order[first + probe * length // _PROBES]
                side = 0.0
                for column in range(n_columns):
                    side += (values[row, column] - middle[column]) * normal[column]
                n_high += side > 0
                for column in range(n_columns):
                    work[3 if side > 0 else 2, column] += values[row, column]
            for column in range(n_columns):
                low[column] /= max(_PROBES - n_high, 1)
                high[column] /= max(n_high, 1)
        cut, n_above = first, 0
        for place in range(first, last):
            row = order[place]
            side = 0.0
            for column in range(n_columns):
                side += (values[row, column] - middle[column]) * normal[column]
            order[cut], spare[n_above] = row, row
            cut += side <= 0
            n_above += side > 0
        for place in range(n_above):
            order[cut + place] = spare[place]
        # A lopsided cut, from ties or outliers, would make the sort quadratic.
        if min(cut - first, last - cut) <= length // 100:
            cut = first + length // 2
        spans[n_spans, 1], spans[n_spans + 1, 0], spans[n_spans + 1, 1] = cut, cut, last
        n_spans += 2
