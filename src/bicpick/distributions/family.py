"""What a family of distributions offers the search, and the maximisation that most of them share.

That is by Newton's method, and by Nelder and Mead's simplex where there are kinks.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import optimize

from bicpick.distributions.sample import Axis, Tally, UnivariateSample
from bicpick.numerics import newton
from bicpick.numerics.newton import Function, Peak, differences, parameter_steps, target_bend
from bicpick.numerics.special import Floats

UNBOUNDED = "degenerate: the likelihood grows without bound as it closes in on one value"
NOT_CONVERGED = "failed: no maximum of the likelihood was found"
OUT_OF_WINDOW = "degenerate: it runs off to put nearly all of its mass beyond the truncation bounds"
_LEAST_LOG_WINDOW = -300.0  # SciPy's tails, which the truncated model divides by, underflow not far below.
_MOST_NEWTON_STEPS = 60
_MOST_RESTARTS = 6
_SLACK = 8

# From the optimiser's parameters to one distribution, which has the method `log_likelihood(rows)`.
DistributionAt = Callable[[Floats], Any]


class WorkMeter(threading.local):
    """What this thread's evaluations of likelihoods should have taken, by their number and sizes and no clock."""

    microseconds = 0


meter = WorkMeter()


class NoFitError(Exception):
    """A family is excluded. The message is its status."""


@dataclass(frozen=True)
class Surface:
    """A family's likelihood around its maximum at `point`, for profiling.

    All three functions take the optimiser's parameters. `model` gives an object with SciPy's `cdf`, `ppf` and the like.
    """

    point: Floats
    log_likelihood: Function
    parameters: Callable[[Floats], Mapping[str, float]]
    model: Callable[[Floats], Any]


@dataclass(frozen=True)
class Estimate:
    """A family at its maximum. `model` is a frozen SciPy distribution in the data's own units."""

    log_likelihood: float
    parameters: Mapping[str, float]
    model: Any
    surface: Surface | None = None


@dataclass(frozen=True)
class ParametricFamily:
    """`limits` names the simpler families on this one's boundary, each with the parameters that lead there.

    `twin` is the family on the line that this one turns into far from zero. `edges` are the parameters that are
    ends of its support.
    """

    name: str
    parameters: tuple[str, ...]
    axis: Axis = field(default="line", kw_only=True)
    discrete: bool = field(default=False, kw_only=True)
    limits: Mapping[str, Mapping[str, float]] = field(default_factory=dict, kw_only=True)
    twin: str | None = field(default=None, kw_only=True)
    edges: tuple[str, ...] = field(default=(), kw_only=True)

    def estimate(self, sample: UnivariateSample) -> Estimate:
        """Raises `NoFitError`."""
        raise NotImplementedError

    def check(self, sample: UnivariateSample) -> None:
        """Raise `NoFitError` if the family cannot have produced the sample, or the sample cannot pin it down."""
        rows = sample.rows
        if self.axis == "log" and rows.least <= 0:
            allowed = "values of at least 0" if sample.step else "values above 0"
            found = "zeros" if rows.least == 0 else "negative values"
            raise NoFitError(f"not applicable: needs {allowed}, and there are {found}")
        if self.axis == "logit" and (rows.least <= 0 or rows.greatest >= 1 or (sample.step or 0) >= 1):
            raise NoFitError("not applicable: needs values strictly between 0 and 1")
        if len(rows) < len(self.parameters) + (not self.discrete):
            raise NoFitError(f"not applicable: {len(rows)} distinct values are too few for its parameters")


def vanishing(theta: float) -> float:
    """A parameter that may be 0 at the maximum.

    This is quadratic near 0, so that the boundary is an ordinary peak and not the end of an endless
    plateau, and exponential far from it.
    """
    return np.sinh(theta) ** 2 + 1e-30


def to_vanishing(value: float) -> float:
    return np.arcsinh(np.sqrt(value))


