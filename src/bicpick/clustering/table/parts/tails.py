"""From squared distances to Gaussian or Student t densities, for rows with any number of observed measurements."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, gammaln, zeta

from bicpick.clustering.components.m_step import LEAST_DF, MOST_DF
from bicpick.clustering.sample import Floats

FIRST_TAIL = 0.1  # One over the degrees of freedom.


class Dimensions:
    """How many measurements each row has: `distinct[places]`."""

    def __init__(self, is_observed: NDArray[np.bool_]) -> None:
        self.per_row = is_observed.sum(axis=1, dtype=np.float64)
        self.distinct, self.places = np.unique(self.per_row, return_inverse=True)


class Tails:
    """`tail` is one over the degrees of freedom, and 0 for a Gaussian. `distances` has shape (components, rows)."""

    def __init__(self, tail: float, distances: Floats, dimensions: Dimensions) -> None:
        self._df, self._distances, self._dimensions = 1 / tail if tail else 0.0, distances, dimensions
        if self._df:
            self._stretches = distances * tail + 1
            self._logs = np.log(self._stretches)

    def log_density(self, log_dets: Floats) -> Floats:
        df, d, distinct = self._df, self._dimensions.per_row, self._dimensions.distinct
        if not df:
            return (self._distances + log_dets + d * math.log(2 * math.pi)) * -0.5
        constants = gammaln((df + distinct) / 2) - gammaln(df / 2) - distinct / 2 * np.log(df * math.pi)
        return constants[self._dimensions.places] - 0.5 * ((df + d) * self._logs + log_dets)

    def weighted(self, memberships: Floats) -> tuple[Floats, Any]:
        """The memberships times each row's weight, and the likelihood's first two derivatives by df, doubled."""
        if not self._df:
            return memberships, (0.0, 0.0)
        df, (d, distinct) = self._df, (self._dimensions.per_row, self._dimensions.distinct)
        pulls, times = (1 + d / df) / self._stretches, np.bincount(self._dimensions.places, memberships.sum(axis=0))
        weights = memberships * pulls
        slope = times @ (digamma((df + distinct) / 2) - digamma(df / 2) + 1) - np.vdot(memberships, self._logs)
        bend = times @ ((zeta(2, (df + distinct) / 2) - zeta(2, df / 2)) / 2 + 1 / df)
        return weights, (slope - weights.sum(), bend + np.einsum("cr,cr->r", weights, pulls - 2) @ (1 / (df + d)))


def next_tail(tail: float, slope: float, bend: float) -> float:
    """A Newton step in ln(df), with the memberships held."""
    if not tail > 0:
        return tail
    step = slope / max(-bend / tail - slope, abs(slope), 1e-300)
    return 1 / min(max(math.exp(step) / tail, LEAST_DF), MOST_DF)
