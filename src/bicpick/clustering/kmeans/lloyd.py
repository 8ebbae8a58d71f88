"""Lloyd's iteration on tiles, doing work only where centres moved.

A row belongs to its nearest *site*, the lower number on a tie. A site follows its cluster's mean,
but only when the move is worth making, so that a local change stays local.

`slack[t, j]` is a lower bound on how much farther site j is than their own site, over the rows of
tile t. It falls as sites drift, and site j is looked at only once it reaches zero. This is Elkan's
(2003) idea with one bound per tile, which leaves the distances to vector instructions.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.kmeans.moments import Moments, aligned
from bicpick.clustering.kmeans.tiles import TILE
from bicpick.clustering.sample import Floats, Labels
from bicpick.runtime.jit import kernel

_OVERSHOOT = 1.8  # A site that keeps going one way steps past its mean, which about halves the steps.
_ROUND_DOWN = 1 - 1e-6  # Keeps a single-precision bound a lower bound.


class State(NamedTuple):
    """The arrays of one partition. Those by cluster have spare room past the clusters in use."""

    labels: Labels  # In tile order.
    slack: NDArray[np.float32]
    sites: Floats
    drift: Floats  # How far each site has moved since the last assignment.
    heading: Floats  # Its last move.
    sums: Floats
    sizes: Floats
    least_move: Floats  # The squared distance to the mean below which a site stays.
    scratch: Floats


def state_for(n_rows: int, capacity: int, n_columns: int) -> State:
    """With no rows, it serves to move sites from moments that were found elsewhere."""
    return State(
        labels=np.zeros(n_rows, dtype=np.int32),
        slack=np.zeros((-(-n_rows // TILE), capacity), dtype=np.float32),
        sites=np.zeros((capacity, n_columns)),
        drift=np.zeros(capacity),
        heading=np.zeros((capacity, n_columns)),
        sums=np.zeros((capacity, n_columns)),
        sizes=np.zeros(capacity),
        least_move=np.zeros(capacity),
        scratch=scratch_for(capacity),
    )


def set_tolerance(state: State, moments: Moments, tolerance: float) -> None:
    """A site moves while its squared distance to the mean is above `tolerance` times the cluster's variance."""
    # The floor is the rounding error of a mean, which no number of steps removes.
    floor = 1e-26 * np.square(state.sites[: len(moments)]).sum(axis=1)
    state.least_move[: len(moments)] = tolerance * moments.diagonals.sum(axis=1) / moments.sizes + floor


def scratch_for(n_clusters: int) -> Floats:
    """Room for one tile: a row of squared distances per site, then the least of them, then whose that is."""
    return aligned((n_clusters + 2, TILE))


def nearest_sites(values: Floats, metric: Floats, sites: Floats) -> tuple[Labels, Floats]:
    """Labels and squared distances by the very arithmetic of `settle`, so that sites can rebuild a partition."""
    labels, squared = np.empty(len(values), dtype=np.int32), np.empty(len(values))
    cell, scratch = aligned((values.shape[1], TILE)), scratch_for(len(sites))
    _label(np.ascontiguousarray(values), metric, np.array(sites), np.arange(len(sites)), cell, scratch, labels, squared)
    return labels, squared


@kernel(reorder_sums=True)
def _measure(cell: Floats, sites: Floats, near: NDArray[np.int64], scratch: Floats) -> None:
    """Fill `scratch` for one tile and the sites in `near`."""
    n_columns = len(cell)
    least, owner = scratch[-2], scratch[-1]
    for lane in range(TILE):
        least[lane], owner[lane] = np.inf, near[0]
    for place in range(len(near)):
        site, squared = near[place], scratch[place]
        for lane in range(TILE):
            squared[lane] = 0.0
        for a in range(0, n_columns - 3, 4):
            s0, s1, s2, s3 = sites[site, a], sites[site, a + 1], sites[site, a + 2], sites[site, a + 3]
            for lane in range(TILE):
                g0, g1 = cell[a, lane] - s0, cell[a + 1, lane] - s1
                g2, g3 = cell[a + 2, lane] - s2, cell[a + 3, lane] - s3
                squared[lane] += g0 * g0 + g1 * g1 + g2 * g2 + g3 * g3
        for a in range(n_columns - n_columns % 4, n_columns):
            s0 = sites[site, a]
            for lane in range(TILE):
                g0 = cell[a, lane] - s0
                squared[lane] += g0 * g0
        for lane in range(TILE):
            distance, best, holder = squared[lane], least[lane], owner[lane]
            least[lane] = distance if distance < best else best
            owner[lane] = site if distance < best else holder


@kernel
def _label(
    values: Floats,
    metric: Floats,
    sites: Floats,
    every_site: NDArray[np.int64],
    cell: Floats,
    scratch: Floats,
    labels: Labels,
    squared: Floats,
) -> None:
    for first in range(0, len(values), TILE):
        n_lanes = min(TILE, len(values) - first)
        for lane in range(TILE):
            row = np.uint64(first + min(lane, n_lanes - 1))
            for column in range(len(metric)):
                cell[column, lane] = values[row, column] * metric[column]
        _measure(cell, sites, every_site, scratch)
        for lane in range(n_lanes):
            labels[first + lane], squared[first + lane] = int(scratch[-1, lane]), scratch[-2, lane]


