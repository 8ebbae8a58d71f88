"""One pass that counts the rows and draws a bounded sample from all partitions.

Each row gets a random key and the lowest keys are kept, so that samples merge like any summary.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.data.frames import float_values, is_number_column, refuse_stray_words
from bicpick.data.rows import Rows
from bicpick.runtime.workers import random_stream

_SHARES = 4


@dataclass(frozen=True, eq=False)
class Survey:
    """`sample` is uniform and in the rows' own order. `extremes` has each numeric column's least and greatest row.

    Up to the key `horizon`, no row was left out of the sample.
    """

    sample: pd.DataFrame
    keys: NDArray[np.float64]
    extremes: pd.DataFrame
    lengths: tuple[int, ...]
    missing: dict[str, int]
    horizon: float

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)


def survey(partitions: Rows, size: int, seed: int, *, only_complete: bool = False) -> Survey:
    """Each partition sends a few times its fair share. Only if that is too little is there a second pass."""
    for most in (min(size, _SHARES * size // len(partitions) + 100), size):
        of_partition = partial(_survey_of, most, seed, only_complete)
        found = partitions.reduce(of_partition, partial(_merged, size), "Sampling the rows")
        if found.horizon == math.inf or (len(found.keys) == size and found.keys.max() <= found.horizon):
            break
    return found


def row_keys(seed: int, number: int, n_rows: int) -> NDArray[np.float64]:
    """The keys of one partition's rows, the same in every pass."""
    return random_stream(seed, 7, number).random(n_rows)


def _survey_of(most: int, seed: int, only_complete: bool, frame: pd.DataFrame, number: int) -> Survey:
    keys = row_keys(seed, number, len(frame))
    if only_complete:
        keys[frame.isna().any(axis=1)] = np.inf
    kept = _lowest(keys, most)
    horizon = keys[kept].max() if len(kept) == most < len(keys) else math.inf
    missing, extremes = _gaps_and_extremes(frame)
    return Survey(frame.take(kept), keys[kept], extremes, (len(frame),), missing, horizon)


def _merged(size: int, first: Survey, second: Survey) -> Survey:
    keys = np.concatenate([first.keys, second.keys])
    kept = _lowest(keys, size)
    return Survey(
        _stacked(first.sample, second.sample).take(kept),
        keys[kept],
        _gaps_and_extremes(_stacked(first.extremes, second.extremes))[1],
        first.lengths + second.lengths,
        {name: count + second.missing[name] for name, count in first.missing.items()},
        min(first.horizon, second.horizon),
    )


def _stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """An empty partition often has columns of no particular type, which must not spread."""
    return pd.concat([frame for frame in (first, second) if len(frame)] or [first], ignore_index=True)


def _lowest(keys: NDArray[np.float64], size: int) -> NDArray[np.intp]:
    """The places of the lowest finite keys, in order."""
    last = np.partition(keys, size - 1)[size - 1] if len(keys) > size else math.inf
    return np.flatnonzero(keys <= min(last, 1.0))


def _gaps_and_extremes(frame: pd.DataFrame) -> tuple[dict[str, int], pd.DataFrame]:
    missing, rows = {}, set()
    for name, column in frame.items():
        missing[name], ends = _examined(column)
        rows.update(ends)
    return missing, frame.take(sorted(rows))


def _examined(column: pd.Series) -> tuple[int, list[int]]:
    """The number of gaps, and the places of the least and the greatest number."""
    refuse_stray_words(column)
    if not is_number_column(column) or not len(column):
        return int(column.isna().sum()), []
    values = float_values(column)
    ends, n_gaps = (values.min(), values.max()), 0
    if np.isnan(ends[0]):
        ends, n_gaps = (np.fmin.reduce(values), np.fmax.reduce(values)), int(np.isnan(values).sum())
    # `argmin` would copy an array that is read-only.
    return n_gaps, [int((values == end).argmax()) for end in ends if n_gaps < len(values)]
