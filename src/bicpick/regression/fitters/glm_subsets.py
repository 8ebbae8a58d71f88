"""The compiled loop that fits generalised linear models to rows in memory, one subset of columns after another."""

import math
from typing import NamedTuple

import numpy as np

from bicpick.regression.fitters import glm_sums, likelihood, newton
from bicpick.regression.fitters.glm_sums import Sums, TrialPoint, add, dot, new_scratch, summarise
from bicpick.regression.fitters.likelihood import CONVERGED, FAILED, LEAST_PHI, GlmLikelihood, SolverTraits
from bicpick.regression.fitters.newton import NewtonState, advance, begin, finish
from bicpick.regression.gram_schmidt import ALIASED
from bicpick.regression.model_space import Floats, Integers, Masks
from bicpick.runtime.jit import kernel

_MOST_PASSES = 400
# The fits that a model may get, in order. A likelihood that can have one peak near phi = 0 and another far
# from it is also fitted from each end of phi, with phi held there at first.
_FROM_NEIGHBOUR, _FROM_FLAT, _HELD_NARROW, _FROM_NARROW, _HELD_WIDE, _FROM_WIDE = range(6)


class Workspace(NamedTuple):
    """For models of up to `size` columns. `transform` is as `newton.finish` takes it, for the columns `used`."""

    basis: Floats
    transform: Floats
    used: Integers
    estimates: Floats
    scratch: Floats
    solver: NewtonState
    trial: TrialPoint
    sums: Sums

    @classmethod
    def empty(cls, traits: SolverTraits, size: int, n_rows: int) -> "Workspace":
        arrays = np.empty((size, n_rows)), np.zeros((size, size)), np.zeros(size, dtype=np.int64), np.zeros((2, size))
        return cls(
            *arrays, new_scratch(size), NewtonState.empty(traits, size), TrialPoint.empty(size), Sums.empty(size)
        )


@kernel(reorder_sums=True, calls=[glm_sums])
def _append(column: Floats, basis: Floats, transform: Floats, rank: int) -> bool:
    """Orthonormalise a column into `basis[rank]`; `transform[:, rank]` is that vector in terms of the columns."""
    vector, n_rows = basis[rank], len(column)
    for i in range(n_rows):
        vector[i] = column[i]
    for i in range(len(transform)):
        transform[i, rank] = i == rank
    # The first vector goes twice: if it is the intercept, a large mean leaves a rounding error behind.
    for turn in range(-1 if rank else 0, rank):
        unit = max(turn, 0)
        along = dot(basis, unit, vector, n_rows)
        add(vector, n_rows, -along, basis, unit)
        for i in range(unit + 1):
            transform[i, rank] -= along * transform[i, unit]
    length = math.sqrt(dot(basis, rank, vector, n_rows))
    for i in range(n_rows):
        vector[i] *= 1 / length
    for i in range(rank + 1):
        transform[i, rank] *= 1 / length
    return length > ALIASED


@kernel(paste=True)
def _fit(
    glm: GlmLikelihood, work: Workspace, rank: int, phi: float, starts: Floats, stop: Integers
) -> tuple[float, float, int]:
    """ln L, phi and the status. Leaves the estimates in `work`, and the next model's start in `starts[0]`."""
    basis, solver, trial, state = work.basis, work.solver, work.trial, work.solver.state[0]
    value, status, n_rows = -np.inf, FAILED, basis.shape[1]
    for attempt in range(6 if glm.traits.has_two_peaks else 2):
        is_rival, is_held = attempt > _FROM_FLAT, attempt in (_HELD_NARROW, _HELD_WIDE)
        if not is_rival:
            side, is_needed = phi, status != CONVERGED
        elif attempt < _HELD_WIDE:
            side, is_needed = LEAST_PHI, phi > LEAST_PHI and (is_held or state.log_likelihood > value - 5)
        else:
            side, is_needed = 1.0, phi < 0.01
        if not is_needed or (is_rival and status == FAILED):
            continue
        for j in range(0 if is_rival else rank):
            trial.point[j] = dot(basis, j, starts[attempt], n_rows)
        begin(solver, trial, rank, side, glm.traits.has_dispersion and not is_held, _MOST_PASSES)
        while not stop[0]:
            summarise(glm, basis, trial, work.sums, work.scratch)
            if advance(solver, trial, work.sums):
                break
        if state.status != FAILED and not is_held and (not is_rival or state.log_likelihood > value + 1e-7):
            value, phi, status = state.log_likelihood, state.phi, state.status
            finish(solver, trial, work.transform, work.estimates[0], work.estimates[1])
            for i in range(n_rows):
                starts[0, i] = 0.0
            for j in range(rank):
                add(starts[0], n_rows, trial.point[j], basis, j)
    for i in range(n_rows if status != CONVERGED else 0):
        starts[0, i] = starts[1, i]
    return value, phi, status


@kernel(reorder_sums=True, calls=[glm_sums, likelihood, newton])
def fit_subsets(
    columns: Floats,
    glm: GlmLikelihood,
    chosen: Masks,
    work: Workspace,
    starts: Floats,
    estimates: Floats,
    stop: Integers,
) -> Floats:
    """For each row of `chosen`: ln L, rank, phi and status.

    Fills `estimates` with the coefficients and their variances. A fit starts from the linear predictor `starts[0]`,
    which then becomes its own, and falls back on `starts[1]`.
    """
    results, phi, used = np.zeros((4, len(chosen))), 1.0, work.used
    for model in range(len(chosen)):
        rank, is_shared = int(results[1, model]), model > 0  # A literal 0 would compile the callees twice.
        for column in range(chosen.shape[1]):
            is_shared = is_shared and chosen[model, column] == chosen[model - 1, column]
            if not chosen[model, column]:
                continue
            if is_shared:  # The basis of the previous model still holds this far.
                rank += rank < results[1, model - 1] and used[rank] == column
            elif _append(columns[column], work.basis, work.transform, rank):
                used[rank], rank = column, rank + 1
        value, phi, status = _fit(glm, work, rank, phi, starts, stop)
        results[0, model], results[1, model], results[2, model], results[3, model] = value, rank, phi, status
        for i in range(rank if status != FAILED else 0):
            estimates[0, model, used[i]], estimates[1, model, used[i]] = work.estimates[0, i], work.estimates[1, i]
    return results
