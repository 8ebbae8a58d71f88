"""The built-in continuous families. Each is a standard form on the line, on logarithms or on logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from bicpick.distributions import family, forms
from bicpick.distributions.family import Estimate, NoFitError, ParametricFamily, to_vanishing, vanishing
from bicpick.distributions.forms import Density, Form, is_spike
from bicpick.distributions.sample import Scaled, Tally, UnivariateSample
from bicpick.numerics.special import Floats, exp_excess

Starts = list[Sequence[float]]

_LEAST_DF = 0.15
# Distances from the location to the smallest value, in units of the sample's spread.
_GAPS = np.r_[1e-13, 1e-11, 1e-9, np.geomspace(1e-7, 1e3, 21)]


@dataclass(frozen=True)
class Continuous(ParametricFamily):
    """`frozen` makes the SciPy distribution from the parameters. `theta` is the optimiser's version of them."""

    frozen: Callable[..., Any]
    n_starts: int = field(default=1, kw_only=True)  # More where the likelihood can have several peaks.

    def density(self, scaled: Scaled, theta: Floats) -> Density:
        raise NotImplementedError

    def starts(self, rows: Tally) -> Starts:
        raise NotImplementedError

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        """The parameters in the data's own units."""
        raise NotImplementedError

    def solution(self, rows: Tally) -> Sequence[float] | None:
        """The maximum for exact values, where it has a closed form."""
        return None

    def has_run_away(self, theta: Floats, scaled: Scaled) -> bool:
        return is_spike(self.density(scaled, theta), scaled.rows)

    def estimate(self, sample: UnivariateSample) -> Estimate:
        scaled = sample.on(self.axis)
        rows, density_at = scaled.rows, partial(self.density, scaled)
        if not rows.lower.size and (solution := self.solution(rows)) is not None:
            theta = np.array(solution)
            value = family.likelihood(density_at, rows, sample)(theta)
        else:
            starts = self.starts(rows.sketch)
            smooth = density_at(np.array(starts[0])).form.smooth
            has_run_away = partial(self.has_run_away, scaled=scaled)
            peak = family.maximise(density_at, rows, sample, starts, self.n_starts, smooth, has_run_away)
            theta, value = peak.point, peak.value
        values = [float(value) for value in self.values(theta, scaled, sample)]
        parameters = dict(zip(self.parameters, values, strict=True))
        return Estimate(value + scaled.log_jacobian, parameters, self.frozen(*values))


@dataclass(frozen=True)
class LocationScale(Continuous):
    """On logarithms or logits, the parameters are the location and scale there."""

    form: Form

    def density(self, scaled: Scaled, theta: Floats) -> Density:
        return Density(self.form, theta[0], np.exp(theta[1]))

    def starts(self, rows: Tally) -> Starts:
        (mean, deviation), (median, spread) = rows.moments, rows.middle
        if self.n_starts > 1:
            return [(median, np.log(spread)), *((at, np.log(spread / 4)) for at in rows.quantiles(0.25, 0.75))]
        # The widest start keeps an outlier from overflowing a thin tail.
        scales = (deviation, spread, np.ptp(rows.points[0]) / 8)
        return [(centre, np.log(scale)) for centre in (mean, median) for scale in scales]

    def solution(self, rows: Tally) -> Sequence[float] | None:
        if isinstance(self.form, forms.StandardNormal):
            return rows.moments[0], np.log(rows.moments[1])
        if isinstance(self.form, forms.Laplace):
            median = rows.quantiles(0.5, 0.5 + 0.25 / rows.n_obs).mean()
            return median, np.log(np.average(np.abs(rows.exact - median), weights=rows.exact_counts))
        return None

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        centre = scaled.centre
        origin = centre if self.axis == "line" else np.log(centre) if self.axis == "log" else special.logit(centre)
        return origin + scaled.unit * theta[0], scaled.unit * np.exp(theta[1])


class ShapeScale(LocationScale):
    """A location and scale on logarithms, reported as a shape and scale of the values themselves."""

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        return np.exp(-theta[1]), scaled.centre * np.exp(theta[0])


class LocationScaleT(Continuous):
    def density(self, scaled: Scaled, theta: Floats) -> Density:
        return Density(forms.StandardT(1 / vanishing(theta[2])), theta[0], np.exp(theta[1]))

    def starts(self, rows: Tally) -> Starts:
        (mean, deviation), (median, spread) = rows.moments, rows.middle
        return [
            (mean, np.log(deviation), to_vanishing(1 / 30)),
            (median, np.log(spread), to_vanishing(1 / 2)),
            *((at, np.log(spread / 4), to_vanishing(1)) for at in rows.quantiles(0.25, 0.75)),
        ]

    def has_run_away(self, theta: Floats, scaled: Scaled) -> bool:
        # Tails this heavy only pay as a way to sit on values that are equal but for arithmetic noise.
        is_too_heavy = scaled.rows.exact.size > 0 and 1 / vanishing(theta[2]) < _LEAST_DF
        return is_too_heavy or super().has_run_away(theta, scaled)

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        return 1 / vanishing(theta[2]), scaled.centre + scaled.unit * theta[0], scaled.unit * np.exp(theta[1])


