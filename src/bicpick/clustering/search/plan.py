"""`Plan`: what a task asks of the search."""

import math
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from bicpick.clustering.em.mixture import Mixture, Solution
from bicpick.clustering.families import letters
from bicpick.clustering.sample import Sample
from bicpick.clustering.search.moves import Moves
from bicpick.core.comparison import DECISIVE
from bicpick.core.criteria import BIC, Criterion
from bicpick.core.fit import Fit
from bicpick.runtime.forecast import Forecast

Cell = tuple[int, str]  # A count and a family.
Solutions = dict[int, dict[str, Solution]]

LARGEST_SAMPLE = 60_000  # More rows than this are only passed over, not searched.
_NEAR, _COUNTS_AHEAD = 0.02, 4  # Per row, a difference in score that another start could make up.
_CYCLES_AHEAD = 100  # A run may stop once this many more cycles like its last would not make it a contender.


def _icl(fit: Fit) -> float:
    return fit.details["icl"]


ICL = Criterion("icl", "ICL", _icl, "weight")


class Nesting(NamedTuple):
    """For each family: those just above or below it in the order of nesting, and all that are above it."""

    relatives: dict[str, list[str]]
    wider: dict[str, set[str]]


@dataclass(frozen=True, eq=False)
class Plan:
    """`codes` and `counts` may win. The other `mixtures` and counts only supply starts.

    `next_counts(visited, leader)` names the counts to add, given those fitted and the best of them, until it
    names none. `first_starts(sample, counts)` gives starts for each, and `sample_size` says on how
    many rows. The first of `criteria` leads the search, and the best fits by each are converged. Unless
    `fits_every_cell`, only the families that contend for a count are fitted there, from `first_codes` if none do.
    Families exchange their fits with their `relatives`, by default those next to them in the order of nesting.
    With `converges_each_count`, the best family of every count is converged, however far behind it is.
    `most_passes` limits the passes that finish the fits on all rows. A `forecast` is told how long it will take.
    """

    mixtures: Mapping[str, Mixture]
    codes: Sequence[str]
    counts: Container[int]
    next_counts: Callable[[Collection[int], int | None], Sequence[int]]
    first_starts: Callable[[Sample, Sequence[int]], Mapping[int, Sequence[Any]]]
    moves: Moves
    sample_size: int
    criteria: Sequence[Criterion] = (BIC,)
    seed: int = 0
    fits_every_cell: bool = True
    first_codes: Sequence[str] = ()
    relatives: dict[str, list[str]] | None = None
    converges_each_count: bool = False
    most_passes: int | None = None
    forecast: Forecast | None = None
    _n_params: dict[Cell, int] = field(default_factory=dict)

    @property
    def is_thrifty(self) -> bool:
        """Whether the families are too many to try freely, so that the search climbs from relative to relative."""
        return self.relatives is not None

    @cached_property
    def nesting(self) -> Nesting:
        return _nesting(self.mixtures) if self.relatives is None else Nesting(self.relatives, {})

    def n_params(self, cell: Cell) -> int:
        if cell not in self._n_params:
            self._n_params[cell] = sum(self.mixtures[cell[1]].parameter_counts(cell[0]).values())
        return self._n_params[cell]

    def penalty(self, cell: Cell, n_obs: int, criterion: Criterion | None = None) -> float:
        return penalty_of(criterion or self.criteria[0], self.n_params(cell), n_obs)

    def score(self, cell: Cell, solution: Solution, n_obs: int, criterion: Criterion | None = None) -> float:
        overlap = solution.log_certainty if (criterion or self.criteria[0]) == ICL else 0.0
        return self.penalty(cell, n_obs, criterion) - 2 * (solution.log_likelihood + overlap)

    def scores(self, solutions: Solutions, n_obs: int, criterion: Criterion | None = None) -> dict[Cell, float]:
        """Of the cells that may win, best first."""
        counts = [count for count in solutions if count in self.counts]
        cells = [(count, code) for count in counts for code in self.codes if code in solutions[count]]
        scores = {cell: self.score(cell, solutions[cell[0]][cell[1]], n_obs, criterion) for cell in cells}
        return dict(sorted(scores.items(), key=lambda item: item[1]))

    def reach(self, count: int, n_obs: int) -> float:
        """How far a family may be behind the best of its count, and still be kept."""
        if self.fits_every_cell:
            return math.inf
        if self.is_thrifty:
            return near(n_obs)
        per_cluster = max(self.penalty((count, code), n_obs) for code in self.mixtures) / count
        return near(n_obs) + _COUNTS_AHEAD * per_cluster

    def head_start(self, cell: Cell, n_obs: int) -> float:
        """Less what a few more clusters would cost this family, so the simplest has the largest."""
        if self.is_thrifty:
            return _COUNTS_AHEAD * (self.penalty((1, cell[1]), n_obs) - self.penalty((2, cell[1]), n_obs))
        return -_COUNTS_AHEAD * self.penalty(cell, n_obs) / cell[0]

    def contenders(self, count: int, held: Mapping[str, Solution], n_obs: int) -> list[str]:
        """The families of a count that give starts to its neighbours and meet more rows, best first.

        Unless that is all, they are the best, a close second, and the one that a few more clusters would favour.
        """
        scores = {code: self.score((count, code), held[code], n_obs) for code in self.mixtures if code in held}
        ranked = sorted(scores, key=scores.__getitem__)
        if self.fits_every_cell or not ranked:
            return ranked
        close = [code for code in ranked[: 2 - self.is_thrifty] if scores[code] <= scores[ranked[0]] + near(n_obs)]
        rising = min(ranked, key=lambda code: scores[code] - self.head_start((count, code), n_obs))
        return list(dict.fromkeys([*close, rising]))

    def tolerances(self, solutions: Solutions, n_obs: int, *, is_hurried: bool = False) -> dict[Cell, float]:
        """The gain per cycle at which each cell may be left: the further behind it is, the sooner."""
        wanted: dict[Cell, float] = {}
        for criterion in self.criteria:
            scores = self.scores(solutions, n_obs, criterion)
            cutoff = min(scores.values(), default=math.inf) + DECISIVE
            for cell, score in scores.items():
                behind = max((score - cutoff) / 2 / _CYCLES_AHEAD, 1e-3)
                if is_hurried:
                    behind *= 10
                elif self.fits_every_cell:
                    behind = min(behind, rough_tolerance(n_obs))
                tolerance = max(behind * (score > cutoff), fine_tolerance(self.mixtures[cell[1]], n_obs))
                wanted[cell] = min(wanted.get(cell, math.inf), tolerance)
        if self.converges_each_count:
            for cell in {cell[0]: cell for cell in reversed(self.scores(solutions, n_obs))}.values():
                wanted[cell] = fine_tolerance(self.mixtures[cell[1]], n_obs)
        return wanted


