"""Special functions: logarithms of densities and tails that keep their digits when shapes or counts are huge.

The textbook formulas subtract terms of size `n ln n`. These are the saddle-point forms of Loader
(2000), "Fast and accurate computation of binomial probabilities", which do not.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]
LogFunction = Callable[[Floats], Floats]

LOG_2PI = float(np.log(2 * np.pi))
_HUGE_SHAPE = 1e5


def stirling_error(x: Any) -> Any:
    """`ln x! - ln(sqrt(2 pi x) (x / e)^x)`."""
    x = np.asarray(x, dtype=np.float64)
    r = 1 / (x * x)
    error = np.asarray((1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x)
    if (is_small := x < 15).any():
        small = x[is_small]
        error[is_small] = special.gammaln(small + 1) - (small + 0.5) * np.log(small) + small - LOG_2PI / 2
    return error[()]


def exp_excess(u: Any) -> Any:
    """`exp(u) - 1 - u`."""
    u = np.asarray(u)
    excess = np.asarray(np.expm1(u) - u)
    if (is_small := np.abs(u) < 0.01).any():
        s = u[is_small]
        excess[is_small] = s * s * (1 / 2 + s * (1 / 6 + s * (1 / 24 + s * (1 / 120 + s * (1 / 720 + s / 5040)))))
    return excess[()]


def log_ratio(top: Any, bottom: Any, difference: Any) -> Any:
    """`ln(top / bottom)`, given also `top - bottom`, which holds more digits when the two are close."""
    relative = difference / bottom
    return np.where(np.abs(relative) < 0.5, np.log1p(relative), np.log(top) - np.log(bottom))


def log_poisson(count: Floats, mean: float) -> Floats:
    deviance = count * exp_excess(log_ratio(mean, count, mean - count))
    return np.where(count == 0, -mean, -deviance - stirling_error(count) - (LOG_2PI + np.log(count)) / 2)


def log_binomial(hits: Any, misses: Any, p: Any, q: Any) -> Any:
    """`ln(C(hits + misses, hits) p^hits q^misses)` for positive, possibly fractional, counts and q = 1 - p."""
    total, shortfall = hits + misses, misses * p - hits * q
    deviance = hits * exp_excess(log_ratio(total * p, hits, shortfall))
    deviance += misses * exp_excess(log_ratio(total * q, misses, -shortfall))
    stirling = stirling_error(total) - stirling_error(hits) - stirling_error(misses)
    return stirling - deviance + (np.log(1 / hits + 1 / misses) - LOG_2PI) / 2


def log_tail(probability: Floats) -> Floats:
    """The logarithm, or minus infinity where too few digits are left. Callers then integrate the density."""
    return np.log(np.where(probability < 1e-280, 0.0, probability))


def log_gamma_tail(shape: Any, u: Floats, *, upper: bool) -> Floats:
    """ln of the chance that a gamma variable lies below, or above, `exp(u)` times its mean."""
    shape, u = np.broadcast_arrays(shape, u)
    result, huge = np.empty(u.shape), shape > _HUGE_SHAPE
    incomplete = special.gammaincc if upper else special.gammainc
    result[~huge] = log_tail(incomplete(shape[~huge], shape[~huge] * np.exp(u[~huge])))
    if huge.any():
        # Barndorff-Nielsen's r*, with an error of order shape^-1.5. SciPy's series stop short out here.
        root_shape, u = np.sqrt(shape[huge]), u[huge]
        root = np.sign(u) * np.sqrt(2 * exp_excess(u))
        correction = np.where(np.abs(u) < 1e-5, 1 / 3, np.log(np.expm1(u) / root) / root)
        deviate = root * root_shape + correction / root_shape
        result[huge] = special.log_ndtr(-deviate if upper else deviate)
    return result


def log_between(log_cdf: LogFunction, log_sf: LogFunction, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """`ln P(lower < X <= upper)` from the nearer tail, and ln of the share of that tail which it is."""

    def at(function: LogFunction, points: Floats, at_infinity: float) -> Floats:
        values = np.where(points == at_infinity, 0.0, -np.inf)
        if (finite := np.isfinite(points)).any():
            values[finite] = function(points[finite])
        return values

    outer, inner = np.zeros(lower.shape), np.empty(lower.shape)
    bounded = upper < np.inf
    outer[bounded] = at(log_cdf, upper[bounded], np.inf)
    left = outer < -np.log(2)
    inner[left] = at(log_cdf, lower[left], np.inf)
    outer[~left], inner[~left] = at(log_sf, lower[~left], -np.inf), at(log_sf, upper[~left], -np.inf)
    share = np.log(-np.expm1(inner - outer))
    return np.where(outer == -np.inf, -np.inf, outer + share), share
