"""`ClustersBIC`, `KMeansBIC` and `MixtureBIC`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from bicpick.clustering.counts import Counts
from bicpick.clustering.kmeans.select import select_kmeans
from bicpick.clustering.mixture.select import select_mixture
from bicpick.clustering.result import ClusterComparison
from bicpick.clustering.table.select import select_clusters
from bicpick.data.frames import as_frame
from bicpick.estimators.base import RandomState, SearchEstimator

Floats = NDArray[np.float64]
NOISE_LABEL = -1  # As DBSCAN has it. The models' own label for noise is lower.


class ClustersBIC(ClusterMixin, SearchEstimator):
    """The groups in any table, categories and gaps included. The parameters are those of `bicpick.select_clusters`.

    After `fit` it has `n_clusters_`, `n_components_`, `family_`, `labels_` (-1 for a row with no value), `weights_`,
    and the whole ranking as `comparison_`.

    >>> X = np.random.default_rng(0).lognormal([0, 4], 0.5, size=(200, 2)).reshape(-1, 1)
    >>> ClustersBIC().fit(X).n_clusters_
    2
    """

    def __init__(
        self,
        n_components: Counts | None = None,
        *,
        types: str | Mapping[str, str] | None = None,
        join: bool = True,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.types = types
        self.join = join
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Search, and keep the best model. `y` is ignored."""
        frame = self._table(X, fitting=True)
        options: dict[str, Any] = {"types": self.types, "join": self.join, "seed": self._seed(), "jobs": self._jobs()}
        self.comparison_ = select_clusters(frame, self.n_components, columns=self._names(), **options)
        model = self.comparison_.best.model
        self.n_clusters_, self.n_components_, self.family_ = model.n_clusters, model.n_components, model.family
        self.labels_, self.weights_ = model.labels, model.weights
        return self

    def predict(self, X: Any) -> NDArray[np.int64]:
        """The most probable cluster of each row. A gap leaves the other columns to decide; a new level gives -1."""
        frame = self._table(X)
        return self.comparison_.best.model.predict(frame)

    def predict_proba(self, X: Any) -> Floats:
        """Each row's probability of each cluster; NaN for a row with no value or with a new level."""
        frame = self._table(X)
        return self.comparison_.best.model.predict_proba(frame)

    def score_samples(self, X: Any) -> Floats:
        """The log-likelihood of each row's observed cells, which is 0 if it has none and NaN for a new level."""
        frame = self._table(X)
        found = self.comparison_.best.model.log_density(frame)
        return np.where(frame[list(self.comparison_.data.columns.names)].isna().all(axis=1), 0.0, found)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the rows that have one."""
        return float(pd.Series(self.score_samples(X)).mean())

    def _table(self, X: Any, *, fitting: bool = False) -> pd.DataFrame:
        """A table keeps the types of its columns. An array holds numbers."""
        if not hasattr(X, "columns"):
            return self._numbers(X, fitting=fitting)
        if not fitting:
            check_is_fitted(self)
        validate_data(self, X, reset=fitting, skip_check_array=True)
        return as_frame(X).set_axis(self._names(), axis=1)


class _Clusterer(ClusterMixin, SearchEstimator, ABC):
    @abstractmethod
    def _search(self, frame: pd.DataFrame, **shared: Any) -> ClusterComparison:
        """Run the `select_` function."""

    @abstractmethod
    def _describe(self, frame: pd.DataFrame) -> None:
        """Set the fitted attributes that only this kind of model has."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Search, and keep the best model. `y` is ignored."""
        frame = self._numbers(X, fitting=True)
        # Naming every column keeps one that looks like an identifier: whatever is in X is a feature.
        self.comparison_ = self._search(frame, columns=self._names(), seed=self._seed(), jobs=self._jobs())
        model = self.comparison_.best.model
        self._column_means, self._loadings = _from_clustered_columns(frame, self.comparison_)
        self.n_clusters_, self.family_ = model.n_clusters, model.family
        self.labels_ = np.maximum(model.labels, NOISE_LABEL)
        self.cluster_centers_ = self._in_every_column(model.means)
        self._describe(frame)
        return self

    def predict(self, X: Any) -> NDArray[np.int64]:
        """The cluster of each row, by the rule that gave `labels_`."""
        frame = self._numbers(X)
        return np.maximum(self.comparison_.best.model.predict(frame), NOISE_LABEL)

    def _in_every_column(self, points: Floats) -> Floats:
        return (points - self.comparison_.data.columns.offsets) @ self._loadings + self._column_means


