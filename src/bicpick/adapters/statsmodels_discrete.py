"""statsmodels' models of classes and counts, and its beta regression.

Each likelihood is written here in terms of linear predictors. statsmodels' own depend on flags that a fit sets and
unpickling resets, and lose all precision as a dispersion nears zero.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bicpick.adapters import likelihoods
from bicpick.adapters import statsmodels_results as results
from bicpick.adapters.ascent import Ascent, over_predictors
from bicpick.adapters.claims import NOTICEABLE, Claim
from bicpick.adapters.design import coefficient_counts, rank, separation_notes
from bicpick.adapters.fits import overdispersion_notes
from bicpick.adapters.likelihoods import Floats, Response, require_counts
from bicpick.adapters.statsmodels_results import as_claim, design_of, fitting_notes, mean_counts, response_of
from bicpick.core.errors import BicpickError

LOG_CDFS = {"logit": special.log_expit, "probit": special.log_ndtr}
Rows = Callable[..., Floats]


def binary(result: Any) -> Claim:
    """Logit and Probit."""
    model = result.model
    if not np.isin(model.endog, (0, 1)).all():
        raise BicpickError(
            "A binary model of fractions has no likelihood. Refit as a binomial GLM with two columns of successes "
            "and failures, or with BetaModel."
        )
    response = response_of(model, model.endog)
    log_cdf, signs = LOG_CDFS[type(model).__name__.lower()], 2 * response.values - 1
    predictors = [results.linear_predictor(model, np.asarray(result.params))]
    designs = [results.movable_design(result, response)]
    return _classes(
        result, response, mean_counts(result, response), lambda at: log_cdf(signs * at), predictors, designs
    )


def multinomial(result: Any) -> Claim:
    model = result.model
    response, design = response_of(model, model.endog), design_of(model)
    counts = coefficient_counts(design, model.J - 1)
    if results.is_selected(result):
        counts = {"non-zero coefficients": int(np.count_nonzero(result.params))}
    rows_at = partial(likelihoods.multinomial_logit, response.values.astype(int))
    predictors = list((design @ np.asarray(result.params)).T)
    return _classes(result, response, counts, rows_at, predictors, [design] * len(predictors))


def ordered(result: Any) -> Claim:
    model, params = result.model, np.asarray(result.params)
    response, design = response_of(model, model.endog), design_of(model)
    counts = {"slopes": coefficient_counts(design)["slopes"], "thresholds": model.k_levels - 1}
    codes, ones, n_slopes = response.values.astype(int), np.ones((len(design), 1)), design.shape[1]

    def rows_at(predictor: Floats, *log_gaps: Floats) -> Floats:
        """The predictor is measured from the first threshold."""
        cuts = np.cumsum([0 * predictor, *np.exp(log_gaps)], axis=0) - predictor
        cuts = np.pad(cuts, ((1, 1), (0, 0)), constant_values=(-np.inf, np.inf))
        low, high = (cuts[codes + side, np.arange(len(codes))] for side in (0, 1))
        law = model.distr
        return np.log(np.where(low > 0, law.sf(low) - law.sf(high), law.cdf(high) - law.cdf(low)))

    first = results.linear_predictor(model, params[:n_slopes]) - params[n_slopes]
    predictors = [first, *(np.full(len(codes), gap) for gap in params[n_slopes + 1 :])]
    designs = [np.column_stack([design, ones]), *[ones] * (model.k_levels - 2)]
    return _classes(result, response, counts, rows_at, predictors, designs, separable=design)


def _climbed(
    result: Any, rows_at: Rows, predictors: list[Floats], designs: list[Floats]
) -> tuple[Floats, Ascent | None, Any]:
    """The rows' log-likelihoods as fitted, the ascent, and the predictors at its end."""
    with np.errstate(all="ignore"):
        rows = rows_at(*predictors)
    if results.is_penalised(result):
        return rows, None, predictors
    return rows, *over_predictors(rows_at, predictors, designs, np.ones(len(rows)))


def _classes(
    result: Any,
    response: Response,
    counts: dict[str, Any],
    rows_at: Rows,
    predictors: list[Floats],
    designs: list[Floats],
    separable: Floats | None = None,
) -> Claim:
    rows, ascent, _ = _climbed(result, rows_at, predictors, designs)
    best = rows if ascent is None or ascent.rows is None else ascent.rows
    notes = [*separation_notes(designs[0] if separable is None else separable, np.exp(best)), *fitting_notes(result)]
    return as_claim(result, rows, counts, response.observations("mass", are_labels=True), notes, ascent)


