"""What a column's values say about it: a copy of others, recorded in steps, heaped on one value."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bicpick.runtime.workers import block_slices

_STEP_SAMPLE = 20_000
_NEIGHBOURS = 5


def recording_step(values: NDArray[np.float64]) -> float:
    """The step in which a column was recorded, or 0 if no value repeats.

    It is the median distance from a repeated value to the next one. Unlike a greatest common
    divisor, that survives a change of units and a few values with more digits than the rest.
    """
    sample = values[:: len(values) // _STEP_SAMPLE + 1]
    levels, counts = np.unique(sample, return_counts=True)
    if len(levels) == 1:
        levels, counts = np.unique(values, return_counts=True)
    # Values that differ only by floating-point error, as 0.1 + 0.2 and 0.3 do, are one level.
    noise = min(16 * np.spacing(np.abs(levels).max()), (levels[-1] - levels[0]) / len(levels) / 2)
    starts = np.flatnonzero(np.diff(levels, prepend=-np.inf) > noise)
    levels, counts = levels[starts], np.add.reduceat(counts, starts)
    if len(levels) < 2 or counts.max() == 1:
        return 0.0
    # A stray finer value must not hide the spacing of the common ones around it.
    common = counts > np.sum(counts**2) / counts.sum() / 20
    if counts[common].sum() >= 0.9 * counts.sum() and np.sum(common) >= 3:
        levels, counts = levels[common], counts[common]
    gaps = np.diff(levels)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    # The distance to a value that stands apart, such as -999 for a gap or 0 for none, is no step.
    if len(gaps) >= _NEIGHBOURS and np.sort(counts)[-2:].sum() < 0.9 * counts.sum():
        spacing = np.median(sliding_window_view(gaps, _NEIGHBOURS), axis=1)
        around = (np.arange(len(levels)) - _NEIGHBOURS // 2).clip(0, len(spacing) - 1)
        nearest = np.minimum(nearest, 4 * spacing[around])
    step = float(np.quantile(nearest, 0.5, weights=counts - 1, method="inverted_cdf"))
    # A few ties far out in a continuous column, where values are sparse, must not make all of it coarse.
    return min(step, float(np.median(gaps))) if counts[counts > 1].sum() < counts.sum() / 20 else step


def heaped_share(values: NDArray[np.float64]) -> tuple[float, float] | None:
    """A value that is far commoner than those beside it, among many, and the share of the rows that hold it."""
    levels, counts = np.unique(values[:: len(values) // _STEP_SAMPLE + 1], return_counts=True)
    top = int(counts.argmax())
    beside = np.concatenate([counts[max(top - 2, 0) : top], counts[top + 1 : top + 3]])
    if len(levels) < 20 or counts[top] < max(10, counts.sum() / 20, 5 * beside.max()):
        return None
    return float(levels[top]), float(counts[top] / counts.sum())


def copied_share(values: NDArray[np.float64]) -> float | None:
    """The share of rows that repeat another, if many rows do and the columns are too fine for that to be chance."""
    distinct, counts = np.unique(values[:_STEP_SAMPLE], axis=0, return_counts=True)
    n_repeated = np.sum(counts > 1)
    if len(distinct) < 20 or n_repeated < max(10, len(distinct) / 10):
        return None
    tallies = [np.unique(column, return_counts=True)[1] / len(distinct) for column in distinct.T]
    log_cells, log_chance = sum(np.log(len(t)) for t in tallies), sum(np.log(t @ t) for t in tallies)
    nearly_all_repeat = n_repeated > 0.9 * len(distinct) and log_cells > np.log(5 * len(distinct))
    # Clusters and correlation make chance repeats commoner than independent columns would, hence the margin.
    beyond_chance = log_chance + np.log(50 * len(distinct) ** 2 / 2) < np.log(n_repeated)
    return float(1 - len(distinct) / counts.sum()) if nearly_all_repeat or beyond_chance else None


def dependent_columns(centred: NDArray[np.float64], offsets: NDArray[np.float64]) -> dict[int, list[int]]:
    """Columns that are exact linear functions of earlier ones, each with those that it is made from."""
    n_obs, n_columns = centred.shape
    gram = centred.T @ centred
    norms = np.sqrt(np.diag(gram))
    correlation = gram / np.outer(norms, norms)
    noise = 64 * np.spacing(np.abs(offsets)) / norms + 1e-10 / np.sqrt(n_obs)
    # With as many columns as rows, the later ones are dependent by necessity: look for copies only.
    copies_only = n_obs < n_columns + 3
    factor = np.zeros((n_columns, n_columns))
    kept: list[int] = []
    dependent = {}
    for column in range(n_columns):
        if copies_only:
            sources = [other for other in kept if abs(correlation[column, other]) > 1 - 1e-9][:1] if n_obs > 3 else []
        else:
            remainder = correlation[column:, column] - factor[column:, :column] @ factor[column, :column]
            sources = kept if remainder[0] < 1e-9 else []
        if sources:
            weights = np.zeros(n_columns)
            weights[sources] = np.linalg.lstsq(correlation[np.ix_(sources, sources)], correlation[sources, column])[0]
            weights[column] = -1
            worst = max(np.abs(centred[rows] @ (weights / norms)).max() for rows in block_slices(n_obs))
            if worst <= noise @ np.abs(weights):
                dependent[column] = [source for source in sources if abs(weights[source]) > 1e-6]
                continue
        if not copies_only and remainder[0] > 1e-14:
            factor[column:, column] = remainder / np.sqrt(remainder[0])
        kept.append(column)
    return dependent


def n_distinct_rows(values: NDArray[np.float64], enough: int) -> int:
    """The number of distinct rows, counted no further than `enough`."""
    if len(np.unique(values[: 4 * enough, 0])) >= enough:
        return enough
    seen = values[:0]
    for rows in block_slices(len(values)):
        seen = np.unique(np.concatenate([seen, values[rows]]), axis=0)
        if len(seen) >= enough:
            return enough
    return len(seen)
