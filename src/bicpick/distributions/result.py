"""The result of `select_distribution`."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Self

import pandas as pd

from bicpick.core.comparison import Comparison
from bicpick.core.display import Column, Table, probability, significant
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import counted, listed
from bicpick.distributions.catalogue import borrowed, chosen_families
from bicpick.distributions.family import ParametricFamily
from bicpick.distributions.fitting import Work
from bicpick.distributions.goodness import goodness_of_fit
from bicpick.distributions.inputs import RecordedValues
from bicpick.distributions.intervals import Bounded, Intervals, checked_share
from bicpick.distributions.sample import UnivariateSample
from bicpick.distributions.stability import DistributionResampler
from bicpick.distributions.truncation import untruncated

_LEAST_WEIGHT = 1e-3  # Beside the winner's. A family with less is left out of the average.
_MOST_LEADERS = 8


class DistributionComparison(Comparison):
    """Families of distributions, best first.

    Each fit's `model` is a frozen SciPy distribution, and its `details["parameters"]` names the estimates.
    `goodness` says whether even the winner fits poorly. `quantile` and `intervals` give intervals.
    """

    task = "distribution"
    _level = 0.95
    # What the tables show. The quantiles are by probability and then by family, where None is the average.
    _quantiles: Mapping[float, Mapping[str | None, Bounded]] = MappingProxyType({})
    _intervals: Mapping[str, Bounded] = MappingProxyType({})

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
        self._sample = UnivariateSample(replace(sample.rows), sample.step, sample.zero_margin)  # Without its caches.
        self.goodness = goodness_of_fit(self.best.model, self.best.n_params, sample)
        self._work, self._truncation = work, data.truncation

    def quantile(self, probability: float, level: float = 0.95, *, family: str | None = None) -> Bounded:
        """The value below which this share of the distribution lies, with a profile-likelihood interval.

        By default it is averaged over the families by their probabilities, so that the interval allows for the
        choice among them. A 100-year flood is the quantile 0.99 of yearly maxima, and a B10 life the quantile 0.1.

        Parameters
        ----------
        probability : Strictly between 0 and 1.
        level : The confidence of the interval.
        family : One family alone, such as `result.best.name`.

        Returns
        -------
        The named tuple `(estimate, lower, upper)`. A bound is infinite where the data set none.

        Examples
        --------
        >>> import numpy as np, bicpick
        >>> result = bicpick.select_distribution(np.random.default_rng(0).gamma(2.5, 10.0, size=2000))
        >>> estimate, lower, upper = result.quantile(0.99)
        >>> lower < 75.43 < upper
        True
        """
        share, intervals = checked_share(probability, "probability", "0.99"), self._at_level(level)
        if family is None:
            return intervals.average_quantile(share, self._weights())
        return intervals.quantile(share, self._ranked(family))

    def intervals(self, level: float = 0.95, *, family: str | None = None) -> pd.DataFrame:
        """Profile-likelihood intervals for the parameters of the winner, or of `family`.

        Returns
        -------
        A row of `estimate`, `lower` and `upper` for each parameter.

        Examples
        --------
        >>> import numpy as np, bicpick
        >>> result = bicpick.select_distribution(np.random.default_rng(0).gamma(2.5, 10.0, size=2000))
        >>> shape = result.intervals().loc["shape"]
        >>> bool(shape["lower"] < 2.5 < shape["upper"])
        True
        """
        found = self._parameter_intervals(self._at_level(level), self.best if family is None else self._ranked(family))
        return pd.DataFrame(list(found.values()), pd.Index(list(found), name="parameter"))

    def with_intervals(self, shares: Sequence[float], level: float, *, parameters: bool) -> Self:
        """A copy whose tables and JSON hold these quantiles, and the intervals of the winner's `parameters`."""
        shown = copy.copy(self)
        if shares or parameters:
            intervals, weights = self._at_level(level), self._weights()
            leaders = [fit for fit in weights if not fit.details["collapsed_to"] or fit is self.best][:_MOST_LEADERS]
            shown._level, shown._intervals = (
                level,
                self._parameter_intervals(intervals, self.best) if parameters else {},
            )
            shown._quantiles = {
                share: {None: intervals.average_quantile(share, weights)}
                | {fit.name: intervals.quantile(share, fit) for fit in leaders}
                for share in shares
            }
        return shown

    def _at_level(self, level: float) -> Intervals:
        return Intervals(self._sample, self._family, checked_share(level, "level", "0.95"))

    def _parameter_intervals(self, intervals: Intervals, fit: Fit) -> dict[str, Bounded]:
        return {name: intervals.parameter(name, fit) for name in fit.parameter_counts}

    def _ranked(self, name: str) -> Fit:
        if not (row := self.row(name)).ok:
            raise BicpickError(f"'{name}' is excluded ({row.status}); choose another family.")
        return row.fit

    def _weights(self) -> dict[Fit, float]:
        weights = {row.fit: math.exp(-row.delta / 2) for row in self.rows if row.ok}
        return {fit: weight for fit, weight in weights.items() if weight >= _LEAST_WEIGHT}

    def _family(self, fit: Fit) -> ParametricFamily:
        """Made anew, since a family cannot be pickled with the result."""
        if fit.name in self._work:
            return chosen_families(fit.name, (), self._free_location)[0]
        return borrowed(fit.name, untruncated(fit.model)[0].dist, self._free_location)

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
            f"'{self._column}'{f' ({censored})' if censored else ''}{self._window_in_words()}."
        )

    def _window_in_words(self) -> str:
        ends = zip(("below", "above"), self._truncation or (), strict=False)
        cuts = listed(f"{side} {end:g}" for side, end in ends if math.isfinite(end))
        return cuts and f", truncated {cuts}"

    def method(self) -> str:
        return " ".join(filter(None, [self.fitting_method(), self._check_method(), self.interval_method()]))

    def interval_method(self) -> str:
        """How the intervals in the tables were made."""
        averaging = (
            " Quantiles were averaged over the families by weighting their profile tail areas by the families' "
            "weights; the estimate is the median of that average."
        )
        return "Intervals are from the profile likelihood." * bool(
            self._quantiles or self._intervals
        ) + averaging * bool(self._quantiles)

    def fitting_method(self) -> str:
        """How the families were fitted and ranked."""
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
        if margin := self._sample.zero_margin:
            sentences.append(f"Each zero was scored by the probability of a value within {margin:g} of it.")
        if self._truncation:
            sentences.append(f"The likelihood was that of the distribution{self._window_in_words()[1:]}.")
        if any(self._n_censored.values()):
            sentences.append("Censored observations contributed the probability of the range they lie in.")
        location = "estimated, at a local maximum" if self._free_location else "fixed at zero"
        sentences.append(f"The location of positive families was {location}.")
        return " ".join(sentences)

    def _check_method(self) -> str:
        sentences = []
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
        return [
            replace(ranking, columns=[*ranking.columns, estimates]),
            *rest,
            *self._quantile_tables(),
            *self.parameter_tables(),
        ]

    def _quantile_tables(self) -> list[Table]:
        """The probabilities go down the rows, so that any number of them fits."""
        keys = [(share, name) for share, by_family in self._quantiles.items() for name in by_family]
        if len(keys) == 2 * len(self._quantiles):  # The average is the winner's.
            keys = keys[1::2]
        columns = [
            Column("quantile", [f"{share:.10g}" for share, _ in keys], numeric=False),
            Column("family", [name or "average" for _, name in keys], numeric=False),
        ]
        if kind := self.ranked_by.weights:
            columns.append(Column(kind, [probability(self.posterior[name]) if name else "" for _, name in keys]))
        columns += self.bounded_columns([self._quantiles[share][name] for share, name in keys])
        return [Table(f"Quantiles of '{self._column}'", columns, self.far_quantiles(), leads=True)] if keys else []

    def far_quantiles(self) -> str:
        """A sentence on the quantiles asked for that lie beyond the data, or nothing."""
        far = [f"{share:.10g}" for share in self._quantiles if min(share, 1 - share) * self.n_obs < 1]
        return f"Beyond the data, and so only as good as the families' tails: {listed(far)}." * bool(far)

    def parameter_tables(self) -> list[Table]:
        """The winner's parameters with their intervals, if those were asked for."""
        columns = [Column("parameter", list(self._intervals), numeric=False)]
        columns += self.bounded_columns(list(self._intervals.values()))
        return (
            [Table(f"Parameters of the {self.best.name} distribution", columns, leads=True)] if self._intervals else []
        )

    def bounded_columns(self, found: Sequence[Bounded]) -> list[Column]:
        def shown(value: float) -> str:
            return f"{value:g}" if math.isinf(value) else significant(value, self._digits())

        meaning = (
            "Intervals: by profile likelihood; an average weights the families' tail areas by their probabilities."
        )
        cells = ["-" if math.isnan(lower) else f"{shown(lower)} to {shown(upper)}" for _, lower, upper in found]
        return [
            Column("estimate", [shown(each.estimate) for each in found]),
            Column(f"{100 * self._level:.6g}% interval", cells, meaning=meaning),
        ]

    def _digits(self) -> int:
        """Far from zero, four digits would not say where the values lie."""
        median, spread = self._sample.rows.middle
        return max(4, 3 + int(math.log10(max(abs(median) / spread, 1))))

    def _in_words(self, fit: Fit) -> str:
        if fit.details["collapsed_to"]:
            return f"collapses to {fit.details['collapsed_to']}"
        digits = self._digits()
        return ", ".join(f"{name} {significant(value, digits)}" for name, value in fit.details["parameters"].items())

    def _parameters(self) -> Mapping[str, Any]:
        return self.best.details["parameters"]

    def _task_entries(self) -> Mapping[str, Any]:
        model, goodness = untruncated(self.best.model)[0], self.goodness
        return {
            "column": self._column,
            "step": self._sample.step,
            "n_censored": self._n_censored,
            "truncation": self._truncation,
            "quantiles": [
                {"probability": share, "family": name, "level": self._level, **found._asdict()}
                for share, by_family in self._quantiles.items()
                for name, found in by_family.items()
            ],
            "intervals": {name: {"level": self._level, **found._asdict()} for name, found in self._intervals.items()},
            "goodness_of_fit": {"poor": goodness.poor, "p_value": goodness.p_value, "loss": goodness.loss},
            "scipy": {"name": model.dist.name, "args": model.args, "kwds": model.kwds},
        }
