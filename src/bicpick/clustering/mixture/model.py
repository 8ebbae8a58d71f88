"""A fitted mixture: its parameters, what it says of each row, and new rows drawn from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.data import SKIPPED, ClusterData
from bicpick.clustering.mixture.components import Floats, unpacked
from bicpick.clustering.mixture.densities import weighted_log_densities
from bicpick.clustering.mixture.e_step import NO_NOISE
from bicpick.clustering.mixture.noise import Box
from bicpick.core.checks import whole_number
from bicpick.core.notes import counted
from bicpick.runtime.workers import block_slices, random_stream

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
        self._mixture = _RowByRow(self._components, noise_box)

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
        return self._data.per_row(self._mixture.labels)

    @property
    def sizes(self) -> NDArray[np.int64]:
        """How many rows have each label."""
        return self._label_counts[-NOISE:].copy()

    @property
    def noise_size(self) -> int:
        return int(self._label_counts[0])

    @property
    def memberships(self) -> Floats:
        """Each input row's probability of belonging to each cluster."""
        return self._data.per_row(self._mixture.memberships, np.nan)

    @property
    def uncertainty(self) -> Floats:
        """For each input row, the probability that its label is wrong."""
        return self._data.per_row(self._mixture.uncertainty, np.nan)

    def predict(self, new_rows: Any) -> NDArray[np.int64]:
        """The most probable cluster of each row: a table by column name, or an array by position."""
        return self._data.columns.apply(self._mixture.labels, new_rows)

    def predict_proba(self, new_rows: Any) -> Floats:
        """The memberships of each row."""
        return self._data.columns.apply(self._mixture.memberships, new_rows)

    def log_density(self, new_rows: Any) -> Floats:
        """ln of the density at each row. Over the clustered rows it adds up to the log-likelihood."""
        return self._data.columns.apply(self._mixture.log_density, new_rows)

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

    @cached_property
    def _label_counts(self) -> NDArray[np.int64]:
        return self._data.total(self._mixture.label_counts, np.add)

    def __repr__(self) -> str:
        noise = "" if self._box is None else " and noise"
        return f"<{self.family} mixture of {counted(self.n_clusters, 'Gaussian')}{noise}>"


@dataclass(frozen=True, eq=False)
class _RowByRow:
    """What a mixture says of centred rows. It holds no data, so that it can travel to Dask's workers."""

    components: Floats
    box: Box | None

    def labels(self, rows: Floats) -> NDArray[np.int64]:
        labels = np.empty(len(rows), dtype=np.int64)
        for block, scores in self._scores(rows):
            labels[block] = np.where(np.isnan(scores[0]), SKIPPED, scores.argmax(axis=0))
        labels[labels == len(self.components)] = NOISE
        return labels

    def label_counts(self, rows: Floats) -> NDArray[np.int64]:
        """From the noise's label upwards."""
        return np.bincount(self.labels(rows) - NOISE, minlength=len(self.components) - NOISE)

    def memberships(self, rows: Floats) -> Floats:
        found = np.empty((len(rows), len(self.components) + (self.box is not None)))
        for block, scores in self._scores(rows):
            shares = np.exp(scores[: found.shape[1]] - scores.max(axis=0))
            found[block] = (shares / shares.sum(axis=0)).T
        return found

    def uncertainty(self, rows: Floats) -> Floats:
        found = np.empty(len(rows))
        for block in block_slices(len(rows)):
            found[block] = 1 - self.memberships(rows[block]).max(axis=1)
        return found

    def log_density(self, rows: Floats) -> Floats:
        found = np.empty(len(rows))
        for block, scores in self._scores(rows):
            if self.box is not None:
                scores[-1, ~self.box.holds(rows[block])] = -np.inf
            with np.errstate(invalid="ignore"):
                found[block] = np.logaddexp.reduce(scores, axis=0)
        return found

    def _scores(self, rows: Floats) -> Iterator[tuple[slice, Floats]]:
        return weighted_log_densities(rows, self.components, NO_NOISE if self.box is None else -self.box.log_volume)
