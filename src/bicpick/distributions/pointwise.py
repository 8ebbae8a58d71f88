"""The log-likelihood of each observation under a fitted distribution."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bicpick.numerics.special import Floats

_NARROW = 1e-6  # An interval with less of its tail's probability than this is its width times the density.


def row_log_likelihoods(model: Any, lower: Floats, upper: Floats) -> Floats:
    """Densities where the bounds are equal, and otherwise probabilities. `model` is a frozen SciPy distribution."""
    values, is_exact = np.empty(len(lower)), lower == upper
    with np.errstate(all="ignore"):
        if is_exact.any():
            values[is_exact] = model.logpdf(lower[is_exact])
        if not is_exact.all():
            values[~is_exact] = _log_probabilities(model, lower[~is_exact], upper[~is_exact])
    return values


def on_demand(
    model: Any,
    lower: Floats,
    upper: Floats,
) -> Callable[[], Floats]:
    """The same, later. It does not hold `model`, which is a weak key elsewhere."""
    return partial(_of_family, model.dist, model.args, model.kwds, lower, upper)


def _of_family(family: Any, args: Any, kwds: Any, lower: Floats, upper: Floats) -> Floats:
    return row_log_likelihoods(family(*args, **kwds), lower, upper)


def _log_probabilities(model: Any, lower: Floats, upper: Floats) -> Floats:
    """From the nearer tail, so that the difference does not cancel."""
    below = model.cdf(lower)
    is_high = below > 0.5
    tail = np.where(is_high, model.sf(lower), model.cdf(upper))
    mass = tail - np.where(is_high, model.sf(upper), below)
    middle, width = lower / 2 + upper / 2, upper - lower
    at_middle = model.logpmf(np.round(middle)) if hasattr(model.dist, "pmf") else model.logpdf(middle)
    return np.where(mass > _NARROW * tail, np.log(mass), at_middle + np.log(width))
