"""Every family on one sample, each ending as a `Fit` that is either sound or says why it is not."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bicpick.core.comparison import DECISIVE, NEAR_TIE
from bicpick.core.criteria import Criterion
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, quoted
from bicpick.distributions.catalogue import BUILT_IN, SciPyContinuous, SciPyDiscrete, built_in_name
from bicpick.distributions.continuous import Shifted, shifted
from bicpick.distributions.family import NOT_CONVERGED, Estimate, NoFitError, ParametricFamily, meter, resolution
from bicpick.distributions.sample import Tally, UnivariateSample
from bicpick.distributions.truncation import truncated, untruncated
from bicpick.runtime.progress import stage

Metered = tuple[Estimate | str, float]
Mapper = Callable[[Callable[[ParametricFamily], Metered], Iterable[ParametricFamily]], Iterator[Metered]]
Work = dict[str, float]  # The seconds that each built-in family's fit should take, by a count.

_FAR_FROM_ZERO = 1e4  # Smallest value over range, beyond which a logarithm is a straight line.
ON_TIES = "degenerate: its support ends on a tied value, which inflates the density"

_MOST_CONTENDERS = 8
_SECONDS_PER_FAMILY, _SHIFTS_TRIED = 1e-3, 15  # Apart from evaluations of the likelihood.

Rescorer = Callable[[Iterable[str], float], dict[str, float]]


def fit_families(
    families: Sequence[ParametricFamily], sample: UnivariateSample, mapper: Mapper = map, work: Work | None = None
) -> list[Fit]:
    """The simpler families on a boundary are fitted too, whether they were asked for or not. Fills in `work`."""
    asked = {built_in_name(family.name): family for family in families}
    limits = {
        name: shifted(BUILT_IN[name]) if isinstance(family, Shifted) else BUILT_IN[name]
        for family in families
        for name in family.limits
        if name not in asked
    }
    needed = [*families, *limits.values()]
    outcomes: dict[str, Estimate | str] = {}
    with stage("Fitting distributions", len(needed)) as advance:
        for family, (outcome, cost) in zip(needed, mapper(lambda f: _metered(f, sample, asked), needed), strict=True):
            outcomes[built_in_name(family.name)] = outcome
            if work is not None and not isinstance(family, SciPyContinuous | SciPyDiscrete):
                work[family.name] = cost
            advance()
    return [_as_fit(family, outcomes, sample) for family in families]


def _family_fit(family: ParametricFamily, log_likelihood: float, n_obs: int, **fields: Any) -> Fit:
    counts = dict.fromkeys(family.parameters, 1)
    return Fit(log_likelihood, len(counts), n_obs, name=family.name, parameter_counts=counts, **fields)


def excluded_fit(family: ParametricFamily, status: str, n_obs: int) -> Fit:
    return _family_fit(family, np.nan, n_obs, status=status, details={"parameters": None, "collapsed_to": None})


def _metered(family: ParametricFamily, sample: UnivariateSample, asked: Mapping[str, ParametricFamily]) -> Metered:
    before, outcome = meter.microseconds, outcome_of(family, sample, asked)
    n_fits = _SHIFTS_TRIED if isinstance(family, Shifted) else 1
    return outcome, n_fits * _SECONDS_PER_FAMILY + (meter.microseconds - before) / 1e6


def outcome_of(
    family: ParametricFamily, sample: UnivariateSample, asked: Mapping[str, ParametricFamily]
) -> Estimate | str:
    """The estimate, or the status that says why there is none."""
    try:
        with np.errstate(all="ignore"):
            family.check(sample)
            if family.twin in asked and sample.rows.least > _FAR_FROM_ZERO * np.ptp(sample.rows.points[0]):
                return "not applicable: so far from zero, it is the same as a family on the whole line"
            return family.estimate(sample)
    except NoFitError as error:
        return str(error)
    except ArithmeticError:
        return NOT_CONVERGED


def _as_fit(family: ParametricFamily, outcomes: Mapping[str, Estimate | str], sample: UnivariateSample) -> Fit:
    estimate, n_obs = outcomes[built_in_name(family.name)], int(sample.rows.n_obs)
    if isinstance(estimate, str):
        return excluded_fit(family, estimate, n_obs)
    limits = {
        name: outcome
        for name in family.limits
        # With a free location, the plain family is no limit of one that stays at zero.
        if isinstance(outcome := outcomes[name], Estimate)
        and ("location" in family.parameters or "location" not in outcome.parameters)
    }
    highest = max(option.log_likelihood for option in (estimate, *limits.values()))
    enough = highest - 100 * resolution(highest, n_obs)
    collapsed_to = next((name for name, limit in limits.items() if limit.log_likelihood >= enough), None)
    parameters, notes = dict(estimate.parameters), tuple[Note, ...]()
    if collapsed_to is not None:
        estimate = limits[collapsed_to]
        parameters = {**estimate.parameters, **family.limits[collapsed_to]}
        message = f"'{family.name}' is at its best on its boundary, where it is the {collapsed_to} distribution."
        notes = (Note("collapsed", message),)
    details = {"parameters": parameters, "collapsed_to": collapsed_to}
    model = truncated(estimate.model, sample.window)
    return _family_fit(family, estimate.log_likelihood, n_obs, details=details, notes=notes, model=model)


def audited(
    fits: Sequence[Fit], families: Sequence[ParametricFamily], sample: UnivariateSample, criterion: Criterion
) -> tuple[list[Fit], list[Note]]:
    """Densities at tied values can flatter a family. These are the fits less those that only ties make good."""
    by_name = {family.name: family for family in families}

    def rescored(names: Iterable[str], step: float) -> dict[str, float]:
        refits = fit_families([by_name[name] for name in names], sample.rounded(step))
        return {refit.name: criterion.score(refit) if refit.ok else np.inf for refit in refits}

    sound = [fit for fit in fits if fit.ok and np.isfinite(criterion.score(fit))]
    scores = {fit.name: criterion.score(fit) for fit in sorted(sound, key=criterion.score)}
    edged = [fit.name for fit in sound if _ends_on_tie(fit, sample.rows)]
    flattered, notes = _audit_edges(scores, edged, sample.rows, rescored)
    notes += _audit_winner([name for name in scores if name not in flattered], sample.rows, rescored)
    return [excluded_fit(by_name[f.name], ON_TIES, f.n_obs) if f.name in flattered else f for f in fits], notes


def _audit_edges(
    scores: Mapping[str, float], edged: Sequence[str], rows: Tally, rescored: Rescorer
) -> tuple[list[str], list[Note]]:
    """A support that ends on a tied value misses half of its rounding interval, yet is credited in full."""
    rival = next((name for name in scores if name not in edged), None)
    suspects = [name for name in edged if rival and scores[name] < scores[rival] + DECISIVE]
    if rival is None or not suspects:
        return [], []
    step = rows.grid_step
    fair = rescored([rival, *suspects], step or np.diff(rows.exact)[[0, -1]].min())
    leads = {name: fair[rival] - fair[name] for name in suspects}
    inflated = [name for name in suspects if leads[name] < scores[rival] - scores[name] - NEAR_TIE]
    flattered, notes = [name for name in inflated if leads[name] < 0], []
    advice = (
        f"Set step to {step:g}, or whatever the values were rounded to, for a fair ranking."
        if step
        else "If the tied value is a limit that stands for all beyond it, mark those rows as censored."
    )
    if flattered:
        message = f"Left out {quoted(flattered)}, which only scores well by ending on a tied value. {advice}"
        notes.append(Note("tied_edge", message))
    for name in inflated:
        if leads[name] >= 0:
            message = (
                f"'{name}' gains from ending on a tied value: allowing for rounding, it leads '{rival}' by "
                f"{leads[name]:.1f}, not {scores[rival] - scores[name]:.1f}. {advice}"
            )
            notes.append(Note("tied_edge", message, doubt=leads[name] < DECISIVE))
    return flattered, notes


def _audit_winner(ranked: Sequence[str], rows: Tally, rescored: Rescorer) -> list[Note]:
    """A doubt if the values are coarsely rounded, and the winner would lose once that is allowed for."""
    step = rows.grid_step
    if not step or step < rows.middle[1] / 20 or len(ranked) < 2:
        return []
    fair = rescored(ranked[:_MOST_CONTENDERS], step)
    best = min(fair, key=fair.__getitem__)
    message = (
        f"The values look rounded to steps of {step:g}, and allowing for that '{best}' beats '{ranked[0]}'. "
        f"Set step to {step:g} to score rounding intervals instead of densities."
    )
    return [Note("rounding_matters", message, doubt=True)] if fair[ranked[0]] > fair[best] + NEAR_TIE else []


def _ends_on_tie(fit: Fit, rows: Tally) -> bool:
    if rows.exact.size < 2:
        return False
    ends = [0, -1]
    is_on = np.abs(rows.exact[ends] - untruncated(fit.model)[0].support()) < 1e-3 * np.diff(rows.exact)[ends]
    return bool(np.any(is_on & (rows.exact_counts[ends] > 1)))
