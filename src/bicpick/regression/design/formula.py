"""From the text of a formula to its terms.

Column names are swapped for numbered placeholders before formulaic sees the text, so that no name
is ever parsed or evaluated.
"""

import builtins
import keyword
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations, groupby
from typing import NamedTuple

import formulaic
import numpy as np
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.transforms import TRANSFORMS

from bicpick.core.checks import unknown
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, listed, quoted
from bicpick.regression.design.grouping import Grouping, split_grouping, surv
from bicpick.regression.design.operators import MOST_ORDER, MOST_TERMS, TermOperators, too_many_terms

_FROM_NUMPY = {name: getattr(np, name) for name in ("sqrt", "log1p", "sin", "cos")}
_MENDED = {"exp10": partial(np.power, 10.0)}  # formulaic's is x to the tenth.
FUNCTIONS = {**TRANSFORMS, **_FROM_NUMPY, **_MENDED, "TRUE": True, "FALSE": False, "Surv": surv}

_PIECE = re.compile(
    r"""Q\((?P<quote>["'])(?P<called>.*?)(?P=quote)\)|"[^"]*"|'[^']*'|`(?P<ticked>[^`]*)`"""
    r"""|(?P<word>(?:[\w.]|[^\x00-\x7f\s])+)(?P<use>\s*\(|\s*=(?!=))?|\^"""
)
_NUMBER = re.compile(r"\.|(\d+\.?\d*|\.\d+)([eE]\d*)?")
_DOT = re.compile(r"(?<![\w.)])\.(?![\w.])")
_PLACEHOLDER = re.compile(r"_column\d+_")
_DECLARED = re.compile(r"C\(_column\d+_[,)]")
_FUNCTION_ADVICE = "Use I, C, log, sqrt, scale, poly, bs or NumPy's np.name, or work the column out beforehand."
_TICKS = "Put a name with spaces or signs in backticks: `price ($)`."


class Expression(NamedTuple):
    """A column, or Python `code` in which each placeholder of `columns` stands for a column.

    In `site/plot`, the `site` of the term site:plot `is_outer`: each of its levels gets columns.
    """

    label: str
    code: str | None
    columns: tuple[tuple[str, str], ...]
    is_outer: bool = False

    @property
    def names(self) -> list[str]:
        return [name for _, name in self.columns]

    @property
    def plain(self) -> "Expression":
        return self._replace(is_outer=False) if self.is_outer else self


Term = tuple[Expression, ...]


@dataclass(frozen=True)
class Formula:
    """`response` has two parts for successes and failures. `written` holds the columns named outright.

    `nesting` has each nested variable with those that it is nested in.
    """

    response: tuple[Expression, ...]
    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...]
    intercept: bool
    written: frozenset[str]
    grouping: Grouping
    nesting: tuple[tuple[Expression, Term], ...] = ()

    @property
    def response_label(self) -> str:
        return " + ".join(part.label for part in self.response)

    @cached_property
    def parts(self) -> list[Expression]:
        return [*self.response, *self.offsets, *(part for term in self.terms for part in term)]

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*(name for part in self.parts for name in part.names), *self.grouping.columns]))

    @cached_property
    def factors(self) -> set[str]:
        """The columns that `C(...)` declares to be factors, whatever they hold."""
        return {name for part in self.parts if part.code and _DECLARED.match(part.code) for name in part.names}


def column(name: str) -> Expression:
    return Expression(name, None, (("", name),))


def term_label(term: Iterable[Expression]) -> str:
    return ":".join(part.label for part in term)


