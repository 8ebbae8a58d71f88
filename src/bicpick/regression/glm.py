"""Kernels that fit generalised linear models by Newton's method, dispersion included.

Each model is fitted in an orthonormal basis of its own columns, so that collinearity cannot upset
the solver. Every log-likelihood here is concave in the coefficients, given the dispersion.
"""

import math
from typing import NamedTuple

import numpy as np

from bicpick.jit import kernel
from bicpick.regression.least_squares import ALIASED
from bicpick.regression.space import Floats, Integers, Masks

CODES = {"binomial": 0, "poisson": 1, "negbin": 2, "gamma": 3}
_BINOMIAL, _POISSON, _NEGBIN, _GAMMA = CODES.values()
CONVERGED, SEPARATED, FAILED = range(3)
MOST_DISPERSION = 1e14  # A theta or shape this large stands for infinity.
_MOST_STEPS = 200
_GAIN = 1e-9
_CHUNK = 512


class Sample(NamedTuple):
    """`sizes` are the trials of a binomial response, or the weights of a gamma one.

    `levels` are the distinct counts (negative binomial) or weights (gamma), seen `tallies` times.
    `constant` is the part of the log-likelihood that no parameter changes.
    """

    family: int
    response: Floats
    offset: Floats
    frequencies: Floats
    sizes: Floats
    levels: Floats
    tallies: Floats
    constant: float


@kernel(reorder_sums=True)
def derivatives(sample: Sample, linear: Floats, theta: float, slope: Floats, curvature: Floats) -> float:
    """The part of the log-likelihood that depends on `linear`, with its derivatives in each row.

    For the gamma family all three are per unit of shape.
    """
    response, offset, frequencies, sizes = sample.response, sample.offset, sample.frequencies, sample.sizes
    family, total = sample.family, 0.0
    for i in range(len(response)):
        y, eta, count = response[i], linear[i] + offset[i], frequencies[i]
        if family == _BINOMIAL:
            odds = math.exp(-abs(eta))
            rare, size = odds / (1 + odds), sizes[i]
            surprises = size - y if eta > 0 else y
            total -= count * (surprises * abs(eta) + size * math.log(1 + odds))
            slope[i] = count * math.copysign(1.0, eta) * (size * rare - surprises) if eta else count * (y - size / 2)
            curvature[i] = count * size * rare * (1 - rare)
        elif family == _POISSON:
            mean = math.exp(eta)
            total += count * (y * eta - mean)
            slope[i], curvature[i] = count * (y - mean), count * mean
        elif family == _NEGBIN:
            mean = math.exp(eta)
            damping = theta / (theta + mean)
            total += count * (y * eta - (y + theta) * math.log1p(mean / theta))
            slope[i] = count * (y - mean) * damping
            curvature[i] = count * mean * damping * (y + theta) / (theta + mean)
        else:
            log_ratio, weight = math.log(y) - eta, count * sizes[i]
            excess = math.expm1(log_ratio)
            total += weight * (log_ratio - excess)
            slope[i], curvature[i] = weight * excess, weight * math.exp(log_ratio)
    return total


@kernel
def _stirling(x: float) -> float:
    """ln gamma(x) less Stirling's formula."""
    if x < 20:
        return math.lgamma(x) - (x - 0.5) * math.log(x) + x - 0.5 * math.log(2 * math.pi)
    return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * x * x)) / (x * x)) / (x * x)) / x


@kernel
def log_likelihood(sample: Sample, core: float, dispersion: float) -> float:
    """Complete the result of `derivatives`, in forms that stay exact as the dispersion vanishes."""
    total = sample.constant + (dispersion * core if sample.family == _GAMMA else core)
    for i in range(len(sample.levels)):
        level = sample.levels[i]
        if sample.family == _GAMMA:
            part = 0.5 * math.log(dispersion * level / (2 * math.pi)) - _stirling(dispersion * level)
        else:
            part = (level + dispersion - 0.5) * math.log1p(level / dispersion) - level
            part += _stirling(level + dispersion) - _stirling(dispersion)
        total += sample.tallies[i] * part
    return total


