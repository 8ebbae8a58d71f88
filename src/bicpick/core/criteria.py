"""Information criteria. Lower is better, and every constant of the likelihood is kept."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from operator import attrgetter
from typing import Any, Literal

from bicpick.core.checks import one_of, whole_number
from bicpick.core.errors import BicpickError


def check_counts(log_likelihood: float, n_params: float, n_obs: int) -> None:
    """Refuse arguments that no model could have. `n_params` may be an effective, fractional count."""
    if not isinstance(log_likelihood, Real):
        raise BicpickError(f"log_likelihood must be one number, summed over observations, not {log_likelihood!r}.")
    if not isinstance(n_params, Real) or not 0 <= float(n_params) < math.inf:
        raise BicpickError(f"n_params must be a number of at least 0, not {n_params!r}.")
    whole_number(n_obs, "n_obs", least=1)


def bic(log_likelihood: float, n_params: float, n_obs: int) -> float:
    """Schwarz's (1978) criterion: `n_params * ln(n_obs) - 2 * log_likelihood`.

    Parameters
    ----------
    log_likelihood : The maximum, summed over observations.
    n_params : The number of estimated parameters, variances included.
    n_obs : The number of observations.

    Returns
    -------
    The score; lower is better.

    Examples
    --------
    >>> round(bic(-100.0, 3, 50), 3)
    211.736
    """
    check_counts(log_likelihood, n_params, n_obs)
    return n_params * math.log(n_obs) - 2 * log_likelihood


def aic(log_likelihood: float, n_params: float, n_obs: int = 1) -> float:
    """Akaike's criterion: `2 * n_params - 2 * log_likelihood`.

    Parameters
    ----------
    log_likelihood : The maximum, summed over observations.
    n_params : The number of estimated parameters, variances included.
    n_obs : Unused; accepted so that all criteria are called alike.

    Returns
    -------
    The score; lower is better.

    Examples
    --------
    >>> round(aic(-100.0, 3, 50), 3)
    206.0
    """
    check_counts(log_likelihood, n_params, n_obs)
    return 2 * n_params - 2 * log_likelihood


def aicc(log_likelihood: float, n_params: float, n_obs: int) -> float:
    """AIC plus the small-sample term `2 p (p + 1) / (n_obs - p - 1)`, with p = `n_params`.

    Parameters
    ----------
    log_likelihood : The maximum, summed over observations.
    n_params : The number of estimated parameters, variances included.
    n_obs : The number of observations.

    Returns
    -------
    The score; lower is better. It is infinite unless `n_obs > n_params + 1`, so that it then never wins.

    Examples
    --------
    >>> round(aicc(-100.0, 3, 50), 3)
    206.522
    """
    plain = aic(log_likelihood, n_params, n_obs)
    spare = n_obs - n_params - 1
    return plain + 2 * n_params * (n_params + 1) / spare if spare > 0 else math.inf


def hqic(log_likelihood: float, n_params: float, n_obs: int) -> float:
    """Hannan and Quinn's criterion: `2 * n_params * ln(ln(n_obs)) - 2 * log_likelihood`.

    Parameters
    ----------
    log_likelihood : The maximum, summed over observations.
    n_params : The number of estimated parameters, variances included.
    n_obs : The number of observations.

    Returns
    -------
    The score; lower is better. It is infinite below three observations, where the penalty would be a reward.

    Examples
    --------
    >>> round(hqic(-100.0, 3, 50), 3)
    208.184
    """
    check_counts(log_likelihood, n_params, n_obs)
    return 2 * n_params * math.log(math.log(n_obs)) - 2 * log_likelihood if n_obs >= 3 else math.inf


@dataclass(frozen=True)
class Criterion:
    """A way to rank fits.

    `score` maps a `Fit` to a number on the scale of -2 ln L, and must pickle. `weights` says what
    `exp(-delta / 2)` means: a "probability" where the score approximates the evidence, a mere
    "weight" elsewhere, or nothing. `undefined` is the status of a fit whose score is not finite.
    """

    name: str
    label: str
    score: Callable[[Any], float]
    weights: Literal["probability", "weight"] | None
    undefined: str = "the criterion is not finite"


BIC = Criterion("bic", "BIC", attrgetter("bic"), "probability")
AIC = Criterion("aic", "AIC", attrgetter("aic"), "weight")
AICC = Criterion("aicc", "AICc", attrgetter("aicc"), "weight", "AICc is undefined unless n_obs > n_params + 1")
HQIC = Criterion("hqic", "HQIC", attrgetter("hqic"), "weight", "HQIC is undefined below 3 observations")
CRITERIA: Mapping[str, Criterion] = {criterion.name: criterion for criterion in (BIC, AIC, AICC, HQIC)}


def criterion_named(name: str | Criterion, *extra: Criterion) -> Criterion:
    """One of the four general criteria, or of the `extra` ones that a task offers."""
    if isinstance(name, Criterion):
        return name
    return one_of("criterion", name, {**CRITERIA, **{criterion.name: criterion for criterion in extra}})


def evidence_in_words(delta: float) -> str:
    """The strength of a BIC difference, on the scale of Kass and Raftery (1995)."""
    return "weak" if delta < 2 else "positive" if delta < 6 else "strong" if delta < 10 else "very strong"
