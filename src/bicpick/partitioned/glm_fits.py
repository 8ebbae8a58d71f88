"""Exact fits of generalised linear models to a Dask table: each pass takes one Newton step for many models.

A model is a `point`, its coefficients in an orthonormal basis of all the columns, and a `spread`, which is
1 / theta or 1 / shape. The likelihood stays smooth in that as it goes to 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from bicpick.blocks import block_slices
from bicpick.errors import BicpickError
from bicpick.partitioned.partitions import Partitions
from bicpick.partitioned.regression_rows import Reader
from bicpick.regression import glm
from bicpick.regression.aliasing import Layout, independent, scaled_columns
from bicpick.regression.design import Recipe
from bicpick.regression.families import GAMMA, NEGBIN
from bicpick.regression.fitters import Fits, sample_of
from bicpick.regression.space import Floats, Integers, Masks
from bicpick.regression.summary import Summary

MOST_COLUMNS = 500
_MOST_PASSES = 60
_GAIN = 1e-6
_LEAST_SPREAD = 1 / glm.MOST_DISPERSION
_CELLS_PER_PASS, _BLOCK_ROWS = 4_000_000, 4_096


class Sums(NamedTuple):
    """Of one model over some rows. `values` is ln L at its spread and at two larger ones.

    `hessian` is that of -ln L. `fisher` is its expectation, for the negative binomial only.
    """

    values: Floats
    gradient: Floats
    hessian: Floats
    fisher: Floats
    pearson: Floats


class Exact(NamedTuple):
    """A model's maximum. `fits` holds this one model's entries."""

    fits: Fits
    point: Floats
    spread: float
    sums: Sums


@dataclass(frozen=True, eq=False)
class _Pass:
    """`whitening` takes the design's `columns` to the orthonormal basis."""

    reader: Reader
    recipe: Recipe
    columns: Integers
    whitening: Floats

    def __call__(self, points: Floats, spreads: Floats, frame: pd.DataFrame, number: int) -> Sums:
        n_models, rank = points.shape
        n_fisher = rank if self.recipe.family == NEGBIN else 0
        shapes = (3,), (rank,), (rank, rank), (n_fisher, n_fisher), (1,)
        sums = Sums(*(np.zeros((n_models, *shape)) for shape in shapes))
        if len((usable := self.reader.usable(frame)).frame):
            design = self.reader.design(self.recipe, usable)
            for block in block_slices(design.n_rows, _BLOCK_ROWS):
                basis = self.whitening @ design.matrix(block)[self.columns]
                sample = sample_of(self.recipe.family, design.rows[block])
                with np.errstate(all="ignore"):  # A step that overflows is taken back.
                    for model, linear in enumerate(points @ basis):
                        self._add(Sums(*(part[model] for part in sums)), sample, basis, linear, 1 / spreads[model])
        return sums

    def _add(self, sums: Sums, sample: glm.Sample, basis: Floats, linear: Floats, dispersions: Floats) -> None:
        family, rows, dispersion = self.recipe.family, np.empty((3, len(linear))), dispersions[0]
        rows[0], slope, curvature = linear, rows[1], rows[2]
        core = glm.derivatives(sample, linear, dispersion, slope, curvature)
        scale = dispersion if family == GAMMA else 1.0
        sums.gradient[:] += scale * (basis @ slope)
        sums.hessian[:] += scale * ((basis * curvature) @ basis.T)
        variances = sample.frequencies * sample.sizes if family == GAMMA else np.maximum(curvature, 1e-200)
        sums.pearson[:] += slope @ (slope / variances)
        value = glm.log_likelihood(sample, core, dispersion)
        sums.values[:] += value
        if family.dispersion:
            means = np.exp(linear + sample.offset) if family == NEGBIN else linear
            profile = np.array([glm.profile(sample, means, core, math.log(other)) for other in dispersions])
            sums.values[:] += profile - profile[0]
        if family == NEGBIN:
            glm.expected_information(sample, dispersion, len(basis), rows)
            sums.fisher[:] += (basis * rows[2]) @ basis.T


def _added(first: Sums, second: Sums) -> Sums:
    return Sums(*map(np.add, first, second))


