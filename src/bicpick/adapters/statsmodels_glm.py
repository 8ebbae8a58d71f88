"""statsmodels' generalised linear models."""

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bicpick.adapters import likelihoods
from bicpick.adapters import statsmodels_results as results
from bicpick.adapters.ascent import Ascent, over_predictors
from bicpick.adapters.claims import NEGLIGIBLE, Claim
from bicpick.adapters.design import separation_notes
from bicpick.adapters.fits import overdispersion_notes
from bicpick.adapters.likelihoods import Floats, Response, is_whole
from bicpick.adapters.statsmodels_results import as_claim, fitting_notes, mean_counts, response_of
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note

CONTINUOUS = {
    "Gaussian": likelihoods.gaussian,
    "Gamma": likelihoods.gamma,
    "InverseGaussian": likelihoods.inverse_gaussian,
}
TWEEDIE_CASES = {0: "Gaussian", 2: "Gamma", 3: "InverseGaussian"}
# What to refit with, for the families that fix the variance.
EXTRA_VARIANCE = {
    "Poisson": "statsmodels' NegativeBinomial",
    "NegativeBinomial": "statsmodels' NegativeBinomial, which estimates alpha",
    "Binomial": "a further predictor or a random effect",
}
PSEUDO = Note(
    "pseudo_likelihood",
    "With var_weights this family has only a weighted sum of log-probabilities, which changes with the scale of "
    "the weights. If they count repeated rows, refit with freq_weights.",
    doubt=True,
)


class GlmScore(NamedTuple):
    """What a family contributes to the fit."""

    log_likelihoods: Floats
    response: Response
    measure: str
    dispersion_count: dict[str, float]
    notes: list[Note]
    reason: str = ""


def generalised_linear(result: Any) -> Claim:
    model = result.model
    response = response_of(model, model.endog, model.var_weights, model.freq_weights)
    predictor = results.linear_predictor(model, np.asarray(result.params))
    means = model.family.fitted(predictor)[response.kept]
    family = type(model.family).__name__
    if family == "Tweedie":
        family = TWEEDIE_CASES.get(model.family.var_power, family)
    if family not in FAMILIES or not type(model.family).__module__.startswith("statsmodels."):
        raise BicpickError(f"bicpick does not know the GLM family {family}; build a bicpick.Fit from its likelihood.")
    with np.errstate(invalid="ignore"):
        scored = FAMILIES[family](result, family, response, means)
    notes = [*scored.notes, *fitting_notes(result, response)]
    if scored.measure == "mass" and scored.response.is_weighted:
        notes.append(PSEUDO)
    counts = {**mean_counts(result, response), **scored.dispersion_count}
    if family in EXTRA_VARIANCE and not scored.response.is_weighted:
        notes += _overdispersion_notes(result, family, response, means, sum(counts.values()))
    observations = scored.response.observations(scored.measure)
    zero_weights = "it keeps rows of zero weight" if len(response.values) < len(model.endog) else ""
    ascent = None if results.is_penalised(result) else _ascent(result, family, response, predictor, scored)
    claim = as_claim(result, scored.log_likelihoods, counts, observations, notes, ascent, scored.reason, zero_weights)
    # A mean outside its range gives some outcomes a negative probability, and the rest that much too much.
    trials = np.asarray(model.n_trials)[response.kept]
    if excess := 2 * response.total(response.weights * trials * _beyond_range(family, means)):
        return replace(
            claim, excess=excess, refit="Refit with a link that keeps the means in range, such as the default."
        )
    return replace(claim, refit=results.REFIT_CHOSEN) if results.is_selected(result) else claim


def _beyond_range(family: str, means: Floats) -> Floats:
    lowest, highest = -math.inf if family == "Gaussian" else 0, 1 if family == "Binomial" else math.inf
    return np.abs(means - np.clip(means, lowest, highest))


