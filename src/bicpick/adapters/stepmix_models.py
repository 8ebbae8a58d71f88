"""StepMix's latent classes and profiles, with any covariates and distal outcomes.

Its `bic` counts every code up to an item's largest, used or not, and takes no weights.
"""

import copy
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from bicpick.adapters.ascent import by_em
from bicpick.adapters.claims import Claim, LibraryBic
from bicpick.adapters.design import rank, with_intercept
from bicpick.adapters.fits import itemised_fit, rows_without_weight
from bicpick.adapters.gaussians import covariance_count, least_variance, variance_floor
from bicpick.adapters.likelihoods import Floats, Response, is_whole
from bicpick.adapters.training import Training, other_data
from bicpick.core.errors import BicpickError
from bicpick.core.fit import OK
from bicpick.core.notes import Note, counted

CATEGORIES = "likelihood of categories, heaps or gaps"  # As select_clusters has it.
MOST_REPEATED_ROWS = 1_000_000
WEIGHTS_HINT = "if it had a sample_weight, pass that as frequencies="


def latent_classes(model: Any, training: Training) -> Claim:
    """X has the indicators. Any structural variables are in y, or in X by name."""
    if training.X is None:
        raise BicpickError("A StepMix does not keep its training data; pass them as X (and y).")
    X, Y = _columns(training.X, model.x_names_, model.measurement_in_, "X"), None
    blocks = list(_blocks(model._mm, X))
    if hasattr(model, "_sm"):
        Y = _columns(
            training.X if training.y is None else training.y,
            model.y_names_,
            model.structural_in_,
            "y",
            must_name=training.y is None,
        )
        if len(Y) != len(X):
            raise BicpickError(f"y has {counted(len(Y), 'row')} and X has {len(X):,}; pass the training data.")
        blocks += _blocks(model._sm, Y)
    outcomes = [(part, values) for part, values in blocks if type(part).__name__ != "Covariate"]
    values = np.column_stack([_as_observed(part, values) for part, values in outcomes])
    # A row with no answers is no observation.
    response = Response.of(values, ~np.isnan(values).all(axis=1), training.frequencies)

    rows = _row_log_likelihoods(model, X, Y)[response.kept]
    if np.isnan(rows).any() and any(np.isnan(values).any() for _, values in blocks):
        raise other_data("they have missing values, which only its '_nan' models allow")
    log_likelihood, n_given = (
        response.total(rows),
        len(X) if training.frequencies is None else np.sum(training.frequencies),
    )
    if (Y is None or model.n_steps == 1) and log_likelihood / n_given < model.lower_bound_ - 0.01:
        raise other_data(f"their likelihood is below the one at which its EM ended ({WEIGHTS_HINT})")

    counts, status, notes = _counts(model, [(part, values[response.kept]) for part, values in blocks])
    notes += rows_without_weight(len(X), len(rows))
    measure = _measure(outcomes)
    if measure == CATEGORIES and len(outcomes) == len(blocks):
        notes += _identification_notes(response.values, sum(counts.values()))
    fit = replace(itemised_fit(rows, counts, response.observations(measure), notes), status=status)

    # Its steps for covariates and tied covariances ignore weights, so rows are repeated where there is room.
    trial, kept, weights = copy.deepcopy(model), np.arange(len(X))[response.kept], response.frequencies
    if response.n_obs <= MOST_REPEATED_ROWS:
        kept, weights = np.repeat(kept, weights.astype(int)), np.ones(response.n_obs)
    first, second = X[kept], None if Y is None else Y[kept]

    def step() -> float:
        trial._m_step(first, np.exp(trial._e_step(first, second)[1]), second, weights)
        return float(weights @ _row_log_likelihoods(trial, first, second))

    refit = f"Pass the training data ({WEIGHTS_HINT}), or refit with n_steps=1 and a larger max_iter."
    reason = "it counts codes that never occur, and rows whatever their weight"
    library = LibraryBic("StepMix's own bic()", lambda: copy.deepcopy(model).bic(X, Y), [reason])
    return Claim(fit, by_em(log_likelihood, step), refit, model.converged_, library=library)