def parse(text: str, columns: Sequence[str], reserved: Collection[str] = ()) -> Formula:
    """`.` stands for all `columns` but the response, the offsets and those `reserved` for other uses."""
    if not isinstance(text, str):
        raise BicpickError(f"The formula comes first and is text such as 'y ~ .', not a {type(text).__name__}.")
    names = {f"_column{place}_": name for place, name in enumerate(columns)}
    masked = _mask(text, {name: placeholder for placeholder, name in names.items()})
    left, tilde, right = masked.partition("~")
    if not (tilde and left.strip() and right.strip()):
        raise BicpickError(f"The formula '{text}' needs a response, '~' and predictors, as in 'y ~ .' or 'y ~ a + b'.")
    right, grouping = split_grouping(right, names)
    reserved = [*reserved, *grouping.columns]
    if re.search(r"-\s*offset\(", right):
        raise BicpickError(f"An offset cannot be subtracted in '{text}'; write + offset(-x).")
    taken = set(_PLACEHOLDER.findall(left))
    in_offsets = (code for term in _terms(right, [], text) for code in term if code.startswith("offset("))
    aside = taken.union(*map(_PLACEHOLDER.findall, in_offsets))
    others = [key for key, name in names.items() if key not in aside and name not in reserved]
    terms, offsets, intercept = [], [], False
    operators = TermOperators()
    for codes in _terms_with_dot(right, others, text, operators):
        if codes == ["1"]:
            intercept = True
        elif len(codes) == 1 and codes[0].startswith("offset("):
            offsets.append(_expression(codes[0].removeprefix("offset(")[:-1], names))
        elif len(taken) == 1 and taken.intersection(codes):  # I(after - before) may depend on `before`.
            raise BicpickError(f"The response is on both sides of '{text}'; remove it from the predictors.")
        else:
            terms.append(tuple(_expression(code, names) for code in codes))
    response = tuple(_expression(code, names) for codes in _terms(f"0 + {left}", [], text) for code in codes)
    if len(response) not in (1, 2) or re.search(r"[-*/:]", re.sub(r"\(.*\)|\{.*\}", "", left)):
        raise BicpickError(f"The response of '{text}' must be one column or expression; wrap arithmetic in I(...).")
    written = frozenset(names[key] for key in _PLACEHOLDER.findall(masked))
    if operators.idle_powers and not _DOT.search(right):  # The dot may stand for one column.
        raise _idle_power(*operators.idle_powers[0], names)
    read = partial(_expression, names=names)
    nesting = tuple((read(inner), tuple(map(read, outer))) for inner, outer in operators.nesting)
    return Formula(response, tuple(terms), tuple(offsets), intercept, written, grouping, nesting=nesting)


def with_margins(formula: Formula) -> tuple[list[Term], list[Note]]:
    """The terms, lowest order first, with every main effect and lower interaction that they need.

    A nested variable means nothing apart from those that it is nested in, so it brings in no term without them.
    """
    known = {frozenset(term): term for term in formula.terms}
    outers: dict[Expression, list[set[Expression]]] = {}
    for inner, outer in formula.nesting:
        outers.setdefault(inner, []).append(set(outer))
    for term in formula.terms:
        if len(term) > MOST_ORDER or len(known) > MOST_TERMS:
            raise too_many_terms()
        if len(term) == 1:
            continue
        nests = [(part, outer) for part in term for outer in outers.get(part, ()) if outer.issubset(term)]
        for margin in (margin for order in range(1, len(term)) for margin in combinations(term, order)):
            if all(inner not in margin or outer.issubset(margin) for inner, outer in nests):
                known.setdefault(frozenset(margin), margin)
    added = [term_label(term) for term in list(known.values())[len(formula.terms) :]]
    message = (
        f"Added {quoted(added)} to the candidates, because an interaction needs its main effects. For b nested in a, "
        "write a/b."
    )
    notes = [Note("terms_added", message)] if added else []
    if formula.nesting:
        pairs = listed(f"'{inner.label}' within '{term_label(outer)}'" for inner, outer in formula.nesting)
        notes.append(Note("nested", f"Took {pairs} as nested. For a ratio, write I(a / b)."))

    def coded(term: Term) -> Term:
        """As in R, a variable is contrasted only where the term without it is there to hold its first level."""
        is_outer = (len(term) > 1 and frozenset(term) - {part} not in known for part in term)
        return tuple(part._replace(is_outer=flag) for part, flag in zip(term, is_outer, strict=True))

    terms = sorted(known.values(), key=len)
    return list(map(coded, terms)) if formula.nesting else terms, notes


