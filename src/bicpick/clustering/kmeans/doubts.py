"""Doubts on whether the winner's clusters are the groups that there are. All are judged on the sample."""

import math

import numpy as np

from bicpick.clustering.data import Columns
from bicpick.clustering.kmeans.board import Entry
from bicpick.clustering.kmeans.climb import Climber, one_block
from bicpick.clustering.kmeans.contenders import N_CONTENDERS, Contest
from bicpick.clustering.kmeans.gaps import has_flat_cut, is_even_box
from bicpick.clustering.kmeans.moments import Floats, moments_of
from bicpick.clustering.kmeans.shapes import CODES, n_params
from bicpick.core.comparison import DECISIVE
from bicpick.core.notes import Note, quoted

_SKEWED = 1.0
_FEWER_COUNTS = 6


def doubts_of(contest: Contest, columns: Columns) -> list[Note]:
    leaders = [standing.entry for standing in contest.board.leaders()]
    if len(leaders) < 2:
        return []
    if not is_even_box(contest.sample, contest.rounding):
        return (
            _skew_notes(contest, leaders, columns)
            or _flat_cut_notes(contest, leaders[0])
            or _overlap_notes(contest, leaders)
        )
    message = (
        "The rows are spread evenly over each column's range, so there are probably no clusters at all. "
        "Gaussian clusters fit such data poorly, and BIC gains by tiling them."
    )
    return [Note("no_gaps", message, doubt=True)] if len(leaders[0]) > 1 else []


def _skew_notes(contest: Contest, leaders: list[Entry], columns: Columns) -> list[Note]:
    """Whether fewer clusters in the logarithms of the skewed columns beat the winner, Jacobian included."""
    sample, winner = contest.sample, leaders[0]
    shifted = sample + columns.offsets + columns.steps / 2
    standard = (sample - sample.mean(axis=0)) / columns.scales
    skewed = (shifted.min(axis=0) > 0) & (np.mean(standard**3, axis=0) > _SKEWED)
    if len(winner) == 1 or not skewed.any():
        return []
    logged = sample.copy()
    logged[:, skewed] = np.log(shifted[:, skewed])
    rounding = np.where(skewed, contest.rounding * np.exp(-2 * (logged * skewed).mean(axis=0)), contest.rounding)
    climber = Climber(one_block(logged), CODES, rounding, contest.sample_price)
    fewer = sorted((entry for entry in leaders if len(entry) < len(winner)), key=len)[:_FEWER_COUNTS]
    least = min((_cost_of(entry, sample, logged, climber) for entry in fewer), default=math.inf)
    own = _cost_of(winner, sample, sample, contest.on_sample(CODES))
    if least + 2 * logged[:, skewed].sum() > own - DECISIVE:
        return []
    message = (
        f"Fewer clusters fit clearly better in the logarithms of {quoted(np.array(columns.names)[skewed])}. "
        "A skewed group is counted as several; take logarithms and cluster again."
    )
    return [Note("skewed", message, doubt=True)]


def _cost_of(entry: Entry, sample: Floats, rows: Floats, climber: Climber) -> float:
    """Of `rows`, in the clusters that `entry` gives to `sample`."""
    moments = moments_of(rows, entry.rule.assign(sample), len(entry))
    present = moments.take(moments.sizes > 0)
    best = climber.best_family(present, present.sizes)
    return math.inf if best is None else best[0]


def _flat_cut_notes(contest: Contest, winner: Entry) -> list[Note]:
    labels = winner.rule.assign(contest.sample)
    moments = moments_of(contest.sample, labels, len(winner))
    if moments.sizes.min() == 0 or not has_flat_cut(contest.sample, labels, moments, contest.rounding, clearly=True):
        return []
    message = (
        "Two of the clusters have hardly a gap between them: one even stretch of rows describes them better. "
        "There may be fewer separated groups; look at the plot."
    )
    return [Note("no_gaps", message, doubt=True)]


def _overlap_notes(contest: Contest, leaders: list[Entry]) -> list[Note]:
    """Whether the mixture likelihood of the contenders, which allows overlap, clearly prefers another count."""
    winner = leaders[0]
    rivals = [e for place, e in enumerate(leaders[1:], 1) if place < N_CONTENDERS or 0 < len(e) - len(winner) <= 2]
    if contest.is_sampled:  # A sample understates small clusters, so it cannot speak for fewer.
        rivals = [entry for entry in rivals if len(entry) > len(winner)]
    own, *costs = contest.workers.map(lambda entry: _mixture_cost(contest, entry), [winner, *rivals])
    if not costs or own == math.inf or min(costs) > own - DECISIVE:
        return []
    count = len(rivals[int(np.argmin(costs))])
    message = (
        f"The clusters may overlap: as a mixture, {count} fit clearly better than {len(winner)}. k-means counts "
        "only separated groups; to count overlapping ones use select_mixture (bicpick mixture)."
    )
    return [Note("overlap", message, doubt=True)]


def _mixture_cost(contest: Contest, entry: Entry) -> float:
    if (densities := entry.tails or contest.on_sample([entry.code]).gaussians(entry.rule)) is None:
        return math.inf
    penalty = contest.sample_price * n_params(entry.code, len(entry), len(contest.rounding))
    return penalty - 2 * densities.mixture_log_likelihood(contest.sample)
