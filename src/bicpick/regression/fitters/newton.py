"""Newton's method for generalised linear models, dispersion included. It sees sums, and never rows.

After `begin`, the caller alternates `glm_sums.summarise` of the trial over all the rows, wherever they are, with
`advance`, until that says the fit is over. `finish` then gives the estimates.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bicpick.regression.fitters import glm_sums, likelihood
from bicpick.regression.fitters.glm_sums import CHANGE, FISHER, LIVE, OBSERVED, REACH, Sums, TrialPoint, add, dot
from bicpick.regression.fitters.likelihood import CONVERGED, FAILED, LEAST_PHI, SEPARATED, SolverTraits
from bicpick.regression.model_space import Floats
from bicpick.runtime.jit import kernel

_GAIN = 1e-9  # In ln L. A step that promises less is negligible.
_NEARLY_THERE = 1e-2  # After a step that promises less, the next sums are likely to be the last.
_LEAST_REACH, _STILL = 20.0, 0.05  # Changes to a linear predictor: always allowed, and as good as none.
_SINGULAR = 1e-12  # A share of the information that is little more than rounding.
_STRIDE = 4.0

_STATE = [
    *((name, "i8") for name in ("status", "passes_left")),
    # At the last point accepted. `value` is ln L less its constant, and `reach` the longest change allowed from there.
    *((name, "f8") for name in ("log_likelihood", "value", "phi", "reach", "variance_scale")),
    # The step from there, what it promises, and the share of it on trial. See `_phi_step` for `unit`.
    *((name, "f8") for name in ("phi_step", "unit", "gain", "share")),
    # Whether phi is estimated, `frame` is in use, nothing is left to gain, and the live rows fall short.
    *((name, "?") for name in ("is_free", "is_framed", "is_idle", "has_lost_rank")),
]


class NewtonState(NamedTuple):
    """`state` is one record, whose `status`, `log_likelihood` and `phi` are the result.

    `root' root` is the inverse of the information, and `live_root` is the same for the live rows alone.
    """

    traits: SolverTraits
    state: NDArray[Any]
    point: Floats
    step: Floats
    cross: Floats
    frame: Floats
    lower: Floats
    root: Floats
    live_root: Floats

    @classmethod
    def empty(cls, traits: SolverTraits, size: int) -> "NewtonState":
        return cls(traits, glm_sums.one_record(_STATE), *np.zeros((3, size)), *np.zeros((4, size, size)))


@kernel(borrows=True)
def begin(solver: NewtonState, trial: TrialPoint, rank: int, phi: float, is_free: bool, most_passes: int) -> None:
    """Start at `trial.point`. It counts as a step from 0, so a start that overflows is drawn back like any step."""
    state, settings = solver.state[0], trial.settings[0]
    state.status, state.passes_left, state.is_free = FAILED, most_passes, is_free
    state.log_likelihood = state.value = -np.inf
    state.reach = state.gain = np.inf
    state.phi, state.phi_step, state.unit, state.share = phi, 0.0, 1.0, 1.0
    state.is_framed = state.has_lost_rank = settings.is_framed = settings.wants_fisher = False
    settings.rank, settings.phi, settings.least_curvature = rank, phi, 0.0
    for j in range(rank):
        solver.point[j], solver.step[j], trial.step[j] = 0.0, trial.point[j], 0.0
        for i in range(rank):
            solver.frame[j, i] = i == j


@kernel(reorder_sums=True, borrows=True, calls=[glm_sums])
def _factorise(matrix: Floats, rank: int, ridge: float, lower: Floats) -> bool:
    """Cholesky, with a floor under the pivots. Says whether any was lost in rounding."""
    is_singular = False
    for j in range(rank):
        row, whole = lower[j], matrix[j, j] + ridge
        for i in range(j):
            row[i] = (matrix[j, i] - dot(lower, i, row, i)) / lower[i, i]
        pivot = whole - dot(lower, j, row, j)
        is_singular |= not pivot > _SINGULAR * whole
        row[j] = math.sqrt(max(pivot, 1e-14 * whole, 1e-200))
    return is_singular


@kernel(reorder_sums=True, borrows=True, calls=[glm_sums])
def _divide(lower: Floats, rank: int, frame: Floats, quotient: Floats) -> None:
    """`lower` into `frame`. All three are triangular."""
    for j in range(rank):
        row = quotient[j]
        for i in range(j + 1):
            row[i] = frame[j, i] / lower[j, j]
        for i in range(j):
            add(row, i + 1, -lower[j, i] / lower[j, j], quotient, i)


@kernel(borrows=True)
def _phi_step(slope: float, bend: float, least: float) -> tuple[float, float]:
    """A step in t = ln(unit + change of phi), and its gain, from the first and minus the second derivative.

    The `unit` is the typical squared coefficient of variation, so t is about the logarithm of a variance. For one of
    those ln L is -a t - b exp(-t), which stays a good guide much further than a parabola.
    """
    if bend <= max(slope, 0.0):
        step = max(math.copysign(2.0, slope), least)
        return step, slope * step / 2
    step = min(max(-math.log1p(-slope / bend), least), 5.0)
    return step, slope * step - bend * (step + math.expm1(-step))


@kernel(paste=True)
def _plan(solver: NewtonState, rank: int, sums: Sums) -> bool:
    """Newton's step from these sums, and its gain. Says whether the information is singular, to within rounding."""
    state, totals = solver.state[0], sums.totals
    step, cross, lower = solver.step, solver.cross, solver.lower
    is_singular = _factorise(sums.matrices[OBSERVED], rank, 0.0, lower)
    unit = state.unit = totals[likelihood.PRECISION] / totals[likelihood.SQUARED_PRECISION] if state.is_free else 1.0
    gain = overlap = shared = state.phi_step = 0.0
    for j in range(rank):
        # Gradient and information shrink alike as the variance grows. Only the rest of its effect moves the step.
        effect = unit * sums.gradients[1, j] + sums.gradients[0, j] if state.is_free else 0.0
        step[j] = (sums.gradients[0, j] - dot(lower, j, step, j)) / lower[j, j]
        cross[j] = (effect - dot(lower, j, cross, j)) / lower[j, j]
        gain, overlap, shared = gain + step[j] ** 2 / 2, overlap + step[j] * cross[j], shared + cross[j] ** 2
    state.gain, pull = gain, 0.0
    if state.is_free:
        slope = unit * totals[likelihood.PHI_SLOPE]
        bend = -unit * unit * totals[likelihood.PHI_SECOND] - slope
        is_near = gain + shared < 0.9 * bend  # Near enough to foresee what the coefficients will do to phi.
        if is_near:
            slope, bend = slope + overlap - gain, bend - shared - gain
        # Long steps could pass over one of two peaks.
        least = math.log1p(max((LEAST_PHI - state.phi) / unit, -0.8 if solver.traits.has_two_peaks else -0.999))
        state.phi_step, further = _phi_step(slope, bend, least)
        state.gain, pull = gain + further, min(math.expm1(state.phi_step), 1.0) if is_near else 0.0
    for j in range(rank - 1, -1, -1):
        total = step[j] + pull * cross[j]
        for later in range(j + 1, rank):
            total -= lower[later, j] * cross[later]
        cross[j] = total / lower[j, j]
    for j in range(rank):
        step[j] = 0.0
        add(step, j + 1, cross[j], solver.frame, j)
    return is_singular


