"""The covariance estimates of each family (Celeux and Govaert 1995), and the tails of Student t's.

Every family is a choice of two things: the frame in which a cluster's scatter is read, and what the
clusters then share. The shared axes of EVE and VVE are found by plane rotations, as in Flury and
Gautschi (1986). Iterative steps start from the previous covariances, so the likelihood cannot fall.
"""

import math

import numpy as np

from bicpick.clustering.sample import Floats
from bicpick.numerics import matrices
from bicpick.numerics.matrices import (
    cholesky,
    diagonalise,
    half_angle,
    into_axes,
    out_of_axes,
    rotate,
    rotate_rows,
    whitener,
)
from bicpick.runtime.jit import kernel

SPHERE, COLUMN_AXES, WHOLE_MATRIX, OWN_AXES, SHARED_AXES = range(5)
NOTHING, EVERYTHING, SHAPE, VOLUME = range(4)
_SHARES_VOLUME = tuple(shared in (EVERYTHING, VOLUME) for shared in range(4))

M_STEPS = {
    "EII": (SPHERE, EVERYTHING),
    "VII": (SPHERE, NOTHING),
    "EEI": (COLUMN_AXES, EVERYTHING),
    "VEI": (COLUMN_AXES, SHAPE),
    "EVI": (COLUMN_AXES, VOLUME),
    "VVI": (COLUMN_AXES, NOTHING),
    "EEE": (WHOLE_MATRIX, EVERYTHING),
    "VEE": (WHOLE_MATRIX, SHAPE),
    "EVE": (SHARED_AXES, VOLUME),
    "VVE": (SHARED_AXES, NOTHING),
    "EEV": (OWN_AXES, EVERYTHING),
    "VEV": (OWN_AXES, SHAPE),
    "EVV": (WHOLE_MATRIX, VOLUME),
    "VVV": (WHOLE_MATRIX, NOTHING),
}

LEAST_DF, MOST_DF = 1.0, 200.0
_SETTLED = 1e-6  # The relative change at which an inner iteration ends.


@kernel(borrows=True)
def t_constant(df: float, d: int) -> float:
    """The log-density of a standard Student t at its centre."""
    return math.lgamma((df + d) / 2) - math.lgamma(df / 2) - d / 2 * math.log(df * math.pi)


@kernel(paste=True)
def _next_df(df: float, d: int, mean_log: float, mean_weight: float, mean_square: float) -> float:
    """A Newton step in ln(df), with the memberships held. EM's own step would take hundreds of passes."""
    h = 1e-3 * df
    below, at, above = t_constant(df - h, d), t_constant(df, d), t_constant(df + h, d)
    slope = (above - below) / (2 * h) + (1 + d / df - mean_log - mean_weight) / 2
    bend = (above - 2 * at + below) / h**2 + (1 / df - d / df**2 + (mean_square - 2 * mean_weight) / (df + d)) / 2
    step = slope / max(-df * bend - slope, abs(slope), 1e-300)
    return min(max(df * math.exp(step), LEAST_DF), MOST_DF)


@kernel(apart=True)
def moments(sums: Floats, previous: Floats, rounding: Floats, shared: int) -> Floats:
    """The sizes, means and unconstrained covariances that the `sums` of a pass imply (see `Gaussian.statistics`).

    For Student t's, dividing by the sum of the rows' weights instead of their number reaches the same
    maximum sooner (Kent, Tyler and Vardi 1994). Clusters that share a volume must share that divisor.
    """
    r, d, shares_volume = sums.shape[1] - 2, sums.shape[2] - 1, _SHARES_VOLUME[shared]
    found = np.zeros((len(sums), r + 1, d + 1))
    size = weight = logs = squares = 0.0
    for c in range(len(sums)):
        size, weight = size + sums[c, 0, d], weight + sums[c, r, d]
        logs, squares = logs + sums[c, r + 1, 0], squares + sums[c, r + 1, 1]
    tail = previous[0, 0, d]
    if tail > 0:
        tail = 1 / _next_df(1 / tail, d, logs / size, weight / size, squares / size)
    for c in range(len(sums)):
        per_weight = 1 / sums[c, r, d]
        factor = sums[c, r, d] / sums[c, 0, d] * size / weight if shares_volume else 1.0
        found[c, r, d], found[c, 0, d] = sums[c, 0, d], tail
        for i in range(d):
            shift, row = sums[c, r, i] * per_weight, i if r > 1 else 0
            found[c, r, i] = previous[c, -1, i] + shift
            for j in range(row):
                found[c, i, j] = found[c, j, i] = factor * (sums[c, i, j] - shift * sums[c, r, j]) * per_weight
            found[c, row, i] = factor * ((sums[c, row, i] - shift * sums[c, r, i]) * per_weight + rounding[i])
    return found


