"""From a sample to all the rows: the best cells run on together, and bring in their rivals."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Protocol, TypeVar

from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.fused import FusedMixture
from bicpick.clustering.em.iteration import Stopping
from bicpick.clustering.em.mixture import EmRun, Solution
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.grid import Grid
from bicpick.clustering.search.plan import Cell, Solutions
from bicpick.core.comparison import DECISIVE
from bicpick.runtime.workers import Workers

K = TypeVar("K")

SCREENED = "screened on a sample only"

_ROW_BUDGET = 5e7  # Rows x candidates in a pass over Dask's partitions, unless that is fewer than the least.
_LEAST_CANDIDATES, _MOST_CANDIDATES = 2, 60
_MOST_ENTRIES = 4e6  # Of the statistics that one pass returns.
_LEAST_PASSES, _MOST_PASSES, _ROW_VISITS = 120, 450, 2e8  # A table gets the passes that make this many visits.
_PATIENCE = 10.0
_BENEFIT_OF_DOUBT = 3  # One step shows only part of what a change of family is worth.


class Run(Protocol):
    """A fit that advances a pass at a time, so that many can share each pass over all the rows."""

    def request(self) -> Callable[[Sample], Any]:
        """What to compute from each block of rows. It must pickle, and what it returns must have `merged`."""

    def advance(self, summary: Any) -> None:
        """Take in that summary of all the rows."""


def summarise_together(requests: Sequence[Callable[[Sample], Any]], data: ClusterData, workers: Workers) -> list[Any]:
    """One pass, unless there is no request."""
    return data.total(partial(_each, requests), _merged, workers) if requests else []


def advance_together(runs: Sequence[Run], data: ClusterData, workers: Workers) -> None:
    for run, summary in zip(runs, summarise_together([run.request() for run in runs], data, workers), strict=True):
        run.advance(summary)


def _each(requests: Sequence[Callable[[Sample], Any]], block: Sample) -> list[Any]:
    return [request(block) for request in requests]


def _merged(first: list[Any], second: list[Any]) -> list[Any]:
    return [mine.merged(theirs) for mine, theirs in zip(first, second, strict=True)]


def most_promising(merits: Mapping[K, Sequence[tuple[float, float]]], n_sampled: int, n_obs: int) -> list[K]:
    """Candidates in order, from each one's (log-likelihood, n_params) on a sample.

    All rows support more parameters than a sample does, so the list takes turns between the sample's
    own BIC and its forecast for all rows, in which AIC's penalty removes the sample's optimism.
    """

    def at(penalty: float) -> list[K]:
        return sorted(merits, key=lambda key: min(penalty * size - 2 * fit for fit, size in merits[key]))

    turns = zip(at(math.log(n_sampled)), at(2 + math.log(n_obs) * n_sampled / n_obs), strict=True)
    return list(dict.fromkeys(chain.from_iterable(turns)))


def shortlist(keys: Sequence[Cell], data: ClusterData) -> list[Cell]:
    """As many of the first as one pass can afford. Rows in memory can afford all."""
    n_entries = 0
    for place, (count, _) in enumerate(keys if data.is_sampled else ()):
        n_entries += count * data.n_columns**2
        is_full = n_entries > _MOST_ENTRIES or place >= min(_ROW_BUDGET / data.n_obs, _MOST_CANDIDATES)
        if place >= _LEAST_CANDIDATES and is_full:
            return list(keys[:place])
    return list(keys)


def beside(count: int, counts: Iterable[int]) -> list[int]:
    """The nearest of `counts` below and above."""
    ordered = sorted(counts)
    return [other for other in ordered if other < count][-1:] + [other for other in ordered if other > count][:1]


class Finishing:
    """`grid` has run on a uniform sample of `data`."""

    def __init__(self, grid: Grid, data: ClusterData) -> None:
        self._grid, self._plan, self._data = grid, grid.plan, data
        self._runs: list[tuple[Cell, EmRun]] = []
        self._origins: dict[EmRun, Solution] = {}
        self._scouted: set[Cell] = set()

    def enter(self, grid: Grid, cells: Iterable[Cell]) -> None:
        for count, code in cells:
            self._enter((count, code), grid.solutions[count][code].parameters)
            self._origins[self._runs[-1][1]] = grid.solutions[count][code]

    def _enter(self, cell: Cell, parameters: Floats) -> None:
        self._runs.append((cell, EmRun(self._plan.mixtures[cell[1]], parameters, self._data.n_obs)))

    def solutions(self) -> Solutions:
        """On all rows. Only the cells that got there have one."""
        grid, plan, data = self._grid, self._plan, self._data
        leaders = [next(iter(plan.scores(grid.solutions, grid.sample.n_obs, by)), None) for by in plan.criteria]
        self.enter(grid, dict.fromkeys([*shortlist(self._order(), data), *filter(None, leaders)]))
        most = plan.most_passes or int(min(max(_ROW_VISITS / data.n_obs, _LEAST_PASSES), _MOST_PASSES))
        n_passes = 0
        while n_passes + len(self._scouted) < most:
            self._widen()
            # Other families must come in while there are passes left for them.
            is_late = n_passes >= most // 2 and not self._scouted
            if (is_late or not self._due()) and n_passes + len(self._scouted) + 1 < most:
                self._enter_families()
            if not (due := self._due()):
                break
            advance_together(due, data, grid.workers)
            n_passes += 1
        best = self._best()
        for (count, code), run in self._runs:
            if run.solution and run.solution is best[count][code]:
                # A family that was brought in on all rows had one start, from the leader.
                origin = self._origins.get(run) or replace(run.solution, n_starts=1, n_reached=1)
                best[count][code] = run.solution.continuing(origin)
        return best

    def is_undecided(self) -> bool:
        """After `solutions`: whether the passes ran out while another count could still win."""
        if (leader := self._leader()) is None:
            return False
        fitted, due = {count for count, held in self._best().items() if held}, self._due()
        waiting = {count for count, _ in self.screened()} - {cell[0] for cell, _ in self._runs}
        is_at_end = bool(self._plan.next_counts(self._grid.solutions, leader[0]))
        is_at_end |= not waiting.isdisjoint(beside(leader[0], fitted | waiting))
        return is_at_end or any(run in due for (count, _), run in self._runs if count != leader[0])

    def screened(self) -> set[Cell]:
        """The cells that were fitted to the sample alone."""
        return set(self._grid.scores()) - {cell for cell, _ in self._runs}

    def _best(self) -> Solutions:
        best: Solutions = {count: {} for count in self._grid.solutions}
        for (count, code), run in self._runs:
            held = best[count].get(code)
            if run.solution and (held is None or run.solution.log_likelihood > held.log_likelihood):
                best[count][code] = run.solution
        return best

    def _leader(self) -> Cell | None:
        return next(iter(self._plan.scores(self._best(), self._data.n_obs)), None)

    def _order(self) -> list[Cell]:
        grid, n_obs, merits = self._grid, self._grid.sample.n_obs, {}
        followed = {(count, code) for count in grid.solutions for code in grid.contenders(count)}
        for cell, score in grid.scores().items():
            if cell in followed:
                merits[cell] = [((self._plan.penalty(cell, n_obs) - score) / 2, self._plan.n_params(cell))]
        return most_promising(merits, n_obs, self._data.n_obs)

    def _due(self) -> list[EmRun]:
        """The runs that still gain enough to matter. One that trails another of its own cell is left sooner."""
        best, n_obs, due = self._best(), self._data.n_obs, []
        tolerances = self._plan.tolerances(best, n_obs, is_hurried=self._data.is_sampled)
        for (count, code), run in self._runs:
            stopping = Stopping(tolerances.get((count, code), 0.0), _PATIENCE, _MOST_PASSES)
            if not run.is_done(stopping, best[count][code].log_likelihood if code in best[count] else -math.inf):
                due.append(run)
        return due

    def _widen(self) -> None:
        """No count wins unless those beside it were fitted to all rows too, within the range or past it."""
        grid, leader = self._grid, self._leader()
        if leader is None:
            if not self._due():  # All have collapsed.
                self.enter(grid, shortlist([cell for cell in self._order() if cell in self.screened()], self._data))
            return
        while more := self._plan.next_counts(grid.solutions, leader[0]):
            grid.add(more)
        order, waiting = self._order(), self.screened()
        near = beside(leader[0], {count for count, _ in order})
        wanted = [next(cell for cell in order if cell[0] == count) for count in near]
        wanted += [(count, leader[1]) for count in near if count > leader[0]] if self._data.is_sampled else order
        self.enter(grid, [cell for cell in dict.fromkeys(wanted) if cell in waiting])

    def _enter_families(self) -> None:
        """The leader's moments give each family of its count a step on all rows, which shows what a sample cannot."""
        if (leader := self._leader()) is None or leader in self._scouted:
            return
        self._scouted.add(leader)
        plan, data, (count, code), entered = self._plan, self._data, leader, {cell for cell, _ in self._runs}
        own, solution = plan.mixtures[code], self._best()[count][code]
        rivals = [plan.mixtures[other].component for other in plan.codes if (count, other) not in entered]
        if not rivals or not isinstance(own, FusedMixture):
            return
        request = partial(own.summarise, solution.parameters, in_full=True)
        (summary,) = summarise_together([request], data, self._grid.workers)
        moments = own.moments_from(summary, solution.parameters, data.n_obs)
        level = own.component.partition_log_likelihood(moments, data.n_obs)
        for rival in rivals:
            if not isinstance(rival, Gaussian) or rival.has_tails != own.component.has_tails:
                continue
            change = rival.partition_log_likelihood(moments, data.n_obs) - level
            cost = plan.penalty((count, rival.code), data.n_obs) - plan.penalty(leader, data.n_obs)
            if 2 * max(change * _BENEFIT_OF_DOUBT, change / _BENEFIT_OF_DOUBT) > cost - DECISIVE:
                self._enter((count, rival.code), rival.start(moments))
