"""Whether clusters are only pieces of an even stretch of rows, with no gap between them.

Two Gaussians fit a uniform stretch exactly as well as one does, so chance alone would decide such cuts.
"""

import math
from itertools import pairwise

import numpy as np

from bicpick.clustering.kmeans.moments import Floats, Labels, Moments, rows_by_cluster
from bicpick.clustering.kmeans.moves import merges

_FLATNESS = 6  # The power in the flat-topped density exp(-|x / a|^power).
_LEAST_ROWS = 30
_UNLIKE_SHAPES = 0.1  # Log-likelihood per row. Pieces of one even stretch gain less than this off the line.


def has_flat_cut(rows: Floats, labels: Labels, moments: Moments, rounding: Floats, *, clearly: bool = False) -> bool:
    """Along the line between the two likest clusters, one flat-topped density beats their two Gaussians.

    Unless `clearly`, two that differ in shape across that line do not count: they are groups that overlap.
    """
    if len(moments) < 2:
        return False
    pair = list(next(merges(moments, rounding, tilted=False)))
    members, starts = rows_by_cluster(labels, np.isin(np.arange(len(moments)), pair))
    n_rows, sizes = len(members), np.diff(starts)
    if n_rows < _LEAST_ROWS or sizes.min() < 2:
        return False
    direction = _discriminant(moments.take(pair), rounding)
    along, blur = (rows[members] - moments.means[pair[0]]) @ direction, rounding @ np.square(direction)
    variances = np.array([side.var() for side in np.split(along, starts[1:-1])]) + blur
    if variances.min() <= 0:
        return False
    apart = sizes @ (np.log(sizes / n_rows) - np.log(2 * math.pi * math.e * variances) / 2)
    distances = np.abs(along - along.mean()) + math.sqrt(blur)
    width = distances.max() * (_FLATNESS * np.mean((distances / distances.max()) ** _FLATNESS)) ** (1 / _FLATNESS)
    together = -n_rows * (1 / _FLATNESS + math.log(2 * width * math.gamma(1 + 1 / _FLATNESS)))
    if together <= apart + clearly * (2 + 0.04 * n_rows):
        return False
    gain_along = (math.log(along.var() + blur) * n_rows - sizes @ np.log(variances)) / 2
    return clearly or bool(_gain_of_cut(moments.take(pair), rounding) - gain_along < _UNLIKE_SHAPES * n_rows)


def _gain_of_cut(pair: Moments, rounding: Floats) -> float:
    """What two Gaussians of any shape gain over one in all the columns, less their price and without proportions."""
    n_rows, n_columns = pair.sizes.sum(), len(rounding)
    if not pair.is_full or pair.sizes.min() < 10 * n_columns:
        return -math.inf
    three = pair.joined(pair.take([0]).merged(pair.take([1])))
    log_dets = np.linalg.slogdet(three.scatter / three.sizes[:, None, None] + np.diag(rounding))[1]
    gain = (n_rows * log_dets[2] - pair.sizes @ log_dets[:2] - n_columns * (n_columns + 3) / 2 * math.log(n_rows)) / 2
    return float(gain) if np.isfinite(log_dets).all() else -math.inf


def is_even_box(rows: Floats, rounding: Floats) -> bool:
    """Every column is uniform over its range, by Kolmogorov's test, and neighbouring columns are unrelated."""
    n_rows, steps = len(rows), np.sqrt(12 * rounding)
    if n_rows < 3 * _LEAST_ROWS:
        return False
    places = (rows - rows.min(axis=0) + steps / 2) / (np.ptp(rows, axis=0) + steps + 1e-300)
    misfit = np.abs(np.sort(places, axis=0) - (np.arange(n_rows)[:, None] + 0.5) / n_rows).max()
    if misfit > 2 / math.sqrt(n_rows):
        return False
    cells = (3 * places).astype(np.int64).clip(max=2)
    tables = np.array([np.bincount(3 * a + b, minlength=9) for a, b in pairwise(cells.T)])
    return bool(np.all(np.abs(tables - n_rows / 9) < 4.5 * math.sqrt(n_rows / 9)))


def _discriminant(pair: Moments, rounding: Floats) -> Floats:
    gap, n_rows = pair.means[1] - pair.means[0], pair.sizes.sum()
    scales = np.sqrt(pair.diagonals.sum(axis=0) / n_rows + rounding + 1e-12 * gap**2) + 1e-150
    if not pair.is_full or n_rows < 10 * len(gap):
        return gap / scales / scales
    within = (pair.scatter.sum(axis=0) / n_rows + np.diag(rounding)) / scales / scales[:, None]
    return np.linalg.solve(within + 1e-9 * np.eye(len(gap)), gap / scales) / scales
