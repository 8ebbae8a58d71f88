"""Kernels that fit one subset at a time by modified Gram-Schmidt, and a random walk over subsets.

`columns` has one row for each column of a design and the response last. Each is scaled so that
`ALIASED` is a sensible length below which nothing of it is left.
"""

import math

import numpy as np

from bicpick.regression.model_space import Floats, Integers, Masks, SpaceRules
from bicpick.runtime.jit import kernel

ALIASED = 1e-8


@kernel(reorder_sums=True, inline=True)
def _remove(vectors: Floats, target: int, basis: Floats, unit: int) -> float:
    """Take the part along `basis[unit]` out of `vectors[target]`, and return its size."""
    along = 0.0
    for i in range(basis.shape[1]):
        along += vectors[target, i] * basis[unit, i]
    for i in range(basis.shape[1]):
        vectors[target, i] -= along * basis[unit, i]
    return along


@kernel(reorder_sums=True, inline=True)
def _square(vectors: Floats, row: int) -> float:
    total = 0.0
    for i in range(vectors.shape[1]):
        total += vectors[row, i] * vectors[row, i]
    return total


@kernel(inline=True)
def _copy(source: Floats, row: int, target: Floats, place: int, scale: float) -> None:
    for i in range(source.shape[1]):
        target[place, i] = scale * source[row, i]


def least_squares(columns: Floats, chosen: Masks) -> tuple[Floats, Integers, Floats, Floats]:
    """For each row of `chosen`: the residual sum of squares, the rank, the coefficients and their variances.

    The variances are per unit of error variance. An aliased column has 0 for both.
    """
    coefficients, variances = np.zeros((2, *chosen.shape))
    rss, rank = _fit_subsets(columns, chosen, int(chosen.sum(axis=1).max(initial=1)), coefficients, variances)
    return rss, rank.astype(np.int64), coefficients, variances


@kernel(reorder_sums=True)
def _fit_subsets(columns: Floats, chosen: Masks, most: int, coefficients: Floats, variances: Floats) -> Floats:
    basis, inverse = np.empty((most + 1, columns.shape[1])), np.empty((most, most))
    used, results = np.empty(most, dtype=np.int64), np.empty((2, len(chosen)))
    for model in range(len(chosen)):
        rank = 0
        _copy(columns, len(columns) - 1, basis, most, 1.0)
        for column in range(chosen.shape[1]):
            if not chosen[model, column]:
                continue
            _copy(columns, column, basis, rank, 1.0)
            for i in range(most):
                inverse[rank, i] = 1.0 if i == rank else 0.0
            for unit in range(rank):
                along = _remove(basis, rank, basis, unit)
                for i in range(unit + 1):
                    inverse[rank, i] -= along * inverse[unit, i]
            length = math.sqrt(_square(basis, rank))
            if length > ALIASED:
                _copy(basis, rank, basis, rank, 1 / length)
                effect, used[rank] = _remove(basis, most, basis, rank), column
                for i in range(rank + 1):
                    inverse[rank, i] /= length
                    coefficients[model, used[i]] += effect * inverse[rank, i]
                    variances[model, used[i]] += inverse[rank, i] ** 2
                rank += 1
        results[0, model], results[1, model] = _square(basis, most), rank
    return results


@kernel(reorder_sums=True)
def _extend(columns: Floats, first: int, last: int, basis: Floats, rank: int, residuals: Floats, place: int) -> int:
    """Add the columns from `first` up to `last` to a basis of `rank` vectors, and update `residuals[place]`."""
    for column in range(first, last):
        _copy(columns, column, basis, rank, 1.0)
        for unit in range(rank):
            _remove(basis, rank, basis, unit)
        length = math.sqrt(_square(basis, rank))
        if length > ALIASED:
            _copy(basis, rank, basis, rank, 1 / length)
            _remove(residuals, place, basis, rank)
            rank += 1
    return rank


@kernel
def _is_allowed(rules: SpaceRules, mask: Masks, members: Integers, size: int) -> bool:
    width, place = 0, 0
    for term in members[:size]:
        width += rules.starts[term + 1] - rules.starts[term]
        place += rules.bits[term]
        for need in range(rules.need_starts[term], rules.need_starts[term + 1]):
            if not mask[rules.needs[need]]:
                return False
    return size <= rules.most_terms and width <= rules.most_columns and rules.distinct[place]


