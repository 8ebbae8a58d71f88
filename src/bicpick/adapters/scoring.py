"""`score` and `compare`."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from bicpick.adapters.common_scale import on_one_scale
from bicpick.adapters.differences import standard_errors
from bicpick.adapters.fits import LIBRARY_DIFFERS, OVERDISPERSION, with_more_params
from bicpick.adapters.registry import adapt
from bicpick.adapters.training import Training
from bicpick.core.comparison import Comparison
from bicpick.core.criteria import Criterion, criterion_named
from bicpick.core.display import Column, fixed
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted, listed, quoted, warn_of_doubts
from bicpick.core.ranking import Prior, Row


def _minus_twice_log_evidence(fit: Fit) -> float:
    return math.nan if fit.log_evidence is None else -2 * fit.log_evidence


LAPLACE = Criterion("laplace", "Laplace score", _minus_twice_log_evidence, "probability")


def score(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    weights: Any = None,
    frequencies: Any = None,
    lengths: Any = None,
    extra_params: float = 0,
) -> Fit:
    """A fitted model of statsmodels, scikit-learn, SciPy, lifelines, hmmlearn, StepMix or bicpick as a `Fit`.

    The library's own BIC is never used. The likelihood keeps every constant, every estimated
    parameter is counted, and printing the fit shows the working. A model that is short of its
    maximum is scored at it, or flagged.

    Parameters
    ----------
    model : The fitted model.
    X, y : The training data, for models that do not keep them.
    weights : A scikit-learn `sample_weight` that holds inverse variances.
    frequencies : A `sample_weight` that counts repeated rows.
    lengths : Those of the sequences in X, for a hidden Markov model that was fitted to several.
    extra_params : Parameters that the model cannot know were estimated, such as a tuned Tweedie power.
        A negative number takes off fixed ones.

    Returns
    -------
    A `Fit`, with notes on any convention or doubt.

    Examples
    --------
    >>> from scipy import stats
    >>> values = [4.1, 5.3, 4.8, 6.0, 5.6, 4.4, 5.2]
    >>> score(stats.norm(*stats.norm.fit(values)), values).parameter_counts
    {'loc': 1, 'scale': 1}
    """
    fit = adapt(model, Training(X, y, weights, frequencies, lengths))
    if not isinstance(extra_params, Real) or not -fit.n_params <= float(extra_params) < math.inf:
        raise BicpickError(f"extra_params must be a number of at least {-fit.n_params:g}, not {extra_params!r}.")
    if extra_params:
        fit = with_more_params(fit, "declared by the user", extra_params)
    warn_of_doubts(fit.notes)
    return fit


def compare(
    models: Mapping[Any, Any] | Iterable[Any],
    X: Any = None,
    y: Any = None,
    prior: Prior = None,
    *,
    criterion: str = "bic",
    lengths: Any = None,
) -> Comparison:
    """Rank fitted models of any library that `score` knows, mixed freely.

    A transformed response gets its Jacobian; a comparison that would mean nothing is refused.

    Parameters
    ----------
    models : Models or `Fit`s, by name or in a list. They must describe the same observations, in any order.
    X, y : The training data, for models that do not keep them.
    prior : Weights of the models, by name or in order. By default they are equal.
    criterion : "bic", "aic", "aicc", "hqic", or "laplace" for the fits of `laplace_evidence`.
    lengths : Those of the sequences in X, for hidden Markov models that were fitted to several.

    Returns
    -------
    A `Comparison`, best first. Where rows are independent, its `standard_errors` are those of the differences.

    Examples
    --------
    >>> compare({"line": Fit(-100.0, 3, 50), "curve": Fit(-99.5, 4, 50)}).best.name
    'line'
    """
    ranked_by = criterion_named(criterion, LAPLACE)
    fits, notes = on_one_scale(_named_fits(models, Training(X, y, lengths=lengths)))
    if ranked_by is LAPLACE and (lacking := [fit.name for fit in fits if fit.ok and fit.log_evidence is None]):
        raise BicpickError(
            f"criterion='laplace' needs a prior for each model's parameters, and there is none for {quoted(lacking)}. "
            "Make each fit with bicpick.laplace_evidence, or rank by 'bic'."
        )
    return ModelComparison(fits, criterion=ranked_by, prior=prior, notes=[*_gathered_notes(fits), *notes]).warned()


def _named_fits(models: Any, training: Training) -> list[Fit]:
    if hasattr(models, "items"):
        fits = [_scored_as(str(name), model, training) for name, model in models.items()]
    elif isinstance(models, Iterable) and not isinstance(models, str) and not hasattr(models, "fit"):
        fits = [adapt(model, training) for model in models]
        uses = Counter(fit.name for fit in fits)
        fits = [
            fit if fit.name and uses[fit.name] == 1 else replace(fit, name=f"{fit.name or 'model'} {position}")
            for position, fit in enumerate(fits, 1)
        ]
    else:
        raise BicpickError('compare takes the models by name, as in compare({"line": first, "curve": second}).')
    # Two searches may use one name for different models, and only equal fits are one model.
    values = {fit.same_as or fit.name: fit for fit in fits if fit.ok}
    return [fit if _is_twin(fit, values.get(fit.same_as or "")) else replace(fit, same_as=None) for fit in fits]


def _is_twin(fit: Fit, other: Fit | None) -> bool:
    return other is not None and fit.ok and math.isclose(fit.bic, other.bic, rel_tol=1e-9)


def _scored_as(name: str, model: Any, training: Training) -> Fit:
    try:
        return replace(adapt(model, training), name=name)
    except BicpickError as error:
        raise BicpickError(f"Model '{name}': {error}") from error


def _gathered_notes(fits: Sequence[Fit]) -> list[Note]:
    """Each note once, with the models that it is about. Why a library's number differs stays on the fit."""
    names: dict[Note, list[str]] = {}
    for fit in fits:
        for note in fit.notes:
            if note.code not in (LIBRARY_DIFFERS, OVERDISPERSION):
                names.setdefault(note, []).append(fit.name)
    return [replace(note, message=f"{quoted(about)}: {note.message}") for note, about in names.items()]


