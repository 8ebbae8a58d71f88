"""statsmodels' least squares and quantile regressions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize

from bicpick.adapters import likelihoods
from bicpick.adapters import statsmodels_results as results
from bicpick.adapters.ascent import Ascent, by_least_squares, over_parameters
from bicpick.adapters.claims import NOTICEABLE, Claim
from bicpick.adapters.design import basis, least_squares
from bicpick.adapters.likelihoods import Floats, Response
from bicpick.adapters.statsmodels_results import as_claim, design_of, fitting_notes, mean_counts, response_of
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted

VARIANCE_UNCOUNTED = "it does not count the error variance"


def weighted_least_squares(result: Any) -> Claim:
    """OLS and WLS."""
    model = result.model
    response = response_of(model, _one_response(model), model.weights)
    design = design_of(model)[response.kept]
    log_likelihood, ascent = _least_squares_likelihood(result, design, response)
    counts = {**mean_counts(result, response), "error variance": 1}
    notes = fitting_notes(result, response)
    reasons = [
        "it counts the coefficients otherwise after a penalty" if results.is_selected(result) else VARIANCE_UNCOUNTED,
        "it keeps rows of zero weight" if response.n_obs < len(model.endog) else "",
    ]
    return as_claim(result, log_likelihood, counts, response.observations("density"), notes, ascent, *reasons)


def generalised_least_squares(result: Any) -> Claim:
    model = result.model
    response = response_of(model, _one_response(model))
    whitened, ascent = _least_squares_likelihood(result, model.wexog, Response.of(model.wendog))
    log_likelihood, notes = whitened.sum(), fitting_notes(result)
    if model.sigma is not None:
        whitener = np.asarray(model.cholsigmainv)
        log_likelihood += np.log(np.diag(whitener) if whitener.ndim == 2 else whitener).sum()
        message = "sigma is taken as known. If it came from these data, add its parameters with extra_params=."
        notes.append(Note("taken_as_known", message))
    counts = {**mean_counts(result, response), "error variance": 1}
    return as_claim(result, log_likelihood, counts, response.observations("density"), notes, ascent, VARIANCE_UNCOUNTED)


def autoregressive_errors(result: Any) -> Claim:
    """GLSAR, whose likelihood is conditional on the first rows."""
    model = result.model
    whitened, ascent = _least_squares_likelihood(result, model.wexog, Response.of(model.wendog))
    counts = mean_counts(result, response_of(model, _one_response(model)))
    counts |= {"autocorrelations": int(np.count_nonzero(model.rho)), "error variance": 1}
    advice = (
        f"GLSAR gives up its first {counted(model.order, 'row')}; ARIMA(y, exog, order=({model.order}, 0, 0)) "
        "fits the same model to all of them."
    )
    observations = Response.of(model.endog[model.order :]).observations("density", row_advice=advice)
    reason = "it counts neither the error variance nor the autocorrelations"
    claim = as_claim(result, whitened.sum(), counts, observations, [], ascent, reason)
    if (further := _gain_in_autocorrelations(model)) > NOTICEABLE:
        return replace(claim, ascent=Ascent(ascent.gain + further), refit=advice)
    return claim


def _gain_in_autocorrelations(model: Any) -> float:
    """GLSAR takes them from the residuals' moments, or as the user gave them."""
    rho, columns = np.asarray(model.rho, dtype=np.float64), np.column_stack([design_of(model), model.endog])
    lagged = np.array([columns[model.order - lag : len(columns) - lag] for lag in range(model.order + 1)])

    def log_likelihood(free: Floats) -> float:
        whitened = lagged[0] - np.tensordot(free, lagged[1:][rho != 0], 1)
        residuals = whitened[:, -1] - least_squares(whitened[:, :-1], whitened[:, -1], np.ones(len(whitened)))
        return likelihoods.normal_at_best_variance(residuals @ residuals, len(residuals), 0)

    return over_parameters(log_likelihood, rho[rho != 0]).gain


def _one_response(model: Any) -> Any:
    if model.endog.ndim != 1:
        raise BicpickError(
            "The response has several columns, as a formula gives for text or True/False. Refit with one numeric "
            "response."
        )
    return model.endog


def _least_squares_likelihood(result: Any, design: Floats, response: Response) -> tuple[Floats, Ascent]:
    coefficients = np.asarray(result.params)
    free = design[:, coefficients != 0] if results.is_selected(result) else design
    if results.is_penalised(result):
        return likelihoods.gaussian(response, design @ coefficients), Ascent(0.0)
    return by_least_squares(free, response, design @ coefficients)


def quantile_regression(result: Any) -> Claim:
    """The asymmetric Laplace density, which is the one that the quantile's coefficients maximise."""
    response = response_of(result.model, result.model.endog)
    residuals, quantile = np.asarray(result.resid), result.q

    def rows_at(residuals: Floats) -> Floats:
        losses = residuals * (quantile - (residuals < 0))
        if not (loss := np.mean(losses)) > 1e-14 * np.abs(response.values).mean():
            return np.full(len(losses), math.inf if loss >= 0 else math.nan)
        return math.log(quantile * (1 - quantile) / loss) - losses / loss

    rows, ascent = rows_at(residuals), None
    if np.isfinite(rows).all():
        best, is_least = _least_loss(basis(design_of(result.model)), residuals, quantile)
        ascent = Ascent(rows_at(best).sum() - rows.sum(), is_least, rows_at(best))
    note = Note("convention", "Quantile regression is scored as a model with asymmetric Laplace errors.")
    counts = {**mean_counts(result, response), "error scale": 1}
    reason = "it assumes no distribution"
    return as_claim(result, rows, counts, response.observations("density"), [note], ascent, reason)


def _least_loss(columns: Floats, residuals: Floats, quantile: float) -> tuple[Floats, bool]:
    """The residuals at the optimum, by the dual linear programme (Koenker 2005), and whether it was solved.

    Only small residuals are likely to change sign, so the rest are held to theirs until that proves wrong.
    """
    columns, unit = columns * math.sqrt(len(columns)), np.abs(residuals).mean()
    order, n_near = np.argsort(np.abs(residuals)), 1_000 + 20 * columns.shape[1]
    while True:
        near, far = order[:n_near], order[n_near:]
        pull = (quantile - (residuals[far] < 0)) @ columns[far]
        dual = optimize.linprog(
            -residuals[near] / unit, A_eq=columns[near].T, b_eq=-pull, bounds=(quantile - 1, quantile)
        )
        best = residuals + unit * columns @ dual.eqlin.marginals if dual.success else residuals
        if not far.size or (dual.success and (best[far] * residuals[far] >= 0).all()):
            return best, dual.success
        n_near *= 4
