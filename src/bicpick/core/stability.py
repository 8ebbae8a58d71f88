"""Would the answer recur? The choice is repeated on resamples of the rows until the verdict is plain.

A task supplies a `Resampler`, and subclasses `Stability` for its own wording and detail.
"""

import math
import textwrap
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from bicpick.core.checks import whole_number
from bicpick.core.display import Column, Table, as_html, fixed, printable
from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted

FIRM, UNCERTAIN = "firm", "uncertain"
FEWEST_FOR_FIRM = 6
MOST_RESAMPLES = 100_000
STRONG_LEAD = 6.0  # Kass and Raftery's line for strong evidence.
_ROUNDING = 1e-9

Answer = int | str


@dataclass(frozen=True, repr=False, kw_only=True)
class Stability:
    """How often a search gave the same answer on resamples of the rows. `result.stability()` returns one.

    Attributes
    ----------
    verdict : "firm" if `share` reaches `firm_share` and there is no `reason` to doubt it, and otherwise "uncertain".
    answer : The answer on all rows: a number of clusters, or a model's name.
    share, n_agreeing, n_resamples : The resamples that gave that answer, as a share and as a number, and all of them.
    shares, tally : The share and the number of resamples for each answer, most frequent first.
    n_failed : The resamples that gave no answer. They count as disagreeing.
    reason : Why the verdict is "uncertain" whatever the share, as a sentence. It is usually empty.
    scheme : What a resample is, in words.
    seed : The seed of the resamples.

    Examples
    --------
    >>> check = Stability(answer="gamma", tally={"gamma": 48, "Weibull": 2})
    >>> check.verdict, check.share, check.headline()
    ('firm', 0.96, 'gamma, and firm: 48 of 50 resamples agree.')
    """

    answer: Answer
    tally: Mapping[Any, int] = field(hash=False)
    n_failed: int = 0
    firm_share: float = 0.8
    reason: str = ""
    scheme: str = "resamples of the rows"
    seed: int = 0
    _naming: ClassVar[str] = ""  # How to read the answers in a table.

    @property
    def n_resamples(self) -> int:
        return sum(self.tally.values()) + self.n_failed

    @property
    def n_agreeing(self) -> int:
        return self.tally.get(self.answer, 0)

    @property
    def share(self) -> float:
        return self.n_agreeing / self.n_resamples

    @property
    def shares(self) -> dict[Any, float]:
        return {answer: times / self.n_resamples for answer, times in self.tally.items()}

    @property
    def verdict(self) -> str:
        return FIRM if self._is_frequent and not self.reason else UNCERTAIN

    @property
    def _is_frequent(self) -> bool:
        return self.share >= self.firm_share - _ROUNDING

    def plausible(self) -> list[Any]:
        """The answer on all rows, then the most frequent others, until they cover `firm_share` of the resamples."""
        answers, needed = [self.answer], self.firm_share * (self.n_resamples - self.n_failed) - _ROUNDING
        for answer in self.tally:
            if answer != self.answer and sum(self.tally.get(kept, 0) for kept in answers) < needed:
                answers.append(answer)
        return answers

    # Wording

    def headline(self) -> str:
        """The answer and its verdict, in a sentence or two."""
        agreeing = f"{self.n_agreeing:,} of {counted(self.n_resamples, 'resample')}"
        if self.verdict == FIRM:
            return f"{self._subject()}, and firm: {agreeing} agree."
        if self._is_frequent or len(self.plausible()) == 1:
            link = ", although" if self._is_frequent else ":"
            return f"{self._subject()}, but uncertain{link} {agreeing} agree. {self._why()}".rstrip()
        unsettled = f"{self._unsettled()}; the data do not settle it: {agreeing} give {self._chosen()}."
        return f"{unsettled} {self._why()}".rstrip()

    def _name(self, answer: Any) -> str:
        """An answer as a table shows it, such as "3 clusters"."""
        return str(answer)

    def _subject(self) -> str:
        """The answer on all rows, at the start of a sentence."""
        return self._name(self.answer)

    def _chosen(self) -> str:
        """The same at the end of one."""
        return self._name(self.answer)

    def _unsettled(self) -> str:
        """The several `plausible` answers, at the start of a sentence, such as "Between 4 and 7 clusters"."""
        return " or ".join(map(self._name, self.plausible()))

    def _why(self) -> str:
        failures = f"No model could be fitted to {counted(self.n_failed, 'resample')}." if self.n_failed else ""
        return f"{self.reason} {failures}".strip()

    def method(self) -> str:
        """What was done, for the methods section of a paper."""
        return (
            f"The choice was repeated on {self.n_resamples:,} {self.scheme} (seed {self.seed}), and recurred in "
            f"{self.n_agreeing:,} of them. It is called firm if it recurs in at least {self.firm_share:.0%}, and by "
            f"this check it is {self.verdict}. {self._why()}"
        ).rstrip()

    def tables(self, most: int = 10) -> list[Table]:
        """Tables for people. The first has the `most` frequent answers, and is left out if all resamples agree."""
        if self.n_agreeing == self.n_resamples:
            return []
        tally = {**self.tally, self.answer: self.n_agreeing}
        shown = [answer for place, answer in enumerate(tally) if place < most or answer == self.answer]
        meaning = f"Resamples: how many gave the answer. They were {self.scheme}."
        columns = [
            Column("answer", [self._name(answer) for answer in shown], numeric=False, meaning=self._naming),
            Column("resamples", [f"{tally[answer]:,}" for answer in shown], meaning=meaning),
            Column("share", [fixed(tally[answer] / self.n_resamples) for answer in shown]),
        ]
        n_hidden = len(tally) - len(shown)
        footer = f"... and {counted(n_hidden, 'rarer answer')}." if n_hidden else ""
        return [Table(f"The choice on {counted(self.n_resamples, 'resample')}", columns, footer)]

    # Exports

    def to_dict(self) -> dict[str, Any]:
        """The check as JSON values. It is the `stability` of the result's own `to_dict`."""
        return {
            "verdict": self.verdict,
            "headline": self.headline(),
            "answer": self.answer,
            "share": self.share,
            "shares": {str(answer): share for answer, share in self.shares.items()},
            "n_resamples": self.n_resamples,
            "n_agreeing": self.n_agreeing,
            "n_failed": self.n_failed,
            "firm_share": self.firm_share,
            "reason": self.reason or None,
            "method": self.method(),
            "seed": self.seed,
        }

    def __repr__(self) -> str:
        opening = textwrap.fill(printable(self.headline()), 100)
        return "\n\n".join([opening, *(table.to_text() for table in self.tables())])

    def _repr_html_(self) -> str:
        tables = "".join(table.to_html() for table in self.tables())
        return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{as_html(self.headline())}</b></p>{tables}</div>'


