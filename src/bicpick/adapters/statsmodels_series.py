"""statsmodels' time-series models.

Each likelihood is that of the later values given the first few, which the model uses up. The
observations are those later values, undifferenced, so two models compare if they use up the same rows.
"""

import math
import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.adapters import likelihoods
from bicpick.adapters.ascent import Ascent, by_least_squares, over_parameters
from bicpick.adapters.claims import NEGLIGIBLE, Claim
from bicpick.adapters.design import rank
from bicpick.adapters.likelihoods import Floats, Response
from bicpick.adapters.statsmodels_results import as_claim
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note
from bicpick.numerics.newton import Function

REFIT = "To get the estimates, refit these rows by maximum likelihood, with the series rescaled to vary by about 1."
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
        return next(
            (item for prefix, item in ITEMS_BY_PREFIX.items() if str(name).startswith(prefix)), "trend and slopes"
        )

    return dict(Counter(map(item, names)))


def arima(result: Any) -> Claim:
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
    ascent = _arima_ascent(exact, params, is_free, scored)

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
        "it counts aliased regressors" if counts["aliased"] else "",
    ]
    reasons = reasons if any(reasons) else ["its start of the filter is approximate"]
    return replace(as_claim(result, log_likelihood, counts, observations, [], ascent, *reasons), refit=REFIT)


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
        # ARIMA keeps its offset apart, where clone() does not look.
        offset = getattr(model, "_spec_arima", model).trend_offset
        exact = model.clone(model.data.orig_endog, exog=exog, trend_offset=offset)
    exact.use_exact_diffuse = True
    exact.initialize_default()
    return exact


def _arima_ascent(model: Any, params: Floats, is_free: NDArray[np.bool_], scored: NDArray[np.bool_]) -> Ascent:
    with np.errstate(all="ignore"):
        unconstrained = np.asarray(model.untransform_params(params))

    def log_likelihood(free: Floats) -> float:
        point = unconstrained.copy()
        point[is_free] = free
        return float(model.loglikeobs(np.where(is_free, model.transform_params(point), params))[scored].sum())

    # The trend's and the regressors' coefficients come first.
    columns = [model._trend_data] * bool(model._k_trend) + [model.exog] * bool(model._k_exog and model.mle_regression)
    design = np.column_stack([np.empty((model.nobs, 0)), *columns])
    return over_parameters(log_likelihood, unconstrained[is_free], design=design[:, is_free[: design.shape[1]]])


def autoregression(result: Any) -> Claim:
    model = result.model
    response = Response.of(np.asarray(model.endog, dtype=np.float64).ravel()[model.hold_back :])
    rows, ascent = by_least_squares(model._x, response, model._x @ np.asarray(result.params))
    n_lags = len(model.ar_lags or ())
    counts = {"trend and slopes": rank(model._x) - n_lags, "autoregressive": n_lags, "error variance": 1}
    observations = response.observations("density", row_advice=AUTOREG_ROWS)
    return replace(as_claim(result, rows.sum(), counts, observations, [], ascent), refit=REFIT)


def ets(result: Any) -> Claim:
    model, params = result.model, np.asarray(result.params, dtype=np.float64)
    estimated = [name for name in model.param_names if name not in result.fixed_params]
    log_likelihood = model.loglike(params)
    bounds = np.array(model._setup_bounds())[[model._internal_params_index[name] for name in model.param_names]]
    shares = [name for name in estimated if name not in model.bounds]
    ascent = _smoothing_ascent(model.loglike, model.param_names, params, estimated, bounds, shares, log_likelihood)
    reason = "it counts a seasonal start value that is not free, or none of the heuristic ones"
    return _smoothing_claim(result, log_likelihood, estimated, ascent, reason)


def _smoothing_ascent(
    function: Function,
    names: list[str],
    params: Floats,
    free: list[str],
    bounds: Floats,
    shares: list[str],
    fitted: float,
) -> Ascent:
    """Within the library's bounds. Those in `shares` bound the trend's weight as a share of the level's, which comes
    first, and the seasons' as a share of the rest."""
    is_free = np.isin(names, free) & (bounds[:, 0] < bounds[:, 1])
    is_trend, is_season = (np.isin(names, shares) & np.isin(names, f"smoothing_{of}") for of in ("trend", "seasonal"))

    def wholes(level: float) -> Floats:
        return np.where(is_trend, level, np.where(is_season, 1 - level, 1))

    def log_likelihood(values: Floats) -> float:
        point = params.copy()
        point[is_free] = values
        return function(point * wholes(point[0]))

    start = np.clip(params / np.maximum(wholes(params[0]), 1e-300), *bounds.T)[is_free]
    ascent = over_parameters(log_likelihood, start, bounds[is_free])
    with np.errstate(all="ignore"):
        return ascent._replace(gain=ascent.gain + log_likelihood(start) - fitted)


def holt_winters(result: Any) -> Claim:
    """Scored as the ETS model with additive errors, whose likelihood its sum of squares maximises."""
    if result.params["use_boxcox"] is not False and result.params["use_boxcox"] is not None:
        raise BicpickError(
            "With use_boxcox, Holt-Winters reports errors on another scale than it minimised. Transform the series "
            "yourself and refit; compare then adds the Jacobian."
        )
    values = np.asarray(result.model.endog, dtype=np.float64).ravel()
    log_likelihood = likelihoods.normal_at_best_variance(float(result.sse), len(values), float(values @ values))
    table = result.params_formatted
    estimated = list(table.index[table["optimized"].astype(bool)])
    ascent = _holt_winters_ascent(result, values, estimated, log_likelihood)
    reason = "it drops the likelihood's constants and does not count the error variance"
    return _smoothing_claim(result, log_likelihood, estimated, ascent, reason)


def _holt_winters_ascent(result: Any, values: Floats, estimated: list[str], fitted: float) -> Ascent:
    model, library = result.model, sys.modules[type(result.model).__module__]
    n_seasons = model.seasonal_periods
    names = [*model._ordered_names()[:6], *(f"initial_seasons.{season}" for season in range(n_seasons))]
    params = result.params_formatted["param"].reindex(names).fillna({"damping_trend": 1}).fillna(0).to_numpy(float)
    bounds = np.array(model._construct_bounds(), dtype=np.float64)
    bounds = np.where(np.isnan(bounds), [-math.inf, math.inf], bounds)
    # The compiled recursion that its own fit minimises.
    errors_at = library.SMOOTHERS[model.seasonal, model.trend]
    every, series = np.ones(len(names), dtype=np.int64), values.copy()
    settings = library.HoltWintersArgs(every, params.copy(), bounds[:3].copy(), series, n_seasons, len(values))

    def log_likelihood(point: Floats) -> float:
        errors = errors_at(point, settings)
        return likelihoods.normal_at_best_variance(errors @ errors, len(values), 0)

    shares = [name for name in estimated if name not in (model._bounds or ())]
    return _smoothing_ascent(log_likelihood, names, params, estimated, bounds, shares, fitted)


def _smoothing_claim(result: Any, log_likelihood: float, estimated: list[str], ascent: Ascent, reason: str) -> Claim:
    model = result.model
    counts, notes = _itemised(estimated), []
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
    claim = as_claim(result, log_likelihood, counts, response.observations("density"), notes, ascent, reason)
    return replace(claim, refit=REFIT)
