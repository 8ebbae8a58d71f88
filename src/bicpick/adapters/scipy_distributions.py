"""SciPy's fit results and frozen distributions, neither of which records what was held fixed."""

from dataclasses import replace
from typing import Any

import numpy as np

from bicpick.adapters.ascent import Ascent, over_parameters
from bicpick.adapters.claims import Claim
from bicpick.adapters.fits import itemised_fit
from bicpick.adapters.likelihoods import Floats, Response
from bicpick.adapters.training import Training, finite_numbers
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, listed
from bicpick.numerics.newton import guarded

DEFAULTS = {"loc": 0.0, "scale": 1.0}
_SHARES = [sign * 10.0**-power for power in range(1, 7) for sign in (1, -1)]


def fit_result(result: Any) -> Claim:
    """What `scipy.stats.fit` returns."""
    response = Response.of(finite_numbers(result._data, "The data"))
    return replace(_scored(result._dist, result.params._asdict(), response), converged=result.success is not False)


def frozen(distribution: Any, training: Training) -> Claim:
    """Such as `gamma(*gamma.fit(values))`, with the values as y or X."""
    data = training.X if training.y is None else training.y
    if data is None:
        raise BicpickError("A SciPy distribution does not keep its data; pass the values as X.")
    values = finite_numbers(data, "The data")
    if values.shape not in ((len(values),), (len(values), 1)) or training.weights is not None:
        raise BicpickError("A SciPy distribution is scored on one column of values, with frequencies= at most.")
    family = distribution.dist
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", *([] if hasattr(family, "pmf") else ["scale"])]
    given = {**DEFAULTS, **dict(zip(names, distribution.args, strict=False)), **distribution.kwds}
    if any(np.ndim(value) for value in given.values()):
        raise BicpickError("The distribution has arrays for parameters; build a bicpick.Fit from its likelihood.")
    response = Response.of(values.ravel(), frequencies=training.frequencies)
    return _scored(family, {name: given[name] for name in names}, response)


def _scored(family: Any, parameters: dict[str, float], response: Response) -> Claim:
    is_discrete = hasattr(family, "pmf")
    log_density = family.logpmf if is_discrete else family.logpdf

    def log_likelihood(point: Floats) -> float:
        return response.total(log_density(response.values, *point))

    point = np.array(list(parameters.values()), dtype=np.float64)
    value, spread = log_likelihood(point), float(parameters.get("scale", 1))
    fixed, gains = {}, [0.0]
    # A count's location that starts the support at 0 or 1 is a choice of definition, such as geom(p, loc=-1).
    usual = {**DEFAULTS, "loc": parameters["loc"]} if is_discrete and family.support(*point)[0] in (0, 1) else DEFAULTS
    for position, (name, setting) in enumerate(parameters.items()):
        unit = np.eye(len(point))[position] * (spread if name == "loc" else abs(setting) or 1)
        gain = max(guarded(log_likelihood)(point + share * unit) for share in _SHARES) - value
        # An estimate cannot be bettered by moving it, and is seldom a round number.
        is_round = float(f"{setting:.5g}") == setting
        # A whole-number shape, such as the binomial's trials, cannot be moved a little. Most are set by design.
        is_pinned = is_discrete and (
            setting == usual["loc"] if name == "loc" else np.isnan(log_likelihood(point + 1e-9 * unit))
        )
        if is_pinned or (is_round and gain > 1e-9):
            fixed[name] = setting
        else:
            gains.append(gain)
    # Parameters may gain only together. A count's location cannot move a little.
    is_free = np.array([name not in fixed and not (is_discrete and name == "loc") for name in parameters])

    def moved(free: Floats) -> float:
        values = point.copy()
        values[is_free] = free
        return log_likelihood(values)

    # The maximum is not scored, since the parameter that gains may be one that the user fixed.
    ascent = Ascent(max(*gains, over_parameters(moved, point[is_free]).gain))
    counts = {name: 1 for name in parameters if name not in fixed}
    observations = response.observations("mass" if is_discrete else "density")
    notes = [_counting_note(list(counts), fixed, usual)]
    refit = "Refit to these values with wider bounds, or take off a parameter that you fixed with extra_params=-1."
    return Claim(itemised_fit(log_density(response.values, *point), counts, observations, notes), ascent, refit)


def _counting_note(estimated: list[str], fixed: dict[str, float], usual: dict[str, float]) -> Note:
    message = (
        f"SciPy does not record what was estimated. Counted: {listed(estimated) or 'nothing'}. Taken as fixed: "
        f"{listed(f'{name}={value:g}' for name, value in fixed.items()) or 'nothing'}. Correct that with extra_params=."
    )
    return Note("taken_as_known", message, doubt=any(usual.get(name) != value for name, value in fixed.items()))
