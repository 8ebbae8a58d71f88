"""The rows that a fit to a sample cannot explain: outliers, or a cluster too rare for the sample to have shown.

They are too few to draw by chance and too many, once picked out, for a fair sample. So the search runs
on the sample alone and again with them, and all the rows decide between what the two find.
"""

import math
from functools import partial

import numpy as np

from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.fused import most_probable
from bicpick.clustering.sample import Floats, Sample
from bicpick.runtime.workers import Workers

_MOST_ROWS = 100
_SOLID_ROWS = 10  # A lighter cluster of the sample's may be a chance glimpse of a rare one, and explains nothing.


def rare_rows(data: ClusterData, sample: Sample, gaussians: Floats, workers: Workers) -> Sample:
    """One pass for the rows outside `sample` that lie farther from these Gaussians than any of the data's should."""
    if sample.n_obs == data.n_obs:
        return sample.take(slice(0))
    weights = gaussians[:, -1, -1]
    solid = gaussians[weights >= min(_SOLID_ROWS / sample.n_obs, weights.max())]
    # Wilson and Hilferty's (1931) approximation to a far quantile of chi-squared.
    variance = 2 / (9 * data.n_columns)
    limit = data.n_columns * (1 - variance + math.sqrt(2 * math.log(100 * data.n_obs) * variance)) ** 3
    scales = data.columns.scales
    far = data.total(partial(_beyond, solid, limit, scales), partial(_merged, scales), workers)
    known = {row.tobytes() for row in sample.values} if len(far) else set()  # A copy would look like a tie.
    return far.take(np.array([row.tobytes() not in known for row in far.values], dtype=bool))


def _beyond(gaussians: Floats, limit: float, scales: Floats, block: Sample) -> Sample:
    return _thinned(block.take(most_probable(gaussians, block.values, np.zeros(len(scales)))[1] > limit), scales)


def _merged(scales: Floats, first: Sample, second: Sample) -> Sample:
    return _thinned(first.joined(second), scales)


def _thinned(rows: Sample, scales: Floats) -> Sample:
    """Half evenly spaced, and half each the farthest from those before, so that no small group is lost."""
    if len(rows) <= _MOST_ROWS:
        return rows
    standard, nearest = rows.values / scales, np.full(len(rows), np.inf)
    chosen = np.linspace(0, len(rows) - 1, _MOST_ROWS // 2).astype(int).tolist()
    for place in range(_MOST_ROWS - 1):
        nearest = np.minimum(nearest, np.square(standard - standard[chosen[place]]).sum(axis=1))
        if place + 1 == len(chosen):
            chosen.append(int(nearest.argmax()))
    return rows.take(sorted(set(chosen)))
