"""One pass that counts the rows and draws a bounded sample from all partitions.

Each row gets a random key and the lowest keys are kept, so that samples merge like any summary.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.blocks import random_stream
from bicpick.frames import float_values, is_number_column, refuse_stray_words
from bicpick.partitioned.partitions import Partitions


@dataclass(frozen=True, eq=False)
class Survey:
    """`sample` is uniform and in the rows' own order. `extremes` has each numeric column's least and greatest row."""

    sample: pd.DataFrame
    keys: NDArray[np.float64]
    extremes: pd.DataFrame
    lengths: tuple[int, ...]
    missing: dict[str, int]

    @property
    def n_rows(self) -> int:
        return sum(self.lengths)


def survey(partitions: Partitions, size: int, seed: int) -> Survey:
    return partitions.reduce(partial(_survey_of, size, seed), partial(_merged, size), "Sampling the rows")


def row_keys(seed: int, number: int, n_rows: int) -> NDArray[np.float64]:
    """The keys of one partition's rows, the same in every pass."""
    return random_stream(seed, 7, number).random(n_rows)


def _survey_of(size: int, seed: int, frame: pd.DataFrame, number: int) -> Survey:
    keys = row_keys(seed, number, len(frame))
    kept = _lowest(keys, size)
    missing = {name: int(frame[name].isna().sum()) for name in frame.columns}
    return Survey(frame.take(kept), keys[kept], _extremes(frame), (len(frame),), missing)


def _merged(size: int, first: Survey, second: Survey) -> Survey:
    keys = np.concatenate([first.keys, second.keys])
    kept = _lowest(keys, size)
    return Survey(
        _stacked(first.sample, second.sample).take(kept),
        keys[kept],
        _extremes(_stacked(first.extremes, second.extremes)),
        first.lengths + second.lengths,
        {name: count + second.missing[name] for name, count in first.missing.items()},
    )


def _stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """An empty partition often has columns of no particular type, which must not spread."""
    return pd.concat([frame for frame in (first, second) if len(frame)] or [first], ignore_index=True)


def _lowest(keys: NDArray[np.float64], size: int) -> NDArray[np.intp]:
    return np.arange(len(keys)) if len(keys) <= size else np.flatnonzero(keys <= np.partition(keys, size - 1)[size - 1])


def _extremes(frame: pd.DataFrame) -> pd.DataFrame:
    rows: set[int] = set()
    for _, column in frame.items():
        refuse_stray_words(column)
        if is_number_column(column) and len(values := float_values(column)):
            ends = values.argmin(), values.argmax()
            if not np.isnan(values[ends[0]]):
                rows.update(map(int, ends))
            elif not np.isnan(values).all():
                rows.update(map(int, (np.nanargmin(values), np.nanargmax(values))))
    return frame.take(sorted(rows))
