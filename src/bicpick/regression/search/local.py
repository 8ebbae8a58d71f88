"""Local search: descents by adding, dropping and swapping terms, restarted from seeded disturbances.

Least-squares updates rank every move at once; only the most promising are fitted exactly.
"""

from functools import cache as memoised

import numpy as np

from bicpick.regression.fitters.linear import LinearFitter
from bicpick.regression.model_space import Floats, Masks, Space, pack, unpack
from bicpick.regression.search.deadline import until
from bicpick.regression.search.gains import Projection, move_gains
from bicpick.regression.search.problem import Problem, ScoreCache
from bicpick.runtime.jit import now
from bicpick.runtime.workers import random_stream

_BREADTH = 4
_GROUP_SIZES = (2, 4, 16, 64)  # Of terms that enter or leave together.
LEAST_DESCENT = 5.0  # Seconds for the first descent whatever the time limit, so that there is an answer.
_LEAST_RANDOM_SHARE = 0.02
_LEAST_WIDENING = 1.0
_STREAM = 0


def local_search(cache: ScoreCache, patience: int, deadline: float) -> None:
    """Search until `patience` disturbances in a row have brought nothing. The cache holds the result."""
    space, random = cache.problem.space, random_stream(cache.problem.seed, _STREAM)
    nothing, visited = np.zeros(space.n_terms, dtype=bool), set[bytes]()

    @memoised
    def grown(key: bytes) -> Masks:
        return _grown(cache.problem, unpack([key], space.n_terms)[0])

    @memoised
    def without(*keys: bytes) -> Masks:
        start, banned = unpack(list(keys), space.n_terms)
        return _descend(cache, space.without_orphans(start & ~banned), banned, set(), deadline)

    _descend(cache, nothing, nothing, visited, max(deadline, now() + LEAST_DESCENT))
    best, turn, n_idle = cache.best(1)[0], 0, 0
    while space.n_terms and n_idle < patience and now() < deadline:
        start = best
        if turn % 3 == 0:  # Terms that help only together show once the model is too large.
            for _ in range(random.integers(2, 9)):
                if len(larger := grown(*pack(start[None]))):
                    start = larger[int(len(larger) * random.random() ** 2)]
        elif turn % 3 == 1:  # A term may stand in for several better ones.
            banned = best & (random.random(space.n_terms) < max(random.random() / 2, 1.5 / max(best.sum(), 1)))
            start = without(*pack(np.array([best, banned])))
        else:
            n_added = 2 * best.sum() + 5 if turn > 2 else space.n_terms
            # So few of so many terms seldom include a useful one. They are tried once some disturbance has helped.
            is_futile = n_added < _LEAST_RANDOM_SHARE * space.n_terms and n_idle == turn
            start = space.random_model(random, 0 if is_futile else n_added, best)
        _descend(cache, start, nothing, visited, deadline)
        previous, best, turn = best, cache.best(1)[0], turn + 1
        n_idle = n_idle + 1 if (best == previous).all() else 0


def widen_list(cache: ScoreCache, n_best: int, deadline: float) -> None:
    """Score the neighbours of the best models until the list of them stops changing."""
    expanded: set[bytes] = set()
    with until(max(deadline, now() + _LEAST_WIDENING), cache.problem.workers):
        while cache.problem.space.n_terms and len(expanded) < 3 * n_best:
            best = cache.best(n_best)
            waiting = [(key, mask) for key, mask in zip(pack(best), best, strict=True) if key not in expanded]
            for key, mask in waiting:
                if expanded and now() > deadline:
                    break
                cache.score(_neighbours(cache.problem, mask, np.zeros_like(mask), _BREADTH if expanded else n_best))
                expanded.add(key)
            if not waiting or now() > deadline:
                break


def descend_from(cache: ScoreCache, mask: Masks, *, is_narrow: bool = False) -> None:
    """One descent to its end, whatever the clock says. A narrow one fits only the most promising move of each kind."""
    _descend(cache, mask, np.zeros_like(mask), set(), np.inf, 1 if is_narrow else _BREADTH)


def _descend(
    cache: ScoreCache, mask: Masks, banned: Masks, passed: set[bytes], deadline: float, breadth: int = _BREADTH
) -> Masks:
    """Move to the best neighbour while that helps. A model in `passed` has been descended from before."""
    score = cache.score(mask[None])[0] if cache.problem.space.allows(mask) else np.inf
    breadth = 1 if _ranks_exactly(cache.problem) else breadth
    while mask.size and (key := pack(mask[None])[0]) not in passed and now() < deadline:
        passed.add(key)
        moves = _neighbours(cache.problem, mask, banned, breadth)
        scores = cache.score(moves)
        if not scores.min(initial=np.inf) < score - 1e-9:
            break
        mask, score = moves[np.argmin(scores)], scores.min()
    return mask


def _ranks_exactly(problem: Problem) -> bool:
    """Whether the most promising move of each kind is sure to be the best of its kind."""
    rules = problem.space.rules
    is_free = not (rules.needs.size or rules.bits.any() or problem.space.wide_terms.size)
    return is_free and isinstance(problem.fitter, LinearFitter)


def _grown(problem: Problem, mask: Masks) -> Masks:
    """The model with each of the most promising terms added, whether or not that helps."""
    entering = _largest(Projection.of(problem, mask).additions(), ~mask, _BREADTH)
    return _moved(problem.space, mask, [[term] for term in entering])


def _neighbours(problem: Problem, mask: Masks, banned: Masks, breadth: int) -> Masks:
    """The allowed ones of the `breadth` most promising moves of each kind, single additions first."""
    space = problem.space
    additions, removals, swaps = move_gains(problem, mask)
    members, outside, is_needed = np.flatnonzero(mask), ~mask & space.without_orphans(~banned), space.needed_by(mask)
    entering = _largest(additions, outside, max(breadth, _GROUP_SIZES[-1]))
    leaving = _largest(removals, mask & ~is_needed, max(breadth, _GROUP_SIZES[-1]))
    flips = [[term] for term in (*entering[:breadth], *leaving[:breadth])]

    swaps[is_needed[members]] = -np.inf
    arrivals = _largest(swaps.max(axis=0, initial=-np.inf), outside, 2 * breadth)
    among = swaps[:, arrivals].ravel()
    for pair in _largest(among, among > -np.inf, 2 * breadth):
        flips.append([arrivals[pair % len(arrivals)], members[pair // len(arrivals)]])
    for terms, gains in ((entering, additions), (leaving, removals)):
        flips += [terms[:n] for n in _GROUP_SIZES if n <= len(terms) and gains[terms[n - 1]] > 0]
    return _moved(space, mask, flips)


def _largest(gains: Floats, is_open: Masks, count: int) -> list[int]:
    """The places of the `count` largest open gains, largest first."""
    [places] = is_open.nonzero()
    losses = -gains[places]
    if len(places) > 4 * count:
        is_close = ~(losses > np.partition(losses, count)[count])
        places, losses = places[is_close], losses[is_close]
    return places[losses.argsort(kind="stable")[:count]].tolist()


def _moved(space: Space, mask: Masks, flips: list[list[int]]) -> Masks:
    """The model with each list of terms flipped, and with what they need, wherever that is allowed."""
    moves = np.zeros((len(flips), len(mask)), dtype=bool)
    moves[[move for move, terms in enumerate(flips) for _ in terms], [term for terms in flips for term in terms]] = True
    moves = space.with_needs(moves ^ mask)
    return moves[space.allows(moves)]
