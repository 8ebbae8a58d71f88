"""Notes on what the search could not settle, which the ranking alone does not show."""

from collections.abc import Iterable, Iterator

import numpy as np

from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.components.packing import unpacked, variances_of
from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.mixture import Solution
from bicpick.clustering.gaps import gap_notes, n_separate_groups
from bicpick.clustering.result import unsettled_notes
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.driver import Outcome, first_sample
from bicpick.clustering.search.plan import Cell, Plan
from bicpick.core.comparison import DECISIVE
from bicpick.core.notes import Note, counted, quoted

_UNSETTLED = 1e-2
_FLAT = 1e-11  # An eigenvalue of the correlation matrix at which covariances are singular in floating point.
_SOLID_ROWS = 10
_MANY_COMPONENTS = 8  # A few Gaussians that overlap are what a mixture is for. This many only trace a density.


def diagnostics(data: ClusterData, plan: Plan, outcome: Outcome, covariance: Floats) -> Iterator[Note]:
    yield from _collinearity_notes(data.columns.names, covariance, data.n_obs)
    if (leader := next(iter(plan.scores(outcome.solutions, data.n_obs)), None)) is None:
        return
    best, mixture = outcome.solutions[leader[0]][leader[1]], plan.mixtures[leader[1]]
    sample, n_distinct = first_sample(data, plan.sample_size, plan.seed), len(data.sample)
    if n_distinct <= max(outcome.solutions) and n_distinct < data.n_obs:
        yield Note(
            "few_distinct_rows",
            f"The data have only {counted(n_distinct, 'distinct row')}. A component on one of them has no "
            "variance and an unbounded likelihood, so such fits are excluded. Treat the values as categories.",
            doubt=True,
        )
    elif data.columns.steps.any() and (count := _narrow_count(plan, sample, outcome.solutions, leader, best)):
        yield Note(
            "narrow_clusters",
            f"The data may hold {count} clusters, some narrower than half a recording step, which a mixture "
            "cannot tell from a collapse onto tied values. k-means allows for rounding; compare its answer.",
            doubt=True,
        )
    if leader[0] >= _MANY_COMPONENTS:
        n_groups = n_separate_groups(best.parameters, sample, mixture.classify(best.parameters, sample.values)[0])
        yield from gap_notes(leader[0], n_groups) if 2 * n_groups <= leader[0] else ()
    yield from unsettled_notes(outcome.shortfall)
    if best.gain > max(_UNSETTLED, 1e-8 * data.n_obs):
        yield Note(
            "not_converged",
            f"EM was still gaining {best.gain:.2g} in log-likelihood per cycle when the best fit was stopped; "
            "its components overlap too much for their parameters to be well determined. Try fewer clusters.",
            doubt=True,
        )


def _collinearity_notes(names: tuple[str, ...], covariance: Floats, n_obs: int) -> Iterator[Note]:
    scales = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / scales / scales[:, None])
    if n_obs > len(names) + 2 and variances[0] < _FLAT:
        tied = [name for name, share in zip(names, axes[:, 0], strict=True) if abs(share) > 1e-3]
        yield Note(
            "nearly_collinear",
            f"{quoted(tied)} determine one another almost exactly, so rounding error can decide the clusters. "
            "Leave one of them out.",
            doubt=True,
        )


def _narrow_count(plan: Plan, sample: Sample, counts: Iterable[int], leader: Cell, best: Solution) -> int | None:
    """The count of a first partition that has collapsed, yet beats the leader even when widened to the floor."""
    mixture, n_obs = plan.mixtures[leader[1]], sample.n_obs
    assert isinstance(mixture.component, Gaussian)

    def score(count: int, component: Gaussian, parameters: Floats) -> float:
        n_params = count - 1 + sum(component.parameter_counts(count).values())
        return n_params * np.log(n_obs) - 2 * mixture.summarise(parameters, sample).log_likelihood

    least, found = score(leader[0], mixture.component, best.parameters) - DECISIVE, None
    components = [Gaussian(code, mixture.component.floor, mixture.component.rounding) for code in ("EEI", "VVI")]
    for count, starts in plan.first_starts(sample, [count for count in counts if 1 < count <= n_obs / 3]).items():
        for start in starts:
            for component in components[: 1 + (unpacked(start)[0].min() * n_obs >= _SOLID_ROWS)]:
                parameters, floor = component.start(start), component.constraints.floor[-1]
                if np.any(variances_of(parameters) < floor):
                    variances_of(parameters)[:] += floor
                    if (widened := score(count, component, parameters)) < least:
                        least, found = widened, count
    return found
