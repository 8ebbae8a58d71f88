"""The one EM loop, and the race between starts.

A run never sees the rows: it names the mixture whose sums it needs next, and advances when given them.
So one compiled loop can feed it in memory, and on Dask many runs can share each pass.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.mixture import collapse, e_step, m_steps
from bicpick.clustering.mixture.collapse import has_collapsed
from bicpick.clustering.mixture.components import Floats
from bicpick.clustering.mixture.e_step import moments, summarise
from bicpick.clustering.mixture.m_steps import COLUMN_AXES, maximise
from bicpick.numerics import matrices
from bicpick.runtime.jit import kernel

_CALLEES = (collapse, e_step, m_steps, matrices)
# One inner step of an M-step per pass reaches the same optima, and sooner. Numba would compile the
# M-steps once for each plain integer constant.
_FIRST_INNER_STEPS: Any = np.int64(5)
_INNER_STEPS: Any = np.int64(1)


class Rules(NamedTuple):
    """What a run needs to know of its family and its data. `floor` is the line of `collapse.py`."""

    frame: int
    shared: int
    rows_per_cluster: int
    log_noise_density: float
    scales: Floats
    floor: Floats


class Pace(NamedTuple):
    """A run ends once a cycle gains less than `tolerance` in log-likelihood, or after `most_cycles`.

    It is abandoned if `patience` more cycles like the last would not lift it past the best so far.
    """

    tolerance: float
    patience: float
    most_cycles: int


class Run(NamedTuple):
    """EM from one start, in cycles of two steps and a leap that is kept only if it gains.

    `mixtures[state[PHASE]]` is due to be summarised: CURRENT, SECOND, then LEAP. THIRD is where a failed leap returns.
    At the end of a cycle, `state[HEIGHT:]` describes `mixtures[CURRENT]`.
    """

    mixtures: Floats
    state: Floats


CURRENT, SECOND, LEAP, THIRD = range(4)
PHASE, _MIDWAY, _STRIDE, _LONGEST, _HAS_LEAPT, CYCLES, HEIGHT, CERTAINTY, GAIN = range(9)


@kernel(inline=True)
def _copy(source: Floats, target: Floats) -> None:
    for c in range(len(source)):
        for i in range(source.shape[1]):
            for j in range(source.shape[2]):
                target[c, i, j] = source[c, i, j]


@kernel(paste=True, calls=_CALLEES)
def begun(start: Floats, rules: Rules) -> Run:
    """A start is any set of moments, inside the family or not."""
    run = Run(np.empty((4, len(start), start.shape[1], start.shape[2])), np.zeros(9))
    _copy(maximise(rules.frame, rules.shared, start, start, _FIRST_INNER_STEPS), run.mixtures[CURRENT])
    run.state[_LONGEST], run.state[HEIGHT] = 3.0, -math.inf
    return run


@kernel(paste=True, calls=_CALLEES)
def advance(run: Run, sums: Floats, height: float, certainty: float, n_obs: int, rules: Rules) -> bool:
    """Take in what `summarise` found for the mixture that was due. False if the run has collapsed."""
    mixtures, state = run
    phase = int(state[PHASE])
    if state[_HAS_LEAPT] and (math.isnan(height) if phase == LEAP else not height >= state[_MIDWAY]):
        _copy(mixtures[THIRD], mixtures[CURRENT])
        state[PHASE], state[_LONGEST], state[_HAS_LEAPT] = CURRENT, max(1.5, state[_STRIDE] / 3), 0
        return True
    if math.isnan(height):
        return False
    due = mixtures[phase]
    following = maximise(rules.frame, rules.shared, moments(sums, due, n_obs), due, _INNER_STEPS)
    # A leap may leave the family; the step after it comes back.
    _copy(following, mixtures[SECOND if phase == CURRENT else THIRD if phase == SECOND else CURRENT])
    state[PHASE] = (phase + 1) % 3
    if phase == SECOND:
        state[_STRIDE] = _extrapolate(mixtures, rules.scales, state[_LONGEST])
        state[_MIDWAY], state[_HAS_LEAPT] = height, 1
    elif phase == CURRENT:
        state[_LONGEST] *= 3 if state[_HAS_LEAPT] and state[_STRIDE] == state[_LONGEST] else 1
        state[CYCLES] += state[HEIGHT] > -math.inf
        state[GAIN], state[HEIGHT], state[CERTAINTY], state[_HAS_LEAPT] = height - state[HEIGHT], height, certainty, 0
        return not (state[CYCLES] and has_collapsed(due, n_obs, rules.rows_per_cluster, rules.floor))
    return True


@kernel
def _extrapolate(mixtures: Floats, scales: Floats, longest: float) -> float:
    """Leap to where three successive mixtures are heading (SQUAREM: Varadhan and Roland 2008). Returns the stride."""
    first, second, third, ahead = mixtures[CURRENT], mixtures[SECOND], mixtures[THIRD], mixtures[LEAP]
    n_clusters, d = len(first), len(scales)
    speed = bend = 0.0
    for c in range(n_clusters):
        for i in range(d + 1):
            for j in range(i + 1):
                unit = 1 / ((scales[i] if i < d else 1.0) * (scales[j] if j < d else 1.0))
                speed += (unit * (second[c, i, j] - first[c, i, j])) ** 2
                bend += (unit * (third[c, i, j] - 2 * second[c, i, j] + first[c, i, j])) ** 2
    stride = max(1.0, min(longest, math.sqrt(speed / bend))) if bend > 0 else 1.0
    for c in range(n_clusters):
        for i in range(d + 1):
            for j in range(d + 1):
                change = second[c, i, j] - first[c, i, j]
                turn = third[c, i, j] - second[c, i, j] - change
                ahead[c, i, j] = first[c, i, j] + stride * (2 * change + stride * turn)
    return stride


@kernel(calls=_CALLEES)
def race(
    rows: Floats, starts: Floats, rules: Rules, pace: Pace, bar: float, stop: NDArray[np.int64]
) -> tuple[Floats, float, float, float]:
    """The best sound run above `bar`: its mixture, log-likelihood, log-certainty and last cycle's gain.

    The log-likelihood is NaN if no run got there.
    """
    best = (starts[0], math.nan, math.nan, math.nan)
    for number in range(len(starts)):
        run = begun(starts[number], rules)
        state, is_sound = run.state, True
        while is_sound:
            due, cycles = run.mixtures[int(state[PHASE])], state[CYCLES]
            sums, height, certainty = summarise(rows, due, rules.frame <= COLUMN_AXES, rules.log_noise_density, stop)
            is_sound = advance(run, sums, height, certainty, len(rows), rules)
            is_behind = height + pace.patience * state[GAIN] < bar
            if state[CYCLES] > cycles and (state[GAIN] < pace.tolerance or is_behind or cycles + 1 == pace.most_cycles):
                break
        if is_sound and state[HEIGHT] > bar:
            best = (run.mixtures[CURRENT].copy(), state[HEIGHT], state[CERTAINTY], state[GAIN])
            bar = state[HEIGHT] + pace.tolerance
    return best
