"""One k-means partition that can gain and lose clusters without starting over."""

import math
from concurrent.futures import CancelledError

import numpy as np

from bicpick.clustering.kmeans import lloyd
from bicpick.clustering.kmeans.bounded import BoundedLloyd
from bicpick.clustering.kmeans.direct import DirectLloyd, is_small
from bicpick.clustering.kmeans.moments import Moments, Places, RunningMoments
from bicpick.clustering.kmeans.tiles import Tiles
from bicpick.clustering.sample import Floats

_AXIS_ROWS = 256
_SQUARINGS = 6
_NUDGE = 1e-30
_SPLIT_OFFSET = 0.05  # In standard deviations: so close that both halves keep the parent's rows at first.


class Partition:
    """Starts as one cluster, with room for `capacity`. `sites` and `inertia` are in the metric's units."""

    def __init__(self, tiles: Tiles, capacity: int, tolerance: float, stop: Places) -> None:
        self._tiles, self._stop, self.tolerance, self._count = tiles, stop, tolerance, 1
        sample, metric, n_columns = tiles.sample, tiles.metric, len(tiles.metric)
        self._lloyd: lloyd.Lloyd = (
            DirectLloyd(sample, metric, capacity)
            if is_small(len(sample), n_columns, capacity)
            else BoundedLloyd(tiles.cells, capacity)
        )
        self._state, self._weights = self._lloyd.state, np.square(metric)
        self._running = RunningMoments(sample, self._lloyd.order, capacity)
        self._variances = np.zeros(capacity)
        # Each cluster's longest direction and its scatter along that, as they were when it last had changed.
        self._axes, self._lengths = np.zeros((capacity, n_columns)), np.zeros(capacity)
        self._running.put(0, tiles.whole)
        self._state.sizes[0], self._state.sites[0] = tiles.whole.sizes[0], tiles.whole.means[0] * tiles.metric
        self._take_stock()

    def __len__(self) -> int:
        return self._count

    @property
    def sites(self) -> Floats:
        return self._state.sites[: len(self)].copy()

    @property
    def moments(self) -> Moments:
        """A copy, in the data's units."""
        return self._running.first(len(self)).take(np.arange(len(self)))

    def split(self, n_splits: int, most_steps: int) -> bool:
        """Halve the clusters that are longest along their principal axes. False if all are single points."""
        self._renew_axes()
        lengths, state = self._lengths[: len(self)], self._state
        longest = np.argsort(-lengths, kind="stable")[:n_splits].tolist()
        parents = [j for j in longest if lengths[j] > lengths[longest[0]] / 3]
        for parent in parents:
            mean, child = state.sums[parent] / state.sizes[parent], self._add_twin(parent)
            offset = _SPLIT_OFFSET * math.sqrt(lengths[parent] / state.sizes[parent]) * self._axes[parent]
            self._move(parent, mean - offset)
            self._move(child, mean + offset)
        self.settle(most_steps)
        return bool(parents)

    def merge(self, most_steps: int) -> None:
        """Join the two clusters whose union raises the inertia least (Ward 1963)."""
        state, running, count = self._state, self._running, len(self)
        first, second = lloyd.cheapest_merge(running.means[:count] * self._tiles.metric, running.sizes[:count])
        running.join(first, second)
        for cluster in (first, second):
            self._move(cluster, running.means[first] * self._tiles.metric)
        # The union takes the weaker of their bounds.
        state.slack[:, first] = np.minimum(state.slack[:, first], state.slack[:, second])
        state.drift[first], state.sizes[first] = max(state.drift[first], state.drift[second]), running.sizes[first]
        self._drop(second)
        self._take_stock()
        self.settle(most_steps)

    def restart(self, sites: Floats, most_steps: int) -> None:
        """Go from one cluster straight to these sites."""
        state, self._count = self._state, len(sites)
        state.sites[: len(sites)], state.drift[: len(sites)], self._variances[:] = sites, 1, self._variances[0]
        self._running.sizes[0] = 0  # Counting afresh is quicker than removing most of the rows.
        self.settle(most_steps)

    def settle(self, most_steps: int) -> None:
        state = self._state
        lloyd.set_tolerance(state, self._variances[: len(self)], self.tolerance)
        self._lloyd.settle(len(self), most_steps, self._stop)
        if self._stop[0]:
            raise CancelledError
        self._running.follow(state.labels)
        for empty in (empties := np.flatnonzero(state.sizes[: len(self)] == 0)[::-1].tolist()):
            self._drop(empty)
        self._take_stock()
        if empties:
            self.settle(1)

    def _take_stock(self) -> None:
        count, running = len(self), self._running
        sizes, inertias = running.sizes[:count], running.diagonals[:count] @ self._weights
        self._state.sums[:count] = running.means[:count] * self._tiles.metric * sizes[:, None]
        self._variances[:count], self.inertia = inertias / sizes, float(inertias.sum())

    def _move(self, cluster: int, site: Floats) -> None:
        state, move = self._state, site - self._state.sites[cluster]
        state.drift[cluster] += math.sqrt(move @ move) + _NUDGE
        state.sites[cluster], state.heading[cluster] = site, 0

    def _add_twin(self, parent: int) -> int:
        """A new, empty cluster on its parent's site, where the parent's bounds hold for it too."""
        state, twin = self._state, len(self)
        state.slack[:, twin], state.sites[twin] = state.slack[:, parent], state.sites[parent]
        state.sums[twin] = state.sizes[twin] = state.drift[twin] = 0
        self._variances[twin], self._count = self._variances[parent], twin + 1
        return twin

    def _drop(self, empty: int) -> None:
        """The last cluster takes its number."""
        state, last = self._state, len(self) - 1
        self._running.renumber(last, empty)
        state.labels[:], self._count = self._running.labels, last
        for by_cluster in (
            state.slack.T,
            state.sites,
            state.drift,
            state.heading,
            state.sizes,
            self._axes,
            self._lengths,
        ):
            by_cluster[empty] = by_cluster[last]
        state.drift[empty] += _NUDGE  # With a lower number it wins more ties, so its rows are looked at again.

    def _renew_axes(self) -> None:
        running, metric = self._running, self._tiles.metric
        stale = np.flatnonzero(running.has_changed[: len(self)])
        running.has_changed[:] = False
        if running.scatter.ndim == 3:
            self._lengths[stale], self._axes[stale] = _longest_axes(running.scatter[stale] * metric * metric[:, None])
        else:
            for cluster in stale.tolist():
                self._lengths[cluster], self._axes[cluster] = self._sampled_axis(cluster)

    def _sampled_axis(self, cluster: int) -> tuple[float, Floats]:
        """For wide data, which keep no full scatter: power iteration on some of the rows."""
        tiles, members = self._tiles, self._lloyd.order[self._state.labels == cluster]
        rows = tiles.sample.values[members[:: len(members) // _AXIS_ROWS + 1]]
        rows -= self._running.means[cluster]
        rows *= tiles.metric
        axis = rows[np.vecdot(rows, rows).argmax()]
        for _ in range(8):
            axis = rows @ axis @ rows
            axis /= math.sqrt(axis @ axis) or 1
        return float(np.square(rows @ axis).mean() * len(members)), axis


def _longest_axes(scatter: Floats) -> tuple[Floats, Floats]:
    """Roughly each matrix's largest eigenvalue and its eigenvector, from a high power of it."""
    power = scatter / (np.einsum("kii->k", scatter)[:, None, None] + 1e-300)
    for _ in range(_SQUARINGS):
        power = power @ power
    axes = power[np.arange(len(power)), np.einsum("kii->ki", power).argmax(axis=1)]
    axes /= np.sqrt(np.vecdot(axes, axes))[:, None] + 1e-300
    return np.einsum("ki,kij,kj->k", axes, scatter, axes), axes
