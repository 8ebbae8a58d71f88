"""Model-based hierarchical agglomeration (Banfield and Raftery 1993; Fraley 1998).

Each step joins the two groups whose union costs the least classification likelihood, with a full
covariance for every group. The determinant of a small group is zero, so its trace stands in.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.mixture.components import Floats
from bicpick.numerics import matrices
from bicpick.numerics.matrices import cholesky
from bicpick.runtime.jit import kernel


def partitions(points: Floats, counts: list[int], stop: NDArray[np.int64]) -> dict[int, NDArray[np.int64]]:
    """Each point's group, for those of `counts` that do not exceed the number of points."""
    n_points, n_columns = points.shape
    means = np.ascontiguousarray((points - points.mean(axis=0)) / math.sqrt(points.var(axis=0).mean() or 1.0))
    joins = _agglomerate(means, np.zeros((n_points, n_columns, n_columns)), stop)
    found = {}
    for count in (count for count in counts if count <= n_points):
        groups = np.arange(n_points)
        kept, absorbed = joins[: n_points - count].T
        groups[absorbed] = kept
        while (groups != (higher := groups[groups])).any():
            groups = higher
        found[count] = groups
    return found


@kernel(paste=True)
def _join(means: Floats, scatters: Floats, sizes: Floats, a: int, b: int, joined: Floats) -> None:
    share = sizes[a] * sizes[b] / (sizes[a] + sizes[b])
    for i in range(len(joined)):
        gap = share * (means[a, i] - means[b, i])
        for j in range(i + 1):
            joined[i, j] = scatters[a, i, j] + scatters[b, i, j] + gap * (means[a, j] - means[b, j])


@kernel(calls=(matrices,))
def _agglomerate(means: Floats, scatters: Floats, stop: NDArray[np.int64]) -> NDArray[np.int64]:
    """The (kept, absorbed) groups of each step, from points of mean variance 1. Overwrites its arguments."""
    n, d = means.shape
    sizes, misfits, traces = np.empty(n), np.zeros(n), np.zeros(n)
    costs, joined, joins = np.empty((n, n)), np.empty((d, d)), np.zeros((n - 1, 2), np.int64)
    partners, least_costs = np.zeros(n, np.int64), np.empty(n)
    sizes.fill(1.0)
    least_costs.fill(math.inf)
    # The first n rounds price each point against the earlier ones; each later round makes a join.
    for turn in range(2 * n - 1):
        if stop[0]:
            break
        a, b = turn, -1
        if turn >= n:
            b = 0
            for group in range(n):
                b = group if least_costs[group] < least_costs[b] else b
            a = partners[b]
            joins[turn - n, 0], joins[turn - n, 1] = a, b
            _join(means, scatters, sizes, a, b, scatters[a])
            traces[a] = 0.0
            for i in range(d):
                means[a, i] += sizes[b] / (sizes[a] + sizes[b]) * (means[b, i] - means[a, i])
                traces[a] += scatters[a, i, i]
            misfits[a] += misfits[b] + costs[a, b]
            sizes[a], sizes[b], least_costs[b] = sizes[a] + sizes[b], 0.0, math.inf
        for other in range(min(turn, n)):
            if other == a or sizes[other] == 0:
                continue
            size, gap = sizes[a] + sizes[other], 0.0
            for i in range(d):
                gap += (means[a, i] - means[other, i]) ** 2
            misfit = math.log((traces[a] + traces[other] + sizes[a] * sizes[other] / size * gap + 1) / size)
            if size > d:
                _join(means, scatters, sizes, a, other, joined)
                log_det = cholesky(joined, joined, d, d == 1) - d * math.log(size)
                if not math.isnan(log_det):
                    misfit = max(misfit, log_det) + math.log1p(math.exp(-abs(misfit - log_det)))
            costs[a, other] = costs[other, a] = size * misfit - misfits[a] - misfits[other]
        # Each group remembers its cheapest partner among the earlier groups.
        for group in range(a, min(turn + 1, n)):
            if sizes[group] == 0:
                continue
            is_stale = group == a or partners[group] == a or partners[group] == b
            if is_stale:
                least_costs[group] = math.inf
            for other in range(0 if is_stale else a, group if is_stale else a + 1):
                if sizes[other] > 0 and costs[group, other] < least_costs[group]:
                    partners[group], least_costs[group] = other, costs[group, other]
    return joins
