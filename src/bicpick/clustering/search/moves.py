"""Starts for one count, from a fit with fewer clusters or with more. These work on Gaussian moments (see `packing`)."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components.packing import unpacked, variances_of, with_layout
from bicpick.clustering.em.mixture import EmRun, Mixture
from bicpick.clustering.sample import Floats, Labels, Sample
from bicpick.clustering.search.rare_rows import RowTest, far_from

_REACH = 0.85  # How far, in standard deviations, the halves of a split lie from their parent.
_CUT_ROWS, _N_SLICES = 256, 32
_MOST_DIRECTIONS = 24  # Of each kind.
_SHARES = np.arange(1, _N_SLICES) / _N_SLICES


class Moves(Protocol):
    """Each gives up to `most` starts of a kind, in the form that the mixtures' `best_run` takes."""

    def upward(
        self,
        mixture: Any,
        parameters: Floats,
        sample: Sample,
        n_new: int,
        most: int,
        is_best: bool,
        random: np.random.Generator,
    ) -> tuple[list[Any], list[Any]]:
        """Starts with `n_new` more clusters for this family, and if it `is_best`, dearer ones for all to share."""

    def downward(self, mixture: Any, parameters: Floats, sample: Sample, n_fewer: int, most: int) -> list[Any]: ...

    def far_from(self, mixture: Any, parameters: Floats, sample: Sample, n_obs: int) -> RowTest:
        """A test for the rows, among `n_obs`, that this fit to the sample cannot explain. It must pickle."""


@dataclass(frozen=True, eq=False)
class MomentMoves:
    """`scales` are the columns' standard deviations."""

    scales: Floats

    def upward(
        self,
        mixture: Mixture,
        parameters: Floats,
        sample: Sample,
        n_new: int,
        most: int,
        is_best: bool,
        random: np.random.Generator,
    ) -> tuple[list[Floats], list[Floats]]:
        # A constrained covariance says little of where a cluster's own rows spread.
        moments, count = mixture.moments(parameters, sample), len(parameters) + n_new
        if not np.isfinite(moments).all():
            return [], []
        if mixture.is_hard and _leads_to_collapse(mixture, moments, sample):
            # The fit stopped a step short of that. Every start would take the step, in the clusters that it keeps.
            moments = with_layout(parameters, moments.shape[1] > 2)
        own = splits(moments, self.scales, n_new, most, random)
        if not is_best:
            return own, []
        labels, misfits = mixture.classify(parameters, sample.values)
        shared = cuts(moments, sample, labels, mixture.component.rows_needed(count) / count, n_new, most, random)
        return own, shared + births(moments, sample, misfits, n_new)

    def downward(self, mixture: Mixture, parameters: Floats, sample: Sample, n_fewer: int, most: int) -> list[Floats]:
        return merges(mixture.as_start(parameters, sample), n_fewer, most)

    def far_from(self, mixture: Mixture, parameters: Floats, sample: Sample, n_obs: int) -> RowTest:
        return far_from(mixture.as_start(parameters, sample), sample, n_obs)


def _leads_to_collapse(mixture: Mixture, moments: Floats, sample: Sample) -> bool:
    run = EmRun(mixture, mixture.component.start(moments, sample), sample.n_obs)
    run.advance(run.request()(sample))
    return run.solution is None


