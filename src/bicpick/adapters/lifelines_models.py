"""lifelines' Cox model, and its families in which the logarithm of time has a location and a scale.

Its `BIC_` counts each group of coefficients as one parameter, and its `log_likelihood_` includes any penalty.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bicpick.adapters import fits
from bicpick.adapters.ascent import over_predictors
from bicpick.adapters.claims import Claim, LibraryBic
from bicpick.adapters.cox import cox_claim
from bicpick.adapters.design import SEPARATION, coefficient_counts, rank
from bicpick.adapters.likelihoods import Floats, Response
from bicpick.adapters.training import Training, finite_numbers, other_data
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted
from bicpick.numerics.special import stirling_error

# A law gives the logarithms of the density, the distribution function and the survival function at standard values.
Logs = tuple[Floats, Floats, Floats]
Law = Callable[..., Logs]
HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


def _extreme_value(z: Floats) -> Logs:
    return z - np.exp(z), np.log(-np.expm1(-np.exp(z))), -np.exp(z)


def _normal(z: Floats) -> Logs:
    return -(z**2) / 2 - HALF_LOG_TWO_PI, special.log_ndtr(z), special.log_ndtr(-z)


def _logistic(z: Floats) -> Logs:
    below, above = special.log_expit(z), special.log_expit(-z)
    return below + above, below, above


def _log_gamma(z: Floats, shape: Floats) -> Logs:
    """Prentice's (1974) form, which passes through the normal at a shape of 0."""
    shape = np.where(np.abs(shape) < 1e-6, 1e-6, shape)
    size, w = shape**-2.0, shape * z
    tails = np.log([special.gammainc(size, size * np.exp(w)), special.gammaincc(size, size * np.exp(w))])
    below, above = np.where(shape > 0, tails, tails[::-1])
    return -HALF_LOG_TWO_PI - stirling_error(size) - size * (np.expm1(w) - w), below, above


# Each class's law, and its parameters as the location, the logarithm of the scale, and any shape.
UNIVARIATE: dict[str, tuple[Law, Callable[..., tuple[float, ...]]]] = {
    "ExponentialFitter": (_extreme_value, lambda mean: (math.log(mean),)),
    "WeibullFitter": (_extreme_value, lambda scale, shape: (math.log(scale), -math.log(shape))),
    "LogNormalFitter": (_normal, lambda mu, sigma: (mu, math.log(sigma))),
    "LogLogisticFitter": (_logistic, lambda scale, shape: (math.log(scale), -math.log(shape))),
    "GeneralizedGammaFitter": (_log_gamma, lambda *same: same),
}
# The same from the linear predictors, by name and sign.
REGRESSIONS: dict[str, tuple[Law, dict[str, int]]] = {
    "WeibullAFTFitter": (_extreme_value, {"lambda_": 1, "rho_": -1}),
    "LogNormalAFTFitter": (_normal, {"mu_": 1, "sigma_": 1}),
    "LogLogisticAFTFitter": (_logistic, {"alpha_": 1, "beta_": -1}),
    "GeneralizedGammaRegressionFitter": (_log_gamma, {"mu_": 1, "sigma_": 1, "lambda_": 1}),
}


def univariate(model: Any, training: Training) -> Claim:
    """These keep their data."""
    law, convert = UNIVARIATE[type(model).__name__]
    response = Response.of(_lifetimes(model), frequencies=model.weights)
    ones = np.ones((len(response.values), 1))
    predictors = [value * ones[:, 0] for value in convert(*model._fitted_parameters_)]
    counts = dict.fromkeys(model._fitted_parameter_names, 1)
    return _lifetime_claim(model, law, response, predictors, [ones] * len(predictors), counts, [])


