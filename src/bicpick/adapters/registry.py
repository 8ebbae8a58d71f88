"""Which adapter scores which class."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bicpick.adapters import (
    cox,
    hmmlearn_models,
    lifelines_models,
    scipy_distributions,
    sklearn_supervised,
    sklearn_unsupervised,
    statsmodels_discrete,
    statsmodels_glm,
    statsmodels_linear,
    statsmodels_mixed,
    statsmodels_series,
    stepmix_models,
)
from bicpick.adapters.claims import Claim, verified
from bicpick.adapters.training import Training
from bicpick.core.comparison import Comparison
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, quoted
from bicpick.core.origins import fit_of

Adapter = Callable[[Any, Any, Any], Fit]

_COUNTS = ("Poisson", "NegativeBinomialP", "GeneralizedPoisson")
# Exact classes only: a subclass may maximise something else, as GEE does under GLM.
STATSMODELS: dict[str, Callable[[Any], Claim]] = {
    **dict.fromkeys(("OLS", "WLS"), statsmodels_linear.weighted_least_squares),
    "GLS": statsmodels_linear.generalised_least_squares,
    "GLSAR": statsmodels_linear.autoregressive_errors,
    "QuantReg": statsmodels_linear.quantile_regression,
    "MixedLM": statsmodels_mixed.mixed,
    "PHReg": cox.from_statsmodels,
    "GLM": statsmodels_glm.generalised_linear,
    **dict.fromkeys(("Logit", "Probit"), statsmodels_discrete.binary),
    "MNLogit": statsmodels_discrete.multinomial,
    "OrderedModel": statsmodels_discrete.ordered,
    "BetaModel": statsmodels_discrete.beta,
    **dict.fromkeys((*_COUNTS, "NegativeBinomial"), statsmodels_discrete.counts),
    **{f"ZeroInflated{name}": statsmodels_discrete.counts for name in _COUNTS},
    **dict.fromkeys(("ARIMA", "SARIMAX"), statsmodels_series.arima),
    "AutoReg": statsmodels_series.autoregression,
    "ETSModel": statsmodels_series.ets,
    **dict.fromkeys(("ExponentialSmoothing", "Holt", "SimpleExpSmoothing"), statsmodels_series.holt_winters),
}
SUPERVISED: dict[str, Callable[[Any, Training], Claim]] = {
    "LinearRegression": sklearn_supervised.linear,
    **dict.fromkeys(("Ridge", "RidgeCV", "ElasticNet", "ElasticNetCV"), sklearn_supervised.shrunken),
    **dict.fromkeys(("Lasso", "LassoCV", "LassoLars", "LassoLarsCV", "LassoLarsIC"), sklearn_supervised.shrunken),
    **dict.fromkeys(("LogisticRegression", "LogisticRegressionCV"), sklearn_supervised.logistic),
    "PoissonRegressor": sklearn_supervised.poisson,
    "GammaRegressor": sklearn_supervised.gamma,
}
UNSUPERVISED: dict[str, Callable[[Any, Training], Claim]] = {
    "GaussianMixture": sklearn_unsupervised.gaussian_mixture,
    **dict.fromkeys(("KMeans", "MiniBatchKMeans"), sklearn_unsupervised.kmeans),
    "PCA": sklearn_unsupervised.principal_components,
    "FactorAnalysis": sklearn_unsupervised.factor_analysis,
}
OTHER_LIBRARIES: dict[str, dict[str, Callable[[Any, Training], Claim]]] = {
    "lifelines": {
        "CoxPHFitter": lifelines_models.proportional_hazards,
        **dict.fromkeys(lifelines_models.UNIVARIATE, lifelines_models.univariate),
        **dict.fromkeys(lifelines_models.REGRESSIONS, lifelines_models.regression),
    },
    "hmmlearn": dict.fromkeys(hmmlearn_models.MEASURES, hmmlearn_models.hidden_markov),
    "stepmix": {"StepMix": stepmix_models.latent_classes},
}
NO_LIKELIHOOD = {
    **dict.fromkeys(
        ("KaplanMeierFitter", "NelsonAalenFitter", "BreslowFlemingHarringtonFitter", "AalenAdditiveFitter"),
        "A nonparametric survival curve has no fixed number of parameters. Refit with a family, such as WeibullFitter.",
    ),
    **dict.fromkeys(
        ("VariationalGaussianHMM", "VariationalCategoricalHMM"),
        "A variational fit maximises no likelihood. Refit with GaussianHMM or CategoricalHMM.",
    ),
    "RLM": "Robust regression maximises no likelihood. Refit with OLS, or with QuantReg for a robust fit that has one.",
    **dict.fromkeys(
        ("GEE", "NominalGEE", "OrdinalGEE"),
        "GEE solves estimating equations and has no likelihood. Refit as a GLM, or with MixedLM and fit(reml=False).",
    ),
}

_registered: dict[type, Adapter] = {}


def register_adapter(model_class: type, adapter: Adapter) -> None:
    """Teach `score` and `compare` a class and its subclasses, ahead of any built-in adapter.

    Parameters
    ----------
    model_class : The class of the fitted models.
    adapter : A function `(model, X, y)` that returns a `Fit`. Give that fit `observations=Observations(values)`,
        and `compare` can check that it describes the same data as the others.

    Examples
    --------
    >>> import bicpick
    >>> class FairCoin: ...
    >>> register_adapter(FairCoin, lambda model, X, y: Fit(-0.693 * len(y), 0, len(y)))
    >>> bicpick.score(FairCoin(), y=[0, 1, 1, 0]).bic
    5.544
    """
    if not isinstance(model_class, type) or not callable(adapter):
        raise BicpickError("register_adapter takes a class, and a function (model, X, y) that returns a bicpick.Fit.")
    _registered[model_class] = adapter


def adapt(model: Any, training: Training) -> Fit:
    """The fit of any model that bicpick knows."""
    if adapter := next((_registered[kind] for kind in type(model).__mro__ if kind in _registered), None):
        _refuse_weights(model, training)
        fit = adapter(model, training.X, training.y)
        if not isinstance(fit, Fit):
            raise BicpickError(f"The adapter for {type(model).__name__} must return a bicpick.Fit, not {fit!r}.")
        return _of_model(fit, model, type(model).__name__)
    if (own := _own_fit(model)) is not None:
        _refuse_weights(model, training)
        return own
    library, kind = _library(model), type(model).__name__
    if library == "sklearn":
        return _of_model(_from_sklearn(model, training), model, kind)
    if library == "scipy" and kind in ("rv_continuous_frozen", "rv_discrete_frozen"):
        return _of_model(verified(scipy_distributions.frozen(model, training)), model, model.dist.name)
    if library in OTHER_LIBRARIES:
        return _of_model(_from_other_library(model, training), model, kind)
    _refuse_weights(model, training)
    if library == "scipy" and kind == "FitResult":
        return _of_model(verified(scipy_distributions.fit_result(model)), model, model._dist.name)
    if library == "statsmodels":
        return _from_statsmodels(model)
    raise _unknown(model)


def _library(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def _of_model(fit: Fit, model: Any, name: str) -> Fit:
    return replace(fit, name=fit.name or name, model=model if fit.model is None else fit.model)


def _refuse_weights(model: Any, training: Training) -> None:
    if training.is_weighted:
        raise BicpickError(
            f"weights= and frequencies= do not apply to a {type(model).__name__}. They stand for the sample_weight "
            "of a supervised scikit-learn model, and frequencies= for that of a StepMix; leave them out."
        )


def _unknown(model: Any) -> BicpickError:
    if _library(model) == "bicpick":
        return BicpickError(f"This {type(model).__name__} has no likelihood of its own; pass the Fit that holds it.")
    hint = ""
    if hasattr(model, "best_estimator_"):
        hint = "Pass its best_estimator_. "
    elif type(model) is tuple:
        hint = "If these are a SciPy distribution's estimates, pass it frozen, as gamma(*estimates). "
    return BicpickError(
        f"bicpick does not know the likelihood of a {type(model).__name__} (from {_library(model)}), and will not "
        f"guess. {hint}If it has one, give bicpick.Fit(log_likelihood, n_params, n_obs) or use "
        "bicpick.register_adapter."
    )


def _own_fit(model: Any) -> Fit | None:
    if isinstance(model, Comparison):
        message = f"This stands for its best model by {model.ranked_by.label}: {model.best.name}."
        return replace(model.best, notes=(*model.best.notes, Note("best_of_search", message)))
    return model if isinstance(model, Fit) else fit_of(model)


def _from_statsmodels(result: Any) -> Fit:
    if hasattr(result, "fit") and hasattr(result, "endog"):
        raise BicpickError(f"This {type(result).__name__} is not fitted; pass the result of its fit().")
    model = getattr(result, "model", result)
    kind = type(model).__name__
    if kind in NO_LIKELIHOOD:
        raise BicpickError(NO_LIKELIHOOD[kind])
    is_namesake = type(model).__module__.endswith("statespace.exponential_smoothing")
    if kind not in STATSMODELS or _library(model) != "statsmodels" or is_namesake:
        raise _unknown(model)
    if model.endog is None:
        raise BicpickError("The result has lost its data to remove_data(); refit it and score it before that.")
    return _of_model(verified(STATSMODELS[kind](result)), result, kind)


def _from_other_library(model: Any, training: Training) -> Fit:
    kind = type(model).__name__
    if kind in NO_LIKELIHOOD:
        raise BicpickError(NO_LIKELIHOOD[kind])
    if (adapter := OTHER_LIBRARIES[_library(model)].get(kind)) is None:
        raise _unknown(model)
    if not any(name in vars(model) for name in ("log_likelihood_", "_model", "transmat_", "lower_bound_")):
        raise BicpickError(f"This {kind} is not fitted; call its fit() first.")
    _refuse_weights(model, replace(training, frequencies=None) if kind == "StepMix" else training)
    return verified(adapter(model, training))


def _from_sklearn(model: Any, training: Training) -> Fit:
    kind = type(model).__name__
    if kind == "Pipeline":
        return _from_pipeline(model, training)
    if kind not in SUPERVISED and kind not in UNSUPERVISED:
        raise _unknown(model)
    if not hasattr(model, "n_features_in_"):
        raise BicpickError(f"This {kind} is not fitted; call its fit() first.")
    if kind in SUPERVISED:
        return verified(SUPERVISED[kind](model, training))
    _refuse_weights(model, training)
    return verified(UNSUPERVISED[kind](model, training))


def _from_pipeline(pipeline: Any, training: Training) -> Fit:
    """Steps that see only X merely make predictors, and cost no parameters."""
    last, steps = pipeline[-1], pipeline[:-1]
    is_own_clusterer = hasattr(last, "comparison_") and hasattr(last, "labels_")
    if (is_own_clusterer or (_library(last) == "sklearn" and type(last).__name__ in UNSUPERVISED)) and len(steps):
        raise BicpickError(
            f"The Pipeline's {type(last).__name__} models the transformed columns, not your data. Score that step "
            "alone: bicpick.score(pipeline[-1], pipeline[:-1].transform(X))."
        )
    if not pipeline.__sklearn_is_fitted__():
        raise BicpickError("This Pipeline is not fitted; call its fit() first.")
    features, notes = training.features(pipeline), _selection_notes(steps)
    for _, step in steps.steps:
        if step is not None and step != "passthrough":
            features = step.transform(features)
    fit = adapt(last, replace(training, X=features))
    # Transformed columns no longer say which rows they came from.
    observations = fit.observations and replace(fit.observations, predictors={})
    return replace(fit, model=pipeline, notes=(*fit.notes, *notes), observations=observations)


def _selection_notes(steps: Any) -> list[Note]:
    parts = [part for part in steps.get_params(deep=True).values() if hasattr(part, "transform")]
    supervised = [part for part in parts if _uses_response(part)]
    if encoders := [type(part).__name__ for part in supervised if not hasattr(part, "get_support")]:
        raise BicpickError(
            f"The Pipeline's {quoted(encoders)} learns from y, with parameters that cannot be counted. Refit with "
            "steps that see only X, such as OneHotEncoder."
        )
    message = (
        f"{quoted(type(part).__name__ for part in supervised)} chose the columns by looking at y. That search is "
        "not counted, so the BIC flatters the model."
    )
    return [Note("selected", message, doubt=True)] if supervised else []


def _uses_response(step: Any) -> bool:
    is_scoring_selector = hasattr(step, "get_support") and (hasattr(step, "estimator") or hasattr(step, "score_func"))
    try:
        return is_scoring_selector or step.__sklearn_tags__().target_tags.required
    except AttributeError:  # Only a BaseEstimator has tags, though a bare TransformerMixin has the method.
        return False
