"""The closer look that the leading partitions get: heavy tails and refinement."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bicpick.blocks import Workers
from bicpick.clustering.kmeans.board import REFINED, Board, Entry
from bicpick.clustering.kmeans.climb import FIRST_DF, LEAST_TAILED_SIZE, Candidate, Climber, Pass, Trial, one_block
from bicpick.clustering.kmeans.moments import Floats, moments_of
from bicpick.clustering.kmeans.refine import Refinement, with_tails
from bicpick.clustering.kmeans.rules import Rule
from bicpick.clustering.kmeans.shapes import TAILS, log_likelihoods
from bicpick.clustering.kmeans.unusual import Unusual, unexplained
from bicpick.comparison import DECISIVE
from bicpick.notes import Note, counted

N_CONTENDERS = 3
_FIRST_PASSES, _MOST_PASSES = 2, 15
_NEARLY_GAUSSIAN_DF = 30  # On many rows, those across a boundary alone make lighter tails than this pay.
_SAME_PARTITION = 0.99  # The share of rows on which two partitions must agree to count as one.


@dataclass(frozen=True, eq=False)
class Contest:
    """Searches on `sample`, and scores on all `n_obs` rows through `full_pass`, adding to `board`."""

    board: Board
    sample: Floats
    full_pass: Pass
    n_obs: int
    rounding: Floats
    workers: Workers
    _unsettled: list[tuple[Entry, Candidate]] = field(default_factory=list, init=False)

    def add_tails(self, codes: Sequence[str]) -> bool:
        """Score the leaders with Student t tails where those help. Says whether the tails are heavy."""
        leaders = [standing.entry for standing in self.board.leaders()]
        entries = leaders[:N_CONTENDERS] + [entry for entry in leaders[N_CONTENDERS:] if len(entry) == 1]
        climber = self.on_sample(codes)
        tried = list(self.workers.map(lambda entry: with_tails(climber, entry.rule), entries))
        least = min((candidate.cost for pair in tried for candidate in pair if candidate), default=math.inf)
        close = {
            entry: heavy
            for entry, (_, heavy) in zip(entries, tried, strict=True)
            if heavy is not None and heavy.cost < least + self._margin
        }
        scores: Sequence[Candidate | None] = list(close.values())
        if len(self.sample) < self.n_obs:
            trials = [_near(heavy).trial for heavy in close.values()]
            scores = self._climbed(trials, codes, math.inf, reassign=False, most_passes=_FIRST_PASSES)
        for entry, scored in zip(close, scores, strict=True):
            if scored and _is_heavy(scored):
                self._add_tailed(entry, scored)
                if scored.late_gain and len(self.sample) < self.n_obs:
                    self._unsettled.append((entry, scored))
        return any(_shows_tails(*pair) for pair in tried)

    def settle_tails(self, codes: Sequence[str]) -> None:
        """Finish the fits of `add_tails` that refinement has not left far behind."""
        bar = self._bar
        due = {
            entry: _near(found).trial
            for entry, found in self._unsettled
            if found.cost - _MOST_PASSES * found.late_gain < bar
        }
        for entry, scored in zip(due, self._climbed(list(due.values()), codes, bar, reassign=False), strict=True):
            self._add_tailed(entry, scored)

    def add_named_tails(self, codes: Sequence[str]) -> None:
        """Score every partition that was not only screened in the Student t versions of these families."""
        for code in codes:
            entries = [
                Entry(rule, source, code, "", inertias)
                for (_, source), (rule, inertias) in self.board.partitions.items()
                if not math.isnan(inertias[0])
            ]
            self._add_tails_to(code + TAILS, entries)

    def _add_tails_to(self, code: str, entries: Sequence[Entry]) -> None:
        climber = Climber(self.full_pass, [code.removesuffix(TAILS)], self.rounding, self.board.price)
        summaries = self.full_pass([Trial(entry.rule, "") for entry in entries])
        met = [(entry, summary.moments) for entry, summary in zip(entries, summaries, strict=True)]
        trials = [climber.start(moments, moments.sizes, FIRST_DF, entry.rule) for entry, moments in met]
        climbed = climber.climb(trials, reassign=False, most_passes=100, least_gain=max(1e-3, 1e-7 * self.n_obs))
        for (entry, moments), scored in zip(met, climbed, strict=True):
            reason = log_likelihoods(climber.codes, moments, self.rounding)[climber.codes[0]]
            self.board.add(replace(entry, code=code, outcome=reason if isinstance(reason, str) else "failed"))
            self._add_tailed(entry, scored)

    def explore(
        self, codes: Sequence[str], counts: Sequence[int], *, tails: bool, also: Sequence[Candidate] = ()
    ) -> list[Candidate]:
        """On the sample, the best refined partition of each count met, best first; Student t's if `tails`."""
        if not codes or not (leaders := [standing.entry for standing in self.board.leaders()]):
            return []
        refinement = Refinement(self.sample, codes, self.rounding, self.sample_price, counts, tails=tails)
        refinement.search(
            [entry.rule for entry in leaders[:2]] + [candidate.trial.rule for candidate in also[:1]],
            self.finer_rules(),
        )
        return refinement.results()

    def finer_rules(self) -> list[Rule]:
        """The k-means partitions into somewhat more clusters than the leader has, one for each metric."""
        partitions, n_clusters = self.board.partitions, len(self.board.leaders()[0].entry)
        fine_count = max(count for count, _ in partitions if count <= n_clusters + max(20, n_clusters // 4))
        return [rule for (count, _), (rule, _) in partitions.items() if count == fine_count]

    def explore_rare(
        self, unusual: Unusual, found: Sequence[Candidate], codes: Sequence[str], counts: Sequence[int], *, tails: bool
    ) -> list[Candidate]:
        """With the `unusual` rows added to the sample, the best partitions that give them a cluster or tails."""
        rule = min(found, key=lambda known: known.cost).trial.rule if found else self.board.leaders()[0].entry.rule
        if not codes or not len(unusual.rows) or not (fitted := self.on_sample(codes).gaussians(rule)):
            return []
        is_far = unexplained(unusual.rows, fitted, len(self.sample), self.n_obs)
        far = unusual.rows[is_far]
        groups = moments_of(far, unusual.regions[is_far], int(unusual.regions.max()) + 1)
        is_group = groups.sizes >= LEAST_TAILED_SIZE
        if not (len(far) if tails else is_group.any()):
            return []
        common = moments_of(self.sample, rule.assign(self.sample), len(rule))
        rows = np.concatenate([self.sample, far])
        refinement = Refinement(rows, codes, self.rounding, self.sample_price, counts, tails=tails)
        refinement.search_from(common.take(common.sizes >= LEAST_TAILED_SIZE).joined(groups.take(is_group)))

        def has_rare_cluster(candidate: Candidate) -> bool:
            own = np.bincount(candidate.trial.rule.assign(far), minlength=len(candidate))
            return bool(np.any(2 * own > candidate.summary.moments.sizes))

        if tails:  # The sample now overstates the tails, so the degrees of freedom have far to go.
            return [replace(best, trial=replace(best.trial, df_stride=1.3)) for best in refinement.results()[:1]]
        return list(filter(has_rare_cluster, refinement.results()[:2]))

    def suggests_tails(self, codes: Sequence[str], found: Sequence[Candidate]) -> bool:
        """Whether the best refined partitions show heavy tails, which partitions cut wrongly can hide."""
        return any(_shows_tails(*with_tails(self.on_sample(codes), best.trial.rule)) for best in found[:1])

    def adopt(
        self,
        found: Sequence[Candidate],
        rare: Sequence[Candidate],
        light: Sequence[str],
        heavy: Sequence[str],
        counts: Sequence[int],
    ) -> list[Note]:
        """Add refined partitions only if they change the answer or cast doubt on it: plain data get plain k-means."""
        if not (found := self._worth_scoring(found, rare)):
            return []
        plain_cost, plain = self.board.leaders()[0]
        scored: list[Candidate] = []
        for codes, tails in ((light, False), (heavy, True)):
            bar = min([self._bar, *(candidate.cost + DECISIVE for candidate in scored)])
            climbed = self._refined_on_all_rows([c for c in found if bool(c.trial.tails) == tails], codes, bar)
            scored += [candidate for candidate in climbed if candidate is not None and len(candidate) in counts]
        entries = [entry for candidate in scored for entry in self._refined_entries(candidate, light)]
        entries.sort(key=self.board.cost, reverse=True)  # So that the best of each cell is added last.
        gains = [(plain_cost - self.board.cost(entry), len(entry)) for entry in entries]
        if not any(gain > (DECISIVE if count == len(plain) else -DECISIVE) for gain, count in gains):
            return []
        for entry in entries:
            self.board.add(entry)
        effect = f"scores {gains[-1][0]:,.1f} better than" if gains[-1][0] > 0.05 else "gives close rivals to"
        message = (
            "The leading partitions assign rows by each cluster's fitted size and shape, not by the nearest centre. "
            f"That {effect} the best plain k-means partition ({counted(len(plain), 'cluster')}); --no-refine or "
            "refine=False turns it off."
        )
        best = min(scored, key=lambda candidate: candidate.cost)
        is_unsettled = best.cost < plain_cost and best.late_gain > DECISIVE and len(self.sample) < self.n_obs
        return [Note("refined", message), *([_unsettled_note(best.late_gain)] if is_unsettled else [])]

    def _worth_scoring(self, found: Sequence[Candidate], rare: Sequence[Candidate]) -> list[Candidate]:
        if not (found := sorted(found, key=lambda candidate: candidate.cost)):
            return list(rare)
        plain = self.board.leaders()[0].entry
        is_contested = any(len(other) != len(plain) and other.cost < found[0].cost + DECISIVE for other in found)
        if not (rare or is_contested) and _agreement(plain.rule, found[0].trial.rule, self.sample) >= _SAME_PARTITION:
            return []
        if len(self.sample) == self.n_obs:
            return found
        close = [other for other in found[2:5] if other.cost < found[0].cost + DECISIVE]
        runner_up = [other for other in found if len(other) != len(found[0])][:1]
        return [*rare, *map(_near, dict.fromkeys([*found[:2], *runner_up, *close]))]

    def _refined_on_all_rows(
        self, found: list[Candidate], codes: Sequence[str], bar: float
    ) -> Sequence[Candidate | None]:
        """A few rows of a sample can pass for a cluster, and refining gains at any count.

        So the first also meets itself without its smallest cluster, and the plain leader refined if that has fewer.
        """
        if len(self.sample) == self.n_obs or not found:
            return found
        trials, first, climber = [candidate.trial for candidate in found], found[0], self.on_sample(codes)
        sizes, plain = first.summary.moments.sizes, self.board.leaders()[0].entry
        df, starts = first.trial.tails.df if first.trial.tails else math.inf, []
        if sizes.min() < sizes.mean() / 10:
            kept = np.arange(len(sizes)) != sizes.argmin()
            starts.append(climber.start(first.summary.weighted.take(kept), sizes[kept], df))
        if len(plain) < len(first) - len(starts) and len(plain) not in map(len, found):
            moments = moments_of(self.sample, plain.rule.assign(self.sample), len(plain))
            starts.append(climber.start(moments.take(moments.sizes > 0), moments.sizes[moments.sizes > 0], df))
        trials += filter(None, starts)
        return self._climbed(trials, codes, bar, reassign=True)

    @property
    def sample_price(self) -> float:
        return min(self.board.price, max(math.log(len(self.sample)), 2))

    @property
    def _bar(self) -> float:
        return min((standing.cost for standing in self.board.cells()), default=math.inf) + DECISIVE

    @property
    def _margin(self) -> float:
        return 2 * DECISIVE if len(self.sample) == self.n_obs else 2 * DECISIVE + 4 * math.sqrt(len(self.sample))

    def on_sample(self, codes: Sequence[str]) -> Climber:
        return Climber(one_block(self.sample), codes, self.rounding, self.sample_price)

    def _climbed(
        self,
        trials: Sequence[Trial],
        codes: Sequence[str],
        bar: float,
        *,
        reassign: bool,
        most_passes: int = _MOST_PASSES,
    ) -> Sequence[Candidate | None]:
        climber = Climber(self.full_pass, codes, self.rounding, self.board.price)
        least_gain = 0.1 + 1e-5 * self.n_obs
        return climber.climb(trials, reassign=reassign, most_passes=most_passes, least_gain=least_gain, bar=bar)

    def _add_tailed(self, entry: Entry, scored: Candidate | None) -> None:
        if scored is not None:
            self.board.add(replace(entry, code=scored.code, outcome=scored.log_likelihood, tails=scored.trial.tails))

    def _refined_entries(self, candidate: Candidate, light: Sequence[str]) -> Iterator[Entry]:
        moments, trial = candidate.summary.moments, candidate.trial
        entry = Entry(
            trial.rule, REFINED, candidate.code, candidate.log_likelihood, (moments.inertia,) * 2, trial.tails, moments
        )
        yield entry
        # EII stays k-means proper wherever it is not the family that the rows were assigned by.
        for code, outcome in log_likelihoods(light, moments, self.rounding).items():
            if code not in ("EII", entry.code):
                yield replace(entry, code=code, outcome=outcome, tails=None)


def _near(candidate: Candidate) -> Candidate:
    """A sample has brought the degrees of freedom close, so all rows need try only small changes."""
    return replace(candidate, trial=replace(candidate.trial, df_stride=1.1))


def _unsettled_note(gain: float) -> Note:
    message = (
        f"The best partition was still improving, by {gain:,.0f} a pass, when refinement stopped. Its clusters have no "
        "clear gaps, so the count can change with the seed. Run other seeds and keep the lowest score."
    )
    return Note("local_optima", message, doubt=True)


def _is_heavy(candidate: Candidate) -> bool:
    return candidate.trial.tails is not None and candidate.trial.tails.df < _NEARLY_GAUSSIAN_DF


def _shows_tails(light: Candidate | None, heavy: Candidate | None) -> bool:
    """Student t's fit better, or outliers have clusters of their own."""
    if light is None:
        return False
    return light.summary.moments.sizes.min() < LEAST_TAILED_SIZE or (
        heavy is not None and heavy.cost < light.cost and _is_heavy(heavy)
    )


def _agreement(first: Rule, second: Rule, rows: Floats) -> float:
    """The share of rows that two partitions into equally many clusters put together; otherwise 0."""
    if len(first) != len(second):
        return 0.0
    pairs = first.assign(rows).astype(np.int64) * len(second) + second.assign(rows)
    table = np.bincount(pairs, minlength=len(first) ** 2).reshape(len(first), -1)
    return float(min(table.max(axis=0).sum(), table.max(axis=1).sum()) / len(rows))