def likelihood(distribution_at: DistributionAt, rows: Tally, sample: UnivariateSample) -> Function:
    # A long column is resampled as its sketch, so passes over all its rows are not counted.
    n_exact, n_intervals = (rows.exact.size, rows.lower.size) if rows.sketch is rows else (0, 0)
    micros = (40 + n_exact // 30) * bool(n_exact) + (150 + n_intervals // 3) * bool(n_intervals)

    def objective(theta: Floats) -> float:
        if sample.stop[0]:
            raise CancelledError
        meter.microseconds += micros
        distribution = distribution_at(theta)
        total = sum(distribution.log_likelihood(block) for block in rows.blocks)
        if rows.window is not None:
            log_window = distribution.log_likelihood(rows.window)
            total -= rows.n_obs * log_window if log_window > _LEAST_LOG_WINDOW else np.nan
        return total if np.isfinite(total) else -np.inf

    return objective


def maximise(
    distribution_at: DistributionAt,
    rows: Tally,
    sample: UnivariateSample,
    starts: Iterable[Sequence[float] | Floats],
    n_starts: int = 1,
    smooth: bool = True,
    has_run_away: Callable[[Floats], bool] = lambda theta: False,
) -> Peak:
    """Search from the best `n_starts` starts on the sketch of the rows, then finish on all of them."""
    rough = likelihood(distribution_at, rows.sketch, sample)
    ranked = sorted((np.array(start, dtype=np.float64) for start in starts), key=rough, reverse=True)
    peaks = [local_maximum(rough, start, rows.n_obs, smooth=smooth) for start in ranked[:n_starts]]
    bounded = [peak for peak in peaks if not has_run_away(peak.point)]
    if not bounded:
        raise NoFitError(UNBOUNDED)
    best = max(bounded, key=lambda peak: peak.value + 1e-3 * peak.converged)
    if rows.sketch is not rows:
        best = refine(likelihood(distribution_at, rows, sample), best, rows.n_obs, smooth=smooth)
    if has_run_away(best.point):
        raise NoFitError(UNBOUNDED)
    if rows.window is not None and distribution_at(best.point).log_likelihood(rows.window) < 0.9 * _LEAST_LOG_WINDOW:
        raise NoFitError(OUT_OF_WINDOW)
    if not best.converged:
        raise NoFitError(NOT_CONVERGED)
    return best


def resolution(value: float, n_obs: float) -> float:
    """The least change in a log-likelihood that stands clear of rounding error."""
    return 1e-5 * target_bend(value, n_obs)


def local_maximum(objective: Function, start: Floats | Peak, n_obs: float, *, smooth: bool) -> Peak:
    """The maximum uphill of `start`. The objective is minus infinity where it is undefined."""
    peak = newton.maximise(objective, start, n_obs, _MOST_NEWTON_STEPS if smooth else _MOST_NEWTON_STEPS // 6, _SLACK)
    return peak if (smooth and peak.converged) or not np.isfinite(peak.value) else _simplex(objective, peak, n_obs)


def rough_maximum(objective: Function, start: Floats, n_obs: float) -> Peak:
    """From a start nearby, to about 0.001. On a flat ridge `local_maximum` would go on far longer, for no more."""
    peak = newton.maximise(objective, start, n_obs, _MOST_NEWTON_STEPS // 6, _SLACK)
    if peak.converged or not np.isfinite(peak.value):
        return peak
    basis, size = peak.steps / np.sqrt(target_bend(peak.value, n_obs)), start.size
    options = {"initial_simplex": np.eye(size + 1, size, -1) / 4, "xatol": np.inf, "fatol": 2e-4, "maxfev": 50 * size}
    found = optimize.minimize(
        lambda step: -objective(peak.point + basis @ step), np.zeros(size), method="Nelder-Mead", options=options
    )
    return replace(peak, point=peak.point + basis @ found.x, value=-found.fun)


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


def _simplex(objective: Function, peak: Peak, n_obs: float) -> Peak:
    """Restarted until a restart gains nothing, because a simplex can flatten and stall."""

    def loss(step: Floats, origin: Floats, basis: Floats) -> float:
        return -objective(origin + basis @ step)

    size = peak.point.size
    for restart in range(_MOST_RESTARTS):
        least_gain, target = resolution(peak.value, n_obs), target_bend(peak.value, n_obs)
        steps = peak.steps
        if restart % 2:
            steps = np.diag(parameter_steps(objective, peak.point, peak.value, peak.parameter_steps, target, _SLACK))
        basis = steps / np.sqrt(target)  # Each column is about one standard error long.
        simplex = np.vstack([np.zeros(size), np.eye(size) * (-1) ** restart])
        options = {"initial_simplex": simplex, "xatol": 0.01, "fatol": least_gain, "maxfev": 150 * size}
        found = optimize.minimize(loss, np.zeros(size), (peak.point, basis), "Nelder-Mead", options=options)
        settled = restart > 0 and -found.fun - peak.value < 1000 * least_gain
        peak = replace(peak, point=peak.point + basis @ found.x, value=-found.fun, converged=settled)
        if settled:
            break
    return peak
