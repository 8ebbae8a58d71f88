"""Weighing every model."""

import math

import numpy as np

from bicpick.regression.fitters.linear import LinearFitter
from bicpick.regression.model_space import Floats, Masks, Space
from bicpick.regression.search.all_subsets import PEAK, weigh_all
from bicpick.regression.search.averages import Averages, Posterior
from bicpick.regression.search.local import local_search
from bicpick.regression.search.problem import Problem, ScoreCache
from bicpick.runtime.progress import stage

MOST_GLM_MODELS = 2**20
_NEGLIGIBLE = 36.0  # Even 2^25 models this far below another, in log weight, add up to less than 1e-8 of it.
_MOST_WORKING_CELLS = 25_000_000
_MOST_PREFIX_TERMS, _LEAST_TASK_TERMS = 7, 16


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


def enumerate_models(cache: ScoreCache, n_best: int) -> tuple[Posterior, int]:
    """Also the number of failed fits. Enters in `cache` the best, the best of each size, and the most probable."""
    problem, space = cache.problem, cache.problem.space
    n_models, prior_inclusion = space.model_count
    assert n_models is not None
    if isinstance(problem.fitter, LinearFitter):
        averages = _enumerate_linear(cache, problem.fitter, n_best)
        return Posterior(averages, None, n_models, averages.log_total, prior_inclusion), 0
    masks = space.every_model(n_models)
    with stage("Weighing every model", n_models) as advance:
        scores, averages, ensemble = problem.average(masks, None, advance)
    order = np.argsort(scores, kind="stable")
    best_of_size = order[np.unique(masks.sum(axis=1)[order], return_index=True)[1]]
    log_weights = np.concatenate([space.log_prior(masks[batch]) for batch in problem.batches(masks, 4096)]) - scores / 2
    kept = [*order[:n_best], *best_of_size, np.argmax(log_weights)]
    cache.record(masks[kept], scores[kept])
    return Posterior(averages, ensemble, n_models, averages.log_total, prior_inclusion), int(np.isinf(scores).sum())


def _enumerate_linear(cache: ScoreCache, fitter: LinearFitter, n_best: int) -> Averages:
    space, workers = cache.problem.space, cache.problem.workers
    factor, rules = fitter.triangle(), space.rules._replace(rank_penalty=space.rules.rank_penalty + fitter.constant)
    cutoffs = _cutoffs(cache)

    def weigh(prefix: Masks) -> tuple[Floats, Floats, Masks]:
        sums = np.zeros((len(factor), 4))
        sums[:, PEAK] = -np.inf
        scores = np.full(n_best + space.most_size + 2, np.inf)
        masks = np.zeros((len(scores), space.n_terms), dtype=bool)
        weigh_all(factor, float(fitter.n_obs), rules, prefix, cutoffs, sums, scores, masks, n_best, workers.stop)
        return sums, scores[np.isfinite(scores)], masks[np.isfinite(scores)]

    total, prefixes = None, _prefixes(space)
    with stage("Weighing every model", len(prefixes)) as advance:
        for sums, scores, masks in workers.map(weigh, prefixes):
            cache.record(masks, scores)
            peak, weight, mean, spread = sums.T
            weight = np.maximum(weight, 1.0)  # The peak counts 1, so this only changes columns of no model.
            logs, variance = peak + np.log(weight), (spread / weight)[:-1] * fitter.units**2
            part = Averages(logs[-1], logs[:-1], logs[:-1], mean[:-1] * fitter.units, variance)
            total = part if total is None else total.merge(part)
            advance()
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
