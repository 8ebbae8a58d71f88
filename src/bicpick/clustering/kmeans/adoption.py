"""Where refinement starts from, and which of its partitions join the board."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bicpick.clustering.kmeans.board import REFINED, Entry
from bicpick.clustering.kmeans.climb import LEAST_TAILED_SIZE, Candidate
from bicpick.clustering.kmeans.contenders import Contest, near
from bicpick.clustering.kmeans.moments import Floats, moments_of
from bicpick.clustering.kmeans.refine import Refinement
from bicpick.clustering.kmeans.rules import Rule
from bicpick.clustering.kmeans.shapes import log_likelihoods
from bicpick.clustering.kmeans.tails import is_heavy
from bicpick.clustering.kmeans.unusual import Unusual, unexplained
from bicpick.core.comparison import DECISIVE
from bicpick.core.notes import Note, counted

_SAME_PARTITION = 0.99  # The share of rows on which two partitions must agree to count as one.


def explore(
    contest: Contest, codes: Sequence[str], counts: Sequence[int], *, tails: bool, also: Sequence[Candidate] = ()
) -> list[Candidate]:
    """On the sample, the best refined partition of each count met, best first; Student t's if `tails`."""
    if not codes or not (leaders := [standing.entry for standing in contest.board.leaders()]):
        return []
    refinement = Refinement(contest.sample, codes, contest.rounding, contest.sample_price, counts, tails=tails)
    refinement.search(
        [entry.rule for entry in leaders[:2]] + [candidate.trial.rule for candidate in also],
        finer_rules(contest),
    )
    return refinement.results()