def _log_mean(rows: Tally) -> float:
    """ln of the mean of the values whose logarithms these are."""
    values, counts = rows.points
    return values[-1] + np.log(np.average(np.exp(values - values[-1]), weights=counts))


class Exponential(Continuous):
    def density(self, scaled: Scaled, theta: Floats) -> Density:
        return Density(forms.GumbelMin(), theta[0], 1.0)

    def starts(self, rows: Tally) -> Starts:
        return [self.solution(rows)]

    def solution(self, rows: Tally) -> Sequence[float]:
        return (_log_mean(rows),)

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        return (scaled.centre * np.exp(theta[0]),)


class Gamma(Continuous):
    def density(self, scaled: Scaled, theta: Floats) -> Density:
        return Density(forms.LogGamma(np.exp(theta[1])), theta[0], np.exp(-theta[1] / 2))

    def starts(self, rows: Tally) -> Starts:
        (values, counts), log_mean = rows.points, _log_mean(rows)
        gap = np.average(exp_excess(values - log_mean), weights=counts)  # ln(mean) - mean(ln)
        return [(log_mean, -np.log(gap)), (log_mean, -np.log(2 * gap))]

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        return np.exp(theta[1]), scaled.centre * np.exp(theta[0] - theta[1])


class Lomax(Continuous):
    def density(self, scaled: Scaled, theta: Floats) -> Density:
        return Density(forms.LogLomax(vanishing(theta[1])), theta[0], 1.0)

    def starts(self, rows: Tally) -> Starts:
        low, median = rows.quantiles(0.1, 0.5)
        return [(_log_mean(rows), to_vanishing(0.05)), (median, to_vanishing(1)), (low, to_vanishing(4))]

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        return 1 / vanishing(theta[1]), scaled.centre * np.exp(theta[0]) / vanishing(theta[1])


class Beta(Continuous):
    def density(self, scaled: Scaled, theta: Floats) -> Density:
        form = forms.LogitBeta(*self._shapes(theta, scaled))
        return Density(form, theta[0], form.unit)

    def starts(self, rows: Tally) -> Starts:
        mean, deviation = rows.moments
        return [(centre, np.log(scale)) for centre in (mean, 0) for scale in (deviation, np.sqrt(deviation))]

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        return self._shapes(theta, scaled)

    def _shapes(self, theta: Floats, scaled: Scaled) -> tuple[float, float]:
        odds, precision = np.exp(special.logit(scaled.centre) + theta[0]), np.exp(-2 * theta[1])
        return (1 + odds) * precision, (1 + 1 / odds) * precision


class _Edged(Continuous):
    """A support that ends beyond the extreme row by the square of a parameter, and so can end right on it."""

    def _margins(self, rows: Tally) -> Floats:
        narrowest = min(rows.width.min(initial=np.inf), rows.middle[1])
        return np.sqrt([narrowest / 100, narrowest / 2, rows.middle[1]])


class Pareto(_Edged):
    def density(self, scaled: Scaled, theta: Floats) -> Density:
        return Density(forms.LogPareto(), scaled.rows.least - theta[0] ** 2, np.exp(theta[1]))

    def starts(self, rows: Tally) -> Starts:
        excess = abs(rows.moments[0] - rows.least)
        return [(margin, np.log(excess + margin**2)) for margin in self._margins(rows)]

    def solution(self, rows: Tally) -> Sequence[float]:
        return 0.0, np.log(rows.moments[0] - rows.least)

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        return np.exp(-theta[1]), sample.rows.least * np.exp(-(theta[0] ** 2))


class Uniform(_Edged):
    def density(self, scaled: Scaled, theta: Floats) -> Density:
        start = scaled.rows.least - theta[0] ** 2
        return Density(forms.Flat(), start, scaled.rows.greatest + theta[1] ** 2 - start)

    def starts(self, rows: Tally) -> Starts:
        return [(margin, margin) for margin in self._margins(rows)]

    def solution(self, rows: Tally) -> Sequence[float]:
        return 0.0, 0.0

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        return sample.rows.least - scaled.unit * theta[0] ** 2, sample.rows.greatest + scaled.unit * theta[1] ** 2


