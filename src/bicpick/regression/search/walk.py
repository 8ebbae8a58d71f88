"""A random walk over the subsets of a least-squares problem, whose `columns` are as in `gram_schmidt`.

A step first adds its new columns to the model's basis. What it drops is then worked out in the coordinates of that
basis, which are few. Only a step that is accepted builds the basis anew, from the first term that it dropped.
"""

import math
from typing import NamedTuple

import numpy as np

from bicpick.regression import gram_schmidt
from bicpick.regression.gram_schmidt import GrowingBasis, append, product
from bicpick.regression.model_space import Floats, Integers, Masks, SpaceRules
from bicpick.runtime.jit import kernel


class _Chain(NamedTuple):
    """The first i of the model's `members` span `ranks[i]` vectors of the basis. `trial` lists the proposed model.

    A column that was added to the basis has `reaches[column]` of `coordinates[column]`. `small` is a basis in the
    coordinates, and `spare` has room for one column of it and that column's own coordinates.
    """

    mask: Masks
    members: Integers
    trial: Integers
    ranks: Integers
    basis: GrowingBasis
    coordinates: Floats
    reaches: Integers
    small: GrowingBasis
    spare: Floats


def walk(
    columns: Floats, n_obs: float, rules: SpaceRules, start: Masks, flips: Integers, slack: Floats, stop: Integers
) -> tuple[Masks, Floats]:
    """Metropolis steps, each flipping the terms in a row of `flips`, where -1 stands for none.

    `slack` is draws by steps of how far the log weight may fall. -2 ln L is `n_obs` times the logarithm of the
    residual sum of squares, or that sum itself if `n_obs` is 0. Returns the start and the model after each
    draw, with their log posterior weights.
    """
    room = int(min(rules.starts[0] + 2 * rules.most_columns, rules.starts[-1]))
    members, trial, ranks = np.zeros((3, len(start) + 1), dtype=np.int64)
    members[: start.sum()] = np.flatnonzero(start)
    known = np.empty((len(columns), room + 1)), np.zeros(len(columns), dtype=np.int64)
    scratch = GrowingBasis.of(np.zeros(room), room), np.empty((2, room + 1))
    chain = _Chain(start.copy(), members, trial, ranks, GrowingBasis.of(columns[-1], room), *known, *scratch)
    draws, log_weights = np.zeros((len(slack) + 1, len(start)), dtype=bool), np.zeros(len(slack) + 1)
    _walk(columns, n_obs, rules, chain, int(start.sum()), flips, slack, draws, log_weights, stop)
    return draws, log_weights


@kernel(inline=True, borrows=True)
def _is_allowed(rules: SpaceRules, mask: Masks, members: Integers, size: int) -> bool:
    width, place = 0, 0
    for member in range(size):
        term = members[member]
        width += rules.starts[term + 1] - rules.starts[term]
        place += rules.bits[term]
        for need in range(rules.need_starts[term], rules.need_starts[term + 1]):
            if not mask[rules.needs[need]]:
                return False
    return size <= rules.most_terms and width <= rules.most_columns and rules.distinct[place]


@kernel(inline=True, borrows=True)
def _log_weight(rules: SpaceRules, n_obs: float, members: Integers, size: int, rank: int, rss: float) -> float:
    misfit = n_obs * math.log(rss) if n_obs else rss
    value = rules.size_prior[size] - (misfit + rules.rank_penalty[rank] + rules.size_penalty[size]) / 2
    for member in range(size):
        value += rules.log_odds[members[member]]
    return value


@kernel(reorder_sums=True, inline=True, borrows=True)
def _extend(columns: Floats, first: int, last: int, chain: _Chain, rank: int) -> int:
    for column in range(first, last):
        rank = append(columns, column, columns.shape[1], chain.basis, rank, chain.coordinates[column])
        chain.reaches[column] = rank
    return rank


@kernel(reorder_sums=True, inline=True, borrows=True)
def _drop(starts: Integers, chain: _Chain, kept: int, size: int, rank: int) -> tuple[int, float]:
    """The trial model's rank, and the part of its residual sum of squares that lies within the `rank` vectors."""
    small, spare, low = chain.small, chain.spare, chain.ranks[kept]
    length, gained = rank - low, 0
    for i in range(length):
        small.residuals[0, i] = chain.basis.effects[low + i]
    for member in range(kept, size):
        for column in range(starts[chain.trial[member]], starts[chain.trial[member] + 1]):
            for i in range(length):
                spare[0, i] = chain.coordinates[column, low + i] if low + i < chain.reaches[column] else 0.0
            gained = append(spare, 0, length, small, gained, spare[1])
    return low + gained, product(small.residuals, gained, small.residuals, gained, length)


@kernel(reorder_sums=True, borrows=True, calls=[gram_schmidt])
def _walk(
    columns: Floats,
    n_obs: float,
    rules: SpaceRules,
    chain: _Chain,
    size: int,
    flips: Integers,
    slack: Floats,
    draws: Masks,
    log_weights: Floats,
    stop: Integers,
) -> None:
    mask, members, trial, ranks = chain.mask, chain.members, chain.trial, chain.ranks
    starts, residuals, length, n_steps = rules.starts, chain.basis.residuals, columns.shape[1], slack.shape[1]
    ranks[0] = _extend(columns, 0, starts[0], chain, 0)
    n_built, log_weight = 0, -np.inf
    for step in range(len(flips) + 1):
        if n_built <= size:
            for member in range(n_built, size):
                term = members[member]
                ranks[member + 1] = _extend(columns, starts[term], starts[term + 1], chain, ranks[member])
            rss = product(residuals, ranks[size], residuals, ranks[size], length)
            n_built, log_weight = size + 1, _log_weight(rules, n_obs, members, size, ranks[size], rss)
        if step % n_steps == 0:
            log_weights[step // n_steps] = log_weight
            for member in range(size):
                draws[step // n_steps, members[member]] = True
        if stop[0] or step == len(flips):
            break

        for term in flips[step]:
            if term >= 0:
                mask[term] = not mask[term]
        kept, n_staying = size, 0
        for member in range(size):
            if mask[members[member]]:
                trial[n_staying], n_staying = members[member], n_staying + 1
            elif member < kept:
                kept = member
        trial_size = n_staying
        for term in flips[step]:
            if term >= 0 and mask[term]:
                trial[trial_size], trial_size = term, trial_size + 1
        if _is_allowed(rules, mask, trial, trial_size):
            rank = ranks[size]
            for member in range(n_staying, trial_size):
                rank = _extend(columns, starts[trial[member]], starts[trial[member] + 1], chain, rank)
            rss = product(residuals, rank, residuals, rank, length)
            if kept < size:
                rank, lost = _drop(starts, chain, kept, trial_size, rank)
                rss += lost
            threshold = log_weight - slack[step // n_steps, step % n_steps]
            if _log_weight(rules, n_obs, trial, trial_size, rank, rss) >= threshold:
                for member in range(kept, trial_size):
                    members[member] = trial[member]
                size, n_built = trial_size, kept
                continue
        for term in flips[step]:
            if term >= 0:
                mask[term] = not mask[term]
