"""Columns with a few levels, coded from 0: categories, yes/no items and ratings."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.sample import Floats, Labels
from bicpick.clustering.table.parts.base import Expectation, Part, Places
from bicpick.runtime.jit import kernel

Slots = NDArray[np.uint32]

_LANES = 4  # The kernels take this many components at once.
_TINY = 1e-12  # A count that keeps every probability positive.
_LEAST_COUNT = 1e-4  # From less, EM raises a probability so slowly that it seems to have converged.
_FIRST_COUNT = 0.1  # EM can never raise a probability of 0, so a start has none.
_RARE = 0.02  # Added to both probabilities in odds, so that no one item can make them vast.
_FEW_CELLS, _FEW_SLOTS = 1_500, 50  # NumPy is then nearly as quick as the kernels, and need not be compiled.
_FIRST_ROUNDS, _ROUNDS = 12, 2


class Items(Part):
    """The levels of all the items lie side by side in slots, followed by one slot for a gap."""

    def __init__(self, n_levels: Sequence[int] | Places, is_ordered: Any = True) -> None:
        self.is_ordered = is_ordered
        self.bounds = np.cumsum([0, *n_levels])
        self.n_slots, self.item_of = int(self.bounds[-1]), np.repeat(np.arange(len(n_levels)), n_levels)

    @abstractmethod
    def log_probabilities(self, parameters: Floats) -> Floats:
        """Shape (components, slots)."""

    def read(self, values: Floats) -> Slots:
        return np.where(np.isnan(values), self.n_slots, values + self.bounds[:-1]).astype(np.uint32, order="C")

    def expect(self, parameters: Floats, rows: Slots) -> Expectation:
        return _summed_entries(self.log_probabilities(parameters), rows), lambda weights: self.counts(rows, weights)

    def contrast(self, parameters: Floats, sides: Floats, rows: Slots, at: Places) -> tuple[Floats, float]:
        shares = sides @ np.exp(self.log_probabilities(parameters))
        odds, usual = np.log((shares[1] + _RARE) / (shares[0] + _RARE)), shares.mean(axis=0)
        # Odds level off at the ends of a scale, where rows would pile up, so a rating counts by its rank.
        ranks = np.arange(self.n_slots) - self.bounds[self.item_of]
        means = self.item_totals(shares * ranks)
        variances = self.item_totals(usual * ranks**2) - np.square(means).mean(axis=0) + 1 / 12
        linear = ((means[1] - means[0]) / variances)[self.item_of] * (ranks - means.mean(axis=0)[self.item_of])
        odds = np.where(np.broadcast_to(self.is_ordered, variances.shape)[self.item_of], linear, odds)
        return _summed_entries(odds[None], rows[at])[0], self._widest_step(odds, usual)

    def _widest_step(self, odds: Floats, usual: Floats) -> float:
        """Of the steps between levels that are next to each other in their odds, each times how evenly it divides."""
        order = np.lexsort([odds, self.item_of])
        below = np.cumsum(usual[order]) - self.item_of  # 1 at the end of each item.
        return float(np.max(np.diff(odds[order]) * np.sqrt(np.abs(4 * below * (1 - below)))[:-1]))

    def counts(self, rows: Slots, memberships: Floats) -> Floats:
        if rows.size <= _FEW_CELLS and self.n_slots <= _FEW_SLOTS:
            indicators = np.zeros((len(rows), self.n_slots + 1))
            indicators[np.arange(len(rows))[:, None], rows] = 1
            return memberships @ indicators[:, :-1]
        return _tallied(np.ascontiguousarray(memberships), rows, self.n_slots)

    def item_totals(self, by_slot: Floats) -> Floats:
        return np.add.reduceat(by_slot, self.bounds[:-1], axis=-1)

    def shares(self, counts: Floats) -> Floats:
        return counts / self.item_totals(counts).take(self.item_of, axis=-1)

    def sample(self, parameters: Floats, labels: Labels, random: np.random.Generator) -> Floats:
        tables = np.split(np.exp(self.log_probabilities(parameters)), self.bounds[1:-1], axis=1)
        below = (np.cumsum(table, axis=1)[labels, :-1] < random.random((len(labels), 1)) for table in tables)
        return np.column_stack([passed.sum(axis=1) for passed in below]).astype(np.float64)


class Categories(Items):
    """Every probability is free. The parameters are their square roots, so that no leap of EM makes one negative."""

    def __init__(self, n_levels: Sequence[int] | Places, is_ordered: Any = False) -> None:
        super().__init__(n_levels, is_ordered)
        self.size = self.n_slots

    def parameter_counts(self, n_components: int) -> dict[str, int]:
        return {"probabilities": n_components * (self.n_slots - len(self.bounds) + 1)}

    def log_probabilities(self, parameters: Floats) -> Floats:
        return np.log(self.shares(np.square(parameters)))

    def maximise(self, statistics: Floats, parameters: Floats) -> Floats:
        return np.sqrt(self.shares(np.maximum(statistics, _LEAST_COUNT)))

    def start(self, rows: Slots, memberships: Floats) -> Floats:
        return np.sqrt(self.shares(self.counts(rows, memberships) + _FIRST_COUNT))


class Ratings(Items):
    """The adjacent-category logit: ln P(level) is the level's intercept plus the component's slope times its rank.

    The components share the intercepts, so each has one parameter per item, for how high it answers.
    """

    def __init__(self, n_levels: Sequence[int] | Places) -> None:
        super().__init__(n_levels)
        self.size = self.n_slots + len(n_levels)

    def parameter_counts(self, n_components: int) -> dict[str, int]:
        n_items = len(self.bounds) - 1
        return {"probabilities": self.n_slots - n_items + (n_components - 1) * n_items}

    def log_probabilities(self, parameters: Floats) -> Floats:
        return _log_probabilities(np.ascontiguousarray(parameters), self.bounds)

    def maximise(self, statistics: Floats, parameters: Floats) -> Floats:
        return _improved(parameters.copy(), statistics + _TINY, self.bounds, _ROUNDS)

    def start(self, rows: Slots, memberships: Floats) -> Floats:
        counts = self.counts(rows, memberships)
        pooled = self.shares(counts.sum(axis=0) + _FIRST_COUNT)
        first = np.zeros((len(counts), self.size))
        first[:, : self.n_slots] = np.log(pooled)
        return _improved(first, counts + _FIRST_COUNT * pooled, self.bounds, _FIRST_ROUNDS)


def _summed_entries(table: Floats, slots: Slots) -> Floats:
    """For each component and row, the sum of the table's entries in the row's slots."""
    if slots.size > _FEW_CELLS:
        return _looked_up(table, slots)
    with_gap = np.zeros((len(table), table.shape[1] + 1))
    with_gap[:, :-1] = table
    return with_gap.take(slots.T, axis=1).sum(axis=1)


@kernel(reorder_sums=True)
def _looked_up(table: Floats, slots: Slots) -> Floats:
    found, lanes = np.empty((len(table), len(slots))), np.zeros((table.shape[1] + 1, _LANES))
    for first in range(0, len(table), _LANES):
        width = min(_LANES, len(table) - first)
        for c in range(width):
            for slot in range(table.shape[1]):
                lanes[slot, c] = table[first + c, slot]
        for r in range(len(slots)):
            a = b = e = f = 0.0
            for j in range(slots.shape[1]):
                at = slots[r, j]
                a, b, e, f = a + lanes[at, 0], b + lanes[at, 1], e + lanes[at, 2], f + lanes[at, 3]
            for c in range(width):
                found[first + c, r] = (a, b, e, f)[c]
    return found


@kernel(reorder_sums=True)
def _tallied(weights: Floats, slots: Slots, n_slots: int) -> Floats:
    counts, last = np.empty((len(weights), n_slots)), len(weights) - 1
    for first in range(0, len(weights), _LANES):
        lanes = np.zeros((n_slots + 1, _LANES))
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for r in range(len(slots)):
            a, b, e, f = weights[first, r], weights[second, r], weights[third, r], weights[fourth, r]
            for j in range(slots.shape[1]):
                at = slots[r, j]
                sums = lanes[at, 0] + a, lanes[at, 1] + b, lanes[at, 2] + e, lanes[at, 3] + f
                lanes[at, 0], lanes[at, 1], lanes[at, 2], lanes[at, 3] = sums
        for c in range(min(_LANES, len(weights) - first)):
            for slot in range(n_slots):
                counts[first + c, slot] = lanes[slot, c]
    return counts


@kernel
def _log_probabilities(parameters: Floats, bounds: NDArray[np.int64]) -> Floats:
    n_slots = bounds[-1]
    table = np.empty((len(parameters), n_slots))
    for c in range(len(parameters)):
        for j in range(len(bounds) - 1):
            low, high, top, total = bounds[j], bounds[j + 1], -math.inf, 0.0
            for slot in range(low, high):
                table[c, slot] = parameters[0, slot] + parameters[c, n_slots + j] * (slot - low)
                top = max(top, table[c, slot])
            for slot in range(low, high):
                total += math.exp(table[c, slot] - top)
            top += math.log(total)
            for slot in range(low, high):
                table[c, slot] -= top
    return table


@kernel
def _improved(parameters: Floats, counts: Floats, bounds: NDArray[np.int64], n_rounds: int) -> Floats:
    """In turn, a Newton step for each slope and iterative scaling for the intercepts."""
    n_slots = bounds[-1]
    for step in range(2 * n_rounds):
        table, seen, due = _log_probabilities(parameters, bounds), np.zeros(n_slots), np.zeros(n_slots)
        for c in range(len(parameters)):
            for j in range(len(bounds) - 1):
                low, high = bounds[j], bounds[j + 1]
                size = total = mean = square = 0.0
                for slot in range(low, high):
                    table[c, slot], rank = math.exp(table[c, slot]), slot - low
                    size, total = size + counts[c, slot], total + counts[c, slot] * rank
                    mean, square = mean + table[c, slot] * rank, square + table[c, slot] * rank * rank
                for slot in range(low, high):
                    seen[slot], due[slot] = seen[slot] + counts[c, slot], due[slot] + size * table[c, slot]
                # Far from the optimum a full step overshoots, so it is kept within about a standard deviation.
                gap, variance = total / size - mean, max(square - mean * mean, 0.0) + 1e-9
                change = gap / (variance + abs(gap) * (math.sqrt(variance) + 0.5))
                parameters[c, n_slots + j] += change if step % 2 == 0 else 0.0
        for slot in range(n_slots if step % 2 else 0):
            intercept = parameters[0, slot] + math.log(seen[slot] / (due[slot] + 1e-300))
            for c in range(len(parameters)):
                parameters[c, slot] = intercept
    return parameters
