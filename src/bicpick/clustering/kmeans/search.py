"""`select_kmeans`: the arguments, the order of the steps, and the fits."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bicpick import progress
from bicpick.blocks import Workers, random_stream
from bicpick.checks import whole_number
from bicpick.clustering.counts import MOST_CLUSTERS, Counts, checked_counts
from bicpick.clustering.data import ClusterData, prepare
from bicpick.clustering.families import FAMILIES, candidate_name, checked_codes
from bicpick.clustering.kmeans.board import Board, Entry
from bicpick.clustering.kmeans.climb import Summary, Trial, summarise
from bicpick.clustering.kmeans.contenders import Contest
from bicpick.clustering.kmeans.model import KMeansModel
from bicpick.clustering.kmeans.moments import MOST_FULL_COLUMNS, Floats, Moments
from bicpick.clustering.kmeans.path import plain_metric, polished, walk
from bicpick.clustering.kmeans.result import KMeansComparison
from bicpick.clustering.kmeans.rules import NearestSite
from bicpick.clustering.kmeans.shapes import CODES, TAILS, log_likelihoods, parameter_counts
from bicpick.clustering.kmeans.textbook import STANDARDIZED, checked_sigma
from bicpick.clustering.kmeans.tiles import Tiles, tiled
from bicpick.clustering.screening import n_distinct_rows
from bicpick.comparison import DECISIVE
from bicpick.criteria import Criterion, criterion_named
from bicpick.errors import BicpickError
from bicpick.fit import OK, Fit
from bicpick.notes import Note, counted
from bicpick.observations import Observations

DEFAULT_MOST_CLUSTERS = 300
_UNLIKE_SPREADS = 2.0  # The ratio of standard deviations from which the standardised data are clustered too.


def select_kmeans(
    data: Any,
    n_clusters: Counts | None = None,
    families: Iterable[str] | str | None = None,
    seed: int = 0,
    *,
    criterion: str = "bic",
    columns: Iterable[str] | None = None,
    refine: bool = True,
    sigma: Any = None,
    jobs: int | None = None,
) -> KMeansComparison:
    """How many separated clusters are there?

    Runs k-means for every count in `n_clusters` (1 to about the square root of the rows, growing if
    the winner is at the edge) and scores each partition's classification likelihood under the
    covariance `families`: EII, VII, EEI, VVI, EEE and VVV, and for the leaders their Student t
    versions, such as VVV-t. A list of families is taken literally; `["EII"]` is plain k-means.

    `refine` lets the leading partitions reassign rows by each cluster's size and shape, where that
    changes the answer. `criterion` is "bic", "aic", "aicc", "hqic", or the textbook "standardized",
    which may take a known `sigma`. `jobs` never changes the result.

    >>> import numpy as np
    >>> random = np.random.default_rng(0)
    >>> rows = random.normal(size=(300, 2)) + 8 * random.integers(3, size=(300, 1))
    >>> select_kmeans(rows).n_clusters
    3
    """
    ranked_by, seed = criterion_named(criterion, STANDARDIZED), whole_number(seed, "seed")
    named = None if families is None else checked_codes(families, [*CODES, *(code + TAILS for code in CODES)])
    if ranked_by is not STANDARDIZED and sigma is not None:
        raise BicpickError("sigma belongs to the textbook criterion; add criterion='standardized', or leave it out.")
    if ranked_by is STANDARDIZED and named not in (None, ["EII"]):
        raise BicpickError("The standardized criterion knows only round clusters; leave the families out.")
    prepared = prepare(data, columns)
    asked = None if n_clusters is None else checked_counts(n_clusters, prepared.n_obs)
    with Workers(jobs) as workers:
        search = _Search.of(prepared, named, ranked_by, sigma, seed, workers)
        counts, notes = search.run(asked, refine)
    fits = list(search.fits(counts))
    return KMeansComparison(
        fits, data=prepared, criterion=ranked_by, notes=notes, seed=seed, most_possible=search.most_possible
    ).warned()


@dataclass
class _Search:
    data: ClusterData
    codes: list[str]
    chooses_tails: bool
    is_textbook: bool
    views: dict[str, Tiles]
    board: Board
    n_distinct: int
    seed: int
    workers: Workers

    @classmethod
    def of(
        cls, data: ClusterData, named: list[str] | None, criterion: Criterion, sigma: Any, seed: int, workers: Workers
    ) -> "_Search":
        scales, is_textbook = data.columns.scales, criterion is STANDARDIZED
        n_offered = 1 if is_textbook else 2 if data.n_columns == 1 else 4 if data.n_columns > MOST_FULL_COLUMNS else 6
        codes = named or list(CODES[:n_offered])
        metrics = (
            {"standardized": 1 / checked_sigma(sigma, data.columns)} if is_textbook else {"raw": plain_metric(scales)}
        )
        if codes != ["EII"] and scales.max() > _UNLIKE_SPREADS * scales.min():
            metrics["standardized"] = 1 / scales
        with progress.stage("Arranging the rows"):
            views = dict(zip(metrics, workers.map(partial(tiled, data.values), metrics.values()), strict=True))
        price = math.log(data.n_obs) if is_textbook else min(criterion.score(Fit(0, 1, data.n_obs)), 100)
        n_distinct = n_distinct_rows(data.values, MOST_CLUSTERS + 1)
        chooses_tails = named is None and not is_textbook
        return cls(
            data, codes, chooses_tails, is_textbook, views, Board(data.n_columns, price), n_distinct, seed, workers
        )

    @property
    def most_possible(self) -> int:
        return min(self.n_distinct, max(1, self.data.n_obs // 2))

    def run(self, asked: list[int] | None, refine: bool) -> tuple[list[int], list[Note]]:
        """Fill the board. Returns the counts that were tried."""
        wanted = min(math.ceil(math.sqrt(self.data.n_obs)), DEFAULT_MOST_CLUSTERS)
        counts = asked or list(range(1, min(wanted, self.most_possible) + 1))
        ceiling = counts[-1] if asked else min(self.most_possible, MOST_CLUSTERS)
        self._walk(counts)
        while True:
            if counts[-1] == ceiling or not self._still_improving(counts[-1]):
                notes = [] if self.is_textbook else self._look_closer(counts, refine)
                if counts[-1] == ceiling or self._curve()[0] < counts[-1]:
                    break
            more = range(counts[-1] + 1, min(2 * counts[-1], ceiling) + 1)
            counts += more
            self._walk(more)
        if self.is_textbook:
            self._polish(self._curve()[0], "standardized")
        self.views.clear()
        return counts, [*self._range_notes(max(counts[-1], 0 if asked else wanted)), *notes]

    def _walk(self, counts: Sequence[int]) -> None:
        fillable = [count for count in counts if count <= self.n_distinct]
        for source, tiles in self.views.items():
            for stop in walk(tiles, fillable, self._appraise, self.seed, self.workers).values():
                outcomes, inertia = stop.appraisal
                self.board.add_all(NearestSite(tiles.metric, stop.sites), source, outcomes, (inertia, stop.inertia))

    def _appraise(self, moments: Moments) -> tuple[dict[str, float | str], float]:
        light = [code for code in self.codes if not code.endswith(TAILS)]
        unscored = {code: "not scored" for code in self.codes if code not in light}
        return {**log_likelihoods(light, moments, self.data.columns.rounding), **unscored}, moments.inertia

    def _curve(self) -> list[int]:
        """The counts from best to worst."""
        if self.is_textbook:
            scores = {len(e): e.inertias[1] + len(e) * self.board.price for _, e in self.board.cells()}
            return sorted(scores, key=scores.__getitem__) or [0]
        return [len(standing.entry) for standing in self.board.leaders()] or [0]

    def _still_improving(self, top: int) -> bool:
        """The criterion need not fall steadily towards a large count, so the range's upper half is heard too."""
        upper_half = [count for count in self._curve() if count > top / 2]
        return self._curve()[0] >= 0.9 * top or (top >= 10 and bool(upper_half) and upper_half[0] >= 0.95 * top)

    def _look_closer(self, counts: list[int], refine: bool) -> list[Note]:
        data, board = self.data, self.board
        light = [code for code in self.codes if not code.endswith(TAILS)]
        heavy = [code.removesuffix(TAILS) for code in self.codes if code.endswith(TAILS)]
        with progress.stage("Examining the best counts"):
            self._polish_leaders()
            contest = Contest(board, self._sample(), self._full_pass, data.n_obs, data.columns.rounding, self.workers)
            for code in heavy:
                entries = [
                    Entry(rule, source, code, "", inertias)
                    for (_, source), (rule, inertias) in board.partitions.items()
                ]
                contest.add_tails_everywhere(code + TAILS, entries)
            has_tails = self.chooses_tails and contest.add_tails(light)
            if not refine or self.codes == ["EII"]:
                return contest.overlap_notes()
            found = contest.explore(light, counts, tails=False)
            if has_tails or (self.chooses_tails and contest.suggests_tails(light, found)):
                heavy = light
            found += contest.explore(heavy, counts, tails=True, also=found)
            return [*contest.adopt(found, light, heavy, counts), *contest.overlap_notes()]

    def _polish_leaders(self) -> None:
        """The path stops short of convergence. Finish the partitions for which that could matter."""
        done: set[tuple[int, str]] = set()
        margin = DECISIVE + 2e-4 * self.data.values.size
        while leaders := self.board.leaders()[:3]:
            close = {(len(entry), entry.source) for cost, entry in leaders if cost < leaders[0].cost + margin}
            if not (due := sorted(key for key in close - done if key[1] in self.views)):
                return
            for count, source in due:
                self._polish(count, source)
            done.update(due)

    def _polish(self, count: int, source: str) -> None:
        rule, _ = self.board.partitions.get((count, source), (None, None))
        if isinstance(rule, NearestSite):
            partition = polished(self.views[source], rule.sites, self.workers.stop)
            if len(partition) == count:
                outcomes, inertia = self._appraise(partition.moments.scaled(1 / rule.metric))
                self.board.add_all(
                    NearestSite(rule.metric, partition.sites), source, outcomes, (inertia, partition.moments.inertia)
                )

    def _sample(self) -> Floats:
        values, n_clusters = self.data.values, max(self._curve()[0], 1)
        size = max(min(10_000, 1_000_000 // (n_clusters * self.data.n_columns)), 4_000, 60 * n_clusters)
        if len(values) <= 1.5 * size:
            return values
        return values[np.sort(random_stream(self.seed).choice(len(values), size, replace=False))]

    def _full_pass(self, trials: Sequence[Trial]) -> list[Summary]:
        values = self.data.values
        return [
            self.workers.summarise(
                lambda rows, trial=trial: summarise(trial, values[rows]), Summary.merged, len(values)
            )  # type: ignore[misc]
            for trial in trials
        ]

    def _range_notes(self, wanted: int) -> Iterator[Note]:
        if self.n_distinct <= min(wanted, self.data.n_obs - 1):
            message = (
                f"The data have only {counted(self.n_distinct, 'distinct row')}, so there can be no more clusters "
                "than that, and the answer rests on how finely the values were recorded."
            )
            yield Note("few_distinct_rows", message, doubt=True)
        if self.chooses_tails and self.data.n_columns > MOST_FULL_COLUMNS:
            yield Note("families_dropped", f"EEE and VVV are not tried beyond {MOST_FULL_COLUMNS} columns.")

    def fits(self, counts: list[int]) -> Iterator[Fit]:
        data = self.data
        observations = Observations(data.values + data.columns.offsets, "classification")
        entries = {(len(entry), entry.code): entry for _, entry in self.board.cells()}
        named: dict[tuple[int, str], tuple[str, Entry | None]] = {}
        for count, code in sorted(
            {*entries, *((count, code) for count in counts for code in self.codes)}, key=_simplest_first
        ):
            plain = code.removesuffix(TAILS)
            identity = (count, FAMILIES[plain].simplest_equal(count, data.n_columns).code + code.removeprefix(plain))
            name, entry = candidate_name(code, count), entries.get((count, code))
            first_name, first_entry = named.setdefault(identity, (name, entry))
            outcome = _outcome(first_entry, count, self.n_distinct)
            details = {"n_clusters": count, "family": code, "inertia": entry.inertias[0] if entry else math.nan}
            if self.is_textbook:
                details["standardized_inertia"] = entry.inertias[1] if entry else math.nan
            itemised = parameter_counts(code, count, data.n_columns)
            yield Fit(
                math.nan if isinstance(outcome, str) else outcome,
                sum(itemised.values()),
                data.n_obs,
                name=name,
                status=outcome if isinstance(outcome, str) else OK,
                parameter_counts=itemised,
                details=details,
                same_as=None if first_name == name else first_name,
                observations=observations,
                model=None if first_entry is None or isinstance(outcome, str) else KMeansModel(data, first_entry),
            )


def _simplest_first(cell: tuple[int, str]) -> tuple[int, bool, int]:
    return cell[0], cell[1].endswith(TAILS), CODES.index(cell[1].removesuffix(TAILS))


def _outcome(entry: Entry | None, count: int, n_distinct: int) -> float | str:
    if entry is not None:
        return entry.outcome
    return "more clusters than distinct rows" if count > n_distinct else "failed: a cluster emptied"