def regression(model: Any, training: Training) -> Claim:
    law, signs = REGRESSIONS[type(model).__name__]
    table = _table(model, training)
    columns = _columns(model, table)
    lifetimes = _lifetimes(model)
    if len(table) != len(lifetimes):
        raise other_data(f"it saw {len(lifetimes):,} rows, and X has {len(table):,}")
    # The model keeps its times, so X must have them in the same order.
    name, times = (
        (model.lower_bound_col, model.lower_bound)
        if _censoring(model) == "interval"
        else (model.duration_col, model.durations)
    )
    if name in table and not np.array_equal(table[name].to_numpy(float), times):
        raise other_data(f"X has other values of '{name}', or another order")
    spreads = columns.std()
    if not np.allclose(spreads[spreads > 1e-8], model._norm_std[spreads > 1e-8], rtol=1e-6):
        raise other_data("its predictors have other standard deviations in X")
    first = columns[next(iter(signs))]
    response = Response.of(lifetimes, None, model.weights, name, zip(first, first.to_numpy().T, strict=True))
    designs = [finite_numbers(columns[group], "X")[response.kept] for group in signs]
    predictors = [
        sign * design @ model.params_[group][columns[group].columns].to_numpy()
        for (group, sign), design in zip(signs.items(), designs, strict=True)
    ]
    others = {item: rank(design) for item, design in zip(("scale", "shape"), designs[1:], strict=False)}
    counts = {**coefficient_counts(designs[0]), **others}
    return _lifetime_claim(model, law, response, predictors, designs, counts, _penalty_notes(model))


def _censoring(model: Any) -> str:
    return model._censoring_type.value


def _lifetimes(model: Any) -> Floats:
    """The lower and upper bounds of each time, and its entry time."""
    if _censoring(model) == "interval":
        lower, upper = model.lower_bound, model.upper_bound
    else:
        if not np.isin(model.event_observed, (0, 1)).all():
            raise BicpickError("An event column must be 1 for an event and 0 if censored; recode it and refit.")
        is_seen, times = np.asarray(model.event_observed, dtype=bool), np.asarray(model.durations, dtype=np.float64)
        is_left = _censoring(model) == "left"
        lower, upper = (
            np.where(is_seen | ~np.bool_(is_left), times, -math.inf),
            np.where(is_seen | is_left, times, math.inf),
        )
    return np.column_stack([lower, upper, model.entry]).astype(np.float64)


def _lifetime_rows(law: Law, lifetimes: Floats, location: Floats, log_scale: Any = 0.0, *shape: Floats) -> Floats:
    lower, upper, entry = lifetimes.T

    def at(times: Floats) -> Logs:
        return law((np.log(times) - location) * np.exp(-log_scale), *shape)

    # A time that is only known to be early is still after its entry.
    density, below_lower, above_lower = at(np.maximum(lower, np.where(lower < upper, entry, 0)))
    rows = np.where(lower == upper, density - log_scale - np.log(upper), above_lower)
    if (is_bounded := (lower < upper) & (upper < math.inf)).any():
        _, below_upper, above_upper = at(upper)
        from_below = below_upper + np.log(-np.expm1(below_lower - below_upper))
        from_above = above_lower + np.log(-np.expm1(above_upper - above_lower))
        rows = np.where(is_bounded, np.where(below_lower < above_lower, from_below, from_above), rows)
    return rows - at(entry)[2] if entry.any() else rows


def _lifetime_claim(
    model: Any,
    law: Law,
    response: Response,
    predictors: list[Floats],
    designs: list[Floats],
    counts: dict[str, Any],
    penalty: list[Note],
) -> Claim:
    rows_at = partial(_lifetime_rows, law, response.values)
    with np.errstate(all="ignore"):
        rows = rows_at(*predictors)
    ascent = None if penalty else over_predictors(rows_at, predictors, designs, response.frequencies)[0]
    notes = [*penalty, *fits.rows_without_weight(len(model.weights), len(rows))]
    lower, upper, entry = response.values.T
    if ascent is not None and ascent.rows is not None:
        # A level without events has no finite estimate: its censored rows become certain.
        is_informative = (lower == upper) | (ascent.rows < -min(1e-3, 0.1 / len(rows)))
        notes += [SEPARATION] if rank(designs[0][is_informative]) < rank(designs[0]) else []
    # As select_distribution has them.
    values, measure = (lower, "density") if (lower == upper).all() else (response.values[:, :2], "censored density")
    if entry.any():
        values, measure = response.values, "left-truncated density"
    fit = fits.itemised_fit(rows, counts, replace(response, values=values).observations(measure), notes)
    reasons = [
        "it counts each group of coefficients as one parameter" if fit.n_params != len(designs) else "",
        "it counts rows, not their weights" if fit.n_obs != len(model.weights) else "",
        "its likelihood includes the penalty" if penalty else "",
    ]
    library = LibraryBic("lifelines' own BIC_", lambda: model.BIC_, reasons if any(reasons) else ["it is less exact"])
    return Claim(
        fit, ascent, "To get the estimates, rescale the times, centre the predictors and refit.", library=library
    )


