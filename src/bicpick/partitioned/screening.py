"""Which candidates from a sample are worth passes over all rows."""

import math
from collections.abc import Iterable, Mapping
from itertools import chain

Key = tuple[int, str]  # A count, and a family or a metric.
Merits = Mapping[Key, Iterable[tuple[float, float]]]  # Each candidate's (log-likelihood, n_params) on the sample.

SCREENED = "screened on a sample only"

_ROW_BUDGET = 5e7  # Rows x candidates in the first pass, unless that is fewer than the least.
_MOST_ENTRIES = 4e6  # Of the scatter matrices that one pass returns.
_MOST_CANDIDATES = 60


def ranked(merits: Merits, n_sampled: int, n_obs: int) -> list[Key]:
    """The most promising first.

    All rows support more parameters than a sample does, so the list takes turns between the sample's
    own BIC and its forecast for all rows, in which AIC's penalty removes the sample's optimism.
    """

    def at(price: float) -> list[Key]:
        return sorted(merits, key=lambda key: min(price * size - 2 * height for height, size in merits[key]))

    turns = zip(at(math.log(n_sampled)), at(2 + math.log(n_obs) * n_sampled / n_obs), strict=True)
    return list(dict.fromkeys(chain.from_iterable(turns)))


def shortlist(keys: list[Key], n_obs: int, n_columns: int, least: int) -> list[Key]:
    """As many of the first as one pass can afford."""
    n_entries = 0
    for place, (count, _) in enumerate(keys):
        n_entries += count * n_columns**2
        if place >= least and (n_entries > _MOST_ENTRIES or place >= min(_ROW_BUDGET / n_obs, _MOST_CANDIDATES)):
            return keys[:place]
    return keys


def beside(count: int, counts: Iterable[int]) -> list[int]:
    """The nearest of `counts` below and above."""
    ordered = sorted(counts)
    return [other for other in ordered if other < count][-1:] + [other for other in ordered if other > count][:1]
