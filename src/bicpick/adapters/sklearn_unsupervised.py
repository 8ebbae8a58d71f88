"""scikit-learn's mixtures, k-means and factor models."""

import copy
import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize, special
from scipy.spatial.distance import cdist

from bicpick.adapters.ascent import Ascent, by_em
from bicpick.adapters.claims import Claim, LibraryBic
from bicpick.adapters.fits import itemised_fit
from bicpick.adapters.gaussians import covariance_count, least_variance, variance_floor
from bicpick.adapters.likelihoods import Floats, normal_at_best_variance
from bicpick.adapters.training import Training, other_data
from bicpick.core.fit import Fit
from bicpick.core.notes import Note
from bicpick.core.observations import Observations
from bicpick.runtime.workers import block_slices


def _require_same_mean(fitted_mean: Floats, data: Floats) -> None:
    # A sum down a column in single precision drifts with its length.
    rounding = max(100, len(data) / 10) * np.finfo(fitted_mean.dtype).eps * np.abs(data).max(axis=0)
    if (np.abs(fitted_mean - data.mean(axis=0)) > 1e-4 * data.std(axis=0) + rounding).any():
        raise other_data("X has other column means")


def gaussian_mixture(model: Any, training: Training) -> Claim:
    data = training.matrix(model)
    _require_same_mean(model.weights_.astype(model.means_.dtype) @ model.means_, data)
    (n_obs, n_columns), n_clusters = data.shape, len(model.weights_)
    per_row = model.score_samples(training.features(model))
    log_likelihood = float(per_row.sum(dtype=np.float64))
    # EM had settled at lower_bound_ a row. Means alone do not tell one standardised table from another.
    if model.converged_ and log_likelihood / n_obs < model.lower_bound_ - max(10 * model.tol, 0.01):
        raise other_data("their likelihood is below the one at which its EM ended")
    covariances = covariance_count(model.covariance_type, n_clusters, n_columns)
    counts = {"means": n_clusters * n_columns, "weights": n_clusters - 1, "covariances": covariances}
    status, notes = variance_floor(least_variance(model.covariances_, model.covariance_type), model.reg_covar, data)
    trial = copy.deepcopy(model).set_params(warm_start=True, max_iter=1, verbose=0)

    def step() -> float:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That one step does not converge.
            return float(trial.fit(data).score_samples(data).sum())

    fit = replace(itemised_fit(per_row, counts, Observations(data), notes), status=status)
    return Claim(fit, by_em(log_likelihood, step), "Refit with tol=1e-8 and a larger max_iter.", model.converged_)


def kmeans(model: Any, training: Training) -> Claim:
    """The classification likelihood of round clusters with one variance."""
    data = training.matrix(model)
    # Without labels, a MiniBatchKMeans has only a running estimate of its inertia.
    has_labels = getattr(model, "compute_labels", True) and hasattr(model, "labels_")
    if has_labels and len(data) != len(model.labels_):
        raise other_data(f"it saw {len(model.labels_):,} rows, and X has {len(data):,}")
    sizes, inertia, about_means = _partition(model.cluster_centers_, data)
    rounding = 1e-12 * data.var(axis=0).sum() * len(data)
    if has_labels and not math.isclose(inertia, model.inertia_, rel_tol=1e-3, abs_tol=rounding):
        raise other_data("its inertia_ is not that of X without weights")
    sizes = sizes[sizes > 0]
    memberships = float(sizes @ np.log(sizes / len(data)))
    log_likelihood = memberships + normal_at_best_variance(inertia, data.size, float(np.vdot(data, data)))
    counts = {"means": len(sizes) * data.shape[1], "weights": len(sizes) - 1, "variance": 1}
    note = Note("convention", "k-means is scored as round Gaussian clusters with one variance (the family EII).")
    ascent = Ascent(data.size / 2 * math.log(inertia / about_means) if about_means > 0 else 0.0)
    refit = "Pass the training data, or refit with KMeans and tol=0, which leaves each centre at its cluster's mean."
    return Claim(itemised_fit(log_likelihood, counts, Observations(data, "classification"), [note]), ascent, refit)


def kmeans_as_mixture(fit: Fit, data: Floats) -> Fit:
    """The mixture likelihood of the parameters that `kmeans` scored."""
    sizes, inertia, _ = _partition(fit.model.cluster_centers_, data)
    centres, log_weights = fit.model.cluster_centers_[sizes > 0], np.log(sizes[sizes > 0] / len(data))
    variance = inertia / data.size
    log_likelihood = -data.size / 2 * math.log(2 * math.pi * variance) + sum(
        special.logsumexp(log_weights - squares / (2 * variance), axis=1).sum() for squares in _distances(centres, data)
    )
    return replace(fit, log_likelihood=log_likelihood, observations=Observations(data))


def _distances(centres: Floats, data: Floats) -> Any:
    """Squared, a block of rows at a time."""
    return (cdist(data[rows], centres, "sqeuclidean") for rows in block_slices(len(data), 8192))


