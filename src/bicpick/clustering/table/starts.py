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
_RISE = 1.5


class FirstStarts:
    """k-means is run once, for each count up to `top`, on what `as_points` makes of the `scouted` rows.

    It goes on towards `most` while its gains are rising, as they do before an elbow.
    Latent classes have many optima, so there `n_random` partitions around random rows are tried as well.
    """

    def __init__(
        self,
        as_points: Callable[[Sample], Sample],
        scouted: Sample,
        top: int,
        most: int,
        n_random: int,
        seed: int,
        workers: Workers,
    ) -> None:
        self._as_points, self._n_random, self._seed = as_points, n_random, seed
        points = as_points(scouted)
        self._metric = np.ones(points.values.shape[1])
        tiles = tiled(points, self._metric)
        self._path = walk(tiles, range(1, top + 1), _sites_and_inertia, seed, workers)
        while top < most and top in self._path and self._is_rising():
            further = range(top + 1, min(2 * top, most) + 1)
            self._path, top = self._path | walk(tiles, further, _sites_and_inertia, seed, workers), further[-1]

    def elbow(self, least: int) -> tuple[float, int]:
        """By what factor k-means' gains drop after some count from `least` on, and that count."""
        sums = np.convolve(np.append(self._gains(), 0), np.ones(_WINDOW))  # At i, of the gains up to count i + 2.
        counts = range(least, len(self._path) - _WINDOW + 1)
        return max(((sums[k - 2] / (sums[k - 2 + _WINDOW] + 1e-9), k) for k in counts), default=(0, 1))

    def _gains(self) -> Floats:
        """Each further cluster's fall in log inertia, times the count. They are level while an even cloud is cut."""
        logs = [math.log(inertia + 1e-300) for _, inertia in self._path.values()]
        return np.maximum(-np.diff(logs), 0) * np.arange(1, len(logs))

    def _is_rising(self) -> bool:
        _, middle, last = np.array_split(self._gains(), 3)
        return len(last) >= _WINDOW and bool(last.mean() > _RISE * middle.mean())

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
