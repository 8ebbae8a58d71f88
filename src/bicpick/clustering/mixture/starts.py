"""First guesses, which every family of a count shares: hierarchies, k-means, slices and random partitions."""

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.kmeans.path import centres_by_count
from bicpick.clustering.mixture.components import Floats, moments_of_partition
from bicpick.clustering.mixture.hierarchy import partitions
from bicpick.runtime.workers import Workers, random_stream

_HIERARCHY_ROWS = 500
_HIERARCHY_WORK = 3e8  # Rows squared times columns cubed.
_NEIGHBOUR = 5
FIRST_NOISE_WEIGHT = 0.15


def first_starts(
    rows: Floats, counts: list[int], scales: Floats, n_random: int, noise: bool, seed: int, workers: Workers
) -> dict[int, list[Floats]]:
    """Moments of partitions of `rows` for each count, the most promising first."""
    if noise:
        rows = _without_sparsest(rows, scales)
    standard = rows / scales
    random = random_stream(seed, 1)
    n_few = max(min(_HIERARCHY_ROWS, int((_HIERARCHY_WORK / len(scales) ** 3) ** 0.5)), 3 * counts[-1])
    few = np.sort(random.permutation(len(rows))[:n_few])
    half_sphered, sphered = _sphered(standard)
    views = [half_sphered, standard] if len(scales) > 1 else [standard]

    found: dict[int, list[Floats]] = {count: [] for count in counts}

    def keep(count: int, of_rows: Floats, labels: NDArray[np.int64]) -> None:
        start = moments_of_partition(of_rows, labels)
        start[:, -1, -1] *= 1 - noise * FIRST_NOISE_WEIGHT
        if len(start) == count and not (count == 1 and found[1]):
            found[count].append(start)

    for tree in workers.map(lambda view: partitions(view[few], counts, workers.stop), views):
        for count, labels in tree.items():
            keep(count, rows[few], labels)
    for view in [standard, rows] if scales.max() > 1.5 * scales.min() else [standard]:
        for count, centres in centres_by_count(view, counts[-1], seed, workers).items():
            if count in found:
                keep(count, rows, _nearest(view, centres))
    ranks = np.argsort(np.argsort(sphered[:, 0], kind="stable"))
    for count in (count for count in counts if 1 < count <= len(rows)):
        # Equal slices along the longest axis: unlike the other starts, they isolate no small group.
        keep(count, rows, ranks * count // len(rows))
        random = random_stream(seed, 2, count)
        for restart in range(n_random):
            view = standard if restart % 2 else sphered
            keep(count, rows, _nearest(view, view[random.choice(len(rows), count, replace=False)]))
    return found


def _sphered(standard: Floats) -> tuple[Floats, Floats]:
    """Principal components with their spreads evened out half way (Scrucca and Raftery 2015), and fully."""
    left, spreads, _ = np.linalg.svd(standard - standard.mean(axis=0), full_matrices=False)
    return left * np.sqrt(spreads), left


def _nearest(points: Floats, centres: Floats) -> NDArray[np.int64]:
    return np.argmin(np.square(centres).sum(axis=1) - 2 * points @ centres.T, axis=1)


def _without_sparsest(rows: Floats, scales: Floats) -> Floats:
    """Outliers would each take a cluster of the first partitions, so the loneliest rows are left to the noise."""
    from scipy.spatial import KDTree

    distances = KDTree(rows / scales).query(rows / scales, [min(_NEIGHBOUR + 1, len(rows))])[0][:, 0]
    return rows[distances <= np.quantile(distances, 1 - FIRST_NOISE_WEIGHT, method="higher")]
