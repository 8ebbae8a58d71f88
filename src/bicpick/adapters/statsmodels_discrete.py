"""statsmodels' models of classes and counts, and its beta regression."""

from typing import Any

import numpy as np

from bicpick.adapters import statsmodels_results as results
from bicpick.adapters.design import coefficient_counts, rank, separation_notes
from bicpick.adapters.likelihoods import Response, require_counts
from bicpick.adapters.statsmodels_results import as_fit, design_of, fitting_notes, mean_counts, response_of
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit


def binary(result: Any) -> Fit:
    """Logit and Probit."""
    if not np.isin(result.model.endog, (0, 1)).all():
        raise BicpickError(
            "A binary model of fractions has no likelihood. Refit as a binomial GLM with two columns of successes "
            "and failures, or with BetaModel."
        )
    response = response_of(result.model, result.model.endog)
    return _classes(result, response, mean_counts(result, response))


def multinomial(result: Any) -> Fit:
    model = result.model
    response = response_of(model, model.endog)
    counts = coefficient_counts(design_of(model), model.J - 1)
    if results.is_selected(result):
        counts = {"non-zero coefficients": int(np.count_nonzero(result.params))}
    return _classes(result, response, counts)


def ordered(result: Any) -> Fit:
    model = result.model
    counts: dict[str, float] = {"slopes": coefficient_counts(design_of(model))["slopes"]}
    return _classes(result, response_of(model, model.endog), {**counts, "thresholds": model.k_levels - 1})


def _classes(result: Any, response: Response, counts: dict[str, float]) -> Fit:
    model = result.model
    per_row = np.asarray(model.loglikeobs(np.asarray(result.params))).reshape(response.n_obs, -1).sum(axis=1)
    design = design_of(model) if np.ndim(result.params) == 2 else results.free_design(result, response)
    notes = [*(separation_notes(design, np.exp(per_row)) or results.shortfall_notes(result)), *fitting_notes(result)]
    return as_fit(result, per_row, counts, response.observations("mass", are_labels=True), notes)


def counts(result: Any) -> Fit:
    """Poisson, the negative binomials and the generalised Poisson."""
    response = response_of(result.model, result.model.endog)
    n_extra = np.size(result.params) - design_of(result.model).shape[1]
    return _count_fit(result, response, {**mean_counts(result, response), "dispersion": n_extra})


def zero_inflated(result: Any) -> Fit:
    model = result.model
    design, inflation = design_of(model), np.asarray(model.exog_infl, dtype=np.float64).reshape(len(model.endog), -1)
    n_extra = np.size(result.params) - design.shape[1] - inflation.shape[1]
    items = {**coefficient_counts(design), "zero inflation": rank(inflation), "dispersion": n_extra}
    if results.is_selected(result):
        items = {"non-zero coefficients": int(np.count_nonzero(result.params))}
    return _count_fit(result, Response.of(model.endog), items)


def _count_fit(result: Any, response: Response, items: dict[str, float]) -> Fit:
    require_counts(response.values, "count")
    log_likelihood = result.model.loglikeobs(np.asarray(result.params))
    notes = [*results.shortfall_notes(result), *fitting_notes(result)]
    reason = "it miscounts the parameters of this design"
    return as_fit(result, log_likelihood, items, response.observations("mass"), notes, reason)


def beta(result: Any) -> Fit:
    model = result.model
    response = response_of(model, model.endog)
    items = {**mean_counts(result, response), "precision": rank(np.asarray(model.exog_precision, dtype=np.float64))}
    log_likelihood = model.loglikeobs(np.asarray(result.params))
    notes = [*results.shortfall_notes(result), *fitting_notes(result)]
    return as_fit(result, log_likelihood, items, response.observations("density"), notes)
