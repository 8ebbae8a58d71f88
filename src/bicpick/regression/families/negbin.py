"""Counts with the variance mean + phi mean^2, where phi is 1 / theta. The formulas stay exact as phi vanishes."""

import math

import numpy as np
from scipy.special import betainc, betaln, expit, xlogy

from bicpick.core.notes import Note
from bicpick.regression.design.matrix import ResponseColumns
from bicpick.regression.families import stirling
from bicpick.regression.families.base import CountFamily
from bicpick.regression.fitters import likelihood
from bicpick.regression.fitters.likelihood import ResponseBlock, RowDerivatives
from bicpick.regression.model_space import Floats
from bicpick.runtime.jit import kernel


@kernel(inline=True, borrows=True)
def _phi_slopes(size: float, phi: float, log: float) -> tuple[float, float]:
    """The first two derivatives of -ln(1 + size phi) / phi in phi, given that logarithm."""
    x = size * phi
    if x < 1e-3:
        first = 1 / 2 - x * (2 / 3 - x * (3 / 4 - x * (4 / 5 - x * 5 / 6)))
        return size * size * first, size * size * size * (-2 / 3 + x * (3 / 2 - x * 12 / 5))
    share, theta = x / (1 + x), 1 / phi
    return (log - share) * theta * theta, (share * share - 2 * (log - share)) * theta * theta * theta


class NegbinFamily(CountFamily):
    name, title, dispersion = "negbin", "negative binomial regression (log link)", "theta"
    has_two_peaks = True
    seconds_per_row = 400e-9

    def cdf(self, values: Floats, means: Floats, phi: Floats, sizes: Floats) -> Floats:
        return 1 - betainc(values + 1, 1 / phi, expit(np.log(means * phi)))

    def log_density(self, rows: ResponseColumns, means: Floats, dispersion: float) -> Floats:
        y, theta = rows.response, min(dispersion, 1 / likelihood.LEAST_PHI)
        ways = -betaln(theta, y + 1) - np.log(y + theta)
        return ways + xlogy(y, means / (means + theta)) - theta * np.log1p(means / theta)

    def tallied(self, rows: ResponseColumns) -> Floats:
        return rows.response

    def fit_notes(self, dispersion: float | None) -> list[Note]:
        message = "The counts vary no more than Poisson counts, so theta is infinite; the poisson family fits as well."
        return [Note("no_overdispersion", message)] if dispersion == math.inf else []

    @staticmethod
    @kernel(reorder_sums=True, borrows=True, calls=[likelihood, stirling])
    def row_derivatives(rows: ResponseBlock, linear: Floats, phi: float, out: RowDerivatives) -> float:
        total = rest = phi_slope = phi_second = precisions = squares = 0.0
        for i in range(len(linear)):
            y, count, mean = rows.response[i], rows.frequencies[i], math.exp(linear[i])
            log, damping = math.log1p(mean * phi), 1 / (1 + mean * phi)
            precision, slope = mean * damping, count * ((y - mean) * damping)
            total += count * (y * linear[i] - (y + 1 / phi) * log)
            out.slope[i], out.cross[i], out.expected[i] = slope, -slope * precision, count * precision
            out.curvature[i] = count * precision * (1 + y * phi) * damping
            rise, turn = _phi_slopes(mean, phi, log)
            phi_slope += count * (rise - y * precision)
            phi_second += count * (turn + y * precision * precision)
            precisions, squares = precisions + count * precision, squares + count * precision * precision
        base = stirling.remainder(phi)
        for i in range(len(rows.levels)):
            level, tally = rows.levels[i], rows.tallies[i]
            log, damping = math.log1p(level * phi), 1 / (1 + level * phi)
            value, first, second = stirling.remainder(phi * damping)
            rise, turn = _phi_slopes(level, phi, log)
            damped = level * damping
            rest += tally * ((level + 1 / phi - 0.5) * log - level + value - base[0])
            phi_slope += tally * ((level - 0.5) * damped - rise + first * damping**2 - base[1])
            phi_second -= tally * ((level - 0.5) * damped**2 + turn + base[2])
            phi_second += tally * (second * damping**2 - 2 * first * damped) * damping**2
        likelihood.add_dispersion_terms(out, rest, phi_slope, phi_second, precisions, squares)
        return total