@kernel
def _renew_slack(slack: NDArray[np.float32], near: NDArray[np.int64], scratch: Floats) -> None:
    """The least gap in squared distance, turned into a distance where that makes it smallest: at the farthest row.

    Floats that are not negative keep their order as integers, whose extremes vectorise.
    """
    least, reach_bits = scratch[-2], np.int64(0)
    for lane in range(TILE):
        reach_bits = max(reach_bits, np.float64(least[lane]).view(np.int64))
    reach = np.int64(reach_bits).view(np.float64)
    for place in range(len(near)):
        gap_bits = np.int64(2**63 - 1)
        for lane in range(TILE):
            gap_bits = min(gap_bits, np.float64(scratch[place, lane] - least[lane]).view(np.int64))
        gap = np.int64(gap_bits).view(np.float64)
        slack[near[place]] = (np.sqrt(reach + gap) - np.sqrt(reach)) * _ROUND_DOWN


@kernel
def _assign(cells: Floats, frequencies: Floats, state: State, n_clusters: int, stop: NDArray[np.int64]) -> None:
    """Give each row to its nearest site, and keep sums, sizes and bounds up to date."""
    labels, sites, drift, sums, sizes = state.labels, state.sites, state.drift, state.sums, state.sizes
    moved, near = np.empty(n_clusters, dtype=np.int64), np.empty(n_clusters, dtype=np.int64)
    owner, n_moved = state.scratch[-1], 0
    for site in range(n_clusters):
        moved[n_moved] = site
        n_moved += drift[site] > 0
    for tile in range(len(cells)):
        if stop[0]:
            return
        slack, own_drift, is_touched = state.slack[tile], 0.0, False
        for place in range(n_moved):
            site = moved[place]
            if slack[site] <= 0:
                own_drift = max(own_drift, drift[site])
            slack[site] = (slack[site] - drift[site]) * _ROUND_DOWN
            is_touched |= slack[site] <= 0
        if not is_touched:
            continue
        n_near = 0
        for site in range(n_clusters):
            slack[site] = (slack[site] - own_drift) * _ROUND_DOWN
            near[n_near] = site
            n_near += slack[site] <= 0
        if n_near == 1:
            continue
        cell = cells[tile]
        _measure(cell, sites, near[:n_near], state.scratch)
        _renew_slack(slack, near[:n_near], state.scratch)
        for lane in range(min(TILE, len(labels) - tile * TILE)):
            old, new = labels[tile * TILE + lane], int(owner[lane])
            if old != new:
                labels[tile * TILE + lane], frequency = new, frequencies[tile * TILE + lane]
                sizes[old] -= frequency
                sizes[new] += frequency
                for column in range(len(cell)):
                    sums[old, column] -= frequency * cell[column, lane]
                    sums[new, column] += frequency * cell[column, lane]


@kernel
def follow_means(state: State, n_clusters: int, steps_left: int) -> bool:
    """Move the sites that are too far from their means, and say whether any did."""
    sites, heading, any_moved = state.sites, state.heading, False
    for site in range(n_clusters):
        size, squared, agreement = state.sizes[site], 0.0, 0.0
        if size == 0:
            continue
        for column in range(sites.shape[1]):
            move = state.sums[site, column] / size - sites[site, column]
            squared += move * move
            agreement += move * heading[site, column]
            heading[site, column] = move
        if squared > state.least_move[site]:
            stride = _OVERSHOOT if agreement > 0 and steps_left > 5 else 1.0
            for column in range(sites.shape[1]):
                sites[site, column] += stride * heading[site, column]
            state.drift[site] = stride * np.sqrt(squared)
            any_moved = True
    return any_moved


@kernel
def settle(
    cells: Floats, frequencies: Floats, state: State, n_clusters: int, most_steps: int, stop: NDArray[np.int64]
) -> None:
    """Assign rows and move sites in turn, ending on an assignment."""
    for step in range(most_steps):
        _assign(cells, frequencies, state, n_clusters, stop)
        for site in range(n_clusters):
            state.drift[site] = 0.0
        if step == most_steps - 1 or stop[0] or not follow_means(state, n_clusters, most_steps - step):
            return


@kernel(reorder_sums=True)
def cheapest_merge(means: Floats, sizes: Floats) -> tuple[int, int]:
    """The two clusters, lower number first, whose union adds least to the inertia."""
    least, first, second = np.inf, 0, 1
    for b in range(len(sizes)):
        for a in range(b):
            squared = 0.0
            for column in range(means.shape[1]):
                gap = means[a, column] - means[b, column]
                squared += gap * gap
            if squared * sizes[a] * sizes[b] < least * (sizes[a] + sizes[b]):
                least, first, second = squared * sizes[a] * sizes[b] / (sizes[a] + sizes[b]), a, b
    return first, second
