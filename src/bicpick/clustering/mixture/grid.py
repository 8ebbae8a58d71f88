"""The search over all counts and families: many starts on a sample, then the survivors on ever more rows.

Work goes in rounds of one `Task` per count. A task sees only the previous round, so neither the
number of workers nor their order can change the answer.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from bicpick.clustering.mixture.components import Floats
from bicpick.clustering.mixture.e_step import NO_NOISE
from bicpick.clustering.mixture.m_steps import M_STEPS
from bicpick.clustering.mixture.outlying import outlying, thinned
from bicpick.clustering.mixture.starts import first_starts
from bicpick.clustering.mixture.tasks import WORTHWHILE, Setting, Solution, Task, perform
from bicpick.core.comparison import DECISIVE
from bicpick.runtime import progress
from bicpick.runtime.workers import Workers, random_stream

Cell = tuple[int, str]
Score = Callable[[Cell, Solution, int], float]
Map = Callable[[Callable[[Task], Any], Iterable[Task]], Iterable[Any]]

_SAMPLE_ROWS = 1_000
_GROWTH = 8
_LARGEST_SAMPLE = 200_000
_SMALL_WORK = 4e6  # Rows x clusters x (columns + 4), over the grid. Below it, there is time for more starts.
_MOST_SPLITS = 15
_MOST_OUTLYING, _RARE_CELLS = 100, 4
_MOST_LEADER_ROUNDS = 12
_MOST_MENDING_ROUNDS = 4
_CYCLES_AHEAD = 100  # A run may stop once this many more cycles like its last would not make it a contender.


class Grid:
    """The best sound solution of each cell, on `rows`.

    `scores` rank solutions, given their number of rows; the first decides where the search digs deeper.
    `spread` maps a function over tasks, in order; by default on the threads of `workers`.
    """

    def __init__(
        self,
        rows: Floats,
        setting: Setting,
        codes: Sequence[str],
        scores: Sequence[Score],
        seed: int,
        workers: Workers,
        spread: Map | None = None,
    ) -> None:
        self.rows, self.setting, self.codes, self.scores = rows, setting, codes, scores
        self.seed, self.workers, self.spread = seed, workers, spread or workers.map
        self.solutions: dict[int, dict[str, Solution]] = {}
        self.sample = rows  # The rows that the starts ran on.
        self.starts: dict[int, list[Floats]] = {}
        self.late_gain = 0.0  # The most that a round near the leader, on all rows, took off a contending count.
        self._n_rounds = 0

    def extend(self, counts: list[int]) -> None:
        """Add these counts to the grid."""
        samples = self._samples(counts[-1])
        found = self._explore(next(samples), counts)
        for rows in samples:
            self._carry_over(rows, found)
            if rows is not self.rows:
                self._dig(rows, found)
        self.solutions |= found
        self.late_gain = 0.0
        self._seek_rare(counts)
        self._mend()
        dug: set[Cell | None] = set()
        while (leader := self.leader()) not in dug:
            dug.add(leader)
            self._dig(self.rows, self.solutions)
            dug.add(self.leader())
            self._settle()
        if len(self.rows) <= _SAMPLE_ROWS:  # Converging may have shown some fits to be collapsing.
            self._mend()
            self._settle()

    def leader(self) -> Cell | None:
        return next(iter(self._ranked(self.solutions, len(self.rows))), None)

    def _feasible(self, count: int) -> list[str]:
        n_obs, n_columns = self.rows.shape
        return [code for code in self.codes if M_STEPS[code].rows_needed(count, n_columns) <= n_obs]

    def _samples(self, most_clusters: int) -> Iterator[Floats]:
        """Random rows, more each time and at last all. The first are sorted, so that row order cannot matter."""
        n_obs, n_columns = self.rows.shape
        size = max(_SAMPLE_ROWS, 10 * most_clusters * (n_columns + 2))
        random = random_stream(self.seed, 0)
        first = self.rows if n_obs <= 2 * size else self.rows[np.sort(random.choice(n_obs, size, replace=False))]
        yield _frozen(first[np.lexsort(first.T)])
        while (size := size * _GROWTH) < min(n_obs / 3, _LARGEST_SAMPLE):
            yield _frozen(self.rows[np.sort(random.choice(n_obs, size, replace=False))])
        if len(first) < n_obs:
            yield self.rows

    def _explore(self, rows: Floats, counts: list[int]) -> dict[int, dict[str, Solution]]:
        """Every start in every cell, then rounds in which each improved cell gives starts to its neighbours."""
        # A lone count would have no neighbours to learn from.
        lone = [count for count in counts if count > 1 and not {count - 1, count + 1} & {*counts}]
        explored = sorted({*counts, *(count + side for count in lone for side in (-1, 1))})
        work = len(rows) * sum(explored) * (rows.shape[1] + 4) * len(self.codes)
        breadth = int(np.clip(2 * math.sqrt(_SMALL_WORK / work), 2, 4))
        n_random = int(np.clip(_SMALL_WORK / work * 2, 0, 12))
        noise = self.setting.log_noise_density != NO_NOISE
        starts = first_starts(rows, explored, self.setting.scales, n_random, noise, self.seed, self.workers)
        self.sample, self.starts = rows, self.starts | starts
        found: dict[int, dict[str, Solution]] = {count: {} for count in explored}
        orders = {count: {"searched": self.codes, "starts": starts[count]} for count in explored}
        news = self._round("Fitting mixtures", rows, found, orders, breadth)
        for _ in range(breadth):
            orders = self._neighbour_orders(found, news, len(rows))
            news = self._round("Trying neighbouring counts", rows, found, orders, breadth)
        return {count: found[count] for count in counts}

    def _seek_rare(self, counts: list[int]) -> None:
        """Explore again with the rows that the leader cannot explain, and offer the best fits to all rows."""
        n_obs, sample, starts, leader = len(self.rows), self.sample, self.starts, self.leader()
        if len(sample) == n_obs or leader is None:
            return
        # A component too light for the sample to have shown does not count as explaining its rows.
        far = outlying(self.rows, self.solutions[leader[0]][leader[1]].components, 8 * len(sample), n_obs)
        if not len(far):
            return
        far = thinned(far, self.setting.scales, _MOST_OUTLYING, random_stream(self.seed, 4))
        known = {row.tobytes() for row in sample}  # A copy would look like a tie.
        rows = _frozen(np.vstack([sample, *(row for row in far if row.tobytes() not in known)]))
        found = self._explore(rows, counts)
        self.sample, self.starts = sample, starts
        orders: dict[int, dict[str, Any]] = defaultdict(lambda: {"searched": [], "starts": []})
        for count, code in self._ranked(found, len(rows))[:_RARE_CELLS]:
            orders[count]["searched"].append(code)
            orders[count]["starts"].append(found[count][code].components)
        self._round("Trying rare clusters", self.rows, self.solutions, orders)

    def _carry_over(self, rows: Floats, found: dict[int, dict[str, Solution]]) -> None:
        orders = {count: {"refits": dict.fromkeys(self._feasible(count), _loose(len(rows)))} for count in found}
        self._round(f"Refitting on {len(rows):,} rows", rows, found, orders)

    def _dig(self, rows: Floats, found: dict[int, dict[str, Solution]]) -> None:
        """Splits, births and merges around the leader, until they no longer improve it.

        On many rows this finds what a sample was too small to show. On few it can afford to be thorough.
        """
        n_families, n_quiet_rounds = (4, 3) if len(rows) <= 2 * _SAMPLE_ROWS else (2, 1)
        ranked, quiet = self._ranked(found, len(rows)), 0
        for _ in range(_MOST_LEADER_ROUNDS):
            if not ranked or quiet == n_quiet_rounds:
                return
            leader = count, code = ranked[0]
            codes = list(dict.fromkeys(other for _, other in ranked))[:n_families]
            neighbours = codes if n_quiet_rounds > 1 else [code]
            sources = {(count, other) for other in codes} | set(product((count - 1, count + 1), neighbours))
            orders = self._neighbour_orders(found, sources, len(rows))
            orders = {target: order for target, order in orders.items() if abs(target - count) <= 1}
            description = f"Searching near the best on {len(rows):,} rows"
            every_split = min(3 * count // 2 + 1, _MOST_SPLITS)
            before = self._best_scores(found, len(rows))
            news = self._round(description, rows, found, orders, every_split, 0.03 + _loose(len(rows)) / 10)
            ranked = self._ranked(found, len(rows))
            if rows is self.rows:
                after = self._best_scores(found, len(rows))
                contending = [other for other in before if after[other] < min(after.values()) + DECISIVE]
                self.late_gain = max([self.late_gain, *(before[other] - after[other] for other in contending)])
            quiet = quiet + 1 if ranked[0] == leader and leader not in news else 0

    def _mend(self) -> None:
        """Start again in cells that have no fit, or a worse one than a cluster fewer has."""
        n_obs, tried = len(self.rows), set()
        slack, is_small = max(WORTHWHILE, _loose(n_obs)), n_obs <= _SAMPLE_ROWS
        for attempt in range(_MOST_MENDING_ROUNDS):
            orders: dict[int, dict[str, Any]] = defaultdict(lambda: {"fewer": {}, "more": {}, "searched": []})
            for count, held in self.solutions.items():
                below, above = self.solutions.get(count - 1, {}), self.solutions.get(count + 1, {})
                for code in self._feasible(count):
                    is_gap = is_small and code not in held
                    if is_gap and attempt == 0:  # A sound run may have lost to one that collapsed later.
                        orders[count]["searched"].append(code)
                        orders[count]["starts"] = self.starts[count]
                    height = held[code].log_likelihood if code in held else -math.inf
                    is_behind = code in below and height + slack < below[code].log_likelihood
                    if is_behind and (is_gap or below[code] not in tried):
                        tried.add(below[code])
                        orders[count]["fewer"][code] = below[code].components
                        if code in above:
                            orders[count]["more"][code] = above[code].components
            # Where it is cheap, runs go on long enough to show whether they will collapse.
            breadth, tolerance = (9, _loose(n_obs) / 10) if is_small else (2, None)
            self._round("Mending gaps", self.rows, self.solutions, orders, breadth, tolerance)

    def _settle(self) -> None:
        """Converge each cell as far as its distance from the lead makes it matter."""
        n_obs, done = len(self.rows), set()
        finest = max(1e-7, 1e-10 * n_obs)
        while True:
            wanted = {cell: _loose(n_obs) for cell in self._ranked(self.solutions, n_obs)}
            for score in self.scores:
                values = {cell: score(cell, self.solutions[cell[0]][cell[1]], n_obs) for cell in wanted}
                best = min(values.values(), default=math.inf)
                for cell, value in values.items():
                    if math.isfinite(value):
                        gap = (value - best - DECISIVE) / 2
                        closest = finest if value - best < DECISIVE else 1e4 * finest
                        wanted[cell] = min(wanted[cell], max(closest, gap / _CYCLES_AHEAD))
            orders: dict[int, dict[str, Any]] = {}
            for (count, code), tolerance in wanted.items():
                attempt = (count, code, round(math.log10(tolerance)))
                if self.solutions[count][code].gain > tolerance and attempt not in done:
                    done.add(attempt)
                    orders.setdefault(count, {"refits": {}})["refits"][code] = tolerance
            if not orders:
                return
            self._round("Converging", self.rows, self.solutions, orders)

    def _ranked(self, found: Mapping[int, Mapping[str, Solution]], n_obs: int) -> list[Cell]:
        cells = [(count, code) for count, solutions in found.items() for code in self.codes if code in solutions]
        return sorted(cells, key=lambda cell: self.scores[0](cell, found[cell[0]][cell[1]], n_obs))

    def _best_scores(self, found: Mapping[int, Mapping[str, Solution]], n_obs: int) -> dict[int, float]:
        return {
            count: min(self.scores[0]((count, code), solution, n_obs) for code, solution in solutions.items())
            for count, solutions in found.items()
            if solutions
        }

    def _neighbour_orders(
        self, found: Mapping[int, Mapping[str, Solution]], sources: set[Cell], n_obs: int
    ) -> dict[int, dict[str, Any]]:
        """Have the cells beside `sources` start from them."""
        orders: dict[int, dict[str, Any]] = {}
        for count, code in self._ranked(found, n_obs):
            for target, side in ((count + 1, "fewer"), (count - 1, "more")):
                if (count, code) in sources and target in found and target > 1:
                    order = orders.setdefault(target, {"fewer": {}, "more": {}, "searched": []})
                    order[side][code] = found[count][code].components
                    if side == "fewer":
                        order.setdefault("seedbed", found[count][code].components)
                        order["searched"].append(code)
        return orders

    def _round(
        self,
        description: str,
        rows: Floats,
        found: dict[int, dict[str, Solution]],
        orders: Mapping[int, Mapping[str, Any]],
        breadth: int = 2,
        tolerance: float | None = None,
    ) -> set[Cell]:
        """Carry out each count's order (fields of `Task`), and return the cells that it improved."""
        self._n_rounds += 1
        tolerance = tolerance or 0.03 + _loose(len(rows))
        tasks = [
            Task(
                count,
                self._feasible(count),
                found[count],
                tolerance,
                breadth,
                (self.seed, 3, self._n_rounds, count),
                **orders[count],
            )
            for count in sorted(orders, reverse=True)  # The costliest first, so that the workers end together.
        ]
        news = set()
        with progress.stage(description, len(tasks)) as advance:
            work = partial(perform, rows=rows, setting=self.setting, stop=self.workers.stop)
            for task, solutions in zip(tasks, self.spread(work, tasks), strict=True):
                for code, solution in solutions.items():
                    held = task.solutions[code].log_likelihood if code in task.solutions else -math.inf
                    if solution.log_likelihood > held + min(max(WORTHWHILE, 5 * tolerance), DECISIVE / 2):
                        news.add((task.n_clusters, code))
                found[task.n_clusters] = solutions
                advance()
        return news


def _loose(n_obs: int) -> float:
    """The gain per cycle at which a cell that is out of the running is left."""
    return 1e-4 * n_obs


def _frozen(rows: Floats) -> Floats:
    """Read-only like the data, so that the kernels compile once."""
    rows.flags.writeable = False
    return rows
