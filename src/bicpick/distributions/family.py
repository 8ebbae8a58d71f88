"""What a family of distributions offers the search, and the maximisation that most of them share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from bicpick.distributions.optimiser import local_maximum, refine
from bicpick.distributions.sample import Axis, Tally, UnivariateSample
from bicpick.numerics.newton import Function, Peak
from bicpick.numerics.special import Floats

UNBOUNDED = "degenerate: the likelihood grows without bound as it closes in on one value"
NOT_CONVERGED = "failed: no maximum of the likelihood was found"


class NoFitError(Exception):
    """A family is excluded. The message is its status."""


@dataclass(frozen=True)
class Estimate:
    """A family at its maximum. `model` is a frozen SciPy distribution in the data's own units."""

    log_likelihood: float
    parameters: Mapping[str, float]
    model: Any


class Distribution(Protocol):
    """One distribution."""

    def log_likelihood(self, rows: Tally) -> float: ...


@dataclass(frozen=True)
class ParametricFamily:
    """`limits` names the simpler families on this one's boundary, each with the parameters that lead there.

    `twin` is the family on the line that this one turns into far from zero.
    """

    name: str
    parameters: tuple[str, ...]
    axis: Axis = field(default="line", kw_only=True)
    discrete: bool = field(default=False, kw_only=True)
    limits: Mapping[str, Mapping[str, float]] = field(default_factory=dict, kw_only=True)
    twin: str | None = field(default=None, kw_only=True)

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


def likelihood(distribution_at: Callable[[Floats], Distribution], rows: Tally, sample: UnivariateSample) -> Function:
    def objective(theta: Floats) -> float:
        if sample.stop[0]:
            raise CancelledError
        distribution = distribution_at(theta)
        total = sum(distribution.log_likelihood(block) for block in rows.blocks)
        return total if np.isfinite(total) else -np.inf

    return objective


def maximise(
    distribution_at: Callable[[Floats], Distribution],
    rows: Tally,
    sample: UnivariateSample,
    starts: Iterable[Sequence[float] | Floats],
    *,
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
    if not best.converged:
        raise NoFitError(NOT_CONVERGED)
    return best
