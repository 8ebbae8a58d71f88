"""The binomial family with the complementary log-log link: an event within a period, under proportional hazards."""

import math

from scipy.special import expit

from bicpick.regression.families.binomial import BinomialFamily
from bicpick.regression.fitters.likelihood import ResponseBlock, RowDerivatives
from bicpick.regression.links import inverse_cloglog
from bicpick.regression.model_space import Floats
from bicpick.runtime.jit import kernel


class CloglogFamily(BinomialFamily):
    name, title, ratio = "cloglog", "binomial regression (complementary log-log link)", "hazard ratio"
    is_canonical = takes_groups = False
    inverse_link = staticmethod(inverse_cloglog)
    seconds_per_row = 200e-9

    def start(self, rows: ResponseBlock, offset: Floats) -> float:
        share = expit(super().start(rows, 0 * offset))
        return math.log(-math.log1p(-share)) - offset.mean()

    @staticmethod
    @kernel(borrows=True)
    def row_derivatives(rows: ResponseBlock, linear: Floats, phi: float, out: RowDerivatives) -> float:
        total = 0.0
        for i in range(len(linear)):
            successes, size = rows.frequencies[i] * rows.response[i], rows.frequencies[i] * rows.sizes[i]
            eta = min(max(linear[i], -300.0), 300.0)
            hazard = math.exp(eta)
            chance = -math.expm1(-hazard)
            pull = hazard * math.exp(-hazard) / chance
            total += successes * (math.log(chance) + min(linear[i] - eta, 0.0)) - (size - successes) * hazard
            out.slope[i] = successes * pull - (size - successes) * hazard
            out.curvature[i] = successes * pull * max(hazard / chance - 1, hazard / 2) + (size - successes) * hazard
            out.expected[i] = size * pull * hazard
        return total
