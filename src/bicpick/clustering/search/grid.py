"""`Grid`: the best fit of each count and family on one sample, each started from its neighbours.

Work goes in rounds of one `Task` per count. A task sees only the previous round, so neither the
number of workers nor their order can change the answer.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from types import SimpleNamespace
from typing import Any, NamedTuple

from bicpick.clustering.sample import Sample
from bicpick.clustering.search.plan import Cell, Plan, Solutions, near, rough_tolerance
from bicpick.clustering.search.task import REFIT_CYCLES, WORTHWHILE, Task, Worker
from bicpick.runtime import progress
from bicpick.runtime.forecast import Forecast
from bicpick.runtime.workers import Workers

Spread = Callable[[Worker, Iterable[Task]], Iterable[Any]]

# Each grid of a search has its own key to random streams. Repeats and further samples count on from theirs.
KEYS = SimpleNamespace(
    first=0, twin=1, rare_rows=3, trial=4, lone_count=5, repeats=6, scouting=9, larger=10, resamples=100
)
_ROUNDS_PER_COUNT = 4  # With the visits that follow, a new count takes about this many times its first.
_CHEAP_COUNTS = 10  # Fewer clusters take less time, so they get more visits in proportion.


class Effort(NamedTuple):
    """A count gets `breadth` starts of each kind from a neighbour that has improved, at most `visits` times.

    Around the leader it gets `leader_breadth`, until `quiet_rounds` in a row have brought nothing.
    `carelessness` is the share of the curve's whole fall that a cycle must gain for its run to go on.
    """

    breadth: int
    visits: int = 0
    leader_breadth: int = 0
    quiet_rounds: int = 0
    carelessness: float = 0


class Grid:
    """`key` names this grid's random streams. `spread` maps tasks in order; by default on the threads of `workers`."""

    def __init__(self, plan: Plan, sample: Sample, key: int, workers: Workers, spread: Spread | None = None) -> None:
        self.plan, self.sample, self.key, self.workers, self.spread = plan, sample, key, workers, spread
        self.solutions: Solutions = {}
        self._n_rounds = 0

    def scores(self) -> dict[Cell, float]:
        return self.plan.scores(self.solutions, self.sample.n_obs)

    def leader(self) -> Cell | None:
        return next(iter(self.scores()), None)

    def explore(self, effort: Effort, news: Iterable[Cell] = ()) -> None:
        """Add the counts that the plan asks for, and pass every improvement on to the neighbouring counts."""
        visits: Counter[int] = Counter()
        news, n_quiet, n_leader_rounds = set(news), 0, 0
        while True:
            leader, before = next(iter(self.scores().items()), (None, math.inf))
            tasks = self._first_tasks(self.plan.next_counts(self.solutions, leader and leader[0]), effort)
            if tasks and leader and self.plan.forecast and leader[0] == max(self.solutions):
                self._foresee_growth(self.plan.forecast, leader[0])
            due = {count for cell in news for count in self._beside(cell[0])}
            due = {count for count in due if visits[count] < effort.visits * max(1, _CHEAP_COUNTS // count)}
            due |= {count for cell in news for count in self._beside(cell[0]) if self._is_outdone(count, cell)}
            tasks += [task for count in due if (task := self._from_neighbours(count, news, effort.breadth))]
            for task in tasks if self.plan.is_thrifty and effort.carelessness else ():
                task.exchanges = not task.solutions or task.n_clusters == (leader or (0,))[0]
            visits.update(task.n_clusters for task in tasks if task.n_clusters in self.solutions)
            if not tasks and leader and n_quiet < effort.quiet_rounds and n_leader_rounds < 3 * effort.quiet_rounds:
                tasks = self._around(leader, effort.leader_breadth)
                n_quiet, n_leader_rounds = n_quiet + 1, n_leader_rounds + 1
            if not tasks:
                return
            for task in tasks if effort.carelessness else ():
                task.tolerance += effort.carelessness * self._fall()
            news = self._round("Searching", tasks)
            if self.leader() in news and min(self.scores().values()) < before:
                n_quiet = 0

    def add(self, counts: Iterable[int], breadth: int = 2) -> None:
        new = [count for count in dict.fromkeys(counts) if count not in self.solutions]
        self._round("Searching", self._first_tasks(new, Effort(breadth)))

    def offer(self, other: "Grid", cells: Sequence[Cell]) -> set[Cell]:
        """Try these fits of another grid as starts. Returns the cells that they improved."""
        tasks = {count: self._task(count) for count, _ in cells}
        for count, code in cells:
            start = other.plan.mixtures[code].as_start(other.solutions[count][code].parameters, other.sample)
            tasks[count].searched, tasks[count].starts = [*tasks[count].searched, code], [*tasks[count].starts, start]
        return self._round("Searching", tasks.values())

    def adopt(self, plan: Plan, starts: Mapping[Cell, Any]) -> set[Cell]:
        """Go on under a plan with more families or counts, and try these starts. Returns the cells they improved."""
        self.plan = plan
        tasks = [replace(self._task(count), searched=[code], starts=[start]) for (count, code), start in starts.items()]
        return self._round("Searching", tasks)

    def moved_to(self, sample: Sample, plan: Plan, key: int) -> "Grid":
        """These fits run on to the rows of another sample, in the families of another plan."""
        moved, tasks = Grid(plan, sample, key, self.workers, self.spread), []
        for count, held in self.solutions.items():
            moved.solutions[count] = {code: held[code] for code in self.contenders(count) if code in plan.mixtures}
            task = moved._task(count)
            codes = task.penalties if plan.fits_every_cell else task.solutions
            task.refits, task.offers_refits = dict.fromkeys(codes, rough_tolerance(sample.n_obs)), True
            tasks.append(task)
        moved._round(f"Refitting on {sample.n_obs:,} rows", tasks)
        return moved

    def keep_better(self, other: "Grid") -> None:
        """Keep the likelier fit of each cell, from this grid or from another on the same rows."""
        for count, found in other.solutions.items():
            fits = [*found.items(), *self.solutions.get(count, {}).items()]
            self.solutions[count] = dict(sorted(fits, key=lambda item: item[1].log_likelihood))

    def converge(self) -> None:
        """Run each cell on as far as its distance from the lead makes that matter."""
        done = set()
        while True:
            tasks: dict[int, Task] = {}
            for (count, code), tolerance in self.plan.tolerances(self.solutions, self.sample.n_obs).items():
                attempt = (count, code, round(math.log10(tolerance)))
                if self.solutions[count][code].gain > tolerance and attempt not in done:
                    done.add(attempt)
                    task = tasks.setdefault(count, self._task(count))
                    task.refits, task.offers_refits = {**task.refits, code: tolerance}, not self.plan.is_thrifty
            if not tasks:
                return
            self._round("Converging", tasks.values())

    def fill_gaps(self, codes: Sequence[str], breadth: int) -> None:
        """Start again where there is no fit: these families with runs that show any collapse, then all briefly."""
        counts = [count for count in self.solutions if count in self.plan.counts]
        tasks = self._first_tasks(counts, Effort(breadth))
        for task in tasks:
            gaps = task.penalties.keys() - task.solutions
            task.penalties = {code: task.penalties[code] for code in codes if code in gaps}
            task.fewer = {code: task.fewer[code] for code in task.penalties if code in task.fewer}
            task.tolerance, task.most_cycles = 1e-3, REFIT_CYCLES
        self._round("Filling gaps", (task for task in tasks if task.penalties))
        left = {count: set(product(self.solutions, self.plan.codes - self.solutions[count].keys())) for count in counts}
        again = (self._from_neighbours(count, sources, breadth // 3) for count, sources in left.items())
        self._round("Filling gaps", filter(None, again))

    def contenders(self, count: int) -> list[str]:
        return self.plan.contenders(count, self.solutions[count], self.sample.n_obs)

    def _foresee_growth(self, forecast: Forecast, top: int) -> None:
        """The time grows as the square of the range, which grows by a half or so whenever the best is its largest."""
        further = next(count for count in range(top + top // 2, top - 1, -1) if count in self.plan.counts)
        forecast.expect(forecast.elapsed * (further / top) ** 2, f"BIC is still falling at {top} clusters.")

    def _fall(self) -> float:
        """From the worst count's best score to the leader's, where only each count's best is reported; otherwise 0."""
        scores = replace(self.plan, counts=self.solutions).scores(self.solutions, self.sample.n_obs)
        curve = {count: score for (count, _), score in reversed(scores.items())}.values()
        return 0.0 if self.plan.fits_every_cell or not curve else max(curve) - min(curve)

    def _is_outdone(self, count: int, cell: Cell) -> bool:
        """Whether a fit with fewer clusters is far likelier than any with this count, which is then not at its best."""
        own = max((solution.log_likelihood for solution in self.solutions[count].values()), default=math.inf)
        lead = self.solutions[cell[0]][cell[1]].log_likelihood - own
        return cell[0] < count and cell[1] in self.solutions[count] and lead > near(self.sample.n_obs)

    def _beside(self, count: int) -> list[int]:
        """The nearest counts below and above, if one split or merge of each cluster can get from there to here."""
        below = [other for other in self.solutions if count / 2 <= other < count]
        above = [other for other in self.solutions if count < other <= 2 * count]
        return [*sorted(below)[-1:], *sorted(above)[:1]]

    def _task(self, count: int, breadth: int = 2) -> Task:
        plan, n_obs = self.plan, self.sample.n_obs
        codes = [code for code, mixture in plan.mixtures.items() if mixture.component.rows_needed(count) <= n_obs]
        penalties = {code: plan.penalty((count, code), n_obs) for code in codes}
        key, tolerance = (plan.seed, self.key, self._n_rounds, count), 0.03 + rough_tolerance(n_obs)
        task = Task(count, penalties, self.solutions.get(count, {}), tolerance, plan.reach(count, n_obs), key, breadth)
        task.head_starts = (
            {code: plan.head_start((count, code), n_obs) for code in [*codes, *task.solutions]}
            if plan.is_thrifty
            else None
        )
        return task

    def _from_neighbours(self, count: int, sources: set[Cell] | None, breadth: int) -> Task | None:
        """With starts from the cells beside it that are among `sources`, or from all; None if there are none."""
        task = self._task(count, breadth)
        for other in self._beside(count) if count > 1 else ():
            codes = [code for code in self.contenders(other) if sources is None or (other, code) in sources]
            parameters = {code: self.solutions[other][code].parameters for code in codes}
            task.fewer, task.more = (parameters, task.more) if other < count else (task.fewer, parameters)
        return task if task.fewer or task.more else None

    def _first_tasks(self, counts: Sequence[int], effort: Effort) -> list[Task]:
        breadth, tasks = effort.breadth, []
        # Where passes are dear, a count with neighbours does without first guesses, which converge slowly.
        guessed = [count for count in counts if not effort.carelessness or not self._beside(count)]
        starts = self.plan.first_starts(self.sample, guessed) if guessed else {}
        for count in counts:
            task = self._from_neighbours(count, None, breadth) or self._task(count, breadth)
            followed = task.penalties.keys() & ({*task.fewer, *task.more} or self.plan.first_codes)
            tries_all = (count == 1 and not self.plan.is_thrifty) or self.plan.fits_every_cell or not followed
            task.searched = [code for code in task.penalties if tries_all or code in followed]
            task.starts = starts.get(count, ())
            tasks.append(task)
        return tasks

    def _around(self, leader: Cell, breadth: int) -> list[Task]:
        """Many splits and merges between the leader's count and those beside it, in the leading families."""
        counts, codes = [leader[0], *self._beside(leader[0])], list(dict.fromkeys(code for _, code in self.scores()))
        sources = {(count, code) for count in counts for code in codes[: min(1 + breadth // 3, 3)]}
        tasks = [task for count in counts if (task := self._from_neighbours(count, sources, breadth))]
        for task in tasks:
            task.tolerance = 0.03 + rough_tolerance(self.sample.n_obs) / 10 if breadth > 2 else task.tolerance
        return tasks

    def _round(self, description: str, tasks: Iterable[Task]) -> set[Cell]:
        """Perform the tasks, and return the cells that they improved."""
        self._n_rounds += 1
        plan, news = self.plan, set()
        ordered = sorted(tasks, key=lambda task: -task.n_clusters)  # The costliest first, so the workers end together.
        worker = Worker(self.sample, plan.mixtures, plan.nesting, plan.moves, self.workers.stop)
        began, done = plan.forecast.elapsed if plan.forecast else 0.0, 0
        work = sum(task.n_clusters * (1 if task.solutions else _ROUNDS_PER_COUNT) for task in ordered)
        with progress.stage(description, len(ordered)) as advance:
            for task, found in zip(ordered, (self.spread or self.workers.map)(worker, ordered), strict=True):
                self.solutions[task.n_clusters] = found
                for code, solution in found.items():
                    held = task.solutions[code].log_likelihood if code in task.solutions else -math.inf
                    if solution.log_likelihood > held + max(WORTHWHILE, 5 * task.tolerance):
                        news.add((task.n_clusters, code))
                advance()
                # The first tasks end together, on as many threads.
                done += task.n_clusters
                if plan.forecast:
                    under_way = max(done, sum(each.n_clusters for each in ordered[: self.workers.n_threads]))
                    seconds = began + (plan.forecast.elapsed - began) * work / under_way
                    plan.forecast.expect(
                        seconds, f"Fitting up to {max(self.solutions)} clusters to this table is slow."
                    )
        return news
