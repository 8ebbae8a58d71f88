"""From the names and SciPy objects that a user asks for to families.

A SciPy distribution that is not built in is fitted through its public methods.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from scipy import stats

from bicpick.core.checks import unknown
from bicpick.core.errors import BicpickError
from bicpick.distributions.amounts import AMOUNTS
from bicpick.distributions.continuous import CONTINUOUS, GPD, shifted
from bicpick.distributions.counts import COUNTS, Mass, best_whole_number
from bicpick.distributions.family import (
    NOT_CONVERGED,
    Estimate,
    NoFitError,
    ParametricFamily,
    Surface,
    likelihood,
    maximise,
)
from bicpick.distributions.forms import Density, Form, is_spike
from bicpick.distributions.mixtures import MIXTURES
from bicpick.distributions.sample import Tally, UnivariateSample
from bicpick.distributions.scipy_models import Unfrozen
from bicpick.numerics.newton import Peak
from bicpick.numerics.special import Floats

BUILT_IN = {family.name: family for family in (*CONTINUOUS, GPD, *AMOUNTS, *MIXTURES, *COUNTS)}
# A Pareto's scale is already its start; with a location too it is the shifted Lomax.
_NEVER_SHIFTED = {"pareto", *(family.name for family in (*AMOUNTS, *MIXTURES))}

# SciPy's names for the same families. Its `geom` starts at 1, so it is another one.
_SCIPY_NAMES = {
    "binom": "binomial",
    "expon": "exponential",
    "fisk": "loglogistic",
    "gumbel_l": "gumbel_min",
    "gumbel_r": "gumbel",
    "lognorm": "lognormal",
    "nbinom": "negbin",
    "norm": "normal",
    "t": "student_t",
    "weibull_min": "weibull",
}
_SCIPY_TYPES: Any = (stats.rv_continuous, stats.rv_discrete)
MOST_SHAPES = 4
_UNSUITABLE = {
    "erlang": "is a gamma with a whole shape, which SciPy does not enforce; use 'gamma'",
    "poisson_binom": "has no fixed number of parameters; choose another family",
    "vonmises": "repeats along the line, so it is no density there; use 'vonmises_line'",
}
_TRIAL_SHAPES = (1.0, 2.0, 0.5, 5.0, -0.5)


def listed_families(wanted: Any) -> list[Any]:
    if wanted is None:
        return ["default"]
    return [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else list(wanted)


def is_default(item: object) -> bool:
    return isinstance(item, str) and item.strip().casefold() == "default"


def chosen_families(wanted: Any, defaults: Iterable[ParametricFamily], free_location: bool) -> list[ParametricFamily]:
    """Each family once, under the name it was first asked by. "default" stands for the `defaults`."""
    chosen: dict[object, ParametricFamily] = {}
    for item in listed_families(wanted):
        if is_default(item):
            found: Iterable[tuple[object, ParametricFamily]] = ((family.name, family) for family in defaults)
        else:
            found = [_resolved(item, free_location)]
        for identity, family in found:
            is_freed = free_location and family.axis == "log" and identity not in _NEVER_SHIFTED
            chosen.setdefault(identity, shifted(family) if is_freed else family)
    if not chosen:
        raise BicpickError("families is empty; name at least one, or leave it out for the default set.")
    return list(chosen.values())


def built_in_name(name: str) -> str:
    return _SCIPY_NAMES.get(name, name)


def _resolved(item: Any, free_location: bool) -> tuple[object, ParametricFamily]:
    if isinstance(item, _SCIPY_TYPES):
        if item is not vars(stats).get(item.name):
            return id(item), borrowed(item.name, item, free_location)
        return _resolved(item.name, free_location)
    if not isinstance(item, str):
        raise BicpickError(
            f"A family is a name or a SciPy distribution without parameters, such as scipy.stats.skewnorm, "
            f"not a {type(item).__name__}."
        )
    name = item.strip().casefold()
    if built_in_name(name) in BUILT_IN:
        return built_in_name(name), replace(BUILT_IN[built_in_name(name)], name=name)
    in_scipy = {key: value for key, value in vars(stats).items() if isinstance(value, _SCIPY_TYPES)}
    if name not in in_scipy:
        near = [] if get_close_matches(name, BUILT_IN, cutoff=0.75) else get_close_matches(name, in_scipy, n=1)
        raise BicpickError(f"{unknown('family', item, [*BUILT_IN, *near])} Any name in scipy.stats works too.")
    return name, borrowed(name, in_scipy[name], free_location)


@dataclass(frozen=True)
class _Borrowed:
    distribution: Any
    shapes: tuple[float, ...]

    def log_cdf(self, z: Floats) -> Floats:
        return self.distribution.logcdf(z, *self.shapes)

    def log_sf(self, z: Floats) -> Floats:
        return self.distribution.logsf(z, *self.shapes)


class _BorrowedForm(_Borrowed, Form):
    smooth = False

    def log_density(self, z: Floats) -> Floats:
        return self.distribution.logpdf(z, *self.shapes)


class _BorrowedMass(_Borrowed, Mass):
    def log_mass(self, count: Floats) -> Floats:
        return self.distribution.logpmf(count, *self.shapes)

    def _open_below(self, count: Floats) -> Floats:
        return count


@dataclass(frozen=True)
class SciPyContinuous(ParametricFamily):
    """`theta` is the shapes, the logarithm of the scale and, unless it is fixed at zero, the location."""

    distribution: Any

    def estimate(self, sample: UnivariateSample) -> Estimate:
        scaled, n_shapes = sample.on("line"), self.distribution.numargs
        is_fixed = "loc" not in self.parameters
        # With the location at zero there is no centring, which would cost the smallest values their digits.
        centre = 0.0 if is_fixed else scaled.centre
        unit = scaled.centre if is_fixed and scaled.centre > 0 else scaled.unit
        rows = sample.rows.standardised(centre, unit)

        def density_at(theta: Floats) -> Density:
            form = _BorrowedForm(self.distribution, tuple(theta[:n_shapes]))
            return Density(form, 0.0 if is_fixed else theta[-1], np.exp(theta[n_shapes]))

        def has_run_away(theta: Floats) -> bool:
            density = density_at(theta)
            return _has_pole_on_a_value(density, rows, is_fixed) or (not is_fixed and is_spike(density, rows))

        def values_at(theta: Floats) -> tuple[list[float], float, float]:
            density = density_at(theta)
            return theta[:n_shapes].tolist(), float(centre + unit * density.location), float(unit * density.scale)

        def parameters_at(theta: Floats) -> dict[str, float]:
            shapes, location, scale = values_at(theta)
            return dict(zip(self.parameters, [*shapes, *[location] * (not is_fixed), scale], strict=True))

        def model_at(theta: Floats) -> Unfrozen:
            shapes, location, scale = values_at(theta)
            return Unfrozen(self.distribution, (*shapes, location, scale), {})

        starts = self._starts(rows, is_fixed)
        peak = maximise(density_at, rows, sample, starts, n_starts=3, smooth=False, has_run_away=has_run_away)
        model = _covering(self.distribution, *values_at(peak.point), sample.rows)
        surface = Surface(peak.point, likelihood(density_at, rows, sample), parameters_at, model_at)
        return Estimate(peak.value - rows.n_exact * np.log(unit), parameters_at(peak.point), model, surface)

    def _starts(self, rows: Tally, is_fixed: bool) -> list[list[float]]:
        """SciPy's own fit to some quantiles, and a grid of shapes placed to cover the rows."""
        points = rows.quantiles(0, *np.linspace(0.002, 0.998, int(min(rows.n_obs, 250))), 1)
        guesses = []
        with suppress(ValueError, RuntimeError, ArithmeticError, TypeError):  # The grid remains.
            guesses.append(self.distribution.fit(points, **({"floc": 0} if is_fixed else {})))
        first, last = points[0] - 0.05 * np.ptp(points), points[-1] + 0.05 * np.ptp(points)
        for shapes in _valid_shapes(self.distribution):
            low, median, high = self.distribution.ppf([0.001, 0.5, 0.999], *shapes)
            scale = rows.middle[0] / median if is_fixed else (last - first) / (high - low)
            guesses += [(*shapes, first - low * scale, scale), (*shapes, rows.middle[0] - median, 1.0)]
        return [[*shapes, np.log(scale), *([] if is_fixed else [location])] for *shapes, location, scale in guesses]


