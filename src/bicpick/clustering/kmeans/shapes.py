"""The six covariance families that have closed forms, and the likelihood of a partition under each."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bicpick.clustering.families import FAMILIES
from bicpick.clustering.kmeans.moments import MOST_FULL_COLUMNS, Floats, Moments

CODES = ("EII", "VII", "EEI", "VVI", "EEE", "VVV")
TAILS = "-t"

_LOG_2_PI_E = math.log(2 * math.pi) + 1
_LEAST_SPARE_ROWS = 3  # Beyond those that a covariance needs to exist at all.
_COLLAPSED = "degenerate: a cluster has no spread in some direction"


class DegenerateError(Exception):
    """A family has no sound maximum on this partition. The message is the candidate's status."""


@dataclass(frozen=True, eq=False)
class Spread:
    """Covariances with their log-determinants: (clusters, columns[, columns]), or one for all clusters."""

    covariances: Floats
    log_dets: Floats


def n_params(code: str, n_clusters: int, n_columns: int) -> int:
    return sum(parameter_counts(code, n_clusters, n_columns).values())


def parameter_counts(code: str, n_clusters: int, n_columns: int) -> dict[str, int]:
    counts = FAMILIES[code.removesuffix(TAILS)].parameter_counts(n_clusters, n_columns)
    return {**counts, "tail weight": 1} if code.endswith(TAILS) else counts


def fitted_spread(code: str, moments: Moments, rounding: Floats, sizes: Floats | None = None) -> Spread:
    """The family's maximum-likelihood covariances, for rows spread evenly over their recording steps.

    `rounding` is step^2 / 12 per column. `sizes` are the row counts, where `moments` are weighted.
    """
    is_shared, is_round, is_tilted = code[0] == "E", code[1] == "I", code[2] != "I"
    _check_rows(moments.sizes if sizes is None else sizes, len(rounding), is_shared, is_tilted)
    if is_tilted and not moments.is_full:
        raise DegenerateError(f"not scored: full covariances are limited to {MOST_FULL_COLUMNS} columns")
    scatter, masses = moments.scatter if is_tilted else moments.diagonals, moments.sizes
    pooled_variances = moments.diagonals.sum(axis=0) / masses.sum() + rounding
    if is_shared:
        scatter, masses = scatter.sum(axis=0, keepdims=True), masses.sum(keepdims=True)

    if is_tilted:
        covariances = scatter / masses[:, None, None] + np.diag(rounding)
        try:
            variances = np.square(np.einsum("kii->ki", np.linalg.cholesky(covariances)))
        except np.linalg.LinAlgError:
            raise DegenerateError(_COLLAPSED) from None
        if np.any(variances < 1e-12 * np.einsum("kii->ki", covariances)):
            raise DegenerateError(_COLLAPSED)
    else:
        covariances = variances = scatter / masses[:, None] + rounding
        if is_round:
            covariances = variances = np.repeat(variances.mean(axis=1, keepdims=True), len(rounding), axis=1)
            rounding, pooled_variances = rounding.mean(keepdims=True), pooled_variances.mean(keepdims=True)

    # One cluster on a spike of ties, far finer than the others are wide, is an artefact of the recording.
    is_spike = (variances < 1.5 * rounding) & (variances < pooled_variances / 200) & (not is_shared and len(masses) > 1)
    if np.any(is_spike | (variances <= 0)):
        raise DegenerateError(_COLLAPSED)
    return Spread(covariances, np.log(variances).sum(axis=1))


def _check_rows(sizes: Floats, n_columns: int, is_shared: bool, is_tilted: bool) -> None:
    """A partition is chosen to be tight, so a covariance from barely enough rows is near singular by design."""
    n_clusters, dimension = len(sizes), n_columns if is_tilted else 1
    if n_clusters == 1:
        if sizes[0] <= dimension + (_LEAST_SPARE_ROWS if is_tilted else 0):
            raise DegenerateError("too few rows for this family")
    elif is_shared:
        if sizes.sum() - n_clusters < max(n_clusters, 2 * dimension):
            raise DegenerateError("too few rows for this many clusters")
    elif sizes.min() < 2 * dimension + _LEAST_SPARE_ROWS:
        raise DegenerateError("degenerate: a cluster has too few rows for a covariance of its own")


def proportions_term(sizes: Floats) -> float:
    return float(sizes @ np.log(sizes / sizes.sum()))


def gaussian_log_likelihood(sizes: Floats, spread: Spread) -> float:
    """The classification log-likelihood: sum of n_j ln(n_j / n) - n_j / 2 * ln det(2 pi e S_j)."""
    n_columns = spread.covariances.shape[1]
    return proportions_term(sizes) - float(np.sum(sizes * (spread.log_dets + n_columns * _LOG_2_PI_E))) / 2


def log_likelihoods(
    codes: Iterable[str], moments: Moments, rounding: Floats, sizes: Floats | None = None
) -> dict[str, float | str]:
    """By family, the Gaussian log-likelihood of a partition, or why there is none."""
    found: dict[str, float | str] = {}
    for code in codes:
        try:
            spread = fitted_spread(code, moments, rounding, sizes)
            found[code] = gaussian_log_likelihood(moments.sizes if sizes is None else sizes, spread)
        except DegenerateError as reason:
            found[code] = str(reason)
    return found
