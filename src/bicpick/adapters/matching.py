"""Are two sets of observations the same, perhaps reordered, recoded or transformed?"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from bicpick.adapters.cox import PARTIAL_LIKELIHOOD
from bicpick.adapters.likelihoods import Floats
from bicpick.core.errors import BicpickError
from bicpick.core.observations import Observations

_FEW_LEVELS = 20
SCREENED_VALUES = 500

Test = Callable[[Floats, Floats], bool]


@dataclass(frozen=True, eq=False)
class ObservedValues:
    """Observations in one layout: rows by columns, with a count for each row."""

    values: Floats
    counts: Floats
    source: Observations

    @classmethod
    def of(cls, source: Observations) -> Self:
        try:
            values = np.asarray(source.values, dtype=np.float64)
            values = values.reshape(len(values), -1)
            counts = np.ones(len(values)) if source.frequencies is None else np.asarray(source.frequencies, float)
            return cls(values, counts.reshape(len(values)), source)
        except (TypeError, ValueError) as error:
            raise BicpickError(f"Observations must hold numbers, with one frequency for each row ({error}).") from error

    @property
    def size(self) -> int:
        return round(self.counts.sum())


class Curve(NamedTuple):
    """A smooth one-to-one function. `n_params` is 1 if its constant looks estimated from the data."""

    name: str
    function: Callable[[Floats], Floats]
    derivative: Callable[[Floats], Floats]
    n_params: int = 0
    is_convex: bool = False


class Match(NamedTuple):
    """How a sample was made from the base. `log_jacobian` takes its log-likelihood to the base's scale.

    `row_jacobians` does so for each row. It is None where the rows are in another order, and so cannot be paired.
    """

    curves: tuple[Curve, ...] = ()
    log_jacobian: float = 0.0
    is_unconfirmed: bool = False
    row_jacobians: Floats | float | None = 0.0


class Pairs(NamedTuple):
    """Rows of two samples that would be the same observation."""

    base: Floats
    other: Floats
    counts: Floats


def match(base: ObservedValues, other: ObservedValues) -> Match | None:
    """For two samples of the same size and measure."""
    if base.values.shape[1] != other.values.shape[1]:
        return None
    if np.array_equal(base.counts, other.counts):
        pairs = Pairs(base.values, other.values, base.counts)
        if found := _same(pairs) or _recoded(pairs, base, other) or _transformed(pairs, base):
            return found._replace(is_unconfirmed=_is_patterned(base.values) and _predictors_differ(base, other))
    for pairs in _reorderings(base, other):
        if found := _same(pairs) or _transformed(pairs, base):
            return _confirmed(found._replace(row_jacobians=None), base, other)
    return None


def _is_patterned(values: Floats) -> bool:
    """Few outcomes, sorted or in a cycle: other rows laid out by the same design would have them too."""
    column = values[:, 0]
    if values.shape[1] > 1 or len(np.unique(column[:1_000])) > _FEW_LEVELS:
        return False
    is_sorted = int(np.count_nonzero(np.diff(column))) < len(np.unique(column)) <= _FEW_LEVELS
    return is_sorted or any(np.array_equal(column[lag:], column[:-lag]) for lag in range(2, _FEW_LEVELS + 1))


def _predictors_differ(base: ObservedValues, other: ObservedValues) -> bool:
    """They share a predictor's name, yet no two predictors put the rows in the same order."""
    first, second = (
        {name: hash(np.argsort(column, kind="stable").tobytes()) for name, column in columns.items() if np.ptp(column)}
        for columns in (base.source.predictors, other.source.predictors)
    )
    return bool(first.keys() & second.keys()) and set(first.values()).isdisjoint(second.values())


def _same(pairs: Pairs) -> Match | None:
    # Censored values may be infinite, or missing at one end.
    is_equal = np.array_equal(pairs.base, pairs.other, equal_nan=True)
    is_finite = np.isfinite(pairs.base).all() and np.isfinite(pairs.other).all()
    return Match() if is_equal or (is_finite and agree(pairs.base, pairs.other)) else None