def _columns(data: Any, names: Any, n_columns: int, what: str, must_name: bool = False) -> Floats:
    present = {str(name): name for name in getattr(data, "columns", ())}
    if names is not None and all(str(name) in present for name in names):
        data = data[[present[str(name)] for name in names]]
    elif must_name:
        raise BicpickError("This StepMix has a structural model; pass its covariates or outcomes as y.")
    try:
        values = np.asarray(data, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise BicpickError(f"{what} must hold only numbers ({error}); pass the data as the model saw them.") from error
    values = values[:, None] if values.ndim == 1 else values
    if values.shape[1:] != (n_columns,) or not values.size or np.isinf(values).any():
        raise other_data(
            f"it saw {counted(n_columns, 'column')} of finite numbers, and {what} has shape {values.shape}"
        )
    return values


def _blocks(part: Any, values: Floats) -> Iterator[tuple[Any, Floats]]:
    """Each model of one kind of column, with its columns."""
    if type(part).__name__ == "Nested":
        pieces = np.split(values, np.cumsum(part.columns_per_model), axis=1)
        yield from zip(part.models.values(), pieces, strict=False)
    else:
        yield part, values


def _as_observed(part: Any, values: Floats) -> Floats:
    """Refuses values over which the part's probabilities do not sum to one. Codes become 0, 1, 2 and so on."""
    kind, seen = type(part).__name__, values[~np.isnan(values)]
    if not type(part).__module__.startswith("stepmix."):
        raise BicpickError(f"bicpick does not know the emission model {kind}; build a bicpick.Fit from its likelihood.")
    if kind.startswith("Gaussian"):
        return values
    if not getattr(part, "integer_codes", False):
        if not np.isin(seen, (0, 1)).all():
            raise BicpickError(
                "A binary model, StepMix's default, has probabilities only for 0 and 1, and these columns have other "
                "values. Refit with measurement='categorical' or 'continuous'."
            )
        return values
    if not is_whole(seen) or (seen < 0).any():
        raise BicpickError("A categorical model needs whole-number codes from 0 up; recode the columns and refit.")
    if (seen >= part.parameters["max_n_outcomes"]).any():
        raise other_data(f"they have the code {seen.max():g}, which it does not know")
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in values.T])
    return np.where(np.isnan(values), math.nan, codes)


def _measure(outcomes: list[tuple[Any, Floats]]) -> str:
    """Fits compare only if the same columns have a density, and the others a probability."""
    is_measured = [type(part).__name__.startswith("Gaussian") for part, values in outcomes for _ in values.T]
    if all(is_measured):
        return "density"
    places = ", ".join(map(str, np.flatnonzero(is_measured) + 1))
    return f"likelihood of categories, with a density in columns {places}" if places else CATEGORIES


def _row_log_likelihoods(model: Any, X: Floats, Y: Floats | None) -> Floats:
    joint = model._mm.log_likelihood(X) + (0 if Y is None else model._sm.log_likelihood(Y))
    # With covariates, the structural model holds the classes' probabilities.
    return special.logsumexp(
        joint if Y is not None and model._conditional_likelihood else joint + np.log(model.weights_), 1
    )


def _n_levels(values: Floats) -> list[int]:
    return [max(len(np.unique(column[~np.isnan(column)])), 1) for column in values.T]


def _counts(model: Any, blocks: list[tuple[Any, Floats]]) -> tuple[dict[str, float], str, list[Note]]:
    """The parameters, with the status and notes that the variances call for."""
    n_classes, status, notes = model.n_components, OK, []
    counts = Counter({"weights": n_classes - 1})
    for part, values in blocks:
        kind, n_columns = type(part).__name__.removesuffix("Nan"), values.shape[1]
        if kind == "Covariate":
            counts["weights"] = 0
            counts["class membership"] += (n_classes - 1) * rank(with_intercept(values, part.intercept))
        elif kind == "Multinoulli" and not part.integer_codes:
            counts["probabilities"] += n_classes * (int((values == 1).any(axis=0).sum()) - part.get_n_features())
        elif kind in ("Bernoulli", "Multinoulli"):
            counts["probabilities"] += n_classes * (sum(_n_levels(values)) - n_columns)
        else:
            shape = kind.removeprefix("Gaussian").lower()
            counts["means"] += n_classes * n_columns
            counts["covariances"] += covariance_count(shape, n_classes, n_columns)
            if shape != "unit" and status == OK:
                floor = getattr(part, "reg_covar", 1e-12 * np.nanvar(values, axis=0).min())
                status, found = variance_floor(
                    least_variance(part.get_parameters()["covariances"], shape), floor, values
                )
                notes += found
    return dict(counts), status, notes


def _identification_notes(values: Floats, n_params: float) -> list[Note]:
    if n_params <= (n_free := math.prod(_n_levels(values)) - 1):
        return []
    message = f"The items' table has {counted(n_free, 'free cell')} for {n_params:g} parameters; use fewer classes."
    return [Note("not_identified", message, doubt=True)]
