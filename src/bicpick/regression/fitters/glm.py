"""Generalised linear models on rows in memory: a compiled loop fits one subset of columns after another."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numba.extending import is_jitted

from bicpick.core.errors import BicpickError
from bicpick.regression.design.aliasing import TermLayout, column_scales
from bicpick.regression.design.matrix import Design
from bicpick.regression.fitters import glm_sums, likelihood, newton
from bicpick.regression.fitters.base import Fits, Fitter, WorkingModel, covariance_of
from bicpick.regression.fitters.glm_sums import Sums, TrialPoint, add, dot, new_scratch, summarise
from bicpick.regression.fitters.likelihood import CONVERGED, FAILED, LEAST_PHI, GlmLikelihood, RowDerivatives
from bicpick.regression.gram_schmidt import ALIASED
from bicpick.regression.model_space import Floats, Integers, Masks
from bicpick.runtime.jit import kernel
from bicpick.runtime.workers import Workers, block_slices

if TYPE_CHECKING:
    from bicpick.regression.families.base import NewtonFamily

MOST_GLM_CELLS = 500_000_000
_MOST_PASSES = 400
# The fits that a model may get, in order. A likelihood that can have one peak near phi = 0 and another far
# from it is also fitted from each end of phi, with phi held there at first.
_FROM_NEIGHBOUR, _FROM_FLAT, _HELD_NARROW, _FROM_NARROW, _HELD_WIDE, _FROM_WIDE = range(6)


def require_room(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MOST_GLM_CELLS:
        raise BicpickError(
            f"{n_rows:,} rows by {n_columns:,} columns are past the limit of "
            f"{MOST_GLM_CELLS:,} numbers for this family; use fewer terms, or group equal rows with frequencies."
        )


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
        require_room(design.n_rows, len(layout.columns))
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
        starts = np.full((2, design.n_rows), family.start(glm.rows, glm.offset))
        return cls(family, columns, scales, glm, starts, workers)

    def fit(self, chosen: Masks) -> Fits:
        return self._fit(chosen)[0]

    def _fit(self, chosen: Masks) -> tuple[Fits, Floats]:
        estimates, starts = np.zeros((2, *chosen.shape)), self.starts.copy()
        most, stop = int(chosen.sum(axis=1).max(initial=1)), self.workers.stop

        def run(chosen: Masks) -> Floats:
            work = Workspace.empty(self.glm.traits, most, self.columns.shape[1])
            results = np.zeros((4, len(chosen)))
            _fit_subsets(self.columns, self.glm, chosen, work, starts, results, estimates, stop)
            return results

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
        out = RowDerivatives.empty(len(linear))
        self.family.row_derivatives(self.glm.rows, linear + self.glm.offset, fits.phi[0], out)
        return linear, out

    def covariance(self, near: Masks) -> Floats:
        fits, out = self.fit(near[None]), RowDerivatives.empty(self.columns.shape[1])
        linear = (fits.coefficients[0] * self.scales) @ self.columns + self.glm.offset
        self.family.row_derivatives(self.glm.rows, linear, fits.phi[0], out)
        return covariance_of(self.columns * np.sqrt(out.expected + 1e-20 * out.expected.max()), fits.variances[0])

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


class Workspace(NamedTuple):
    """For models of up to `size` columns. `transform` is as `newton.finish` takes it, for the columns `used`."""

    basis: Floats
    transform: Floats
    used: Integers
    estimates: Floats
    scratch: Floats
    solver: newton.NewtonState
    trial: TrialPoint
    sums: Sums

    @classmethod
    def empty(cls, traits: likelihood.SolverTraits, size: int, n_rows: int) -> "Workspace":
        arrays = np.empty((size, n_rows)), np.zeros((size, size)), np.zeros(size, dtype=np.int64), np.zeros((2, size))
        solving = newton.NewtonState.empty(traits, size), TrialPoint.empty(size), Sums.empty(size)
        return cls(*arrays, new_scratch(size), *solving)


@kernel(reorder_sums=True, borrows=True, calls=[glm_sums])
def _append(column: Floats, basis: Floats, transform: Floats, rank: int) -> bool:
    """Orthonormalise a column into `basis[rank]`; `transform[:, rank]` is that vector in terms of the columns."""
    vector, n_rows = basis[rank], len(column)
    for i in range(n_rows):
        vector[i] = column[i]
    for i in range(len(transform)):
        transform[i, rank] = i == rank
    # The first vector goes twice: if it is the intercept, a large mean leaves a rounding error behind.
    for turn in range(-1 if rank else 0, rank):
        unit = max(turn, 0)
        along = dot(basis, unit, vector, n_rows)
        add(vector, n_rows, -along, basis, unit)
        for i in range(unit + 1):
            transform[i, rank] -= along * transform[i, unit]
    length = math.sqrt(dot(basis, rank, vector, n_rows))
    for i in range(n_rows):
        vector[i] *= 1 / length
    for i in range(rank + 1):
        transform[i, rank] *= 1 / length
    return length > ALIASED


@kernel(paste=True)
def _fit(
    glm: GlmLikelihood, work: Workspace, rank: int, phi: float, starts: Floats, stop: Integers
) -> tuple[float, float, int]:
    """ln L, phi and the status. Leaves the estimates in `work`, and the next model's start in `starts[0]`."""
    basis, solver, trial, state = work.basis, work.solver, work.trial, work.solver.state[0]
    value, status, n_rows = -np.inf, FAILED, basis.shape[1]
    for attempt in range(6 if glm.traits.has_two_peaks else 2):
        is_rival, is_held = attempt > _FROM_FLAT, attempt in (_HELD_NARROW, _HELD_WIDE)
        if not is_rival:
            side, is_needed = phi, status != CONVERGED
        elif attempt < _HELD_WIDE:
            side, is_needed = LEAST_PHI, phi > LEAST_PHI and (is_held or state.log_likelihood > value - 5)
        else:
            side, is_needed = 1.0, phi < 0.01
        if not is_needed or (is_rival and status == FAILED):
            continue
        for j in range(0 if is_rival else rank):
            trial.point[j] = dot(basis, j, starts[attempt], n_rows)
        newton.begin(solver, trial, rank, side, glm.traits.has_dispersion and not is_held, _MOST_PASSES)
        while not stop[0]:
            summarise(glm, basis, trial, work.sums, work.scratch)
            if newton.advance(solver, trial, work.sums):
                break
        if state.status != FAILED and not is_held and (not is_rival or state.log_likelihood > value + 1e-7):
            value, phi, status = state.log_likelihood, state.phi, state.status
            newton.finish(solver, trial, work.transform, work.estimates[0], work.estimates[1])
            for i in range(n_rows):
                starts[0, i] = 0.0
            for j in range(rank):
                add(starts[0], n_rows, trial.point[j], basis, j)
    for i in range(n_rows if status != CONVERGED else 0):
        starts[0, i] = starts[1, i]
    return value, phi, status


