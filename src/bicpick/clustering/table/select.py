"""`select_clusters`: from any table to its groups."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from bicpick.clustering.counts import Counts, checked_counts
from bicpick.clustering.preparation import Choices
from bicpick.clustering.table.diagnostics import findings
from bicpick.clustering.table.fits import TableFits
from bicpick.clustering.table.preparation import prepare_table
from bicpick.clustering.table.result import ClustersComparison
from bicpick.clustering.table.search import MOST_COMPONENTS, TableSearch
from bicpick.core.checks import whole_number
from bicpick.core.comparison import Comparison
from bicpick.core.errors import BicpickError
from bicpick.runtime.workers import Workers


def select_clusters(
    data: Any,
    n_components: Counts | None = None,
    *,
    columns: Iterable[str] | str | None = None,
    types: str | Mapping[str, str] | None = None,
    frequencies: Any = None,
    join: bool = True,
    seed: int = 0,
    jobs: int | None = None,
) -> ClustersComparison:
    """What groups does this table have, if any? BIC fits the model to the columns, whatever their kind.

    Measurements may be skewed, heavy-tailed, heaped on a value or more than the rows. Counts, ratings and
    categories may stand beside them or alone. Where every column is a category, this is latent class analysis.

    Parameters
    ----------
    data
        An array, or a pandas, Polars, Arrow or Dask table. Every row with any value is used.
    n_components
        The numbers of components to try: one, several, or text such as "1-9". By default, until BIC has turned.
    columns
        The columns to cluster; by default all but identifiers, free text, dates, constants and copies.
    types
        "continuous", "count", "ordinal" or "categorical": for all columns, or as a dict for some. By default each
        is inferred, and `best.model.treatment()` reports it.
    frequencies
        How often each row occurred: a column's name, or a whole number per row.
    join
        Whether components with no dip in the density between them are one cluster. Latent classes never are.
    seed
        The same seed gives the same answer, on any number of threads and in any order of the rows.
    jobs
        The number of threads; by default every core.

    Returns
    -------
    ClustersComparison
        The fits, best first. It has `n_clusters` and `profile()`, and `best.model` has `labels`, `memberships`
        and `predict`.

    Examples
    --------
    >>> import numpy as np
    >>> incomes = np.random.default_rng(0).lognormal([0, 4], 0.5, size=(200, 2)).ravel()
    >>> result = select_clusters({"income": incomes})
    >>> result.n_clusters, result.best.model.treatment()["power"].tolist()
    (2, [0.0])
    """
    seed = whole_number(seed, "seed")
    if not isinstance(join, Hashable) or join not in (True, False):
        raise BicpickError(f"join must be True or False, not {join!r}.")
    prepared = prepare_table(data, Choices(columns, frequencies), types, seed)
    asked = None if n_components is None else checked_counts(n_components, prepared.n_obs, MOST_COMPONENTS)

    with Workers(jobs) as workers:
        search = TableSearch(prepared, asked, join, seed, workers)
        if asked and search.is_classes and not search.is_identified(asked[0]):
            raise BicpickError(f"These items cannot identify {asked[0]} latent classes; ask for fewer, or add items.")
        outcome = search.run()
        reference = (
            search.reference.joined(outcome.rare) if search.reference.n_obs < prepared.n_obs else search.reference
        )
        searched = replace(prepared, rare=outcome.rare, notes=(*prepared.notes, *search.notes()))
        fitter = TableFits(searched, reference, outcome.contenders, search.joins, jobs)
        fits = fitter.all(search, outcome)
        found = findings(Comparison(fits).best.model, fitter, search.reference, workers)
    for sample in (prepared.sample, reference):
        sample.derived.clear()

    result = ClustersComparison(fits, fitter, found, seed, search.most_possible)
    if prepared.is_sampled:  # Now, while the cluster is there: printing the result must not start a pass.
        _ = result.best.model.sizes, result.fit_indices()
    return result.warned()
