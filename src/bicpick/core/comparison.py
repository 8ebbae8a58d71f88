"""`Comparison`: ranked fits, with the methods that users call and the wording that each task overrides."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self

from bicpick.core.checks import unknown, whole_number
from bicpick.core.criteria import Criterion, criterion_named, evidence_in_words
from bicpick.core.display import Column, Table, findings_first, fixed, probability
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted, gravest_first, warn_of_doubts
from bicpick.core.origins import remember
from bicpick.core.printing import note_text, result_html, result_text
from bicpick.core.ranking import Prior, Row, rank, rivals
from bicpick.core.ranking_notes import DECISIVE, LEAST_OBS_PER_PARAM, NEAR_TIE, ranking_notes
from bicpick.core.ranking_tables import excluded_tables, score_columns
from bicpick.core.records import JSON_FORMAT, json_values, record_of
from bicpick.core.stability import FIRM, Resampler, Stability, check_stability, resample_count
from bicpick.core.writing import write_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

__all__ = ["DECISIVE", "LEAST_OBS_PER_PARAM", "NEAR_TIE", "Comparison", "note_text"]

_ROWS_LEFT_OUT = ("rows_dropped", "zero_weights", "zero_frequencies")


class Comparison:
    """Fits to the same observations, best first.

    Iterate over it for the fits, or index it by name. `best` is the winner, `posterior` maps names to
    probabilities, and `notes` holds what was dropped, assumed or doubted. Each task has a subclass that adds
    its own answers, and overrides the wording: `answer`, `finding`, `certainty`, `data_used`, `tables`, `method`.

    Parameters
    ----------
    fits : Fits with distinct names and equal `n_obs`. Use `compare` to have their observations checked too.
    criterion : "bic", "aic", "aicc" or "hqic".
    prior : Weights of the models, by name or in order. By default they are equal.
    notes : Remarks on the comparison as a whole.
    seed : The seed of the search that made the fits, for the record.

    Examples
    --------
    >>> result = Comparison([Fit(-100.0, 3, 50, name="line"), Fit(-99.5, 4, 50, name="curve")])
    >>> result.best.name, round(result.posterior["line"], 2), result.strength()
    ('line', 0.81, 'positive')
    """

    task: ClassVar[str] = "compare"
    _weighed: ClassVar[str] = "it"  # What has the probability, after the `finding`.
    _stability: Stability | None = None
    _resamples_asked: int | None = None

    def __init__(
        self,
        fits: Iterable[Fit],
        *,
        criterion: str | Criterion = "bic",
        prior: Prior = None,
        notes: Iterable[Note] = (),
        seed: int | None = None,
    ) -> None:
        self.ranked_by = criterion_named(criterion)
        self.rows = rank(list(fits), self.ranked_by, prior)
        self.seed = seed
        self._given_notes = tuple(notes)
        if self.task != Comparison.task:  # A search owns its models. A user's may be refitted in place.
            remember(self)

    # The ranking

    @property
    def best(self) -> Fit:
        """The fit with the lowest score. A prior moves the probabilities, not this."""
        return self.rows[0].fit

    @property
    def criterion(self) -> str:
        return self.ranked_by.name

    @property
    def n_obs(self) -> int:
        return self.best.n_obs

    @property
    def posterior(self) -> dict[str, float | None]:
        return {row.fit.name: row.posterior for row in self.rows}

    @property
    def notes(self) -> tuple[Note, ...]:
        """What was dropped, assumed or doubted, gravest first."""
        return gravest_first([*self._given_notes, *self._ranking_notes()])

    def row(self, name: str) -> Row:
        for row in self.rows:
            if row.fit.name == name:
                return row
        raise unknown("model", name, self.posterior)

    def log_bayes_factor(self, model: str | None = None, against: str | None = None) -> float:
        """ln of the evidence for `model` (the best) over that for `against` (the best of the others)."""
        if self.ranked_by.weights != "probability":
            raise BicpickError(f"{self.ranked_by.label} gives no Bayes factors; rank with criterion='bic'.")
        first = self.rows[0] if model is None else self.row(model)
        second = next(self._rivals(first), None) if against is None else self.row(against)
        if second is None:
            raise BicpickError("A Bayes factor needs two models that can be ranked; add another.")
        for row in (first, second):
            if not row.ok:
                raise BicpickError(f"'{row.fit.name}' is excluded ({row.status}); choose another model.")
        return (second.score - first.score) / 2

    def bayes_factor(self, model: str | None = None, against: str | None = None) -> float:
        """`exp(log_bayes_factor)`; infinite beyond the range of a float."""
        log_factor = self.log_bayes_factor(model, against)
        return math.exp(log_factor) if log_factor < 709 else math.inf

    def strength(self, model: str | None = None, against: str | None = None) -> str:
        """The Bayes factor in words: negative, weak, positive, strong or very strong."""
        delta = 2 * self.log_bayes_factor(model, against)
        return "negative" if delta < 0 else evidence_in_words(delta)

    def __getitem__(self, name: str) -> Fit:
        return self.row(name).fit

    def __contains__(self, name: object) -> bool:
        return name in self.posterior

    def __iter__(self) -> Iterator[Fit]:
        return (row.fit for row in self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def _rivals(self, of: Row) -> Iterator[Row]:
        return rivals(self.rows, of)

    # Stability

    def stability(self, resamples: int | None = None, *, seed: int | None = None, jobs: int | None = None) -> Stability:
        """Would the answer recur? Repeats the choice on resamples of the rows.

        The result remembers its latest check, and from then on its text, JSON and report lead with it.

        Parameters
        ----------
        resamples : Exactly this many. By default the check stops once its verdict is plain.
        seed : For the resamples; by default, the search's.
        jobs : The number of threads; by default, one for each core. The check does not depend on it.

        Returns
        -------
        A `Stability`, with the `verdict`, "firm" or "uncertain", and the `share` of resamples that agree.

        Raises
        ------
        BicpickError
            For the result of `compare`, whose models cannot be refitted.

        Examples
        --------
        >>> import numpy as np, bicpick
        >>> result = bicpick.select_distribution(np.random.default_rng(0).lognormal(size=2000))
        >>> check = result.stability()
        >>> check.answer, check.verdict
        ('lognormal', 'firm')
        """
        from bicpick.runtime.workers import Workers

        resamples = None if resamples is None else resample_count(resamples, least=1)
        seed = whole_number((self.seed or 0) if seed is None else seed, "seed")
        if self._stability is None or (self._resamples_asked, self._stability.seed) != (resamples, seed):
            with Workers(jobs) as workers:
                check = check_stability(self._resampler(seed, workers), resamples, seed, workers.map)
            # Resamples are smaller, and so can agree on the simpler of two answers that all the rows find level.
            if check.verdict == FIRM and any(note.code == "near_tie" and note.doubt for note in self.notes):
                check = replace(check, reason="On all the rows, another answer scores almost as well.")
            self._stability, self._resamples_asked = check, resamples
        return self._stability

    def _resampler(self, seed: int, workers: Any) -> Resampler:
        """How a search repeats its choice. `workers` are the `Workers` of this check."""
        raise BicpickError(
            "These models were fitted elsewhere and cannot be refitted to resamples, so there is no stability check. "
            "Read the standard errors of their differences instead, or choose with one of the select_ functions."
        )

    @property
    def _has_choice_to_check(self) -> bool:
        return type(self)._resampler is not Comparison._resampler

    def checked(self, resamples: int | None = None, *, jobs: int | None = None) -> Self:
        """This result after the check that commands and reports run. 0 skips it; None accepts any made already."""
        if (self._has_choice_to_check and self._stability is None) if resamples is None else resample_count(resamples):
            self.stability(resamples, jobs=jobs)
        return self

    # Notes

    def with_notes(self, *, before: Iterable[Note] = (), after: Iterable[Note] = ()) -> Self:
        """A copy with more notes."""
        noted = copy.copy(self)
        noted._given_notes = (*before, *self._given_notes, *after)
        return noted

    def warned(self) -> Self:
        """Raise one warning for all doubts, at the first caller outside bicpick. Searches end on this."""
        warn_of_doubts(self.notes)
        return self

    def _ranking_notes(self) -> Iterator[Note]:
        return ranking_notes(self.rows, self.ranked_by)

    # Wording

    def opening(self) -> list[str]:
        """The lines that every presentation starts with: the headline, any grave warning, how sure, and the data."""
        finding = "" if self._stability is None else self.finding()
        lines = [self.headline(), self.grave_warning(), f"{finding} {self.certainty()}".strip(), self.data_used()]
        return list(filter(None, lines))

    def headline(self) -> str:
        """The verdict of the stability check if one was run, and otherwise the `answer`."""
        return self.answer() if self._stability is None else self._stability.headline()

    def grave_warning(self) -> str:
        """The gist of the doubts that undermine the whole answer, if there are any."""
        gists = " ".join(dict.fromkeys(note.gist for note in self.notes if note.is_grave))
        return gists and f"Warning: {gists}"

    @property
    def is_uncertain(self) -> bool:
        """Whether the stability check was run, and did not confirm the answer."""
        return self._stability is not None and self._stability.verdict != FIRM

    def finding(self) -> str:
        """What the `answer` says and the check's headline does not."""
        return ""

    def answer(self) -> str:
        """The answer, in a sentence."""
        return f"Best model by {self.ranked_by.label}: {self.best.name}."

    def certainty(self) -> str:
        """How sure the answer is."""
        winner = self.rows[0]
        rival = next(self._rivals(winner), None)
        if rival is None:
            return "There is no other model to weigh it against."
        shares = [row.posterior for row in self.rows if row.identity == winner.identity]
        share = None if winner.posterior is None else sum(filter(None, shares))
        return self._certainty_against(rival.fit.name, rival.delta, share)

    @property
    def _grades_evidence(self) -> bool:
        """A lead is not called strong once resamples have failed to confirm it."""
        return self.ranked_by.weights == "probability" and not self.is_uncertain

    def _lead(self, rival: str, delta: float) -> str:
        return f"{self.ranked_by.label} difference {fixed(delta)}"

    def _runner_up(self, rival: str, delta: float) -> str:
        """The resamples may have another."""
        start = "On all the rows, the" if self.is_uncertain else "The"
        return f"{start} runner-up is {rival} ({self._lead(rival, delta)})."

    def _certainty_against(self, rival: str, delta: float, share: float | None) -> str:
        lead = self._lead(rival, delta)
        if self._grades_evidence:
            verdict = f"The evidence over the runner-up, {rival}, is {evidence_in_words(delta)} ({lead})."
        else:
            verdict = self._runner_up(rival, delta)
        if share is None:
            return verdict
        return f"{self._probability(share)} {verdict}"

    def _probability(self, share: float) -> str:
        kind, check = str(self.ranked_by.weights), self._stability
        if check is None:
            return f"{kind.capitalize()} {probability(share)}."
        is_overstated = check.share < check.firm_share <= share
        caveat = ", which the resamples do not bear out" * is_overstated
        return f"Conditional on the models tried, {self._weighed} has {kind} {probability(share)}{caveat}."

    def data_used(self) -> str:
        """Which rows and columns the result rests on."""
        return f"{counted(len(self), 'model')} on {counted(self.n_obs, 'observation')}."

    def method(self) -> str:
        """What was done, for the methods section of a paper."""
        return f"{counted(len(self), 'model')} were ranked by {self.ranked_by.label}."

    def methods(self) -> str:
        """The rows that were left out, the `method`, and the stability check."""
        left_out = [note.gist or note.message for note in self.notes if note.code in _ROWS_LEFT_OUT]
        unchecked = "The choice was not checked by resampling." * self._has_choice_to_check
        check = unchecked if self._stability is None else self._stability.method()
        return " ".join(filter(None, [*left_out, self.method(), check]))

    def tables(self, most: int = 10) -> list[Table]:
        """Tables for people: first the ranking, cut to `most` rows, then any that the task adds."""
        shown = [row for row in self.rows if row.ok][:most]
        n_hidden = sum(row.ok for row in self.rows) - len(shown)
        names = Column("model", [row.fit.name for row in shown], numeric=False)
        footer = f"... and {counted(n_hidden, 'more model')}." if n_hidden else ""
        return [self._ranking([names, *self._score_columns(shown)], footer), *self._excluded_tables()]

    def _ranking(self, columns: Sequence[Column], footer: str) -> Table:
        return Table(f"Ranking by {self.ranked_by.label}", columns, footer)

    def _shown_tables(self, most: int = 10) -> list[Table]:
        return findings_first([*self.tables(most), *self.stability_tables(most)])

    def report_tables(self, most: int) -> list[Table]:
        """The tables of the report, which has room for what the terminal cuts."""
        return self.tables(most)

    def stability_tables(self, most: int = 10) -> list[Table]:
        """The tables of the stability check, which follow the others; none if it was not run."""
        return [] if self._stability is None else self._stability.tables(most)

    def _score_columns(self, rows: Sequence[Row], shares: Sequence[float | None] | None = None) -> list[Column]:
        return score_columns(rows, self.ranked_by, shares)

    def _excluded_tables(self, most: int = 8) -> list[Table]:
        return excluded_tables(self.rows, most)

    # Exports

    def to_frame(self) -> "pd.DataFrame":
        """One row per model, best first, at full precision."""
        import pandas as pd

        return pd.DataFrame(self._records())

    def to_dict(self) -> dict[str, Any]:
        """The whole result as strict JSON values: anything not finite becomes None."""
        models = self._records()
        return json_values(
            {
                "format": JSON_FORMAT,
                "task": self.task,
                "criterion": self.criterion,
                "n_obs": self.n_obs,
                "models": models,
                "best": {**models[0], "parameter_counts": self.best.parameter_counts, "parameters": self._parameters()},
                "notes": [{"code": note.code, "message": note.message, "doubt": note.doubt} for note in self.notes],
                "stability": None if self._stability is None else self._stability.to_dict(),
                **self._task_entries(),
            }
        )

    def _records(self) -> list[dict[str, Any]]:
        return [record_of(row) for row in self.rows]

    def _parameters(self) -> Mapping[str, Any]:
        """The winner's estimates in the data's own units, for `to_dict`."""
        return {}

    def _task_entries(self) -> Mapping[str, Any]:
        """A task's own top-level keys, for `to_dict`."""
        return {}

    def to_text(self, *, notes: bool = True, width: int = 100) -> str:
        """The result as the terminal shows it."""
        return result_text(self.opening(), self._shown_tables(), self.notes if notes else (), width)

    def to_html(self, path: str | PathLike[str] | None = None, *, resamples: int | None = None) -> str:
        """A self-contained report: answer, figures, tables, notes and methods. Also saved, if given a `path`.

        It runs the `stability` check if none has been run. `resamples` sets their number, and 0 skips it.
        """
        from bicpick.output.report.page import render

        return write_text(path, render(self.checked(resamples)))

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """One row per model, best first, at full precision. Also saved, if given a `path`."""
        from bicpick.output.report.tables import as_csv

        return write_text(path, as_csv(self))

    def to_markdown(self, path: str | PathLike[str] | None = None, *, most: int = 10) -> str:
        """The tables, rounded, with the best `most` models. Also saved, if given a `path`."""
        from bicpick.output.report.tables import as_markdown

        return write_text(path, as_markdown(self._exported_tables(most)))

    def to_latex(self, path: str | PathLike[str] | None = None, *, most: int = 10) -> str:
        """The tables for LaTeX with booktabs, rounded, with the best `most` models. Also saved, if given a `path`."""
        from bicpick.output.report.tables import as_latex

        return write_text(path, as_latex(self._exported_tables(most)))

    def _exported_tables(self, most: int) -> list[Table]:
        return self._shown_tables(whole_number(most, "most", least=1))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the best model as JSON, for `bicpick.load` and `bicpick predict`. It holds no rows and no code."""
        self._save(path)

    def _save(self, path: str | PathLike[str], **options: Any) -> None:
        from bicpick.output.saved.files import save

        save(self, path, **options)

    def plot(self, path: str | PathLike[str] | None = None, *, kind: str = "overview") -> "Figure":
        """Draw the result, and save it if given a `path` that ends in .png, .svg or .pdf."""
        from bicpick.output import plots

        return plots.plot(self, path, kind)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return result_html(self.opening(), self._shown_tables(), self.notes)
