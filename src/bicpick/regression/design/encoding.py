"""From terms and a table to columns of numbers, the same way for the data and for new rows."""

import ast
import copy
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.transforms.hashed import hashed
from formulaic.utils.stateful_transforms import stateful_eval
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_bool_dtype, is_hashable

from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted, quoted
from bicpick.data.categories import Unscored
from bicpick.data.frames import float_values, is_number_column, require_columns
from bicpick.regression.design.formula import FUNCTIONS, Expression, Term, term_label
from bicpick.regression.design.gaps import has_gap, spread, with_gap_level
from bicpick.regression.model_space import Floats

INTERCEPT = "Intercept"
MOST_LEVELS = 2_000
SUMMAND = "_summand"
_SUMS = ("np.add", "np.subtract", "np.negative")
_RESCALING = re.compile(r"(center|scale|standardize|poly)\(")
_SPLINE_SETTINGS = ("knots", "lower_bound", "upper_bound")


class _Factor(NamedTuple):
    """What `C(...)` returns in a formula."""

    data: Any
    contrasts: Any = None
    levels: Any = None


class _CountingSums(ast.NodeTransformer):
    """NumPy makes True + True true. In a formula, as in R and plain Python, it is 2."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.Add | ast.Sub):
            node.left = ast.Call(ast.Name(SUMMAND), [node.left], [])
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        """pandas takes -True for false."""
        if isinstance(node.op, ast.USub) and not isinstance(node.operand, ast.Constant):
            node.operand = ast.Call(ast.Name(SUMMAND), [node.operand], [])
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """NumPy would work out log1p(True) and its like in half precision, and write log(x, z) into z."""
        types = getattr(getattr(np, ast.unparse(node.func).removeprefix("np."), None), "types", ())
        if types and len(node.args) > types[0].index("-"):
            raise BicpickError(f"{ast.unparse(node.func)}(...) takes only {counted(types[0].index('-'), 'argument')}")
        if node.args and (("e->e" in types and "?->?" not in types) or ast.unparse(node.func) in _SUMS):
            node.args[0] = ast.Call(ast.Name(SUMMAND), [node.args[0]], [])
        return self.generic_visit(node)


def syntax_tree(expression: Expression) -> ast.Expression:
    """The code as it is run. A transform's state is kept under the text of its call in this tree."""
    return _CountingSums().visit(ast.parse(expression.code or "", mode="eval"))


def _summand(values: Any) -> Any:
    return values * 1 if is_bool_dtype(values) else values


def _hashed(data: Any, levels: int, contrasts: Any = None) -> _Factor:
    return _Factor(np.asarray(hashed(data, levels)), contrasts)


def evaluate(expression: Expression, frame: pd.DataFrame, state: dict[str, Any]) -> Any:
    """The expression's values. Transforms such as `poly` keep what they learn in `state`."""
    if expression.code is None:
        return frame[expression.names[0]]
    scope = {**FUNCTIONS, "C": _Factor, SUMMAND: _summand, "cbind": lambda *parts: np.column_stack(parts)}
    scope["hashed"] = _hashed
    for placeholder, name in expression.columns:
        # Floats, because whole numbers overflow silently.
        is_number = is_number_column(frame[name])
        scope[placeholder] = pd.Series(float_values(frame[name]), frame.index) if is_number else frame[name]
        if frame[name].dtype == object and infer_dtype(frame[name], skipna=False) == "boolean":
            scope[placeholder] = frame[name].astype(bool)  # It had gaps. As an object, ~True is -2.
    try:
        with np.errstate(all="ignore"):
            values = stateful_eval(ast.unparse(syntax_tree(expression)), scope, None, state, None)
    except Exception as error:  # A formula is the user's code, and can fail in any way.
        raise BicpickError(f"Cannot work out '{expression.label}': {error}. Mend the formula.") from error
    return getattr(values, "__wrapped__", values)


def as_numbers(values: Any, label: str, rows: pd.Index) -> Floats:
    """Finite floats, one row of the result for each column of `values`. `rows` holds the row positions."""
    if isinstance(values, Mapping):
        values = np.column_stack(list(values.values()))
    is_text = isinstance(values, pd.Series) and not (is_number_column(values) or infer_dtype(values) == "boolean")
    not_numbers = BicpickError(f"'{label}' must hold numbers, but holds text, categories or dates; convert it.")
    if is_text or isinstance(values, _Factor) or np.asarray(values).dtype.kind in "USMm":
        raise not_numbers
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except ValueError:  # Text beside numbers, as `cbind` can give.
        raise not_numbers from None
    if numbers.ndim not in (1, 2) or len(numbers) != len(rows):
        raise BicpickError(f"'{label}' must give one value for each row; mend the formula.")
    numbers = np.atleast_2d(numbers.T)
    if not np.isfinite(numbers).all():
        bad = np.flatnonzero(~np.isfinite(numbers).all(axis=0))
        raise BicpickError(
            f"'{label}' is infinite or undefined in {counted(bad.size, 'row')}, first in row {rows[bad[0]] + 1}. "
            "Correct or remove those rows, or use another transform."
        )
    return numbers


def unfit_contents(values: pd.Series) -> str | None:
    """What a column that is not numbers holds, if that cannot be the levels of a factor either."""
    kind = infer_dtype(values)
    if kind.startswith(("date", "time")) or kind == "period":
        return "dates or times"
    if kind == "complex":
        return "complex numbers"
    return "lists or the like" if kind.startswith("mixed") and not all(map(is_hashable, values)) else None


