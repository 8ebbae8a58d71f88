"""Random halves and folds of the observations, where a row may stand for many of them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_MOST_URN = 10**9  # NumPy's limit for draws without replacement.


def random_half(frequencies: Floats, random: np.random.Generator) -> Floats:
    """How often each row occurs in half of the observations, drawn without replacement."""
    counts, total = frequencies.astype(np.int64), int(frequencies.sum())
    if total == len(counts) and counts.all():
        return (random.permutation(total) < total // 2).astype(np.float64)
    if total >= _MOST_URN:  # Among so many, a coin for each observation is as good.
        return random.binomial(counts, 0.5).astype(np.float64)
    return random.multivariate_hypergeometric(counts, total // 2).astype(np.float64)


def random_folds(
    n_rows: int, frequencies: Floats | None, n_folds: int, random: np.random.Generator
) -> Iterator[tuple[NDArray[np.intp], Floats | None]]:
    """Each observation goes to a random fold. Yields each fold's rows, and their frequencies in it."""
    if frequencies is None:
        folds = random.integers(n_folds, size=n_rows, dtype=np.uint8)
        ends = np.cumsum(np.bincount(folds, minlength=n_folds))
        yield from ((rows, None) for rows in np.split(np.argsort(folds, kind="stable"), ends[:-1]))
        return
    left = frequencies.astype(np.int64)
    for n_left in range(n_folds, 0, -1):
        counts = random.binomial(left, 1 / n_left)
        left -= counts
        yield np.flatnonzero(counts), counts[counts > 0].astype(np.float64)
