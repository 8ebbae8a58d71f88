"""A formula's expressions as trees of named operations, which are replayed from a fixed list and never run as code."""

import ast
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bicpick.core.errors import BicpickError
from bicpick.core.notes import shortened
from bicpick.data.categories import GAP, UNSEEN, level_places
from bicpick.data.frames import is_number_column
from bicpick.output.saved.bases import BASES
from bicpick.output.saved.document import Entry
from bicpick.regression.design.evaluation import SUMMAND, syntax_tree
from bicpick.regression.design.formula import Expression
from bicpick.regression.model_space import Floats

Tree = dict[str, Any]


def numbers(values: pd.Series) -> Floats:
    """True and false count as 1 and 0, also where a file has them as text. The index holds each row's place."""
    if is_number_column(values) or values.dtype.kind == "b":
        return values.to_numpy(dtype=np.float64, na_value=np.nan)
    if isinstance(values.dtype, pd.CategoricalDtype) and is_number_column(plain := values.astype(object)):
        return numbers(plain)
    if ((truths := level_places((False, True), values)) == UNSEEN).any():
        others = values[truths == UNSEEN].astype(object)
        row = pd.to_numeric(others.astype(str), errors="coerce").isna().idxmax()
        raise BicpickError(
            f"Column '{values.name}' of the new rows must hold numbers, but has the text '{shortened(others[row])}' in "
            f"row {row + 1}. Correct it, or mark it as missing."
        )
    return np.where(truths == GAP, np.nan, truths)


def _equal(left: pd.Series, right: pd.Series) -> Any:
    """Text equals only the same text, but "1" is 1 and "TRUE" is true."""
    if is_number_column(left) and is_number_column(right):
        return numbers(left) == numbers(right)
    found = np.zeros(len(left), dtype=bool)
    if left.nunique() < right.nunique():
        left, right = right, left
    for value, rows in right.groupby(right, observed=True, sort=False).indices.items():
        own = left.iloc[rows]
        is_text = isinstance(value, str) and pd.api.types.infer_dtype(own.astype(object)) == "string"
        found[rows] = own.astype(object) == value if is_text else level_places([value], own) == 0
    return found


class Operation(NamedTuple):
    n_arguments: int
    function: Callable[..., Any]
    takes_labels: bool = False


_UNARY = (
    "negative absolute sign square sqrt cbrt reciprocal exp exp2 expm1 log log2 log10 log1p floor ceil trunc rint "
    "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh deg2rad logical_not"
)
_BINARY = (
    "add subtract multiply divide power floor_divide remainder minimum maximum hypot arctan2 "
    "less less_equal greater greater_equal logical_and logical_or logical_xor"
)
OPERATIONS = {
    **{name: Operation(1, getattr(np, name)) for name in _UNARY.split()},
    **{name: Operation(2, getattr(np, name)) for name in _BINARY.split()},
    "clip": Operation(3, np.clip),
    "equal": Operation(2, _equal, takes_labels=True),
    "where": Operation(3, lambda test, yes, no: np.where(numbers(test), yes, no), takes_labels=True),
}
_SIGNS = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.USub: "negative", ast.Invert: "logical_not",
    ast.BitAnd: "logical_and", ast.BitOr: "logical_or", ast.BitXor: "logical_xor", ast.Eq: "equal",
    ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal",
}  # fmt: skip
_SYNONYMS = {"abs": "absolute", "round": "rint", "mod": "remainder", "radians": "deg2rad", "pow": "power"}
_CONSTANTS = {"TRUE": True, "FALSE": False, "np.pi": math.pi, "np.e": math.e}
_SCALINGS = ("center", "scale", "standardize")


class _UnlistedError(Exception):
    """A piece of the formula is not on the list."""


def tree_of(expression: Expression, state: Mapping[str, Any] | None = None) -> Tree:
    """`state` is what the transforms learnt. Without it, before a search, this only checks that it can be saved."""
    if expression.code is None:
        return {"column": expression.names[0]}
    try:
        return _Translator(dict(expression.columns), state).whole(syntax_tree(expression).body)
    except _UnlistedError:
        raise unsavable(expression) from None


def unsavable(expression: Expression) -> BicpickError:
    return BicpickError(
        f"'{expression.label}' cannot be saved. A saved model runs no code, and replays only arithmetic, comparisons, "
        "common functions such as log and sqrt, C, center, scale, poly, bs, cr and cc. Work the column out beforehand."
    )


