"""Exact fits of generalised linear models to a table in partitions: each pass serves one trial of many models.

The workers run `glm_sums.summarise` and the client runs `newton`, as the loop for rows in memory does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.linalg.blas import dtrsm

from bicpick.core.errors import BicpickError
from bicpick.regression.design.aliasing import TermLayout, independent, scaled_columns
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.matrix import DesignSpec, ResponseColumns
from bicpick.regression.design.reader import DesignReader
from bicpick.regression.fitters import newton
from bicpick.regression.fitters.base import Fits
from bicpick.regression.fitters.glm import GlmFitter
from bicpick.regression.fitters.glm_sums import OBSERVED, Sums, TrialPoint, new_scratch, summarise
from bicpick.regression.fitters.likelihood import FAILED, PEARSON, GlmLikelihood, SolverTraits
from bicpick.regression.model_space import Floats, Integers, Masks
from bicpick.runtime.workers import block_slices

MOST_COLUMNS = 500
_MOST_PASSES = 100
_CELLS_PER_PASS, _BLOCK_ROWS = 2_000_000, 4_096

Arrays = TypeVar("Arrays", TrialPoint, Sums)


class ExactFit(NamedTuple):
    """A model's maximum. `fits` holds this one model's entries.

    `point` is in the orthonormal basis of all the columns, in which `factor factor'` is the observed information.
    """

    fits: Fits
    point: Floats
    factor: Floats
    pearson: float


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
        if len(layout.columns) > MOST_COLUMNS:
            raise BicpickError(
                f"The terms expand to {len(layout.columns):,} columns, past the limit of {MOST_COLUMNS} for this "
                "family on a Dask table; use fewer terms, or factors with fewer levels."
            )
        vectors, scales = scaled_columns(
            data.factor.unshifted()[:, [*layout.columns, -1]], data.spec.encoding.intercept
        )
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
        if state.status != FAILED:
            transform = np.linalg.inv(self.basis @ data.coordinates[self.kept].T)
            newton.finish(self.solver, self.trial, np.ascontiguousarray(transform), *own)
            estimates[:, self.kept], value = own, state.log_likelihood
            sizes, directions = np.linalg.eigh(sums.matrices[OBSERVED])
            sizes = np.maximum(sizes, 1e-14 * sizes.max(initial=0.0))
            factor = self.basis.T @ np.linalg.solve(frame, directions * np.sqrt(sizes))
        entries = value, rank, state.phi, state.status, estimates[0] / data.scales, estimates[1] / data.scales**2
        return ExactFit(Fits._make(entries), self.trial.point @ self.basis, factor, float(sums.totals[PEARSON]))