def _has_pole_on_a_value(density: Density, rows: Tally, starts_at_zero: bool) -> bool:
    """Whether the density is higher on some value than just beside it.

    SciPy's `support` cannot say where to look: it gives the whole line for some families that end, such as pearson3,
    and others have a pole in the middle. A pole that is fixed at zero is harmless.
    """
    reach = 1e-5 * rows.middle[1]
    values = rows.exact[rows.exact > 1000 * reach] if starts_at_zero else rows.exact
    before, on, after = (
        density.form.log_density((values + shift - density.location) / density.scale) for shift in (-reach, 0, reach)
    )
    return bool(np.any(on > np.fmax(before, after) + 1e-3))


def _covering(distribution: Any, shapes: list[float], location: float, scale: float, rows: Tally) -> Any:
    """Frozen, and widened by a rounding error if going back to the data's units pushed a value off its support."""
    model = distribution(*shapes, loc=location, scale=scale)
    (start, end), slack = model.support(), 8 * np.spacing(max(abs(location), abs(rows.least), abs(rows.greatest)))
    if start <= rows.least and rows.greatest <= end:
        return model
    low, high = distribution.support(*shapes)
    if np.isfinite(high - low):
        scale += 4 * slack / (high - low)
        return distribution(*shapes, loc=start - 2 * slack - low * scale, scale=scale)
    return distribution(*shapes, loc=location + (slack if end < rows.greatest else -slack), scale=scale)


