"""Is the top of a likelihood the smooth, interior peak that Laplace's approximation assumes?"""

import math
from collections.abc import Iterator

import numpy as np

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted
from bicpick.evidence.parameters import Parameters
from bicpick.numerics.newton import Floats, Function, Peak, differences, guarded, refined_differences, target_bend

_SHARES = (1, -1, 0.5, -0.5, 0.25, -0.25)


def require_regular(function: Function, peak: Peak, parameters: Parameters, *, allow_corners: bool) -> None:
    """Refuse a peak that does not fall away like a parabola along each of its axes."""
    target = target_bend(peak.value)
    for step in peak.steps.T:
        falls = np.array([peak.value - function(peak.point + share * step) for share in _SHARES])
        whole, half, quarter = falls.reshape(3, 2).sum(axis=1)
        involved = _involved(step / peak.parameter_steps)
        is_long = np.linalg.norm(step / peak.parameter_steps) > 1e4
        if is_long and not math.isclose(half, whole / 4, rel_tol=0.05):
            raise _flatness(function, peak, parameters)  # What bends here is rounding.
        if not np.isfinite(falls).all() or abs(falls[0] - falls[1]) > 0.9 * abs(whole) + 1e-6 * target:
            raise _no_interior_maximum(parameters, peak, involved)
        # Over half the step a parabola falls a quarter as far, a curved ridge a sixteenth, a corner half.
        if whole < target / 100 or half < whole / 6:
            raise _flatness(function, peak, parameters)
        # A search can stop just beside a corner. The shortest steps then stay on one straight side.
        if (half > whole / 3.5 or quarter < half / 8) and not allow_corners:
            raise BicpickError(
                f"The log-likelihood has a corner or is noisy at its maximum, along "
                f"{quoted(parameters.names[i] for i in involved)}, so it has no curvature to measure. "
                "Smooth it, or pass the expected curvature as hessian=."
            )
    if not (peak.converged or peak.stalled):
        raise BicpickError(
            "The search for the maximum did not settle. Give a start nearer to it, and bounds= for "
            "parameters that have them."
        )


def _involved(scaled_direction: Floats) -> list[int]:
    shares = np.abs(scaled_direction)
    return np.flatnonzero(shares >= 0.02 * shares.max()).tolist()


def _no_interior_maximum(parameters: Parameters, peak: Peak, involved: list[int]) -> BicpickError:
    values = parameters.values(peak.point)
    where = ", ".join(f"{parameters.names[i]} = {values[i]:.4g}" for i in involved)
    return BicpickError(
        f"The likelihood has no interior maximum: it rises towards a bound or infinity (the search ended at {where}). "
        "Laplace's approximation does not hold there. Fix the parameter at its bound and score that smaller model, "
        "or try another start."
    )


def _flatness(function: Function, peak: Peak, parameters: Parameters) -> BicpickError:
    # A step along a curved ridge is a chord. The curvature over short steps gives the tangent.
    _, bend = refined_differences(function, peak.point, peak.value, np.diag(peak.parameter_steps))
    bends, axes = np.linalg.eigh(np.nan_to_num(bend, posinf=0, neginf=0))
    flattest = axes[:, np.abs(bends).argmin()]
    names, involved = parameters.names, _involved(flattest)
    direction = flattest * peak.parameter_steps * parameters.derivatives(peak.point)
    moved_back = peak.point.copy()
    moved_back[involved] = parameters.free_start()[involved]
    if len(involved) == 1 and function(moved_back) < peak.value - target_bend(peak.value):
        return _no_interior_maximum(parameters, peak, involved)  # Flat only at the end of its range.
    if len(involved) == 1:
        fault = f"flat along '{names[involved[0]]}'"
    else:
        moves = ", ".join(f"'{names[i]}' by {direction[i] / direction[involved[0]]:+.2g}" for i in involved)
        fault = f"flat in the direction that moves {moves}"
    return BicpickError(
        f"The information is singular: the likelihood is {fault}, so the data do not identify "
        f"{'it' if len(involved) == 1 else 'them separately'}. Fix or remove one parameter."
    )


def diagnostics(
    log_likelihood: Function, log_prior: Function, parameters: Parameters, estimate: Floats, root: Floats
) -> Iterator[Note]:
    """Reasons to distrust the approximation. `root @ root.T` is the covariance of the estimate."""
    errors = np.linalg.norm(root, axis=1)
    room = np.minimum(estimate - parameters.lower, parameters.upper - estimate)
    if close := [name for name, is_close in zip(parameters.names, room < 2 * errors, strict=True) if is_close]:
        yield Note(
            "near_bound",
            f"The maximum is within two standard errors of a bound of {quoted(close)}. The approximation "
            "integrates past the bound, so take the evidence as rough.",
            doubt=True,
        )
        return
    likelihood, prior = guarded(log_likelihood), guarded(log_prior)
    top = likelihood(estimate)
    falls = [top - (likelihood(estimate + axis) + likelihood(estimate - axis)) / 2 for axis in root.T]
    if not all(0.35 < fall < 0.75 for fall in falls):
        yield Note(
            "not_quadratic",
            "One standard error from its maximum the log-likelihood is far from a parabola, so take the "
            "evidence as rough. More observations would mend that.",
            doubt=True,
        )
    # The next term of the expansion, had the prior not been taken as constant across the peak.
    slope, bend = differences(prior, estimate, prior(estimate), root)
    with np.errstate(invalid="ignore"):
        neglected = float(slope @ slope + np.abs(np.diag(bend)).sum()) / 2
    if not neglected < 0.5:
        size = f"by about {neglected:.2g}" if math.isfinite(neglected) else "as the prior ends within the peak"
        yield Note(
            "informative_prior",
            "The approximation takes the prior as constant across the likelihood's peak, and this prior is not: "
            f"the log evidence may be off, {size}.",
            doubt=True,
        )
