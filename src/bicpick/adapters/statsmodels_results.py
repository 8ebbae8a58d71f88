"""Reading what all statsmodels results have in common."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bicpick.adapters import fits
from bicpick.adapters.design import best_coefficients, coefficient_counts, rank
from bicpick.adapters.fits import NEGLIGIBLE, NOT_CONVERGED
from bicpick.adapters.likelihoods import Floats, Response
from bicpick.core.fit import Fit
from bicpick.core.notes import Note
from bicpick.core.observations import Observations
from bicpick.numerics.newton import guarded


def design_of(model: Any) -> Floats:
    return np.empty((len(model.endog), 0)) if model.exog is None else np.asarray(model.exog, dtype=np.float64)


def response_of(model: Any, values: Any, weights: Any = None, frequencies: Any = None) -> Response:
    # Some models list their own extra parameters after the columns.
    predictors = zip(model.exog_names or (), design_of(model).T, strict=False)
    name = model.endog_names if isinstance(model.endog_names, str) else ""
    return Response.of(values, weights, frequencies, name, predictors)


def is_penalised(result: Any) -> bool:
    return type(getattr(result, "_results", result)).__name__.startswith(("Regularized", "L1"))


def is_selected(result: Any) -> bool:
    """Whether a penalty chose the columns, be they refitted afterwards or not."""
    return is_penalised(result) or getattr(result, "regularized", False)


def free_design(result: Any, response: Response) -> Floats:
    """The columns whose coefficients were estimated, on the rows that count."""
    design = design_of(result.model)[response.kept]
    return design[:, np.asarray(result.params)[: design.shape[1]] != 0] if is_selected(result) else design


def mean_counts(result: Any, response: Response) -> dict[str, float]:
    counts = coefficient_counts(free_design(result, response))
    if hasattr(result, "constraints"):
        counts["constraints"] = -rank(np.asarray(result.constraints.coefs, dtype=np.float64).T)
    return counts


def fitting_notes(result: Any, response: Response | None = None) -> list[Note]:
    notes = [] if response is None else fits.rows_without_weight(len(result.model.endog), len(response.values))
    if is_penalised(result):
        counting = "Each non-zero coefficient is counted, which suits a lasso and overcounts a ridge."
        notes.append(fits.penalised(counting, "Refit the chosen columns with fit().", doubt=True))
    elif is_selected(result):
        notes.append(Note("selected", "A penalty chose the columns; only those that it kept are counted."))
    if not has_converged(getattr(result, "results_constrained", result)):
        notes.append(NOT_CONVERGED)
    return notes


def shortfall_notes(result: Any, **settings: float) -> list[Note]:
    """A doubt if a step along the rows' scores raises the likelihood: solvers report success on a badly scaled one."""
    if is_selected(result) or hasattr(result, "constraints") or not has_converged(result):
        return []
    model, estimates = result.model, np.ravel(result.params, order="F").astype(np.float64)
    with np.errstate(all="ignore"):
        scores = np.asarray(model.score_obs(estimates, **settings), dtype=np.float64)
    if not scores.size or not np.isfinite(scores).all():
        return []
    # The step of Berndt, Hall, Hall and Hausman. A row's score includes its frequency.
    frequencies = np.maximum(getattr(model, "freq_weights", np.ones(len(scores))), 1)
    step = best_coefficients(scores, frequencies, 1 / frequencies)
    if scores.sum(axis=0) @ step < 10 * NEGLIGIBLE:
        return []
    log_likelihood = guarded(lambda point: model.loglike(point, **settings))
    gain = max(log_likelihood(estimates + step * 2.0**-halvings) for halvings in range(-1, 8))
    gain -= log_likelihood(estimates)
    message = (
        f"The solver reported success, but stopped at least {gain:.2g} in log-likelihood below the maximum. "
        "Centre and scale the predictors, and refit."
    )
    return [Note("not_maximum", message, doubt=True)] if 10 * NEGLIGIBLE < gain < np.inf else []


def has_converged(result: Any) -> bool:
    report = getattr(result, "mle_retvals", None) or {}
    return bool(report.get("converged", report.get("success", getattr(result, "converged", True))))


def as_fit(
    result: Any,
    value: float | Floats,
    counts: Mapping[str, float],
    observations: Observations,
    notes: list[Note],
    *reasons: str,
) -> Fit:
    """The fit with the log-likelihood `value`. The `reasons` are why statsmodels' own BIC may be another number."""
    fit = fits.itemised_fit(value, counts, observations, notes)
    if str(getattr(result, "cov_type", "")).casefold().startswith(("cluster", "hac", "nw-")):
        fit = replace(fit, row_log_likelihoods=None)  # The user has said that the rows are not independent.
    library = "statsmodels' own .bic"
    return fits.beside_library(fit, library, lambda: getattr(result, "bic_llf", None) or result.bic, reasons)
