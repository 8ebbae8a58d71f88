"""The M-step of each covariance family (Celeux and Govaert 1995).

Every one is a choice of two things: the frame in which a cluster's scatter is read, and what the
clusters then share. The shared axes of EVE and VVE are found by plane rotations, as in Flury and
Gautschi (1986). Iterative steps start from the previous covariances, so the likelihood cannot fall.
"""

import math
from typing import NamedTuple

import numpy as np

from bicpick.clustering.mixture.components import Floats
from bicpick.numerics import matrices
from bicpick.numerics.matrices import (
    cholesky,
    diagonalise,
    half_angle,
    into_axes,
    out_of_axes,
    pooled,
    rotate,
    rotate_rows,
    whitener,
)
from bicpick.runtime.jit import kernel

SPHERE, COLUMN_AXES, WHOLE_MATRIX, OWN_AXES, SHARED_AXES = range(5)
NOTHING, EVERYTHING, SHAPE, VOLUME = range(4)

_MEAN_ROWS = 3  # With fewer rows per cluster, a shared covariance collapses onto the closest pairs.
_TILTED_MEAN_ROWS = 5  # A free tilt can also look for a direction in which a few rows happen to line up.
_OWN_SPREAD_ROWS = 3  # Among many rows, some pair is close by chance.
_SETTLED = 1e-6  # The relative change at which an inner iteration ends.


class MStep(NamedTuple):
    frame: int
    shared: int

    @property
    def diagonal(self) -> bool:
        return self.frame <= COLUMN_AXES

    def rows_per_cluster(self, n_columns: int) -> int:
        """The fewest rows that determine what a cluster does not share."""
        if self.frame == WHOLE_MATRIX and self.shared in (NOTHING, VOLUME):
            return max(n_columns + 1, _OWN_SPREAD_ROWS)
        return 1 if self.shared == EVERYTHING else _OWN_SPREAD_ROWS

    def rows_needed(self, n_clusters: int, n_columns: int) -> int:
        own = n_columns + 1 if self.frame == OWN_AXES else self.rows_per_cluster(n_columns)
        if n_clusters == 1:
            return 2 if self.diagonal else n_columns + 1
        in_all = n_clusters * _MEAN_ROWS if self.diagonal else n_clusters * _TILTED_MEAN_ROWS + n_columns
        return max(n_clusters * own, in_all)


M_STEPS = {
    "EII": MStep(SPHERE, EVERYTHING),
    "VII": MStep(SPHERE, NOTHING),
    "EEI": MStep(COLUMN_AXES, EVERYTHING),
    "VEI": MStep(COLUMN_AXES, SHAPE),
    "EVI": MStep(COLUMN_AXES, VOLUME),
    "VVI": MStep(COLUMN_AXES, NOTHING),
    "EEE": MStep(WHOLE_MATRIX, EVERYTHING),
    "VEE": MStep(WHOLE_MATRIX, SHAPE),
    "EVE": MStep(SHARED_AXES, VOLUME),
    "VVE": MStep(SHARED_AXES, NOTHING),
    "EEV": MStep(OWN_AXES, EVERYTHING),
    "VEV": MStep(OWN_AXES, SHAPE),
    "EVV": MStep(WHOLE_MATRIX, VOLUME),
    "VVV": MStep(WHOLE_MATRIX, NOTHING),
    "E": MStep(SPHERE, EVERYTHING),
    "V": MStep(SPHERE, NOTHING),
}


@kernel(inline=True)
def _set_covariance(components: Floats, c: int, matrix: Floats, factor: float) -> None:
    d = components.shape[1] - 1
    for i in range(d):
        for j in range(d):
            components[c, i, j] = factor * matrix[i, j]


@kernel(inline=True)
def _trace(components: Floats, c: int) -> float:
    total = 0.0
    for i in range(components.shape[1] - 1):
        total += components[c, i, i]
    return total


@kernel(inline=True)
def _drop_cross_products(components: Floats) -> None:
    for c in range(len(components)):
        for i in range(components.shape[1] - 1):
            for j in range(i):
                components[c, i, j] = components[c, j, i] = 0.0