class Replicate(NamedTuple):
    """What one resample chose, and whatever else the task wants to keep of it."""

    answer: Answer
    detail: Any = None


class Resampler(ABC):
    """A task's way to repeat its choice.

    `least` and `most` bound the resamples of the default check. They must follow from sizes and counts of work, never
    from a clock. A unanimous run stops at `least`.
    """

    answer: Answer  # On all rows.
    scheme: str  # It follows a number, as in "50 random subsets of 80% of the rows".
    least: int = 8
    most: int = 30
    firm_share: float = 0.8
    is_parallel: bool = True  # Resamples run on the workers. Otherwise they run in turn, and each may use the workers.

    @abstractmethod
    def repeat(self, number: int) -> Replicate:
        """The choice on a resample that depends on the seed and `number` alone. A `BicpickError` is a failure."""

    def conclude(self, check: Stability, replicates: Sequence[Replicate]) -> Stability:
        """The task's own subclass, as `Own(**vars(check), ...)`, with a `reason` if it has one to be uncertain.

        `replicates` are those that did not fail, in order.
        """
        return check


Mapper = Callable[[Callable[[int], Replicate | None], Iterable[int]], Iterator[Replicate | None]]


def resample_count(value: object, name: str = "resamples", *, least: int = 0) -> int:
    if (number := whole_number(value, name, least=least)) > MOST_RESAMPLES:
        raise BicpickError(f"{name} can be at most {MOST_RESAMPLES:,}, not {number:,}; a few hundred are plenty.")
    return number


def check_stability(resampler: Resampler, resamples: int | None, seed: int, mapper: Mapper = map) -> Stability:
    """Run exactly `resamples` resamples, or with None as many as the verdict needs."""
    from bicpick.runtime.progress import stage

    def attempt(number: int) -> Replicate | None:
        try:
            return resampler.repeat(number)
        except BicpickError:
            return None

    least, most = (resamples, resamples) if resamples else (resampler.least, max(resampler.most, resampler.least))
    replicates: list[Replicate] = []
    n_done = n_agreeing = 0
    with stage("Resampling", most) as advance:
        while n_more := min(n_still_needed(n_agreeing, n_done, least, resampler.firm_share), most - n_done):
            run = mapper if resampler.is_parallel and n_more > 1 else map
            for replicate in run(attempt, range(n_done, n_done + n_more)):
                if replicate is not None:
                    replicates.append(replicate)
                    n_agreeing += replicate.answer == resampler.answer
                advance()
            n_done += n_more
    check = Stability(
        answer=resampler.answer,
        tally=dict(Counter(replicate.answer for replicate in replicates).most_common()),
        n_failed=n_done - len(replicates),
        firm_share=resampler.firm_share,
        reason=f"A firm verdict takes at least {FEWEST_FOR_FIRM} resamples." if n_done < FEWEST_FOR_FIRM else "",
        scheme=resampler.scheme,
        seed=seed,
    )
    return resampler.conclude(check, replicates)


def n_still_needed(n_agreeing: int, n_done: int, least: int, firm_share: float) -> int:
    """The fewest further resamples after which the verdict could be plain, so that none is run in vain; 0 if it is.

    This is Wald's sequential test. The surplus of agreeing resamples over `firm_share` of all is a random walk, which
    stops once it is as far from zero, on either side, as `least` unanimous resamples would take it.
    """
    surplus, margin = n_agreeing - firm_share * n_done, (1 - firm_share) * least
    to_firm, to_uncertain = (margin - surplus) / (1 - firm_share), (margin + surplus) / firm_share
    return max(least - n_done, math.ceil(min(to_firm, to_uncertain) - _ROUNDING), 0)
