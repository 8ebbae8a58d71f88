"""`laplace_evidence`, and its checks that the top of a likelihood is the smooth, interior peak that it assumes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bicpick.core.checks import whole_number
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, quoted, warn_of_doubts
from bicpick.evidence.parameters import Bounds, Parameters
from bicpick.numerics import newton
from bicpick.numerics.newton import Floats, Function, Peak, differences, guarded, refined_differences, target_bend

_SHARES = (1, -1, 0.5, -0.5, 0.25, -0.25)


@dataclass(frozen=True, eq=False)
class Maximum:
    """The maximum-likelihood estimate, and the inverse of the observed information there."""

    names: tuple[str, ...]
    estimate: Floats
    covariance: Floats

    @property
    def standard_errors(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))


@dataclass(frozen=True, repr=False)
class Evidence(Fit):
    """A `Fit` whose `parts` ("fit", "penalty", "information" and "prior") add up to `log_evidence`."""

    parts: Mapping[str, float] = field(default_factory=dict, kw_only=True, hash=False)

    def explain(self) -> str:
        working = ", ".join(f"{part} {value:z.4f}" for part, value in self.parts.items())
        return f"{super().explain()}\n  log evidence {self.log_evidence:.4f}: {working}"


def laplace_evidence(
    log_likelihood: Callable[[Floats], Any],
    log_prior: Callable[[Floats], Any],
    start: Any,
    n_obs: int,
    *,
    bounds: Bounds | None = None,
    hessian: Callable[[Floats], Any] | Floats | None = None,
    names: Sequence[str] | None = None,
) -> Evidence:
    """The evidence `p(data | model)` by Laplace's approximation at the maximum-likelihood point.

    With p parameters and I the observed information per observation, its logarithm is
    `ln L - (p / 2) ln n + [(p / 2) ln(2 pi) - (1 / 2) ln det I] + ln prior`. The first two parts
    are -BIC / 2; with all four the error falls like 1 / n.

    Parameters
    ----------
    log_likelihood : A function of the parameters as one array, summed over observations, with every constant kept.
    log_prior : The logarithm of a normalised density of the same array.
    start : Where the search for the maximum begins.
    n_obs : The number of observations.
    bounds : `(lower, upper)` for each parameter, with None for no bound.
    hessian : The second derivatives of `log_likelihood`, as a function or as the matrix at the maximum.
    names : The parameters' names, for messages and the result.

    Returns
    -------
    A `Fit` with `log_evidence` and its four `parts`. Its `model` holds the `estimate` and its `covariance`.

    Examples
    --------
    >>> from math import log
    >>> coin = laplace_evidence(lambda p: 70 * log(p[0]) + 30 * log(1 - p[0]), lambda p: 0.0, [0.5], 100)
    >>> round(coin.log_evidence, 2)
    -63.25
    """
    n_obs = whole_number(n_obs, "n_obs", least=1)
    parameters = Parameters.checked(start, bounds, names)
    likelihood, prior = _one_number(log_likelihood, "log_likelihood"), _one_number(log_prior, "log_prior")
    # Unguarded, so that a mistake in the user's function shows as itself.
    if not math.isfinite(at_start := likelihood(parameters.start)):
        raise BicpickError(f"log_likelihood is {at_start} at start; begin where the data are possible.")

    estimate, root = _find_maximum(likelihood, parameters, allow_corners=hessian is not None)
    notes: list[Note] = []
    if hessian is not None:
        root, notes = _supplied_root(hessian(estimate.copy()) if callable(hessian) else hessian, root)
    n_params = len(estimate)
    log_volume = _log_determinant(root)
    penalty = -n_params / 2 * math.log(n_obs)
    parts = {
        "fit": likelihood(estimate),
        "penalty": penalty,
        "information": n_params / 2 * math.log(2 * math.pi) + log_volume - penalty,
        "prior": prior(estimate) if n_params else 0.0,
    }
    if not math.isfinite(parts["prior"]):
        raise BicpickError(
            f"log_prior is {parts['prior']} at the maximum-likelihood point {estimate.tolist()}. Laplace's "
            "approximation needs a prior that is positive there; widen it."
        )
    if n_params:
        notes += diagnostics(likelihood, prior, parameters, estimate, root)
    warn_of_doubts(notes)
    return Evidence(
        parts["fit"],
        n_params,
        n_obs,
        parameter_counts=dict.fromkeys(parameters.names, 1),
        notes=tuple(notes),
        log_evidence=math.fsum(parts.values()),
        model=Maximum(parameters.names, estimate, root @ root.T),
        parts=parts,
    )


def _one_number(function: Callable[[Floats], Any], name: str) -> Function:
    if not callable(function):
        raise BicpickError(f"{name} must be a function of the parameters, not {function!r}.")

    def value_at(point: Floats) -> float:
        value = np.asarray(function(point.copy()))
        if value.size != 1 or value.dtype.kind not in "iuf":
            found = f"{value.size} values" if value.size != 1 else repr(value.item())
            raise BicpickError(f"{name} must return one real number, not {found}; return the sum of its terms.")
        return float(value.item())

    return value_at


def _find_maximum(likelihood: Function, parameters: Parameters, *, allow_corners: bool) -> tuple[Floats, Floats]:
    """The estimate, and a square root of its covariance."""
    if not parameters.names:
        return parameters.start, np.empty((0, 0))
    function = guarded(lambda free: likelihood(parameters.values(free)))
    peak = newton.measured(function, newton.maximise(function, parameters.free_start()))
    require_regular(function, peak, parameters, allow_corners=allow_corners)
    # The curvature changes at first order with the point, so take one exact step before measuring it.
    slope, bend = refined_differences(function, peak.point, peak.value, peak.steps)
    closer = peak.point + peak.steps @ np.linalg.solve(bend, slope)
    point = closer if function(closer) >= peak.value - 1e-9 else peak.point
    _, bend = refined_differences(function, point, function(point), peak.steps)
    root = _inverse_root(bend)
    if root is None:
        raise BicpickError("The search ended on a saddle or a ridge of the likelihood, not a peak; try another start.")
    return parameters.values(point), parameters.derivatives(point)[:, None] * (peak.steps @ root)


def _inverse_root(information: Floats) -> Floats | None:
    """R with `R @ R.T` the inverse of `information`; None unless that is clearly positive definite."""
    diagonal = np.diag(information)
    if not (np.isfinite(information).all() and (diagonal > 0).all()):
        return None
    scales = np.sqrt(diagonal)
    values, vectors = np.linalg.eigh(information / np.outer(scales, scales))
    return vectors / np.sqrt(values) / scales[:, None] if (values > 1e-14).all() else None


def _log_determinant(root: Floats) -> float:
    lengths = np.linalg.norm(root, axis=1)
    return float(np.linalg.slogdet(root / lengths[:, None])[1] + np.log(lengths).sum())


def _supplied_root(hessian: Any, measured_root: Floats) -> tuple[Floats, list[Note]]:
    matrix = np.atleast_2d(np.asarray(hessian, dtype=np.float64))
    if matrix.shape != measured_root.shape:
        raise BicpickError(f"hessian has shape {matrix.shape}, but the parameters need {measured_root.shape}.")
    root = _inverse_root(-(matrix + matrix.T) / 2)
    if root is None:
        raise BicpickError(
            "hessian is not negative definite at the maximum. Give the second derivatives of log_likelihood "
            "itself, not of its negative, or leave hessian out."
        )
    shift = _log_determinant(root) - _log_determinant(measured_root)
    message = (
        f"The supplied hessian gives a log evidence {shift:+.3g} from what the measured curvature gives. "
        "Check that it is summed over all observations."
    )
    return root, [Note("hessian_differs", message, doubt=True)] if abs(shift) > 0.1 else []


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
