"""k-means past memory: the path runs on the sample, and its best partitions are scored on all rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bicpick.clustering.kmeans.board import Board
from bicpick.clustering.kmeans.climb import Summary, Trial, summarise
from bicpick.clustering.kmeans.moments import Floats
from bicpick.clustering.kmeans.rules import NearestSite
from bicpick.clustering.kmeans.search import Search
from bicpick.clustering.kmeans.shapes import n_params
from bicpick.partitioned.screening import SCREENED, shortlist

_MOST_LLOYD_PASSES = 30
_LEAST_GAIN = 1e-6  # Of the inertia, per pass.

Key = tuple[int, str]


class PartitionedSearch(Search):
    """Only the steps that touch all rows differ from those in memory."""

    def _walk(self, counts: Sequence[int]) -> None:
        n_sampled = len(self.data.values)
        on_sample = replace(self, board=Board(self.data.n_columns, math.log(n_sampled)))
        Search._walk(on_sample, counts)
        merits: dict[Key, list[tuple[float, float]]] = {}
        for _, entry in on_sample.board.cells():
            if self.is_textbook:
                merits[len(entry), entry.source] = [(-entry.inertias[1] / 2, len(entry))]
            elif not isinstance(entry.outcome, str):
                merit = entry.outcome, n_params(entry.code, len(entry), self.data.n_columns)
                merits.setdefault((len(entry), entry.source), []).append(merit)
        rules = {}
        for key, (rule, _) in on_sample.board.partitions.items():
            self.board.add_all(rule, key[1], dict.fromkeys(self.codes, SCREENED), (math.nan, math.nan))
            if isinstance(rule, NearestSite):
                rules[key] = rule
        chosen = shortlist(merits, n_sampled, self.data.n_obs) if merits else list(rules)[:1]
        self._score({key: rules[key] for key in chosen})

    def _polish(self, keys: Sequence[Key]) -> None:
        """Lloyd's iteration, one pass for all the partitions that still gain."""
        rules = {key: rule for key in keys if isinstance(rule := self.board.partitions[key][0], NearestSite)}
        last = dict.fromkeys(rules, math.inf)
        for _ in range(_MOST_LLOYD_PASSES):
            following = self._score(rules)
            inertias = {key: self.board.partitions[key][1][1] for key in following}
            rules = {key: rule for key, rule in following.items() if inertias[key] < last[key] * (1 - _LEAST_GAIN)}
            last = inertias
            if not rules:
                return

    def _score(self, rules: dict[Key, NearestSite]) -> dict[Key, NearestSite]:
        """Enter these partitions on the board, and return each with its sites moved to its means."""
        following = {}
        summaries = self._full_pass([Trial(rule, "") for rule in rules.values()])
        for (key, rule), summary in zip(rules.items(), summaries, strict=True):
            if summary.moments.sizes.min() > 0:
                outcomes, inertia = self._appraise(summary.moments)
                self.board.add_all(rule, key[1], outcomes, (inertia, summary.moments.scaled(rule.metric).inertia))
                following[key] = NearestSite(rule.metric, summary.moments.means * rule.metric)
        return following

    def _full_pass(self, trials: Sequence[Trial]) -> list[Summary]:
        return self.data.total(partial(_summaries, trials), _merged) if trials else []


def _summaries(trials: Sequence[Trial], values: Floats) -> list[Summary]:
    return [summarise(trial, values) for trial in trials]


def _merged(first: list[Summary], second: list[Summary]) -> list[Summary]:
    return list(map(Summary.merged, first, second))
