"""Notes on what k-means did, and doubts on whether the winner's clusters are the groups that there are."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bicpick.clustering.gaps import gap_notes, n_separate_groups
from bicpick.clustering.kmeans.candidates import Candidate, Candidates, Rule, moments_under
from bicpick.clustering.kmeans.model import KMeansModel
from bicpick.clustering.kmeans.moments import moments_of
from bicpick.clustering.kmeans.search import KMeansSearch
from bicpick.clustering.result import unsettled_notes
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.driver import first_sample
from bicpick.core.comparison import DECISIVE
from bicpick.core.criteria import BIC
from bicpick.core.notes import Note, counted, quoted

_SKEWED = 1.0
_FEWER_COUNTS = 6
_SAMPLE_ROWS = 5_000


def diagnostics(search: KMeansSearch) -> Iterator[Note]:
    """The doubts are judged on a sample."""
    data, plain, leaders = search.data, search.table.leaders(refined=False), search.table.leaders()
    if search.solutions and plain:
        gain = plain[0][0] - leaders[0][0]
        message = (
            "The partitions were refined, so that rows go by each cluster's fitted size and shape and not by the "
            f"nearest centre. That {f'scores {gain:,.1f} better than' if gain > 0.05 else 'does not improve on'} the "
            f"best plain k-means partition ({counted(plain[0][1].n_clusters, 'cluster')}); --no-refine or refine=False "
            "turns it off."
        )
        yield Note("refined", message)
    if search.is_futile:
        message = (
            "The partitions were not refined, because that would move hardly a row and leave the count unsettled. "
            "Among this many columns, k-means takes correlations within a group for further clusters; "
            "select_clusters (bicpick clusters) models them."
        )
        yield Note("not_refined", message)
    for score, cut in search.chance_cuts[:1]:
        message = (
            f"{cut.n_clusters} clusters score {leaders[0][0] - score:.1f} better, but two of them have no clear gap "
            "between them. Chance gains that much by cutting an even stretch of rows, so that count is left out. "
            "Look at the plot, and report both counts."
        )
        yield Note("chance_cut", message, doubt=True)
    yield from unsettled_notes(search.shortfall)
    if search.is_undecided:
        message = (
            "A table on Dask gets few passes, and after the last another number of clusters could still have won. "
            "That is usual where the rows form a continuum. Use at() to run chosen counts on to their end."
        )
        yield Note("out_of_passes", message, doubt=True)
    if len(leaders) < 2:
        return
    winner, count = leaders[0][1], leaders[0][1].n_clusters
    sample = first_sample(data, max(_SAMPLE_ROWS, 100 * count), search.seed)
    gaussians = KMeansModel(data, winner).gaussians
    table = Candidates(search.table.codes, data.columns, sample.n_obs, BIC)
    n_groups = n_separate_groups(gaussians, sample, winner.rule(sample.values))
    yield from gap_notes(count, n_groups)
    fewer = sorted((other.rule for _, other in leaders if other.n_clusters < count), key=len)
    yield from _skew_notes(table, sample, winner.rule, fewer[:_FEWER_COUNTS])
    # A sample understates small clusters, so it cannot speak for fewer.
    near = {count + 1, count + 2, count - 1 if sample.n_obs == data.n_obs else 0} if n_groups == count else set()
    yield from _overlap_notes(table, sample, winner, gaussians, [each for _, each in plain if each.n_clusters in near])


def _skew_notes(table: Candidates, sample: Sample, winner: Rule, fewer: Sequence[Rule]) -> Iterator[Note]:
    """Whether fewer clusters in the logarithms of the skewed columns beat the winner, Jacobian included."""
    columns, shares = table.columns, sample.frequencies / sample.n_obs
    shifted = sample.values + columns.offsets + columns.widths / 2
    if not fewer or not (is_positive := shifted.min(axis=0) > 0).any():
        return
    standard = (sample.values - shares @ sample.values) / columns.scales
    if not (skewed := is_positive & (shares @ (standard * standard * standard) > _SKEWED)).any():
        return
    logs, logged = np.log(shifted[:, skewed]), Sample(sample.values.copy(), sample.frequencies)
    logged.values[:, skewed] = (logs - shares @ logs) * np.exp(shares @ logs)  # With a Jacobian that sums to zero.

    def score(rows: Sample, rule: Rule) -> float:
        moments = moments_of(rows, rule(sample.values), len(rule))
        return min(map(table.score, table.scored(rule, "", moments.take(moments.sizes > 0))))

    if min(score(logged, rule) for rule in fewer) < score(sample, winner) - DECISIVE:
        message = (
            f"Fewer clusters fit clearly better in the logarithms of {quoted(np.array(columns.names)[skewed])}. "
            "A skewed group is counted as several; take logarithms and compare."
        )
        yield Note("skewed", message, doubt=True)


def _overlap_notes(
    table: Candidates, sample: Sample, winner: Candidate, gaussians: Floats, rivals: Sequence[Candidate]
) -> Iterator[Note]:
    """Whether the mixture likelihood, which allows overlap, clearly prefers the k-means partition of another count."""

    by_column = Sample(np.asfortranarray(sample.values), sample.frequencies)  # NumPy is slow along short lines.

    def score(candidate: Candidate, parameters: Floats) -> float:
        log_likelihood = table.mixtures[candidate.code].mixture_log_likelihood(parameters, by_column)
        return math.inf if math.isnan(log_likelihood) else table.score(replace(candidate, outcome=log_likelihood))

    fitted = [table.gaussians(rival.code, moments_under(rival.rule, sample)) for rival in rivals]
    scores = {rival.n_clusters: score(rival, own) for rival, own in zip(rivals, fitted, strict=True)}
    if scores and min(scores.values()) < score(winner, gaussians) - DECISIVE < math.inf:
        message = (
            f"The clusters may overlap: as a mixture, {min(scores, key=scores.__getitem__)} fit clearly better than "
            f"{winner.n_clusters}. k-means counts only separated groups; to count overlapping ones use select_mixture "
            "(bicpick mixture)."
        )
        yield Note("overlap", message, doubt=True)