@dataclass(frozen=True)
class _Translator:
    columns: Mapping[str, str]
    state: Mapping[str, Any] | None

    def whole(self, node: ast.expr) -> Tree:
        """A factor, or a basis of several columns, can only be the outermost call."""
        if not (isinstance(node, ast.Call) and node.args):
            return self.part(node)
        name = ast.unparse(node.func)
        if name == "I":
            return self.whole(node.args[0])
        if name == "C":  # Its levels and contrasts are saved with the variable.
            return self.part(node.args[0])
        for key, basis in BASES.items():
            if name in basis.functions:
                try:
                    given = dict(zip(basis.signature, node.args[1:], strict=False))
                    given |= {str(keyword.arg): keyword.value for keyword in node.keywords}
                    options = {option: _literal(given[option]) for option in basis.options if option in given}
                except ValueError:
                    raise _UnlistedError from None
                settings = {} if self.state is None else basis.entries(self._learnt(node), **options)
                return {"basis": key, "argument": self.part(node.args[0]), **settings}
        return self.part(node)

    def part(self, node: ast.expr) -> Tree:
        with suppress(ValueError):
            value = _literal(node)
            if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
                return {"constant": value}
        match node:
            case ast.Name(id=name) if name in self.columns:
                return {"column": self.columns[name]}
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.part(operand)
            case ast.UnaryOp(op=sign, operand=operand):
                return _applied(_SIGNS.get(type(sign)), self.part(operand))
            case ast.Compare(left=left, ops=[ast.NotEq()], comparators=[right]):
                return _applied("logical_not", _applied("equal", self.part(left), self.part(right)))
            case ast.BinOp(left=left, op=op, right=right):
                return _applied(_SIGNS.get(type(op)), self.part(left), self.part(right))
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                return _applied(_SIGNS.get(type(comparison)), self.part(left), self.part(right))
            case ast.Call(
                func=ast.Attribute(value=owner, attr="isin"),
                args=[ast.List(elts=[first, *others]) | ast.Tuple(elts=[first, *others])],
            ):
                found = _applied("equal", self.part(owner), self.part(first))
                for other in others:
                    found = _applied("logical_or", found, _applied("equal", self.part(owner), self.part(other)))
                return found
            case ast.Call(func=ast.Name(id=name), args=[argument, *_]) if name in _SCALINGS:
                return self._scaled(self.part(argument), self._learnt(node))
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in ("I", SUMMAND):
                return self.part(argument)
            case ast.Call(func=ast.Name(id="exp10"), args=[argument], keywords=[]):
                return _applied("power", {"constant": 10}, self.part(argument))
            case ast.Call(func=function, args=arguments, keywords=[]):
                name = ast.unparse(function).removeprefix("np.")
                return _applied(_SYNONYMS.get(name, name), *map(self.part, arguments))
        raise _UnlistedError

    def _learnt(self, call: ast.expr) -> Mapping[str, Any]:
        if self.state is not None and ast.unparse(call) not in self.state:
            raise _UnlistedError
        return {} if self.state is None else self.state[ast.unparse(call)]

    def _scaled(self, tree: Tree, learnt: Mapping[str, Any]) -> Tree:
        for key, operation in (("center", "subtract"), ("scale", "divide")):
            value: Any = learnt.get(key)
            if np.ndim(value):
                raise _UnlistedError
            tree = tree if value is None else _applied(operation, tree, {"constant": float(value)})
        return tree


def _literal(node: ast.expr) -> Any:
    return _CONSTANTS[text] if (text := ast.unparse(node)) in _CONSTANTS else ast.literal_eval(node)


def _applied(name: str | None, *arguments: Tree) -> Tree:
    operation = OPERATIONS.get(name or "")
    has_text = any(isinstance(argument.get("constant"), str) for argument in arguments)
    if operation is None or operation.n_arguments != len(arguments) or (has_text and not operation.takes_labels):
        raise _UnlistedError
    return {"operation": name, "arguments": list(arguments)}


class Replay(NamedTuple):
    """`values` takes complete rows of `columns`. It gives a series, or from a basis an array of rows by `width`."""

    values: Callable[[pd.DataFrame], Any]
    columns: tuple[str, ...]
    width: int | None = None
    is_column: bool = False


def read_expression(entry: Entry, *, is_outermost: bool = True) -> Replay:
    entry.require(isinstance(entry.value, dict), "an object")
    if "basis" in entry.value and is_outermost:
        width, function = entry["basis"].choice(BASES).read(entry)
        argument = read_expression(entry["argument"], is_outermost=False)
        return Replay(partial(_expanded, function, width, argument), argument.columns, width)
    if "column" in entry.value:
        return Replay(partial(_column, entry["column"].text()), (entry["column"].text(),), is_column=True)
    if "constant" in entry.value:
        return Replay(partial(_constant, entry["constant"].level()), ())
    entry.require("operation" in entry.value, "a column, a constant, an operation or a basis")
    operation = entry["operation"].choice(OPERATIONS)
    arguments = [read_expression(item, is_outermost=False) for item in entry["arguments"].items(operation.n_arguments)]
    columns = tuple(dict.fromkeys(name for argument in arguments for name in argument.columns))
    return Replay(partial(_operated, operation, arguments), columns)


def _column(name: str, frame: pd.DataFrame) -> pd.Series:
    return frame[name]


def _constant(value: Any, frame: pd.DataFrame) -> pd.Series:
    return pd.Series(value, frame.index)


def _operated(operation: Operation, arguments: list[Replay], frame: pd.DataFrame) -> pd.Series:
    values = [argument.values(frame) for argument in arguments]
    with np.errstate(all="ignore"):
        return pd.Series(operation.function(*(values if operation.takes_labels else map(numbers, values))), frame.index)


def _expanded(function: Callable[[Floats], Floats], width: int, argument: Replay, frame: pd.DataFrame) -> Floats:
    values, found = numbers(argument.values(frame)), np.full((len(frame), width), np.nan)
    if (is_defined := np.isfinite(values)).any():
        with np.errstate(all="ignore"):
            found[is_defined] = function(values[is_defined])
    return found
