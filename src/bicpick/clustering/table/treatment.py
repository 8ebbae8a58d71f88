"""`Treatment`: what a mixture assumes of each field, apart from the covariance family of the measurements."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bicpick.clustering.columns import Columns
from bicpick.clustering.components.collapse import variance_floor
from bicpick.clustering.sample import MOST_FULL_COLUMNS, Floats, Sample
from bicpick.clustering.table.parts.base import Part, Places
from bicpick.clustering.table.parts.counts import NegativeBinomials
from bicpick.clustering.table.parts.factors import leading_axes
from bicpick.clustering.table.parts.items import Categories, Ratings
from bicpick.clustering.table.powers import Transform, mean_and_variance
from bicpick.clustering.table.variables import CATEGORICAL, CONTINUOUS, COUNT, ORDINAL, TableColumns

_MOST_AXES = 40
_SOFT_LIMIT = 2.0
_LEAST_NOISE = 1e-6


class Assumptions(NamedTuple):
    """By field: the power, which ratings have free probabilities, and which fields are the same in every component."""

    powers: tuple[float, ...]
    free: frozenset[int] = frozenset()
    background: frozenset[int] = frozenset()


class Treatment:
    """Of the `fields` alone. `background`, if set, is a one-component model of the others, with its parameters.

    `measured` are the continuous fields, and `discrete` the parts for the rest, each with its fields.
    """

    def __init__(self, columns: TableColumns, assumptions: Assumptions, fields: Places, reference: Sample) -> None:
        self.columns, self.assumptions, self.fields = columns, assumptions, fields
        types = np.where(np.isin(fields, list(assumptions.free)), CATEGORICAL, columns.types[fields])
        self.measured = fields[types == CONTINUOUS]
        self.discrete: list[tuple[Part, Places]] = []
        if len(at := fields[types == CATEGORICAL]):
            self.discrete.append((Categories(columns.n_levels[at], columns.types[at] == ORDINAL), at))
        if len(at := fields[types == ORDINAL]):
            self.discrete.append((Ratings(columns.n_levels[at]), at))
        if len(at := fields[types == COUNT]):
            self.discrete.append((NegativeBinomials(len(at)), at))
        own = Sample(own_columns(reference.values, self.measured), reference.frequencies)
        self.transform = Transform.of(own, np.array(assumptions.powers)[self.measured])
        self.floor, self.noise_floor = self._floors(own)
        self.background: tuple[Any, Floats] | None = None

    def parameter_counts(self, n_obs: int) -> dict[str, int]:
        """Choosing among many columns is charged as the extended BIC does (Chen and Chen 2008)."""
        counts = {"powers": int(np.sum(self.transform.powers != 1))}
        if self.background is not None:
            n_all, n_own = len(self.columns.fields), len(self.fields)
            log_ways = math.lgamma(n_all + 1) - math.lgamma(n_own + 1) - math.lgamma(n_all - n_own + 1)
            counts["choice of columns"] = math.ceil(2 * log_ways / math.log(n_obs))
            counts["other columns"] = sum(self.background[0].parameter_counts(1).values())
        return counts

    def view(self, sample: Sample) -> "TreatedRows":
        if self not in sample.derived:
            sample.derived[self] = TreatedRows(self, sample.values, sample.frequencies)
        return sample.derived[self]

    def _floors(self, own: Sample) -> tuple[Floats, Floats]:
        """The least variances, as a `Gaussian` and as `Factors` take them. A power widens the step at one end."""
        steps, d = self.columns.steps[self.measured], len(self.measured)
        if steps.any():
            ordered, sizes = np.sort(own.values, axis=0), np.sum(~np.isnan(own.values), axis=0)
            deciles = ordered[[sizes // 10, sizes * 9 // 10], np.arange(d)]
            steps = np.nan_to_num(np.minimum(steps * self.transform.slopes(deciles).max(axis=0), 2))
        if not 0 < d <= MOST_FULL_COLUMNS:
            return np.empty(0), np.maximum(np.square(steps) / 12, _LEAST_NOISE)
        standard = np.nan_to_num(self.transform.apply(own.values)[0])
        covariance = standard.T * (own.frequencies / own.n_obs) @ standard
        np.fill_diagonal(covariance, 1)
        columns = Columns((), self.transform.centres / self.transform.scales, np.ones(d), steps, steps, ())
        return variance_floor(columns, covariance), np.maximum(np.square(steps) / 12, _LEAST_NOISE)


def own_columns(values: Floats, fields: Places) -> Floats:
    """The ascending `fields`; where those are all, with no copy."""
    return values if len(fields) == values.shape[1] else values[:, fields]


@dataclass(eq=False)
class TreatedRows:
    """Some rows under a treatment. `constants` are the terms of their log-densities that no component changes."""

    treatment: Treatment
    values: Floats
    frequencies: Floats

    def __post_init__(self) -> None:
        treatment = self.treatment
        self.measured, self.constants = treatment.transform.apply(own_columns(self.values, treatment.measured))
        if treatment.background is not None:
            product, parameters = treatment.background
            self.constants += product.log_density(parameters, self.values)[0]
        self.constant = float(self.frequencies @ self.constants)
        self._read: dict[type, Any] = {}

    def rows(self, part: Part, fields: Places) -> Any:
        if type(part) not in self._read:
            self._read[type(part)] = part.read(
                self.measured if np.array_equal(fields, self.treatment.measured) else self.values[:, fields]
            )
        return self._read[type(part)]

    @cached_property
    def is_complete(self) -> bool:
        return not np.isnan(self.measured).any()

    @cached_property
    def embedded(self) -> Sample:
        """Each row as a point in a few dimensions, with gaps at the mean: where partitions are made and cut."""
        return Sample(self._projection[0], self.frequencies)

    def embedded_like(self, other: "TreatedRows") -> Sample:
        """On the other rows' axes, so that centres which were found among those can be used for these."""
        axes = other._projection[1]
        return self.embedded if axes is None or other is self else Sample(self._points() @ axes.T, self.frequencies)

    @cached_property
    def _projection(self) -> tuple[Floats, Floats | None]:
        """The points, and if they had too many dimensions, the axes that they are on instead."""
        points = self._points()
        if points.shape[1] <= _MOST_AXES:
            return np.ascontiguousarray(points), None
        axes = leading_axes(points * np.sqrt(self.frequencies)[:, None], _MOST_AXES)[1]
        return points @ axes.T, axes

    def _points(self) -> Floats:
        blocks = [self.measured]
        for part, fields in self.treatment.discrete:
            values = self.values[:, fields]
            if isinstance(part, Categories):
                values = values[:, part.item_of]
                values = np.where(
                    np.isnan(values), np.nan, values == np.arange(part.n_slots) - part.bounds[part.item_of]
                )
            values = np.sqrt(values) if isinstance(part, NegativeBinomials) else values
            means, variances = mean_and_variance(values, self.frequencies)
            if isinstance(part, Categories):  # Each item has the variance of one measurement.
                variances = part.item_totals(np.nan_to_num(variances))[part.item_of]
            blocks.append((values - means) / np.sqrt(variances + 1e-300))
        points = np.hstack(blocks)
        points[np.isnan(points)] = 0
        return _SOFT_LIMIT * np.arcsinh(points / _SOFT_LIMIT)  # Otherwise outliers take every new component.