@lru_cache(maxsize=20_000)
def penalty_of(criterion: Criterion, n_params: int, n_obs: int) -> float:
    """It is finite: where a criterion is undefined a fit never wins, but can still be a start."""
    return min((BIC if criterion == ICL else criterion).score(Fit(0, n_params, n_obs)), 1e3 * n_params)


def near(n_obs: int) -> float:
    """A difference in score that another start could make up."""
    return _NEAR * n_obs + 2 * DECISIVE


def rough_tolerance(n_obs: int) -> float:
    """The gain per cycle at which a cell that is out of the running is left."""
    return 1e-4 * n_obs


def fine_tolerance(mixture: Mixture, n_obs: int) -> float:
    """The gain per cycle at which a cell has converged. Of many rows, the last to change cluster are worth no pass."""
    return 1e-5 * n_obs if mixture.is_hard and n_obs > 20_000 else max(mixture.least_gain, 1e-9 * n_obs)


def with_helpers(codes: Sequence[str], mixtures: Mapping[str, Mixture]) -> dict[str, Mixture]:
    """These families, and if they are too few to give each other starts, the no costlier ones next to them."""
    relatives, is_full = _nesting(mixtures).relatives, any(letters(code)[2] != "I" for code in codes)
    helpers = {other for code in codes for other in relatives[code] if is_full or letters(other)[2] == "I"}
    helpers = helpers if len(codes) <= 2 else set()
    return {code: mixture for code, mixture in mixtures.items() if code in codes or code in helpers}


def _nesting(mixtures: Mapping[str, Mixture]) -> Nesting:
    parts = {code: mixture.component for code, mixture in mixtures.items()}
    wider = {code: {other for other in parts if parts[code].is_nested_in(parts[other])} for code in parts}
    above = {code: own.difference(*(wider[other] for other in own)) for code, own in wider.items()}
    return Nesting({a: [b for b in parts if b in above[a] or a in above[b]] for a in parts}, wider)