def splits(moments: Floats, scales: Floats, n_new: int, most: int, random: np.random.Generator) -> list[Floats]:
    """Halve `n_new` clusters: the bulkiest along their longest axes, and for a third of the starts at random."""
    weights, d = unpacked(moments)[0], len(scales)
    if moments.shape[1] > 2:
        variances, axes = np.linalg.eigh(moments[:, :-1, :-1] / scales / scales[:, None])
    else:
        variances, axes = variances_of(moments) / scales**2, np.broadcast_to(np.eye(d), (len(moments), d, d))
    spreads = np.sqrt(np.maximum(variances, 0))
    order = np.argsort(-weights * spreads.max(axis=1) * random.uniform(0.5, 1, len(moments)))
    n_longest, starts = min(len(moments), most - most // 3), []
    for number in range(n_longest + most // 3):
        parents = np.roll(order, -number)[:n_new] if number < n_longest else random.permutation(order)[:n_new]
        start = moments[[*range(len(moments)), *parents]]
        for child, c in enumerate(parents, len(moments)):
            turn = np.arange(d) == spreads[c].argmax() if number < n_longest else random.normal(size=d)
            shift = _REACH * scales * (axes[c] @ (spreads[c] * turn)) / np.sqrt(turn @ turn)
            start[c, -1, -1] /= 2
            start[c, :-1, :-1] -= shift * shift[:, None] if moments.shape[1] > 2 else shift * shift
            start[child] = start[c]
            start[c, -1, :-1] += shift
            start[child, -1, :-1] -= shift
        starts.append(start)
    return starts


class Cuts:
    """Where each cluster's rows show the clearest gap or change of spread, and which clusters show it most.

    A gap can lie along any direction, the shortest principal axis included, so many are tried.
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
        self.rows = _even_draws(sample, labels, len(sizes), random)
        standard = self.rows - self.rows[:, :1]  # Exactly 0 for tied values.
        standard -= standard.mean(axis=1, keepdims=True)
        spreads = np.sqrt(np.einsum("cij,cij->cj", standard, standard) / _CUT_ROWS)[:, None]
        inverses = np.divide(1, spreads, where=spreads > 0, out=np.zeros_like(spreads))
        self._directions = _directions(standard * inverses, is_full=is_full) * inverses
        self._ordered = np.sort(self._directions @ (self.rows - self.rows[:, :1]).mT, axis=2)
        is_allowed = np.minimum(_SHARES, 1 - _SHARES) >= np.minimum(least_rows / sizes, 0.5)[:, None, None]
        self._gains = np.where(is_allowed, _cut_gains(self._ordered), -1.0)
        # By chance alone the gain per row falls as one over the root of the rows.
        merits = sizes * (self._gains.max(axis=(1, 2)) - 0.7 / np.sqrt(np.minimum(sizes, _CUT_ROWS)))
        merits = (np.maximum(merits, 0) + sizes * 1e-3) * (sizes >= 2 * least_rows)
        self._order = np.argsort(-merits * random.uniform(0.4, 1, len(sizes)))

    def choices(self, n_new: int, most: int) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """The `n_new` clusters with the clearest cuts, then the next; each time with the rank of the cut to take."""
        n_choices = len(self._order) - n_new + 1
        for number in range(min(most, n_choices * self._ordered.shape[1])):
            yield number // n_choices, self._order[number % n_choices :][:n_new]

    def is_above(self, c: int, rank: int, rows: Floats) -> NDArray[np.bool_]:
        direction = np.argsort(-self._gains[c].max(axis=1))[rank]
        ordered, along = self._ordered[c, direction], (rows - self.rows[c, 0]) @ self._directions[c, direction]
        threshold = ordered[(self._gains[c, direction].argmax() + 1) * _CUT_ROWS // _N_SLICES - 1]
        return along > threshold + 1e-9 if threshold < ordered[-1] else along > threshold - 1e-9


def cuts(
    moments: Floats,
    sample: Sample,
    labels: Labels,
    least_rows: float,
    n_new: int,
    most: int,
    random: np.random.Generator,
) -> list[Floats]:
    """Cut the `n_new` clusters whose rows show the clearest gap or change of spread, then the next clearest."""
    found = Cuts(sample, labels, unpacked(moments)[0] * sample.n_obs, least_rows, random, is_full=moments.shape[1] > 2)

    def halves(c: int, rank: int) -> Floats:
        pair, is_above = moments[[c, c]], found.is_above(c, rank, rows := found.rows[c])
        for half, side in zip(pair, (rows[is_above], rows[~is_above]), strict=True):
            half[-1, -1] *= max(len(side), 1) / _CUT_ROWS
            if len(side):
                half[-1, :-1] = side.mean(axis=0)
                gaps = side - half[-1, :-1]
                scatter = gaps.T @ gaps if len(half) > 2 else np.square(gaps).sum(axis=0)
                # A row's worth of the parent's covariance keeps a small or tied half from being singular.
                own_share = 1 - 1 / (1 + min(half[-1, -1] * sample.n_obs, len(side)))
                half[:-1, :-1] += own_share * (scatter / len(side) - half[:-1, :-1])
        return pair

    return [
        np.concatenate([np.delete(moments, parents, axis=0), *(halves(c, rank) for c in parents)])
        for rank, parents in found.choices(n_new, most)
    ]


def births(moments: Floats, sample: Sample, misfits: Floats, n_new: int) -> list[Floats]:
    """Add light clusters of typical shape at the rows that fit worst: a split overlooks a small, far group."""
    weights, _, covariances = unpacked(moments)
    start = moments[[*range(len(moments)), *[0] * n_new]]
    start[-n_new:, :-1, :-1] = np.tensordot(weights / weights.sum(), covariances, 1)
    start[-n_new:, -1, :-1] = sample.values[np.resize(np.argsort(-misfits), n_new)]
    start[-n_new:, -1, -1] = min(0.1, 10 / sample.n_obs)
    start[:, -1, -1] *= weights.sum() / start[:, -1, -1].sum()
    return [start]


def merges(gaussians: Floats, n_fewer: int, most: int) -> list[Floats]:
    """Join the `n_fewer` pairs whose unions lose the least likelihood, then the next."""
    pairs, unions = likest_pairs(gaussians)
    choices = disjoint_pairs(pairs, n_fewer, most)
    return [np.concatenate([np.delete(gaussians, pairs[joined], axis=0), unions[joined]]) for joined in choices]


def disjoint_pairs(pairs: NDArray[np.intp], n_pairs: int, most: int) -> Iterator[list[int]]:
    """The places of `n_pairs` that share no cluster: from the first pair on, then from the second, and so on."""
    for number in range(min(most, len(pairs))):
        joined: list[int] = []
        absorbed: set[int] = set()
        for place in range(number, len(pairs)):
            if absorbed.isdisjoint(pairs[place]):
                joined.append(place)
                absorbed.update(pairs[place])
            if len(joined) == n_pairs:
                yield joined
                break


def likest_pairs(gaussians: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Pairs of neighbouring clusters, the least loss of classification likelihood first, and their unions.

    Of many clusters, it weighs a number of pairs that grows only as they do.
    """
    (weights, means, _), clusters = unpacked(gaussians), range(len(gaussians))
    pairs = np.argwhere(np.tri(len(means), k=-1, dtype=bool))
    if len(pairs) > 6 * len(means):
        variances = variances_of(gaussians)
        distances = np.array([(np.square(means - means[c]) / (variances + variances[c])).sum(axis=1) for c in clusters])
        pairs = pairs[np.argsort(distances[pairs[:, 0], pairs[:, 1]])[: 6 * len(means)]]
    first, second = gaussians[pairs[:, 0]], gaussians[pairs[:, 1]]
    total, gaps = first[:, -1, -1] + second[:, -1, -1], first[:, -1:, :-1] - second[:, -1:, :-1]
    share = (first[:, -1, -1] / total)[:, None, None]
    unions = second + share * (first - second)
    unions[:, :-1, :-1] += share * (1 - share) * gaps * (gaps.mT if gaussians.shape[1] > 2 else gaps)
    unions[:, -1, -1] = total
    own = weights * (_log_dets(gaussians) - 2 * np.log(weights))
    order = np.argsort(total * (_log_dets(unions) - 2 * np.log(total)) - own[pairs].sum(axis=1))
    return pairs[order], unions[order]


def _log_dets(gaussians: Floats) -> Floats:
    if gaussians.shape[1] > 2:
        return np.linalg.slogdet(gaussians[:, :-1, :-1])[1]
    return np.log(variances_of(gaussians)).sum(axis=1)


def _even_draws(sample: Sample, labels: Labels, n_clusters: int, random: np.random.Generator) -> Floats:
    """Equally many rows of each cluster, in proportion to their frequencies: shape (clusters, rows, columns)."""
    order = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels, sample.frequencies, n_clusters)[:, None]
    places = np.cumsum(sizes, axis=0) - sizes * (np.arange(_CUT_ROWS) + 1 - random.random()) / _CUT_ROWS
    chosen = np.searchsorted(np.cumsum(sample.frequencies[order]), places, side="right")
    return sample.values[order[chosen.clip(max=len(order) - 1)]]


def _directions(standard: Floats, *, is_full: bool) -> Floats:
    """For each cluster, as rows: the flattest columns and the principal axes."""
    d = standard.shape[2]
    flattest = np.argsort(np.square(np.square(standard)).sum(axis=1), axis=1)[:, :_MOST_DIRECTIONS]
    columns = (flattest[:, :, None] == np.arange(d)) * 1.0
    if not is_full:  # Too wide for all the principal axes, so the first by power iteration.
        axis = standard[:, :1]
        for _ in range(4):
            axis = axis @ standard.mT @ standard
            axis /= np.linalg.norm(axis, axis=2, keepdims=True) + 1e-300
        return np.concatenate([columns, axis], axis=1)
    principal = np.linalg.eigh(standard.mT @ standard)[1].mT
    return np.concatenate([columns, principal[:, -_MOST_DIRECTIONS:]], axis=1)


def _cut_gains(ordered: Floats) -> Floats:
    """Per row, what two Gaussians gain over one at each cut, less what they would gain on a Gaussian's rows."""
    slices = (ordered - ordered.mean(axis=-1, keepdims=True)).reshape(*ordered.shape[:-1], _N_SLICES, -1)
    sums = np.cumsum(np.einsum("...i->...", slices), axis=-1)[..., :-1] / _CUT_ROWS
    squares = np.cumsum(np.einsum("...i,...i->...", slices, slices), axis=-1) / _CUT_ROWS
    total = squares[..., -1:] + 1e-300
    below = squares[..., :-1] / _SHARES - np.square(sums / _SHARES)
    above = (total - squares[..., :-1]) / (1 - _SHARES) - np.square(sums / (1 - _SHARES))
    ratios = [(np.maximum(side / total, 0) + 0.01) / usual for side, usual in ((below, _BELOW), (above, _BELOW[::-1]))]
    return np.where(total > 1e-12, -(_SHARES * np.log(ratios[0]) + (1 - _SHARES) * np.log(ratios[1])) / 2, -1.0)


def _variance_below(share: float) -> float:
    """Of a standard Gaussian, below its quantile."""
    cut = NormalDist().inv_cdf(share)
    mean = NormalDist().pdf(cut) / share
    return 1 - cut * mean - mean**2


_BELOW = np.array([_variance_below(share) for share in _SHARES]) + 0.01
