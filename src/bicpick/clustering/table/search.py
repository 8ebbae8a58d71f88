"""The search for a table's mixture: counts and families as for any mixture, in turn with the columns' treatment."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from bicpick.clustering.data import ClusterData
from bicpick.clustering.sample import Sample, is_vast
from bicpick.clustering.search import driver
from bicpick.clustering.search.grid import KEYS, Effort, Grid
from bicpick.clustering.search.plan import Plan, near
from bicpick.clustering.search.walk import Walk
from bicpick.clustering.table.candidates import TableCandidates
from bicpick.clustering.table.choosing import plain_assumptions, proposed
from bicpick.clustering.table.elbow import ElbowWalk, common_factors, likely_family, n_groups_apart
from bicpick.clustering.table.identification import is_identified
from bicpick.clustering.table.joining import Joining
from bicpick.clustering.table.moves import MembershipMoves
from bicpick.clustering.table.starts import FirstStarts
from bicpick.clustering.table.treatment import Treatment
from bicpick.clustering.table.variables import CONTINUOUS
from bicpick.core.notes import Note
from bicpick.runtime.forecast import Forecast
from bicpick.runtime.workers import Workers, random_stream

MOST_COMPONENTS = 200

_SAMPLE_ROWS, _ROWS_PER_COMPONENT = 1_500, 50
_REFERENCE_ROWS, _REFERENCE_CELLS = 50_000, 2_000_000
_SCOUTED_ROWS, _LEAST_SCOUTED_SIZE = 10_000, 5
_DEAR_WORK = 4e4  # Rows x fields.
_SHARP_ELBOW, _FEW_COLUMNS = 2.0, 10
_FEW_CLUSTERS = 8  # The walk from one component reaches these anyway.
_DENSE = 6
_FIRST_CEILING, _CEILING_GROWTH = 12, 1.7
_COMPONENTS_PER_CLUSTER = 3  # Beyond this, more components only trace the shapes of the same clusters.
_MOST_PROPOSALS = 3
_RANDOM_STARTS = 10
_ADVICE = "To shorten it, name fewer counts (--components 1-9, or n_components) or columns."


class TableSearch:
    """`asked` are the counts that may win, if the user named them. `ceiling` is the largest that may.

    `reference` are the rows, all unless they are many, on which treatments take their scales and dips are measured.
    """

    def __init__(self, data: ClusterData, asked: list[int] | None, join: bool, seed: int, workers: Workers) -> None:
        self.data, self.asked, self.seed, self.workers = data, asked, seed, workers
        size = max(min(_REFERENCE_ROWS, _REFERENCE_CELLS // data.sample.values.shape[1]), _SAMPLE_ROWS)
        self.reference = driver.first_sample(data, size, seed)
        self.candidates = TableCandidates(data, self.reference)
        self.is_classes = self.candidates.columns.is_all_categorical
        self.joins = join and not self.is_classes
        self.most_possible = min(len(data.sample), MOST_COMPONENTS)
        self.ceiling = asked[-1] if asked else min(_FIRST_CEILING, self.most_possible)
        fields = self.candidates.columns.fields
        self._is_vast = is_vast(len(data.sample), int(np.sum(self.candidates.columns.types == CONTINUOUS)))
        self._forecast = Forecast(_ADVICE)
        self._least = 1  # Of the counts above 1 that may win.
        self.is_identified = cache(partial(is_identified, [field.n_levels for field in fields]))

    def run(self) -> driver.Outcome:
        data, candidates = self.data, self.candidates
        scouted = self.reference.drawn(_SCOUTED_ROWS, random_stream(self.seed, KEYS.scouting))
        unskewed = proposed(candidates.columns, scouted, scouted.frequencies[None])
        for assumptions in dict.fromkeys([plain_assumptions(candidates.columns), unskewed]):
            candidates.add(assumptions, self.workers)
        self._starts, many = self._scout(candidates.treatments[unskewed], scouted)
        self._also = self.asked or many
        self.ceiling = max([self.ceiling, *self._also])
        self._elbow = many[0] if many and self._is_vast else None
        rows_each = _ROWS_PER_COMPONENT
        if self._elbow:  # BIC gives a component factors of its own only if its rows are many for the columns.
            self.ceiling = min(max(self.ceiling, _COMPONENTS_PER_CLUSTER * self._elbow), self.most_possible)
            rows_each = max(rows_each, data.n_columns // 2)
        self._size = max([_SAMPLE_ROWS, *(rows_each * count for count in self._also)])

        grid = Grid(self._plan(), driver.first_sample(data, self._size, self.seed), KEYS.first, self.workers)
        if self._elbow:
            self._set_out(grid, self._elbow, candidates.treatments[unskewed])
        is_dear = grid.sample.values.size > _DEAR_WORK and not self.is_classes
        self._effort = Effort(breadth=2 - is_dear, visits=1, carelessness=1e-4 * is_dear)
        self._explore(grid, self._effort)
        for _ in range(_MOST_PROPOSALS):
            if not self._try_another_treatment(grid):
                break
        self._drop_beaten_treatments(grid)
        self._explore(grid, self._effort._replace(leader_breadth=3 - is_dear, quiet_rounds=1))
        if self.is_classes:  # Each count is a row of a paper's table.
            grid.explore(Effort(breadth=6, visits=2), grid.scores())
        return driver.finished(grid, data, searches_on=not self._elbow)

    def notes(self) -> Iterator[Note]:
        if self._least > 2:
            message = (
                f"k-means finds {self._least} groups that lie far apart, so the search set out from there. "
                f"Of the counts below {self._least}, only 1 was tried; n_components or --components fits others."
            )
            yield Note("groups_apart", message)

    def _set_out(self, grid: Grid, count: int, treatment: Treatment) -> None:
        """Fit one component and `count` from k-means' partitions, each in the family that its partition suggests."""
        mixtures, sample = self.candidates.mixtures, grid.sample
        starts = {each: start for each, (start, *_) in self._starts(sample, [1, count]).items()}
        if not starts[count].weights(sample).any(axis=1).all():
            return
        families = {each: likely_family(mixtures, treatment, sample, starts[each].weights(sample)) for each in starts}
        grid.adopt(grid.plan, {(each, families[each]): starts[each] for each in starts})
        grid.adopt(grid.plan, {(count, common_factors(mixtures, treatment, count)): starts[count]})
        if (leader := grid.leader()) and leader[0] == count:
            self._least = n_groups_apart(treatment.view(sample).embedded, starts[count].weights(sample))
            grid.adopt(self._plan(), {})

    def _scout(self, treatment: Treatment, rows: Sample) -> tuple[FirstStarts, list[int]]:
        """The first starts, and any large count at which k-means has an elbow: from afar, many clusters look like none.

        Powers and standardising can blur many small clusters, so a long table is tried in its own units too.
        """
        columns, is_open = self.candidates.columns, not (self.asked or self.is_classes)
        top = min(round(1.3 * math.sqrt(len(rows))) if is_open else self.ceiling, len(rows))
        most = min(len(rows) // _LEAST_SCOUTED_SIZE, MOST_COMPONENTS) if is_open else top
        n_random = _RANDOM_STARTS * all(field.n_levels for field in columns.fields)
        views: list[Callable[[Sample], Sample]] = [
            lambda sample: treatment.view(sample).embedded_like(treatment.view(rows))
        ]
        if is_open and len(rows) > 2 * _SAMPLE_ROWS and len(treatment.measured) == len(columns.fields) <= _FEW_COLUMNS:
            centre, unit = np.nanmean(rows.values, axis=0), columns.scales.max()
            views.append(lambda sample: Sample(np.nan_to_num(sample.values - centre) / unit, sample.frequencies))
        found = [FirstStarts(view, rows, top, most, n_random, self.seed, self.workers) for view in views]
        least = 3 if self._is_vast else _FEW_CLUSTERS + 1
        sharpness, count = (sharpest := max(found, key=lambda each: each.elbow(least))).elbow(least)
        return (sharpest, [count]) if is_open and sharpness > _SHARP_ELBOW else (found[0], [])

    def _plan(self) -> Plan:
        candidates = self.candidates
        counts = self.asked or [1, *range(max(self._least, 2), self.ceiling + 1)]
        counts = [count for count in counts if not self.is_classes or self.is_identified(count)] or [1]
        dense = min(counts[-1], _FIRST_CEILING) if self.asked else _DENSE
        walk = Walk(counts, [count for count in self._also if count in counts], dense, overshoot=bool(self.asked))
        counts_to_fit = ElbowWalk(self._elbow, self._least, walk) if self._elbow else walk
        mixtures, newest = dict(candidates.mixtures), len(candidates.treatments) - 1
        return replace(
            Plan(mixtures, list(mixtures), set(counts), counts_to_fit, self._starts, MembershipMoves(), self._size),
            seed=self.seed,
            fits_every_cell=False,
            first_codes=[candidates.counterpart(family, newest) for family in ("EEE", "EEI")],
            relatives=candidates.relatives,
            converges_each_count=self.is_classes or self.data.sample.values.size <= _DEAR_WORK,
            forecast=self._forecast,
        )

    def _explore(self, grid: Grid, effort: Effort) -> None:
        """Raise the ceiling while more components may still be more clusters."""
        grid.explore(effort)
        while not self.asked and (top := max(grid.solutions)) < self.most_possible and (leader := grid.leader()):
            further = min(round(top * _CEILING_GROWTH), self.most_possible)
            if leader[0] + 2 < self.ceiling or further <= self.ceiling:
                if not _is_catching_up(grid, top) or further in self._also:
                    return
                self._also = [*self._also, further]
            elif self.joins and _COMPONENTS_PER_CLUSTER * self._n_clusters(grid, *leader) < leader[0]:
                return
            self.ceiling = max(self.ceiling, further)
            grid.adopt(self._plan(), {})
            grid.explore(effort)

    def _n_clusters(self, grid: Grid, count: int, key: str) -> int:
        product, parameters = self.candidates.mixtures[key].component, grid.solutions[count][key].parameters
        return int(Joining(product, parameters, grid.sample).clusters().max()) + 1

    def _try_another_treatment(self, grid: Grid) -> bool:
        """One that suits either of the two best counts above 1. True if it then leads at that count."""
        candidates, sample = self.candidates, grid.sample
        leaders = {count: key for count, key in reversed(grid.scores()) if count > 1}
        for count in list(dict.fromkeys(count for count, _ in grid.scores() if count > 1))[:2]:
            key = leaders[count]
            start = candidates.mixtures[key].as_start(grid.solutions[count][key].parameters, sample)
            if (
                assumptions := proposed(candidates.columns, sample, start.weights(sample))
            ) not in candidates.treatments:
                break
        else:
            return False
        candidates.add(assumptions, self.workers)
        treatment, new_key = (
            candidates.treatments[assumptions],
            candidates.counterpart(key, len(candidates.treatments) - 1),
        )
        news = grid.adopt(self._plan(), {(count, new_key): start})
        if candidates.mixtures[grid.contenders(count)[0]].component.treatment is not treatment:
            return False
        self._drop_beaten_treatments(grid)
        grid.explore(self._effort._replace(breadth=1), news)
        return True

    def _drop_beaten_treatments(self, grid: Grid) -> None:
        scores = grid.scores()
        cutoff = min(scores.values(), default=0) + near(grid.sample.n_obs)
        close = [key for (_, key), score in scores.items() if score < cutoff]
        self.candidates.keep({self.candidates.mixtures[key].component.treatment for key in close})


def _is_catching_up(grid: Grid, top: int) -> bool:
    """Whether a family that is behind at the largest count gains fast enough to lead at three times that.

    A few components with covariances of their own can hide many that share one.
    """
    scores, below = grid.scores(), max(grid.solutions.keys() - {top}, default=0)
    return any(
        score - 2 * top * (scores[below, key] - score) / (top - below) < min(scores.values())
        for (count, key), score in scores.items()
        if count == top and (below, key) in scores and key != next(iter(scores))[1]
    )
