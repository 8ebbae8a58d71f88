"""`KMeansModel`: one partition, for labels, centres and prediction."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.components.packing import degrees_of_freedom, unpacked, with_layout
from bicpick.clustering.data import SKIPPED, ClusterData
from bicpick.clustering.em.fused import FusedMixture
from bicpick.clustering.kmeans.candidates import Candidate, Rule, moments_under, partition_mixture
from bicpick.clustering.kmeans.moments import Moments
from bicpick.clustering.sample import Floats
from bicpick.core.fit import Fit


@dataclass(frozen=True, eq=False)
class KMeansModel:
    """Clusters are numbered from 0 by the mean of the first column. Everything is in the data's own units.

    Labels are not stored, and away from the lead neither are moments: their first use takes a pass over the data.
    """

    _data: ClusterData = field(repr=False)
    candidate: Candidate = field(repr=False)

    @property
    def n_clusters(self) -> int:
        return self.candidate.n_clusters

    @property
    def family(self) -> str:
        return self.candidate.code

    @property
    def columns(self) -> tuple[str, ...]:
        return self._data.columns.names

    @property
    def assigned_by(self) -> str:
        """The nearest centre in "raw" or "standardized" units, or the most probable cluster if "refined"."""
        return self.candidate.source

    @property
    def inertia(self) -> float:
        """The sum of squared distances from each row to its cluster's mean."""
        return self.candidate.inertias[0]

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """One per input row; -1 where the row was skipped."""
        return self._data.per_row(partial(labels_under, self.candidate.rule, self.numbers))

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self._moments.sizes[self._order].astype(np.int64)

    @property
    def weights(self) -> Floats:
        return self.sizes / self._data.n_obs

    @property
    def means(self) -> Floats:
        """Shape (clusters, columns). With heavy tails, the locations of the Student t's."""
        return unpacked(self.gaussians)[1][self._order] + self._data.columns.offsets

    @property
    def centres(self) -> Floats:
        """The same as `means`."""
        return self.means

    @property
    def covariances(self) -> Floats:
        """Shape (clusters, columns, columns), rounding included. With heavy tails, the scale matrices."""
        return unpacked(with_layout(self.gaussians, True))[2][self._order]

    @property
    def tail_df(self) -> float | None:
        """The degrees of freedom of the Student t tails, or None for Gaussian clusters."""
        return degrees_of_freedom(self.gaussians)

    def labels_of(self, encoded: Floats) -> NDArray[np.int64]:
        """For the package's own use: the labels of rows as the search holds them."""
        return labels_under(self.candidate.rule, self.numbers, encoded)

    def predict(self, new_rows: Any) -> NDArray[np.int64]:
        """The cluster of each new row, by the rule that labelled the data; -1 where a value is missing."""
        return self._data.columns.apply(partial(labels_under, self.candidate.rule, self.numbers), new_rows)

    def as_mixture(self) -> Fit:
        """These parameters scored as a mixture, which unlike a partition compares with other densities."""
        data, zeros = self._data, np.zeros(self._data.n_columns)
        mixture = FusedMixture(component=Gaussian(self.family, zeros, zeros), scales=data.columns.scales)
        counts = mixture.parameter_counts(self.n_clusters)
        return Fit(
            data.total(partial(mixture.mixture_log_likelihood, self.gaussians), add),
            sum(counts.values()),
            data.n_obs,
            parameter_counts=counts,
            observations=data.observations("density"),
            model=self,
        )

    def __repr__(self) -> str:
        return f"KMeansModel(n_clusters={self.n_clusters}, family={self.family!r})"

    @cached_property
    def _moments(self) -> Moments:
        return self.candidate.moments or self._data.total(partial(moments_under, self.candidate.rule), Moments.merged)

    @cached_property
    def gaussians(self) -> Floats:
        """The fitted clusters as the search holds them (see `packing`), in the order of the candidate's rule."""
        if self.candidate.tails is not None:
            tails = self.candidate.tails.copy()
            tails[:, -1, -1] = self._moments.sizes / self._data.n_obs
            return tails
        columns = self._data.columns
        return partition_mixture(self.family, columns).component.start(self._moments.packed(columns.rounding))

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.lexsort(unpacked(self.gaussians)[1].T[::-1])

    @property
    def numbers(self) -> NDArray[np.int64]:
        """The label of each cluster of the candidate's rule."""
        return np.argsort(self._order)


def labels_under(rule: Rule, numbers: NDArray[np.int64], values: Floats) -> NDArray[np.int64]:
    if not np.isnan(values.sum()):
        return numbers[rule(values)]
    complete = ~np.isnan(values).any(axis=1)
    labels = np.full(len(values), SKIPPED, dtype=np.int64)
    labels[complete] = numbers[rule(values[complete])]
    return labels
