"""Ordinal and multinomial models, whose likelihood is a sum over rows: in memory, and on a table in partitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bicpick.regression.design.aliasing import TermLayout, scaled_columns
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.matrix import Design, DesignSpec, QrFactor, ResponseColumns, triangular
from bicpick.regression.design.reader import DesignReader
from bicpick.regression.fitters.base import Fits
from bicpick.regression.fitters.glm_passes import ExactFit, QuadraticFitter, require_converged, require_few_columns
from bicpick.regression.fitters.likelihood import CONVERGED
from bicpick.regression.fitters.maximise import Derivatives, NewtonMaximum, ascent
from bicpick.regression.fitters.objective import Objective, ObjectiveFitter, Parametrisation
from bicpick.regression.fitters.whitening import Span, Whitening
from bicpick.regression.model_space import Floats, Masks, pack
from bicpick.runtime.workers import Workers, block_slices

if TYPE_CHECKING:
    from bicpick.regression.families.classes import ClassFamily

_BLOCK_ROWS, _CELLS_PER_PASS = 4_096, 2_000_000


class ClassObjective(Objective):
    """Blocks of rows keep the arrays in the processor's cache."""

    def __init__(self, family: "ClassFamily", rows: ResponseColumns) -> None:
        self.family, self.rows = family, rows
        self.blocks = [(block, rows[block]) for block in block_slices(len(rows.response), _BLOCK_ROWS)]

    def derivatives(self, basis: Floats, point: Floats) -> Derivatives:
        parts = (self.family.derivatives(rows, basis[:, block], point) for block, rows in self.blocks)
        return reduce(Derivatives.merge, parts)

    def working_model(self, columns: Floats, point: Floats) -> Floats:
        return self.family.working_model(self.rows, columns, point)

    def seconds_per_fit(self, n_columns: float) -> float:
        n_classes = self.rows.response.max() + 1
        width = n_columns * self.family.shape_for(int(n_classes)).per_column
        return len(self.rows.response) * (2e-7 + 3e-8 * n_classes + 2e-8 * width + 3e-10 * width**2)


def class_fitter(
    family: "ClassFamily", data: RegressionData, layout: TermLayout, workers: Workers
) -> ObjectiveFitter | QuadraticFitter:
    design = data.sample
    codes = np.unique(design.rows.response, return_inverse=True)[1]  # Half of the rows may lack a class.
    rows, counts = replace(design.rows, response=codes.astype(np.float64)), np.bincount(codes, design.rows.frequencies)
    whitening = Whitening.of(data.factor.unshifted(), layout, True, data.factor.n_obs)
    leading = family.start(counts.astype(np.float64), rows.filled("offset"))
    maps = Parametrisation(whitening, family.shape_for(len(counts)), leading, np.empty(0))
    on_sample = ObjectiveFitter(ClassObjective(family, rows), maps, whitening.standardised(design), workers)
    return on_sample if design.n_rows == data.n_rows else _expansion(family, data, on_sample)


@dataclass(frozen=True, eq=False)
class _ClassPass:
    family: "ClassFamily"
    reader: DesignReader
    spec: DesignSpec
    whitening: Whitening

    def __call__(self, models: Sequence[tuple[Span, Floats]], frame: pd.DataFrame, number: int) -> list[Derivatives]:
        usable = self.reader.usable(frame)
        return self.of_design(models, self.reader.read(self.spec, usable)) if len(usable.frame) else []

    def of_design(self, models: Sequence[tuple[Span, Floats]], design: Design) -> list[Derivatives]:
        totals: list[Derivatives] = []
        for block in block_slices(design.n_rows, _BLOCK_ROWS):
            columns, rows = self.whitening.standardise(design.matrix(block)), design.rows[block]
            with np.errstate(all="ignore"):
                parts = [self.family.derivatives(rows, span.transform @ columns[span.kept], at) for span, at in models]
            totals = _merged(totals, parts)
        return totals


def _merged(first: list[Derivatives], second: list[Derivatives]) -> list[Derivatives]:
    return list(map(Derivatives.merge, first, second)) if first and second else first or second


