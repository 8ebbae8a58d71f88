"""A local search on the criterion itself, for clusters that nearest-centre boundaries cut wrongly.

k-means halves a large cluster before it finds a small one, cuts across long ones, and spends
centres on outliers. From its best partitions, this search merges, splits and reassigns rows under
the covariance families. It runs on a sample; what it finds is then scored on all rows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bicpick.clustering.kmeans.climb import (
    FIRST_DF,
    LEAST_TAILED_SIZE,
    MOST_DF,
    Candidate,
    Climber,
    Summary,
    Trial,
    row_weights,
    summarise,
)
from bicpick.clustering.kmeans.gaps import has_flat_cut
from bicpick.clustering.kmeans.moments import Floats, Moments, moments_of, rows_by_cluster
from bicpick.clustering.kmeans.moves import best_split, joined, merges
from bicpick.clustering.kmeans.rules import Rule

_MOST_PASSES = 25
_PATIENCE = 2  # Moves in one direction that may fail in a row: three clusters in line gain nothing by one split.
_MOST_WORK = 4e9  # Multiplications, so that the search ends in seconds and at the same point everywhere.
_WORK_PER_PASS = 2e6
_OUTLIER_WEIGHT = 0.1


class Refinement:
    """The best candidate met for each count in `counts`, among Gaussians or among Student t's."""

    def __init__(
        self,
        sample: Floats,
        codes: Sequence[str],
        rounding: Floats,
        price: float,
        counts: Sequence[int],
        *,
        tails: bool,
    ) -> None:
        self._sample, self._counts, self._has_tails = sample, counts, tails
        self._climber = Climber(self._run_pass, codes, rounding, price)
        self._work = 0.0
        self._found: dict[int, Candidate] = {}
        self._climbed: dict[tuple[float, ...], Candidate | None] = {}
        self._swept: list[Candidate] = []
        self._flat: list[Candidate] = []  # These cut where there is no gap.

    def search(self, contenders: Sequence[Rule], finer: Sequence[Rule]) -> None:
        """Start from the `contenders` as they are, and from the `finer` partitions merged back."""
        for rule in contenders:
            self._try(self._first_moments(rule))
        for rule in finer:
            self._merge_back(self._first_moments(rule))
        leader, flattest = self._leader(), min(self._flat, key=lambda flat: flat.cost, default=None)
        if flattest is not None and (leader is None or flattest.cost < leader.cost):
            self._sweep(flattest, self._coarser)
            leader = None
        self._descend()
        if leader is None or len(self._leader() or leader) != len(contenders[0]):
            # k-means was wrong, so its partitions may be no guide at all.
            if whole := self._try(moments_of(self._sample, np.zeros(len(self._sample), dtype=np.int32), 1)):
                self._sweep(whole, self._finer)
            if leader := self._leader():
                self._merge_back(leader.summary.weighted)
            self._descend()

    def search_from(self, moments: Moments) -> None:
        """Start from these clusters alone, of which some may be pieces of one."""
        self._try(moments)
        self._merge_back(moments)
        self._descend()

    def results(self) -> list[Candidate]:
        """The best of each allowed count, best first. A cut with no gap may be a rival, but never the winner."""
        if (leader := self._leader()) is None:
            return []
        met = [*self._found.values(), *(flat for flat in self._flat if flat.cost > leader.cost)]
        best: dict[int, Candidate] = {}
        for candidate in sorted(met, key=lambda candidate: candidate.cost):
            best.setdefault(len(candidate), candidate)
        return [candidate for count, candidate in best.items() if count in self._counts]

    def _descend(self) -> None:
        while (leader := self._leader()) is not None and leader not in self._swept:
            self._swept.append(leader)
            self._sweep(leader, self._coarser)
            self._sweep(self._leader() or leader, self._finer)

    def _merge_back(self, moments: Moments) -> None:
        unions = [self._best_union(moments, tilted) for tilted in (False, True)[: self._sample.shape[1]]]
        for union in {union.sizes.tobytes(): union for union in unions}.values():
            self._try(union)

    def _leader(self) -> Candidate | None:
        allowed = (candidate for count, candidate in self._found.items() if count in self._counts)
        return min(allowed, key=lambda candidate: candidate.cost, default=None)

    def _sweep(self, start: Candidate, move: Callable[[Candidate], Candidate | None]) -> None:
        current, least, n_failed, visited = start, start.cost, 0, {start}
        while n_failed < _PATIENCE and self._work < _MOST_WORK and (following := move(current)) is not None:
            if following in visited:  # A split can lose a cluster on its climb, and so lead back.
                return
            visited.add(following)
            leaves_flat_cut = len(following) < len(current) and current in self._flat
            n_failed = 0 if following.cost < least - 0.1 or leaves_flat_cut else n_failed + 1
            current, least = following, min(least, following.cost)

    def _coarser(self, candidate: Candidate) -> Candidate | None:
        """Join the two likest clusters, or share out the smallest."""
        if len(candidate) <= self._counts[0]:
            return None
        moments, df = candidate.summary.weighted, _df(candidate)
        pair = next(merges(moments, self._climber.rounding, tilted=candidate.trial.code[2] != "I"))
        starts = [joined(moments, *pair)]
        if len(moments) > 2 and moments.sizes.min() < moments.sizes.mean() / 3:
            starts.append(moments.take(np.arange(len(moments)) != moments.sizes.argmin()))
        tried = filter(None, (self._try(start, df) for start in starts))
        return min(tried, key=lambda coarser: coarser.cost, default=None)

    def _finer(self, candidate: Candidate) -> Candidate | None:
        """Cut the cluster that has the cleanest gap."""
        if len(candidate) >= self._counts[-1]:
            return None
        sample, tails = self._sample, candidate.trial.tails
        labels, weights = candidate.trial.rule.assign(sample), np.ones(len(sample))
        if tails is not None:
            weights = row_weights(tails.locate(sample, labels)[1], tails.df, sample.shape[1])
        rows, starts = rows_by_cluster(labels, np.ones(len(candidate), dtype=np.bool_))
        cores = [members[weights[members] > _OUTLIER_WEIGHT] for members in np.split(rows, starts[1:-1])]
        splits = [best_split(sample[core], self._climber.rounding) for core in cores]
        self._work += 20 * sample.size * min(sample.shape[1], 100)
        parent = max(range(len(splits)), key=lambda cluster: splits[cluster][0])
        gain, side = splits[parent]
        if gain == -math.inf or side.all() or not side.any():
            return None
        labels[cores[parent][side]] = len(candidate)
        return self._try(moments_of(sample, labels, len(candidate) + 1, weights), _df(candidate))

    def _first_moments(self, rule: Rule) -> Moments:
        moments = moments_of(self._sample, rule.assign(self._sample), len(rule))
        # Under heavy tails, k-means gives outliers clusters of their own.
        least_size = min(LEAST_TAILED_SIZE, moments.sizes.max()) if self._has_tails else 1
        return moments.take(moments.sizes >= least_size)

    def _best_union(self, moments: Moments, tilted: bool) -> Moments:
        best, least, n_worse = moments, math.inf, 0
        for pair in merges(moments, self._climber.rounding, tilted=tilted):
            moments = joined(moments, *pair)
            if len(moments) < self._counts[0] or n_worse > 12:
                break
            family = self._climber.best_family(moments, moments.sizes) if len(moments) in self._counts else None
            n_worse += least < math.inf
            if family is not None and family[0] < least:
                best, least, n_worse = moments, family[0], 0
        return best

    def _try(self, moments: Moments, df: float | None = None) -> Candidate | None:
        if self._work > _MOST_WORK:
            return None
        if df is None:
            df = FIRST_DF if self._has_tails else math.inf
        key = (df, *np.sort(moments.sizes), *np.sort(moments.means[:, 0]))
        if key not in self._climbed:  # Sweeps retrace each other's steps.
            self._climbed[key] = self._climb(moments, df)
        return self._climbed[key]

    def _climb(self, moments: Moments, df: float) -> Candidate | None:
        trial = self._climber.start(moments, moments.sizes, df)
        least_gain = 0.05 + 2e-4 * len(self._sample)
        (candidate,) = self._climber.climb([trial], reassign=True, most_passes=_MOST_PASSES, least_gain=least_gain)
        if candidate is None:
            return None
        known = self._found.get(len(candidate))
        if known is None or candidate.cost < known.cost - 1e-6:
            labels = candidate.trial.rule.assign(self._sample)
            if has_flat_cut(self._sample, labels, candidate.summary.weighted, self._climber.rounding):
                self._flat.append(candidate)
            else:
                self._found[len(candidate)] = candidate
        return candidate

    def _run_pass(self, trials: Sequence[Trial]) -> list[Summary]:
        for trial in trials:
            per_distance = 3 + (self._sample.shape[1] / 2 if trial.code[2] != "I" else 0)
            self._work += _WORK_PER_PASS + self._sample.size * len(trial.rule) * per_distance
        return [summarise(trial, self._sample) for trial in trials]


def with_tails(climber: Climber, rule: Rule) -> tuple[Candidate | None, Candidate | None]:
    """The best Gaussian fit to a partition as it is, and the best Student t fit if that is any likelier."""
    (light,) = climber.climb([Trial(rule, "")], reassign=False, most_passes=1, least_gain=0)
    if light is None:
        return None, None
    moments = light.summary.moments
    trial = climber.start(moments, moments.sizes, MOST_DF / 2, rule)
    (probe,) = climber.climb([trial], reassign=False, most_passes=1, least_gain=0)
    if probe is None or probe.log_likelihood <= light.log_likelihood:
        return light, None
    return light, climber.climb([replace(probe.trial, df_stride=3.0)], reassign=False, most_passes=60, least_gain=0.01)[
        0
    ]


def _df(candidate: Candidate) -> float:
    return math.inf if candidate.trial.tails is None else candidate.trial.tails.df