def _ascent(result: Any, family: str, response: Response, predictor: Floats, scored: GlmScore) -> Ascent | None:
    """The coefficients that minimise the deviance maximise the likelihood, whatever the dispersion."""
    model, predictor = result.model, predictor[response.kept]
    if not np.isfinite(scored.log_likelihoods).all():
        return None
    unweighted = copy.copy(model.family)
    unweighted.n = 1  # The binomial's trials join the weights.
    weights = response.weights * np.asarray(model.n_trials)[response.kept]

    def deviances(predictor: Floats) -> Floats:
        means = model.family.fitted(predictor)
        with np.errstate(all="ignore"):
            values = weights * unweighted.resid_dev(response.values, means) ** 2
        return np.where(_beyond_range(family, means) > 0, math.nan, values)

    scale = 1 if family in EXTRA_VARIANCE else response.total(deviances(predictor)) / response.n_obs
    designs = [results.movable_design(result, response)]
    ascent, (top,) = over_predictors(
        lambda at: -deviances(at) / (2 * scale), [predictor], designs, response.frequencies
    )
    if not ascent.gain > NEGLIGIBLE / 10:
        return ascent
    rows = FAMILIES[family](result, family, response, model.family.fitted(top)).log_likelihoods
    return ascent._replace(gain=scored.response.total(rows - scored.log_likelihoods), rows=rows)


def _overdispersion_notes(result: Any, family: str, response: Response, means: Floats, n_params: float) -> list[Note]:
    weights = response.weights * np.asarray(result.model.n_trials)[response.kept]
    if family == "Binomial":
        if np.isin(response.values, (0, 1)).all() and (weights == 1).all():
            return []  # A single trial has no variance apart from its mean.
        if not response.is_weighted and not is_whole(response.values * weights):  # The frequencies are the trials.
            weights, response = response.frequencies, replace(response, frequencies=np.ones_like(weights))
    with np.errstate(all="ignore"):
        variances = means * (1 - means) if family == "Binomial" else result.model.family.variance(means)
        pearson = weights * (response.values - means) ** 2 / variances
    return overdispersion_notes(response, pearson, n_params, EXTRA_VARIANCE[family])


def _continuous(result: Any, family: str, response: Response, means: Floats) -> GlmScore:
    if family != "Gaussian" and (response.values <= 0).any():
        raise BicpickError(f"The {family} family has no likelihood at 0 or below. Refit with Tweedie or Gaussian.")
    dispersion = _fixed_dispersion(result)
    return _with_dispersion(CONTINUOUS[family](response, means, dispersion), response, "density", family, dispersion)


def _with_dispersion(value: Floats, response: Response, measure: str, family: str, fixed: float | None) -> GlmScore:
    name = "error variance" if family == "Gaussian" else "dispersion"
    if fixed is not None:
        note = Note("taken_as_known", f"The {name} is taken as known, at scale={fixed:.6g}, and is not counted.")
        return GlmScore(value, response, measure, {}, [note], "its likelihood ignores the fixed scale")
    reason = f"it does not count the {name}, and need not set it to its maximum-likelihood value"
    return GlmScore(value, response, measure, {name: 1}, [], reason)


def _fixed_dispersion(result: Any) -> float | None:
    """The number given as `fit(scale=...)`, if any."""
    if results.is_selected(result):
        return None
    result = getattr(result, "results_constrained", result)
    scale = float(result.scale)
    if result.model.scaletype == scale:
        return scale
    # The model remembers only its latest fit, so also ask whether the scale is one of the two estimates.
    with np.errstate(all="ignore"):
        estimates = np.array([result.pearson_chi2, result.deviance]) / result.df_resid
    is_estimate = np.isclose(scale, estimates, rtol=1e-3, atol=0).any() or not 1e-24 < scale < math.inf
    return None if is_estimate else scale


