"""The distinct values of a column and their counts, which neither the order of rows nor their grouping changes."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def observed(values: Floats, frequencies: Floats | None) -> tuple[Floats, Floats | None]:
    """The rows without those of frequency 0."""
    if frequencies is None or frequencies.min(initial=1) > 0:
        return values, frequencies
    return values[frequencies > 0], frequencies[frequencies > 0]


def tally(values: NDArray, frequencies: Floats | None = None) -> tuple[NDArray, Floats]:
    """The sorted distinct values, and the total frequency of each."""
    levels, counts = np.unique(values, return_counts=True)
    if frequencies is None:
        return levels, counts.astype(np.float64)
    # Looking up only the weighted rows is much faster than sorting the indices of all.
    weighted = frequencies != 1
    places = np.searchsorted(levels, values[weighted])
    return levels, (counts + np.bincount(places, frequencies[weighted] - 1, len(levels))).astype(np.float64)


def middle(levels: Floats) -> tuple[float, float]:
    """The middle of two or more sorted levels, and the typical distance from it. A fill value moves neither."""
    centre = levels[(len(levels) - 1) // 2]
    return centre, np.quantile(np.abs(levels[levels != centre] - centre), 0.5, method="lower")


def is_float32(levels: Floats) -> bool:
    """Whether the values were rounded to float32: they fit in it, and need its last bits.

    Small whole numbers and halves fit too, but are exact.
    """
    with np.errstate(over="ignore"):
        single = levels.astype(np.float32)
    if not np.array_equal(single, levels):
        return False
    inexact = (single != np.round(single)) | (np.abs(single) > 2**24)
    return bool(np.any(single[inexact].view(np.uint32) & 3))


def without_heaps(counts: Floats) -> Floats:
    """The counts with the largest one or two cut down to the next, so that a heap cannot outvote the other levels."""
    return np.minimum(counts, np.sort(counts)[-3 if np.sum(counts > 1) >= 5 else -2])


def stray_share(weights: Floats) -> float:
    """The share of rows that may lie off a grid with these counts. It is small if a few heaps hold them all."""
    return min(0.1, 0.02 * weights.sum() ** 2 / (weights @ weights))


def common_levels(counts: Floats) -> NDArray[np.bool_]:
    """All levels but the rare ones, if those are few enough to be strays."""
    weights = without_heaps(counts)
    common = weights > weights @ weights / weights.sum() / 20
    are_strays = common.sum() >= 3 and weights[~common].sum() <= stray_share(weights[common]) * weights.sum()
    return common if are_strays else np.ones_like(common)
