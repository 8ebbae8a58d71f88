"""The fast path: mixtures of Gaussians or Student t's, with each pass fused and the whole loop compiled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components import collapse, m_step
from bicpick.clustering.components.collapse import has_collapsed
from bicpick.clustering.components.gaussian import FIRST_INNER_STEPS, Constraints, Gaussian
from bicpick.clustering.components.m_step import NOTHING, constrained, moments
from bicpick.clustering.components.packing import packed
from bicpick.clustering.em import e_step, iteration
from bicpick.clustering.em.classification import MOST_DISTANCES, best_partition
from bicpick.clustering.em.e_step import classify, hard_pass, soft_pass
from bicpick.clustering.em.iteration import CYCLES, GAIN, LOG_LIKELIHOOD, PHASE, Stopping, advance, begun, has_ended
from bicpick.clustering.em.mixture import Mixture, Solution, Summary
from bicpick.clustering.sample import MOST_FULL_COLUMNS, Floats, Labels, Sample
from bicpick.numerics import matrices
from bicpick.runtime.jit import kernel


@dataclass(frozen=True, eq=False, kw_only=True)
class FusedMixture(Mixture):
    """`scales` are the columns' standard deviations."""

    component: Gaussian
    scales: Floats

    def classify(self, parameters: Floats, values: Floats) -> tuple[Labels, Floats]:
        return most_probable(parameters, values, self.component.rounding)

    def summarise(self, parameters: Floats, sample: Sample, *, in_full: bool = False) -> Summary:
        """`in_full` sums cross-products even if the family has no use for them."""
        d = len(self.scales)
        n_lines = d + 2 if in_full and d <= MOST_FULL_COLUMNS else parameters.shape[1] + 1
        sums = np.zeros((len(parameters), n_lines, d + 1))
        # Arrays reach Dask's workers writable or not, and each variation would compile again.
        common = sample.values, sample.frequencies, np.array(parameters), np.array(self.component.rounding)
        if self.is_hard:
            return Summary(sums, hard_pass(*common, self._given_labels(sample), sums), 0.0)
        return Summary(sums, *soft_pass(*common, self.log_noise_density, sums, np.zeros(1, np.int64)))

    def moments(self, parameters: Floats, sample: Sample) -> Floats:
        return self.moments_from(self.summarise(parameters, sample, in_full=True), parameters, sample.n_obs)

    def moments_from(self, summary: Summary, parameters: Floats, n_obs: int) -> Floats:
        found = moments(np.array(summary.statistics), parameters, self.component.rounding, NOTHING)
        found[:, -1, -1] /= n_obs
        return found

    def as_start(self, parameters: Floats, sample: Sample) -> Floats:
        return parameters

    def units(self, parameters: Floats) -> Floats:
        return self._units

    def best_run(
        self,
        starts: Sequence[Floats],
        sample: Sample,
        stopping: Stopping,
        cutoff: float,
        stop: NDArray[np.int64],
        ends: Floats | None = None,
    ) -> Solution | None:
        if self.is_hard and (self.partition is not None or len(sample) * len(starts[0]) > MOST_DISTANCES):
            return super().best_run(starts, sample, stopping, cutoff, stop, ends)
        part, ends = self.component, np.empty(len(starts)) if ends is None else ends
        alike = groupby(starts, lambda start: start.shape)
        stacked = np.concatenate([part.in_own_layout(np.array(list(group))) for _, group in alike])
        common = (
            sample.values,
            sample.frequencies,
            sample.n_obs,
            part.constraints,
            stopping,
            stacked,
            cutoff,
            stop,
            ends,
        )
        found = Solution(*(best_partition(*common) if self.is_hard else _best_mixture(*common, *self._soft_settings)))
        return None if math.isnan(found.log_likelihood) else found.counting(ends, stopping.tolerance)

    @property
    def _soft_settings(self) -> tuple[float, Floats]:
        return self.log_noise_density, self._units

    @cached_property
    def _units(self) -> Floats:
        if self.is_hard:
            return np.empty(0)
        inverse = 1 / self.scales
        products = np.outer(inverse, inverse) if self.component.is_full else np.square(inverse)[None]
        units = packed(np.ones(1), inverse[None], products[None])
        units[0, 0, -1] = 1
        return units.ravel()

    def _given_labels(self, sample: Sample) -> Labels:
        return np.empty(0, np.int32) if self.partition is None else self.partition(sample.values)


def most_probable(gaussians: Floats, values: Floats, rounding: Floats) -> tuple[Labels, Floats]:
    """Each row's most probable cluster, and its squared Mahalanobis distance from it."""
    labels, distances = np.zeros(len(values), np.int32), np.full(len(values), np.nan)
    rows = np.require(values, np.float64, ["C", "W"])
    classify(rows, np.array(gaussians), np.array(rounding), False, labels, distances, np.empty(len(gaussians)))
    return labels, distances


@kernel(calls=(collapse, e_step, iteration, m_step, matrices))
def _best_mixture(
    values: Floats,
    frequencies: Floats,
    n_obs: int,
    constraints: Constraints,
    stopping: Stopping,
    starts: Floats,
    cutoff: float,
    stop: NDArray[np.int64],
    ends: Floats,
    log_noise: float,
    units: Floats,
) -> tuple[Floats, float, float, float]:
    """`Mixture.best_run` with `EmRun`, compiled. The log-likelihood is NaN if no run got past the cutoff."""
    shape, (frame, shared, least_rows, floor, rounding) = starts[0].shape, constraints
    best, volumes = (starts[0], math.nan, math.nan, math.nan), np.empty(shape[0])
    for number in range(len(starts)):
        first = constrained(frame, shared, starts[number], starts[number], FIRST_INNER_STEPS)
        run = begun(first.reshape(first.size))
        mixtures, state = run
        event = 0
        while not stop[0] and (event == 0 or (event > 0 and not has_ended(state, stopping, cutoff))):
            due, sums = mixtures[int(state[PHASE])].reshape(shape), np.zeros((shape[0], shape[1] + 1, shape[2]))
            log_likelihood, log_certainty = soft_pass(values, frequencies, due, rounding, log_noise, sums, stop)
            following = constrained(frame, shared, moments(sums, due, rounding, shared), due, 1)
            for c in range(len(following)):
                following[c, -1, -1], volumes[c] = following[c, -1, -1] / n_obs, math.nan
            event = advance(run, following.reshape(following.size), log_likelihood, log_certainty, units)
            if event > 0 and state[CYCLES]:
                event = -1 if has_collapsed(due, n_obs, least_rows, floor, frame, shared, volumes) else 1
        ends[number] = state[LOG_LIKELIHOOD] if event >= 0 else math.nan
        if event >= 0 and state[LOG_LIKELIHOOD] > cutoff:
            accepted = mixtures[iteration.ACCEPTED].reshape(shape).copy()
            best = (accepted, state[LOG_LIKELIHOOD], state[iteration.LOG_CERTAINTY], state[GAIN])
            cutoff = state[LOG_LIKELIHOOD] + stopping.tolerance
    return best
