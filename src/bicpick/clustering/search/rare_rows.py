"""The rows that a fit to a sample cannot explain: outliers, or a cluster too rare for the sample to have shown.

They are too few to draw by chance and too many, once picked out, for a fair sample. So the search runs
on the sample alone and again with them, and all the rows decide between what the two find.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.fused import most_probable
from bicpick.clustering.sample import Floats, Sample
from bicpick.runtime.workers import Workers

RowTest = Callable[[Sample], NDArray[np.bool_]]

_MOST_ROWS = 100
_SOLID_ROWS = 10  # A lighter cluster of the sample's may be a chance glimpse of a rare one, and explains nothing.


def rare_rows(data: ClusterData, sample: Sample, is_far: RowTest, workers: Workers) -> Sample:
    """One pass for the rows outside `sample` that meet the test."""
    if sample.n_obs == data.n_obs:
        return sample.take(slice(0))
    scales = data.columns.scales
    far = data.total(partial(_far_rows, is_far, scales), partial(_merged, scales), workers)
    known = {row.tobytes() for row in sample.values} if len(far) else set()  # A copy would look like a tie.
    return far.take(np.array([row.tobytes() not in known for row in far.values], dtype=bool))


def are_solid(weights: Floats, sample: Sample) -> NDArray[np.bool_]:
    return weights >= min(_SOLID_ROWS / sample.n_obs, weights.max())


def far_from(gaussians: Floats, sample: Sample, n_obs: int) -> RowTest:
    """Whether a row lies farther from the sample's Gaussians than any of `n_obs` should."""
    d = sample.values.shape[1]
    variance = 2 / (9 * d)  # Wilson and Hilferty's (1931) approximation to a far quantile of chi-squared.
    limit = d * (1 - variance + math.sqrt(2 * math.log(100 * n_obs) * variance)) ** 3
    return partial(_is_beyond, gaussians[are_solid(gaussians[:, -1, -1], sample)], limit)


def _is_beyond(gaussians: Floats, limit: float, block: Sample) -> NDArray[np.bool_]:
    return most_probable(gaussians, block.values, np.zeros(block.values.shape[1]))[1] > limit


def _far_rows(is_far: RowTest, scales: Floats, block: Sample) -> Sample:
    return _thinned(block.take(is_far(block)), scales)


def _merged(scales: Floats, first: Sample, second: Sample) -> Sample:
    return _thinned(first.joined(second), scales)


def _thinned(rows: Sample, scales: Floats) -> Sample:
    """Half evenly spaced, and half each the farthest from those before, so that no small group is lost."""
    if len(rows) <= _MOST_ROWS:
        return rows
    standard, nearest = np.nan_to_num(rows.values / scales), np.full(len(rows), np.inf)
    chosen = np.linspace(0, len(rows) - 1, _MOST_ROWS // 2).astype(int).tolist()
    for place in range(_MOST_ROWS - 1):
        nearest = np.minimum(nearest, np.square(standard - standard[chosen[place]]).sum(axis=1))
        if place + 1 == len(chosen):
            chosen.append(int(nearest.argmax()))
    return rows.take(sorted(set(chosen)))
