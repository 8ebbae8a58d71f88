"""Starts for one count from a mixture with a cluster fewer or a cluster more."""

import numpy as np

from bicpick.clustering.mixture.components import Floats, unpacked
from bicpick.clustering.mixture.densities import weighted_log_densities

_REACH = 0.85  # How far, in standard deviations, the halves of a split lie from their parent.


def splits(moments: Floats, scales: Floats, most: int, random: np.random.Generator) -> list[Floats]:
    """Cut components in two: the bulkiest along their longest axes, then some along random ones."""
    weights, _, covariances = unpacked(moments)
    variances, axes = np.linalg.eigh(covariances / scales / scales[:, None])
    spreads = np.sqrt(np.maximum(variances, 0))
    n_longest = min(len(moments), most - most // 3)
    bulk = weights * spreads[:, -1] * random.uniform(0.5, 1, len(moments))
    parents = [*np.argsort(-bulk)[:n_longest], *random.integers(len(moments), size=most // 3)]
    starts = []
    for number, c in enumerate(parents):
        if number < n_longest:
            shift = _REACH * scales * axes[c, :, -1] * spreads[c, -1]
        else:
            direction = random.normal(size=len(scales))
            shift = _REACH * scales * (axes[c] @ (spreads[c] * direction)) / np.sqrt(direction @ direction)
        start = moments[[*range(len(moments)), c]]
        start[c, -1, -1] /= 2
        start[c, :-1, :-1] -= shift * shift[:, None]
        start[-1] = start[c]
        start[c, -1, :-1] += shift
        start[-1, -1, :-1] -= shift
        starts.append(start)
    return starts


def merges(components: Floats, scales: Floats, most: int) -> list[Floats]:
    """Join the pairs whose union is closest to one Gaussian, by Runnalls' (2007) bound on the loss."""
    weights, means, covariances = unpacked(components)
    first, second = _close_pairs(means / scales)
    total = weights[first] + weights[second]
    share, gap = (weights[first] / total)[:, None, None], means[first] - means[second]
    unions = share * covariances[first] + (1 - share) * (covariances[second] + share * gap[:, None] * gap[:, :, None])
    sizes = weights * np.linalg.slogdet(covariances)[1]
    losses = total * np.linalg.slogdet(unions)[1] - sizes[first] - sizes[second]
    starts = []
    for pair in np.argsort(losses)[:most]:
        kept, absorbed = first[pair], second[pair]
        start = components.copy()
        start[kept, -1, -1] = total[pair]
        start[kept, -1, :-1] = means[absorbed] + share[pair, 0] * gap[pair]
        start[kept, :-1, :-1] = unions[pair]
        start[absorbed] = start[-1]
        starts.append(start[:-1])
    return starts


def _close_pairs(means: Floats) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a few components; of many, a number of pairs that grows only as they do."""
    first, second = np.nonzero(np.tri(len(means), k=-1, dtype=bool).T)
    if len(first) <= 5 * len(means):
        return first, second
    closest = np.argsort(np.square(means[first] - means[second]).sum(axis=1))[: 5 * len(means)]
    return first[closest], second[closest]


def births(rows: Floats, components: Floats, log_noise_density: float) -> list[Floats]:
    """Add a light component of typical shape where the fit is worst: splits overlook a small, far group."""
    worst = [
        (peaks.min(), block.start + int(peaks.argmin()))
        for block, scores in weighted_log_densities(rows, components, log_noise_density)
        for peaks in [scores[:-1].max(axis=0)]
    ]
    weights, _, covariances = unpacked(components)
    starts = []
    for _, row in sorted(worst)[:2]:
        start = components[[*range(len(components)), 0]]
        start[-1, :-1, :-1] = np.tensordot(weights / weights.sum(), covariances, 1)
        start[-1, -1] = [*rows[row], min(0.1, 10 / len(rows))]
        start[:, -1, -1] *= weights.sum() / start[:, -1, -1].sum()
        starts.append(start)
    return starts
