"""Rows regrouped into tiles of near neighbours, so that one bound can rule a centre out for a whole tile."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bicpick.clustering.kmeans.cells import Cells, cells_of
from bicpick.clustering.kmeans.direct import is_small
from bicpick.clustering.kmeans.moments import Moments, moments_of
from bicpick.clustering.kmeans.ordering import spatial_order
from bicpick.clustering.sample import Floats, Sample


@dataclass(frozen=True, eq=False)
class Tiles:
    """`metric` scales each column, and so defines the distance. Small jobs never ask for the `cells`."""

    sample: Sample
    metric: Floats
    is_ordered: bool = False

    @cached_property
    def cells(self) -> Cells:
        values, metric = np.require(self.sample.values, np.float64, ["C", "W"]), self.metric
        return cells_of(
            self.sample, metric, np.arange(len(values)) if self.is_ordered else spatial_order(values, metric)
        )

    @cached_property
    def whole(self) -> Moments:
        return moments_of(self.sample, np.zeros(len(self.sample), dtype=np.int32), 1)


def tiled(sample: Sample, metric: Floats) -> Tiles:
    """What a large table's threads will share is made at once."""
    tiles = Tiles(sample, metric)
    if not is_small(*sample.values.shape):
        _ = tiles.cells, tiles.whole
    return tiles
