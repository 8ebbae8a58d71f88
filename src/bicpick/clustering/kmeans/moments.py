"""Size, mean and scatter per cluster: all that the Gaussian likelihood of a partition depends on."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bicpick.clustering.components.packing import packed
from bicpick.clustering.sample import MOST_FULL_COLUMNS, Floats, Labels, Sample
from bicpick.runtime.jit import kernel

Places = NDArray[np.int64]

_CHUNK = 128


@dataclass(frozen=True, eq=False)
class Moments:
    """Shapes (clusters,), (clusters, columns) and (clusters, columns[, columns])."""

    sizes: Floats
    means: Floats
    scatter: Floats

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def is_full(self) -> bool:
        return self.scatter.ndim == 3

    @property
    def diagonals(self) -> Floats:
        return np.einsum("kii->ki", self.scatter) if self.is_full else self.scatter

    @property
    def inertia(self) -> float:
        return float(self.diagonals.sum())

    def packed(self, rounding: Floats) -> Floats:
        """As Gaussians (see `packing`), each row spread by the variances `rounding`. NaN for an empty cluster."""
        with np.errstate(invalid="ignore"):
            scatter = self.scatter if self.is_full else self.scatter[:, None]
            covariances = scatter / self.sizes[:, None, None] + (np.diag(rounding) if self.is_full else rounding)
        return packed(self.sizes / self.sizes.sum(), self.means, covariances)

    def take(self, clusters: NDArray[np.generic] | list[int]) -> "Moments":
        return Moments(self.sizes[clusters], self.means[clusters], self.scatter[clusters])  # type: ignore[index]

    def scaled(self, factors: Floats) -> "Moments":
        """As if each column had been multiplied by its factor."""
        squares = factors * factors[:, None] if self.is_full else factors * factors
        return Moments(self.sizes, self.means * factors, self.scatter * squares)

    def merged(self, other: "Moments") -> "Moments":
        """Cluster by cluster, the moments of both sets of rows (Chan, Golub and LeVeque 1979)."""
        sizes = self.sizes + other.sizes
        share = other.sizes / np.where(sizes > 0, sizes, 1)
        gap = other.means - self.means
        pull = (self.sizes * share)[:, None] * gap
        between = pull[:, :, None] * gap[:, None, :] if self.is_full else pull * gap
        return Moments(sizes, self.means + share[:, None] * gap, self.scatter + other.scatter + between)


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """An empty array that starts on a cache line, which about halves the time of vector loops."""
    spare = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, dtype=np.uint8)
    return np.ndarray(shape, dtype, spare.data, -spare.ctypes.data % 64)


def moments_of(sample: Sample, labels: Labels, n_clusters: int) -> Moments:
    running = RunningMoments(sample, np.arange(len(sample)), n_clusters)
    running.follow(np.require(labels, np.int32, ["C", "W"]))
    return running.first(n_clusters)


class RunningMoments:
    """The moments of up to `capacity` clusters, kept up to date as rows change between them.

    `labels` are those that they describe, of the rows in this `order`. A cluster of size 0 has counted none of its
    rows. `has_changed` marks the clusters that rows have entered or left, until the caller clears it.
    """

    def __init__(self, sample: Sample, order: Places, capacity: int) -> None:
        n_columns = sample.values.shape[1]
        self._is_full = n_columns <= MOST_FULL_COLUMNS
        values, frequencies = (np.require(each, np.float64, ["C", "W"]) for each in (sample.values, sample.frequencies))
        self._rows = values, frequencies, order
        self.labels, self.has_changed = np.zeros(len(order), dtype=np.int32), np.zeros(capacity, dtype=np.bool_)
        self.sizes, self.means = np.zeros(capacity), np.zeros((capacity, n_columns))
        self._scatter = np.zeros((capacity, n_columns if self._is_full else 1, n_columns))
        self._peaks = np.zeros((capacity, n_columns))  # Each scatter's largest diagonal since it was exact.
        self.scatter = self._scatter if self._is_full else self._scatter[:, 0]
        self.diagonals = np.einsum("kii->ki", self.scatter) if self._is_full else self.scatter
        self._heads, self._links = np.full((2, capacity), -1), np.empty((2, len(order)), dtype=np.int64)
        # The padding keeps columns out of each other's cache sets.
        self._room = aligned((n_columns if self._is_full else 1, _CHUNK + 8)), np.empty(n_columns)

    def first(self, n_clusters: int) -> Moments:
        """A view."""
        return Moments(self.sizes[:n_clusters], self.means[:n_clusters], self.scatter[:n_clusters])

    def follow(self, labels: Labels) -> None:
        """Add and remove the rows that moved. A cluster starts afresh where that has cancelled digits."""
        lists, moments = (self._heads, self._links), (self.sizes, self.means, self._scatter, self._peaks)
        while True:
            _list_moves(labels, self.labels, self.sizes, *lists)
            self.has_changed |= self._heads.max(axis=0) >= 0
            if not _apply_moves(*self._rows, *lists, *moments, *self._room):
                return

    def put(self, cluster: int, one: Moments) -> None:
        self.sizes[cluster], self.means[cluster], self.scatter[cluster] = one.sizes[0], one.means[0], one.scatter[0]
        self.has_changed[cluster] = True

    def join(self, first: int, second: int) -> None:
        """Give the second cluster's rows to the first, without a pass over them."""
        every = self.first(len(self.sizes))
        self.put(first, every.take([first]).merged(every.take([second])))
        self.sizes[second], self._peaks[first] = 0, np.maximum(self._peaks[first], self._peaks[second])
        self.labels[np.flatnonzero(self.labels == second)] = first

    def renumber(self, cluster: int, empty: int) -> None:
        for by_cluster in (self.sizes, self.means, self.scatter, self._peaks, self.has_changed):
            by_cluster[empty] = by_cluster[cluster]
        self.sizes[cluster] = 0
        self.labels[np.flatnonzero(self.labels == cluster)] = empty


