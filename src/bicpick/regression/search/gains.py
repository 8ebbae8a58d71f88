"""Roughly how much the score improves if a term is added to a model, dropped, or swapped for a member.

The gains are exact in the residual sum of squares of the working model, except that a swap of wider terms goes by
their single columns.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgeqrf, dorgqr, dtrtri

from bicpick.regression.gram_schmidt import ALIASED
from bicpick.regression.model_space import Floats, Integers, Masks, Space
from bicpick.regression.search.problem import Problem

_CANCELLED = 1e-6  # If no more than this share of a squared length is left, subtraction has lost too many digits.


def move_gains(problem: Problem, mask: Masks) -> tuple[Floats, Floats, Floats]:
    """Those of additions and of removals by term, and those of swaps as members by terms."""
    projection = Projection.of(problem, mask)
    return projection.additions(), *projection.removals_and_swaps()


@dataclass(frozen=True, eq=False)
class Projection:
    """The working model's `vectors`, response last, split into a part within a model and a remainder.

    `along` has their coordinates in the model's `basis`, a row for each vector of that. `inverse` takes the model's
    columns to the basis. The columns' remainders have the squared `lengths`, and `overlaps` with the `residual`.
    `unit` turns a sum of squares into -2 ln L.
    """

    space: Space
    mask: Masks
    vectors: Floats
    basis: Floats
    inverse: Floats
    along: Floats
    residual: Floats
    lengths: Floats
    overlaps: Floats
    unit: float

    @classmethod
    def of(cls, problem: Problem, mask: Masks) -> "Projection":
        chosen = problem.space.columns(mask)
        vectors, n_obs = problem.fitter.working_model(chosen)
        basis, inverse = _qr(vectors[:-1][chosen])
        residual = vectors[-1] - (basis @ vectors[-1]) @ basis
        residual -= (basis @ residual) @ basis
        known, rss, [columns] = problem.fitter.cross_products, residual @ residual, chosen.nonzero()
        squares = np.einsum("ij,ij->i", vectors, vectors) if known is None else known.squares
        inflation = squares[columns[: len(inverse)]] @ np.einsum("ij,ij->i", inverse, inverse)
        if known is not None and inflation * _CANCELLED < 1 and rss > _CANCELLED * squares[-1]:
            products = known.of([*columns[: len(inverse)].tolist(), len(vectors) - 1])
            along = inverse.T @ products[:-1]
            overlaps = (products[-1] - along[:, -1] @ along)[:-1]
        else:
            products = np.vstack([basis, residual]) @ vectors.T
            along, overlaps = products[:-1], products[-1, :-1]
        lengths = (squares - np.einsum("ij,ij->j", along, along))[:-1]
        lengths[columns] = np.inf  # The model's own columns add nothing.
        if (cancelled := (lengths <= _CANCELLED * squares[:-1]).nonzero()[0]).size:
            rest = vectors[cancelled] - along[:, cancelled].T @ basis
            lengths[cancelled], overlaps[cancelled] = np.einsum("ij,ij->i", rest, rest), rest @ residual
        unit = n_obs / rss if n_obs else 1.0
        return cls(problem.space, mask, vectors, basis, inverse, along, residual, lengths + ALIASED**2, overlaps, unit)

    def additions(self) -> Floats:
        space = self.space
        gains = space.by_term(self.overlaps**2 / self.lengths)
        if (wide := space.wide_terms[~self.mask[space.wide_terms]]).size:
            widths = space.widths[wide]
            firsts = np.cumsum(widths) - widths
            columns = np.arange(widths.sum()) + np.repeat(space.rules.starts[wide] - firsts, widths)
            rest = self.vectors[columns] - self.along[:, columns].T @ self.basis
            gains[wide] = _explained(rest, self.residual, firsts, widths)
        return self.unit * gains - space.term_penalties

    def removals_and_swaps(self) -> tuple[Floats, Floats]:
        space, mask, penalties = self.space, self.mask, self.space.term_penalties
        removals, widths = np.zeros(space.n_terms), space.widths[mask]
        if not len(widths):
            return removals, np.empty((0, space.n_terms))
        duals = self.inverse[space.rules.starts[0] :]  # Row i is the direction that the model loses with its column i.
        duals = duals / np.sqrt(np.einsum("ij,ij->i", duals, duals))[:, None]
        firsts = np.cumsum(widths) - widths
        removals[mask] = penalties[mask] - self.unit * _explained(duals, self.along[:, -1], firsts, widths)

        # Each pass over the members' columns by all columns counts, so they are few and in place.
        lost = duals @ self.along[:, :-1]
        regained = lost * (duals @ self.along[:, -1:])
        regained += self.overlaps
        regained *= regained
        lost *= lost
        lost += self.lengths
        regained /= lost
        swaps = np.ascontiguousarray(space.by_term(regained))
        swaps = np.maximum.reduceat(swaps, firsts) if len(swaps) > len(firsts) else swaps
        swaps *= self.unit
        swaps += removals[mask, None]
        swaps -= penalties
        return removals, swaps


def _qr(vectors: Floats) -> tuple[Floats, Floats]:
    """Orthonormal rows for the span of these, and the inverse of the triangular factor, with a floor on its pivots."""
    if not (rank := min(vectors.shape)):
        return vectors, np.empty((0, 0))
    packed, scales, *_ = dgeqrf(vectors.T, 64 * len(vectors))
    triangle, pivots = np.triu(packed[:rank, :rank]), packed.diagonal()
    triangle.flat[:: rank + 1] = np.copysign(np.maximum(np.abs(pivots), ALIASED), pivots)
    return dorgqr(packed[:, :rank], scales, 64 * rank)[0].T, dtrtri(triangle)[0]


def _explained(vectors: Floats, target: Floats, firsts: Integers, widths: Integers) -> Floats:
    """The squared length of the target's projection on each run of vectors. Runs of one width go together."""
    found = (vectors[firsts] @ target) ** 2  # Right for a single vector of length 1.
    for width in set(widths.tolist()) - {1}:
        runs = vectors[firsts[widths == width, None] + np.arange(width)]
        overlaps, products = (runs @ target)[..., None], runs @ runs.transpose(0, 2, 1)
        ridge = (1e-12 * np.trace(products, axis1=1, axis2=2) + ALIASED**2)[:, None, None] * np.eye(width)
        found[widths == width] = (overlaps * np.linalg.solve(products + ridge, overlaps)).sum(axis=(1, 2))
    return found
