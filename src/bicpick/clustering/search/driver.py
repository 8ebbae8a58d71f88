"""The order of the search: explore a sample, repeat that to see whether it recurs, and finish on all the rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.iteration import Stopping
from bicpick.clustering.em.mixture import EmRun, Mixture, Solution
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.contenders import Contenders
from bicpick.clustering.search.finishing import Finishing, advance_together
from bicpick.clustering.search.grid import KEYS, Effort, Grid, Spread
from bicpick.clustering.search.plan import LARGEST_SAMPLE, Cell, Plan, Solutions, fine_tolerance, rough_tolerance
from bicpick.clustering.search.rare_rows import rare_rows
from bicpick.core.comparison import DECISIVE, NEAR_TIE
from bicpick.runtime.workers import BLOCK_ROWS, Workers, random_stream

_GROWTH, _RARE_CELLS = 8, 4
_CHEAP_WORK, _DEAR_FIRST_WORK, _DEAR_LAST_WORK = 4e3, 4e4, 1e5  # Rows x columns.
_DEEP_WORK, _MOST_STARTS = 5e5, 40  # Rows x columns x starts, and starts.
_MOST_CYCLES = 1_000


@dataclass(frozen=True, eq=False)
class Outcome:
    """`solutions` are on all rows, and `screened` cells were fitted to a sample alone.

    `shortfall` is 0 if repeats of the search found its best fit again, and otherwise how much worse one scored.
    `rare` are the rows that the fit to the sample could not explain. `contenders` can repeat the search on other rows.
    It `is_undecided` if the passes over all rows ran out while another count could still win.
    """

    solutions: Solutions
    screened: set[Cell]
    shortfall: float
    rare: Sample
    contenders: Contenders
    is_undecided: bool = False


def search(data: ClusterData, plan: Plan, workers: Workers, spread: Spread | None = None) -> Outcome:
    grid, shortfall = _explored(plan, first_sample(data, plan.sample_size, plan.seed), workers, spread)
    if shortfall:
        grid.explore(_last_effort(plan, grid.sample, is_settled=False))
    return finished(grid, data, shortfall)


def finished(grid: Grid, data: ClusterData, shortfall: float = 0, *, searches_on: bool = True) -> Outcome:
    """From a grid on the plan's first sample to all the rows, which it only passes over unless it `searches_on`."""
    plan, larger = grid.plan, _larger_samples(data, grid.plan, len(grid.sample)) if searches_on else ()
    plan = replace(plan, mixtures={code: plan.mixtures[code] for code in plan.codes})
    rare, enriched = _with_rare_rows(grid, data, plan)
    rare_cells = list(enriched.scores())[:_RARE_CELLS] if len(rare) else []
    for key, sample in enumerate(larger, KEYS.larger):
        grid = grid.moved_to(sample, plan, key)
        if sample.n_obs == data.n_obs:
            if rare_cells and plan.fits_every_cell and sample.values.size <= _DEAR_LAST_WORK:
                grid.keep_better(enriched.moved_to(sample, plan, KEYS.rare_rows))  # Outliers move every cell's optimum.
            grid.offer(enriched, rare_cells)
        grid.explore(_last_effort(plan, sample, is_settled=not shortfall))
    if grid.sample.n_obs == data.n_obs:
        grid.converge()
        grid.explore(Effort(breadth=1))  # A new leader may call for more counts.
        if plan.fits_every_cell:  # Converging can show a fit to be collapsing. Many rows afford only the leaders.
            leading = list(dict.fromkeys(code for _, code in grid.scores()))[:2]
            grid.fill_gaps(plan.codes if grid.sample.values.size < _CHEAP_WORK or not leading else leading, breadth=9)
        grid.converge()
        return Outcome(grid.solutions, set(), shortfall, rare, Contenders.of(plan, grid.solutions, data.n_obs))
    grid.add(count for count, _ in rare_cells)
    finishing = Finishing(grid, data)
    finishing.enter(enriched, rare_cells)
    solutions = finishing.solutions()
    contenders = Contenders.of(plan, solutions, data.n_obs)
    return Outcome(solutions, finishing.screened(), shortfall, rare, contenders, finishing.is_undecided())


def converged(
    mixture: Mixture, parameters: Floats, data: ClusterData, workers: Workers, cutoff: float = -math.inf
) -> Solution | None:
    """EM run on from `parameters` to its end, on all the rows. None if it collapses, as in `Mixture.best_run`."""
    stopping = Stopping(fine_tolerance(mixture, data.n_obs), math.inf, _MOST_CYCLES)
    if mixture.is_hard and not data.is_sampled and len(data.sample) <= BLOCK_ROWS:
        return mixture.best_run([parameters], data.sample, stopping, cutoff, workers.stop)
    run = EmRun(mixture, parameters, data.n_obs)
    while not run.is_done(stopping):
        advance_together([run], data, workers)
    return None if run.has_collapsed and cutoff > -math.inf else run.solution


