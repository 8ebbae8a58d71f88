"""When a high likelihood is not a real one.

The likelihood of a mixture has no upper bound: a component can shrink onto tied values, a line or
a few rows. A fit is degenerate if one of its components

- has fewer rows than its family needs;
- has, in some direction, less variance than `variance_floor` allows; or
- has few rows, and in some direction under a fiftieth of a typical cluster's variance. Among many
  rows a handful lie nearly in a plane by chance, and BIC's penalty outweighs that only for more.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from bicpick.clustering.components import m_step
from bicpick.clustering.components.m_step import EVERYTHING, OWN_AXES, pooled
from bicpick.clustering.sample import Floats
from bicpick.numerics import matrices
from bicpick.numerics.matrices import cholesky
from bicpick.runtime.jit import kernel

if TYPE_CHECKING:  # It loads pandas, which a process that only compiles can do without.
    from bicpick.clustering.columns import Columns

_STEP_SHARE = 1 / 4
_LARGE_SHARE = 1 / 12  # Of the floor: rounding alone can leave a large cluster that thin between related columns.
_THIN_SHARE = 1 / 50
_FEW_ROWS_PER_COLUMN, _MANY_ROWS_PER_COLUMN = 3, 10


def variance_floor(columns: "Columns", covariance: Floats) -> Floats:
    """A matrix that a small cluster's covariance must exceed, and in a last row the least variance of each column.

    Summed over the values that a column can take, a Gaussian's density is 1.01 at a variance of a quarter of the
    squared step, and grows fast below that. Where all the rows, with this `covariance`, are nearly that thin, as
    along a 0/1 column or between a price and its tax, being thin is no collapse, and the line drops fast.
    """
    lines = np.maximum(_STEP_SHARE * columns.steps**2, columns.precisions**2)
    floor, stepped = np.diag(lines), np.ix_(*2 * [np.flatnonzero(columns.steps > 1e-5 * columns.scales)])
    units = np.sqrt(np.outer(lines, lines))[stepped]
    variances, axes = np.linalg.eigh(covariance[stepped] / units)
    floor[stepped] = (axes * np.clip(variances / 9, 0, 1) ** 3) @ axes.T * units
    return np.vstack([floor, np.minimum(0.75 * np.diag(covariance), lines)])


@kernel(calls=(matrices,), borrows=True)
def _exceeds(covariance: Floats, line: Floats, share: float, excess: Floats) -> bool:
    """Whether the variance in every direction is above `share` of that in `line`."""
    for i in range(excess.shape[0]):
        for j in range(excess.shape[1]):
            excess[i, j] = covariance[i, j] - share * line[i, j]
    return not math.isnan(cholesky(excess, excess, line.shape[1]))


@kernel(apart=True, calls=(m_step, matrices))
def has_collapsed(
    gaussians: Floats, n_obs: int, least_rows: int, floor: Floats, frame: int, shared: int, volumes: Floats
) -> bool:
    """`floor` is in the layout of the Gaussians, less their last column. A lone Gaussian cannot collapse.

    `volumes` are NaN, except that a covariance which has passed before has the volume that was then written.
    """
    n_clusters, d, is_pooled = len(gaussians), floor.shape[1], shared == EVERYTHING and frame != OWN_AXES
    # A Student t's likelihood is unbounded on a single row unless its other rows times df exceed the columns.
    # Where even one row may be a cluster, the scale is shared, and only the clusters' mean size matters.
    bounded_size = 1 + d * gaussians[0, 0, d] if gaussians[0, 0, d] else 0.0
    if least_rows == 1 and n_clusters > 1 and 2 * n_clusters * bounded_size > n_obs:
        return True
    least_size = max(least_rows - 0.5, bounded_size * (least_rows > 1))
    if n_clusters == 1 and gaussians[0, -1, d] > 1 - 1e-12 and n_obs >= 1 + d * gaussians[0, 0, d]:
        return False
    excess, few = np.empty((len(floor) - 1, d)), _FEW_ROWS_PER_COLUMN * max(len(floor), min(d, 2) + 1)
    fewest, most, passed, many = math.inf, 0.0, 0.0, _MANY_ROWS_PER_COLUMN * (d + 1)
    for c in range(n_clusters):
        size = gaussians[c, -1, d] * n_obs
        fewest, most, share = min(fewest, size), max(most, size), _LARGE_SHARE if size > many else 1.0
        has_passed = not math.isnan(volumes[c]) or (is_pooled and share <= passed)
        if not (size >= least_size and (has_passed or _exceeds(gaussians[c], floor, share, excess))):
            return True
        passed = max(passed, share)
        for i in range(d):
            if gaussians[c, i if len(excess) > 1 else 0, i] < floor[-1, i]:
                return True
        volumes[c] = 0.0 if math.isnan(volumes[c]) else volumes[c]  # Until it is needed.
    if fewest >= few or is_pooled:
        return False
    # The typical cluster has the mean shape at the geometric mean volume, which one wide component cannot inflate.
    total_weight = log_volume = 0.0
    for c in range(n_clusters):
        volumes[c] = volumes[c] or math.exp(cholesky(gaussians[c], excess, d) / d)
        total_weight += gaussians[c, -1, d]
        log_volume += gaussians[c, -1, d] * math.log(volumes[c])
    shape, thin = pooled(gaussians, volumes), _THIN_SHARE * math.exp(log_volume / total_weight)
    for c in range(n_clusters):
        # A shape that a large cluster fixes, and that each turns its own way, is thin only by its volume.
        if gaussians[c, -1, d] * n_obs < few and not (
            volumes[c] > thin if frame == OWN_AXES and most >= few else _exceeds(gaussians[c], shape, thin, excess)
        ):
            return True
    return False
