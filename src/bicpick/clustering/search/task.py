"""The independent unit of the search: improving the families of one count. Tasks and their results pickle."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.em.iteration import Stopping
from bicpick.clustering.em.mixture import WORTHWHILE, Mixture, Solution
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.moves import Moves
from bicpick.clustering.search.plan import Nesting
from bicpick.runtime.workers import random_stream

_PATIENCE, _HARD_PATIENCE = 6.0, 3.0  # Cycles, and the steps of classification EM, which ends sooner.
_N_SHARING = 3  # The families that try the cuts and births of the best.
REFIT_CYCLES = 300


@dataclass(eq=False)
class Task:
    """Work on one count. `penalties` names the families that can have it, and `solutions` are their best so far.

    `refits` names the solutions to run on, each to a tolerance of its own; they may come from other rows.
    The `searched` families try the `starts`. `fewer` and `more` hold the parameters of neighbouring counts,
    best first, which give `breadth` starts of each kind. A family further than `reach` behind the best is not kept.
    Where families are too many to try freely, each has only as much more as its `head_starts` exceeds the best's.
    """

    n_clusters: int
    penalties: Mapping[str, float]
    solutions: Mapping[str, Solution]
    tolerance: float
    reach: float
    key: tuple[int, ...]
    breadth: int = 2
    most_cycles: int = 40
    head_starts: Mapping[str, float] | None = None
    exchanges: bool = True
    offers_refits: bool = False
    refits: Mapping[str, float] = field(default_factory=dict)
    searched: Sequence[str] = ()
    starts: Sequence[Any] = ()
    fewer: Mapping[str, Floats] = field(default_factory=dict)
    more: Mapping[str, Floats] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Worker:
    """What all the tasks of a round share. Calling it performs one, and returns the count's solutions afterwards."""

    sample: Sample
    mixtures: Mapping[str, Mixture]
    nesting: Nesting
    moves: Moves
    stop: NDArray[np.int64]

    def __call__(self, task: Task) -> dict[str, Solution]:
        work = _Work(self, task)
        with np.errstate(all="ignore"):  # A move that fails gives a start of NaNs, which EM passes over.
            work.refit()
            work.search()
            work.exchange()
            work.keep_nesting()
        return work.best