@dataclass(frozen=True)
class SciPyDiscrete(ParametricFamily):
    """The location stays at zero. One shape may be a whole number, such as a number of trials."""

    distribution: Any

    def estimate(self, sample: UnivariateSample) -> Estimate:
        rows, mean = sample.rows, abs(sample.rows.moments[0])

        def distribution_at(theta: Floats) -> Mass:
            return _BorrowedMass(self.distribution, tuple(theta))

        trials = sorted({0.05, 0.5, 0.95, 1.5, 3.0, mean, 1 / (1 + mean), rows.greatest + 0.5})
        rough = likelihood(distribution_at, rows.sketch, sample)
        starts = sorted(map(np.array, product(trials, repeat=len(self.parameters))), key=rough, reverse=True)[:3]
        if rough(starts[0]) == -np.inf:
            raise NoFitError("not applicable: no parameters were found under which all the values can occur")
        nudged = starts[0] * (1 + 1e-6 * np.eye(starts[0].size))
        whole = [i for i, shapes in enumerate(nudged) if np.isnan(self.distribution.support(*shapes)[0])]
        surface = None  # The likelihood is no smooth function of a whole number.
        if not whole:
            peak = maximise(distribution_at, rows, sample, starts, n_starts=3, smooth=False)
            value, shapes = peak.value, peak.point
            surface = Surface(
                shapes,
                likelihood(distribution_at, rows, sample),
                lambda theta: dict(zip(self.parameters, theta, strict=True)),
                lambda theta: Unfrozen(self.distribution, tuple(theta), {}),
            )
        elif len(whole) == 1 < len(self.parameters):
            value, shapes = self._over_whole_shape(sample, whole[0], np.delete(starts[0], whole[0]))
        else:
            raise NoFitError("not applicable: its whole-number shapes cannot be estimated")
        parameters = dict(zip(self.parameters, shapes.tolist(), strict=True))
        return Estimate(value, parameters, self.distribution(*parameters.values()), surface)

    def _over_whole_shape(self, sample: UnivariateSample, place: int, start: Floats) -> tuple[float, Floats]:
        @cache
        def peak_at(number: int) -> Peak | None:
            def distribution_at(theta: Floats) -> Mass:
                return _BorrowedMass(self.distribution, tuple(np.insert(theta, place, number)))

            try:
                return maximise(distribution_at, sample.rows, sample, [start], smooth=False)
            except NoFitError:
                return None

        least = max(round(sample.rows.greatest + 0.5), 1)
        number = best_whole_number(lambda number: getattr(peak_at(number), "value", -np.inf), least, 1000 * least)
        if (peak := peak_at(number)) is None:
            raise NoFitError(NOT_CONVERGED)
        return peak.value, np.insert(peak.point, place, number)


def _valid_shapes(distribution: Any) -> list[tuple[float, ...]]:
    """A few sets of shapes that the distribution accepts."""
    grid = product(_TRIAL_SHAPES, repeat=distribution.numargs)
    valid = [shapes for shapes in grid if not np.isnan(distribution.support(*shapes)[0])]
    return valid[:: len(valid) // 25 + 1]


def borrowed(name: str, distribution: Any, free_location: bool) -> ParametricFamily:
    shapes = tuple(shape.strip() for shape in distribution.shapes.split(",")) if distribution.shapes else ()
    if name in _UNSUITABLE:
        raise BicpickError(f"'{name}' {_UNSUITABLE[name]}.")
    if len(shapes) > MOST_SHAPES:
        raise BicpickError(f"'{name}' has {len(shapes)} shapes; choose a family with at most {MOST_SHAPES}.")
    if isinstance(distribution, stats.rv_discrete):
        if not shapes:
            raise BicpickError(f"'{name}' has no parameters to estimate; choose another family.")
        return SciPyDiscrete(name, shapes, distribution, discrete=True)
    supports = [distribution.support(*values) for values in _valid_shapes(distribution)]
    # Some shapes may end the support, as a generalised Pareto's negative ones do.
    is_positive = all(start >= 0 for start, _ in supports) and any(end == np.inf for _, end in supports)
    if is_positive and not free_location:
        return SciPyContinuous(name, (*shapes, "scale"), distribution, axis="log")
    return SciPyContinuous(name, (*shapes, "loc", "scale"), distribution)
