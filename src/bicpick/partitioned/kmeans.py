"""k-means past memory: the path runs on the sample, and its best partitions are scored on all rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from bicpick.clustering.kmeans import lloyd
from bicpick.clustering.kmeans.board import Board, Entry
from bicpick.clustering.kmeans.climb import Climber, Summary, Trial, one_block, summarise
from bicpick.clustering.kmeans.contenders import Contest
from bicpick.clustering.kmeans.moments import Floats, Moments
from bicpick.clustering.kmeans.rules import NearestSite
from bicpick.clustering.kmeans.search import Search
from bicpick.clustering.kmeans.shapes import CODES, n_params
from bicpick.clustering.kmeans.tails import add_named_tails
from bicpick.clustering.kmeans.tiles import tiled
from bicpick.clustering.kmeans.unusual import unexplained
from bicpick.core.notes import Note
from bicpick.partitioned.cluster_data import PartitionedData
from bicpick.partitioned.screening import SCREENED, Key, beside, ranked, shortlist

_LEAST_PARTITIONS, _WITH_UNUSUAL_ROWS = 2, 2
_FIRST_LLOYD_PASSES, _MOST_LLOYD_PASSES = 1, 30
_TOLERANCE, _ROWS_AT_TOLERANCE = 1e-6, 2e7  # Fewer rows make passes cheap, and can afford to converge further.


@dataclass
class PartitionedSearch(Search):
    """Only the steps that touch all rows differ from those in memory. `scored` has moments over all rows."""

    scored: dict[Key, Entry] = field(default_factory=dict)
    on_sample: Search | None = None
    passes_left: int = _MOST_LLOYD_PASSES

    def _look_closer(self, counts: list[int], refine: bool) -> list[Note]:
        """Lloyd's iteration is finished last, because refinement may have made that needless."""
        self.passes_left = _MOST_LLOYD_PASSES
        if not refine or self._heavy:  # Named tails are fitted to the partitions as they stand, once.
            return super()._look_closer(counts, refine)
        self.passes_left = _FIRST_LLOYD_PASSES
        notes = super()._look_closer(counts, refine)
        self.passes_left = _MOST_LLOYD_PASSES
        self._polish_leaders()
        return notes

    def _walk(self, counts: Sequence[int]) -> None:
        data = self.data
        self.on_sample = self.on_sample or self._on(data.uniform)
        keys, rules = self._screen(self.on_sample, counts)
        for (_, source), rule in rules.items():
            self.board.add_all(rule, source, dict.fromkeys(self.codes, SCREENED), (math.nan, math.nan))
        chosen = shortlist(keys, data.n_obs, data.n_columns, _LEAST_PARTITIONS)
        due = [(key, rules[key]) for key in dict.fromkeys(chosen + _neighbours(keys[:1], rules))]
        if data.n_unusual and keys and self._leaves_rows_unexplained(rules[keys[0]]):
            keys, enriched = self._screen(self._on(data.values), counts)
            due += [(key, enriched[key]) for key in keys[:_WITH_UNUSUAL_ROWS]]
        due += [(key, rule) for key, rule in rules.items() if key[0] == 1]
        while due:  # No count wins unless those beside it were scored too.
            self._score(due, only_if_better=True)
            rules = {key: rule for key, rule in rules.items() if key not in dict(due)}
            leader = min(self.scored, key=lambda key: self._cost(self.scored[key]), default=None)
            wanted = _neighbours([leader] if leader else [], self.board.partitions)
            due = [(key, rules[key]) for key in wanted if key in rules]

    def _leaves_rows_unexplained(self, rule: NearestSite) -> bool:
        data, uniform = self.data, self.data.uniform
        climber = Climber(one_block(uniform), CODES, data.columns.rounding, math.log(len(uniform)))
        fitted = climber.gaussians(rule)
        return fitted is None or bool(unexplained(data.values[len(uniform) :], fitted, len(uniform), data.n_obs).any())

    def _on(self, rows: Floats) -> Search:
        views = {source: tiled(rows, tiles.metric) for source, tiles in self.views.items()}
        board = Board(self.data.n_columns, math.log(len(rows)))
        return Search(
            self.data,
            self.codes,
            self.chooses_tails,
            self.is_textbook,
            views,
            board,
            self.n_distinct,
            self.seed,
            self.workers,
        )

    def _screen(self, on_sample: Search, counts: Sequence[int]) -> tuple[list[Key], dict[Key, NearestSite]]:
        """The partitions of a sample into these counts, and their keys from best to worst."""
        on_sample._walk(counts)
        rows, rounding = next(iter(on_sample.views.values())).values, self.data.columns.rounding
        add_named_tails(Contest(on_sample.board, rows, one_block(rows), len(rows), rounding, self.workers), self._heavy)
        partitions = on_sample.board.partitions.items()
        rules = {key: rule for key, (rule, _) in partitions if key[0] in counts and isinstance(rule, NearestSite)}
        merits: dict[Key, list[tuple[float, float]]] = {}
        for _, entry in on_sample.board.cells():
            if self.is_textbook:
                merits[len(entry), entry.source] = [(-entry.inertias[1] / 2, len(entry))]
            elif not isinstance(entry.outcome, str):
                merit = entry.outcome, n_params(entry.code, len(entry), self.data.n_columns)
                merits.setdefault((len(entry), entry.source), []).append(merit)
        keys = [key for key in ranked(merits, len(self.data.uniform), self.data.n_obs) if key in rules]
        return keys or list(rules), rules

    def _still_improving(self, top: int) -> bool:
        return super()._still_improving(top) or (self.on_sample is not None and self.on_sample._still_improving(top))

    def _polish(self, keys: Sequence[Key]) -> None:
        """Lloyd's iteration, one pass for all the partitions whose sites still move."""
        states = {}
        for key in keys:
            rule = self.scored[key].rule
            assert isinstance(rule, NearestSite)
            states[key] = rule.metric, lloyd.state_for(0, *rule.sites.shape)
            states[key][1].sites[:] = rule.sites
        while self.passes_left and (due := self._moved(states)):
            self.passes_left -= 1
            states = {key: states[key] for key in self._score(due, only_if_better=False)}

    def _moved(self, states: dict[Key, tuple[Floats, lloyd.State]]) -> list[tuple[Key, NearestSite]]:
        due, tolerance = [], _TOLERANCE * min(1, self.data.n_obs / _ROWS_AT_TOLERANCE)
        for key, (metric, state) in states.items():
            moments = self.scored[key].moments
            assert moments is not None
            state.sizes[:], state.sums[:] = moments.sizes, moments.sizes[:, None] * moments.means * metric
            lloyd.set_tolerance(state, moments.scaled(metric), tolerance)
            if key[0] > 1 and lloyd.follow_means(state, key[0], self.passes_left):
                due.append((key, NearestSite(metric, state.sites.copy())))
        return due

    def _score(self, due: Sequence[tuple[Key, NearestSite]], *, only_if_better: bool) -> list[Key]:
        """One pass. Enters these partitions on the board, and returns the keys of those that got there."""
        assert isinstance(self.data, PartitionedData)
        entered, summaries = [], iter(self._full_pass([Trial(rule, "") for _, rule in due if len(rule) > 1]))
        for key, rule in due:
            moments = next(summaries).moments if len(rule) > 1 else self.data.whole
            if moments is not None and moments.sizes.min() > 0 and self._enter(key, rule, moments, only_if_better):
                entered.append(key)
        return entered

    def _enter(self, key: Key, rule: NearestSite, moments: Moments, only_if_better: bool) -> bool:
        outcomes, inertia = self._appraise(moments)
        inertias = inertia, moments.scaled(rule.metric).inertia
        entries = [Entry(rule, key[1], code, outcome, inertias, moments=moments) for code, outcome in outcomes.items()]
        best = min(entries, key=self._cost)
        if only_if_better and key in self.scored and self._cost(self.scored[key]) <= self._cost(best):
            return False
        self.scored[key] = best
        self.board.add_all(rule, key[1], outcomes, inertias, moments)
        return True

    def _cost(self, entry: Entry) -> float:
        return entry.inertias[1] + len(entry) * self.board.price if self.is_textbook else self.board.cost(entry)

    def _full_pass(self, trials: Sequence[Trial]) -> list[Summary]:
        return self.data.total(partial(_summaries, trials), _merged) if trials else []


def _neighbours(keys: Sequence[Key], among: Iterable[Key]) -> list[Key]:
    return [
        (other, source)
        for count, source in keys
        for other in beside(count, (other for other, own in among if own == source))
    ]


def _summaries(trials: Sequence[Trial], values: Floats) -> list[Summary]:
    return [summarise(trial, values) for trial in trials]


def _merged(first: list[Summary], second: list[Summary]) -> list[Summary]:
    return list(map(Summary.merged, first, second))
