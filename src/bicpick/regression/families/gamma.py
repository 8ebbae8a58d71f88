"""Positive numbers with the variance phi mean^2 / weight, where phi is 1 / shape."""

import math

import numpy as np
from scipy.special import gammainc, gammaln

from bicpick.regression.design.matrix import ResponseColumns
from bicpick.regression.families import stirling
from bicpick.regression.families.base import NewtonFamily
from bicpick.regression.fitters import likelihood
from bicpick.regression.fitters.likelihood import ResponseBlock, RowDerivatives
from bicpick.regression.model_space import Floats, Masks
from bicpick.runtime.jit import kernel


class GammaFamily(NewtonFamily):
    name, title = "gamma", "gamma regression (log link)"
    measure, dispersion, ratio = "density", "shape", "ratio of means"
    takes_weights = scales_by_pearson = True
    can_separate = False
    inverse_link = np.exp

    def check(self, rows: ResponseColumns) -> tuple[Masks, str, str]:
        return rows.response > 0, "values above 0", "Remove those rows or choose another family."

    def constant(self, rows: ResponseBlock) -> Floats:
        return -np.log(rows.response)

    def tallied(self, rows: ResponseColumns) -> Floats:
        return rows.filled("weights")

    def cdf(self, values: Floats, means: Floats, phi: Floats, sizes: Floats) -> Floats:
        return gammainc(sizes / phi, values * sizes / (phi * means))

    def log_density(self, rows: ResponseColumns, means: Floats, dispersion: float) -> Floats:
        shapes, ratios = dispersion * rows.filled("weights"), rows.response / means
        return shapes * (np.log(shapes * ratios) - ratios) - np.log(rows.response) - gammaln(shapes)

    @staticmethod
    @kernel(reorder_sums=True, borrows=True, calls=[likelihood, stirling])
    def row_derivatives(rows: ResponseBlock, linear: Floats, phi: float, out: RowDerivatives) -> float:
        total, shape = 0.0, 1 / phi
        for i in range(len(linear)):
            log_ratio, weight = math.log(rows.response[i]) - linear[i], rows.frequencies[i] * rows.sizes[i] * shape
            excess = math.expm1(log_ratio)
            total += weight * (log_ratio - excess)
            out.slope[i], out.cross[i], out.expected[i] = weight * excess, -weight * excess * shape, weight
            out.curvature[i] = weight * (1 + excess if excess > -0.999 else math.exp(log_ratio))
        rest, phi_slope, phi_second = 0.0, -total * shape, 2 * total * shape**2
        for i in range(len(rows.levels)):
            level, tally = rows.levels[i], rows.tallies[i]
            value, first, second = stirling.remainder(phi / level)
            rest -= tally * (math.log(2 * math.pi * phi / level) / 2 + value)
            phi_slope -= tally * (0.5 / phi + first / level)
            phi_second += tally * (0.5 / phi**2 - second / level**2)
        likelihood.add_dispersion_terms(out, rest, phi_slope, phi_second, len(linear) * shape, len(linear) * shape**2)
        return total
