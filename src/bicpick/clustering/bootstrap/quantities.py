"""A mixture's parameters in the terms that a paper reports, as a line of numbers for each component."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bicpick.clustering.columns import Columns
from bicpick.clustering.components.base import Component
from bicpick.clustering.components.packing import degrees_of_freedom, unpacked, variances_of
from bicpick.clustering.sample import Floats
from bicpick.clustering.table.estimates import item_probabilities, measurement_estimates
from bicpick.clustering.table.parts.counts import NegativeBinomials
from bicpick.clustering.table.parts.items import Items
from bicpick.clustering.table.product import Product
from bicpick.clustering.table.variables import CONTINUOUS

PROPORTION, MEAN, MEDIAN, VARIANCE, COVARIANCE = "proportion", "mean", "median", "variance", "covariance"
PROBABILITY, COUNT_MEAN, SHAPE, TAIL_DF = "probability", "count mean", "shape", "tail df"
MOST_COVARYING = 30  # Columns.


class Block(NamedTuple):
    """`values` has a line for each component. Its entries belong to `fields`, and covariances to `others` too."""

    parameter: str
    values: Floats
    fields: Any = (-1,)
    others: Any = None


def blocks(component: Component, parameters: Floats) -> Iterator[Block]:
    """Without the proportions, and without the columns that are the same in every component of a table."""
    if isinstance(component, Product):
        yield from _of_table(component, parameters)
        return
    _, means, covariances = unpacked(parameters)
    has_covariances = 1 < covariances.shape[1] <= MOST_COVARYING
    yield from _of_measurements(
        np.arange(means.shape[1]),
        means,
        variances_of(parameters),
        covariances if has_covariances else None,
        degrees_of_freedom(parameters),
    )


def _of_measurements(
    fields: Any, means: Floats, variances: Floats, covariances: Floats | None, tail_df: float | None
) -> Iterator[Block]:
    yield Block(MEAN, means, fields)
    yield Block(VARIANCE, variances, fields)
    if covariances is not None:
        first, second = np.triu_indices(len(fields), 1)
        yield Block(COVARIANCE, covariances[:, first, second], fields[first], fields[second])
    if tail_df:
        yield Block(TAIL_DF, np.full((len(means), 1), tail_df))


def _of_table(product: Product, parameters: Floats) -> Iterator[Block]:
    treatment = product.treatment
    if product.measurements is not None:
        found, transform = measurement_estimates(product, parameters), treatment.transform
        at = np.searchsorted(np.flatnonzero(treatment.columns.types == CONTINUOUS), treatment.measured)
        covariances = None
        if found.loadings.shape[1] and len(at) <= MOST_COVARYING:
            covariances = found.loadings[..., at].mT @ found.loadings[..., at]
        means = found.means[:, at]
        yield from _of_measurements(treatment.measured, means, found.variances[:, at], covariances, found.tail_df)
        if np.any(is_bent := transform.powers != 1):
            slopes, intercepts = transform.to_box_cox()
            yield Block(MEDIAN, transform.undo((means - intercepts) / slopes)[:, is_bent], treatment.measured[is_bent])
    for part, fields, own in product.parts:
        if isinstance(part, Items):
            yield Block(PROBABILITY, np.exp(part.log_probabilities(parameters[:, own])), fields[part.item_of])
        elif isinstance(part, NegativeBinomials):
            means, shapes = part.means_and_shapes(parameters[:, own])
            yield Block(COUNT_MEAN, means, fields)
            yield Block(SHAPE, np.broadcast_to(shapes, means.shape), fields)


class Quantity(NamedTuple):
    """What one entry of a block is. `offset` takes it to the data's own origin."""

    parameter: str
    column: str | None = None
    level: Any = None
    other_column: str | None = None
    power: float = math.nan
    field: int = -1
    offset: float = 0.0


def quantities(component: Component, parameters: Floats, columns: Columns) -> Iterator[Quantity]:
    """In the order of `blocks`."""
    names, powers, offsets, levels = list(columns.names), np.ones(len(columns.offsets)), columns.offsets, {}
    if isinstance(component, Product):
        table, powers = component.treatment.columns, np.array(component.treatment.assumptions.powers)
        names = [table.names[field.source] for field in table.fields]
        offsets = np.array([table.variables[field.source].origin for field in table.fields])
        levels = {name: iter(own.index) for name, own in _levels_by_column(component, parameters)}
    for block in blocks(component, parameters):
        kind = block.parameter
        for place, j in enumerate(block.fields):
            yield Quantity(
                kind,
                column=names[j] if j >= 0 else None,
                level=next(levels[names[j]])[1] if kind == PROBABILITY else None,
                other_column=names[block.others[place]] if kind == COVARIANCE else None,
                power=powers[j] if kind in (MEAN, VARIANCE) else math.nan,
                field=j,
                offset=offsets[j] if kind in (MEAN, COUNT_MEAN) else 0.0,
            )


def _levels_by_column(product: Product, parameters: Floats) -> Any:
    return item_probabilities(product, parameters).groupby(level="column")
