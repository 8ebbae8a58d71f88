"""Size, mean and scatter per cluster: all that the Gaussian likelihood of a partition depends on."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components.packing import packed
from bicpick.clustering.sample import MOST_FULL_COLUMNS, Floats, Labels, Sample
from bicpick.runtime.jit import kernel

_CHUNK = 128
_UNWEIGHTED = np.empty(0)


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

    def joined(self, other: "Moments") -> "Moments":
        """These clusters followed by the other's."""
        pairs = ((self.sizes, other.sizes), (self.means, other.means), (self.scatter, other.scatter))
        return Moments(*map(np.concatenate, pairs))

    def merged(self, other: "Moments") -> "Moments":
        """Cluster by cluster, the moments of both sets of rows (Chan, Golub and LeVeque 1979)."""
        sizes = self.sizes + other.sizes
        share = other.sizes / np.where(sizes > 0, sizes, 1)
        gap = other.means - self.means
        pull = (self.sizes * share)[:, None] * gap
        between = pull[:, :, None] * gap[:, None, :] if self.is_full else pull * gap
        return Moments(sizes, self.means + share[:, None] * gap, self.scatter + other.scatter + between)

    def without(self, other: "Moments") -> "Moments":
        """Undoes `merged`. It cancels digits where the other rows held most of the scatter."""
        return self.merged(Moments(-other.sizes, other.means, -other.scatter))

    def replaced(self, clusters: NDArray[np.bool_], other: "Moments") -> "Moments":
        sizes, means, scatter = self.sizes.copy(), self.means.copy(), self.scatter.copy()
        sizes[clusters], means[clusters], scatter[clusters] = other.sizes, other.means, other.scatter
        return Moments(sizes, means, scatter)


def aligned(shape: tuple[int, ...]) -> Floats:
    """An empty array that starts on a cache line, which about halves the time of vector loops."""
    size = math.prod(shape)
    spare = np.empty(size + 8)
    start = -spare.ctypes.data % 64 // 8
    return spare[start : start + size].reshape(shape)


def moments_of(sample: Sample, labels: Labels, n_clusters: int) -> Moments:
    rows, starts = rows_by_cluster(labels, np.ones(n_clusters, dtype=np.bool_))
    frequencies = None if sample.n_obs == len(sample) else sample.frequencies
    return moments_of_groups(sample.values[:, :, None], rows, starts, frequencies)


def moments_of_groups(
    cells: Floats, rows: NDArray[np.int64], starts: NDArray[np.int64], frequencies: Floats | None
) -> Moments:
    """The moments of `rows[starts[j]:starts[j + 1]]` for each j.

    `cells` has shape (tiles, columns, rows per tile), the last a power of two.
    """
    n_groups, n_columns = len(starts) - 1, cells.shape[1]
    is_full = n_columns <= MOST_FULL_COLUMNS
    sizes, means = np.zeros(n_groups), np.zeros((n_groups, n_columns))
    scatter = np.zeros((n_groups, n_columns, n_columns if is_full else 1))
    chunk = aligned((n_columns + 1, _CHUNK + 8))  # The padding keeps columns out of each other's cache sets.
    row_weights, tile_bits = _UNWEIGHTED if frequencies is None else frequencies, cells.shape[2].bit_length() - 1
    _accumulate(cells, tile_bits, rows, starts, row_weights, sizes, means, scatter, chunk)
    return Moments(np.rint(sizes), means, scatter if is_full else scatter[:, :, 0])


def rows_by_cluster(labels: Labels, wanted: NDArray[np.bool_]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The rows of the `wanted` clusters, one cluster after another, and where each starts."""
    sizes = np.zeros(len(wanted), dtype=np.int64)
    _place_rows(labels, wanted, sizes, sizes[:0])
    ends = np.cumsum(sizes)
    rows = np.empty(ends[-1], dtype=np.int64)
    _place_rows(labels, wanted, ends - sizes, rows)
    return rows, np.append(0, ends[wanted])


@kernel
def _place_rows(labels: Labels, wanted: NDArray[np.bool_], cursors: NDArray[np.int64], rows: NDArray[np.int64]) -> None:
    """Advance each cluster's cursor over its rows, and write them down unless `rows` is empty."""
    for row in range(len(labels)):
        cluster = np.uint32(labels[row])
        if wanted[cluster]:
            if len(rows):
                rows[cursors[cluster]] = row
            cursors[cluster] += 1


@kernel(reorder_sums=True)
def _accumulate(
    cells: Floats,
    tile_bits: int,
    rows: NDArray[np.int64],
    starts: NDArray[np.int64],
    weights: Floats,
    sizes: Floats,
    means: Floats,
    scatter: Floats,
    chunk: Floats,
) -> None:
    """Rows are gathered in chunks so that the sums vectorise, and taken about one of them so that none cancels."""
    n_columns, lanes = cells.shape[1], cells.shape[2] - 1
    is_full, sums = scatter.shape[2] == n_columns, np.empty(n_columns)
    for group in range(len(sizes)):
        first, last = starts[group], starts[group + 1]
        if first == last:
            continue
        anchor = rows[first]
        for a in range(n_columns):
            means[group, a], sums[a] = cells[anchor >> tile_bits, a, anchor & lanes], 0.0
        for start in range(first, last, _CHUNK):
            for i in range(_CHUNK):
                row = rows[start + i] if start + i < last else anchor
                root = 0.0 if start + i >= last else np.sqrt(weights[row]) if len(weights) else 1.0
                chunk[n_columns, i] = root
                tile, lane = np.uint64(row >> tile_bits), np.uint64(row & lanes)
                for a in range(n_columns):
                    chunk[a, i] = root * (cells[tile, a, lane] - means[group, a])
            for a in range(n_columns + 1):
                sums_with_root = 0.0
                for i in range(_CHUNK):
                    sums_with_root += chunk[a, i] * chunk[n_columns, i]
                if a == n_columns:
                    sizes[group] += sums_with_root
                    break
                sums[a] += sums_with_root
                for b in range(0 if is_full else a, a + 1):
                    total = 0.0
                    for i in range(_CHUNK):
                        total += chunk[a, i] * chunk[b, i]
                    scatter[group, a, b if is_full else 0] += total
        for a in range(n_columns):
            shift = sums[a] / sizes[group]
            means[group, a] += shift
            own = a if is_full else 0
            scatter[group, a, own] = max(scatter[group, a, own] - shift * sums[a], 0.0)
            for b in range(own):
                scatter[group, a, b] -= shift * sums[b]
                scatter[group, b, a] = scatter[group, a, b]
