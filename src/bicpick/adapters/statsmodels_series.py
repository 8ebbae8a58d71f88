"""statsmodels' time-series models.

Each likelihood is that of the later values given the first few, which the model uses up. The
observations are those later values, undifferenced, so two models compare if they use up the same rows.
"""

import math
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.adapters import likelihoods
from bicpick.adapters.design import rank
from bicpick.adapters.fits import NEGLIGIBLE, NOT_CONVERGED
from bicpick.adapters.likelihoods import Floats, Response
from bicpick.adapters.statsmodels_results import as_fit, fitting_notes, has_converged
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note
from bicpick.numerics.newton import guarded, maximise

ARIMA_ROWS = (
    "ARIMA models use up their first rows by differencing, and more with enforce_stationarity=False: compare at "
    "equal d and D, or drop the first rows from the less differenced series."
)
AUTOREG_ROWS = "Autoregressions use up their first rows: give each the same hold_back, at least the longest lag."
ITEMS_BY_PREFIX = {
    "ar.": "autoregressive",
    "ma.": "moving average",
    "sigma2": "error variance",
    "var.": "further variances",
    "smoothing_": "smoothing",
    "damping_": "damping",
    "initial_": "initial states",
}


def _itemised(names: Iterable[str]) -> dict[str, float]:
    def item(name: str) -> str:
        return next((item for prefix, item in ITEMS_BY_PREFIX.items() if name.startswith(prefix)), "trend and slopes")

    return dict(Counter(map(item, names)))


def arima(result: Any) -> Fit:
    """ARIMA and SARIMAX."""
    model = result.model
    if model.state_regression:
        raise BicpickError(
            "With its coefficients in the state, this SARIMAX has a restricted likelihood, like REML. Refit with "
            "mle_regression=True."
        )
    exact = _with_exact_start(model)
    params = np.asarray(result.params, dtype=np.float64)
    filtered = exact.filter(params, return_ssm=True)
    scored = ~np.isnan(exact.endog[:, 0])
    if filtered.nobs_diffuse:
        scored &= filtered.forecasts_error_diffuse_cov[0, 0] <= 1e-10
    scored[: result.loglikelihood_burn] = False
    if not scored.any():
        raise BicpickError("Differencing uses up the whole series; fit a simpler model or a longer series.")
    log_likelihood = float(filtered.llf_obs[scored].sum())
    is_free = np.array([name not in result.fixed_params for name in model.param_names], dtype=bool)

    start_matters = not model.use_exact_diffuse and abs(log_likelihood - result.llf) > NEGLIGIBLE
    variance_ratio = np.mean(filtered.forecasts_error[0, scored] ** 2 / filtered.forecasts_error_cov[0, 0, scored])
    variance_is_off = scored.sum() * (variance_ratio - 1) ** 2 / 4 > NEGLIGIBLE
    notes: list[Note] = []
    if is_free.any() and (start_matters or variance_is_off or not _was_maximised(result)):
        log_likelihood, notes = _remaximised(exact, params, is_free, scored, log_likelihood)

    counts = _itemised(name for name, free in zip(model.param_names, is_free, strict=True) if free)
    if model.concentrate_scale:
        counts["error variance"] = 1
    counts["aliased"] = -_n_aliased(model, result.fixed_params)
    levels = np.asarray(model.data.orig_endog, dtype=np.float64).ravel()[-len(scored) :]
    observations = Response.of(levels[scored]).observations("density", row_advice=ARIMA_ROWS)
    reasons = [
        "it counts missing values as observations" if np.isnan(levels).any() else "",
        "it counts the diffuse start among both observations and parameters" if model.use_exact_diffuse else "",
        "it starts the filter from a finite variance, which matters in large units" if start_matters else "",
        "it stopped short of the maximum" if notes else "",
        "it counts aliased regressors" if counts["aliased"] else "",
    ]
    reasons = reasons if any(reasons) else ["its start of the filter is approximate"]
    return as_fit(result, log_likelihood, counts, observations, notes, *reasons)


def _n_aliased(model: Any, fixed: list[str]) -> int:
    """Regressors that repeat others, or that differencing removes."""
    if model.data.orig_exog is None:
        return 0
    columns = np.asarray(model.data.orig_exog, dtype=np.float64).reshape(len(model.data.orig_exog), -1)
    columns = columns[:, [name not in fixed for name in model.exog_names]]
    for lag in [1] * model.k_diff + [model.seasonal_periods] * model.k_seasonal_diff:
        columns = columns[lag:] - columns[:-lag]
    return columns.shape[1] - rank(columns)


