"""Newton's method by finite differences, for a log-likelihood whose parameters have any scale.

A log-likelihood carries its own ruler: one standard error away it has fallen by a half. Every
difference here is taken over a step that was sized by that ruler, never by the parameter's value,
and along the principal axes of the last curvature, so that neither units nor correlation matter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Function = Callable[[Array], float]

MOST_ITERATIONS = 200
# A combination of parameters known this many times less well than each one alone is flat to rounding.
LONGEST_AXIS = 1e7


@dataclass(frozen=True)
class Peak:
    """Where the climb ended. Each column of `steps` is a principal axis, about 0.03 standard errors long."""

    point: Array
    value: float
    steps: Array
    parameter_steps: Array
    converged: bool


def guarded(function: Function) -> Function:
    """`function`, with minus infinity wherever it is undefined."""

    def value_at(point: Array) -> float:
        try:
            with np.errstate(all="ignore"):
                value = function(point)
        except (ArithmeticError, ValueError):
            return -math.inf
        return value if math.isfinite(value) else -math.inf

    return value_at


def target_bend(value: float) -> float:
    """The second difference to aim for: small enough to be local, and far above the rounding of `value`."""
    return max(1e-3, 1e-9 * abs(value))


def maximise(function: Function, start: Array) -> Peak:
    """Climb from `start` to a local maximum of a `guarded` function."""
    point, value = start, function(start)
    sizes = np.where(start == 0, 1e-3, 1e-3 * np.abs(start))
    axes = None
    converged = False
    with np.errstate(all="ignore"):
        for iteration in range(MOST_ITERATIONS):
            sizes = sizes * [_stretch(function, point, value, step, 1e40) for step in np.diag(sizes)]
            steps = np.diag(sizes) if axes is None else _resized(function, point, value, axes, sizes)
            slope, bend = differences(function, point, value, steps)
            if not (np.isfinite(slope).all() and np.isfinite(bend).all()):
                break
            bends, rotation = np.linalg.eigh(bend)
            # Absolute values turn a saddle or a valley into a way uphill.
            bends = np.maximum(np.abs(bends), 1e-6 * target_bend(value))
            axes = steps @ rotation * np.sqrt(target_bend(value) / bends)
            slopes = rotation.T @ slope / np.sqrt(bends)
            # Reach the crest of a ridge before walking along it, or the point would wander far off on a flat one.
            is_short = np.linalg.norm(axes / sizes[:, None], axis=0) < 100
            slopes *= is_short | (slopes[is_short] @ slopes[is_short] < 1)
            move = axes @ slopes / math.sqrt(target_bend(value))
            axes = _principal_axes(axes, sizes)
            point, higher = _line_search(function, point, value, move)
            gain, value = higher - value, higher
            if converged := iteration >= 2 and gain < 1e-7 * target_bend(value):
                break
        steps = np.diag(sizes) if axes is None else _resized(function, point, value, axes, sizes)
    return Peak(point, value, steps, sizes, converged)


def differences(function: Function, point: Array, value: float, steps: Array) -> tuple[Array, Array]:
    """The gradient and the negative Hessian by central differences, in units of the columns of `steps`."""
    ahead = np.array([function(point + step) - value for step in steps.T])
    behind = np.array([function(point - step) - value for step in steps.T])
    with np.errstate(invalid="ignore"):
        bend = np.diag(-(ahead + behind))
        for i, j in combinations(range(len(ahead)), 2):
            half_diagonal = (steps[:, i] + steps[:, j]) / 2  # Halved, to stay between points known to be valid.
            along = 4 * _bend(function, point, value, half_diagonal)
            bend[i, j] = bend[j, i] = (along - bend[i, i] - bend[j, j]) / 2
        return (ahead - behind) / 2, bend


def refined_differences(function: Function, point: Array, value: float, steps: Array) -> tuple[Array, Array]:
    """`differences` with their leading error removed by Richardson's extrapolation."""
    slope, bend = differences(function, point, value, steps)
    half_slope, half_bend = differences(function, point, value, steps / 2)
    with np.errstate(invalid="ignore"):
        return (8 * half_slope - slope) / 3, (16 * half_bend - bend) / 3


def _bend(function: Function, point: Array, value: float, step: Array) -> float:
    return (value - function(point + step)) + (value - function(point - step))


def _principal_axes(steps: Array, sizes: Array) -> Array:
    """Axes of the same ellipsoid, at right angles when each parameter is measured in its own `sizes`."""
    directions, lengths, _ = np.linalg.svd(steps / sizes[:, None])
    return sizes[:, None] * directions * np.clip(lengths, 1e-3, LONGEST_AXIS)


def _resized(function: Function, point: Array, value: float, axes: Array, sizes: Array) -> Array:
    room = LONGEST_AXIS / np.linalg.norm(axes / sizes[:, None], axis=0)
    return axes * [_stretch(function, point, value, axis, most) for axis, most in zip(axes.T, room, strict=True)]


def _stretch(function: Function, point: Array, value: float, step: Array, most: float) -> float:
    """The multiple of `step`, up to `most`, over which the function bends by about the target; 1 if none does."""
    target = target_bend(value)
    short, long, factor = 0.0, math.inf, min(1.0, most)
    for _ in range(80):
        bend = abs(_bend(function, point, value, factor * step))
        if target / 2 <= bend <= 2 * target:
            return factor
        short, long = (factor, long) if bend < target else (short, factor)
        if short >= most or long < 1.1 * short:
            break
        guess = factor * min(max(math.sqrt(target / bend) if bend else math.inf, 1e-3), 1e3)
        factor = min(math.sqrt(short * long) if short and long < math.inf else guess, most)
    return short if 0 < short < min(most, 1e20) else min(1.0, most)


def _line_search(function: Function, point: Array, value: float, move: Array) -> tuple[Array, float]:
    """Halve the move until it gains, then halve or double it while that gains more."""
    for _ in range(60):
        if (best := function(point + move)) > value:
            break
        move = move / 2
    else:
        return point, value
    for factor in (0.5, 2.0):
        for _ in range(30):
            if not (further := function(point + factor * move)) > best + 1e-3 * target_bend(best):
                break
            move, best = factor * move, further
    return point + move, best