def _shaped(distribution: Any) -> Callable[[float, float], Any]:
    return lambda shape, scale: distribution(shape, scale=scale)


def _lognormal(meanlog: float, sdlog: float) -> Any:
    return stats.lognorm(sdlog, scale=np.exp(meanlog))


def _logit_normal(mean: float, sd: float) -> Any:
    return stats.johnsonsb(-mean / sd, 1 / sd)


_PLACED, _SHAPED = ("location", "scale"), ("shape", "scale")

CONTINUOUS: tuple[ParametricFamily, ...] = (
    LocationScale("normal", ("mean", "sd"), stats.norm, forms.StandardNormal()),
    LocationScale("logistic", _PLACED, stats.logistic, forms.Logistic()),
    LocationScale("laplace", _PLACED, stats.laplace, forms.Laplace()),
    LocationScale("gumbel", _PLACED, stats.gumbel_r, forms.GumbelMax()),
    LocationScale("gumbel_min", _PLACED, stats.gumbel_l, forms.GumbelMin()),
    Uniform("uniform", ("lower", "upper"), lambda lower, upper: stats.uniform(lower, upper - lower)),
    LocationScaleT("student_t", ("df", *_PLACED), stats.t, n_starts=4, limits={"normal": {"df": np.inf}}),
    LocationScale("cauchy", _PLACED, stats.cauchy, forms.Cauchy(), n_starts=3),
    Exponential("exponential", ("scale",), lambda scale: stats.expon(scale=scale), axis="log"),
    Gamma("gamma", _SHAPED, _shaped(stats.gamma), axis="log", twin="normal"),
    ShapeScale("weibull", _SHAPED, _shaped(stats.weibull_min), forms.GumbelMin(), axis="log", twin="gumbel_min"),
    LocationScale("lognormal", ("meanlog", "sdlog"), _lognormal, forms.StandardNormal(), axis="log", twin="normal"),
    ShapeScale("loglogistic", _SHAPED, _shaped(stats.fisk), forms.Logistic(), axis="log", twin="logistic"),
    Pareto("pareto", _SHAPED, _shaped(stats.pareto), axis="log"),
    Lomax("lomax", _SHAPED, _shaped(stats.lomax), axis="log", n_starts=3, limits={"exponential": {"shape": np.inf}}),
    Beta("beta", ("a", "b"), stats.beta, axis="logit"),
    LocationScale("logit_normal", ("meanlogit", "sdlogit"), _logit_normal, forms.StandardNormal(), axis="logit"),
)


@dataclass(frozen=True)
class Shifted(ParametricFamily):
    """A positive family whose start is estimated, by the best local maximum over locations.

    The global one is often infinite: a density with a pole at its start can put that pole on the smallest value.
    """

    plain: ParametricFamily

    def estimate(self, sample: UnivariateSample) -> Estimate:
        rows = sample.rows

        @cache
        def at(log_gap: float) -> Estimate | None:
            try:
                return self.plain.estimate(sample.starting_at(np.exp(log_gap)))
            except NoFitError:
                return None

        def profile(log_gap: float) -> float:
            estimate = at(log_gap)
            return -np.inf if estimate is None else estimate.log_likelihood

        grid = np.log(_GAPS * rows.middle[1])
        log_likelihoods = np.array([profile(log_gap) for log_gap in grid])
        if not np.isfinite(log_likelihoods).any():
            raise NoFitError(family.NOT_CONVERGED)
        noise = 100 * family.resolution(log_likelihoods.max(), rows.n_obs)
        rises = np.diff(log_likelihoods)
        peaks = [i for i in range(1, grid.size - 1) if rises[i - 1] > noise and rises[i] <= noise]
        found = [
            optimize.minimize_scalar(lambda g: -profile(g), bounds=(grid[i - 1], grid[i + 1]), method="bounded").x
            for i in peaks
        ]
        if abs(rises[0]) < 1e-3 + 1e-10 * rows.n_obs and rises[1] <= noise:  # A finite maximum on the edge.
            found.append(grid[0])
        best = max(found, key=profile, default=None)
        if rises[-1] > 0 and (best is None or log_likelihoods[-1] > profile(best)):
            raise NoFitError("degenerate: its location runs off to minus infinity")
        if best is None or (estimate := at(best)) is None:
            raise NoFitError(family.UNBOUNDED)
        location = min(rows.least - np.exp(best), np.nextafter(rows.least, -np.inf))
        model = estimate.model.dist(*estimate.model.args, **estimate.model.kwds, loc=location)
        return Estimate(estimate.log_likelihood, {**estimate.parameters, "location": float(location)}, model)


def shifted(plain: ParametricFamily) -> Shifted:
    return Shifted(plain.name, (*plain.parameters, "location"), plain, limits=plain.limits)