@dataclass(frozen=True, eq=False)
class PartitionedClasses:
    """What `PartitionedGlm` is to a `QuadraticFitter`. Its points are in the basis `whole`, of all the columns.

    `points` has a row for each coefficient, and `probes` are some rows in that basis.
    """

    table: RegressionData
    maps: Parametrisation
    over_rows: _ClassPass
    whole: Span
    points: Floats
    probes: Floats

    def point_of(self, coefficients: Floats) -> Floats:
        return coefficients @ self.points

    def reach(self, step: Floats) -> float:
        slopes = step[len(self.maps.leading) :].reshape(-1, self.maps.shape.per_column)
        return float(np.abs(slopes.T @ self.probes[1:]).max())

    def fit(self, chosen: Masks, starts: Sequence[Floats], phi: float) -> list[ExactFit]:
        maps, n_obs = self.maps, self.maps.whitening.n_obs
        spans = [maps.whitening.span(model) for model in chosen]
        positions = [(maps.position(self.whole, start), maps.flat) for start in starts]
        runs = [ascent(map(partial(maps.point, span), own), n_obs) for span, own in zip(spans, positions, strict=True)]
        waiting, found = {model: next(run) for model, run in enumerate(runs)}, {}
        while models := list(waiting)[: _CELLS_PER_PASS // (self.points.size + 1) + 1]:
            over_rows = partial(self.over_rows, [(spans[model], waiting[model]) for model in models])
            for model, sums in zip(
                models, self.table.rows.reduce(over_rows, _merged, "Fitting to all rows"), strict=True
            ):
                try:
                    waiting[model] = runs[model].send(sums)
                except StopIteration as end:
                    found[model] = self._exact(spans[model], end.value)
                    del waiting[model]
        return [found[model] for model in range(len(chosen))]

    def _exact(self, span: Span, found: NewtonMaximum) -> ExactFit:
        maps = self.maps
        fits = Fits._make(entries[0] for entries in maps.fits([(span, found)], 1, 0.0))
        point = maps.point(self.whole, maps.position(span, found.point))
        factor = found.axes * np.sqrt(np.maximum(found.curvatures, 1e-14 * found.curvatures.max(initial=0.0)))
        return ExactFit(fits, point, factor, 0.0, maps.covariance(span, found))

    def summariser(self, full: ExactFit) -> partial[QrFactor]:
        return partial(_expansion_factor, self.over_rows, self.whole, self.points, full.point)


def _expansion_factor(over_rows: _ClassPass, whole: Span, points: Floats, point: Floats, design: Design) -> QrFactor:
    """Least squares on it is the quadratic expansion of these rows' -2 ln L at the `point`."""
    [sums] = over_rows.of_design([(whole, point)], design)
    curvatures, axes = np.linalg.eigh(sums.information)
    root = np.sqrt(np.maximum(curvatures, 1e-14 * curvatures[-1] + 1e-300))
    factor = triangular(np.vstack([points @ axes * root, point @ axes * root + sums.gradient @ axes / root]).T)
    return QrFactor(factor, np.zeros(len(points) + 1), int(design.rows.filled("frequencies").sum()), 0.0)


def _expansion(family: "ClassFamily", table: RegressionData, on_sample: ObjectiveFitter) -> QuadraticFitter:
    maps, whitening = on_sample.parametrisation, on_sample.parametrisation.whitening
    require_few_columns(len(whitening.columns) * maps.shape.per_column)
    every, n_leading = np.ones((1, len(whitening.columns)), dtype=bool), len(maps.leading)
    [(whole, first)] = on_sample.solve(every)
    # A column as given is its mean, and then its coordinates.
    weights = whitening.coordinates @ whole.directions.T / whitening.units[:, None]
    weights[:, :1] += whitening.means[:, None]
    points = np.kron(weights, np.eye(maps.shape.per_column)).astype(np.float64)
    if maps.shape.n_thresholds:
        slopes = np.hstack([np.repeat(-weights[1:, :1], n_leading, axis=1), weights[1:, 1:]])
        points = np.vstack([np.eye(n_leading, slopes.shape[1]), slopes])
    probes = np.hstack([on_sample.columns, whitening.standardise(table.summary.extremes)])
    over_rows = _ClassPass(family, table.reader, table.spec, whitening)
    data = PartitionedClasses(table, maps, over_rows, whole, points, whole.transform @ probes[whole.kept])
    # What separates a sample need not separate all rows.
    [full] = data.fit(every, [first.point if first.status == CONVERGED else maps.point(whole, maps.flat)], 1.0)
    require_converged(full)
    columns = np.vstack([points, full.point]) @ full.factor
    lengths = scaled_columns(triangular(columns[:-1].T), True)[1]
    columns[:-1] /= lengths[:, None]
    return QuadraticFitter(data, full, columns, lengths, np.zeros(every.size), {pack(every)[0]: full}, maps.shape)
