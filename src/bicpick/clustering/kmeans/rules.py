"""Rules that say which cluster a row is in. A partition is stored as its rule, never as labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bicpick.clustering.kmeans.lloyd import nearest_sites
from bicpick.clustering.kmeans.moments import Floats, Labels, aligned, read_only
from bicpick.clustering.kmeans.shapes import Spread
from bicpick.clustering.kmeans.tiles import TILE
from bicpick.runtime.jit import kernel
from bicpick.runtime.workers import block_slices

_MOST_DISTANCES = 2**16  # Rows x clusters held at once.


@dataclass(frozen=True, eq=False)
class NearestSite:
    """k-means proper: the nearest of `sites`, after each column is multiplied by `metric`."""

    metric: Floats
    sites: Floats

    def __len__(self) -> int:
        return len(self.sites)

    def assign(self, values: Floats) -> Labels:
        return nearest_sites(values, self.metric, self.sites)[0]


@dataclass(frozen=True, eq=False)
class Densities:
    """A Gaussian per cluster, or a Student t if `df` is finite. As a rule: the most probable cluster.

    Each row is taken as spread over its recording step, which adds tr(S^-1 D) to its squared distance.
    """

    weights: Floats
    means: Floats
    spread: Spread
    rounding: Floats
    df: float = math.inf

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def log_dets(self) -> Floats:
        return np.broadcast_to(self.spread.log_dets, len(self))

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats]:
        """Per cluster, a triangular matrix or a column of factors that makes it round; and its rounding term."""
        covariances = self.spread.covariances
        if covariances.ndim == 2:
            whiteners, blur = covariances[:, :, None] ** -0.5, (self.rounding / covariances).sum(axis=1)
        else:
            scales = np.sqrt(np.einsum("kii->ki", covariances))[:, None, :]
            whiteners = np.linalg.inv(np.linalg.cholesky(covariances / scales / scales.mT)) / scales
            blur = np.square(whiteners).sum(axis=1) @ self.rounding
        copies = len(self) // len(covariances)
        return np.repeat(whiteners, copies, axis=0), np.repeat(blur, copies)

    def assign(self, values: Floats) -> Labels:
        return self.locate(values)[0]

    def locate(self, values: Floats, labels: Labels | None = None) -> tuple[Labels, Floats]:
        """Each row's most probable cluster, or the one in `labels`, and its squared Mahalanobis distance from it."""
        # The log-density falls with the distance, so that the choice is the least of slope * distance + level.
        cost = self.log_dets - 2 * np.log(self.weights)
        slopes = np.exp((cost - cost.min()) / (self.df + values.shape[1]))
        levels = cost if self.df == math.inf else self.df * slopes
        chosen = np.empty(len(values), dtype=np.int32) if labels is None else labels
        own = np.empty(len(values))
        for rows, distances in self._distances(values):
            if labels is None:
                _choose(distances, slopes, levels, chosen[rows], own[rows])
            own[rows] = distances[chosen[rows], np.arange(rows.stop - rows.start)]
        return chosen, own

    def mixture_log_likelihood(self, values: Floats) -> float:
        """Of the mixture with these parameters, in which no row is tied to one cluster."""
        total, levels = 0.0, np.log(self.weights) - self.log_dets / 2
        for rows, distances in self._distances(values):
            joint = log_kernel(distances[:, : rows.stop - rows.start], self.df, values.shape[1])
            joint += levels[:, None]
            top = joint.max(axis=0)
            joint -= top
            total += top.sum() + np.log(np.exp(np.maximum(joint, -50, out=joint), out=joint).sum(axis=0)).sum()
        return float(total)

    def _distances(self, values: Floats) -> Iterator[tuple[slice, Floats]]:
        """For each block of rows, shape (clusters, at least its rows). Each overwrites the last."""
        n_tiles = min(max(4, _MOST_DISTANCES // TILE // len(self)), len(values) // TILE + 1)
        distances, room = aligned((len(self), n_tiles * TILE)), aligned((2 * values.shape[1] + 1, TILE))
        for rows in block_slices(len(values), n_tiles * TILE):
            _mahalanobis(read_only(values[rows]), np.array(self.means), *self._whitening, distances, room)
            yield rows, distances


Rule = NearestSite | Densities


def log_kernel(distances: Floats, df: float, n_columns: int) -> Floats:
    """The log-density of a unit Gaussian or Student t, from squared distances."""
    if df == math.inf:
        return -(distances + n_columns * math.log(2 * math.pi)) / 2
    constant = math.lgamma((df + n_columns) / 2) - math.lgamma(df / 2) - n_columns / 2 * math.log(df * math.pi)
    return constant - (df + n_columns) / 2 * np.log1p(distances / df)


@kernel(reorder_sums=True)
def _mahalanobis(
    values: Floats, means: Floats, whiteners: Floats, blur: Floats, distances: Floats, room: Floats
) -> None:
    n_columns = values.shape[1]
    is_full, white, cell, gaps = whiteners.shape[2] > 1, room[-1], room[:n_columns], room[n_columns:-1]
    for tile in range(-(-len(values) // TILE)):
        for lane in range(TILE):
            row = np.uint64(min(tile * TILE + lane, len(values) - 1))
            for a in range(n_columns):
                cell[a, lane] = values[row, a]
        for cluster in range(len(means)):
            squared = distances[cluster, tile * TILE : (tile + 1) * TILE]
            start = blur[cluster]
            for lane in range(TILE):
                squared[lane] = start
            for a in range(n_columns):
                mean, factor = means[cluster, a], whiteners[cluster, a, a if is_full else 0]
                for lane in range(TILE):
                    gap = cell[a, lane] - mean
                    gaps[a, lane], white[lane] = gap, factor * gap
                for b in range(a if is_full else 0):
                    factor = whiteners[cluster, a, b]
                    for lane in range(TILE):
                        white[lane] += factor * gaps[b, lane]
                for lane in range(TILE):
                    squared[lane] += white[lane] * white[lane]


@kernel
def _choose(distances: Floats, slopes: Floats, levels: Floats, labels: Labels, least: Floats) -> None:
    for row in range(len(labels)):
        labels[row], least[row] = 0, np.inf
    for cluster in range(len(slopes)):
        slope, level = slopes[cluster], levels[cluster]
        for row in range(len(labels)):
            cost, best, holder = slope * distances[cluster, row] + level, least[row], labels[row]
            least[row] = cost if cost < best else best
            labels[row] = cluster if cost < best else holder
