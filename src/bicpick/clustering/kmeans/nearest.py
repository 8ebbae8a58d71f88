"""The nearest site of each row, by the very arithmetic of Lloyd's iteration, so that sites can rebuild a partition."""

import numpy as np

from bicpick.clustering.kmeans.bounded import BoundedLloyd
from bicpick.clustering.kmeans.cells import TILE, cells_of
from bicpick.clustering.kmeans.direct import DirectLloyd, is_small
from bicpick.clustering.sample import Floats, Labels, Sample
from bicpick.runtime.workers import block_slices

_BLOCK_TILE_COLUMNS = 4_096  # Tiles x columns that stay in the cache between being filled and being measured.


def nearest_labels(values: Floats, metric: Floats, sites: Floats) -> Labels:
    """`metric` scales each column of the `values`, and the `sites` are in those units."""
    labels, is_direct = np.zeros(len(values), dtype=np.int32), is_small(len(values), len(metric), len(sites))
    length = TILE * max(_BLOCK_TILE_COLUMNS // len(metric), 8)
    for rows in block_slices(len(values), length) if len(sites) > 1 else ():
        block = Sample(values[rows], np.zeros(rows.stop - rows.start))  # Rows of no weight leave the sums alone.
        lloyd = (
            DirectLloyd(block, metric, len(sites))
            if is_direct
            else BoundedLloyd(cells_of(block, metric, np.arange(len(block))), len(sites))
        )
        lloyd.state.sites[:], lloyd.state.drift[:] = sites, 1
        lloyd.settle(len(sites), 1, np.zeros(1, dtype=np.int64))
        labels[rows] = lloyd.state.labels
    return labels