@kernel(borrows=True)
def _propose(solver: NewtonState, trial: TrialPoint, share: float) -> None:
    """Put this share of the step on trial."""
    state, settings = solver.state[0], trial.settings[0]
    phi = state.phi + state.unit * math.expm1(share * state.phi_step)
    is_nothing = phi < 1.001 * LEAST_PHI or (solver.traits.has_two_peaks and phi < 1e-9 * state.unit)
    state.share, settings.phi = share, LEAST_PHI if is_nothing and state.phi_step else phi
    settings.wants_fisher = not solver.traits.is_canonical and state.gain < _NEARLY_THERE
    settings.is_framed, settings.least_curvature = state.is_framed, 0.0
    for j in range(settings.rank):
        trial.step[j] = share * solver.step[j]
        trial.point[j] = solver.point[j] + trial.step[j]


@kernel(paste=True)
def _retreat(solver: NewtonState, trial: TrialPoint, sums: Sums) -> float:
    """What to multiply a step by that went too far, and 1 for one that did not."""
    state, totals, change = solver.state[0], sums.totals, sums.extremes[CHANGE]
    value = totals[likelihood.CORE] + totals[likelihood.REST]
    rounding = 1e-13 * abs(totals[likelihood.CORE]) + (1e-6 if state.gain < 1e-6 else 0.0)
    # A long step can gain and yet land where the likelihood is too flat to show the way back.
    if change > state.reach:
        return max(0.99 * state.reach / change, 1e-100)
    return 1.0 if math.isfinite(value + totals[likelihood.PHI_SECOND]) and value >= state.value - rounding else 0.5


@kernel(paste=True)
def _examine(solver: NewtonState, trial: TrialPoint, sums: Sums) -> bool:
    """Do the rows that are not yet predicted perfectly fix every coefficient? Says whether the fit is over.

    If they do, the maximum is finite, and what looked like separation is a row so far out that it hid the others.
    The fit then goes on in the frame of this trial, in which the information is the identity and loses no digits.
    """
    state, rank = solver.state[0], trial.settings[0].rank
    _factorise(sums.matrices[LIVE], rank, _SINGULAR / 100, solver.lower)
    for j in range(rank):
        for i in range(j + 1):
            trial.frame[j, i] = i == j
    _divide(solver.lower, rank, trial.frame, solver.live_root)
    total_variance = 0.0
    for j in range(rank):
        for i in range(j + 1):
            total_variance += solver.live_root[j, i] ** 2
    state.has_lost_rank = not _SINGULAR * total_variance < 1
    _divide(solver.lower, rank, solver.root, solver.live_root)
    state.is_framed |= not state.has_lost_rank
    for j in range(rank):
        for i in range(j + 1):
            trial.frame[j, i] = solver.frame[j, i] = solver.frame[j, i] if state.has_lost_rank else solver.root[j, i]
    return bool(state.has_lost_rank and state.is_idle)


