"""Counts whose variance is their mean."""

import math

from bicpick.regression.families.base import CountFamily
from bicpick.regression.fitters.likelihood import ResponseBlock, RowDerivatives
from bicpick.regression.model_space import Floats
from bicpick.runtime.jit import kernel


class PoissonFamily(CountFamily):
    name, title = "poisson", "Poisson regression (log link)"
    is_canonical = True
    overdispersion_advice = "Try the negbin family."

    @staticmethod
    @kernel(reorder_sums=True)
    def row_derivatives(rows: ResponseBlock, linear: Floats, phi: float, out: RowDerivatives) -> float:
        total = 0.0
        for i in range(len(linear)):
            y, count, mean = rows.response[i], rows.frequencies[i], math.exp(linear[i])
            total += count * (y * linear[i] - mean)
            out.slope[i] = count * (y - mean)
            out.curvature[i] = out.expected[i] = count * mean
        return total
