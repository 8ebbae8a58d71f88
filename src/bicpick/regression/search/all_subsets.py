"""The kernel that weighs every linear model, at a cost per model that does not grow with the rows.

Models are visited depth first on a triangular factor. Taking a column in uses its row as it stands;
leaving it out rotates that row into those below. Only rotations touch the data, so collinearity does
not square the error.
"""

import math

import numpy as np

from bicpick.regression.gram_schmidt import ALIASED
from bicpick.regression.model_space import Floats, Integers, Masks, SpaceRules
from bicpick.runtime.jit import kernel

PEAK, WEIGHT, MEAN, SPREAD = range(4)


@kernel(inline=True)
def _leave_out(factors: Floats, level: int, row: int) -> None:
    end = factors.shape[2]
    for below in range(np.uint64(row + 1), np.uint64(end)):
        entry = factors[level, row, below]
        if abs(entry) > 1e-150:
            pivot = factors[level, below, below]
            scale = 1 / math.sqrt(pivot * pivot + entry * entry)
            cosine, sine = pivot * scale, entry * scale
            for j in range(below, np.uint64(end)):
                upper, lower = factors[level, row, j], factors[level, below, j]
                factors[level, below, j] = cosine * lower + sine * upper
                factors[level, row, j] = cosine * upper - sine * lower


@kernel(inline=True)
def _solve(factors: Floats, levels: Integers, used: Integers, new: int, solved: Floats) -> None:
    """Extend the inverse factor, the coefficients and their variances by the model's column number `new`."""
    column, last = used[new], factors.shape[2] - 1
    pivot = factors[levels[new], column, column]
    scale = 1 / pivot if abs(pivot) > ALIASED else 0.0
    for i in range(new + 1):
        solved[0, new, i] = 0.0
    for earlier in range(new):
        along = factors[levels[earlier], used[earlier], column] * scale
        for i in range(earlier + 1):
            solved[0, new, i] -= along * solved[0, earlier, i]
    solved[0, new, new], solved[1, new, new], solved[2, new, new] = scale, 0.0, 0.0
    effect = factors[levels[new], column, last]
    for i in range(new + 1):
        solved[1, new + 1, i] = solved[1, new, i] + effect * solved[0, new, i]
        solved[2, new + 1, i] = solved[2, new, i] + solved[0, new, i] ** 2


@kernel(inline=True)
def _add(sums: Floats, column: int, log_weight: float, value: float, variance: float) -> None:
    """A weighted Welford update. Each column has its own scale, so that rare terms do not underflow."""
    if log_weight > sums[column, PEAK]:
        shrink = math.exp(sums[column, PEAK] - log_weight)
        sums[column, WEIGHT] *= shrink
        sums[column, SPREAD] *= shrink
        sums[column, PEAK] = log_weight
    weight, gap = math.exp(log_weight - sums[column, PEAK]), value - sums[column, MEAN]
    before = sums[column, WEIGHT]
    sums[column, WEIGHT] += weight
    share = weight / sums[column, WEIGHT]
    sums[column, MEAN] += share * gap
    sums[column, SPREAD] += weight * variance + before * share * gap * gap


@kernel(inline=True)
def _keep(scores: Floats, masks: Masks, slot: int, score: float, mask: Masks) -> None:
    scores[slot] = score
    for term in range(len(mask)):
        masks[slot, term] = mask[term]


