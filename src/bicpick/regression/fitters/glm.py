"""The log-likelihoods of generalised linear models, with their derivatives.

The dispersion enters as a `phi`, which is 1 / theta or 1 / shape. Every log-likelihood is concave in the
linear predictor given phi, and is written in a form that stays exact as phi vanishes.
"""

import math
from typing import NamedTuple

from bicpick.regression.model_space import Floats
from bicpick.runtime.jit import kernel

CODES = {"binomial": 0, "poisson": 1, "negbin": 2, "gamma": 3}
BINOMIAL, POISSON, NEGBIN, GAMMA = CODES.values()
CONVERGED, SEPARATED, FAILED = range(3)
MOST_DISPERSION = 1e14  # A theta or shape this large stands for infinity.
LEAST_PHI = 1 / MOST_DISPERSION

# Per row: the slope of ln L in the linear predictor, that slope's derivative in phi, minus the second
# derivative, and the expectation of the last.
SLOPE, CROSS, CURVATURE, EXPECTED = range(4)
# Totals. ln L is CORE + REST + CONSTANT, and the next two are its derivatives in phi. A row's precision is
# its squared mean over its variance.
N_TOTALS = 9
CORE, REST, CONSTANT, PHI_SLOPE, PHI_SECOND, PRECISION, SQUARED_PRECISION, PEARSON, N_OBS = range(N_TOTALS)


class ResponseBlock(NamedTuple):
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


@kernel(inline=True)
def _phi_slopes(size: float, phi: float, log: float) -> tuple[float, float]:
    """The first two derivatives of -ln(1 + size phi) / phi in phi, given that logarithm."""
    x = size * phi
    if x < 1e-3:
        first = 1 / 2 - x * (2 / 3 - x * (3 / 4 - x * (4 / 5 - x * 5 / 6)))
        return size * size * first, size * size * size * (-2 / 3 + x * (3 / 2 - x * 12 / 5))
    share, theta = x / (1 + x), 1 / phi
    return (log - share) * theta * theta, (share * share - 2 * (log - share)) * theta * theta * theta


@kernel(reorder_sums=True)
def add_rows(sample: ResponseBlock, first: int, linear: Floats, phi: float, rows: Floats, totals: Floats) -> None:
    """For the rows from `first` on with these linear predictors: fill `rows`, and add their part to `totals`."""
    last, family, dispersion = first + len(linear), sample.family, 1 / phi
    response, offset = sample.response[first:last], sample.offset[first:last]
    frequencies, sizes = sample.frequencies[first:last], sample.sizes[first:last]
    core = phi_slope = phi_bend = precisions = squares = 0.0
    product = 1.0
    for i in range(len(linear)):
        y, eta, count = response[i], linear[i] + offset[i], frequencies[i]
        if family == BINOMIAL:
            odds = math.exp(-abs(eta))
            rare, size = odds / (1 + odds), sizes[i]
            sign = math.copysign(1.0, eta)
            surprises = y + (1 + sign) / 2 * (size - 2 * y)  # The less likely outcomes, without a branch.
            core -= count * surprises * abs(eta)
            if count * size == 1 and product < 1e300:  # One logarithm serves many single trials.
                product *= 1 + odds
            else:
                core -= count * size * math.log(1 + odds)
            rows[SLOPE, i] = count * (size * rare - surprises) * sign
            rows[CURVATURE, i] = rows[EXPECTED, i] = count * size * rare * (1 - rare)
        elif family == POISSON:
            mean = math.exp(eta)
            core += count * (y * eta - mean)
            rows[SLOPE, i] = count * (y - mean)
            rows[CURVATURE, i] = rows[EXPECTED, i] = count * mean
        elif family == NEGBIN:
            mean = math.exp(eta)
            log, damping = math.log1p(mean * phi), 1 / (1 + mean * phi)
            precision, slope = mean * damping, count * ((y - mean) * damping)
            core += count * (y * eta - (y + dispersion) * log)
            rows[SLOPE, i], rows[CROSS, i], rows[EXPECTED, i] = slope, -slope * precision, count * precision
            rows[CURVATURE, i] = count * precision * (1 + y * phi) * damping
            rise, bend = _phi_slopes(mean, phi, log)
            phi_slope += count * (rise - y * precision)
            phi_bend += count * (bend + y * precision * precision)
            precisions, squares = precisions + count * precision, squares + count * precision * precision
        else:
            log_ratio, weight = math.log(y) - eta, count * sizes[i] * dispersion
            excess = math.expm1(log_ratio)
            core += weight * (log_ratio - excess)
            rows[SLOPE, i], rows[CROSS, i], rows[EXPECTED, i] = weight * excess, -weight * excess * dispersion, weight
            rows[CURVATURE, i] = weight * (1 + excess if excess > -0.999 else math.exp(log_ratio))
    if family == GAMMA:
        phi_slope, phi_bend = -core * dispersion, 2 * core * dispersion**2
        precisions, squares = len(linear) * dispersion, len(linear) * dispersion**2
    pearson = n_obs = 0.0
    for i in range(len(linear)):
        pearson += rows[SLOPE, i] ** 2 / (rows[EXPECTED, i] + 1e-200)
        n_obs += frequencies[i]
    for place, total in (
        (CORE, core - math.log(product)),
        (PHI_SLOPE, phi_slope),
        (PHI_SECOND, phi_bend),
        (PRECISION, precisions),
        (SQUARED_PRECISION, squares),
        (PEARSON, pearson),
        (N_OBS, n_obs),
    ):
        totals[place] += total


