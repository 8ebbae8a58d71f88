"""Linear regression, fitted from the QR factor alone."""

import numpy as np

from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.families.base import GlmFamily
from bicpick.regression.fitters.linear import LinearFitter
from bicpick.runtime.workers import Workers


class GaussianFamily(GlmFamily):
    name, title = "gaussian", "linear regression"
    measure, dispersion = "density", "error variance"
    takes_weights = is_least_squares = True
    inverse_link = np.positive

    def fitter(self, data: RegressionData, layout: TermLayout, workers: Workers) -> LinearFitter:
        return LinearFitter.of(data.factor, layout, data.spec.encoding.intercept)
