"""Cox's partial likelihood, with the events as observations (Volinsky and Raftery 2000)."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bicpick.adapters import statsmodels_results as results
from bicpick.adapters.ascent import Ascent, summit
from bicpick.adapters.claims import Claim
from bicpick.adapters.design import SEPARATION, basis
from bicpick.adapters.fits import itemised_fit
from bicpick.adapters.likelihoods import Floats, Response
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note
from bicpick.numerics.newton import guarded

PARTIAL_LIKELIHOOD = "Cox partial likelihood"
MOST_EVENTS = 10_000_000


class StratumLikelihood:
    """A row is at risk after its entry and up to its time, as in R. Sums are in logarithms, to survive separation."""

    def __init__(self, times: Floats, events: Floats, entries: Floats, frequencies: Floats, ties: str) -> None:
        moments = np.unique(times[events > 0])
        self.events, self.log_frequencies = events * frequencies, np.log(frequencies)
        # A row is at risk at moments[first:stop].
        self.stop = np.searchsorted(moments, times, "right")
        first = np.searchsorted(moments, entries, "right") if entries.any() else np.zeros_like(self.stop)
        self.first = np.minimum(first, self.stop - (events > 0))
        self.is_at_risk = self.first < self.stop
        counts = np.bincount(self.stop, self.events, len(moments) + 1)[1:].astype(int)
        self.n_moments, self.moment = len(moments), np.repeat(np.arange(len(moments)), counts)
        position = np.arange(len(self.moment)) - (np.cumsum(counts) - counts)[self.moment]
        self.gone = position / counts[self.moment] * (ties == "efron")

    def _from_each_moment(self, index: Any, logs: Floats) -> Floats:
        """For each moment, the sum over the rows whose `index` is beyond it."""
        sums = np.full(self.n_moments + 1, -math.inf)
        np.logaddexp.at(sums, index, logs)
        return np.logaddexp.accumulate(sums[::-1])[-2::-1]

    def __call__(self, predictor: Floats) -> tuple[float, Floats]:
        """The log-likelihood, and its slope in each row's linear predictor."""
        logs = np.where(self.is_at_risk, predictor + self.log_frequencies, -math.inf)
        at_risk = self._from_each_moment(self.stop, logs)
        if self.first.any():
            at_risk += np.log1p(-np.exp(self._from_each_moment(self.first, logs) - at_risk))
        shares = np.exp(np.where(self.events > 0, logs - at_risk[self.stop - 1], -math.inf))
        remaining = 1 - self.gone * np.bincount(self.stop, shares, self.n_moments + 1)[1:][self.moment]
        value = self.events @ predictor - (at_risk[self.moment] + np.log(remaining)).sum()
        hazards = np.logaddexp.accumulate(np.r_[-math.inf, np.log(np.bincount(self.moment, 1 / remaining)) - at_risk])
        expected = np.exp(logs + hazards[self.stop]) - np.exp(logs + hazards[self.first])
        return value, self.events - expected + shares * np.bincount(self.moment, self.gone / remaining)[self.stop - 1]


def cox_claim(response: Response, design: Floats, predictor: Floats, ties: str, notes: list[Note]) -> Claim:
    """`response.values` has the times, events, entry times and strata, as in bicpick's own Cox family."""
    times, events, entries, strata = response.values.T
    if not np.isin(events, (0, 1)).all() or not 0 < (n_events := round(response.total(events))) <= MOST_EVENTS:
        raise BicpickError(
            f"A Cox model's status must be 1 for an event and 0 if censored, with 1 to {MOST_EVENTS:,} events; "
            "recode it."
        )
    order = np.argsort(strata, kind="stable")
    parts, within = [], np.zeros_like(design)
    for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        if events[rows].any():
            part = StratumLikelihood(times[rows], events[rows], entries[rows], response.frequencies[rows], ties)
            parts.append((rows, part))
            # Each stratum's baseline hazard absorbs whatever is constant among its rows at risk.
            changes = design[rows[part.is_at_risk]] - design[rows[part.is_at_risk][0]]
            within[rows[part.is_at_risk]] = changes - changes.mean(axis=0)
    columns = basis(within)

    def at(point: Floats) -> tuple[float, Floats]:
        moved, total, slopes = predictor + columns @ point, 0.0, np.zeros(len(times))
        for rows, part in parts:
            value, slopes[rows] = part(moved[rows] - moved[rows].max())
            total += value
        return total, slopes @ columns

    def bend_at(point: Floats) -> Floats:
        bend = np.array([at(point - step)[1] - at(point + step)[1] for step in 1e-3 * np.eye(len(point))]) / 2e-3
        return (bend + bend.T).reshape(len(point), len(point)) / 2

    origin, function = np.zeros(columns.shape[1]), guarded(lambda point: at(point)[0])
    with np.errstate(all="ignore"):
        fitted, bend = function(origin), bend_at(origin)
        top, at_rest = summit(function, lambda point: at(point)[1], bend + 1e-9 * np.eye(len(origin)))
        maximum = function(top)
        bend = bend_at(top) if maximum > fitted + 1e-3 else bend
        if origin.size and np.isfinite(bend).all():
            # Under separation the likelihood never falls along its flattest direction, however far.
            flattest = np.linalg.eigh(bend)[1][:, 0]
            far = 20 * flattest / np.ptp(columns @ flattest)
            if max(function(top + far), function(top - far)) > maximum - 0.01:
                notes = [*notes, SEPARATION]
    has_ties = len(np.unique(times[events > 0])) < n_events
    measure = PARTIAL_LIKELIHOOD + (f" with {ties.capitalize()}'s ties" if has_ties else "")
    observations = response.observations(measure, row_advice="Cox models also need the same strata.")
    notes = [Note("convention", "n is the number of events, and the likelihood is partial."), *notes]
    fit = replace(itemised_fit(fitted, {"slopes": len(origin)}, observations, notes), n_obs=n_events)
    return Claim(fit, Ascent(maximum - fitted, at_rest))


def from_statsmodels(result: Any) -> Claim:
    model = result.model
    # Strata and entry times set who is at risk, so they are part of what is modelled.
    strata = np.zeros(len(model.endog)) if model.strata is None else np.unique(model.strata, return_inverse=True)[1]
    entry = np.zeros(len(model.endog)) if model.entry is None else np.asarray(model.entry)
    response = results.response_of(model, np.column_stack([model.endog, model.status, entry, strata]))
    notes = results.fitting_notes(result)
    if entry.any() and np.isin(entry, model.endog[model.status == 1]).any():
        message = "A row is not at risk at its own entry time, as in R and lifelines. PHReg's estimates assume it is."
        notes.append(Note("convention", message))
    predictor = results.linear_predictor(model, np.asarray(result.params))
    claim = cox_claim(response, results.free_design(result, response), predictor, model.ties, notes)
    ascent = None if results.is_penalised(result) else claim.ascent
    fit = results.with_declared_dependence(result, claim.fit)
    return replace(claim, fit=fit, ascent=ascent, converged=results.has_converged(result))
