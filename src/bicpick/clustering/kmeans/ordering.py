"""An order of the rows in which neighbours lie together."""

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.kmeans.cells import TILE
from bicpick.clustering.kmeans.nearest import nearest_labels
from bicpick.clustering.sample import Floats, Labels
from bicpick.runtime.jit import kernel

_PROBES = 48
_FEW_COLUMNS = 8
_MOST_GROUPS, _ROWS_PER_GROUP, _GROUPING_STEPS = 128, 24, 3


def spatial_order(values: Floats, metric: Floats) -> NDArray[np.int64]:
    """`metric` scales each column, and so defines the distance.

    In many columns, any one cut goes through most clusters, so the rows are grouped before they are cut.
    """
    groups = _groups(values, metric) if len(metric) > _FEW_COLUMNS else np.zeros(len(values), dtype=np.int32)
    order, ends = np.argsort(groups.astype(np.uint8), kind="stable"), np.cumsum(np.bincount(groups))
    spans = np.empty((len(values) // 8 + 64 + len(ends), 2), dtype=np.int64)
    spans[: len(ends), 0], spans[: len(ends), 1] = np.append(0, ends[:-1]), ends
    _sort_spatially(values, metric * metric, order, np.empty_like(order), spans, len(ends), np.empty((4, len(metric))))
    return order


def _groups(values: Floats, metric: Floats) -> Labels:
    """A rough k-means on some of the rows, with each centre numbered next after its nearest."""
    n_groups = min(len(values) // (2 * TILE) + 1, _MOST_GROUPS)
    some = values[:: max(len(values) // (_ROWS_PER_GROUP * n_groups), 1)] * metric
    sites = some[:: max(len(some) // n_groups, 1)][:n_groups]
    for _ in range(_GROUPING_STEPS):
        labels = nearest_labels(some, np.ones(len(metric)), sites)
        members = np.unique(labels)[:, None] == labels
        sites = members / members.sum(axis=1, keepdims=True) @ some
    squared, chain = np.vecdot(sites, sites) - 2 * sites @ sites.T, [0]
    while len(chain) < len(sites):
        squared[:, chain[-1]] = np.inf
        chain.append(int(squared[chain[-1]].argmin()))
    return nearest_labels(values, metric, sites[chain])


@kernel(reorder_sums=True, borrows=True)
def _sort_spatially(
    values: Floats,
    weights: Floats,
    order: NDArray[np.int64],
    spare: NDArray[np.int64],
    spans: NDArray[np.int64],
    n_spans: int,
    work: Floats,
) -> None:
    """Halve the first `spans` of `order` by a rough 2-means on a few probes, between clusters where it can."""
    n_columns = values.shape[1]
    normal, middle, low, high = work[0], work[1], work[2], work[3]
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