def _partition(centres: Floats, data: Floats) -> tuple[Floats, float, float]:
    """The clusters' sizes, and the sums of squares about their centres and about their means."""
    labels = np.concatenate([squares.argmin(axis=1) for squares in _distances(centres, data)])
    sizes, inertia, explained = np.bincount(labels, minlength=len(centres)).astype(float), 0.0, 0.0
    for column, positions in zip(data.T, centres.T, strict=True):
        residuals = column - positions[labels]
        inertia += residuals @ residuals
        explained += np.bincount(labels, residuals, len(centres)) ** 2 @ (1 / np.maximum(sizes, 1))
    return sizes, inertia, inertia - explained


def principal_components(model: Any, training: Training) -> Claim:
    """Probabilistic PCA at its maximum (Tipping and Bishop 1999)."""
    data = training.matrix(model)
    _require_same_mean(model.mean_, data)
    # The randomised solver only approximates its variances.
    precision = 0.25 if getattr(model, "_fit_svd_solver", "randomized") == "randomized" else 1e-2
    along_first = (data @ model.components_[:1].T).var(axis=0, ddof=1)
    # Some solvers subtract the means only after squaring, in the data's own precision.
    rounding = 100 * np.finfo(model.components_.dtype).eps * np.vdot(data, data) / len(data)
    if not np.allclose(along_first, model.explained_variance_[:1], rtol=precision, atol=rounding):
        raise other_data("X has another variance along the first component")
    n_obs, n_columns = data.shape
    # The last component adds nothing: the noise variance already covers one direction.
    n_factors = min(int(model.n_components_), n_columns - 1)
    variances = np.linalg.svd(data - data.mean(axis=0), compute_uv=False) ** 2 / n_obs
    noise = variances[n_factors:].sum() / (n_columns - n_factors)
    log_likelihood = math.inf
    if noise > 1e-26 * variances[0]:
        log_determinant = np.log(variances[:n_factors]).sum() + (n_columns - n_factors) * math.log(noise)
        log_likelihood = -n_obs / 2 * (n_columns * (math.log(2 * math.pi) + 1) + log_determinant)
    counts = {"means": n_columns, "loadings": _free_loadings(n_columns, n_factors), "noise variance": 1}
    fit = itemised_fit(log_likelihood, counts, Observations(data))
    fit = replace(fit, same_as="PCA with every component" if n_factors == n_columns - 1 else None)
    reason = "its score() " + ("is distorted by whiten=True" if model.whiten else "divides the variances by n - 1")
    return _beside_score(fit, model, data, reason)


def _beside_score(fit: Fit, model: Any, data: Floats, reason: str) -> Claim:
    """For a fit that is at its maximum by construction."""

    def from_score() -> float:
        return fit.bic + 2 * (fit.log_likelihood - fit.n_obs * float(model.score(data)))

    return Claim(fit, None, library=LibraryBic("A BIC made from scikit-learn's score()", from_score, [reason]))


def _free_loadings(n_columns: int, n_factors: int) -> int:
    """A rotation of the factors changes nothing."""
    return n_columns * n_factors - n_factors * (n_factors - 1) // 2


def factor_analysis(model: Any, training: Training) -> Claim:
    data = training.matrix(model)
    _require_same_mean(model.mean_, data)
    (n_obs, n_columns), n_factors = data.shape, len(model.components_)
    spreads, notes = data.std(axis=0), []
    log_likelihood = math.inf
    if (spreads > 0).all():
        correlations = np.atleast_2d(np.corrcoef(data, rowvar=False))
        misfit = _least_misfit(correlations, n_factors, model.noise_variance_ / spreads**2)
        log_likelihood = -n_obs / 2 * (n_columns * math.log(2 * math.pi) + 2 * np.log(spreads).sum() + misfit)
    loadings, most = _free_loadings(n_columns, n_factors), n_columns * (n_columns - 1) // 2
    if loadings > most:
        message = f"{n_factors} factors are more than {n_columns} columns identify; a full covariance is counted."
        notes.append(Note("not_identified", message, doubt=True))
    counts = {"means": n_columns, "loadings": min(loadings, most), "noise variances": n_columns}
    fit = itemised_fit(log_likelihood, counts, Observations(data), notes)
    return _beside_score(fit, model, data, "its iterations stop before the maximum, which is scored here")


def _least_misfit(correlations: Floats, n_factors: int, uniquenesses: Floats) -> float:
    """The least `ln det C + trace(R / C)` over factor covariances C, starting from the given uniquenesses.

    For given uniquenesses the best loadings are eigenvectors, which leaves a smooth function of those alone.
    """

    def misfit(log_uniquenesses: Floats) -> tuple[float, Floats]:
        scales = np.exp(-log_uniquenesses / 2)
        values, vectors = np.linalg.eigh(correlations * np.outer(scales, scales))
        is_factor = (np.arange(len(values)) >= len(values) - n_factors) & (values > 1)
        value = log_uniquenesses.sum() + (np.log(values[is_factor]) + 1).sum() + values[~is_factor].sum()
        return value, vectors[:, ~is_factor] ** 2 @ (1 - values[~is_factor])

    least = 1e-8
    starts = (np.clip(uniquenesses, least, 1), np.full(len(correlations), 0.5))
    settings = {"jac": True, "bounds": [(math.log(least), 0)] * len(correlations), "tol": 1e-13}
    return min(float(optimize.minimize(misfit, np.log(start), **settings).fun) for start in starts)
