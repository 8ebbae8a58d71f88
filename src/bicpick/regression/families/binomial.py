"""An outcome with two classes, or successes out of trials."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainc, expit, gammaln, xlog1py, xlogy

from bicpick.core.errors import BicpickError
from bicpick.core.notes import quoted
from bicpick.regression.design.evaluation import as_numbers, level_label, levels_of
from bicpick.regression.design.matrix import ResponseColumns, check_side, is_count
from bicpick.regression.families.base import NewtonFamily
from bicpick.regression.fitters.likelihood import ResponseBlock, RowDerivatives
from bicpick.regression.model_space import Floats, Masks
from bicpick.runtime.jit import kernel


class BinomialFamily(NewtonFamily):
    name, title, measure = "binomial", "binomial regression (logit link)", "mass"
    ratio: str | None = "odds ratio"
    takes_trials = takes_groups = has_classes = is_canonical = True
    inverse_link = expit

    def read_response(
        self, parts: list[Any], label: str, index: pd.Index, trials: Floats | None
    ) -> tuple[Floats, Floats | None, tuple[Any, ...]]:
        if trials is None and len(parts) == 1 and np.ndim(parts[0]) == 1:
            outcomes = pd.Series(parts[0])
            classes = levels_of(outcomes)
            if len(classes) != 2:
                raise BicpickError(
                    f"The {self.name} family needs a response with two levels, but '{label}' has {len(classes):,}: "
                    f"{quoted(map(level_label, classes), most=4)}. For successes out of trials, give the trials; "
                    "for more classes, use the ordinal or multinomial family."
                )
            return (outcomes == classes[1]).to_numpy(dtype=np.float64), None, tuple(classes)
        if trials is None and len(pair := np.concatenate([as_numbers(part, label, index) for part in parts])) == 2:
            check_side("successes", pair[0], index)
            check_side("failures", pair[1], index)
            return pair[0], pair.sum(axis=0), ()
        return super().read_response(parts, label, index, trials)

    def check(self, rows: ResponseColumns) -> tuple[Masks, str, str]:
        is_valid = is_count(rows.response) & (rows.response <= rows.filled("trials"))
        remedy = "Give the successes as counts, not as proportions."
        return is_valid, "whole successes from 0 to the number of trials", remedy

    def is_degenerate(self, rows: ResponseColumns) -> bool:
        return not rows.response.any() or bool((rows.response == rows.filled("trials")).all())

    def may_saturate(self, rows: ResponseColumns) -> bool:
        return rows.trials is not None and bool(np.median(rows.trials) > 1)

    def constant(self, rows: ResponseBlock) -> Floats:
        return gammaln(rows.sizes + 1) - gammaln(rows.response + 1) - gammaln(rows.sizes - rows.response + 1)

    def start(self, rows: ResponseBlock, offset: Floats) -> float:
        successes = rows.frequencies @ rows.response
        return math.log(successes / (rows.frequencies @ rows.sizes - successes)) - offset.mean()

    def cdf(self, values: Floats, means: Floats, phi: Floats, sizes: Floats) -> Floats:
        return np.where(values < sizes, 1 - betainc(values + 1, np.maximum(sizes - values, 1), means), 1.0)

    def log_density(self, rows: ResponseColumns, means: Floats, dispersion: None) -> Floats:
        successes, failures = rows.response, rows.filled("trials") - rows.response
        ways = gammaln(successes + failures + 1) - gammaln(successes + 1) - gammaln(failures + 1)
        return ways + xlogy(successes, means) + xlog1py(failures, -means)

    @staticmethod
    @kernel(reorder_sums=True, borrows=True)
    def row_derivatives(rows: ResponseBlock, linear: Floats, phi: float, out: RowDerivatives) -> float:
        total, product = 0.0, 1.0
        for i in range(len(linear)):
            y, eta, count, size = rows.response[i], linear[i], rows.frequencies[i], rows.sizes[i]
            odds, sign = math.exp(-abs(eta)), math.copysign(1.0, eta)
            rare = odds / (1 + odds)
            surprises = y + (1 + sign) / 2 * (size - 2 * y)  # The less likely outcomes, without a branch.
            total -= count * surprises * abs(eta)
            if count * size == 1 and product < 1e300:  # One logarithm serves many single trials.
                product *= 1 + odds
            else:
                total -= count * size * math.log(1 + odds)
            out.slope[i] = count * (size * rare - surprises) * sign
            out.curvature[i] = out.expected[i] = count * size * rare * (1 - rare)
        return total - math.log(product)
