"""What one expression learns from the data, so that it reads new rows in the same way."""

import ast
import copy
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from numpy.typing import NDArray

from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted, quoted
from bicpick.data.categories import Unscored
from bicpick.regression.design.evaluation import (
    Categorised,
    as_numbers,
    evaluate,
    level_label,
    levels_of,
    numbers_or_factor,
    syntax_tree,
)
from bicpick.regression.design.formula import Expression
from bicpick.regression.design.gaps import has_gap, spread, with_gap_level
from bicpick.regression.model_space import Floats, Masks

MOST_LEVELS = 2_000
_RESCALING = re.compile(r"(center|scale|standardize|poly)\(")
_SPLINE_SETTINGS = ("knots", "lower_bound", "upper_bound")


@dataclass(frozen=True, eq=False)
class Variable:
    """An expression with all that it learnt from the data. A factor's `coding` is columns by levels.

    `checksum` is that of its values, where these depend on the other rows and so hold for the same data only.

    One that `keeps_gaps` reads rows in which its columns are missing. If it met any, its columns are `fill` there, and
    it has one more column that marks them. A factor's `coding` then has a last level that `levels` does not list.
    """

    expression: Expression
    suffixes: tuple[str, ...]
    state: dict[str, Any] = field(default_factory=dict)
    levels: tuple[Any, ...] = ()
    coding: Floats | None = None
    checksum: int | None = None
    keeps_gaps: bool = False
    fill: Floats | None = None

    @property
    def level_coding(self) -> Floats | None:
        """The coding of `levels` alone."""
        return self.coding if self.coding is None or self.fill is None else self.coding[:-1, :-1]

    def read(self, frame: pd.DataFrame, unscored: Unscored | None = None) -> NDArray[Any]:
        """Level numbers for a factor, and otherwise columns by rows. An unseen level is refused, or `unscored`."""
        if not self.keeps_gaps:
            return self._read_complete(frame, unscored)
        is_gap, label = has_gap(frame, self.expression.names), self.expression.label
        if self.fill is None and is_gap.any():
            reason = f"'{label}' is missing, which it never was in the fitted rows"
            if unscored is None:
                raise BicpickError(f"{reason}; remove or fill those rows.")
            unscored.add(frame.index[is_gap], reason)
        present = frame.loc[~is_gap, self.expression.names] if is_gap.any() else frame
        values = self._read_complete(present, unscored) if len(present) else 0
        return spread(values, is_gap, self.coding, self.fill, len(self.suffixes))

    def _read_complete(self, frame: pd.DataFrame, unscored: Unscored | None) -> NDArray[Any]:
        values = self._convert(evaluate(self.expression, frame, copy.deepcopy(self.state)), frame.index, unscored)
        if self.checksum is not None and self.checksum != zlib.crc32(values.tobytes()):
            raise BicpickError(
                f"'{self.expression.label}' depends on all the rows together, so it would mean something else for "
                "other rows. Use center(...) or scale(...), which remember the data, or work the column out beforehand."
            )
        return values

    def guarded(self, frame: pd.DataFrame, values: NDArray[Any]) -> "Variable":
        """With a checksum if some rows get other `values` on their own, as they do from `x - x.mean()`."""
        if self.expression.code is None:
            return self
        frame, line = frame[self.expression.names], np.atleast_2d(values)[0]
        pieces = [np.array([line.argmin()]), np.array([line.argmax()]), np.arange(min(len(frame) // 2, 1_000))]
        with suppress(BicpickError):
            rounding = 1e-9 * np.ptp(values)
            if all(np.allclose(self.read(frame.iloc[rows]), values[..., rows], 1e-12, rounding) for rows in pieces):
                return self
        return replace(self, checksum=zlib.crc32(values.tobytes()))

    def read_alone(self, frame: pd.DataFrame) -> NDArray[Any]:
        """`read`, for rows that are only a part of the table."""
        values = self.read(frame)
        self.guarded(frame, values).require_row_wise()
        return values

    @property
    def learns(self) -> bool:
        """Whether its columns depend on what it found in the data. A spline with all its settings given does not."""
        return any(
            state and (re.search(r"\bdf\s*=|constraints", call) or not all(name in call for name in _SPLINE_SETTINGS))
            for call, state in self.state.items()
        )

    @property
    def only_rescales(self) -> bool:
        """Whether, beside an intercept, what it learns changes its coefficients and no model's fit."""
        calls = [call for call, state in self.state.items() if state]
        is_outermost = len(calls) == 1 and calls[0] == ast.unparse(syntax_tree(self.expression))
        return is_outermost and bool(_RESCALING.match(calls[0]))

    def require_row_wise(self, *, may_learn: bool = True) -> None:
        """Refuse a transform that cannot be worked out on one partition at a time."""
        if self.checksum is not None or (not may_learn and self.learns):
            raise BicpickError(
                f"'{self.expression.label}' depends on all the rows together, and a Dask table is read in pieces. "
                "Work the column out beforehand with Dask, or write its constants into the formula (for a spline: "
                "knots, lower_bound and upper_bound)."
            )

    def _convert(self, values: Any, rows: pd.Index, unscored: Unscored | None = None) -> NDArray[Any]:
        label = self.expression.label
        if self.coding is None:
            return as_numbers(values, label, rows)
        values = pd.Series(values.data if isinstance(values, Categorised) else values)
        codes, found = pd.factorize(values)
        if (codes < 0).any():
            raise BicpickError(f"'{label}' is undefined in row {rows[np.argmin(codes)] + 1}; mend the formula.")
        if unscored is not None and self.checksum is None:
            return np.maximum(unscored.places(self.levels, values.set_axis(rows).rename(label)), 0)
        places = {level: place for place, level in enumerate(self.levels)}
        if unseen := [level_label(level) for level in found if level not in places]:
            raise BicpickError(
                f"'{label}' has the unseen level {quoted(unseen)}; the model knows only "
                f"{quoted(map(level_label, self.levels))}. Remove or recode those rows."
            )
        return np.array([places[level] for level in found], dtype=np.int32)[codes]

    def gaps(self, values: NDArray[Any]) -> Masks:
        """The rows that had no value, for a variable with a `fill`."""
        return values[-1] > 0 if self.coding is None else values == self.coding.shape[1] - 1

    def columns(self, values: NDArray[Any], rows: slice) -> Floats:
        return values[:, rows] if self.coding is None else self.coding[:, values[rows]]


def learn(
    expression: Expression, frame: pd.DataFrame, *, every_level: bool = False, is_grouped: bool = False
) -> tuple[Variable, NDArray[Any]]:
    """A variable and its values. `every_level` gives the first level a column too, for want of an intercept.

    Where a row stands for many cases, `is_grouped`, a level for each row is a table rather than an identifier.
    """
    state: dict[str, Any] = {}
    values = numbers_or_factor(expression, frame, state)
    if not isinstance(values, Categorised):
        numbers = as_numbers(values, expression.label, frame.index)
        suffixes = ("",) if len(numbers) == 1 else tuple(f"[{place + 1}]" for place in range(len(numbers)))
        return Variable(expression, suffixes, state).guarded(frame, numbers), numbers
    levels = levels_of(pd.Series(values.data).dropna())
    if values.levels is not None:
        levels = [level for level in values.levels if level in levels]
    if len(levels) > MOST_LEVELS or (len(levels) == len(frame) > 2 and not is_grouped):
        raise BicpickError(
            f"'{expression.label}' has {counted(len(levels), 'level')} in {counted(len(frame), 'row')}, like an "
            f"identifier; a factor needs repeated levels, {MOST_LEVELS:,} at most. Leave it out or group its levels."
        )
    suffixes, coding = _contrasts(values.contrasts, levels, expression.label, every_level)
    variable = Variable(expression, suffixes, state, tuple(levels), coding)
    codes = variable._convert(values, frame.index)
    return variable.guarded(frame, codes), codes


def learn_with_gaps(
    expression: Expression, frame: pd.DataFrame, frequencies: Floats | None, *, every_level: bool, is_grouped: bool
) -> tuple[Variable, NDArray[Any]]:
    """`learn`, from the rows that have a value. The indicator of the others makes any fill fit equally well."""
    if not (is_gap := has_gap(frame, expression.names)).any():
        variable, values = learn(expression, frame, every_level=every_level, is_grouped=is_grouped)
        return replace(variable, keeps_gaps=True), values
    if is_gap.all():
        raise BicpickError(f"'{expression.label}' is missing in every row that has a response; leave it out.")
    variable, values = learn(expression, frame.loc[~is_gap, expression.names], every_level=every_level, is_grouped=True)
    suffixes, coding = variable.suffixes, variable.coding
    if coding is None:
        fill = np.average(values, axis=1, weights=None if frequencies is None else frequencies[~is_gap])
    else:
        if len(variable.levels) == 1 and not every_level:  # A box that is ticked or left empty.
            suffixes, coding = (), coding[:0]
        coding = with_gap_level(coding, fill := np.zeros(len(coding)))
    mark = "missing"
    while mark in map(level_label, variable.levels):
        mark = f"({mark})"
    variable = replace(variable, suffixes=(*suffixes, f"[{mark}]"), coding=coding, keeps_gaps=True, fill=fill)
    return variable, spread(values, is_gap, coding, fill, len(variable.suffixes))


def _contrasts(given: Any, levels: list[Any], label: str, every_level: bool) -> tuple[tuple[str, ...], Floats]:
    if given is None or len(levels) == 1:
        first = 0 if every_level or len(levels) == 1 else 1
        return tuple(f"[{level_label(level)}]" for level in levels[first:]), np.eye(len(levels))[first:]
    try:
        contrasts = given() if isinstance(given, type) else given
        contrasts = contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
        coding = contrasts.get_coding_matrix(levels, reduced_rank=not every_level)
    except (ValueError, TypeError) as error:
        raise BicpickError(f"Cannot use the contrasts of '{label}': {error}") from error
    kind = "" if isinstance(contrasts, TreatmentContrasts) else "contrast "
    return tuple(f"[{kind}{level_label(name)}]" for name in coding.columns), coding.to_numpy(dtype=np.float64).T
