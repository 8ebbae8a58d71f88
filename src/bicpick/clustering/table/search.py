"""The search for a table's mixture: counts and families as for any mixture, in turn with the columns' treatment."""

import math
from dataclasses import replace
from functools import cache, partial

from bicpick.clustering.data import ClusterData
from bicpick.clustering.search import driver
from bicpick.clustering.search.grid import KEYS, Effort, Grid
from bicpick.clustering.search.plan import Plan
from bicpick.clustering.search.walk import Walk
from bicpick.clustering.table.candidates import Candidates
from bicpick.clustering.table.choosing import plain_assumptions, proposed
from bicpick.clustering.table.identification import is_identified
from bicpick.clustering.table.joining import Joining
from bicpick.clustering.table.moves import MembershipMoves
from bicpick.clustering.table.starts import FirstStarts
from bicpick.runtime.workers import Workers, random_stream

MOST_COMPONENTS = 200

_SAMPLE_ROWS, _ROWS_PER_COMPONENT = 1_500, 50
_REFERENCE_ROWS, _REFERENCE_CELLS = 50_000, 2_000_000
_SCOUTED_ROWS = 10_000
_DENSE = 6
_FIRST_CEILING, _CEILING_GROWTH = 12, 1.7
_COMPONENTS_PER_CLUSTER = 3  # Beyond this, more components only trace the shapes of the same clusters.
_MOST_PROPOSALS = 3
_RANDOM_STARTS = 10
_MOST_CONVERGED_ROWS = 5_000


class TableSearch:
    """`asked` are the counts that may win, if the user named them. `ceiling` is the largest that may.

    `reference` are the rows, all unless they are many, on which treatments take their scales and dips are measured.
    """

    def __init__(self, data: ClusterData, asked: list[int] | None, join: bool, seed: int, workers: Workers) -> None:
        self.data, self.asked, self.seed, self.workers = data, asked, seed, workers
        size = max(min(_REFERENCE_ROWS, _REFERENCE_CELLS // data.sample.values.shape[1]), _SAMPLE_ROWS)
        self.reference = driver.first_sample(data, size, seed)
        self.candidates = Candidates(data, self.reference)
        self.is_classes = self.candidates.columns.is_all_categorical
        self.joins = join and not self.is_classes
        self.most_possible = min(len(data.sample), MOST_COMPONENTS)
        self.ceiling = asked[-1] if asked else min(_FIRST_CEILING, self.most_possible)
        fields = self.candidates.columns.fields
        self.is_identified = cache(partial(is_identified, [field.n_levels for field in fields]))

    def run(self) -> driver.Outcome:
        data, candidates, scouted = self.data, self.candidates, self.reference
        scouted = (
            scouted if len(scouted) <= 2 * _SAMPLE_ROWS else scouted.drawn(_SCOUTED_ROWS, random_stream(self.seed, 9))
        )
        unskewed = proposed(candidates.columns, scouted, scouted.frequencies[None])
        for assumptions in dict.fromkeys([plain_assumptions(candidates.columns), unskewed]):
            candidates.add(assumptions, self.workers)
        top = self.ceiling if self.asked or self.is_classes else round(1.3 * math.sqrt(len(scouted)))
        n_random = _RANDOM_STARTS * (not any(field.n_levels == 0 for field in candidates.columns.fields))
        treatment = candidates.treatments[unskewed]
        self._starts = FirstStarts(treatment, scouted, min(top, len(scouted)), n_random, self.seed, self.workers)
        self._also = self.asked or list(filter(None, [None if self.is_classes else self._starts.elbow()]))
        self.ceiling = max([self.ceiling, *self._also])
        self._size = max([_SAMPLE_ROWS, *(_ROWS_PER_COMPONENT * count for count in self._also)])

        grid = Grid(self._plan(), driver.first_sample(data, self._size, self.seed), KEYS.first, self.workers)
        self._explore(grid, Effort(breadth=2, visits=1))
        for _ in range(_MOST_PROPOSALS):
            if not self._try_another_treatment(grid):
                break
        self._explore(grid, Effort(breadth=2, visits=1, leader_breadth=3, quiet_rounds=1))
        if self.is_classes:  # Each count is a row of a paper's table.
            grid.explore(Effort(breadth=6, visits=2), grid.scores())
        self.plan = grid.plan
        return driver.finished(grid, data)

    def _plan(self) -> Plan:
        candidates = self.candidates
        counts = self.asked or range(1, self.ceiling + 1)
        counts = [count for count in counts if not self.is_classes or self.is_identified(count)] or [1]
        dense = min(counts[-1], _FIRST_CEILING) if self.asked else _DENSE
        walk = Walk(counts, [count for count in self._also if count in counts], dense, overshoot=bool(self.asked))
        mixtures, newest = dict(candidates.mixtures), len(candidates.treatments) - 1
        return replace(
            Plan(mixtures, list(mixtures), set(counts), walk, self._starts, MembershipMoves(), self._size),
            seed=self.seed,
            fits_every_cell=False,
            first_codes=[candidates.counterpart(family, newest) for family in ("EEE", "EEI")],
            relatives=candidates.relatives,
            converges_each_count=self.is_classes or len(self.data.sample) <= _MOST_CONVERGED_ROWS,
        )

    def _explore(self, grid: Grid, effort: Effort) -> None:
        """Raise the ceiling while the leader is near it, and more components may still be more clusters."""
        grid.explore(effort)
        while not self.asked and self.ceiling < self.most_possible and (leader := grid.leader()):
            count, key = leader
            if count + 2 < self.ceiling or (
                self.joins and _COMPONENTS_PER_CLUSTER * self._n_clusters(grid, count, key) < count
            ):
                return
            self.ceiling = min(round(self.ceiling * _CEILING_GROWTH), self.most_possible)
            grid.adopt(self._plan(), {})
            grid.explore(effort)

    def _n_clusters(self, grid: Grid, count: int, key: str) -> int:
        product, parameters = self.candidates.mixtures[key].component, grid.solutions[count][key].parameters
        return int(Joining(product, parameters, grid.sample).clusters().max()) + 1

    def _try_another_treatment(self, grid: Grid) -> bool:
        """The one that suits the best fit with several components. True if it does better than that fit."""
        candidates, sample = self.candidates, grid.sample
        if (cell := next((cell for cell in grid.scores() if cell[0] > 1), None)) is None:
            return False
        count, key = cell
        start = candidates.mixtures[key].as_start(grid.solutions[count][key].parameters, sample)
        if (assumptions := proposed(candidates.columns, sample, start.weights(sample))) in candidates.treatments:
            return False
        candidates.add(assumptions, self.workers)
        treatment, new_key = (
            candidates.treatments[assumptions],
            candidates.counterpart(key, len(candidates.treatments) - 1),
        )
        news = grid.adopt(self._plan(), {(count, new_key): start})
        if candidates.mixtures[grid.contenders(count)[0]].component.treatment is not treatment:
            return False
        grid.explore(Effort(breadth=1, visits=1), news)
        return True
