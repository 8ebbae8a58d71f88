"""Packing and unpacking the array that holds a mixture. Leading axes stack several mixtures."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def packed(weights: Floats, means: Floats, covariances: Floats) -> Floats:
    n_columns = means.shape[-1]
    components = np.zeros((*means.shape[:-1], n_columns + 1, n_columns + 1))
    components[..., -1, -1] = weights
    components[..., -1, :-1] = means
    components[..., :-1, :-1] = covariances
    return components


def unpacked(components: Floats) -> tuple[Floats, Floats, Floats]:
    """Views of the weights, means and covariances."""
    return components[..., -1, -1], components[..., -1, :-1], components[..., :-1, :-1]


def moments_of_partition(rows: Floats, labels: NDArray[np.integer]) -> Floats:
    """Each group's share of the rows, mean and covariance."""
    groups = [rows[labels == label] for label in np.unique(labels)]
    means = np.array([group.sum(axis=0) / len(group) for group in groups])
    deviations = (group - mean for group, mean in zip(groups, means, strict=True))
    covariances = np.array([deviation.T @ deviation / len(deviation) for deviation in deviations])
    return packed(np.array([len(group) for group in groups]) / len(rows), means, covariances)
