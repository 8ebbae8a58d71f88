"""scikit-learn's linear and generalised linear models."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bicpick.adapters import fits, likelihoods
from bicpick.adapters.ascent import Ascent, by_least_squares, over_predictors
from bicpick.adapters.claims import NEGLIGIBLE, Claim, LibraryBic
from bicpick.adapters.design import coefficient_counts, least_squares, rank, separation_notes, with_intercept
from bicpick.adapters.fits import itemised_fit, overdispersion_notes, penalised
from bicpick.adapters.likelihoods import Floats, Response
from bicpick.adapters.training import Training, finite_numbers, other_data
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted

WEIGHTS_HINT = "if it had a sample_weight, pass that as weights= or frequencies="
REFIT = f"Pass the training data ({WEIGHTS_HINT}), or standardise the predictors and refit with a smaller tol."


class Penalty(NamedTuple):
    """`ridge / 2` times the squared slopes plus `lasso` times their sizes, against half the summed deviance."""

    ridge: float
    lasso: float = 0.0

    def shortfall(
        self, model: Any, slopes: Floats, design: Floats, response: Response, residuals: Floats, variances: Floats
    ) -> float:
        """The most that moving one non-zero slope would add to the penalised log-likelihood, at dispersion 1."""
        weights = response.weights * response.frequencies
        columns, slopes = design[:, slopes != 0], slopes[slopes != 0]
        if _has_free_intercept(model):
            columns = columns - np.average(columns, axis=0, weights=weights)
        pull = (weights * residuals) @ columns - self.ridge * slopes - self.lasso * np.sign(slopes)
        bend = np.maximum((weights * variances) @ columns**2 + self.ridge, 1e-300)
        # A lasso's pull turns round at zero.
        room = np.where((self.lasso > 0) & (pull * slopes < 0), np.abs(slopes), np.inf)
        step = np.minimum(np.abs(pull) / bend, room)
        return float((step * (np.abs(pull) - bend * step / 2)).max(initial=0))


def _has_free_intercept(model: Any) -> bool:
    return model.fit_intercept and getattr(model, "solver", "") != "liblinear"


def _rows(model: Any, training: Training, design: Floats, values: Floats) -> tuple[Floats, Response, list[Note]]:
    names = getattr(model, "feature_names_in_", [f"x{j + 1}" for j in range(design.shape[1])])
    name, predictors = str(getattr(training.y, "name", None) or ""), zip(names, design.T, strict=True)
    response = Response.of(values, training.weights, training.frequencies, name, predictors)
    return design[response.kept], response, fits.rows_without_weight(len(design), len(response.values))


def _has_converged(model: Any) -> bool:
    iterations = np.ravel(getattr(model, "n_iter_", 0))
    return not (iterations.size == 1 and (iterations[0] or 0) >= (getattr(model, "max_iter", None) or 1000))


def _numeric_rows(model: Any, training: Training) -> tuple[Floats, Response, list[Note], Floats]:
    """The design, the response, any notes, and the linear predictor."""
    design = training.matrix(model)
    coefficients = np.asarray(model.coef_, dtype=np.float64).ravel()
    if len(coefficients) != design.shape[1]:
        raise BicpickError("The model has several responses; fit and score one at a time.")
    design, response, notes = _rows(model, training, design, finite_numbers(training.target(model, len(design)), "y"))
    return design, response, notes, design @ coefficients + np.ravel(model.intercept_)


def linear(model: Any, training: Training) -> Claim:
    design, response, notes, means = _numeric_rows(model, training)
    if model.positive:
        design = design[:, np.ravel(model.coef_) != 0]
        notes.append(Note("selected", "Coefficients held at zero by positive=True are not counted."))
    full = with_intercept(design, model.fit_intercept)
    counts = coefficient_counts(full)
    rows, ascent = by_least_squares(full, response, means)
    if ascent.rows is not None and ascent.gain > NEGLIGIBLE:
        change = least_squares(full, response.values - means, response.weights * response.frequencies)
        if np.abs(change).max() <= 100 * np.finfo(model.coef_.dtype).eps * np.abs(response.values).max():
            rows, ascent = ascent.rows, Ascent(0.0, True)  # Single precision rounded the coefficients.
        else:
            _require_balanced_residuals(model, response, means)
            # Without a rank_, an iterative solver ran, and may have stopped early.
            if getattr(model, "rank_", -1) + model.fit_intercept >= sum(counts.values()):
                raise other_data(f"its coefficients are not their least-squares solution ({WEIGHTS_HINT})")
    fit = itemised_fit(rows, {**counts, "error variance": 1}, response.observations("density"), notes)
    return Claim(fit, ascent, "Standardise the predictors, or refit with tol=1e-12.")


def _require_balanced_residuals(model: Any, response: Response, means: Floats) -> None:
    """An unpenalised intercept makes the training residuals sum to zero, and no others."""
    weights, residuals = response.weights * response.frequencies, response.values - means
    rounding = 100 * np.finfo(model.coef_.dtype).eps * np.abs(response.values).max()
    spread = math.sqrt(np.average(residuals**2, weights=weights))
    if model.fit_intercept and abs(np.average(residuals, weights=weights)) > 1e-3 * spread + rounding:
        raise other_data(f"its residuals do not average zero ({WEIGHTS_HINT})")


def _chosen(model: Any, setting: str, default: float) -> float:
    """A setting, or the value that cross-validation chose for it."""
    value = getattr(model, f"{setting}_", getattr(model, setting, default))
    return float(np.ravel(value)[0])


def shrunken(model: Any, training: Training) -> Claim:
    """Ridge, the lasso (Zou, Hastie and Tibshirani 2007), and the elastic net: a ridge on the columns that it keeps."""
    design, response, notes, means = _numeric_rows(model, training)
    alpha, is_ridge = _chosen(model, "alpha", 0), type(model).__name__.startswith("Ridge")
    strength, share = alpha * response.total(response.weights), _chosen(model, "l1_ratio", 1)
    penalty = Penalty(alpha) if is_ridge else Penalty(strength * (1 - share), strength * share)
    ascent = _penalised_ascent(model, penalty, design, response, means)
    if not is_ridge or getattr(model, "positive", False):
        design = design[:, np.ravel(model.coef_) != 0]
    counts: dict[str, float] = {"intercept": int(model.fit_intercept)}
    if penalty.ridge > 0:
        counts["effective slopes"] = _hat_trace(design, response, penalty.ridge, model.fit_intercept)
        counting = "By convention the slopes count as the trace of the hat matrix."
    else:
        counts["slopes"] = rank(with_intercept(design, model.fit_intercept)) - counts["intercept"]
        counting = "By convention each non-zero slope counts as one parameter."
    if alpha > 0:
        notes.append(penalised(counting, "For the maximum, refit with LinearRegression.", doubt=False))
    counts["error variance"] = 1
    fit = itemised_fit(likelihoods.gaussian(response, means), counts, response.observations("density"), notes)
    claim = Claim(fit, ascent, REFIT, _has_converged(model))
    if getattr(model, "criterion", None) != "bic":
        return claim
    reason = "it counts neither the intercept nor the error variance, and takes the variance from the full model"
    return replace(claim, library=LibraryBic("scikit-learn's criterion_", model.criterion_.min, [reason]))


def _hat_trace(design: Floats, response: Response, penalty: float, has_intercept: bool) -> float:
    """The trace of the hat matrix, without the intercept's share."""
    weights = response.weights * response.frequencies
    centred = design - np.average(design, axis=0, weights=weights) if has_intercept else design
    squares = np.linalg.svd(centred * np.sqrt(weights)[:, None], compute_uv=False) ** 2
    return float((squares / (squares + penalty)).sum())