class ModelComparison(Comparison):
    """The ranking of models that were fitted elsewhere.

    `standard_errors` has that of each model's `delta` by name, where it is known.
    """

    def __init__(self, fits: Iterable[Fit], **ranking: Any) -> None:
        super().__init__(fits, **ranking)
        self.standard_errors = standard_errors(self.best, [row.fit for row in self.rows if row.ok])

    def _ranking_notes(self) -> Iterator[Note]:
        # Around a loser, extra variance may be no more than the terms that it lacks.
        for note in self.best.notes:
            if note.code == OVERDISPERSION:
                yield Note(note.code, f"'{self.best.name}': {note.message}", doubt=True)
        yield from super()._ranking_notes()

    def _lead(self, rival: str, delta: float) -> str:
        error = self.standard_errors.get(rival)
        return super()._lead(rival, delta) + ("" if error is None else f", standard error {fixed(error)}")

    def certainty(self) -> str:
        rivals = self._rivals(self.rows[0])
        close = [row.fit.name for row in rivals if row.delta < 2 * self.standard_errors.get(row.fit.name, 0)]
        caveat = (
            f" The lead over {listed(close, most=4)} is less than two standard errors, so another sample could well "
            "reverse it."
        )
        return super().certainty() + (caveat if close else "")

    def _score_columns(self, rows: Sequence[Row], shares: Sequence[float | None] | None = None) -> list[Column]:
        columns = super()._score_columns(rows, shares)
        if self.standard_errors:
            cells = [fixed(self.standard_errors.get(row.fit.name)) for row in rows]
            errors = Column("std. error", cells, meaning="Std. error: standard error of delta.")
            columns.insert([column.heading for column in columns].index("delta") + 1, errors)
        return columns

    def _records(self) -> list[dict[str, Any]]:
        return [
            row | {"delta_std_error": self.standard_errors.get(row["name"], math.nan)} for row in super()._records()
        ]

    def method(self) -> str:
        if self.ranked_by.name == LAPLACE.name:
            how = "Laplace's approximation to the evidence, taken at the maximum-likelihood estimate"
        else:
            how = f"{self.ranked_by.label}, keeping the likelihoods' constants and counting every estimated parameter"
        steps = {
            "jacobian": " Likelihoods of a transformed response include the Jacobian of the transform.",
            "rescored_as_mixture": " k-means partitions were scored by the mixture likelihood of their parameters.",
            "penalised": " Penalised fits were scored at their penalised estimates.",
        }
        codes = {note.code for note in self.notes}
        done = "".join(sentence for code, sentence in steps.items() if code in codes)
        if self.standard_errors:
            done += (
                " The standard errors of the differences from the best model come from the variance of the rows' "
                "log-likelihood ratios, and assume independent rows (Vuong 1989)."
            )
        return f"We ranked {counted(len(self), 'model')} of {counted(self.n_obs, 'observation')} by {how}.{done}"
