"""From a user's values, weights and censoring marks to one pair of bounds per observation."""

import re
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, listed, quoted, shortened
from bicpick.data import frames
from bicpick.data.frames import is_number_column, stray_words
from bicpick.numerics.special import Floats

MOST_OBSERVATIONS = 10**12

_SIDES = {
    **dict.fromkeys(("left", "<", "<=", "-1"), -1.0),
    **dict.fromkeys(("", "none", "exact", "no", "false", "=", "0"), 0.0),
    **dict.fromkeys(("right", ">", ">=", "yes", "true", "1"), 1.0),
}
_EVENTS = {**dict.fromkeys(("1", "true", "yes"), 0.0), **dict.fromkeys(("0", "false", "no"), 1.0)}
_EVENT_NAME = re.compile("status|event|dea(d|th)|died|fail|observed|relapse|arrest|churn|delta|outcome", re.IGNORECASE)
_REVERSED = "The marks of censoring may be the wrong way round."
MOST_GROUPS = 100
_FEWEST_WEIGHTS, _LARGE_COUNT = 100, 20


@dataclass(frozen=True, eq=False)
class RecordedValues:
    """The rows in use, in their own order. The bounds are equal for a value that is not censored."""

    name: str
    lower: Floats
    upper: Floats
    counts: Floats
    notes: tuple[Note, ...]
    truncation: tuple[float, float] | None = None
    groups: pd.Series | None = None

    def subset(self, rows: Any) -> "RecordedValues":
        part = RecordedValues(self.name, self.lower[rows], self.upper[rows], self.counts[rows], (), self.truncation)
        _check_spread(part)
        return part

    @property
    def n_obs(self) -> int:
        return int(self.counts.sum())

    def n_censored(self) -> dict[str, int]:
        left, right = np.isinf(self.lower), np.isinf(self.upper)
        sides = {"left": left, "right": right, "interval": (self.lower < self.upper) & ~left & ~right}
        return {side: int(self.counts[rows].sum()) for side, rows in sides.items()}


def recorded(values: Any, truncation: Any = None, **companions: Any) -> RecordedValues:
    """The companions are the columns `frequencies` or `weights`, `censored`, `event`, `upper` and `by`, or None."""
    given = {role: data for role, data in companions.items() if data is not None}
    for alike in (("frequencies", "weights"), ("censored", "event", "upper")):
        if len(both := [role for role in alike if role in given]) > 1:
            raise BicpickError(f"Give either {both[0]} or {both[1]}, not both; they are two ways to say one thing.")
    upper, counted_by = given.get("upper"), "weights" if "weights" in given else "frequencies"
    if type(values).__name__ == "CensoredData":
        if given:
            raise BicpickError(f"CensoredData has no row order; pass plain values beside {listed(given)}.")
        values, upper = _unpacked(values)
    column, notes = _value_column(values)
    name = str(column.name)
    beside = partial(_companion, values=column, is_labelled=isinstance(values, pd.Series | pd.DataFrame))
    if upper is not None:
        lower, upper, missing = _intervals(column, beside(upper, "upper"))
    else:
        lower = upper = _numbers(column)
        missing = {name: np.isnan(lower)}
        for role in given.keys() & {"censored", "event"}:
            marks = beside(given[role], role)
            sides = _sides(marks) if role == "censored" else _event_sides(marks, notes)
            heading = str(_frame(given[role]).columns[0])
            notes += (
                _event_doubt(marks, heading, lower, sides) if role == "censored" else _censored_doubt(marks, heading)
            )
            lower, upper = np.where(sides < 0, -np.inf, lower), np.where(sides > 0, np.inf, upper)
            missing[role] = np.isnan(sides)
    counts = _frequencies(beside(given[counted_by], counted_by)) if counted_by in given else np.ones(len(column))
    missing[counted_by] = missing.get(counted_by, False) | np.isnan(counts)
    groups = None
    if "by" in given:
        groups = beside(given["by"], "by").rename(getattr(given["by"], "name", None) or "group")
        missing["by"] = missing.get("by", False) | groups.isna().to_numpy()
    complete = ~np.any(list(missing.values()), axis=0)
    n_missing = {label: int(rows.sum()) for label, rows in missing.items()}
    notes += frames.incomplete_rows_note(n_missing, complete, column.index)
    if n_weightless := int(np.sum(complete & (counts == 0))):
        notes.append(Note("zero_weights", f"Left out {counted(n_weightless, 'row')} with a weight of 0."))
    used = complete & (counts > 0)
    notes += _weights_doubt(lower[used], counts[used]) if counted_by in given and groups is None else []
    result = RecordedValues(name, lower[used] + 0.0, upper[used] + 0.0, counts[used], tuple(notes))
    result = replace(result, groups=None if groups is None else groups[used])
    result = result if truncation is None else _within(result, truncation)
    _check_spread(result)
    return result


def _weights_doubt(values: Floats, counts: Floats) -> list[Note]:
    """A table of counts has each value once. Survey weights are large, and their rows repeat the values."""
    if len(counts) < _FEWEST_WEIGHTS or np.quantile(counts, 0.1) < _LARGE_COUNT or 2 * len(set(values)) > len(values):
        return []
    message = (
        f"The frequencies look like rounded survey weights: {len(counts):,} rows that repeat the same values make "
        f"{counts.sum():,.0f} observations. If each row is one respondent, the evidence is vastly overstated and the "
        "intervals are far too narrow; leave the frequencies out."
    )
    return [Note("frequencies_like_weights", message, doubt=True, gist="The frequencies may be survey weights.")]


