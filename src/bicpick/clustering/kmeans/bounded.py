"""Lloyd's iteration on tiles, doing work only where sites moved.

`slack[t, j]` is a lower bound on how much farther site j is than their own site, over the rows of
tile t. It falls as sites drift, and site j is looked at only once it reaches zero. This is Elkan's
(2003) idea with one bound per tile, which leaves the distances to vector instructions.

Those are products in single precision. A row whose nearest sites are within their rounding error of each
other is measured again in double precision, so every label is the one that double precision gives.
"""

import math
from typing import Any

import numpy as np

from bicpick.clustering.kmeans import cells, lloyd
from bicpick.clustering.kmeans.cells import TILE, Singles, TiledRows
from bicpick.clustering.kmeans.lloyd import follow_means
from bicpick.clustering.kmeans.moments import Places, aligned
from bicpick.clustering.sample import Floats, Labels
from bicpick.runtime.jit import kernel

_ROUND_DOWN = 1 - 1e-6  # Keeps a single-precision bound a lower bound.
_ROUNDING = 2.0**-24
_VOTE = 2**15  # More than any site's number.


class BoundedLloyd:
    def __init__(self, rows: TiledRows, capacity: int) -> None:
        self.order, self._cells = rows.order, rows._replace(offsets=rows.offsets.ravel())
        self.state = lloyd.state_for(len(rows.order), len(rows.offsets), capacity, len(rows.metric))
        # Sites are scored in pairs, so an odd one has a spare line beside it.
        lines, slopes = aligned((capacity + 3, TILE), np.float32), np.zeros((capacity + 1, rows.offsets.shape[1]), "f")
        lines[:], (moved, near) = 0, np.empty((2, capacity), dtype=np.int64)
        self._room = moved, near, slopes, lines[2:].ravel(), lines[0], lines[1].view(np.int32)

    def settle(self, n_clusters: int, most_steps: int, stop: Places) -> None:
        arguments: list[Any] = [*self._cells, *self.state, *self._room, n_clusters, most_steps, stop]
        _settle(*arguments)


@kernel(reorder_sums=True, borrows=True)
def _measure(
    offsets: Singles,
    norms: Singles,
    origins: Floats,
    sites: Floats,
    slack: Singles,
    near: Places,
    slopes: Singles,
    scores: Singles,
    limits: Singles,
    votes: Labels,
    tile: int,
    n_near: int,
) -> None:
    """Put the squared distances of a tile's rows from the `near` sites in `scores`, and renew its slack.

    Each site that may be a row's nearest, its score being within the row's limit, adds `_VOTE` and its number to
    the row's `votes`. With x the row's offset and r its distance from a site, the error of a score is below
    (columns + 4) `_ROUNDING` (6 x^2 + 3 r^2). An overflow makes the limit infinite or NaN, which admits every site.
    """
    n_columns = sites.shape[1]
    for place in range(n_near):
        site, norm = np.uint64(near[place]), 0.0
        for column in range(n_columns):
            offset = sites[site, column] - origins[tile, column]
            slopes[place, column] = -2 * offset
            norm += offset * offset
        for lane in range(TILE):
            scores[np.uint64(place * TILE + lane)] = np.float32(norm) + norms[tile, lane]
    # Flat arrays with unsigned indices spare the compiler most of its tests for overlap and for negative indices.
    for block in range(slopes.shape[1] >> 2):
        a, start = 4 * block, (tile * slopes.shape[1] + 4 * block) * TILE
        for pair in range((n_near + 1) >> 1):
            p, q = 2 * pair, 2 * pair + 1
            p0, p1, p2, p3 = slopes[p, a], slopes[p, a + 1], slopes[p, a + 2], slopes[p, a + 3]
            q0, q1, q2, q3 = slopes[q, a], slopes[q, a + 1], slopes[q, a + 2], slopes[q, a + 3]
            for lane in range(TILE):
                at, first, second = start + lane, np.uint64(p * TILE + lane), np.uint64(q * TILE + lane)
                x0, x1 = offsets[np.uint64(at)], offsets[np.uint64(at + TILE)]
                x2, x3 = offsets[np.uint64(at + 2 * TILE)], offsets[np.uint64(at + 3 * TILE)]
                scores[first] += x0 * p0 + x1 * p1 + x2 * p2 + x3 * p3
                scores[second] += x0 * q0 + x1 * q1 + x2 * q2 + x3 * q3
    # Floats that are not negative keep their order as integers, whose extremes vectorise.
    for lane in range(TILE):
        votes[lane] = 2**31 - 1
    for place in range(n_near):
        for lane in range(TILE):
            votes[lane] = min(votes[lane], np.float32(scores[np.uint64(place * TILE + lane)]).view(np.int32))
    error, reach_bits = np.float32(6 * (n_columns + 4) * _ROUNDING), np.int32(0)
    for lane in range(TILE):
        least, norm = np.int32(votes[lane]).view(np.float32), norms[tile, lane]
        limits[lane], votes[lane] = least + error * (norm + norm + least + np.float32(1e-25)), 0
        reach_bits = max(reach_bits, np.float32(limits[lane]).view(np.int32))
    reach = np.float64(np.int32(reach_bits).view(np.float32))
    for place in range(n_near):
        vote, gap_bits = np.int32(_VOTE + near[place]), np.int32(2**31 - 1)
        for lane in range(TILE):
            gap = scores[np.uint64(place * TILE + lane)] - limits[lane]
            votes[lane] += vote & (np.int32(gap > 0) - 1)
            gap_bits = min(gap_bits, np.float32(gap).view(np.int32))
        # The least gap in squared distance is the smallest distance at the farthest row.
        farther = 0.999 * (math.sqrt(reach + np.int32(gap_bits).view(np.float32)) - math.sqrt(reach))
        slack[tile, near[place]] = farther if 0 < farther < np.inf else 0.0