@kernel(reorder_sums=True)
def walk(
    columns: Floats, n_obs: float, rules: SpaceRules, start: Masks, flips: Integers, slack: Floats, stop: Integers
) -> tuple[Masks, Floats]:
    """Metropolis steps, each flipping a pair of terms in `flips`, where -1 stands for none.

    `slack` is draws by steps of how far the log weight may fall. -2 ln L is `n_obs` times the logarithm of the
    residual sum of squares, or that sum itself if `n_obs` is 0. Returns the start and the model after each
    draw, with their log posterior weights.
    """
    n_terms, (n_draws, n_steps) = len(start), slack.shape
    draws, log_weights = np.zeros((n_draws + 1, n_terms), dtype=np.bool_), np.zeros(n_draws + 1)
    most = min(rules.most_terms, rules.most_columns, n_terms) + 3
    room = rules.starts[0] + min(rules.most_columns, rules.starts[-1]) + 1
    # The trial model shares its first `kept` terms with the current one, and only the rest is worked out.
    basis, saved = np.empty((room, columns.shape[1])), np.empty((room, columns.shape[1]))
    residuals, trial_residuals = np.empty((most, columns.shape[1])), np.empty((most, columns.shape[1]))
    members, trial = np.zeros(most, dtype=np.int64), np.zeros(most, dtype=np.int64)
    ranks, trial_ranks = np.zeros(most, dtype=np.int64), np.zeros(most, dtype=np.int64)
    _copy(columns, len(columns) - 1, residuals, 0, 1.0)
    zero = ranks[0]  # A literal 0 would compile `_extend` a second time.
    ranks[0] = _extend(columns, zero, rules.starts[0], basis, zero, residuals, zero)
    mask, size, log_weight = start.copy(), 0, -np.inf
    for step in range(-1, n_draws * n_steps):
        kept, trial_size, one, other, threshold = size, 0, -1, -1, -np.inf
        if step < 0:
            for term in range(n_terms):
                if mask[term]:
                    trial[trial_size], trial_size = term, trial_size + 1
        else:
            one, other = flips[step, 0], flips[step, 1]
            if other >= 0:
                mask[other] = not mask[other]
            mask[one] = not mask[one]
            threshold = log_weight - slack[step // n_steps, step % n_steps]
            for member in range(size):
                if mask[members[member]]:
                    trial[trial_size], trial_size = members[member], trial_size + 1
                else:
                    kept = min(kept, member)
            for term in (one, other):
                if term >= 0 and mask[term]:
                    trial[trial_size], trial_size = term, trial_size + 1
        accepted = False
        if _is_allowed(rules, mask, trial, trial_size):
            for unit in range(ranks[kept], ranks[size]):
                _copy(basis, unit, saved, unit, 1.0)
            rank = ranks[kept]
            _copy(residuals, kept, trial_residuals, kept, 1.0)
            for member in range(kept, trial_size):
                _copy(trial_residuals, member, trial_residuals, member + 1, 1.0)
                first, last = rules.starts[trial[member]], rules.starts[trial[member] + 1]
                rank = trial_ranks[member + 1] = _extend(columns, first, last, basis, rank, trial_residuals, member + 1)
            rss = _square(trial_residuals, trial_size)
            rss = n_obs * math.log(rss) if n_obs else rss
            value = rules.size_prior[trial_size] - (rss + rules.rank_penalty[rank] + rules.size_penalty[trial_size]) / 2
            for member in range(trial_size):
                value += rules.log_odds[trial[member]]
            accepted = value >= threshold
            if accepted:
                for member in range(kept, trial_size):
                    members[member], ranks[member + 1] = trial[member], trial_ranks[member + 1]
                    _copy(trial_residuals, member + 1, residuals, member + 1, 1.0)
                size, log_weight = trial_size, value
            else:
                for unit in range(ranks[kept], ranks[size]):
                    _copy(saved, unit, basis, unit, 1.0)
        for term in (one, other):
            if term >= 0 and not accepted:
                mask[term] = not mask[term]
        if (step + 1) % n_steps == 0:
            log_weights[(step + 1) // n_steps] = log_weight
            for member in range(size):
                draws[(step + 1) // n_steps, members[member]] = True
        if stop[0]:
            break
    return draws, log_weights