@kernel(paste=True, calls=(matrices,))
def _share_shape(components: Floats, previous: Floats, diagonal: bool, most_steps: int) -> None:
    """Proportional covariances: the best shape for the volumes and the best volumes for the shape, in turn."""
    n_clusters, d = len(components), components.shape[1] - 1
    volumes, shape, inverse = np.empty(n_clusters), np.empty((d, d)), np.zeros((d, d))
    total_weight = mean_trace = 0.0
    for c in range(n_clusters):
        total_weight += components[c, d, d]
        mean_trace += _trace(previous, c) / n_clusters
    for c in range(n_clusters):
        volumes[c] = _trace(previous, c) / mean_trace
    for _ in range(most_steps):
        shape.fill(0.0)
        for c in range(n_clusters):
            share = components[c, d, d] / total_weight / volumes[c]
            for i in range(d):
                for j in range(d):
                    shape[i, j] += share * components[c, i, j]
        if math.isnan(whitener(shape, inverse, d, diagonal)):
            break
        # Overwrite the whitener with the lower triangle of the shape's inverse.
        for i in range(d):
            for j in range(i if diagonal else 0, i + 1):
                total = 0.0
                for m in range(i, i + 1 if diagonal else d):
                    total += inverse[m, i] * inverse[m, j]
                inverse[i, j] = total
        change = 0.0
        for c in range(n_clusters):
            total = 0.0
            for i in range(d):
                for j in range(i if diagonal else 0, i + 1):
                    total += (1 if i == j else 2) * inverse[i, j] * components[c, i, j]
            change = max(change, abs(total / d / volumes[c] - 1))
            volumes[c] = total / d
        if change < _SETTLED:
            break
    for c in range(n_clusters):
        _set_covariance(components, c, shape, volumes[c])


@kernel(paste=True, calls=(matrices,))
def _share_volume(components: Floats, diagonal: bool) -> None:
    n_clusters, d = len(components), components.shape[1] - 1
    volumes, factor = np.empty(n_clusters), np.empty((d, d))
    total_weight = total_volume = 0.0
    for c in range(n_clusters):
        volumes[c] = math.exp(cholesky(components[c], factor, d, diagonal) / d)
        total_weight += components[c, d, d]
        total_volume += components[c, d, d] * volumes[c]
    for c in range(n_clusters):
        _set_covariance(components, c, components[c], total_volume / total_weight / volumes[c])


@kernel(calls=(matrices,))
def _share(shared: int, components: Floats, previous: Floats, diagonal: bool, most_steps: int) -> None:
    if diagonal:
        _drop_cross_products(components)
    if shared == EVERYTHING:
        common = pooled(components)
        for c in range(len(components)):
            _set_covariance(components, c, common, 1.0)
    elif shared == SHAPE:
        _share_shape(components, previous, diagonal, most_steps)
    elif shared == VOLUME:
        _share_volume(components, diagonal)


@kernel(calls=(matrices,))
def _turn_shared_axes(scatter: Floats, fitted: Floats, axes: Floats) -> float:
    """Turn each pair of axes to the angle that is best for the variances in `fitted`. Returns the largest sine."""
    d, largest = len(axes), 0.0
    for i in range(d):
        for j in range(i):
            along = across = 0.0
            for c in range(len(scatter)):
                contrast = scatter[c, d, d] * (1 / fitted[c, j, j] - 1 / fitted[c, i, i])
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


@kernel(calls=(matrices,))
def maximise(frame: int, shared: int, moments: Floats, previous: Floats, most_steps: int) -> Floats:
    """The family's best mixture for these unconstrained `moments`, in at most `most_steps` inner steps."""
    n_clusters, d = len(moments), moments.shape[1] - 1
    fitted = moments.copy()
    axes = np.empty((n_clusters if frame == OWN_AXES else 1, d, d))
    if frame == SPHERE:
        for c in range(n_clusters):
            variance = _trace(moments, c) / d
            for i in range(d):
                fitted[c, i, i] = variance
    elif frame == OWN_AXES:
        for c in range(n_clusters):
            diagonalise(fitted[c], axes[c], d)
    elif frame == SHARED_AXES:
        diagonalise(pooled(previous), axes[0], d)
        for c in range(n_clusters):
            into_axes(fitted[c], axes[0], d)
        for _ in range(most_steps):
            variances = fitted.copy()
            _share(shared, variances, previous, frame != WHOLE_MATRIX, most_steps)
            if _turn_shared_axes(fitted, variances, axes[0]) < _SETTLED:
                break
    _share(shared, fitted, previous, frame != WHOLE_MATRIX, most_steps)
    if frame >= OWN_AXES:
        for c in range(n_clusters):
            out_of_axes(fitted[c], axes[c if frame == OWN_AXES else 0], d)
    return fitted
