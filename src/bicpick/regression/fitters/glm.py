"""Generalised linear models on rows in memory."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numba.extending import is_jitted

from bicpick.core.errors import BicpickError
from bicpick.regression.design.aliasing import TermLayout, column_scales
from bicpick.regression.design.matrix import Design
from bicpick.regression.fitters import glm_subsets
from bicpick.regression.fitters.base import Fits, Fitter, WorkingModel
from bicpick.regression.fitters.likelihood import N_TOTALS, GlmLikelihood, RowDerivatives
from bicpick.regression.model_space import Floats, Masks
from bicpick.runtime.workers import Workers, block_slices

if TYPE_CHECKING:
    from bicpick.regression.families.base import NewtonFamily

MOST_GLM_CELLS = 500_000_000


@dataclass(frozen=True, eq=False)
class GlmFitter(Fitter):
    """Generalised linear models on all rows. `starts` holds a first and a fallback linear predictor."""

    family: "NewtonFamily"
    columns: Floats
    scales: Floats
    glm: GlmLikelihood
    starts: Floats
    workers: Workers

    @classmethod
    def of(cls, family: "NewtonFamily", design: Design, layout: TermLayout, workers: Workers) -> "GlmFitter":
        if len(layout.columns) * design.n_rows > MOST_GLM_CELLS:
            raise BicpickError(
                f"{design.n_rows:,} rows by {len(layout.columns):,} columns are past the limit of "
                f"{MOST_GLM_CELLS:,} numbers for this family; use fewer terms, or group equal rows with frequencies."
            )
        columns = np.empty((len(layout.columns), design.n_rows))
        for rows in block_slices(design.n_rows):
            columns[:, rows] = design.matrix(rows)[layout.columns]
        intercept = design.spec.encoding.intercept
        lengths = np.array([np.linalg.norm(column) for column in columns])
        spreads = np.array([column.std() for column in columns]) * math.sqrt(design.n_rows) if intercept else lengths
        scales = column_scales(spreads, lengths)
        scales[: int(intercept)] = math.sqrt(design.n_rows)
        columns /= scales[:, None]
        glm = family.likelihood(design.rows)
        return cls(
            family, columns, scales, glm, np.full((2, design.n_rows), family.start(glm.rows, glm.offset)), workers
        )

    def fit(self, chosen: Masks) -> Fits:
        return self._fit(chosen)[0]

    def _fit(self, chosen: Masks) -> tuple[Fits, Floats]:
        estimates, starts = np.zeros((2, *chosen.shape)), self.starts.copy()
        most, stop = int(chosen.sum(axis=1).max(initial=1)), self.workers.stop

        def run(chosen: Masks) -> Floats:
            work = glm_subsets.Workspace.empty(self.glm.traits, most, self.columns.shape[1])
            return glm_subsets.fit_subsets(self.columns, self.glm, chosen, work, starts, estimates, stop)

        # A long fit goes to a worker, so that this thread can still hear Ctrl-C.
        is_long = len(chosen) * self.seconds_per_fit(most) > 0.05
        log_likelihood, rank, phi, status = next(self.workers.map(run, [chosen])) if is_long else run(chosen)
        coefficients, variances = estimates[0] / self.scales, estimates[1] / self.scales**2
        rank, status = rank.astype(np.int64), status.astype(np.int64)
        return Fits(log_likelihood, rank, phi, status, coefficients, variances), starts

    def starting_from(self, near: Masks) -> Self:
        return replace(self, starts=self._fit(near[None])[1])

    def _expansion(self, near: Masks) -> tuple[Floats, RowDerivatives]:
        """The linear predictor and the derivatives at the fit of `near`, or at a flat fit if it runs away."""
        fits, (linear, _) = self._fit(near[None])
        out = RowDerivatives._make([*np.empty((4, len(linear))), np.zeros(N_TOTALS)])
        self.family.row_derivatives(self.glm.rows, linear + self.glm.offset, fits.phi[0], out)
        return linear, out

    def pearson(self, near: Masks) -> float:
        rows = self._expansion(near)[1]
        return float(np.sum(rows.slope**2 / (rows.expected + 1e-200)))

    def working_model(self, near: Masks) -> WorkingModel:
        linear, rows = self._expansion(near)
        root = np.sqrt(np.maximum(rows.curvature, 1e-12 * rows.curvature.mean()))
        return WorkingModel(np.vstack([self.columns * (root / root.mean()), root * linear + rows.slope / root]), 0.0)

    def seconds_per_fit(self, n_columns: float) -> float:
        n_rows = self.columns.shape[1]
        in_python = 0.0 if is_jitted(self.family.row_derivatives) else 3e-4 + 5e-7 * n_rows
        return 5e-6 + in_python + n_rows * (self.family.seconds_per_row + 4e-10 * n_columns**2)