def counts(result: Any) -> Claim:
    """Poisson, the negative binomials and the generalised Poisson, with or without zero inflation."""
    model, params = result.model, np.asarray(result.params, dtype=np.float64)
    main, n_inflation = getattr(model, "model_main", model), getattr(model, "k_inflate", 0)
    response = Response.of(model.endog) if n_inflation else response_of(model, model.endog)
    require_counts(response.values, "count")
    design, ones = design_of(model), np.ones((len(model.endog), 1))
    inflation, slopes, alphas = np.split(params, [n_inflation, n_inflation + design.shape[1]])
    is_generalised = type(main).__name__ == "GeneralizedPoisson"
    # A negative binomial's alpha is positive, and often runs to 0.
    with np.errstate(all="ignore"):
        shapes = [np.full(len(ones), alpha if is_generalised else np.log(alpha)) for alpha in alphas]
    predictors = [results.linear_predictor(main, slopes), *shapes]
    designs = [design if n_inflation else results.movable_design(result, response), *[ones] * len(shapes)]
    rows_at = partial(_count_rows, main, response)
    items = {**(coefficient_counts(design) if n_inflation else mean_counts(result, response))}
    if n_inflation:
        designs.append(np.asarray(model.exog_infl, dtype=np.float64).reshape(len(ones), -1))
        predictors.append(designs[-1] @ inflation)
        rows_at = partial(_inflated_rows, rows_at, LOG_CDFS[model.inflation], response.values == 0)
        items["zero inflation"] = rank(designs[-1])
    items["dispersion"] = len(alphas)
    if n_inflation and results.is_selected(result):
        items = {"non-zero coefficients": int(np.count_nonzero(params))}

    rows, ascent, top = _climbed(result, rows_at, predictors, designs)
    notes = fitting_notes(result)
    if type(model).__name__ == "Poisson":
        with np.errstate(all="ignore"):
            pearson = (response.values - np.exp(top[0])) ** 2 / np.exp(top[0])
        notes += overdispersion_notes(response, pearson, sum(items.values()), "NegativeBinomial")
    reason = "it miscounts the parameters of this design"
    if alphas.size and not is_generalised and alphas[0] < 1e-6:
        reason = "its likelihood loses precision as alpha nears 0"
    claim = as_claim(result, rows, items, response.observations("mass"), notes, ascent, reason)
    if is_generalised and (excess := max(_excess(main, *at[:2]) for at in (predictors, top))) > NOTICEABLE:
        refit = "The counts vary less than this family can. Refit as a binomial GLM, or with OrderedModel."
        return replace(claim, excess=excess, refit=refit)
    return claim


def _count_rows(model: Any, response: Response, predictor: Floats, shape: Any = 0.0) -> Floats:
    kind, means = type(model).__name__, np.exp(predictor)
    if kind == "Poisson":
        return likelihoods.poisson(response, means)
    if kind == "GeneralizedPoisson":
        return likelihoods.generalised_poisson(response.values, means, shape * means**model.parameterization)
    power = model.parameterization if kind == "NegativeBinomialP" else 1 if model.loglike_method == "nb1" else 2
    sizes = np.exp(np.minimum((2 - power) * predictor - shape, 100))
    return likelihoods.negative_binomial(response.values, means, sizes)


def _inflated_rows(count_rows: Rows, log_cdf: Rows, is_zero: Any, *predictors: Floats) -> Floats:
    ordinary = log_cdf(-predictors[-1]) + count_rows(*predictors[:-1])
    return np.where(is_zero, np.logaddexp(log_cdf(predictors[-1]), ordinary), ordinary)


def _excess(model: Any, predictor: Floats, alphas: Floats) -> float:
    """The generalised Poisson's formula is summed over the counts, for rows spread over the range of the means."""
    if not alphas[0] < 0:
        return 0.0
    with np.errstate(all="ignore"):
        means = np.exp(np.quantile(predictor, (np.arange(100) + 0.5) / 100))[:, None]
        # Ten Poisson standard deviations hold it all. Where that is over a thousand counts, the sum is smooth.
        reach = 10 * np.sqrt(means) + 10
        step = np.ceil(reach / 500)
        values = np.floor(np.maximum(means - reach, 0)) + step * np.arange(1_000)
        masses = likelihoods.generalised_poisson(values, means, alphas[0] * means**model.parameterization)
        return len(predictor) * float(np.mean(special.logsumexp(masses + np.log(step), axis=1)))


def beta(result: Any) -> Claim:
    model, params = result.model, np.asarray(result.params)
    response = response_of(model, model.endog)
    designs = [design_of(model), np.asarray(model.exog_precision, dtype=np.float64)]
    items = {**mean_counts(result, response), "precision": rank(designs[1])}
    logs, complements = np.log(response.values), np.log1p(-response.values)

    def rows_at(of_mean: Floats, of_precision: Floats) -> Floats:
        means, precisions = model.link.inverse(of_mean), model.link_precision.inverse(of_precision)
        a, b = means * precisions, (1 - means) * precisions
        return np.where((a > 0) & (b > 0), (a - 1) * logs + (b - 1) * complements - special.betaln(a, b), np.nan)

    parts = np.split(params, [designs[0].shape[1]])
    rows, ascent, _ = _climbed(result, rows_at, [designs[0] @ parts[0], designs[1] @ parts[1]], designs)
    return as_claim(result, rows, items, response.observations("density"), fitting_notes(result), ascent)