def _recoded(pairs: Pairs, base: ObservedValues, other: ObservedValues) -> Match | None:
    """Probabilities do not change when the outcomes are renamed or shifted, nor a Cox model when its strata are."""
    if base.source.measure.startswith(PARTIAL_LIKELIHOOD):
        return _same(Pairs(_by_first_row(pairs.base), _by_first_row(pairs.other), pairs.counts))
    if base.source.measure != "mass" or pairs.base.shape[1] != 1:
        return None
    first, second = (np.unique(values.ravel(), return_inverse=True)[1] for values in pairs[:2])
    n_classes = first.max() + 1
    are_labels = base.source.are_labels or other.source.are_labels or n_classes == 2
    is_one_to_one = len(np.unique(first * len(first) + second)) == n_classes == second.max() + 1
    return Match() if (are_labels and is_one_to_one) or np.ptp(pairs.base - pairs.other) == 0 else None


def _by_first_row(values: Floats) -> Floats:
    """A Cox model's observations, with each stratum known by its first row."""
    _, firsts, strata = np.unique(values[:, -1], return_index=True, return_inverse=True)
    return np.column_stack([values[:, :-1], firsts[strata]])


def _transformed(pairs: Pairs, base: ObservedValues) -> Match | None:
    if base.source.measure not in ("density", "classification"):
        return None
    curves, row_jacobians = [], np.zeros(len(pairs.counts))
    for first, second in zip(pairs.base.T, pairs.other.T, strict=True):
        if not agree(first, second):
            if (found := recognise(first, second)) is None:
                return None
            curve, log_slopes = found
            curves.append(curve)
            row_jacobians += log_slopes
    return Match(tuple(curves), float(pairs.counts @ row_jacobians), row_jacobians=row_jacobians)


def _reorderings(base: ObservedValues, other: ObservedValues) -> Iterator[Pairs]:
    first, second = base.values, other.values
    yield _sorted_pairs(first, base.counts, second, other.counts)
    if first.shape[1] == 1:
        # A falling transform reverses the order.
        pairs = _sorted_pairs(first, base.counts, -second, other.counts)
        yield pairs._replace(other=-pairs.other)
    elif base.source.measure in ("density", "classification"):
        first, second = (s.values[:, np.argsort(s.counts @ s.values)] for s in (base, other))
        yield _sorted_pairs(first, base.counts, second, other.counts)


def _sorted_pairs(first: Floats, first_counts: Floats, second: Floats, second_counts: Floats) -> Pairs:
    """As if each row were repeated by its count and both lists sorted, without repeating anything."""
    orders = [np.lexsort(values.T[::-1]) for values in (first, second)]
    ends = [np.cumsum(counts[order]) for counts, order in zip((first_counts, second_counts), orders, strict=True)]
    cuts = np.union1d(*ends)
    cuts = cuts[(cuts > 0) & (cuts <= min(ends[0][-1], ends[1][-1]))]
    rows = [order[np.searchsorted(end, cuts)] for order, end in zip(orders, ends, strict=True)]
    return Pairs(first[rows[0]], second[rows[1]], np.diff(cuts, prepend=0))


def _confirmed(found: Match, base: ObservedValues, other: ObservedValues) -> Match | None:
    """Other rows can hold the same values by chance if few are distinct, or evenly spaced: ask the predictors."""
    levels = np.unique(base.values, axis=0)
    is_evenly_spaced = found.curves == (LINEAR,) and len(levels) > 2 and np.allclose(np.diff(levels, 2, axis=0), 0)
    if len(levels) > min(len(base.values) / 2, _FEW_LEVELS) and not is_evenly_spaced:
        return found
    first, second = base.source.predictors, other.source.predictors
    shared = [name for name in first if name in second and np.ptp(first[name]) > 0]
    for name in shared:
        # The response is left out where it was transformed, as its values then differ.
        rows = [
            np.column_stack([s.source.predictors[name], *([] if found.curves else [s.values])]) for s in (base, other)
        ]
        if not _same(_sorted_pairs(rows[0], base.counts, rows[1], other.counts)):
            return None
    # A model of the values alone fits any rows that hold them. No predictors listed means that they are unknown.
    uses_predictors = [any(np.ptp(column) > 0 for column in columns.values()) for columns in (first, second) if columns]
    return found._replace(is_unconfirmed=bool(uses_predictors) and all(uses_predictors) and not shared)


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


def recognise(base: Floats, transformed: Floats) -> tuple[Curve, Floats] | None:
    """The known curve that takes `base` to `transformed`, but for units, with ln |derivative| for each row."""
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
                return curve, np.log(np.abs(slope * curve.derivative(base)))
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
