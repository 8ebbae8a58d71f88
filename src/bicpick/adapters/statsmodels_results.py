"""Reading what all statsmodels results have in common."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from bicpick.adapters import fits
from bicpick.adapters.ascent import Ascent
from bicpick.adapters.claims import Claim, LibraryBic
from bicpick.adapters.design import coefficient_counts, rank
from bicpick.adapters.likelihoods import Floats, Response
from bicpick.core.fit import Fit
from bicpick.core.notes import Note
from bicpick.core.observations import Observations

REFIT_CHOSEN = "Refit the chosen columns with fit()."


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


def movable_design(result: Any, response: Response) -> Floats:
    """The directions in which the linear predictor was free to move."""
    design = free_design(result, response)
    if hasattr(result, "constraints"):
        return design @ linalg.null_space(np.asarray(result.constraints.coefs, dtype=np.float64))
    return design


def linear_predictor(model: Any, coefficients: Floats) -> Floats:
    """statsmodels keeps the logarithm of an exposure."""
    offsets = [getattr(model, name, None) for name in ("offset", "exposure")]
    return design_of(model) @ coefficients + sum(np.asarray(offset) for offset in offsets if offset is not None)


def mean_counts(result: Any, response: Response) -> dict[str, float]:
    counts = coefficient_counts(free_design(result, response))
    if hasattr(result, "constraints"):
        counts["constraints"] = -rank(np.asarray(result.constraints.coefs, dtype=np.float64).T)
    return counts


def fitting_notes(result: Any, response: Response | None = None) -> list[Note]:
    notes = [] if response is None else fits.rows_without_weight(len(result.model.endog), len(response.values))
    if is_penalised(result):
        counting = "Each non-zero coefficient is counted, which suits a lasso and overcounts a ridge."
        notes.append(fits.penalised(counting, REFIT_CHOSEN, doubt=True))
    elif is_selected(result):
        notes.append(Note("selected", "A penalty chose the columns; only those that it kept are counted."))
    return notes


def has_converged(result: Any) -> bool:
    result = getattr(result, "results_constrained", result)
    report = getattr(result, "mle_retvals", None) or {}
    return bool(report.get("converged", report.get("success", getattr(result, "converged", True))))


def as_claim(
    result: Any,
    value: float | Floats,
    counts: Mapping[str, float],
    observations: Observations,
    notes: list[Note],
    ascent: Ascent | None,
    *reasons: str,
) -> Claim:
    """The fit with the log-likelihood `value`. The `reasons` are why statsmodels' own BIC may be another number."""
    fit = with_declared_dependence(result, fits.itemised_fit(value, counts, observations, notes))
    library = LibraryBic("statsmodels' own .bic", lambda: getattr(result, "bic_llf", None) or result.bic, reasons)
    return Claim(fit, None if is_penalised(result) else ascent, converged=has_converged(result), library=library)


def with_declared_dependence(result: Any, fit: Fit) -> Fit:
    is_grouped = type(result.model).__name__ == "PHReg" and getattr(result.model, "groups", None) is not None
    if is_grouped or str(getattr(result, "cov_type", "")).casefold().startswith(("cluster", "hac", "nw-")):
        return replace(fit, row_log_likelihoods=None, notes=(*fit.notes, fits.DEPENDENT_ROWS))
    return fit
