"""A fitted mixture for a table: its clusters, its parameters, and what it says of each row."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.clustering.data import SKIPPED, ClusterData
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.table import estimates
from bicpick.clustering.table.parts.base import Places
from bicpick.clustering.table.product import TableMixture
from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted


class ClustersModel:
    """A mixture whose components are joined into clusters. Clusters are numbered from 0 for the largest.

    Whatever is given per row follows the input. A row with no value at all has the label -1, and NaN elsewhere.
    Parameters are given per component, and `component_clusters` says which cluster each belongs to.
    """

    def __init__(self, mixture: TableMixture, parameters: Floats, clusters: Places, data: ClusterData) -> None:
        order = np.lexsort(np.array([-parameters[:, -1], clusters]))
        self.mixture, self.parameters, self.component_clusters = mixture, parameters[order], clusters[order]
        self.family, self._data = mixture.component.code, data
        self._by_row = _ClustersByRow(mixture, self.parameters, self.component_clusters)

    @property
    def n_components(self) -> int:
        return len(self.parameters)

    @property
    def n_clusters(self) -> int:
        return int(self.component_clusters[-1]) + 1

    @property
    def weights(self) -> Floats:
        """The clusters' shares of the population."""
        return np.bincount(self.component_clusters, self.component_weights).astype(np.float64)

    @property
    def component_weights(self) -> Floats:
        return self.parameters[:, -1].copy()

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """Each input row's most probable cluster."""
        return self._data.per_row(self._by_row.labels)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """How many rows have each label."""
        return self._data.total(self._by_row.label_counts, np.add)

    @property
    def memberships(self) -> Floats:
        """Each input row's probability of belonging to each cluster."""
        return self._data.per_row(self._by_row.memberships, np.nan)

    @property
    def uncertainty(self) -> Floats:
        """For each input row, the probability that its label is wrong."""
        return self._data.per_row(self._by_row.uncertainty, np.nan)

    def labels_of(self, encoded: Floats) -> NDArray[np.int64]:
        """For the package's own use: the labels of rows as the search holds them."""
        return self._by_row.labels(encoded)

    def predict(self, new_rows: Any) -> NDArray[np.int64]:
        """The most probable cluster of each row: a table by column name, or an array by position.

        A gap leaves the other columns to decide. A level that the fitted rows did not have gives -1, and one warning.
        """
        return self._data.columns.apply(self._by_row.labels, new_rows)

    def predict_proba(self, new_rows: Any) -> Floats:
        """The memberships of each row."""
        return self._data.columns.apply(self._by_row.memberships, new_rows)

    def log_density(self, new_rows: Any) -> Floats:
        """ln of the likelihood of each row's observed cells. Over the clustered rows it adds up to the fit's."""
        return self._data.columns.apply(self._by_row.log_density, new_rows)

    def treatment(self) -> pd.DataFrame:
        """A row for each column: its `type`, `n_levels`, `power` and `shift`, the `heaps` that have a probability
        of their own, whether a rating is `ordered`, and whether it is modelled as `differing` between components."""
        return estimates.treatment_frame(self.mixture.component)

    def item_probabilities(self) -> pd.DataFrame:
        """The probability of each level or heap, indexed by column and level, with a column for each component."""
        return estimates.item_probabilities(self.mixture.component, self.parameters)

    def measurements(self) -> estimates.MeasurementEstimates:
        """Each component's means and covariances of the continuous columns, after their Box-Cox powers."""
        return estimates.measurement_estimates(self.mixture.component, self.parameters)

    def count_means(self) -> pd.DataFrame:
        """A row for each count column: each component's mean, and the negative binomial's `shape`."""
        return estimates.count_means(self.mixture.component, self.parameters)

    def __repr__(self) -> str:
        return f"<{counted(self.n_clusters, 'cluster')} from {counted(self.n_components, f'{self.family} component')}>"


@dataclass(frozen=True, eq=False)
class _ClustersByRow:
    """What a mixture says of encoded rows. It holds no data, so that it can travel to Dask's workers."""

    mixture: TableMixture
    parameters: Floats
    clusters: Places

    def labels(self, rows: Floats) -> NDArray[np.int64]:
        labels = np.empty(len(rows), dtype=np.int64)
        for block, shares, densities in self._blocks(rows):
            labels[block] = np.where(np.isnan(densities), SKIPPED, shares.argmax(axis=0))
        return labels

    def label_counts(self, block: Sample) -> NDArray[np.int64]:
        return np.bincount(self.labels(block.values), block.frequencies, self.clusters[-1] + 1).astype(np.int64)

    def memberships(self, rows: Floats) -> Floats:
        found = np.empty((len(rows), self.clusters[-1] + 1))
        for block, shares, _ in self._blocks(rows):
            found[block] = shares.T
        return found

    def uncertainty(self, rows: Floats) -> Floats:
        found = np.empty(len(rows))
        for block, shares, _ in self._blocks(rows):
            found[block] = 1 - shares.max(axis=0)
        return found

    def log_density(self, rows: Floats) -> Floats:
        found = np.empty(len(rows))
        for block, _, densities in self._blocks(rows):
            found[block] = densities
        return found

    def _blocks(self, rows: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """The memberships, with a line for each cluster, and the log-densities."""
        firsts = np.flatnonzero(np.diff(self.clusters, prepend=-1))
        for block, joint in self.mixture.log_joint(self.parameters, rows):
            is_empty = np.isnan(rows[block]).all(axis=1)
            peaks = np.where(is_empty, np.nan, joint.max(axis=0))
            if not np.isfinite(peaks[~is_empty]).all():
                raise BicpickError("A row is too far from every cluster to be placed; check its values and units.")
            shares = np.add.reduceat(np.exp(joint[:-1] - peaks), firsts)
            yield block, shares / shares.sum(axis=0), peaks + np.log(shares.sum(axis=0))
