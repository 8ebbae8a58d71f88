"""Weighing every model.

Linear models are visited depth first on a triangular factor, at a cost that does not grow with the rows. Taking a
column in uses its row as it stands; leaving it out rotates that row into those below. Only rotations touch the data,
so collinearity does not square the error.
"""

import math
from typing import NamedTuple

import numpy as np

from bicpick.regression.fitters.linear import LinearFitter
from bicpick.regression.gram_schmidt import ALIASED
from bicpick.regression.model_space import Floats, Integers, Masks, Space, SpaceRules
from bicpick.regression.search.averages import Averages, Posterior
from bicpick.regression.search.local import local_search
from bicpick.regression.search.problem import Problem, ScoreCache
from bicpick.runtime.jit import kernel
from bicpick.runtime.progress import stage

N_LISTED = 50
MOST_GLM_MODELS = 2**20
_NEGLIGIBLE = 36.0  # Even 2^25 models this far below another, in log weight, add up to less than 1e-8 of it.
_MOST_WORKING_CELLS = 25_000_000
_MOST_PREFIX_TERMS, _LEAST_TASK_TERMS = 7, 16
PEAK, WEIGHT, MEAN, SPREAD = range(4)

_Found = tuple[Floats, Floats, Masks]


def expected_seconds(problem: Problem) -> float:
    """Worked out from the sizes alone, for two cores, so that the choice of method is reproducible."""
    space, n_models = problem.space, problem.space.model_count.n_models
    if n_models is None:
        return math.inf
    n_columns = float(space.rules.starts[-1])
    typical = space.rules.starts[0] + min(space.widths.sum() / 2, space.most_size * n_columns / max(space.n_terms, 1))
    if not isinstance(problem.fitter, LinearFitter):
        is_small = n_models <= MOST_GLM_MODELS and n_models * space.n_terms <= 4 * _MOST_WORKING_CELLS
        return n_models * problem.fitter.seconds_per_fit(typical) / 2 if is_small else math.inf
    if (space.most_size + 1) * n_columns**2 > _MOST_WORKING_CELLS:
        return math.inf
    nanoseconds = n_models * (80 + typical**2 / 2)
    with_room = np.zeros(max(space.most_size, 1))  # By size, the subsets of the earlier terms that can still grow.
    with_room[0] = 1
    for start, width in zip(space.rules.starts, space.widths, strict=False):
        nanoseconds += min(with_room.sum(), n_models) * (width + 1) * (n_columns - start) ** 2 / 4
        with_room[1:] = np.minimum(with_room[1:] + with_room[:-1], n_models)
    return nanoseconds / 2e9


def enumerate_models(cache: ScoreCache) -> tuple[Posterior, int]:
    """Also the number of failed fits. Enters in `cache` the best, the best of each size, and the most probable."""
    problem, space = cache.problem, cache.problem.space
    n_models, prior_inclusion = space.model_count
    assert n_models is not None
    if isinstance(problem.fitter, LinearFitter):
        averages = _enumerate_linear(cache, problem.fitter)
        return Posterior(averages, None, n_models, averages.log_total, prior_inclusion), 0
    masks = space.every_model(n_models)
    with stage("Weighing every model", n_models) as advance:
        scores, averages, ensemble = problem.average(masks, None, advance)
    order = np.argsort(scores, kind="stable")
    best_of_size = order[np.unique(masks.sum(axis=1)[order], return_index=True)[1]]
    log_weights = np.concatenate([space.log_prior(masks[batch]) for batch in problem.batches(masks, 4096)]) - scores / 2
    kept = [*order[:N_LISTED], *best_of_size, np.argmax(log_weights)]
    cache.record(masks[kept], scores[kept])
    return Posterior(averages, ensemble, n_models, averages.log_total, prior_inclusion), int(np.isinf(scores).sum())


def _enumerate_linear(cache: ScoreCache, fitter: LinearFitter) -> Averages:
    space, workers = cache.problem.space, cache.problem.workers
    factor, rules = fitter.triangle(), space.rules._replace(rank_penalty=space.rules.rank_penalty + fitter.constant)
    cutoffs = _cutoffs(cache)

    def weigh(prefix: Masks) -> _Found:
        sums = np.zeros((len(factor), 4))
        sums[:, PEAK] = -np.inf
        scores = np.full(N_LISTED + space.most_size + 2, np.inf)
        masks = np.zeros((len(scores), space.n_terms), dtype=bool)
        stack = _DepthFirst.at_root(factor, rules, len(prefix))
        _weigh_all(stack, float(fitter.n_obs), rules, prefix, cutoffs, (sums, scores, masks), workers.stop)
        advance()
        return sums, scores[np.isfinite(scores)], masks[np.isfinite(scores)]

    total, prefixes = None, _prefixes(space)
    with stage("Weighing every model", len(prefixes)) as advance:
        for sums, scores, masks in cache.problem.map(weigh, prefixes):
            cache.record(masks, scores)
            peak, weight, mean, spread = sums.T
            weight = np.maximum(weight, 1.0)  # The peak counts 1, so this only changes columns of no model.
            logs, variance = peak + np.log(weight), (spread / weight)[:-1] * fitter.units**2
            part = Averages(logs[-1], logs[:-1], logs[:-1], mean[:-1] * fitter.units, variance)
            total = part if total is None else total.merge(part)
    assert total is not None
    return total


