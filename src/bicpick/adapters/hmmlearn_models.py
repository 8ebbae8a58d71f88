"""hmmlearn's hidden Markov models.

Its `bic` counts parameters that were held fixed, symbols that never occur, and only one state's mixing weights.
"""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np

from bicpick.adapters.ascent import by_em
from bicpick.adapters.claims import Claim, LibraryBic
from bicpick.adapters.fits import itemised_fit
from bicpick.adapters.gaussians import COLLAPSED, covariance_count, least_variance
from bicpick.adapters.likelihoods import Floats, is_whole, require_counts
from bicpick.adapters.training import Training, finite_numbers, other_data
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted
from bicpick.core.observations import Observations

MEASURES = {
    **dict.fromkeys(("GaussianHMM", "GMMHMM"), "density"),
    **dict.fromkeys(("CategoricalHMM", "MultinomialHMM", "PoissonHMM"), "mass"),
}
# The settings under which its EM maximises the likelihood itself.
FLAT_PRIORS = {
    **dict.fromkeys(("startprob_prior", "transmat_prior", "emissionprob_prior", "weights_prior"), 1.0),
    **dict.fromkeys(("means_weight", "lambdas_prior", "lambdas_weight"), 0.0),
}
LENGTHS_HINT = "if it was fitted to several sequences, pass their lengths as lengths="


def hidden_markov(model: Any, training: Training) -> Claim:
    kind = type(model).__name__
    data = _sequences(model, training)
    lengths = _lengths(training.lengths, len(data))
    try:
        log_likelihood = model.score(data, lengths)
    except (ValueError, IndexError) as error:
        raise BicpickError(
            f"hmmlearn cannot score X ({error}). Pass the training data, or refit with fewer states."
        ) from error
    _require_same_likelihood(model, log_likelihood)

    # Means and covariances that EM did not update still came from the data, unless the user set them.
    estimated = set(model.params) | (set(model.init_params) & set("mc"))
    counts, notes = _counts(model, data, estimated)
    observations = Observations(data.astype(np.float64), MEASURES[kind], are_labels=kind == "CategoricalHMM")
    fit = itemised_fit(log_likelihood, counts, observations, notes)

    trial = _without_priors(model, estimated)

    def step() -> float:
        trial._do_mstep(trial._do_estep(data, lengths)[0])
        return trial.score(data, lengths)

    ascent = by_em(log_likelihood, step)
    if MEASURES[kind] == "density" and _has_collapsed(trial, data):
        message = (
            "Without its prior, a state's variance falls to 0. Standardise the columns, or refit with fewer states."
        )
        fit = replace(fit, status=COLLAPSED, notes=(*notes, Note("collapsed", message)))
    refit = "Refit with n_iter=1000, tol=1e-6 and no priors" + (
        ", as covars_prior=0." if kind == "GaussianHMM" else "."
    )
    reason = "it counts fixed parameters and unused symbols, and the mixing weights of only one state"
    return Claim(
        fit, ascent, refit, library=LibraryBic("hmmlearn's own bic()", lambda: model.bic(data, lengths), [reason])
    )


def _require_same_likelihood(model: Any, log_likelihood: float) -> None:
    """Its history ends one step before its parameters. A prior can make a step lose, but hardly more than the last."""
    if len(history := model.monitor_.history) < 2:
        return
    last, since = history[-1] - history[-2], log_likelihood - history[-1]
    most = 1 + 10 * abs(last) if last < model.tol else math.inf
    if not min(last, 0) - 0.05 - 1e-6 * abs(log_likelihood) < since < most:
        raise other_data(f"their likelihood is not the one at which its EM ended ({LENGTHS_HINT})")


def _sequences(model: Any, training: Training) -> Any:
    kind, data = type(model).__name__, finite_numbers(training.features(model), "X")
    n_columns = 1 if kind == "CategoricalHMM" else int(vars(model).get("n_features", data.shape[-1]))
    data = data[:, None] if data.ndim == 1 else data
    if data.shape[1:] != (n_columns,):
        raise other_data(f"it models {counted(n_columns, 'column')}, and X has shape {data.shape}")
    if MEASURES[kind] == "density":
        return data
    require_counts(data, kind)
    return np.round(data).astype(np.int64)


def _lengths(given: Any, n_rows: int) -> Any:
    lengths = np.array([n_rows]) if given is None else finite_numbers(given, "lengths")
    if lengths.ndim != 1 or not is_whole(lengths) or lengths.min() < 1 or lengths.sum() != n_rows:
        raise BicpickError(f"lengths must be positive whole numbers that add up to the {n_rows:,} rows of X.")
    return np.round(lengths).astype(np.int64)


def _counts(model: Any, data: Any, estimated: set[str]) -> tuple[dict[str, float], list[Note]]:
    n_states, n_mix, n_columns = model.n_components, getattr(model, "n_mix", 1), data.shape[1]
    tables = {"s": ("initial probabilities", model.startprob_), "t": ("transitions", model.transmat_)}
    others = {}
    if hasattr(model, "emissionprob_"):
        seen = np.unique(data) if type(model).__name__ == "CategoricalHMM" else np.flatnonzero(data.any(axis=0))
        tables["e"] = "emissions", np.asarray(model.emissionprob_)[:, seen]
    elif hasattr(model, "lambdas_"):
        others["l"] = "rates", n_states * n_columns
    else:
        others["m"] = "means", n_states * n_mix * n_columns
        others["w"] = "mixing weights", n_states * (n_mix - 1)
        if type(model).__name__ == "GMMHMM":
            others["c"] = "covariances", n_states * covariance_count(model.covariance_type, n_mix, n_columns)
        else:
            others["c"] = "covariances", covariance_count(model.covariance_type, n_states, n_columns)
    counts: dict[str, float] = {}
    n_zeros = 0
    for code, (item, table) in tables.items():
        if code in estimated:
            # EM keeps a zero that the user set. From hmmlearn's own start, a zero is an estimate.
            is_free = np.atleast_2d((np.asarray(table) > 0) | (code in model.init_params))
            counts[item] = int(np.maximum(is_free.sum(axis=1) - 1, 0).sum())
            n_zeros += int((~is_free).sum())
    counts |= {item: count for code, (item, count) in others.items() if code in estimated}
    notes = [Note("convention", "n is the number of time steps, over all sequences.")]
    if n_zeros:
        message = (
            f"{counted(n_zeros, 'probability', 'probabilities')} of 0, in tables that you started, did not count as "
            "estimated. Add any that EM drove to 0 with extra_params=."
        )
        notes.append(Note("taken_as_known", message, doubt=True))
    return counts, notes


def _without_priors(model: Any, estimated: set[str]) -> Any:
    trial = copy.deepcopy(model)
    trial.params = "".join(sorted(estimated))
    vars(trial).update({name: value for name, value in FLAT_PRIORS.items() if hasattr(model, name)})
    if type(model).__name__ == "GaussianHMM":
        trial.covars_prior, trial.covars_weight = 0.0, 0
    elif type(model).__name__ == "GMMHMM":
        trial.covars_prior = trial.covars_weight = None  # Its defaults are flat.
    trial._check()
    return trial


def _has_collapsed(model: Any, data: Floats) -> bool:
    """Without the prior that held it up."""
    covariances = np.nan_to_num(model._covars_ if type(model).__name__ == "GaussianHMM" else model.covars_)
    return least_variance(covariances, model.covariance_type) <= 1e-10 * data.var(axis=0).min()
