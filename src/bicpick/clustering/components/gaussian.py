"""Gaussian and Student t components in the covariance families of `families`."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bicpick.clustering.components import m_step
from bicpick.clustering.components.base import Component
from bicpick.clustering.components.collapse import has_collapsed
from bicpick.clustering.components.m_step import M_STEPS, OWN_AXES, in_given_axes, in_turned_axes, t_constant
from bicpick.clustering.components.packing import degrees_of_freedom, unpacked, with_layout
from bicpick.clustering.families import TAILS, letters
from bicpick.clustering.sample import Floats, Labels, Sample
from bicpick.numerics import matrices
from bicpick.numerics.matrices import cholesky, whitener
from bicpick.runtime.jit import kernel

LEAST_TAILED_SIZE = 4  # Heavy tails are there to take outliers in, so those get no clusters of their own.
FIRST_INNER_STEPS = 5  # Later M-steps take one, which reaches the same optima and sooner.
_FIRST_DF = 10.0


class Constraints(NamedTuple):
    """A family as the kernels take it."""

    frame: int
    shared: int
    least_rows: int
    floor: Floats
    rounding: Floats


@dataclass(frozen=True, eq=False)
class Gaussian(Component):
    """The parameters are laid out as `packing` describes. A Student t's covariance is its scale matrix.

    `floor` is that of `variance_floor`, or only its last row. `rounding` is the variance
    with which each column's values are taken as spread around what was recorded. `is_partition` says that
    each row will be put wholly in one cluster, which makes a small cluster tighter by design.
    """

    code: str
    floor: Floats
    rounding: Floats
    is_partition: bool = False
    least_tailed_size: int = LEAST_TAILED_SIZE

    @cached_property
    def has_tails(self) -> bool:
        return self.code.endswith(TAILS)

    @cached_property
    def is_full(self) -> bool:
        """Whether there are covariances between the columns."""
        return letters(self.code)[2] != "I"

    @cached_property
    def constraints(self) -> Constraints:
        least = np.atleast_2d(self.floor)[-1]
        matrix = least if not self.is_full else np.diag(least) if self.floor.ndim == 1 else self.floor[:-1]
        return Constraints(*M_STEPS[letters(self.code)], self._least_rows, np.vstack([matrix, least]), self.rounding)

    @property
    def _least_rows(self) -> int:
        """The fewest rows that determine what a cluster does not share. Some pair of rows is close by chance."""
        code, dimension = letters(self.code), len(self.rounding) if self.is_full else 1
        if "V" not in code[:2]:
            return self.least_tailed_size if self.has_tails else 1
        if self.is_partition:
            return 2 * dimension + 3
        return max(dimension + 1 if code[1:] == "VV" else 0, LEAST_TAILED_SIZE if self.has_tails else 3)

    def rows_needed(self, n_clusters: int) -> int:
        """With fewer, a shared covariance collapses onto the closest pairs, or onto rows that line up by chance."""
        d = len(self.rounding) if self.is_full else 1
        if n_clusters == 1:
            return d + 1 + 3 * (self.is_partition and self.is_full)
        own = n_clusters * max(self._least_rows, d + 1 if letters(self.code)[2] == "V" else 0)
        if self.is_partition:
            return max(own, n_clusters + max(n_clusters, 2 * d))
        return max(own, 5 * n_clusters + d if self.is_full else 3 * n_clusters)

    def parameter_counts(self, n_clusters: int) -> dict[str, int]:
        d, copies = len(self.rounding), {"I": 0, "E": 1, "V": n_clusters}
        volume, shape, orientation = (copies[letter] for letter in letters(self.code))
        counts = {"means": n_clusters * d, "covariances": volume + shape * (d - 1) + orientation * d * (d - 1) // 2}
        return {**counts, "tail weight": 1} if self.has_tails else counts

    def is_nested_in(self, other: Component) -> bool:
        if not isinstance(other, Gaussian) or other.code == self.code or self.has_tails > other.has_tails:
            return False
        pairs = zip(letters(self.code), letters(other.code), strict=True)
        return all("IEV".index(own) <= "IEV".index(theirs) for own, theirs in pairs)

    def start(self, moments: Floats, sample: Sample | None = None) -> Floats:
        own = self.in_own_layout(moments)
        return self._constrained(own, own, FIRST_INNER_STEPS)

    def in_own_layout(self, gaussians: Floats) -> Floats:
        """A copy with this family's kind of covariances and of tails."""
        own = np.array(with_layout(gaussians, self.is_full))
        own[..., 0, -1] = np.where(own[..., 0, -1] > 0, own[..., 0, -1], 1 / _FIRST_DF) if self.has_tails else 0
        return own

    def log_density(self, parameters: Floats, values: Floats) -> Floats:
        (distances, log_dets), d = self._distances(parameters, values), values.shape[1]
        if (df := degrees_of_freedom(parameters)) is None:
            return -(distances + log_dets[:, None] + d * math.log(2 * math.pi)) / 2
        return t_constant(df, d) - log_dets[:, None] / 2 - (df + d) / 2 * np.log1p(distances / df)

    def statistics(self, parameters: Floats, values: Floats, memberships: Floats) -> Floats:
        """The layout of the parameters and one more row. With g = row - mean, z the membership and u a t's weight:

        the sums of z u g g' (the lower triangle) where the covariance is, of z u g where the mean is, of z u where
        the proportion is, and of z where the tails are; and in the last row, of z ln(1 + distance / df) and of z u^2.
        """
        d, tail = values.shape[1], parameters[0, 0, -1]
        stretches = 1 + tail * self._distances(parameters, values)[0]
        pulls = (1 + tail * d) / stretches
        sums = np.zeros((len(parameters), parameters.shape[1] + 1, d + 1))
        for own, mean, weights in zip(sums, unpacked(parameters)[1], memberships * pulls, strict=True):
            gaps = values - mean
            own[:-2, :d] = np.tril(gaps.T * weights @ gaps) if self.is_full else weights @ gaps**2
            own[-2] = *(weights @ gaps), weights.sum()
        sums[:, 0, d] = memberships.sum(axis=1)
        if tail:
            sums[:, -1, :2] = np.sum(memberships * [np.log(stretches), pulls**2], axis=2).T
        return sums

    def maximise(self, statistics: Floats, parameters: Floats) -> Floats:
        found = m_step.moments(np.array(statistics), parameters, self.rounding, self.constraints.shared)
        return self._constrained(found, parameters, 1)

    def is_degenerate(self, parameters: Floats, n_obs: int) -> bool:
        frame, shared, least_rows, floor, _ = self.constraints
        return has_collapsed(parameters, n_obs, least_rows, floor, frame, shared, np.full(len(parameters), np.nan))

    def sample(self, parameters: Floats, labels: Labels, random: np.random.Generator) -> Floats:
        _, means, covariances = unpacked(with_layout(parameters, True))
        rows = random.standard_normal((len(labels), means.shape[1]))
        if df := degrees_of_freedom(parameters):
            rows /= np.sqrt(random.chisquare(df, (len(labels), 1)) / df)
        for cluster, (mean, root) in enumerate(zip(means, np.linalg.cholesky(covariances), strict=True)):
            rows[labels == cluster] = mean + rows[labels == cluster] @ root.T
        return rows

    def partition_log_likelihood(self, moments: Floats, n_obs: int) -> float:
        """The Gaussian classification log-likelihood of clusters with these moments; NaN if it is degenerate."""
        parameters = self.start(moments)
        return math.nan if self.is_degenerate(parameters, n_obs) else n_obs * _mean_log_likelihood(parameters)

    def _constrained(self, moments: Floats, previous: Floats, most_steps: int) -> Floats:
        """As `m_step.constrained`, but compiling only what this kind of family needs."""
        frame, shared = self.constraints[:2]
        if frame >= OWN_AXES:
            return in_turned_axes(frame, shared, moments, previous, most_steps)
        return in_given_axes(frame, shared, moments, previous, None if self.is_partition else most_steps)

    def _distances(self, parameters: Floats, values: Floats) -> tuple[Floats, Floats]:
        """The squared Mahalanobis distances, with shape (clusters, rows), and the log-determinants."""
        parameters = np.array(parameters)
        _, means, covariances = unpacked(parameters)
        distances, log_dets = np.empty((len(means), len(values))), np.empty(len(means))
        for c, mean in enumerate(means):
            inverse = np.zeros(covariances.shape[1:])
            log_dets[c] = whitener(parameters[c], inverse, len(mean))
            standard = (values - mean) @ inverse.T if self.is_full else (values - mean) * inverse
            distances[c] = np.einsum("ij,ij->i", standard, standard) + np.sum(inverse**2 * self.rounding)
        return distances, log_dets


@kernel(calls=(matrices,))
def _mean_log_likelihood(gaussians: Floats) -> float:
    d, total = gaussians.shape[2] - 1, 0.0
    factor = np.empty((gaussians.shape[1] - 1, d))
    for c in range(len(gaussians)):
        weight = gaussians[c, -1, d]
        total += weight * (math.log(weight) - (cholesky(gaussians[c], factor, d) + d * math.log(2 * math.pi) + d) / 2)
    return total
