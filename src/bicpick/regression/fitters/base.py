"""What a search asks of the data: exact fits of subsets, and a least-squares approximation of a model's neighbours."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.special import gammaln

from bicpick.core.errors import BicpickError
from bicpick.regression import gram_schmidt
from bicpick.regression.design.aliasing import TermLayout, column_scales, scaled_columns
from bicpick.regression.design.matrix import Design, ResponseColumns
from bicpick.regression.design.qr_factor import QrFactor, triangular
from bicpick.regression.families.base import BINOMIAL, GAMMA, GlmFamily
from bicpick.regression.fitters import glm, glm_subsets
from bicpick.regression.model_space import Floats, Integers, Masks
from bicpick.runtime.workers import Workers, block_slices

MOST_GLM_CELLS = 500_000_000
EXACT = glm.FAILED + 1  # The status of a linear model that leaves no residual.
# The residual that is left to an exact fit, relative to the response: far above rounding, so that all
# exact fits tie and the smallest wins, and far below any real error.
_RESIDUAL_FLOOR = 1e-10


class Fits(NamedTuple):
    """One entry or row for each model, in the data's units. An aliased or absent column has variance 0."""

    log_likelihood: Floats
    rank: Integers
    dispersion: Floats
    status: Integers
    coefficients: Floats
    variances: Floats


class WorkingModel(NamedTuple):
    """Columns, then a response, whose residual sum of squares gives -2 ln L as `gram_schmidt.walk` takes it."""

    columns: Floats
    n_obs: float


class Fitter(Protocol):
    """`chosen` has a row of booleans over the columns for each model; `near` is one such row."""

    def fit(self, chosen: Masks) -> Fits: ...
    def working_model(self, near: Masks) -> WorkingModel: ...
    def starting_from(self, near: Masks) -> "Fitter": ...
    def seconds_per_fit(self, n_columns: float) -> float: ...


@runtime_checkable
class HasPearson(Protocol):
    def pearson(self, chosen: Masks) -> float: ...


@dataclass(frozen=True, eq=False)
class LinearFitter:
    """Linear models from the summary alone. -2 ln L is `constant + n_obs ln(scaled residual sum of squares)`."""

    columns: Floats
    scales: Floats
    n_obs: int
    constant: float

    @classmethod
    def of(cls, summary: QrFactor, layout: TermLayout, intercept: bool) -> "LinearFitter":
        columns, scales = scaled_columns(summary.unshifted()[:, [*layout.columns, -1]], intercept)
        columns = np.pad(columns, [(0, 0), (0, 1)])
        columns[-1, -1] = _RESIDUAL_FLOOR
        n_obs = summary.n_obs
        constant = n_obs * (math.log(2 * math.pi / n_obs) + 1 + 2 * math.log(scales[-1])) - summary.log_weights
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
        coefficients, variances = np.zeros((2, *chosen.shape))
        rss, rank = gram_schmidt.fit_subsets(self.columns, chosen, _most(chosen), coefficients, variances)
        variances *= (rss / np.maximum(self.n_obs - rank, 1))[:, None]
        return Fits(
            -(self.constant + self.n_obs * np.log(rss)) / 2,
            rank.astype(np.int64),
            rss * self.scales[-1] ** 2 / self.n_obs,
            np.where(rss < 100 * _RESIDUAL_FLOOR**2, EXACT, glm.CONVERGED),
            coefficients * self.units,
            variances * self.units**2,
        )

    def working_model(self, near: Masks) -> WorkingModel:
        return WorkingModel(self.columns, float(self.n_obs))

    def starting_from(self, near: Masks) -> "LinearFitter":
        return self

    def seconds_per_fit(self, n_columns: float) -> float:
        return 1e-6 + 3e-10 * self.columns.shape[1] * n_columns**2


