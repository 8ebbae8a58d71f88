"""Plain k-means: Lloyd's path over the range of counts, each partition scored as it stands."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.iteration import Stopping
from bicpick.clustering.em.mixture import EmRun
from bicpick.clustering.families import TAILS
from bicpick.clustering.kmeans import lloyd
from bicpick.clustering.kmeans.candidates import UNSCORED, Candidate, Candidates, NearestCentre, moments_under
from bicpick.clustering.kmeans.moments import Moments
from bicpick.clustering.kmeans.path import polished, walk
from bicpick.clustering.kmeans.tiles import Tiles, tiled
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.finishing import advance_together, beside, most_promising, shortlist
from bicpick.clustering.search.plan import Cell
from bicpick.core.comparison import DECISIVE
from bicpick.runtime import progress
from bicpick.runtime.workers import Workers

_MOST_PASSES = 30
_TOLERANCE, _ROWS_AT_TOLERANCE = 1e-6, 2e7  # Fewer rows make passes cheap, and can afford to converge further.


class LloydRun:
    """Lloyd's iteration a pass at a time. `moments` are those of `rule`, once a pass has left no cluster empty."""

    def __init__(self, rule: NearestCentre) -> None:
        self.rule, self.is_done, self._passes_left = rule, False, _MOST_PASSES
        self.moments: Moments | None = None
        self._state = lloyd.state_for(0, 0, *rule.sites.shape)
        self._state.sites[:] = rule.sites

    def request(self) -> Callable[[Sample], Moments]:
        return partial(moments_under, replace(self.rule, sites=self._state.sites))

    def advance(self, summary: Moments) -> None:
        state, scaled, self._passes_left = self._state, summary.scaled(self.rule.metric), self._passes_left - 1
        self.is_done = True
        if summary.sizes.min() > 0:
            self.rule, self.moments = replace(self.rule, sites=state.sites.copy()), summary
            state.sizes[:], state.sums[:] = scaled.sizes, scaled.sizes[:, None] * scaled.means
            variances = scaled.diagonals.sum(axis=1) / scaled.sizes
            lloyd.set_tolerance(state, variances, _TOLERANCE * min(1, scaled.sizes.sum() / _ROWS_AT_TOLERANCE))
            is_moving = lloyd.follow_means(*state.by_cluster, len(scaled), self._passes_left)
            self.is_done = not (is_moving and self._passes_left and len(scaled) > 1)


