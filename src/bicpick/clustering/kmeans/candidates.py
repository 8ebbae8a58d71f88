"""The partitions met so far, and the best of them for each count and family.

A partition is stored as the rule that assigns rows, never as labels.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from bicpick.clustering.columns import Columns
from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.em.fused import FusedMixture, most_probable
from bicpick.clustering.families import CLOSED_FORMS, TAILS
from bicpick.clustering.kmeans.moments import Moments, moments_of
from bicpick.clustering.kmeans.nearest import nearest_labels
from bicpick.clustering.kmeans.textbook import STANDARDIZED
from bicpick.clustering.sample import MOST_FULL_COLUMNS, Floats, Labels, Sample
from bicpick.clustering.search.plan import Cell, penalty_of
from bicpick.core.criteria import Criterion

REFINED, UNSCORED = "refined", "not scored"


@dataclass(frozen=True, eq=False)
class NearestCentre:
    """k-means proper: the nearest of `sites`, after each column is multiplied by `metric`."""

    metric: Floats
    sites: Floats

    def __len__(self) -> int:
        return len(self.sites)

    def __call__(self, values: Floats) -> Labels:
        return nearest_labels(values, self.metric, self.sites)


@dataclass(frozen=True, eq=False)
class MostProbable:
    """The most probable of some Gaussians or Student t's, for a row that is spread by the variances `rounding`."""

    parameters: Floats
    rounding: Floats

    def __len__(self) -> int:
        return len(self.parameters)

    def __call__(self, values: Floats) -> Labels:
        return most_probable(self.parameters, values, self.rounding)[0]


Rule = NearestCentre | MostProbable


def moments_under(rule: Rule, sample: Sample) -> Moments:
    return moments_of(sample, rule(sample.values), len(rule))


def partition_mixture(code: str, columns: Columns) -> FusedMixture:
    component = Gaussian(code, columns.precisions**2, columns.rounding, is_partition=True)
    return FusedMixture(component=component, is_hard=True, scales=columns.scales)


@dataclass(frozen=True, eq=False)
class Candidate:
    """One partition under one family. `outcome` is its log-likelihood over all rows, or why it has none.

    `source` names the metric that k-means ran in, or is `REFINED`. `tails` are the fitted Student t's, if any.
    `moments` are over all rows, and are kept only for the partitions that had a pass of their own.
    """

    rule: Rule
    source: str
    code: str
    outcome: float | str
    inertias: tuple[float, float] = (math.nan, math.nan)  # In the data's units, and in the metric's.
    is_converged: bool = False
    tails: Floats | None = field(default=None, repr=False)
    moments: Moments | None = field(default=None, repr=False)

    @property
    def n_clusters(self) -> int:
        return len(self.rule)


class Candidates:
    """Partitions of `n_obs` observations, each scored in the families `codes`."""

    def __init__(self, codes: Sequence[str], columns: Columns, n_obs: int, criterion: Criterion) -> None:
        self.codes, self.columns, self.n_obs, self.criterion = codes, columns, n_obs, criterion
        every_code = (code + end for end in ("", TAILS) for code in CLOSED_FORMS)
        self.mixtures = {code: partition_mixture(code, columns) for code in every_code}
        self._cells: dict[Cell, dict[str, tuple[float, Candidate]]] = {}

    def gaussians(self, code: str, moments: Moments) -> Floats:
        """A family's estimates for a partition with these moments."""
        return self.mixtures[code].component.start(moments.packed(self.columns.rounding))

    def scored(self, rule: Rule, source: str, moments: Moments, is_converged: bool = False) -> list[Candidate]:
        """A partition with these moments, under each family. One with tails is `UNSCORED`, as it has no closed form."""
        gaussians, n_obs = moments.packed(self.columns.rounding), round(moments.sizes.sum())
        inertias = moments.inertia, moments.scaled(rule.metric).inertia if isinstance(rule, NearestCentre) else math.nan
        outcomes = {code: _outcome(self.mixtures[code].component, gaussians, n_obs) for code in self.codes}
        return [Candidate(rule, source, *item, inertias, is_converged, moments=moments) for item in outcomes.items()]

    def n_params(self, candidate: Candidate) -> int:
        return sum(self.mixtures[candidate.code].parameter_counts(candidate.n_clusters).values())

    def score(self, candidate: Candidate) -> float:
        """It only steers the search: `Comparison` does the ranking."""
        if isinstance(candidate.outcome, str):
            return math.inf
        if self.criterion == STANDARDIZED:
            return candidate.inertias[1] + candidate.n_clusters * math.log(self.n_obs)
        return penalty_of(self.criterion, self.n_params(candidate), self.n_obs) - 2 * candidate.outcome

    def add(self, candidates: Iterable[Candidate]) -> None:
        """Each replaces any candidate of the same count, family and source."""
        for each in candidates:
            self._cells.setdefault((each.n_clusters, each.code), {})[each.source] = self.score(each), each

    def cells(self, *, refined: bool = True) -> Iterator[tuple[float, Candidate]]:
        """The best of each count and family, with its score."""
        for by_source in self._cells.values():
            if scored := [pair for source, pair in by_source.items() if refined or source != REFINED]:
                yield first_best(scored)

    def leaders(self, *, refined: bool = True) -> list[tuple[float, Candidate]]:
        """The best sound candidate of each count, best first."""
        by_count: dict[int, tuple[float, Candidate]] = {}
        for score, candidate in sorted(self.cells(refined=refined), key=lambda pair: pair[0]):
            if score < math.inf:
                by_count.setdefault(candidate.n_clusters, (score, candidate))
        return list(by_count.values())


def first_best(scored: Sequence[tuple[float, Candidate]]) -> tuple[float, Candidate]:
    """A later candidate must win by more than rounding error."""
    least = min(score for score, _ in scored)
    return next(pair for pair in scored if pair[0] <= least + 1e-6)


def _outcome(component: Gaussian, gaussians: Floats, n_obs: int) -> float | str:
    if component.is_full and gaussians.shape[1] < gaussians.shape[2]:
        return f"not scored: full covariances are limited to {MOST_FULL_COLUMNS} columns"
    if n_obs < component.rows_needed(len(gaussians)):
        return "too few rows for this many clusters" if len(gaussians) > 1 else "too few rows for this family"
    if len(gaussians) > 1 and gaussians[:, -1, -1].min() * n_obs < component.constraints.least_rows - 0.5:
        return "degenerate: a cluster has too few rows for a covariance of its own"
    if component.has_tails:
        return UNSCORED
    log_likelihood = component.partition_log_likelihood(gaussians, n_obs)
    return "degenerate: a cluster has no spread in some direction" if math.isnan(log_likelihood) else log_likelihood
