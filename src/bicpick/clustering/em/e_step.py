"""The fused pass over rows for Gaussians and Student t's: densities, memberships and sufficient statistics.

Rows are taken a tile at a time and held by column, so that every inner loop runs along rows, in
cache and in vector registers. Each component works with deviations from its own mean: nothing
cancels, however tight and far apart the clusters are. `Gaussian.statistics` describes the sums.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components import m_step
from bicpick.clustering.components.m_step import t_constant
from bicpick.clustering.sample import Floats, Labels
from bicpick.numerics import matrices
from bicpick.numerics.matrices import whitener
from bicpick.runtime.jit import kernel

LEAST_NOISE_WEIGHT = 1e-15

_CALLEES = (m_step, matrices)
TILE = 256
_LANES = 32  # Tiles are padded to a multiple of this, which leaves no scalar remainder loops.
_NEGLIGIBLE = -40.0
_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD


@kernel(reorder_sums=True, inline=True, borrows=True)
def _exp(x: float) -> float:
    """e^x for x <= 0, to 1e-13, in plain arithmetic: the library's `exp` does not vectorise."""
    y = (x if x > _NEGLIGIBLE else _NEGLIGIBLE) / 256
    y = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720))))))
    for _ in range(8):
        y *= y
    return y if x > _NEGLIGIBLE else 0.0


@kernel(reorder_sums=True, inline=True, borrows=True)
def _log(x: float) -> float:
    """ln x for x >= 1, to 1e-15, likewise: the exponent's bits, and a series for the rest."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> 52
    rest = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (rest - 1) / (rest + 1)
    q = s * s
    series = 1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * (1 / 11 + q * (1 / 13 + q * (1 / 15 + q / 17))))))
    return np.int32(exponent) * math.log(2.0) + 2 * s * (1 + q * series)


@kernel(inline=True)
def aligned(n_rows: int) -> Floats:
    """Zeroed rows of a tile's length that start on a cache line."""
    room = np.zeros(n_rows * TILE + 8)
    skip = np.int64(room.ctypes.data) // 8 % 8
    return room[8 - skip : 8 - skip + n_rows * TILE].reshape((n_rows, TILE))


@kernel(calls=_CALLEES, borrows=True)
def _whiten(mixture: Floats, rounding: Floats, whiteners: Floats, peaks: Floats, extras: Floats) -> bool:
    """Per component: its whitener, ln(weight x density at the mean), and what rounding adds to a squared distance.

    False if the parameters describe no distribution.
    """
    r, d, tail = mixture.shape[1] - 1, mixture.shape[2] - 1, mixture[0, 0, -1]
    constant = t_constant(1 / tail, d) if tail > 0 else -d / 2 * math.log(2 * math.pi)
    for c in range(len(mixture)):
        peaks[c] = math.log(mixture[c, r, d]) + constant - whitener(mixture[c], whiteners[c], d) / 2
        if not (peaks[c] > -math.inf and tail >= 0):
            return False
        extras[c] = 0.0
        for i in range(r):
            for j in range(d):
                extras[c] += whiteners[c, i, j] ** 2 * rounding[j]
    return True


@kernel(paste=True)
def padded(n_rows: int) -> int:
    return (n_rows + _LANES - 1) // _LANES * _LANES


@kernel(inline=True, borrows=True)
def _load(values: Floats, first: int, tile: Floats) -> tuple[int, int]:
    """Copy the rows from `first` on into the tile. Returns their number, and that number with its padding."""
    block = values[first : first + TILE]
    for i in range(len(tile)):
        for r in range(len(block)):
            tile[i, r] = block[r, i]
    return len(block), padded(len(block))


@kernel(reorder_sums=True, inline=True, borrows=True)
def _centre(tile: Floats, mixture: Floats, c: int, deviations: Floats, width: int) -> None:
    for i in range(len(tile)):
        mean = mixture[c, -1, i]
        for r in range(width):
            deviations[i, r] = tile[i, r] - mean


@kernel(reorder_sums=True, borrows=True)
def add_scaled_squares(tile: Floats, mean: Floats, factors: Floats, squared: Floats, width: int) -> None:
    """Add the squares of the deviations from `mean`, each times its column's factor."""
    for i in range(len(tile)):
        centre, precision = mean[i], factors[i] * factors[i]
        for r in range(width):
            deviation = tile[i, r] - centre
            squared[r] += precision * deviation * deviation


