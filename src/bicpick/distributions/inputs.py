"""From a user's values, weights and censoring marks to one pair of bounds per observation."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, listed, quoted
from bicpick.data import frames
from bicpick.data.frames import is_number_column, stray_words
from bicpick.numerics.special import Floats

MOST_OBSERVATIONS = 10**12

_SIDES = {
    **dict.fromkeys(("left", "<", "<=", "-1"), -1.0),
    **dict.fromkeys(("", "none", "exact", "no", "false", "=", "0"), 0.0),
    **dict.fromkeys(("right", ">", ">=", "yes", "true", "1"), 1.0),
}


@dataclass(frozen=True, eq=False)
class RecordedValues:
    """The rows in use, in their own order. The bounds are equal for a value that is not censored."""

    name: str
    lower: Floats
    upper: Floats
    counts: Floats
    notes: tuple[Note, ...]

    @property
    def n_obs(self) -> int:
        return int(self.counts.sum())

    def n_censored(self) -> dict[str, int]:
        left, right = np.isinf(self.lower), np.isinf(self.upper)
        sides = {"left": left, "right": right, "interval": (self.lower < self.upper) & ~left & ~right}
        return {side: int(self.counts[rows].sum()) for side, rows in sides.items()}


def recorded(values: Any, weights: Any = None, censored: Any = None, upper: Any = None) -> RecordedValues:
    if censored is not None and upper is not None:
        raise BicpickError(
            "Give either censored marks or upper bounds, not both; upper bounds can say all that marks can."
        )
    if type(values).__name__ == "CensoredData":
        if any(extra is not None for extra in (weights, censored, upper)):
            raise BicpickError("CensoredData has no row order; pass plain values beside weights, censored or upper.")
        values, upper = _unpacked(values)
    column, notes = _value_column(values)
    name = str(column.name)
    beside = partial(_companion, values=column, is_labelled=isinstance(values, pd.Series | pd.DataFrame))
    if upper is not None:
        lower, upper, missing = _intervals(column, beside(upper, "upper"))
    else:
        lower = upper = _numbers(column)
        missing = {name: np.isnan(lower)}
        if censored is not None:
            sides = _sides(beside(censored, "censored"))
            lower, upper = np.where(sides < 0, -np.inf, lower), np.where(sides > 0, np.inf, upper)
            missing["censored"] = np.isnan(sides)
    counts = np.ones(len(column)) if weights is None else _frequencies(beside(weights, "weights"))
    missing["weights"] = missing.get("weights", False) | np.isnan(counts)
    complete = ~np.any(list(missing.values()), axis=0)
    n_missing = {label: int(rows.sum()) for label, rows in missing.items()}
    notes += frames.incomplete_rows_note(n_missing, complete, column.index)
    if n_weightless := int(np.sum(complete & (counts == 0))):
        notes.append(Note("zero_weights", f"Left out {counted(n_weightless, 'row')} with a weight of 0."))
    used = complete & (counts > 0)
    result = RecordedValues(name, lower[used] + 0.0, upper[used] + 0.0, counts[used], tuple(notes))
    _check_spread(result)
    return result


def checked_step(step: object) -> float | None:
    if step is not None and (isinstance(step, bool) or not isinstance(step, Real) or not 0 < float(step) < np.inf):
        raise BicpickError(f"step must be the positive number that values were rounded to, such as 0.1, not {step!r}.")
    return None if step is None else float(step)


def _unpacked(data: Any) -> tuple[Floats, Floats]:
    """SciPy's `CensoredData`, which has no public accessors."""
    exact, left, right, between = data._uncensored, data._left, data._right, data._interval
    lower = np.r_[exact, np.full(left.shape, -np.inf), right, between[:, 0]]
    return lower, np.r_[exact, left, np.full(right.shape, np.inf), between[:, 1]]


def _frame(data: Any) -> pd.DataFrame:
    return frames.as_frame(data.to_series() if isinstance(data, pd.Index) else data)


def _value_column(values: Any) -> tuple[pd.Series, list[Note]]:
    frame = _frame(values)
    if frame.shape[1] == 1:
        column = frame.iloc[:, 0]
        return column.rename("values") if column.name == "x1" and not hasattr(values, "columns") else column, []
    numeric = [name for name in frame.columns if is_number_column(frame[name]) or stray_words(frame[name]).size]
    if not numeric:
        raise BicpickError(f"No column holds numbers: there are {quoted(frame.columns) or 'no columns'}.")
    if len(numeric) > 1:
        raise BicpickError(f"A distribution is fitted to one column; choose one of {quoted(numeric, last='or')}.")
    others = quoted(name for name in frame.columns if name not in numeric)
    return frame[numeric[0]], [Note("columns_dropped", f"Used '{numeric[0]}', the only numbers, and not {others}.")]


