"""A table as a search sees it: a design of rows in memory, and a summary of all the rows from one pass."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dgeqrf

from bicpick.core.notes import Note
from bicpick.core.observations import Observations
from bicpick.data.frames import rows_named
from bicpick.data.rows import MemoryRows, Rows
from bicpick.data.sampling import stacked
from bicpick.regression.design.matrix import Design, DesignSpec, QrFactor, origin_of
from bicpick.regression.design.reader import DesignReader, RowCounts
from bicpick.regression.model_space import Floats
from bicpick.runtime.workers import Workers, block_slices

_BLOCK_ROWS = 4_096
_BLOCK_CELLS = 90_000  # Narrow partitions take longer blocks, or the calls would cost as much as the arithmetic.
_MOST_LEADING_ROWS = 200

Levels = frozenset[tuple[str, Any]]  # Columns, each with one of its levels.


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

    def merge(self, other: "TableSummary") -> "TableSummary":
        factors = [factor for factor in (self.factor, other.factor) if factor is not None]
        leading = stacked(self.leading, other.leading)
        return TableSummary(
            self.counts.merge(other.counts),
            reduce(QrFactor.merge, factors) if factors else None,
            leading[:: len(leading) // _MOST_LEADING_ROWS + 1],
            _extremes(self.extremes, other.extremes),
            self.seen | other.seen,
        )


@dataclass(frozen=True, eq=False)
class RegressionData:
    """`sample` has taught the encoding. It is all the usable rows of a table in memory, and otherwise a pilot.

    `declared` are the levels that it took on trust from the columns' types. `known` spares the pass over the rows.
    """

    rows: Rows
    reader: DesignReader
    sample: Design
    input_notes: tuple[Note, ...]
    declared: Levels = frozenset()
    known: TableSummary | None = None

    @classmethod
    def in_memory(cls, rows: MemoryRows, reader: DesignReader, workers: Workers) -> "RegressionData":
        frame = rows.frame
        reader.refuse_stray_words(frame)
        reader = reader.without(reader.unusable_columns(frame))
        notes, usable = reader.column_notes(frame), reader.usable(frame)
        dropped = "" if usable.complete.all() else rows_named(np.flatnonzero(~usable.complete), frame.index)
        usable.counts.require_rows(dropped)
        design = reader.learn(usable)
        notes += usable.counts.notes(dropped) + reader.response_notes(design.spec.classes)
        origin = origin_of(design)
        factor = workers.summarise(
            lambda places: QrFactor.of(design.augmented(places), design.rows[places], origin),
            QrFactor.merge,
            design.n_rows,
            max(_BLOCK_ROWS, 2 * len(origin)),
        )
        summary = TableSummary(usable.counts, factor, frame[:0], np.empty((len(origin) - 1, 0)), frozenset())
        return cls(rows, reader, design, tuple(notes), known=summary)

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
        return self.input_notes if self.rows.is_in_memory else (*self.input_notes, *self.summary.counts.notes())

    @cached_property
    def observations(self) -> Observations:
        if self.rows.is_in_memory:
            return self.sample.observations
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
        part = QrFactor.of(block, design.rows[places], origin, _triangular_in_place)
        factor = part if factor is None else factor.merge(part)
    return TableSummary(usable.counts, factor, usable.frame.take([0]), extremes, seen)


def _triangular_in_place(matrix: Floats) -> Floats:
    return np.triu(dgeqrf(matrix, 64 * matrix.shape[1], overwrite_a=True)[0][: matrix.shape[1]])


def _extremes(*matrices: Floats) -> Floats:
    matrix = np.hstack(matrices)
    return matrix[:, np.union1d(matrix.argmin(axis=1), matrix.argmax(axis=1))] if matrix.size else matrix
