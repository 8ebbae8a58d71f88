"""Maximising a log-likelihood of a few parameters, whatever their scales.

Newton's method runs in a basis that it keeps rescaling to one standard error a unit, so step sizes
and the test of convergence are in units of log-likelihood. Nelder and Mead's simplex takes over at kinks.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
from scipy import optimize

from bicpick.distributions.special import Floats

Objective = Callable[[Floats], float]

_MOST_NEWTON_STEPS = 60
_MOST_RESTARTS = 6


@dataclass(frozen=True)
class Peak:
    """`basis` has a column per direction, each about one standard error long."""

    theta: Floats
    value: float
    basis: Floats
    converged: bool = False


def resolution(value: float, n_obs: float) -> float:
    """The least change in a log-likelihood that stands clear of rounding error."""
    return max(1e-8, 1e-14 * (abs(value) + n_obs))


def climb(objective: Objective, start: Floats, n_obs: float, *, smooth: bool) -> Peak:
    """The local maximum uphill of `start`. The objective is minus infinity where it is undefined."""
    value = objective(start)
    basis = _axes(objective, start, value, n_obs)
    return _finish(objective, Peak(start, value, basis), n_obs, smooth)


def refine(objective: Objective, near: Peak, n_obs: float, *, smooth: bool) -> Peak:
    """From the peak of a similar objective to that of a costly one, reusing the curvature while it holds."""
    peak = Peak(near.theta, objective(near.theta), near.basis)
    if not smooth:
        # Kinks lie across single parameters, so a small step in each tells whether there is more to gain.
        steps = np.diag(np.linalg.norm(peak.basis, axis=1)) * _probe(peak.value, n_obs) / 4
        if near.converged and all(objective(peak.theta + step) <= peak.value for step in (*steps, *-steps)):
            return replace(peak, converged=bool(np.isfinite(peak.value)))
    for _ in range(4 if smooth else 0):
        slope, bends = _differences(objective, peak, _probe(peak.value, n_obs))
        if not np.all(np.abs(bends + 1) < 0.2):
            break
        theta = peak.theta + peak.basis @ slope
        if (value := objective(theta)) > peak.value:
            peak = Peak(theta, value, peak.basis)
        if slope @ slope < 1e-3:
            return replace(peak, converged=True)
    return _finish(objective, peak, n_obs, smooth)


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


def _finish(objective: Objective, peak: Peak, n_obs: float, smooth: bool) -> Peak:
    if not np.isfinite(peak.value):
        return peak
    peak = _newton(objective, peak, n_obs, _MOST_NEWTON_STEPS if smooth else _MOST_NEWTON_STEPS // 4)
    return peak if smooth and peak.converged else _simplex(objective, peak, n_obs)


def _probe(value: float, n_obs: float) -> float:
    """The step of finite differences, in standard errors."""
    return 100 * np.sqrt(resolution(value, n_obs))


def _axes(objective: Objective, theta: Floats, value: float, n_obs: float) -> Floats:
    """A first basis: along each parameter, a step that bends the objective measurably but only just."""
    probe, lengths = _probe(value, n_obs), []
    for direction in np.eye(theta.size):
        length = 1 / np.sqrt(n_obs)
        for _ in range(40):
            step = probe * length * direction
            bend = abs(objective(theta + step) + objective(theta - step) - 2 * value) / probe**2
            if 0.01 < bend < 100:
                break
            length *= 8 if bend <= 0.01 else 1 / 7
        lengths.append(length)
    return np.diag(lengths)


def _differences(objective: Objective, at: Peak, probe: float) -> tuple[Floats, Floats]:
    """First and second derivatives along each direction of the basis."""
    ahead, behind = (np.array([objective(at.theta + side * probe * step) for step in at.basis.T]) for side in (1, -1))
    return (ahead - behind) / (2 * probe), (ahead + behind - 2 * at.value) / probe**2


def _derivatives(objective: Objective, at: Peak, probe: float) -> tuple[Floats, Floats]:
    slope, bends = _differences(objective, at, probe)
    hessian = np.diag(bends)
    for i, j in combinations(range(slope.size), 2):
        step = probe * (at.basis[:, i] + at.basis[:, j])
        bend = (objective(at.theta + step) + objective(at.theta - step) - 2 * at.value) / probe**2
        hessian[i, j] = hessian[j, i] = (bend - bends[i] - bends[j]) / 2
    return slope, hessian


def _newton(objective: Objective, peak: Peak, n_obs: float, most_steps: int) -> Peak:
    n_idle = 0
    for _ in range(most_steps):
        least_gain = resolution(peak.value, n_obs)
        slope, hessian = _derivatives(objective, peak, _probe(peak.value, n_obs))
        if not np.isfinite(hessian).all():
            peak = replace(peak, basis=peak.basis / 8)
            continue
        curvatures, directions = np.linalg.eigh(-hessian)
        whitening = directions / np.sqrt(np.maximum(np.abs(curvatures), 0.01))
        step = whitening.T @ slope
        # Where the surface curves upwards, leave even if the slope is nil: it is a saddle.
        step = np.where(curvatures < -0.01, np.copysign(np.maximum(np.abs(step), 1), step), step)
        moved = _line_search(objective, replace(peak, basis=peak.basis @ whitening), step)
        if step @ step < 100 * least_gain and np.all((curvatures > 0.1) & (curvatures < 10)):
            return replace(moved, converged=True)
        n_idle = n_idle + 1 if moved.value - peak.value < least_gain else 0
        peak = moved
        if n_idle == 4:
            break
    return peak


def _line_search(objective: Objective, start: Peak, step: Floats) -> Peak:
    """Lengthen the step while that pays, or shorten it until it does."""
    move, best = start.basis @ step, start
    for length in 4.0 ** -np.arange(10):
        if (value := objective(start.theta + length * move)) > start.value:
            best = Peak(start.theta + length * move, value, start.basis)
            break
    if best.value - start.value > 0.6 * (step @ step):
        for length in 2.0 ** np.arange(1, 8):
            if (value := objective(start.theta + length * move)) <= best.value:
                break
            best = Peak(start.theta + length * move, value, start.basis)
    return best


def _simplex(objective: Objective, peak: Peak, n_obs: float) -> Peak:
    """Restarted until a restart gains nothing, because a simplex can flatten and stall."""
    size = peak.theta.size
    for restart in range(_MOST_RESTARTS):
        least_gain = resolution(peak.value, n_obs)
        basis = _axes(objective, peak.theta, peak.value, n_obs) if restart % 2 else peak.basis
        found = optimize.minimize(
            lambda step, origin, basis: -objective(origin + basis @ step),
            np.zeros(size),
            args=(peak.theta, basis),
            method="Nelder-Mead",
            options={
                "initial_simplex": np.vstack([np.zeros(size), np.eye(size) * (-1) ** restart]),
                "xatol": 0.01,
                "fatol": least_gain,
                "maxfev": 150 * size,
            },
        )
        settled = restart > 0 and -found.fun - peak.value < 1000 * least_gain
        peak = Peak(peak.theta + basis @ found.x, -found.fun, peak.basis, settled)
        if settled:
            break
    return peak
