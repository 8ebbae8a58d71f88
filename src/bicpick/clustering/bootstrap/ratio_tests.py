"""The bootstrap likelihood-ratio test of a number of components against one fewer (McLachlan 1987)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bicpick.clustering.bootstrap.refitting import Refitter
from bicpick.clustering.bootstrap.replicates import Replicates
from bicpick.clustering.em.mixture import Solution
from bicpick.clustering.sample import Floats, Sample
from bicpick.core.fit import OK
from bicpick.runtime.progress import stage
from bicpick.runtime.workers import random_stream

LEVEL = 0.05
NO_SOUND_FIT = "no sound fit: too few rows, or a component collapsed from every start"
_SHORT_SEARCH_FAILED = "a component collapsed from each of the few starts that a replicate gets"
_ALL_FAILED = "no replicate had a sound fit"
_STREAM = 31
_LEAST_EXCEEDANCES, _N_MERGES = 20, 3


class RatioTest(NamedTuple):
    """`statistic` is found as the replicates' are, and `best_statistic` from the best fits that any search found.

    Judged by the same replicates that one would have `best_p_value`, which is too small to report.
    """

    statistic: float = math.nan
    best_statistic: float = math.nan
    p_value: float = math.nan
    n_replicates: int = 0
    n_exceeding: int = 0
    n_failed: int = 0
    status: str = OK
    best_p_value: float = math.nan


@dataclass(eq=False)
class RatioTester:
    """`searched(count)` gives starts from the search's own fits, in any family."""

    replicates: Replicates
    refitter: Refitter
    sample: Sample
    searched: Callable[[int], list[Any]]
    n_replicates: int
    stops_early: bool
    _held: dict[int, Solution | None] = field(default_factory=dict)

    @np.errstate(all="ignore")
    def test(self, count: int) -> RatioTest:
        refitter, sample = self.refitter, self.sample
        if refitter.mixture.component.rows_needed(count) > sample.n_obs:
            return RatioTest(status=NO_SOUND_FIT)
        wider = refitter.converged(self.searched(count), sample)
        merges = refitter.merged(wider.parameters, sample, _N_MERGES) if wider else []
        earlier = refitter.starts(sample, self._held.get(count - 1))
        if not (null := refitter.converged(earlier + self.searched(count - 1) + merges, sample)):
            return RatioTest(status=NO_SOUND_FIT)
        # The search tried far more starts than a replicate gets, so its own statistic would reject too often.
        grown = refitter.grown(null.parameters, sample, random_stream(self.replicates.seed, _STREAM, count))
        self._held[count] = best = refitter.converged(refitter.starts(sample, wider, grown), sample)
        statistic = _statistic(null, grown)
        best_statistic = float(np.fmax(statistic, _statistic(null, best)))
        if grown is None:
            return RatioTest(best_statistic=best_statistic, status=_SHORT_SEARCH_FAILED if best else NO_SOUND_FIT)
        return self._against_replicates(null.parameters, statistic, best_statistic)

    def _against_replicates(self, null: Floats, statistic: float, best_statistic: float) -> RatioTest:
        """It stops once so many exceed the statistic that the rest could not bring p down to `LEVEL`.

        The p-value is then their share (Besag and Clifford 1991). Failures are left out, as the observed fit is sound.
        """
        enough = max(_LEAST_EXCEEDANCES, math.floor(LEVEL * (self.n_replicates + 1))) if self.stops_early else math.inf
        n_sound = n_failed = n_exceeding = n_beyond_best = 0
        count, of_replicate = len(null) + 1, partial(self._of_replicate, null)
        with stage(f"Testing {count} against {count - 1}", self.n_replicates) as advance:
            for found in self.replicates.each(of_replicate, null, self.n_replicates, (_STREAM, count), is_rounded=True):
                n_sound, n_failed = n_sound + (found >= 0), n_failed + math.isnan(found)
                n_exceeding += found >= statistic
                n_beyond_best += found >= best_statistic
                advance()
                if n_exceeding >= enough:
                    break
        if not n_sound:
            return RatioTest(statistic, best_statistic, n_failed=n_failed, status=_ALL_FAILED)
        own = n_exceeding < enough  # Whether the observed table counts as one more.
        p_value, best_p_value = ((n + own) / (n_sound + own) for n in (n_exceeding, n_beyond_best))
        return RatioTest(statistic, best_statistic, p_value, n_sound, n_exceeding, n_failed, OK, best_p_value)

    def _of_replicate(self, truth: Floats, sample: Sample, random: np.random.Generator) -> float:
        refitter = self.refitter
        null = refitter.quick([refitter.mixture.as_start(truth, sample)], sample)
        return math.nan if null is None else _statistic(null, refitter.grown(null.parameters, sample, random))


def _statistic(null: Solution, wider: Solution | None) -> float:
    """The wider model contains the null, so it fits no worse."""
    return math.nan if wider is None else max(2 * float(wider.log_likelihood - null.log_likelihood), 0.0)
