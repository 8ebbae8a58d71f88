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