@kernel(apart=True, reorder_sums=True, borrows=True)
def add_distances(
    tile: Floats, mixture: Floats, whiteners: Floats, c: int, deviations: Floats, squared: Floats, width: int
) -> None:
    """Add the squared Mahalanobis distances, four columns at a time. The last row of `deviations` stays zero."""
    if whiteners.shape[1] == 1:
        add_scaled_squares(tile, mixture[c, 1], whiteners[c, 0], squared, width)
        return
    _centre(tile, mixture, c, deviations, width)
    partial = deviations[-1]
    for i in range(len(tile)):
        for j in range(0, i + 1, 4):
            w0, w1, w2, w3 = whiteners[c, i, j], whiteners[c, i, j + 1], whiteners[c, i, j + 2], whiteners[c, i, j + 3]
            is_last = j + 4 > i
            for r in range(width):
                z = w0 * deviations[j, r] + w1 * deviations[j + 1, r]
                z += w2 * deviations[j + 2, r] + w3 * deviations[j + 3, r]
                if not is_last:
                    partial[r] += z
                elif j == 0:
                    squared[r] += z * z
                else:
                    z += partial[r]
                    squared[r] += z * z
                    partial[r] = 0.0


@kernel(reorder_sums=True, inline=True, borrows=True)
def _add_products(deviations: Floats, weights: Floats, c: int, sums: Floats, width: int) -> None:
    """Add to the lower triangle, in blocks of two rows by four columns. Row d of `deviations` holds ones."""
    size = sums.shape[2]
    for i in range(0, size, 2):
        for j in range(0, i + 1, 4):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
            for r in range(width):
                a, b = weights[r] * deviations[i, r], weights[r] * deviations[i + 1, r]
                x0, x1, x2, x3 = deviations[j, r], deviations[j + 1, r], deviations[j + 2, r], deviations[j + 3, r]
                a0, a1, a2, a3 = a0 + a * x0, a1 + a * x1, a2 + a * x2, a3 + a * x3
                b0, b1, b2, b3 = b0 + b * x0, b1 + b * x1, b2 + b * x2, b3 + b * x3
            block = ((a0, a1, a2, a3), (b0, b1, b2, b3))
            for row in range(i, min(i + 2, size)):
                for column in range(j, min(j + 4, row + 1)):
                    sums[c, row, column] += block[row - i][column - j]


@kernel(reorder_sums=True, inline=True, borrows=True)
def _add_squares(rows: Floats, mixture: Floats, weights: Floats, c: int, sums: Floats, width: int) -> None:
    """The same for variances alone, from `rows` that are not yet centred."""
    d, total = sums.shape[2] - 1, 0.0
    for i in range(d):
        mean, first, second = mixture[c, -1, i], 0.0, 0.0
        for r in range(width):
            deviation = rows[i, r] - mean
            first += weights[r] * deviation
            second += weights[r] * deviation * deviation
        sums[c, 1, i] += first
        sums[c, 0, i] += second
    for r in range(width):
        total += weights[r]
    sums[c, 1, d] += total


@kernel(reorder_sums=True, paste=True)
def add_moments(tile: Floats, mixture: Floats, c: int, weights: Floats, room: Floats, sums: Floats, width: int) -> None:
    if sums.shape[1] == 3:
        _add_squares(tile, mixture, weights, c, sums, width)
    else:
        _centre(tile, mixture, c, room, width)
        _add_products(room, weights, c, sums, width)


@kernel(reorder_sums=True, inline=True, borrows=True)
def _add_statistics(
    tile: Floats, mixture: Floats, c: int, weights: Floats, squared: Floats, room: Floats, sums: Floats, width: int
) -> None:
    """Add rows with these memberships, at these squared distances, to the sums of component `c`."""
    d, tail = len(tile), mixture[0, 0, -1]
    size = logs = squares = 0.0
    for r in range(width if tail > 0 else 0):
        stretch = 1 + tail * squared[r]
        pull = (1 + tail * d) / stretch
        size, logs, squares = size + weights[r], logs + weights[r] * _log(stretch), squares + weights[r] * pull * pull
        weights[r] *= pull
    add_moments(tile, mixture, c, weights, room, sums, width)
    sums[c, 0, d] = sums[c, 0, d] + size if tail > 0 else sums[c, -2, d]
    sums[c, -1, 0] += logs
    sums[c, -1, 1] += squares


