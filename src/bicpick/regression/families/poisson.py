"""Counts whose variance is their mean."""

import math

from scipy.special import gammaln, pdtr, xlogy

from bicpick.regression.design.matrix import ResponseColumns
from bicpick.regression.families.base import CountFamily
from bicpick.regression.fitters.likelihood import ResponseBlock, RowDerivatives
from bicpick.regression.model_space import Floats
from bicpick.runtime.jit import kernel


class PoissonFamily(CountFamily):
    name, title = "poisson", "Poisson regression (log link)"
    is_canonical = takes_groups = True
    overdispersion_advice = "Try the negbin family."

    def cdf(self, values: Floats, means: Floats, phi: Floats, sizes: Floats) -> Floats:
        return pdtr(values, means)

    def log_density(self, rows: ResponseColumns, means: Floats, dispersion: None) -> Floats:
        return xlogy(rows.response, means) - means - gammaln(rows.response + 1)

    @staticmethod
    @kernel(reorder_sums=True, borrows=True)
    def row_derivatives(rows: ResponseBlock, linear: Floats, phi: float, out: RowDerivatives) -> float:
        total = 0.0
        for i in range(len(linear)):
            y, count, mean = rows.response[i], rows.frequencies[i], math.exp(linear[i])
            total += count * (y * linear[i] - mean)
            out.slope[i] = count * (y - mean)
            out.curvature[i] = out.expected[i] = count * mean
        return total
