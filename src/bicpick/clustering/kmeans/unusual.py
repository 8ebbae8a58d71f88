"""The rows that a uniform sample does not speak for, such as those of a rare cluster.

They are too few to draw by chance and too many, once picked out, for a fair sample. So a search runs
on the sample alone and again with them, and all the rows decide between what the two find.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.kmeans.lloyd import nearest_sites
from bicpick.clustering.kmeans.moments import Floats, Labels, rows_by_cluster
from bicpick.clustering.kmeans.rules import Densities, NearestSite
from bicpick.clustering.kmeans.shapes import Spread

_ROWS_PER_REGION = 40


@dataclass(frozen=True, eq=False)
class Unusual:
    """From each region, the unusual rows with the lowest of their random keys."""

    rows: Floats
    regions: Labels
    keys: Floats

    def merged(self, other: "Unusual") -> "Unusual":
        rows = np.concatenate([self.rows, other.rows])
        return _thinned(rows, np.append(self.regions, other.regions), np.append(self.keys, other.keys))


@dataclass(frozen=True, eq=False)
class Regions:
    """A row is unusual if it is far from its site, or if the sample has few rows there."""

    rule: NearestSite
    reach: Floats  # Per region, the squared distance beyond which a row is unusual.

    @classmethod
    def around(cls, rule: NearestSite, sample: Floats) -> "Regions":
        labels, squared = nearest_sites(sample, rule.metric, rule.sites)
        rows, starts = rows_by_cluster(labels, np.ones(len(rule), dtype=np.bool_))
        few = min(_ROWS_PER_REGION, len(sample) / len(rule) / 8)
        usual = [
            np.sort(own)[len(own) * 19 // 20] if len(own) > few else -1 for own in np.split(squared[rows], starts[1:-1])
        ]
        # About one in ten million rows of a Gaussian cluster lies this many times farther.
        return cls(rule, np.array(usual) * (1 + 6 / np.sqrt(sample.shape[1])))

    def unusual(self, values: Floats, keys: Floats) -> Unusual:
        """Rows with an infinite key, which are in the sample already, are passed over."""
        labels, squared = nearest_sites(values, self.rule.metric, self.rule.sites)
        far = np.flatnonzero(squared > self.reach[labels])
        far = far[keys[far] < np.inf]
        return _thinned(values[far], labels[far], keys[far])


def unexplained(rows: Floats, fitted: Densities, n_sampled: int, n_obs: int) -> NDArray[np.bool_]:
    """Which rows lie farther out than any of `n_obs` should, from every sizeable Gaussian fitted to the sample."""
    is_solid = fitted.weights >= min(_ROWS_PER_REGION / n_sampled, fitted.weights.max() / 8)
    spread = fitted.spread
    if len(spread.covariances) > 1:
        spread = Spread(spread.covariances[is_solid], spread.log_dets[is_solid])
    solid = Densities(fitted.weights[is_solid], fitted.means[is_solid], spread, fitted.rounding)
    # Wilson and Hilferty's (1931) approximation to a far quantile of chi-squared.
    n_columns, variance = rows.shape[1], 2 / (9 * rows.shape[1])
    return solid.locate(rows)[1] > n_columns * (1 - variance + math.sqrt(2 * math.log(n_obs) * variance)) ** 3


def _thinned(rows: Floats, regions: Labels, keys: Floats) -> Unusual:
    order = np.lexsort((keys, regions))
    place_in_region = np.arange(len(order)) - np.searchsorted(regions[order], regions[order])
    kept = order[place_in_region < _ROWS_PER_REGION]
    return Unusual(rows[kept], regions[kept], keys[kept])
