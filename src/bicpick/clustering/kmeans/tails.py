"""Student t tails for partitions as they stand."""

import math
from collections.abc import Sequence
from dataclasses import replace

from bicpick.clustering.kmeans.board import Entry
from bicpick.clustering.kmeans.climb import FIRST_DF, LEAST_TAILED_SIZE, Candidate, Climber, Trial
from bicpick.clustering.kmeans.contenders import N_CONTENDERS, Contest, near
from bicpick.clustering.kmeans.refine import with_tails
from bicpick.clustering.kmeans.shapes import TAILS, log_likelihoods
from bicpick.core.comparison import DECISIVE

Unsettled = dict[Entry, Candidate]

_NEARLY_GAUSSIAN_DF = 30  # On many rows, those across a boundary alone make lighter tails than this pay.


def add_tails(contest: Contest, codes: Sequence[str]) -> tuple[bool, Unsettled]:
    """Fit Student t tails to the leaders on the sample. Says whether they are heavy, and what awaits all rows."""
    leaders = [standing.entry for standing in contest.board.leaders()]
    entries = leaders[:N_CONTENDERS] + [entry for entry in leaders[N_CONTENDERS:] if len(entry) == 1]
    climber = contest.on_sample(codes)
    tried = list(contest.workers.map(lambda entry: with_tails(climber, entry.rule), entries))
    least = min((candidate.cost for pair in tried for candidate in pair if candidate), default=math.inf)
    close = {
        entry: heavy
        for entry, (_, heavy) in zip(entries, tried, strict=True)
        if heavy is not None and heavy.cost < least + _margin(contest)
    }
    for entry, heavy in close.items():
        if is_heavy(heavy) and not contest.is_sampled:
            _add_tailed(contest, entry, heavy)
    return any(_shows_tails(*pair) for pair in tried), close if contest.is_sampled else {}


def settle_tails(contest: Contest, codes: Sequence[str], unsettled: Unsettled, refined: Sequence[Candidate]) -> None:
    """Take the sample's fits to all rows, unless a `refined` partition has left them far behind."""
    bar = min((candidate.cost for candidate in refined), default=math.inf) + _margin(contest)
    due = {entry: near(found).trial for entry, found in unsettled.items() if found.cost < bar}
    climbed = contest.on_all_rows(list(due.values()), codes, contest.bar, reassign=False)
    for entry, scored in zip(due, climbed, strict=True):
        _add_tailed(contest, entry, scored if scored and is_heavy(scored) else None)


def _margin(contest: Contest) -> float:
    return 2 * DECISIVE + (4 * math.sqrt(len(contest.sample)) if contest.is_sampled else 0)


def add_named_tails(contest: Contest, codes: Sequence[str]) -> None:
    """Score every partition that was not only screened in the Student t versions of these families."""
    for code in codes:
        entries = [
            Entry(rule, source, code, "", inertias)
            for (_, source), (rule, inertias) in contest.board.partitions.items()
            if not math.isnan(inertias[0])
        ]
        _add_tails_to(contest, code + TAILS, entries)


def suggests_tails(contest: Contest, codes: Sequence[str], found: Sequence[Candidate]) -> bool:
    """Whether the best refined partitions show heavy tails, which partitions cut wrongly can hide."""
    return any(_shows_tails(*with_tails(contest.on_sample(codes), best.trial.rule)) for best in found[:1])


def _add_tails_to(contest: Contest, code: str, entries: Sequence[Entry]) -> None:
    climber = Climber(contest.full_pass, [code.removesuffix(TAILS)], contest.rounding, contest.board.price)
    summaries = contest.full_pass([Trial(entry.rule, "") for entry in entries])
    met = [(entry, summary.moments) for entry, summary in zip(entries, summaries, strict=True)]
    trials = [climber.start(moments, moments.sizes, FIRST_DF, entry.rule) for entry, moments in met]
    climbed = climber.climb(trials, reassign=False, most_passes=100, least_gain=max(1e-3, 1e-7 * contest.n_obs))
    for (entry, moments), scored in zip(met, climbed, strict=True):
        reason = log_likelihoods(climber.codes, moments, contest.rounding)[climber.codes[0]]
        contest.board.add(replace(entry, code=code, outcome=reason if isinstance(reason, str) else "failed"))
        _add_tailed(contest, entry, scored)


def _add_tailed(contest: Contest, entry: Entry, scored: Candidate | None) -> None:
    if scored is not None:
        contest.board.add(replace(entry, code=scored.code, outcome=scored.log_likelihood, tails=scored.trial.tails))


def is_heavy(candidate: Candidate) -> bool:
    return candidate.trial.tails is not None and candidate.trial.tails.df < _NEARLY_GAUSSIAN_DF


def _shows_tails(light: Candidate | None, heavy: Candidate | None) -> bool:
    """Student t's fit better, or outliers have clusters of their own."""
    if light is None:
        return False
    return light.summary.moments.sizes.min() < LEAST_TAILED_SIZE or (
        heavy is not None and heavy.cost < light.cost and is_heavy(heavy)
    )
