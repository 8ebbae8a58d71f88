"""Quantiles and parameters with their profile-likelihood intervals, by family and averaged over the families."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.distributions.amounts import ZeroInflated
from bicpick.distributions.family import Estimate, ParametricFamily, Surface
from bicpick.distributions.fitting import outcome_of
from bicpick.distributions.profile import Confidence, Profiler, averaged
from bicpick.distributions.sample import UnivariateSample
from bicpick.distributions.truncation import probability_between, quantile_within
from bicpick.numerics.special import Floats

MOST_QUANTILES = 20
_TAIL_ERROR = 0.01  # The share of an average's tail area that one family's profile may leave untraced.


class Bounded(NamedTuple):
    """An estimate and its interval. A bound is infinite where the data set none, and NaN where none can be found."""

    estimate: float
    lower: float
    upper: float


def checked_share(value: object, name: str, example: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1:
        shown = value if isinstance(value, Real) else repr(value)
        raise BicpickError(f"{name} must be a number strictly between 0 and 1, such as {example}, not {shown}.")
    return float(value)


def checked_quantiles(shares: Any) -> tuple[float, ...]:
    listed = [] if shares is None else [shares] if np.ndim(shares) == 0 else list(shares)
    if len(listed) > MOST_QUANTILES:
        raise BicpickError(f"Ask for at most {MOST_QUANTILES} quantiles, not {len(listed):,}; the model's ppf has all.")
    return tuple(dict.fromkeys(checked_share(share, "A quantile's probability", "0.99") for share in listed))


@contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", module=r"scipy\.")
        yield


@dataclass(frozen=True)
class _Profiled:
    family: ParametricFamily
    surface: Surface
    profiler: Profiler
    sketched: Estimate


class Intervals:
    """At one level. A long column is profiled on its sketch, and the interval moved to the estimate from all rows."""

    def __init__(self, sample: UnivariateSample, family_of: Callable[[Fit], ParametricFamily], level: float) -> None:
        self.sample, self.family_of = replace(sample, rows=sample.rows.sketch), family_of
        self.is_sketch, self.tails = self.sample.rows is not sample.rows, [(1 - level) / 2, (1 + level) / 2]
        self._profiles: dict[str, _Profiled | None] = {}
        self._curves: dict[tuple[str, float], tuple[float, Confidence]] = {}

    def quantile(self, share: float, fit: Fit) -> Bounded:
        estimate = float(fit.model.ppf(share))
        if (curve := self._quantile_curve(share, fit, self.tails[0])) is None:
            return Bounded(estimate, np.nan, np.nan)
        return _around(estimate, *self._as_values(curve.at(self.tails), fit))

    def average_quantile(self, share: float, weights: Mapping[Fit, float]) -> Bounded:
        """The estimate is where the averaged tail areas are a half each. The first fit is the best."""
        best, *others = weights
        if not others:
            return self.quantile(share, best)
        allowed = _TAIL_ERROR * self.tails[0] * sum(weights.values())
        found = (self._quantile_curve(share, fit, min(allowed / weight, 0.3)) for fit, weight in weights.items())
        curves = [curve for curve in found if curve is not None]
        if len(curves) < len(weights):
            estimates = [fit.model.ppf(share) for fit in weights]
            return Bounded(float(np.average(estimates, weights=list(weights.values()))), np.nan, np.nan)
        return _around(*self._as_values(averaged(curves, list(weights.values())).at([0.5, *self.tails]), best))

    def parameter(self, name: str, fit: Fit) -> Bounded:
        estimate, profiled = fit.details["parameters"].get(name, np.nan), self._profiled(fit)
        if profiled is None:
            return Bounded(estimate, np.nan, np.nan)
        is_edge = name in profiled.family.edges and self.sample.rows.exact.size > 0
        with _quiet():
            curve = profiled.profiler.confidence(
                lambda at: profiled.surface.parameters(at)[name], self.tails[0], is_edge=is_edge
            )
        if self.is_sketch and not fit.details["collapsed_to"]:
            curve = curve.moved(estimate - profiled.sketched.parameters[name])
        lower, upper = curve.at(self.tails)
        if limit := fit.details["collapsed_to"]:  # The fit has the estimates of the simpler family.
            own = profiled.family.limits[limit].get(name, profiled.sketched.parameters[name])
            estimate, upper = (np.inf if value > 1e9 * abs(estimate) > 0 else value for value in (own, upper))
        if name == "trials":
            lower, upper = np.ceil(lower - 0.01), np.floor(upper + 0.01)
        return _around(estimate, lower, upper)

    def _profiled(self, fit: Fit) -> _Profiled | None:
        if fit.name not in self._profiles:
            family, self._profiles[fit.name] = self.family_of(fit), None
            with _quiet():
                found = outcome_of(family, self.sample, {})
                if isinstance(found, Estimate) and found.surface is not None:
                    profiler = Profiler(found.surface, self.sample.rows.n_obs)
                    self._profiles[fit.name] = _Profiled(family, found.surface, profiler, found)
        return self._profiles[fit.name]

    def _quantile_curve(self, share: float, fit: Fit, tail: float) -> Confidence | None:
        traced, curve = self._curves.get((fit.name, share), (1.0, None))
        if traced > tail and (profiled := self._profiled(fit)) is not None:
            family, surface = profiled.family, profiled.surface
            is_edge = family.edges == family.parameters and self.sample.rows.exact.size > 0
            with _quiet():
                curve = profiled.profiler.confidence(
                    lambda theta: self._smooth_quantile(family, surface.model(theta), share), tail, is_edge=is_edge
                )
                if self.is_sketch and not fit.details["collapsed_to"]:
                    whole = fit.model.dist.parent if self.sample.window else fit.model
                    ours, sketched = (self._smooth_quantile(family, m, share) for m in (whole, profiled.sketched.model))
                    curve = curve.moved(ours - sketched)
            self._curves[fit.name, share] = tail, curve
        return curve

    def _smooth_quantile(self, family: ParametricFamily, model: Any, share: float) -> float:
        """One that moves whenever the parameters do: a count is spread over what rounds to it, and zeros below 0."""
        window = self.sample.window
        value = float(model.ppf(share) if window is None else quantile_within(model, window, share))
        if not (family.discrete or (isinstance(family, ZeroInflated) and value == 0)):
            return value
        ends = np.array([value - 1, value])
        if window is None:
            below, upto = model.cdf(ends)
        else:
            below, upto = probability_between(model, window[0], ends) / probability_between(model, *window)
        if family.discrete:
            return value - 0.5 + (share - below) / (upto - below)
        return (share - upto) * self.sample.rows.moments[0]

    def _as_values(self, smooth: Floats, fit: Fit) -> Floats:
        family = self.family_of(fit)
        if family.discrete:
            return np.maximum(np.ceil(smooth - 0.5), fit.model.support()[0]) + 0.0
        return np.maximum(smooth, 0) if family.axis != "line" else smooth


def _around(estimate: float, lower: float, upper: float) -> Bounded:
    return Bounded(float(estimate), float(min(lower, estimate)), float(max(upper, estimate)))
