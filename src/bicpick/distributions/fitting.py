"""Every family on one sample, each ending as a `Fit` that is either sound or says why it is not."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from bicpick.core.fit import Fit
from bicpick.core.notes import Note
from bicpick.distributions.catalogue import BUILT_IN, built_in_name
from bicpick.distributions.family import NOT_CONVERGED, Estimate, NoFitError, ParametricFamily
from bicpick.distributions.optimiser import resolution
from bicpick.distributions.sample import UnivariateSample
from bicpick.distributions.shifted import Shifted, shifted
from bicpick.runtime.progress import stage

Mapper = Callable[[Callable[[ParametricFamily], Estimate | str], Iterable[ParametricFamily]], Iterator[Estimate | str]]

_FAR_FROM_ZERO = 1e4  # Smallest value over range, beyond which a logarithm is a straight line.


def fit_families(families: Sequence[ParametricFamily], sample: UnivariateSample, mapper: Mapper = map) -> list[Fit]:
    """The simpler families on a boundary are fitted too, whether they were asked for or not."""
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
        for family, outcome in zip(needed, mapper(lambda f: _outcome(f, sample, asked), needed), strict=True):
            outcomes[built_in_name(family.name)] = outcome
            advance()
    return [_as_fit(family, outcomes, sample) for family in families]


def excluded_fit(family: ParametricFamily, status: str, n_obs: int) -> Fit:
    counts = dict.fromkeys(family.parameters, 1)
    details = {"parameters": None, "collapsed_to": None}
    return Fit(np.nan, len(counts), n_obs, name=family.name, status=status, parameter_counts=counts, details=details)


def _outcome(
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
    limits = {name: outcome for name in family.limits if isinstance(outcome := outcomes[name], Estimate)}
    highest = max(option.log_likelihood for option in (estimate, *limits.values()))
    enough = highest - 100 * resolution(highest, n_obs)
    collapsed_to = next((name for name, limit in limits.items() if limit.log_likelihood >= enough), None)
    parameters, notes = dict(estimate.parameters), []
    if collapsed_to is not None:
        estimate = limits[collapsed_to]
        parameters = {**estimate.parameters, **family.limits[collapsed_to]}
        message = f"'{family.name}' is at its best on its boundary, where it is the {collapsed_to} distribution."
        notes.append(Note("collapsed", message))
    return Fit(
        estimate.log_likelihood,
        len(family.parameters),
        n_obs,
        name=family.name,
        parameter_counts=dict.fromkeys(family.parameters, 1),
        details={"parameters": parameters, "collapsed_to": collapsed_to},
        notes=tuple(notes),
        model=estimate.model,
    )
