"""The order of the steps: walk the range, widen it if need be, and look closer at the leaders."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.counts import MOST_CLUSTERS
from bicpick.clustering.data import ClusterData
from bicpick.clustering.kmeans.adoption import adopt, explore, explore_rare, finer_rules
from bicpick.clustering.kmeans.board import Board
from bicpick.clustering.kmeans.climb import Candidate, Summary, Trial, summarise
from bicpick.clustering.kmeans.contenders import Contest
from bicpick.clustering.kmeans.doubts import doubts_of
from bicpick.clustering.kmeans.moments import MOST_FULL_COLUMNS, Moments
from bicpick.clustering.kmeans.path import plain_metric, polished, walk
from bicpick.clustering.kmeans.rules import NearestSite
from bicpick.clustering.kmeans.shapes import CODES, TAILS, log_likelihoods
from bicpick.clustering.kmeans.tails import Unsettled, add_named_tails, add_tails, settle_tails, suggests_tails
from bicpick.clustering.kmeans.textbook import STANDARDIZED, checked_sigma
from bicpick.clustering.kmeans.tiles import Tiles, tiled
from bicpick.clustering.kmeans.unusual import Regions, Unusual
from bicpick.core.comparison import DECISIVE
from bicpick.core.criteria import Criterion
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted
from bicpick.data.screening import n_distinct_rows
from bicpick.runtime import progress
from bicpick.runtime.workers import Workers, random_stream

Places = slice | NDArray[np.intp]

DEFAULT_MOST_CLUSTERS = 300
_UNLIKE_SPREADS = 2.0  # The ratio of standard deviations from which the standardised data are clustered too.


@dataclass
class Search:
    """`views` are the rows under each metric that k-means runs in. `chooses_tails` if the user named no families."""

    data: ClusterData
    codes: list[str]
    chooses_tails: bool
    is_textbook: bool
    views: dict[str, Tiles]
    board: Board
    n_distinct: int
    seed: int
    workers: Workers

    @classmethod
    def of(
        cls, data: ClusterData, named: list[str] | None, criterion: Criterion, sigma: Any, seed: int, workers: Workers
    ) -> "Search":
        scales, is_textbook = data.columns.scales, criterion is STANDARDIZED
        n_offered = 1 if is_textbook else 2 if data.n_columns == 1 else 4 if data.n_columns > MOST_FULL_COLUMNS else 6
        codes = named or list(CODES[:n_offered])
        metrics = (
            {"standardized": 1 / checked_sigma(sigma, data.columns)} if is_textbook else {"raw": plain_metric(scales)}
        )
        if codes != ["EII"] and scales.max() > _UNLIKE_SPREADS * scales.min():
            metrics["standardized"] = 1 / scales
        with progress.stage("Arranging the rows"):
            views = dict(zip(metrics, workers.map(partial(tiled, data.values), metrics.values()), strict=True))
        price = math.log(data.n_obs) if is_textbook else min(criterion.score(Fit(0, 1, data.n_obs)), 100)
        n_distinct = n_distinct_rows(data.values, MOST_CLUSTERS + 1)
        chooses_tails = named is None and not is_textbook
        return cls(
            data, codes, chooses_tails, is_textbook, views, Board(data.n_columns, price), n_distinct, seed, workers
        )

    @property
    def most_possible(self) -> int:
        return min(self.n_distinct, max(1, self.data.n_obs // 2))

    @property
    def _light(self) -> list[str]:
        return [code for code in self.codes if not code.endswith(TAILS)]

    @property
    def _heavy(self) -> list[str]:
        return [code.removesuffix(TAILS) for code in self.codes if code.endswith(TAILS)]

    def run(self, asked: list[int] | None, refine: bool) -> tuple[list[int], list[Note]]:
        """Fill the board. Returns the counts that were tried."""
        wanted = min(math.ceil(math.sqrt(self.data.n_obs)), DEFAULT_MOST_CLUSTERS)
        counts = asked or list(range(1, min(wanted, self.most_possible) + 1))
        ceiling = counts[-1] if asked else min(self.most_possible, MOST_CLUSTERS)
        self._walk(counts)
        while True:
            if counts[-1] == ceiling or not self._still_improving(counts[-1]):
                notes = [] if self.is_textbook else self._look_closer(counts, refine)
                if counts[-1] == ceiling or self._curve()[0] < counts[-1]:
                    break
            more = range(counts[-1] + 1, min(2 * counts[-1], ceiling) + 1)
            counts += more
            self._walk(more)
        if self.is_textbook and self._curve()[0]:
            self._polish([(self._curve()[0], "standardized")])
        self.views.clear()
        return counts, [*self._range_notes(max(counts[-1], 0 if asked else wanted)), *notes]

    def _walk(self, counts: Sequence[int]) -> None:
        fillable = [count for count in counts if count <= self.n_distinct]
        for source, tiles in self.views.items():
            for stop in walk(tiles, fillable, self._appraise, self.seed, self.workers).values():
                outcomes, inertia = stop.appraisal
                self.board.add_all(NearestSite(tiles.metric, stop.sites), source, outcomes, (inertia, stop.inertia))

    def _appraise(self, moments: Moments) -> tuple[dict[str, float | str], float]:
        unscored = {code + TAILS: "not scored" for code in self._heavy}
        return {**log_likelihoods(self._light, moments, self.data.columns.rounding), **unscored}, moments.inertia

    def _curve(self) -> list[int]:
        """The counts from best to worst."""
        if self.is_textbook:
            scores = {
                len(e): e.inertias[1] + len(e) * self.board.price for _, e in self.board.cells() if e.inertias[1] >= 0
            }
            return sorted(scores, key=scores.__getitem__) or [0]
        return [len(standing.entry) for standing in self.board.leaders()] or [0]

    def _still_improving(self, top: int) -> bool:
        """The criterion need not fall steadily towards a large count, so the range's upper half is heard too."""
        upper_half = [count for count in self._curve() if count > top / 2]
        return self._curve()[0] >= 0.9 * top or (top >= 10 and bool(upper_half) and upper_half[0] >= 0.95 * top)

    def _look_closer(self, counts: list[int], refine: bool) -> list[Note]:
        data, board = self.data, self.board
        with progress.stage("Examining the best counts"):
            self._polish_leaders()
            sampled = self._sampled_rows()
            contest = Contest(
                board, data.values[sampled], self._full_pass, data.n_obs, data.columns.rounding, self.workers
            )
            add_named_tails(contest, self._heavy)
            has_tails, unsettled = add_tails(contest, self._light) if self.chooses_tails else (False, {})
            refines = refine and self.codes != ["EII"]
            found, heavy = self._explore(contest, counts, has_tails, unsettled) if refines else ([], [])
            settle_tails(contest, self._light, unsettled, found)
            notes = self._adopt(contest, sampled, counts, found, heavy) if refines else []
            return [*notes, *doubts_of(contest, data.columns)]

    def _explore(
        self, contest: Contest, counts: list[int], has_tails: bool, unsettled: Unsettled
    ) -> tuple[list[Candidate], list[str]]:
        """The refined partitions of the sample, and the families that were tried with tails."""
        light, heavy = self._light, self._heavy
        found = explore(contest, light, counts, tails=False)
        if has_tails or (self.chooses_tails and suggests_tails(contest, light, found)):
            heavy = light
        starts = found[:1] + sorted(unsettled.values(), key=lambda candidate: candidate.cost)[:1]
        return found + explore(contest, heavy, counts, tails=True, also=starts), heavy

    def _adopt(
        self, contest: Contest, sampled: Places, counts: list[int], found: list[Candidate], heavy: list[str]
    ) -> list[Note]:
        light = self._light
        rare = []
        if len(contest.sample) < len(self.data.values) and self.board.leaders():
            unusual = self._unusual_rows(contest, sampled)
            rare += explore_rare(contest, unusual, found, light, counts, tails=False)
            heavy = light if self.chooses_tails else heavy  # Outliers that the sample missed can call for tails.
            rare += explore_rare(contest, unusual, found, heavy, counts, tails=True)
        return adopt(contest, found, rare, light, heavy, counts)

    def _polish_leaders(self) -> None:
        """The path stops short of convergence. Finish the partitions for which that could matter."""
        done: set[tuple[int, str]] = set()
        margin = DECISIVE + 2e-4 * self.data.n_obs * self.data.n_columns
        while leaders := self.board.leaders()[:3]:
            close = {(len(entry), entry.source) for cost, entry in leaders if cost < leaders[0].cost + margin}
            if not (due := sorted(key for key in close - done if key[1] in self.views)):
                return
            self._polish(due)
            done.update(due)

    def _polish(self, keys: Sequence[tuple[int, str]]) -> None:
        for count, source in keys:
            tiles, (rule, _) = self.views[source], self.board.partitions[count, source]
            assert isinstance(rule, NearestSite)
            partition = polished(tiles, rule.sites, self.workers.stop)
            if len(partition) == count:
                moments = partition.moments.scaled(1 / tiles.metric)
                outcomes, inertia = self._appraise(moments)
                rule = NearestSite(tiles.metric, partition.sites)
                self.board.add_all(rule, source, outcomes, (inertia, partition.moments.inertia), moments)

    def _sampled_rows(self) -> Places:
        n_rows, n_clusters = len(self.data.uniform), max(self._curve()[0], 1)
        size = max(min(10_000, 1_000_000 // (n_clusters * self.data.n_columns)), 4_000, 60 * n_clusters)
        if n_rows <= 1.5 * size:
            return slice(n_rows)
        return np.sort(random_stream(self.seed).choice(n_rows, size, replace=False))

    def _unusual_rows(self, contest: Contest, sampled: Places) -> Unusual:
        rule, values = finer_rules(contest)[-1], self.data.values
        assert isinstance(rule, NearestSite)
        regions, keys = Regions.around(rule, contest.sample), random_stream(self.seed, 1).random(len(values))
        keys[sampled] = np.inf
        return self.workers.summarise(
            lambda rows: regions.unusual(values[rows], keys[rows]), Unusual.merged, len(values)
        )

    def _full_pass(self, trials: Sequence[Trial]) -> list[Summary]:
        values = self.data.values

        def summary_of(trial: Trial, rows: slice) -> Summary:
            return summarise(trial, values[rows])

        return [self.workers.summarise(partial(summary_of, trial), Summary.merged, len(values)) for trial in trials]

    def _range_notes(self, wanted: int) -> Iterator[Note]:
        if self.n_distinct <= min(wanted, self.data.n_obs - 1):
            message = (
                f"The data have only {counted(self.n_distinct, 'distinct row')}, so there can be no more clusters "
                "than that, and the answer rests on how finely the values were recorded."
            )
            yield Note("few_distinct_rows", message, doubt=True)
        if self.chooses_tails and self.data.n_columns > MOST_FULL_COLUMNS:
            yield Note("families_dropped", f"EEE and VVV are not tried beyond {MOST_FULL_COLUMNS} columns.")
