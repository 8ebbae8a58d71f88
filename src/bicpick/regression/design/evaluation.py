"""Running one expression of a formula on a table, for numbers or the levels of a factor."""

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms.hashed import hashed
from formulaic.utils.stateful_transforms import stateful_eval
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, is_bool_dtype, is_hashable

from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted
from bicpick.data.frames import float_values, is_number_column
from bicpick.regression.design.formula import FUNCTIONS, Expression
from bicpick.regression.model_space import Floats

SUMMAND = "_summand"
_SUMS = ("np.add", "np.subtract", "np.negative")


class Categorised(NamedTuple):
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


def _hashed(data: Any, levels: int, contrasts: Any = None) -> Categorised:
    return Categorised(np.asarray(hashed(data, levels)), contrasts)


def evaluate(expression: Expression, frame: pd.DataFrame, state: dict[str, Any]) -> Any:
    """The expression's values. Transforms such as `poly` keep what they learn in `state`."""
    if expression.code is None:
        return frame[expression.names[0]]
    scope = {**FUNCTIONS, "C": Categorised, SUMMAND: _summand, "cbind": lambda *parts: np.column_stack(parts)}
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
    if is_text or isinstance(values, Categorised) or np.asarray(values).dtype.kind in "USMm":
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


def numbers_or_factor(expression: Expression, frame: pd.DataFrame, state: dict[str, Any]) -> Any:
    values = evaluate(expression, frame, state)
    if isinstance(values, np.ndarray | pd.Categorical) and values.ndim == 1:
        values = pd.Series(values)
    if isinstance(values, pd.Series) and not is_number_column(values):
        if contents := unfit_contents(values):
            raise BicpickError(f"'{expression.label}' holds {contents}; convert it to plain numbers or text.")
        return Categorised(values)
    return values


def level_codes(expression: Expression, frame: pd.DataFrame, *, are_classes: bool = False) -> NDArray[np.intp] | None:
    """A number for each row's level, or None if the expression is not a factor."""
    values = numbers_or_factor(expression, frame, {})
    values = Categorised(values) if are_classes and isinstance(values, pd.Series) else values
    return pd.factorize(pd.Series(values.data))[0] if isinstance(values, Categorised) else None
