"""The operators that multiply terms out. They replace formulaic's, which have no limit and forget what was nested."""

from dataclasses import dataclass, field
from itertools import product
from typing import TypeAlias

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet, Term

from bicpick.core.errors import BicpickError

MOST_TERMS = 20_000
MOST_ORDER = 10
_MOST_PRODUCTS = 25 * MOST_TERMS  # Many products can give few terms, as in (a + b + c)^3.

Terms: TypeAlias = OrderedSet[Term]


def too_many_terms() -> BicpickError:
    return BicpickError(
        f"The formula is past the limits of {MOST_TERMS:,} terms and interactions of {MOST_ORDER} variables; "
        "name fewer predictors or interactions."
    )


@dataclass
class TermOperators(DefaultOperatorResolver):
    """For one parse. Variables go by their code.

    `nesting` collects each nested variable with those that it is nested in, and `idle_powers` each single term that
    was raised to a power.
    """

    nesting: list[tuple[str, list[str]]] = field(default_factory=list)
    idle_powers: list[tuple[str, int]] = field(default_factory=list)

    @property
    def operators(self) -> list[Operator]:
        meanings = {
            ":": _interacted,
            "*": lambda left, right: OrderedSet([*left, *right, *_interacted(left, right)]),
            "/": self._nested,
            "in": lambda inner, outer: self._nested(outer, inner),
            "**": self._power,
        }
        return [
            Operator(
                each.symbol,
                arity=2,
                precedence=each.precedence,
                associativity=each.associativity,
                to_terms=meanings[each.symbol],
            )
            if each.symbol in meanings
            else each
            for each in super().operators
        ]

    def _nested(self, outer: Terms, inner: Terms) -> Terms:
        whole = Term(factor for term in outer for factor in term.factors)
        if len(whole.factors) > MOST_ORDER:
            raise too_many_terms()
        codes = [factor.expr for factor in whole.factors]
        own = dict.fromkeys(factor.expr for term in inner for factor in term.factors)
        self.nesting += [(code, codes) for code in own if code not in codes]
        return OrderedSet([*outer, *(whole * term for term in inner)])

    def _power(self, terms: Terms, exponent: Terms) -> Terms:
        if not (text := " + ".join(map(str, exponent))).isdecimal() or not int(text):
            raise ValueError("A power must be a whole number above 0; for arithmetic use I(...).")
        if len(terms) == 1 and int(text) > 1:
            self.idle_powers.append((":".join(factor.expr for term in terms for factor in term.factors), int(text)))
        found = terms
        for _ in range(min(int(text), len(terms)) - 1):
            found = _interacted(found, terms)
        return found


def _interacted(left: Terms, right: Terms) -> Terms:
    if len(left) * len(right) > _MOST_PRODUCTS:
        raise too_many_terms()
    found: dict[Term, None] = {}
    for one, other in product(left, right):
        found[term := one * other] = None
        if len(found) > MOST_TERMS or len(term.factors) > MOST_ORDER:
            raise too_many_terms()
    return OrderedSet(found)
