"""The answer to "which predictors?"."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, ClassVar

import pandas as pd
from numpy.typing import ArrayLike

from bicpick.core.checks import whole_number
from bicpick.core.comparison import NEAR_TIE, Comparison
from bicpick.core.display import Column, Table, findings_first
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted, listed, quoted, warn_of_doubts
from bicpick.core.writing import FilePath
from bicpick.regression.design import survey
from bicpick.regression.design.evaluation import level_label
from bicpick.regression.design.matrix import DesignSpec
from bicpick.regression.design.references import references_of
from bicpick.regression.model_space import Floats
from bicpick.regression.results import inference
from bicpick.regression.results.changes import as_changes, changes_in_words, with_room_for_models
from bicpick.regression.results.intervals import averaged_intervals, wald_intervals
from bicpick.regression.results.methods import method_in_words
from bicpick.regression.results.model import predict
from bicpick.regression.results.prediction_intervals import prediction_intervals
from bicpick.regression.results.record import AveragedResult, SearchRecord
from bicpick.regression.results.terms_table import LEVEL, averages_table, winner_table
from bicpick.regression.results.wording import (
    finding_in_words,
)
from bicpick.regression.search.averages import Ensemble, Sampling
from bicpick.regression.search.strategy import ENUMERATION
from bicpick.regression.stability import RegressionResampler, RepeatableSearch

_MOST_SHOWN = 30
_NARROWING = ("overdispersion", "separation", "exact_fit", "frequencies_like_weights")  # They spoil an interval.


class RegressionComparison(Comparison):
    """The best subsets, best first, and what all the models say together.

    Attributes
    ----------
    search : str
        "enumeration", "branch and bound", "local search" or, for a generalised linear model on Dask, "screening".
    proven_best, exhaustive : bool
        Whether no allowed model can beat `best`, and whether the probabilities cover every model exactly.
    n_models : int
        How many models were weighed.

    Examples
    --------
    >>> import bicpick
    >>> result = bicpick.select_regression("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.0, 8.1, 9.9]})
    >>> result.search, result.n_models, result.median_model.name, list(result.best_by_size)
    ('enumeration', 2, 'x', [0, 1])
    >>> result.coefficients["estimate"].round(2).to_dict()
    {'Intercept': 0.06, 'x': 1.98}
    """

    task: ClassVar[str] = "regression"

    def __init__(
        self,
        fits: list[Fit],
        record: SearchRecord,
        averaged: AveragedResult | None,
        repeatable: RepeatableSearch | None,
        **ranking: Any,
    ) -> None:
        super().__init__(fits, **ranking)
        self._record, self._averaged, self._repeatable = record, averaged, repeatable
        self.search, self.proven_best, self.n_models = record.method, record.proven_best, record.n_models
        self.exhaustive = averaged is not None and record.method == ENUMERATION

    @property
    def inclusion(self) -> dict[str, float] | None:
        """The posterior probability of each term; None without averaging."""
        return None if self._averaged is None else dict(self._averaged.inclusion)

    @property
    def prior_inclusion(self) -> dict[str, float] | None:
        """The same before the data, given the size limit, heredity and any extended-BIC penalty."""
        return None if self._averaged is None else dict(self._averaged.prior_inclusion)

    @property
    def sampling(self) -> Sampling | None:
        """The convergence check, where probabilities were estimated by MCMC."""
        return None if self._averaged is None else self._averaged.sampling

    @property
    def best_by_size(self) -> dict[int, float]:
        """The best score for each number of terms: of all models after enumeration, or else of those met."""
        return dict(self._record.best_by_size)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The winner's `term`, `estimate`, `std_error`, `statistic` and `p_value`, by column of the design."""
        return self.best.model.coefficients

    @property
    def fit_measures(self) -> dict[str, float]:
        """The winner's R-squared and residual standard error, or the analogues of R-squared that its family has."""
        return dict(self._record.fit_measures)

    def intervals(self, level: float = LEVEL, *, average: bool = False) -> pd.DataFrame:
        """Intervals for the coefficients, and for their odds, rate or hazard ratios.

        Parameters
        ----------
        level : float
            The probability that an interval is meant to hold.
        average : bool
            Those of the averaged coefficients, which include the uncertainty about the model. The winner's are Wald
            intervals that ignore the selection.

        Returns
        -------
        DataFrame
            `estimate`, `lower` and `upper`. Their exponentials are `ratio`, `ratio_lower` and `ratio_upper`, in the
            families where that has a meaning. Averages count an absent term as 0, and have each column a second
            time, ending in `_if_included`.

        Examples
        --------
        >>> import bicpick
        >>> result = bicpick.select_regression("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.0, 8.1, 9.9]})
        >>> result.intervals().loc["x", ["lower", "upper"]].astype(float).round(2).tolist()
        [1.87, 2.09]
        """
        if average:
            return averaged_intervals(self.spec, self.averaged_coefficients, self.best.model.residual_df, level)
        return wald_intervals(self.spec, self.coefficients, self.best.model.residual_df, level)

    def prediction_intervals(
        self,
        data: Any,
        level: float = LEVEL,
        *,
        average: bool = True,
        offset: ArrayLike | None = None,
        weights: str | ArrayLike | None = None,
        trials: str | ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Intervals for the responses of new rows, with the uncertainty about the coefficients and about the model.

        With a random intercept, each row is taken to be of a new group. Classes and survival times have no interval.

        Parameters
        ----------
        data : table
            In memory. It needs the columns that the models use, and no others.
        level : float
            The probability that an interval is meant to hold. One for a count holds at least that much.
        average : bool
            False takes the winner for the true model.
        offset : array, optional
            As in `predict`.
        weights, trials : str or array, optional
            Those of the new rows: inverse variances if the search had them, and the trials of a binomial response.

        Returns
        -------
        DataFrame
            `prediction`, `lower` and `upper` on the scale of the formula's response, NaN where `predict` gives NaN.

        Examples
        --------
        >>> import bicpick
        >>> result = bicpick.select_regression("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.0, 8.1, 9.9]})
        >>> result.prediction_intervals({"x": [3]}).round(1).to_numpy().tolist()
        [[6.0, 5.6, 6.4]]
        """
        search = self._with_rows("prediction_intervals")
        sides = {"offset": offset, "weights": weights, "trials": trials}
        share = sum(filter(None, self.posterior.values())) if average else None
        table = prediction_intervals(search, self.ensemble(average=average), share, self.seed or 0, data, level, sides)
        warn_of_doubts(note for note in self.notes if note.code in _NARROWING)
        return table

    def covariance(self) -> pd.DataFrame:
        """Of the winner's estimates, ignoring the selection. NaN for one that is aliased or infinite."""
        return inference.covariance(self._with_rows("covariance"), self.coefficients)

    def score_contributions(self) -> pd.DataFrame:
        """The gradient of the winner's ln L in its coefficients, for each row used, or each group of a mixed model."""
        return inference.scores(self._with_rows("score_contributions"), self.coefficients)

    @property
    def reference_levels(self) -> dict[str, str]:
        """For each factor that has one, the level that its coefficients are relative to."""
        return references_of(self.spec.encoding, self.spec.encoding.labels)

    @property
    def averaged_coefficients(self) -> pd.DataFrame:
        """Two kinds of average, with standard deviations that include the uncertainty about the model.

        `mean_all` and `sd_all` are over all models, an absent term counting as 0. `mean_if_included`
        and `sd_if_included` are over the models that have the term.
        """
        return self._require_average().coefficients.copy()

    @property
    def median_model(self) -> Fit:
        """The model of the terms whose posterior probability is above one half."""
        return self._require_average().median_model

    def predict(self, data: Any, *, average: bool = False, offset: ArrayLike | None = None) -> Floats:
        """The mean response for new rows, a probability in the binomial family.

        An ordinal or multinomial model gives a column of probabilities for each of `best.model.classes`. A Cox model
        gives the hazard relative to a row of the same stratum with average predictors. A random intercept is added
        for a known group, and is 0 for any other.

        Parameters
        ----------
        data : table
            It needs the columns that the model uses, and no others.
        average : bool
            Use the posterior average of every model's mean instead of the winner's.
        offset : array, optional
            One number per row. Give it only if the search had its offset as values rather than as a column.

        Returns
        -------
        array
            One number per row, NaN where a value is missing and, with one warning, for an unseen category.
            A Dask table gives a lazy Dask array.

        Examples
        --------
        >>> import bicpick
        >>> result = bicpick.select_regression("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.0, 8.1, 9.9]})
        >>> result.predict({"x": [3, 10]}, average=True).round(1).tolist()
        [6.0, 19.9]
        """
        return predict(self.spec, *self.ensemble(average=average), data, offset)

    def save(self, path: FilePath, *, winner_only: bool = False) -> None:
        """Write the best model, and any average over models, as JSON for `bicpick.load` and `bicpick predict`.

        `winner_only` leaves the average out. A transform that is not on the fixed list is refused.
        """
        self._save(path, winner_only=winner_only)

    @property
    def spec(self) -> DesignSpec:
        return self._record.spec

    def ensemble(self, *, average: bool) -> tuple[tuple[int, ...], Ensemble]:
        """What `predict` uses: the numbers of some terms, and weighted models with coefficients for them."""
        if not average:
            return self.best.model.ensemble()
        averaged = self._require_average()
        return averaged.terms, averaged.ensemble

    def _require_average(self) -> AveragedResult:
        if self._averaged is None:
            raise BicpickError("This search looked for the winner alone; repeat it with averaging (average=True).")
        return self._averaged

    @property
    def _has_choice_to_check(self) -> bool:
        return self._record.n_terms > 0 and self._repeatable is not None

    def _resampler(self, seed: int, workers: Any) -> RegressionResampler:
        return RegressionResampler(self._with_rows("stability"), seed, workers)

    def _with_rows(self, method: str) -> RepeatableSearch:
        if self._repeatable is None:
            raise BicpickError(f"A pickle does not hold the rows of a Dask table; run {method}() before pickling.")
        return self._repeatable

    # Wording

    def _ranking_notes(self) -> Iterator[Note]:
        """Models' names are long, so near ties are told as changes to the best."""
        for note in super()._ranking_notes():
            if note.code == "near_tie":
                tied = [self._as_changes(row.fit) for row in self._rivals(self.rows[0]) if row.delta < NEAR_TIE]
                message = (
                    f"Near tie: {quoted(tied, most=3)} {'is' if len(tied) == 1 else 'are'} within {NEAR_TIE:g} "
                    f"{self.ranked_by.label} of the best model. The data do not settle the choice; report the "
                    "inclusion of terms rather than one model."
                )
                note = replace(note, message=message)
            yield note

    def answer(self) -> str:
        found = "Best model" if self.proven_best else "Best model found"
        return f"{found} by {self.ranked_by.label}: {self._formula}."

    @property
    def _formula(self) -> str:
        return f"{self.spec.response} ~ " + " + ".join(filter(None, [self.best.name, self.spec.grouping.label]))

    def finding(self) -> str:
        return finding_in_words(self.spec, self.best.model.terms, self.coefficients)

    def certainty(self) -> str:
        of_all = f"of {counted(self.n_models, 'model')}, all evaluated"
        how = of_all if self.search == ENUMERATION else "by branch and bound"
        proof = f"Proven best {how}." if self.proven_best else "Not proven best."
        if self._stability is not None:  # Beside a verdict, a proof must not read as one about the population.
            proof = self._proof_in_words()
        if self._averaged is None:
            return f"{proof} No probabilities were asked for."
        if self.sampling is not None:
            proof += f" Probabilities are MCMC estimates{'' if self.sampling.converged else ' that did not converge'}."
        rival = next(self._rivals(self.rows[0]), None)
        if rival is None:
            return f"{proof} {super().certainty()}"
        return f"{proof} {self._certainty_against(self._in_words(rival.fit), rival.delta, self.rows[0].posterior)}"

    def _proof_in_words(self) -> str:
        label = self.ranked_by.label
        if not self.proven_best:
            return f"That model has the lowest {label} found, but is not proven best."
        if self.search == ENUMERATION:
            return f"That model has the lowest {label} of {counted(self.n_models, 'model')}, all evaluated."
        return f"That model has the lowest {label} of all models, by branch and bound."

    def _in_words(self, fit: Fit) -> str:
        subject = "which" if self._grades_evidence else "the model that"
        return f"{subject} {changes_in_words(fit.details['terms'], self.best.details['terms'])}"

    def _as_changes(self, fit: Fit) -> str:
        return as_changes(fit.details["terms"], self.best.details["terms"])

    def _sample_size(self) -> str:
        return counted(self.n_obs, "effective " * self.spec.is_survey + self.spec.family.unit)

    def data_used(self) -> str:
        record = self._record
        title = record.spec.family.title
        forced = f"; every model has {listed(record.forced)}" if record.forced else ""
        return (
            f"{title[0].upper()}{title[1:]} on {self._sample_size()} "
            f"with {counted(record.n_terms, 'candidate term')}{forced}."
        )

    def method(self) -> str:
        return method_in_words(self._record, self._averaged, self.ranked_by, self._sample_size(), self._given_notes)

    def tables(self, most: int = 10) -> list[Table]:
        return self._tables(most, is_brief=True)

    def report_tables(self, most: int) -> list[Table]:
        return self._tables(most, is_brief=False)

    def _exported_tables(self, most: int) -> list[Table]:
        most = whole_number(most, "most", least=1)
        return findings_first([*self.report_tables(most), *self.stability_tables(most)])

    def _tables(self, most: int, *, is_brief: bool) -> list[Table]:
        shown = [row for row in self.rows if row.ok][:most]
        meaning = f"Best is {self._formula}; the others add (+) or drop (-) terms."
        names = Column("model", [self._as_changes(row.fit) for row in shown], numeric=False, meaning=meaning)
        sizes = Column("terms", [str(row.fit.details["n_terms"]) for row in shown])
        n_hidden = 0 if self._averaged is None else self.n_models - len(shown)
        footer = f"... and {counted(n_hidden, 'more model')}." if n_hidden > 0 else ""
        ranking = with_room_for_models(self._ranking([names, sizes, *self._score_columns(shown)], footer))
        tables = [winner_table(self._record, self.best, self._given_notes, is_brief=is_brief)]
        if self._averaged is not None:
            n_shown = max(most, _MOST_SHOWN)
            tables.append(averages_table(self._record, self._averaged, self.best, n_shown, is_brief=is_brief))
        return [ranking, *self._excluded_tables(), *tables]

    # Exports

    def _parameters(self) -> Mapping[str, Any]:
        table, dispersion = self.coefficients, self.best.model.dispersion
        entries = {"coefficients": "estimate", "std_errors": "std_error", "p_values": "p_value"}
        variances = {"dispersion": dispersion, "group_variance": self.best.model.group_variance}
        return {key: table[name].to_dict() for key, name in entries.items()} | variances

    def _task_entries(self) -> Mapping[str, Any]:
        averaged, spec, chains = self._averaged, self._record.spec, self.sampling
        return {
            "family": spec.family.name,
            "response": spec.response,
            "classes": list(map(level_label, spec.classes)),
            "grouping": spec.grouping.label or None,
            "sampling_weights": survey.METHOD if spec.is_survey else None,
            "fit_measures": self.fit_measures,
            "ratio": spec.family.ratio,
            "intervals": self.intervals().to_dict("index"),
            "averaged_intervals": averaged and self.intervals(average=True).to_dict("index"),
            "search": self.search,
            "n_models": self.n_models,
            "proven_best": self.proven_best,
            "exhaustive": self.exhaustive,
            "forced": self._record.forced,
            "reference_levels": self.reference_levels,
            "inclusion": self.inclusion,
            "prior_inclusion": self.prior_inclusion,
            "averaged_coefficients": averaged and averaged.coefficients.to_dict("index"),
            "median_model": averaged and averaged.median_model.details["terms"],
            "best_by_size": self.best_by_size,
            "sampling": chains and {**asdict(chains), "converged": chains.converged},
        }
