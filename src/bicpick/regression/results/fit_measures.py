"""How much the best model explains: R-squared or its analogues, and the residual error."""

import math
from collections.abc import Mapping

import numpy as np

from bicpick.core.display import significant
from bicpick.core.fit import Fit
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.matrix import DesignSpec
from bicpick.regression.fitters.base import Fitter
from bicpick.regression.fitters.glm_passes import QuadraticFitter

_NAMES = {
    "r_squared": "R-squared",
    "adjusted_r_squared": "adjusted",
    "residual_std_error": "residual standard error",
    "mcfadden_r_squared": "McFadden's R-squared",
    "cox_snell_r_squared": "Cox-Snell R-squared",
    "nagelkerke_r_squared": "Nagelkerke's",
}


def fit_measures(spec: DesignSpec, layout: TermLayout, fitter: Fitter, best: Fit) -> dict[str, float]:
    """Against the model without terms, forced or not. It keeps any intercept, offset, strata and random intercept."""
    if isinstance(fitter, QuadraticFitter):  # It is only good near the full model.
        return {}
    n_obs, intercept, df = best.n_obs, int(spec.encoding.intercept), best.model.residual_df
    null = float(fitter.fit(np.arange(len(layout.columns))[None] < intercept).log_likelihood[0])
    if not math.isfinite(null):
        return {}
    gain = max(best.log_likelihood - null, 0.0) if best.model.terms else 0.0
    explained = -math.expm1(-2 * gain / n_obs)  # Cox and Snell's, which in a linear model is R-squared itself.
    if spec.family.is_least_squares:
        return {
            "r_squared": explained,
            "adjusted_r_squared": 1 - (1 - explained) * (n_obs - intercept) / df,
            "residual_std_error": math.sqrt(best.model.dispersion * n_obs / df),
        }
    measures = {"cox_snell_r_squared": explained}
    if spec.family.measure == "mass" and null < 0:
        greatest = -math.expm1(2 * null / n_obs)
        return {"mcfadden_r_squared": gain / -null, **measures, "nagelkerke_r_squared": explained / greatest}
    return measures


def measures_in_words(measures: Mapping[str, float]) -> str:
    """A sentence, or nothing."""
    shown = (
        f"{_NAMES[key]} {f'{value:z.3f}' if key.endswith('r_squared') else significant(value)}"
        for key, value in measures.items()
    )
    return f"{', '.join(shown)}." if measures else ""