def finer_rules(contest: Contest) -> list[Rule]:
    """The k-means partitions into somewhat more clusters than the leader has, one for each metric."""
    partitions, n_clusters = contest.board.partitions, len(contest.board.leaders()[0].entry)
    fine_count = max(count for count, _ in partitions if count <= n_clusters + max(20, n_clusters // 4))
    return [rule for (count, _), (rule, _) in partitions.items() if count == fine_count]


def explore_rare(
    contest: Contest,
    unusual: Unusual,
    found: Sequence[Candidate],
    codes: Sequence[str],
    counts: Sequence[int],
    *,
    tails: bool,
) -> list[Candidate]:
    """With the `unusual` rows added to the sample, the best partitions that give them a cluster or tails."""
    rule = min(found, key=lambda known: known.cost).trial.rule if found else contest.board.leaders()[0].entry.rule
    if not codes or not len(unusual.rows) or not (fitted := contest.on_sample(codes).gaussians(rule)):
        return []
    is_far = unexplained(unusual.rows, fitted, len(contest.sample), contest.n_obs)
    far = unusual.rows[is_far]
    groups = moments_of(far, unusual.regions[is_far], int(unusual.regions.max()) + 1)
    is_group = groups.sizes >= LEAST_TAILED_SIZE
    if not (len(far) if tails else is_group.any()):
        return []
    common = moments_of(contest.sample, rule.assign(contest.sample), len(rule))
    rows = np.concatenate([contest.sample, far])
    refinement = Refinement(rows, codes, contest.rounding, contest.sample_price, counts, tails=tails)
    refinement.search_from(common.take(common.sizes >= LEAST_TAILED_SIZE).joined(groups.take(is_group)))

    def has_rare_cluster(candidate: Candidate) -> bool:
        own = np.bincount(candidate.trial.rule.assign(far), minlength=len(candidate))
        return bool(np.any(2 * own > candidate.summary.moments.sizes))

    if tails:  # The sample now overstates the tails, so the degrees of freedom have far to go.
        return [replace(best, trial=replace(best.trial, df_stride=1.3)) for best in refinement.results()[:1]]
    return list(filter(has_rare_cluster, refinement.results()[:2]))


def adopt(
    contest: Contest,
    found: Sequence[Candidate],
    rare: Sequence[Candidate],
    light: Sequence[str],
    heavy: Sequence[str],
    counts: Sequence[int],
) -> list[Note]:
    """Add refined partitions only if they change the answer or cast doubt on it: plain data get plain k-means."""
    if not (found := _worth_scoring(contest, found, rare)):
        return []
    plain_cost, plain = contest.board.leaders()[0]
    scored: list[Candidate] = []
    for codes, tails in ((light, False), (heavy, True)):
        bar = min([contest.bar, *(candidate.cost + DECISIVE for candidate in scored)])
        climbed = _refined_on_all_rows(contest, [c for c in found if bool(c.trial.tails) == tails], codes, bar)
        scored += [candidate for candidate in climbed if candidate is not None and len(candidate) in counts]
    entries = [entry for candidate in scored for entry in _refined_entries(contest, candidate, light)]
    entries.sort(key=contest.board.cost, reverse=True)  # So that the best of each cell is added last.
    gains = [(plain_cost - contest.board.cost(entry), len(entry)) for entry in entries]
    if not any(gain > (DECISIVE if count == len(plain) else -DECISIVE) for gain, count in gains):
        return []
    for entry in entries:
        contest.board.add(entry)
    effect = f"scores {gains[-1][0]:,.1f} better than" if gains[-1][0] > 0.05 else "gives close rivals to"
    message = (
        "The leading partitions assign rows by each cluster's fitted size and shape, not by the nearest centre. "
        f"That {effect} the best plain k-means partition ({counted(len(plain), 'cluster')}); --no-refine or "
        "refine=False turns it off."
    )
    best = min(scored, key=lambda candidate: candidate.cost)
    is_unsettled = best.cost < plain_cost and best.late_gain > DECISIVE and contest.is_sampled
    return [Note("refined", message), *([_unsettled_note(best.late_gain)] if is_unsettled else [])]


def _worth_scoring(contest: Contest, found: Sequence[Candidate], rare: Sequence[Candidate]) -> list[Candidate]:
    if not (found := sorted(found, key=lambda candidate: candidate.cost)):
        return list(rare)
    plain = contest.board.leaders()[0].entry
    is_contested = any(len(other) != len(plain) and other.cost < found[0].cost + DECISIVE for other in found)
    if not (rare or is_contested) and _agreement(plain.rule, found[0].trial.rule, contest.sample) >= _SAME_PARTITION:
        return []
    if not contest.is_sampled:
        return found
    light_counts = {len(other) for other in found if other.trial.tails is None}
    found = [other for other in found if other.trial.tails is None or is_heavy(other) or len(other) not in light_counts]
    close = [other for other in found[2:5] if other.cost < found[0].cost + DECISIVE]
    runner_up = [other for other in found if len(other) != len(found[0])][:1]
    return [*rare, *map(near, dict.fromkeys([*found[:2], *runner_up, *close]))]


def _refined_on_all_rows(
    contest: Contest, found: list[Candidate], codes: Sequence[str], bar: float
) -> Sequence[Candidate | None]:
    """A few rows of a sample can pass for a cluster, and refining gains at any count.

    So the first also meets itself without its smallest cluster, and the plain leader refined if that has fewer.
    """
    if not contest.is_sampled or not found:
        return found
    trials, first, climber = [candidate.trial for candidate in found], found[0], contest.on_sample(codes)
    sizes, plain = first.summary.moments.sizes, contest.board.leaders()[0].entry
    df, starts = first.trial.tails.df if first.trial.tails else math.inf, []
    if sizes.min() < sizes.mean() / 10:
        kept = np.arange(len(sizes)) != sizes.argmin()
        starts.append(climber.start(first.summary.weighted.take(kept), sizes[kept], df))
    if len(plain) < len(first) - len(starts) and len(plain) not in map(len, found):
        starts.append(climber.start_from(plain.rule, df))
    trials += filter(None, starts)
    return contest.on_all_rows(trials, codes, bar, reassign=True)


def _refined_entries(contest: Contest, candidate: Candidate, light: Sequence[str]) -> Iterator[Entry]:
    moments, trial = candidate.summary.moments, candidate.trial
    entry = Entry(
        trial.rule, REFINED, candidate.code, candidate.log_likelihood, (moments.inertia,) * 2, trial.tails, moments
    )
    yield entry
    # EII stays k-means proper wherever it is not the family that the rows were assigned by.
    for code, outcome in log_likelihoods(light, moments, contest.rounding).items():
        if code not in ("EII", entry.code):
            yield replace(entry, code=code, outcome=outcome, tails=None)


def _unsettled_note(gain: float) -> Note:
    message = (
        f"The best partition was still improving, by {gain:,.0f} a pass, when refinement stopped. Its clusters have no "
        "clear gaps, so the count can change with the seed. Run other seeds and keep the lowest score."
    )
    return Note("local_optima", message, doubt=True)


def _agreement(first: Rule, second: Rule, rows: Floats) -> float:
    """The share of rows that two partitions into equally many clusters put together; otherwise 0."""
    if len(first) != len(second):
        return 0.0
    pairs = first.assign(rows).astype(np.int64) * len(second) + second.assign(rows)
    table = np.bincount(pairs, minlength=len(first) ** 2).reshape(len(first), -1)
    return float(min(table.max(axis=0).sum(), table.max(axis=1).sum()) / len(rows))
