"""Whether neighbouring clusters have a gap between them, or are only slices of a continuum."""

from collections.abc import Iterator

import numpy as np

from bicpick.clustering.components.packing import unpacked, variances_of
from bicpick.clustering.sample import Floats, Labels, Sample
from bicpick.clustering.search.moves import likest_pairs
from bicpick.core.notes import Note, counted

_PLACES = np.linspace(-0.2, 1.2, 29)  # Along the line from one cluster's mean, at 0, to the other's, at 1.
_BANDWIDTH = 0.08
_DIP = 0.5  # A gap is where the density falls below this share of the lower peak.
_LEAST_ROWS = 15  # Fewer show neither a gap nor its absence.


def n_separate_groups(moments: Floats, sample: Sample, labels: Labels) -> int:
    """The number of clusters once those with no gap between them are joined, chains of them included."""
    sizes, groups = np.bincount(labels, sample.frequencies, len(moments)), np.arange(len(moments))
    for first, second in likest_pairs(moments)[0][: 3 * len(moments)]:
        if groups[first] != groups[second] and min(sizes[first], sizes[second]) >= _LEAST_ROWS:
            density, lower_peak = _profile(moments, [first, second], sample, labels)
            # A few rows in a tail make a peak of their own, so only those of some height count.
            if not np.any((density < _DIP * lower_peak) & (lower_peak > _LEAST_ROWS / 10)):
                groups[groups == groups[second]] = groups[first]
    return len(set(groups))


def gap_notes(n_clusters: int, n_groups: int) -> Iterator[Note]:
    """A continuum is where most of the clusters are no groups of their own."""
    if n_groups < n_clusters:
        message = (
            f"Some of the {n_clusters} clusters have hardly a gap between them: the density of the rows shows "
            f"{counted(n_groups, 'separate group')}. Look at the plot before you treat each cluster as a group."
        )
        yield Note("no_gaps", message, doubt=True)
    if 2 * n_groups <= n_clusters:
        message = (
            "The score improves by cutting a skewed, curved or evenly filled stretch of rows into more pieces, so "
            "the best count grows with the rows and is no property of the population. Treat the clusters as "
            "segments, and not as kinds."
        )
        yield Note("continuum", message, doubt=True)


def has_clear_gap(moments: Floats, sample: Sample, labels: Labels) -> bool:
    """Whether the density between the two likest clusters dips by more than chance would make it."""
    density, lower_peak = _profile(moments, likest_pairs(moments)[0][0].tolist(), sample, labels)
    return bool(np.any((density < _DIP * lower_peak) & (lower_peak - density > 2 * np.sqrt(lower_peak + density))))


def _profile(moments: Floats, clusters: list[int], sample: Sample, labels: Labels) -> tuple[Floats, Floats]:
    """Along two clusters' discriminant axis: the rows near each place, and at the lower of the peaks around it."""
    pair, members = moments[clusters], sample.take(np.flatnonzero((labels == clusters[0]) | (labels == clusters[1])))
    weights, means, covariances = unpacked(pair)
    scales = np.sqrt(weights @ variances_of(pair))
    gap = direction = (means[1] - means[0]) / scales
    if pair.shape[1] > 2 and members.n_obs >= 10 * len(gap):
        within = np.tensordot(weights, covariances, 1) / scales / scales[:, None]
        direction = np.linalg.solve(within + 1e-9 * np.eye(len(gap)), gap)
    along = (members.values - means[0]) @ (direction / scales) / (direction @ gap)
    density = np.exp(-np.square((_PLACES[:, None] - along) / _BANDWIDTH).clip(max=100) / 2) @ members.frequencies
    return density, np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
