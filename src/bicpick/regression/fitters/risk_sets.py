"""Cox's partial likelihood, with Efron's (1977) approximation for tied events. It is concave."""

import math
from typing import NamedTuple

import numpy as np

from bicpick.regression.design.matrix import ResponseColumns
from bicpick.regression.fitters import glm_sums
from bicpick.regression.fitters.glm_sums import dot
from bicpick.regression.fitters.maximise import Derivatives
from bicpick.regression.fitters.objective import Objective, weighted_rows
from bicpick.regression.model_space import Floats, Integers
from bicpick.runtime.jit import kernel

_CHUNK = 1_024
_SAFE = 30.0  # The logarithm of a risk that needs no rescaling.


class RiskSets(NamedTuple):
    """The rows that are at risk at some event, in this `order`: by stratum, and from the last time to the first.

    The strata begin at `firsts`. `counts` are the frequencies, and `events` the same but 0 if censored. `n_tied` has
    the number of events at a time in the last row of that time, and is 0 in the others.
    """

    order: Integers
    firsts: Integers
    counts: Floats
    events: Floats
    n_tied: Floats

    @classmethod
    def of(cls, rows: ResponseColumns) -> "RiskSets":
        strata, events = rows.filled("groups").astype(np.int64), rows.filled("events")
        earliest = np.full(strata.max() + 1, np.inf)
        np.minimum.at(earliest, strata[events > 0], rows.response[events > 0])
        order = np.lexsort((events, -rows.response, strata))
        order = order[rows.response[order] >= earliest[strata[order]]]
        strata, times, counts = strata[order], rows.response[order], rows.filled("frequencies")[order]
        is_last, events = np.append((np.diff(times) != 0) | (np.diff(strata) != 0), True), counts * events[order]
        n_tied = np.zeros(len(order))
        n_tied[is_last] = np.diff(np.cumsum(events)[is_last], prepend=0)
        return cls(order, np.flatnonzero(np.diff(strata, prepend=-1)), counts, events, n_tied)

    def within_strata(self, columns: Floats) -> Floats:
        """The columns for these rows, less what the baseline hazards absorb. A constant becomes exactly 0."""
        firsts, columns = self.firsts, columns.take(self.order, axis=1)
        lengths = np.diff(firsts, append=len(self.order))
        columns -= np.repeat(columns[:, firsts], lengths, axis=1)
        means = np.add.reduceat(columns * self.counts, firsts, axis=1) / np.add.reduceat(self.counts, firsts)
        return columns - np.repeat(means, lengths, axis=1)


class CoxObjective(Objective):
    """The first row of a basis stands for the intercept, and has no parameter."""

    def __init__(self, sets: RiskSets, offset: Floats) -> None:
        self.sets, self.offset, self.ends = sets, offset[sets.order], np.flatnonzero(sets.n_tied)
        self.carried = np.ones(len(sets.order))
        self.carried[sets.firsts] = 0.0

    def _sums(self, vectors: Floats, linear: Floats) -> tuple[Derivatives, Floats]:
        """With each row's expected number of events."""
        logs, carried = linear + self.offset, self.carried
        if np.abs(logs).max() > _SAFE:
            _rescale(logs, self.sets.firsts, self.ends, carried := carried.copy())
        value, risks = float(logs @ self.sets.events), np.exp(logs) * self.sets.counts
        out = np.zeros(len(vectors)), np.zeros((len(vectors), len(vectors))), np.empty(len(linear))
        value += _sum_risk_sets(self.sets, vectors, risks, carried, out)
        return Derivatives(value, out[0], out[1]), out[2]

    def derivatives(self, basis: Floats, point: Floats) -> Derivatives:
        return self._sums(basis[1:], point @ basis[1:])[0]

    def working_model(self, columns: Floats, point: Floats) -> Floats:
        """That of Poisson counts with the baseline hazard fixed, but for its level."""
        linear = point @ columns[1:]
        expected, vectors = self._sums(columns[:0], linear)[1], np.vstack([np.ones(len(linear)), columns[1:]])
        return weighted_rows(vectors, linear, self.sets.events - expected, expected)

    def seconds_per_fit(self, n_columns: float) -> float:
        return 1e-8 * self.sets.events.sum() + len(self.offset) * (3e-8 + 1e-8 * n_columns + 4e-10 * n_columns**2)


