"""A table's mixture in the terms that a paper reports: by column, and in the data's own units."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bicpick.clustering.components.packing import unpacked, variances_of
from bicpick.clustering.sample import Floats
from bicpick.clustering.table.parts.base import Part, Places
from bicpick.clustering.table.parts.counts import NegativeBinomials
from bicpick.clustering.table.parts.factors import Factors
from bicpick.clustering.table.parts.items import Items
from bicpick.clustering.table.parts.measurements import Measurements
from bicpick.clustering.table.product import Product
from bicpick.clustering.table.treatment import Treatment
from bicpick.clustering.table.variables import CONTINUOUS, ORDINAL

OTHER_VALUE = "any other value"


@dataclass(frozen=True, eq=False)
class MeasurementEstimates:
    """On the scale ((x + shift)^power - 1) / power: the logarithm for a power of 0, and x itself for a power of 1.

    `means` and `noise` have shape (components, columns), and `loadings` (components, factors, columns). In any
    family, a covariance is the loadings' cross-products plus the noise's variances. With `tail_df` degrees of
    freedom, it is the scale matrix of a Student t, for the columns that differ between the components.
    """

    columns: tuple[str, ...]
    means: Floats
    loadings: Floats
    noise: Floats
    tail_df: float | None

    @property
    def variances(self) -> Floats:
        return np.square(self.loadings).sum(axis=1) + self.noise

    @property
    def covariances(self) -> Floats:
        """Shape (components, columns, columns)."""
        return self.loadings.mT @ self.loadings + self.noise[:, None] * np.eye(len(self.columns))


def treatment_frame(product: Product) -> pd.DataFrame:
    treatment, records = product.treatment, dict[str, dict[str, Any]]()
    columns, assumptions = treatment.columns, treatment.assumptions
    shifts = {
        j: shift for each in _treatments(product) for j, shift in zip(each.measured, each.transform.shifts, strict=True)
    }
    for j, field in enumerate(columns.fields):
        variable, is_measured = columns.variables[field.source], field.type == CONTINUOUS
        record = {
            "type": variable.type,
            "n_levels": len(variable.levels),
            "power": assumptions.powers[j] if is_measured else np.nan,
            "shift": shifts.get(j, np.nan),
            "heaps": list(variable.heaps),
            "ordered": variable.type == ORDINAL and j not in assumptions.free,
            "differing": False,
        }
        records.setdefault(variable.name, record)["differing"] |= j not in assumptions.background
    return pd.DataFrame(records.values(), pd.Index(records, name="column"))


def item_probabilities(product: Product, parameters: Floats) -> pd.DataFrame:
    columns, tables = product.treatment.columns, dict[int, Floats]()
    for _, part, fields, own in _parts(product, parameters):
        if isinstance(part, Items):
            tables |= zip(fields, np.hsplit(np.exp(part.log_probabilities(own)), part.bounds[1:-1]), strict=True)
    variables = [columns.variables[columns.fields[j].source] for j in sorted(tables)]
    levels = [(each.name, _plain(level)) for each in variables for level in each.levels or (OTHER_VALUE, *each.heaps)]
    index = pd.MultiIndex.from_arrays(
        [[name for name, _ in levels], pd.Index([x for _, x in levels], dtype=object)], names=["column", "level"]
    )
    return pd.DataFrame(np.hstack([np.empty((len(parameters), 0)), *(tables[j] for j in sorted(tables))]).T, index)


def count_means(product: Product, parameters: Floats) -> pd.DataFrame:
    columns, lines = product.treatment.columns, {}
    for _, part, fields, own in _parts(product, parameters):
        if isinstance(part, NegativeBinomials):
            means, shapes = part.means_and_shapes(own)
            for j, mean, shape in zip(fields, means.T, shapes, strict=True):
                variable = columns.variables[columns.fields[j].source]
                lines[variable.name] = [*(mean + variable.origin), shape]
    return pd.DataFrame(list(lines.values()), pd.Index(lines, name="column"), [*range(len(parameters)), "shape"])


def measurement_estimates(product: Product, parameters: Floats) -> MeasurementEstimates:
    columns, k = product.treatment.columns, len(parameters)
    measured = np.flatnonzero(columns.types == CONTINUOUS)
    means, noise, loadings, tail = (
        np.zeros((k, len(measured))),
        np.zeros((k, len(measured))),
        np.zeros((k, 0, len(measured))),
        0.0,
    )
    for treatment, part, fields, own in _parts(product, parameters):
        if isinstance(part, Measurements):
            gaussians = part.unflattened(own)
            centres, own_tail = unpacked(gaussians)[1], gaussians[0, 0, -1]
            roots = (
                np.linalg.cholesky(unpacked(gaussians)[2]).mT if part.shape[0] > 2 else np.zeros((k, 0, len(fields)))
            )
            variances = variances_of(gaussians) * (part.shape[0] == 2)
        elif isinstance(part, Factors):
            (centres, roots, variances), own_tail = part.unpacked(own), own[0, -1]
        else:
            continue
        at, (slopes, intercepts) = np.searchsorted(measured, fields), treatment.transform.to_box_cox()
        means[:, at], noise[:, at] = intercepts + slopes * centres, variances * slopes**2
        if part is product.measurements:
            loadings, tail = np.zeros((k, roots.shape[1], len(measured))), float(own_tail)
            loadings[:, :, at] = roots * slopes
    names = tuple(columns.names[columns.fields[j].source] for j in measured)
    return MeasurementEstimates(names, means, loadings, noise, 1 / tail if tail else None)


def _treatments(product: Product) -> list[Treatment]:
    background = product.treatment.background
    return [product.treatment, *([background[0].treatment] if background else [])]


def _parts(product: Product, parameters: Floats) -> Iterator[tuple[Treatment, Part, Places, Floats]]:
    """Each part with its fields and its parameters. Every component has those of the background."""
    for part, fields, own in product.parts:
        yield product.treatment, part, fields, parameters[:, own]
    if background := product.treatment.background:
        yield from _parts(background[0], background[1].repeat(len(parameters), axis=0))


def _plain(level: Any) -> Any:
    return int(level) if isinstance(level, float) and level.is_integer() and abs(level) < 1e15 else level
