"""`select_distribution`."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bicpick.core.checks import one_of, whole_number
from bicpick.core.criteria import Criterion, criterion_named
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted
from bicpick.core.observations import Observations
from bicpick.distributions.catalogue import chosen_families
from bicpick.distributions.continuous import CONTINUOUS
from bicpick.distributions.counts import COUNTS
from bicpick.distributions.fitting import Work, audited, excluded_fit, fit_families
from bicpick.distributions.inputs import RecordedValues, checked_step, recorded
from bicpick.distributions.pointwise import on_demand
from bicpick.distributions.result import DistributionComparison
from bicpick.distributions.sample import Tally, UnivariateSample
from bicpick.numerics.special import Floats
from bicpick.runtime.workers import BLOCK_ROWS, Workers

KINDS = {kind: kind for kind in ("auto", "continuous", "counts")}

_LARGEST_COUNT = 1e15  # Beyond this nearly every float is whole.


def select_distribution(
    values: Any,
    kind: str = "auto",
    *,
    families: Any = None,
    weights: Any = None,
    censored: Any = None,
    upper: Any = None,
    step: float | None = None,
    free_location: bool = False,
    criterion: str | Criterion = "bic",
    seed: int = 0,
    jobs: int | None = None,
) -> DistributionComparison:
    """Fit families of distributions to one column by maximum likelihood, and rank them.

    Parameters
    ----------
    values : An array, a column, a table with one numeric column, or SciPy's `CensoredData`.
    kind : "continuous" scores densities and "counts" tries the families of counts. With "auto", whole
        numbers let both compete, the continuous ones integrated over each rounding interval.
    families : Names of built-in or SciPy families, or SciPy distributions. "default" is the usual set.
    weights : How often each value occurred, as whole numbers.
    censored : Per value, "left" (at most this), "right" (at least this) or "none". True and 1 mean "right".
    upper : Upper bounds, for which `values` are the lower ones. Missing or infinite is an open end.
    step : What the values were rounded to. Their rounding intervals are then scored, not densities.
    free_location : Estimate where positive families start, instead of fixing that at zero.
    criterion : "bic", "aic", "aicc" or "hqic".
    seed : For the result's `stability`. Nothing in the search is random.
    jobs : The number of threads; by default, one for each core.

    Returns
    -------
    A `DistributionComparison`, best first. Each fit's `model` is a frozen SciPy distribution.

    Examples
    --------
    >>> import numpy as np
    >>> result = select_distribution(np.random.default_rng(0).gamma(2.5, 10.0, size=2000))
    >>> result.best.name, round(result.best.model.mean())
    ('gamma', 25)
    """
    kind, ranked_by, seed = one_of("kind", kind, KINDS), criterion_named(criterion), whole_number(seed, "seed")
    data = recorded(values, weights, censored, upper)
    rows = Tally.tallied(data.lower, data.upper, data.counts)
    scoring = _scoring(data, rows, kind, checked_step(step))
    defaults = (*(() if kind == "counts" else CONTINUOUS), *(() if scoring.why_not_counts else COUNTS))
    chosen = chosen_families(families, defaults, bool(free_location))
    usable = [family for family in chosen if not (family.discrete and scoring.why_not_counts)]
    notes = [*data.notes, *scoring.notes]
    work: Work = {}

    with Workers(jobs) as workers, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", module=r"scipy\.")  # The optimiser tries absurd parameters.
        sample = UnivariateSample(rows, stop=workers.stop)
        sample = sample if scoring.step is None else sample.rounded(scoring.step)
        # On few rows the time goes to Python, which threads cannot share.
        fits = fit_families(usable, sample, workers.map if len(rows) > BLOCK_ROWS else map, work)
        if scoring.step is None:
            fits, doubts = audited(fits, usable, sample, ranked_by)
            notes += doubts
    status = f"not applicable: {scoring.why_not_counts}"
    fits += [excluded_fit(family, status, data.n_obs) for family in chosen if family not in usable]

    observations = _observations(data, scoring.step)
    fits = [replace(fit, observations=observations) for fit in fits]
    margin = (scoring.step or 0) / 2
    fits = [
        replace(f, row_log_likelihoods=on_demand(f.model, data.lower, data.upper, margin)) if f.ok else f for f in fits
    ]
    if failed := [fit.name for fit in fits if fit.status.startswith("failed")]:
        message = f"No maximum was found for {quoted(failed)}, so the ranking is without it. Check the winner's plot."
        notes.append(Note("fit_failed", message, doubt=True))
    result = DistributionComparison(
        fits, data, sample, bool(free_location), work, criterion=ranked_by, notes=notes, seed=seed
    )
    return result.with_notes(after=_notes_on_winner(result)).warned()


@dataclass(frozen=True)
class _Scoring:
    """The width of the rounding intervals to score, or None for densities."""

    step: float | None
    why_not_counts: str = ""
    notes: tuple[Note, ...] = ()


def _scoring(data: RecordedValues, rows: Tally, kind: str, step: float | None) -> _Scoring:
    bounds = np.concatenate([rows.exact, rows.lower, rows.upper])
    bounds = bounds[np.isfinite(bounds)]
    is_whole = (bounds == np.round(bounds)) & (np.abs(bounds) < _LARGEST_COUNT)
    if kind == "counts":
        if (wrong := bounds[~is_whole | (bounds < 0)]).size:
            raise BicpickError(
                f"Counts are whole numbers from 0 to 1e15, but '{data.name}' has {float(wrong[0])}. "
                "Use the kind 'auto' or 'continuous'."
            )
        if step not in (None, 1):
            raise BicpickError(f"Counts have a step of 1, not {step:g}; leave step out, or use the kind 'continuous'.")
        return _Scoring(1.0, notes=_inclusive_note(data))
    if step is not None:
        _check_step(rows, step)
    if kind == "continuous" or not is_whole.all():
        why = "kind is 'continuous'" if kind == "continuous" else "the values are not whole numbers"
        return _Scoring(step, why, _inclusive_note(data) if step else ())
    if step not in (None, 1):
        return _Scoring(step, f"the values are rounded to steps of {step:g}", _inclusive_note(data))
    if step is None and (why := _why_not_counts(rows, bounds)):
        return _Scoring(None, why, (Note("not_counts", f"Scored as measurements, not counts: {why}."),))
    message = (
        "The values are whole numbers, so every family is scored by the probability of each: a continuous "
        "one by the interval that rounds to it. For densities, use the kind 'continuous'."
    )
    return _Scoring(1.0, notes=(Note("whole_numbers", message), *_inclusive_note(data)))


def _why_not_counts(rows: Tally, bounds: Floats) -> str:
    """What shows that whole numbers are not counts, if anything does."""
    if not rows.exact.size and np.isin(rows.lower, rows.upper).any():
        return "the values are ranges that share their ends"
    divisor = np.gcd.reduce(bounds.astype(np.int64))
    n_chances = rows.counts.sum() + rows.exact_counts[rows.exact != 0].sum()
    is_coincidence = divisor <= 1 or n_chances * np.log10(divisor) <= 6
    return "" if is_coincidence else f"every value is a multiple of {divisor:,}"


def _check_step(rows: Tally, step: float) -> None:
    gaps = np.diff(rows.exact)
    if gaps.size and gaps.min() < 0.99 * step:
        first, second = rows.exact[gaps.argmin() :][:2]
        raise BicpickError(
            f"The values {float(first)} and {float(second)} are less than one step of {step:g} apart; "
            "give the step that they were rounded to."
        )
    if step < 4 * np.spacing(max(abs(rows.least), abs(rows.greatest))):
        raise BicpickError(f"A step of {step:g} is finer than these values can be stored; leave it out.")


def _inclusive_note(data: RecordedValues) -> tuple[Note, ...]:
    message = (
        "Censoring bounds are taken as rounded values and included: right-censored at 5 means 5 or more, "
        "and 2 to 4 means 2, 3 or 4. For sharp bounds, use the kind 'continuous' without a step."
    )
    return (Note("bounds_included", message),) if any(data.n_censored().values()) else ()


def _observations(data: RecordedValues, step: float | None) -> Observations:
    measure = "density" if step is None else "mass" if step == 1 else f"mass in steps of {step:g}"
    frequencies = None if (data.counts == 1).all() else data.counts
    if any(data.n_censored().values()):
        return Observations(np.column_stack([data.lower, data.upper]), f"censored {measure}", frequencies)
    return Observations(data.lower, measure, frequencies, name=data.name)


def _notes_on_winner(result: DistributionComparison) -> Iterator[Note]:
    yield from result.best.notes
    if result.goodness.poor:
        yield Note(
            "poor_fit",
            f"Even the winner, '{result.best.name}', fits poorly: it is only the best of those tried. Look at the "
            "plot; for several humps try a mixture (select_mixture, bicpick mixture), or else other families.",
            doubt=True,
        )
