"""The training data that the user passes beside a model which does not keep its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bicpick.adapters.likelihoods import Floats
from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted, quoted

MOST_DENSE_CELLS = 500_000_000


@dataclass(frozen=True)
class Training:
    """The arguments of `score`, as given."""

    X: Any = None
    y: Any = None
    weights: Any = None
    frequencies: Any = None
    lengths: Any = None

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or self.frequencies is not None

    def features(self, model: Any) -> Any:
        """X with the columns that `model` was fitted to, so that one table can serve models of different columns."""
        if self.X is None:
            raise BicpickError(f"A {type(model).__name__} does not keep its training data; pass them as X (and y).")
        names = getattr(model, "feature_names_in_", None)
        if names is not None and hasattr(self.X, "columns"):
            present = getattr(self.X, "column_names", self.X.columns)
            if missing := [name for name in names if name not in present]:
                raise BicpickError(f"X lacks {quoted(missing)}, which the model was fitted to; pass its training data.")
            return self.X.select(list(names)) if hasattr(self.X, "column_names") else self.X[list(names)]
        shape = np.shape(self.X)
        n_features = getattr(model, "n_features_in_", None)
        if n_features is not None and shape[1:] != (n_features,):
            raise BicpickError(
                f"The model was fitted to {counted(n_features, 'column')}, but X has shape {shape}. Score each model "
                "with its own X first, as bicpick.score(model, X, y), and compare the results."
            )
        return self.X

    def matrix(self, model: Any) -> Floats:
        features = self.features(model)
        if hasattr(features, "toarray"):
            if features.shape[0] * features.shape[1] > MOST_DENSE_CELLS:
                raise BicpickError(f"X has more than {MOST_DENSE_CELLS:,} cells when dense; use fewer columns.")
            features = features.toarray()
        return finite_numbers(features, "X")

    def target(self, model: Any, n_rows: int) -> Any:
        """y as one column, of any type."""
        if self.y is None:
            raise BicpickError(f"A {type(model).__name__} does not keep its training data; pass its response as y.")
        values = np.asarray(self.y)
        if values.shape not in ((n_rows,), (n_rows, 1)):
            raise BicpickError(
                f"y must be one column of {counted(n_rows, 'value')} like X, but has shape {values.shape}."
            )
        return values.ravel()


def finite_numbers(data: Any, name: str) -> Floats:
    try:
        values = np.asarray(data, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise BicpickError(f"{name} must hold only numbers ({error}); pass the data as the model saw them.") from error
    if not values.size or not np.isfinite(values).all():
        raise BicpickError(f"{name} is empty or has missing or infinite values; pass the data as the model saw them.")
    return values


def other_data(symptom: str) -> BicpickError:
    return BicpickError(
        f"The model was not fitted to these data: {symptom}. BIC is defined on the training data alone, so pass "
        "exactly those; if they differ between models, call bicpick.score on each and compare the results."
    )