def _cutoffs(cache: ScoreCache) -> Floats:
    """For each term, and then for none, the log weight below which a model cannot matter to its averages."""
    space = cache.problem.space
    if space.n_terms <= _LEAST_TASK_TERMS:
        return np.full(space.n_terms + 1, -np.inf)
    local_search(cache, 0, math.inf)
    alone = space.with_needs(np.eye(space.n_terms, dtype=bool))
    guesses = np.vstack([alone, alone | cache.best(1)])
    cache.score(guesses[space.allows(guesses)])
    masks, log_weights = cache.log_weights()
    return np.append(np.where(masks, log_weights[:, None], -np.inf).max(axis=0), log_weights.max()) - _NEGLIGIBLE


def _prefixes(space: Space) -> Masks:
    """The allowed choices among the first few terms, each a task."""
    length = min(max(space.n_terms - _LEAST_TASK_TERMS, 0), _MOST_PREFIX_TERMS)
    masks = np.zeros((2**length, space.n_terms), dtype=bool)
    masks[:, :length] = np.arange(2**length)[:, None] >> np.arange(length) & 1
    is_allowed = space.within_size(masks) & (space.with_needs(masks) == masks).all(axis=1)
    return np.ascontiguousarray(masks[is_allowed, :length])


class _DepthFirst(NamedTuple):
    """Each term of the model is a level. By level: its factor, last term, rank, log prior odds and lowest cutoff.

    The model's columns are `used`, at their `levels`. `solved` is as `_solve` leaves it.
    """

    factors: Floats
    path: Integers
    ranks: Integers
    odds: Floats
    lowest: Floats
    mask: Masks
    used: Integers
    levels: Integers
    solved: Floats

    @classmethod
    def at_root(cls, factor: Floats, rules: SpaceRules, n_settled: int) -> "_DepthFirst":
        n_terms = len(rules.starts) - 1
        n_levels = min(n_terms - n_settled, rules.most_terms, rules.most_columns) + 1
        room = rules.starts[0] + min(rules.most_columns, len(factor) - 1) + 1
        factors = np.empty((n_levels, *factor.shape))
        factors[0] = factor
        (path, ranks), (odds, lowest) = np.zeros((2, n_levels), dtype=np.int64), np.zeros((2, n_levels))
        (used, levels), mask = np.zeros((2, room), dtype=np.int64), np.zeros(n_terms, dtype=bool)
        return cls(factors, path, ranks, odds, lowest, mask, used, levels, np.empty((3, room, room)))


@kernel(inline=True, borrows=True)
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


@kernel(inline=True, borrows=True)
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


@kernel(inline=True, borrows=True)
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


@kernel(inline=True, borrows=True)
def _keep(scores: Floats, masks: Masks, slot: int, score: float, mask: Masks) -> None:
    scores[slot] = score
    for term in range(len(mask)):
        masks[slot, term] = mask[term]


@kernel(borrows=True)
def _weigh_all(
    stack: _DepthFirst, n_obs: float, rules: SpaceRules, prefix: Masks, cutoffs: Floats, found: _Found, stop: Integers
) -> None:
    """Weigh the models whose first terms are as in `prefix`, into the sums, scores and masks of `found`.

    The sums have a row for each column and a last one for all models. A model adds to them unless its log weight is
    below the `cutoffs` of all its terms and the last cutoff. The scores and masks are those of the `N_LISTED` best
    models, then the best of each size, and last the model of highest weight.
    """
    sums, scores, masks = found
    factors, path, ranks, odds, lowest, mask, used, levels, solved = stack
    n_terms, last, starts = len(mask), factors.shape[1] - 1, rules.starts
    lowest[0], heaviest = cutoffs[n_terms], -np.inf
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
                for slot in range(N_LISTED):
                    worst = slot if scores[slot] > scores[worst] else worst
            if score < scores[N_LISTED + size]:
                _keep(scores, masks, N_LISTED + size, score, mask)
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
