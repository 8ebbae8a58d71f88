"""Branch and bound: the proof that no model beats the best one found.

Work goes out in rounds of fixed pieces, and the best model is passed on only between rounds, so the
search is the same with any number of threads.
"""

import threading
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from bicpick.regression.fitters.linear import LinearFitter
from bicpick.regression.model_space import Masks, Space
from bicpick.regression.search.bounds import OPEN, TIE, States, explore, new_stack
from bicpick.regression.search.deadline import until
from bicpick.regression.search.problem import ScoreCache
from bicpick.runtime.jit import now
from bicpick.runtime.progress import stage
from bicpick.runtime.workers import random_stream

MOST_PROOF_COLUMNS = 1_000
_PIECES_PER_ROUND = 32
_FIRST_BUDGET, _FULL_BUDGET = 1e6, 1e8  # Of arithmetic per piece; the latter takes some hundredths of a second.
_WORKING_CELLS = 4_000_000
_TRIAL_SHARE, _MOST_PROBES, _HOPELESS = 0.1, 64, 100
_STREAM = 2


class Proof(NamedTuple):
    is_complete: bool
    n_nodes: int
    n_failed: int = 0
    is_hopeless: bool = False


def prove(cache: ScoreCache, most_nodes: float, deadline: float) -> Proof:
    """Start from the best model in `cache`, and enter any better one."""
    fitter = cache.problem.fitter
    with stage("Proving the best model"):
        if isinstance(fitter, LinearFitter):
            return _prove_linear(cache, fitter, most_nodes, deadline)
        with until(deadline, cache.problem.workers):
            return _prove_by_likelihood(cache, most_nodes, deadline)
    return Proof(False, 0)


