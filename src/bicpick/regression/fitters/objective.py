"""Subsets of a model whose likelihood is more than one linear predictor for each row, fitted by `maximise`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Self

import numpy as np
from scipy.linalg.lapack import dposv

from bicpick.regression.coefficients import CoefficientShape
from bicpick.regression.fitters.base import Fits, Fitter, WorkingModel
from bicpick.regression.fitters.likelihood import CONVERGED, SEPARATED
from bicpick.regression.fitters.maximise import Derivatives, NewtonMaximum, maximise
from bicpick.regression.fitters.whitening import Span, Whitening
from bicpick.regression.model_space import Floats, Masks
from bicpick.regression.search.deadline import require_finished
from bicpick.runtime.workers import Workers

_LEAST_ANCHORED = 8


class Objective(ABC):
    """A log-likelihood for any `basis` of columns by rows.

    A `point` has the intercepts or thresholds, the slopes of the basis after any intercept, and then any others.
    """

    constant: float = 0.0

    @abstractmethod
    def derivatives(self, basis: Floats, point: Floats) -> Derivatives: ...

    @abstractmethod
    def working_model(self, columns: Floats, point: Floats) -> Floats:
        """Columns and then a response, whose residual sum of squares is roughly -2 ln L near this point."""

    @abstractmethod
    def seconds_per_fit(self, n_columns: float) -> float: ...

    def restart(self, point: Floats) -> Floats:
        """A start, from the maximum of a similar model."""
        return point

    def rivals(self, basis: Floats, point: Floats) -> Iterable[Floats]:
        """Starts that may lead to a higher peak than this one. A concave likelihood has none."""
        return ()

    def pearson(self, basis: Floats, point: Floats) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class Parametrisation:
    """How a point in a model's own basis relates to coefficients, and to a *position*, which suits every basis.

    A position is a point whose slopes are in the whitening's coordinates. Without predictors, the parameters before
    and after the slopes are about `leading` and `trailing`.
    """

    whitening: Whitening
    shape: CoefficientShape
    leading: Floats
    trailing: Floats

    @cached_property
    def flat(self) -> Floats:
        slopes = np.zeros(self.whitening.coordinates.shape[1] * self.shape.per_column)
        return np.concatenate([self.leading, slopes, self.trailing])

    def point(self, span: Span, position: Floats) -> Floats:
        return self.mapped(span.directions[int(self.whitening.intercept) :], position)

    def position(self, span: Span, point: Floats) -> Floats:
        return self.mapped(span.directions[int(self.whitening.intercept) :].T, point)

    def mapped(self, matrix: Floats, point: Floats) -> Floats:
        """With `matrix` applied to the slopes of each equation."""
        first, last = len(self.leading), len(point) - len(self.trailing)
        slopes = matrix @ point[first:last].reshape(-1, self.shape.per_column)
        return np.concatenate([point[:first], slopes.ravel(), point[last:]])

    def jacobian(self, span: Span) -> Floats:
        """From a point to the coefficients of the columns that were kept."""
        weights, shape, n_leading = self.whitening.to_data(span), self.shape, len(self.leading)
        if shape.n_equations:
            return np.kron(weights, np.eye(shape.n_equations)).astype(np.float64)
        if not self.whitening.intercept:
            return np.hstack([weights, np.zeros((len(weights), len(self.trailing)))])
        first, n_slopes = shape.per_intercept, len(weights) - 1
        jacobian = np.eye(first + n_slopes, n_leading + n_slopes + len(self.trailing))
        jacobian[:first, n_leading : n_leading + n_slopes] = -weights[0, 1:] if shape.n_thresholds else weights[0, 1:]
        jacobian[first:, n_leading : n_leading + n_slopes] = weights[1:, 1:]
        return jacobian

    def estimates(self, span: Span, found: NewtonMaximum) -> tuple[Floats, Floats, Floats]:
        """The coefficients of the columns that were kept, their variances, and a root of their covariance."""
        jacobian = self.jacobian(span)
        loadings = jacobian @ found.axes
        root = loadings * (~found.runaway / np.sqrt(found.curvatures))
        variances = (root * root).sum(axis=1)
        if found.status == SEPARATED:
            variances[(loadings**2) @ found.runaway > 1e-12 * (loadings**2).sum(axis=1)] = np.inf
        return jacobian @ found.point, variances, root

    def fits(self, solved: Iterable[tuple[Span, NewtonMaximum]], n_models: int, constant: float) -> Fits:
        estimates = np.zeros((2, n_models, int(self.shape.firsts(len(self.whitening.columns)))))
        values, (ranks, statuses) = np.empty(n_models), np.empty((2, n_models), dtype=np.int64)
        for model, (span, found) in enumerate(solved):
            places = self.shape.places(span.kept) if any(self.shape) else span.kept
            estimates[:, model, places] = self.estimates(span, found)[:2]
            values[model], ranks[model], statuses[model] = found.value + constant, len(span.kept), found.status
        return Fits(values, ranks, np.ones(n_models), statuses, *estimates)

    def covariance(self, span: Span, found: NewtonMaximum) -> Floats:
        root = self.estimates(span, found)[2]
        full = np.zeros((int(self.shape.firsts(len(self.whitening.columns))), root.shape[1]))
        full[self.shape.places(span.kept)] = root
        return full @ full.T


class _Anchor:
    """Guesses the maxima of smaller models by the expansion at a large one's, corrected by the last guess's error."""

    def __init__(self, maps: Parametrisation, whole: Span, found: NewtonMaximum) -> None:
        self.maps, self.directions = maps, whole.directions[int(maps.whitening.intercept) :]
        self.root = (found.axes * np.sqrt(found.curvatures)).T
        self.peak = self.target = self.root @ found.point

    def guess(self, span: Span) -> Floats:
        maps, first, last = self.maps, len(self.maps.leading), len(self.root) - len(self.maps.trailing)
        within = self.directions @ span.directions[int(maps.whitening.intercept) :].T
        if maps.shape.n_equations:
            within = np.kron(within, np.eye(maps.shape.n_equations)).astype(np.float64)
        self.columns = np.concatenate([self.root[:, :first], self.root[:, first:last] @ within, self.root[:, last:]], 1)
        # The second column is the expansion's own answer.
        targets = np.array([self.target, self.peak]) @ self.columns
        guess, self.expanded = dposv(self.columns.T @ self.columns, targets.T)[1].T if targets.size else targets
        return guess

    def learn(self, found: NewtonMaximum) -> None:
        self.target = self.peak + (self.columns @ (found.point - self.expanded) if found.status == CONVERGED else 0.0)


@dataclass(frozen=True, eq=False)
class ObjectiveFitter(Fitter):
    """`columns` are standardised, with the rows in the objective's order. `start` is a position."""

    objective: Objective
    parametrisation: Parametrisation
    columns: Floats
    workers: Workers
    start: Floats | None = None

    @property
    def shape(self) -> CoefficientShape:  # type: ignore[override]
        return self.parametrisation.shape

    def fit(self, chosen: Masks) -> Fits:
        return self.parametrisation.fits(self.solve(chosen), len(chosen), self.objective.constant)

    def solve(self, chosen: Masks) -> Iterable[tuple[Span, NewtonMaximum]]:
        """Each model starts from the one before, or from a model that contains them all if that is not much larger."""
        objective, maps, position, anchor = self.objective, self.parametrisation, self.start, None
        if len(chosen) >= _LEAST_ANCHORED and (union := chosen.any(axis=0)).sum() < 2 * chosen.sum(axis=1).max():
            [(whole, found)] = self.solve(np.atleast_2d(union))
            anchor = _Anchor(maps, whole, found) if found.status == CONVERGED else None
        for model in chosen:
            span, n_obs = maps.whitening.span(model), maps.whitening.n_obs
            basis = self._basis(span)
            derivatives = partial(self._derivatives, basis)
            starts = (maps.point(span, at) for at in (position, maps.flat) if at is not None)
            found = maximise(
                derivatives, map(objective.restart, chain([anchor.guess(span)] if anchor else [], starts)), n_obs
            )
            for start in objective.rivals(basis, found.point) if found.status == CONVERGED else ():
                if (rival := maximise(derivatives, [start], n_obs)).value > found.value + 1e-7:
                    found = rival
            if anchor:
                anchor.learn(found)
            else:
                position = maps.position(span, found.point) if found.status == CONVERGED else self.start
            yield span, found

    def _basis(self, span: Span) -> Floats:
        return span.transform @ self.columns[span.kept]

    def _derivatives(self, basis: Floats, point: Floats) -> Derivatives:
        require_finished(self.workers)
        return self.objective.derivatives(basis, point)

    def starting_from(self, near: Masks) -> Self:
        [(span, found)] = self.solve(near[None])
        return replace(
            self, start=self.parametrisation.position(span, found.point) if found.status == CONVERGED else None
        )

    def working_model(self, near: Masks) -> WorkingModel:
        """At the fit of `near`, or at a flat fit if that runs away."""
        maps, first = self.parametrisation, int(self.parametrisation.whitening.intercept)
        [(span, found)] = self.solve(near[None])
        to_columns = np.zeros((len(self.columns), len(span.kept)))
        to_columns[span.kept] = span.transform.T
        point = found.point if found.status == CONVERGED else maps.point(span, maps.flat)
        vectors = self.objective.working_model(self.columns, maps.mapped(to_columns[first:, first:], point))
        vectors[:-1] /= np.sqrt(maps.whitening.n_obs)
        return WorkingModel(vectors, 0.0)

    def covariance(self, near: Masks) -> Floats:
        [solved] = self.solve(near[None])
        return self.parametrisation.covariance(*solved)

    def pearson(self, near: Masks) -> float:
        [(span, found)] = self.solve(near[None])
        return self.objective.pearson(self._basis(span), found.point)

    def seconds_per_fit(self, n_columns: float) -> float:
        n_parameters = n_columns * self.shape.per_column + len(self.parametrisation.leading)
        return 3e-4 + 5e-7 * n_parameters**2 + 1e-9 * n_parameters**3 + self.objective.seconds_per_fit(n_columns)


def weighted_rows(columns: Floats, linear: Floats, slopes: Floats, curvatures: Floats) -> Floats:
    """The least-squares problem of one step of Newton's method."""
    root = np.sqrt(np.maximum(curvatures, 1e-12 * curvatures.mean() + 1e-300))
    return np.vstack([columns * root, root * linear + slopes / root])
