"""scikit-learn estimators over the `select_` functions."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'bicpick.estimators needs scikit-learn. In a clone of bicpick, run: pip install ".[sklearn]"', name=error.name
    ) from error

from bicpick.estimators.clusters import ClustersBIC, KMeansBIC, MixtureBIC
from bicpick.estimators.subsets import SubsetClassifier, SubsetRegressor

__all__ = ["ClustersBIC", "KMeansBIC", "MixtureBIC", "SubsetClassifier", "SubsetRegressor"]
