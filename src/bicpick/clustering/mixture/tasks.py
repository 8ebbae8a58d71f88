"""The independent unit of the search: improving the families of one count. Tasks and results pickle."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.families import FAMILIES
from bicpick.clustering.mixture.components import Floats
from bicpick.clustering.mixture.e_step import NO_NOISE, moments, summarise
from bicpick.clustering.mixture.em import Pace, Rules, race
from bicpick.clustering.mixture.m_steps import M_STEPS
from bicpick.clustering.mixture.moves import births, merges, splits
from bicpick.runtime.workers import random_stream

WORTHWHILE = 0.3  # A smaller gain in log-likelihood is the same optimum again, and no news for its neighbours.
_MOST_MERGES = 3
_PATIENCE = 6.0
_SEARCH_CYCLES = 40
_REFIT_CYCLES = 300


@dataclass(frozen=True, eq=False)
class Setting:
    """What all the runs of a search share."""

    scales: Floats
    floor: Floats
    log_noise_density: float

    def rules(self, code: str, n_clusters: int) -> Rules:
        m_step = M_STEPS[code]
        can_collapse = n_clusters > 1 or self.log_noise_density != NO_NOISE
        floor = self.floor if can_collapse else np.zeros_like(self.floor)
        least_rows = m_step.rows_per_cluster(len(self.scales)) if can_collapse else 1
        return Rules(*m_step, least_rows, self.log_noise_density, self.scales, floor)


@dataclass(frozen=True, eq=False)
class Solution:
    """A sound mixture. `gain` is what its last cycle added to the log-likelihood."""

    components: Floats
    log_likelihood: float
    log_certainty: float
    gain: float


@dataclass(frozen=True, eq=False)
class Task:
    """Work on the families `codes` of one count, whose best so far are `solutions`.

    `refits` names the solutions to run on, each to a tolerance of its own; they may come from other rows.
    The `searched` families try the `starts`. `fewer` and `more` hold neighbouring counts' mixtures,
    which give `breadth` starts of each kind to their own family; `seedbed` is one to add a component to.
    """

    n_clusters: int
    codes: Sequence[str]
    solutions: Mapping[str, Solution]
    tolerance: float
    breadth: int
    key: tuple[int, ...]
    refits: Mapping[str, float] = field(default_factory=dict)
    searched: Sequence[str] = ()
    starts: Sequence[Floats] = ()
    seedbed: Floats | None = None
    fewer: Mapping[str, Floats] = field(default_factory=dict)
    more: Mapping[str, Floats] = field(default_factory=dict)


def perform(task: Task, rows: Floats, setting: Setting, stop: NDArray[np.int64] | None = None) -> dict[str, Solution]:
    """The count's solutions afterwards. A family has none if every start collapsed."""
    return _Bench(task, rows, setting, np.zeros(1, np.int64) if stop is None else stop).work()


@cache
def is_nested(inner: str, outer: str) -> bool:
    return inner != outer and all("IEV".index(a) <= "IEV".index(b) for a, b in zip(inner, outer, strict=True))


@cache
def _unlikeness(first: str, second: str) -> int:
    return sum(abs("IEV".index(a) - "IEV".index(b)) for a, b in zip(first, second, strict=True))


class _Bench:
    def __init__(self, task: Task, rows: Floats, setting: Setting, stop: NDArray[np.int64]) -> None:
        self.task, self.rows, self.setting, self.stop = task, rows, setting, stop
        self.best = {code: solution for code, solution in task.solutions.items() if code not in task.refits}
        self.news: set[str] = set()

    def work(self) -> dict[str, Solution]:
        self._refit()
        self._search()
        self._exchange()
        self._keep_nesting()
        return self.best

    def _try(self, code: str, starts: Sequence[Floats], tolerance: float | None = None) -> None:
        """Race `starts` against the family's best. With a `tolerance`, they run on until they meet it."""
        if not starts or self.stop[0]:
            return
        held = self.best[code].log_likelihood if code in self.best else -math.inf
        if tolerance is None:
            pace, bar = (
                Pace(self.task.tolerance, _PATIENCE, _SEARCH_CYCLES),
                held + min(self.task.tolerance, WORTHWHILE),
            )
        else:
            pace, bar = Pace(tolerance, math.inf, _REFIT_CYCLES), held
        rules = self.setting.rules(code, self.task.n_clusters)
        found = Solution(*race(self.rows, np.array(starts), rules, pace, bar, self.stop))
        if not math.isnan(found.log_likelihood):
            self.best[code] = found
            if tolerance is None and found.log_likelihood > held + WORTHWHILE:
                self.news.add(code)

    def _refit(self) -> None:
        earlier = self.task.solutions
        for code, tolerance in self.task.refits.items():
            if code in earlier:
                self._try(code, [earlier[code].components], tolerance)
            if code not in self.best:  # It was on its way to a collapse, or had found nothing on fewer rows.
                others = sorted(earlier.keys() - {code}, key=lambda other: (_unlikeness(code, other), other))
                self._try(code, [earlier[other].components for other in others[: 3 * self.task.breadth]], tolerance)

    def _search(self) -> None:
        task, setting = self.task, self.setting
        random = random_stream(*task.key)
        shared = list(task.starts)
        if task.seedbed is not None:
            shared += births(self.rows, task.seedbed, setting.log_noise_density)
        for code in task.codes:
            starts = shared.copy() if code in task.searched else []
            if code in task.more:
                starts += merges(task.more[code], setting.scales, min(task.breadth, _MOST_MERGES))
            if code in task.fewer:
                # A constrained covariance says little of where a cluster's own rows spread.
                sums = summarise(self.rows, task.fewer[code], False, setting.log_noise_density, self.stop)[0]
                spread = moments(sums, task.fewer[code], len(self.rows))
                starts += splits(spread, setting.scales, task.breadth, random) if np.isfinite(spread).all() else []
            self._try(code, starts)

    def _exchange(self) -> None:
        """Offer each new optimum to the families most like its own, and the best by BIC to all."""
        if not self.news or self.task.n_clusters == 1:
            return
        leader = min(self.best, key=self._bic)
        for code in self.task.codes:
            donors = [
                other
                for other in self.task.codes
                if other in self.news and other != code and (other == leader or _unlikeness(code, other) == 1)
            ]
            self._try(code, [self.best[other].components for other in donors])

    def _bic(self, code: str) -> float:
        counts = FAMILIES[code].parameter_counts(self.task.n_clusters, self.rows.shape[1])
        return sum(counts.values()) * math.log(len(self.rows)) - 2 * self.best[code].log_likelihood

    def _keep_nesting(self) -> None:
        """A mixture of a nested family is a member of this one too, so this one can be no worse."""
        for code in self.task.codes:
            nested = [self.best[other] for other in self.task.codes if other in self.best and is_nested(other, code)]
            if not nested or (code not in self.best and not self.news):
                continue
            top = max(nested, key=lambda solution: solution.log_likelihood)
            if code not in self.best or self.best[code].log_likelihood < top.log_likelihood:
                self._try(code, [top.components], self.task.refits.get(code, self.task.tolerance))
            if code in self.best and self.best[code].log_likelihood < top.log_likelihood:
                self.best[code] = top  # EM leads from there to a collapse.
