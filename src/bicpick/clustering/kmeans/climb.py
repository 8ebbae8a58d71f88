"""Classification EM (Celeux and Govaert 1992): fit the clusters, reassign the rows, and repeat.

A pass over a block of rows gives a mergeable `Summary`; everything else works on summaries.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bicpick.clustering.kmeans.moments import Floats, Moments, moments_of
from bicpick.clustering.kmeans.rules import Densities, Rule, log_kernel
from bicpick.clustering.kmeans.shapes import (
    TAILS,
    DegenerateError,
    fitted_spread,
    log_likelihoods,
    n_params,
    proportions_term,
)
from bicpick.core.comparison import DECISIVE

LEAST_DF, MOST_DF = 1.0, 200.0
FIRST_DF = 10.0
LEAST_TAILED_SIZE = 4  # Heavy tails are there to take outliers in, so those get no clusters of their own.


@dataclass(frozen=True, eq=False)
class Trial:
    """A partition to score: by the Student t densities in `tails`, or else by its best Gaussian fit."""

    rule: Rule
    code: str
    tails: Densities | None = None
    df_stride: float = 2.0

    @property
    def dfs(self) -> Floats:
        """The degrees of freedom that one pass tries."""
        factors = self.df_stride ** np.array([0, -1, 1])
        return np.empty(0) if self.tails is None else np.clip(self.tails.df * factors, LEAST_DF, MOST_DF)


@dataclass(frozen=True, eq=False)
class Summary:
    """`weighted` counts each row by its Student t weight. `log_densities` has one sum for each of `Trial.dfs`."""

    moments: Moments
    weighted: Moments
    log_densities: Floats

    def merged(self, other: "Summary") -> "Summary":
        moments = self.moments.merged(other.moments)
        weighted = self.weighted.merged(other.weighted) if len(self.log_densities) else moments
        return Summary(moments, weighted, self.log_densities + other.log_densities)


def row_weights(distances: Floats, df: float, n_columns: int) -> Floats:
    return (df + n_columns) / (df + distances)


def summarise(trial: Trial, values: Floats) -> Summary:
    rule, tails, n_columns = trial.rule, trial.tails, values.shape[1]
    if tails is None:
        moments = moments_of(values, rule.assign(values), len(rule))
        return Summary(moments, moments, trial.dfs)
    labels, distances = tails.locate(values, None if rule is tails else rule.assign(values))
    moments = moments_of(values, labels, len(rule))
    weighted = moments_of(values, labels, len(rule), row_weights(distances, tails.df, n_columns))
    kernels = np.array([log_kernel(distances, df, n_columns).sum() for df in trial.dfs])
    return Summary(moments, weighted, kernels - moments.sizes @ tails.log_dets / 2)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A trial with its likelihood. `cost` is the criterion on the rows that were summarised.

    `late_gain` is what the last pass took off the cost, if the passes ran out before it settled.
    """

    trial: Trial
    summary: Summary = field(repr=False)
    log_likelihood: float
    cost: float
    late_gain: float = 0.0

    def __len__(self) -> int:
        return len(self.trial.rule)

    @property
    def code(self) -> str:
        return self.trial.code + (TAILS if self.trial.tails else "")


Pass = Callable[[Sequence[Trial]], Sequence[Summary]]


def one_block(values: Floats) -> Pass:
    return lambda trials: list(map(partial(summarise, values=values), trials))


