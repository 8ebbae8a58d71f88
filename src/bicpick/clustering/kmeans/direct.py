"""Lloyd's iteration for small jobs: every row's distance from every site, by a kernel that compiles quickly."""

from typing import Any

import numpy as np

from bicpick.clustering.kmeans import lloyd
from bicpick.clustering.kmeans.lloyd import follow_means
from bicpick.clustering.kmeans.moments import Places
from bicpick.clustering.sample import Floats, Labels, Sample
from bicpick.runtime.jit import kernel

_MOST_ROWS, _MOST_CELLS, _MOST_DISTANCES = 2_048, 40_000, 130_000


def is_small(n_rows: int, n_columns: int, n_sites: int = 1) -> bool:
    return n_rows <= _MOST_ROWS and n_rows * n_columns <= _MOST_CELLS and n_rows * n_sites <= _MOST_DISTANCES


class DirectLloyd:
    """It keeps no bounds, and takes the rows in their own order."""

    def __init__(self, sample: Sample, metric: Floats, capacity: int) -> None:
        n_rows, self.order = len(sample), np.arange(len(sample))
        self.state = lloyd.state_for(n_rows, 0, capacity, len(metric))
        self._rows = np.multiply(sample.values.T, metric[:, None], order="C"), np.array(sample.frequencies, np.float64)
        self._room = np.empty((capacity, n_rows)), np.full(n_rows, np.inf), np.zeros(n_rows, dtype=np.int64)

    def settle(self, n_clusters: int, most_steps: int, stop: Places) -> None:
        state = self.state
        arguments: list[Any] = [*self._rows, *self._room, state.labels, *state.by_cluster, n_clusters, most_steps]
        _settle(*arguments)


@kernel(calls=[lloyd], borrows=True)
def _settle(
    columns: Floats,
    frequencies: Floats,
    squared: Floats,
    least: Floats,
    owners: Places,
    labels: Labels,
    sites: Floats,
    drift: Floats,
    heading: Floats,
    sums: Floats,
    sizes: Floats,
    least_move: Floats,
    n_clusters: int,
    most_steps: int,
) -> None:
    n_columns, n_rows = columns.shape
    for step in range(most_steps):
        for site in range(n_clusters):
            for column in range(n_columns if step == 0 or drift[site] > 0 else 0):
                centre = sites[site, column]
                for row in range(n_rows):
                    gap = columns[column, row] - centre
                    squared[site, row] = gap * gap + (squared[site, row] if column else 0.0)
            for row in range(n_rows):
                distance, best = squared[site, row], least[row]
                # A plain choice of the owner would be compiled to a masked store, which is slow.
                vote, owner = site if distance < best else 0, owners[row]
                least[row], owners[row] = distance if distance < best else best, vote if vote > owner else owner
        for row in range(n_rows):
            old, new = labels[row], owners[row]
            labels[row], frequency, least[row], owners[row] = new, frequencies[row], np.inf, 0
            if old != new and frequency:
                sizes[old] -= frequency
                sizes[new] += frequency
                for column in range(n_columns):
                    sums[old, column] -= frequency * columns[column, row]
                    sums[new, column] += frequency * columns[column, row]
        if not follow_means(sites, drift, heading, sums, sizes, least_move, n_clusters, most_steps - step - 1):
            return
