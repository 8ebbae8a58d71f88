"""`Contenders`: what a finished search keeps, so that it can be repeated on a subset of the rows at little cost."""

from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bicpick.clustering.sample import Sample
from bicpick.clustering.search.grid import KEYS, Effort, Grid
from bicpick.clustering.search.plan import Cell, Plan, Solutions
from bicpick.core.errors import BicpickError
from bicpick.runtime.workers import Workers

_N_COUNTS = 3
_EFFORT = Effort(breadth=1, leader_breadth=2, quiet_rounds=1, carelessness=1e-4)


@dataclass(frozen=True, eq=False)
class Contenders:
    """The best few families of each count, fitted to `n_obs` observations. It holds no rows, and pickles."""

    plan: Plan
    solutions: Solutions
    n_obs: int

    @classmethod
    def of(cls, plan: Plan, solutions: Solutions, n_obs: int) -> "Contenders":
        walk = partial(_beside_leader, plan.counts)
        plan = replace(plan, first_starts=_no_starts, next_counts=walk, fits_every_cell=False, forecast=None)
        kept = {
            count: {code: held[code] for code in plan.contenders(count, held, n_obs)}
            for count, held in solutions.items()
            if count in plan.counts
        }
        return cls(plan, kept, n_obs)

    def searched(self, sample: Sample, seed: int, number: int, workers: Workers) -> tuple[Grid, Cell]:
        """The grid and its leader.

        The winner is refitted, and so are the counts that fewer rows would favour. Fresh splits and merges go on from
        the best of them, for as long as a neighbouring count does better.
        """
        plan, share = replace(self.plan, seed=seed), sample.n_obs / self.n_obs
        scores = plan.scores(self.solutions, self.n_obs)
        forecasts = {
            cell: share * (score - plan.penalty(cell, self.n_obs)) + plan.penalty(cell, sample.n_obs)
            for cell, score in scores.items()
        }
        favoured = list(dict.fromkeys(count for count, _ in sorted(forecasts, key=forecasts.__getitem__)))
        counts = {1, next(iter(scores))[0], *favoured[:_N_COUNTS]}
        grid = Grid(plan, sample, KEYS.resamples, workers)
        grid.solutions = {count: held for count, held in self.solutions.items() if count in counts}
        grid = grid.moved_to(sample, plan, KEYS.resamples + number)
        grid.explore(_EFFORT)
        if (leader := grid.leader()) is None:
            raise BicpickError("No model could be fitted to these rows.")
        return grid, leader


def _beside_leader(counts: Container[int], visited: Collection[int], leader: int | None) -> list[int]:
    sides = () if leader is None else (leader - 1, leader + 1)
    return [count for count in sides if count in counts and count not in visited]


def _no_starts(sample: Sample, counts: Sequence[int]) -> dict[int, list[Any]]:
    return {}
