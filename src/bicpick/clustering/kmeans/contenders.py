"""The closer look that the leading partitions get: heavy tails, refinement, and the mixture likelihood."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bicpick.blocks import Workers
from bicpick.clustering.kmeans.board import REFINED, Board, Entry
from bicpick.clustering.kmeans.climb import FIRST_DF, LEAST_TAILED_SIZE, Candidate, Climber, Pass, Trial, one_block
from bicpick.clustering.kmeans.gaps import has_flat_cut, is_even_box
from bicpick.clustering.kmeans.moments import Floats, moments_of
from bicpick.clustering.kmeans.refine import Refinement, with_tails
from bicpick.clustering.kmeans.rules import Densities, Rule
from bicpick.clustering.kmeans.shapes import TAILS, log_likelihoods, n_params
from bicpick.comparison import DECISIVE
from bicpick.notes import Note, counted

_N_CONTENDERS = 3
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

    def add_tails(self, codes: Sequence[str]) -> bool:
        """Score the leaders with Student t tails where those help. Says whether the tails are heavy."""
        leaders = [standing.entry for standing in self.board.leaders()]
        entries = leaders[:_N_CONTENDERS] + [entry for entry in leaders[_N_CONTENDERS:] if len(entry) == 1]
        climber = self._on_sample(codes)
        tried = list(self.workers.map(lambda entry: with_tails(climber, entry.rule), entries))
        least = min((candidate.cost for pair in tried for candidate in pair if candidate), default=math.inf)
        close = {
            entry: heavy
            for entry, (_, heavy) in zip(entries, tried, strict=True)
            if heavy is not None and heavy.cost < least + self._margin
        }
        for entry, scored in zip(close, self._on_all_rows(list(close.values()), codes, reassign=False), strict=True):
            self._add_tailed(entry, scored)
        return any(_shows_tails(*pair) for pair in tried)

    def add_tails_everywhere(self, code: str, entries: Sequence[Entry]) -> None:
        """Score these partitions in one Student t family, which the user named."""
        climber = Climber(self.full_pass, [code.removesuffix(TAILS)], self.rounding, self.board.price)
        for entry in entries:
            moments = self.full_pass([Trial(entry.rule, "")])[0].moments
            trial = climber.start(moments, moments.sizes, FIRST_DF, entry.rule)
            (scored,) = climber.climb([trial], reassign=False, most_passes=100, least_gain=1e-3)
            reason = log_likelihoods(climber.codes, moments, self.rounding)[climber.codes[0]]
            self.board.add(replace(entry, code=code, outcome=reason if isinstance(reason, str) else "failed"))
            self._add_tailed(entry, scored)

    def explore(
        self, codes: Sequence[str], counts: Sequence[int], *, tails: bool, also: Sequence[Candidate] = ()
    ) -> list[Candidate]:
        """On the sample, the best refined partition of each count met, best first; Student t's if `tails`."""
        if not codes or not (leaders := [standing.entry for standing in self.board.leaders()]):
            return []
        partitions, most = self.board.partitions, len(leaders[0]) + max(20, len(leaders[0]) // 4)
        fine_count = max(count for count, _ in partitions if count <= most)
        refinement = Refinement(self.sample, codes, self.rounding, self._sample_price, counts, tails=tails)
        refinement.search(
            [entry.rule for entry in leaders[:2]] + [candidate.trial.rule for candidate in also[:1]],
            [rule for (count, _), (rule, _) in partitions.items() if count == fine_count],
        )
        return refinement.results()

    def suggests_tails(self, codes: Sequence[str], found: Sequence[Candidate]) -> bool:
        """Whether the best refined partitions show heavy tails, which partitions cut wrongly can hide."""
        return any(_shows_tails(*with_tails(self._on_sample(codes), best.trial.rule)) for best in found[:1])

    def adopt(
        self, found: Sequence[Candidate], light: Sequence[str], heavy: Sequence[str], counts: Sequence[int]
    ) -> list[Note]:
        """Add refined partitions only if they change the answer or cast doubt on it: plain data get plain k-means."""
        if not found:
            return []
        found = sorted(found, key=lambda candidate: candidate.cost)
        plain_cost, plain = self.board.leaders()[0]
        is_contested = any(len(other) != len(plain) and other.cost < found[0].cost + DECISIVE for other in found)
        if not is_contested and _agreement(plain.rule, found[0].trial.rule, self.sample) >= _SAME_PARTITION:
            return []
        if len(self.sample) < self.n_obs:
            found = found[:2] + [other for other in found[2:5] if other.cost < found[0].cost + DECISIVE]
        entries = [
            entry
            for codes, tails in ((light, False), (heavy, True))
            for candidate in self._on_all_rows([c for c in found if bool(c.trial.tails) == tails], codes, reassign=True)
            if candidate is not None and len(candidate) in counts
            for entry in self._refined_entries(candidate, light)
        ]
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
        return [Note("refined", message)]

    def overlap_notes(self) -> list[Note]:
        """Doubts on whether the winner's clusters are the groups that there are."""
        leaders = [standing.entry for standing in self.board.leaders()]
        if len(leaders) < 2:
            return []
        if not is_even_box(self.sample, self.rounding):
            return self._flat_cut_notes(leaders[0]) or self._mixture_notes(leaders)
        message = (
            "The rows are spread evenly over each column's range, so there are probably no clusters at all. "
            "Gaussian clusters fit such data poorly, and BIC gains by tiling them."
        )
        return [Note("no_gaps", message, doubt=True)] if len(leaders[0]) > 1 else []

    def _flat_cut_notes(self, winner: Entry) -> list[Note]:
        labels = winner.rule.assign(self.sample)
        moments = moments_of(self.sample, labels, len(winner))
        if moments.sizes.min() == 0 or not has_flat_cut(self.sample, labels, moments, self.rounding, clearly=True):
            return []
        message = (
            "Two of the clusters have hardly a gap between them: one even stretch of rows describes them better. "
            "There may be fewer separated groups; look at the plot."
        )
        return [Note("no_gaps", message, doubt=True)]

    def _mixture_notes(self, leaders: list[Entry]) -> list[Note]:
        """Whether the mixture likelihood of the contenders, which allows overlap, clearly prefers another count."""
        winner = leaders[0]
        rivals = [e for place, e in enumerate(leaders[1:], 1) if place < _N_CONTENDERS or 0 < len(e) - len(winner) <= 2]
        if len(self.sample) < self.n_obs:  # A sample understates small clusters, so it cannot speak for fewer.
            rivals = [entry for entry in rivals if len(entry) > len(winner)]
        own, *costs = self.workers.map(self._mixture_cost, [winner, *rivals])
        if not costs or own == math.inf or min(costs) > own - DECISIVE:
            return []
        count = len(rivals[int(np.argmin(costs))])
        message = (
            f"The clusters may overlap: as a mixture, {count} fit clearly better than {len(winner)}. k-means counts "
            "only separated groups; to count overlapping ones use select_mixture (bicpick mixture)."
        )
        return [Note("overlap", message, doubt=True)]

    @property
    def _sample_price(self) -> float:
        return min(self.board.price, max(math.log(len(self.sample)), 2))

    @property
    def _margin(self) -> float:
        return 2 * DECISIVE if len(self.sample) == self.n_obs else 2 * DECISIVE + 4 * math.sqrt(len(self.sample))

    def _on_sample(self, codes: Sequence[str]) -> Climber:
        return Climber(one_block(self.sample), codes, self.rounding, self._sample_price)

    def _on_all_rows(
        self, found: list[Candidate], codes: Sequence[str], *, reassign: bool
    ) -> Sequence[Candidate | None]:
        if len(self.sample) == self.n_obs:
            return found
        trials = [replace(candidate.trial, df_stride=1.1) for candidate in found]
        climber = Climber(self.full_pass, codes, self.rounding, self.board.price)
        return climber.climb(trials, reassign=reassign, most_passes=15, least_gain=0.1 + 1e-5 * self.n_obs)

    def _add_tailed(self, entry: Entry, scored: Candidate | None) -> None:
        if scored is not None:
            self.board.add(replace(entry, code=scored.code, outcome=scored.log_likelihood, tails=scored.trial.tails))

    def _refined_entries(self, candidate: Candidate, light: Sequence[str]) -> Iterator[Entry]:
        moments, trial = candidate.summary.moments, candidate.trial
        entry = Entry(
            trial.rule, REFINED, candidate.code, candidate.log_likelihood, (moments.inertia,) * 2, trial.tails
        )
        yield entry
        # EII stays k-means proper wherever it is not the family that the rows were assigned by.
        for code, outcome in log_likelihoods(light, moments, self.rounding).items():
            if code not in ("EII", entry.code):
                yield replace(entry, code=code, outcome=outcome, tails=None)

    def _mixture_cost(self, entry: Entry) -> float:
        densities: Densities | None = entry.tails
        if densities is None:
            climber = self._on_sample([entry.code])
            moments = climber.run_pass([Trial(entry.rule, "")])[0].moments
            present = moments.take(moments.sizes > 0)
            if (trial := climber.start(present, present.sizes)) is None or not isinstance(trial.rule, Densities):
                return math.inf
            densities = trial.rule
        penalty = self._sample_price * n_params(entry.code, len(entry), len(self.rounding))
        return penalty - 2 * densities.mixture_log_likelihood(self.sample)


def _shows_tails(light: Candidate | None, heavy: Candidate | None) -> bool:
    """Student t's fit better, or outliers have clusters of their own."""
    if light is None:
        return False
    return light.summary.moments.sizes.min() < LEAST_TAILED_SIZE or (heavy is not None and heavy.cost < light.cost)


def _agreement(first: Rule, second: Rule, rows: Floats) -> float:
    """The share of rows that two partitions into equally many clusters put together; otherwise 0."""
    if len(first) != len(second):
        return 0.0
    pairs = first.assign(rows).astype(np.int64) * len(second) + second.assign(rows)
    table = np.bincount(pairs, minlength=len(first) ** 2).reshape(len(first), -1)
    return float(min(table.max(axis=0).sum(), table.max(axis=1).sum()) / len(rows))
