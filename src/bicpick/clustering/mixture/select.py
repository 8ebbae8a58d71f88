"""`select_mixture`: from a table to ranked mixtures."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bicpick.clustering.components.collapse import variance_floor
from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.counts import Counts, checked_counts
from bicpick.clustering.em.fused import FusedMixture
from bicpick.clustering.em.mixture import NO_NOISE
from bicpick.clustering.families import CLOSED_FORMS, FAMILIES, TAILS, checked_codes, letters
from bicpick.clustering.mixture.diagnostics import diagnostics
from bicpick.clustering.mixture.noise import enclosing_box
from bicpick.clustering.mixture.result import MixtureComparison, MixtureFits
from bicpick.clustering.preparation import Choices, prepare
from bicpick.clustering.search.driver import search
from bicpick.clustering.search.moves import MomentMoves
from bicpick.clustering.search.plan import ICL, Plan, with_helpers
from bicpick.clustering.search.starts import first_starts
from bicpick.core.checks import whole_number
from bicpick.core.criteria import BIC, criterion_named
from bicpick.core.errors import BicpickError
from bicpick.data.rows import map_on_cluster
from bicpick.runtime.forecast import Forecast
from bicpick.runtime.workers import Workers

MOST_CLUSTERS = 200
MOST_COLUMNS = 300
_MOST_ENTRIES = 2e8  # Covariance entries over the whole grid: 1.6 GB.
_FIRST_TOP, _LAST_TOP = 9, 100
_SAMPLE_ROWS = 1_000
_MOST_CONVERGED_ROWS = 5_000  # Spare components converge slowly: on more rows, that would take longer than the search.
_ADVICE = (
    "To shorten it, name fewer counts (--clusters 1-9, or n_clusters), families (--families EEE,VVV) or columns. "
    "`bicpick clusters` needs fewer components for skewed data."
)


def select_mixture(
    data: Any,
    n_clusters: Counts | None = None,
    families: Iterable[str] | str | None = None,
    seed: int = 0,
    *,
    columns: Iterable[str] | str | None = None,
    frequencies: Any = None,
    step: float | Mapping[str, float] | None = None,
    noise: bool = False,
    criterion: str = "bic",
    jobs: int | None = None,
    scheduler: Any = None,
) -> MixtureComparison:
    """How many Gaussians, even if they overlap? Fits a mixture of each count and covariance family, and ranks them.

    Parameters
    ----------
    data
        An array, or a pandas, Polars, Arrow or Dask table. Rows with a missing value are left out.
    n_clusters
        A number, several, or text such as "1-9". By default 1 to 9, and more while the best is the largest.
    families
        Codes such as "VVV"; by default all 14, or "E" and "V" for one column. With the suffix "-t", as in
        "VVV-t", the components are Student t's that share their degrees of freedom.
    seed
        The same seed gives the same answer, on any number of threads and in any order of the rows.
    columns
        The columns to cluster; by default every one that is a measurement.
    frequencies
        How often each row occurred: a column's name, or a whole number per row.
    step
        The step in which values were recorded: one number, or a dict by column. By default it is inferred from ties.
    noise
        Whether to add a uniform component that takes outliers.
    criterion
        "bic", "icl", "aic", "aicc" or "hqic".
    jobs
        The number of threads; by default every core.
    scheduler
        A Dask scheduler, such as a `distributed.Client`, to spread the search over. It does not change the answer.

    Returns
    -------
    MixtureComparison
        The fits, best first. `best.model` has the parameters, labels and memberships.

    Examples
    --------
    >>> import numpy as np
    >>> values = np.random.default_rng(0).normal([0, 6], size=(200, 2)).ravel()
    >>> select_mixture(values).best.name
    'E,2'
    """
    ranked_by, seed = criterion_named(criterion, ICL), whole_number(seed, "seed")
    if noise not in (True, False):
        raise BicpickError(f"noise must be True or False, not {noise!r}; its share of the rows is estimated.")
    prepared = prepare(data, Choices(columns, frequencies, step), seed)
    sample, d, scales = prepared.sample, prepared.n_columns, prepared.columns.scales
    codes, offered = _checked_families(families, d)
    asked = None if n_clusters is None else checked_counts(n_clusters, prepared.n_obs, MOST_CLUSTERS)
    counts = asked or list(range(1, min(_FIRST_TOP, len(sample)) + 1))
    _check_size(counts, codes, d)
    affordable = int(np.sqrt(2 * _MOST_ENTRIES / len(codes)) / (d + 1))
    allowed = asked or range(1, max(counts[-1], min(_LAST_TOP, len(sample), affordable)) + 1)

    with Workers(jobs) as workers:
        covariance = np.einsum("i,ij->ji", sample.frequencies / sample.n_obs, sample.values) @ sample.values
        box = enclosing_box(prepared, covariance) if noise else None
        floor, density = variance_floor(prepared.columns, covariance), -box.log_volume if box else NO_NOISE
        fused = partial(FusedMixture, log_noise_density=density, scales=scales)
        mixtures = {code: fused(component=Gaussian(code, floor, np.zeros(d))) for code in offered}
        size, criteria = max(_SAMPLE_ROWS, 10 * counts[-1] * (d + 2)), list(dict.fromkeys([ranked_by, BIC, ICL]))
        starts, walk = partial(first_starts, scales, noise, seed), partial(_next_counts, counts, allowed[-1])
        plan = Plan(
            with_helpers(codes, mixtures), codes, allowed, walk, starts, MomentMoves(scales), size, criteria, seed
        )
        is_small = not prepared.is_sampled and len(sample) <= _MOST_CONVERGED_ROWS
        plan = replace(plan, converges_each_count=is_small, forecast=Forecast(_ADVICE))
        outcome = search(prepared, plan, workers, None if scheduler is None else partial(map_on_cluster, scheduler))
        notes = list(diagnostics(prepared, plan, outcome, covariance))

    fitter = MixtureFits(replace(prepared, rare=outcome.rare), mixtures, box, outcome, jobs)
    fits = fitter.all([count for count in sorted(outcome.solutions) if count in allowed], codes)
    result = MixtureComparison(fits, fitter, ranked_by, notes, seed)
    if prepared.is_sampled:  # Now, while the cluster is there: printing the result must not start a pass.
        _ = result.best.model.sizes, result.fit_indices()
    return result.warned()


def _next_counts(counts: Sequence[int], ceiling: int, visited: Collection[int], leader: int | None) -> list[int]:
    """The `counts` with stepping stones from one cluster; then a third as many again while the best is the largest."""
    if visited:
        top = max(visited)
        return list(range(top + 1, min(top + max(5, top // 3), ceiling) + 1)) if leader == top else []
    stones = {*range(1, _FIRST_TOP), *(round(_FIRST_TOP * 1.3**power) for power in range(12))}
    lone = [count for count in counts if count > 1 and not {count - 1, count + 1} & {*counts}]
    sides = {count + side for count in lone for side in (-1, 1)}
    return sorted({*counts, *sides, *(stone for stone in stones if stone < counts[-1])})


def _checked_families(families: Iterable[str] | str | None, n_columns: int) -> tuple[list[str], list[str]]:
    """The codes that may win, and those together with the cheap ones that may give them starts."""
    known = [code for code in FAMILIES if len(code) == 3 or n_columns == 1]
    codes = known if families is None else checked_codes(families, known)
    if n_columns == 1:  # One column has no shape or orientation, so only the first letter is left.
        known, codes = ["E", "V"], checked_codes([code[0] + TAILS * code.endswith(TAILS) for code in codes], known)
    return codes, list(dict.fromkeys([*(code for code in known if letters(code) in CLOSED_FORMS), *codes]))


def _check_size(counts: list[int], codes: list[str], n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise BicpickError(
            f"The data have {n_columns:,} columns and the limit for mixtures is {MOST_COLUMNS}. "
            "Choose fewer, reduce them to principal components, or use k-means."
        )
    if (n_entries := sum(counts) * len(codes) * (n_columns + 1) ** 2) > _MOST_ENTRIES:
        raise BicpickError(
            f"The covariances of these candidates would take {n_entries * 8e-9:.1f} GB, and the limit is "
            f"{_MOST_ENTRIES * 8e-9:.1f}. Ask for fewer counts, families or columns."
        )