@kernel(inline=True, borrows=True)
def _set_covariance(gaussians: Floats, c: int, matrix: Floats, factor: float) -> None:
    for i in range(gaussians.shape[1] - 1):
        for j in range(gaussians.shape[2] - 1):
            gaussians[c, i, j] = factor * matrix[i, j]


@kernel(inline=True, borrows=True)
def _trace(gaussians: Floats, c: int) -> float:
    total = 0.0
    for i in range(gaussians.shape[2] - 1):
        total += gaussians[c, i if gaussians.shape[1] > 2 else 0, i]
    return total


@kernel
def pooled(gaussians: Floats, volumes: Floats) -> Floats:
    """The weighted mean of the covariances, each divided by its entry in `volumes` if that has any."""
    mean, total = np.zeros((gaussians.shape[1] - 1, gaussians.shape[2] - 1)), 0.0
    for c in range(len(gaussians)):
        total += gaussians[c, -1, -1]
    for c in range(len(gaussians)):
        share = gaussians[c, -1, -1] / total / (volumes[c] if len(volumes) else 1.0)
        for i in range(mean.shape[0]):
            for j in range(mean.shape[1]):
                mean[i, j] += share * gaussians[c, i, j]
    return mean


@kernel(paste=True, calls=(matrices,))
def _share_shape(gaussians: Floats, previous: Floats, most_steps: int) -> None:
    """Proportional covariances: the best shape for the volumes and the best volumes for the shape, in turn."""
    n_clusters, r, d = len(gaussians), gaussians.shape[1] - 1, gaussians.shape[2] - 1
    volumes, shape, inverse = np.empty(n_clusters), np.empty((r, d)), np.zeros((r, d))
    for c in range(n_clusters):
        volumes[c] = _trace(previous, c) / _trace(previous, 0)
    for _ in range(most_steps):
        shape = pooled(gaussians, volumes)
        if math.isnan(whitener(shape, inverse, d)):
            break
        # Overwrite the whitener with the lower triangle of the shape's inverse.
        for i in range(r):
            for j in range(i + 1 if r > 1 else d):
                total = 0.0
                for m in range(i, r):
                    total += inverse[m, i if r > 1 else j] * inverse[m, j]
                inverse[i, j] = total
        change = 0.0
        for c in range(n_clusters):
            total = 0.0
            for i in range(r):
                for j in range(i + 1 if r > 1 else d):
                    total += (2 if j < i else 1) * inverse[i, j] * gaussians[c, i, j]
            change = max(change, abs(total / d / volumes[c] - 1))
            volumes[c] = total / d
        if change < _SETTLED:
            break
    for c in range(n_clusters):
        _set_covariance(gaussians, c, shape, volumes[c])


@kernel(paste=True, calls=(matrices,))
def _share_volume(gaussians: Floats) -> None:
    n_clusters, d = len(gaussians), gaussians.shape[2] - 1
    volumes, factor = np.empty(n_clusters), np.empty((gaussians.shape[1] - 1, d))
    total_weight = total_volume = 0.0
    for c in range(n_clusters):
        volumes[c] = math.exp(cholesky(gaussians[c], factor, d) / d)
        total_weight += gaussians[c, -1, d]
        total_volume += gaussians[c, -1, d] * volumes[c]
    for c in range(n_clusters):
        _set_covariance(gaussians, c, gaussians[c], total_volume / total_weight / volumes[c])


