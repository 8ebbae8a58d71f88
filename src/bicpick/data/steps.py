"""The step in which a column was recorded, inferred from ties on a grid."""

import numpy as np

from bicpick.data.levels import Floats, common_levels, is_float32, middle, observed, stray_share, tally, without_heaps

_MOST_LEVELS = 20_000
_FEW_LEVELS = 8
_OFF_GRID = 0.05  # In steps. It allows for seconds that were written as minutes to three decimals.


def recording_step(values: Floats, frequencies: Floats | None = None, *, even: bool = False) -> float:
    """The step in which finite `values` were recorded, or 0 if they are continuous.

    An even grid gives its exact step, in spite of a few finer values, a heap or a code such as -999.
    A warped grid, such as logarithms of counts, gives its typical gap, or 0 if `even` is set.
    A column without ties, or with more than 20,000 distinct values, counts as continuous.
    """
    values, frequencies = observed(np.asarray(values, dtype=np.float64), frequencies)
    # Too many levels in a part are too many in the whole, so this shortcut never changes the answer.
    if np.unique(values[: _MOST_LEVELS + _MOST_LEVELS // 8]).size > _MOST_LEVELS:
        return 0.0
    levels, counts = tally(values, frequencies)
    if not 2 <= len(levels) <= _MOST_LEVELS:
        return 0.0
    # Values that differ only by floating-point error, as 0.1 + 0.2 and 0.3 do, are one level.
    centre, spread = middle(levels)
    precision = 2.0**-22 if is_float32(levels) else 2.0**-48
    noise = min(precision * (abs(centre) + spread) + 1e-10 * spread, np.ptp(levels) / len(levels) / 2)
    starts = np.flatnonzero(np.diff(levels, prepend=-np.inf) > noise)
    levels, counts = levels[starts], np.add.reduceat(counts, starts)
    if len(levels) < 2 or counts.max() == 1:
        return 0.0
    weights = without_heaps(counts)
    for guess, origin in _guesses(levels, counts, weights):
        if guess > noise and (step := _even_step(levels - origin, counts, weights, guess, noise)):
            return step
    return 0.0 if even else _typical_gap(levels, counts)


def _weighted_quantile(values: Floats, weights: Floats, share: float | list[float]) -> Floats:
    return np.asarray(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def _guesses(levels: Floats, counts: Floats, weights: Floats) -> list[tuple[float, float]]:
    """Possible steps, coarsest first, each with a level that would lie on its grid."""
    guesses = set()
    for chosen in (counts > 0, counts > 1, common_levels(counts)):
        if chosen.sum() < 2:
            continue
        gaps, support = np.diff(levels[chosen]), np.minimum(weights[chosen][1:], weights[chosen][:-1])
        for gap in np.unique(_weighted_quantile(gaps, support, [0, 0.02, 0.1, 0.3, 0.5, 0.8])):
            alike = np.abs(gaps - gap) < 2 * _OFF_GRID * gap
            origin = levels[chosen][np.argmax(support * alike)]
            guesses.add((float(np.average(gaps[alike], weights=support[alike])), origin))
    if len(levels) >= _FEW_LEVELS:
        # On a sparsely filled grid, even the closest levels can be several steps apart.
        gap, origin = min(guesses)
        guesses |= {(gap / parts, origin) for parts in range(2, 11)}
    return sorted(guesses, reverse=True)


def _even_step(offsets: Floats, counts: Floats, weights: Floats, step: float, noise: float) -> float:
    """The step near `step` of a grid through 0 that holds ties and nearly all the `offsets`, or else 0."""
    # The error of a step grows with the distance, so it is refined on ever more distant levels.
    for reach in 4.0 ** np.arange(1, 11):
        places = np.round(offsets / step)
        on_grid = np.abs(offsets / step - places) < _OFF_GRID
        near = np.abs(places) <= reach
        used = on_grid & near & (places != 0)
        if not used.any() or weights[on_grid & near].sum() < weights[near].sum() / 3:
            return 0.0
        step = float(_weighted_quantile(offsets[used] / places[used], weights[used] * np.abs(places[used]), 0.5))
        if near.all():
            break
    # A grid point holds one level, or the distance to a far code would pass for a step.
    by_count = np.flatnonzero(on_grid)[np.argsort(-counts[on_grid], kind="stable")]
    held = by_count[np.unique(places[by_count], return_index=True)[1]]
    strays = weights.copy()
    strays[held] = 0
    # One common value may lie off the grid: a code far outside it, or a filled-in mean among many tied levels.
    heap, n_tied = strays.argmax(), np.sum(counts[held] > 1)
    is_outside = not places[held[0]] - 5 <= places[heap] <= places[held[-1]] + 5
    is_halfway = abs(offsets[heap] / step % 1 - 0.5) < 1e-3
    if is_outside or (n_tied >= 4 and not is_halfway):
        strays[heap] = 0
    if not n_tied or strays.sum() > stray_share(weights[held]) * (strays.sum() + weights[held].sum()):
        return 0.0
    error = np.median(np.abs(offsets[used] - step * places[used]))
    slack = min((4 * error + noise) / np.median(np.abs(places[used])), step / 1000)
    return next(short for digits in range(1, 18) if abs((short := float(f"{step:.{digits}g}")) - step) <= slack)


def _typical_gap(levels: Floats, counts: Floats) -> float:
    """The median gap of a warped grid, on which neighbouring levels are tied and the gaps change gradually; or 0."""
    common = common_levels(counts)
    gaps, weights, tied = np.diff(levels[common]), without_heaps(counts[common]), counts[common] > 1
    if len(weights) < _FEW_LEVELS:
        is_grid = weights[tied].sum() >= 0.9 * weights.sum() and np.any(tied[1:] & tied[:-1])
    else:
        # Copies of continuous values are tied too, but only 29% of their gaps are this like the next.
        gradual = np.maximum(gaps[1:], gaps[:-1]) < 1.8 * np.minimum(gaps[1:], gaps[:-1])
        is_grid = np.average(gradual & tied[1:-1] & (tied[:-2] | tied[2:]), weights=weights[1:-1]) >= 0.5
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    return float(_weighted_quantile(nearest, weights, 0.5)) if is_grid else 0.0