@kernel(apart=True, reorder_sums=True, borrows=True)
def add_linked_rows(
    values: Floats,
    frequencies: Floats,
    own: Floats,
    links: Labels,
    head: int,
    mixture: Floats,
    c: int,
    room: Floats,
    sums: Floats,
) -> float:
    """Set the sums of cluster `c`, whose rows are linked from `head` on. Returns the sum of their `own` distances."""
    d, row, total = values.shape[1], head, 0.0
    weights, squared, tile, deviations = room[0], room[1], room[2 : d + 2], room[d + 2 :]
    for i in range(sums.shape[1]):
        for j in range(d + 1):
            sums[c, i, j] = 0.0
    while row >= 0:
        width = 0
        while row >= 0 and width < TILE:
            at = np.uint32(row)
            weights[width], squared[width], deviations[d, width] = frequencies[at], own[at], 1.0
            for i in range(d):
                tile[i, np.uint32(width)] = values[at, i]
            row, width, total = links[at], width + 1, total + frequencies[at] * own[at]
        while width % _LANES:
            weights[width], squared[width], width = 0.0, 0.0, width + 1
        _add_statistics(tile, mixture, c, weights, squared, deviations, sums, width)
    return total


@kernel(reorder_sums=True, inline=True, borrows=True)
def _to_memberships(
    scores: Floats, noise_score: float, counts: Floats, room: Floats, width: int
) -> tuple[float, float]:
    """Turn log-densities into memberships times `counts`. Returns the sums of ln(density), ln(largest membership)."""
    peaks, totals = room[0], room[1]
    for r in range(width):
        peaks[r] = noise_score
    for c in range(len(scores)):
        for r in range(width):
            peaks[r] = scores[c, r] if scores[c, r] > peaks[r] else peaks[r]
    for r in range(width):
        totals[r] = 0.0
    for r in range(width if noise_score > -math.inf else 0):
        totals[r] = _exp(noise_score - peaks[r])
    for c in range(len(scores)):
        for r in range(width):
            scores[c, r] = _exp(scores[c, r] - peaks[r])
            totals[r] += scores[c, r]
    sum_of_peaks = log_totals = 0.0
    for r in range(width):
        sum_of_peaks += counts[r] * peaks[r]
        log_totals += counts[r] * _log(totals[r])
        totals[r] = counts[r] / totals[r]
    for c in range(len(scores)):
        for r in range(width):
            scores[c, r] *= totals[r]
    return sum_of_peaks + log_totals, -log_totals


@kernel(reorder_sums=True)
def to_memberships(scores: Floats, frequencies: Floats) -> tuple[float, float]:
    """The same for any mixture, in place, from ln(proportion x density) with shape (clusters, rows)."""
    return _to_memberships(scores, -math.inf, frequencies, np.empty((2, len(frequencies))), len(frequencies))


@kernel(apart=True, reorder_sums=True, calls=_CALLEES)
def soft_pass(
    values: Floats,
    frequencies: Floats,
    mixture: Floats,
    rounding: Floats,
    log_noise_density: float,
    sums: Floats,
    stop: NDArray[np.int64],
) -> tuple[float, float]:
    """EM's E-step. Adds to `sums`, and returns the log-likelihood and the sum of ln(largest membership), or NaNs."""
    n_clusters, d, tail = len(mixture), values.shape[1], mixture[0, 0, -1]
    whiteners, levels = np.zeros((n_clusters, mixture.shape[1] - 1, d + 3)), np.empty((2, n_clusters))
    if not _whiten(mixture, rounding, whiteners, levels[0], levels[1]):
        return math.nan, math.nan
    noise_weight = 1.0
    for c in range(n_clusters):
        noise_weight -= mixture[c, -1, d]
    noise_score = log_noise_density + math.log(max(noise_weight, LEAST_NOISE_WEIGHT))

    room = aligned(2 * d + 8 + n_clusters * (2 if tail > 0 else 1))
    counts, tile, deviations = room[2], room[3 : d + 3], room[d + 3 : 2 * d + 8]
    scores, distances = room[2 * d + 8 : 2 * d + 8 + n_clusters], room[len(room) - n_clusters :]
    for r in range(TILE):
        deviations[d, r] = 1.0
    log_likelihood = log_certainty = 0.0
    for first in range(0, len(values), TILE):
        if stop[0]:
            return math.nan, math.nan
        n_rows, width = _load(values, first, tile)
        for r in range(width):
            counts[r] = frequencies[first + r] if r < n_rows else 0.0
        for c in range(n_clusters):
            peak, extra, squared = levels[0, c], levels[1, c], distances[c]
            for r in range(width):
                squared[r] = extra
            add_distances(tile, mixture, whiteners, c, deviations, squared, width)
            for r in range(width if tail > 0 else 0):
                scores[c, r] = peak - (1 / tail + d) / 2 * _log(1 + tail * squared[r])
            for r in range(0 if tail > 0 else width):  # A Gaussian's scores take the place of its distances.
                squared[r] = peak - squared[r] / 2
        densities, certainties = _to_memberships(scores, noise_score, counts, room, width)
        log_likelihood += densities
        log_certainty += certainties
        for c in range(n_clusters):
            _add_statistics(tile, mixture, c, scores[c], distances[c], deviations, sums, width)
    return log_likelihood, log_certainty