@kernel(reorder_sums=True, borrows=True, calls=[glm_sums, likelihood, newton])
def _fit_subsets(
    columns: Floats,
    glm: GlmLikelihood,
    chosen: Masks,
    work: Workspace,
    starts: Floats,
    results: Floats,
    out: Floats,
    stop: Integers,
) -> None:
    """Fills `results` with ln L, rank, phi and status, and `out` with the coefficients and their variances.

    A fit starts from the linear predictor `starts[0]`, which then becomes its own, and falls back on `starts[1]`.
    """
    phi, used = 1.0, work.used
    for model in range(len(chosen)):
        rank, is_shared = 0, model > 0
        for column in range(chosen.shape[1]):
            is_shared = is_shared and chosen[model, column] == chosen[model - 1, column]
            if not chosen[model, column]:
                continue
            if is_shared:  # The basis of the previous model still holds this far.
                rank += rank < results[1, model - 1] and used[rank] == column
            elif _append(columns[column], work.basis, work.transform, rank):
                used[rank], rank = column, rank + 1
        value, phi, status = _fit(glm, work, rank, phi, starts, stop)
        results[0, model], results[1, model], results[2, model], results[3, model] = value, rank, phi, status
        for i in range(rank if status != FAILED else 0):
            out[0, model, used[i]], out[1, model, used[i]] = work.estimates[0, i], work.estimates[1, i]
