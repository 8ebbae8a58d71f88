"""Newton's method for any log-likelihood with two derivatives. It sees those, and never rows.

The parameters should be on the scale of a linear predictor, for columns with a mean square of 1.
"""

import math
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dsyevd

from bicpick.regression.fitters.likelihood import CONVERGED, FAILED, SEPARATED
from bicpick.regression.model_space import Floats, Masks

_MOST_PASSES = 200
_LAST_GAIN, _LAST_STEP = 1e-4, 3e-4  # A step within both is taken on trust. The error in ln L is about their product.
_STILL, _LEAST_REACH = 0.05, 10.0  # Changes to a linear predictor: as good as none, and always allowed.
_FLAT, _NO_GAIN = 1e-12, 1e-9


class Derivatives(NamedTuple):
    """ln L, less any constant, with its gradient and minus its Hessian."""

    value: float
    gradient: Floats
    information: Floats

    def merge(self, other: "Derivatives") -> "Derivatives":
        return Derivatives(
            self.value + other.value, self.gradient + other.gradient, self.information + other.information
        )


class NewtonMaximum(NamedTuple):
    """The information has these `curvatures` along the columns of `axes`. ln L levels off along the `runaway` ones."""

    status: int
    value: float
    point: Floats
    curvatures: Floats
    axes: Floats
    runaway: Masks


Ascent = Generator[Floats, Derivatives, NewtonMaximum]


def ascent(starts: Iterable[Floats], n_obs: float) -> Ascent:
    """Yields points and is sent their derivatives, so that many fits can share a pass. Later starts are fallbacks."""
    for start in starts:
        if (found := (yield from _from_start(start, n_obs))).status != FAILED:
            break
    return found


def maximise(derivatives: Callable[[Floats], Derivatives], starts: Iterable[Floats], n_obs: float) -> NewtonMaximum:
    run = ascent(starts, n_obs)
    point = next(run)
    with np.errstate(all="ignore"):  # A trial step may overflow, and is then drawn back.
        while True:
            try:
                point = run.send(derivatives(point))
            except StopIteration as end:
                return end.value


def _from_start(point: Floats, n_obs: float) -> Ascent:
    step, value, gain, size = np.zeros_like(point), -math.inf, math.inf, len(point)
    for _ in range(_MOST_PASSES):
        trial = yield point + step
        rounding = 1e-13 * abs(value) + (1e-6 if gain < _LAST_GAIN else 0.0)
        if not (math.isfinite(trial.value + trial.information.sum()) and trial.value >= value - rounding):
            if not step.any():
                break
            step = step / 4
            continue
        point, value = point + step, trial.value
        if not size:
            return NewtonMaximum(CONVERGED, value, point, point, trial.information, np.zeros(0, dtype=bool))
        signed, axes, _ = dsyevd(trial.information)
        # Where ln L is not concave, absolute curvatures still lead uphill.
        curvatures = np.maximum(np.abs(signed), 1e-15 * signed[-1] + 1e-200)
        slopes, flat = trial.gradient @ axes, _FLAT * max(n_obs, signed[-1])
        moves = slopes / curvatures
        runaway = curvatures < flat
        if is_flat := signed[0] < flat:
            runaway &= slopes * moves < _NO_GAIN
            moves[runaway] = 0.0
        step, gain, length = axes @ moves, slopes @ moves / 2, math.sqrt(moves @ moves)
        # At a true maximum the steps vanish with the gain. Under separation they do not, until ln L is flat.
        if gain < _LAST_GAIN and length < min(_LAST_STEP, _STILL / math.sqrt(n_obs)) and signed[0] > -flat:
            status = SEPARATED if is_flat and runaway.any() else CONVERGED
            return NewtonMaximum(status, value + gain, point + step, curvatures, axes, runaway)
        if length > _LEAST_REACH:
            step *= min(1.0, max(_LEAST_REACH, math.sqrt(point @ point)) / length)
    return NewtonMaximum(FAILED, -math.inf, np.zeros(size), np.ones(size), np.eye(size), np.zeros(size, dtype=bool))
