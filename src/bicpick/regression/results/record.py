"""What a result keeps of its search, beside the fits."""

from dataclasses import dataclass

import pandas as pd

from bicpick.core.fit import Fit
from bicpick.regression.design.matrix import DesignSpec
from bicpick.regression.search.averages import Ensemble, Sampling


@dataclass(frozen=True, eq=False)
class AveragedResult:
    """What averaging adds. `ensemble` has coefficients for the intercept and `terms`."""

    inclusion: dict[str, float]
    prior_inclusion: dict[str, float]
    coefficients: pd.DataFrame
    median_model: Fit
    terms: tuple[int, ...]
    ensemble: Ensemble
    sampling: Sampling | None


@dataclass(frozen=True, eq=False)
class SearchRecord:
    """How the search went. `limit` and `prior` are in words, and `fit_measures` are the winner's."""

    spec: DesignSpec
    method: str
    proven_best: bool
    n_models: int
    n_terms: int
    forced: list[str]
    limit: str | None
    prior: str
    best_by_size: dict[int, float]
    fit_measures: dict[str, float]