@kernel(apart=True, reorder_sums=True, calls=_CALLEES)
def classify(
    values: Floats, mixture: Floats, rounding: Floats, is_given: bool, labels: Labels, own: Floats, peaks: Floats
) -> bool:
    """Write each row's most probable cluster, unless that `is_given`, and its squared distance from that cluster.

    `peaks` and the result are those of `_whiten`.
    """
    n_clusters, d, tail = len(mixture), values.shape[1], mixture[0, 0, -1]
    whiteners, extras = np.zeros((n_clusters, mixture.shape[1] - 1, d + 3)), np.empty(n_clusters)
    if not _whiten(mixture, rounding, whiteners, peaks, extras):
        return False
    room = aligned(2 * d + 10)
    squared, least, chosen, nearest, given = room[0], room[1], room[2], room[3], room[4]
    tile, deviations = room[5 : d + 5], room[d + 5 :]
    for first in range(0, len(values), TILE):
        n_rows, width = _load(values, first, tile)
        for r in range(width):
            least[r], chosen[r], nearest[r] = math.inf, 0.0, math.inf
            given[r] = labels[first + r] if is_given and r < n_rows else 0.0
        for c in range(n_clusters):
            # The density falls with the distance, so the choice is the least of slope * distance + level.
            slope = math.exp(2 * (peaks[0] - peaks[c]) * tail / (1 + tail * d))
            level, extra = slope / tail if tail > 0 else -2 * peaks[c], extras[c]
            for r in range(width):
                squared[r] = extra
            add_distances(tile, mixture, whiteners, c, deviations, squared, width)
            for r in range(width):
                distance, best, holder, held = squared[r], least[r], chosen[r], nearest[r]
                cost = abs(given[r] - c) if is_given else slope * distance + level
                least[r] = cost if cost < best else best
                chosen[r] = c if cost < best else holder
                nearest[r] = distance if cost < best else held
        for r in range(n_rows):
            labels[first + r], own[first + r] = int(chosen[r]), nearest[r]
    return True


@kernel(reorder_sums=True, calls=_CALLEES)
def hard_pass(
    values: Floats, frequencies: Floats, mixture: Floats, rounding: Floats, given: Labels, sums: Floats
) -> float:
    """The same as `soft_pass` with each row wholly in one cluster: its most probable, or else the one in `given`."""
    n_clusters, (n_rows, d), tail = len(mixture), values.shape, mixture[0, 0, -1]
    labels, own, peaks = given if len(given) else np.empty(n_rows, np.int32), np.empty(n_rows), np.empty(n_clusters)
    if not classify(values, mixture, rounding, len(given) > 0, labels, own, peaks):
        return math.nan
    # Link the rows of each cluster, so that they can be gathered into tiles.
    heads, links = np.empty(n_clusters, np.int32), np.empty(n_rows, np.int32)
    heads.fill(-1)
    for row in range(n_rows):
        links[row], heads[labels[row]] = heads[labels[row]], row
    room, log_likelihood = aligned(2 * d + 7), 0.0
    for c in range(n_clusters):
        total = add_linked_rows(values, frequencies, own, links, heads[c], mixture, c, room, sums)
        log_likelihood += sums[c, 0, d] * peaks[c] - ((1 / tail + d) * sums[c, -1, 0] if tail > 0 else total) / 2
    return log_likelihood
