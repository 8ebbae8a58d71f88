"""Merges and splits that may raise the classification likelihood where k-means would not make them."""

from collections.abc import Iterator
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.kmeans.moments import Floats, Moments

_NEIGHBOURS = 6
_SPLIT_ROWS = 600
_MOST_DIRECTIONS = 24  # Of each kind.
_LEAST_SIDE = 4


def merges(moments: Moments, rounding: Floats, *, tilted: bool) -> Iterator[tuple[int, int]]:
    """Pairs to join in turn, each the least loss of likelihood, numbered as `joined` leaves the clusters."""
    if not (tilted and moments.is_full):
        moments = Moments(moments.sizes, moments.means, moments.diagonals)
    n_columns, n_rows = len(rounding), moments.sizes.sum()
    # A few rows' worth of the pooled covariance keeps small clusters from looking infinitely tight.
    pooled_variances = moments.diagonals.sum(axis=0) / n_rows + rounding
    pooled_variances += 1e-12 * moments.means.var(axis=0) + 1e-300
    prior_rows = 2 + (n_columns if moments.is_full else 0)

    def loss(clusters: Moments) -> Floats:
        sizes = clusters.sizes
        extra = (sizes[:, None] * rounding + prior_rows * pooled_variances) / pooled_variances
        if clusters.is_full:
            scatter = clusters.scatter / np.sqrt(pooled_variances) / np.sqrt(pooled_variances)[:, None]
            log_dets = np.linalg.slogdet(scatter + extra[:, :, None] * np.eye(n_columns))[1]
        else:
            log_dets = np.log(clusters.scatter / pooled_variances + extra).sum(axis=1)
        return sizes * ((log_dets - n_columns * np.log(sizes + prior_rows)) / 2 - np.log(sizes))

    def price(clusters: NDArray[np.int64]) -> None:
        places = moments.means / np.sqrt(pooled_variances)
        near = [np.argsort(np.square(places - places[j]).sum(axis=1))[: _NEIGHBOURS + 1] for j in clusters]
        first, second = np.repeat(clusters, len(near[0])), np.concatenate(near)
        added = loss(moments.take(first).merged(moments.take(second))) - own[first] - own[second]
        prices[first, second] = prices[second, first] = np.where(first == second, np.inf, added)

    prices, own = np.full((len(moments), len(moments)), np.inf), loss(moments)
    price(np.arange(len(moments)))
    while len(moments) > 1:
        first, second = sorted(map(int, np.unravel_index(prices.argmin(), prices.shape)))
        yield first, second
        moments = joined(moments, first, second)
        kept = np.arange(len(prices)) != second
        prices, own = prices[kept][:, kept], own[kept]
        prices[first] = prices[:, first] = np.inf
        own[first] = loss(moments.take([first]))[0]
        price(np.array([first]))


def joined(moments: Moments, first: int, second: int) -> Moments:
    """The union takes the place of `first`, which is the lower number."""
    numbers = np.arange(len(moments))
    union = moments.take([first]).merged(moments.take([second]))
    return moments.replaced(numbers == first, union).take(numbers != second)


def best_split(rows: Floats, rounding: Floats) -> tuple[float, NDArray[np.bool_]]:
    """The cut of one cluster's rows that is cleanest beside a Gaussian's: its gain in likelihood, and one side.

    Gaps lie along any axis, the shortest principal one included, so many directions are tried.
    """
    if len(rows) < 2 * _LEAST_SIDE:
        return -np.inf, np.zeros(len(rows), dtype=bool)
    centre = rows.mean(axis=0)
    some = rows[:: len(rows) // _SPLIT_ROWS + 1] - centre
    n_rows = len(some)
    directions = _directions(some, rounding)
    along = np.sort(directions.T @ some.T, axis=1)
    along_centre = along.mean(axis=1, keepdims=True)
    n_low = np.arange(_LEAST_SIDE, n_rows - _LEAST_SIDE + 1)
    low_sums = np.cumsum(along - along_centre, axis=1)[:, n_low - 1]
    between = np.square(low_sums) / (n_low * (n_rows - n_low))
    total = along.var(axis=1, keepdims=True) + (rounding @ np.square(directions))[:, None] + 1e-300
    gains = np.log(_gaussian_remainder(n_low / n_rows) / np.maximum(1 - between / total, 1e-12)) / 2
    gains[along[:, n_low] == along[:, n_low - 1]] = -np.inf
    direction, cut = np.unravel_index(gains.argmax(), gains.shape)
    threshold = along[direction, n_low[cut] - 1 : n_low[cut] + 1].mean()
    # By chance alone the gain per row falls as 1 / sqrt(rows).
    return float(gains[direction, cut] * np.sqrt(n_rows)), (rows - centre) @ directions[:, direction] > threshold


def _directions(centred: Floats, rounding: Floats) -> Floats:
    """As columns: the axes, the principal axes, and those of extreme kurtosis (Cardoso 1989) and of skewness."""
    n_rows, n_columns = centred.shape
    scales = np.sqrt(centred.var(axis=0) + rounding)
    scales[scales == 0] = 1
    standard = centred / scales
    flattest = np.argsort(np.square(np.square(standard)).mean(axis=0))[:_MOST_DIRECTIONS]
    axes = np.zeros((n_columns, len(flattest)))
    axes[flattest, np.arange(len(flattest))] = 1
    if n_columns == 1:
        return axes
    if n_rows < 4 * n_columns:
        principal = standard.T @ np.linalg.eigh(standard @ standard.T)[1][:, -3:]
        return np.hstack([axes, principal]) / scales[:, None]
    variances, principal = np.linalg.eigh(standard.T @ standard / n_rows + np.diag(rounding / scales**2))
    whiten = principal / np.sqrt(np.maximum(variances, 1e-12))
    white = standard @ whiten
    stretched = white * np.square(white).sum(axis=1, keepdims=True)
    kurtosis = np.linalg.eigh(white.T @ stretched)[1][:, :_MOST_DIRECTIONS]
    pursued = np.hstack([kurtosis, stretched.mean(axis=0)[:, None]])
    return np.hstack([axes, principal[:, -_MOST_DIRECTIONS:], whiten @ pursued]) / scales[:, None]


def _gaussian_remainder(shares: Floats) -> Floats:
    """The share of a Gaussian's variance that stays within the two sides of a cut at these quantiles."""
    return np.interp(shares, *_gaussian_remainders())


@cache
def _gaussian_remainders() -> tuple[Floats, Floats]:
    normal, cuts = NormalDist(), np.linspace(-3.5, 3.5, 71)
    shares, heights = np.array([normal.cdf(cut) for cut in cuts]), np.array([normal.pdf(cut) for cut in cuts])
    return shares, 1 - np.square(heights) / (shares * (1 - shares))
