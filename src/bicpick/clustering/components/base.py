"""`Component`: all that EM and the search need to know of a cluster's distribution."""

from abc import ABC, abstractmethod

import numpy as np

from bicpick.clustering.components.packing import unpacked, variances_of
from bicpick.clustering.sample import Floats, Labels, Sample


class Component(ABC):
    """One family of distributions, for all the clusters of a mixture at once, since they may share parameters.

    `parameters` is one array. `parameters[c]` describes cluster c, and its last number is that cluster's
    mixing proportion. `values` has shape (rows, columns), and holds the data less the columns' offsets.
    """

    code: str

    @abstractmethod
    def parameter_counts(self, n_clusters: int) -> dict[str, int]:
        """The free parameters by kind, without the mixing proportions."""

    @abstractmethod
    def log_density(self, parameters: Floats, values: Floats) -> Floats:
        """Shape (clusters, rows). NaN if the parameters describe no distribution."""

    @abstractmethod
    def statistics(self, parameters: Floats, values: Floats, memberships: Floats) -> Floats:
        """Sufficient statistics that add up over blocks of rows. `memberships` has shape (clusters, rows)."""

    @abstractmethod
    def maximise(self, statistics: Floats, parameters: Floats) -> Floats:
        """The M-step. The last number of each cluster is its sum of memberships, which EM turns into a proportion."""

    @abstractmethod
    def is_degenerate(self, parameters: Floats, n_obs: int) -> bool:
        """Whether the likelihood is high only because a cluster has collapsed."""

    @abstractmethod
    def sample(self, parameters: Floats, labels: Labels, random: np.random.Generator) -> Floats:
        """A random row from the cluster that each label names."""

    def start(self, moments: Floats, sample: Sample) -> Floats:
        """First parameters for clusters that lie about where these Gaussian `moments` do (see `packing`).

        By default each row goes to the nearest mean, and `statistics` and `maximise` get empty parameters.
        """
        (weights, means, _), none = unpacked(moments), np.empty(0)
        spreads = np.sqrt(weights @ variances_of(moments))
        distances = np.array([np.square((sample.values - mean) / spreads).sum(axis=1) for mean in means])
        memberships = (np.arange(len(means))[:, None] == distances.argmin(axis=0)) * sample.frequencies
        parameters = self.maximise(self.statistics(none, sample.values, memberships), none)
        parameters.reshape(len(means), -1)[:, -1] /= sample.n_obs
        return parameters

    def rows_needed(self, n_clusters: int) -> int:
        """The fewest observations to which this many clusters can be fitted."""
        return n_clusters

    def is_nested_in(self, other: "Component") -> bool:
        """Whether `other` is a wider family, or has this one as a limit. Such families exchange their fits."""
        return False
