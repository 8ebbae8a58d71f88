"""`select_distribution`."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
import pandas as pd

from bicpick.core.checks import one_of, whole_number
from bicpick.core.comparison import LEAST_OBS_PER_PARAM
from bicpick.core.criteria import Criterion, criterion_named
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted, shortened
from bicpick.core.observations import Observations
from bicpick.distributions.amounts import ZeroInflated
from bicpick.distributions.catalogue import built_in_name, chosen_families, is_default, listed_families
from bicpick.distributions.counts import COUNTS
from bicpick.distributions.defaults import (
    contending_mixtures,
    continuous_defaults,
    has_mass_at_zero,
    without_impossible,
)
from bicpick.distributions.family import ParametricFamily
from bicpick.distributions.fitting import Work, audited, excluded_fit, fit_families
from bicpick.distributions.groups import GroupedDistributions
from bicpick.distributions.inputs import MOST_GROUPS, RecordedValues, checked_step, recorded
from bicpick.distributions.intervals import checked_quantiles, checked_share
from bicpick.distributions.mixtures import MIXTURES
from bicpick.distributions.pointwise import on_demand
from bicpick.distributions.result import DistributionComparison
from bicpick.distributions.sample import Tally, UnivariateSample, scored_bounds
from bicpick.numerics.special import Floats
from bicpick.runtime.workers import BLOCK_ROWS, Workers

KINDS = {kind: kind for kind in ("auto", "continuous", "counts")}

_LARGEST_COUNT = 1e15  # Beyond this nearly every float is whole.


@overload
def select_distribution(
    values: Any, kind: str = "auto", *, by: None = None, **options: Any
) -> DistributionComparison: ...
@overload
def select_distribution(values: Any, kind: str = "auto", *, by: Any, **options: Any) -> GroupedDistributions: ...
def select_distribution(  # type: ignore[misc]
    values: Any,
    kind: str = "auto",
    *,
    families: Any = None,
    frequencies: Any = None,
    weights: Any = None,
    censored: Any = None,
    event: Any = None,
    upper: Any = None,
    truncation: tuple[float | None, float | None] | None = None,
    by: Any = None,
    quantiles: float | Sequence[float] | None = None,
    intervals: bool = False,
    level: float = 0.95,
    step: float | None = None,
    free_location: bool = False,
    criterion: str | Criterion = "bic",
    seed: int = 0,
    jobs: int | None = None,
) -> DistributionComparison | GroupedDistributions:
    """Fit families of distributions to one column by maximum likelihood, and rank them.

    Parameters
    ----------
    values : An array, a column, a table with one numeric column, or SciPy's `CensoredData`.
    kind : "continuous" scores densities and "counts" tries the families of counts. With "auto", whole
        numbers let both compete, the continuous ones integrated over each rounding interval.
    families : Names of built-in or SciPy families, or SciPy distributions. "default" is the usual set.
    frequencies : How often each value occurred, as whole numbers.
    weights : Another name for `frequencies`.
    censored : Per value, "left" (at most this), "right" (at least this) or "none". True and 1 mean "right".
    event : Per value, 1 or true if it was observed, and 0 or false if it is right-censored.
    upper : Upper bounds, for which `values` are the lower ones. Missing or infinite is an open end.
    truncation : The least and the greatest value that could have been recorded. None is an open end.
    by : Per value, the label of its group. Each group is fitted too, and the result says whether they differ.
    quantiles : Probabilities, such as [0.5, 0.99], whose quantiles the result's tables and JSON should hold.
    intervals : Whether they should hold intervals for the winner's parameters.
    level : Of those intervals, and the quantiles'.
    step : What the values were rounded to. Their rounding intervals are then scored, not densities.
    free_location : Estimate where positive families start, instead of fixing that at zero.
    criterion : "bic", "aic", "aicc" or "hqic".
    seed : For the result's `stability`. Nothing in the search is random.
    jobs : The number of threads; by default, one for each core.

    Returns
    -------
    A `DistributionComparison`, best first. Each fit's `model` is a frozen SciPy distribution.
    With `by`, a `GroupedDistributions`, which has one for each group.

    Examples
    --------
    >>> import numpy as np
    >>> result = select_distribution(np.random.default_rng(0).gamma(2.5, 10.0, size=2000))
    >>> result.best.name, round(result.best.model.mean())
    ('gamma', 25)
    """
    kind, ranked_by, seed = one_of("kind", kind, KINDS), criterion_named(criterion), whole_number(seed, "seed")
    shares, level = checked_quantiles(quantiles), checked_share(level, "level", "0.95")
    marks = {"censored": censored, "event": event, "upper": upper}
    data = recorded(values, truncation, frequencies=frequencies, weights=weights, by=by, **marks)
    rows = Tally.tallied(data.lower, data.upper, data.counts)
    scoring = _scoring(data, rows, kind, checked_step(step))
    continuous = () if kind == "counts" else continuous_defaults(rows)
    wanted = listed_families(families)
    chosen = chosen_families(wanted, (*continuous, *(() if scoring.why_not_counts else COUNTS)), bool(free_location))
    named = [item for item in wanted if not is_default(item)]
    if scoring.step is None and has_mass_at_zero(rows) and any(isinstance(family, ZeroInflated) for family in chosen):
        scoring = _with_zeros(scoring, rows)
    search = _DistributionSearch(
        chosen,
        {built_in_name(family.name) for family in chosen_families(named, (), False)} if named else set(),
        len(named) < len(wanted) and kind != "counts",
        scoring,
        bool(free_location),
        ranked_by,
        seed,
        jobs,
    )
    parts = _groups(data)
    result = search.run(data, rows).with_intervals(shares, level, parameters=bool(intervals))
    if data.groups is None:
        return result.warned()
    groups = {}
    for label, rows_of_group in parts.items():
        try:
            part = data.subset(rows_of_group)
            found = search.run(part, Tally.tallied(part.lower, part.upper, part.counts))
        except BicpickError as error:
            raise BicpickError(f"In the group '{shortened(label)}': {error} Or leave that group out.") from None
        groups[label] = found.with_intervals(shares, level, parameters=bool(intervals))
    return GroupedDistributions(result, groups, str(data.groups.name)).warned()


def _groups(data: RecordedValues) -> dict[Any, Any]:
    """The places of each group's rows."""
    if data.groups is None:
        return {}
    if not 2 <= (n_groups := data.groups.nunique()) <= MOST_GROUPS:
        raise BicpickError(
            f"by needs 2 to {MOST_GROUPS} groups, but '{data.groups.name}' has {n_groups:,}; choose another column."
        )
    codes, labels = pd.factorize(data.groups, sort=True)
    return {label: np.flatnonzero(codes == code) for code, label in enumerate(labels.tolist())}


