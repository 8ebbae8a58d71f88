"""What every search works on, and the record of the models that it has scored."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import takewhile
from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array, vstack

from bicpick.regression.fitters.base import Fits, Fitter
from bicpick.regression.model_space import Floats, Integers, Masks, Space, pack, unpack
from bicpick.regression.search.averages import Averages, Ensemble
from bicpick.regression.search.bounds import TIE
from bicpick.regression.search.deadline import StoppedError, require_finished
from bicpick.runtime.jit import now
from bicpick.runtime.workers import Workers, block_slices

_SECONDS_PER_BATCH = 0.02

T = TypeVar("T")
S = TypeVar("S")


@dataclass(frozen=True, eq=False)
class Problem:
    space: Space
    fitter: Fitter
    workers: Workers
    seed: int

    def fit(self, masks: Masks) -> tuple[Fits, Floats]:
        """The fits, and their scores: infinite where a fit failed."""
        fits = self.fitter.fit(np.ascontiguousarray(self.space.columns(masks)))
        require_finished(self.workers)
        return fits, self.space.penalty(masks, fits.rank) - 2 * fits.log_likelihood

    def score(self, masks: Masks) -> Floats:
        log_likelihoods, ranks = self.fitter.likelihoods(np.ascontiguousarray(self.space.columns(masks)))
        require_finished(self.workers)
        return self.space.penalty(masks, ranks) - 2 * log_likelihoods

    def map(self, function: Callable[[T], S], items: Iterable[T]) -> list[S]:
        """On the workers. If a deadline stops them, none is still at work when this raises."""

        def unless_stopped(item: T) -> list[S]:
            with suppress(StoppedError):
                return [] if self.workers.stop[0] else [function(item)]
            return []

        waiting = takewhile(lambda _: not self.workers.stop[0], items)
        results = [result for found in self.workers.map(unless_stopped, waiting) for result in found]
        require_finished(self.workers)
        return results

    def batches(self, masks: Masks, least: int = 2) -> list[slice]:
        """Pieces of work that depend on the problem alone, never on the threads."""
        starts, n_columns = self.space.rules.starts, np.count_nonzero(self.space.columns(masks))
        seconds = self.fitter.seconds_per_fit(n_columns / max(len(masks), 1))
        return block_slices(len(masks), max(least, int(min(_SECONDS_PER_BATCH / seconds, 200_000 / (starts[-1] + 1)))))

    def in_batches(self, function: Callable[[Masks], S], masks: Masks) -> Iterator[S]:
        batches = [masks[batch] for batch in self.batches(masks)]
        return map(function, batches) if len(batches) < 2 else iter(self.map(function, batches))

    def fit_batches(self, masks: Masks) -> Iterator[tuple[Fits, Floats]]:
        return self.in_batches(self.fit, masks)

    def average(
        self, masks: Masks, log_counts: Floats | None, advance: Callable[[int], None]
    ) -> tuple[Floats, Averages, Ensemble]:
        """The scores of the models, and their average: by posterior weight, or by `log_counts` if given."""

        def weigh(batch: slice) -> tuple[Floats, Floats, Averages, csr_array]:
            fits, scores = self.fit(masks[batch])
            log_weights = self.space.log_prior(masks[batch]) - scores / 2 if log_counts is None else log_counts[batch]
            averages = Averages.of(self.fitter.shape.spread(self.space.columns(masks[batch])), log_weights, fits)
            advance(len(scores))
            return scores, log_weights, averages, csr_array(fits.coefficients)

        scores, log_weights, parts, coefficients = zip(*self.map(weigh, self.batches(masks, 16)), strict=True)
        ensemble = Ensemble.of(vstack(coefficients, format="csr"), np.concatenate(log_weights))
        return np.concatenate(scores), reduce(Averages.merge, parts), ensemble


@dataclass
class ScoreCache:
    """Scores of models, so that none is fitted twice and the best can be listed. `n_fits` took `seconds`."""

    problem: Problem
    scores: dict[bytes, float] = field(default_factory=dict)
    seconds: float = 0.0
    n_fits: int = 0

    def record(self, masks: Masks, scores: Floats) -> None:
        self.scores.update(zip(pack(masks), scores.tolist(), strict=True))

    def score(self, masks: Masks) -> Floats:
        keys = pack(masks)
        if new := {key: place for place, key in enumerate(keys) if key not in self.scores}:
            start = now()
            scores = list(self.problem.in_batches(self.problem.score, masks[list(new.values())]))
            self.scores.update(zip(new, np.concatenate(scores).tolist(), strict=True))
            self.seconds, self.n_fits = self.seconds + now() - start, self.n_fits + len(new)
        return np.array([self.scores[key] for key in keys])

    def everything(self) -> tuple[Masks, Floats]:
        return unpack(list(self.scores), self.problem.space.n_terms), np.array(list(self.scores.values()))

    def log_weights(self) -> tuple[Masks, Floats]:
        masks, scores = self.everything()
        return masks, self.problem.space.log_prior(masks) - scores / 2

    def best_by_size(self) -> dict[int, float]:
        best: dict[int, float] = {}
        for key, score in self.scores.items():
            if score < best.get(size := int.from_bytes(key).bit_count(), np.inf):
                best[size] = score
        return dict(sorted(best.items()))

    def lead(self) -> float:
        """How far the best model is ahead of the next."""
        first, second = np.sort([*self.scores.values(), np.inf])[:2].tolist()
        return second - first

    def best(self, count: int) -> Masks:
        """Best first, ties to fewer terms and then to earlier ones."""
        keys, scores = list(self.scores), np.fromiter(self.scores.values(), np.float64, len(self.scores))
        # Only those close to the last of the best can be tied with it.
        last = np.partition(scores, count - 1)[count - 1] if count < len(scores) else np.inf
        [order] = (~(scores > last + 1.0)).nonzero()
        order = order[np.argsort(scores[order], kind="stable")]
        ties = tie_groups(scores[order])
        n_kept = int(np.searchsorted(ties, ties[:count].max(initial=0), side="right"))
        leaders = [
            (tie, int.from_bytes(keys[place])) for tie, place in zip(ties[:n_kept].tolist(), order, strict=False)
        ]
        ranked = sorted(range(n_kept), key=lambda i: (leaders[i][0], leaders[i][1].bit_count(), -leaders[i][1]))
        return unpack([keys[order[i]] for i in ranked[:count]], self.problem.space.n_terms)


def tie_groups(scores: Floats) -> Integers:
    """Rising numbers, equal for neighbours whose scores differ only by rounding."""
    with np.errstate(invalid="ignore"):
        is_tied = np.abs(np.diff(scores, prepend=np.nan)) <= TIE + 1e-14 * np.abs(scores)
    return np.cumsum(~(is_tied & np.isfinite(scores)))
