"""A user's parameters: their names, their bounds, and coordinates in which the bounds vanish."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit

from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted
from bicpick.numerics.newton import Floats

MOST_PARAMETERS = 200

Bounds = Sequence[tuple[float | None, float | None]]


@dataclass(frozen=True)
class Parameters:
    """Free coordinates are a logit between two bounds, a logarithm beside one, and the value itself otherwise."""

    names: tuple[str, ...]
    start: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def checked(cls, start: Any, bounds: Bounds | None, names: Sequence[str] | None) -> Self:
        try:
            values = np.atleast_1d(np.asarray(start, dtype=np.float64))
        except (TypeError, ValueError) as error:
            raise BicpickError(f"start must list one number for each parameter, not {start!r}.") from error
        if values.ndim != 1 or not np.isfinite(values).all():
            raise BicpickError(f"start must list one finite number for each parameter, not {start!r}.")
        if len(values) > MOST_PARAMETERS:
            raise BicpickError(f"start has {len(values)} parameters; the limit is {MOST_PARAMETERS}. Use BIC instead.")
        labels = tuple(f"theta[{i}]" for i in range(len(values))) if names is None else tuple(map(str, names))
        if len(labels) != len(values) or len(set(labels)) != len(values):
            raise BicpickError(f"names must give {counted(len(values), 'different name')}, one for each of start.")
        lower, upper = _limits(bounds, len(values))
        for name, value, low, high in zip(labels, values, lower, upper, strict=True):
            if not low < value < high:
                raise BicpickError(
                    f"Start '{name}' strictly between its bounds {low:g} and {high:g}, not at {value:g}."
                )
        return cls(labels, values, lower, upper)

    def free_start(self) -> Floats:
        above, below = np.log(self.start - self.lower), np.log(self.upper - self.start)
        with np.errstate(invalid="ignore"):
            return self._by_bounds(above - below, above, -below, self.start)

    def values(self, free: Floats) -> Floats:
        with np.errstate(all="ignore"):
            width = self.upper - self.lower
            between = np.where(free < 0, self.lower + width * expit(free), self.upper - width * expit(-free))
            return self._by_bounds(between, self.lower + np.exp(free), self.upper - np.exp(-free), free)

    def derivatives(self, free: Floats) -> Floats:
        """Of each value by its free coordinate."""
        with np.errstate(all="ignore"):
            between = (self.upper - self.lower) * expit(free) * expit(-free)
            return self._by_bounds(between, np.exp(free), np.exp(-free), np.ones_like(free))

    def _by_bounds(self, both: Floats, only_lower: Floats, only_upper: Floats, neither: Floats) -> Floats:
        has_upper = np.isfinite(self.upper)
        return np.where(
            np.isfinite(self.lower), np.where(has_upper, both, only_lower), np.where(has_upper, only_upper, neither)
        )


def _limits(bounds: Bounds | None, n_params: int) -> tuple[Floats, Floats]:
    refusal = BicpickError(
        f"bounds must list {counted(n_params, 'pair')} (lower, upper), with None for no bound, not {bounds!r}."
    )
    try:
        pairs = [
            (-math.inf if low is None else float(low), math.inf if high is None else float(high))
            for low, high in ([(None, None)] * n_params if bounds is None else bounds)
        ]
    except (TypeError, ValueError) as error:
        raise refusal from error
    if len(pairs) != n_params:
        raise refusal
    lower, upper = np.reshape(pairs, (n_params, 2)).T
    return lower, upper