@dataclass(frozen=True, eq=False)
class GlmFitter:
    """Generalised linear models on all rows. `starts` holds a first and a fallback linear predictor."""

    columns: Floats
    scales: Floats
    sample: glm.ResponseBlock
    starts: Floats
    workers: Workers

    @classmethod
    def of(cls, design: Design, layout: TermLayout, workers: Workers) -> "GlmFitter":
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
        sample = sample_of(design.spec.family, design.rows)
        return cls(columns, scales, sample, np.full((2, design.n_rows), _flat_start(sample)), workers)

    def fit(self, chosen: Masks) -> Fits:
        return self._fit(chosen)[0]

    def _fit(self, chosen: Masks) -> tuple[Fits, Floats]:
        estimates, starts = np.zeros((2, *chosen.shape)), self.starts.copy()
        most, stop = _most(chosen), self.workers.stop

        def run(chosen: Masks) -> Floats:
            work = glm_subsets.Workspace.empty(most, self.columns.shape[1])
            return glm_subsets.fit_subsets(self.columns, self.sample, chosen, work, starts, estimates, stop)

        # A long fit goes to a worker, so that this thread can still hear Ctrl-C.
        is_long = len(chosen) * self.seconds_per_fit(most) > 0.05
        log_likelihood, rank, spread, status = next(self.workers.map(run, [chosen])) if is_long else run(chosen)
        coefficients, variances = estimates[0] / self.scales, estimates[1] / self.scales**2
        rank, status = rank.astype(np.int64), status.astype(np.int64)
        return Fits(log_likelihood, rank, 1 / spread, status, coefficients, variances), starts

    def starting_from(self, near: Masks) -> "GlmFitter":
        return replace(self, starts=self._fit(near[None])[1])

    def _expansion(self, near: Masks) -> tuple[Floats, Floats, Floats]:
        """The linear predictor, derivatives and totals at the fit of `near`, or at a flat fit if it runs away."""
        fits, (linear, _) = self._fit(near[None])
        rows, totals = np.empty((4, len(linear))), np.zeros(glm.N_TOTALS)
        glm.add_rows(self.sample, 0, linear, 1 / fits.dispersion[0], rows, totals)
        return linear, rows, totals

    def pearson(self, chosen: Masks) -> float:
        """Pearson's statistic of one binomial or Poisson model."""
        return float(self._expansion(chosen)[2][glm.PEARSON])

    def working_model(self, near: Masks) -> WorkingModel:
        linear, rows, _ = self._expansion(near)
        root = np.sqrt(np.maximum(rows[glm.CURVATURE], 1e-12 * rows[glm.CURVATURE].mean()))
        response = root * linear + rows[glm.SLOPE] / root
        return WorkingModel(np.vstack([self.columns * (root / root.mean()), response]), 0.0)

    def seconds_per_fit(self, n_columns: float) -> float:
        per_row = 400e-9 if self.sample.family == glm.NEGBIN else 50e-9
        return 5e-6 + self.columns.shape[1] * (per_row + 4e-10 * n_columns**2)


def _most(chosen: Masks) -> int:
    return int(chosen.sum(axis=1).max(initial=1))


def sample_of(family: GlmFamily, rows: ResponseColumns) -> glm.ResponseBlock:
    """These rows as the kernels take them. The log-likelihoods of blocks add up."""
    response, frequencies = rows.response, rows.filled("frequencies")
    sizes = rows.filled("trials" if family == BINOMIAL else "weights")
    if family == GAMMA:
        constants = -np.log(response)
    elif family == BINOMIAL:
        constants = gammaln(sizes + 1) - gammaln(response + 1) - gammaln(sizes - response + 1)
    else:
        constants = -gammaln(response + 1)
    levels, tallies = np.empty((2, 0))
    if family.dispersion:
        levels, places = np.unique(sizes if family == GAMMA else response, return_inverse=True)
        tallies = np.bincount(places, frequencies).astype(np.float64)
    # Copies, so that the kernels see one kind of array whatever pandas hands over.
    arrays = (np.array(values) for values in (response, rows.filled("offset"), frequencies, sizes, levels, tallies))
    return glm.ResponseBlock._make((glm.CODES[family.name], *arrays, float(frequencies @ constants)))


def _flat_start(sample: glm.ResponseBlock) -> float:
    """About the intercept of the model without predictors."""
    total, offset = sample.frequencies @ sample.response, sample.offset
    if sample.family == glm.BINOMIAL:
        return math.log(total / (sample.frequencies @ sample.sizes - total)) - offset.mean()
    return math.log(total / (sample.frequencies @ np.exp(offset - offset.max()))) - offset.max()
