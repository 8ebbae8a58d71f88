"""`select_kmeans`: from the arguments to the result."""

from collections.abc import Iterable, Mapping
from typing import Any

from bicpick.clustering.counts import Counts, checked_counts
from bicpick.clustering.families import CLOSED_FORMS, checked_codes
from bicpick.clustering.kmeans.diagnostics import diagnostics
from bicpick.clustering.kmeans.result import KMeansComparison
from bicpick.clustering.kmeans.search import KMeansSearch
from bicpick.clustering.kmeans.textbook import STANDARDIZED
from bicpick.clustering.preparation import Choices, prepare
from bicpick.clustering.sample import MOST_FULL_COLUMNS
from bicpick.core.checks import whole_number
from bicpick.core.criteria import criterion_named
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted
from bicpick.runtime.workers import Workers


def select_kmeans(
    data: Any,
    n_clusters: Counts | None = None,
    families: Iterable[str] | str | None = None,
    seed: int = 0,
    *,
    criterion: str = "bic",
    columns: Iterable[str] | None = None,
    frequencies: Any = None,
    step: float | Mapping[str, float] | None = None,
    refine: bool = True,
    sigma: Any = None,
    jobs: int | None = None,
) -> KMeansComparison:
    """How many separated clusters are there? Runs k-means for each count, and ranks the partitions.

    Parameters
    ----------
    data
        An array, or a pandas, Polars, Arrow or Dask table. Rows with a missing value are left out.
    n_clusters
        A number, several, or text such as "1-20". By default 1 to about the square root of the rows, and
        more while the best is near the largest.
    families
        The covariance families under which each partition's classification likelihood is scored: of EII, VII,
        EEI, VVI, EEE and VVV, and their Student t versions, such as "VVV-t". By default all. A list is taken
        literally, and `["EII"]` is plain k-means.
    seed
        The same seed gives the same answer, on any number of threads and in any order of the rows.
    criterion
        "bic", "aic", "aicc", "hqic", or the textbook "standardized".
    columns
        The columns to cluster; by default every one that is a measurement.
    frequencies
        How often each row occurred: a column's name, or a whole number per row.
    step
        The step in which values were recorded: one number, or a dict by column. By default it is inferred from ties.
    refine
        Whether rows may go to their most probable cluster instead of the nearest centre, where that scores better.
    sigma
        A known spread for "standardized": one number, or one per column.
    jobs
        The number of threads; by default every core.

    Returns
    -------
    KMeansComparison
        The fits, best first. `best.model` has the labels and centres, and `at(count)` gives any other count.

    Examples
    --------
    >>> import numpy as np
    >>> random = np.random.default_rng(0)
    >>> rows = random.normal(size=(300, 2)) + 8 * random.integers(3, size=(300, 1))
    >>> select_kmeans(rows).n_clusters
    3
    """
    ranked_by, seed = criterion_named(criterion, STANDARDIZED), whole_number(seed, "seed")
    named, is_textbook = None if families is None else checked_codes(families, CLOSED_FORMS), ranked_by is STANDARDIZED
    if not is_textbook and sigma is not None:
        raise BicpickError("sigma belongs to the textbook criterion; add criterion='standardized', or leave it out.")
    if is_textbook and named not in (None, ["EII"]):
        raise BicpickError("The standardized criterion knows only round clusters; leave the families out.")
    prepared = prepare(data, Choices(columns, frequencies, step), seed, exact_scales=is_textbook)
    asked = None if n_clusters is None else checked_counts(n_clusters, prepared.n_obs)
    search, notes = KMeansSearch(prepared, named, ranked_by, sigma, seed), []
    with Workers(jobs) as workers:
        search.run(asked, refine, workers)
        n_distinct, wanted = len(prepared.sample), max(search.counts[-1], 0 if asked else search.default_top)
        if n_distinct <= min(wanted, prepared.n_obs - 1):
            message = (
                f"The data have only {counted(n_distinct, 'distinct row')}, so there can be no more clusters "
                "than that, and the answer rests on how finely the values were recorded. Treat them as categories."
            )
            notes.append(Note("few_distinct_rows", message, doubt=True))
        if not (named or is_textbook) and prepared.n_columns > MOST_FULL_COLUMNS:
            notes.append(Note("families_dropped", f"EEE and VVV are not tried beyond {MOST_FULL_COLUMNS} columns."))
        notes += () if is_textbook else diagnostics(search)
    return KMeansComparison(search, notes, jobs).warned()
