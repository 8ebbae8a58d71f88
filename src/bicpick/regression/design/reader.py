"""Which rows of a partition a regression uses, and a pilot table from which it learns how to encode them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat
from numpy.typing import NDArray

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note
from bicpick.data.dask.rows import DaskRows
from bicpick.data.frames import as_frame, dropped_rows_note, refuse_stray_words, rows_named
from bicpick.data.sampling import row_keys
from bicpick.regression.design.encoding import MOST_LEVELS, Floats, Variable, as_numbers, evaluate, level_codes
from bicpick.regression.design.formula import Expression, Formula
from bicpick.regression.design.matrix import Design, DesignSpec, ResponseColumns, read_response, sift, zero_notes
from bicpick.regression.families.base import BINOMIAL, GlmFamily, check_values

_ROWS_PER_LEVEL = 10
_MOST_NAMED = 5
_MOST_UNSEEN_LEVELS = 100  # Columns for more levels than this, which may never occur, cost more than a pass.
_RESCALING = re.compile(r"(center|scale|standardize|poly)\(")
_SPLINE_SETTINGS = ("knots", "lower_bound", "upper_bound")


@dataclass(frozen=True)
class RowCounts:
    """The rows read and left out. `first_dropped` has the places of the first few with a missing value."""

    n_rows: int
    n_usable: int
    n_incomplete: int
    first_dropped: tuple[int, ...]
    missing: Counter[str]
    zeros: Counter[str]

    def merge(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.n_rows + other.n_rows,
            self.n_usable + other.n_usable,
            self.n_incomplete + other.n_incomplete,
            (*self.first_dropped, *(self.n_rows + place for place in other.first_dropped))[:_MOST_NAMED],
            self.missing + other.missing,
            self.zeros + other.zeros,
        )

    def notes(self, columns: Iterable[str]) -> list[Note]:
        if not self.n_incomplete:
            return zero_notes(self.zeros)
        first = "the first are " if self.n_incomplete > _MOST_NAMED else ""
        missing, which = {name: self.missing[name] for name in columns}, rows_named(np.array(self.first_dropped))
        return dropped_rows_note(missing, self.n_incomplete, self.n_rows, first + which) + zero_notes(self.zeros)


class UsableRows(NamedTuple):
    """`frame` is indexed by place in the partition, and `numbers` are its side columns by role."""

    frame: pd.DataFrame
    numbers: dict[str, Floats]
    counts: RowCounts


@dataclass(frozen=True, eq=False)
class DesignReader:
    """`sides` maps "weights", "frequencies", "trials" and "offset" to columns, where given."""

    formula: Formula
    family: GlmFamily
    sides: Mapping[str, str]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.formula.columns, *self.sides.values()]))

    def usable(self, frame: pd.DataFrame) -> UsableRows:
        frame = frame.drop(columns=frame.columns.difference(self.columns)).reset_index(drop=True)
        response = self.formula.response
        kept, numbers, complete, missing, zeros = sift(frame, {role: frame[name] for role, name in self.sides.items()})
        if self.family == BINOMIAL and len(kept) and (len(response) == 2 or response[0].label.startswith("cbind(")):
            trials = read_response(response, kept, BINOMIAL, numbers.get("trials"))[1]
            assert trials is not None
            kept, numbers = kept[trials > 0], {role: values[trials > 0] for role, values in numbers.items()}
            zeros["trials"] = int((trials == 0).sum())
        dropped = np.flatnonzero(~complete)
        first = tuple(dropped[:_MOST_NAMED].tolist())
        return UsableRows(
            kept, numbers, RowCounts(len(frame), len(kept), dropped.size, first, +Counter(missing), Counter(zeros))
        )

    def design(self, spec: DesignSpec, usable: UsableRows) -> Design:
        """One or more usable rows, read as the pilot was."""
        frame, numbers, _ = usable
        trials: Floats | None
        if spec.classes:
            outcome = Variable(self.formula.response[0], (), levels=spec.classes, coding=np.eye(2))
            response, trials = outcome.read(frame).astype(np.float64), np.ones(len(frame))
        else:
            response, trials, _ = read_response(self.formula.response, frame, self.family, numbers.get("trials"))
            check_values(self.family, response, trials, spec.response, frame.index)
        values = {part: _read(variable, frame) for part, variable in spec.encoding.variables.items()}
        offset = np.sum([_read(shift, frame)[0] for shift in spec.offsets], axis=0) if spec.offsets else None
        return Design(
            spec,
            values,
            ResponseColumns(response, offset, numbers.get("weights"), numbers.get("frequencies"), trials),
            (),
        )


def _read(variable: Variable, frame: pd.DataFrame) -> NDArray[Any]:
    values = variable.read(frame)
    require_row_wise(variable.guarded(frame, values))
    return values


def require_row_wise(variable: Variable) -> None:
    if variable.checksum is not None:
        raise _needs_all_rows(variable.expression)


def learns(variable: Variable) -> bool:
    """Whether its columns depend on what it found in the data. A spline with all its settings given does not."""
    return any(
        state and (re.search(r"\bdf\s*=|constraints", call) or not all(name in call for name in _SPLINE_SETTINGS))
        for call, state in variable.state.items()
    )


def only_rescales(variable: Variable) -> bool:
    """Whether, beside an intercept, what it learns changes its coefficients and no model's fit."""
    calls = [call for call, state in variable.state.items() if state]
    code = re.sub(r"\s", "", variable.expression.code or "")
    return len(calls) == 1 and re.sub(r"\s", "", calls[0]) == code and bool(_RESCALING.match(code))


