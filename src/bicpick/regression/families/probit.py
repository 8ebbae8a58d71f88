"""The binomial family with the probit link."""

import math

from scipy.special import ndtr

from bicpick.regression.families.binomial import BinomialFamily
from bicpick.regression.fitters.likelihood import ResponseBlock, RowDerivatives
from bicpick.regression.model_space import Floats
from bicpick.runtime.jit import kernel


class ProbitFamily(BinomialFamily):
    name, title, ratio = "probit", "binomial regression (probit link)", None
    is_canonical = takes_groups = False
    inverse_link = ndtr
    seconds_per_row = 200e-9

    @staticmethod
    @kernel(borrows=True)
    def row_derivatives(rows: ResponseBlock, linear: Floats, phi: float, out: RowDerivatives) -> float:
        total = 0.0
        for i in range(len(linear)):
            x, sign, size = abs(linear[i]), math.copysign(1.0, linear[i]), rows.frequencies[i] * rows.sizes[i]
            successes = rows.frequencies[i] * rows.response[i]
            surprises = size - successes if sign > 0 else successes
            density, tail = math.exp(-x * x / 2) / math.sqrt(2 * math.pi), math.erfc(x / math.sqrt(2)) / 2
            # The density over the tail is x + excess. Far out that comes from Laplace's continued fraction.
            excess = density / tail - x if x < 30 else 1 / (x + 2 / (x + 3 / (x + 4 / (x + 5 / x))))
            log_tail, pull = -x * x / 2 - math.log((x + excess) * math.sqrt(2 * math.pi)), density / (1 - tail)
            total += surprises * log_tail + (size - surprises) * math.log1p(-tail)
            out.slope[i] = sign * ((size - surprises) * pull - surprises * (x + excess))
            out.curvature[i] = (size - surprises) * pull * (pull + x) + surprises * (x + excess) * excess
            out.expected[i] = size * pull * (x + excess)
        return total