@dataclass(frozen=True, eq=False)
class Climber:
    """Climbs within the Gaussian families `codes`, or their Student t versions, at `price` per parameter."""

    run_pass: Pass
    codes: Sequence[str]
    rounding: Floats
    price: float

    def start(self, weighted: Moments, sizes: Floats, df: float = math.inf, rule: Rule | None = None) -> Trial | None:
        """The trial in the family that fits these moments best; under `rule`, or reassigning the rows."""
        if not (best := self.best_family(weighted, sizes)):
            return None
        return self._in_family(best[1], weighted, sizes, df, rule)

    def start_from(self, rule: Rule, df: float = math.inf) -> Trial | None:
        """`start` from the clusters that have rows under `rule`."""
        moments = self.run_pass([Trial(rule, "")])[0].moments
        present = moments.take(moments.sizes > 0)
        return self.start(present, present.sizes, df)

    def gaussians(self, rule: Rule) -> Densities | None:
        trial = self.start_from(rule)
        return trial.rule if trial is not None and isinstance(trial.rule, Densities) else None

    def _in_family(self, code: str, weighted: Moments, sizes: Floats, df: float, rule: Rule | None) -> Trial:
        spread = fitted_spread(code, weighted, self.rounding, sizes)
        densities = Densities(sizes / sizes.sum(), weighted.means, spread, self.rounding, df)
        return Trial(densities if rule is None else rule, code, None if df == math.inf else densities)

    def best_family(self, weighted: Moments, sizes: Floats) -> tuple[float, str, float] | None:
        """Its cost, its code and its log-likelihood."""
        found = log_likelihoods(self.codes, weighted, self.rounding, sizes)
        sound = {code: value for code, value in found.items() if not isinstance(value, str)}
        return min(((self.cost(code, len(sizes), value), code, value) for code, value in sound.items()), default=None)

    def cost(self, code: str, n_clusters: int, log_likelihood: float) -> float:
        return self.price * n_params(code, n_clusters, len(self.rounding)) - 2 * log_likelihood

    def climb(
        self,
        trials: Sequence[Trial | None],
        *,
        reassign: bool,
        most_passes: int,
        least_gain: float,
        bar: float = math.inf,
    ) -> list[Candidate | None]:
        """The best candidate met from each trial. All advance together, one pass over the rows at a time.

        A trial is left once its remaining passes, each gaining like the last, would not bring its cost under `bar`,
        which if finite then follows the best of them.
        """
        best: list[Candidate | None] = [None] * len(trials)
        active = {place: trial for place, trial in enumerate(trials) if trial is not None}
        for passes_left in reversed(range(most_passes)):
            if not active:
                break
            for (place, trial), summary in zip(list(active.items()), self.run_pass(list(active.values())), strict=True):
                candidate, previous = self._scored(trial, summary), best[place]
                gain = math.inf if previous is None or candidate is None else previous.cost - candidate.cost
                if candidate is not None and gain > 0:
                    is_cut_short = not passes_left and gain > least_gain
                    best[place] = replace(candidate, late_gain=gain) if is_cut_short else candidate
                if candidate is not None and bar < math.inf:
                    bar = min(bar, candidate.cost + DECISIVE)
                is_hopeless = candidate is not None and candidate.cost - bar > (passes_left + 1) * gain
                goes_on = gain > least_gain and not is_hopeless
                following = self._next(trial, summary, candidate, reassign) if goes_on else None
                if following is None:
                    del active[place]
                else:
                    active[place] = following
        return best

    def _scored(self, trial: Trial, summary: Summary) -> Candidate | None:
        sizes = summary.moments.sizes
        if sizes.min() == 0:
            return None
        if trial.tails is None:
            best = self.best_family(summary.moments, sizes)
            return None if best is None else Candidate(replace(trial, code=best[1]), summary, best[2], best[0])
        if sizes.min() < LEAST_TAILED_SIZE:
            return None
        try:
            fitted_spread(trial.code, summary.weighted, self.rounding, sizes)
        except DegenerateError:
            return None
        log_likelihood = float(summary.log_densities.max()) + proportions_term(sizes)
        tails = replace(trial.tails, df=float(trial.dfs[summary.log_densities.argmax()]))
        cost = self.cost(trial.code + TAILS, len(sizes), log_likelihood)
        return Candidate(replace(trial, tails=tails), summary, log_likelihood, cost)

    def _next(self, trial: Trial, summary: Summary, scored: Candidate | None, reassign: bool) -> Trial | None:
        sizes, rule = summary.moments.sizes, None if reassign else trial.rule
        if trial.tails is None and reassign and scored is not None:
            return self._in_family(scored.code, summary.moments, sizes, math.inf, None)
        if trial.tails is None:
            return self.start(summary.moments.take(sizes > 0), sizes[sizes > 0]) if reassign else None
        # A pattern search on the degrees of freedom rides along: a shorter stride once the middle is best.
        choice = int(summary.log_densities.argmax())
        kept = sizes >= LEAST_TAILED_SIZE
        if not kept.any() or not (reassign or kept.all()):
            return None
        following = self.start(summary.weighted.take(kept), sizes[kept], float(trial.dfs[choice]), rule)
        stride = trial.df_stride ** (0.5 if choice == 0 else 1.2)
        return following and replace(following, df_stride=min(stride, 3.0))
