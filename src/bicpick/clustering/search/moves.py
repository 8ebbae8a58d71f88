"""Starts for one count, from a fit with fewer clusters or with more. These work on Gaussian moments (see `packing`)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components.packing import unpacked, variances_of, with_layout
from bicpick.clustering.em.iteration import Stopping
from bicpick.clustering.em.mixture import Mixture
from bicpick.clustering.sample import Floats, Labels, Sample
from bicpick.clustering.search.cuts import Cuts
from bicpick.clustering.search.rare_rows import RowTest, far_from
from bicpick.runtime.workers import block_slices

_REACH = 0.85  # How far, in standard deviations, the halves of a split lie from their parent.
_MOST_OF_A_KIND = 9  # Further merges and splits hardly ever win. Further cuts do.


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
        own = splits(moments, self.scales, n_new, min(most, _MOST_OF_A_KIND), random)
        if not is_best:
            return own, []
        labels, misfits = mixture.classify(parameters, sample.values)
        shared = cuts(moments, sample, labels, mixture.component.rows_needed(count) / count, n_new, most, random)
        return own, shared + births(moments, sample, misfits, n_new)

    def downward(self, mixture: Mixture, parameters: Floats, sample: Sample, n_fewer: int, most: int) -> list[Floats]:
        return merges(mixture.as_start(parameters, sample), n_fewer, min(most, _MOST_OF_A_KIND))

    def far_from(self, mixture: Mixture, parameters: Floats, sample: Sample, n_obs: int) -> RowTest:
        return far_from(mixture.as_start(parameters, sample), sample, n_obs)


def _leads_to_collapse(mixture: Mixture, moments: Floats, sample: Sample) -> bool:
    return mixture.best_run([moments], sample, Stopping(0.0, 0.0, 0), -math.inf, np.zeros(1, np.int64)) is None


def splits(moments: Floats, scales: Floats, n_new: int, most: int, random: np.random.Generator) -> list[Floats]:
    """Halve `n_new` clusters: the bulkiest along their longest axes, and for a third of the starts at random."""
    (k, n_lines, _), d, n_random = moments.shape, len(scales), most // 3
    standard = moments[:, :-1, :-1] / scales / (scales[:, None] if n_lines > 2 else scales)
    lengths = np.einsum("cij,cij->c", standard, standard) ** 0.25  # Nearly the spread along the longest axis.
    order, n_longest = np.argsort(-moments[:, -1, -1] * lengths * random.uniform(0.5, 1, k)), min(k, most - n_random)
    in_turn = order[(np.arange(n_longest)[:, None] + np.arange(min(n_new, k))) % k]
    parents = np.vstack([in_turn, np.argsort(random.random((n_random, k)))[:, :n_new]])
    own, turns = standard[parents], random.normal(size=(*parents.shape, d))
    variances, axes = np.linalg.eigh(own) if n_lines > 2 else (own[..., 0, :], None)
    turns[:n_longest] = np.arange(d) == variances[:n_longest].argmax(axis=2)[..., None]
    shifts = np.sqrt(np.maximum(variances, 0) / np.square(turns).sum(axis=2, keepdims=True)) * turns
    shifts = _REACH * scales * (shifts[..., None, :] if axes is None else shifts[..., None, :] @ axes.mT)
    halves = moments[np.hstack([parents, parents])]
    shifts = np.hstack([shifts, -shifts])
    halves[..., -1, -1] /= 2
    halves[..., :-1, :-1] -= shifts * (shifts.mT if n_lines > 2 else shifts)
    halves[..., -1:, :-1] += shifts
    return _replacing(moments, parents, halves)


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
    is_full = moments.shape[1] > 2
    found = Cuts(sample, labels, unpacked(moments)[0] * sample.n_obs, least_rows, random, is_full=is_full)
    if not (choices := list(found.choices(n_new, most))):
        return []
    ranks, parents = map(np.array, zip(*choices, strict=True))
    is_above = found.is_above(parents, ranks[:, None], rows := found.rows[parents])
    sides, halves = np.stack([is_above, ~is_above], axis=2), moments[np.stack([parents, parents], axis=2)]
    sizes, gaps = sides.sum(axis=3), rows - moments[parents, -1:, :-1]
    shares = sides / np.maximum(sizes, 1)[..., None]
    shifts = (shares @ gaps)[..., None, :]
    if is_full:
        covariances = gaps.mT[:, :, None] * shares[..., None, :] @ gaps[:, :, None] - shifts * shifts.mT
    else:
        covariances = (shares @ np.square(gaps))[..., None, :] - np.square(shifts)
    halves[..., -1, -1] *= np.maximum(sizes, 1) / rows.shape[2]
    halves[..., -1:, :-1] += shifts
    # A row's worth of the parent's covariance keeps a small or tied half from being singular.
    own_share = 1 - 1 / (1 + np.minimum(halves[..., -1, -1] * sample.n_obs, sizes))
    halves[..., :-1, :-1] += own_share[..., None, None] * (covariances - halves[..., :-1, :-1])
    return _replacing(moments, parents, halves.reshape(len(parents), -1, *moments.shape[1:]))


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
    joined = np.array(list(disjoint_pairs(pairs, n_fewer, most)), np.intp).reshape(-1, n_fewer)
    return _replacing(gaussians, pairs[joined].reshape(-1, 2 * n_fewer), unions[joined])


def _replacing(gaussians: Floats, old: NDArray[np.intp], new: Floats) -> list[Floats]:
    """A start for each row of `old`, without those clusters and with that row of `new`."""
    is_kept = (np.arange(len(gaussians)) != old[..., None]).all(axis=1)
    kept = np.nonzero(is_kept)[1].reshape(len(old), len(gaussians) - old.shape[1])
    return list(np.hstack([gaussians[kept], new]))


def disjoint_pairs(pairs: NDArray[np.intp], n_pairs: int, most: int) -> Iterator[list[int]]:
    """The places of `n_pairs` that share no cluster: from the first pair on, then from the second, and so on."""
    listed = pairs.tolist()
    for number in range(min(most, len(pairs))):
        joined: list[int] = []
        absorbed: set[int] = set()
        for place in range(number, len(pairs)):
            if absorbed.isdisjoint(listed[place]):
                joined.append(place)
                absorbed.update(listed[place])
            if len(joined) == n_pairs:
                yield joined
                break


def likest_pairs(gaussians: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Pairs of neighbouring clusters, the least loss of classification likelihood first, and their unions.

    Of many clusters, it weighs a number of pairs that grows only as they do.
    """
    weights, means, _ = unpacked(gaussians)
    pairs = np.argwhere(np.tri(len(means), k=-1, dtype=bool))
    if len(pairs) > 6 * len(means):
        variances, blocks = variances_of(gaussians), (pairs[block].T for block in block_slices(len(pairs), 1_024))
        distances = [(np.square(means[a] - means[b]) / (variances[a] + variances[b])).sum(axis=1) for a, b in blocks]
        pairs = pairs[np.argsort(np.concatenate(distances))[: 6 * len(means)]]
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
