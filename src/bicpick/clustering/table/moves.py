"""Starts for a table's mixtures. They divide or pool the rows' memberships, so they suit any kind of column."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.em.e_step import to_memberships
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.cuts import Cuts
from bicpick.clustering.search.moves import disjoint_pairs
from bicpick.clustering.search.rare_rows import RowTest, are_solid
from bicpick.clustering.table.product import Product, Start

_BIRTH_ROWS = 10
_LOW_SHARE = 0.005


class MembershipMoves:
    def upward(
        self,
        mixture: Any,
        parameters: Floats,
        sample: Sample,
        n_new: int,
        most: int,
        is_best: bool,
        random: np.random.Generator,
    ) -> tuple[list[Start], list[Start]]:
        product = mixture.component
        joint, points = product.joint(parameters, sample), product.treatment.view(sample).embedded
        labels, misfits = joint.argmax(axis=0).astype(np.int32), -joint.max(axis=0)
        to_memberships(joint, sample.frequencies)
        own = _splits(joint, points.values, n_new, most, random)
        if not is_best:
            return own, []
        least_rows = product.rows_needed(len(joint) + n_new) / (len(joint) + n_new)
        cuts = Cuts(points, labels, joint.sum(axis=1), least_rows, random, is_full=True)
        shared = [
            _divided(joint, {c: cuts.is_above(c, rank, points.values) for c in parents})
            for rank, parents in cuts.choices(n_new, most)
        ]
        return own, [*shared, _births(joint, points.values, misfits, n_new, max(_BIRTH_ROWS, round(least_rows)))]

    def downward(self, mixture: Any, parameters: Floats, sample: Sample, n_fewer: int, most: int) -> list[Start]:
        joint = mixture.component.joint(parameters, sample)
        to_memberships(weights := joint.copy(), sample.frequencies)
        losses = handover_losses(joint, weights)
        pairs = np.argwhere(np.tri(len(joint), k=-1, dtype=bool))
        pairs, starts = pairs[np.argsort(np.minimum(losses, losses.T)[tuple(pairs.T)])], []
        for places in disjoint_pairs(pairs, n_fewer, most):
            joined = pairs[places]
            starts.append(Start(np.vstack([np.delete(weights, joined, axis=0), weights[joined].sum(axis=1)])))
        return starts

    def far_from(self, mixture: Any, parameters: Floats, sample: Sample, n_obs: int) -> RowTest:
        """A tail of the log-density thins out by about a factor e per unit, which says how low any row should lie."""
        solid = parameters[are_solid(parameters[:, -1], sample)]
        low = np.quantile(mixture.component.joint(solid, sample).max(axis=0), _LOW_SHARE)
        return partial(_is_below, mixture.component, solid, low - math.log(100 * n_obs * _LOW_SHARE))


def _is_below(product: Product, parameters: Floats, limit: float, block: Sample) -> NDArray[np.bool_]:
    return product.joint(parameters, block).max(axis=0) < limit


def handover_losses(joint: Floats, weights: Floats) -> Floats:
    """At [a, b], the log-likelihood that the rows of component a would lose under b."""
    totals = weights @ np.maximum(joint, -1e100).T
    return totals.diagonal()[:, None] - totals


def _splits(weights: Floats, points: Floats, n_new: int, most: int, random: np.random.Generator) -> list[Start]:
    """Halve the bulkiest components across their longest axes, and for a third of the starts any across any."""
    sizes = weights.sum(axis=1)
    means = weights @ points / sizes[:, None]
    spreads = weights @ np.einsum("ij,ij->i", points, points) / sizes - np.einsum("ij,ij->i", means, means)
    order = np.argsort(-sizes * np.sqrt(np.abs(spreads)) * random.uniform(0.5, 1, len(sizes)))
    n_longest, starts = min(len(sizes), most - most // 3), []
    for number in range(n_longest + most // 3):
        sides = {}
        for c in np.roll(order, -number)[:n_new] if number < n_longest else random.permutation(order)[:n_new]:
            gaps = points - means[c]
            scatter = gaps.T * weights[c] @ gaps
            axis = np.linalg.eigh(scatter)[1][:, -1] if number < n_longest else random.normal(size=len(scatter))
            sides[c] = gaps @ axis > 0
        starts.append(_divided(weights, sides))
    return starts


def _divided(weights: Floats, sides: dict[int, Any]) -> Start:
    parents, is_above = list(sides), np.array(list(sides.values()))
    return Start(
        np.vstack([np.delete(weights, parents, axis=0), weights[parents] * is_above, weights[parents] * ~is_above])
    )


def _births(weights: Floats, points: Floats, misfits: Floats, n_new: int, size: int) -> Start:
    """New components of the rows nearest those that fit worst: a split overlooks a small, far group."""
    labels, misfits = np.full(len(points), -1), misfits.copy()
    for new in range(n_new):
        nearest = np.argsort(np.square(points - points[misfits.argmax()]).sum(axis=1))[:size]
        labels[nearest], misfits[nearest] = new, -np.inf
    return Start(np.vstack([weights * (labels < 0), (np.arange(n_new)[:, None] == labels) * weights.sum(axis=0)]))