def _within(data: RecordedValues, truncation: Any) -> RecordedValues:
    """A censored value was recorded, so it too lies within the bounds."""
    pair = list(truncation) if isinstance(truncation, tuple | list | np.ndarray) else []
    ends = [open_end if end is None else end for end, open_end in zip(pair, (-np.inf, np.inf), strict=False)]
    if len(pair) != 2 or not all(isinstance(end, Real) for end in ends) or not ends[0] < ends[1]:
        raise BicpickError(
            "truncation must be the least and the greatest value that could have been recorded, such as (500, None), "
            f"not {shortened(repr(truncation))}."
        )
    low, high = map(float, ends)
    if (outside := np.flatnonzero((data.upper < low) | (data.lower > high))).size:
        value = data.upper[outside[0]] if data.upper[outside[0]] < low else data.lower[outside[0]]
        raise BicpickError(
            f"'{data.name}' has {counted(outside.size, 'row')} outside the truncation bounds {low:g} and {high:g}, "
            f"such as {value:g}. Widen the bounds, or leave those rows out."
        )
    if np.isinf([low, high]).all():
        return data
    return replace(data, lower=np.maximum(data.lower, low), upper=np.minimum(data.upper, high), truncation=(low, high))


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
            if column.dtype.kind == "M":
                advice = "Convert the dates to numbers, such as days since a starting date."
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
    codes, words = _words(column)
    if strangers := [word for word in words if word not in _SIDES]:
        raise BicpickError(
            f"censored holds {quoted(strangers, most=3)}. Mark each row 'none', 'left' or 'right', "
            "or use true or 1 for right-censored and false or 0 for exact. For a status, use event instead."
        )
    sides = [_SIDES[word] for word in words]
    blank = 0.0 if {"left", "right", "<", "<=", ">", ">="}.issuperset(words) or "" in words else np.nan
    return np.array([*sides, blank])[codes]


def _words(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    codes, marks = pd.factorize(column)
    return codes, [f"{mark:g}" if isinstance(mark, float) else str(mark).strip().casefold() for mark in marks]


def _event_sides(column: pd.Series, notes: list[Note]) -> Floats:
    """0 where the event was observed, and 1 where the value is right-censored."""
    (codes, words), meanings = _words(column), _EVENTS
    if set(words) == {"1", "2"}:
        meanings = {"1": 1.0, "2": 0.0}
        notes.append(Note("event_coding", "Took the event 2 as observed and 1 as censored, as R's Surv does."))
    if set(words) - meanings.keys():
        raise BicpickError(
            f"event holds {quoted(words, most=4)}. Use 1 or true where the event was observed, and 0 or false where "
            "the value is censored."
        )
    return np.array([*(meanings[word] for word in words), np.nan])[codes]


def _event_doubt(marks: pd.Series, name: str, values: Floats, sides: Floats) -> list[Note]:
    """Whether marks of censoring look like their opposite. A negated column keeps its name, but is true or false."""
    marked, others = (values[(sides == side) & ~np.isnan(values)] for side in (1, 0))
    if not (set(_words(marks)[1]) <= _EVENTS.keys() and marked.size and others.size):
        return []
    share = marked.size / (marked.size + others.size)
    is_named = _EVENT_NAME.search(name) and (share > 0.5 or not pd.api.types.is_bool_dtype(marks))
    # The end of a study leaves censored rows at the longest time, not observed ones.
    is_reversed = np.sum(others == others.max()) > max(2, others.size / 2) and marked.max() < others.max()
    # Censoring befalls those who last, so censored times are seldom the earlier ones.
    if share > 0.8:
        is_early = np.median(marked) <= np.median(others)
    else:
        is_early = marked.max() < others.max() and stats.mannwhitneyu(marked, others, alternative="less").pvalue < 0.01
    is_mostly_early = is_early and "censored" not in name.casefold()
    message = (
        f"The marks of censoring look like an event column, in which 1 means observed. Here 1 means censored, so "
        f"{share:.0%} of the rows were taken as censored. If that is wrong, pass them as event (--event) instead."
    )
    return [Note("event_as_censored", message, True, _REVERSED)] if is_named or is_reversed or is_mostly_early else []


def _censored_doubt(marks: pd.Series, name: str) -> list[Note]:
    """The opposite slip. True and false may be a negated column, and R's tables call events `cens`."""
    message = (
        f"'{name}' was given as event, so 1 was taken as observed. If 1 means censored, as its name suggests, pass it "
        "as censored (--censored) instead."
    )
    is_named = re.fullmatch(r"(is|right)?[ _.]?censored", name, re.IGNORECASE)
    return (
        [Note("censored_as_event", message, True, _REVERSED)]
        if is_named and not pd.api.types.is_bool_dtype(marks)
        else []
    )


def _frequencies(column: pd.Series) -> Floats:
    counts = _numbers(column)
    if (wrong := np.flatnonzero((counts < 0) | (counts % 1 > 0))).size:
        raise BicpickError(
            f"{column.name} must be whole numbers of at least 0, as frequencies are, but row {wrong[0] + 1} has "
            f"{float(counts[wrong[0]])}. BIC needs the real number of observations: pass the counts themselves."
        )
    if np.nansum(counts) > MOST_OBSERVATIONS:
        raise BicpickError(f"The {column.name} add up to more than {MOST_OBSERVATIONS:,}; check that they count rows.")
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