def levels_of(values: pd.Series) -> list[Any]:
    """The levels that occur: in a categorical's own order, or else sorted."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return list(values.cat.remove_unused_categories().cat.categories)
    return sorted(values.unique().tolist(), key=lambda level: (str(level), 0) if values.dtype == object else level)


def level_label(level: object) -> str:
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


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
        values = pd.Series(values.data if isinstance(values, _Factor) else values)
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

    def columns(self, values: NDArray[Any], rows: slice) -> Floats:
        return values[:, rows] if self.coding is None else self.coding[:, values[rows]]


def _numbers_or_factor(expression: Expression, frame: pd.DataFrame, state: dict[str, Any]) -> Any:
    values = evaluate(expression, frame, state)
    if isinstance(values, np.ndarray | pd.Categorical) and values.ndim == 1:
        values = pd.Series(values)
    if isinstance(values, pd.Series) and not is_number_column(values):
        if contents := unfit_contents(values):
            raise BicpickError(f"'{expression.label}' holds {contents}; convert it to plain numbers or text.")
        return _Factor(values)
    return values


def level_codes(expression: Expression, frame: pd.DataFrame, *, are_classes: bool = False) -> NDArray[np.intp] | None:
    """A number for each row's level, or None if the expression is not a factor."""
    values = _numbers_or_factor(expression, frame, {})
    values = _Factor(values) if are_classes and isinstance(values, pd.Series) else values
    return pd.factorize(pd.Series(values.data))[0] if isinstance(values, _Factor) else None


def learn(
    expression: Expression, frame: pd.DataFrame, *, every_level: bool = False, is_grouped: bool = False
) -> tuple[Variable, NDArray[Any]]:
    """A variable and its values. `every_level` gives the first level a column too, for want of an intercept.

    Where a row stands for many cases, `is_grouped`, a level for each row is a table rather than an identifier.
    """
    state: dict[str, Any] = {}
    values = _numbers_or_factor(expression, frame, state)
    if not isinstance(values, _Factor):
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


Values = Mapping[Expression, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Encoding:
    """The columns of every term, after the intercept if there is one. It holds no rows."""

    terms: tuple[Term, ...]
    variables: Mapping[Expression, Variable]
    intercept: bool

    @cached_property
    def labels(self) -> list[str]:
        """The terms' names. A column that is spelt like another term gets backticks."""
        plain = [term_label(term) for term in self.terms]
        uses = Counter([*plain, INTERCEPT])
        return [
            f"`{label}`" if uses[label] > 1 and len(term) == 1 else label
            for label, term in zip(plain, self.terms, strict=True)
        ]

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """Term `t` has the columns from `starts[t]` up to `starts[t + 1]`."""
        widths = [math.prod(len(self.variables[part].suffixes) for part in term) for term in self.terms]
        return np.cumsum([int(self.intercept), *(min(width, 10**12) for width in widths)])

    @cached_property
    def column_labels(self) -> list[str]:
        labels = [INTERCEPT] * self.intercept
        for label, term in zip(self.labels, self.terms, strict=True):
            names = [label] if len(term) == 1 else [part.label for part in term]
            suffixes = product(*(self.variables[part].suffixes for part in term))
            labels += [":".join(map(str.__add__, names, chosen)) for chosen in suffixes]
        return labels

    @cached_property
    def margins(self) -> list[list[int]]:
        """For each term, all the terms that it needs."""
        terms = [[part.plain for part in term] for term in self.terms]
        places = {frozenset(term): place for place, term in enumerate(terms)}
        needs: list[list[int]] = []
        for term in terms:
            direct = [places.get(frozenset(term) - {part}) for part in term] if len(term) > 1 else []
            if None in direct:  # It is nested, and needs those of its margins that there are.
                margins = (margin for order in range(1, len(term)) for margin in combinations(term, order))
                direct = [places.get(frozenset(margin)) for margin in margins]
            known = [place for place in direct if place is not None]
            needs.append(sorted(set(known).union(*(needs[place] for place in known))))
        return needs

    def columns_of(self, terms: Iterable[int]) -> list[int]:
        return [column for term in terms for column in range(self.starts[term], self.starts[term + 1])]

    def columns_with_intercept(self, terms: Iterable[int]) -> list[int]:
        return [0] * self.intercept + self.columns_of(terms)

    def table_of(self, columns: Iterable[int]) -> pd.DataFrame:
        """The start of a table of coefficients: a row for each column, with its term."""
        columns, names = list(columns), [INTERCEPT, *self.labels]
        terms = [names[owner] for owner in np.searchsorted(self.starts, columns, side="right")]
        return pd.DataFrame({"term": terms}, index=[self.column_labels[column] for column in columns])

    def read(self, frame: pd.DataFrame, terms: Sequence[int], unscored: Unscored) -> Values:
        """The values of the variables behind `terms`, from new rows."""
        parts = dict.fromkeys(part for term in terms for part in self.terms[term])
        require_columns(frame, (name for part in parts for name in part.names))
        return {part: self.variables[part].read(frame, unscored) for part in parts}

    def matrix(self, values: Values, rows: slice, terms: Sequence[int], out: Floats | None = None) -> Floats:
        """Columns by rows: the intercept, then `terms`."""
        n_rows = rows.stop - rows.start
        blocks = [np.ones((int(self.intercept), n_rows))]
        for term in terms:
            parts = (self.variables[part].columns(values[part], rows) for part in self.terms[term])
            blocks.append(reduce(crossed, parts))
        return np.concatenate(blocks, out=out)


def crossed(first: Floats, second: Floats) -> Floats:
    """The columns of an interaction, with those of `second` changing fastest."""
    return (first[:, None] * second[None]).reshape(-1, first.shape[1])
