"""The pass over rows: memberships, and from them the sufficient statistics.

Rows are taken a tile at a time and held by column, so that every inner loop runs along rows, in
cache and in vector registers. Each component works with deviations from its own mean: nothing
cancels, however tight and far apart the clusters are.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.mixture.components import Floats
from bicpick.numerics import matrices
from bicpick.numerics.matrices import whitener
from bicpick.runtime.jit import kernel

NO_NOISE = -math.inf
LEAST_NOISE_WEIGHT = 1e-15

_TILE = 256
_LANES = 32  # Tiles are padded to a multiple of this, which leaves no scalar remainder loops.
_NEGLIGIBLE = -40.0


@kernel(reorder_sums=True, inline=True)
def _exp(x: float) -> float:
    """e^x for x <= 0, to 1e-13, in plain arithmetic: the library's `exp` does not vectorise."""
    y = (x if x > _NEGLIGIBLE else _NEGLIGIBLE) / 256
    y = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720))))))
    for _ in range(8):
        y *= y
    return y if x > _NEGLIGIBLE else 0.0


@kernel(reorder_sums=True, inline=True)
def _centre(tile: Floats, components: Floats, c: int, deviations: Floats, width: int) -> None:
    d = len(tile)
    for i in range(d):
        mean = components[c, d, i]
        for r in range(width):
            deviations[i, r] = tile[i, r] - mean


@kernel(reorder_sums=True, inline=True)
def _subtract_distances(
    deviations: Floats, whiteners: Floats, c: int, scores: Floats, partial: Floats, width: int
) -> None:
    """Subtract half the squared Mahalanobis distances, four columns at a time. `partial` is left zero."""
    for i in range(whiteners.shape[1]):
        for j in range(0, i + 1, 4):
            w0, w1, w2, w3 = whiteners[c, i, j], whiteners[c, i, j + 1], whiteners[c, i, j + 2], whiteners[c, i, j + 3]
            is_last = j + 4 > i
            for r in range(width):
                z = w0 * deviations[j, r] + w1 * deviations[j + 1, r]
                z += w2 * deviations[j + 2, r] + w3 * deviations[j + 3, r]
                if not is_last:
                    partial[r] += z
                elif j == 0:
                    scores[c, r] -= 0.5 * z * z
                else:
                    z += partial[r]
                    scores[c, r] -= 0.5 * z * z
                    partial[r] = 0.0


@kernel(reorder_sums=True, inline=True)
def _subtract_diagonal_distances(
    tile: Floats, components: Floats, whiteners: Floats, c: int, scores: Floats, width: int
) -> None:
    d = len(tile)
    for i in range(d):
        mean, half_precision = components[c, d, i], 0.5 * whiteners[c, i, i] ** 2
        for r in range(width):
            deviation = tile[i, r] - mean
            scores[c, r] -= half_precision * deviation * deviation


