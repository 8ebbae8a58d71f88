"""A fitted mixture: its parameters, what it says of each row, and new rows drawn from it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.blocks import random_stream
from bicpick.checks import whole_number
from bicpick.clustering.data import SKIPPED, ClusterData
from bicpick.clustering.mixture.components import Floats, unpacked
from bicpick.clustering.mixture.densities import weighted_log_densities
from bicpick.clustering.mixture.e_step import NO_NOISE
from bicpick.clustering.mixture.noise import Box
from bicpick.notes import counted

NOISE = -2


class MixtureModel:
    """A Gaussian mixture in the data's own units, its clusters numbered from 0 along the first column.

    Whatever is given per row follows the input: a row with a missing value has the label -1 and NaN
    elsewhere. With a noise component, its label is -2 and its membership is the last column.
    """

    def __init__(self, family: str, components: Floats, data: ClusterData, noise_box: Box | None) -> None:
        self.family = family
        self._components = components[np.argsort(unpacked(components)[1][:, 0], kind="stable")]
        self._data, self._box = data, noise_box
        self._log_noise_density = NO_NOISE if noise_box is None else -noise_box.log_volume

    @property
    def n_clusters(self) -> int:
        return len(self._components)

    @property
    def weights(self) -> Floats:
        """Shape (clusters,). With `noise_weight` they add up to 1."""
        return unpacked(self._components)[0].copy()

    @property
    def means(self) -> Floats:
        """Shape (clusters, columns)."""
        return unpacked(self._components)[1] + self._data.columns.offsets

    @property
    def covariances(self) -> Floats:
        """Shape (clusters, columns, columns), whatever the family."""
        return unpacked(self._components)[2].copy()

    @property
    def noise_weight(self) -> float:
        return 0.0 if self._box is None else max(0.0, 1 - float(self.weights.sum()))

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """Each input row's most probable cluster."""
        return self._data.in_input_order(self._per_row(self._data.values, self._labels))

    @property
    def sizes(self) -> NDArray[np.int64]:
        """How many rows have each label."""
        return np.bincount(self.labels - NOISE, minlength=self.n_clusters - NOISE)[-NOISE:]

    @property
    def memberships(self) -> Floats:
        """Each input row's probability of belonging to each cluster."""
        return self._data.in_input_order(self._per_row(self._data.values, self._memberships), np.nan)

    @property
    def uncertainty(self) -> Floats:
        """For each input row, the probability that its label is wrong."""
        doubts = self._per_row(self._data.values, lambda scores: 1 - self._memberships(scores).max(axis=1))
        return self._data.in_input_order(doubts, np.nan)

    def predict(self, new_rows: Any) -> NDArray[np.int64]:
        """The most probable cluster of each row: a table by column name, or an array by position."""
        return self._per_row(self._data.columns.read(new_rows), self._labels)

    def predict_proba(self, new_rows: Any) -> Floats:
        """The memberships of each row."""
        return self._per_row(self._data.columns.read(new_rows), self._memberships)

    def log_density(self, new_rows: Any) -> Floats:
        """ln of the density at each row. Over the clustered rows it adds up to the log-likelihood."""
        rows = self._data.columns.read(new_rows)
        found = np.empty(len(rows))
        for block, scores in weighted_log_densities(rows, self._components, self._log_noise_density):
            if self._box is not None:
                scores[-1, ~self._box.holds(rows[block])] = -np.inf
            with np.errstate(invalid="ignore"):
                found[block] = np.logaddexp.reduce(scores, axis=0)
        return found

    def density(self, new_rows: Any) -> Floats:
        return np.exp(self.log_density(new_rows))

    def sample(self, n_rows: int, seed: int = 0) -> tuple[Floats, NDArray[np.int64]]:
        """Random rows from the mixture, and the cluster that each came from."""
        random = random_stream(whole_number(seed, "seed"))
        weights, means, covariances = unpacked(self._components)
        sources = [*range(self.n_clusters), NOISE]
        labels = random.choice(sources, whole_number(n_rows, "n_rows"), p=[*weights, self.noise_weight])
        rows = random.standard_normal((len(labels), means.shape[1]))
        for cluster, (mean, root) in enumerate(zip(means, np.linalg.cholesky(covariances), strict=True)):
            rows[labels == cluster] = mean + rows[labels == cluster] @ root.T
        if self._box is not None:
            rows[labels == NOISE] = self._box.sample(int(np.sum(labels == NOISE)), random)
        return rows + self._data.columns.offsets, labels

    def _per_row(self, rows: Floats, of_scores: Callable[[Floats], NDArray[Any]]) -> NDArray[Any]:
        kind = of_scores(np.empty((self.n_clusters + 1, 0)))
        found = np.empty((len(rows), *kind.shape[1:]), kind.dtype)
        for block, scores in weighted_log_densities(rows, self._components, self._log_noise_density):
            found[block] = of_scores(scores)
        return found

    def _labels(self, scores: Floats) -> NDArray[np.int64]:
        labels = scores.argmax(axis=0)
        labels[labels == self.n_clusters] = NOISE
        labels[np.isnan(scores[0])] = SKIPPED
        return labels

    def _memberships(self, scores: Floats) -> Floats:
        scores = scores[:-1] if self._box is None else scores
        shares = np.exp(scores - scores.max(axis=0))
        return (shares / shares.sum(axis=0)).T

    def __repr__(self) -> str:
        noise = "" if self._box is None else " and noise"
        return f"<{self.family} mixture of {counted(self.n_clusters, 'Gaussian')}{noise}>"
