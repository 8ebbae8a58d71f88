"""From terms and a table to columns of numbers, the same way for the data and for new rows."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.data.categories import Unscored
from bicpick.data.frames import require_columns
from bicpick.regression.design.formula import Expression, Term, term_label
from bicpick.regression.design.variable import Variable
from bicpick.regression.model_space import Floats

INTERCEPT = "Intercept"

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
            if len(term) == 1:
                labels += [label + suffix for suffix in self.variables[term[0]].suffixes]
            else:
                by_part = ([part.label + suffix for suffix in self.variables[part].suffixes] for part in term)
                labels += map(":".join, product(*by_part))
        return labels

    @cached_property
    def margins(self) -> list[list[int]]:
        """For each term, all the terms that it needs."""
        if all(len(term) == 1 for term in self.terms):
            return [[] for _ in self.terms]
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
            parts = [self.variables[part].columns(values[part], rows) for part in self.terms[term]]
            blocks.append(reduce(crossed, parts))
        return np.concatenate(blocks, out=out)


def crossed(first: Floats, second: Floats) -> Floats:
    """The columns of an interaction, with those of `second` changing fastest."""
    return (first[:, None] * second[None]).reshape(-1, first.shape[1])
