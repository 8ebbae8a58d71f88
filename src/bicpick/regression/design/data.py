"""A table as a search sees it: a design of rows in memory, and a summary of all the rows from one pass.

A table that is not in memory is encoded as its first rows teach, if they will do, or else as a pilot sample does.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, quoted
from bicpick.core.observations import Observations
from bicpick.data.frames import rows_named
from bicpick.data.rows import MemoryRows, Rows
from bicpick.data.sampling import draw, stacked
from bicpick.regression.design.codes import ColumnEnds
from bicpick.regression.design.encoding import Encoding
from bicpick.regression.design.evaluation import as_numbers, evaluate, level_codes, unfit_contents
from bicpick.regression.design.gaps import has_gap
from bicpick.regression.design.matrix import Design, DesignSpec, QrFactor, factor_of, origin_of, triangular
from bicpick.regression.design.reader import DesignReader, RowCounts
from bicpick.regression.design.variable import MOST_LEVELS
from bicpick.regression.model_space import Floats, Integers
from bicpick.runtime.workers import Workers, block_slices

_BLOCK_ROWS = 4_096
_BLOCK_CELLS = 90_000  # Narrow partitions take longer blocks, or the calls would cost as much as the arithmetic.
_MOST_LEADING_ROWS = 200

Levels = frozenset[tuple[str, Any]]  # Columns, each with one of its levels.
PILOT_ROWS, _PILOT_CELLS, _LEAST_PILOT_ROWS = 50_000, 2_000_000, 5_000
_ROWS_PER_LEVEL = 10
_MOST_UNSEEN_LEVELS = 100  # Columns for more levels than this, which may never occur, cost more than a pass.

ByColumn = Mapping[str, list[Any]]  # The levels of each.


class TableSummary(NamedTuple):
    """`leading` has the first usable row of partitions, and `extremes` the encoded rows with each column's extremes.

    `seen` are the levels that occur in the columns whose levels were declared. A partition with an undeclared one has
    no `factor`.
    """

    counts: RowCounts
    factor: QrFactor | None
    leading: pd.DataFrame
    extremes: Floats
    seen: Levels
    ends: ColumnEnds = ColumnEnds()

    def merge(self, other: "TableSummary") -> "TableSummary":
        factors = [factor for factor in (self.factor, other.factor) if factor is not None]
        leading = stacked(self.leading, other.leading)
        return TableSummary(
            self.counts.merge(other.counts),
            reduce(QrFactor.merge, factors) if factors else None,
            leading[:: len(leading) // _MOST_LEADING_ROWS + 1],
            _extremes(self.extremes, other.extremes),
            self.seen | other.seen,
            self.ends.merge(other.ends),
        )


@dataclass(frozen=True, eq=False)
class RegressionData:
    """`sample` has taught the encoding. It is all the usable rows of a table in memory, and otherwise a pilot.

    `declared` are the levels that it took on trust from the columns' types. `known` spares the pass over the rows.
    `places` says where the rows of the sample stand in a table in memory.
    """

    rows: Rows
    reader: DesignReader
    sample: Design
    input_notes: tuple[Note, ...]
    declared: Levels = frozenset()
    known: TableSummary | None = None
    places: pd.Index | None = None

    @classmethod
    def in_memory(cls, rows: MemoryRows, reader: DesignReader, workers: Workers) -> "RegressionData":
        frame = rows.frame
        reader.refuse_oversize(frame)
        reader.refuse_stray_words(frame)
        reader = reader.without(reader.unusable_columns(frame))
        usable = reader.usable(frame)
        if reader.keeps_gaps and len(usable.frame) and (unusable := reader.unusable_columns(usable.frame)):
            reader = reader.without({name: f"in the rows used, {why}" for name, why in unusable.items()})
            usable = reader.usable(frame)
        notes = reader.column_notes(frame)
        dropped = "" if usable.complete.all() else rows_named(np.flatnonzero(~usable.complete), frame.index)
        usable.counts.require_rows(dropped)
        design = reader.learn(usable)
        notes += usable.counts.notes(dropped) + reader.response_notes(design.spec.classes)
        origin = origin_of(design)

        def of_block(places: slice) -> QrFactor:
            return QrFactor.of(design.augmented(places), design.rows[places], origin)

        factor = workers.summarise(of_block, QrFactor.merge, design.n_rows, max(_BLOCK_ROWS, 2 * len(origin)))
        summary = TableSummary(usable.counts, factor, frame[:0], np.empty((len(origin) - 1, 0)), frozenset())
        notes += ColumnEnds.of(usable.frame, reader.measured_columns).notes()
        return cls(rows, reader, design, tuple(notes), known=summary, places=usable.frame.index)

    def taken(self, places: Integers, frequencies: Floats | None) -> "RegressionData":
        """Just these rows of a table in memory, each as often as `frequencies` says."""
        design = self.sample.taken(places, frequencies)
        if not len(places) or self.spec.family.is_degenerate(design.rows):
            raise BicpickError("The response does not vary in these rows.")
        counts = replace(self.summary.counts, n_usable=len(places))
        summary = self.summary._replace(counts=counts, factor=factor_of(origin_of(design), design))
        return replace(self, sample=design, known=summary, places=None)

    @cached_property
    def summary(self) -> TableSummary:
        if self.known is not None:
            return self.known
        of_partition = partial(_summary_of, self.reader, self.spec, self.declared, origin_of(self.sample))
        summary = self.rows.reduce(of_partition, TableSummary.merge, "Reading all rows")
        if summary.seen <= self.declared:
            # Each partition may agree with itself, as `year - year.mean()` does in files by year.
            for variable in self.spec.variables:
                variable.read_alone(summary.leading)
            self.reader.require_row_wise_response(summary.leading)
        return summary

    @property
    def spec(self) -> DesignSpec:
        return self.sample.spec

    @property
    def factor(self) -> QrFactor:
        assert self.summary.factor is not None
        return self.summary.factor

    @property
    def n_rows(self) -> int:
        return self.summary.counts.n_usable

    @property
    def notes(self) -> tuple[Note, ...]:
        if self.rows.is_in_memory:
            return self.input_notes
        return (*self.input_notes, *self.summary.counts.notes(), *self.summary.ends.notes())

    @cached_property
    def observations(self) -> Observations:
        if self.rows.is_in_memory:
            return self.spec.family.observations(self.sample)
        return Observations(None, self.spec.family.measure, name=self.spec.response)


def _summary_of(
    reader: DesignReader, spec: DesignSpec, declared: Levels, origin: Floats, frame: pd.DataFrame, number: int
) -> TableSummary:
    usable, extremes = reader.usable(frame), np.empty((len(origin) - 1, 0))
    seen = frozenset((name, level) for name in dict(declared) for level in usable.frame[name].unique())
    if not len(usable.frame) or not seen <= declared:
        return TableSummary(usable.counts, None, usable.frame[:0].copy(), extremes, seen)
    design, factor = reader.read(spec, usable), None
    length = max(_BLOCK_ROWS, 2 * len(origin), _BLOCK_CELLS // len(origin))
    # One buffer serves every block: Dask's workers hand freed memory straight back, so each new array is slow.
    buffer = np.empty(len(origin) * length)
    for places in block_slices(design.n_rows, length):
        block = design.augmented(places, buffer[: len(origin) * (places.stop - places.start)].reshape(len(origin), -1))
        if not spec.family.is_least_squares:
            extremes = _extremes(extremes, block[:-1])
        part = QrFactor.of(block, design.rows[places], origin)
        factor = part if factor is None else factor.merge(part)
    ends = ColumnEnds.of(usable.frame, reader.measured_columns)
    return TableSummary(usable.counts, factor, usable.frame.take([0]), extremes, seen, ends)


def _extremes(*matrices: Floats) -> Floats:
    matrix = np.hstack(matrices)
    return matrix[:, np.union1d(matrix.argmin(axis=1), matrix.argmax(axis=1))] if matrix.size else matrix


def from_pilot(rows: Rows, reader: DesignReader, seed: int) -> RegressionData:
    head = rows.only(reader.columns).first_rows()
    reader.refuse_oversize(head)
    reader = reader.without(_unusable_throughout(reader, head))
    if reader.family.is_least_squares and not reader.keeps_gaps and (data := _from_first_rows(rows, reader, head)):
        return data
    size = min(PILOT_ROWS, max(_PILOT_CELLS // len(reader.columns), _LEAST_PILOT_ROWS))
    while True:
        select, landmarks = partial(_usable, reader), partial(_levels_and_extremes, reader)
        pilot, _, counts, _ = draw(rows.only(reader.columns), size, seed, select, RowCounts.merge, landmarks)
        if not (unusable := _unusable_in(reader, pilot, counts)):
            break
        reader = reader.without(unusable)
    counts.require_rows()
    try:
        design = _learn(reader, pilot)
    except BicpickError as error:
        where = f"In a sample of {len(pilot):,} usable rows (counts and row numbers are the sample's)"
        raise BicpickError(f"{where}: {error}") from None
    return _data(rows, reader, head, design, {})


def _learn(reader: DesignReader, frame: pd.DataFrame) -> Design:
    reader.require_row_wise_response(frame)
    reader.refuse_stray_words(frame)
    usable = reader.usable(frame)
    usable.counts.require_rows()
    return reader.learn(usable)


def _data(rows: Rows, reader: DesignReader, head: pd.DataFrame, pilot: Design, declared: ByColumn) -> RegressionData:
    notes = (*reader.column_notes(head), *reader.response_notes(pilot.spec.classes), *_transform_notes(pilot))
    levels = frozenset((name, level) for name, own in declared.items() for level in own)
    return RegressionData(rows.only(reader.columns), reader, pilot, notes, levels)


def _transform_notes(pilot: Design) -> list[Note]:
    """Refuses the transforms that a sample cannot teach."""
    encoding = pilot.spec.encoding
    for variable in pilot.spec.offsets:
        variable.require_row_wise(may_learn=False)
    for variable in encoding.variables.values():
        variable.require_row_wise(may_learn=encoding.intercept and variable.only_rescales)
    labels = [part.label for part, variable in encoding.variables.items() if variable.learns]
    labels += [part.label for part, each in encoding.variables.items() if each.fill is not None and not each.levels]
    message = (
        f"The centre and scale of {quoted(dict.fromkeys(labels))} were taken from {counted(pilot.n_rows, 'row')} drawn "
        "from all partitions. Scores and predictions do not depend on that choice, but coefficients do."
    )
    return [Note("transform_sampled", message)] if labels else []


def _unusable_throughout(reader: DesignReader, head: pd.DataFrame) -> dict[str, str]:
    """The columns behind `.` that the first rows already rule out, with the reasons."""
    reasons = {}
    for name, why in reader.unusable_columns(head).items():
        if head[name].count() and unfit_contents(head[name]):
            reasons[name] = why
        elif head[name].nunique() > MOST_LEVELS:
            reasons[name] = f"text with over {MOST_LEVELS:,} levels, like an identifier"
    return reasons


def _unusable_in(reader: DesignReader, pilot: pd.DataFrame, counts: RowCounts) -> dict[str, str]:
    """The same, now that every partition has been seen."""
    if not len(pilot):
        return {name: "empty" for name in reader.optional_columns if counts.missing.get(name, 0) == counts.n_rows > 0}
    sampled = "in a sample, " if len(pilot) < counts.n_usable else ""
    return {name: sampled + why for name, why in reader.unusable_columns(pilot).items()}


def _usable(reader: DesignReader, frame: pd.DataFrame) -> tuple[pd.DataFrame, RowCounts]:
    reader.refuse_stray_words(frame)
    usable = reader.usable(frame)
    return usable.frame, usable.counts


def _levels_and_extremes(reader: DesignReader, rows: pd.DataFrame) -> NDArray[np.intp]:
    """The places of some rows of every level of each factor, of the extremes of everything else, and of some gaps."""
    places, has_classes = [np.empty(0, dtype=np.intp)], reader.family.has_classes and not reader.family.takes_trials
    for part in dict.fromkeys(reader.formula.parts):
        is_gap = has_gap(rows, part.names)
        places.append(np.flatnonzero(is_gap)[:_ROWS_PER_LEVEL])
        if not (present := np.flatnonzero(~is_gap)).size:
            continue
        own = rows[part.names].iloc[present] if is_gap.any() else rows
        # What cannot be worked out is refused later, when the pilot or the partition is encoded.
        with suppress(BicpickError):
            are_classes = has_classes and part in reader.formula.response
            if (codes := level_codes(part, own, are_classes=are_classes)) is None:
                numbers = as_numbers(evaluate(part, own, {}), part.label, own.index)
                places += [present[numbers.argmin(axis=1)], present[numbers.argmax(axis=1)]]
            else:
                turns = pd.Series(codes).groupby(codes).cumcount().to_numpy()
                places.append(present[(turns < _ROWS_PER_LEVEL) & (codes <= MOST_LEVELS)])
    return np.concatenate(places)


def _from_first_rows(rows: Rows, reader: DesignReader, head: pd.DataFrame) -> RegressionData | None:
    """Data that need no sample, if the first rows and the columns' types teach all there is to learn."""
    try:
        usable = reader.usable(head).frame
        declared = _declared_levels(rows, reader, usable)
        made_up = _with_levels(usable, declared)
        if reader.unusable_columns(made_up):
            return None
        pilot = _learn(reader, made_up)
    except BicpickError:  # The first rows may be too few, or all alike.
        return None
    factors = [variable.expression.names for variable in pilot.spec.variables if variable.levels]
    are_declared = all(len(names) == 1 and names[0] in declared for names in factors)
    if not are_declared or any(variable.learns for variable in pilot.spec.variables):
        return None
    data = _data(rows, reader, head, pilot, declared)
    if not declared or (seen := data.summary.seen) == data.declared:
        return data
    if not seen < data.declared:
        return None
    # A level that never occurs must get no column, nor be the one that the others are compared with.
    declared = {name: [level for level in levels if (name, level) in seen] for name, levels in declared.items()}
    narrower = _data(rows, reader, head, _learn(reader, _with_levels(usable, declared)), declared)
    return replace(narrower, known=_narrowed(data, narrower.spec.encoding))


