"""statsmodels' least squares, quantile, mixed and Cox regressions."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np

from bicpick.adapters import likelihoods
from bicpick.adapters import statsmodels_results as results
from bicpick.adapters.design import least_squares, rank
from bicpick.adapters.fits import NEGLIGIBLE, itemised_fit, lost_precision
from bicpick.adapters.likelihoods import Floats, Response
from bicpick.adapters.statsmodels_results import as_fit, design_of, fitting_notes, mean_counts, response_of
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted

VARIANCE_UNCOUNTED = "it does not count the error variance"


def weighted_least_squares(result: Any) -> Fit:
    """OLS and WLS."""
    model = result.model
    response = response_of(model, _one_response(model), model.weights)
    design = design_of(model)[response.kept]
    log_likelihood, notes = _least_squares_likelihood(result, design, response)
    counts = {**mean_counts(result, response), "error variance": 1}
    notes += fitting_notes(result, response)
    reasons = [
        "it counts the coefficients otherwise after a penalty" if results.is_selected(result) else VARIANCE_UNCOUNTED,
        "it keeps rows of zero weight" if response.n_obs < len(model.endog) else "",
    ]
    return as_fit(result, log_likelihood, counts, response.observations("density"), notes, *reasons)


def generalised_least_squares(result: Any) -> Fit:
    model = result.model
    response = response_of(model, _one_response(model))
    whitened, notes = _least_squares_likelihood(result, model.wexog, Response.of(model.wendog))
    log_likelihood = whitened.sum()
    if model.sigma is not None:
        whitener = np.asarray(model.cholsigmainv)
        log_likelihood += np.log(np.diag(whitener) if whitener.ndim == 2 else whitener).sum()
        message = "sigma is taken as known. If it came from these data, add its parameters with extra_params=."
        notes.append(Note("taken_as_known", message))
    counts = {**mean_counts(result, response), "error variance": 1}
    return as_fit(result, log_likelihood, counts, response.observations("density"), notes, VARIANCE_UNCOUNTED)


def autoregressive_errors(result: Any) -> Fit:
    """GLSAR, whose likelihood is conditional on the first rows."""
    model = result.model
    whitened, notes = _least_squares_likelihood(result, model.wexog, Response.of(model.wendog))
    counts = mean_counts(result, response_of(model, _one_response(model)))
    counts |= {"autocorrelations": int(np.count_nonzero(model.rho)), "error variance": 1}
    advice = (
        f"GLSAR gives up its first {counted(model.order, 'row')}; ARIMA(y, exog, order=({model.order}, 0, 0)) "
        "fits the same model to all of them."
    )
    observations = Response.of(model.endog[model.order :]).observations("density", row_advice=advice)
    reason = "it counts neither the error variance nor the autocorrelations"
    return as_fit(result, whitened.sum(), counts, observations, notes, reason)


def _one_response(model: Any) -> Any:
    if model.endog.ndim != 1:
        raise BicpickError(
            "The response has several columns, as a formula gives for text or True/False. Refit with one numeric "
            "response."
        )
    return model.endog


def _least_squares_likelihood(result: Any, design: Any, response: Response) -> tuple[Floats, list[Note]]:
    as_fitted = likelihoods.gaussian(response, design @ np.asarray(result.params))
    if results.is_selected(result):
        return as_fitted, []
    at_maximum = likelihoods.gaussian(response, least_squares(design, response.values, response.weights))
    fitted, maximum = response.total(as_fitted), response.total(at_maximum)
    if fitted + NEGLIGIBLE < maximum < math.inf:
        return at_maximum, [lost_precision(fitted, maximum, "Rescale the predictors and refit.")]
    return at_maximum if maximum > fitted else as_fitted, []


def quantile_regression(result: Any) -> Fit:
    """The asymmetric Laplace density, which is the one that the quantile's coefficients maximise."""
    response = response_of(result.model, result.model.endog)
    residuals, quantile = np.asarray(result.resid), result.q
    losses = residuals * (quantile - (residuals < 0))
    loss = np.mean(losses)
    log_likelihood = math.log(quantile * (1 - quantile) / loss) - losses / loss if loss > 0 else math.inf
    note = Note("convention", "Quantile regression is scored as a model with asymmetric Laplace errors.")
    counts = {**mean_counts(result, response), "error scale": 1}
    reason = "it assumes no distribution"
    return as_fit(result, log_likelihood, counts, response.observations("density"), [note], reason)


def mixed(result: Any) -> Fit:
    if not hasattr(result, "reml") or result.cov_pen is not None or result.model.fe_pen is not None:
        raise BicpickError("A penalised mixed model has no maximum likelihood. Refit with fit(reml=False) alone.")
    if result.reml:
        raise BicpickError(
            "The mixed model was fitted by REML, statsmodels' default. That is a likelihood of residuals, which "
            "change with the fixed effects. Refit with fit(reml=False)."
        )
    # The model remembers only its latest fit, which may have been by REML.
    model = copy.copy(result.model)
    model.reml, model.cov_pen = False, None
    log_likelihood = model.loglike(result.params_object, profile_fe=False)
    response = response_of(model, model.endog)
    counts = {**mean_counts(result, response), "random-effect covariances": model.k_re2 + model.k_vc}
    if result.freepat is not None:
        counts["held fixed"] = -int((result.freepat.get_packed(use_sqrt=False, has_fe=True) == 0).sum())
    counts["error variance"] = 1
    message = f"n is the number of rows, as in lme4, not of groups ({model.n_groups:,})."
    notes = [Note("convention", message), *fitting_notes(result)]
    return as_fit(result, log_likelihood, counts, response.observations("density"), notes)


def cox(result: Any) -> Fit:
    """The partial likelihood, with the events as observations (Volinsky and Raftery 2000)."""
    model = result.model
    event_times = model.endog[model.status == 1]
    if not event_times.size or not np.isin(model.status, (0, 1)).all():
        raise BicpickError(
            "A Cox model's status must be 1 for an event and 0 if censored, with some events; recode it."
        )
    # Strata and entry times set who is at risk, so they are part of what is modelled.
    strata = np.zeros(len(model.endog)) if model.strata is None else np.unique(model.strata, return_inverse=True)[1]
    entry = np.zeros(len(model.endog)) if model.entry is None else model.entry
    response = response_of(model, np.column_stack([model.endog, model.status, entry, strata]))
    has_ties = len(np.unique(event_times)) < len(event_times)
    measure = "Cox partial likelihood" + (f" with {model.ties.capitalize()}'s ties" if has_ties else "")
    design = results.free_design(result, response)
    # Each stratum's baseline hazard absorbs whatever is constant within it.
    within = design - design[np.unique(strata, return_index=True)[1]][strata.astype(int)]
    observations = response.observations(measure, row_advice="Cox models also need the same strata.")
    notes = [Note("convention", "n is the number of events, and the likelihood is partial."), *fitting_notes(result)]
    log_likelihood = model.loglike(np.asarray(result.params))
    return replace(itemised_fit(log_likelihood, {"slopes": rank(within)}, observations, notes), n_obs=len(event_times))
