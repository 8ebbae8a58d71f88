"""A stand-in for fits to a table in partitions: the quadratic expansion of the likelihood at the full model."""

import math
from dataclasses import dataclass, field

import numpy as np

from bicpick.core.errors import BicpickError
from bicpick.regression.design.aliasing import TermLayout, scaled_columns
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.qr_factor import triangular
from bicpick.regression.fitters.base import Fits, Fitter, WorkingModel
from bicpick.regression.fitters.glm import GlmFitter
from bicpick.regression.fitters.glm_passes import ExactFit, PartitionedGlm
from bicpick.regression.fitters.likelihood import CONVERGED, FAILED
from bicpick.regression.gram_schmidt import least_squares
from bicpick.regression.model_space import Floats, Masks, Space, pack

_LONG_STEP = 0.25  # In the linear predictor. Over longer ones the curvature changes too much to trust the expansion.
_OVERWHELMING = 50.0  # Times its penalty: a term with such a Wald statistic is needed, however rough that is.


@dataclass(eq=False)
class QuadraticFitter(Fitter):
    """Exact for the models in `known`, and by the expansion for the others.

    The residual sum of squares of `columns` is -2 ln L, less that of the `full` model. `corrections` add to that
    for each column left out. `errors` are those of the expansion, found when models were fitted.
    """

    data: PartitionedGlm
    full: ExactFit
    columns: Floats
    lengths: Floats
    corrections: Floats
    known: dict[bytes, ExactFit]
    errors: dict[bytes, float] = field(default_factory=dict)

    @classmethod
    def of(cls, table: RegressionData, layout: TermLayout, on_sample: GlmFitter) -> "QuadraticFitter":
        data = PartitionedGlm.of(table, layout, on_sample)
        every = np.ones((1, len(data.scales)), dtype=bool)
        first, intercept = on_sample.fit(every), table.spec.encoding.intercept
        if first.status[0] != CONVERGED:  # What separates a sample need not separate all rows.
            first = on_sample.fit(np.arange(every.size)[None] < intercept)
        [full] = data.fit(every, [data.point_of(first.coefficients[0])], first.phi[0])
        if full.fits.status == FAILED:
            raise BicpickError(
                "The model with every term did not converge on all rows, and the search starts from it. Remove terms "
                "that predict the response exactly, or try another family."
            )
        columns = np.vstack([data.coordinates, full.point]) @ full.factor
        lengths = scaled_columns(triangular(columns[:-1].T), intercept)[1] if every.size else data.scales
        columns[:-1] /= lengths[:, None]
        return cls(data, full, columns, lengths * data.scales, np.zeros(every.size), {pack(every)[0]: full})

    def fit(self, chosen: Masks) -> Fits:
        fits = self._expanded(chosen)
        for model, key in enumerate(pack(chosen)):
            if exact := self.known.get(key):
                for entries, entry in zip(fits, exact.fits, strict=True):
                    entries[model] = entry
        return fits

    def _expanded(self, chosen: Masks) -> Fits:
        (rss, rank, coefficients, variances), full = least_squares(self.columns, chosen), self.full.fits
        variances /= self.lengths**2
        variances[chosen & np.isinf(full.variances)] = np.inf
        return Fits(
            full.log_likelihood - np.maximum(rss + ~chosen @ self.corrections, 0.0) / 2,
            rank,
            np.full(len(chosen), full.phi),
            np.full(len(chosen), CONVERGED),
            coefficients / self.lengths,
            variances,
        )

    def refine(self, chosen: Masks) -> Floats:
        """Fit these models to all rows. Returns how much each -2 ln L exceeds that of the expansion."""
        keys, expanded = pack(chosen), self._expanded(chosen)
        new = list({key: model for model, key in enumerate(keys) if key not in self.known}.values())
        starts = [self.data.point_of(coefficients) for coefficients in expanded.coefficients[new]]
        for model, exact in zip(new, self.data.fit(chosen[new], starts, float(self.full.fits.phi)), strict=True):
            self.known[keys[model]] = exact
            self.errors[keys[model]] = 2 * float(expanded.log_likelihood[model] - exact.fits.log_likelihood)
        return np.array([self.errors.get(key, 0.0) for key in keys])

    def correct(self, space: Space) -> None:
        """Measure the loss of each term whose Wald statistic may mislead, as that of a rare level does."""
        chosen = space.columns(~np.eye(space.n_terms, dtype=bool))
        expanded = self._expanded(chosen)
        wald = 2 * (self.full.fits.log_likelihood - expanded.log_likelihood)
        reach = np.array([self.data.reach(self.data.point_of(row) - self.full.point) for row in expanded.coefficients])
        terms = np.flatnonzero(
            (reach > _LONG_STEP) & (wald < _OVERWHELMING * space.widths * math.log(self.data.table.factor.n_obs))
        )
        errors = self.refine(chosen[terms])
        self.corrections[space.rules.starts[terms]] = np.where(np.isfinite(errors), errors, 0.0)
        self.errors.clear()

    def knows(self, chosen: Masks) -> Masks:
        return np.array([key in self.known for key in pack(chosen)], dtype=bool)

    def pearson(self, near: Masks) -> float:
        return self.known[pack(near[None])[0]].pearson

    def working_model(self, near: Masks) -> WorkingModel:
        return WorkingModel(self.columns, 0.0)

    def seconds_per_fit(self, n_columns: float) -> float:
        return 2e-5 + 3e-10 * self.columns.shape[1] * n_columns**2