def _narrowed(data: RegressionData, narrow: Encoding) -> TableSummary | None:
    """The summary for an encoding with fewer levels, if its columns are among the data's, as plain indicators are."""
    wide, qr = data.spec.encoding, data.factor
    places = {label: place for place, label in enumerate(wide.column_labels)}
    is_plain = all(part.code is None for part, variable in wide.variables.items() if variable.levels)
    if not (is_plain and len(places) == len(wide.column_labels) and places.keys() >= set(narrow.column_labels)):
        return None
    kept = [*map(places.__getitem__, narrow.column_labels), -1]
    return data.summary._replace(factor=replace(qr, factor=triangular(qr.factor[:, kept]), origin=qr.origin[kept]))


def _declared_levels(rows: Rows, reader: DesignReader, head: pd.DataFrame) -> ByColumn:
    """The levels of the predictors whose types list them, where the usable rows `head` can stand for them all."""
    types, declared = rows.declared_types(), {}
    for name in {name for term in reader.formula.terms for part in term for name in part.names}:
        dtype = head[name].dtype
        if pd.api.types.is_bool_dtype(dtype) and not isinstance(dtype, pd.CategoricalDtype):
            declared[name] = [False, True]
        elif isinstance(dtype, pd.CategoricalDtype) and name in types and types[name] == dtype:
            declared[name] = list(dtype.categories)
    most = {name: min(len(head) / 2, head[name].nunique() + _MOST_UNSEEN_LEVELS) for name in declared}
    return {name: levels for name, levels in declared.items() if len(levels) <= most[name]}


def _with_levels(head: pd.DataFrame, levels: ByColumn) -> pd.DataFrame:
    """Made-up rows from which to learn an encoding: these columns run through just these levels."""
    head = head.copy()
    for name, own in levels.items():
        head[name] = pd.Series(own, dtype=head[name].dtype).array[np.arange(len(head)) % len(own)]
    return head
