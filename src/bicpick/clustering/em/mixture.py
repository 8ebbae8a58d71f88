"""`Mixture`: a kind of component, and a way of sharing the rows among the clusters. `EmRun` fits one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components.base import Component
from bicpick.clustering.components.packing import moments_of_memberships
from bicpick.clustering.em import iteration
from bicpick.clustering.em.e_step import LEAST_NOISE_WEIGHT
from bicpick.clustering.em.iteration import Stopping
from bicpick.clustering.sample import Floats, Labels, Sample
from bicpick.runtime.workers import block_slices

NO_NOISE = -math.inf
WORTHWHILE = 0.3  # A smaller gain in log-likelihood is the same optimum again.
_BLOCK_ROWS = 4_096
_STEPS_PER_CYCLE = 100  # With its leap, a cycle gains less than this many plain steps.


class Summary(NamedTuple):
    """What a pass finds. `log_certainty` is the sum over rows of ln(largest membership), for the ICL."""

    statistics: Floats
    log_likelihood: float
    log_certainty: float

    def merged(self, other: "Summary") -> "Summary":
        return Summary(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[operator]


@dataclass(frozen=True, eq=False)
class Solution:
    """Parameters that are not degenerate. `gain` is what the last cycle added to their log-likelihood.

    Of `n_starts` tried for this count and family, `n_reached` ended at this optimum.
    """

    parameters: Floats
    log_likelihood: float
    log_certainty: float
    gain: float
    n_starts: int = 0
    n_reached: int = 0

    def counting(self, ends: Floats, tolerance: float, earlier: "Solution | None" = None) -> "Solution":
        """With the starts behind `earlier`, on the same rows, and new ones that ended at these log-likelihoods."""
        level, margin = self.log_likelihood, max(WORTHWHILE, tolerance)
        n_starts, n_reached = len(ends), sum(abs(end - level) <= margin for end in ends.tolist())
        if earlier is not None:
            n_starts += earlier.n_starts
            n_reached += earlier.n_reached if level - earlier.log_likelihood <= margin else 0
        return Solution(self.parameters, level, self.log_certainty, self.gain, n_starts, n_reached)

    def continuing(self, earlier: "Solution") -> "Solution":
        """With the starts of the fit that it was run on from, since that is no new start."""
        return replace(self, n_starts=earlier.n_starts, n_reached=earlier.n_reached)


def proportions(parameters: Floats) -> Floats:
    """A view of the mixing proportions."""
    return parameters.reshape(len(parameters), -1)[:, -1]


@dataclass(frozen=True, eq=False)
class Mixture:
    """With `is_hard`, each row belongs wholly to one cluster, and the likelihood is the classification likelihood.

    That cluster is its most probable, or the one that `partition` gives it. What the proportions lack of 1
    belongs to a uniform noise component, if `log_noise_density` is finite.
    """

    component: Component
    is_hard: bool = False
    log_noise_density: float = NO_NOISE
    partition: Callable[[Floats], Labels] | None = None
    least_gain: float = 1e-7  # Per cycle, at which EM has converged.

    def parameter_counts(self, n_clusters: int) -> dict[str, int]:
        noise = {} if self.log_noise_density == NO_NOISE else {"noise": 2}
        return {"proportions": n_clusters - 1, **self.component.parameter_counts(n_clusters), **noise}

    def log_joint(self, parameters: Floats, values: Floats) -> Iterator[tuple[slice, Floats]]:
        """For each block of rows, ln(proportion x density), with a line per cluster and a last one for the noise."""
        weights = proportions(parameters)
        noise = self.log_noise_density + math.log(max(1 - weights.sum(), LEAST_NOISE_WEIGHT))
        for block in block_slices(len(values), _BLOCK_ROWS):
            with np.errstate(all="ignore"):
                joint = self.component.log_density(parameters, values[block]) + np.log(weights)[:, None]
            yield block, np.vstack([joint, np.full(joint.shape[1], noise)])

    def classify(self, parameters: Floats, values: Floats) -> tuple[Labels, Floats]:
        """Each row's most probable cluster, noise aside, and a number that is higher the worse that fits the row."""
        joint = np.hstack([joint[:-1] for _, joint in self.log_joint(parameters, values)])
        return joint.argmax(axis=0).astype(np.int32), -joint.max(axis=0)

    @np.errstate(all="ignore")
    def summarise(self, parameters: Floats, sample: Sample) -> Summary:
        """The E-step. Its log-likelihood is NaN if the parameters describe no distribution."""
        memberships, densities = self._memberships(parameters, sample.values)
        statistics = self.component.statistics(parameters, sample.values, memberships[:-1] * sample.frequencies)
        return Summary(statistics, *(np.array([densities, np.log(memberships.max(axis=0))]) @ sample.frequencies))

    def mixture_log_likelihood(self, parameters: Floats, sample: Sample) -> float:
        """With each row shared among the clusters, whatever `is_hard` says."""
        total = 0.0
        for block, joint in self.log_joint(parameters, sample.values):
            peaks = joint.max(axis=0)
            total += sample.frequencies[block] @ (peaks + np.log(np.exp(np.maximum(joint - peaks, -50)).sum(axis=0)))
        return float(total)

    def moments(self, parameters: Floats, sample: Sample) -> Floats:
        """The clusters' own means and covariances, whatever the component: what merges and splits work on."""
        return moments_of_memberships(sample, self._memberships(parameters, sample.values)[0][:-1])

    def as_start(self, parameters: Floats, sample: Sample) -> Any:
        """A start for this family or another. By default, Gaussians that lie where the clusters do."""
        return self.moments(parameters, sample)

    def units(self, parameters: Floats) -> Floats:
        """For one cluster, factors that make its parameters comparable in size. Hard assignments take no leaps."""
        return np.empty(0) if self.is_hard else 1 / (np.abs(parameters).max(axis=0).ravel() + 1e-300)

    def best_run(
        self,
        starts: Sequence[Floats],
        sample: Sample,
        stopping: Stopping,
        cutoff: float,
        stop: NDArray[np.int64],
        ends: Floats | None = None,
    ) -> Solution | None:
        """The best solution above `cutoff` that EM reaches from any of these Gaussian moments.

        `ends` is filled with the log-likelihood at which each run was left, or NaN if it collapsed. The
        partition just before a collapse counts only if there is no cutoff, and every run collapses.
        """
        best, ends = None, np.empty(len(starts)) if ends is None else ends
        for number, start in enumerate(starts):
            run = EmRun(self, self.component.start(start, sample), sample.n_obs)
            while not (run.is_done(stopping, cutoff) or stop[0]):
                run.advance(run.request()(sample))
            found = run.solution
            ends[number] = math.nan if found is None or run.has_collapsed else found.log_likelihood
            if found and ends[number] > cutoff:
                best, cutoff = found, found.log_likelihood + stopping.tolerance
            elif found and cutoff == -math.inf and (best is None or found.log_likelihood > best.log_likelihood):
                best = found
        return best and best.counting(ends, stopping.tolerance)

    def _memberships(self, parameters: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Shape (clusters + 1, rows), and each row's log-likelihood."""
        joint = np.hstack([joint for _, joint in self.log_joint(parameters, values)])
        if self.is_hard:
            labels = joint.argmax(axis=0) if self.partition is None else self.partition(values)
            return (np.arange(len(joint))[:, None] == labels) * 1.0, joint[labels, np.arange(len(values))]
        densities = np.logaddexp.reduce(joint, axis=0)
        return np.exp(joint - densities), densities


class EmRun:
    """EM from one start, a pass at a time. `solution` is None before the first pass, and after a collapse.

    A partition that is about to collapse is still a partition, so classification EM ends on it instead.
    """

    def __init__(self, mixture: Mixture, start: Floats, n_obs: int) -> None:
        self.mixture, self._shape, self._n_obs = mixture, start.shape, n_obs
        self._iteration, self._units = iteration.begun(start.ravel()), mixture.units(start)
        self.solution: Solution | None = None
        self.has_collapsed = False

    def request(self) -> Callable[[Sample], Summary]:
        return partial(self.mixture.summarise, self._due)

    def advance(self, summary: Summary) -> None:
        mixture, due, (mixtures, state) = self.mixture, self._due, self._iteration
        with np.errstate(all="ignore"):
            following = mixture.component.maximise(summary.statistics, due)
        proportions(following)[:] /= self._n_obs
        if mixture.is_hard and mixture.component.is_degenerate(following, self._n_obs):
            self.has_collapsed = True
            return
        if state[iteration.PHASE] == iteration.SECOND and self.solution is not None:
            # Passes over many rows are dear, and one step already bounds what the whole cycle can gain.
            step = summary.log_likelihood - self.solution.log_likelihood
            self.solution = replace(self.solution, gain=min(self.solution.gain, _STEPS_PER_CYCLE * step))
        event = iteration.advance(self._iteration, following.ravel(), *summary[1:], self._units)
        is_due_a_check = event and state[iteration.CYCLES] and not mixture.is_hard
        if event < 0 or (is_due_a_check and mixture.component.is_degenerate(due, self._n_obs)):
            self.solution, self.has_collapsed = None, True
        elif event:
            accepted = mixtures[iteration.ACCEPTED].reshape(self._shape).copy()
            self.solution = Solution(accepted, *state[iteration.LOG_LIKELIHOOD :].tolist())

    def is_done(self, stopping: Stopping, cutoff: float = -math.inf) -> bool:
        if self.has_collapsed or self.solution is None:
            return self.has_collapsed
        state = self._iteration.state.copy()
        state[iteration.GAIN] = self.solution.gain
        return iteration.has_ended(state, stopping, cutoff)

    @property
    def _due(self) -> Floats:
        mixtures, state = self._iteration
        return mixtures[int(state[iteration.PHASE])].reshape(self._shape).copy()
