"""The array that holds a set of Gaussians: a fitted mixture, or the moments of some clusters.

For d columns its shape is (clusters, d + 1, d + 1), or (clusters, 2, d + 1) where only variances are kept.
`[c, :-1, :-1]` is a covariance or a row of variances, `[c, -1, :-1]` a mean, `[c, -1, -1]` a mixing proportion,
and `[c, 0, -1]` one over the degrees of freedom, which is 0 for a Gaussian. Leading axes stack several.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.sample import Floats, Sample


def packed(weights: Floats, means: Floats, covariances: Floats) -> Floats:
    """`covariances` has shape (clusters, d, d), or (clusters, 1, d) for variances."""
    gaussians = np.zeros((len(means), covariances.shape[1] + 1, means.shape[1] + 1))
    gaussians[:, -1, -1], gaussians[:, -1, :-1], gaussians[:, :-1, :-1] = weights, means, covariances
    return gaussians


def unpacked(gaussians: Floats) -> tuple[Floats, Floats, Floats]:
    """Views of the weights, means and covariances."""
    return gaussians[..., -1, -1], gaussians[..., -1, :-1], gaussians[..., :-1, :-1]


def variances_of(gaussians: Floats) -> Floats:
    """A view with shape (clusters, columns)."""
    return gaussians[..., 0, :-1] if gaussians.shape[-2] == 2 else np.einsum("...ii->...i", gaussians[..., :-1, :-1])


def with_layout(gaussians: Floats, is_full: bool) -> Floats:
    """With full covariances, or with variances alone."""
    size = gaussians.shape[-1]
    if gaussians.shape[-2] == (size if is_full else 2):
        return gaussians
    other = np.zeros((*gaussians.shape[:-2], size if is_full else 2, size))
    other[..., -1, :], other[..., 0, -1] = gaussians[..., -1, :], gaussians[..., 0, -1]
    variances_of(other)[:] = variances_of(gaussians)
    return other


def degrees_of_freedom(gaussians: Floats) -> float | None:
    """None unless they are Student t's."""
    return 1 / float(gaussians[0, 0, -1]) if gaussians[0, 0, -1] else None


def moments_of_memberships(sample: Sample, memberships: NDArray[Any]) -> Floats:
    """Each cluster's share of the rows, mean and covariance. `memberships` has shape (clusters, rows)."""
    weights = memberships * sample.frequencies
    shares = weights / weights.sum(axis=1, keepdims=True)
    means = shares @ sample.values
    gaps = (sample.values - mean for mean in means)
    covariances = np.array([gap.T * own @ gap for own, gap in zip(shares, gaps, strict=True)])
    return packed(weights.sum(axis=1) / sample.n_obs, means, covariances)