@kernel(reorder_sums=True, inline=True)
def _to_memberships(
    scores: Floats, noise_score: float, peaks: Floats, totals: Floats, n_rows: int, width: int
) -> tuple[float, float]:
    """Turn log-densities into memberships. Returns the sums of ln(density) and of ln(largest membership)."""
    for r in range(width):
        peaks[r] = noise_score
    for c in range(len(scores)):
        for r in range(width):
            peaks[r] = scores[c, r] if scores[c, r] > peaks[r] else peaks[r]
    for r in range(width):
        totals[r] = _exp(noise_score - peaks[r])
    for c in range(len(scores)):
        for r in range(width):
            scores[c, r] = _exp(scores[c, r] - peaks[r])
            totals[r] += scores[c, r]
    for r in range(n_rows, width):
        peaks[r], totals[r] = 0.0, 1.0
    # Totals lie between 1 and the number of components, so half a tile's product cannot overflow.
    sum_of_peaks, first_half, second_half = 0.0, 1.0, 1.0
    for r in range(width // 2):
        first_half *= totals[r]
        second_half *= totals[r + width // 2]
    for r in range(width):
        sum_of_peaks += peaks[r]
        totals[r] = 1 / totals[r] if r < n_rows else 0.0
    for c in range(len(scores)):
        for r in range(width):
            scores[c, r] *= totals[r]
    log_totals = math.log(first_half) + math.log(second_half)
    return sum_of_peaks + log_totals, -log_totals


@kernel(reorder_sums=True, inline=True)
def _add_products(deviations: Floats, memberships: Floats, c: int, sums: Floats, width: int) -> None:
    """Add to the lower triangle, in blocks of two rows by four columns. Row d of `deviations` holds ones."""
    size = sums.shape[1]
    for i in range(0, size, 2):
        for j in range(0, i + 1, 4):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
            for r in range(width):
                a, b = memberships[c, r] * deviations[i, r], memberships[c, r] * deviations[i + 1, r]
                x0, x1, x2, x3 = deviations[j, r], deviations[j + 1, r], deviations[j + 2, r], deviations[j + 3, r]
                a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
                b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
            block = ((a0, a1, a2, a3), (b0, b1, b2, b3))
            for row in range(i, min(i + 2, size)):
                for column in range(j, min(j + 4, row + 1)):
                    sums[c, row, column] += block[row - i][column - j]


@kernel(reorder_sums=True, inline=True)
def _add_squares(tile: Floats, components: Floats, memberships: Floats, c: int, sums: Floats, width: int) -> None:
    d = len(tile)
    for i in range(d):
        mean, first, second = components[c, d, i], 0.0, 0.0
        for r in range(width):
            deviation = tile[i, r] - mean
            first += memberships[c, r] * deviation
            second += memberships[c, r] * deviation * deviation
        sums[c, d, i] += first
        sums[c, i, i] += second
    count = 0.0
    for r in range(width):
        count += memberships[c, r]
    sums[c, d, d] += count


@kernel(inline=True)
def _aligned(n_rows: int) -> Floats:
    """Zeroed rows of a tile's length that start on a cache line."""
    room = np.zeros(n_rows * _TILE + 8)
    skip = np.int64(room.ctypes.data) // 8 % 8
    return room[8 - skip : 8 - skip + n_rows * _TILE].reshape((n_rows, _TILE))


@kernel(reorder_sums=True, calls=(matrices,))
def summarise(
    rows: Floats, components: Floats, diagonal: bool, log_noise_density: float, stop: NDArray[np.int64]
) -> tuple[Floats, float, float]:
    """The statistics of a block of rows. Those of several blocks merge by adding each of the three.

    They are: per component, the lower triangle of the sum of `membership * outer(u, u)` with
    `u = [row - mean, 1]`, less the cross-products if `diagonal`; the log-likelihood, NaN if a
    covariance is singular; and the sum over rows of ln(largest membership), for the ICL.
    """
    n_clusters, d = len(components), rows.shape[1]
    sums = np.zeros((n_clusters, d + 1, d + 1))
    whiteners, heights, noise_weight = np.zeros((n_clusters, d, d + 3)), np.empty(n_clusters), 1.0
    for c in range(n_clusters):
        log_det = whitener(components[c], whiteners[c], d, diagonal)
        if math.isnan(log_det) or not components[c, d, d] > 0:
            return sums, math.nan, math.nan
        heights[c] = math.log(components[c, d, d]) - 0.5 * (log_det + d * math.log(2 * math.pi))
        noise_weight -= components[c, d, d]
    noise_score = log_noise_density + math.log(max(noise_weight, LEAST_NOISE_WEIGHT))

    room = _aligned(2 * d + n_clusters + 7)
    partial, peaks, totals = room[0], room[1], room[2]
    tile, deviations, scores = room[3 : d + 3], room[d + 3 : 2 * d + 7], room[2 * d + 7 :]
    for r in range(_TILE):
        deviations[d, r] = 1.0
    log_likelihood = log_certainty = 0.0
    for first in range(0, len(rows), _TILE):
        if stop[0]:
            return sums, math.nan, math.nan
        n_rows = min(_TILE, len(rows) - first)
        width = (n_rows + _LANES - 1) // _LANES * _LANES
        block = rows[first : first + n_rows]
        for i in range(d):
            for r in range(n_rows):
                tile[i, r] = block[r, i]
        for c in range(n_clusters):
            height = heights[c]
            for r in range(width):
                scores[c, r] = height
            if diagonal:
                _subtract_diagonal_distances(tile, components, whiteners, c, scores, width)
            else:
                _centre(tile, components, c, deviations, width)
                _subtract_distances(deviations, whiteners, c, scores, partial, width)
        densities, certainties = _to_memberships(scores, noise_score, peaks, totals, n_rows, width)
        log_likelihood += densities
        log_certainty += certainties
        for c in range(n_clusters):
            if diagonal:
                _add_squares(tile, components, scores, c, sums, width)
            else:
                _centre(tile, components, c, deviations, width)
                _add_products(deviations, scores, c, sums, width)
    return sums, log_likelihood, log_certainty


@kernel
def moments(sums: Floats, components: Floats, n_obs: int) -> Floats:
    """The weights, means and unconstrained covariances that the merged `sums` of a pass imply."""
    d = components.shape[1] - 1
    found = np.zeros(components.shape)
    for c in range(len(components)):
        per_row = 1 / sums[c, d, d]
        found[c, d, d] = sums[c, d, d] / n_obs
        for i in range(d):
            shift = sums[c, d, i] * per_row
            found[c, d, i] = components[c, d, i] + shift
            for j in range(i + 1):
                found[c, i, j] = found[c, j, i] = (sums[c, i, j] - shift * sums[c, d, j]) * per_row
    return found
