"""`select_kmeans`: from the arguments to the result."""

import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

from bicpick.clustering.counts import Counts, checked_counts
from bicpick.clustering.data import ClusterData, prepare
from bicpick.clustering.families import FAMILIES, candidate_name, checked_codes
from bicpick.clustering.kmeans.model import KMeansModel
from bicpick.clustering.kmeans.result import KMeansComparison
from bicpick.clustering.kmeans.search import Search
from bicpick.clustering.kmeans.shapes import CODES, TAILS, parameter_counts
from bicpick.clustering.kmeans.textbook import STANDARDIZED
from bicpick.core.checks import whole_number
from bicpick.core.criteria import criterion_named
from bicpick.core.errors import BicpickError
from bicpick.core.fit import OK, Fit
from bicpick.runtime.workers import Workers


def select_kmeans(
    data: Any,
    n_clusters: Counts | None = None,
    families: Iterable[str] | str | None = None,
    seed: int = 0,
    *,
    criterion: str = "bic",
    columns: Iterable[str] | None = None,
    refine: bool = True,
    sigma: Any = None,
    jobs: int | None = None,
) -> KMeansComparison:
    """How many separated clusters are there?

    Runs k-means for every count in `n_clusters` (1 to about the square root of the rows, growing if
    the winner is at the edge) and scores each partition's classification likelihood under the
    covariance `families`: EII, VII, EEI, VVI, EEE and VVV, and for the leaders their Student t
    versions, such as VVV-t. A list of families is taken literally; `["EII"]` is plain k-means.

    `refine` lets the leading partitions reassign rows by each cluster's size and shape, where that
    changes the answer. `criterion` is "bic", "aic", "aicc", "hqic", or the textbook "standardized",
    which may take a known `sigma`. `jobs` never changes the result.

    >>> import numpy as np
    >>> random = np.random.default_rng(0)
    >>> rows = random.normal(size=(300, 2)) + 8 * random.integers(3, size=(300, 1))
    >>> select_kmeans(rows).n_clusters
    3
    """
    ranked_by, seed = criterion_named(criterion, STANDARDIZED), whole_number(seed, "seed")
    named = None if families is None else checked_codes(families, [*CODES, *(code + TAILS for code in CODES)])
    if ranked_by is not STANDARDIZED and sigma is not None:
        raise BicpickError("sigma belongs to the textbook criterion; add criterion='standardized', or leave it out.")
    if ranked_by is STANDARDIZED and named not in (None, ["EII"]):
        raise BicpickError("The standardized criterion knows only round clusters; leave the families out.")
    prepared = prepare(data, columns, seed)
    asked = None if n_clusters is None else checked_counts(n_clusters, prepared.n_obs)
    with Workers(jobs) as workers:
        search = _kind_of_search(prepared).of(prepared, named, ranked_by, sigma, seed, workers)
        counts, notes = search.run(asked, refine)
    fits = fits_of(search, counts)
    return KMeansComparison(
        fits, data=prepared, criterion=ranked_by, notes=notes, seed=seed, most_possible=search.most_possible
    ).warned()


def _kind_of_search(data: ClusterData) -> type[Search]:
    if not data.is_sampled:
        return Search
    from bicpick.partitioned.kmeans import PartitionedSearch

    return PartitionedSearch


def fits_of(search: Search, counts: list[int]) -> Iterator[Fit]:
    """A fit for every count and family, those without a likelihood included."""
    data = search.data
    observations = data.observations("classification")
    entries = {(len(entry), entry.code): entry for _, entry in search.board.cells()}
    first_codes: dict[tuple[int, str], str] = {}
    for count, code in sorted({*entries, *product(counts, search.codes)}, key=_simplest_first):
        plain = code.removesuffix(TAILS)
        simplest = FAMILIES[plain].simplest_equal(count, data.n_columns).code + code.removeprefix(plain)
        first_code = first_codes.setdefault((count, simplest), code)
        entry = entries.get((count, first_code))
        unfilled = "more clusters than distinct rows" if count > search.n_distinct else "failed: a cluster emptied"
        outcome = unfilled if entry is None else entry.outcome
        inertia, standardized_inertia = (math.nan, math.nan) if entry is None else entry.inertias
        details = {"n_clusters": count, "family": code, "inertia": inertia}
        itemised = parameter_counts(code, count, data.n_columns)
        yield Fit(
            math.nan if isinstance(outcome, str) else outcome,
            sum(itemised.values()),
            data.n_obs,
            name=candidate_name(code, count),
            status=outcome if isinstance(outcome, str) else OK,
            parameter_counts=itemised,
            details={**details, "standardized_inertia": standardized_inertia} if search.is_textbook else details,
            same_as=None if first_code == code else candidate_name(first_code, count),
            observations=observations,
            model=None if entry is None or isinstance(outcome, str) else KMeansModel(data, entry),
        )


def _simplest_first(cell: tuple[int, str]) -> tuple[int, bool, int]:
    return cell[0], cell[1].endswith(TAILS), CODES.index(cell[1].removesuffix(TAILS))
