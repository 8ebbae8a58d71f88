"""Newton's method by finite differences, for a log-likelihood whose parameters have any scale.

A log-likelihood carries its own ruler: one standard error away it has fallen by a half. Every
difference here is taken over a step that was sized by that ruler, never by the parameter's value,
and along the principal axes of the last curvature, so that neither units nor correlation matter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

import numpy as np

from bicpick.numerics.special import Floats

Function = Callable[[Floats], float]

# A combination of parameters known this many times less well than each one alone is flat to rounding.
LONGEST_AXIS = 1e7


@dataclass(frozen=True)
class Peak:
    """Where a search ended.

    `steps` has a column for each principal axis, and `parameter_steps` a length for each parameter, over which the
    function bends by about `target_bend`. `converged` is for a maximum like a parabola's; `stalled` for a search
    that stopped gaining anywhere else, as on a ridge or at a corner.
    """

    point: Floats
    value: float
    steps: Floats
    parameter_steps: Floats
    converged: bool = False
    stalled: bool = False


def guarded(function: Function) -> Function:
    """`function`, with minus infinity wherever it is undefined."""

    def value_at(point: Floats) -> float:
        try:
            with np.errstate(all="ignore"):
                value = function(point)
        except (ArithmeticError, ValueError):
            return -math.inf
        return value if math.isfinite(value) else -math.inf

    return value_at


def target_bend(value: float, n_obs: float = 0) -> float:
    """The second difference to aim for: small enough to be local, and far above the rounding of `value`.

    A sum of `n_obs` terms carries their rounding errors even if they cancel.
    """
    return max(1e-3, 1e-9 * (abs(value) + n_obs))


def maximise(
    function: Function, start: Floats | Peak, n_obs: float = 0, max_iterations: int = 200, slack: float = 2
) -> Peak:
    """The local maximum uphill of a point, or of the peak of a similar function.

    `function` must be minus infinity where it is undefined, as `guarded` makes it. Steps may bend by a factor
    `slack` more or less than the target; a larger one saves evaluations, and follows ridges less closely.
    """
    function = _remembering(function)
    if not isinstance(start, Peak):
        guess = np.full(len(start), 0.03 / math.sqrt(n_obs)) if n_obs else 1e-3 * np.where(start, np.abs(start), 1)
        start = Peak(start, math.nan, np.diag(guess), guess)
    point, value, axes, sizes = start.point, function(start.point), start.steps, start.parameter_steps
    is_fresh = math.isnan(start.value)
    is_round = converged = stalled = False
    with np.errstate(all="ignore"):
        for iteration in range(max_iterations if math.isfinite(value) else 0):
            target = target_bend(value, n_obs)
            # The parameters' own steps only serve to tell a ridge, so they are measured only if there may be one.
            if not is_round:
                sizes = parameter_steps(function, point, value, sizes, target, slack)
            steps = np.diag(sizes) if is_fresh else _resized(function, point, value, axes, sizes, target, slack)
            slope, bend = differences(function, point, value, steps)
            if not (np.isfinite(slope).all() and np.isfinite(bend).all()):
                break
            signed, rotation = np.linalg.eigh(bend)
            # Absolute values turn a saddle or a valley into a way uphill.
            bends = np.maximum(np.abs(signed), 1e-6 * target)
            slopes = rotation.T @ slope / np.sqrt(bends)
            converged = bool(slopes @ slopes < 1e-3 * target and signed.min() > target / 20)
            # The same ellipsoid, with axes at right angles when each parameter is measured in its own steps.
            directions, lengths, turn = np.linalg.svd(steps @ rotation * np.sqrt(target / bends) / sizes[:, None])
            axes, slopes = sizes[:, None] * directions * lengths.clip(1e-3, LONGEST_AXIS), turn @ slopes
            # Reach the crest of a ridge before walking along it, or the point would wander far off on a flat one.
            is_short, is_round = lengths < 100, lengths[0] < 10 and lengths[-1] > 0.1
            slopes *= is_short | (slopes[is_short] @ slopes[is_short] < 1)
            point, higher = _line_search(function, point, value, axes @ slopes / math.sqrt(target), slopes @ slopes / 2)
            stalled = iteration >= 2 and higher - value < 1e-7 * target
            value, is_fresh = higher, False
            # Beside the crest of a curved ridge, the function looks like a long parabola.
            if stalled or (converged and is_round):
                break
    return Peak(point, value, axes, sizes, converged, stalled)


def measured(function: Function, peak: Peak) -> Peak:
    """The peak with its steps sized exactly at its point, for measuring the curvature there."""
    target = target_bend(peak.value)
    with np.errstate(all="ignore"):
        sizes = parameter_steps(function, peak.point, peak.value, peak.parameter_steps, target, 2)
        steps = _resized(function, peak.point, peak.value, peak.steps, sizes, target, 2)
    return replace(peak, steps=steps, parameter_steps=sizes)


def parameter_steps(
    function: Function, point: Floats, value: float, guess: Floats, target: float, slack: float
) -> Floats:
    """For each parameter, the step over which the function bends by about `target`."""
    return guess * [_stretch(function, point, value, step, 1e40, target, slack) for step in np.diag(guess)]


def differences(
    function: Function, point: Floats, value: float, steps: Floats, *, diagonal: bool = False
) -> tuple[Floats, Floats]:
    """The gradient and the negative Hessian by central differences, in units of the columns of `steps`."""
    ahead = np.array([function(point + step) - value for step in steps.T])
    behind = np.array([function(point - step) - value for step in steps.T])
    with np.errstate(invalid="ignore"):
        bend = np.diag(-(ahead + behind))
        for i, j in () if diagonal else combinations(range(len(ahead)), 2):
            half_diagonal = (steps[:, i] + steps[:, j]) / 2  # Halved, to stay between points known to be valid.
            along = 4 * _bend(function, point, value, half_diagonal)
            bend[i, j] = bend[j, i] = (along - bend[i, i] - bend[j, j]) / 2
        return (ahead - behind) / 2, bend


def refined_differences(function: Function, point: Floats, value: float, steps: Floats) -> tuple[Floats, Floats]:
    """`differences` with their leading error removed by Richardson's extrapolation."""
    slope, bend = differences(function, point, value, steps)
    half_slope, half_bend = differences(function, point, value, steps / 2)
    with np.errstate(invalid="ignore"):
        return (8 * half_slope - slope) / 3, (16 * half_bend - bend) / 3


