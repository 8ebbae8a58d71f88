"""A family with one random intercept: each group's rows share a normal addition to their linear predictor."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted
from bicpick.regression.coefficients import ONE_PER_COLUMN
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.matrix import DesignSpec, ResponseColumns
from bicpick.regression.families.base import GlmFamily, NewtonFamily, RandomIntercept
from bicpick.regression.fitters.group_sums import GroupOrder, GroupSums
from bicpick.regression.fitters.grouped_linear import GroupedLinearFitter, best_ratio
from bicpick.regression.fitters.maximise import maximise
from bicpick.regression.fitters.objective import ObjectiveFitter, Parametrisation
from bicpick.regression.fitters.quadrature import MEAN_SLOPE, GroupedObjective
from bicpick.regression.fitters.whitening import Whitening
from bicpick.regression.model_space import Floats, Masks
from bicpick.runtime.workers import Workers

_FEW_GROUPS = 10


class GroupedFamily(GlmFamily):
    """The response is read and checked by the `plain` family."""

    def __init__(self, plain: GlmFamily, group: str) -> None:
        self.plain, self.group, self.title = plain, group, f"{plain.title} with a random intercept for {group}"
        self.name, self.measure, self.ratio, self.dispersion = plain.name, plain.measure, plain.ratio, plain.dispersion
        self.inverse_link, self.takes_trials = plain.inverse_link, plain.takes_trials

    @abstractmethod
    def _given(self, rows: ResponseColumns, groups: GroupOrder) -> RandomIntercept:
        """`rows` are in the order of the `groups`, and their offset is the whole of the fixed part."""

    def random_intercept(self, rows: ResponseColumns, linear: Floats) -> RandomIntercept:
        groups = GroupOrder.of(rows.filled("groups"))
        found = self._given(replace(rows, offset=rows.filled("offset") + linear)[groups.order], groups)
        return found._replace(slopes=found.slopes[np.argsort(groups.order)])

    def scores(self, rows: ResponseColumns, matrix: Floats, coefficients: Floats, phi: float) -> Floats:
        groups, slopes = GroupOrder.of(rows.filled("groups")), self.random_intercept(rows, coefficients @ matrix).slopes
        return groups.sums((matrix * slopes)[:, groups.order]).T

    @property
    def statistic(self) -> str:
        return "z"

    def parameter_counts(self, spec: DesignSpec, rank: int) -> dict[str, int]:
        return self.plain.parameter_counts(spec, rank) | {"group variance": 1}

    def read_response(
        self, parts: list[Any], label: str, index: pd.Index, trials: Floats | None
    ) -> tuple[Floats, Floats | None, tuple[Any, ...]]:
        return self.plain.read_response(parts, label, index, trials)

    def check(self, rows: ResponseColumns) -> tuple[Masks, str, str] | None:
        return self.plain.check(rows)

    def is_degenerate(self, rows: ResponseColumns) -> bool:
        return self.plain.is_degenerate(rows)

    def may_saturate(self, rows: ResponseColumns) -> bool:
        return False

    def _groups(self, data: RegressionData) -> GroupOrder:
        """Refuses the groups whose variance has no estimate."""
        groups = GroupOrder.of(data.sample.rows.filled("groups"))
        if len(groups.firsts) < 2:
            raise BicpickError(f"'{self.group}' has one group in the rows used; leave out (1 | {self.group}).")
        rows = data.sample.rows[groups.order]
        if self.takes_trials:
            successes = groups.sums(rows.response)
            varies = (successes > 0) & (successes < groups.sums(rows.filled("trials")))
        else:
            varies = rows.response != np.repeat(rows.response[groups.firsts], groups.lengths)
        if (self.takes_trials or self.has_dispersion) and not varies.any():
            raise BicpickError(
                f"'{data.spec.response}' never varies within a group of '{self.group}', so the variance between groups "
                f"cannot be estimated. Use one row for each group, without (1 | {self.group})."
            )
        return groups

    def data_notes(self, data: RegressionData) -> list[Note]:
        n_groups = len(data.spec.grouping.levels)
        message = f"n is the number of observations, as in lme4, not the {n_groups:,} groups of '{self.group}'."
        doubt = (
            f"With only {counted(n_groups, 'group')} their variance is uncertain and tends to be too small, so terms "
            "that vary between groups look surer than they are."
        )
        return [Note("convention", message)] + [Note("few_groups", doubt, doubt=True)] * (n_groups < _FEW_GROUPS)


class GroupedLinearFamily(GroupedFamily):
    def fitter(self, data: RegressionData, layout: TermLayout, workers: Workers) -> GroupedLinearFitter:
        self._groups(data)
        return GroupedLinearFitter.of(data, layout)

    def _given(self, rows: ResponseColumns, groups: GroupOrder) -> RandomIntercept:
        counts, residuals = rows.filled("frequencies"), rows.response - rows.filled("offset")
        weights, n_obs = counts * rows.filled("weights"), counts.sum()
        scale = math.sqrt(weights @ residuals**2) or 1.0
        found = best_ratio(GroupSums.of(residuals[None] / scale, weights, groups), n_obs)
        error_variance = (found.factor[-1, -1] * scale) ** 2 / n_obs
        effects = found.ratio * groups.sums(weights * residuals) / (1 + found.ratio * groups.sums(weights))
        slopes = weights * (residuals - np.repeat(effects, groups.lengths)) / error_variance
        return RandomIntercept(found.ratio * error_variance, effects, slopes)


class GroupedGlmFamily(GroupedFamily):
    plain: NewtonFamily
    overdispersion_advice = "A model with a second random intercept, for each row, can be ranked with bicpick.compare."

    def fitter(self, data: RegressionData, layout: TermLayout, workers: Workers) -> ObjectiveFitter:
        groups, intercept = self._groups(data), data.spec.encoding.intercept
        glm = self.plain.likelihood(data.sample.rows[groups.order])
        whitening = Whitening.of(data.factor.unshifted(), layout, intercept, data.factor.n_obs)
        leading = np.full(int(intercept), self.plain.start(glm.rows, glm.offset))
        maps = Parametrisation(whitening, ONE_PER_COLUMN, leading, np.ones(1))
        columns = whitening.standardised(data.sample).take(groups.order, axis=1)
        return ObjectiveFitter(GroupedObjective(glm, groups), maps, columns, workers)

    def _given(self, rows: ResponseColumns, groups: GroupOrder) -> RandomIntercept:
        objective, nothing = GroupedObjective(self.plain.likelihood(rows), groups), np.empty((0, len(rows.response)))
        ends = (maximise(partial(objective.derivatives, nothing), [np.array([start])], 1) for start in (0.1, 2.0))
        [sigma] = max(ends, key=lambda found: found.value).point
        sigma *= abs(sigma) > 1e-6  # Newton's method only approaches 0.
        _, modes, by_row = objective.integrals(nothing, np.array([sigma]))
        return RandomIntercept(float(sigma**2), modes, by_row[MEAN_SLOPE])