@kernel(borrows=True)
def _list_moves(labels: Labels, known: Labels, sizes: Floats, heads: Places, links: Places) -> None:
    """For each cluster, linked lists, ended by -1, of the places of the rows that enter it and of those that leave."""
    for place in range(len(labels)):
        old, new = np.uint32(known[place]), np.uint32(labels[place])
        if old != new or sizes[new] == 0:
            links[0, place], heads[0, new], known[place] = heads[0, new], place, new
            if sizes[old] > 0:
                links[1, place], heads[1, old] = heads[1, old], place


@kernel(reorder_sums=True, borrows=True)
def _apply_moves(
    values: Floats,
    frequencies: Floats,
    order: Places,
    heads: Places,
    links: Places,
    sizes: Floats,
    means: Floats,
    scatter: Floats,
    peaks: Floats,
    chunk: Floats,
    sums: Floats,
) -> bool:
    """Use up the lists. Returns whether any cluster has lost too many digits, and was given a size of 0 for that.

    Rows are taken about the mean, or about one of them, so that nothing cancels; and in chunks, which vectorise.
    """
    n_columns, n_lines, any_lost = values.shape[1], scatter.shape[1], False
    for c in range(len(sizes)):
        is_new, is_lost = sizes[c] == 0, False
        if heads[0, c] < 0 and heads[1, c] < 0:
            continue
        for a in range(n_columns):
            own, sums[a] = a if n_lines > 1 else 0, 0.0
            if is_new:
                means[c, a], peaks[c, a] = values[order[heads[0, c]], a], 0.0
                for b in range(n_lines):
                    scatter[c, b, a] = 0.0
            elif scatter[c, own, a] > peaks[c, a]:
                peaks[c, a] = scatter[c, own, a]
        while heads[0, c] >= 0 or heads[1, c] >= 0:
            side, length = 0 if heads[0, c] >= 0 else 1, 0
            sign = 1.0 - 2 * side
            for i in range(_CHUNK):
                place = heads[side, c]
                if place < 0:
                    break
                row, heads[side, c], length = np.uint64(order[place]), links[side, place], i + 1
                weight, root = sign * frequencies[row], math.sqrt(frequencies[row])
                sizes[c] += weight
                for a in range(n_columns if n_lines > 1 else 0):
                    gap = values[row, a] - means[c, a]
                    chunk[a, i] = root * gap
                    sums[a] += weight * gap
                for a in range(0 if n_lines > 1 else n_columns):
                    gap = values[row, a] - means[c, a]
                    scatter[c, 0, a] += weight * gap * gap
                    sums[a] += weight * gap
            for a in range(n_columns if n_lines > 1 else 0):
                for b in range(a + 1):
                    total = 0.0
                    for i in range(length):
                        total += chunk[a, i] * chunk[b, i]
                    scatter[c, a, b] += sign * total
        for a in range(n_columns if sizes[c] > 0 else 0):
            own, shift = a if n_lines > 1 else 0, sums[a] / sizes[c]
            means[c, a] += shift
            before = scatter[c, own, a]
            after = before - shift * sums[a]
            scatter[c, own, a] = after if after > 0 else 0.0
            is_lost |= 16 * after < before or 16 * after < peaks[c, a]
            for b in range(own):
                scatter[c, a, b] -= shift * sums[b]
                scatter[c, b, a] = scatter[c, a, b]
        if is_lost and not is_new:
            sizes[c], any_lost = 0.0, True
    return any_lost