def _remembering(function: Function) -> Function:
    """Sizing a step visits the very points at which the differences are then taken."""
    at = lru_cache(maxsize=4096)(lambda key: function(np.frombuffer(key).copy()))
    return lambda point: at(point.tobytes())


def _bend(function: Function, point: Floats, value: float, step: Floats) -> float:
    return float((value - function(point + step)) + (value - function(point - step)))


def _resized(
    function: Function, point: Floats, value: float, axes: Floats, sizes: Floats, target: float, slack: float
) -> Floats:
    room = LONGEST_AXIS / np.linalg.norm(axes / sizes[:, None], axis=0)
    return axes * [_stretch(function, point, value, axes[:, j], most, target, slack) for j, most in enumerate(room)]


def _stretch(
    function: Function, point: Floats, value: float, step: Floats, most: float, target: float, slack: float
) -> float:
    """The multiple of `step`, up to `most`, that bends the function within a factor `slack` of `target`, or else 1."""
    short, long, factor = 0.0, math.inf, min(1.0, most)
    for _ in range(80):
        bend = abs(_bend(function, point, value, factor * step))
        if target / slack <= bend <= slack * target:
            return factor
        short, long = (factor, long) if bend < target else (short, factor)
        if short >= most or long < max(1.1, slack / 2) * short:
            break
        guess = factor * min(max(math.sqrt(target / bend) if bend else math.inf, 1e-3), 1e3)
        factor = min(math.sqrt(short * long) if short and long < math.inf else guess, most)
    return short if 0 < short < min(most, 1e20) else min(1.0, most)


def _line_search(
    function: Function, point: Floats, value: float, move: Floats, expected: float
) -> tuple[Floats, float]:
    """Halve the move until it gains, then halve or double it while that gains more, unless it gained as `expected`."""
    while not (best := function(point + move)) > value:
        move, expected = move / 2, expected / 2
        if not 1e-8 * target_bend(value) < expected < math.inf:
            return point, value
    share = (best - value) / expected
    for factor in () if 0.7 < share < 1.2 else (2.0,) if share > 1 else (0.5, 2.0):
        for _ in range(30):
            if not (further := function(point + factor * move)) > best + 1e-3 * target_bend(best):
                break
            move, best = factor * move, further
    return point + move, best
