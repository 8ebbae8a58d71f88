"""From the text of a formula to its terms.

Column names are swapped for numbered placeholders before formulaic sees the text, so that no name
is ever parsed or evaluated.
"""

import builtins
import keyword
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import formulaic
import numpy as np
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS

from bicpick.core.checks import unknown
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted

MOST_TERMS = 20_000
MOST_ORDER = 10
_FROM_NUMPY = {name: getattr(np, name) for name in ("sqrt", "log1p", "sin", "cos")}
FUNCTIONS = {**TRANSFORMS, **_FROM_NUMPY, "TRUE": True, "FALSE": False}

_PIECE = re.compile(
    r"""Q\((?P<quote>["'])(?P<called>.*?)(?P=quote)\)|"[^"]*"|'[^']*'|`(?P<ticked>[^`]*)`"""
    r"""|(?P<word>(?:[\w.]|[^\x00-\x7f\s])+)(?P<use>\s*\(|\s*=(?!=))?|\^"""
)
_NUMBER = re.compile(r"\.|(\d+\.?\d*|\.\d+)([eE]\d*)?")
_PLACEHOLDER = re.compile(r"_column\d+_")
_FUNCTION_ADVICE = "Use I, C, log, sqrt, scale, poly, bs or NumPy's np.name, or work the column out beforehand."
_TICKS = "Put a name with spaces or signs in backticks: `price ($)`."


@dataclass(frozen=True)
class Expression:
    """A column, or Python `code` in which each placeholder of `columns` stands for a column."""

    label: str
    code: str | None
    columns: tuple[tuple[str, str], ...]

    @property
    def names(self) -> list[str]:
        return [name for _, name in self.columns]


Term = tuple[Expression, ...]


@dataclass(frozen=True)
class Formula:
    """`response` has two parts for successes and failures. `written` holds the columns named outright."""

    response: tuple[Expression, ...]
    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...]
    intercept: bool
    written: frozenset[str]

    @property
    def response_label(self) -> str:
        return " + ".join(part.label for part in self.response)

    @property
    def parts(self) -> list[Expression]:
        return [*self.response, *self.offsets, *(part for term in self.terms for part in term)]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.names))

    @cached_property
    def factors(self) -> set[str]:
        """The columns that `C(...)` declares to be factors, whatever they hold."""
        return {name for part in self.parts if re.match(r"C\(_column\d+_[,)]", part.code or "") for name in part.names}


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
    _refuse_bare_power(right, names)
    taken = set(_PLACEHOLDER.findall(left))
    in_offsets = (code for term in _terms(right, [], text) for code in term if code.startswith("offset("))
    aside = taken.union(*map(_PLACEHOLDER.findall, in_offsets))
    others = [key for key, name in names.items() if key not in aside and name not in reserved]
    terms, offsets, intercept = [], [], False
    for codes in _terms(right, others, text):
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
    return Formula(response, tuple(terms), tuple(offsets), intercept, written)


def with_margins(terms: Sequence[Term]) -> tuple[list[Term], list[Note]]:
    """The terms, lowest order first, with every main effect and lower interaction that they need."""
    known = {frozenset(term): term for term in terms}
    for term in terms:
        if len(term) > MOST_ORDER or len(known) > MOST_TERMS:
            raise _too_many_terms()
        for order in range(1, len(term)):
            for margin in combinations(term, order):
                known.setdefault(frozenset(margin), margin)
    added = [term_label(term) for term in list(known.values())[len(terms) :]]
    message = f"Added {quoted(added)} to the candidates, because an interaction needs its main effects."
    return sorted(known.values(), key=len), [Note("terms_added", message)] if added else []


def _mask(text: str, placeholders: dict[str, str]) -> str:
    def placeholder(name: str) -> str:
        if name not in placeholders:
            is_part = any(name in other and not other.replace(".", "_").isidentifier() for other in placeholders)
            raise BicpickError(f"{unknown('column', name, placeholders)} {_TICKS if is_part else ''}".strip())
        return placeholders[name]

    def replace(piece: re.Match[str]) -> str:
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
        is_function = hasattr(builtins, word) or word in ("offset", "cbind", "factor", "as.factor")
        if is_code or _NUMBER.fullmatch(word) or "=" in use or (use and is_function):
            return ("C" if word in ("factor", "as.factor") else word) + use
        if use and not any(other.startswith(word) for other in placeholders):
            advice = f"Write np.{word}(...)." if hasattr(np, word) else _FUNCTION_ADVICE
            raise BicpickError(f"Unknown function '{word}' in the formula. {advice}")
        return placeholder(word) + use

    return _PIECE.sub(replace, text)


def _terms(side: str, others: list[str], text: str) -> list[list[str]]:
    _refuse_explosion(side, len(others))
    try:
        parsed = formulaic.Formula(side, _context={"__formulaic_variables_available__": others})
    except (FormulaicError, SyntaxError, ValueError, TypeError) as error:
        reason = _PLACEHOLDER.sub("...", str(error).partition("\n")[0])
        raise BicpickError(f"Cannot read the formula '{text}': {reason} {_TICKS}") from error
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise BicpickError(f"The formula '{text}' has several parts; use one '~' and no '|'.")
    return [[factor.expr for factor in term.factors] for term in parsed]


def _refuse_bare_power(side: str, names: dict[str, str]) -> None:
    """Outside a call, x^2 is x crossed with itself, which is x. Nobody who writes it means that."""
    for power in re.finditer(r"(_column\d+_)\s*\*\*\s*(\d+)", side):
        before, n_closed = side[: power.start()], 1
        while n_closed:
            before, n_closed = re.subn(r"\([^()]*\)|\{[^{}]*\}", "", before)
        if not re.search(r"\w\s*\(|\{", before):
            written = f"{names[power[1]]}^{power[2]}"
            raise BicpickError(f"In a formula '{written}' is only '{names[power[1]]}'; for a power write I({written}).")


def _refuse_explosion(side: str, n_others: int) -> None:
    """formulaic multiplies out powers and products before the terms can be counted."""
    dot = r"(?<![\w.)])\.(?![\w.])"
    for base, power in re.findall(r"(\([^()]*\)|\.)\s*\*\*\s*(\d+)", side):
        n_parts = len(_PLACEHOLDER.findall(base)) + n_others * len(re.findall(dot, base))
        if n_parts ** min(int(power), 30) > 50 * MOST_TERMS:
            raise _too_many_terms()
    products = re.findall(r"(?:[\w.]+\s*[*:]\s*)+[\w.]+", side)
    if n_others > MOST_TERMS or any(
        product.count("*") >= MOST_ORDER or n_others ** len(re.findall(dot, product)) > 50 * MOST_TERMS
        for product in products
    ):
        raise _too_many_terms()


def _too_many_terms() -> BicpickError:
    return BicpickError(
        f"The formula is past the limits of {MOST_TERMS:,} terms and interactions of {MOST_ORDER} variables; "
        "name fewer predictors or interactions."
    )


def _expression(code: str, names: dict[str, str]) -> Expression:
    if code in names:
        return column(names[code])
    used = dict.fromkeys(_PLACEHOLDER.findall(code))
    if not used:
        raise unknown("column", code, names.values())
    label = _PLACEHOLDER.sub(lambda key: names[key[0]], code)
    return Expression(label, code, tuple((key, names[key]) for key in used))
