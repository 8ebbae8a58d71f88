"""Building a `Fit` from what an adapter found, and the notes that several adapters share."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from bicpick.adapters.likelihoods import Floats
from bicpick.core.fit import Fit
from bicpick.core.notes import Note
from bicpick.core.observations import Observations

LIBRARY_DIFFERS = "library_differs"
# A shortfall in log-likelihood that no comparison would notice.
NEGLIGIBLE = 0.005

NOT_CONVERGED = Note(
    "not_converged",
    "The fit did not converge, so its likelihood may be below the maximum. Refit with more iterations or "
    "rescaled predictors.",
    doubt=True,
)


def itemised_fit(
    log_likelihood: float | Floats, counts: Mapping[str, float], observations: Observations, notes: Iterable[Note] = ()
) -> Fit:
    """Each row of the observations counts as often as it occurred. Only independent rows give a value for each."""
    assert observations.values is not None
    n_obs = len(observations.values) if observations.frequencies is None else int(observations.frequencies.sum())
    rows = np.asarray(log_likelihood, dtype=np.float64) if np.ndim(log_likelihood) else None
    if rows is not None:
        log_likelihood = rows.sum() if observations.frequencies is None else observations.frequencies @ rows
    fit = Fit(float(log_likelihood), sum(counts.values()), n_obs, observations=observations, notes=tuple(notes))
    return replace(
        fit, row_log_likelihoods=rows, parameter_counts={item: count for item, count in counts.items() if count}
    )


def beside_library(fit: Fit, library: str, own_bic: Callable[[], float], reasons: Iterable[str]) -> Fit:
    """Add why the library's own BIC is another number, if it is."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The library's complaints about a number that is only quoted.
        try:
            own = float(own_bic())
        except (AttributeError, NotImplementedError):
            return fit
    if not fit.ok or math.isclose(own, fit.bic, rel_tol=1e-9, abs_tol=1e-4):
        return fit
    why = "; ".join(filter(None, reasons)) or "it counts the parameters otherwise"
    return replace(fit, notes=(*fit.notes, Note(LIBRARY_DIFFERS, f"{library} reports {own:.4f}: {why}.")))


def penalised(counting: str, refit: str, *, doubt: bool) -> Note:
    message = f"The fit is penalised, so its likelihood is not the maximum that BIC assumes. {counting} {refit}"
    return Note("penalised", message, doubt=doubt)


def rows_without_weight(n_rows: int, n_kept: int) -> list[Note]:
    message = f"Rows with zero weight are not observations: left out {n_rows - n_kept:,} of {n_rows:,}."
    return [Note("rows_dropped", message)] if n_kept < n_rows else []


def lost_precision(fitted: float, maximum: float, repair: str) -> Note:
    return Note(
        "not_maximum",
        f"The solver lost a predictor to rounding: its coefficients reach a log-likelihood of {fitted:.4f}, and "
        f"the maximum, which is scored here, is {maximum:.4f}. {repair}",
        doubt=True,
    )


def with_more_params(fit: Fit, item: str, count: float) -> Fit:
    counts = dict(fit.parameter_counts or {"model": fit.n_params})
    counts[item] = counts.get(item, 0) + count
    return replace(fit, n_params=fit.n_params + count, parameter_counts=counts)
