"""From the names and SciPy objects that a user asks for to families."""

from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from scipy import stats

from bicpick.core.checks import unknown
from bicpick.core.errors import BicpickError
from bicpick.distributions.continuous import CONTINUOUS, shifted
from bicpick.distributions.counts import COUNTS
from bicpick.distributions.custom import borrowed
from bicpick.distributions.family import ParametricFamily

BUILT_IN = {family.name: family for family in (*CONTINUOUS, *COUNTS)}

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


def chosen_families(wanted: Any, defaults: Iterable[ParametricFamily], free_location: bool) -> list[ParametricFamily]:
    """Each family once, under the name it was first asked by. "default" stands for the `defaults`."""
    if wanted is None:
        wanted = "default"
    chosen: dict[object, ParametricFamily] = {}
    for item in [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else wanted:
        if isinstance(item, str) and item.strip().casefold() == "default":
            found: Iterable[tuple[object, ParametricFamily]] = ((family.name, family) for family in defaults)
        else:
            found = [_resolved(item, free_location)]
        for identity, family in found:
            # A Pareto's scale is already its start; with a location too it is the shifted Lomax.
            is_freed = free_location and family.axis == "log" and identity != "pareto"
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
