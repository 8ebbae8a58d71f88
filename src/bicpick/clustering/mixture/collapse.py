"""When a high likelihood is not a real one.

The likelihood of a mixture has no upper bound: a component can shrink onto tied values, a line or
a few rows. A run is discarded as soon as one of its components

- has fewer rows than its family needs;
- has, in some direction, less variance than a quarter of a recording step squared; or
- has few rows, and in some direction under a fiftieth of a typical cluster's variance. Among many
  rows a handful lie nearly in a plane by chance, and BIC's penalty outweighs that only for more.
"""

import math

import numpy as np

from bicpick.clustering.data import Columns
from bicpick.clustering.mixture.components import Floats
from bicpick.numerics import matrices
from bicpick.numerics.matrices import cholesky
from bicpick.runtime.jit import kernel

_STEP_SHARE = 1 / 4
_FINEST_SHARE = 1e-12  # Of a column's standard deviation: finer than this is floating-point error.
_THIN_SHARE = 1 / 50
_FEW_ROWS_PER_COLUMN = 3


def variance_floor(columns: Columns, covariance: Floats) -> Floats:
    """The matrix that every covariance must exceed, given the `covariance` of all rows.

    In a direction where all the data are about as thin as the line, as along a 0/1 column or a
    rounded total, being thin is no collapse. There the line drops to three quarters of their variance.
    """
    noise = np.maximum(_FINEST_SHARE * columns.scales, 4 * np.spacing(np.abs(columns.offsets)))
    least = np.maximum(math.sqrt(_STEP_SHARE) * columns.steps, noise)
    floor = np.diag(least**2)
    stepped = np.ix_(*2 * [np.flatnonzero(least > 1e-5 * columns.scales)])
    units = np.outer(least, least)[stepped]
    variances, axes = np.linalg.eigh(covariance[stepped] / units)
    floor[stepped] = (axes * np.clip(0.75 * variances, 0, 1)) @ axes.T * units
    return floor


@kernel(paste=True, calls=(matrices,))
def _typical_covariance(components: Floats) -> Floats:
    """The mean shape at the geometric mean volume, which one wide component cannot inflate."""
    d = components.shape[1] - 1
    typical, factor = np.zeros((d, d)), np.empty((d, d))
    total_weight = mean_log_volume = 0.0
    for c in range(len(components)):
        weight, log_volume = components[c, d, d], cholesky(components[c], factor, d, d == 1) / d
        total_weight += weight
        mean_log_volume += weight * log_volume
        share = weight * math.exp(-log_volume)
        for i in range(d):
            for j in range(d):
                typical[i, j] += share * components[c, i, j]
    volume = math.exp(mean_log_volume / total_weight) / total_weight
    for i in range(d):
        for j in range(d):
            typical[i, j] *= volume
    return typical


@kernel(inline=True, calls=(matrices,))
def _exceeds(covariance: Floats, line: Floats, share: float, excess: Floats) -> bool:
    """Whether the variance in every direction is above `share` of that in `line`."""
    d = len(line)
    for i in range(d):
        for j in range(i + 1):
            excess[i, j] = covariance[i, j] - share * line[i, j]
    return not math.isnan(cholesky(excess, excess, d, d == 1))


@kernel(calls=(matrices,))
def has_collapsed(components: Floats, n_obs: int, rows_per_cluster: int, floor: Floats) -> bool:
    d = len(floor)
    excess, few, fewest = np.empty((d, d)), _FEW_ROWS_PER_COLUMN * (d + 1), math.inf
    for c in range(len(components)):
        fewest = min(fewest, components[c, d, d] * n_obs)
        if fewest < rows_per_cluster - 0.5 or not _exceeds(components[c], floor, 1.0, excess):
            return True
    if fewest < few:
        typical = _typical_covariance(components)
        for c in range(len(components)):
            if components[c, d, d] * n_obs < few and not _exceeds(components[c], typical, _THIN_SHARE, excess):
                return True
    return False
