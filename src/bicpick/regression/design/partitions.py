"""`select_regression` on a Dask table: learn the encoding, then reduce all the rows to one triangular factor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dgeqrf

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, listed, quoted
from bicpick.core.observations import Observations
from bicpick.data.dask.rows import DaskRows
from bicpick.data.frames import require_columns
from bicpick.regression.design import reader as rows
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.encoding import MOST_LEVELS, Encoding, Floats, Variable, learn, unfit_contents
from bicpick.regression.design.formula import Expression, parse
from bicpick.regression.design.matrix import (
    Design,
    DesignSpec,
    build_design,
    check_roles,
    identifier_notes,
    require_rows,
    unusable,
)
from bicpick.regression.design.qr_factor import QrFactor, block_rows, origin_of, summarise_in_place, triangular
from bicpick.regression.design.reader import DesignReader, RowCounts
from bicpick.regression.design.source import Digest
from bicpick.regression.families.base import GAUSSIAN, GlmFamily
from bicpick.regression.fitters.base import Fitter, GlmFitter
from bicpick.regression.fitters.glm_passes import PartitionedGlm
from bicpick.regression.search.problem import Problem
from bicpick.regression.search.screening import ScreeningFitter, screen
from bicpick.regression.search.strategy import SearchOutcome, search
from bicpick.runtime.workers import Workers, block_slices

PILOT_ROWS, _PILOT_CELLS, _LEAST_PILOT_ROWS = 50_000, 2_000_000, 5_000
_MOST_LEADING_ROWS = 200
_BLOCK_CELLS = 90_000  # Narrow tables take longer blocks, or the calls would cost as much as the arithmetic.


class _TableSummary(NamedTuple):
    """`leading` has the first usable row of partitions. `extremes` has the encoded rows with each column's extremes.

    `seen` has each column and level that occurs, of those declared. A partition with any other has no summary.
    """

    counts: RowCounts
    summary: QrFactor | None
    leading: pd.DataFrame
    extremes: Floats
    seen: frozenset[tuple[str, Any]]


@dataclass(frozen=True, eq=False)
class PartitionedSource:
    """`pilot` is a bounded table of usable rows, which has taught the spec.

    `declared` are the levels that it took on trust from the columns' types. `earlier` spares it the pass.
    """

    partitions: DaskRows
    reader: DesignReader
    pilot: Design
    notes: tuple[Note, ...]
    declared: frozenset[tuple[str, Any]]
    earlier: _TableSummary | None = None

    @classmethod
    def of(cls, text: str, data: Any, family: GlmFamily, extras: Mapping[str, Any], seed: int) -> "PartitionedSource":
        partitions = DaskRows.of(data)
        sides = _side_columns(family, extras, partitions)
        reader = DesignReader(parse(text, partitions.columns, list(sides.values())), family, sides)
        head = partitions.only(reader.columns).first_rows()
        left_out = _unusable_throughout(reader, head)
        reader = _without(reader, left_out)

        def design_of(frame: pd.DataFrame) -> Design:
            _check_response(reader, frame)
            # The columns left out come back empty, so the formula reads as before and they are left out again.
            return build_design(text, frame.reindex(columns=list(partitions.columns)), family, sides)

        def source_of(pilot: Design, declared: Mapping[str, list[Any]]) -> "PartitionedSource":
            dropped = f"Left out {listed(f'{name!r} ({why})' for name, why in left_out.items())}."
            notes = [Note("columns_dropped", dropped)] if left_out else []
            notes += identifier_notes(reader.formula, head)
            notes += [note for note in pilot.notes if note.code not in ("columns_dropped", "identifier_kept")]
            pairs = frozenset((name, level) for name, levels in declared.items() for level in levels)
            return cls(partitions.only(reader.columns), reader, pilot, (*notes, *_transform_notes(pilot)), pairs)

        if family == GAUSSIAN and (source := _from_first_rows(partitions, reader, head, design_of, source_of)):
            return source
        size = min(PILOT_ROWS, max(_PILOT_CELLS // len(reader.columns), _LEAST_PILOT_ROWS))
        drawn = rows.draw_pilot(partitions, reader, size, seed)
        while more := _unusable_in(reader, drawn):
            left_out, reader = left_out | more, _without(reader, more)
            drawn = rows.draw_pilot(partitions, reader, size, seed)
        require_rows(drawn.counts.n_usable, drawn.counts.notes(reader.columns))
        try:
            pilot = design_of(drawn.rows)
        except BicpickError as error:
            where = f"In a sample of {len(drawn.rows):,} usable rows (counts and row numbers are the sample's)"
            raise BicpickError(f"{where}: {error}") from None
        return source_of(pilot, {})

    @property
    def spec(self) -> DesignSpec:
        return self.pilot.spec

    @cached_property
    def totals(self) -> _TableSummary:
        of_partition = partial(_totals_of, self.reader, self.spec, self.declared, origin_of(self.pilot))
        totals = self.earlier or self.partitions.reduce(of_partition, _merged, "Reading all rows")
        if not totals.seen <= self.declared:
            return totals
        # Each partition may agree with itself, as `year - year.mean()` does in files by year.
        for variable in _variables(self.spec):
            rows.require_row_wise(variable.guarded(totals.leading, variable.read(totals.leading)))
        _check_response(self.reader, totals.leading)
        return totals

    def digest(self, workers: Workers) -> Digest:
        counts, summary = self.totals.counts, self.totals.summary
        assert summary is not None
        observations = Observations(None, self.spec.family.measure, name=self.spec.response)
        notes = (*self.notes, *counts.notes(self.reader.columns))
        return Digest(summary, self.pilot.may_saturate, observations, notes)

    def glm_fitter(self, layout: TermLayout, workers: Workers) -> Fitter:
        counts, summary, _, extremes, _ = self.totals
        assert summary is not None
        on_pilot = GlmFitter.of(self.pilot, layout, workers)
        if self.pilot.n_rows == counts.n_usable:
            return on_pilot
        probes = np.hstack([on_pilot.columns * on_pilot.scales[:, None], extremes[layout.columns]])
        all_rows = PartitionedGlm.of(self.partitions, self.reader, self.spec, layout, summary, probes)
        return ScreeningFitter.of(all_rows, on_pilot)

    def search(self, problem: Problem, average: bool, time_limit: float) -> SearchOutcome:
        if isinstance(problem.fitter, ScreeningFitter):
            return screen(problem, problem.fitter, self.totals.counts.n_usable, average, time_limit)
        return search(problem, self.totals.counts.n_usable, average, time_limit)


def _from_first_rows(
    partitions: DaskRows,
    reader: DesignReader,
    head: pd.DataFrame,
    design_of: Callable[[pd.DataFrame], Design],
    source_of: Callable[[Design, Mapping[str, list[Any]]], PartitionedSource],
) -> PartitionedSource | None:
    """A source that needs no sample, if the first rows and the columns' types teach all there is to learn."""
    try:
        head = reader.usable(head).frame
        declared = rows.declared_levels(partitions, reader, head)
        pilot = design_of(rows.with_levels(head, declared))
    except BicpickError:  # The first rows may be too few, or all alike.
        return None
    if not _is_settled(pilot.spec, reader, declared):
        return None
    source = source_of(pilot, declared)
    if not declared or (seen := source.totals.seen) == source.declared:
        return source
    if not seen < source.declared:
        return None
    # A level that never occurs must get no column, nor be the one that the others are compared with.
    declared = {name: [level for level in levels if (name, level) in seen] for name, levels in declared.items()}
    narrower = source_of(design_of(rows.with_levels(head, declared)), declared)
    return replace(narrower, earlier=_narrowed(source.totals, source.spec.encoding, narrower.spec.encoding))


