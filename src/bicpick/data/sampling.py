"""One pass that counts the rows and draws a bounded sample from all partitions.

Each row gets a random key and the lowest keys are kept, so that samples merge like any summary.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.data.frames import float_values, is_number_column, refuse_stray_words
from bicpick.data.rows import Rows
from bicpick.runtime.workers import random_stream

_SHARES = 4

Select = Callable[[pd.DataFrame], tuple[pd.DataFrame, Any]]
Add = Callable[[Any, Any], Any]
Landmarks = Callable[[pd.DataFrame], NDArray[np.intp]]


class DrawnRows(NamedTuple):
    """The `rows` with the lowest `keys` and the landmarks, in the table's order, and the `counts` of all partitions.

    Up to the key `horizon`, no row was left out.
    """

    rows: pd.DataFrame
    keys: NDArray[np.float64]
    counts: Any
    horizon: float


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


def draw(
    partitions: Rows, size: int, seed: int, select: Select, add: Add, landmarks: Landmarks, only_complete: bool = False
) -> DrawnRows:
    """A uniform sample of the rows that `select` gives for each partition, with its counts, which `add` merges.

    `landmarks` gives the places of rows to keep as well, such as extremes. Each partition sends a few times its fair
    share. Only if that is too little is there a second pass.
    """
    for most in (min(size, _SHARES * size // len(partitions) + 100), size):
        of_partition = partial(_drawn_from, select, landmarks, most, seed, only_complete)
        found = partitions.reduce(of_partition, partial(_merged, add, landmarks, size), "Sampling the rows")
        if found.horizon == math.inf or np.count_nonzero(found.keys <= found.horizon) >= size:
            break
    return found


def survey(partitions: Rows, size: int, seed: int, *, only_complete: bool = False) -> Survey:
    """A sample of all the rows, or of the complete ones."""
    found = draw(partitions, size, seed, _counted, _added, _extremes, only_complete=only_complete)
    kept, (lengths, missing) = _lowest(found.keys, size), found.counts
    extremes = found.rows.take(_extremes(found.rows))
    return Survey(found.rows.take(kept), found.keys[kept], extremes, lengths, missing, found.horizon)


def row_keys(seed: int, number: int, n_rows: int) -> NDArray[np.float64]:
    """The keys of one partition's rows, the same in every pass."""
    return random_stream(seed, 7, number).random(n_rows)


def stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Categories unite, in their order. An empty partition has columns of no particular type, which must not spread."""
    frames = [frame for frame in (first, second) if len(frame)] or [first]
    both = pd.concat(frames, ignore_index=True)
    for name in frames[0].select_dtypes("category"):
        types = [frame[name].dtype for frame in frames]
        if both[name].dtype != types[0] and isinstance(types[-1], pd.CategoricalDtype):
            both[name] = pd.Categorical(both[name], types[0].categories.append(types[-1].categories).unique())
    return both


def _drawn_from(
    select: Select, landmarks: Landmarks, most: int, seed: int, only_complete: bool, frame: pd.DataFrame, number: int
) -> DrawnRows:
    rows, counts = select(frame)
    keys = row_keys(seed, number, len(rows))
    if only_complete:
        keys[rows.isna().any(axis=1)] = np.inf
    lowest = _lowest(keys, most)
    horizon = keys[lowest].max() if len(lowest) == most < len(keys) else math.inf
    return _thinned(DrawnRows(rows, keys, counts, horizon), lowest, landmarks)


def _merged(add: Add, landmarks: Landmarks, size: int, one: DrawnRows, other: DrawnRows) -> DrawnRows:
    rows, keys = stacked(one.rows, other.rows), np.concatenate([one.keys, other.keys])
    both = DrawnRows(rows, keys, add(one.counts, other.counts), min(one.horizon, other.horizon))
    return _thinned(both, _lowest(keys, size), landmarks)


def _thinned(drawn: DrawnRows, lowest: NDArray[np.intp], landmarks: Landmarks) -> DrawnRows:
    if len(lowest) == len(drawn.keys):
        return drawn
    is_kept = np.zeros(len(drawn.keys), dtype=bool)
    is_kept[lowest] = is_kept[landmarks(drawn.rows)] = True
    kept = np.flatnonzero(is_kept)
    return drawn._replace(rows=drawn.rows.take(kept), keys=drawn.keys[kept])


def _lowest(keys: NDArray[np.float64], size: int) -> NDArray[np.intp]:
    """The places of the lowest finite keys, in order."""
    last = np.partition(keys, size - 1)[size - 1] if len(keys) > size else math.inf
    return np.flatnonzero(keys <= min(last, 1.0))


def _counted(frame: pd.DataFrame) -> tuple[pd.DataFrame, tuple[tuple[int, ...], dict[str, int]]]:
    missing = {}
    for name, column in frame.items():
        refuse_stray_words(column)
        missing[name] = np.count_nonzero(np.isnan(float_values(column)) if is_number_column(column) else column.isna())
    return frame, ((len(frame),), {name: int(count) for name, count in missing.items()})


def _added(one: Any, other: Any) -> tuple[tuple[int, ...], dict[str, int]]:
    return one[0] + other[0], {name: count + other[1][name] for name, count in one[1].items()}


def _extremes(frame: pd.DataFrame) -> NDArray[np.intp]:
    """The places of each numeric column's least and greatest value."""
    places: set[int] = set()
    for _, column in frame.items():
        if is_number_column(column) and len(column):
            values = float_values(column)
            ends = (values.min(), values.max())
            ends = (np.fmin.reduce(values), np.fmax.reduce(values)) if np.isnan(ends[0]) else ends
            # `argmin` would copy an array that is read-only.
            places.update(int((values == end).argmax()) for end in ends if not np.isnan(end))
    return np.array(sorted(places), dtype=np.intp)
