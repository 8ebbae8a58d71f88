"""`Cuts`: where each cluster's rows show the clearest gap or change of spread."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.sample import Floats, Labels, Sample

_MOST_ROWS, _N_SLICES = 256, 32
_MOST_DIRECTIONS = 24  # Of each kind.
_SPARE = 1.5  # A piece with just the rows that it needs loses some at the first step, and collapses.
_SHARES = np.arange(1, _N_SLICES) / _N_SLICES


class Cuts:
    """A gap can lie along any direction, the shortest principal axis included, so many are tried.

    `rows` holds equally many of each cluster's rows, with shape (clusters, rows, columns).
    """

    def __init__(
        self,
        sample: Sample,
        labels: Labels,
        sizes: Floats,
        least_rows: float,
        random: np.random.Generator,
        *,
        is_full: bool,
    ) -> None:
        n_rows = min(_N_SLICES * (2 + len(sample) // len(sizes) // _N_SLICES), _MOST_ROWS)
        self.rows = _even_draws(sample, labels, len(sizes), n_rows, random)
        standard = self.rows - self.rows[:, :1]  # Exactly 0 for tied values.
        standard -= np.full((1, n_rows), 1 / n_rows) @ standard
        spreads = np.sqrt(np.einsum("cij,cij->cj", standard, standard) / n_rows)[:, None]
        inverses = np.divide(1, spreads, where=spreads > 0, out=np.zeros_like(spreads))
        directions = _directions(standard := standard * inverses, is_full=is_full)
        is_allowed = np.minimum(_SHARES, 1 - _SHARES) >= np.minimum(_SPARE * least_rows / sizes, 0.5)[:, None, None]
        gains = np.where(is_allowed, _cut_gains((directions @ standard.mT).astype(np.float32)), -1.0)
        self._directions, self._places = directions * inverses, (gains.argmax(axis=2) + 1) * n_rows // _N_SLICES - 1
        self._ranked = np.argsort(-(gains := gains.max(axis=2)), axis=1)
        # By chance alone the gain per row falls as one over the root of the rows.
        merits = sizes * (gains.max(axis=1) - 0.7 / np.sqrt(np.minimum(sizes, n_rows)))
        merits = (np.maximum(merits, 0) + sizes * 1e-3) * (sizes >= 2 * least_rows)
        self._order = np.argsort(-merits * random.uniform(0.4, 1, len(sizes)))

    def choices(self, n_new: int, most: int) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """The `n_new` clusters with the clearest cuts, then the next; each time with the rank of the cut to take."""
        n_choices = len(self._order) - n_new + 1
        for number in range(min(most, n_choices * self._ranked.shape[1])):
            yield number // n_choices, self._order[number % n_choices :][:n_new]

    def is_above(self, c: int | NDArray[np.intp], rank: int | NDArray[np.intp], rows: Floats) -> NDArray[np.bool_]:
        """Which side of a cut the rows are on. Leading axes of the arguments stack several cuts."""
        number, origin = self._ranked[c, rank], self.rows[c, :1]
        direction = self._directions[c, number, :, None]
        ordered = np.sort(((self.rows[c] - origin) @ direction)[..., 0])
        threshold = np.take_along_axis(ordered, self._places[c, number, None], axis=-1)
        return ((rows - origin) @ direction)[..., 0] > threshold + np.where(threshold < ordered[..., -1:], 1e-9, -1e-9)


def _even_draws(sample: Sample, labels: Labels, n_clusters: int, n_rows: int, random: np.random.Generator) -> Floats:
    """In proportion to the rows' frequencies."""
    order = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels, sample.frequencies, n_clusters)[:, None]
    places = np.cumsum(sizes, axis=0) - sizes * (np.arange(n_rows, 0, -1) - random.random()) / n_rows
    chosen = np.searchsorted(np.cumsum(sample.frequencies[order]), places, side="right")
    return sample.values.take(order.take(chosen, mode="clip"), axis=0)


def _directions(standard: Floats, *, is_full: bool) -> Floats:
    """For each cluster, as rows: the flattest columns and the principal axes."""
    d = standard.shape[2]
    squares = np.square(standard)
    flattest = np.argsort(np.einsum("cij,cij->cj", squares, squares), axis=1)[:, :_MOST_DIRECTIONS]
    columns = (flattest[:, :, None] == np.arange(d)) * 1.0
    if not is_full:  # Too wide for all the principal axes, so the first by power iteration.
        axis = standard[:, :1]
        for _ in range(4):
            axis = axis @ standard.mT @ standard
            axis /= np.linalg.norm(axis, axis=2, keepdims=True) + 1e-300
        return np.concatenate([columns, axis], axis=1)
    principal = np.linalg.eigh(standard.mT @ standard)[1].mT
    return np.concatenate([columns, principal[:, -_MOST_DIRECTIONS:]], axis=1)


def _cut_gains(centred: NDArray[np.float32]) -> Floats:
    """Per row, what two Gaussians gain over one at each cut, less what they would gain on a Gaussian's rows."""
    n_rows, shares = centred.shape[-1], _SHARES.astype(np.float32)
    ordered, is_below = np.sort(centred.reshape(-1, n_rows)), np.arange(n_rows)[:, None] < n_rows * _SHARES
    sums = ordered @ (to_sums := (is_below / n_rows).astype(np.float32))
    squares = np.square(ordered, out=ordered) @ to_sums
    total = ordered.mean(axis=1, keepdims=True) + np.float32(1e-30)
    below = squares / shares - np.square(sums / shares)
    above = (total - squares) / (1 - shares) - np.square(sums / (1 - shares))
    logs = [np.log(np.maximum(side / total, 0) + np.float32(0.01)) for side in (below, above)]
    gains = np.where(total > 1e-12, (_USUAL - (shares * logs[0] + (1 - shares) * logs[1])) / 2, -1.0)
    return gains.reshape(*centred.shape[:-1], -1)


def _variance_below(share: float) -> float:
    """Of a standard Gaussian, below its quantile."""
    cut = NormalDist().inv_cdf(share)
    mean = NormalDist().pdf(cut) / share
    return 1 - cut * mean - mean**2


_BELOW = np.array([_variance_below(share) for share in _SHARES]) + 0.01
_USUAL = _SHARES * np.log(_BELOW) + (1 - _SHARES) * np.log(_BELOW[::-1])
