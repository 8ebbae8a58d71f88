"""Rows in tiles, laid out for vector instructions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.kmeans.moments import aligned
from bicpick.clustering.sample import Floats, Sample
from bicpick.runtime.jit import kernel

Singles = NDArray[np.float32]

TILE = 128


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


@kernel(borrows=True)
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