@dataclass(frozen=True)
class _DistributionSearch:
    """What is the same for all rows and for each group. `named` are the families that are not there by default."""

    families: Sequence[ParametricFamily]
    named: set[str]
    tries_mixtures: bool
    scoring: "_Scoring"
    free_location: bool
    criterion: Criterion
    seed: int
    jobs: int | None

    def run(self, data: RecordedValues, rows: Tally) -> DistributionComparison:
        scoring, notes = self.scoring, [*data.notes, *self.scoring.notes]
        usable = [family for family in self.families if not (family.discrete and scoring.why_not_counts)]
        rows = rows if data.truncation is None else rows.truncated(*data.truncation)
        work: Work = {}
        with Workers(self.jobs) as workers, warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.filterwarnings("ignore", module=r"scipy\.")  # The optimiser tries absurd parameters.
            sample = UnivariateSample(rows, stop=workers.stop)
            if scoring.step or scoring.zero_margin:
                sample = sample.rounded(scoring.step) if scoring.step else sample.with_zeros_within(scoring.zero_margin)
            # On few rows the time goes to Python, which threads cannot share.
            fits = fit_families(usable, sample, workers.map if len(rows) > BLOCK_ROWS else map, work)
            for family, fit in contending_mixtures(fits, sample, self.criterion, work) if self.tries_mixtures else ():
                usable, fits = [*usable, family], [*fits, fit]
            if scoring.step is None:
                fits, doubts = audited(fits, usable, sample, self.criterion)
                notes += doubts
            fits, doubts = without_impossible(fits, self.named, rows, scoring.step, self.criterion)
        status = f"not applicable: {scoring.why_not_counts}"
        fits += [excluded_fit(family, status, data.n_obs) for family in self.families if family not in usable]

        observations = _observations(data, scoring)
        bounds = scored_bounds(data.lower, data.upper, scoring.step, scoring.zero_margin)
        fits = [
            replace(
                fit, observations=observations, row_log_likelihoods=on_demand(fit.model, *bounds) if fit.ok else None
            )
            for fit in fits
        ]
        notes += doubts
        if failed := [fit.name for fit in fits if fit.status.startswith("failed")]:
            message = (
                f"No maximum was found for {quoted(failed)}, so the ranking is without it. Check the winner's plot."
            )
            notes.append(Note("fit_failed", message, doubt=True))
        result = DistributionComparison(
            fits, data, sample, self.free_location, work, criterion=self.criterion, notes=notes, seed=self.seed
        )
        return result.with_notes(after=_notes_on_winner(result))