def _first_effort(plan: Plan, sample: Sample) -> Effort:
    """The cheaper a pass is and the fewer the families followed, the more starts there is time for."""
    is_cheap, breadth = sample.values.size < _CHEAP_WORK, 6 if sample.values.size < _DEAR_FIRST_WORK else 3
    if plan.fits_every_cell:
        return Effort(breadth=2 if is_cheap else 1, visits=2, leader_breadth=6 if is_cheap else 3, quiet_rounds=1)
    return Effort(breadth, visits=1, leader_breadth=breadth, quiet_rounds=1, carelessness=0 if is_cheap else 1e-4)


def _last_effort(plan: Plan, sample: Sample, *, is_settled: bool) -> Effort:
    """Only around the leader. Where repeats of the search disagree, many starts there find what more repeats do not."""
    if (work := sample.values.size) > _DEAR_LAST_WORK:
        return Effort(breadth=1, leader_breadth=1, quiet_rounds=int(is_settled), carelessness=3e-4)
    n_starts = 0 if is_settled else int(min(_MOST_STARTS, _DEEP_WORK / work) / (4 if plan.fits_every_cell else 1))
    return Effort(breadth=1, leader_breadth=max(n_starts, 2), quiet_rounds=1 if is_settled else 2)


def first_sample(data: ClusterData, size: int, seed: int) -> Sample:
    """All the rows, unless they are more than twice `size`."""
    return data.sample if len(data.sample) <= 2 * size else data.sample.drawn(size, random_stream(seed, KEYS.first))


def _larger_samples(data: ClusterData, plan: Plan, n_first: int) -> Iterator[Sample]:
    """More rows each time, and at last all that are in memory, unless they are too many to search."""
    size, n_rows = plan.sample_size, len(data.sample)
    while (size := size * _GROWTH) < min(n_rows / 3, 2 * LARGEST_SAMPLE):
        yield data.sample.drawn(size, random_stream(plan.seed, KEYS.first, size))
    if n_first < n_rows <= LARGEST_SAMPLE:
        yield data.sample


def _explored(plan: Plan, sample: Sample, workers: Workers, spread: Spread | None) -> tuple[Grid, float]:
    """The best of several searches with different random moves, and the shortfall (see `Outcome`).

    Two run side by side where few families are followed. Any others walk up to the leader in its family alone.
    """
    effort, slack = _first_effort(plan, sample), max(NEAR_TIE, 10 * rough_tolerance(sample.n_obs))
    grid, bests = Grid(plan, sample, KEYS.first, workers, spread), list[float]()

    def pool(grids: list[Grid]) -> None:
        list((workers.map if len(grids) > 1 else map)(lambda each: each.explore(effort), grids))
        bests.extend(min(each.scores().values(), default=math.inf) for each in grids)
        for other in (each for each in grids if each is not grid):
            cells = [(count, code) for count in other.solutions for code in other.contenders(count)]
            grid.explore(effort._replace(visits=1, quiet_rounds=0), grid.offer(other, cells))

    def shortfall() -> float:
        ((count, _), best), *others = grid.scores().items()
        lead = next((score - best for cell, score in others if cell[0] != count), 2 * DECISIVE)
        # Finding the best twice settles a clear lead. In a close race, any repeat's miss could be a rival's too.
        behind = (math.inf if len(bests) == 1 else sorted(bests)[-1 if lead < DECISIVE else 1]) - best
        return behind if behind > max(slack, lead / 2) else 0.0

    pool([grid] if plan.fits_every_cell else [grid, Grid(plan, sample, KEYS.twin, workers)])
    if (leader := grid.leader()) is None or not shortfall():
        return grid, 0.0
    top, code = leader
    counts = [count for count in sorted(grid.solutions) if count <= top + max(2, top // 4)]
    alone = replace(plan, mixtures={code: plan.mixtures[code]}, next_counts=lambda done, _: counts[len(done) :][:1])
    pool([Grid(alone, sample, KEYS.repeats + repeat, workers) for repeat in range(2)])
    return grid, shortfall()


def _with_rare_rows(grid: Grid, data: ClusterData, plan: Plan) -> tuple[Sample, Grid]:
    """The rows that the leader cannot explain, unless `data` has them already, and the grid searched with them too."""
    sample, leader = grid.sample, grid.leader()
    if leader is None or sample.n_obs == data.n_obs:
        return sample.take(slice(0)), grid
    parameters = grid.solutions[leader[0]][leader[1]].parameters
    is_far = plan.moves.far_from(plan.mixtures[leader[1]], parameters, sample, data.n_obs)
    if len(rare := data.rare or rare_rows(data, sample, is_far, grid.workers)):
        grid = grid.moved_to(sample.joined(rare), plan, KEYS.rare_rows)
        grid.explore(Effort(breadth=1, visits=2, leader_breadth=2, quiet_rounds=1), grid.scores())
    return rare, grid