@kernel
def profile(sample: Sample, means: Floats, core: float, log_dispersion: float) -> float:
    """The log-likelihood as a function of the dispersion alone, up to a constant."""
    dispersion = math.exp(log_dispersion)
    if sample.family == _NEGBIN:
        core = 0.0
        for i in range(len(means)):
            core -= sample.frequencies[i] * (sample.response[i] + dispersion) * math.log1p(means[i] / dispersion)
    return log_likelihood(sample, core, dispersion)


@kernel
def _best_dispersion(sample: Sample, linear: Floats, core: float, start: float, means: Floats) -> float:
    """Maximum likelihood given the means, by Newton's method on the logarithm."""
    if sample.family == _GAMMA:
        start = min(sample.frequencies.sum() / max(-2 * core, 1e-300), MOST_DISPERSION)
    else:
        excess, squares, largest = 0.0, 0.0, 1.0
        for i in range(len(means)):
            means[i] = math.exp(linear[i] + sample.offset[i])
            excess += sample.frequencies[i] * ((sample.response[i] - means[i]) ** 2 - sample.response[i])
            largest = max(largest, means[i])
            squares += sample.frequencies[i] * means[i] ** 2
        # Near the Poisson limit the profile is too flat to show the way back, so moments offer another start.
        # Without excess variance that limit is a maximum, but a few large counts can hide a higher one.
        guess = min(squares / excess, MOST_DISPERSION) if excess > 0 else 1.0
        is_flat = start > 1e3 * largest
        if is_flat or profile(sample, means, core, math.log(guess)) > profile(sample, means, core, math.log(start)):
            start = guess
    at, nudge, top = math.log(start), 2e-3, math.log(MOST_DISPERSION)
    value = profile(sample, means, core, at)
    for _ in range(_MOST_STEPS):
        above, below = profile(sample, means, core, at + nudge), profile(sample, means, core, at - nudge)
        slope, bend = (above - below) / (2 * nudge), (2 * value - above - below) / nudge**2
        step = min(max(slope / bend if bend > 0 else math.copysign(2.0, slope), -2.0), 2.0, top - at)
        trial = profile(sample, means, core, at + step)
        while not trial >= value and abs(step) > 1e-6:
            step /= 4
            trial = profile(sample, means, core, at + step)
        if trial > value:
            at, value = at + step, trial
        if abs(step) < 1e-3:
            break
    rounding = _GAIN + 1e-14 * (abs(value) + abs(sample.constant))
    return MOST_DISPERSION if profile(sample, means, core, top) >= value - rounding else math.exp(at)


@kernel(reorder_sums=True, inline=True)
def _dot(matrix: Floats, row: int, vector: Floats, first: int, last: int) -> float:
    total = 0.0
    for i in range(np.uint64(first), np.uint64(last)):
        total += matrix[row, i] * vector[i]
    return total


@kernel(reorder_sums=True, inline=True)
def _add(vector: Floats, scale: float, matrix: Floats, row: int) -> None:
    for i in range(len(vector)):
        vector[i] += scale * matrix[row, i]


@kernel(reorder_sums=True)
def _append(column: Floats, basis: Floats, transform: Floats, rank: int) -> bool:
    """Orthonormalise a column into `basis[rank]`; `transform[rank]` is that vector in terms of the columns."""
    vector, recipe = basis[rank], transform[rank]
    for i in range(len(vector)):
        vector[i] = column[i]
    for i in range(len(recipe)):
        recipe[i] = 1.0 if i == rank else 0.0
    # The first vector goes twice: if it is the intercept, a large mean leaves a rounding error behind.
    for unit in range(-1 if rank else 0, rank):
        along = _dot(basis, max(unit, 0), vector, 0, len(vector))
        _add(vector, -along, basis, max(unit, 0))
        _add(recipe, -along, transform, max(unit, 0))
    length = math.sqrt(_dot(basis, rank, vector, 0, len(vector)))
    for i in range(len(vector)):
        vector[i] *= 1 / length
    for i in range(len(recipe)):
        recipe[i] *= 1 / length
    return length > ALIASED