@dataclass(frozen=True)
class _Scoring:
    """The width of the rounding intervals to score, or None for densities. `zero_margin` is for zeros among those."""

    step: float | None
    why_not_counts: str = ""
    notes: tuple[Note, ...] = ()
    zero_margin: float = 0.0


def _with_zeros(scoring: _Scoring, rows: Tally) -> _Scoring:
    """A mass at zero and a density there are not on one scale, but the chance of being recorded as zero is."""
    bounds = np.concatenate(rows.bounds()[:2])
    margin = float(min(bounds[bounds > 0].min(), rows.grid_step or np.inf)) / 2
    message = (
        f"Several values are exactly zero, so every family is scored there by its probability within {margin:g} of "
        "zero, and elsewhere by its density."
    )
    return replace(scoring, zero_margin=margin, notes=(*scoring.notes, Note("mass_at_zero", message)))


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


def _observations(data: RecordedValues, scoring: _Scoring) -> Observations:
    step = scoring.step
    measure = "density" if step is None else "mass" if step == 1 else f"mass in steps of {step:g}"
    if scoring.zero_margin:
        measure += f" with a mass within {scoring.zero_margin:g} of zero"
    frequencies = None if (data.counts == 1).all() else data.counts
    if any(data.n_censored().values()):
        return Observations(np.column_stack([data.lower, data.upper]), f"censored {measure}", frequencies)
    return Observations(data.lower, measure, frequencies, name=data.name)


def _notes_on_winner(result: DistributionComparison) -> Iterator[Note]:
    yield from result.best.notes
    name, parameters = result.best.name, result.best.details["parameters"]
    if name in ("gev", "gpd") and parameters["shape"] < -0.5:
        message = (
            f"The shape of '{name}' is below -0.5, where the end of its support rests on the largest value and the "
            "likelihood is not regular. Take its score and its intervals as rough."
        )
        yield Note("irregular_shape", message, doubt=True)
    if name in (family.name for family in MIXTURES):
        message = (
            f"'{name}' is fitted at the best local maximum of its likelihood, which has no global one. If a known "
            "grouping explains the two components, pass it as by."
        )
        smaller = result.n_obs * min(parameters["weight"], 1 - parameters["weight"])
        is_thin = smaller < 2 * LEAST_OBS_PER_PARAM
        caveat = f" The smaller one rests on about {smaller:.0f} observations, so it may be chance." * is_thin
        yield Note("two_components", message + caveat, doubt=is_thin)
    if result.goodness.poor:
        example = "invgauss" if "lognormal_mixture" in result else "lognormal_mixture"
        yield Note(
            "poor_fit",
            f"Even the winner, '{result.best.name}', fits poorly: it is only the best of those tried. Look at the "
            f"plot; try other families, such as '{example}', or for many humps select_mixture.",
            doubt=True,
        )
