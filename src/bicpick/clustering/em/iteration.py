"""The one EM loop, for any kind of component.

It never sees the rows: it names the mixture that is due to be summarised, and is told its likelihood and
the M-step from it. So a compiled loop can feed it in memory, and on Dask many runs can share each pass.
"""

import math
from typing import NamedTuple

import numpy as np

from bicpick.clustering.sample import Floats
from bicpick.runtime.jit import kernel

CURRENT, SECOND, LEAP, THIRD, ACCEPTED = range(5)
PHASE, _MIDWAY, _STRIDE, _LONGEST, _HAS_LEAPT, CYCLES, LOG_LIKELIHOOD, LOG_CERTAINTY, GAIN = range(9)


class Stopping(NamedTuple):
    """A run ends once a cycle gains less than `tolerance` in log-likelihood, or after `most_cycles`.

    It is abandoned if `patience` more cycles like the last would not lift it past the best so far.
    """

    tolerance: float
    patience: float
    most_cycles: int


class Iteration(NamedTuple):
    """EM in cycles of two steps and a leap that is kept only if it gains; classification EM in single steps.

    `mixtures[state[PHASE]]` is due: CURRENT, SECOND, then LEAP. THIRD is where a failed leap returns.
    `state[CYCLES:]` describes `mixtures[ACCEPTED]`, the end of the last cycle. Each mixture is flattened.
    """

    mixtures: Floats
    state: Floats


@kernel(inline=True, borrows=True)
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@kernel
def begun(start: Floats) -> Iteration:
    iteration = Iteration(np.empty((5, len(start))), np.zeros(9))
    _copy(start, iteration.mixtures[CURRENT])
    iteration.state[_LONGEST], iteration.state[CYCLES], iteration.state[LOG_LIKELIHOOD] = 3.0, -1, -math.inf
    return iteration


@kernel(apart=True, borrows=True)
def advance(iteration: Iteration, following: Floats, log_likelihood: float, log_certainty: float, units: Floats) -> int:
    """Take in the due mixture's likelihood and its M-step. Returns 1 at the end of a cycle, -1 on failure, else 0.

    `units` make the parameters comparable in size. With none, there are no leaps.
    """
    mixtures, state = iteration
    phase = int(state[PHASE])
    if state[_HAS_LEAPT] and (math.isnan(log_likelihood) if phase == LEAP else not log_likelihood >= state[_MIDWAY]):
        _copy(mixtures[THIRD], mixtures[CURRENT])
        state[PHASE], state[_LONGEST], state[_HAS_LEAPT] = CURRENT, max(1.5, state[_STRIDE] / 3), 0
        return 0
    if math.isnan(log_likelihood):
        return -1
    if phase == CURRENT:
        state[_LONGEST] *= 3 if state[_HAS_LEAPT] and state[_STRIDE] == state[_LONGEST] else 1
        state[CYCLES], state[GAIN], state[_HAS_LEAPT] = state[CYCLES] + 1, log_likelihood - state[LOG_LIKELIHOOD], 0
        state[LOG_LIKELIHOOD], state[LOG_CERTAINTY] = log_likelihood, log_certainty
        _copy(mixtures[CURRENT], mixtures[ACCEPTED])
    state[PHASE] = (phase + 1) % 3 if len(units) else CURRENT
    # A leap may leave the family; the step after it comes back.
    _copy(following, mixtures[THIRD if phase == SECOND else int(state[PHASE])])
    if phase == SECOND:
        state[_STRIDE] = _extrapolate(mixtures, units, state[_LONGEST])
        state[_MIDWAY], state[_HAS_LEAPT] = log_likelihood, 1
    return int(phase == CURRENT)


@kernel(paste=True)
def _extrapolate(mixtures: Floats, units: Floats, longest: float) -> float:
    """Leap to where three successive mixtures are heading (SQUAREM: Varadhan and Roland 2008). Returns the stride."""
    first, second, third, ahead = mixtures[CURRENT], mixtures[SECOND], mixtures[THIRD], mixtures[LEAP]
    speed = bend = 0.0
    for cluster in range(0, len(first), len(units)):
        for i in range(cluster, cluster + len(units)):
            speed += (units[i - cluster] * (second[i] - first[i])) ** 2
            bend += (units[i - cluster] * (third[i] - 2 * second[i] + first[i])) ** 2
    stride = max(1.0, min(longest, math.sqrt(speed / bend))) if bend > 0 else 1.0
    for i in range(len(first)):
        change = second[i] - first[i]
        ahead[i] = first[i] + stride * (2 * change + stride * (third[i] - second[i] - change))
    return stride


@kernel(inline=True, borrows=True)
def has_ended(state: Floats, stopping: Stopping, cutoff: float) -> bool:
    """At the end of a cycle: whether the run has converged, cannot reach `cutoff`, or has had its cycles."""
    is_behind = state[LOG_LIKELIHOOD] + stopping.patience * state[GAIN] < cutoff
    return state[GAIN] < stopping.tolerance or is_behind or state[CYCLES] >= stopping.most_cycles
