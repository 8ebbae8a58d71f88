"""What every clustering asks of a table's columns and rows, whatever it then makes of them."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.clustering.sample import Floats, Sample
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, quoted
from bicpick.data.frequencies import checked_frequencies, given_per_row
from bicpick.data.identifiers import is_identifier
from bicpick.data.screening import copied_share
from bicpick.runtime.workers import block_slices, random_stream

NOT_NUMERIC = "not numeric"
WIDEST_SPREAD = 1e100  # Squares and their sums stay far inside the range of a float.
_CACHED_CELLS, _LEAST_BLOCK_ROWS = 32_768, 512
_FARTHEST_VALUE = 1e12  # In typical distances from the median. Beside such a value, the rest keep four digits.


def counted_rows(frame: pd.DataFrame, frequencies: Any) -> tuple[pd.DataFrame, pd.Series | None, Floats]:
    """The frame without a column of frequencies, those as they were given, and how often each row occurred."""
    counter = None if frequencies is None else given_per_row("frequencies", frequencies, frame)
    counts = np.ones(len(frame)) if counter is None else checked_frequencies(counter)
    if np.nansum(counts) < 2:
        raise BicpickError(f"The data have {counted(int(np.nansum(counts)), 'row')}; clustering needs at least 2.")
    return frame.drop(columns=frequencies) if isinstance(frequencies, str) else frame, counter, counts


def by_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The same table with each column in one piece. Those of an array are strided, which slows every look at one."""
    if set(frame.dtypes) not in ({np.dtype("f8")}, {np.dtype("f4")}) or frame.iloc[:, 0].to_numpy().flags.contiguous:
        return frame
    given, columns = frame.to_numpy(), np.empty(frame.shape[::-1], frame.dtypes.iloc[0])
    for rows in block_slices(len(frame), _CACHED_CELLS // len(columns) + 16):
        columns[:, rows] = given[rows].T
    return pd.DataFrame(columns.T, frame.index, frame.columns, copy=False)


def names_rows(name: str, present: Floats, share: float, is_tally: bool) -> bool:
    """Once rows repeat, as a tally's do, only a name shows one. Seven values are too few to pass for row numbers."""
    is_called_id = all(is_identifier(name, values, only_obvious=True) for values in (present[:7], present))
    return is_called_id or (not is_tally and is_identifier(name, present, share))


def unfit_reason(name: str, present: Floats) -> str | None:
    if not present.size:
        return "empty"
    low, high = present.min(), present.max()
    spread = high / 2 - low / 2
    if spread <= 2 * np.spacing(max(abs(low), abs(high))):
        return "constant"
    some = np.unique(present[:: len(present) // 500 + 1])
    distances = np.abs(some - some[len(some) // 2])
    if len(some) > 4 and spread > _FARTHEST_VALUE * np.sort(distances)[len(some) // 2]:
        far = max(low, high, key=lambda end: abs(end - some[len(some) // 2]))
        raise BicpickError(
            f"Column '{name}' has the value {far:g}, so far from the rest that their differences are lost beside it. "
            "If it is a code for a gap, mark it as missing; if it is a measurement, take logarithms."
        )
    if not 1 / WIDEST_SPREAD < spread < WIDEST_SPREAD:
        raise BicpickError(f"Column '{name}' runs from {low:g} to {high:g}, too extreme to square; change its units.")
    return None


def by_reason(left_out: dict[str, str]) -> str:
    groups = {reason: [name for name in left_out if left_out[name] == reason] for reason in left_out.values()}
    return "; ".join(f"{quoted(names, most=20)} ({reason})" for reason, names in groups.items())


def zero_notes(n_zeros: int) -> list[Note]:
    return [Note("zero_frequencies", f"Left out {counted(n_zeros, 'row')} with a frequency of 0.")] if n_zeros else []


def copy_notes(sample: Sample) -> list[Note]:
    if (share := copied_share(sample.values, sample.frequencies)) is None:
        return []
    message = (
        f"About {share:.0%} of the rows are exact copies of others. Each copy counts as a new observation, which "
        "overstates the evidence and can add clusters. If a join or resampling made them, drop the duplicates."
    )
    gist = f"About {share:.0%} of the rows are copies, which overstates the certainty."
    return [Note("repeated_rows", message, doubt=True, gist=gist)]


def distinct_rows(columns: list[Floats], counts: Floats) -> tuple[Sample, NDArray[np.intp]]:
    """The distinct rows with their frequencies, in an order that depends on their values alone, and each row's place.

    So neither the order of the rows, nor whether they come repeated or with frequencies, can change an answer.
    """
    keys = np.zeros(len(counts))
    for column, factor in zip(columns, random_stream(0).uniform(1, 2, len(columns)), strict=True):
        keys += (column - (low := column.min())) * (factor / (column.max() - low or 1))
    order = np.argsort(keys)
    is_new = np.append(True, np.diff(keys[order]) > 0)
    tied = np.flatnonzero(~is_new)
    if tied.size and any(np.any(column[order[tied]] != column[order[tied - 1]]) for column in columns):
        order = np.lexsort([*columns, keys])
        is_new[1:] = np.any([np.diff(column[order]) != 0 for column in columns], axis=0)
    places = np.empty(len(order), dtype=np.intp)
    places[order] = np.cumsum(is_new) - 1
    values = np.empty((np.count_nonzero(is_new), len(columns)))
    for rows in block_slices(len(order), _CACHED_CELLS // len(columns) + _LEAST_BLOCK_ROWS):
        values[places[rows]] = np.array([column[rows] for column in columns]).T
    return Sample(values, np.bincount(places, counts).astype(np.float64)), places
