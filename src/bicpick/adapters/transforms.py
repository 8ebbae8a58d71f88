"""Recognising one response as a transform of another, from the values alone."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from bicpick.adapters.likelihoods import Floats

SCREENED_VALUES = 500

Test = Callable[[Floats, Floats], bool]


class Curve(NamedTuple):
    """A smooth one-to-one function. `n_params` is 1 if its constant looks estimated from the data."""

    name: str
    function: Callable[[Floats], Floats]
    derivative: Callable[[Floats], Floats]
    n_params: int = 0
    is_convex: bool = False


class Transform(NamedTuple):
    """`curve`, then a change of units. `log_slopes` holds ln |derivative| for each row."""

    curve: Curve
    log_slopes: Floats


def agree(first: Floats, second: Floats) -> bool:
    """Equal but for rounding, single precision included, which must be small beside the spread."""
    spread = np.ptp(first, axis=0)
    tolerance = np.minimum(2e-7 * np.abs(first).max(axis=0), 1e-4 * spread) + 1e-15 * np.abs(first)
    return bool((np.abs(first - second) <= tolerance).all())


LINEAR = Curve("a change of units", lambda y: y, np.ones_like)
NAMED_CURVES = (
    LINEAR,
    Curve("the logarithm", np.log, np.reciprocal),
    Curve("the logarithm of 1 + y", np.log1p, lambda y: 1 / (1 + y)),
    Curve("the square root", np.sqrt, lambda y: 0.5 / np.sqrt(y)),
    Curve("the reciprocal", np.reciprocal, lambda y: y**-2.0),
    Curve("the cube root", np.cbrt, lambda y: np.cbrt(y) ** -2.0 / 3),
    Curve("the logit", special.logit, lambda y: 1 / (y * (1 - y))),
    Curve("the probit", special.ndtri, lambda y: math.sqrt(2 * math.pi) * np.exp(special.ndtri(y) ** 2 / 2)),
    Curve("the arcsine of the square root", lambda y: np.arcsin(np.sqrt(y)), lambda y: 0.5 / np.sqrt(y * (1 - y))),
    Curve("the inverse hyperbolic sine", np.arcsinh, lambda y: 1 / np.hypot(1, y)),
)


def recognise(base: Floats, transformed: Floats) -> Transform | None:
    """The function that takes each value of `base` to that of `transformed`, if it is a known one."""
    levels, rows = np.unique(base, return_index=True)
    # Curves are found and screened on a few values, spread over the range, and only then tried on all.
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), SCREENED_VALUES)).astype(int)]
    # Any curve passes through a few points once it may be stretched and shifted.
    may_rescale = len(levels) >= 4
    with np.errstate(all="ignore"):
        for curve, test in _candidates(base[rows], transformed[rows]):
            if _slope(curve.function(base[rows]), transformed[rows], test, may_rescale) and (
                slope := _slope(curve.function(base), transformed, test, may_rescale)
            ):
                return Transform(curve, np.log(np.abs(slope * curve.derivative(base))))
    return None


def _slope(x: Floats, y: Floats, test: Test, may_rescale: bool) -> float:
    """That of the straight line through the points, or 0 if there is none."""
    if not np.isfinite(x).all():
        return 0.0
    if not may_rescale:
        return float(test(y, x))
    centred = x - x.mean()
    slope = centred @ (y - y.mean()) / (centred @ centred)
    return slope if test(y, y.mean() + slope * centred) else 0.0


def _candidates(levels: Floats, images: Floats) -> Iterator[tuple[Curve, Test]]:
    """Each curve with its test. The more distinct values there are, the more can be told from them."""
    yield from ((curve, agree) for curve in NAMED_CURVES)
    if len(levels) >= 6:
        yield from ((curve, agree) for curve in _fitted_curves(levels, images))
    if len(levels) >= 10:
        yield from ((curve, _agree_as_printed) for curve in NAMED_CURVES if curve is not LINEAR)


def _agree_as_printed(first: Floats, second: Floats) -> bool:
    """Data sets often carry a transformed column that was saved to four or five decimals."""
    return bool(np.abs(first - second).max() <= 3e-4 * np.ptp(np.percentile(first, [25, 75])))


def _fitted_curves(levels: Floats, images: Floats) -> Iterator[Curve]:
    rows = [0, len(levels) // 2, -1]
    points, wanted = levels[rows], _bow(images[rows])
    if points[0] >= 0:
        relative = points / points[1]
        lowest = -5 if points[0] > 0 else 1e-3
        if power := _solved(lambda power: _bow(special.boxcox(relative, power)) - wanted, lowest, 5):
            yield _power(*power, unit=points[1])
    span = points[2] - points[0]
    offsets = (1e-9 * span - points[0], 1e4 * span - points[0])
    if offset := _solved(lambda offset: _bow(np.log(points + offset)) - wanted, *offsets):
        yield _shifted_logarithm(*offset)


def _bow(three: Floats) -> float:
    """How far along the middle value lies: the one thing about three points that units do not change."""
    return (three[1] - three[0]) / (three[2] - three[0])


def _solved(miss: Callable[[float], float], low: float, high: float) -> tuple[float, int] | None:
    """The root, and whether it counts as a parameter: not if it is a number that a person would pick."""
    if not miss(low) * miss(high) < 0:
        return None
    root = optimize.brentq(miss, low, high, xtol=1e-14, disp=False)
    is_round = any(math.isclose(root, tidy, rel_tol=1e-5) for tidy in (float(f"{root:.2g}"), round(root * 24) / 24))
    return root, int(not is_round)


def _power(power: float, n_params: int, unit: float) -> Curve:
    return Curve(
        f"the power {power:.4g} (Box-Cox)",
        lambda y: special.boxcox(y / unit, power),
        lambda y: (y / unit) ** (power - 1) / unit,
        n_params,
        is_convex=power > 1,
    )


def _shifted_logarithm(offset: float, n_params: int) -> Curve:
    name = f"the logarithm of y {'-' if offset < 0 else '+'} {abs(offset):.4g}"
    return Curve(name, lambda y: np.log(y + offset), lambda y: 1 / (y + offset), n_params)
