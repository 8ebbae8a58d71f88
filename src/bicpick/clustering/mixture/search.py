"""`select_mixture`: from a table to ranked mixtures."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from bicpick.clustering.counts import Counts, checked_counts
from bicpick.clustering.data import ClusterData, prepare
from bicpick.clustering.families import FAMILIES, candidate_name, checked_codes
from bicpick.clustering.mixture.collapse import variance_floor
from bicpick.clustering.mixture.doubts import collinearity_notes, convergence_notes, search_notes
from bicpick.clustering.mixture.e_step import NO_NOISE
from bicpick.clustering.mixture.grid import Cell, Grid, Map
from bicpick.clustering.mixture.m_steps import M_STEPS
from bicpick.clustering.mixture.model import MixtureModel
from bicpick.clustering.mixture.noise import Box, enclosing_box
from bicpick.clustering.mixture.result import COLLAPSED, ICL, MixtureComparison
from bicpick.clustering.mixture.tasks import Setting, Solution
from bicpick.core.checks import whole_number
from bicpick.core.criteria import BIC, Criterion, bic, criterion_named
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.data.screening import n_distinct_rows
from bicpick.runtime.workers import Workers

MOST_CLUSTERS = 200
MOST_COLUMNS = 300
_MOST_ENTRIES = 2e8  # Covariance entries over the whole grid: 1.6 GB.
_FIRST_TOP, _LAST_TOP = 9, 100


def select_mixture(
    data: Any,
    n_clusters: Counts | None = None,
    families: Iterable[str] | str | None = None,
    seed: int = 0,
    *,
    columns: Iterable[str] | str | None = None,
    noise: bool = False,
    criterion: str = "bic",
    jobs: int | None = None,
    scheduler: Any = None,
) -> MixtureComparison:
    """Fit Gaussian mixtures of each count and covariance family, and rank them.

    `data` is an array or a table; `columns` picks from it, by default every measurement.
    `n_clusters` is a number or several; by default 1 to 9, and more if the best is at the edge.
    `families` are codes such as "VVV"; by default all 14, or "E" and "V" for one column.
    `noise` adds a uniform component for outliers. `criterion` is bic, icl, aic, aicc or hqic.
    The same `seed` gives the same answer on any number of threads (`jobs`), or with the grid
    spread over a Dask `scheduler`, such as a `distributed.Client`.

    >>> import numpy as np
    >>> values = np.random.default_rng(0).normal([0, 6], size=(200, 2)).ravel()
    >>> select_mixture(values).best.name
    'E,2'
    """
    ranked_by, seed = criterion_named(criterion, ICL), whole_number(seed, "seed")
    if noise not in (True, False):
        raise BicpickError(f"noise must be True or False, not {noise!r}; its share of the rows is estimated.")
    prepared = prepare(data, columns, seed)
    codes = _checked_families(families, prepared.n_columns)
    n_distinct = n_distinct_rows(prepared.values, MOST_CLUSTERS + 1)
    if n_clusters is None:
        counts = list(range(1, min(_FIRST_TOP, n_distinct) + 1))
    else:
        counts = checked_counts(n_clusters, prepared.n_obs, MOST_CLUSTERS)
    _check_size(counts, codes, prepared.n_columns)

    with Workers(jobs) as workers:
        covariance = prepared.values.T @ prepared.values / len(prepared.values)
        box = enclosing_box(prepared, covariance) if noise else None
        floor = variance_floor(prepared.columns, covariance)
        setting = Setting(prepared.columns.scales, floor, -box.log_volume if box else NO_NOISE)
        scores = [partial(_score, c, prepared.n_columns, noise) for c in dict.fromkeys([ranked_by, BIC, ICL])]
        notes = list(collinearity_notes(prepared.columns.names, covariance, prepared.n_obs))
        grid = Grid(prepared.uniform, setting, codes, scores, seed, workers, _spread(scheduler))
        further = partial(_further_counts, grid, n_distinct if n_clusters is None else 0)
        grid.extend(counts)
        while (leader := grid.leader()) and (more := further(leader[0])):
            grid.extend(more)
        notes += search_notes(grid, leader, n_distinct) if leader else ()
        solutions, statuses = grid.solutions, dict[Cell, str]()
        if prepared.is_sampled:
            from bicpick.partitioned.mixture import refitted

            solutions, statuses = refitted(grid, prepared, further)

    if cells := [(count, code) for count, held in solutions.items() for code in held]:
        count, code = min(cells, key=lambda cell: scores[0](cell, solutions[cell[0]][cell[1]], prepared.n_obs))
        notes += convergence_notes(solutions[count][code], prepared.n_obs)
    result = MixtureComparison(
        (_with_status(fit, statuses) for fit in _fits(solutions, codes, prepared, box)),
        data=prepared,
        criterion=ranked_by,
        seed=seed,
        most_possible=n_distinct,
        noise_box=box,
        notes=notes,
    )
    if prepared.is_sampled:  # Now, while the cluster is there: printing the result must not start a pass.
        _ = result.best.model.sizes
    return result.warned()


def _spread(scheduler: Any) -> Map | None:
    if scheduler is None:
        return None
    from bicpick.partitioned.spread import spread_over

    return partial(spread_over, scheduler)


def _with_status(fit: Fit, statuses: Mapping[Cell, str]) -> Fit:
    cell = fit.details["n_clusters"], fit.details["family"]
    return fit if fit.ok or cell not in statuses else replace(fit, status=statuses[cell])


def _checked_families(families: Iterable[str] | str | None, n_columns: int) -> list[str]:
    offered = [code for code in FAMILIES if len(code) == 3 or n_columns == 1]
    codes = offered if families is None else checked_codes(families, offered)
    # One column has no shape or orientation, so only the first letter is left.
    return codes if n_columns > 1 else sorted({code[0] for code in codes})


def _n_entries(counts: Iterable[int], codes: Iterable[str], n_columns: int) -> int:
    return sum(counts) * len(list(codes)) * (n_columns + 1) ** 2


def _check_size(counts: list[int], codes: list[str], n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise BicpickError(
            f"The data have {n_columns:,} columns and the limit for mixtures is {MOST_COLUMNS}. "
            "Choose fewer, reduce them to principal components, or use k-means."
        )
    if (n_entries := _n_entries(counts, codes, n_columns)) > _MOST_ENTRIES:
        raise BicpickError(
            f"The covariances of these candidates would take {n_entries * 8e-9:.1f} GB, and the limit is "
            f"{_MOST_ENTRIES * 8e-9:.1f}. Ask for fewer counts, families or columns."
        )


def _further_counts(grid: Grid, most: int, best_count: int) -> list[int]:
    """A third as many counts again, up to `most`, if the best is the largest so far."""
    if best_count < (top := max(grid.solutions)):
        return []
    further = range(top + 1, min(top + max(5, top // 3), _LAST_TOP, most) + 1)
    fits_in_memory = _n_entries(range(further.stop), grid.codes, grid.rows.shape[1]) <= _MOST_ENTRIES
    return list(further) if fits_in_memory else []


def _fit(cell: Cell, solution: Solution | None, n_obs: int, n_columns: int, noise: bool) -> Fit:
    count, code = cell
    itemised = FAMILIES[code].parameter_counts(count, n_columns) | ({"noise": 2} if noise else {})
    n_params = sum(itemised.values())
    if solution is None:
        needed = M_STEPS[code].rows_needed(count, n_columns)
        status = f"too few rows: needs at least {needed:,}" if n_obs < needed else COLLAPSED
        log_likelihood = icl = math.nan
    else:
        status, log_likelihood = "ok", solution.log_likelihood
        icl = bic(log_likelihood, n_params, n_obs) - 2 * solution.log_certainty
    details = {"n_clusters": count, "family": code, "icl": icl}
    name = candidate_name(code, count)
    return Fit(log_likelihood, n_params, n_obs, name=name, status=status, parameter_counts=itemised, details=details)


def _score(criterion: Criterion, n_columns: int, noise: bool, cell: Cell, solution: Solution, n_obs: int) -> float:
    return criterion.score(_fit(cell, solution, n_obs, n_columns, noise))


def _fits(
    solutions: Mapping[int, Mapping[str, Solution]], codes: list[str], data: ClusterData, box: Box | None
) -> Iterator[Fit]:
    observations = data.observations("density")
    for count, found in solutions.items():
        equals: dict[str, list[str]] = {}
        for code in codes:
            equals.setdefault(FAMILIES[code].simplest_equal(count, data.n_columns).code, []).append(code)
        for group in equals.values():
            sound = [found[code] for code in group if code in found]
            solution = max(sound, key=lambda solution: solution.log_likelihood, default=None)
            for code in group:
                yield replace(
                    _fit((count, code), solution, data.n_obs, data.n_columns, box is not None),
                    same_as=None if code == group[0] else candidate_name(group[0], count),
                    observations=observations,
                    model=solution and MixtureModel(code, solution.components, data, box),
                )