def _from_clustered_columns(frame: pd.DataFrame, result: ClusterComparison) -> tuple[Floats, Floats]:
    """The means of all columns, and the matrix that makes their deviations from those of the clustered ones.

    The search leaves out only constants and exact combinations of other columns, so nothing is approximated.
    """
    columns, means = result.data.columns, frame.to_numpy().mean(axis=0)
    is_kept = frame.columns.isin(columns.names)
    means[is_kept] = columns.offsets
    loadings = np.eye(len(means))[is_kept]
    if not is_kept.all():
        deviations = frame.to_numpy()[:, ~is_kept] - means[~is_kept]
        loadings[:, ~is_kept] = np.linalg.lstsq(columns.read(frame) / columns.scales, deviations)[0]
        loadings[:, ~is_kept] /= columns.scales[:, None]
    return means, loadings


class KMeansBIC(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Clusterer):
    """k-means that chooses its number of clusters. The parameters are those of `bicpick.select_kmeans`.

    After `fit` it has `n_clusters_`, `family_`, `labels_`, `cluster_centers_`, `inertia_`, and the
    whole ranking as `comparison_`.

    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(300, 2)) + 8 * random.integers(3, size=(300, 1))
    >>> KMeansBIC().fit(X).n_clusters_
    3
    """

    def __init__(
        self,
        n_clusters: Counts | None = None,
        *,
        families: Iterable[str] | str | None = None,
        criterion: str = "bic",
        refine: bool = True,
        sigma: Any = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.families = families
        self.criterion = criterion
        self.refine = refine
        self.sigma = sigma
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _search(self, frame: pd.DataFrame, **shared: Any) -> ClusterComparison:
        options = {"criterion": self.criterion, "refine": self.refine, "sigma": self.sigma}
        return select_kmeans(frame, self.n_clusters, self.families, **options, **shared)

    def _describe(self, frame: pd.DataFrame) -> None:
        self.inertia_ = self._inertia(frame, self.labels_)
        self._n_features_out = self.n_clusters_

    def transform(self, X: Any) -> Floats:
        """The Euclidean distance from each row to each centre. `predict` also heeds units and shapes."""
        return cdist(self._numbers(X), self.cluster_centers_)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of squared distances from the rows to their clusters' centres, as for `KMeans`."""
        frame = self._numbers(X)
        return -self._inertia(frame, self.comparison_.best.model.predict(frame))

    def _inertia(self, frame: pd.DataFrame, labels: NDArray[np.int64]) -> float:
        deviations = frame.to_numpy() - self.cluster_centers_[labels]
        return float(np.einsum("ij,ij->", deviations, deviations))


class MixtureBIC(_Clusterer):
    """A Gaussian mixture that chooses its count and family. The parameters are those of `bicpick.select_mixture`.

    After `fit` it has `n_clusters_`, `family_`, `labels_` (-1 for noise), `weights_`, `means_` (also
    called `cluster_centers_`), full `covariances_`, and the whole ranking as `comparison_`.

    >>> X = np.random.default_rng(0).normal([0, 6], size=(200, 2)).reshape(-1, 1)
    >>> MixtureBIC().fit(X).n_clusters_
    2
    """

    def __init__(
        self,
        n_clusters: Counts | None = None,
        *,
        families: Iterable[str] | str | None = None,
        criterion: str = "bic",
        noise: bool = False,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.families = families
        self.criterion = criterion
        self.noise = noise
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _search(self, frame: pd.DataFrame, **shared: Any) -> ClusterComparison:
        options: dict[str, Any] = {"criterion": self.criterion, "noise": self.noise}
        return select_mixture(frame, self.n_clusters, self.families, **options, **shared)

    def _describe(self, frame: pd.DataFrame) -> None:
        model = self.comparison_.best.model
        self.weights_, self.means_ = model.weights, self.cluster_centers_
        self.covariances_ = self._loadings.T @ model.covariances @ self._loadings

    def predict_proba(self, X: Any) -> Floats:
        """Each row's probability of each cluster, and with `noise` a last column for that."""
        frame = self._numbers(X)
        return self.comparison_.best.model.predict_proba(frame)

    def score_samples(self, X: Any) -> Floats:
        """The log-density of each row, in the columns that the search kept."""
        frame = self._numbers(X)
        return self.comparison_.best.model.log_density(frame)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-density of the rows."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1) -> tuple[Floats, NDArray[np.int64]]:
        """Random rows from the mixture, and the cluster that each came from."""
        check_is_fitted(self)
        rows, labels = self.comparison_.best.model.sample(n_samples, self._seed())
        return self._in_every_column(rows), np.maximum(labels, NOISE_LABEL)
