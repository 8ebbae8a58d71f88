"""The one EM loop, and the race between starts."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.mixture import collapse, e_step, m_steps, matrices
from bicpick.clustering.mixture.collapse import has_collapsed
from bicpick.clustering.mixture.components import Floats
from bicpick.clustering.mixture.e_step import moments, summarise
from bicpick.clustering.mixture.m_steps import COLUMN_AXES, maximise
from bicpick.jit import kernel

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


@kernel(paste=True, calls=_CALLEES)
def step(rows: Floats, components: Floats, rules: Rules, stop: NDArray[np.int64]) -> tuple[Floats, float, float]:
    """The next mixture, with the log-likelihood and the log-certainty of this one."""
    sums, log_likelihood, log_certainty = summarise(
        rows, components, rules.frame <= COLUMN_AXES, rules.log_noise_density, stop
    )
    if math.isnan(log_likelihood):
        return components, log_likelihood, log_certainty
    found = moments(sums, components, len(rows))
    return maximise(rules.frame, rules.shared, found, components, _INNER_STEPS), log_likelihood, log_certainty


@kernel
def extrapolate(first: Floats, second: Floats, third: Floats, scales: Floats, longest: float) -> tuple[Floats, float]:
    """Where three successive mixtures are heading (SQUAREM: Varadhan and Roland 2008), and the stride there."""
    n_clusters, d = len(first), len(scales)
    speed = bend = 0.0
    for c in range(n_clusters):
        for i in range(d + 1):
            for j in range(i + 1):
                unit = 1 / ((scales[i] if i < d else 1.0) * (scales[j] if j < d else 1.0))
                speed += (unit * (second[c, i, j] - first[c, i, j])) ** 2
                bend += (unit * (third[c, i, j] - 2 * second[c, i, j] + first[c, i, j])) ** 2
    stride = max(1.0, min(longest, math.sqrt(speed / bend))) if bend > 0 else 1.0
    ahead = np.empty(first.shape)
    for c in range(n_clusters):
        for i in range(d + 1):
            for j in range(d + 1):
                change = second[c, i, j] - first[c, i, j]
                turn = third[c, i, j] - second[c, i, j] - change
                ahead[c, i, j] = first[c, i, j] + stride * (2 * change + stride * turn)
    return ahead, stride


@kernel(paste=True, calls=_CALLEES)
def _climb(
    rows: Floats, start: Floats, rules: Rules, pace: Pace, bar: float, stop: NDArray[np.int64]
) -> tuple[Floats, float, float, float]:
    """EM from one start, in cycles of two steps and a leap that is kept only if it gains."""
    current = maximise(rules.frame, rules.shared, start, start, _FIRST_INNER_STEPS)
    second, height, certainty = step(rows, current, rules, stop)
    longest, gain = 3.0, math.inf
    for _ in range(pace.most_cycles):
        before = height
        third, midway, _ = step(rows, second, rules, stop)
        if math.isnan(midway):
            return current, math.nan, math.nan, math.nan
        ahead, stride = extrapolate(current, second, third, rules.scales, longest)
        # A leap may leave the family; the step after it comes back.
        current, height, _ = step(rows, ahead, rules, stop)
        if not math.isnan(height):
            second, height, certainty = step(rows, current, rules, stop)
        if height >= midway:
            longest *= 3 if stride == longest else 1
        else:
            current, longest = third, max(1.5, stride / 3)
            second, height, certainty = step(rows, current, rules, stop)
        if math.isnan(height) or has_collapsed(current, len(rows), rules.rows_per_cluster, rules.floor):
            return current, math.nan, math.nan, math.nan
        gain = height - before
        if gain < pace.tolerance or height + pace.patience * gain < bar:
            break
    return current, height, certainty, gain


@kernel(calls=_CALLEES)
def race(
    rows: Floats, starts: Floats, rules: Rules, pace: Pace, bar: float, stop: NDArray[np.int64]
) -> tuple[Floats, float, float, float]:
    """The best sound run above `bar`: its mixture, log-likelihood, log-certainty and last cycle's gain.

    A start is any set of moments, inside the family or not. The log-likelihood is NaN if no run got there.
    """
    best = (starts[0], math.nan, math.nan, math.nan)
    for number in range(len(starts)):
        run = _climb(rows, starts[number], rules, pace, bar, stop)
        if run[1] > bar:
            best, bar = run, run[1] + pace.tolerance
    return best