@dataclass(frozen=True, eq=False)
class AllRows:
    """`coordinates` has a row for each column of the layout, in the orthonormal basis and in units of `scales`.

    `probes` are some rows in that basis, the extreme ones among them, which show how far a step reaches.
    """

    partitions: Partitions
    over_rows: _Pass
    coordinates: Floats
    scales: Floats
    probes: Floats
    n_obs: int

    @classmethod
    def of(
        cls, partitions: Partitions, reader: Reader, recipe: Recipe, layout: Layout, summary: Summary, probes: Floats
    ) -> "AllRows":
        if len(layout.columns) > MOST_COLUMNS:
            raise BicpickError(
                f"The terms expand to {len(layout.columns):,} columns, past the limit of {MOST_COLUMNS} for this "
                "family on a Dask table; use fewer terms, or factors with fewer levels."
            )
        vectors, scales = scaled_columns(summary.unshifted()[:, [*layout.columns, -1]], recipe.encoding.intercept)
        kept, basis = independent(vectors, range(len(layout.columns)), vectors[:0])
        coordinates = vectors[:-1] @ basis.T
        whitening = np.linalg.inv(coordinates[kept]) / scales[kept]
        over_rows = _Pass(reader, recipe, layout.columns[kept], whitening)
        return cls(partitions, over_rows, coordinates, scales[:-1], whitening @ probes[kept], summary.n_obs)

    def reach(self, step: Floats) -> float:
        """About the largest change that `step` makes to any row's linear predictor."""
        return float(np.abs(step @ self.probes).max())

    def point_of(self, coefficients: Floats) -> Floats:
        return (coefficients * self.scales) @ self.coordinates

    def fit(self, chosen: Masks, starts: Sequence[Floats], spread: float, least_nudge: float) -> list[Exact]:
        """`least_nudge` is a change of spread that is small beside its standard error, even at a spread of 0."""
        climbs = [
            _Climb(
                self,
                *independent(self.coordinates, np.flatnonzero(columns).tolist(), self.coordinates[:0]),
                start,
                spread,
                least_nudge,
            )
            for columns, start in zip(chosen, starts, strict=True)
        ]
        while waiting := [climb for climb in climbs if climb.result is None]:
            waiting = waiting[: _CELLS_PER_PASS // (self.coordinates.size + 1) + 1]
            points, spreads = (
                np.array([climb.point for climb in waiting]),
                np.array([climb.spreads for climb in waiting]),
            )
            sums = self.partitions.reduce(partial(self.over_rows, points, spreads), _added, "Fitting to all rows")
            for climb, *own in zip(waiting, *sums, strict=True):
                climb.advance(Sums(*own))
        return [climb.result for climb in climbs if climb.result is not None]


@dataclass(eq=False)
class _Climb:
    """Newton's method for the model of the columns `kept`, whose span has the orthonormal rows `basis`."""

    data: AllRows
    kept: list[int]
    basis: Floats
    point: Floats
    spread: float
    least_nudge: float
    result: Exact | None = None
    n_passes: int = 0
    last: tuple[float, Floats, float] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.point = (self.basis @ self.point) @ self.basis

    @property
    def nudge(self) -> float:
        return max(1e-3 * self.spread, self.least_nudge)

    @property
    def spreads(self) -> Floats:
        return self.spread + self.nudge * np.arange(3)

    def advance(self, sums: Sums) -> None:
        """Take in the sums at the present point, and move on or finish."""
        self.n_passes += 1
        value = sums.values[0] if all(np.isfinite(part).all() for part in sums[:3]) else -math.inf
        if self.n_passes > _MOST_PASSES or (self.last is None and not self.point.any() and value == -math.inf):
            self._finish(sums, -math.inf, glm.FAILED)
        elif self.last is None and value == -math.inf:
            self.point = np.zeros_like(self.point)
        elif self.last is not None and value < self.last[0] - _GAIN - 1e-13 * abs(self.last[0]):
            self.point, self.spread = (self.point + 2 * self.last[1]) / 3, (self.spread + 2 * self.last[2]) / 3
        else:
            self._step(sums, value)

    def _step(self, sums: Sums, value: float) -> None:
        self.last = value, self.point, self.spread
        step = self._inverse(sums.hessian) @ (self.basis @ sums.gradient) @ self.basis
        spread, gain = self._next_spread(sums.values)
        gain += float(step @ sums.gradient) / 2
        longest = self.data.reach(step)
        share = min(1.0, max(10.0, self.data.reach(self.point)) / max(longest, 1e-300))
        self.point, self.spread = self.point + share * step, spread
        if gain < _GAIN + 1e-14 * abs(value):
            # At a true maximum the steps vanish with the gain. Under separation they do not.
            runs_away = longest > 0.05 and self.data.over_rows.recipe.family != GAMMA
            self._finish(sums, value + gain, glm.SEPARATED if runs_away else glm.CONVERGED)

    def _next_spread(self, values: Floats) -> tuple[float, float]:
        """By the parabola through `values`, with what it is expected to gain."""
        family = self.data.over_rows.recipe.family
        if not family.dispersion:
            return self.spread, 0.0
        first, second = np.diff(values)
        slope, bend = (3 * first - second) / (2 * self.nudge), (first - second) / self.nudge**2
        target = self.spread + slope / bend if bend > 0 else math.copysign(math.inf, slope)
        may_vanish = family == NEGBIN and (bend > 0 or self.spread < 1e3 * self.least_nudge)
        least = max(0.0 if may_vanish else self.spread / 2, _LEAST_SPREAD)
        spread = float(min(max(target, least), 10 * self.spread + 1e3 * self.least_nudge))
        change = spread - self.spread
        return spread, change * (slope - max(bend, 0.0) * change / 2)

    def _inverse(self, information: Floats) -> Floats:
        """Within the model, with a floor under the directions that separation has worn away."""
        sizes, directions = np.linalg.eigh(self.basis @ information @ self.basis.T)
        return (directions / np.maximum(sizes, 1e-14 * sizes.max(initial=1e-200))) @ directions.T

    def _finish(self, sums: Sums, value: float, status: int) -> None:
        data, family, rank = self.data, self.data.over_rows.recipe.family, len(self.kept)
        coefficients, variances = np.zeros((2, len(data.scales)))
        if status != glm.FAILED:
            transform = np.linalg.inv(self.basis @ data.coordinates[self.kept].T)
            unweighted = (transform**2).sum(axis=1)
            if family == GAMMA:  # The basis is orthonormal under the weights, which makes Fisher's information plain.
                scaled = unweighted * sums.pearson[0] / (data.n_obs - rank)
            else:
                inverse = self._inverse(sums.fisher if family == NEGBIN else sums.hessian)
                scaled = ((transform @ inverse) * transform).sum(axis=1)
            scaled[(status == glm.SEPARATED) & (scaled > 1e5 * unweighted)] = np.inf
            coefficients[self.kept], variances[self.kept] = transform @ (self.basis @ self.point), scaled
        dispersion = glm.MOST_DISPERSION if self.spread <= _LEAST_SPREAD else 1 / self.spread
        entries = value, rank, dispersion, status, coefficients / data.scales, variances / data.scales**2
        self.result = Exact(Fits._make(entries), self.point, self.spread, sums)
