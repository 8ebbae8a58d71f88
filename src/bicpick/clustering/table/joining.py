"""From components to clusters: those with no dip in the density between them are one cluster.

Skewed, curved or evenly filled groups take several components each. Neighbours are joined, the closest first, unless
the rows thin out between them along their discriminant axis, or between the clusters that they already belong to.
The first test alone would let a broad component bridge two groups, and the second alone would join two crescents.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from bicpick.clustering.em.e_step import to_memberships
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.table.moves import handover_losses
from bicpick.clustering.table.parts.base import Places
from bicpick.clustering.table.product import Product

SIGNIFICANT = 2.0  # A dip of this many standard errors parts two clusters.
DOUBTFUL = (1.5, 3.0)  # Other rows could as well put a dip of these depths on the other side of that line.

_SHALLOWEST = 0.75  # Of the lower peak. Among very many rows, a mere ripple would be significant.
_N_NEIGHBOURS = 4
_BANDWIDTH = 0.35  # Of the standard deviation within the two clusters.
_N_BINS = 96
_LEAST_MEMBERSHIP = 1e-3


class Dip(NamedTuple):
    """`depth` is in standard errors, and `distance`, between the two means, in standard deviations."""

    depth: float
    distance: float


class Joining:
    """The dips between the components of one fit, on some of the rows."""

    def __init__(self, product: Product, parameters: Floats, sample: Sample) -> None:
        self._product, self._parameters, self._view = product, parameters, product.treatment.view(sample)
        joint = product.joint(parameters, sample)
        self._weights = joint.copy()
        to_memberships(self._weights, sample.frequencies)
        losses = handover_losses(joint, self._weights) / (self._weights.sum(axis=1, keepdims=True) + 1e-300)
        np.fill_diagonal(losses, -np.inf)
        nearest = np.argsort(np.minimum(losses, losses.T), axis=1)[:, 1 : 1 + _N_NEIGHBOURS].tolist()
        self._dip = cache(self._measured)
        pairs = sorted({(min(a, b), max(a, b)) for a, others in enumerate(nearest) for b in others})
        self._pairs = sorted(pairs, key=lambda pair: self._dip(pair[:1], pair[1:]).distance)

    def clusters(self, least_depth: float = SIGNIFICANT) -> Places:
        """Each component's cluster, numbered from the largest."""
        groups = np.arange(len(self._parameters))
        for a, b in self._pairs:
            if groups[a] != groups[b] and self._dip((a,), (b,)).depth < least_depth:
                first, second = (tuple(np.flatnonzero(groups == groups[c]).tolist()) for c in (a, b))
                if self._dip(first, second).depth < least_depth:
                    groups[list(second)] = groups[a]
        return by_size(groups, self._parameters[:, -1])

    @np.errstate(all="ignore")
    def _measured(self, first: tuple[int, ...], second: tuple[int, ...]) -> Dip:
        parameters, sides = self._parameters, np.zeros((2, len(self._parameters)))
        for side, members in zip(sides, (list(first), list(second)), strict=True):
            side[members] = parameters[members, -1] / parameters[members, -1].sum()
        weights = np.array([self._weights[list(members)].sum(axis=0) for members in (first, second)])
        at = np.flatnonzero(weights.sum(axis=0) > _LEAST_MEMBERSHIP)
        found = [
            part.contrast(parameters[:, own], sides, self._view.rows(part, fields), at)
            for part, fields, own in self._product.parts
        ]
        return deepest_dip(
            np.sum([places for places, _ in found], axis=0), weights[:, at], max(step for _, step in found)
        )


def deepest_dip(places: Floats, weights: Floats, step: float = 0) -> Dip:
    """Between the means of two clusters, each a line of `weights` for the rows at these places on an axis.

    The levels of any one column always lie apart, so the density is smoothed over the widest `step` between two.
    """
    sizes = weights.sum(axis=1)
    means = weights @ places / sizes
    spread = np.sqrt(np.sum(weights * np.square(places - means[:, None])) / sizes.sum())
    low, high = np.sort(means)
    if not high > low:
        return Dip(0.0, 0.0)
    bandwidth = max(_BANDWIDTH * spread, step / 2, (high - low) / 16)
    margin = 2 * max(spread, bandwidth) + 2 * bandwidth
    grid, width = np.linspace(low - margin, high + margin, _N_BINS, retstep=True)
    bins = np.rint((places - grid[0]) / width).clip(-1, _N_BINS).astype(np.intp) + 1
    kernel = np.exp(-np.square((grid[:, None] - grid) / bandwidth) / 2)
    near = kernel @ np.bincount(bins, weights.sum(axis=0), _N_BINS + 2)[1:-1]
    lower_peak = np.minimum(np.maximum.accumulate(near), np.maximum.accumulate(near[::-1])[::-1])
    # A Poisson count under this kernel has a variance of its mean over the root of 2.
    depths = (lower_peak - near) / np.sqrt((lower_peak + near) / np.sqrt(2))
    is_dip = (grid >= low) & (grid <= high) & (near < _SHALLOWEST * lower_peak)
    return Dip(float(depths[is_dip].max(initial=0)), (high - low) / spread)


def by_size(groups: Places, weights: Floats) -> Places:
    """The same groups, numbered from 0 for the heaviest."""
    groups = np.unique(groups, return_inverse=True)[1]
    return np.argsort(np.argsort(-np.bincount(groups, weights), kind="stable"))[groups]