@kernel(reorder_sums=True)
def _information(basis: Floats, rank: int, curvature: Floats, weighted: Floats, lower: Floats) -> None:
    """The Cholesky factor of the information, with a floor under pivots that separation has worn away."""
    for j in range(rank):
        for i in range(j + 1):
            lower[j, i] = 0.0
    for first in range(0, len(curvature), _CHUNK):
        last = min(first + _CHUNK, len(curvature))
        for j in range(rank):
            for i in range(np.uint64(first), np.uint64(last)):
                weighted[i] = curvature[i] * basis[j, i]
            for i in range(j + 1):
                lower[j, i] += _dot(basis, i, weighted, first, last)
    for j in range(rank):
        for i in range(j):
            lower[j, i] = (lower[j, i] - _dot(lower, i, lower[j], 0, i)) / lower[i, i]
        lower[j, j] = math.sqrt(max(lower[j, j] - _dot(lower, j, lower[j], 0, j), 1e-14 * lower[j, j], 1e-200))


@kernel(reorder_sums=True)
def _forward(lower: Floats, rank: int, vector: Floats) -> float:
    """Solve in place, and return the squared length."""
    total = 0.0
    for j in range(rank):
        vector[j] = (vector[j] - _dot(lower, j, vector, 0, j)) / lower[j, j]
        total += vector[j] ** 2
    return total


@kernel(reorder_sums=True)
def _maximise(
    sample: Sample, basis: Floats, rank: int, theta: float, point: Floats, rows: Floats, lower: Floats, stop: Integers
) -> tuple[float, float, int]:
    """Improve `point`, and leave its linear predictor in `rows[0]`. Returns ln L, the dispersion and a status.

    A negative binomial's `theta` is where to start; its negative holds it fixed.
    """
    is_free, theta = sample.family == _NEGBIN and theta > 0, abs(theta)
    linear, slope, curvature, move, spare = rows[0], rows[1], rows[2], rows[3], rows[4]
    step, n_rows = np.zeros(len(point)), len(linear)
    for i in range(n_rows):
        linear[i] = 0.0
    for j in range(rank):
        _add(linear, point[j], basis, j)
    core = derivatives(sample, linear, theta, slope, curvature)
    status = FAILED
    for _ in range(_MOST_STEPS):
        if stop[0] or not math.isfinite(core):
            break
        if is_free:
            theta = _best_dispersion(sample, linear, core, theta, spare)
            core = derivatives(sample, linear, theta, slope, curvature)
        _information(basis, rank, curvature, spare, lower)
        for j in range(rank):
            step[j] = _dot(basis, j, slope, 0, n_rows)
        gain = _forward(lower, rank, step) / 2
        for i in range(n_rows):
            move[i] = 0.0
        for j in range(rank - 1, -1, -1):
            for later in range(j + 1, rank):
                step[j] -= lower[later, j] * step[later]
            step[j] /= lower[j, j]
            _add(move, step[j], basis, j)
        longest, reach = 0.0, 20.0
        for i in range(n_rows):
            longest, reach = max(longest, abs(move[i])), max(reach, abs(linear[i]))
        # A gamma gain counts in units of the dispersion, which is about -2 core / rows.
        is_done = gain < (_GAIN * min(-core / n_rows, 1.0) + 1e-28 if sample.family == _GAMMA else _GAIN)
        share, applied, before = 1.0 if is_done else min(1.0, reach / longest), 0.0, core
        for _ in range(40):
            _add(linear, share - applied, rows, 3)
            applied = share
            core = before + gain if is_done else derivatives(sample, linear, theta, slope, curvature)
            if core >= before - 1e-13 * abs(before):
                break
            share /= 2
        for j in range(rank):
            point[j] += applied * step[j]
        if is_done or (core <= before and gain < 1e-4):
            # At a true maximum the steps vanish with the gain. Under separation they do not.
            status = SEPARATED if longest > 0.05 and sample.family != _GAMMA else CONVERGED
            break
    if sample.family == _GAMMA and status != FAILED:
        theta = _best_dispersion(sample, linear, core, theta, spare)
    return log_likelihood(sample, core, theta), theta, status


