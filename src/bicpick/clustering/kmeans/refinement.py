"""Classification EM from k-means' partitions, for clusters that nearest-centre boundaries cut wrongly.

k-means halves a large cluster before it finds a small one, cuts across long ones, and spends centres on
outliers. So the shared search walks up from one cluster, with merges and splits, until the score has turned.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.mixture import Solution
from bicpick.clustering.kmeans.candidates import REFINED, Candidate, Candidates, MostProbable, Rule, moments_under
from bicpick.clustering.kmeans.moments import moments_of
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.finishing import summarise_together
from bicpick.clustering.search.grid import KEYS, Effort, Grid
from bicpick.clustering.search.plan import Cell, Plan, fine_tolerance
from bicpick.clustering.search.walk import Walk
from bicpick.core.comparison import DECISIVE
from bicpick.runtime.workers import Workers

_MOST_DENSE, _DENSE_WORK = 17, 2e7  # Every count is refined up to 17, or as far as rows x columns^2 x count allows.
_SAME_PARTITION = 0.02  # A gain per row that moving a few rows across the boundaries of a sample can bring.


def walk(counts: Sequence[int], plain_count: int, work: int) -> Walk:
    """The counts to refine, the plain k-means winner among them. `work` is that of one pass with one cluster."""
    return Walk(counts, [plain_count], int(np.clip(_DENSE_WORK / work, 4, _MOST_DENSE)), overshoot=3)


def starts_from(
    rules: Mapping[Cell, Rule], rounding: Floats, sample: Sample, counts: Sequence[int]
) -> dict[int, list[Floats]]:
    """The moments that k-means' partitions into these counts have in a sample."""
    starts = {1: [moments_of(sample, np.zeros(len(sample), np.int32), 1).packed(rounding)]} if 1 in counts else {}
    for (count, _), rule in rules.items():
        if count > 1 and count in counts:
            starts.setdefault(count, []).append(moments_under(rule, sample).packed(rounding))
    return starts


def gains_nothing(plain: Candidate, table: Candidates, plan: Plan, sample: Sample, workers: Workers) -> bool:
    """Whether, on a sample, no refinement near this EII partition or near one cluster beats it or rivals its count."""
    count, moments = plain.n_clusters, moments_under(plain.rule, sample)
    waves = [{1, count}, {2, count - 1, count + 1} - {0}, {3}]

    def next_counts(visited: Collection[int], leader: int | None) -> list[int]:
        return next((sorted(wave.difference(visited)) for wave in waves if not wave.issubset(visited)), [])

    grid = Grid(replace(plan, next_counts=next_counts, counts=set().union(*waves)), sample, KEYS.trial, workers)
    grid.explore(Effort(breadth=1, visits=1))
    gaussians = moments.packed(table.columns.rounding)
    log_likelihood = table.mixtures["EII"].component.partition_log_likelihood(gaussians, sample.n_obs)
    own, scores = plan.penalty((count, "EII"), sample.n_obs) - 2 * log_likelihood, grid.scores()
    best = min([own, *scores.values()])
    is_contested = any(cell[0] != count and score < best + DECISIVE for cell, score in scores.items())
    return not is_contested and own < best + DECISIVE + _SAME_PARTITION * sample.n_obs


def refined(table: Candidates, fits: Mapping[Cell, Solution], data: ClusterData, workers: Workers) -> list[Candidate]:
    """These fits as candidates, and their partitions under the other families, worst first. It takes one pass."""
    rules, found = [MostProbable(fit.parameters, data.columns.rounding) for fit in fits.values()], []
    summaries = summarise_together([partial(moments_under, rule) for rule in rules], data, workers)
    for ((_, code), fit), rule, moments in zip(fits.items(), rules, summaries, strict=True):
        scored = table.scored(rule, REFINED, moments)
        # EII stays k-means proper, unless the rows were assigned by it.
        found += [each for each in scored if each.code not in ("EII", code)]
        own = next((each for each in scored if each.code == code), scored[0])
        if table.mixtures[code].component.has_tails:
            own = replace(own, code=code, outcome=fit.log_likelihood, tails=fit.parameters)
        found.append(replace(own, is_converged=fit.gain <= fine_tolerance(table.mixtures[code], data.n_obs)))
    return sorted(found, key=table.score, reverse=True)