@kernel(paste=True)
def _conclude(solver: NewtonState, trial: TrialPoint, sums: Sums, is_converged: bool, negligible: float) -> bool:
    """End the fit, or else ask for the sums at the same point that `_examine` needs. Says which."""
    state, settings, totals, rank = solver.state[0], trial.settings[0], sums.totals, trial.settings[0].rank
    if settings.wants_fisher:
        _factorise(sums.matrices[FISHER], rank, 0.0, solver.lower)
    _divide(solver.lower, rank, solver.frame, solver.root)
    pearson = max(totals[likelihood.PEARSON], 1e-100) / (totals[likelihood.N_OBS] - rank)
    state.variance_scale = pearson if solver.traits.scales_by_pearson else 1.0
    if is_converged:
        state.status, state.log_likelihood = CONVERGED, state.log_likelihood + min(state.gain, negligible)
        _propose(solver, trial, 1.0)
        state.phi = settings.phi
        return True
    settings.is_framed, settings.least_curvature = True, 1e3 * max(state.gain if state.is_idle else 0.0, negligible)
    for j in range(rank):
        for i in range(j + 1):
            trial.frame[j, i] = solver.root[j, i]
    return False


@kernel(borrows=True, apart=True, calls=[glm_sums, likelihood])
def advance(solver: NewtonState, trial: TrialPoint, sums: Sums) -> bool:
    """Take in the sums of `trial` over all rows, and set up the next. Says whether the fit is over instead.

    If it is, and has not failed, `trial` is left at the maximum.
    """
    state, settings, totals = solver.state[0], trial.settings[0], sums.totals
    rank, state.passes_left = settings.rank, state.passes_left - 1
    if state.passes_left < 0:
        return True
    if settings.least_curvature:
        state.status = SEPARATED if _examine(solver, trial, sums) else FAILED
        _propose(solver, trial, 0.0 if state.status == SEPARATED else 1.0)
        return bool(state.status == SEPARATED)
    retreat = _retreat(solver, trial, sums)
    if retreat != 1:
        _propose(solver, trial, state.share * retreat)
        return False

    value, promised = totals[likelihood.CORE] + totals[likelihood.REST], state.gain
    negligible = _GAIN + min(1e-16 * abs(totals[likelihood.CORE]), 1e-6)
    was_idle = promised < negligible or (value <= state.value and promised < 1e-4)
    state.value, state.log_likelihood, state.phi = value, value + totals[likelihood.CONSTANT], settings.phi
    state.reach = max(sums.extremes[REACH], _LEAST_REACH)
    is_singular = _plan(solver, rank, sums) and solver.traits.can_separate
    state.is_idle = state.gain < negligible or (was_idle and state.gain < 1e-4)
    squared_length = 0.0
    for j in range(rank):
        solver.point[j], squared_length = trial.point[j], squared_length + solver.step[j] ** 2

    # At a true maximum the steps vanish with the gain. Under separation they do not. No row moves by more than the
    # length of the step, and where that says too little, the step is taken and measured.
    is_still = squared_length < _STILL**2 or not solver.traits.can_separate
    is_still |= was_idle and sums.extremes[CHANGE] < _STILL * state.share
    may_end = state.is_idle and (is_still or was_idle) and (settings.wants_fisher or solver.traits.is_canonical)
    if not (may_end or (is_singular and not state.has_lost_rank)):
        # On the tail of an exponential each step leaves 1 / e of the gain, and several can be taken at once.
        is_on_tail = not state.is_idle and abs(math.log(promised / state.gain) - state.share) < 0.1
        _propose(solver, trial, _STRIDE if is_on_tail and state.share >= 1 and state.gain > 100 * negligible else 1.0)
        return False

    state.is_idle = may_end
    return _conclude(solver, trial, sums, may_end and is_still and not is_singular, negligible)


@kernel(reorder_sums=True, borrows=True, calls=[glm_sums])
def finish(solver: NewtonState, trial: TrialPoint, transform: Floats, coefficients: Floats, variances: Floats) -> None:
    """The estimates for the model's columns. A variance is infinite where the coefficient runs away.

    `transform[i]` has the weights of column `i` in the vectors of the basis.
    """
    state, rank = solver.state[0], trial.settings[0].rank
    for i in range(rank):
        weights, variance, live_variance = transform[i], 0.0, 0.0
        for j in range(rank):
            variance += dot(solver.root, j, weights, j + 1) ** 2
        for j in range(rank if state.status == SEPARATED else 0):
            live_variance += dot(solver.live_root, j, weights, j + 1) ** 2
        if state.status == SEPARATED:  # At the limit only the live rows inform.
            variance = live_variance if live_variance <= 100 * variance else np.inf
        coefficients[i] = dot(transform, i, trial.point, rank)
        variances[i] = variance * state.variance_scale
