"""The branch-and-bound kernel for linear models.

At a node each term is in, out or open, and the data are the triangular factor of the open columns
and the response, with the terms that are in projected out. Two bounds settle terms without branching:

- No model below the node fits better than the one with every open term, less the term in question.
- For a diagonal D with G - D positive semidefinite, G being the open columns' cross-product, "residual
  sum of squares plus a penalty per column" has a convex relaxation (the perspective relaxation). Any
  vector of coefficients gives a valid dual bound on it, so the solver need not converge to be right.

The second bound charges for what a crowd of useless columns gains by chance, which the first cannot.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bicpick.regression.gram_schmidt import ALIASED
from bicpick.regression.model_space import Floats, Integers, Masks, SpaceRules
from bicpick.runtime.jit import kernel

States = NDArray[np.int8]
OUT, IN, OPEN = 0, 1, 2
TIE = 1e-7  # Scores this close are equal, and a bound must clear the best by this much.
_MOST_INFLATION = 1e10  # Past this variance inflation only the orthogonal factor is trusted.
_SAFETY = 1 - 1e-5
_SWEEPS, _POWER_STEPS = 40, 6


class _Scratch(NamedTuple):
    work: Floats
    inverse: Floats
    gram: Floats
    order: Integers
    loss: Floats
    inflation: Floats
    diagonal: Floats
    target: Floats
    gradient: Floats
    solution: Floats
    worth: Floats


@kernel(reorder_sums=True, inline=True, borrows=True)
def _add_row(target: Floats, row: int, scale: float, source: Floats, other: int, first: int, last: int) -> None:
    for j in range(np.uint64(first), np.uint64(last)):
        target[row, j] += scale * source[other, j]


@kernel(reorder_sums=True, inline=True, borrows=True)
def _dot(matrix: Floats, row: int, other: int, first: int, last: int) -> float:
    total = 0.0
    for j in range(np.uint64(first), np.uint64(last)):
        total += matrix[row, j] * matrix[other, j]
    return total


@kernel(reorder_sums=True, borrows=True)
def _descend(
    parent: Floats, owners: Integers, n_parent: int, state: States, factor: Floats, kept: Integers, scratch: _Scratch
) -> tuple[int, int]:
    """The `factor` and the terms of its columns once `state` is applied. Returns its width and the rank gained."""
    work, order, n_in, total = scratch.work, scratch.order, 0, 0
    for wanted in (IN, OPEN):
        n_in = total
        for j in range(n_parent):
            if state[owners[j]] == wanted:
                order[total], total = j, total + 1
    order[total] = n_parent
    for i in range(n_parent + 1):
        for j in range(total + 1):
            work[i, j] = parent[i, order[j]] if order[j] >= i else 0.0
    top, gained = 0, 0
    for column in range(total + 1):
        for i in range(n_parent, top, -1):
            entry = work[i, column]
            if abs(entry) > 1e-150:
                scale = 1 / math.sqrt(work[i - 1, column] ** 2 + entry * entry)
                cosine, sine = work[i - 1, column] * scale, entry * scale
                for j in range(np.uint64(column), np.uint64(total + 1)):
                    upper, lower = work[i - 1, j], work[i, j]
                    work[i - 1, j], work[i, j] = cosine * upper + sine * lower, cosine * lower - sine * upper
        if column >= n_in or abs(work[top, column]) > ALIASED:
            top, gained = top + 1, gained + (column < n_in)
    width = total - n_in
    for i in range(width + 1):
        for j in range(i, width + 1):
            factor[i, j] = work[gained + i, n_in + j]
    for j in range(width):
        kept[j] = owners[order[n_in + j]]
    return width, gained


@kernel(reorder_sums=True, borrows=True)
def _losses(factor: Floats, width: int, scratch: _Scratch) -> int:
    """What dropping each column costs. Returns a column that the others all but reproduce, or -1."""
    inverse = scratch.inverse
    for i in range(width - 1, -1, -1):
        if abs(factor[i, i]) < 10 * ALIASED:
            return i
        for j in range(width + 1):
            inverse[i, j] = 0.0
        inverse[i, i], inverse[i, width] = 1.0, factor[i, width]  # The last column becomes the coefficients.
        for j in range(i + 1, width):
            _add_row(inverse, i, -factor[i, j], inverse, j, j, width + 1)
        scale = 1 / factor[i, i]
        for j in range(np.uint64(i), np.uint64(width + 1)):
            inverse[i, j] *= scale
        scratch.inflation[i] = _dot(inverse, i, i, i, width)
        if scratch.inflation[i] * (10 * ALIASED) ** 2 > 1:
            return i
        scratch.loss[i] = _SAFETY * inverse[i, width] ** 2 / scratch.inflation[i]
    return -1


@kernel(reorder_sums=True, borrows=True)
def _cross_products(factor: Floats, width: int, scratch: _Scratch) -> None:
    gram = scratch.gram
    for i in range(width):
        for j in range(width + 1):
            gram[i, j] = 0.0
        for row in range(i + 1):
            _add_row(gram, i, factor[row, i], factor, row, i, width + 1)
        scratch.target[i] = gram[i, width]
        for j in range(i):
            gram[i, j] = gram[j, i]


@kernel(reorder_sums=True, borrows=True)
def _find_diagonal(width: int, scratch: _Scratch) -> bool:
    """The largest multiple of 1 / inflation, roughly, that a Cholesky factorisation shows to lie below G."""
    inverse, work, inflation = scratch.inverse, scratch.work, scratch.inflation
    for i in range(width):
        if inflation[i] > _MOST_INFLATION:
            return False
        inverse[width, i] = 1.0 if i % 2 else -1.0
    largest = 1.0
    for _ in range(_POWER_STEPS):
        for j in range(width):
            work[0, j] = 0.0
        length = _dot(inverse, width, width, 0, width)
        for i in range(width):
            _add_row(work, 0, _dot(inverse, i, width, i, width) / inflation[i], inverse, i, i, width)
        largest = math.sqrt(_dot(work, 0, 0, 0, width) / length)
        for j in range(width):
            inverse[width, j] = work[0, j] / largest
    for _ in range(12):
        largest *= 1.1
        is_below = True
        for i in range(width):
            scratch.diagonal[i] = 1 / (largest * inflation[i])
            for j in range(i, width):
                work[i, j] = scratch.gram[i, j]
            work[i, i] -= 1.001 * scratch.diagonal[i]
            for row in range(i):
                _add_row(work, i, -work[row, i] / work[row, row], work, row, i, width)
            if not work[i, i] > 0:
                is_below = False
                break
        if is_below:
            return True
    return False


@kernel(reorder_sums=True, borrows=True)
def _relax(width: int, owners: Integers, penalty: float, rss: float, goal: float, scratch: _Scratch) -> float:
    """A lower bound on residual sum of squares + `penalty` per column, by coordinate descent on the relaxation.

    Leaves in `worth` how far the bound rises if a term is forced out (positive) or in (negative).
    """
    gram, diagonal, target = scratch.gram, scratch.diagonal, scratch.target
    solution, gradient, worth = scratch.solution, scratch.gradient, scratch.worth
    for j in range(width):
        solution[j], gradient[j] = 0.0, target[j]
    bound = -np.inf
    for sweep in range(_SWEEPS):
        for j in range(width):
            pull, value = gradient[j] + gram[j, j] * solution[j], 0.0
            if pull * pull * diagonal[j] > penalty * gram[j, j] ** 2:
                value = pull / gram[j, j]
            elif pull * pull > penalty * diagonal[j]:
                value = (pull - math.copysign(math.sqrt(penalty * diagonal[j]), pull)) / (gram[j, j] - diagonal[j])
            change, solution[j] = value - solution[j], value
            if change != 0:
                for i in range(width):
                    gradient[i] -= change * gram[j, i]
        if sweep % 2 == 0:
            continue
        bound, relaxed, magnitude = rss, rss, rss
        for j in range(width):
            worth[owners[j]] = 0.0
        for j in range(width):
            ridge = diagonal[j] * solution[j] ** 2
            bound -= solution[j] * (target[j] - gradient[j]) - ridge
            worth[owners[j]] += (gradient[j] + diagonal[j] * solution[j]) ** 2 / diagonal[j] - penalty
            relaxed -= solution[j] * (target[j] + gradient[j])
            relaxed += penalty if ridge > penalty else 2 * math.sqrt(penalty * ridge) - ridge
            magnitude += gram[j, j] * solution[j] ** 2
        for j in range(width):
            if j == 0 or owners[j] != owners[j - 1]:
                bound -= max(worth[owners[j]], 0.0)
        bound -= 1e-13 * width * magnitude  # Rounding in the cross-products.
        if bound > goal or relaxed - bound < 0.2 * (goal - relaxed):
            break
    return bound


@kernel(borrows=True)
def _settle(rules: SpaceRules, state: States) -> bool:
    """Bring in what the terms that are in need, and put out what can no longer enter. False if that fails."""
    size, width = 0, 0
    for term in range(len(state) - 1, -1, -1):
        if state[term] == IN:
            size, width = size + 1, width + rules.starts[term + 1] - rules.starts[term]
            for need in range(rules.need_starts[term], rules.need_starts[term + 1]):
                if state[rules.needs[need]] == OUT:
                    return False
                state[rules.needs[need]] = IN
    for term in range(len(state)):
        if state[term] == OPEN:
            fits = size < rules.most_terms and width + rules.starts[term + 1] - rules.starts[term] <= rules.most_columns
            for need in range(rules.need_starts[term], rules.need_starts[term + 1]):
                fits = fits and state[rules.needs[need]] != OUT
            if not fits:
                state[term] = OUT
    return size <= rules.most_terms and width <= rules.most_columns


@kernel(borrows=True)
def _offer(state: States, score: float, best: Floats, winner: Masks) -> None:
    """Ties go to fewer terms, then to earlier ones."""
    if score > best[0] + TIE:
        return
    surplus, is_earlier = 0, False
    for term in range(len(state) - 1, -1, -1):
        if (state[term] == IN) != winner[term]:
            is_earlier = state[term] == IN
            surplus += 1 if is_earlier else -1
    if score < best[0] - TIE or surplus < 0 or (surplus == 0 and is_earlier):
        best[0] = score
        for term in range(len(state)):
            winner[term] = state[term] == IN


@kernel(borrows=True)
def _tighten(
    factor: Floats, owners: Integers, width: int, rss: float, ceilings: Floats, state: States, scratch: _Scratch
) -> int:
    """Settle what the bounds can, in `state`. Returns the term to branch on, -1 for none, or -2 to give the node up.

    A model that adds `a` columns wins only with a residual sum of squares below `ceilings[a]`.
    """
    floor, most, highest = factor[width, width] ** 2, 0, 0.0
    for added in range(1, width + 1):
        if ceilings[added] > floor:
            most, highest = added, max(highest, ceilings[added])
    if most == 0:
        return -2
    is_changed, choice = False, 0
    for j in range(width):
        choice = j if scratch.loss[j] > scratch.loss[choice] else choice
        if floor + scratch.loss[j] > highest:
            state[owners[j]], is_changed = IN, True
    if is_changed:
        return -1
    _cross_products(factor, width, scratch)
    if most == 1:
        for j in range(width):
            if rss - scratch.target[j] ** 2 / scratch.gram[j, j] - 1e-12 * rss > highest:
                state[owners[j]], is_changed = OUT, True
        return -1 if is_changed else owners[choice]
    penalty, goal = (ceilings[1] - ceilings[most]) / (most - 1), 0.0
    if not (penalty > 0 and _find_diagonal(width, scratch)):
        return owners[choice]
    for added in range(1, most + 1):
        goal = max(goal, ceilings[added] + penalty * added)
    bound = _relax(width, owners, penalty, rss, goal, scratch)
    if bound > goal:
        return -2
    for j in range(width):
        if bound + abs(scratch.worth[owners[j]]) > goal:
            state[owners[j]] = IN if scratch.worth[owners[j]] > 0 else OUT
    return owners[choice] if state[owners[choice]] == OPEN else -1


Stack = tuple[Floats, Integers, Integers, Floats, _Scratch]


def new_stack(root: Floats, root_owners: Integers, n_levels: int) -> Stack:
    """For each level of the tree, a factor and the terms of its columns, and room for `explore` to work in.

    The `root` has every free column.
    """
    size = len(root)
    factors, owners = np.empty((n_levels, size, size)), np.zeros((n_levels, size), dtype=np.int64)
    factors[0], owners[0, :-1] = root, root_owners
    work, inverse, gram = np.zeros((3, size, size))
    counts = np.zeros((3, n_levels + 2), dtype=np.int64)
    return (
        factors,
        owners,
        counts,
        np.zeros(size),
        _Scratch(work, inverse, gram, np.zeros(size, dtype=np.int64), *np.zeros((7, size))),
    )


@kernel(borrows=True)
def explore(
    n_obs: float, rules: SpaceRules, pending: States, best: Floats, winner: Masks, budget: float, stack: Stack
) -> tuple[int, int]:
    """Search below `pending[0]` until the `budget` of arithmetic, or the room in `stack`, runs out.

    Improves `best[0]` and `winner`. Counts the nodes left unexplored, at the start of `pending`, and those visited.
    """
    factors, owners, counts, ceilings, scratch = stack
    n_terms, n_levels, widths, ranks, parents = len(winner), len(factors), counts[0], counts[1], counts[2]
    widths[0], ranks[0], parents[0] = factors.shape[1] - 1, rules.starts[0], 0
    n_pending, n_nodes = 1, 0
    while n_pending and budget > 0 and parents[n_pending - 1] + 1 < n_levels:
        n_pending, n_nodes = n_pending - 1, n_nodes + 1
        state, above = pending[n_pending], parents[n_pending]
        if not _settle(rules, state):
            continue
        factor, kept = factors[above + 1], owners[above + 1]
        width, gained = _descend(factors[above], owners[above], widths[above], state, factor, kept, scratch)
        rank = ranks[above] + gained
        widths[above + 1], ranks[above + 1] = width, rank
        budget -= (width + 20) ** 3
        rss, size, place, n_open, widest = 0.0, 0, 0, 0, 1
        for i in range(width + 1):
            rss += factor[i, width] ** 2
        for term in range(n_terms):
            if state[term] == IN:
                size, place = size + 1, place + rules.bits[term]
            elif state[term] == OPEN:
                n_open, widest = n_open + 1, max(widest, rules.starts[term + 1] - rules.starts[term])
        if rules.distinct[place]:
            _offer(state, n_obs * math.log(rss) + rules.rank_penalty[rank] + rules.size_penalty[size], best, winner)
        if not width:
            continue
        # The penalty on size is concave, so over a range of sizes it is least at an end.
        largest = min(size + n_open, rules.most_terms)
        least = rules.rank_penalty[rank] + min(rules.size_penalty[size + 1], rules.size_penalty[largest])
        if n_obs * math.log(factor[width, width] ** 2) + least > best[0] + TIE:
            continue
        dependent = _losses(factor, width, scratch)
        if dependent >= 0:
            choice = kept[dependent]
        else:
            for added in range(1, width + 1):
                fewest, ceilings[added] = size + (added + widest - 1) // widest, 0.0
                if fewest <= largest and rank + added - ranks[0] <= rules.most_columns:
                    least = min(rules.size_penalty[fewest], rules.size_penalty[min(size + added, largest)])
                    ceilings[added] = math.exp((best[0] + TIE - least - rules.rank_penalty[rank + added]) / n_obs)
            choice = _tighten(factor, kept, width, rss, ceilings, state, scratch)
        if choice >= -1:
            parents[n_pending], n_pending = above + 1, n_pending + 1
        if choice >= 0:
            for term in range(n_terms):
                pending[n_pending, term] = state[term]
            state[choice], pending[n_pending, choice] = OUT, IN
            parents[n_pending], n_pending = above + 1, n_pending + 1
    return n_pending, n_nodes