@kernel
def weigh_all(
    factor: Floats,
    n_obs: float,
    rules: SpaceRules,
    prefix: Masks,
    cutoffs: Floats,
    sums: Floats,
    scores: Floats,
    masks: Masks,
    n_best: int,
    stop: Integers,
) -> None:
    """Weigh the models whose first terms are as in `prefix`.

    Adds to `sums`, which has a row for each column and a last one for all models, unless the log weight is
    below the `cutoffs` of all the model's terms and the last cutoff. Keeps in `scores` and `masks` the
    `n_best` models, then the best of each size, and last the model of highest weight.
    """
    n_terms, last, starts = masks.shape[1], len(factor) - 1, rules.starts
    n_levels = min(n_terms - len(prefix), rules.most_terms, rules.most_columns) + 1
    room = starts[0] + min(rules.most_columns, last) + 1
    factors, solved = np.empty((n_levels, last + 1, last + 1)), np.empty((3, room, room))
    used, levels = np.zeros(room, dtype=np.int64), np.zeros(room, dtype=np.int64)
    path, ranks = np.zeros(n_levels, dtype=np.int64), np.zeros(n_levels, dtype=np.int64)
    odds, lowest, mask = np.zeros(n_levels), np.zeros(n_levels), np.zeros(n_terms, dtype=np.bool_)
    lowest[0], heaviest = cutoffs[n_terms], -np.inf
    for i in range(last + 1):
        for j in range(last + 1):
            factors[0, i, j] = factor[i, j]
    n_used, n_solved, size, place, level, worst = 0, 0, 0, 0, 0, 0
    for term in range(-1, len(prefix)):
        taken = term < 0 or prefix[term]
        if taken and term >= 0:
            mask[term], size, place = True, size + 1, place + rules.bits[term]
            odds[0], lowest[0] = odds[0] + rules.log_odds[term], min(lowest[0], cutoffs[term])
        for column in range(starts[term] if term >= 0 else 0, starts[term + 1]):
            if taken:
                used[n_used], n_used = column, n_used + 1
            if taken and abs(factors[0, column, column]) > ALIASED:
                ranks[0] += 1
            else:
                _leave_out(factors, 0, column)

    term, is_new = len(prefix), True
    while not stop[0]:
        if is_new and rules.distinct[place]:
            rss = 0.0
            for i in range(starts[term], last + 1):
                rss += factors[level, i, last] ** 2
            score = n_obs * math.log(rss) + rules.rank_penalty[ranks[level]] + rules.size_penalty[size]
            log_weight = odds[level] + rules.size_prior[size] - score / 2
            if score < scores[worst]:
                _keep(scores, masks, worst, score, mask)
                for slot in range(n_best):
                    worst = slot if scores[slot] > scores[worst] else worst
            if score < scores[n_best + size]:
                _keep(scores, masks, n_best + size, score, mask)
            if log_weight > heaviest:
                heaviest = log_weight
                _keep(scores, masks, len(scores) - 1, score, mask)
            if log_weight > lowest[level]:
                for new in range(n_solved, n_used):
                    _solve(factors, levels, used, new, solved)
                n_solved, noise = n_used, rss / (n_obs - ranks[level])
                _add(sums, last, log_weight, 0.0, 0.0)
                for i in range(n_used):
                    _add(sums, used[i], log_weight, solved[1, n_used, i], noise * solved[2, n_used, i])
        is_new = False
        if term < n_terms and size < rules.most_terms and n_used - starts[0] < rules.most_columns:
            is_new = n_used - starts[0] + starts[term + 1] - starts[term] <= rules.most_columns
            for need in range(rules.need_starts[term], rules.need_starts[term + 1]):
                is_new = is_new and mask[rules.needs[need]]
        elif level:
            term, level = path[level], level - 1
            mask[term], size, place = False, size - 1, place - rules.bits[term]
            n_used -= starts[term + 1] - starts[term]
            n_solved = min(n_solved, n_used)
        else:
            break
        if is_new:
            for i in range(np.uint64(starts[term]), np.uint64(last + 1)):
                for j in range(i, np.uint64(last + 1)):
                    factors[level + 1, i, j] = factors[level, i, j]
            level, size, place = level + 1, size + 1, place + rules.bits[term]
            mask[term], path[level], lowest[level] = True, term, min(lowest[level - 1], cutoffs[term])
            ranks[level], odds[level] = ranks[level - 1], odds[level - 1] + rules.log_odds[term]
        for column in range(starts[term], starts[term + 1]):
            if is_new:
                used[n_used], levels[n_used], n_used = column, level, n_used + 1
            if is_new and abs(factors[level, column, column]) > ALIASED:
                ranks[level] += 1
            elif is_new or term + 1 < n_terms:
                _leave_out(factors, level, column)
        term += 1
