"""Linear models, at a cost that does not depend on the rows."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bicpick.regression.design.aliasing import TermLayout, scaled_columns
from bicpick.regression.design.matrix import QrFactor, triangular
from bicpick.regression.fitters.base import Fits, Fitter, WorkingModel, covariance_of
from bicpick.regression.fitters.cross_products import CrossProducts
from bicpick.regression.fitters.likelihood import CONVERGED, EXACT
from bicpick.regression.gram_schmidt import least_squares, residual_sums
from bicpick.regression.model_space import Floats, Integers, Masks

# The residual that is left to an exact fit, relative to the response: far above rounding, so that all
# exact fits tie and the smallest wins, and far below any real error.
_RESIDUAL_FLOOR = 1e-10


@dataclass(frozen=True, eq=False)
class LinearFitter(Fitter):
    """Linear models from the QR factor alone. -2 ln L is `constant + n_obs ln(scaled residual sum of squares)`."""

    columns: Floats
    scales: Floats
    n_obs: float
    constant: float

    @classmethod
    def of(cls, qr: QrFactor, layout: TermLayout, intercept: bool) -> "LinearFitter":
        columns, scales = scaled_columns(qr.unshifted()[:, [*layout.columns, -1]], intercept)
        columns = np.pad(columns, [(0, 0), (0, 1)])
        columns[-1, -1] = _RESIDUAL_FLOOR
        n_obs = qr.n_obs
        constant = n_obs * (math.log(2 * math.pi / n_obs) + 1 + 2 * math.log(scales[-1])) - qr.log_weights
        return cls(columns, scales, n_obs, constant)

    @property
    def units(self) -> Floats:
        """Of each scaled coefficient."""
        return self.scales[-1] / self.scales[:-1]

    def triangle(self) -> Floats:
        """The square triangular factor of the columns and the response."""
        factor = triangular(self.columns.T)
        return np.ascontiguousarray(np.pad(factor, [(0, len(self.columns) - len(factor)), (0, 0)]))

    def fit(self, chosen: Masks) -> Fits:
        rss, rank, coefficients, variances = least_squares(self.columns, chosen)
        variances *= (rss / np.maximum(self.n_obs - rank, 1))[:, None]
        log_likelihood, phi = self._log_likelihood(rss), rss * self.scales[-1] ** 2 / self.n_obs
        status = np.where(rss < 100 * _RESIDUAL_FLOOR**2, EXACT, CONVERGED)
        return Fits(log_likelihood, rank, phi, status, coefficients * self.units, variances * self.units**2)

    def likelihoods(self, chosen: Masks) -> tuple[Floats, Integers]:
        rss, rank = residual_sums(self.columns, chosen)
        return self._log_likelihood(rss), rank

    def _log_likelihood(self, rss: Floats) -> Floats:
        return -(self.constant + self.n_obs * np.log(rss)) / 2

    def covariance(self, near: Masks) -> Floats:
        return covariance_of(self.columns, self.fit(near[None]).variances[0])

    def working_model(self, near: Masks) -> WorkingModel:
        return WorkingModel(self.columns, float(self.n_obs))

    @cached_property
    def cross_products(self) -> CrossProducts | None:
        return CrossProducts(self.columns) if len(self.columns) > self.columns.shape[1] else None

    def seconds_per_fit(self, n_columns: float) -> float:
        return 1e-6 + 3e-10 * self.columns.shape[1] * n_columns**2
