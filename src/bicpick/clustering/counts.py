"""The numbers of clusters to try."""

import re
from collections.abc import Iterable
from itertools import groupby, islice

from bicpick.core.checks import whole_number
from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted, listed

MOST_CLUSTERS = 2_000

Counts = int | Iterable[int] | str


def checked_counts(n_clusters: Counts, n_obs: int, most: int = MOST_CLUSTERS) -> list[int]:
    """Sorted, distinct counts from a number, an iterable of numbers, or text such as "1-9,12"."""
    if isinstance(n_clusters, str):
        given: Iterable[object] = _parsed(n_clusters)
    else:
        given = n_clusters if isinstance(n_clusters, Iterable) else [n_clusters]
    counts = sorted({whole_number(count, "A number of clusters", least=1) for count in islice(given, 100 * most)})
    if not counts:
        raise BicpickError("The range of clusters is empty; give the smaller number first, as in 1-10.")
    if counts[-1] > most:
        raise BicpickError(f"The limit is {most:,} clusters; ask for fewer.")
    if counts[0] > n_obs:
        raise BicpickError(f"{counted(n_obs, 'row')} cannot make {counts[0]:,} clusters; ask for fewer.")
    return counts


def _parsed(text: str) -> Iterable[int]:
    for part in text.split(","):
        bounds = re.fullmatch(r"\s*(\d{1,18})\s*(?:(?:-|\u2013|:|\.\.)\s*(\d{1,18})\s*)?", part)
        if not bounds:
            raise BicpickError(f"Cannot read '{text}' as numbers of clusters; write 5, 1-10 or 2,4,8.")
        first, last = int(bounds[1]), int(bounds[2] or bounds[1])
        if last < first:
            raise BicpickError(f"The range '{part.strip()}' runs backwards; write {last}-{first}.")
        yield from range(first, last + 1)


def described_counts(counts: list[int]) -> str:
    """'1 to 9', '2, 4 and 8' or '1 to 20, 24 and 29'."""
    runs = [[count for _, count in run] for _, run in groupby(enumerate(counts), lambda pair: pair[1] - pair[0])]
    return listed(part for run in runs for part in ([f"{run[0]} to {run[-1]}"] if len(run) > 2 else run))
