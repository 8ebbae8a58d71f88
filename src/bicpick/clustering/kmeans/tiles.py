"""Rows regrouped into tiles of near neighbours, so that one bound can rule a centre out for a whole tile."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.kmeans.direct import is_small
from bicpick.clustering.kmeans.moments import Moments, aligned, moments_of
from bicpick.clustering.kmeans.ordering import TILE, spatial_order
from bicpick.clustering.sample import Floats, Sample
from bicpick.runtime.jit import kernel

Singles = NDArray[np.float32]


class Cells(NamedTuple):
    """The row at place p, which is lane p % TILE of tile p // TILE, is the point `values[order[p]] * metric`.

    `offsets[tile, :, lane]` is that point less the tile's `origins`, in single precision, and `norms` is its squared
    length. Columns of zeros bring the offsets to a multiple of four, and the last row fills up the last tile.
    """

    values: Floats
    frequencies: Floats
    order: NDArray[np.int64]
    metric: Floats
    origins: Floats
    offsets: Singles
    norms: Singles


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


def cells_of(sample: Sample, metric: Floats, order: NDArray[np.int64]) -> Cells:
    values, frequencies, metric = (
        np.require(each, np.float64, ["C", "W"]) for each in (sample.values, sample.frequencies, metric)
    )
    n_tiles, n_columns = -(-len(order) // TILE), len(metric)
    origins = values[order[np.minimum(np.arange(n_tiles) * TILE + TILE // 2, len(order) - 1)]] * metric
    offsets = aligned((n_tiles, n_columns + -n_columns % 4, TILE), np.float32)
    offsets[:, n_columns:], norms = 0, np.empty((n_tiles, TILE), dtype=np.float32)
    _fill(values, order, metric, origins, offsets, norms)
    return Cells(values, frequencies, order, metric, origins, offsets, norms)


@kernel
def _fill(
    values: Floats, order: NDArray[np.int64], metric: Floats, origins: Floats, offsets: Singles, norms: Singles
) -> None:
    for tile in range(len(offsets)):
        for lane in range(TILE):
            place, norm = tile * TILE + lane, 0.0
            row = np.uint64(order[place if place < len(order) else len(order) - 1])
            for column in range(len(metric)):
                offset = values[row, column] * metric[column] - origins[tile, column]
                offsets[tile, column, lane] = offset
                norm += offset * offset
            norms[tile, lane] = norm
