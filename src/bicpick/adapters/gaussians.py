"""The covariances of Gaussian components, as scikit-learn, hmmlearn and StepMix all name and store them."""

import numpy as np

from bicpick.adapters.likelihoods import Floats
from bicpick.core.fit import OK
from bicpick.core.notes import Note

COLLAPSED = "degenerate: a component has collapsed, and only a floor on its variance bounds the likelihood"


def covariance_count(kind: str, n_components: int, n_columns: int) -> int:
    per_matrix = {"unit": 0, "diag": n_columns, "spherical": 1}.get(kind, n_columns * (n_columns + 1) // 2)
    return per_matrix if kind == "tied" else n_components * per_matrix


def least_variance(covariances: Floats, kind: str) -> float:
    """In any direction, of any component."""
    return float(np.min(np.linalg.eigvalsh(covariances) if kind in ("full", "tied") else covariances))


def variance_floor(least: float, floor: float, data: Floats) -> tuple[str, list[Note]]:
    """`reg_covar` is added to every variance whatever the units, and hides a collapse. Returns a status and notes."""
    if least < 1.01 * floor and floor < 1e-3 * np.nanvar(data, axis=0).min():
        return COLLAPSED, []
    message = (
        f"reg_covar={floor:g} is a large part of the smallest variance ({least:.3g}), so the likelihood is not the "
        "maximum. Standardise the columns or lower reg_covar, and refit."
    )
    return OK, [Note("not_maximum", message, doubt=True)] if least < 20 * floor else []
