"""The built-in continuous families. Each is a standard form on the line, on logarithms or on logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from bicpick.distributions import family, forms
from bicpick.distributions.family import Estimate, NoFitError, ParametricFamily, Surface, to_vanishing, vanishing
from bicpick.distributions.forms import Density, Form, is_spike
from bicpick.distributions.sample import Scaled, Tally, UnivariateSample
from bicpick.distributions.scipy_models import Unfrozen, unfrozen
from bicpick.numerics.special import Floats, exp_excess

Starts = list[Sequence[float]]

_LEAST_DF = 0.15
_LEAST_SHAPE = -0.99  # Below -1 the extreme-value families have a pole at their upper end.
# Distances from the location to the smallest value, in units of the sample's spread.
_GAPS = np.r_[1e-13, 1e-11, 1e-9, np.geomspace(1e-7, 1e3, 21)]


@dataclass(frozen=True)
class Continuous(ParametricFamily):
    """`in_scipy` makes the SciPy distribution from the parameters. `theta` is the optimiser's version of them."""

    in_scipy: Callable[..., Unfrozen]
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
        objective = family.likelihood(density_at, rows, sample)
        if not rows.lower.size and rows.window is None and (solution := self.solution(rows)) is not None:
            theta = np.array(solution)
            value = objective(theta)
        else:
            starts = self.starts(rows.sketch)
            form = density_at(np.array(starts[0])).form
            smooth = form.smooth or (
                isinstance(form, forms.Laplace) and not rows.exact.size
            )  # Intervals hide its kink.
            has_run_away = partial(self.has_run_away, scaled=scaled)
            peak = family.maximise(density_at, rows, sample, starts, self.n_starts, smooth, has_run_away)
            theta, value = peak.point, peak.value

        def parameters_at(theta: Floats) -> dict[str, float]:
            return dict(zip(self.parameters, map(float, self.values(theta, scaled, sample)), strict=True))

        surface = Surface(
            theta,
            lambda theta: objective(theta) + scaled.log_jacobian,
            parameters_at,
            lambda theta: self.in_scipy(*parameters_at(theta).values()),
        )
        return Estimate(value + scaled.log_jacobian, parameters_at(theta), surface.model(theta).frozen(), surface)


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


class GeneralisedExtremeValue(Continuous):
    def density(self, scaled: Scaled, theta: Floats) -> Density:
        return Density(forms.ExtremeValue(theta[2] if theta[2] > -1 else np.nan), theta[0], np.exp(theta[1]))

    def starts(self, rows: Tally) -> Starts:
        """Through the quartiles at several shapes, and then widened to cover every row."""
        (median, spread), (low, high) = rows.middle, rows.quantiles(0.25, 0.75)
        starts: Starts = []
        for shape in (-0.5, -0.2, 0.01, 0.3, 0.8):
            first, middle, last = np.expm1(-shape * np.log(-np.log([0.25, 0.5, 0.75]))) / shape
            beyond = median - rows.least if shape > 0 else rows.greatest - median
            scale = max((high - low or spread) / (last - first), 1.1 * beyond / abs(middle + 1 / shape))
            starts.append((median - scale * middle, np.log(scale), shape))
        return starts

    def has_run_away(self, theta: Floats, scaled: Scaled) -> bool:
        # With a huge shape, the density is a spike beside the start of its support.
        return not _LEAST_SHAPE < theta[2] < 1 / _LEAST_DF or super().has_run_away(theta, scaled)

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        return theta[2], scaled.centre + scaled.unit * theta[0], scaled.unit * np.exp(theta[1])


class GeneralisedPareto(Continuous):
    def density(self, scaled: Scaled, theta: Floats) -> Density:
        return Density(forms.LogLomax(theta[1] if theta[1] > -1 else np.nan), theta[0], 1.0)

    def starts(self, rows: Tally) -> Starts:
        return [(_log_mean(rows), 0.05), (rows.middle[0], 1.0), (rows.greatest + np.log(0.6), -0.5)]

    def has_run_away(self, theta: Floats, scaled: Scaled) -> bool:
        return theta[1] < _LEAST_SHAPE

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        return theta[1], scaled.centre * np.exp(theta[0])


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


def _shaped(distribution: Any) -> Callable[[float, float], Unfrozen]:
    return lambda shape, scale: unfrozen(distribution)(shape, scale=scale)


def _lognormal(meanlog: float, sdlog: float) -> Unfrozen:
    return unfrozen(stats.lognorm)(sdlog, scale=np.exp(meanlog))


def _logit_normal(mean: float, sd: float) -> Unfrozen:
    return unfrozen(stats.johnsonsb)(-mean / sd, 1 / sd)


def _extreme_value(shape: float, location: float, scale: float) -> Unfrozen:
    return unfrozen(stats.genextreme)(-shape, location, scale)  # SciPy's shape has the opposite sign.