def _with_exact_start(model: Any) -> Any:
    """A copy that knows nothing before the first value, where statsmodels assumes a variance of 1e6."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The user has seen these, on building the original.
        exog = getattr(model, "_input_exog", model.data.orig_exog)
        exact = model.clone(model.data.orig_endog, exog=exog)
    exact.use_exact_diffuse = True
    exact.initialize_default()
    return exact


def _was_maximised(result: Any) -> bool:
    """Not so after Yule-Walker and the other moment estimators."""
    return getattr(result, "mle_retvals", None) is not None and has_converged(result)


def _remaximised(
    model: Any, params: Floats, is_free: NDArray[np.bool_], scored: NDArray[np.bool_], fitted: float
) -> tuple[float, list[Note]]:
    with np.errstate(all="ignore"):
        unconstrained = np.asarray(model.untransform_params(params))

    def log_likelihood(free: Floats) -> float:
        point = unconstrained.copy()
        point[is_free] = free
        return float(model.loglikeobs(np.where(is_free, model.transform_params(point), params))[scored].sum())

    function = guarded(log_likelihood)
    if not math.isfinite(function(unconstrained[is_free])):
        return fitted, [NOT_CONVERGED]
    maximum = maximise(function, unconstrained[is_free]).value
    if maximum < fitted + NEGLIGIBLE:
        return fitted, []
    message = (
        f"statsmodels' estimates reach a log-likelihood of {fitted:.4f}; the maximum, which is scored here, is "
        f"{maximum:.4f}. To get its estimates, refit by maximum likelihood on a series rescaled to vary by about 1."
    )
    return maximum, [Note("not_maximum", message, doubt=maximum > fitted + 0.5)]


def autoregression(result: Any) -> Fit:
    model = result.model
    values = np.asarray(model.endog, dtype=np.float64)[model.hold_back :]
    response = Response.of(values)
    log_likelihood = response.total(likelihoods.gaussian(response, values - np.asarray(result.resid)))
    n_lags = len(model.ar_lags or ())
    counts = {"trend and slopes": rank(model._x) - n_lags, "autoregressive": n_lags, "error variance": 1}
    observations = response.observations("density", row_advice=AUTOREG_ROWS)
    return as_fit(result, log_likelihood, counts, observations, [])


def ets(result: Any) -> Fit:
    model = result.model
    estimated = [name for name in model.param_names if name not in result.fixed_params]
    log_likelihood = model.loglike(np.asarray(result.params))
    reason = "it counts a seasonal start value that is not free, or none of the heuristic ones"
    return _smoothing_fit(result, log_likelihood, estimated, reason)


def holt_winters(result: Any) -> Fit:
    """Scored as the ETS model with additive errors, whose likelihood its sum of squares maximises."""
    if result.params["use_boxcox"] is not False and result.params["use_boxcox"] is not None:
        raise BicpickError(
            "With use_boxcox, Holt-Winters reports errors on another scale than it minimised. Transform the series "
            "yourself and refit; compare then adds the Jacobian."
        )
    values = np.asarray(result.model.endog, dtype=np.float64).ravel()
    log_likelihood = likelihoods.normal_at_best_variance(float(result.sse), len(values), float(values @ values))
    table = result.params_formatted
    reason = "it drops the likelihood's constants and does not count the error variance"
    return _smoothing_fit(result, log_likelihood, list(table.index[table["optimized"].astype(bool)]), reason)


def _smoothing_fit(result: Any, log_likelihood: float, estimated: list[str], reason: str) -> Fit:
    model = result.model
    counts, notes = _itemised(estimated), fitting_notes(result)
    n_seasons = model.seasonal_periods if model.has_seasonal else 0
    n_states = 1 + model.has_trend + n_seasons
    method = getattr(model, "initialization_method", None) or model._initialization_method
    if str(method).endswith("heuristic"):
        counts["initial states"] = n_states
        message = "The initial states came from the data by a rule of thumb. They are counted, but not at their best."
        notes.append(Note("not_maximum", f"{message} Refit with initialization_method='estimated'.", doubt=True))
    if n_seasons and counts.get("initial states") == n_states:
        counts["initial states"] -= 1  # A constant can move between the level and the seasons.
    response = Response.of(np.asarray(model.endog).ravel())
    counts["error variance"] = 1
    return as_fit(result, log_likelihood, counts, response.observations("density"), notes, reason)
