"""What the estimators share: scikit-learn's conventions, translated for a search."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from bicpick.adapters.registry import adapt, register_adapter
from bicpick.adapters.training import Training
from bicpick.core.checks import whole_number
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit

RandomState = int | np.random.RandomState | None


class SearchEstimator(BaseEstimator):
    """Fitting runs a search, and keeps its whole result as `comparison_`."""

    random_state: RandomState
    n_jobs: int | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "comparison_")

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return whole_number(self.random_state, "random_state")
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _jobs(self) -> int:
        return effective_n_jobs(self.n_jobs)

    def _names(self) -> list[str]:
        """Unnamed columns count from x0, as in `get_feature_names_out`."""
        return list(getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)]))

    def _numbers(self, X: Any, *, fitting: bool = False) -> pd.DataFrame:
        """X as named columns of floats, which after fitting must be the columns seen then."""
        if not fitting:
            check_is_fitted(self)
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        values = validate_data(
            self, X, reset=fitting, dtype=np.float64, ensure_all_finite=finite, ensure_min_samples=2 if fitting else 1
        )
        return pd.DataFrame(values, columns=self._names(), copy=False)


def _best_fit(estimator: SearchEstimator, X: Any, y: Any) -> Fit:
    if not estimator.__sklearn_is_fitted__():
        raise BicpickError(f"This {type(estimator).__name__} is not fitted; call its fit() first.")
    return adapt(estimator.comparison_, Training())


register_adapter(SearchEstimator, _best_fit)
