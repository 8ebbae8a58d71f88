"""Linear models with a random intercept, at a cost that depends on the groups and not on the rows.

Given the ratio of the two variances, all else has a closed form. The likelihood can have several peaks in that ratio,
so its whole range is scanned and every peak is refined.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.matrix import triangular
from bicpick.regression.fitters.base import Fits, Fitter, WorkingModel
from bicpick.regression.fitters.group_sums import RESIDUAL_FLOOR, GroupOrder, GroupSums, dips
from bicpick.regression.fitters.likelihood import CONVERGED, EXACT
from bicpick.regression.fitters.whitening import Whitening
from bicpick.regression.model_space import Floats, Integers, Masks

_STEP, _ZOOM = 0.5, 8
_SPREADS = np.arange(0, 28, _STEP)
_OFFSETS = np.arange(-_ZOOM, _ZOOM + 1)


class VarianceRatio(NamedTuple):
    """The best `ratio`, with `GroupSums.factors` there. `deviance` is -2 ln L less a constant."""

    deviance: float
    ratio: float
    factor: Floats
    is_exact: bool


def best_ratio(sums: GroupSums, n_obs: float) -> VarianceRatio:
    """The response in `sums` should have a sum of squares of about 1 at most."""

    def deviances(spreads: Floats) -> tuple[Floats, Floats]:
        factors, log_dets = sums.factors(sums.ratios(spreads))
        return 2 * n_obs * np.log(factors[:, -1, -1]) + log_dets, factors

    def refined(spread: float) -> VarianceRatio:
        for step in (_STEP / _ZOOM, _STEP / _ZOOM**2):
            spreads = max(spread, _ZOOM * step) + step * _OFFSETS
            values = deviances(spreads)[0]
            spread = spreads[place := int(values.argmin())]
        place = min(max(place, 1), 2 * _ZOOM - 1)
        before, middle, after = values[place - 1 : place + 2]
        if (bend := before - 2 * middle + after) > 0:
            spread = min(max(spreads[place] + step * (before - after) / (2 * bend), spreads[0]), spreads[-1])
        [value], [factor] = deviances(np.array([spread]))
        is_exact = spread > _SPREADS[-1] or factor[-1, -1] ** 2 < 100 * RESIDUAL_FLOOR
        return VarianceRatio(value, math.expm1(spread) / sums.sizes[-1], factor, is_exact)

    return min(map(refined, _SPREADS[dips(deviances(_SPREADS)[0])]), key=lambda found: found.deviance)


@dataclass(frozen=True, eq=False)
class GroupedLinearFitter(Fitter):
    """`sums` are of columns of length 1, and of the response less `centre`, in units of `scale`."""

    whitening: Whitening
    sums: GroupSums
    centre: float
    scale: float
    n_obs: float
    constant: float

    @classmethod
    def of(cls, data: RegressionData, layout: TermLayout) -> "GroupedLinearFitter":
        rows, intercept, n_obs = data.sample.rows, data.spec.encoding.intercept, data.factor.n_obs
        whitening = Whitening.of(data.factor.unshifted(), layout, intercept, n_obs)
        weights, response = rows.filled("weights") * rows.filled("frequencies"), rows.response - rows.filled("offset")
        centre = float(np.average(response, weights=weights)) if intercept else 0.0
        scale, groups = math.sqrt(weights @ (response - centre) ** 2) or 1.0, GroupOrder.of(rows.filled("groups"))
        columns = whitening.standardised(data.sample) / math.sqrt(whitening.n_obs)
        vectors = np.vstack([columns, (response - centre) / scale])
        sums = GroupSums.of(vectors[:, groups.order], weights[groups.order], groups)
        constant = n_obs * (math.log(2 * math.pi / n_obs) + 1 + 2 * math.log(scale)) - data.factor.log_weights
        return cls(whitening, replace(sums, within=triangular(sums.within.T).T), centre, scale, n_obs, constant)

    def _solve(self, chosen: Masks) -> tuple[Integers, VarianceRatio, Floats, Floats]:
        """The columns kept and the best ratio, with their coefficients and a root of the covariance of those."""
        span, sums = self.whitening.span(chosen), self.sums
        within, between = (span.transform @ part[span.kept] for part in (sums.within, sums.between))
        # Residuals in place of the response, so that a close fit loses no digits in the cross-products.
        ordinary = within @ sums.within[-1] + between @ sums.between[-1]
        within = np.vstack([within, sums.within[-1] - ordinary @ within])
        between = np.vstack([between, sums.between[-1] - ordinary @ between])
        found = best_ratio(GroupSums(within, between, sums.sizes, sums.counts), self.n_obs)
        weights = self.whitening.to_data(span) * (self.scale / math.sqrt(self.whitening.n_obs))
        root = weights @ np.linalg.inv(found.factor[:-1, :-1].T)
        coefficients = weights @ ordinary + root @ found.factor[-1, :-1]
        coefficients[:1] += self.centre
        return span.kept, found, coefficients, root * (found.factor[-1, -1] / math.sqrt(self.n_obs))

    def fit(self, chosen: Masks) -> Fits:
        (values, phi), (coefficients, variances) = np.empty((2, len(chosen))), np.zeros((2, *chosen.shape))
        ranks, statuses = np.empty((2, len(chosen)), dtype=np.int64)
        for model, columns in enumerate(chosen):
            kept, found, own, root = self._solve(columns)
            coefficients[model, kept], variances[model, kept] = own, (root**2).sum(axis=1)
            values[model], phi[model] = -(found.deviance + self.constant) / 2, found.factor[-1, -1] ** 2
            ranks[model], statuses[model] = len(kept), EXACT if found.is_exact else CONVERGED
        return Fits(values, ranks, phi * self.scale**2 / self.n_obs, statuses, coefficients, variances)

    def covariance(self, near: Masks) -> Floats:
        kept, _, _, root = self._solve(near)
        covariance = np.zeros((len(near), len(near)))
        covariance[np.ix_(kept, kept)] = root @ root.T
        return covariance

    def working_model(self, near: Masks) -> WorkingModel:
        vectors = np.pad(self.sums.at(self._solve(near)[1].ratio), [(0, 0), (0, 1)])
        vectors[-1, -1] = math.sqrt(RESIDUAL_FLOOR)
        return WorkingModel(vectors, float(self.n_obs))

    def seconds_per_fit(self, n_columns: float) -> float:
        n_groups, n_sizes = self.sums.between.shape[1], len(self.sums.sizes)
        return 5e-4 + 1e-6 * n_sizes + n_columns**2 * (1e-6 + 1e-8 * n_columns + 3e-9 * n_groups + 1e-8 * n_sizes)