@kernel(calls=(cells, lloyd), borrows=True)
def _settle(
    values: Floats,
    frequencies: Floats,
    order: Places,
    metric: Floats,
    origins: Floats,
    offsets: Singles,
    norms: Singles,
    labels: Labels,
    slack: Singles,
    sites: Floats,
    drift: Floats,
    heading: Floats,
    sums: Floats,
    sizes: Floats,
    least_move: Floats,
    moved: Places,
    near: Places,
    slopes: Singles,
    scores: Singles,
    limits: Singles,
    votes: Labels,
    n_clusters: int,
    most_steps: int,
    stop: Places,
) -> None:
    for step in range(most_steps):
        n_moved = 0
        for site in range(n_clusters):
            moved[n_moved] = site
            n_moved += drift[site] > 0
        for tile in range(len(norms)):
            own_drift, is_touched, n_near = 0.0, False, np.int64(0)
            for place in range(n_moved):
                mover = np.uint64(moved[place])
                if slack[tile, mover] <= 0 and drift[mover] > own_drift:
                    own_drift = drift[mover]
                slack[tile, mover] = (slack[tile, mover] - drift[mover]) * _ROUND_DOWN
                is_touched |= slack[tile, mover] <= 0
            if not is_touched or stop[0]:
                continue
            for site in range(n_clusters):
                slack[tile, site] = (slack[tile, site] - own_drift) * _ROUND_DOWN
                near[n_near] = site
                n_near += slack[tile, site] <= 0
            if n_near == 1:
                continue
            _measure(offsets, norms, origins, sites, slack, near, slopes, scores, limits, votes, tile, int(n_near))
            first = tile * TILE
            for lane in range(TILE if first + TILE < len(order) else len(order) - first):
                old, new = labels[first + lane], votes[lane] - _VOTE
                if old == new:
                    continue
                row, least = np.uint64(order[first + lane]), np.inf
                if new >= _VOTE:
                    new = near[0]
                    for place in range(n_near):
                        if not scores[place * TILE + lane] - limits[lane] > 0:
                            squared = 0.0
                            for column in range(len(metric)):
                                gap = values[row, column] * metric[column] - sites[near[place], column]
                                squared += gap * gap
                            if squared < least:
                                least, new = squared, near[place]
                labels[first + lane], frequency = new, frequencies[row]
                if old != new and frequency:
                    sizes[old] -= frequency
                    sizes[new] += frequency
                    for column in range(len(metric)):
                        share = frequency * (values[row, column] * metric[column])
                        sums[old, column] -= share
                        sums[new, column] += share
        if (
            not follow_means(sites, drift, heading, sums, sizes, least_move, n_clusters, most_steps - step - 1)
            or stop[0]
        ):
            return
