"""Which families the default set holds for these values, and which of them may win.

A family that the user names is always ranked, whatever it says about values that cannot occur.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bicpick.core.comparison import DECISIVE
from bicpick.core.criteria import Criterion
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, listed
from bicpick.distributions.amounts import AMOUNTS
from bicpick.distributions.catalogue import built_in_name
from bicpick.distributions.continuous import CONTINUOUS
from bicpick.distributions.family import NoFitError, ParametricFamily
from bicpick.distributions.fitting import Work, fit_families
from bicpick.distributions.mixtures import MIXTURES, has_two_humps
from bicpick.distributions.sample import Tally, UnivariateSample

_LEAST_FOR_MIXTURES = 50  # Ten observations for each parameter.
_LEAST_MASS, _PLAIN_MASS = 0.01, 0.05
_NEGATIVE = "not applicable: it puts real mass below zero, where no value lies"
_LATE_START = "not applicable: it rules out any failure before the first one seen"


def has_mass_at_zero(rows: Tally) -> bool:
    """Whether the recorded values are amounts of which several are exactly zero."""
    return bool(rows.least == 0 and rows.exact_counts[rows.exact == 0].sum() > 1 and rows.greatest > 0)


def continuous_defaults(rows: Tally) -> Sequence[ParametricFamily]:
    """Beside a mass at zero, the extreme-value family would only climb onto it."""
    if not has_mass_at_zero(rows):
        return CONTINUOUS
    return [*(family for family in CONTINUOUS if family.name != "gev"), *AMOUNTS]


def contending_mixtures(
    fits: Sequence[Fit], sample: UnivariateSample, criterion: Criterion, work: Work
) -> list[tuple[ParametricFamily, Fit]]:
    """Those that have two humps and come close to the best of `fits`, or beat it.

    On enough rows, a mixture with one hump beats any simple family by its flexibility, and its tails mean nothing.
    """
    n_obs, found = int(sample.rows.n_obs), list[tuple[ParametricFamily, Fit]]()
    cutoff = min((criterion.score(fit) for fit in fits if fit.ok), default=np.inf) + DECISIVE
    untried = [family for family in MIXTURES if all(fit.name != family.name for fit in fits)]
    for family in untried if n_obs >= _LEAST_FOR_MIXTURES else ():
        try:
            family.check(sample)
        except NoFitError:
            continue
        rough = Fit(family.rough_log_likelihood(sample), len(family.parameters), n_obs)
        if rough.ok and criterion.score(rough) < cutoff + DECISIVE:
            (fit,) = fit_families([family], sample, work=work)
            if fit.ok and criterion.score(fit) < cutoff and has_two_humps(*fit.details["parameters"].values()):
                found.append((family, fit))
    return found


def without_impossible(
    fits: Sequence[Fit], named: set[str], recorded: Tally, step: float | None, criterion: Criterion
) -> tuple[list[Fit], list[Note]]:
    """No default wins with negative amounts, or with a first failure that no later unit could come before."""
    if recorded.least < 0 or np.any(recorded.lower < 0):  # A left-censored value may be negative.
        return list(fits), []
    are_lifetimes = bool(np.isinf(recorded.upper).any() and recorded.exact.size)
    # Other values may only happen to be positive. They are taken to be so by nature once three negatives are overdue.
    is_known = are_lifetimes or has_mass_at_zero(recorded)
    most = _LEAST_MASS if is_known else np.clip(3 / recorded.n_obs, _LEAST_MASS, _PLAIN_MASS)

    def fault(fit: Fit) -> tuple[str, str] | None:
        if (mass := fit.model.cdf(np.nextafter(-(step or 0) / 2, -1) if step else -1e-300)) > most:
            return _NEGATIVE, f"'{fit.name}' puts {mass:.0%} of its mass below zero"
        is_late = {"uniform", "pareto"} & {fit.name} and are_lifetimes and recorded.window is None
        if is_late and (start := fit.model.support()[0]) > 0:
            return _LATE_START, f"'{fit.name}' allows no failure before {start:.4g}"
        return None

    ranked = sorted((fit for fit in fits if fit.ok and np.isfinite(criterion.score(fit))), key=criterion.score)
    faults = {fit.name: found for fit in ranked if built_in_name(fit.name) not in named and (found := fault(fit))}
    best = next((fit for fit in ranked if fit.name not in faults), None)
    if best is None or (not is_known and recorded.least == 0):
        if not ranked or ranked[0].name not in faults:
            return list(fits), []
        message = (
            f"No value is negative, yet {faults[ranked[0].name][1]}. If none can be, give the step that they were "
            "rounded to, so that positive families can produce a zero."
        )
        return list(fits), [Note("impossible_values", message, doubt=True)] if step is None else []
    # The early quantiles of lifetimes are what is asked for, so the runners-up must not spoil their average either.
    cutoff = criterion.score(best) + DECISIVE * are_lifetimes
    barred = [fit.name for fit in ranked if fit.name in faults and criterion.score(fit) < cutoff]
    kept = [replace(fit, status=faults[fit.name][0]) if fit.name in barred else fit for fit in fits]
    if ranked[0] is best:
        return kept, []
    lead = criterion.score(best) - criterion.score(ranked[0])
    ahead = [faults[fit.name][1] for fit in ranked if criterion.score(fit) < criterion.score(best)]
    message = (
        f"Left out what scores up to {lead:.1f} better than '{best.name}' but does not suit "
        f"{'lifetimes' if are_lifetimes else 'values that are never negative'}: {listed(ahead, most=3)}. "
        "Name a family in families to rank it all the same."
    )
    return kept, [Note("impossible_values", message, doubt=lead > DECISIVE)]