def _narrowed(totals: _TableSummary, wide: Encoding, narrow: Encoding) -> _TableSummary | None:
    """The totals of an encoding with fewer levels, if its columns are among the other's, as plain indicators are."""
    places = {label: place for place, label in enumerate(wide.column_labels)}
    is_plain = all(part.code is None for part, variable in wide.variables.items() if variable.levels)
    if not (is_plain and len(places) == len(wide.column_labels) and places.keys() >= set(narrow.column_labels)):
        return None
    summary, kept = totals.summary, [*map(places.__getitem__, narrow.column_labels), -1]
    assert summary is not None
    factor = triangular(summary.factor[:, kept])
    return totals._replace(summary=replace(summary, factor=factor, origin=summary.origin[kept]))


def predict_lazily(
    predict: Callable[[pd.DataFrame], Floats], spec: DesignSpec, parts: Sequence[Expression], data: Any
) -> Any:
    """`predict` of each partition, as a Dask array. `parts` are the expressions that it reads."""
    if spec.offset_given_as_values:
        raise BicpickError("An offset given as values cannot follow a Dask table; search again with it as a column.")
    for variable in _variables(spec):
        if variable.expression in parts:
            rows.require_row_wise(variable)
    partitions, names = DaskRows.of(data), [name for part in parts for name in part.names]
    _require_columns(partitions, names)
    return partitions.only(names or partitions.columns[:1]).map(predict, np.float64)


def _require_columns(partitions: DaskRows, names: Sequence[str]) -> None:
    require_columns(pd.DataFrame(columns=list(partitions.columns)), names)


def _side_columns(family: GlmFamily, extras: Mapping[str, Any], partitions: DaskRows) -> dict[str, str]:
    sides = {role: given for role, given in extras.items() if given is not None}
    check_roles(family, sides)
    for role, given in sides.items():
        if not isinstance(given, str):
            raise BicpickError(f"With a Dask table, {role} must name a column; add the values to the table first.")
    _require_columns(partitions, list(sides.values()))
    return sides


def _optional_columns(reader: DesignReader) -> list[str]:
    return [name for name in reader.formula.columns if name not in reader.formula.written]