class KMeansPath:
    """The path on the rows of `sample`, in each of the `metrics`. `rules` are its partitions, by count and metric."""

    def __init__(self, like: Candidates, sample: Sample, metrics: Mapping[str, Floats], workers: Workers) -> None:
        # A family with tails is judged by its Gaussian twin, until it is fitted.
        twins = dict.fromkeys(code.removesuffix(TAILS) for code in like.codes)
        self.candidates = Candidates(list(twins), like.columns, sample.n_obs, like.criterion)
        self.rules, self._workers = dict[Cell, NearestCentre](), workers
        with progress.stage("Arranging the rows"):
            self._views = dict(zip(metrics, workers.map(partial(tiled, sample), metrics.values()), strict=True))

    def walk(self, counts: Iterable[int], seed: int) -> None:
        def scored(source: str, sites: Floats, moments: Moments) -> list[Candidate]:
            rule = self.rules[len(sites), source] = NearestCentre(self._views[source].metric, sites)
            return [replace(each, moments=None) for each in self.candidates.scored(rule, source, moments)]

        for source, tiles in self._views.items():
            fillable = [count for count in counts if count <= len(tiles.sample)]
            for found in walk(tiles, fillable, partial(scored, source), seed, self._workers).values():
                self.candidates.add(found)
        self.rules = dict(sorted(self.rules.items()))  # The threads filled it in no fixed order.

    def is_still_improving(self, top: int) -> bool:
        """The criterion need not fall steadily towards a large count, so the range's upper half is heard too."""
        curve = [candidate.n_clusters for _, candidate in self.candidates.leaders()] or [0]
        upper_half = [count for count in curve if count > top / 2]
        return curve[0] >= 0.9 * top or (top >= 10 and bool(upper_half) and upper_half[0] >= 0.95 * top)

    def polish_leaders(self) -> None:
        """The path stops short of convergence. Finish the partitions for which that could matter."""
        while due := [each for each in _close_leaders(self.candidates) if not each.is_converged]:
            key = due[0].n_clusters, due[0].source
            self.rules[key], moments = converged_centres(self._views[key[1]], self.rules[key], self._workers)
            self.candidates.add(self.candidates.scored(self.rules[key], key[1], moments, True))

    def most_promising(self, n_obs: int) -> list[Cell]:
        """The counts and metrics of the partitions, by their promise for `n_obs` rows."""
        merits: dict[Cell, list[tuple[float, float]]] = {}
        for _, each in self.candidates.cells():
            if self.candidates.criterion.weights is None:
                merits[each.n_clusters, each.source] = [(-each.inertias[1] / 2, each.n_clusters)]
            elif not isinstance(each.outcome, str):
                merit = each.outcome, self.candidates.n_params(each)
                merits.setdefault((each.n_clusters, each.source), []).append(merit)
        return most_promising(merits, self.candidates.n_obs, n_obs) or list(self.rules)

    def run_on(self, data: ClusterData, also: Mapping[Cell, NearestCentre], converge: bool) -> dict[Cell, LloydRun]:
        """Passes for the most promising partitions and `also` these, or for all if the rows are in memory.

        With `converge`, the leaders run on, and none wins unless the counts beside it were scored too.
        """
        like, rules, order = self.candidates, self.rules, self.most_promising(data.n_obs)
        table, runs = Candidates(like.codes, like.columns, data.n_obs, like.criterion), dict[Cell, LloydRun]()

        def neighbours(count: int, source: str) -> list[Cell]:
            return [(other, source) for other in beside(count, (key[0] for key in rules if key[1] == source))]

        chosen = {*shortlist(order, data), *neighbours(*order[0]), *(key for key in rules if key[0] == 1)}
        chosen = chosen if data.is_sampled else set(rules)
        due = [(key, LloydRun(rule)) for key, rule in [*((key, rules[key]) for key in sorted(chosen)), *also.items()]]
        scores: dict[Cell, float] = {}
        while due:
            advance_together([run for _, run in due], data, self._workers)
            for key, run in due:
                found = table.scored(run.rule, key[1], run.moments, run.is_done) if run.moments else []
                if found and (runs.get(key, run) is run or min(map(table.score, found)) < scores[key]):
                    runs[key], scores[key] = run, min(map(table.score, found))
                    table.add(found)
            keys = [(each.n_clusters, each.source) for each in _close_leaders(table)]
            due = [(key, runs[key]) for key in keys if converge and not runs[key].is_done]
            unscored = [key for top in keys[:1] if converge for key in neighbours(*top) if key not in chosen]
            due += [(key, LloydRun(rules[key])) for key in unscored]
            chosen.update(key for key, _ in due)
        return runs


def _close_leaders(candidates: Candidates) -> list[Candidate]:
    """The best few partitions, as far as running Lloyd's iteration on could change their order."""
    leaders, margin = candidates.leaders()[:3], DECISIVE + 2e-4 * candidates.n_obs * len(candidates.columns.names)
    return [candidate for score, candidate in leaders if score < leaders[0][0] + margin]


def converged_centres(tiles: Tiles, rule: NearestCentre, workers: Workers) -> tuple[NearestCentre, Moments]:
    """Lloyd's iteration to its end on rows in memory, unless that empties a cluster."""
    partition = polished(tiles, rule.sites, workers.stop)
    if len(partition) < len(rule):
        return rule, moments_under(rule, tiles.sample)
    return NearestCentre(rule.metric, partition.sites), partition.moments


def with_tails(table: Candidates, found: list[Candidate], data: ClusterData, workers: Workers) -> list[Candidate]:
    """These candidates, with the Student t's that best fit the partitions of those that are `UNSCORED`."""
    runs = {}
    for each in found:
        if each.outcome == UNSCORED and each.moments is not None:
            mixture = replace(table.mixtures[each.code], partition=each.rule)
            runs[each] = EmRun(mixture, table.gaussians(each.code, each.moments), data.n_obs)
    stopping = Stopping(max(1e-3, 1e-7 * data.n_obs), math.inf, 100)
    while due := [run for run in runs.values() if not run.is_done(stopping)]:
        advance_together(due, data, workers)
    fits = ((each, runs[each].solution if each in runs else None) for each in found)
    return [replace(each, outcome=fit.log_likelihood, tails=fit.parameters) if fit else each for each, fit in fits]
