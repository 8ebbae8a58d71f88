"""What a matrix of predictors can estimate, whatever the units of its columns."""

import math

import numpy as np

from bicpick.adapters.likelihoods import Floats
from bicpick.core.notes import Note

SEPARATION = Note(
    "separation",
    "The predictors separate the outcomes, so a coefficient has no finite estimate and BIC's approximation "
    "does not hold. Merge or drop the separating predictor.",
    doubt=True,
)


def _unit_columns(design: Floats) -> tuple[Floats, Floats]:
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1
    return design / lengths, lengths


def _tolerance(design: Floats) -> float:
    return np.finfo(np.float64).eps * max(100, 10 * math.sqrt(max(design.shape)))


def rank(design: Floats) -> int:
    if not design.size:
        return 0
    return int(np.linalg.matrix_rank(_unit_columns(design)[0], rtol=_tolerance(design)))


def basis(design: Floats) -> Floats:
    """Orthonormal columns that span the design."""
    vectors, values, _ = np.linalg.svd(_unit_columns(design)[0], full_matrices=False)
    return vectors[:, values > _tolerance(design) * values.max(initial=0)]


def coefficient_axes(design: Floats) -> Floats:
    """Changes in the coefficients, as columns, that move the fitted values by equal amounts at right angles."""
    columns, lengths = _unit_columns(design)
    _, values, vectors = np.linalg.svd(columns, full_matrices=False)
    is_kept = values > _tolerance(design) * values[0]
    return vectors[is_kept].T / values[is_kept] / lengths[:, None]


def least_squares(design: Floats, values: Floats, weights: Floats) -> Floats:
    """The fitted values."""
    if not design.size:
        return np.zeros_like(values)
    roots = np.sqrt(weights)
    columns, lengths = _unit_columns(design * roots[:, None])
    return design @ (np.linalg.lstsq(columns, values * roots, rcond=_tolerance(design))[0] / lengths)


def with_intercept(design: Floats, has_intercept: bool) -> Floats:
    return np.column_stack([np.ones(len(design)), design]) if has_intercept else design


def coefficient_counts(design: Floats, equations: int = 1) -> dict[str, float]:
    """The rank, as intercept and slopes. A full set of dummies holds an intercept too."""
    n_free = rank(design)
    has_constant = bool(((np.ptp(design, axis=0) == 0) & (design[0] != 0)).any())
    intercept = int(has_constant or rank(with_intercept(design, True)) == n_free)
    return {
        "intercept" if equations == 1 else "intercepts": equations * intercept,
        "slopes": equations * (n_free - intercept),
    }


def separation_notes(design: Floats, chance_of_outcome: Floats) -> list[Note]:
    """Some coefficient is runaway if it rests only on rows that are predicted with certainty."""
    uncertain = chance_of_outcome < 1 - min(1e-3, 0.1 / len(design))
    return [] if uncertain.all() or rank(design[uncertain]) == rank(design) else [SEPARATION]