def _penalised_ascent(model: Any, penalty: Penalty, design: Floats, response: Response, means: Floats) -> Ascent:
    """Standardised columns all have the same means, so the residuals' balance alone does not tell them apart."""
    _require_balanced_residuals(model, response, means)
    values, weights = response.values, response.weights * response.frequencies
    total = weights @ (values - model.fit_intercept * np.average(values, weights=weights)) ** 2
    shortfall = penalty.shortfall(model, np.ravel(model.coef_), design, response, values - means, np.ones_like(means))
    if not shortfall > max(1e-3, 10 * getattr(model, "tol", 0)) * total > 0:
        return Ascent(0.0)
    if getattr(model, "solver_", "svd") in ("svd", "cholesky") and _has_converged(model):
        raise other_data(f"its coefficients are not their penalised solution ({WEIGHTS_HINT})")
    # Ridge's iterative solvers can stop far short on unscaled columns, and do not say so.
    return Ascent(shortfall * response.n_obs / total)


def poisson(model: Any, training: Training) -> Claim:
    design, response, notes, predictor = _numeric_rows(model, training)
    means, counts = np.exp(predictor), coefficient_counts(with_intercept(design, model.fit_intercept))
    as_counts, expected = likelihoods.rates_as_counts(response, means)

    def rows_at(predictor: Floats) -> Floats:
        return likelihoods.poisson(as_counts, np.exp(predictor) * (1 if as_counts is response else response.weights))

    rows = rows_at(predictor)
    ascent, _ = _ascent(model, model.alpha > 0, rows_at, [predictor], design, response)
    ascent, notes = _with_alpha(model, ascent, notes, design, response, response.values - means, means)
    if not as_counts.is_weighted:
        pearson = (as_counts.values - expected) ** 2 / expected
        notes += overdispersion_notes(as_counts, pearson, sum(counts.values()), "statsmodels' NegativeBinomial")
    fit = itemised_fit(rows, counts, as_counts.observations("mass"), notes)
    return Claim(fit, ascent, REFIT, _has_converged(model))