@kernel(apart=True, calls=(matrices,))
def in_given_axes(frame: int, shared: int, moments: Floats, previous: Floats, most_steps: int | None) -> Floats:
    """`constrained` for the families that need no eigenvectors.

    With None for `most_steps`, only those that share nothing or everything are compiled: k-means' six.
    """
    gaussians, d = moments.copy(), moments.shape[2] - 1
    for c in range(len(gaussians) if frame == SPHERE else 0):
        variance = _trace(moments, c) / d
        for i in range(d):
            gaussians[c, 0, i] = variance
    if shared == EVERYTHING:
        common = pooled(gaussians, np.empty(0))
        for c in range(len(gaussians)):
            _set_covariance(gaussians, c, common, 1.0)
    if most_steps is not None:
        if shared == SHAPE:
            _share_shape(gaussians, previous, most_steps)
        elif shared == VOLUME:
            _share_volume(gaussians)
    return gaussians


@kernel(calls=(matrices,), borrows=True)
def _turn_shared_axes(scatter: Floats, variances: Floats, axes: Floats) -> float:
    """Turn each pair of axes to the angle that is best for these `variances`. Returns the largest sine."""
    d, largest = len(axes), 0.0
    for i in range(d):
        for j in range(i):
            along = across = 0.0
            for c in range(len(scatter)):
                contrast = scatter[c, d, d] * (1 / variances[c, 0, j] - 1 / variances[c, 0, i])
                along += contrast * (scatter[c, i, i] - scatter[c, j, j])
                across += contrast * 2 * scatter[c, i, j]
            if not abs(across) > 0:
                continue
            cos, sin = half_angle(along, across)
            if along < 0:  # That angle is the worst, and the best is a quarter turn on.
                cos, sin = -sin, cos
            for c in range(len(scatter)):
                rotate(scatter[c], d, i, j, cos, sin)
            rotate_rows(axes, d, i, j, cos, sin)
            largest = max(largest, abs(sin))
    return largest


@kernel(apart=True, calls=(matrices,))
def in_turned_axes(frame: int, shared: int, moments: Floats, previous: Floats, most_steps: int) -> Floats:
    """Turn to the clusters' own axes or to common ones, share the variances there, and turn back."""
    fitted, n_clusters, d = moments.copy(), len(moments), moments.shape[2] - 1
    axes, variances = np.empty((n_clusters if frame == OWN_AXES else 1, d, d)), np.empty((n_clusters, 2, d + 1))
    if frame == SHARED_AXES:
        diagonalise(pooled(previous, np.empty(0)), axes[0], d)
    for c in range(n_clusters):
        if frame == OWN_AXES:
            diagonalise(fitted[c], axes[c], d)
        else:
            into_axes(fitted[c], axes[0], d)
    turn = 0.0 if frame == OWN_AXES else 1.0
    for step in range(most_steps + 1):
        for c in range(n_clusters):
            variances[c, 1, d] = fitted[c, d, d]
            for i in range(d):
                variances[c, 0, i] = fitted[c, i, i]
        variances = in_given_axes(COLUMN_AXES, shared, variances, previous, most_steps)
        if turn < _SETTLED or step == most_steps:
            break
        turn = _turn_shared_axes(fitted, variances, axes[0])
    for c in range(n_clusters):
        for i in range(d):
            fitted[c, i, i] = variances[c, 0, i]
        out_of_axes(fitted[c], axes[c if frame == OWN_AXES else 0], d)
    return fitted


@kernel(paste=True, calls=(matrices,))
def constrained(frame: int, shared: int, moments: Floats, previous: Floats, most_steps: int) -> Floats:
    """The family's best Gaussians for these `moments`, which are in its layout, in at most `most_steps` inner steps."""
    if frame >= OWN_AXES:
        return in_turned_axes(frame, shared, moments, previous, most_steps)
    return in_given_axes(frame, shared, moments, previous, most_steps)
