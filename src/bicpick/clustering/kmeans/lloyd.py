"""What the two forms of Lloyd's iteration share: `direct` for small jobs, and `bounded` for large ones.

A row belongs to its nearest *site*, the lower number on a tie. Both forms find that by the same sum of squares, column
after column with no fused products, so they agree to the last bit. A site follows its cluster's mean, but only when
the move is worth making, so that a local change stays local.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.kmeans.moments import Places
from bicpick.clustering.sample import Floats, Labels
from bicpick.runtime.jit import kernel

_OVERSHOOT = 1.8  # A site that keeps going one way steps past its mean, which about halves the steps.


class State(NamedTuple):
    """The arrays of one partition, in the metric's units. Those by cluster have spare room past the clusters in use."""

    labels: Labels
    slack: NDArray[np.float32]  # By tile and site; see `bounded`.
    sites: Floats
    drift: Floats  # How far each site has moved since the last assignment.
    heading: Floats  # Its last move.
    sums: Floats
    sizes: Floats
    least_move: Floats  # The squared distance to the mean below which a site stays.

    @property
    def by_cluster(self) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
        return self.sites, self.drift, self.heading, self.sums, self.sizes, self.least_move


class Lloyd(Protocol):
    """The `state` has its labels in this `order` of the rows."""

    order: Places
    state: State

    def settle(self, n_clusters: int, most_steps: int, stop: Places) -> None:
        """Assign rows and move sites in turn, ending on an assignment."""


def state_for(n_rows: int, n_tiles: int, capacity: int, n_columns: int) -> State:
    """With no rows, it serves to move sites from moments that were found elsewhere."""
    return State(
        labels=np.zeros(n_rows, dtype=np.int32),
        slack=np.zeros((n_tiles, capacity), dtype=np.float32),
        sites=np.zeros((capacity, n_columns)),
        drift=np.zeros(capacity),
        heading=np.zeros((capacity, n_columns)),
        sums=np.zeros((capacity, n_columns)),
        sizes=np.zeros(capacity),
        least_move=np.zeros(capacity),
    )


def set_tolerance(state: State, variances: Floats, tolerance: float) -> None:
    """A site moves while its squared distance to the mean is above `tolerance` times the cluster's variance."""
    sites = state.sites[: len(variances)]
    # The floor is the rounding error of a mean, which no number of steps removes.
    state.least_move[: len(variances)] = tolerance * variances + 1e-26 * np.vecdot(sites, sites)


@kernel(paste=True)
def follow_means(
    sites: Floats,
    drift: Floats,
    heading: Floats,
    sums: Floats,
    sizes: Floats,
    least_move: Floats,
    n_clusters: int,
    steps_left: int,
) -> bool:
    """Move the sites that are too far from their means, and say whether any did."""
    any_moved = False
    for site in range(n_clusters):
        size, squared, agreement, drift[site] = sizes[site], 0.0, 0.0, 0.0
        if size == 0 or steps_left == 0:
            continue
        for column in range(sites.shape[1]):
            move = sums[site, column] / size - sites[site, column]
            squared += move * move
            agreement += move * heading[site, column]
            heading[site, column] = move
        if squared > least_move[site]:
            stride = _OVERSHOOT if agreement > 0 and steps_left > 4 else 1.0
            for column in range(sites.shape[1]):
                sites[site, column] += stride * heading[site, column]
            drift[site], any_moved = stride * math.sqrt(squared), True
    return any_moved


@kernel(reorder_sums=True, borrows=True)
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
