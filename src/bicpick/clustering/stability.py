"""Would the count recur, and does each cluster hold together? The choice is repeated on subsets of the rows.

They are drawn without replacement, since the copies in a bootstrap sample are themselves clusters. A count can be
stable at one size and still grow with the rows, so there are two sizes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.data import ClusterData
from bicpick.clustering.sample import Floats, Sample
from bicpick.core.display import Column, Table, fixed
from bicpick.core.notes import counted, listed
from bicpick.core.stability import Replicate, Resampler, Stability
from bicpick.runtime.workers import random_stream

HOLDS_TOGETHER = 0.75  # The mean Jaccard index from which a cluster counts as stable (Hennig 2007).

_SHARES = (0.5, 0.8)
_MOST_ROWS, _ROWS_PER_COMPONENT = 10_000, 200
_CHEAP_WORK = 1e4  # Rows x columns x components.
_STREAM = 20

Clusters = NDArray[np.integer[Any]]


@dataclass(frozen=True, repr=False, kw_only=True)
class ClusterStability(Stability):
    """A `Stability` for a number of clusters.

    Attributes
    ----------
    jaccard : For each cluster, how well it holds together: the mean over the resamples of its Jaccard index with
        the most similar cluster there. That is the rows in both as a share of the rows in either.
    """

    jaccard: tuple[float, ...] = ()
    nouns: tuple[str, str] = ("cluster", "clusters")

    def _name(self, answer: Any) -> str:
        return counted(answer, *self.nouns)

    def _subject(self) -> str:
        return self._name(self.answer) + " (no separate groups)" * (self.answer == 1)

    def _unsettled(self) -> str:
        fewest, most = min(self.plausible()), max(self.plausible())
        counts = f"{fewest} or {most}" if most == fewest + 1 else f"Between {fewest} and {most}"
        return f"{counts} {self.nouns[1]}"

    def _chosen(self) -> str:
        return str(self.answer)

    def tables(self, most: int = 10) -> list[Table]:
        """The counts that the resamples chose, and then the `most` clusters that hold together least."""
        shown = sorted(np.argsort(self.jaccard, kind="stable")[:most].tolist())
        columns = [
            Column(self.nouns[0], [str(number) for number in shown]),
            Column("Jaccard index", [fixed(self.jaccard[number]) for number in shown]),
        ]
        footer = (
            f"The share of rows that a {self.nouns[0]} has in common with its closest match in a resample, on "
            f"average. From {HOLDS_TOGETHER:g} it holds together."
        )
        footer += f" These are the lowest of {len(self.jaccard):,}." * (len(shown) < len(self.jaccard))
        together = Table(f"How well each {self.nouns[0]} holds together", columns, footer)
        return [*super().tables(most), *[together] * (len(shown) > 1)]

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "jaccard": list(self.jaccard)}


@dataclass(eq=False)
class ClusterResampler(Resampler):
    """`labels` gives the winner's cluster for each of some rows, and a negative number for noise.

    `choose(subset, number)` repeats the choice, and returns its count and the subset's labels. `caveat` is why the
    search itself leaves the count unsettled, if it does.
    """

    data: ClusterData
    answer: int
    labels: Callable[[Floats], Clusters]
    choose: Callable[[Sample, int], tuple[int, Clusters]]
    seed: int
    caveat: str
    nouns: tuple[str, str]
    n_components: int
    firm_share: float = 0.85

    def __post_init__(self) -> None:
        sample = self.data.sample
        self._reach = min(max(_MOST_ROWS, _ROWS_PER_COMPONENT * self.n_components) / len(sample), 1)
        low, high = (round(share * self._reach * sample.n_obs) for share in _SHARES)
        self.scheme = f"random subsets, in turn of about {low:,} and {high:,} of the {self.data.n_obs:,} observations"
        is_cheap = self._reach * sample.values.size * self.n_components < _CHEAP_WORK
        self.least, self.most = (20, 30) if is_cheap else (8, 12)

    def repeat(self, number: int) -> Replicate:
        sample, share = self.data.sample, self._reach * _SHARES[number % len(_SHARES)]
        drawn = random_stream(self.seed, _STREAM, number).binomial(sample.frequencies.astype(np.int64), share)
        subset = sample.reweighted(drawn.astype(np.float64))
        count, labels = self.choose(subset, number)
        return Replicate(count, jaccard_indices(self.labels(subset.values), labels, subset.frequencies, self.answer))

    def conclude(self, check: Stability, replicates: Sequence[Replicate]) -> Stability:
        found = np.array([each.detail for each in replicates]).reshape(-1, self.answer)
        jaccard = np.nansum(found, axis=0) / np.maximum(np.sum(~np.isnan(found), axis=0), 1)
        own = ClusterStability(**vars(check), jaccard=tuple(jaccard.tolist()), nouns=self.nouns)
        if own.share < own.firm_share or own.reason:
            return own
        if len(loose := np.flatnonzero(jaccard < HOLDS_TOGETHER)):
            noun, verb = self.nouns[len(loose) > 1].capitalize(), "do" if len(loose) > 1 else "does"
            return replace(own, reason=f"{noun} {listed(loose)} {verb} not hold together in them.")
        return replace(own, reason=self.caveat and f"{self.caveat}.")


def jaccard_indices(first: Clusters, second: Clusters, frequencies: Floats, n_first: int) -> Floats:
    """For each cluster of `first`, with its best match in `second`; NaN if it has no rows. Noise is no cluster."""
    width = int(second.max(initial=0)) + 2
    cells = np.maximum(first.astype(np.int64) + 1, 0) * width + np.maximum(second + 1, 0)
    both = np.bincount(cells, frequencies, (n_first + 1) * width).reshape(-1, width)
    either = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both
    indices = (both / np.maximum(either, 1))[1:, 1:].max(axis=1)
    return np.where(both[1:].any(axis=1), indices, np.nan)
