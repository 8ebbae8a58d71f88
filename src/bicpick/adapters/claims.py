"""The one check that every adapter's fit passes: no step from its parameters gains, and its probabilities sum to one.

A library's word on convergence is not evidence, so an adapter returns a `Claim`, and only `verified` makes it a `Fit`.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from bicpick.adapters.ascent import Ascent
from bicpick.adapters.fits import LIBRARY_DIFFERS
from bicpick.core.fit import Fit
from bicpick.core.notes import Note

# Differences in log-likelihood: one that no comparison would notice, one that shows, and one that is 1 in BIC.
NEGLIGIBLE, NOTICEABLE, SERIOUS = 0.005, 0.05, 0.5


class LibraryBic(NamedTuple):
    """The library's own number, and the reasons why it may not be ours."""

    name: str
    value: Callable[[], float]
    reasons: Sequence[str]


@dataclass(frozen=True)
class Claim:
    """A fit at the parameters that it came with, and the evidence on whether that is a maximum of a likelihood.

    `ascent` is None only where there is nothing to climb: the adapter found the maximum itself, or a penalty holds the
    fit below it. `refit` is the advice if the check fails. `converged` is the library's own word. `excess` is the sum
    over rows of the logarithm of each row's total probability, which is 0 for a distribution.
    """

    fit: Fit
    ascent: Ascent | None
    refit: str = "Centre and scale the predictors, and refit with more iterations."
    converged: bool = True
    excess: float = 0.0
    library: LibraryBic | None = None


def verified(claim: Claim) -> Fit:
    """The fit, scored at its maximum where that was found, and otherwise with a doubt or excluded."""
    fit = _summing_to_one(claim)
    if not fit.ok:
        return fit
    fit = _at_maximum(fit, claim)
    if claim.library is None:
        return fit
    is_rescored = fit.log_likelihood > claim.fit.log_likelihood
    return _beside_library(fit, claim.library, "it stopped short of the maximum" if is_rescored else "")


def _summing_to_one(claim: Claim) -> Fit:
    if not claim.excess > NOTICEABLE:
        return claim.fit
    message = (
        "At these parameters the model's probabilities do not sum to one, which inflates its log-likelihood by about "
        f"{claim.excess:.2g}. {claim.refit}"
    )
    fit = _noted(claim.fit, Note("not_a_distribution", message, doubt=True))
    return replace(fit, status="degenerate: its probabilities do not sum to one") if claim.excess > SERIOUS else fit


def _at_maximum(fit: Fit, claim: Claim) -> Fit:
    ascent, code = claim.ascent, "not_maximum" if claim.converged else "not_converged"
    if ascent is not None and math.isnan(ascent.gain):
        message = "The estimates are outside the model's range, so they could not be checked for a maximum."
        return _noted(fit, Note(code, f"{message} {claim.refit}", doubt=True))
    if ascent is not None and ascent.is_maximum:
        if not ascent.gain > NEGLIGIBLE:
            return fit
        maximum = fit.log_likelihood + ascent.gain
        message = (
            f"The model's own estimates reach a log-likelihood of {fit.log_likelihood:.4f}; the maximum, which is "
            f"scored here, is {maximum:.4f}. {claim.refit}"
        )
        rows = None if fit.row_log_likelihoods is None else ascent.rows
        fit = replace(fit, log_likelihood=maximum, row_log_likelihoods=rows)
        return _noted(fit, Note(code, message, doubt=ascent.gain > SERIOUS))
    if ascent is not None and ascent.gain > NOTICEABLE:
        message = (
            f"The estimates are at least {ascent.gain:.2g} in log-likelihood below the maximum, and are scored so."
        )
    elif claim.converged:
        return fit
    else:
        message = "The fit did not converge, so its likelihood may be below the maximum."
    return _noted(fit, Note(code, f"{message} {claim.refit}", doubt=True))


def _beside_library(fit: Fit, library: LibraryBic, *reasons: str) -> Fit:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The library's complaints about a number that is only quoted.
        try:
            own = float(library.value())
        except (AttributeError, NotImplementedError, ValueError):
            return fit
    if not fit.ok or math.isclose(own, fit.bic, rel_tol=1e-9, abs_tol=1e-4):
        return fit
    why = "; ".join(filter(None, [*library.reasons, *reasons])) or "it counts the parameters otherwise"
    return _noted(fit, Note(LIBRARY_DIFFERS, f"{library.name} reports {own:.4f}: {why}."))


def _noted(fit: Fit, note: Note) -> Fit:
    return replace(fit, notes=(*fit.notes, note))
