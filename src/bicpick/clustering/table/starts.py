"""First guesses for a table's mixtures, from k-means on the rows as points."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from bicpick.clustering.kmeans.moments import Moments
from bicpick.clustering.kmeans.nearest import nearest_labels
from bicpick.clustering.kmeans.path import walk
from bicpick.clustering.kmeans.tiles import tiled
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.table.product import Start
from bicpick.runtime.workers import Workers, random_stream

_STREAM = 2
_WINDOW = 3


class FirstStarts:
    """k-means is run once, for each count up to `top`, on what `as_points` makes of the `scouted` rows.

    Latent classes have many optima, so there `n_random` partitions around random rows are tried as well.
    """

    def __init__(
        self,
        as_points: Callable[[Sample], Sample],
        scouted: Sample,
        top: int,
        n_random: int,
        seed: int,
        workers: Workers,
    ) -> None:
        self._as_points, self._n_random, self._seed = as_points, n_random, seed
        points = as_points(scouted)
        self._metric = np.ones(points.values.shape[1])
        self._path = walk(tiled(points, self._metric), range(1, top + 1), _sites_and_inertia, seed, workers)

    def elbow(self, least: int) -> tuple[float, int]:
        """By what factor k-means' gains drop after some count from `least` on, and that count."""
        logs = [math.log(inertia + 1e-300) for _, inertia in self._path.values()]
        gains = np.maximum(-np.diff(logs), 0) * np.arange(1, len(logs))  # Level, while an even cloud is being cut.
        sums = np.convolve(np.append(gains, 0), np.ones(_WINDOW))  # At i, of the gains up to count i + 2.
        counts = range(least, len(logs) - _WINDOW + 1)
        return max(((sums[k - 2] / (sums[k - 2 + _WINDOW] + 1e-9), k) for k in counts), default=(0, 1))

    def __call__(self, sample: Sample, counts: Sequence[int]) -> dict[int, list[Start]]:
        points, starts = self._as_points(sample).values, {}
        for count in counts:
            random = random_stream(self._seed, _STREAM, count)
            sites = [self._path[count][0]] if count in self._path else []
            n_random = max(self._n_random * (count > 1), not sites)
            sites += [points[random.choice(len(points), count, count > len(points))] for _ in range(n_random)]
            partitions = (nearest_labels(points, self._metric, each) for each in sites)
            starts[count] = [Start((np.arange(count)[:, None] == labels) * sample.frequencies) for labels in partitions]
        return starts


def _sites_and_inertia(sites: Floats, moments: Moments) -> tuple[Floats, float]:
    return sites, moments.inertia
