"""k-means for a whole range of counts: up by splits, past the range, and back down by merges.

The range is cut into stretches that depend on the counts alone. Each is an independent task, which
is why the number of threads cannot change a partition.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.kmeans.moments import Moments
from bicpick.clustering.kmeans.partition import Partition
from bicpick.clustering.kmeans.tiles import Tiles
from bicpick.clustering.sample import Floats
from bicpick.clustering.search.starts import scattered
from bicpick.runtime import progress
from bicpick.runtime.workers import Workers, random_stream

T = TypeVar("T")

TOLERANCE = 1e-4
MOST_STEPS = 30
_WORK_AT_TOLERANCE = 1e7  # Rows x columns x clusters. Smaller jobs can afford to converge further.
_APPROACH_ROWS = 5_000
_APPROACH_STEPS = 8
_FEW_SITES = 24
_POLISH_STEPS = 300
_RESTART_WORK = 3e7  # Rows x columns x clusters that random restarts may spend on a stretch.
_MOST_RESTARTS = 3
_HELD_ENTRIES = 2e6
_THREADED_CELLS = 20_000  # Below this the kernels are too short to repay handing over the GIL.


def walk(
    tiles: Tiles, counts: Sequence[int], describe: Callable[[Floats, Moments], T], seed: int, workers: Workers
) -> dict[int, T]:
    """For each of the sorted `counts` that the data can fill, what `describe` makes of the partition of least inertia.

    It gets the sites, which give the labels back, and the moments in the data's units.
    """
    with progress.stage("Fitting k-means", len(counts)) as advance:

        def walk_stretch(stretch: list[int]) -> dict[int, T]:
            best, least = dict[int, T](), dict.fromkeys(stretch, np.inf)
            held = dict[int, tuple[Floats, Moments]]()  # Most are bettered on the way back, and need no describing.
            for partition in _visits(tiles, stretch[0], stretch[-1], seed, workers.stop):
                if partition.inertia < least.get(count := len(partition), 0) * (1 - 1e-12):
                    advance(least[count] == np.inf)
                    least[count], held[count] = partition.inertia, (partition.sites, partition.moments)
                    if len(held) * held[count][1].scatter.size > _HELD_ENTRIES:
                        best[count] = describe(*held.pop(count))
            return best | {count: describe(*each) for count, each in held.items()}

        # The costliest first, so that the threads end together. The lowest is one, since its steps move the most rows.
        stretches = _stretches(counts)
        stretches = stretches[:1] + stretches[:0:-1]
        is_large = tiles.sample.values.size >= _THREADED_CELLS
        found = list(workers.map(walk_stretch, stretches) if is_large else map(walk_stretch, stretches))
    return dict(sorted((count, stop) for best in found for count, stop in best.items()))


def polished(tiles: Tiles, sites: Floats, stop: NDArray[np.int64]) -> Partition:
    """Lloyd's iteration from `sites` until no row changes cluster."""
    partition = Partition(tiles, len(sites), 0.0, stop)
    partition.restart(sites, _POLISH_STEPS)
    return partition


def plain_metric(scales: Floats) -> Floats:
    """The data's own distances, brought near 1 by a power of two, which rounds nothing."""
    return np.full(len(scales), 2.0 ** -np.frexp(scales.max())[1])


def _stretches(counts: Sequence[int]) -> list[list[int]]:
    stretches: list[list[int]] = []
    for count in counts:
        if not stretches or count >= stretches[-1][0] + max(12, stretches[-1][0] // 2):
            stretches.append([])
        stretches[-1].append(count)
    if len(stretches) > 1 and stretches[-1][-1] < 1.15 * stretches[-2][-1]:  # Within that one's overshoot, or nearly.
        stretches[-2:] = [stretches[-2] + stretches[-1]]
    return stretches


def _visits(tiles: Tiles, lowest: int, highest: int, seed: int, stop: NDArray[np.int64]) -> Iterator[Partition]:
    """Each partition on the way, again and again as one mutable object."""
    top = highest + 2 + highest // 10 if highest > 1 else 1
    work = tiles.sample.values.size * top
    tolerance = TOLERANCE * min(1, work / _WORK_AT_TOLERANCE)

    def most_steps(count: int) -> int:
        """Counts past the stretch are only stepping stones, which large jobs need not converge."""
        return _APPROACH_STEPS if count > highest and work > _WORK_AT_TOLERANCE else MOST_STEPS

    partition = Partition(tiles, top, tolerance, stop)
    if lowest > 2:
        partition.restart(_rough_sites(tiles, lowest - 1, stop), _APPROACH_STEPS)
    yield partition
    # A split can empty another cluster, so the attempts are counted rather than the clusters.
    for _ in range(2 * top):
        if len(partition) >= top or not partition.split(1, most_steps(len(partition) + 1)):
            break
        yield partition
    yield from _descent(partition, lowest, most_steps)

    # Small data have many local optima, and the time to try more of them.
    n_restarts = min(int(_RESTART_WORK / (work * top)), _MOST_RESTARTS) if top > 1 else 0
    for restart in range(n_restarts):
        partition = Partition(tiles, top, tolerance, stop)
        points = np.multiply(tiles.sample.values, tiles.metric, order="F")  # NumPy is slow along short lines.
        sites = scattered(points, top, random_stream(seed, lowest, restart))[0]
        partition.restart(sites, MOST_STEPS)
        yield partition
        yield from _descent(partition, lowest, most_steps)


def _rough_sites(tiles: Tiles, n_sites: int, stop: NDArray[np.int64]) -> Floats:
    """The way to the start of a stretch: many splits at a time, on an even thinning of the rows.

    A few sites must each take several groups, and merges from twice as many choose those better than splits do.
    """
    stride, thinned = len(tiles.sample) // max(_APPROACH_ROWS, 50 * n_sites), tiles
    if stride > 1:
        thinned = Tiles(tiles.sample.take(tiles.cells.order[::stride]), tiles.metric, is_ordered=True)
    top = 2 * n_sites if n_sites <= _FEW_SITES else n_sites
    partition = Partition(thinned, top, TOLERANCE, stop)
    for _ in range(2 * top):
        n_splits = min(top - len(partition), 1 + len(partition) // 2)
        if not n_splits or not partition.split(n_splits, _APPROACH_STEPS):
            break
    while len(partition) > n_sites:
        partition.merge(_APPROACH_STEPS // 4)
    return partition.sites


def _descent(partition: Partition, lowest: int, most_steps: Callable[[int], int]) -> Iterator[Partition]:
    while len(partition) > max(lowest, 2):
        partition.merge(most_steps(len(partition) - 1))
        yield partition