@kernel(reorder_sums=True)
def _fit(
    sample: Sample,
    basis: Floats,
    rank: int,
    theta: float,
    starts: Floats,
    point: Floats,
    rows: Floats,
    lower: Floats,
    stop: Integers,
) -> tuple[float, float, int]:
    """`_maximise` from the first start, or from the second if that fails or runs away."""
    for attempt in range(2):
        for j in range(rank):
            point[j] = _dot(basis, j, starts[attempt], 0, basis.shape[1])
        value, theta, status = _maximise(sample, basis, rank, theta, point, rows, lower, stop)
        if status == CONVERGED:
            break
    if sample.family != _NEGBIN or status == FAILED:
        return value, theta, status
    # The likelihood can have one peak near the Poisson limit and another far from it, so look from the other side.
    other, side = point.copy(), 1.0 if theta > 100 else MOST_DISPERSION
    rival = _maximise(sample, basis, rank, -side, other, rows, lower, stop)[0]
    if side == 1 or rival > value - 5:
        rival, side, _ = _maximise(sample, basis, rank, side, other, rows, lower, stop)
    if rival > value + 1e-7:
        theta = side
        for j in range(rank):
            point[j] = other[j]
    return _maximise(sample, basis, rank, -theta, point, rows, lower, stop)


@kernel(reorder_sums=True)
def expected_information(sample: Sample, theta: float, rank: int, rows: Floats) -> None:
    """Replace the observed curvature by Fisher's, with Pearson's dispersion for gamma, as in R's tables."""
    pearson, n_obs = 0.0, sample.frequencies.sum()
    for i in range(rows.shape[1]):
        pearson += rows[1, i] ** 2 / (sample.frequencies[i] * sample.sizes[i])
    for i in range(rows.shape[1]):
        if sample.family == _GAMMA:
            rows[2, i] = sample.frequencies[i] * sample.sizes[i] * (n_obs - rank) / max(pearson, 1e-100)
        else:
            rows[2, i] = sample.frequencies[i] / (math.exp(-rows[0, i] - sample.offset[i]) + 1 / theta)


@kernel(reorder_sums=True)
def fit_subsets(
    columns: Floats, sample: Sample, chosen: Masks, most: int, starts: Floats, estimates: Floats, stop: Integers
) -> Floats:
    """For each row of `chosen`, of up to `most` columns: ln L, rank, dispersion and status.

    Fills `estimates` with the coefficients and their variances, infinite where one runs away. A fit starts from
    the linear predictor `starts[0]`, which then becomes its own, and falls back on `starts[1]`.
    """
    n_rows = columns.shape[1]
    basis, rows = np.empty((most, n_rows)), np.empty((5, n_rows))
    transform, lower = np.zeros((most, most)), np.zeros((most, most))
    point, spread, used = np.zeros(most), np.zeros(most), np.zeros(most, dtype=np.int64)
    results, theta = np.zeros((4, len(chosen))), MOST_DISPERSION
    for model in range(len(chosen)):
        rank, is_shared = int(results[1, model]), model > 0  # A literal 0 would compile the callees twice.
        for column in range(chosen.shape[1]):
            is_shared = is_shared and chosen[model, column] == chosen[model - 1, column]
            if not chosen[model, column]:
                continue
            if is_shared:  # The basis of the previous model still holds this far.
                rank += rank < results[1, model - 1] and used[rank] == column
            elif _append(columns[column], basis, transform, rank):
                used[rank], rank = column, rank + 1
        value, theta, status = _fit(sample, basis, rank, theta, starts, point, rows, lower, stop)
        results[0, model], results[1, model], results[2, model], results[3, model] = value, rank, theta, status
        for i in range(n_rows):
            starts[0, i] = rows[0, i] if status == CONVERGED else starts[1, i]
        if sample.family >= _NEGBIN:
            expected_information(sample, theta, rank, rows)
            _information(basis, rank, rows[2], rows[4], lower)
        for i in range(rank):
            unweighted = 0.0
            for j in range(rank):
                spread[j] = transform[j, i]
                unweighted += spread[j] ** 2
                estimates[0, model, used[i]] += spread[j] * point[j]
            variance = _forward(lower, rank, spread)
            estimates[1, model, used[i]] = np.inf if status == SEPARATED and variance > 1e5 * unweighted else variance
    return results