def gamma(model: Any, training: Training) -> Claim:
    design, response, notes, predictor = _numeric_rows(model, training)
    if (response.values <= 0).any():
        raise other_data("y has values of 0 or below")
    excess = response.values / np.exp(predictor) - 1
    dispersion = max(2 * response.total(response.weights * (excess - np.log1p(excess))) / response.n_obs, 1e-12)

    def rows_at(predictor: Floats, dispersion: float | None = dispersion) -> Floats:
        return likelihoods.gamma(response, np.exp(predictor), dispersion)

    rows = rows_at(predictor, None)
    ascent, (top,) = _ascent(model, model.alpha > 0, rows_at, [predictor], design, response)
    if ascent.gain > NEGLIGIBLE / 10:
        best = rows_at(top, None)
        ascent = ascent._replace(gain=response.total(best - rows), rows=best)
    ascent, notes = _with_alpha(model, ascent, notes, design, response, excess, np.ones_like(excess), dispersion)
    counts = {**coefficient_counts(with_intercept(design, model.fit_intercept)), "dispersion": 1}
    fit = itemised_fit(rows, counts, response.observations("density"), notes)
    return Claim(fit, ascent, REFIT, _has_converged(model))


def _with_alpha(
    model: Any,
    ascent: Ascent,
    notes: list[Note],
    design: Floats,
    response: Response,
    residuals: Floats,
    variances: Floats,
    dispersion: float = 1,
) -> tuple[Ascent, list[Note]]:
    if not model.alpha > 0:
        return ascent, notes
    penalty = Penalty(model.alpha * response.total(response.weights))
    in_slopes = penalty.shortfall(model, model.coef_, design, response, residuals, variances) / dispersion
    refit = f"scikit-learn penalises by default; refit with {type(model).__name__}(alpha=0)."
    return Ascent(max(ascent.gain, in_slopes)), [*notes, penalised("Every coefficient is counted.", refit, doubt=True)]


def _ascent(
    model: Any, is_penalised: bool, rows_at: Callable[..., Floats], predictors: Any, design: Floats, response: Response
) -> tuple[Ascent, Floats]:
    free = _unpenalised(with_intercept(design, model.fit_intercept), model, is_penalised)
    return over_predictors(rows_at, predictors, [free] * len(predictors), response.frequencies)


