"""Would the same family be chosen again? The families are ranked anew on random halves of the observations.

As many are refitted as the work allows, the quickest first. The others keep their estimates, so that their likelihood
on a half is a sum over its rows (Kishino, Miyata and Hasegawa 1990). A long column is halved as its sketch.
"""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bicpick.core.comparison import NEAR_TIE
from bicpick.core.criteria import Criterion
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import listed
from bicpick.core.stability import STRONG_LEAD, Replicate, Resampler, Stability
from bicpick.data.halves import random_half
from bicpick.distributions.family import Estimate, ParametricFamily
from bicpick.distributions.fitting import outcome_of
from bicpick.distributions.pointwise import row_log_likelihoods
from bicpick.distributions.sample import UnivariateSample
from bicpick.numerics.special import Floats
from bicpick.runtime.workers import random_stream

_BUDGET = 1.2  # Seconds by the search's count of work, unless the search itself took more.


@dataclass(frozen=True, repr=False, kw_only=True)
class DistributionStability(Stability):
    """The check of `select_distribution`. An answer is a family's name.

    Attributes
    ----------
    not_refitted : The families that kept their estimates from all observations, because their fits are slow.
    fits_poorly : Whether even the winner fits poorly. A firm choice is only the best of those tried.
    has_edges : Whether a family with an estimated end of its support was refitted.
    deltas : How far each family is behind the winner on all observations, best first.
    """

    not_refitted: tuple[str, ...]
    fits_poorly: bool
    has_edges: bool = False
    deltas: Mapping[str, float] = field(hash=False)

    def plausible(self) -> list[Any]:
        """The frequent answers and any near ties, in their order on all observations.

        A close second can lose every half to its likeness, the winner. A family with strong evidence against it is
        named only as the most frequent rival, which is then the reason for the doubt.
        """
        frequent = super().plausible()
        if len(frequent) == 1:
            return frequent
        return [
            name
            for name, delta in self.deltas.items()
            if name in frequent[:2] or delta < (STRONG_LEAD if name in frequent else NEAR_TIE)
        ]

    def _subject(self) -> str:
        return f"The {self.answer} distribution{' (a poor fit, but the best tried)' if self.fits_poorly else ''}"

    def _unsettled(self) -> str:
        poor = " (even the best is a poor fit)" * self.fits_poorly
        return f"The {listed(self.plausible(), most=5, last='or')} distribution{poor}"

    def method(self) -> str:
        kept = f" On the halves, {listed(self.not_refitted, most=200)} kept the estimates from all observations."
        edges = " Families with an estimated end were corrected for their mean gain from a half's narrower range."
        return super().method() + edges * self.has_edges + (kept if self.not_refitted else "")

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"not_refitted": list(self.not_refitted)}


class DistributionResampler(Resampler):
    """`fits` are those that were ranked, best first. `work` has the seconds of each family that may be refitted."""

    scheme = "random halves of the observations"
    least, most, firm_share = 30, 60, 0.95
    is_parallel = False  # The time goes to Python, which threads cannot share.

    def __init__(
        self,
        fits: Sequence[Fit],
        work: Sequence[tuple[ParametricFamily, float]],
        sample: UnivariateSample,
        criterion: Criterion,
        fits_poorly: bool,
        seed: int,
    ) -> None:
        self.fits, self.criterion, self.fits_poorly, self.seed = fits, criterion, fits_poorly, seed
        self.answer, self.sample = fits[0].name, replace(sample, rows=sample.rows.sketch)
        lower, upper, self.counts = self.sample.rows.bounds()
        self.per_row = np.array([_finite_rows(fit, lower, upper, self.counts) for fit in fits])
        totals = np.array([fit.log_likelihood for fit in fits])
        self.missed = totals - self.per_row @ self.counts  # By the sketch.

        places = {fit.name: place for place, fit in enumerate(fits)}
        costs = sorted(((cost, places[family.name], family) for family, cost in work if family.name in places))
        allowed = max(_BUDGET, sum(cost for cost, _, _ in costs)) / self.most
        spent = np.cumsum([cost for cost, _, _ in costs])
        self.refitted = {place: family for _, place, family in costs[: int((spent <= allowed).sum())]}
        if self.sample.rows is not sample.rows:
            for place, value in self._refits(self.sample, self.refitted).items():
                if math.isfinite(value):
                    self.missed[place] = totals[place] - value
                else:
                    del self.refitted[place]

    def _refits(self, sample: UnivariateSample, places: Iterable[int]) -> dict[int, float]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"scipy\.")
            outcomes = {place: outcome_of(self.refitted[place], sample, {}) for place in places}
        return {place: o.log_likelihood if isinstance(o, Estimate) else math.nan for place, o in outcomes.items()}

    def _half(self, number: int) -> tuple[UnivariateSample, Floats]:
        """A half, and what each family's log-likelihood there is expected to be without refitting it."""
        counts = random_half(self.counts, random_stream(self.seed, number))
        # Refitting to a half gains a quarter for each parameter, on average.
        values = self.per_row @ counts + np.array([fit.n_params / 4 for fit in self.fits])
        return replace(self.sample, rows=self.sample.rows.recounted(counts)), values

    @cached_property
    def _edge_bias(self) -> dict[int, float]:
        """What each family with an estimated end gains on a half beyond that quarter, on average.

        A half lacks some of the extremes, so the support shrinks and every row's density rises. A new sample of the
        full size would bring no such gain.
        """
        gains: dict[int, list[float]] = {place: [] for place, family in self.refitted.items() if family.edges}
        for half, expected in map(self._half, range(self.least if gains else 0)):
            for place, value in self._refits(half, gains).items():
                if math.isfinite(value):
                    gains[place].append(value - expected[place])
        return {place: float(np.mean(found)) for place, found in gains.items() if found}

    def repeat(self, number: int) -> Replicate:
        half, values = self._half(number)
        for place, value in self._refits(half, self.refitted).items():
            values[place] = value - self._edge_bias.get(place, 0)
        pairs = zip(self.fits, values + self.missed / 2, strict=True)
        halved = [replace(fit, log_likelihood=value, n_obs=int(half.rows.n_obs)) for fit, value in pairs]
        scores = [(self.criterion.score(fit), fit.n_params, fit.name) for fit in halved if fit.ok]
        if not (ranked := [score for score in scores if math.isfinite(score[0])]):
            raise BicpickError("No family can be ranked on this half.")
        return Replicate(min(ranked, key=lambda score: score[:2])[2])

    def conclude(self, check: Stability, replicates: Sequence[Replicate]) -> Stability:
        kept = tuple(fit.name for place, fit in enumerate(self.fits) if place not in self.refitted)
        alone = "No other family could be ranked, so the resamples could not disagree." if len(self.fits) == 1 else ""
        fields: dict[str, Any] = vars(check) | {"reason": check.reason or ("" if check.n_failed else alone)}
        deltas = {fit.name: self.criterion.score(fit) - self.criterion.score(self.fits[0]) for fit in self.fits}
        fields |= {"fits_poorly": self.fits_poorly, "has_edges": bool(self._edge_bias)}
        return DistributionStability(**fields, not_refitted=kept, deltas=deltas)


def _finite_rows(fit: Fit, lower: Floats, upper: Floats, counts: Floats) -> Floats:
    """Rows too far out for SciPy's tails share what the others leave of the fit's own log-likelihood."""
    values = row_log_likelihoods(fit.model, lower, upper)
    if (is_lost := ~np.isfinite(values)).any():
        values[is_lost] = (fit.log_likelihood - counts[~is_lost] @ values[~is_lost]) / counts[is_lost].sum()
    return values
