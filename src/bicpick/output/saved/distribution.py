"""A saved distribution. It goes by SciPy's name and parameters, so a new family that SciPy has needs nothing here."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bicpick.core.errors import BicpickError
from bicpick.core.notes import shortened
from bicpick.data.frames import as_frame, float_values, is_number_column, refuse_stray_words
from bicpick.distributions.counts import zi_negbin, zi_poisson
from bicpick.distributions.result import DistributionComparison
from bicpick.distributions.scipy_models import lognormal_mixture, normal_mixture, zi_gamma, zi_lognormal, zi_weibull
from bicpick.distributions.truncation import probability_between, truncated, untruncated
from bicpick.numerics.special import Floats
from bicpick.output.saved.document import Entry
from bicpick.output.saved.model import SavedModel, require_inputs

_OURS = (zi_poisson, zi_negbin, zi_lognormal, zi_gamma, zi_weibull, normal_mixture, lognormal_mixture)
_TRUNCATED = "truncated "  # Part of the name, so that a release that knows no truncation refuses the file.
DISTRIBUTIONS: dict[str, Any] = {
    each.name: each
    for each in (*vars(stats).values(), *_OURS)
    if isinstance(each, stats.rv_continuous | stats.rv_discrete)
}
_METHODS = frozenset({
    "cdf", "logcdf", "sf", "logsf", "ppf", "isf", "pdf", "logpdf", "pmf", "logpmf",
    "mean", "median", "var", "std", "interval", "support", "rvs",
})  # fmt: skip


def _parameter_names(distribution: Any) -> list[str]:
    shapes = [shape.strip() for shape in distribution.shapes.split(",")] if distribution.shapes else []
    return [*shapes, "loc", *["scale"] * isinstance(distribution, stats.rv_continuous)]


def entries(result: DistributionComparison) -> dict[str, Any]:
    frozen, window = untruncated(result.best.model)
    known: Any = DISTRIBUTIONS.get(frozen.dist.name)
    if type(known) is not type(frozen.dist) or (known.a, known.b) != (frozen.dist.a, frozen.dist.b):
        raise BicpickError(
            f"'{result.best.name}' is a distribution of your own, whose code a saved model cannot hold. "
            "Search among the built-in families and those of scipy.stats."
        )
    names = _parameter_names(known)
    given = {"loc": 0, "scale": 1, **dict(zip(names, frozen.args, strict=False)), **frozen.kwds}
    return {
        "column": result.column,
        "family": result.best.name,
        "distribution": known.name if window is None else _TRUNCATED + known.name,
        "parameters": {name: float(given[name]) for name in names},
        **({} if window is None else {"truncation": [end if np.isfinite(end) else None for end in window]}),
    }


class SavedDistribution(SavedModel):
    """`distribution` is the frozen SciPy distribution, whose `cdf`, `ppf`, `pdf` and the like this model has too."""

    def __init__(self, document: Entry) -> None:
        super().__init__(document)
        model = document["model"]
        self.columns, self.family = (model["column"].text(),), model["family"].text()
        if (name := model["distribution"].text().removeprefix(_TRUNCATED)) not in DISTRIBUTIONS:
            raise model["distribution"].wrong(f"is '{shortened(name)}', which this SciPy does not have")
        self.parameters = {key: model["parameters"][key].number() for key in _parameter_names(DISTRIBUTIONS[name])}
        try:
            with np.errstate(all="ignore"):
                self.distribution = DISTRIBUTIONS[name](**self.parameters)
                is_valid = not np.isnan(self.distribution.support()).any()
        except (TypeError, ValueError):  # Some take lists as shapes.
            is_valid = False
        model["parameters"].require(is_valid, f"possible for '{name}'")
        if model["distribution"].text() != name:
            low, high = (
                open_end if end.is_null else end.number()
                for end, open_end in zip(model["truncation"].items(2), (-np.inf, np.inf), strict=True)
            )
            model["truncation"].require(
                probability_between(self.distribution, low, high) > 0, "bounds that hold some mass"
            )
            self.distribution = truncated(self.distribution, (low, high))

    def predict(self, data: Any) -> Floats:
        """The probability of a value no greater than each: of a table's column by name, or of plain values.

        NaN where a value is missing.
        """
        frame = as_frame(data)
        if hasattr(data, "columns") or isinstance(data, dict) or frame.shape[1] != 1:
            require_inputs(self.columns, frame.columns)
            frame = frame[list(self.columns)]
        return self.distribution.cdf(_numbers(frame.iloc[:, 0]))

    def __getattr__(self, name: str) -> Any:
        if name not in _METHODS:
            raise AttributeError(f"A saved distribution has no attribute {name!r}")
        return getattr(self.distribution, name)


def _numbers(column: pd.Series) -> Floats:
    refuse_stray_words(column)
    if not is_number_column(column) and column.notna().any():
        raise BicpickError(f"Column '{column.name}' of the new rows is not numeric; convert it first.")
    return float_values(column)
