"""Putting fits on one scale, or refusing: the same kind of likelihood, of the same observations."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bicpick.adapters.cox import PARTIAL_LIKELIHOOD
from bicpick.adapters.differences import rows_of_fit
from bicpick.adapters.fits import with_more_params
from bicpick.adapters.likelihoods import PSEUDO_LIKELIHOOD
from bicpick.adapters.matching import Match, ObservedValues, match
from bicpick.adapters.sklearn_unsupervised import kmeans_as_mixture
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted, listed, quoted
from bicpick.core.observations import Observations

MEASURES_IN_WORDS = {"density": "density", "mass": "probability mass", "classification": "classification likelihood"}


def on_one_scale(fits: Sequence[Fit]) -> tuple[list[Fit], list[Note]]:
    """The fits, rescored where they need it, and notes on the set as a whole."""
    if any(_measure(fit) == "density" for fit in fits):
        fits = [_as_mixture(fit) if _measure(fit) == "classification" else fit for fit in fits]
    _require_one_measure([fit for fit in fits if _measure(fit)])
    samples = {
        fit.name: ObservedValues.of(fit.observations)
        for fit in fits
        if fit.ok and fit.observations is not None and fit.observations.values is not None
    }
    _require_one_size(samples)
    base, matches = _matches(samples) if samples else ("", {})
    unchecked = [fit.name for fit in fits if fit.ok and fit.name not in samples]
    message = f"Only the number of observations could be checked for {quoted(unchecked)}, not their values."
    notes = [Note("observations_unchecked", message)] if unchecked and samples else []
    notes += _rounding_notes([fit for fit in fits if _measure(fit) == "classification"], samples.get(base))
    fits = [_rescaled(f, matches[f.name], base, samples[base].source) if f.name in matches else f for f in fits]
    return fits, notes


def _measure(fit: Fit) -> str | None:
    return fit.observations.measure if fit.ok and fit.observations is not None else None


def _as_mixture(fit: Fit) -> Fit:
    if hasattr(fit.model, "as_mixture"):
        mixture = fit.model.as_mixture()
    elif hasattr(fit.model, "cluster_centers_") and fit.observations is not None:
        mixture = kmeans_as_mixture(fit, ObservedValues.of(fit.observations).values)
    else:
        return fit
    note = Note(
        "rescored_as_mixture",
        "Rescored as a mixture with the k-means parameters, because a classification likelihood does not compare "
        "with a density. A mixture fitted by EM would do at least as well.",
    )
    return replace(mixture, name=fit.name, model=fit.model, same_as=None, notes=(*fit.notes, note))


def _rounding_notes(partitions: Sequence[Fit], sample: ObservedValues | None) -> list[Note]:
    is_mixed = len({hasattr(fit.model, "as_mixture") for fit in partitions}) == 2
    if not is_mixed or sample is None or all(len(np.unique(column)) > 0.9 * len(column) for column in sample.values.T):
        return []
    message = (
        "The data are rounded. bicpick's k-means allows for that in its likelihood and other libraries' are scored "
        "at the values as given, which flatters them. To score all alike, pass fit.model.as_mixture() for bicpick's."
    )
    return [Note("rounding_differs", message, doubt=True)]


def _require_one_measure(fits: Sequence[Fit]) -> None:
    names = {str(_measure(fit)): fit.name for fit in reversed(fits)}
    if len(names) < 2:
        return
    if {"density", "mass"} <= set(names):
        names = {measure: names[measure] for measure in ("density", "mass")}
        repair = (
            "A density changes with the units and a probability does not. Refit both as models of counts or classes, "
            "or use bicpick.select_distribution, which integrates each density over the rounding intervals."
        )
    elif all(measure.startswith(PARTIAL_LIKELIHOOD) for measure in names):
        repair = "Refit with one method for tied times: PHReg takes ties='efron', which the others use."
    elif any(measure.startswith(PARTIAL_LIKELIHOOD) for measure in names):
        repair = "A Cox model leaves out the baseline hazard, so it ranks only beside other Cox models."
    elif PSEUDO_LIKELIHOOD in names:
        repair = "Refit both with the same var_weights, or with freq_weights if the weights count repeated rows."
    else:
        repair = "Refit them as models of one kind, or compare each kind on its own."
    kinds = listed(f"'{name}' has a {MEASURES_IN_WORDS.get(measure, measure)}" for measure, name in names.items())
    raise BicpickError(f"These likelihoods are not on one scale: {kinds}. {repair}")


def _require_one_size(samples: dict[str, ObservedValues]) -> None:
    names = list(samples)
    for name in names[1:]:
        first, other = samples[names[0]], samples[name]
        if other.size != first.size:
            advice = _row_advice(first, other) or "Drop the rows that any model lacks, once, before fitting."
            raise BicpickError(
                f"Model '{name}' used {counted(other.size, 'row')} but '{names[0]}' used {first.size:,}; refit both "
                f"on the same rows. {advice}"
            )


def _row_advice(*samples: ObservedValues) -> str:
    return " ".join(dict.fromkeys(sample.source.row_advice for sample in samples if sample.source.row_advice))


def _matches(samples: dict[str, ObservedValues]) -> tuple[str, dict[str, Match]]:
    """The model whose response the others were made from, and how each was."""
    complete: dict[str, dict[str, Match]] = {}
    covered: set[str] = set()
    strangers = []
    for base, sample in samples.items():
        if base in covered:
            continue
        found = {
            name: Match() if other.source is sample.source else match(sample, other) for name, other in samples.items()
        }
        covered |= {name for name, how in found.items() if how and not how.curves}
        matched = {name: how for name, how in found.items() if how}
        if len(matched) == len(samples):
            complete[base] = matched
        else:
            strangers.append((base, next(name for name in found if name not in matched)))
    if not complete:
        raise _different_observations(samples, *strangers[0])

    def derivedness(base: str) -> tuple[bool, int]:
        """A root and its square explain each other. A formula's brackets, or else custom, say which is raw."""
        curves = [curve for how in complete[base].values() for curve in how.curves]
        return "(" in samples[base].source.name, sum(curve.is_convex for curve in curves)

    base = min(complete, key=derivedness)
    return base, complete[base]


