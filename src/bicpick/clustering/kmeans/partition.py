"""One k-means partition that can gain and lose clusters without starting over."""

from concurrent.futures import CancelledError

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.kmeans import lloyd
from bicpick.clustering.kmeans.moments import Moments, rows_by_cluster
from bicpick.clustering.kmeans.tiles import Tiles
from bicpick.clustering.sample import Floats, Labels

_AXIS_ROWS = 256
_SPLIT_OFFSET = 0.05  # In standard deviations: so close that both halves keep the parent's rows at first.


class Partition:
    """Starts as one cluster, with room for `capacity`. `moments` and `sites` are in the metric's units."""

    def __init__(self, tiles: Tiles, capacity: int, tolerance: float, stop: NDArray[np.int64]) -> None:
        self._tiles, self._stop, self.tolerance = tiles, stop, tolerance
        n_rows, n_columns = tiles.sample.values.shape
        self._state = lloyd.state_for(n_rows, capacity, n_columns)
        self.moments = tiles.whole
        self._summarised = self._state.labels.copy()  # The labels that `moments` describe.
        self._peaks = np.zeros((capacity, n_columns))  # Each scatter's largest diagonal since it was exact.
        self._axes: list[tuple[float, Floats] | None] = [None]
        self._state.sizes[0] = tiles.sample.n_obs
        self._state.sites[0] = self.moments.means[0]
        self._state.sums[0] = tiles.sample.n_obs * self._state.sites[0]

    def __len__(self) -> int:
        return len(self.moments)

    @property
    def sites(self) -> Floats:
        return self._state.sites[: len(self)].copy()

    def split(self, n_splits: int, most_steps: int) -> bool:
        """Halve the clusters that are longest along their principal axes. False if all are single points."""
        axes = self._principal_axes()
        lengths = np.array([length for length, _ in axes])
        parents = [j for j in np.argsort(-lengths, kind="stable")[:n_splits] if lengths[j] > lengths.max() / 3]
        state, first_child = self._state, len(self)
        self._add_twins(parents)
        for child, parent in enumerate(parents, first_child):
            mean = state.sums[parent] / state.sizes[parent]
            offset = _SPLIT_OFFSET * np.sqrt(lengths[parent] / state.sizes[parent]) * axes[parent][1]
            self._move(parent, mean - offset)
            self._move(child, mean + offset)
        self.settle(most_steps)
        return bool(parents)

    def merge(self, most_steps: int) -> None:
        """Join the two clusters whose union raises the inertia least (Ward 1963)."""
        state, sizes = self._state, self.moments.sizes
        first, second = lloyd.cheapest_merge(self.moments.means, sizes)
        mean = (state.sums[first] + state.sums[second]) / (sizes[first] + sizes[second])
        self._move(first, mean)
        self._move(second, mean)
        # Ties go to the lower number, so one assignment empties the second. Its moments need no pass over rows.
        lloyd.settle(self._tiles.cells, self._tiles.frequencies, state, len(self), 1, self._stop)
        union = self.moments.take([first]).merged(self.moments.take([second]))
        self.moments = self.moments.replaced(np.arange(len(self)) == first, union)
        np.putmask(self._summarised, self._summarised == second, first)
        self._peaks[first], self._axes[first] = np.maximum(self._peaks[first], self._peaks[second]), None
        self._drop(second)
        self.settle(most_steps)

    def restart(self, sites: Floats, most_steps: int) -> None:
        """Go from one cluster straight to these sites."""
        self._add_twins([0] * (len(sites) - 1))
        for cluster, site in enumerate(sites):
            self._move(cluster, site)
        self.settle(most_steps)

    def settle(self, most_steps: int) -> None:
        state = self._state
        lloyd.set_tolerance(state, self.moments, self.tolerance)
        lloyd.settle(self._tiles.cells, self._tiles.frequencies, state, len(self), most_steps, self._stop)
        if self._stop[0]:
            raise CancelledError
        self._refresh_moments()
        for empty in np.flatnonzero(state.sizes[: len(self)] == 0)[::-1].tolist():
            self._drop(empty)

    def _move(self, cluster: int, site: Floats) -> None:
        state = self._state
        state.drift[cluster] += np.linalg.norm(site - state.sites[cluster]) + 1e-30
        state.sites[cluster], state.heading[cluster] = site, 0

    def _add_twins(self, parents: list[int]) -> None:
        """New, empty clusters on their parents' sites, where the parents' bounds hold for them too."""
        state, twins = self._state, slice(len(self), len(self) + len(parents))
        state.slack[:, twins], state.sites[twins] = state.slack[:, parents], state.sites[parents]
        state.sums[twins] = state.sizes[twins] = state.drift[twins] = 0
        self.moments = self.moments.joined(self.moments.take(parents))
        self._axes += [None] * len(parents)

    def _drop(self, empty: int) -> None:
        state, n_clusters = self._state, len(self)
        for labels in (state.labels, self._summarised):
            np.subtract(labels, labels > empty, out=labels)
        for by_cluster in (state.slack.T, state.sites, state.heading, state.sums, state.sizes, self._peaks):
            by_cluster[empty : n_clusters - 1] = by_cluster[empty + 1 : n_clusters]
        self.moments = self.moments.take(np.arange(n_clusters) != empty)
        del self._axes[empty]

    def _refresh_moments(self) -> None:
        """Add and remove the rows that moved. Start afresh where that is cheaper, or would cancel digits."""
        state, n_clusters = self._state, len(self)
        places = np.flatnonzero(state.labels != self._summarised)
        arrivals, departures = state.labels[places], self._summarised[places]
        self._summarised[places] = arrivals
        moved = self._tiles.frequencies[places]
        traffic = np.bincount(arrivals, moved, n_clusters) + np.bincount(departures, moved, n_clusters)
        afresh = 2 * traffic > state.sizes[:n_clusters]
        updated = (traffic > 0) & ~afresh

        grown = self.moments.take(updated).merged(self._moments_at(places, arrivals, updated))
        moments = self.moments.replaced(updated, grown.without(self._moments_at(places, departures, updated)))
        peaks = self._peaks[:n_clusters]
        peaks[updated] = np.maximum(peaks[updated], grown.diagonals)
        afresh |= updated & np.any(moments.diagonals <= peaks / 16, axis=1)
        peaks[afresh] = 0
        if afresh.any():
            moments = moments.replaced(afresh, self._moments_at(None, state.labels, afresh))
        self.moments = moments

        state.sums[:n_clusters] = self.moments.sizes[:, None] * self.moments.means
        for cluster in np.flatnonzero(traffic):
            self._axes[cluster] = None

    def _moments_at(self, places: NDArray[np.int64] | None, labels: Labels, wanted: NDArray[np.bool_]) -> Moments:
        """Of the `wanted` clusters, over the rows at `places` in tile order, or over all."""
        chosen, starts = rows_by_cluster(labels, wanted)
        return self._tiles.moments(chosen if places is None else places[chosen], starts)

    def _principal_axes(self) -> list[tuple[float, Floats]]:
        """Each cluster's scatter along its longest direction, and that direction."""
        stale = [cluster for cluster, axis in enumerate(self._axes) if axis is None]
        fresh = _exact_axes(self.moments.take(stale)) if self.moments.is_full else self._sampled_axes(stale)
        for cluster, axis in zip(stale, fresh, strict=True):
            self._axes[cluster] = axis
        return [axis for axis in self._axes if axis is not None]

    def _sampled_axes(self, clusters: list[int]) -> list[tuple[float, Floats]]:
        """For wide data, which keep no full scatter: power iteration on some of the rows."""
        tiles, axes = self._tiles, []
        places, starts = rows_by_cluster(self._state.labels, np.isin(np.arange(len(self)), clusters))
        for cluster, members in zip(clusters, np.split(tiles.order[places], starts[1:-1]), strict=False):
            some = members[:: len(members) // _AXIS_ROWS + 1]
            rows = tiles.sample.values[some] * tiles.metric - self.moments.means[cluster]
            axis = rows[np.einsum("ij,ij->i", rows, rows).argmax()]
            for _ in range(8):
                axis = rows.T @ (rows @ axis)
                axis /= np.linalg.norm(axis) or 1
            axes.append((float(np.square(rows @ axis).mean() * len(members)), axis))
        return axes


def _exact_axes(moments: Moments) -> list[tuple[float, Floats]]:
    lengths, directions = np.linalg.eigh(moments.scatter)
    return list(zip(lengths[:, -1].tolist(), directions[:, :, -1], strict=True))