def _unpenalised(full: Floats, model: Any, is_penalised: bool) -> Floats:
    """The columns along which the fit should be at its maximum: under a penalty, the intercept at most."""
    return full[:, : int(_has_free_intercept(model))] if is_penalised else full


def logistic(model: Any, training: Training) -> Claim:
    if model.class_weight is not None:
        raise BicpickError("With class_weight the model does not fit the data's own probabilities. Refit without it.")
    design = training.matrix(model)
    design, response, notes = _rows(model, training, design, _class_codes(model, training.target(model, len(design))))
    coefficients = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
    scores, codes = _class_scores(model, design @ coefficients.T + model.intercept_), response.values.astype(int)
    log_odds = (scores[:, 1:] - scores[:, :1]).T
    per_row = likelihoods.multinomial_logit(codes, *log_odds)

    def rows_at(*log_odds: Floats) -> Floats:
        return response.weights * likelihoods.multinomial_logit(codes, *log_odds)

    full, n_equations = with_intercept(design, model.fit_intercept), len(model.classes_) - 1
    counts = coefficient_counts(full, n_equations)
    is_penalised = _chosen(model, "C", 1) < math.inf and getattr(model, "penalty", "") not in (None, "none")
    ascent, _ = _ascent(model, is_penalised, rows_at, log_odds, design, response)
    best = per_row if is_penalised or ascent.rows is None else ascent.rows / response.weights
    notes += separation_notes(_unpenalised(full, model, is_penalised), np.exp(best))
    if is_penalised:
        outcomes = [((codes == j) - p, p * (1 - p)) for j, p in enumerate(special.softmax(scores, 1).T)]
        pairs = zip(coefficients, outcomes[-len(coefficients) :], strict=True)
        shortfall = partial(_logistic_penalty(model).shortfall, model)
        ascent = Ascent(max(ascent.gain, *(shortfall(slopes, design, response, *outcome) for slopes, outcome in pairs)))
        # One class's slope on each column is redundant, unless a lasso has already set it to zero.
        n_active = int(np.minimum(np.count_nonzero(coefficients, axis=0), n_equations).sum())
        counts["slopes"] = min(counts["slopes"], n_active)
        refit = "scikit-learn penalises by default; refit with LogisticRegression(C=np.inf)."
        notes.append(penalised("Every non-zero coefficient is counted.", refit, doubt=True))
    fit = itemised_fit(response.weights * per_row, counts, response.observations("mass", are_labels=True), notes)
    return Claim(fit, ascent, REFIT, _has_converged(model))


def _class_scores(model: Any, scores: Floats) -> Floats:
    """A column for each class, whose softmax is the model's probabilities. scikit-learn 1.6 has three schemes."""
    scheme = getattr(model, "multi_class", "")
    if scores.shape[1] == 1:
        return np.column_stack([-scores if scheme == "multinomial" else 0 * scores, scores])
    if scheme == "ovr" or model.solver == "liblinear":
        raise BicpickError(
            "The classes were fitted one against the rest, which maximises no joint likelihood. Refit with "
            "solver='lbfgs' and without multi_class='ovr'."
        )
    return scores


def _logistic_penalty(model: Any) -> Penalty:
    ratio = np.ravel(getattr(model, "l1_ratio_", getattr(model, "l1_ratio", 0)))[0]
    share = {"l1": 1, "l2": 0}.get(getattr(model, "penalty", ""), ratio or 0)
    return Penalty((1 - share) / _chosen(model, "C", 1), share / _chosen(model, "C", 1))


def _class_codes(model: Any, labels: Any) -> Floats:
    code_of = {label: code for code, label in enumerate(model.classes_.tolist())}
    try:
        return np.array([code_of[label] for label in labels.tolist()], dtype=np.float64)
    except KeyError as error:
        raise other_data(f"y has the class {error}, and the model knows {quoted(code_of)}") from None
