"""The partitions met so far, and the best of them for each count and family."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from bicpick.clustering.kmeans.moments import Moments
from bicpick.clustering.kmeans.rules import Densities, Rule
from bicpick.clustering.kmeans.shapes import n_params

REFINED = "refined"


@dataclass(frozen=True, eq=False)
class Entry:
    """One partition under one family. `outcome` is its log-likelihood over all rows, or why it has none.

    `source` names the metric that k-means ran in, or is `REFINED`. `tails` are the fitted Student t's, if any.
    `moments` are over all rows, and are kept only for the leading partitions.
    """

    rule: Rule
    source: str
    code: str
    outcome: float | str
    inertias: tuple[float, float]  # In the data's units, and in the metric's.
    tails: Densities | None = None
    moments: Moments | None = None

    def __len__(self) -> int:
        return len(self.rule)


class Standing(NamedTuple):
    cost: float
    entry: Entry


class Board:
    """`price` is the criterion's charge per parameter. It only steers the search: `Comparison` does the ranking."""

    def __init__(self, n_columns: int, price: float) -> None:
        self.price, self._n_columns = price, n_columns
        self._cells: dict[tuple[int, str], dict[str, Standing]] = {}
        self.partitions: dict[tuple[int, str], tuple[Rule, tuple[float, float]]] = {}

    def add(self, entry: Entry) -> None:
        """It replaces any entry of the same count, family and source."""
        self._cells.setdefault((len(entry), entry.code), {})[entry.source] = Standing(self.cost(entry), entry)

    def add_all(
        self,
        rule: Rule,
        source: str,
        outcomes: Mapping[str, float | str],
        inertias: tuple[float, float],
        moments: Moments | None = None,
    ) -> None:
        """A k-means partition under several families. It is also kept in `partitions`, by count and source."""
        self.partitions[len(rule), source] = rule, inertias
        for code, outcome in outcomes.items():
            self.add(Entry(rule, source, code, outcome, inertias, moments=moments))

    def cost(self, entry: Entry) -> float:
        if isinstance(entry.outcome, str):
            return float("inf")
        return self.price * n_params(entry.code, len(entry), self._n_columns) - 2 * entry.outcome

    def cells(self) -> Iterator[Standing]:
        """The best entry of each count and family. A later source must win by more than rounding error."""
        for by_source in self._cells.values():
            best, *others = by_source.values()
            for other in others:
                best = other if other.cost < best.cost - 1e-6 else best
            yield best

    def leaders(self) -> list[Standing]:
        """The best sound entry of each count, best first."""
        by_count: dict[int, Standing] = {}
        for standing in sorted(self.cells(), key=lambda standing: standing.cost):
            if standing.cost < float("inf"):
                by_count.setdefault(len(standing.entry), standing)
        return list(by_count.values())
