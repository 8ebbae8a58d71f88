"""Linear regression, fitted from the QR factor alone."""

import numpy as np

from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.matrix import ResponseColumns
from bicpick.regression.families.base import GlmFamily
from bicpick.regression.fitters.linear import LinearFitter
from bicpick.regression.model_space import Floats
from bicpick.runtime.workers import Workers


class GaussianFamily(GlmFamily):
    name, title = "gaussian", "linear regression"
    measure, dispersion = "density", "error variance"
    takes_weights = takes_groups = is_least_squares = True
    inverse_link = np.positive

    def fitter(self, data: RegressionData, layout: TermLayout, workers: Workers) -> LinearFitter:
        return LinearFitter.of(data.factor, layout, data.spec.encoding.intercept)

    def scores(self, rows: ResponseColumns, matrix: Floats, coefficients: Floats, phi: float) -> Floats:
        residuals = rows.response - rows.filled("offset") - coefficients @ matrix
        return (matrix * residuals * rows.filled("weights") * rows.filled("frequencies") / phi).T

    def log_density(self, rows: ResponseColumns, means: Floats, dispersion: float) -> Floats:
        variances = dispersion / rows.filled("weights")
        return -(np.log(2 * np.pi * variances) + (rows.response - means) ** 2 / variances) / 2
