"""An orthogonal basis for each subset of columns, so that units and collinearity cannot upset a solver."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrfp, dtrtrs

from bicpick.regression.design.aliasing import TermLayout, independent, scaled_columns
from bicpick.regression.design.matrix import Design
from bicpick.regression.fitters.glm import require_room
from bicpick.regression.gram_schmidt import ALIASED
from bicpick.regression.model_space import Floats, Integers, Masks
from bicpick.runtime.workers import block_slices


class Span(NamedTuple):
    """`transform` takes the standardised columns `kept` to the basis, whose coordinates are `directions`."""

    kept: Integers
    transform: Floats
    directions: Floats


@dataclass(frozen=True, eq=False)
class Whitening:
    """A standardised column is (column - mean) * unit. Like a vector of a basis, it has a mean square of 1.

    An intercept stays a column of ones, and is first in every basis. `coordinates` has a row for each column.
    """

    columns: Integers
    coordinates: Floats
    means: Floats
    units: Floats
    intercept: bool
    n_obs: float

    @classmethod
    def of(cls, factor: Floats, layout: TermLayout, intercept: bool, n_obs: float) -> "Whitening":
        """`factor` is triangular, with a last column for the response."""
        coordinates, scales = scaled_columns(factor[:, [*layout.columns, -1]], intercept)
        coordinates, scales, means = coordinates[:-1], scales[:-1], np.zeros(len(layout.columns))
        if intercept:
            means[1:], n_obs = factor[0, layout.columns[1:]] / factor[0, 0], factor[0, 0] ** 2
            coordinates[:, 0] = np.arange(len(means)) == 0
        return cls(layout.columns, coordinates, means, math.sqrt(n_obs) / scales, intercept, n_obs)

    def standardised(self, design: Design) -> Floats:
        """Columns by rows."""
        require_room(design.n_rows, len(self.columns))
        columns = np.empty((len(self.columns), design.n_rows))
        for rows in block_slices(design.n_rows):
            columns[:, rows] = self.standardise(design.matrix(rows))
        return columns

    def standardise(self, matrix: Floats) -> Floats:
        """`matrix` has every column of the design."""
        return (matrix[self.columns] - self.means[:, None]) * self.units[:, None]

    def span(self, chosen: Masks) -> Span:
        [kept] = chosen.nonzero()
        if not len(kept):
            return Span(kept, np.empty((0, 0)), self.coordinates[:0])
        vectors = self.coordinates[kept]
        triangle = dgeqrfp(vectors.T)[0][: len(kept)]  # With a positive diagonal.
        if len(triangle) < len(kept) or triangle.diagonal().min() <= ALIASED:
            found, directions = independent(self.coordinates, kept.tolist(), vectors[:0])
            return Span(
                np.array(found, dtype=np.int64),
                np.linalg.inv(self.coordinates[found] @ directions.T).astype(np.float64),
                directions,
            )
        transform = dtrtrs(triangle, np.eye(len(kept)))[0].T
        return Span(kept, transform, transform @ vectors)

    def to_data(self, span: Span) -> Floats:
        """The weights of the columns as given, a row for each, in the vectors of the basis."""
        weights = (span.transform * self.units[span.kept]).T
        if self.intercept:
            weights[0] -= self.means[span.kept] @ weights
        return weights
