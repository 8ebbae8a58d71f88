"""First guesses for a mixture, which every family of a count shares. Most good fits come from its neighbours."""

from collections.abc import Sequence

import numpy as np

from bicpick.clustering.components.packing import moments_of_memberships
from bicpick.clustering.sample import Floats, Sample
from bicpick.runtime.workers import random_stream

_RANDOM_CELLS = 5_000  # Rows x columns that the random partitions beyond the first may take.
_MOST_RANDOM = 8
_FIRST_NOISE_WEIGHT = 0.15


def first_starts(
    scales: Floats, has_noise: bool, seed: int, sample: Sample, counts: Sequence[int]
) -> dict[int, list[Floats]]:
    """The moments of equal slices along the rows' longest axis, and of the nearest of centres drawn far apart."""
    starts = sample.derived.setdefault((first_starts, has_noise, seed), {})  # Repeats of a search ask again.
    if new := [count for count in counts if count not in starts]:
        starts |= _drawn(scales, has_noise, seed, sample, new)
    return {count: starts[count] for count in counts}


def _drawn(
    scales: Floats, has_noise: bool, seed: int, sample: Sample, counts: Sequence[int]
) -> dict[int, list[Floats]]:
    standard = sample.values / scales
    order = np.argsort(np.linalg.svd(standard, full_matrices=False)[0][:, 0], kind="stable")
    ranks = (np.cumsum(sample.frequencies[order]) - 1)[np.argsort(order)]
    starts = {}
    for count in counts:
        random, n_random = random_stream(seed, 2, count), min(1 + _RANDOM_CELLS // standard.size, _MOST_RANDOM)
        partitions = [ranks * count // sample.n_obs]
        partitions += [scattered(standard, count, random)[1] for _ in range(n_random * (count > 1))]
        memberships = [np.arange(count)[:, None] == labels for labels in partitions]
        starts[count] = [moments_of_memberships(sample, each) for each in memberships if each.any(axis=1).all()]
        for start in starts[count]:
            start[:, -1, -1] *= 1 - has_noise * _FIRST_NOISE_WEIGHT
    return starts


def scattered(rows: Floats, n_centres: int, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Centres, each the best of a few rows drawn by their squared distance (k-means++), and each row's nearest."""
    chosen, columns = [random.integers(len(rows))], np.ascontiguousarray(rows.T)
    labels, squared = np.zeros(len(rows)), np.square(rows - rows[chosen[0]]).sum(axis=1)
    while len(chosen) < n_centres and squared.any():
        drawn = np.searchsorted(np.cumsum(squared), random.random(3) * squared.sum()).clip(max=len(rows) - 1)
        gaps = columns - rows[drawn, :, None]
        distances = np.einsum("ijk,ijk->ik", gaps, gaps)
        best = np.minimum(distances, squared).sum(axis=1).argmin()
        labels[distances[best] < squared], squared = len(chosen), np.minimum(distances[best], squared)
        chosen.append(drawn[best])
    return rows[chosen], labels
