"""Climbing a log-likelihood from the parameters that a library gave, to learn how much they leave to gain.

Every gain is the difference of two values of the likelihood, so an inexact derivative can hide one but not invent one.
`numerics.newton` takes a whole Hessian by differences, which would cost a large model far more than its fit.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bicpick.adapters.design import basis, coefficient_axes, least_squares
from bicpick.adapters.likelihoods import Floats, Response, gaussian
from bicpick.numerics.newton import Function, guarded, parameter_steps, target_bend

MOST_STEPS = 200
MOST_ROUNDS = 6
EM_STEPS = 10
_NO_GAIN = 1e-6


class Ascent(NamedTuple):
    """What a climb gained. It is NaN if there was no way to start. A maximum is scored, with its `rows`."""

    gain: float
    is_maximum: bool = False
    rows: Floats | None = None


def summit(
    function: Function,
    slope_at: Callable[[Floats], Floats],
    bend: Floats,
    lower: Floats | float = -math.inf,
    upper: Floats | float = math.inf,
) -> tuple[Floats, bool]:
    """BFGS from the origin within bounds, with `bend` as the first negative Hessian. Also whether it came to rest."""
    point = np.zeros(len(bend))
    value, slope, n_idle = function(point), slope_at(point), 0
    for _ in range(MOST_STEPS):
        if not (np.isfinite(slope).all() and np.isfinite(bend).all()):
            break
        is_free = ~(((point <= lower) & (slope <= 0)) | ((point >= upper) & (slope >= 0)))
        move = np.zeros(len(point))
        move[is_free] = np.linalg.lstsq(bend[np.ix_(is_free, is_free)], slope[is_free], rcond=1e-14)[0]
        expected = slope @ move
        while expected > _NO_GAIN and not (higher := function(np.clip(point + move, lower, upper))) > value:
            move, expected = move / 2, expected / 2
        if not expected > _NO_GAIN:
            return point, True
        for _ in range(30 if higher - value > 0.7 * expected else 0):  # Flatter than thought.
            if not (further := function(np.clip(point + 2 * move, lower, upper))) > higher + _NO_GAIN:
                break
            move, higher = 2 * move, further
        reached = np.clip(point + move, lower, upper)
        n_idle = n_idle + 1 if higher - value < 10 * _NO_GAIN else 0
        if n_idle == 3:
            return reached, True
        move, change = reached - point, slope - (slope := slope_at(reached))
        if change @ move > 0 and move @ (pull := bend @ move) > 0:
            bend = bend + np.outer(change, change) / (change @ move) - np.outer(pull, pull) / (move @ pull)
        point, value = reached, higher
    return point, False


def _in_rounds(
    function: Function, climb: Callable[[Floats, float], tuple[Floats, bool]], start: Floats
) -> tuple[Ascent, Floats]:
    """Climb afresh until that gains nothing, since the curvature far from the maximum is a poor guide near it."""
    point, first = start, function(start)
    value, at_rest = first, False
    if not math.isfinite(first):
        return Ascent(math.nan), start
    with np.errstate(all="ignore"):
        for _ in range(MOST_ROUNDS):
            point, at_rest = climb(point, value)
            before, value = value, function(point)
            if value - before < 1e-3:
                return Ascent(value - first, at_rest), point
    return Ascent(value - first), point


def over_predictors(
    rows_at: Callable[..., Floats], predictors: Sequence[Floats], designs: Sequence[Floats], frequencies: Floats
) -> tuple[Ascent, Floats]:
    """For independent rows whose log-likelihoods are `rows_at(*predictors)`, with each predictor linear in its design.

    A parameter that all rows share is a predictor with a design of ones. Also returns the predictors at the top.
    """
    distinct = {id(design): design for design in designs}
    bases_by_id = {key: basis(design) for key, design in distinct.items()}
    bases = [bases_by_id[id(design)] for design in designs]
    ends, units = np.cumsum([columns.shape[1] for columns in bases])[:-1], np.eye(len(bases))[:, :, None]
    total = guarded(lambda values: float(frequencies @ rows_at(*values)))

    def climb(start: Floats, value: float) -> tuple[Floats, bool]:
        def moved(point: Floats) -> Floats:
            return start + [columns @ part for columns, part in zip(bases, np.split(point, ends), strict=True)]

        def shifted(shifts: Floats) -> float:
            return total(start + shifts[:, None])

        # About a thousandth of a row's own standard error, whatever the units.
        target = max(1e-6 * frequencies.sum(), 1e-9 * abs(value))
        steps = parameter_steps(shifted, np.zeros(len(bases)), value, np.full(len(bases), 1e-3), target, 30)

        def probes(values: Floats) -> Iterable[tuple[Floats, float, Floats, Floats]]:
            for columns, step, unit in zip(bases, steps, units, strict=True):
                yield columns, step, rows_at(*(values + step * unit)), rows_at(*(values - step * unit))

        def slope_at(point: Floats) -> Floats:
            parts = probes(moved(point))
            return np.concatenate([weighed((up - down) / (2 * step)) @ columns for columns, step, up, down in parts])

        def weighed(per_row: Floats) -> Floats:
            return frequencies * np.nan_to_num(per_row, posinf=0, neginf=0)

        here, bends = rows_at(*start), []
        for columns, step, up, down in probes(start):
            weights = weighed(np.abs(up + down - 2 * here) + 1e-13) / step**2
            bends.append((columns.T * weights) @ columns)
        point, at_rest = summit(lambda point: total(moved(point)), slope_at, linalg.block_diag(*bends))
        return moved(point), at_rest

    ascent, top = _in_rounds(total, climb, np.array(predictors, dtype=np.float64))
    with np.errstate(all="ignore"):
        return ascent._replace(rows=rows_at(*top)), top


def over_parameters(
    log_likelihood: Function, start: Floats, bounds: Floats | None = None, design: Floats | None = None
) -> Ascent:
    """For any smooth function. `bounds` has a row for each parameter. The first ones may multiply a `design`."""
    function, axes = guarded(log_likelihood), np.diag(1e-3 * np.where(start, np.abs(start), 1))
    if design is not None and design.size:
        axes = linalg.block_diag(coefficient_axes(design), axes[design.shape[1] :, design.shape[1] :])
    n_axes = axes.shape[1]

    def climb(origin: Floats, value: float) -> tuple[Floats, bool]:
        target = target_bend(value)
        sizes = parameter_steps(
            lambda u: function(origin + axes @ u), np.zeros(n_axes), value, np.ones(n_axes), target, 4
        )
        steps = axes * sizes
        if bounds is not None:  # A parameter without effect has no size of its own.
            steps = np.minimum(steps, np.ptp(bounds, axis=1) / 100)

        def at(point: Floats) -> float:
            return function(origin + steps @ point)

        def slope_at(point: Floats) -> Floats:
            slope = np.array([(at(point + unit) - at(point - unit)) / 0.2 for unit in np.eye(n_axes) / 10])
            return np.nan_to_num(slope, posinf=0, neginf=0)

        limits = () if bounds is None else (bounds.T - origin) / np.diag(steps)
        point, at_rest = summit(at, slope_at, target * np.eye(n_axes), *limits)
        return origin + steps @ point, at_rest

    return _in_rounds(function, climb, start)[0] if n_axes else Ascent(0.0, True)


def by_least_squares(design: Floats, response: Response, means: Floats) -> tuple[Floats, Ascent]:
    """The rows' normal log-likelihoods at `means`, and the way to their maximum. Rounding is no shortfall."""
    residuals = response.values - means
    change = least_squares(design, residuals, response.weights * response.frequencies)
    rows, best = gaussian(response, means), gaussian(response, means + change)
    if not np.isfinite(best).all() or 0 < response.total(best - rows) < 1e-3:
        return best, Ascent(0.0, True)
    return rows, Ascent(response.total(best - rows), True, best)


def by_em(start: float, step: Callable[[], float]) -> Ascent:
    """A few more steps of a library's EM, each of which returns its log-likelihood.

    The end is not scored: it would be another clustering than the user's.
    """
    best, attempt = start, guarded(lambda _: step())
    for _ in range(EM_STEPS):
        if not (value := attempt(np.empty(0))) > best + 100 * _NO_GAIN:
            break
        best = value
    return Ascent(best - start)
