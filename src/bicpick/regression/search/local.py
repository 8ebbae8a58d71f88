"""Local search: descents by adding, dropping and swapping terms, restarted from seeded disturbances.

Least-squares updates rank every move at once; only the most promising are fitted exactly.
"""

import numpy as np

from bicpick.regression.gram_schmidt import ALIASED
from bicpick.regression.model_space import Floats, Integers, Masks, pack
from bicpick.regression.search.deadline import until
from bicpick.regression.search.problem import Problem, ScoreCache
from bicpick.runtime.jit import now
from bicpick.runtime.workers import random_stream

_BREADTH = 4
LEAST_DESCENT = 5.0  # Seconds for the first descent whatever the time limit, so that there is an answer.
_LEAST_WIDENING = 1.0
_STREAM = 0


def local_search(cache: ScoreCache, patience: int, deadline: float) -> None:
    """Search until `patience` disturbances in a row have brought nothing. The cache holds the result."""
    space, random = cache.problem.space, random_stream(cache.problem.seed, _STREAM)
    nothing, visited = np.zeros(space.n_terms, dtype=bool), set[bytes]()
    _descend(cache, nothing, nothing, visited, max(deadline, now() + LEAST_DESCENT))
    best, turn, n_idle = cache.best(1)[0], 0, 0
    while space.n_terms and n_idle < patience and now() < deadline:
        start, banned = best, nothing
        if turn % 3 == 0:  # Terms that help only together show once the model is too large.
            for _ in range(random.integers(2, 9)):
                start = _grown(cache, start, random)
        elif turn % 3 == 1:  # A term may stand in for several better ones.
            banned = best & (random.random(space.n_terms) < max(random.random() / 2, 1.5 / max(best.sum(), 1)))
            start = _descend(cache, space.without_orphans(best & ~banned), banned, set(), deadline)
        else:
            start = space.random_model(random, 2 * best.sum() + 5 if turn > 2 else space.n_terms, best)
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
    while mask.size and (key := pack(mask[None])[0]) not in passed and now() < deadline:
        passed.add(key)
        moves = _neighbours(cache.problem, mask, banned, breadth)
        scores = cache.score(moves)
        if not scores.min(initial=np.inf) < score - 1e-9:
            break
        mask, score = moves[np.argmin(scores)], scores.min()
    return mask


def _grown(cache: ScoreCache, mask: Masks, random: np.random.Generator) -> Masks:
    """The model with one of the more promising terms added, whether or not that helps."""
    moves = _neighbours(cache.problem, mask, np.zeros_like(mask), _BREADTH)
    larger = moves[moves.sum(axis=1) > mask.sum()][:_BREADTH]
    return larger[int(len(larger) * random.random() ** 2)] if len(larger) else mask


def _neighbours(problem: Problem, mask: Masks, banned: Masks, breadth: int) -> Masks:
    """The allowed ones of the `breadth` most promising moves of each kind, single additions first."""
    space = problem.space
    additions, removals, swaps = move_gains(problem, mask)
    members, outside = np.flatnonzero(mask), ~mask & space.without_orphans(~banned)
    is_needed = np.bincount(space.needs[members].indices, minlength=space.n_terms) > 0
    entering = np.flatnonzero(outside)[np.argsort(-additions[outside], kind="stable")]
    leaving = np.flatnonzero(mask & ~is_needed)[np.argsort(-removals[mask & ~is_needed], kind="stable")]
    swaps[~outside], swaps[:, is_needed[members]] = -np.inf, -np.inf
    n_swaps = min(2 * breadth, int(np.isfinite(swaps).sum()))
    pairs = np.unravel_index(np.argpartition(-swaps, n_swaps - 1, axis=None)[:n_swaps], swaps.shape)

    flips = [[term] for term in (*entering[:breadth], *leaving[:breadth])]
    flips += [[term, members[place]] for term, place in zip(*pairs, strict=True)]
    for terms, gains in ((entering, additions), (leaving, removals)):
        flips += [list(terms[:n]) for n in (2, 4, 16, 64) if n <= len(terms) and gains[terms[n - 1]] > 0]
    moves = np.tile(mask, (len(flips), 1))
    for move, terms_flipped in zip(moves, flips, strict=True):
        move[terms_flipped] ^= True
    moves = space.with_needs(moves)
    return moves[space.allows(moves)]


def move_gains(problem: Problem, mask: Masks) -> tuple[Floats, Floats, Floats]:
    """Roughly how much the score improves if a term is added, dropped, or swapped for a member.

    Exact in the residual sum of squares, except that a swap of wider terms goes by their single columns.
    """
    space, chosen = problem.space, problem.space.columns(mask)
    vectors, n_obs = problem.fitter.working_model(chosen)
    basis, triangle = np.linalg.qr(vectors[:-1][chosen].T)
    along = vectors @ basis
    rest = vectors - along @ basis.T
    overlap, length = rest[:-1] @ rest[-1], np.einsum("ij,ij->i", rest, rest)
    unit, length = n_obs / length[-1] if n_obs else 1.0, length[:-1] + ALIASED**2
    # Row i of `duals` is the direction that the model loses with its column i.
    np.fill_diagonal(triangle, np.copysign(np.maximum(np.abs(triangle.diagonal()), ALIASED), triangle.diagonal()))
    duals = np.linalg.inv(triangle[:, : len(triangle)])[space.rules.starts[0] :]
    duals /= np.linalg.norm(duals, axis=1, keepdims=True)
    lost = along @ duals.T
    regained = (overlap[:, None] + lost[:-1] * lost[-1]) ** 2 / (length[:, None] + lost[:-1] ** 2)

    rules = space.rules
    penalties = space.widths * min(rules.rank_penalty[rules.starts[0] + 1] - rules.rank_penalty[rules.starts[0]], 1e3)
    firsts, removals = np.cumsum(space.widths[mask]) - space.widths[mask], np.zeros(space.n_terms)
    removals[mask] = penalties[mask] - unit * _explained(duals, along[-1], firsts, space.widths[mask])
    best_regained = np.maximum.reduceat(space.by_term(regained, axis=0), firsts, axis=1)
    swaps = unit * best_regained - penalties[:, None] + removals[mask]
    gains = space.by_term(overlap**2 / length)
    wide = ~mask & (space.widths > 1)
    gains[wide] = _explained(rest, rest[-1], rules.starts[:-1][wide], space.widths[wide])
    return unit * gains - penalties, removals, swaps


def _explained(vectors: Floats, target: Floats, firsts: Integers, widths: Integers) -> Floats:
    """The squared length of the target's projection on each run of vectors. Runs of one width go together."""
    found = (vectors[firsts] @ target) ** 2  # Right for a single vector of length 1.
    for width in np.unique(widths[widths > 1]):
        runs = vectors[firsts[widths == width, None] + np.arange(width)]
        overlaps, products = (runs @ target)[..., None], runs @ runs.transpose(0, 2, 1)
        ridge = (1e-12 * np.trace(products, axis1=1, axis2=2) + ALIASED**2)[:, None, None] * np.eye(width)
        found[widths == width] = (overlaps * np.linalg.solve(products + ridge, overlaps)).sum(axis=(1, 2))
    return found