class _Work:
    def __init__(self, worker: Worker, task: Task) -> None:
        self.worker, self.task, self.sample, self.mixtures = worker, task, worker.sample, worker.mixtures
        self.best = {code: solution for code, solution in task.solutions.items() if code not in task.refits}
        self.improved: set[str] = set()

    def refit(self) -> None:
        earlier = self.task.solutions
        for code, tolerance in self.task.refits.items():
            if code in earlier:
                self._try(code, [self._as_start(code, earlier[code].parameters)], tolerance)
            if code in self.best:
                self.best[code] = self.best[code].continuing(earlier[code])
            if code not in self.best:  # It was on its way to a collapse, or had found nothing on fewer rows.
                others = [other for other in self.worker.nesting.relatives[code] if other in earlier]
                self._try(code, [self._as_start(other, earlier[other].parameters) for other in others], tolerance)
                if code in self.best and code in earlier:
                    self.best[code] = replace(new := self.best[code], n_starts=new.n_starts + earlier[code].n_starts)
        if (
            self.task.offers_refits and self.task.reach < math.inf
        ):  # More rows may favour a family that was not followed.
            self.improved |= self.best.keys()

    def search(self) -> None:
        task, moves, random = self.task, self.worker.moves, random_stream(*self.task.key)
        shared, own = list(task.starts), {code: [] for code in task.searched}  # type: ignore[var-annotated]
        for place, (code, parameters) in enumerate(task.fewer.items()):
            n_new, mixture = task.n_clusters - len(parameters), self.mixtures[code]
            own[code], for_all = moves.upward(mixture, parameters, self.sample, n_new, task.breadth, place == 0, random)
            shared += for_all
        for code, parameters in task.more.items():
            n_fewer, mixture = len(parameters) - task.n_clusters, self.mixtures[code]
            own[code] = moves.downward(mixture, parameters, self.sample, n_fewer, task.breadth) + own.get(code, [])
        for code, starts in own.items():  # The likeliest to win go first, so that the rest are dropped early.
            others = shared if code in task.searched or code in [*task.fewer][:_N_SHARING] else []
            self._try(code, starts + others)

    def exchange(self) -> None:
        """Offer each new optimum to the families next to its own, and where all are kept, the best one to all."""
        offered, keeps_all = set[tuple[str, str]](), self.task.reach == math.inf
        while self.improved and self.task.exchanges:
            ranked = sorted(self.best, key=self._score)
            n_donors = (1 if offered else len(ranked)) if keeps_all else 2 if self.task.head_starts is None else 1
            donors = [code for code in ranked[:n_donors] if code in self.improved]
            offers = {(donor, code) for donor in donors for code in self.worker.nesting.relatives[donor]}
            if keeps_all and ranked[0] in donors:
                offers |= {(ranked[0], code) for code in self.task.penalties if code != ranked[0]}
            if not (offers := offers - offered):
                return
            offered |= offers
            starts = {donor: self._as_start(donor, self.best[donor].parameters) for donor in donors}
            for code in self.task.penalties:
                self._try(code, [start for donor, start in starts.items() if (donor, code) in offers])

    def keep_nesting(self) -> None:
        """A mixture of a nested family is a member of this one too, so this one can be no worse."""
        for code in self.task.penalties if self.task.reach == math.inf else ():
            nested = [other for other in self.best if code in self.worker.nesting.wider[other]]
            top = max(nested, key=self._log_likelihood, default=code)
            if self._log_likelihood(code) < self._log_likelihood(top) and (code in self.best or self.improved):
                start = self._as_start(top, self.best[top].parameters)
                self._try(code, [start], self.task.refits.get(code, self.task.tolerance))
                if code in self.best and self._log_likelihood(code) < self._log_likelihood(top):
                    n_starts = self.best[code].n_starts  # It is the same start again.
                    self._try(code, [start], math.inf)  # EM leads from there to a collapse, so that fit itself stands.
                    gain, n_reached = min(self.best[code].gain, self.best[top].gain), self.best[code].n_reached
                    self.best[code] = replace(
                        self.best[code], gain=gain, n_starts=n_starts, n_reached=min(n_reached, n_starts)
                    )

    def _try(self, code: str, starts: Sequence[Any], tolerance: float | None = None) -> None:
        """Race `starts` against the family's best. With a `tolerance`, they run on until they meet it."""
        task, held = self.task, self._log_likelihood(code)
        if not starts or code not in task.penalties or self.worker.stop[0]:
            return
        if tolerance is None:
            best, reach = min(self.best, key=self._score, default=code), task.reach
            if task.head_starts is not None:
                reach += max(task.head_starts[code] - task.head_starts[best], 0)
            in_reach = (task.penalties[code] - (self._score(best) if self.best else math.inf) - reach) / 2
            stopping = Stopping(
                task.tolerance, _HARD_PATIENCE if self.mixtures[code].is_hard else _PATIENCE, task.most_cycles
            )
            cutoff = max(held + min(task.tolerance, WORTHWHILE), in_reach)
        else:
            stopping, cutoff = Stopping(tolerance, math.inf, REFIT_CYCLES if tolerance < math.inf else 0), held
        ends, earlier = np.empty(len(starts)), self.best.get(code)
        found = self.mixtures[code].best_run(starts, self.sample, stopping, cutoff, self.worker.stop, ends) or earlier
        if found:
            self.best[code] = found.counting(ends, task.tolerance, earlier)
            if tolerance is None and found.log_likelihood > held + WORTHWHILE:
                self.improved.add(code)

    def _as_start(self, code: str, parameters: Floats) -> Any:
        return self.mixtures[code].as_start(parameters, self.sample)

    def _log_likelihood(self, code: str) -> float:
        return self.best[code].log_likelihood if code in self.best else -math.inf

    def _score(self, code: str) -> float:
        return self.task.penalties.get(code, math.inf) - 2 * self.best[code].log_likelihood