def _companion(data: Any, role: str, values: pd.Series, is_labelled: bool) -> pd.Series:
    """A column that goes with the values, row for row."""
    if isinstance(data, str) or np.isscalar(data):
        raise BicpickError(f"{role} must hold one entry per value, not {data!r}; pass the column itself.")
    frame = _frame(data)
    if frame.shape != (len(values), 1):
        raise BicpickError(f"{role} has {frame.size:,} entries for {counted(len(values), 'value')}; give one for each.")
    index = values.index
    is_labelled = is_labelled and isinstance(data, pd.Series)
    if is_labelled and not index.equals(data.index) and index.isin(data.index).all():
        raise BicpickError(f"{role} has the values' row labels in another order; sort both alike.")
    return frame.iloc[:, 0].rename(role)


def _numbers(column: pd.Series, *, finite: bool = True) -> Floats:
    if column.isna().all():
        return np.full(len(column), np.nan)
    if not is_number_column(column):
        present = column.dropna()
        if not pd.api.types.is_string_dtype(column.dtype):
            advice = "Convert it to numbers, as with astype(float), or dt.total_seconds() for durations."
            raise BicpickError(f"Column '{column.name}' must hold numbers, but is of type {column.dtype}. {advice}")
        text = present[pd.to_numeric(present.astype(str), errors="coerce").isna()]
        example = str((text if len(text) else present).iloc[0])
        advice = "Convert it to numbers."
        if example.lstrip().startswith(("<", ">")):
            advice = "Put the limit in this column, and the sign in another that you name as censored."
        else:
            frames.refuse_stray_words(column)
        row = np.argmax(column.astype(str).to_numpy() == example) + 1
        raise BicpickError(f"Column '{column.name}' must hold numbers, but has '{example[:40]}' in row {row}. {advice}")
    return frames.float_values(column) if finite else column.to_numpy(dtype=np.float64, na_value=np.nan)


def _intervals(lower_column: pd.Series, upper_column: pd.Series) -> tuple[Floats, Floats, dict[str, Any]]:
    """A missing or infinite bound is an open end."""
    lower, upper = _numbers(lower_column, finite=False), _numbers(upper_column, finite=False)
    lower, upper = np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)
    if (wrong := np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf))).size:
        raise BicpickError(
            f"Row {wrong[0] + 1} runs from {lower[wrong[0]]:g} to {upper[wrong[0]]:g}, which holds no number; "
            "the values are the lower bounds."
        )
    return lower, upper, {str(lower_column.name): np.isinf(lower) & np.isinf(upper)}


def _sides(column: pd.Series) -> Floats:
    """-1 for left, 0 for exact and 1 for right. Among words a blank is exact; among numbers it is missing."""
    codes, marks = pd.factorize(column)
    words = [f"{mark:g}" if isinstance(mark, float) else str(mark).strip().casefold() for mark in marks]
    if strangers := [word for word in words if word not in _SIDES]:
        raise BicpickError(
            f"censored holds {quoted(strangers, most=3)}. Mark each row 'none', 'left' or 'right', "
            "or use true or 1 for right-censored and false or 0 for exact."
        )
    sides = [_SIDES[word] for word in words]
    blank = 0.0 if {"left", "right", "<", "<=", ">", ">="}.issuperset(words) or "" in words else np.nan
    return np.array([*sides, blank])[codes]


def _frequencies(column: pd.Series) -> Floats:
    counts = _numbers(column)
    if (wrong := np.flatnonzero((counts < 0) | (counts % 1 > 0))).size:
        raise BicpickError(
            f"weights are frequencies, so whole numbers of at least 0, but row {wrong[0] + 1} has "
            f"{float(counts[wrong[0]])}. BIC needs the real number of observations: pass the counts themselves."
        )
    if np.nansum(counts) > MOST_OBSERVATIONS:
        raise BicpickError(f"The weights add up to more than {MOST_OBSERVATIONS:,}; check that they are frequencies.")
    return counts


def _check_spread(data: RecordedValues) -> None:
    if not data.counts.size:
        raise BicpickError(f"Column '{data.name}' has no values to fit; give at least two different ones.")
    # Intervals that merely touch, such as 0 to 1 and 1 to 2, are different values.
    start, end = data.lower.max(), data.upper.min()
    if start < end or (start == end and (data.lower == data.upper).any()):
        censored = listed(f"{count:,} {side}" for side, count in data.n_censored().items() if count)
        found = f"could all be one number ({censored}-censored)" if censored else f"are all {data.lower[0]:.15g}"
        raise BicpickError(f"The values of '{data.name}' {found}; a distribution needs at least two different ones.")