def require_learnable(variable: Variable, may_rescale: bool) -> None:
    require_row_wise(variable)
    if learns(variable) and not (may_rescale and only_rescales(variable)):
        raise _needs_all_rows(variable.expression)


def _needs_all_rows(expression: Expression) -> BicpickError:
    return BicpickError(
        f"'{expression.label}' depends on all the rows together, and a Dask table is read in pieces. Work the column "
        "out beforehand with Dask, or write its constants into the formula (for a spline: knots, lower_bound and "
        "upper_bound)."
    )


def declared_levels(partitions: DaskRows, reader: DesignReader, head: pd.DataFrame) -> dict[str, list[Any]]:
    """The levels of the predictors whose types list them, where the usable rows `head` can stand for them all."""
    types = as_frame(partitions.collection._meta).dtypes if isinstance(partitions.collection, dd.DataFrame) else {}
    declared = {}
    for name in {name for term in reader.formula.terms for part in term for name in part.names}:
        dtype = head[name].dtype
        if pd.api.types.is_bool_dtype(dtype) and not isinstance(dtype, pd.CategoricalDtype):
            declared[name] = [False, True]
        elif isinstance(dtype, pd.CategoricalDtype) and name in types and types[name] == dtype:
            declared[name] = list(dtype.categories)
    return {
        name: levels
        for name, levels in declared.items()
        if len(levels) <= min(len(head) / 2, head[name].nunique() + _MOST_UNSEEN_LEVELS)
    }


def with_levels(head: pd.DataFrame, levels: Mapping[str, list[Any]]) -> pd.DataFrame:
    """Made-up rows from which to learn an encoding: these columns run through just these levels."""
    head = head.copy()
    for name, own in levels.items():
        head[name] = pd.Series(own, dtype=head[name].dtype).array[np.arange(len(head)) % len(own)]
    return head


class Pilot(NamedTuple):
    """Usable rows: a uniform sample, some of every level of each factor, and the extremes of everything else."""

    rows: pd.DataFrame
    keys: Floats
    counts: RowCounts


def draw_pilot(partitions: DaskRows, reader: DesignReader, size: int, seed: int) -> Pilot:
    return partitions.only(reader.columns).reduce(
        partial(_pilot_of, reader, size, seed), partial(_merged, reader, size), "Sampling rows and finding levels"
    )


def _pilot_of(reader: DesignReader, size: int, seed: int, frame: pd.DataFrame, number: int) -> Pilot:
    for name in set(reader.columns) - reader.formula.factors:
        refuse_stray_words(frame[name])
    rows, _, counts = reader.usable(frame)
    return _thinned(reader, size, Pilot(rows, row_keys(seed, number, len(rows)), counts))


def _merged(reader: DesignReader, size: int, first: Pilot, second: Pilot) -> Pilot:
    both = Pilot(
        stacked(first.rows, second.rows), np.append(first.keys, second.keys), first.counts.merge(second.counts)
    )
    return _thinned(reader, size, both)


def stacked(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Categories unite as they do in `compute`. The types of a frame without rows mean nothing."""
    return concat([frame for frame in (first, second) if len(frame)] or [first]).reset_index(drop=True)


def _thinned(reader: DesignReader, size: int, pilot: Pilot) -> Pilot:
    if len(pilot.keys) <= size:
        return pilot
    is_kept = pilot.keys < np.partition(pilot.keys, size)[size]
    for part in dict.fromkeys(reader.formula.parts):
        is_kept[_witnesses(part, pilot.rows)] = True
    return Pilot(pilot.rows[is_kept], pilot.keys[is_kept], pilot.counts)


def _witnesses(part: Expression, rows: pd.DataFrame) -> NDArray[np.intp]:
    # What cannot be worked out is refused later, when the pilot or the partition is encoded.
    with suppress(BicpickError):
        if (codes := level_codes(part, rows)) is None:
            numbers = as_numbers(evaluate(part, rows, {}), part.label, rows.index)
            return np.append(numbers.argmin(axis=1), numbers.argmax(axis=1))
        turns = pd.Series(codes).groupby(codes).cumcount().to_numpy()
        return np.flatnonzero((turns < _ROWS_PER_LEVEL) & (codes <= MOST_LEVELS))
    return np.empty(0, dtype=np.intp)
