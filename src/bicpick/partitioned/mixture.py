"""Mixtures past memory: the sample's best cells run EM on all rows, together, and bring in their rivals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bicpick.clustering.data import ClusterData
from bicpick.clustering.families import FAMILIES
from bicpick.clustering.kmeans.moments import read_only
from bicpick.clustering.mixture import e_step, em
from bicpick.clustering.mixture.collapse import has_collapsed
from bicpick.clustering.mixture.components import Floats
from bicpick.clustering.mixture.densities import expected_log_likelihood
from bicpick.clustering.mixture.grid import Cell, Grid
from bicpick.clustering.mixture.m_steps import M_STEPS
from bicpick.clustering.mixture.outlying import outlying
from bicpick.clustering.mixture.tasks import Solution
from bicpick.core.comparison import DECISIVE
from bicpick.partitioned.screening import SCREENED, beside, ranked, shortlist

Sums = tuple[Floats, float, float]

_LEAST_CELLS, _LATER_CELLS = 4, 2
_LEAST_PASSES, _MOST_PASSES, _ROW_VISITS = 120, 450, 2e8  # A table gets the passes that make this many visits.
_PATIENCE = 10  # Cycles like its last that a cell is granted to catch up with the leader.
_STEPS_PER_CYCLE = 100  # With its leap, a cycle gains less than this many plain steps.
_BENEFIT_OF_DOUBT = 3  # One step shows only part of what a change of family is worth.


def refitted(
    grid: Grid, data: ClusterData, further: Callable[[int], list[int]]
) -> tuple[dict[int, dict[str, Solution]], dict[Cell, str]]:
    """The solutions on all rows, and the status of the cells that were fitted to a sample alone.

    `grid` has run on the uniform sample. `further` gives the counts to add to it, given the best so far.
    """
    grids = [grid]
    if data.n_unusual and _leaves_rows_unexplained(grid, data):
        enriched = Grid(data.values, grid.setting, grid.codes, grid.scores, grid.seed, grid.workers, grid.spread)
        enriched.extend(list(grid.solutions))
        grids.append(enriched)
        while (leader := enriched.leader()) and (more := further(leader[0])):
            for each in grids:
                each.extend(more)
    return _Contest(grids, data, further).run()


def _leaves_rows_unexplained(grid: Grid, data: ClusterData) -> bool:
    if (leader := grid.leader()) is None:
        return True
    components, n_sampled = grid.solutions[leader[0]][leader[1]].components, len(grid.rows)
    return bool(len(outlying(data.values[n_sampled:], components, n_sampled, data.n_obs)))


@dataclass(eq=False)
class _Contender:
    """`solution` is the latest mixture of `run` that is in the family, with its likelihood on all rows."""

    cell: Cell
    rules: em.Rules
    run: em.Run
    solution: Solution | None = None

    def advance(self, sums: Sums, n_obs: int) -> bool:
        """False if it has collapsed."""
        phase, due, rules = self.run.state[em.PHASE], self.due.copy(), self.rules
        if not em.advance(self.run, *sums, n_obs, rules):
            return False
        following = em.SECOND if phase == em.CURRENT else em.THIRD
        # A failed leap leaves the phase as it was.
        if phase != em.LEAP and self.run.state[em.PHASE] != phase:
            if has_collapsed(due, n_obs, rules.rows_per_cluster, rules.floor):
                return False
            found = e_step.moments(sums[0], due, n_obs)
            step = expected_log_likelihood(self.run.mixtures[following], found) - expected_log_likelihood(due, found)
            gain = min(self.run.state[em.GAIN], _STEPS_PER_CYCLE * n_obs * step)
            self.solution = Solution(due, sums[1], sums[2], gain)
        return True

    @property
    def due(self) -> Floats:
        return self.run.mixtures[int(self.run.state[em.PHASE])]


class _Contest:
    """`grids` have run on the uniform sample and, if that left rows unexplained, on it with the unusual rows."""

    def __init__(self, grids: Sequence[Grid], data: ClusterData, further: Callable[[int], list[int]]) -> None:
        self._grids, self._data, self._further = grids, data, further
        self._grid = grids[0]
        self._order = self._ranked(self._grid)
        self._contenders: list[_Contender] = []
        self._entered: set[Cell] = set()
        self._scouted: set[Cell] = set()

    def run(self) -> tuple[dict[int, dict[str, Solution]], dict[Cell, str]]:
        data, counts, order = self._data, self._grid.solutions, self._order
        chosen = shortlist(order, data.n_obs, data.n_columns, _LEAST_CELLS)
        for score in self._grid.scores if order else ():  # So that it shows where BIC and ICL disagree.
            chosen.append(min(order, key=lambda cell: score(cell, counts[cell[0]][cell[1]], len(data.uniform))))
        self._enter_best(self._grid, list(dict.fromkeys(chosen)))
        for grid in self._grids[1:]:
            self._enter_best(grid, self._ranked(grid)[:_LATER_CELLS])
        for _ in range(int(np.clip(_ROW_VISITS / data.n_obs, _LEAST_PASSES, _MOST_PASSES))):
            self._widen()
            if not self._pass():
                break
        solutions: dict[int, dict[str, Solution]] = {count: {} for count in counts}
        for contender in sorted(self._contenders, key=self._score, reverse=True):
            if contender.solution is not None:
                solutions[contender.cell[0]][contender.cell[1]] = contender.solution
        collapsed = self._entered - {contender.cell for contender in self._contenders}
        sampled = {(count, code) for grid in self._grids for count, held in grid.solutions.items() for code in held}
        return solutions, dict.fromkeys(sampled - collapsed, SCREENED)

    def _ranked(self, grid: Grid) -> list[Cell]:
        """One cell for each model: with one cluster, several families are the same."""
        n_columns, merits = self._data.n_columns, {}

        def score(cell: Cell, found: Solution) -> float:
            return grid.scores[0](cell, found, self._data.n_obs)

        for count, held in grid.solutions.items():
            for code, found in held.items():
                if self._first_equal((count, code)) == (count, code):
                    n_params = sum(FAMILIES[code].parameter_counts(count, n_columns).values())
                    # ICL also charges for overlap. For the other criteria this is 0.
                    overlap = score((count, code), found) - score((count, code), replace(found, log_certainty=0))
                    merits[count, code] = [(found.log_likelihood - overlap / 2, n_params)]
        return ranked(merits, len(grid.rows), self._data.n_obs)

    def _first_equal(self, cell: Cell) -> Cell:
        def model(code: str) -> str:
            return FAMILIES[code].simplest_equal(cell[0], self._data.n_columns).code

        return cell[0], next(code for code in self._grid.codes if model(code) == model(cell[1]))

    def _enter_best(self, grid: Grid, cells: Sequence[Cell]) -> None:
        for count, code in cells:
            self._enter((count, code), grid.solutions[count][code].components)

    def _enter(self, cell: Cell, start: Floats) -> None:
        rules = self._grid.setting.rules(cell[1], cell[0])
        self._contenders.append(_Contender(cell, rules, em.begun(start, rules)))
        self._entered.add(cell)

    def _score(self, contender: _Contender) -> float:
        found = contender.solution
        return math.inf if found is None else self._grid.scores[0](contender.cell, found, self._data.n_obs)

    def _widen(self) -> None:
        """No count wins unless those beside it were fitted to all rows too, within the range or past it."""
        grid, leader = self._grid, min(self._contenders, key=self._score, default=None)
        if leader is None:  # All have collapsed.
            self._enter_best(grid, [cell for cell in self._order if cell not in self._entered][:_LEAST_CELLS])
            return
        count, code = leader.cell
        if leader.solution is not None and (more := self._further(count)):
            grid.extend(more)
            self._order = self._ranked(grid)
            self._enter_best(grid, [cell for cell in self._order if cell[0] in more][:_LATER_CELLS])
        order = self._order
        for other in beside(count, {cell[0] for cell in order}):
            like = self._first_equal((other, code))
            wanted = [next(cell for cell in order if cell[0] == other)]
            wanted += [like] if like in order and leader.solution is not None and other > count else []
            self._enter_best(grid, [cell for cell in dict.fromkeys(wanted) if cell not in self._entered])

    def _pass(self) -> bool:
        """One step for each contender that still gains enough to matter. False if none does."""
        n_obs, leader = self._data.n_obs, min(self._contenders, key=self._score, default=None)
        if leader is None:
            return False
        due = [
            contender
            for contender in self._contenders
            if contender.solution is None
            or contender.solution.gain
            > max(1e-3, 1e-9 * n_obs, (self._score(contender) - self._score(leader) - DECISIVE) / 2 / _PATIENCE)
        ]
        mixtures = [(contender.due, M_STEPS[contender.cell[1]].diagonal) for contender in due]
        scout = leader.solution if leader.cell not in self._scouted and self._siblings(leader.cell) else None
        if scout is not None:
            mixtures.append((scout.components, all(M_STEPS[code].diagonal for code in self._grid.codes)))
        if not mixtures:
            return False
        totals = self._data.total(partial(_summaries, mixtures, self._grid.setting.log_noise_density), _added)
        for contender, sums in zip(due, totals, strict=False):
            if not contender.advance(sums, n_obs):
                self._contenders.remove(contender)
        if scout is not None:
            self._enter_families(leader.cell, scout, totals[-1][0])
        return True

    def _siblings(self, cell: Cell) -> list[Cell]:
        cells = (self._first_equal((cell[0], code)) for code in self._grid.codes)
        return [other for other in dict.fromkeys(cells) if other not in self._entered]

    def _enter_families(self, cell: Cell, leader: Solution, sums: Floats) -> None:
        """The leader's sums give every family of its count a step on all rows, which shows what a sample cannot."""
        self._scouted.add(cell)
        n_obs, score, setting = self._data.n_obs, self._grid.scores[0], self._grid.setting
        found = e_step.moments(sums, leader.components, n_obs)

        def stepped(code: str) -> float:
            first = em.begun(found, setting.rules(code, cell[0])).mixtures[em.CURRENT]
            return n_obs * expected_log_likelihood(first, found)

        own, bar = stepped(cell[1]), score(cell, leader, n_obs) + DECISIVE
        forecasts = {}
        for other in self._siblings(cell):
            if math.isfinite(change := stepped(other[1]) - own):
                hope = leader.log_likelihood + max(change * _BENEFIT_OF_DOUBT, change / _BENEFIT_OF_DOUBT)
                if score(other, replace(leader, log_likelihood=hope), n_obs) < bar:
                    forecasts[other] = score(
                        other, replace(leader, log_likelihood=leader.log_likelihood + change), n_obs
                    )
        for other in sorted(forecasts, key=forecasts.__getitem__)[:_LEAST_CELLS]:
            self._enter(other, found)


def _summaries(mixtures: Sequence[tuple[Floats, bool]], log_noise_density: float, values: Floats) -> list[Sums]:
    rows, stop = read_only(values), np.zeros(1, dtype=np.int64)
    return [
        e_step.summarise(rows, np.array(components), is_diagonal, log_noise_density, stop)
        for components, is_diagonal in mixtures
    ]


def _added(first: list[Sums], second: list[Sums]) -> list[Sums]:
    return [(a[0] + b[0], a[1] + b[1], a[2] + b[2]) for a, b in zip(first, second, strict=True)]
