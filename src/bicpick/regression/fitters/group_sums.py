"""Least squares with a random intercept, at any `ratio` of the groups' variance to that of a row of weight 1.

Cross-products split into a part within groups and one between them, and only the second depends on the ratio.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bicpick.regression.model_space import Floats, Integers

_MOST_CELLS = 4_000_000
RESIDUAL_FLOOR = 1e-20  # Of the response's sum of squares, as in `linear`.


class GroupOrder(NamedTuple):
    """An `order` of the rows in which the groups follow each other, starting at `firsts`, with these `lengths`."""

    order: Integers
    firsts: Integers
    lengths: Integers

    @classmethod
    def of(cls, groups: Floats) -> "GroupOrder":
        lengths = np.unique(groups, return_counts=True)[1]
        return cls(np.argsort(groups, kind="stable"), np.cumsum(lengths) - lengths, lengths)

    def sums(self, values: Floats) -> Floats:
        """By group, of values that are in this order."""
        return np.add.reduceat(values, self.firsts, axis=-1)


@dataclass(frozen=True, eq=False)
class GroupSums:
    """Columns and then a response: their weighted deviations `within` groups, and their weighted means `between`.

    The groups go by their total weight, of which there are the distinct `sizes`, each `counts` times.
    """

    within: Floats
    between: Floats
    sizes: Floats
    counts: Integers

    @classmethod
    def of(cls, vectors: Floats, weights: Floats, groups: GroupOrder) -> "GroupSums":
        """`vectors` and `weights` are in the order of the `groups`."""
        sizes = groups.sums(weights)
        means = groups.sums(vectors * weights) / sizes
        within = (vectors - np.repeat(means, groups.lengths, axis=1)) * np.sqrt(weights)
        return cls(within, (means * np.sqrt(sizes))[:, np.argsort(sizes)], *np.unique(sizes, return_counts=True))

    def ratios(self, spreads: Floats) -> Floats:
        """A spread is ln(1 + ratio * largest size). It starts at 0, and ln L is smooth in it on a scale of 1."""
        return np.expm1(spreads) / self.sizes[-1]

    def at(self, ratio: float) -> Floats:
        """Vectors for ordinary least squares."""
        return np.hstack([self.within, self.between / np.repeat(np.sqrt(1 + ratio * self.sizes), self.counts)])

    @cached_property
    def _products(self) -> tuple[Floats, Floats | None]:
        """Within groups, and between those of each size if there is room."""
        between, by_size = self.between, None
        if between.size * len(between) <= _MOST_CELLS:
            outer = (between[:, None] * between).reshape(len(between) ** 2, -1)
            by_size = np.add.reduceat(outer, np.cumsum(self.counts) - self.counts, axis=1).T
        return self.within @ self.within.T, by_size

    def factors(self, ratios: Floats) -> tuple[Floats, Floats]:
        """For each ratio, the Cholesky factor of the cross-products, and ln det of the rows' covariance."""
        (within, by_size), inflations = self._products, 1 + ratios[:, None] * self.sizes
        if by_size is None:
            products = np.array([self.between / np.repeat(row, self.counts) @ self.between.T for row in inflations])
        else:
            products = (1 / inflations @ by_size).reshape(len(ratios), *within.shape)
        products += within
        diagonals = products.reshape(len(ratios), -1)[:, :: len(within) + 1]
        diagonals += 1e-14 * diagonals + RESIDUAL_FLOOR  # An exact fit must not lose its last pivot to rounding.
        return np.linalg.cholesky(products), np.log(inflations) @ self.counts


def dips(values: Floats) -> Integers:
    """The places of the local minima, the ends included."""
    falls = np.concatenate([[True], values[1:] < values[:-1], [False]])
    return np.flatnonzero(falls[:-1] & ~falls[1:])


def coefficients_of(factor: Floats) -> Floats:
    return np.linalg.solve(factor[:-1, :-1].T, factor[-1, :-1]).astype(np.float64)
