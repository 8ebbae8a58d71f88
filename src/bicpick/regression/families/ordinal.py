"""Ordered classes with proportional odds (McCullagh 1980): logit P(class <= k) = threshold k - linear predictor.

A class between the logits a and b has the probability expit(a) expit(-b) (1 - exp(b - a)). So ln L is that of two
binary outcomes for each row, plus a term in the gaps between thresholds. All three are concave.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted
from bicpick.data.frames import is_number_column
from bicpick.regression.coefficients import CoefficientShape
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.evaluation import level_label, levels_of
from bicpick.regression.design.matrix import DesignSpec, ResponseColumns
from bicpick.regression.families.classes import ClassFamily
from bicpick.regression.fitters.maximise import Derivatives
from bicpick.regression.fitters.objective import weighted_rows
from bicpick.regression.links import inverse_cumulative_logit
from bicpick.regression.model_space import Floats


class OrdinalFamily(ClassFamily):
    name, title, ratio = "ordinal", "proportional-odds regression (logit link)", "odds ratio"
    inverse_link = staticmethod(inverse_cumulative_logit)
    most_classes, is_ordered = 100, True

    def shape_for(self, n_classes: int) -> CoefficientShape:
        return CoefficientShape(n_thresholds=n_classes - 1)

    def parameter_counts(self, spec: DesignSpec, rank: int) -> dict[str, int]:
        return {"thresholds": len(spec.classes) - 1, "slopes": rank - 1}

    def classes_of(self, outcomes: pd.Series, label: str) -> list[Any]:
        is_category = isinstance(outcomes.dtype, pd.CategoricalDtype)
        values = pd.Series(outcomes.cat.categories) if is_category else outcomes
        are_numbers = is_number_column(values) or values.dtype.kind == "b"
        if self.order is not None or (is_category and outcomes.cat.ordered):
            return super().classes_of(outcomes, label)
        if are_numbers:
            return sorted(levels_of(outcomes), key=float)
        raise BicpickError(
            f"The classes of '{label}' have no order: {quoted(map(level_label, levels_of(outcomes)))}. List them from "
            "lowest to highest in order= (--order), or make the column an ordered category or numbers."
        )

    def data_notes(self, data: RegressionData) -> list[Note]:
        order = " < ".join(map(level_label, data.spec.classes))
        message = f"The classes of '{data.spec.response}' are {order}. A positive coefficient favours the higher ones."
        return [Note("response_coded", message)]

    def start(self, counts: Floats, offset: Floats) -> Floats:
        return logit(np.cumsum(counts)[:-1] / counts.sum()) + offset.mean()

    def derivatives(self, rows: ResponseColumns, basis: Floats, point: Floats) -> Derivatives:
        n_thresholds, vectors = len(point) - len(basis) + 1, basis[1:]
        codes, value, (below, above), weights = _binary_parts(rows, basis, point)
        counts = np.bincount(codes, rows.frequencies, n_thresholds + 1)[1:-1]
        gaps = np.diff(point[:n_thresholds])
        pushes = 1 / np.expm1(gaps)
        differences = np.diff(np.eye(n_thresholds), axis=0)
        by_threshold, places = np.zeros((n_thresholds + 2, len(codes))), np.arange(len(codes))
        by_threshold[codes, places], by_threshold[codes + 1, places] = weights
        cross = by_threshold[1:-1] @ basis.T

        slopes = np.bincount(codes, above, n_thresholds + 1)[:-1] - np.bincount(codes, below, n_thresholds + 1)[1:]
        gradient = np.concatenate([slopes + (counts * pushes) @ differences, vectors @ (below - above)])
        information, first, rest = np.empty((len(point), len(point))), slice(n_thresholds), slice(n_thresholds, None)
        information[first, first] = (
            np.diag(cross[:, 0]) + differences.T * (counts * pushes * (1 + pushes)) @ differences
        )
        information[first, rest], information[rest, first] = -cross[:, 1:], -cross[:, 1:].T
        information[rest, rest] = (vectors * (weights[0] + weights[1])) @ vectors.T
        return Derivatives(value + float(counts @ np.log(-np.expm1(-gaps))), gradient, information)

    def working_model(self, rows: ResponseColumns, columns: Floats, point: Floats) -> Floats:
        _, _, (below, above), weights = _binary_parts(rows, columns, point)
        linear = point[len(point) - len(columns) + 1 :] @ columns[1:]
        return weighted_rows(columns, linear, below - above, weights[0] + weights[1])

    def scores(self, rows: ResponseColumns, matrix: Floats, coefficients: Floats, phi: float) -> Floats:
        codes, _, (below, above), _ = _binary_parts(rows, matrix, coefficients)
        n_thresholds, places = len(coefficients) - len(matrix) + 1, np.arange(len(codes))
        pushes = np.pad(1 / np.expm1(np.diff(coefficients[:n_thresholds])), 1)[codes] * rows.filled("frequencies")
        by_threshold = np.zeros((n_thresholds + 2, len(codes)))
        by_threshold[codes, places], by_threshold[codes + 1, places] = -below - pushes, above + pushes
        return np.vstack([by_threshold[1:-1], matrix[1:] * (below - above)]).T


def _binary_parts(
    rows: ResponseColumns, basis: Floats, point: Floats
) -> tuple[NDArray[np.intp], float, Floats, Floats]:
    """Each row's class, and the binary parts: ln L, the chances of a lower and a higher class, and their variances."""
    n_thresholds, codes = len(point) - len(basis) + 1, rows.response.astype(np.intp)
    linear = point[n_thresholds:] @ basis[1:] + (0.0 if rows.offset is None else rows.offset)
    bounds = np.concatenate([[-np.inf], point[:n_thresholds], [np.inf]])
    logits = np.array([bounds[codes] - linear, linear - bounds[1:][codes]])
    odds = np.exp(-np.minimum(np.abs(logits), 300))  # Smaller numbers would slow the arithmetic, and change nothing.
    likelier = 1 / (1 + odds)
    losses = np.maximum(logits, 0) - np.log(likelier)
    chances, variances = np.maximum(odds, logits > 0) * likelier, odds * likelier**2
    if rows.frequencies is not None:
        losses, chances, variances = (values * rows.frequencies for values in (losses, chances, variances))
    return codes, -losses.sum(), chances, variances
