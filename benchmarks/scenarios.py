"""Simulated problems with a known number of clusters, whose neighbours are 5 to 8 sigma apart."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Problem = tuple[Floats, int]


def _centres(random: Generator, n_clusters: int, n_columns: int) -> Floats:
    """Each new centre is placed at the least allowed distance from an earlier one."""
    apart, centres = random.uniform(5, 8), np.zeros((1, n_columns))
    while len(centres) < n_clusters:
        step = random.normal(size=n_columns)
        centre = centres[random.integers(len(centres))] + apart * step / np.linalg.norm(step)
        if np.linalg.norm(centres - centre, axis=1).min() > apart - 1e-9:
            centres = np.vstack([centres, centre])
    return centres


def _layout(random: Generator, *, uneven: bool = False) -> tuple[Floats, NDArray[np.int64]]:
    n_clusters, n_columns = random.integers(2, 9), random.choice([2, 2, 3, 5, 8])
    sizes = np.full(n_clusters, random.choice([60, 150, 400]))
    if uneven:
        sizes = np.geomspace(30, random.choice([300, 1500]), n_clusters).astype(int)
    return _centres(random, n_clusters, n_columns), np.repeat(np.arange(n_clusters), random.permutation(sizes))


def _round_clusters(random: Generator, *, uneven: bool = False) -> Problem:
    centres, members = _layout(random, uneven=uneven)
    return centres[members] + random.normal(size=centres[members].shape), len(centres)


def _rotation(random: Generator, n_columns: int) -> Floats:
    return np.linalg.qr(random.normal(size=(n_columns, n_columns)))[0]


def _unequal_spreads(random: Generator) -> Problem:
    centres, members = _layout(random)
    sigmas = random.uniform(0.2, 1, size=(len(centres), 1))
    return centres[members] + sigmas[members] * random.normal(size=centres[members].shape), len(centres)


def _elongated_alike(random: Generator) -> Problem:
    rows, n_clusters = _round_clusters(random)
    n_columns = rows.shape[1]
    return rows * np.geomspace(1, random.uniform(3, 10), n_columns) @ _rotation(random, n_columns), n_clusters


def _elongated_each(random: Generator) -> Problem:
    centres, members = _layout(random)
    n_columns = centres.shape[1]
    roots = np.array([np.geomspace(1, 0.15, n_columns)[:, None] * _rotation(random, n_columns) for _ in centres])
    return centres[members] + np.einsum("ni,nij->nj", random.normal(size=centres[members].shape), roots[members]), len(
        centres
    )


def _rounded(random: Generator) -> Problem:
    rows, n_clusters = _round_clusters(random)
    return np.round(rows / random.uniform(0.3, 1.2)), n_clusters


def _heavy_tailed(random: Generator) -> Problem:
    """Student t with 3 to 6 degrees of freedom, scaled to unit variance."""
    centres, members = _layout(random)
    df = random.uniform(3, 6)
    radii = np.sqrt((df - 2) / random.chisquare(df, size=(len(members), 1)))
    return centres[members] + radii * random.normal(size=centres[members].shape), len(centres)


def _mixed_units(random: Generator) -> Problem:
    rows, n_clusters = _round_clusters(random)
    return rows * 10 ** random.uniform(-3, 3, rows.shape[1]), n_clusters


def _noise_columns(random: Generator) -> Problem:
    rows, n_clusters = _round_clusters(random)
    n_noise = random.integers(2, 11)
    return np.hstack([rows, random.normal(size=(len(rows), n_noise)) * random.choice([1, 3, 30])]), n_clusters


def _absent(random: Generator) -> Problem:
    """One cloud: round or tilted, and as it is, rounded or heavy-tailed."""
    n_rows, n_columns = random.choice([50, 200, 1000, 3000]), random.choice([1, 2, 3, 5, 10])
    rows = random.normal(size=(n_rows, n_columns))
    if random.random() < 0.5:
        rows = rows @ (np.eye(n_columns) + random.normal(size=(n_columns, n_columns)) / 2)
    return [rows, np.round(rows), rows / np.sqrt(random.chisquare(4, size=(n_rows, 1)))][random.integers(3)], 1


SCENARIOS: dict[str, Callable[[Generator], Problem]] = {
    "round": _round_clusters,
    "uneven sizes": lambda random: _round_clusters(random, uneven=True),
    "uneven spreads": _unequal_spreads,
    "elongated alike": _elongated_alike,
    "elongated, each its own way": _elongated_each,
    "rounded": _rounded,
    "heavy-tailed": _heavy_tailed,
    "mixed units": _mixed_units,
    "among noise columns": _noise_columns,
    "absent": _absent,
}
