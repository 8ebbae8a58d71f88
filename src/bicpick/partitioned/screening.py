"""Which candidates from a sample are worth passes over all rows."""

import math
from collections.abc import Hashable, Iterable, Mapping
from itertools import chain
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

SCREENED = "screened on a sample only"

_ROW_BUDGET = 5e7  # Rows x candidates in the first pass, unless that is fewer than the least.
_LEAST_CANDIDATES = 4


def shortlist(
    merits: Mapping[K, Iterable[tuple[float, float]]], n_sampled: int, n_obs: int, least: int = _LEAST_CANDIDATES
) -> list[K]:
    """`merits` are each candidate's (log-likelihood, n_params) on the sample.

    All rows support more parameters than a sample does, so the list takes turns between the sample's
    own BIC and its forecast for all rows, in which AIC's penalty removes the sample's optimism.
    """

    def ranked(price: float) -> list[K]:
        return sorted(merits, key=lambda key: min(price * size - 2 * height for height, size in merits[key]))

    turns = zip(ranked(math.log(n_sampled)), ranked(2 + math.log(n_obs) * n_sampled / n_obs), strict=True)
    return list(dict.fromkeys(chain.from_iterable(turns)))[: max(least, int(_ROW_BUDGET / n_obs))]
