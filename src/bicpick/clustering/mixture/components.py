"""Packing and unpacking the array that holds a mixture. Leading axes stack several mixtures."""

import math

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


def expected_log_likelihood(components: Floats, moments: Floats) -> float:
    """Per row and up to a constant, EM's objective for the memberships that gave these unconstrained `moments`."""
    (weights, means, covariances), (shares, centres, spreads) = unpacked(components), unpacked(moments)
    scales = np.sqrt(np.einsum("cii->ci", covariances))
    gaps, units = centres - means, scales[:, None] * scales[:, :, None]
    try:
        roots = np.linalg.cholesky(covariances / units)
    except np.linalg.LinAlgError:
        return -math.inf
    scatter = (spreads + gaps[:, None] * gaps[:, :, None]) / units
    distances = np.einsum("cii->c", np.linalg.solve(covariances / units, scatter))
    half_log_dets = np.log(np.einsum("cii->ci", roots) * scales).sum(axis=1)
    noise = max(1 - shares.sum(), 0) * math.log(max(1 - weights.sum(), 1e-15))
    return float(shares @ (np.log(weights) - half_log_dets - distances / 2) + noise)
