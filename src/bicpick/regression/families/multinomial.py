"""Classes in no order. Each but the first has its own linear predictor, for its log odds against the first."""

import numpy as np

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note
from bicpick.regression.coefficients import CoefficientShape
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.evaluation import level_label
from bicpick.regression.design.matrix import DesignSpec, ResponseColumns
from bicpick.regression.families.classes import ClassFamily
from bicpick.regression.fitters.base import Fitter
from bicpick.regression.fitters.maximise import Derivatives
from bicpick.regression.links import inverse_multinomial_logit
from bicpick.regression.model_space import Floats
from bicpick.runtime.workers import Workers

MOST_COEFFICIENTS = 2_000


class MultinomialFamily(ClassFamily):
    name, title, ratio = "multinomial", "multinomial regression (logit link)", "relative risk ratio"
    inverse_link = staticmethod(inverse_multinomial_logit)
    most_classes, takes_offset = 50, False

    def shape_for(self, n_classes: int) -> CoefficientShape:
        return CoefficientShape(n_equations=n_classes - 1)

    def parameter_counts(self, spec: DesignSpec, rank: int) -> dict[str, int]:
        return {kind: count * (len(spec.classes) - 1) for kind, count in super().parameter_counts(spec, rank).items()}

    def fitter(self, data: RegressionData, layout: TermLayout, workers: Workers) -> Fitter:
        if (size := min(len(layout.columns), data.n_rows) * (len(data.spec.classes) - 1)) > MOST_COEFFICIENTS:
            raise BicpickError(
                f"A model could have {size:,} coefficients, past the limit of {MOST_COEFFICIENTS:,} for the "
                "multinomial family; use fewer terms or classes."
            )
        return super().fitter(data, layout, workers)

    def data_notes(self, data: RegressionData) -> list[Note]:
        message = (
            f"Coefficients are for the log odds of each class of '{data.spec.response}' against "
            f"'{level_label(data.spec.classes[0])}'. A term enters for all classes or none."
        )
        return [Note("response_coded", message)]

    def start(self, counts: Floats, offset: Floats) -> Floats:
        return np.log(counts[1:] / counts[0])

    def derivatives(self, rows: ResponseColumns, basis: Floats, point: Floats) -> Derivatives:
        value, _, chances, residuals = _class_parts(rows, basis, point)
        n_equations, chances = len(chances) - 1, chances[1:]
        spread = (basis[:, None] * chances).reshape(len(point), -1)
        counted = spread if rows.frequencies is None else spread * rows.frequencies
        information = -(counted @ spread.T).reshape(len(basis), n_equations, len(basis), n_equations)
        own, equations = (counted @ basis.T).reshape(len(basis), n_equations, -1), np.arange(n_equations)
        information[:, equations, :, equations] += own.swapaxes(0, 1)
        return Derivatives(value, (basis @ residuals[1:].T).ravel(), information.reshape(len(point), -1))

    def working_model(self, rows: ResponseColumns, columns: Floats, point: Floats) -> Floats:
        """Each column acts along one contrast of the classes: that of its coefficients, or else of its score."""
        _, linear, chances, residuals = _class_parts(rows, columns, point)
        counts, contrasts = rows.filled("frequencies"), np.insert(point.reshape(len(columns), -1), 0, 0.0, axis=1)
        is_idle, root = ~contrasts.any(axis=1), np.sqrt(np.maximum(chances, 1e-12) * counts)
        contrasts[is_idle] = columns[is_idle] @ residuals.T / (chances @ counts + 1e-12) + 1e-12 * np.arange(len(root))
        contrasts /= np.ptp(contrasts, axis=1, keepdims=True)
        vectors = columns[:, None] * (contrasts[:, :, None] - (contrasts @ chances)[:, None]) * root
        response = root * (linear - (chances * linear).sum(axis=0)) + residuals / root
        return np.vstack([vectors.reshape(len(columns), -1), response.ravel()])

    def scores(self, rows: ResponseColumns, matrix: Floats, coefficients: Floats, phi: float) -> Floats:
        return (matrix[:, None] * _class_parts(rows, matrix, coefficients)[3][1:]).reshape(len(coefficients), -1).T


def _class_parts(rows: ResponseColumns, basis: Floats, point: Floats) -> tuple[float, Floats, Floats, Floats]:
    """ln L, and then classes by rows: the logits, the probabilities, and the residuals times the frequencies."""
    slopes = point.reshape(len(basis), -1).T
    linear = np.zeros((len(slopes) + 1, basis.shape[1]))
    np.matmul(slopes, basis, out=linear[1:])
    linear -= linear.max(axis=0)
    chances = np.exp(np.maximum(linear, -300))  # Smaller numbers would slow the arithmetic, and change nothing.
    totals, is_own = chances.sum(axis=0), rows.response == np.arange(len(linear))[:, None]
    chances /= totals
    values, residuals = (linear * is_own).sum(axis=0) - np.log(totals), is_own - chances
    if rows.frequencies is not None:
        values, residuals = values * rows.frequencies, residuals * rows.frequencies
    return values.sum(), linear, chances, residuals
