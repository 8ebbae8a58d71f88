"""The search of a large, wide table, which can afford few fits and so sets out from the count at k-means' elbow."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.finishing import beside
from bicpick.clustering.search.walk import Walk
from bicpick.clustering.table.parts.factors import Factors, leading_axes
from bicpick.clustering.table.product import TableMixture
from bicpick.clustering.table.treatment import Treatment

_APART = 5.0  # In standard deviations. The halves of a Gaussian are 2.7 apart, and those of an even stretch 3.5.
_LEAST_ROWS = 10


@dataclass(frozen=True)
class ElbowWalk:
    """The counts beside the leader, in steps as long as its distance from the `elbow`, until none is left there.

    It stays from `least` up. If one component leads, the elbow meant nothing, and the `usual` walk takes over.
    """

    elbow: int
    least: int
    usual: Walk

    def __call__(self, visited: Collection[int], leader: int | None) -> list[int]:
        if leader is None or leader == 1 or 2 in visited:
            return self.usual(visited, leader)
        step = max(abs(leader - self.elbow), 1)
        gaps = (side - leader for side in beside(leader, [*visited, self.least - 1, self.usual.counts[-1] + 1]))
        return [leader + int(math.copysign(min(step, abs(gap) // 2), gap)) for gap in gaps if abs(gap) > 1]


def n_groups_apart(points: Sample, weights: Floats) -> int:
    """The number of a partition's clusters, once any that are not far apart on the line through their means are one.

    A factor of its own lets one component span two such groups, and BIC prefers that where they have few rows each.
    """
    weights = weights[weights.sum(axis=1) >= _LEAST_ROWS]
    shares = weights / weights.sum(axis=1, keepdims=True)
    means = shares @ points.values
    gaps = means - means[:, None]
    variances = np.zeros(gaps.shape[:2])
    for c, own in enumerate(shares):
        variances[c] = own[own > 0] @ np.square((points.values[own > 0] - means[c]) @ gaps[c].T)
    are_close = np.square(np.vecdot(gaps, gaps)) <= _APART**2 * (variances + variances.T) / 2
    groups = np.arange(len(means))
    for first, second in np.argwhere(are_close):
        groups[groups == groups[second]] = groups[first]
    return len(set(groups))


def common_factors(mixtures: Mapping[str, TableMixture], treatment: Treatment, count: int) -> str:
    """The key of the fewest common factors that hold so many means, or else of the most."""
    ranks = {key: part.rank for key, part in _factor_analysers(mixtures, treatment).items() if part.holds_means}
    return min(ranks, key=lambda key: (max(count - 1 - ranks[key], 0), ranks[key]))


def _factor_analysers(mixtures: Mapping[str, TableMixture], treatment: Treatment) -> dict[str, Factors]:
    parts = {
        key: each.component.measurements for key, each in mixtures.items() if each.component.treatment is treatment
    }
    return {key: part for key, part in parts.items() if isinstance(part, Factors) and not part.has_tails}


def likely_family(mixtures: Mapping[str, TableMixture], treatment: Treatment, sample: Sample, weights: Floats) -> str:
    """The key of the factor analysers that suit a partition, so that the search need not climb there rank by rank.

    The likelihood of principal components with equal noise has a closed form (Tipping and Bishop 1999).
    """
    parts = {
        key: part
        for key, part in _factor_analysers(mixtures, treatment).items()
        if not part.holds_means and mixtures[key].component.rows_needed(len(weights)) <= sample.n_obs
    }
    labels, sizes, top = weights.argmax(axis=0), weights.sum(axis=1), max(part.rank for part in parts.values())
    gaps = np.nan_to_num(treatment.view(sample).measured)
    gaps -= (weights @ gaps / sizes[:, None])[labels]
    gaps *= np.sqrt(sample.frequencies)[:, None]
    gaps /= np.sqrt(np.maximum(np.einsum("ij,ij->j", gaps, gaps) / sample.n_obs, treatment.noise_floor))
    d, total = gaps.shape[1], np.vdot(gaps, gaps) / sample.n_obs
    shared, own = leading_axes(gaps, top)[0][None] / sample.n_obs, np.zeros((len(sizes), top))
    for c in range(len(sizes)):
        variances = leading_axes(gaps[labels == c], top)[0]
        own[c, : len(variances)] = variances / sizes[c]

    def score(key: str) -> float:
        part = parts[key]
        if not part.is_shared and sizes.min() <= 2 * (part.rank + 2):
            return math.inf
        spectra, shares = (shared, np.ones(1)) if part.is_shared else (own, sizes / sample.n_obs)
        noise = max((total - shares @ spectra[:, : part.rank].sum(axis=1)) / (d - part.rank), 1e-12)
        log_det = shares @ np.log(np.maximum(spectra[:, : part.rank] / noise, 1)).sum(axis=1) + d * math.log(noise)
        return sample.n_obs * log_det + sum(part.parameter_counts(len(sizes)).values()) * math.log(sample.n_obs)

    return min(parts, key=score)
