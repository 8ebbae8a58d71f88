"""When a large, wide table is not worth refining, which there takes a hundred times as long as k-means."""

import numpy as np

from bicpick.clustering.em.fused import most_probable
from bicpick.clustering.gaps import n_separate_groups
from bicpick.clustering.kmeans.candidates import Candidates, moments_under
from bicpick.clustering.sample import Sample, is_vast
from bicpick.runtime.workers import random_stream

_ROWS_PER_CLUSTER, _LEAST_ROWS = 40, 2_000
_FEW_MOVES = 0.02


def is_futile(plain: Candidates, rows: Sample, seed: int) -> bool:
    """Whether the count is unsettled and would stay so, for the `plain` partitions of these rows.

    The leader is then at the top of the range or slices a continuum. Refinement helps by moving the boundaries and
    by allowing heavy tails. But nearly every row is in its most probable cluster already, and no tails could make up
    the lead over half as many clusters, since a scale for each row would not.
    """
    if not is_vast(*rows.values.shape) or not (leaders := plain.leaders()):
        return False
    (score, leader), count = leaders[0], leaders[0][1].n_clusters
    lead = next((behind - score for behind, other in leaders if 2 * other.n_clusters <= count), 0.0)
    gaussians = plain.gaussians(leader.code, leader.moments or moments_under(leader.rule, rows))
    sample = rows.drawn(max(_LEAST_ROWS, _ROWS_PER_CLUSTER * count), random_stream(seed, count))
    (likeliest, distances), labels = (
        most_probable(gaussians, sample.values, plain.columns.rounding),
        leader.rule(sample.values),
    )
    shares = sample.frequencies / sample.n_obs
    by_tails = rows.n_obs * rows.values.shape[1] * (np.log(shares @ distances) - shares @ np.log(distances + 1e-300))
    if shares @ (likeliest != labels) > _FEW_MOVES or not by_tails < lead:
        return False
    is_at_top = count == max(other.n_clusters for _, other in plain.cells())
    return is_at_top or 2 * n_separate_groups(gaussians, sample, labels) <= count
