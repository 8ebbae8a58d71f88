"""`KMeansModel`: one partition, for labels, centres and prediction."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.data import SKIPPED, ClusterData
from bicpick.clustering.kmeans.board import Entry
from bicpick.clustering.kmeans.moments import Floats, Moments, moments_of
from bicpick.clustering.kmeans.rules import Densities, Rule
from bicpick.clustering.kmeans.shapes import TAILS, fitted_spread, parameter_counts
from bicpick.core.fit import Fit


@dataclass(frozen=True, eq=False)
class KMeansModel:
    """Clusters are numbered from 0 by the mean of the first column. Everything is in the data's own units.

    Labels are not stored, and away from the lead neither are moments: their first use takes a pass over the data.
    """

    _data: ClusterData = field(repr=False)
    _entry: Entry = field(repr=False)

    @property
    def n_clusters(self) -> int:
        return len(self._entry)

    @property
    def family(self) -> str:
        return self._entry.code

    @property
    def columns(self) -> tuple[str, ...]:
        return self._data.columns.names

    @property
    def assigned_by(self) -> str:
        """The nearest centre in "raw" or "standardized" units, or the most probable cluster if "refined"."""
        return self._entry.source

    @property
    def inertia(self) -> float:
        """The sum of squared distances from each row to its cluster's mean."""
        return self._entry.inertias[0]

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """One per input row; -1 where the row was skipped."""
        return self._data.per_row(partial(_labels, self._entry.rule, self._numbers))

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self._moments.sizes[self._order].astype(np.int64)

    @property
    def weights(self) -> Floats:
        return self.sizes / self._data.n_obs

    @property
    def means(self) -> Floats:
        """Shape (clusters, columns). With heavy tails, the locations of the Student t's."""
        return self._densities.means[self._order] + self._data.columns.offsets

    @property
    def centres(self) -> Floats:
        """The same as `means`."""
        return self.means

    @property
    def covariances(self) -> Floats:
        """Shape (clusters, columns, columns), rounding included. With heavy tails, the scale matrices."""
        fitted = self._densities.spread.covariances
        full = fitted if fitted.ndim == 3 else fitted[:, :, None] * np.eye(fitted.shape[1])
        return np.broadcast_to(full, (self.n_clusters, *full.shape[1:]))[self._order]

    @property
    def tail_df(self) -> float | None:
        """The degrees of freedom of the Student t tails, or None for Gaussian clusters."""
        return None if self._entry.tails is None else self._entry.tails.df

    def predict(self, new_rows: Any) -> NDArray[np.int64]:
        """The cluster of each new row, by the rule that labelled the data; -1 where a value is missing."""
        return self._data.columns.apply(partial(_labels, self._entry.rule, self._numbers), new_rows)

    def as_mixture(self) -> Fit:
        """These parameters scored as a mixture, which unlike a partition compares with other densities."""
        data = self._data
        counts = parameter_counts(self.family, self.n_clusters, data.n_columns)
        return Fit(
            data.total(replace(self._densities, rounding=np.zeros(data.n_columns)).mixture_log_likelihood, add),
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
        return self._entry.moments or self._data.total(partial(_moments_under, self._entry.rule), Moments.merged)

    @cached_property
    def _densities(self) -> Densities:
        moments, rounding = self._moments, self._data.columns.rounding
        weights = moments.sizes / moments.sizes.sum()
        if self._entry.tails is not None:
            return replace(self._entry.tails, weights=weights)
        return Densities(
            weights, moments.means, fitted_spread(self.family.removesuffix(TAILS), moments, rounding), rounding
        )

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.lexsort(self._densities.means.T[::-1])

    @property
    def _numbers(self) -> NDArray[np.int64]:
        return np.argsort(self._order)


def _labels(rule: Rule, numbers: NDArray[np.int64], values: Floats) -> NDArray[np.int64]:
    if not np.isnan(values.sum()):
        return numbers[rule.assign(values)]
    complete = ~np.isnan(values).any(axis=1)
    labels = np.full(len(values), SKIPPED, dtype=np.int64)
    labels[complete] = numbers[rule.assign(values[complete])]
    return labels


def _moments_under(rule: Rule, values: Floats) -> Moments:
    return moments_of(values, rule.assign(values), len(rule))
