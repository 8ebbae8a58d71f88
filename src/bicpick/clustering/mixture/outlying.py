"""The rows that a mixture cannot explain: outliers, or a cluster too rare for a sample to have shown."""

import numpy as np

from bicpick.clustering.kmeans.rules import Densities
from bicpick.clustering.kmeans.shapes import Spread
from bicpick.clustering.kmeans.unusual import unexplained
from bicpick.clustering.mixture.components import Floats, unpacked


def outlying(rows: Floats, components: Floats, n_fitted: int, n_obs: int) -> Floats:
    """Those of `rows` that lie too far from a mixture of `n_fitted` rows, out of `n_obs` in all."""
    weights, means, covariances = map(np.array, unpacked(components))
    spread = Spread(covariances, np.linalg.slogdet(covariances)[1])
    return rows[unexplained(rows, Densities(weights, means, spread, np.zeros(rows.shape[1])), n_fitted, n_obs)]


def thinned(rows: Floats, scales: Floats, most: int, random: np.random.Generator) -> Floats:
    """Half at random, and half each the farthest from those before, so that no small group is lost in a large one."""
    if len(rows) <= most:
        return rows
    standard, nearest = rows / scales, np.full(len(rows), np.inf)
    chosen = random.choice(len(rows), most // 2, replace=False).tolist()
    for place in range(most - 1):
        nearest = np.minimum(nearest, np.square(standard - standard[chosen[place]]).sum(axis=1))
        if place + 1 == len(chosen):
            chosen.append(int(nearest.argmax()))
    return rows[sorted(set(chosen))]