def proportional_hazards(model: Any, training: Training) -> Claim:
    if model.baseline_estimation_method != "breslow":
        raise BicpickError(
            "bicpick does not score a CoxPHFitter with a spline or piecewise baseline. Refit with the default "
            "baseline, or with WeibullAFTFitter for proportional hazards with a full likelihood."
        )
    fitted, table = model._model, _table(model, training)
    strata = [] if fitted.strata is None else fitted.strata if isinstance(fitted.strata, list) else [fitted.strata]
    roles = [fitted.duration_col, fitted.event_col, fitted.entry_col, fitted.weights_col]
    if missing := [name for name in [*roles, *strata] if name is not None and name not in table]:
        raise BicpickError(f"X lacks {quoted(missing)}, which the model was fitted to; pass its training data.")
    times, events, entries, weights = (
        np.full(len(table), default) if name is None else finite_numbers(table[name], f"'{name}'")
        for name, default in zip(roles, (0.0, 1.0, 0.0, 1.0), strict=True)
    )
    names = list(fitted.params_.index)
    design = finite_numbers(_columns(fitted, table)["beta_"][names], "X") if names else np.empty((len(table), 0))
    if (
        not np.array_equal(np.sort(times), np.sort(fitted.durations))
        or (events != 0).sum() != fitted.event_observed.sum()
    ):
        raise other_data("X has other times or events")
    if (np.abs(design.mean(axis=0) - fitted._norm_mean.to_numpy()) > 1e-6 * fitted._norm_std.to_numpy()).any():
        raise other_data("its predictors have other means in X")
    codes = table.groupby(strata, observed=True).ngroup().to_numpy() if strata else np.zeros(len(table))
    values = np.column_stack([times, events, entries, codes])
    response = Response.of(values, None, weights, fitted.duration_col, zip(names, design.T, strict=True))
    design, penalty = design[response.kept], _penalty_notes(fitted)
    notes = [*penalty, *([fits.DEPENDENT_ROWS] if fitted.cluster_col else [])]
    claim = cox_claim(response, design, design @ fitted.params_.to_numpy(), "efron", notes)
    if penalty:
        return replace(claim, ascent=None)
    if (weights != 1).any():
        return replace(claim, refit="lifelines does not take a weighted row for tied rows; repeat the rows and refit.")
    return replace(claim, refit="To get the estimates, refit with fit_options={'precision': 1e-12, 'r_precision': 0}.")


def _table(model: Any, training: Training) -> Any:
    if not hasattr(training.X, "iloc"):
        raise BicpickError(f"A {type(model).__name__} does not keep its training data; pass its pandas DataFrame as X.")
    return training.X


def _columns(model: Any, table: Any) -> Any:
    """The design, by group of coefficients."""
    from formulaic.errors import FormulaicError

    try:
        return model.regressors.transform_df(table)
    except (KeyError, ValueError, FormulaicError) as error:
        raise other_data(f"its predictors cannot be made from X ({str(error).splitlines()[0]})") from error


def _penalty_notes(model: Any) -> list[Note]:
    if not np.any(model.penalizer):
        return []
    return [fits.penalised("Every coefficient is counted.", "Refit with penalizer=0.", doubt=True)]
