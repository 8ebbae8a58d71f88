"""Notes on what the search could not settle, which the ranking alone does not show."""

import math
from collections.abc import Iterator

import numpy as np

from bicpick.clustering.families import FAMILIES
from bicpick.clustering.mixture.collapse import has_collapsed
from bicpick.clustering.mixture.components import Floats, unpacked
from bicpick.clustering.mixture.e_step import summarise
from bicpick.clustering.mixture.grid import Cell, Grid
from bicpick.clustering.mixture.m_steps import M_STEPS, maximise
from bicpick.clustering.mixture.tasks import Solution
from bicpick.core.comparison import DECISIVE, NEAR_TIE
from bicpick.core.criteria import bic
from bicpick.core.notes import Note, counted, quoted

_UNSETTLED = 1e-2
_SLACK_PER_ROW = 1e-3  # A smaller gain may be the same optimum, converged further.
_FLAT = 1e-11  # An eigenvalue of the correlation matrix at which covariances are singular in floating point.
_SOLID_ROWS = 10


def search_notes(grid: Grid, leader: Cell, n_distinct: int) -> Iterator[Note]:
    if n_distinct <= max(grid.solutions) and n_distinct < len(grid.rows):
        yield Note(
            "few_distinct_rows",
            f"The data have only {counted(n_distinct, 'distinct row')}. A component on one of them has no "
            "variance and an unbounded likelihood, so such fits take no part.",
            doubt=True,
        )
    elif count := _count_of_narrow_clusters(grid, leader):
        yield Note(
            "narrow_clusters",
            f"The data may hold {count} clusters, some narrower than half a recording step, which a mixture "
            "cannot tell from a collapse onto tied values. k-means allows for rounding; compare its answer.",
            doubt=True,
        )
    if max(NEAR_TIE, _SLACK_PER_ROW * len(grid.rows)) < grid.late_gain < math.inf:
        yield Note(
            "local_optima",
            f"A late stage of the search still improved a leading fit by {grid.late_gain:,.0f}, so better optima "
            "may remain and the probabilities may be too sure. Run other seeds and keep the lowest score.",
            doubt=True,
        )


def convergence_notes(best: Solution, n_obs: int) -> Iterator[Note]:
    if (gain := best.gain) > max(_UNSETTLED, 1e-8 * n_obs):
        yield Note(
            "not_converged",
            f"EM was still gaining {gain:.2g} in log-likelihood per cycle when the best fit was stopped; "
            "its components overlap too much for their parameters to be well determined.",
            doubt=True,
        )


def collinearity_notes(names: tuple[str, ...], covariance: Floats, n_obs: int) -> Iterator[Note]:
    scales = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / scales / scales[:, None])
    if n_obs > len(names) + 2 and variances[0] < _FLAT:
        tied = [name for name, share in zip(names, axes[:, 0], strict=True) if abs(share) > 1e-3]
        yield Note(
            "nearly_collinear",
            f"{quoted(tied)} determine one another almost exactly, so rounding error can decide the clusters. "
            "Leave one of them out.",
            doubt=True,
        )


def _count_of_narrow_clusters(grid: Grid, leader: Cell) -> int | None:
    """The count of a first partition that has collapsed, yet beats the leader even when widened to the floor."""
    rows, setting = grid.sample, grid.setting
    n_obs, n_columns = rows.shape

    def score(cell: Cell, components: Floats) -> float:
        log_likelihood = summarise(rows, components, False, setting.log_noise_density, grid.workers.stop)[1]
        return bic(log_likelihood, sum(FAMILIES[cell[1]].parameter_counts(cell[0], n_columns).values()), n_obs)

    best, found = score(leader, grid.solutions[leader[0]][leader[1]].components) - DECISIVE, None
    for count, starts in grid.starts.items():
        for start in starts if leader[0] < count <= n_obs / 3 else ():
            is_solid = unpacked(start)[0].min() * n_obs >= _SOLID_ROWS
            for code in ("EEI", "VVI")[: 1 + is_solid]:
                components = maximise(*M_STEPS[code], start, start, 1)
                if has_collapsed(components, n_obs, 1, setting.floor):
                    unpacked(components)[2][:] += setting.floor
                    if (widened := score((count, code), components)) < best:
                        best, found = widened, count
    return found
