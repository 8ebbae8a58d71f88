"""The order of k-means' steps: walk the range, widen it if need be, refine, and converge what is asked for."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bicpick.clustering.counts import MOST_CLUSTERS
from bicpick.clustering.data import ClusterData
from bicpick.clustering.families import CLOSED_FORMS, TAILS
from bicpick.clustering.gaps import has_clear_gap
from bicpick.clustering.kmeans import candidates, plain, refinement
from bicpick.clustering.kmeans.candidates import REFINED, Candidate, Candidates, MostProbable, NearestCentre, first_best
from bicpick.clustering.kmeans.futility import is_futile
from bicpick.clustering.kmeans.model import KMeansModel
from bicpick.clustering.kmeans.path import plain_metric
from bicpick.clustering.kmeans.textbook import STANDARDIZED, checked_sigma
from bicpick.clustering.kmeans.tiles import tiled
from bicpick.clustering.sample import MOST_FULL_COLUMNS, Labels, Sample
from bicpick.clustering.search import driver
from bicpick.clustering.search.contenders import Contenders
from bicpick.clustering.search.finishing import SCREENED, advance_together, beside
from bicpick.clustering.search.grid import KEYS, Grid
from bicpick.clustering.search.moves import MomentMoves
from bicpick.clustering.search.plan import Cell, Plan, Solutions, with_helpers
from bicpick.clustering.search.rare_rows import far_from, rare_rows
from bicpick.core.comparison import DECISIVE
from bicpick.core.criteria import Criterion
from bicpick.core.errors import BicpickError
from bicpick.runtime.forecast import Forecast
from bicpick.runtime.workers import Workers

CHANCE_CUT = "excluded: it wins narrowly, by a cut with no clear gap"
DEFAULT_MOST_CLUSTERS = 300
_ADVICE = "To shorten it, name fewer counts (--clusters 1-20, or n_clusters) or columns, or use --no-refine."
_DASK_PASSES = 7  # Of classification EM. Separate groups need fewer, and on a continuum it creeps on for dozens.
_UNLIKE_SPREADS = 2.0  # The ratio of standard deviations from which the standardised data are clustered too.


class KMeansSearch:
    """`codes` may win. `rules` are the plain partitions by count and metric, and `solutions` the refined ones.

    It holds no threads, so a result can keep it for `finished`.
    """

    def __init__(self, data: ClusterData, named: list[str] | None, criterion: Criterion, sigma: Any, seed: int) -> None:
        scales, d, is_textbook = data.columns.scales, data.n_columns, criterion is STANDARDIZED
        scored = named or CLOSED_FORMS[: 1 if is_textbook else 2 if d == 1 else 4 if d > MOST_FULL_COLUMNS else 6]
        self.data, self.seed, self.table = data, seed, Candidates(scored, data.columns, data.n_obs, criterion)
        self.codes = [*scored, *(code + TAILS for code in scored if not (named or is_textbook))]
        self.metrics = {"raw": plain_metric(scales)}
        if is_textbook:
            self.metrics = {"standardized": 1 / checked_sigma(sigma, data.columns)}
        elif self.codes != ["EII"] and scales.max() > _UNLIKE_SPREADS * scales.min():
            self.metrics["standardized"] = 1 / scales
        self.most_possible = min(len(data.sample), max(1, data.n_obs // 2))
        self.default_top = min(math.ceil(math.sqrt(data.n_obs)), DEFAULT_MOST_CLUSTERS)
        self.counts, self.rules, self.solutions = list[int](), dict[Cell, NearestCentre](), Solutions()
        self.shortfall, self.chance_cuts = 0.0, list[tuple[float, Candidate]]()
        self._contenders: Contenders | None = None
        self.is_undecided = False

    def run(self, asked: list[int] | None, refine: bool, workers: Workers) -> None:
        data, path = self.data, plain.KMeansPath(self.table, self.data.sample, self.metrics, workers)
        ceiling = asked[-1] if asked else min(self.most_possible, MOST_CLUSTERS)
        self._walk(path, asked or range(1, min(self.default_top, ceiling) + 1))
        while (top := self.counts[-1]) < ceiling and path.is_still_improving(top):
            self._walk(path, range(top + 1, min(2 * top, ceiling) + 1))
        if not data.is_sampled:
            path.polish_leaders()
        leader = next((candidate for _, candidate in path.candidates.leaders()), None)
        allowed = [count for count in asked or range(1, min(2 * top, ceiling) + 1) if count <= len(data.sample)]
        refine = refine and bool(allowed) and self.codes != ["EII"]
        self.is_futile = refine and is_futile(path.candidates, data.sample, self.seed)
        plan = self._plan(allowed, leader) if refine and not self.is_futile else None
        if plan is not None and plan.codes and not self._is_k_means_enough(leader, plan, workers):
            outcome = driver.search(self.data, plan, workers)
            self.data, self.shortfall = replace(data, rare=outcome.rare), outcome.shortfall
            self._contenders, self.is_undecided = outcome.contenders, outcome.is_undecided
            for count, held in outcome.solutions.items():
                codes = [code for code in plan.contenders(count, held, data.n_obs) if code in plan.codes]
                self.solutions |= {count: {code: held[code] for code in codes}} if codes and count in allowed else {}
            self._walk(path, range(top + 1, max(self.solutions, default=0) + 1))
        self._add_plain(path, leader if plan is None else None, workers)
        fits = {(count, code): fit for count, held in self.solutions.items() for code, fit in held.items()}
        self.table.add(refinement.refined(self.table, fits, data, workers))
        while self.solutions and self._settle_leader(workers):
            pass

    def finished(self, candidate: Candidate, workers: Workers, *, any_family: bool = False) -> Candidate:
        """The candidate run on to convergence: by Lloyd's iteration, and if other counts were refined, refined too."""
        data, table, count, code, found = self.data, self.table, candidate.n_clusters, candidate.code, []
        if isinstance(rule := candidate.rule, NearestCentre):
            run = plain.LloydRun(rule)
            while data.is_sampled and not run.is_done:
                advance_together([run], data, workers)
            if run.moments is None:
                run.rule, run.moments = plain.converged_centres(tiled(data.sample, rule.metric), rule, workers)
            scored = table.scored(run.rule, candidate.source, run.moments)
            scored = [each for each in scored if any_family or each.code == code]
            found += plain.with_tails(table, scored, data, workers)
        if self.solutions and (any_family or code != "EII" or candidate.source == REFINED):
            start = KMeansModel(data, candidate).gaussians
            if any_family and count not in self.solutions:  # It starts from the refined counts nearest it too.
                grid = Grid(plan := self._plan(self.counts, candidate), data.sample, KEYS.lone_count, workers)
                grid.solutions = {other: self.solutions[other] for other in beside(count, self.solutions)}
                grid = grid.moved_to(driver.first_sample(data, plan.sample_size, self.seed), plan, KEYS.lone_count)
                grid.add([count], breadth=6)
                for code in [code for code in grid.contenders(count) if code in plan.codes][:1]:
                    start = grid.solutions[count][code].parameters
            # A converged plain partition is a better answer than a refinement that stops short of a collapse.
            cutoff = -sys.float_info.max if any(table.score(each) < math.inf for each in found) else -math.inf
            if fit := driver.converged(table.mixtures[code], start, data, workers, cutoff):
                refined = refinement.refined(table, {(count, code): fit}, data, workers)
                found += [each for each in refined if each.code == code]
        score, best = first_best([(table.score(each), each) for each in found or [candidate]])
        return replace(best if score < math.inf else candidate, is_converged=True)

    def chosen_again(self, count: int, subset: Sample, seed: int, number: int, workers: Workers) -> tuple[int, Labels]:
        """The count and the labels for a subset of the rows, where all of them chose `count`."""
        if self._contenders is None or count not in self.solutions:
            path = plain.KMeansPath(self.table, subset, self.metrics, workers)
            reach = max(3, count // 10)
            path.walk([each for each in self.counts if each == 1 or abs(each - count) <= reach], seed + number)
            path.polish_leaders()
            for _, leader in path.candidates.leaders():
                return leader.n_clusters, leader.rule(subset.values)
            raise BicpickError("No partition of these rows is sound.")
        grid = self._contenders.searched(subset, seed, number, workers)[0]
        scores = grid.scores()
        cutoff = min(scores.values()) + DECISIVE
        for count, code in scores:  # As in `_settle_leader`. The fewest clusters among the close fits always pass.
            gaussians = grid.solutions[count][code].parameters
            labels = MostProbable(gaussians, self.data.columns.rounding)(subset.values)
            is_narrow = any(other < count and score < cutoff for (other, _), score in scores.items())
            if not is_narrow or has_clear_gap(gaussians, subset, labels):
                break
        return count, labels

    def _walk(self, path: plain.KMeansPath, counts: Sequence[int]) -> None:
        path.walk(counts, self.seed)
        self.counts, self.rules = [*self.counts, *counts], path.rules

    def _plan(self, counts: Sequence[int], leader: Candidate | None) -> Plan:
        table, d, n_plain = self.table, self.data.n_columns, leader.n_clusters if leader else counts[0]
        codes = [code for code in self.codes if d <= MOST_FULL_COLUMNS or not table.mixtures[code].component.is_full]
        size = max(2_000, 50 * n_plain)
        walk = refinement.walk(counts, n_plain, min(size, table.n_obs) * d * min(d, MOST_FULL_COLUMNS))
        starts = partial(refinement.starts_from, self.rules, table.columns.rounding)
        mixtures, moves = with_helpers(codes, table.mixtures), MomentMoves(table.columns.scales)
        plan = Plan(mixtures, codes, set(counts), walk, starts, moves, size, [table.criterion], self.seed)
        plan = replace(plan, most_passes=_DASK_PASSES if self.data.is_sampled else None, forecast=Forecast(_ADVICE))
        return replace(plan, fits_every_cell=len(codes) <= 2, first_codes=[leader.code] if leader else [])

    def _is_k_means_enough(self, leader: Candidate | None, plan: Plan, workers: Workers) -> bool:
        """BIC chose k-means' own model, refinement gains nothing on a sample, and the other rows are like it."""
        if leader is None or leader.code != "EII" or "EII" not in self.codes:
            return False
        sample = driver.first_sample(self.data, plan.sample_size, self.seed)
        if is_enough := refinement.gains_nothing(leader, self.table, plan, sample, workers):
            self.data = replace(self.data, rare=self._rare_rows(leader, sample, workers))  # The search takes them over.
        return is_enough and not self.data.rare

    def _rare_rows(self, leader: Candidate, sample: Sample, workers: Workers) -> Sample:
        gaussians = self.table.gaussians(leader.code, candidates.moments_under(leader.rule, sample))
        return rare_rows(self.data, sample, far_from(gaussians, sample, self.data.n_obs), workers)

    def _add_plain(self, path: plain.KMeansPath, unchecked: Candidate | None, workers: Workers) -> None:
        """With their scores on all rows. Rows that an `unchecked` leader cannot explain get a path of their own."""
        data, table, also, found = self.data, self.table, {}, []
        if not data.is_sampled and list(table.codes) == path.candidates.codes:
            self.table = path.candidates
            return
        if unchecked is not None and len(rare := self._rare_rows(unchecked, data.sample, workers)):
            self.data = replace(data, rare=rare)
            enriched = plain.KMeansPath(table, data.sample.joined(rare), self.metrics, workers)
            enriched.walk(self.counts, self.seed)
            also = {key: enriched.rules[key] for key in enriched.most_promising(data.n_obs)[:2]}
        table.add(Candidate(rule, key[1], code, SCREENED) for key, rule in path.rules.items() for code in table.codes)
        for (_, source), run in path.run_on(data, also, converge=not self.solutions).items():
            found += table.scored(run.rule, source, run.moments, run.is_done) if run.moments else []
        table.add(plain.with_tails(table, found, data, workers))

    def _settle_leader(self, workers: Workers) -> bool:
        """Converge the leader, or else exclude it if chance may have cut it. False if neither is needed.

        Two Gaussians fit an even stretch of rows exactly as well as one does, so a narrow win needs a gap to show.
        """
        ((score, leader), *rivals), sample = self.table.leaders(), self.data.sample
        if not (leader.is_converged or self.data.is_sampled):
            self.table.add([replace(leader, is_converged=True), self.finished(leader, workers)])
            return True
        cutoff = min([score, *(earlier for earlier, _ in self.chance_cuts)]) + DECISIVE
        is_narrow = any(rival.n_clusters < leader.n_clusters and behind < cutoff for behind, rival in rivals)
        if not is_narrow or has_clear_gap(KMeansModel(self.data, leader).gaussians, sample, leader.rule(sample.values)):
            return False
        self.chance_cuts.append((score, leader))
        self.solutions.pop(leader.n_clusters, None)
        alike = [each for _, each in self.table.cells() if each.n_clusters == leader.n_clusters]
        self.table.add(replace(each, outcome=CHANCE_CUT) for each in alike if each is leader or each.source == REFINED)
        return True
