"""A fitted mixture: its parameters, what it says of each row, and new rows drawn from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components.packing import degrees_of_freedom, unpacked, with_layout
from bicpick.clustering.data import SKIPPED, ClusterData
from bicpick.clustering.em.mixture import Mixture
from bicpick.clustering.mixture.noise import Box
from bicpick.clustering.sample import Floats, Sample
from bicpick.core.checks import whole_number
from bicpick.core.notes import counted
from bicpick.runtime.workers import block_slices, random_stream

NOISE = -2


class MixtureModel:
    """A mixture in the data's own units, its clusters numbered from 0 along the first column.

    Whatever is given per row follows the input: a row with a missing value has the label -1 and NaN
    elsewhere. With a noise component, its label is -2 and its membership is the last column.
    """

    def __init__(self, mixture: Mixture, parameters: Floats, data: ClusterData, noise_box: Box | None) -> None:
        self.family = mixture.component.code
        self.parameters = parameters[np.argsort(unpacked(parameters)[1][:, 0], kind="stable")]
        self._data, self._box = data, noise_box
        self._mixture = _RowByRow(mixture, self.parameters, noise_box)

    @property
    def n_clusters(self) -> int:
        return len(self.parameters)

    @property
    def weights(self) -> Floats:
        """Shape (clusters,). With `noise_weight` they add up to 1."""
        return unpacked(self.parameters)[0].copy()

    @property
    def means(self) -> Floats:
        """Shape (clusters, columns)."""
        return unpacked(self.parameters)[1] + self._data.columns.offsets

    @property
    def covariances(self) -> Floats:
        """Shape (clusters, columns, columns), whatever the family. With heavy tails, the scale matrices."""
        return unpacked(with_layout(self.parameters, True))[2].copy()

    @property
    def tail_df(self) -> float | None:
        """The degrees of freedom of Student t components, or None for Gaussians."""
        return degrees_of_freedom(self.parameters)

    @property
    def noise_weight(self) -> float:
        return 0.0 if self._box is None else max(0.0, 1 - float(self.weights.sum()))

    @property
    def noise_log_density(self) -> float | None:
        """ln of the noise component's uniform density, or None without one."""
        return None if self._box is None else self._mixture.mixture.log_noise_density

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

    def labels_of(self, encoded: Floats) -> NDArray[np.int64]:
        """For the package's own use: the labels of rows as the search holds them."""
        return self._mixture.labels(encoded)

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
        sources = [*range(self.n_clusters), NOISE]
        labels = random.choice(sources, whole_number(n_rows, "n_rows"), p=[*self.weights, self.noise_weight])
        rows = self._mixture.mixture.component.sample(self.parameters, labels, random)
        if self._box is not None:
            rows[labels == NOISE] = self._box.sample(int(np.sum(labels == NOISE)), random)
        return rows + self._data.columns.offsets, labels

    @cached_property
    def _label_counts(self) -> NDArray[np.int64]:
        return self._data.total(self._mixture.label_counts, np.add)

    def __repr__(self) -> str:
        noise = "" if self._box is None else " and noise"
        kind = "Gaussian" if self.tail_df is None else "Student t"
        return f"<{self.family} mixture of {counted(self.n_clusters, kind)}{noise}>"


@dataclass(frozen=True, eq=False)
class _RowByRow:
    """What a mixture says of centred rows. It holds no data, so that it can travel to Dask's workers."""

    mixture: Mixture
    parameters: Floats
    box: Box | None

    def labels(self, rows: Floats) -> NDArray[np.int64]:
        labels = np.empty(len(rows), dtype=np.int64)
        for block, scores in self.mixture.log_joint(self.parameters, rows):
            labels[block] = np.where(np.isnan(scores[0]), SKIPPED, scores.argmax(axis=0))
        labels[labels == len(self.parameters)] = NOISE
        return labels

    def label_counts(self, block: Sample) -> NDArray[np.int64]:
        """From the noise's label upwards."""
        counts = np.bincount(self.labels(block.values) - NOISE, block.frequencies, len(self.parameters) - NOISE)
        return counts.astype(np.int64)

    def memberships(self, rows: Floats) -> Floats:
        found = np.empty((len(rows), len(self.parameters) + (self.box is not None)))
        for block, scores in self.mixture.log_joint(self.parameters, rows):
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
        for block, scores in self.mixture.log_joint(self.parameters, rows):
            if self.box is not None:
                scores[-1, ~self.box.holds(rows[block])] = -np.inf
            with np.errstate(invalid="ignore"):
                found[block] = np.logaddexp.reduce(scores, axis=0)
        return found