def _uniform(lower: float, upper: float) -> Unfrozen:
    return unfrozen(stats.uniform)(lower, upper - lower)


_PLACED, _SHAPED = ("location", "scale"), ("shape", "scale")

CONTINUOUS: tuple[Continuous, ...] = (
    LocationScale("normal", ("mean", "sd"), unfrozen(stats.norm), forms.StandardNormal()),
    LocationScale("logistic", _PLACED, unfrozen(stats.logistic), forms.Logistic()),
    LocationScale("laplace", _PLACED, unfrozen(stats.laplace), forms.Laplace()),
    LocationScale("gumbel", _PLACED, unfrozen(stats.gumbel_r), forms.GumbelMax()),
    LocationScale("gumbel_min", _PLACED, unfrozen(stats.gumbel_l), forms.GumbelMin()),
    Uniform("uniform", ("lower", "upper"), _uniform, edges=("lower", "upper")),
    LocationScaleT("student_t", ("df", *_PLACED), unfrozen(stats.t), n_starts=4, limits={"normal": {"df": np.inf}}),
    LocationScale("cauchy", _PLACED, unfrozen(stats.cauchy), forms.Cauchy(), n_starts=3),
    GeneralisedExtremeValue("gev", ("shape", *_PLACED), _extreme_value, n_starts=2),
    Exponential("exponential", ("scale",), lambda scale: unfrozen(stats.expon)(scale=scale), axis="log"),
    Gamma("gamma", _SHAPED, _shaped(stats.gamma), axis="log", twin="normal"),
    ShapeScale("weibull", _SHAPED, _shaped(stats.weibull_min), forms.GumbelMin(), axis="log", twin="gumbel_min"),
    LocationScale("lognormal", ("meanlog", "sdlog"), _lognormal, forms.StandardNormal(), axis="log", twin="normal"),
    ShapeScale("loglogistic", _SHAPED, _shaped(stats.fisk), forms.Logistic(), axis="log", twin="logistic"),
    Pareto("pareto", _SHAPED, _shaped(stats.pareto), axis="log", edges=("scale",)),
    Lomax("lomax", _SHAPED, _shaped(stats.lomax), axis="log", n_starts=3, limits={"exponential": {"shape": np.inf}}),
    Beta("beta", ("a", "b"), unfrozen(stats.beta), axis="logit"),
    LocationScale("logit_normal", ("meanlogit", "sdlogit"), _logit_normal, forms.StandardNormal(), axis="logit"),
)
# No default: with a positive shape it is the Lomax, which would then have two shares of the probability.
GPD = GeneralisedPareto("gpd", _SHAPED, _shaped(stats.genpareto), axis="log", n_starts=3)


@dataclass(frozen=True)
class Shifted(ParametricFamily):
    """A positive family whose start is estimated, by the best local maximum over locations.

    The global one is often infinite: a density with a pole at its start can put that pole on the smallest value.
    """

    plain: Continuous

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
        parameters = {**estimate.parameters, "location": float(location)}
        return Estimate(estimate.log_likelihood, parameters, model, self._surface(sample, estimate, np.exp(best)))

    def _surface(self, sample: UnivariateSample, estimate: Estimate, gap: float) -> Surface:
        """`theta` is the plain family's, and then the gap below the smallest value."""
        spread, least = sample.rows.middle[1], sample.rows.least

        def gap_at(last: float) -> float:
            return spread * (vanishing(last) + _GAPS[0])

        @lru_cache(maxsize=64)
        def moved(last: float) -> UnivariateSample:
            return sample.starting_at(gap_at(last))

        def log_likelihood(theta: Floats) -> float:
            scaled = moved(theta[-1]).on("log")
            density_at = partial(self.plain.density, scaled)
            return family.likelihood(density_at, scaled.rows, sample)(theta[:-1]) + scaled.log_jacobian

        def parameters_at(theta: Floats) -> dict[str, float]:
            values = self.plain.values(theta[:-1], moved(theta[-1]).on("log"), moved(theta[-1]))
            return dict(zip(self.parameters, (*values, least - gap_at(theta[-1])), strict=True))

        def model_at(theta: Floats) -> Unfrozen:
            *values, location = parameters_at(theta).values()
            plain = self.plain.in_scipy(*values)
            return Unfrozen(plain.dist, plain.args, {**plain.kwds, "loc": location})

        assert estimate.surface is not None
        point = np.r_[estimate.surface.point, to_vanishing(gap / spread)]
        return Surface(point, log_likelihood, parameters_at, model_at)


def shifted(plain: Any) -> Shifted:
    edges = ("location",) if isinstance(plain, Exponential | Lomax | GeneralisedPareto) else ()
    return Shifted(plain.name, (*plain.parameters, "location"), plain, limits=plain.limits, edges=edges)
