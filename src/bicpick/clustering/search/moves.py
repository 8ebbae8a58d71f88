"""Starts for one count, from a fit with fewer clusters or with more. All work on Gaussian moments (see `packing`)."""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components.packing import unpacked, variances_of
from bicpick.clustering.sample import Floats, Labels, Sample

_REACH = 0.85  # How far, in standard deviations, the halves of a split lie from their parent.
_CUT_ROWS, _N_SLICES = 256, 32
_MOST_DIRECTIONS = 24  # Of each kind.
_SHARES = np.arange(1, _N_SLICES) / _N_SLICES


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


def cuts(
    moments: Floats,
    sample: Sample,
    labels: Labels,
    least_rows: float,
    n_new: int,
    most: int,
    random: np.random.Generator,
) -> list[Floats]:
    """Cut the `n_new` clusters whose rows show the clearest gap or change of spread, then the next clearest.

    A gap can lie along any direction, the shortest principal axis included, so many are tried.
    """
    weights, rows = unpacked(moments)[0], _even_draws(sample, labels, len(moments), random)
    standard = rows - rows[:, :1]  # Exactly 0 for tied values.
    standard -= standard.mean(axis=1, keepdims=True)
    standard /= np.sqrt(np.einsum("cij,cij->cj", standard, standard) / _CUT_ROWS)[:, None] + 1e-300
    along = _directions(standard, is_full=moments.shape[1] > 2) @ standard.mT
    ordered = np.sort(along, axis=2)
    sizes = weights * sample.n_obs
    is_allowed = np.minimum(_SHARES, 1 - _SHARES) >= np.minimum(least_rows / sizes, 0.5)[:, None, None]
    gains = np.where(is_allowed, _cut_gains(ordered), -1.0)
    # By chance alone the gain per row falls as one over the root of the rows.
    merits = sizes * (gains.max(axis=(1, 2)) - 0.7 / np.sqrt(np.minimum(sizes, _CUT_ROWS)))
    merits = (np.maximum(merits, 0) + sizes * 1e-3) * (sizes >= 2 * least_rows)
    order = np.argsort(-merits * random.uniform(0.4, 1, len(moments)))

    def halves(c: int, rank: int) -> Floats:
        direction = np.argsort(-gains[c].max(axis=1))[rank]
        cut = gains[c, direction].argmax()
        threshold, own = ordered[c, direction, (cut + 1) * _CUT_ROWS // _N_SLICES - 1], along[c, direction]
        is_above = own > threshold if threshold < own.max() else own >= threshold
        pair = moments[[c, c]]
        for half, side in zip(pair, (rows[c, is_above], rows[c, ~is_above]), strict=True):
            half[-1, -1] *= max(len(side), 1) / _CUT_ROWS
            if len(side):
                half[-1, :-1] = side.mean(axis=0)
                gaps = side - half[-1, :-1]
                scatter = gaps.T @ gaps if len(half) > 2 else np.square(gaps).sum(axis=0)
                # A row's worth of the parent's covariance keeps a small or tied half from being singular.
                own_share = 1 - 1 / (1 + min(half[-1, -1] * sample.n_obs, len(side)))
                half[:-1, :-1] += own_share * (scatter / len(side) - half[:-1, :-1])
        return pair

    starts, n_choices = [], len(moments) - n_new + 1
    for rank, first in (divmod(number, n_choices) for number in range(min(most, n_choices * along.shape[1]))):
        parents = order[first : first + n_new]
        starts.append(np.concatenate([np.delete(moments, parents, axis=0), *(halves(c, rank) for c in parents)]))
    return starts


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
    (pairs, unions), starts = likest_pairs(gaussians), []
    for number in range(min(most, len(pairs))):
        joined: list[int] = []
        absorbed: set[int] = set()
        for place in range(number, len(pairs)):
            if absorbed.isdisjoint(pairs[place]):
                joined.append(place)
                absorbed.update(pairs[place])
            if len(joined) == n_fewer:
                starts.append(np.concatenate([np.delete(gaussians, list(absorbed), axis=0), unions[joined]]))
                break
    return starts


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
