"""statsmodels' linear mixed model. Its own likelihood inverts the random effects' covariance, which may be singular."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from bicpick.adapters.ascent import over_parameters
from bicpick.adapters.claims import Claim
from bicpick.adapters.design import basis
from bicpick.adapters.likelihoods import Floats, normal_at_best_variance
from bicpick.adapters.statsmodels_results import as_claim, design_of, mean_counts, response_of
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note


class MarginalLikelihood:
    """In terms of a root of the random effects' covariance, relative to the error's (Bates and others 2015)."""

    def __init__(self, model: Any, residuals: Floats) -> None:
        columns = np.column_stack([basis(design_of(model)), residuals])
        self.n_obs, self.n_effects, self.products = len(residuals), model.k_re, columns.T @ columns
        # Groups whose variance components have as many columns are solved together.
        alike = defaultdict(list)
        for position, label in enumerate(model.group_labels):
            effects, squares = model._aex_r[position], model._aex_r2[position]
            widths = tuple(matrices[position].shape[1] for matrices in model.exog_vc.mats)
            squares = squares.toarray() if sparse.issparse(squares) else squares
            alike[widths].append((squares, effects.T @ columns[model.row_indices[label]]))
        self.groups = {widths: [np.array(part) for part in zip(*pairs, strict=True)] for widths, pairs in alike.items()}

    def __call__(self, root: Floats, deviations: Floats, *, refit_slopes: bool = True) -> float:
        products, log_determinant, k = self.products.copy(), 0.0, self.n_effects
        for widths, (squares, crossed) in self.groups.items():
            factor = np.diag(np.concatenate([np.zeros(k), np.repeat(deviations, widths)]))
            factor[:k, :k] = root
            inner, scaled = np.eye(len(factor)) + factor.T @ squares @ factor, factor.T @ crossed
            products -= np.tensordot(scaled, np.linalg.solve(inner, scaled), ([0, 1], [0, 1]))
            log_determinant += np.linalg.slogdet(inner)[1].sum()
        explained = products[-1, :-1] @ np.linalg.solve(products[:-1, :-1], products[-1, :-1]) if refit_slopes else 0
        least = self.products[-1, -1] * 1e16  # The differences above keep some twelve digits.
        return normal_at_best_variance(products[-1, -1] - explained, self.n_obs, least) - log_determinant / 2


def mixed(result: Any) -> Claim:
    model = result.model
    if not hasattr(result, "reml") or result.cov_pen is not None or model.fe_pen is not None:
        raise BicpickError("A penalised mixed model has no maximum likelihood. Refit with fit(reml=False) alone.")
    if result.reml:
        raise BicpickError(
            "The mixed model was fitted by REML, statsmodels' default. That is a likelihood of residuals, which "
            "change with the fixed effects. Refit with fit(reml=False)."
        )
    response, given, k = response_of(model, model.endog), result.params_object, model.k_re
    likelihood = MarginalLikelihood(model, response.values - design_of(model) @ np.asarray(given.fe_params))
    values, vectors = np.linalg.eigh(given.cov_re)
    fitted = likelihood(vectors * np.sqrt(values.clip(0)), np.sqrt(given.vcomp), refit_slopes=False)

    # statsmodels estimates every fixed effect, whatever `free` says of them.
    free = result.freepat
    in_root = np.tri(k, dtype=bool) & (True if free is None else np.asarray(free.cov_re) != 0)
    in_components = np.ones(model.k_vc, dtype=bool) & (True if free is None else np.asarray(free.vcomp) != 0)
    # A root has no slope at zero, so the climb starts a little inside.
    sizes = np.mean(np.square(model.exog_re), axis=0) if k else np.empty(0)
    inside = np.where(np.diag(in_root), 1e-4, 1e-14) / np.where(sizes, sizes, 1) + 1e-12 * np.diag(given.cov_re)
    root = np.linalg.cholesky((vectors * values.clip(0)) @ vectors.T + np.diag(inside))
    deviations = np.sqrt(given.vcomp + 1e-4 * in_components)

    def log_likelihood(point: Floats) -> float:
        root[in_root], deviations[in_components] = np.split(point, [in_root.sum()])
        return likelihood(root, deviations)

    start = np.concatenate([root[in_root], deviations[in_components]])
    ascent = over_parameters(log_likelihood, start)
    if math.isfinite(at_start := log_likelihood(start)):
        ascent = ascent._replace(gain=ascent.gain + at_start - fitted)
    counts = {**mean_counts(result, response), "random-effect covariances": len(start), "error variance": 1}
    note = Note("convention", f"n is the number of rows, as in lme4, not of groups ({model.n_groups:,}).")
    reason = "its likelihood fails where a variance is near 0"
    claim = as_claim(result, fitted, counts, response.observations("density"), [note], ascent, reason)
    return replace(claim, refit="To get the estimates, refit with fit(reml=False, method='powell').")