def _unusable_throughout(reader: DesignReader, head: pd.DataFrame) -> dict[str, str]:
    """The columns behind `.` that the first rows already rule out, with the reasons."""
    reasons = {name: why for name in _optional_columns(reader) if head[name].count() and (why := unusable(head[name]))}
    return {
        name: why if unfit_contents(head[name]) else f"text with over {MOST_LEVELS:,} levels, like an identifier"
        for name, why in reasons.items()
        if unfit_contents(head[name]) or head[name].nunique() > MOST_LEVELS
    }


def _unusable_in(reader: DesignReader, pilot: rows.Pilot) -> dict[str, str]:
    """The same, now that every partition has been seen."""
    names, counts = _optional_columns(reader), pilot.counts
    if not len(pilot.rows):
        return {name: "empty" for name in names if counts.missing[name] == counts.n_rows > 0}
    sampled = "in a sample, " if len(pilot.rows) < counts.n_usable else ""
    return {name: sampled + why for name in names if (why := unusable(pilot.rows[name]))}


def _without(reader: DesignReader, names: Mapping[str, str]) -> DesignReader:
    terms = tuple(term for term in reader.formula.terms if not any(part.names[0] in names for part in term))
    return replace(reader, formula=replace(reader.formula, terms=terms))


def _check_response(reader: DesignReader, frame: pd.DataFrame) -> None:
    for part in reader.formula.response:
        if part.code is not None and len(frame) > 1:
            rows.require_learnable(learn(part, frame, every_level=False, is_grouped=True)[0], may_rescale=False)


def _variables(spec: DesignSpec) -> list[Variable]:
    return [*spec.encoding.variables.values(), *spec.offsets]


def _is_settled(spec: DesignSpec, reader: DesignReader, declared: Mapping[str, list[Any]]) -> bool:
    """Whether other rows than the first could teach the spec nothing."""
    has_all = all(part in spec.encoding.variables for term in reader.formula.terms for part in term)
    factors = [variable.expression.names for variable in _variables(spec) if variable.levels]
    knows_levels = all(len(names) == 1 and names[0] in declared for names in factors)
    return has_all and knows_levels and not any(map(rows.learns, _variables(spec)))


def _transform_notes(pilot: Design) -> list[Note]:
    """Refuses the transforms that a sample cannot teach."""
    encoding = pilot.spec.encoding
    for variable in pilot.spec.offsets:
        rows.require_learnable(variable, may_rescale=False)
    for variable in encoding.variables.values():
        rows.require_learnable(variable, may_rescale=encoding.intercept)
    labels = [part.label for part, variable in encoding.variables.items() if rows.learns(variable)]
    message = (
        f"The centre and scale of {quoted(labels)} were taken from {counted(pilot.n_rows, 'row')} drawn from all "
        "partitions. Scores and predictions do not depend on that choice, but coefficients do."
    )
    return [Note("transform_sampled", message)] if labels else []


def _totals_of(
    reader: DesignReader,
    spec: DesignSpec,
    declared: frozenset[tuple[str, Any]],
    origin: Floats,
    frame: pd.DataFrame,
    number: int,
) -> _TableSummary:
    usable, extremes = reader.usable(frame), np.empty((len(origin) - 1, 0))
    seen = frozenset((name, level) for name in dict(declared) for level in usable.frame[name].unique())
    if not len(usable.frame) or not seen <= declared:
        return _TableSummary(usable.counts, None, usable.frame[:0].copy(), extremes, seen)
    design, summary = reader.design(spec, usable), None
    length = max(block_rows(len(origin)), _BLOCK_CELLS // len(origin))
    # One buffer serves every block: Dask's workers hand freed memory straight back, so each new array is slow.
    buffer = np.empty(len(origin) * length)
    for places in block_slices(design.n_rows, length):
        block = buffer[: len(origin) * (places.stop - places.start)].reshape(len(origin), -1)
        design.matrix(places, block[:-1])
        block[-1] = design.rows.response[places]
        if spec.family != GAUSSIAN:
            extremes = _extremes(extremes, block[:-1])
        part = summarise_in_place(block, design.rows[places], origin, _triangular_in_place)
        summary = part if summary is None else summary.merge(part)
    return _TableSummary(usable.counts, summary, usable.frame.take([0]), extremes, seen)


def _triangular_in_place(matrix: Floats) -> Floats:
    return np.triu(dgeqrf(matrix, 64 * matrix.shape[1], overwrite_a=True)[0][: matrix.shape[1]])


def _extremes(*matrices: Floats) -> Floats:
    matrix = np.hstack(matrices)
    return matrix[:, np.union1d(matrix.argmin(axis=1), matrix.argmax(axis=1))] if matrix.size else matrix


def _merged(first: _TableSummary, second: _TableSummary) -> _TableSummary:
    summaries = [summary for summary in (first.summary, second.summary) if summary is not None]
    leading = rows.stacked(first.leading, second.leading)
    return _TableSummary(
        first.counts.merge(second.counts),
        reduce(QrFactor.merge, summaries) if summaries else None,
        leading[:: len(leading) // _MOST_LEADING_ROWS + 1],
        _extremes(first.extremes, second.extremes),
        first.seen | second.seen,
    )
