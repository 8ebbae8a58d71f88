"""What few mixtures need beyond their sums: log-densities row by row, and EM's objective."""

import math
from collections.abc import Iterator

import numpy as np

from bicpick.clustering.mixture.components import Floats, unpacked
from bicpick.clustering.mixture.e_step import LEAST_NOISE_WEIGHT
from bicpick.numerics.matrices import whitener
from bicpick.runtime.workers import block_slices

_BLOCK_ROWS = 4_096


def weighted_log_densities(
    rows: Floats, components: Floats, log_noise_density: float
) -> Iterator[tuple[slice, Floats]]:
    """For each block of rows, ln(weight x density) with a line per component and a last one for the noise."""
    weights, means, _ = unpacked(components)
    n_columns = rows.shape[1]
    whiteners = np.zeros((len(components), n_columns, n_columns))
    log_dets = np.array([whitener(*pair, n_columns, False) for pair in zip(components, whiteners, strict=True)])
    heights = np.log(weights) - (log_dets + n_columns * np.log(2 * np.pi)) / 2
    noise_score = log_noise_density + np.log(max(1 - weights.sum(), LEAST_NOISE_WEIGHT))
    room = np.empty((3, n_columns * min(len(rows), _BLOCK_ROWS)))
    for block in block_slices(len(rows), _BLOCK_ROWS):
        columns, gaps, standard = (part[: rows[block].size].reshape(n_columns, -1) for part in room)
        columns[:] = rows[block].T
        scores = np.full((len(components) + 1, columns.shape[1]), noise_score)
        for c, (height, mean, to_standard) in enumerate(zip(heights, means, whiteners, strict=True)):
            np.matmul(to_standard, np.subtract(columns, mean[:, None], out=gaps), out=standard)
            scores[c] = height - np.einsum("ij,ij->j", standard, standard) / 2
        yield block, scores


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
    noise = max(1 - shares.sum(), 0) * math.log(max(1 - weights.sum(), LEAST_NOISE_WEIGHT))
    return float(shares @ (np.log(weights) - half_log_dets - distances / 2) + noise)
