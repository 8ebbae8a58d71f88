"""Mixtures on Dask: EM on all rows for the sample's best cells, and the grid's tasks on a cluster."""

import copy
import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np

from bicpick.blocks import serial_blas
from bicpick.clustering.data import ClusterData
from bicpick.clustering.families import FAMILIES
from bicpick.clustering.kmeans.moments import read_only
from bicpick.clustering.mixture import e_step
from bicpick.clustering.mixture.collapse import has_collapsed
from bicpick.clustering.mixture.components import Floats
from bicpick.clustering.mixture.em import Rules, extrapolate
from bicpick.clustering.mixture.grid import Cell, Grid
from bicpick.clustering.mixture.m_steps import COLUMN_AXES, maximise
from bicpick.clustering.mixture.tasks import Solution, Task
from bicpick.comparison import DECISIVE
from bicpick.partitioned.screening import SCREENED, shortlist

Sums = tuple[Floats, float, float]

_MOST_PASSES = 90
_LEAST_CELLS = 6
_PATIENCE = 10  # Cycles like its last that a cell is granted to catch up with the leader.
_INNER_STEPS = 5


def refitted(grid: Grid, data: ClusterData) -> tuple[dict[int, dict[str, Solution]], dict[Cell, str]]:
    """The solutions on all rows, and the status of the cells that were fitted to the sample alone."""
    sampled = {(count, code): found for count, held in grid.solutions.items() for code, found in held.items()}
    merits = {
        (count, code): [(found.log_likelihood, sum(FAMILIES[code].parameter_counts(count, data.n_columns).values()))]
        for (count, code), found in sampled.items()
    }
    chosen = shortlist(merits, len(data.values), data.n_obs, _LEAST_CELLS)
    rules = {cell: grid.setting.rules(cell[1], cell[0]) for cell in chosen}
    best: dict[Cell, Solution] = {}
    runs = {
        cell: _run(sampled[cell].components, rules[cell], data.n_obs, partial(best.__setitem__, cell))
        for cell in chosen
    }
    due = {cell: next(run) for cell, run in runs.items()}
    for _ in range(_MOST_PASSES):
        if not due:
            break
        work = partial(_summaries, [(components, rules[cell]) for cell, components in due.items()])
        for cell, sums in zip(list(due), data.total(work, _added), strict=True):
            if (following := runs[cell].send(sums)) is None:
                best.pop(cell, None)
                del due[cell]
            else:
                due[cell] = following
        scores = {cell: grid.scores[0](cell, found, data.n_obs) for cell, found in best.items()}
        least = min(scores.values(), default=math.inf)
        tolerance = {
            cell: max(0.01, 1e-9 * data.n_obs, (scores[cell] - least - DECISIVE) / 2 / _PATIENCE) for cell in due
        }
        due = {cell: components for cell, components in due.items() if best[cell].gain > tolerance[cell]}
    solutions = {
        count: {code: found for (own, code), found in best.items() if own == count} for count in grid.solutions
    }
    return solutions, dict.fromkeys(sampled.keys() - set(chosen), SCREENED)


def _run(start: Floats, rules: Rules, n_obs: int, keep: Callable[[Solution], None]) -> Generator[Any, Sums, None]:
    """EM as a coroutine, so that many runs share each pass: yields a mixture, and is sent its sums.

    After two steps it tries a leap, which is kept only if the step from there gains. None means collapse.
    """

    def stepped(components: Floats, sums: Sums) -> Floats:
        found = e_step.moments(sums[0], components, n_obs)
        return maximise(rules.frame, rules.shared, found, components, _INNER_STEPS)

    # The first step makes up for the sample's error, and says nothing of the pace from there on.
    current, sums, height = start, (yield start), -math.inf
    if not math.isnan(sums[1]):
        keep(Solution(start, sums[1], sums[2], math.inf))
        current = stepped(start, sums)
        sums = yield current
    while not math.isnan(sums[1]) and not has_collapsed(current, n_obs, rules.rows_per_cluster, rules.floor):
        keep(Solution(current, sums[1], sums[2], sums[1] - height))
        height, second = sums[1], stepped(current, sums)
        midway = yield second
        if math.isnan(midway[1]):
            break
        keep(Solution(second, midway[1], midway[2], 4 * (midway[1] - height)))  # A cycle takes about four steps.
        third = stepped(second, midway)
        ahead = extrapolate(current, second, third, rules.scales, 10.0)[0]
        leap = yield ahead
        current = stepped(ahead, leap) if leap[1] >= midway[1] else third
        sums = yield current
        if not sums[1] >= midway[1] and current is not third:
            current, sums = third, (yield third)
    yield None


def _summaries(mixtures: Sequence[tuple[Floats, Rules]], values: Floats) -> list[Sums]:
    rows, stop = read_only(values), np.zeros(1, dtype=np.int64)
    return [
        e_step.summarise(rows, np.array(components), rules.frame <= COLUMN_AXES, rules.log_noise_density, stop)
        for components, rules in mixtures
    ]


def _added(first: list[Sums], second: list[Sums]) -> list[Sums]:
    return [(a[0] + b[0], a[1] + b[1], a[2] + b[2]) for a, b in zip(first, second, strict=True)]


def spread_over(scheduler: Any, work: Callable[[Task], Any], tasks: Iterable[Task]) -> Sequence[Mapping[str, Solution]]:
    """A round of the grid as one Dask graph. The rows travel once per round, inside `work`."""
    shared = dask.delayed(work, traverse=False, pure=False)
    calls = [
        dask.delayed(_performed, pure=False)(shared, dask.delayed([task], traverse=False, pure=False)) for task in tasks
    ]
    return dask.compute(*calls, scheduler=scheduler)


def _performed(work: Any, boxed: list[Task]) -> Mapping[str, Solution]:
    """Arrays come off the wire writable or not, and each variation would compile again."""
    setting, stop = copy.deepcopy(work.keywords["setting"]), np.zeros(1, dtype=np.int64)
    with serial_blas():
        return work(copy.deepcopy(boxed[0]), rows=read_only(work.keywords["rows"]), setting=setting, stop=stop)
