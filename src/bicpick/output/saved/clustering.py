"""Saved clusterings: what all three share, and k-means and Gaussian mixtures.

Means are kept as distances from each column's centre. Adding the two would round them, and move rows across borders.
"""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.columns import Columns
from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.components.packing import degrees_of_freedom, packed, unpacked
from bicpick.clustering.data import SKIPPED
from bicpick.clustering.em.e_step import LEAST_NOISE_WEIGHT
from bicpick.clustering.kmeans.candidates import MostProbable, NearestCentre, Rule
from bicpick.clustering.kmeans.model import labels_under
from bicpick.clustering.mixture.model import NOISE
from bicpick.clustering.result import ClusterComparison
from bicpick.clustering.sample import Floats
from bicpick.core.errors import BicpickError
from bicpick.output.saved.document import Entry
from bicpick.output.saved.model import SavedModel
from bicpick.runtime.workers import block_slices

_BLOCK_ROWS = 8_192
_ROUNDING = 1e-6


class SavedClustering(SavedModel):
    """Clusters have the numbers that they had in the search."""

    _columns: Columns

    def __init__(self, document: Entry) -> None:
        super().__init__(document)
        model = document["model"]
        self.family = model["family"].text()
        self.columns = model["columns"].distinct(column["name"].text() for column in model["columns"].items(least=1))
        self._input_names = model["input_columns"].distinct(name.text() for name in model["input_columns"].items())
        components = model["clusters"].items(least=1)
        self._clusters = np.array([cluster.whole(0, len(components) - 1) for cluster in components], dtype=np.int64)
        model["clusters"].require(np.bincount(self._clusters).all(), "numbered from 0, with no number left out")
        self.n_clusters = int(self._clusters.max()) + 1

    def predict(self, data: Any) -> NDArray[np.int64]:
        """The cluster of each row: -1 if it has none, and -2 for noise. A table by name, an array by position."""
        return self._columns.apply(self._labels, data)

    @abstractmethod
    def _labels(self, rows: Floats) -> NDArray[np.int64]: ...

    def _centred_columns(self, model: Entry) -> Columns:
        centres = np.array([column["centre"].number() for column in model["columns"].items()])
        ones, zeros = np.ones(len(centres)), np.zeros(len(centres))
        return Columns(self.columns, centres, ones, zeros, zeros, self._input_names)


class SavedKMeans(SavedClustering):
    def __init__(self, document: Entry) -> None:
        super().__init__(document)
        model, shape = document["model"], (len(self._clusters), len(self.columns))
        self._columns = self._centred_columns(model)
        self._rule: Rule
        if model["rule"].choice({"nearest_centre": True, "most_probable": False}):
            self._rule = NearestCentre(model["multipliers"].array(shape[1], above=0), model["means"].array(*shape))
        else:
            rounding = model["rounding_variances"].array(shape[1], least=0)
            self._rule = MostProbable(
                read_gaussians(model, read_weights(model["weights"], shape[0]), shape[1]), rounding
            )

    def _labels(self, rows: Floats) -> NDArray[np.int64]:
        return labels_under(self._rule, self._clusters, rows)


class SavedMixture(SavedClustering):
    """A clustering that gives each row a probability of each cluster."""

    has_noise = False

    @abstractmethod
    def _log_joint(self, rows: Floats) -> Floats:
        """ln(weight x density), less any constant of the row, with a line per component and then one for any noise."""

    def predict_proba(self, data: Any) -> Floats:
        """Each row's probability of each cluster, and last of any noise. NaN where it has no cluster."""
        return self._columns.apply(self._memberships, data)

    def _memberships(self, rows: Floats) -> Floats:
        owners = np.append(self._clusters, [self.n_clusters] * self.has_noise)
        found, usable = np.full((len(rows), self.n_clusters + self.has_noise), np.nan), ~self._columns.is_skipped(rows)
        places = np.flatnonzero(usable)
        for block in block_slices(len(places), _BLOCK_ROWS):
            with np.errstate(all="ignore"):
                joint = self._log_joint(rows[places[block]])
            if not np.isfinite(peaks := joint.max(axis=0)).all():
                raise BicpickError("A row is too far from every cluster to be placed; check its values and units.")
            shares = np.exp(joint - peaks)
            shares = np.array([shares[owners == cluster].sum(axis=0) for cluster in range(found.shape[1])])
            found[places[block]] = (shares / shares.sum(axis=0)).T
        return found

    def _labels(self, rows: Floats) -> NDArray[np.int64]:
        shares = self._memberships(rows)
        labels = np.where(np.isnan(shares[:, 0]), SKIPPED, shares.argmax(axis=1))
        return np.where(labels == self.n_clusters, NOISE, labels)