@kernel
def _stirling(inverse: float) -> tuple[float, float, float]:
    """ln gamma(x) less Stirling's formula, as a function of 1 / x, with its first two derivatives in that."""
    x = shifted = 1 / inverse
    product, harmonic, squares = 1.0, 0.0, 0.0
    while shifted < 12:  # The series needs a large argument.
        product, harmonic, squares = product * shifted, harmonic + 1 / shifted, squares + 1 / shifted**2
        shifted += 1
    r, r2 = 1 / shifted, 1 / shifted**2
    value = r * (1 / 12 - r2 * (1 / 360 - r2 * (1 / 1260 - r2 * (1 / 1680 - r2 / 1188))))
    first = 1 / 12 - r2 * (1 / 120 - r2 * (1 / 252 - r2 * (1 / 240 - r2 / 132)))
    second = -r * (1 / 60 - r2 * (1 / 63 - r2 * (1 / 40 - r2 * 2 / 33)))
    if shifted == x:
        return value, first, second
    log = math.log(shifted * inverse)
    value += (x - 0.5) * log + (shifted - x) * (math.log(shifted) - 1) - math.log(product)
    slope = log + (inverse - r) / 2 - harmonic - first * r2
    bend = r - inverse + (r2 - inverse**2) / 2 + squares + (second * r + 2 * first) * r * r2
    return value, -slope * x * x, (bend * x + 2 * slope) * x * x * x


@kernel(paste=True)
def add_levels(sample: ResponseBlock, phi: float, totals: Floats) -> None:
    """Add the part of the log-likelihood that does not depend on the linear predictor."""
    base = _stirling(phi) if sample.family == NEGBIN else (0.0, 0.0, 0.0)
    rest = slope = bend = 0.0
    for i in range(len(sample.levels)):
        level, tally = sample.levels[i], sample.tallies[i]
        if sample.family == GAMMA:
            value, first, second = _stirling(phi / level)
            rest -= tally * (math.log(2 * math.pi * phi / level) / 2 + value)
            slope -= tally * (0.5 / phi + first / level)
            bend += tally * (0.5 / phi**2 - second / level**2)
        else:
            log, damping = math.log1p(level * phi), 1 / (1 + level * phi)
            value, first, second = _stirling(phi * damping)
            rise, turn = _phi_slopes(level, phi, log)
            damped = level * damping
            rest += tally * ((level + 1 / phi - 0.5) * log - level + value - base[0])
            slope += tally * ((level - 0.5) * damped - rise + first * damping**2 - base[1])
            bend -= tally * ((level - 0.5) * damped**2 + turn + base[2])
            bend += tally * (second * damping**2 - 2 * first * damped) * damping**2
    totals[REST] += rest
    totals[CONSTANT] += sample.constant
    totals[PHI_SLOPE] += slope
    totals[PHI_SECOND] += bend
