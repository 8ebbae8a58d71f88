"""Maximising a family's log-likelihood: Newton's method, and Nelder and Mead's simplex where there are kinks."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import optimize

from bicpick.numerics.newton import Floats, Function, Peak, differences, maximise, parameter_steps, target_bend

_MOST_NEWTON_STEPS = 60
_MOST_RESTARTS = 6
_SLACK = 8


def resolution(value: float, n_obs: float) -> float:
    """The least change in a log-likelihood that stands clear of rounding error."""
    return 1e-5 * target_bend(value, n_obs)


def local_maximum(objective: Function, start: Floats | Peak, n_obs: float, *, smooth: bool) -> Peak:
    """The maximum uphill of `start`. The objective is minus infinity where it is undefined."""
    peak = maximise(objective, start, n_obs, _MOST_NEWTON_STEPS if smooth else _MOST_NEWTON_STEPS // 6, _SLACK)
    return peak if (smooth and peak.converged) or not np.isfinite(peak.value) else _simplex(objective, peak, n_obs)


def refine(objective: Function, near: Peak, n_obs: float, *, smooth: bool) -> Peak:
    """From the peak of a similar objective to that of a costly one, reusing the curvature while it holds."""
    peak, target = replace(near, value=objective(near.point)), target_bend(near.value, n_obs)
    if not smooth:
        # Kinks lie across single parameters, so a small step in each tells whether there is more to gain.
        steps = np.diag(np.linalg.norm(peak.steps, axis=1)) / 12
        if near.converged and all(objective(peak.point + step) <= peak.value for step in (*steps, *-steps)):
            return replace(peak, converged=bool(np.isfinite(peak.value)))
    for _ in range(4 if smooth else 0):
        slope, bend = differences(objective, peak.point, peak.value, peak.steps, diagonal=True)
        if not np.all(np.abs(np.diag(bend) / target - 1) < 0.2):
            break
        point = peak.point + peak.steps @ slope / target
        if (value := objective(point)) > peak.value:
            peak = replace(peak, point=point, value=value)
        if slope @ slope < 1e-3 * target:
            return replace(peak, converged=True)
    return local_maximum(objective, peak, n_obs, smooth=smooth)


def best_whole_number(profile: Callable[[int], float], least: int, most: int) -> int:
    """Where a function with one peak is greatest."""
    profile = cache(profile)
    low, middle, high = least, least, least + 1
    while high < most and (profile(high) > profile(middle) or profile(high) == -np.inf):
        low, middle, high = middle, high, min(least + 3 * (high - least), most)
    while high - low > 2:
        probe = (low + middle) // 2 if middle - low > high - middle else (middle + high + 1) // 2
        left, right = sorted((middle, probe))
        low, middle, high = (low, left, right) if profile(left) >= profile(right) else (left, right, high)
    return max(range(low, high + 1), key=profile)


def _simplex(objective: Function, peak: Peak, n_obs: float) -> Peak:
    """Restarted until a restart gains nothing, because a simplex can flatten and stall."""
    size = peak.point.size
    for restart in range(_MOST_RESTARTS):
        least_gain, target = resolution(peak.value, n_obs), target_bend(peak.value, n_obs)
        steps = peak.steps
        if restart % 2:
            steps = np.diag(parameter_steps(objective, peak.point, peak.value, peak.parameter_steps, target, _SLACK))
        basis = steps / np.sqrt(target)  # Each column is about one standard error long.
        found = optimize.minimize(
            lambda step, origin, basis: -objective(origin + basis @ step),
            np.zeros(size),
            args=(peak.point, basis),
            method="Nelder-Mead",
            options={
                "initial_simplex": np.vstack([np.zeros(size), np.eye(size) * (-1) ** restart]),
                "xatol": 0.01,
                "fatol": least_gain,
                "maxfev": 150 * size,
            },
        )
        settled = restart > 0 and -found.fun - peak.value < 1000 * least_gain
        peak = replace(peak, point=peak.point + basis @ found.x, value=-found.fun, converged=settled)
        if settled:
            break
    return peak
