"""Seeded inputs for the benchmarks."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def _named(values: NDArray[np.float64]) -> pd.DataFrame:
    return pd.DataFrame(values).rename(columns=lambda position: f"x{position + 1}")


def grid(n_obs: int = 100_000, seed: int = 0) -> pd.DataFrame:
    """Unit Gaussians on the nodes of a 10 by 10 lattice, 4.5 apart."""
    random = np.random.default_rng(seed)
    nodes = random.integers(10, size=(n_obs, 2))
    return _named(4.5 * nodes + random.normal(size=nodes.shape))


def blobs(n_obs: int = 100_000, seed: int = 0) -> pd.DataFrame:
    """Unit Gaussians around 50 random centres in 32 columns."""
    random = np.random.default_rng(seed)
    centres = random.normal(scale=2, size=(50, 32))
    chosen = centres[random.integers(len(centres), size=n_obs)]
    return _named(chosen + random.normal(size=chosen.shape))


def noise(n_obs: int = 50_000, seed: int = 0) -> pd.DataFrame:
    """A single Gaussian in 16 columns."""
    return _named(np.random.default_rng(seed).standard_normal((n_obs, 16)))


def embeddings(n_obs: int = 30_000, seed: int = 0, n_topics: int = 40, n_columns: int = 384) -> pd.DataFrame:
    """Unit vectors around random topics, each of which spreads along ten directions of its own."""
    random = np.random.default_rng(seed)
    topics, values = random.integers(n_topics, size=n_obs), random.normal(size=(n_obs, n_columns))
    for topic in range(n_topics):
        centre, places = random.normal(size=n_columns), random.normal(size=(np.sum(topics == topic), 10))
        values[topics == topic] += centre + 0.4 * places @ random.normal(size=(10, n_columns))
    return _named(values / np.linalg.norm(values, axis=1, keepdims=True))


def linear(n_obs: int = 1_000, seed: int = 0, n_predictors: int = 40) -> pd.DataFrame:
    """Neighbouring predictors correlate at 0.7. Every fifth acts on y, from strongly down to faintly."""
    random = np.random.default_rng(seed)
    predictors = random.normal(size=(n_obs, n_predictors))
    for place in range(1, n_predictors):
        predictors[:, place] = 0.7 * predictors[:, place - 1] + np.sqrt(0.51) * predictors[:, place]
    active = predictors[:, ::5]
    return _named(predictors).assign(y=active @ np.geomspace(1, 0.1, active.shape[1]) + random.normal(size=n_obs))


def logistic(n_obs: int = 5_000, seed: int = 0, n_predictors: int = 12) -> pd.DataFrame:
    """The sign of the response of `linear`."""
    table = linear(n_obs, seed, n_predictors)
    return table.assign(y=(table["y"] > 0).astype(int))


def outcomes(n_obs: int = 3_000, n_groups: int = 100, seed: int = 0) -> pd.DataFrame:
    """Ten predictors as in `linear`, with a response for each family. `group` acts on `level`, `yes` and `count`."""
    table, random = linear(n_obs, seed, 10).drop(columns="y"), np.random.default_rng(seed + 1)
    signal, group = 0.6 * table["x1"] + 0.2 * table["x6"] - 0.1 * table["x9"], random.integers(n_groups, size=n_obs)
    grouped = signal + random.normal(scale=0.7, size=n_groups)[group]
    logits = np.column_stack([0 * signal, signal, 0.3 * table["x3"] - signal])
    ends, censoring = random.exponential(np.exp(-signal)), random.exponential(3, n_obs)
    return table.assign(
        grade=np.digitize(random.logistic(signal), [-1, 0, 1.5]),
        kind=random.gumbel(logits).argmax(axis=1),
        time=np.minimum(ends, censoring).round(3),
        event=(ends < censoring).astype(int),
        level=random.normal(grouped),
        yes=(random.logistic(grouped) > 0).astype(int),
        count=random.poisson(np.exp(grouped)),
        group=group,
    )


def wide(n_obs: int = 200, seed: int = 0, n_predictors: int = 2_000) -> pd.DataFrame:
    """Independent predictors, the first five of which have strong effects."""
    random = np.random.default_rng(seed)
    predictors = random.normal(size=(n_obs, n_predictors))
    return _named(predictors).assign(y=predictors[:, :5] @ [1, -1, 1, -1, 1] + random.normal(size=n_obs))


def ellipsoids(n_obs: int = 10_000, seed: int = 0, n_columns: int = 5) -> pd.DataFrame:
    """Five Gaussians of unequal weight that overlap, no two of the same shape."""
    random = np.random.default_rng(seed)
    centres = random.normal(scale=2.5, size=(5, n_columns))
    mixing = np.eye(n_columns) + random.normal(size=(5, n_columns, n_columns)) / np.sqrt(n_columns)
    source = random.choice(5, size=n_obs, p=[0.35, 0.25, 0.2, 0.15, 0.05])
    values = random.normal(size=(n_obs, n_columns))
    for cluster, (centre, matrix) in enumerate(zip(centres, mixing, strict=True)):
        values[source == cluster] = centre + values[source == cluster] @ matrix.T
    return _named(values)