def _prove_linear(cache: ScoreCache, fitter: LinearFitter, most_nodes: float, deadline: float) -> Proof:
    space, n_base = cache.problem.space, cache.problem.space.rules.starts[0]
    root = fitter.triangle()[n_base:, n_base:]
    rules = space.rules._replace(rank_penalty=space.rules.rank_penalty + fitter.constant)
    n_levels = min(max(_WORKING_CELLS // root.size, 3), space.n_terms + 3)
    own = threading.local()

    def search(state: States, budget: float) -> tuple[float, Masks, States, int]:
        if not hasattr(own, "stack"):
            own.stack = new_stack(root, np.repeat(np.arange(space.n_terms), space.widths), n_levels)
        pending, score, mask = np.tile(state, (n_levels + 2, 1)), np.array([best_score]), best.copy()
        if now() > deadline:
            return best_score, mask, pending[:1], 0
        n_left, n_nodes = explore(float(fitter.n_obs), rules, pending, score, mask, budget, own.stack)
        return score[0], mask, pending[:n_left], n_nodes

    def probe(number: int) -> float:
        """Knuth's estimate of the number of nodes, from one random path."""
        random, n_nodes, n_paths = random_stream(cache.problem.seed, _STREAM, number), 0.0, 1.0
        children = np.full((1, space.n_terms), OPEN, dtype=np.int8)
        while len(children) and now() < end_of_trial:
            n_paths *= len(children)
            n_nodes, children = n_nodes + n_paths, search(children[random.integers(len(children))], 1.0)[2]
        return n_nodes

    start, is_probed = now(), False
    waiting, total, budget = [np.full(space.n_terms, OPEN, dtype=np.int8)], 0, _FIRST_BUDGET
    while waiting and total < most_nodes and now() < deadline:
        best = cache.best(1)[0]
        best_score = float(cache.score(best[None])[0])
        pieces, waiting = waiting[-_PIECES_PER_ROUND:], waiting[:-_PIECES_PER_ROUND]
        for score, mask, left, n_nodes in cache.problem.workers.map(partial(search, budget=budget), pieces):
            cache.record(mask[None], np.array([score]))
            waiting.extend(left)
            total += n_nodes
        budget = min(4 * budget, _FULL_BUDGET)
        if waiting and not is_probed and (spent := now() - start) > _TRIAL_SHARE * (deadline - start):
            # The estimates are unbiased, so their running mean is ever 100 times too large once in 100 at most.
            is_probed, end_of_trial = True, now() + _TRIAL_SHARE * (deadline - start)
            means = np.cumsum(list(cache.problem.workers.map(probe, range(_MOST_PROBES)))) / np.arange(
                1, _MOST_PROBES + 1
            )
            if total and means.max() * spent >= _HOPELESS * total * (deadline - start):
                return Proof(False, total, is_hopeless=True)
    return Proof(not waiting, total)


class _Node(NamedTuple):
    """The models that have all of `least` and nothing outside `most`. None has -2 ln L below `deviance`."""

    least: Masks
    most: Masks
    deviance: float


def _prove_by_likelihood(cache: ScoreCache, most_nodes: float, deadline: float) -> Proof:
    """No model fits better than one that contains it. Wald statistics only decide the order of the work."""
    problem, space, rules = cache.problem, cache.problem.space, cache.problem.space.rules
    best = float(cache.score(cache.best(1))[0])
    problem = replace(problem, fitter=problem.fitter.starting_from(space.columns(cache.best(1)[0])))
    # A term in a linear dependence may add no rank, and so may cost nothing.
    is_full_rank = problem.fit(np.ones((1, space.n_terms), dtype=bool))[0].rank[0] == rules.starts[-1]
    widths = space.widths if is_full_rank else space.widths * (rules.bits == 0) * rules.bits.any()

    def can_win(least: Masks, sizes: np.ndarray, deviance: float | np.ndarray) -> Masks:
        fewest, most = least.sum(axis=1), np.minimum(sizes, rules.most_terms)
        by_size = np.minimum(rules.size_penalty[fewest], rules.size_penalty[most])
        bounds = deviance + rules.rank_penalty[rules.starts[0] + least @ widths] + by_size
        return (bounds <= best + TIE) & space.within_size(least)

    waiting = [_Node(np.zeros(space.n_terms, dtype=bool), np.ones(space.n_terms, dtype=bool), -np.inf)]
    total, n_failed = 0, 0
    while waiting and total < most_nodes and now() < deadline:
        seconds = problem.fitter.seconds_per_fit(float(waiting[-1].most @ space.widths))
        count = int(np.clip(0.5 / seconds, 4, 8 * _PIECES_PER_ROUND))
        nodes, waiting = sorted(waiting[-count:], key=lambda node: node.most.tobytes()), waiting[:-count]
        leasts, masks, inherited = (np.array(values) for values in zip(*nodes, strict=True))
        is_open = can_win(leasts, masks.sum(axis=1), inherited)
        leasts, masks, inherited = leasts[is_open], masks[is_open], inherited[is_open]
        for batch, (fits, scores) in zip(problem.batches(masks), problem.fit_batches(masks), strict=True):
            is_allowed = space.allows(masks[batch])
            is_kept = is_allowed & (scores <= best + TIE)
            cache.record(masks[batch][is_kept], scores[is_kept])
            best = min(best, scores[is_kept].min(initial=np.inf))
            n_failed += int((is_allowed & np.isinf(fits.log_likelihood)).sum())
            deviances = np.where(np.isfinite(fits.log_likelihood), -2 * fits.log_likelihood, inherited[batch])
            walds = fits.coefficients**2 / np.where(fits.variances > 0, fits.variances, np.inf)
            walds = problem.fitter.shape.by_term(walds, rules.starts[:-1])
            for place in np.flatnonzero(can_win(leasts[batch], masks[batch].sum(axis=1), deviances)):
                least, most = _children(space, leasts[batch][place], masks[batch][place], walds[place])
                is_open = can_win(least, most.sum(axis=1), deviances[place]) & (least <= most).all(axis=1)
                waiting.extend(map(_Node, least[is_open], most[is_open], repeat(deviances[place])))
        total += len(masks)
    return Proof(not waiting and not n_failed, total, n_failed)


def _children(space: Space, least: Masks, most: Masks, importance: np.ndarray) -> tuple[Masks, Masks]:
    """Child i drops the open term of rank i and keeps the more important ones, so the largest fit worst."""
    terms = np.flatnonzero(most & ~least)
    terms = terms[np.argsort(-importance[terms], kind="stable")]
    leasts, mosts = np.tile(least, (len(terms), 1)), np.tile(most, (len(terms), 1))
    leasts[:, terms] = np.tri(len(terms), k=-1, dtype=bool)
    mosts[np.arange(len(terms)), terms] = False
    return space.with_needs(leasts), space.without_orphans(mosts)
