"""`Sample`: rows of numbers in memory, each with how often it occurs."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Labels = NDArray[np.int32]

MOST_FULL_COLUMNS = 100  # Beyond this, a cluster's moments have only variances, unless its family needs more.
_VAST_CELLS = 500_000


def is_vast(n_rows: int, n_columns: int) -> bool:
    """Whether a table is both wide and large, so that a search can afford few fits."""
    return n_columns > MOST_FULL_COLUMNS and n_rows * n_columns > _VAST_CELLS


@dataclass(frozen=True, eq=False)
class Sample:
    """All the rows, a random part of them, or one block of a pass. `values` has shape (rows, columns)."""

    values: Floats
    frequencies: Floats
    derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # What models make of the rows, once.

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def n_obs(self) -> int:
        return round(self.frequencies.sum())

    def take(self, rows: Any) -> "Sample":
        return Sample(self.values[rows], self.frequencies[rows])

    def joined(self, other: "Sample") -> "Sample":
        return Sample(np.concatenate([self.values, other.values]), np.append(self.frequencies, other.frequencies))

    def reweighted(self, frequencies: Floats) -> "Sample":
        """The same rows with other frequencies, less those that no longer occur."""
        return Sample(self.values, frequencies).take(frequencies > 0)

    def drawn(self, size: int, random: np.random.Generator) -> "Sample":
        """About `size` of the observations, without replacement; all, if they are no more distinct rows than that."""
        if len(self) <= size:
            return self
        counts = random.binomial(self.frequencies.astype(np.int64), size / self.n_obs)
        return self.reweighted(counts.astype(np.float64))
