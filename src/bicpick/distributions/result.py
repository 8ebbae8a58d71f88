"""The result of `select_distribution`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from bicpick.core.comparison import Comparison
from bicpick.core.display import Column, Table, significant
from bicpick.core.fit import Fit
from bicpick.core.notes import counted, listed
from bicpick.distributions.catalogue import chosen_families
from bicpick.distributions.fitting import Work
from bicpick.distributions.goodness import goodness_of_fit
from bicpick.distributions.inputs import RecordedValues
from bicpick.distributions.sample import UnivariateSample
from bicpick.distributions.stability import DistributionResampler


class DistributionComparison(Comparison):
    """Families of distributions, best first.

    Each fit's `model` is a frozen SciPy distribution, and its `details["parameters"]` names the estimates.
    `goodness` says whether even the winner fits poorly.
    """

    task = "distribution"

    def __init__(
        self,
        fits: Iterable[Fit],
        data: RecordedValues,
        sample: UnivariateSample,
        free_location: bool,
        work: Work,
        **ranking: Any,
    ) -> None:
        super().__init__(fits, **ranking)
        self._column, self._n_censored, self._free_location = data.name, data.n_censored(), free_location
        self._sample = UnivariateSample(replace(sample.rows), sample.step)  # A copy drops what was worked out.
        self.goodness = goodness_of_fit(self.best.model, self.best.n_params, sample)
        self._work = work

    @property
    def _has_choice_to_check(self) -> bool:
        return sum(row.ok for row in self.rows) > 1

    def _resampler(self, seed: int, workers: Any) -> DistributionResampler:
        fits = [row.fit for row in self.rows if row.ok]
        families = chosen_families([*self._work], (), self._free_location) if self._work else []
        work = [(family, self._work[family.name]) for family in families]
        return DistributionResampler(fits, work, self._sample, self.ranked_by, self.goodness.poor, seed)

    @property
    def column(self) -> str:
        """The name of the values."""
        return self._column

    def answer(self) -> str:
        return f"Best distribution by {self.ranked_by.label}: {self.best.name} ({self._in_words(self.best)})."

    def headline(self) -> str:
        return super().headline() + " It fits poorly." * (self.goodness.poor and self._stability is None)

    def finding(self) -> str:
        if self._stability is not None and len(self._stability.plausible()) > 1:
            return f"The best by {self.ranked_by.label} is {self.best.name}, with {self._in_words(self.best)}."
        return f"Its estimates are {self._in_words(self.best)}."

    def data_used(self) -> str:
        censored = listed(f"{count:,} {side}-censored" for side, count in self._n_censored.items() if count)
        n_ranked = sum(row.ok for row in self.rows)
        return (
            f"{counted(n_ranked, 'family', 'families')} on {counted(self.n_obs, 'observation')} of "
            f"'{self._column}'{f' ({censored})' if censored else ''}."
        )

    def method(self) -> str:
        ranked, step = [row.fit.name for row in self.rows if row.ok], self._sample.step
        sentences = [
            f"{counted(len(ranked), 'family', 'families')} of distributions ({listed(sorted(ranked), most=200)}) "
            f"{'was' if len(ranked) == 1 else 'were'} fitted to {counted(self.n_obs, 'observation')} by maximum "
            f"likelihood and ranked by {self.ranked_by.label}, counting every estimated parameter."
        ]
        if step is not None:
            sentences.append(
                f"Each value was scored by its probability; for a continuous family, that of the interval of width "
                f"{step:g} which rounds to it."
            )
        if any(self._n_censored.values()):
            sentences.append("Censored observations contributed the probability of the range they lie in.")
        location = "estimated, at a local maximum" if self._free_location else "fixed at zero"
        sentences.append(f"The location of positive families was {location}.")
        if self.goodness.p_value is not None:
            p_value = "< 0.001" if self.goodness.p_value < 0.001 else f"= {self.goodness.p_value:.3f}"
            sentences.append(
                "The best family was checked by likelihood-ratio tests against freely reweighted bins of its own "
                f"quantiles (approximate Bonferroni p {p_value}; loss {self.goodness.loss:.2g} nats per observation)."
            )
        return " ".join(sentences)

    def tables(self, most: int = 10) -> list[Table]:
        ranking, *rest = super().tables(most)
        shown = [row.fit for row in self.rows if row.ok][:most]
        meaning = f"Estimates: by maximum likelihood, for '{self._column}'."
        estimates = Column("estimates", [self._in_words(fit) for fit in shown], numeric=False, meaning=meaning)
        return [replace(ranking, columns=[*ranking.columns, estimates]), *rest]

    def _in_words(self, fit: Fit) -> str:
        if fit.details["collapsed_to"]:
            return f"collapses to {fit.details['collapsed_to']}"
        # Far from zero, four digits would not say where the values lie.
        median, spread = self._sample.rows.middle
        digits = max(4, 3 + int(math.log10(max(abs(median) / spread, 1))))
        return ", ".join(f"{name} {significant(value, digits)}" for name, value in fit.details["parameters"].items())

    def _parameters(self) -> Mapping[str, Any]:
        return self.best.details["parameters"]

    def _task_entries(self) -> Mapping[str, Any]:
        model, goodness = self.best.model, self.goodness
        return {
            "column": self._column,
            "step": self._sample.step,
            "n_censored": self._n_censored,
            "goodness_of_fit": {"poor": goodness.poor, "p_value": goodness.p_value, "loss": goodness.loss},
            "scipy": {"name": model.dist.name, "args": model.args, "kwds": model.kwds},
        }
