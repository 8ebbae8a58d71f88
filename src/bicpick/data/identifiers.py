"""Whether a column of numbers names the rows instead of measuring them."""

import re

import numpy as np
from numpy.typing import NDArray

_OBVIOUS_NAME = re.compile(r"(?i:(^|[\W_])(id|rownames?)$|^unnamed)|[a-z](Id|ID)$")
_SUGGESTIVE_NAME = re.compile(r"(?i)(^|[\W_])(id|index|key|rownames?|row|no|nr|serial)($|[\W_])|^$")


def is_identifier(name: str, values: NDArray[np.float64], share: float = 1, *, only_obvious: bool = False) -> bool:
    """Whole numbers that never repeat, and are named, spaced or packed as no measurement would be.

    `share` is the part of all rows that `values` are, if they are a sample.

    `only_obvious` is for tables in which years are predictors and a subject may have several rows. The values must
    then be called an id, whether or not they repeat, or else count from 0 or 1.
    """
    head = values[:64]
    if np.any(head != np.round(head)) or np.any(values != np.round(values)):
        return False
    if only_obvious:
        counts_rows = len(values) >= 8 and values[0] in (0, 1) and (np.diff(values) == 1).all()
        return bool(counts_rows or _OBVIOUS_NAME.search(name))
    if len(values) < 5:
        return False
    gaps = np.diff(np.sort(values))
    if gaps.min() == 0:
        return False
    evenly_spaced = len(values) >= 8 and gaps.min() == gaps.max()
    if share < 1 and gaps.sum() < 2**53:  # A sample of a regular series spans as many steps as there are rows.
        n_steps = gaps.sum() / np.gcd.reduce(gaps.astype(np.int64))
        evenly_spaced = len(values) >= 30 and abs(n_steps * share / len(values) - 1) < 0.1
    too_packed_for_chance = len(values) >= 30 and np.median(gaps) <= 1 / share
    return bool(evenly_spaced or too_packed_for_chance or _OBVIOUS_NAME.search(name) or _SUGGESTIVE_NAME.search(name))