def _mask(text: str, placeholders: dict[str, str]) -> str:
    def placeholder(name: str) -> str:
        if name not in placeholders:
            is_part = any(name in other and not other.replace(".", "_").isidentifier() for other in placeholders)
            raise BicpickError(f"{unknown('column', name, placeholders)} {_TICKS if is_part else ''}".strip())
        return placeholders[name]

    def masked(piece: re.Match[str]) -> str:
        word, use = piece["word"], piece["use"] or ""
        if (name := piece["called"] or piece["ticked"]) is not None:
            return placeholder(name)
        if word is None:
            return "**" if piece[0] == "^" else piece[0]  # To Python, R's x^2 is an exclusive or.
        if word in placeholders and not use and not _NUMBER.fullmatch(word):
            return placeholders[word]
        owner, dot, method = word.rpartition(".")
        if use and owner in placeholders and owner != "np":
            return placeholders[owner] + dot + method + use
        is_code = word.startswith((".", "np.", "contr.")) or keyword.iskeyword(word) or word in FUNCTIONS
        is_function = hasattr(builtins, word) or word in ("offset", "strata", "cbind", "factor", "as.factor")
        if is_code or _NUMBER.fullmatch(word) or "=" in use or (use and is_function):
            return ("C" if word in ("factor", "as.factor") else word) + use
        if use and not any(other.startswith(word) for other in placeholders):
            advice = f"Write np.{word}(...)." if hasattr(np, word) else _FUNCTION_ADVICE
            raise BicpickError(f"Unknown function '{word}' in the formula. {advice}")
        return placeholder(word) + use

    return _PIECE.sub(masked, text)


def _terms_with_dot(side: str, others: list[str], text: str, operators: TermOperators) -> list[list[str]]:
    """Where terms are only added and subtracted, one column is parsed for each run of those that are not named."""
    if len(others) > MOST_TERMS and _DOT.search(side):
        raise too_many_terms()
    if re.search(r"[*:/%]", side):
        return _terms(side, others, text, operators)
    named = set(_PLACEHOLDER.findall(side))
    runs = {run[0]: run for run in (list(own) for _, own in groupby(others, lambda key: key in named and key))}
    terms = _terms(side, list(runs), text, operators)
    return [[code] for [first] in terms for code in runs.get(first, [first])]


def _terms(side: str, others: list[str], text: str, operators: TermOperators | None = None) -> list[list[str]]:
    parser = DefaultFormulaParser(operators or TermOperators())
    try:
        parsed = formulaic.Formula(side, _parser=parser, _context={"__formulaic_variables_available__": others})
    except BicpickError:
        raise
    except (FormulaicError, SyntaxError, ValueError, TypeError) as error:
        reason = _PLACEHOLDER.sub("...", str(error).partition("\n")[0])
        raise BicpickError(f"Cannot read the formula '{text}': {reason} {_TICKS}") from error
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise BicpickError(f"The formula '{text}' has several parts; use one '~' and no '|'.")
    return [[factor.expr for factor in term.factors] for term in parsed]


def _idle_power(code: str, power: int, names: dict[str, str]) -> BicpickError:
    """Outside a call, x^2 is x crossed with itself, which is x. Nobody who writes it means that."""
    label = _PLACEHOLDER.sub(lambda key: names[key[0]], code)
    return BicpickError(f"In a formula '{label}^{power}' is only '{label}'; for a power write I({label}^{power}).")


def _expression(code: str, names: dict[str, str]) -> Expression:
    if code in names:
        return column(names[code])
    used = dict.fromkeys(_PLACEHOLDER.findall(code))
    if not used:
        raise unknown("column", code, names.values())
    label = _PLACEHOLDER.sub(lambda key: names[key[0]], code)
    return Expression(label, code, tuple((key, names[key]) for key in used))
