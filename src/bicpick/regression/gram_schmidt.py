"""Kernels that fit one subset at a time by modified Gram-Schmidt.

`columns` has one row for each column of a design and the response last. Each is scaled so that
`ALIASED` is a sensible length below which nothing of it is left.
"""

import math
from typing import NamedTuple

import numpy as np

from bicpick.regression.model_space import Floats, Integers, Masks
from bicpick.runtime.jit import kernel

ALIASED = 1e-8


class GrowingBasis(NamedTuple):
    """Orthonormal `vectors`, the response's `effects` along them, and in row i the `residuals` after the first i."""

    vectors: Floats
    residuals: Floats
    effects: Floats

    @classmethod
    def of(cls, response: Floats, most: int) -> "GrowingBasis":
        residuals = np.empty((most + 1, len(response)))
        residuals[0] = response
        return cls(np.empty((most + 1, len(response))), residuals, np.empty(most + 1))


@kernel(reorder_sums=True, inline=True, borrows=True)
def product(first: Floats, row: int, second: Floats, other: int, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += first[row, i] * second[other, i]
    return total


@kernel(reorder_sums=True, borrows=True)
def append(columns: Floats, column: int, length: int, basis: GrowingBasis, rank: int, coordinates: Floats) -> int:
    """Add a column's first `length` entries to `rank` vectors, unless it is aliased. Returns the new rank.

    Leaves the column's `coordinates` in the new basis.
    """
    vectors, residuals, effects = basis
    for i in range(length):
        vectors[rank, i] = columns[column, i]
    for unit in range(rank):
        along = coordinates[unit] = product(vectors, rank, vectors, unit, length)
        for i in range(length):
            vectors[rank, i] -= along * vectors[unit, i]
    size = coordinates[rank] = math.sqrt(product(vectors, rank, vectors, rank, length))
    if not size > ALIASED:
        return rank
    for i in range(length):
        vectors[rank, i] *= 1 / size
    along = effects[rank] = product(residuals, rank, vectors, rank, length)
    for i in range(length):
        residuals[rank + 1, i] = residuals[rank, i] - along * vectors[rank, i]
    return rank + 1


def least_squares(columns: Floats, chosen: Masks) -> tuple[Floats, Integers, Floats, Floats]:
    """For each row of `chosen`: the residual sum of squares, the rank, the coefficients and their variances.

    The variances are per unit of error variance. An aliased column has 0 for both.
    """
    estimates = np.zeros((2, *chosen.shape))
    return *_fitted(columns, chosen, np.flatnonzero(chosen.any(axis=0)), estimates), estimates[0], estimates[1]


def residual_sums(columns: Floats, chosen: Masks) -> tuple[Floats, Integers]:
    """The first two of `least_squares`. Their columns may go in any order, so those that most models share go first."""
    used = np.flatnonzero(chosen.any(axis=0))
    return _fitted(columns, chosen, used[np.argsort(-chosen[:, used].sum(axis=0), kind="stable")], np.zeros((0, 0, 0)))


def _fitted(columns: Floats, chosen: Masks, order: Integers, estimates: Floats) -> tuple[Floats, Integers]:
    ordered = chosen.take(order, axis=1)
    most = int(ordered.sum(axis=1).max(initial=1))
    basis, inverse, used = (
        GrowingBasis.of(columns[-1], most),
        np.empty((most + 1, most + 1)),
        np.empty(most, dtype=np.int64),
    )
    rss, ranks = np.empty(len(chosen)), np.zeros(len(chosen), dtype=np.int64)
    _fit_subsets(columns, order, ordered, basis, inverse, used, rss, ranks, estimates)
    return rss, ranks


@kernel(reorder_sums=True, borrows=True)
def _fit_subsets(
    columns: Floats,
    order: Integers,
    chosen: Masks,
    basis: GrowingBasis,
    inverse: Floats,
    used: Integers,
    rss: Floats,
    ranks: Integers,
    estimates: Floats,
) -> None:
    """`chosen` is over the columns in `order`. Fills `rss`, `ranks` and, if it has room, `estimates`."""
    length, coordinates = columns.shape[1], inverse[-1]
    for model in range(len(chosen)):
        rank, is_shared = 0, model > 0
        for place in range(len(order)):
            is_shared = is_shared and chosen[model, place] == chosen[model - 1, place]
            if not chosen[model, place]:
                continue
            if is_shared:  # The basis of the previous model still holds this far.
                rank += rank < ranks[model - 1] and used[rank] == order[place]
            elif append(columns, order[place], length, basis, rank, coordinates) > rank:
                if len(estimates):
                    for i in range(rank):
                        inverse[rank, i] = 0.0
                    inverse[rank, rank] = 1 / coordinates[rank]
                    for unit in range(rank):
                        along = coordinates[unit] / coordinates[rank]
                        for i in range(unit + 1):
                            inverse[rank, i] -= along * inverse[unit, i]
                used[rank], rank = order[place], rank + 1
        rss[model], ranks[model] = product(basis.residuals, rank, basis.residuals, rank, length), rank
        for unit in range(rank if len(estimates) else 0):
            for i in range(unit + 1):
                estimates[0, model, used[i]] += basis.effects[unit] * inverse[unit, i]
                estimates[1, model, used[i]] += inverse[unit, i] * inverse[unit, i]