def _different_observations(samples: dict[str, ObservedValues], first: str, second: str) -> BicpickError:
    pair = samples[first], samples[second]
    widths = [sample.values.shape[1] for sample in pair]
    if widths[0] != widths[1]:
        return BicpickError(
            f"'{first}' models {counted(widths[0], 'column')} but '{second}' models {widths[1]}; refit both on the "
            "same columns."
        )
    if pair[0].source.measure == PSEUDO_LIKELIHOOD:
        advice = "A pseudo-likelihood also needs the same weights."
    else:
        advice = _row_advice(*pair)
    if pair[0].source.measure == "density":
        advice += " For a transform of your own, add the sum of ln |derivative| to the log-likelihood in a bicpick.Fit."
    return BicpickError(
        f"'{first}' and '{second}' describe different observations: both have {counted(pair[0].size, 'row')}, but "
        "other values, and not by a transform that bicpick recognises. Refit both on the same rows and the same "
        f"response. {advice.strip()}".strip()
    )


def _rescaled(fit: Fit, how: Match, base: str, observations: Observations) -> Fit:
    if how.is_unconfirmed:
        message = (
            f"The response has the values of that of '{base}', as other rows could too, and no shared predictor "
            "confirms that the rows are the same. Check that they are."
        )
        fit = replace(fit, notes=(*fit.notes, Note("rows_unconfirmed", message, doubt=True)))
    if how.row_jacobians is None or how.is_unconfirmed:
        fit = replace(fit, row_log_likelihoods=None)
    if not how.curves:
        return fit
    if how.row_jacobians is not None and (rows := rows_of_fit(fit)) is not None:
        fit = replace(fit, row_log_likelihoods=rows + how.row_jacobians)
    what = listed(dict.fromkeys(curve.name for curve in how.curves))
    if not math.isfinite(how.log_jacobian):
        raise BicpickError(
            f"The response of '{fit.name}' is {what} of that of '{base}', which has no finite slope at some values "
            "(such as 0), so the two have no common scale. Use a transform such as log(1 + y), or a model of counts."
        )
    message = (
        f"The response is {what} of that of '{base}'. The log-Jacobian, {how.log_jacobian:+.4f}, was added to the "
        "log-likelihood, which puts both on that scale."
    )
    if n_constants := sum(curve.n_params for curve in how.curves):
        message += " The transform's constant looks estimated, and is counted."
        fit = with_more_params(fit, "transform", n_constants)
    return replace(
        fit,
        log_likelihood=fit.log_likelihood + how.log_jacobian,
        log_evidence=None if fit.log_evidence is None else fit.log_evidence + how.log_jacobian,
        notes=(*fit.notes, Note("jacobian", message)),
        same_as=None,
        observations=observations,
    )
