"""Generalised linear models on a table in partitions.

Exact fits take passes, each of which serves one trial of many models: the workers run `glm_sums.summarise` and the
client runs `newton`. For the other models, the quadratic expansion of the likelihood at the full model stands in.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.linalg.blas import dtrsm

from bicpick.core.errors import BicpickError
from bicpick.regression.coefficients import ONE_PER_COLUMN, CoefficientShape
from bicpick.regression.design.aliasing import TermLayout, independent, scaled_columns
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.matrix import DesignSpec, ResponseColumns, triangular
from bicpick.regression.design.reader import DesignReader
from bicpick.regression.fitters import newton
from bicpick.regression.fitters.base import Fits, Fitter, WorkingModel
from bicpick.regression.fitters.glm import GlmFitter
from bicpick.regression.fitters.glm_sums import OBSERVED, Sums, TrialPoint, new_scratch, summarise
from bicpick.regression.fitters.likelihood import CONVERGED, FAILED, PEARSON, GlmLikelihood, SolverTraits
from bicpick.regression.gram_schmidt import least_squares
from bicpick.regression.model_space import Floats, Integers, Masks, Space, pack
from bicpick.runtime.workers import block_slices

if TYPE_CHECKING:
    from bicpick.regression.fitters.classes import PartitionedClasses

MOST_COLUMNS = 500
_MOST_PASSES = 100
_CELLS_PER_PASS, _BLOCK_ROWS = 2_000_000, 4_096

Arrays = TypeVar("Arrays", TrialPoint, Sums)
_LONG_STEP = 0.25  # In the linear predictor. Over longer ones the curvature changes too much to trust the expansion.
_OVERWHELMING = 50.0  # Times its penalty: a term with such a Wald statistic is needed, however rough that is.


class ExactFit(NamedTuple):
    """A model's maximum. `fits` holds this one model's entries.

    `point` is in the orthonormal basis of all the columns, in which `factor factor'` is the observed information.
    """

    fits: Fits
    point: Floats
    factor: Floats
    pearson: float
    covariance: Floats


def require_few_columns(n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise BicpickError(
            f"The terms expand to {n_columns:,} columns, past the limit of {MOST_COLUMNS} for this "
            "family on a Dask table; use fewer terms, or factors with fewer levels."
        )


def require_converged(full: ExactFit) -> None:
    if full.fits.status == FAILED:
        raise BicpickError(
            "The model with every term did not converge on all rows, and the search starts from it. Remove terms "
            "that predict the response exactly, or try another family."
        )


@dataclass(frozen=True, eq=False)
class _GlmPass:
    """The design's `columns` are `triangle` times their orthonormal basis."""

    reader: DesignReader
    spec: DesignSpec
    likelihood: Callable[[ResponseColumns], GlmLikelihood]
    columns: Integers
    triangle: Floats

    def whitened(self, matrix: Floats) -> Floats:
        """By substitution, because an inverse would spread one column's rounding over the others."""
        return dtrsm(1.0, self.triangle, matrix.T, side=1, lower=1, trans_a=1).T

    def __call__(self, models: Sequence[tuple[Floats, TrialPoint]], frame: pd.DataFrame, number: int) -> list[Sums]:
        """Each model is its own basis, in terms of that of all the columns, and its trial."""
        models = [(basis, _copied(trial)) for basis, trial in models]
        totals, scratch = [Sums.empty(len(basis)) for basis, _ in models], new_scratch(len(self.columns))
        if not len((usable := self.reader.usable(frame)).frame):
            return totals
        design = self.reader.read(self.spec, usable)
        for block in block_slices(design.n_rows, _BLOCK_ROWS):
            whitened = self.whitened(design.matrix(block)[self.columns])
            glm = self.likelihood(design.rows[block])
            for model, (basis, trial) in enumerate(models):
                summarise(glm, basis @ whitened, trial, sums := Sums.empty(len(basis)), scratch)
                totals[model] = totals[model].merge(sums)
        return totals


def _merged(first: list[Sums], second: list[Sums]) -> list[Sums]:
    return list(map(Sums.merge, first, second))