class SavedGaussianMixture(SavedMixture):
    def __init__(self, document: Entry) -> None:
        super().__init__(document)
        model, zeros = document["model"], np.zeros(len(self.columns))
        self._columns, self.has_noise = self._centred_columns(model), not model["noise"].is_null
        rest = model["noise"]["weight"].number(above=0) if self.has_noise else 0.0
        self._noise = [model["noise"]["log_density"].number() + math.log(rest)] if self.has_noise else []
        self._gaussians = read_gaussians(model, read_weights(model["weights"], len(self._clusters), rest), len(zeros))
        self._component = component_for(self._gaussians)

    def _log_joint(self, rows: Floats) -> Floats:
        joint = self._component.log_density(self._gaussians, rows) + np.log(unpacked(self._gaussians)[0])[:, None]
        return np.vstack([joint, *(np.full(len(rows), noise) for noise in self._noise)])


def shared_entries(result: ClusterComparison, columns: list[dict[str, Any]], clusters: Any) -> dict[str, Any]:
    return {
        "family": result.best.model.family,
        "input_columns": result.data.columns.input_names,
        "columns": columns,
        "clusters": clusters,
    }


def _centres(columns: Columns) -> list[dict[str, Any]]:
    return [{"name": name, "centre": centre} for name, centre in zip(columns.names, columns.offsets, strict=True)]


def kmeans_entries(result: ClusterComparison) -> dict[str, Any]:
    model = result.best.model
    shared, rule = shared_entries(result, _centres(result.data.columns), model.numbers), model.candidate.rule
    if isinstance(rule, NearestCentre):
        return {**shared, "rule": "nearest_centre", "multipliers": rule.metric, "means": rule.sites}
    return {
        **shared,
        "rule": "most_probable",
        "weights": unpacked(rule.parameters)[0],
        **gaussian_entries(rule.parameters),
        "rounding_variances": rule.rounding,
    }


def mixture_entries(result: ClusterComparison) -> dict[str, Any]:
    model = result.best.model
    noise = {"weight": max(model.noise_weight, LEAST_NOISE_WEIGHT), "log_density": model.noise_log_density}
    return {
        **shared_entries(result, _centres(result.data.columns), np.arange(model.n_clusters)),
        "weights": model.weights,
        **gaussian_entries(model.parameters),
        "noise": None if model.noise_log_density is None else noise,
    }


def gaussian_entries(gaussians: Floats) -> dict[str, Any]:
    _, means, spreads = unpacked(gaussians)
    full, diagonal = {"form": "full", "covariances": spreads}, {"form": "diagonal", "variances": spreads[:, 0]}
    return {"means": means, **(full if spreads.shape[1] > 1 else diagonal), "tail_df": degrees_of_freedom(gaussians)}


def read_weights(entry: Entry, n_components: int, rest: float = 0.0) -> Floats:
    weights = entry.array(n_components, above=0)
    entry.require(abs(weights.sum() + rest - 1) < _ROUNDING, "shares that add up to 1")
    return weights


def read_tail(entry: Entry) -> float:
    """One over the degrees of freedom, and 0 for a Gaussian."""
    return 0.0 if entry["tail_df"].is_null else 1 / entry["tail_df"].number(above=_ROUNDING)


def read_gaussians(entry: Entry, weights: Floats, n_columns: int) -> Floats:
    shape = (len(weights), n_columns)
    if entry["form"].choice({"full": True, "diagonal": False}):
        spreads = entry["covariances"].array(*shape, n_columns)
        entry["covariances"].require(all(map(_is_covariance, spreads)), "symmetric and positive definite")
    else:
        spreads = entry["variances"].array(*shape, above=0)[:, None]
    gaussians = packed(weights, entry["means"].array(*shape), spreads)
    gaussians[:, 0, -1] = read_tail(entry)
    return gaussians


def component_for(gaussians: Floats) -> Gaussian:
    """A family's constraints bind only the fit, so the freest family of this layout scores them all."""
    zeros = np.zeros(gaussians.shape[2] - 1)
    return Gaussian("VVV" if gaussians.shape[1] > 2 else "VVI", zeros, zeros)


@np.errstate(all="ignore")
def _is_covariance(matrix: Floats) -> bool:
    correlations = matrix / np.sqrt(np.diag(matrix)) / np.sqrt(np.diag(matrix))[:, None]
    is_symmetric = np.all(np.abs(correlations - correlations.T) < _ROUNDING)
    return bool(is_symmetric and np.linalg.eigvalsh(correlations)[0] > 0)
