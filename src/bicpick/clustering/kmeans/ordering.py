"""An order of the rows in which neighbours lie together."""

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.sample import Floats
from bicpick.runtime.jit import kernel

TILE = 128
_PROBES = 48


def spatial_order(values: Floats, metric: Floats) -> NDArray[np.int64]:
    """`metric` scales each column, and so defines the distance."""
    order = np.arange(len(values))
    spans = np.empty((len(values) // 8 + 64, 2), dtype=np.int64)
    _sort_spatially(values, metric * metric, order, np.empty_like(order), spans, np.empty((4, values.shape[1])))
    return order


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