@kernel
def _rescale(logs: Floats, firsts: Integers, ends: Integers, carried: Floats) -> None:
    """Take from the logarithms of the risks about the largest so far, so that no sum overflows or vanishes.

    `carried` becomes the share of the sums that reaches each row from the one before, which is 0 in a new stratum.
    """
    first, stratum, top = 0, 0, 0.0
    for end in ends:
        peak, is_new = -np.inf, stratum < len(firsts) and firsts[stratum] == first
        for i in range(np.uint64(first), np.uint64(end + 1)):
            peak = max(peak, logs[i])
        if is_new or peak > top + _SAFE:
            carried[first], top, stratum = 0.0 if is_new else math.exp(top - peak), peak, stratum + is_new
        for i in range(np.uint64(first), np.uint64(end + 1)):
            logs[i] -= top
        first = end + 1


@kernel(reorder_sums=True, calls=[glm_sums])
def _sum_risk_sets(
    sets: RiskSets, vectors: Floats, risks: Floats, carried: Floats, out: tuple[Floats, Floats, Floats]
) -> float:
    """Minus the sum of the logarithms of the denominators. Fills the gradient, the information and `expected`.

    The information is the cross-products of the rows, weighted by their expected events, less those of the mean at
    risk at each event. Two vectors in `means` stand for all the events of a tie.
    """
    (gradient, information, expected), (_, _, _, events, n_tied), size = out, sets, len(vectors)
    at_risk, ending, means = np.zeros(size), np.zeros(size), np.empty((size, _CHUNK + 2))
    spared, weighted = np.zeros(len(risks)), np.empty(_CHUNK)
    value, product, total, ended, n_means = 0.0, 1.0, 0.0, 0.0, 0
    for i in range(np.uint64(len(risks))):
        risk, share, n_events, expected[i] = risks[i], carried[i], n_tied[i], 0.0
        total = total * share + risk
        for j in range(np.uint64(size)):
            at_risk[j] = at_risk[j] * share + risk * vectors[j, i]
        if not events[i]:
            continue
        ended += risk
        for j in range(np.uint64(0 if n_events == 1 else size)):
            ending[j] += risk * vectors[j, i]
        if not n_events:
            continue
        hazard = relief = squares = once = twice = 0.0
        for turn in range(int(n_events)):
            gone = turn / n_events
            inverse = 1 / (total - gone * ended)
            hazard, relief, squares = hazard + inverse, relief + gone * inverse, squares + inverse**2
            once, twice, product = once + gone * inverse**2, twice + (gone * inverse) ** 2, product * inverse
            if not 1e-200 < product < 1e200:  # One logarithm serves many events.
                value, product = value + math.log(product), 1.0
        root = math.sqrt(squares)
        pull, rest, place = once / root, math.sqrt(max(twice - once**2 / squares, 0.0)), np.uint64(n_means)
        for j in range(np.uint64(size)):
            means[j, place], means[j, place + np.uint64(1)] = root * at_risk[j] - pull * ending[j], rest * ending[j]
            ending[j] = 0.0
        expected[i], spared[i], ended, n_means = hazard, relief, 0.0, n_means + 1 + (n_events > 1)
        if n_means >= _CHUNK or i == len(risks) - 1:
            for j in range(size):
                for other in range(j + 1):
                    information[j, other] -= dot(means, other, means[j], n_means)
            n_means = 0
    cumulative = relief = 0.0
    for i in range(len(risks) - 1, -1, -1):
        cumulative, relief = cumulative + expected[i], spared[i] if n_tied[i] else relief
        expected[i] = risks[i] * (cumulative - (relief if events[i] else 0.0))
        cumulative, spared[i] = cumulative * carried[i], events[i] - expected[i]
    for first in range(0, len(risks), _CHUNK):
        length = min(_CHUNK, len(risks) - first)
        for j in range(size):
            gradient[j] += dot(vectors, j, spared[first:], length, first)
            for i in range(np.uint64(length)):
                weighted[i] = expected[np.uint64(first) + i] * vectors[j, np.uint64(first) + i]
            for other in range(j + 1):
                information[j, other] += dot(vectors, other, weighted, length, first)
                information[other, j] = information[j, other]
    return value + math.log(product)