def _copied(arrays: Arrays) -> Arrays:
    """What Dask has sent may be read-only, for which the kernels would compile again."""
    return type(arrays)(*map(np.array, arrays))


@dataclass(frozen=True, eq=False)
class PartitionedGlm:
    """`coordinates` has a row for each column of the layout, in the orthonormal basis and in units of `scales`.

    `probes` are some rows in that basis, the extreme ones among them, which show how far a step reaches.
    """

    table: RegressionData
    traits: SolverTraits
    over_rows: _GlmPass
    coordinates: Floats
    scales: Floats
    probes: Floats

    @classmethod
    def of(cls, data: RegressionData, layout: TermLayout, on_sample: GlmFitter) -> "PartitionedGlm":
        require_few_columns(len(layout.columns))
        factor = data.factor.unshifted()[:, [*layout.columns, -1]]
        vectors, scales = scaled_columns(factor, data.spec.encoding.intercept)
        kept, basis = independent(vectors, range(len(layout.columns)), vectors[:0])
        coordinates = vectors[:-1] @ basis.T
        triangle = coordinates[kept] * scales[kept, None]
        over_rows = _GlmPass(data.reader, data.spec, on_sample.family.likelihood, layout.columns[kept], triangle)
        probes = np.hstack([on_sample.columns * on_sample.scales[:, None], data.summary.extremes[layout.columns]])
        return cls(data, on_sample.glm.traits, over_rows, coordinates, scales[:-1], over_rows.whitened(probes[kept]))

    def reach(self, step: Floats) -> float:
        """About the largest change that `step` makes to any row's linear predictor."""
        return float(np.abs(step @ self.probes).max())

    def point_of(self, coefficients: Floats) -> Floats:
        return (coefficients * self.scales) @ self.coordinates

    def fit(self, chosen: Masks, starts: Sequence[Floats], phi: float) -> list[ExactFit]:
        models = [_NewtonRun(self, columns, start, phi) for columns, start in zip(chosen, starts, strict=True)]
        while waiting := [model for model in models if model.result is None]:
            waiting = waiting[: _CELLS_PER_PASS // (self.coordinates.size + 1) + 1]
            over_rows = partial(self.over_rows, [(model.basis, _copied(model.trial)) for model in waiting])
            found = self.table.rows.reduce(over_rows, _merged, "Fitting to all rows")
            for model, sums in zip(waiting, found, strict=True):
                model.advance(_copied(sums))
        return [model.result for model in models if model.result is not None]


class _NewtonRun:
    """The fit of the columns `kept`, whose span has the orthonormal rows `basis`."""

    def __init__(self, data: PartitionedGlm, columns: Masks, start: Floats, phi: float) -> None:
        self.kept, self.basis = independent(data.coordinates, np.flatnonzero(columns).tolist(), data.coordinates[:0])
        self.data, rank = data, len(self.kept)
        self.solver, self.trial = newton.NewtonState.empty(data.traits, rank), TrialPoint.empty(rank)
        self.trial.point[:] = self.basis @ start
        newton.begin(self.solver, self.trial, rank, phi, data.traits.has_dispersion, _MOST_PASSES)
        self.result: ExactFit | None = None

    def advance(self, sums: Sums) -> None:
        frame = self.trial.frame.copy() if self.trial.settings[0].is_framed else np.eye(len(self.kept))
        if newton.advance(self.solver, self.trial, sums):
            self.result = self._finished(sums, frame)

    def _finished(self, sums: Sums, frame: Floats) -> ExactFit:
        data, state, rank = self.data, self.solver.state[0], len(self.kept)
        estimates, own, factor, value = np.zeros((2, len(data.scales))), np.zeros((2, rank)), self.basis.T, -np.inf
        root = np.zeros((len(data.scales), rank))
        if state.status != FAILED:
            transform = np.linalg.inv(self.basis @ data.coordinates[self.kept].T)
            newton.finish(self.solver, self.trial, np.ascontiguousarray(transform), *own)
            estimates[:, self.kept], value = own, state.log_likelihood
            root[self.kept] = transform @ np.tril(self.solver.root).T * math.sqrt(state.variance_scale)
            sizes, directions = np.linalg.eigh(sums.matrices[OBSERVED])
            sizes = np.maximum(sizes, 1e-14 * sizes.max(initial=0.0))
            factor = self.basis.T @ np.linalg.solve(frame, directions * np.sqrt(sizes))
        entries = value, rank, state.phi, state.status, estimates[0] / data.scales, estimates[1] / data.scales**2
        covariance, pearson = root @ root.T / np.outer(data.scales, data.scales), float(sums.totals[PEARSON])
        return ExactFit(Fits._make(entries), self.trial.point @ self.basis, factor, pearson, covariance)


@dataclass(eq=False)
class QuadraticFitter(Fitter):
    """Exact for the models in `known`, and by the expansion for the others.

    The residual sum of squares of `columns`, one for each coefficient, is -2 ln L less that of the `full` model.
    `corrections` add to that for each column of the design that is left out.
    `errors` are those of the expansion, found when models were fitted.
    """

    data: "PartitionedGlm | PartitionedClasses"
    full: ExactFit
    columns: Floats
    lengths: Floats
    corrections: Floats
    known: dict[bytes, ExactFit]
    shape: CoefficientShape = ONE_PER_COLUMN
    errors: dict[bytes, float] = field(default_factory=dict)

    @classmethod
    def of(cls, table: RegressionData, layout: TermLayout, on_sample: GlmFitter) -> "QuadraticFitter":
        data = PartitionedGlm.of(table, layout, on_sample)
        every = np.ones((1, len(data.scales)), dtype=bool)
        first, intercept = on_sample.fit(every), table.spec.encoding.intercept
        if first.status[0] != CONVERGED:  # What separates a sample need not separate all rows.
            first = on_sample.fit(np.arange(every.size)[None] < intercept)
        [full] = data.fit(every, [data.point_of(first.coefficients[0])], first.phi[0])
        require_converged(full)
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
        spread = self.shape.spread(chosen)
        (rss, rank, coefficients, variances), full = least_squares(self.columns, spread), self.full.fits
        variances /= self.lengths**2
        variances[spread & np.isinf(full.variances)] = np.inf
        log_likelihood = full.log_likelihood - np.maximum(rss + ~chosen @ self.corrections, 0.0) / 2
        phi, status = np.full(len(chosen), full.phi), np.full(len(chosen), CONVERGED)
        return Fits(log_likelihood, self.shape.rank_of(rank), phi, status, coefficients / self.lengths, variances)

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
        penalties = _OVERWHELMING * space.widths * self.shape.per_column * math.log(self.data.table.factor.n_obs)
        terms = np.flatnonzero((reach > _LONG_STEP) & (wald < penalties))
        errors = self.refine(chosen[terms])
        self.corrections[space.rules.starts[terms]] = np.where(np.isfinite(errors), errors, 0.0)
        self.errors.clear()

    def knows(self, chosen: Masks) -> Masks:
        return np.array([key in self.known for key in pack(chosen)], dtype=bool)

    def pearson(self, near: Masks) -> float:
        return self.known[pack(near[None])[0]].pearson

    def working_model(self, near: Masks) -> WorkingModel:
        """Where a column has several coefficients, they keep the proportions that they have in the full model."""
        if not any(self.shape):
            return WorkingModel(self.columns, 0.0)
        first, width = self.shape.per_intercept, self.shape.per_column
        intercepts = np.linalg.qr(self.columns[:first].T)[0]
        rest = self.columns[first:] - self.columns[first:] @ intercepts @ intercepts.T
        contrasts = (self.full.fits.coefficients * self.lengths)[first:].reshape(-1, width) + 1e-12
        vectors = np.einsum("ij,ijk->ik", contrasts, rest[:-1].reshape(-1, width, rest.shape[1]))
        vectors /= np.linalg.norm(contrasts, axis=1, keepdims=True)
        return WorkingModel(np.vstack([intercepts[:, 0], vectors, rest[-1]]), 0.0)

    def covariance(self, near: Masks) -> Floats:
        return self.known[pack(near[None])[0]].covariance

    def seconds_per_fit(self, n_columns: float) -> float:
        return 2e-5 + 3e-10 * self.columns.shape[1] * (n_columns * self.shape.per_column) ** 2