def _tweedie(result: Any, family: str, response: Response, means: Floats) -> GlmScore:
    tweedie = result.model.family
    if tweedie.eql or not 1 < tweedie.var_power < 2:
        raise BicpickError(
            "This Tweedie fit has only a quasi-likelihood. Refit with eql=False and a var_power between 1 and 2, "
            "or with the Poisson, Gamma or InverseGaussian family."
        )

    def at(dispersion: float) -> Floats:
        return tweedie.loglike_obs(response.values, means, response.weights, dispersion)

    fixed = _fixed_dispersion(result)
    pearson = response.total(response.weights * (response.values - means) ** 2 / means**tweedie.var_power)
    value = likelihoods.over_dispersion(response, at, pearson / response.n_obs) if fixed is None else at(fixed)
    measure = "density with a probability mass at zero" if (response.values == 0).any() else "density"
    scored = _with_dispersion(value, response, measure, family, fixed)
    return scored._replace(notes=[*scored.notes, _taken_as_known("var_power", tweedie.var_power)])


def _taken_as_known(name: str, value: float) -> Note:
    message = f"{name}={value:.6g} is taken as known. If it came from these data, count it with extra_params=1."
    return Note("taken_as_known", message)


def _refuse_quasi(result: Any, family: str, name: str) -> None:
    if not results.is_penalised(result) and result.scale != 1:
        raise BicpickError(
            f"A quasi-{name} fit (scale={result.scale:.4g}) has no likelihood. Refit without scale=, or model the "
            f"extra variance with {EXTRA_VARIANCE[family]}."
        )


def _poisson(result: Any, family: str, response: Response, means: Floats) -> GlmScore:
    _refuse_quasi(result, family, "Poisson")
    counts, means = likelihoods.rates_as_counts(response, means)
    reason = "" if counts is response else "it scores the rates, not the counts"
    return GlmScore(likelihoods.poisson(counts, means), counts, "mass", {}, [], reason)


def _negative_binomial(result: Any, family: str, response: Response, means: Floats) -> GlmScore:
    _refuse_quasi(result, family, "negative-binomial")
    likelihoods.require_counts(response.values, "negative binomial")
    alpha = result.model.family.alpha
    value = response.weights * likelihoods.negative_binomial(response.values, means, np.full_like(means, 1 / alpha))
    return GlmScore(value, response, "mass", {}, [_taken_as_known("alpha", alpha)])


def _binomial(result: Any, family: str, response: Response, chances: Floats) -> GlmScore:
    _refuse_quasi(result, family, "binomial")
    shares, reason = response.values, ""
    trials = np.asarray(result.model.n_trials, dtype=np.float64)[response.kept]
    if not is_whole(shares * trials):  # Proportions: their weights are the numbers of trials.
        ones, reason = np.ones_like(trials), "it leaves out the binomial coefficients of the proportions"
        if response.is_weighted:
            trials, response = response.weights, replace(response, weights=ones)
        else:
            trials, response = response.frequencies, replace(response, frequencies=ones)
            reason += ", and takes each trial for a row"
    successes = shares * trials
    # Proportions are often stored to a few decimals.
    if not is_whole(trials) or (np.abs(successes - np.round(successes)) > np.minimum(1e-4 * trials, 0.1)).any():
        raise BicpickError(
            "A binomial fit to fractions has no likelihood. Refit with two columns of successes and failures, or "
            "with BetaModel if the fractions are not counts."
        )
    response = replace(response, values=np.round(successes))
    certainty = np.where(shares == 1, chances, np.where(shares == 0, 1 - chances, 0))
    notes = separation_notes(results.free_design(result, response), certainty)
    return GlmScore(likelihoods.binomial(response, chances, np.round(trials)), response, "mass", {}, notes, reason)


FAMILIES = {
    **dict.fromkeys(CONTINUOUS, _continuous),
    "Tweedie": _tweedie,
    "Poisson": _poisson,
    "NegativeBinomial": _negative_binomial,
    "Binomial": _binomial,
}
