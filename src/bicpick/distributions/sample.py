"""The observations as a likelihood needs them: distinct values and distinct intervals, with counts."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bicpick.data.levels import tally
from bicpick.data.steps import recording_step
from bicpick.numerics.special import Floats, log_ratio
from bicpick.runtime.workers import block_slices

Axis = Literal["line", "log", "logit"]

_SKETCH_ROWS = 800


@dataclass(frozen=True, eq=False)
class Tally:
    """Sorted exact values, and intervals that may be open at either end.

    `width` is kept apart because `upper - lower` cancels once a narrow interval has been transformed. `window` is one
    interval outside which no row could have been recorded, if the rows are truncated.
    """

    exact: Floats
    exact_counts: Floats
    lower: Floats
    upper: Floats
    width: Floats
    counts: Floats
    window: "Tally | None" = field(default=None, kw_only=True)

    @classmethod
    def tallied(cls, lower: Floats, upper: Floats, counts: Floats) -> Self:
        """From one pair of bounds per observation, equal where the value is exact."""
        is_exact = lower == upper
        exact, exact_counts = tally(lower[is_exact], counts[is_exact])
        pairs = np.empty(np.count_nonzero(~is_exact), dtype=np.complex128)  # Complex numbers sort as pairs.
        pairs.real, pairs.imag = lower[~is_exact], upper[~is_exact]
        pairs, pair_counts = tally(pairs, counts[~is_exact])
        return cls(exact, exact_counts, pairs.real.copy(), pairs.imag.copy(), pairs.imag - pairs.real, pair_counts)

    def __len__(self) -> int:
        return self.exact.size + self.lower.size

    @cached_property
    def n_exact(self) -> float:
        return float(self.exact_counts.sum())

    @cached_property
    def n_obs(self) -> float:
        return self.n_exact + float(self.counts.sum())

    @cached_property
    def least(self) -> float:
        """No support can begin above this."""
        return min(self.exact.min(initial=np.inf), self.upper.min(initial=np.inf))

    @cached_property
    def greatest(self) -> float:
        """No support can end below this."""
        return max(self.exact.max(initial=-np.inf), self.lower.max(initial=-np.inf))

    @cached_property
    def grid_step(self) -> float:
        """The step of the even grid that the exact values lie on, or 0."""
        return recording_step(self.exact, self.exact_counts, even=True)

    def bounds(self) -> tuple[Floats, Floats, Floats]:
        """The arguments of `tallied`."""
        return np.r_[self.exact, self.lower], np.r_[self.exact, self.upper], np.r_[self.exact_counts, self.counts]

    def recounted(self, counts: Floats) -> "Tally":
        """These rows with other counts, in the order of `bounds`, less those that then do not occur."""
        exact, rest = counts[: self.exact.size], counts[self.exact.size :]
        intervals = (column[rest > 0] for column in (self.lower, self.upper, self.width, rest))
        return Tally(self.exact[exact > 0], exact[exact > 0], *intervals, window=self.window)

    def truncated(self, lower: float, upper: float) -> "Tally":
        return replace(self, window=Tally.tallied(np.array([lower]), np.array([upper]), np.ones(1)))

    def standardised(self, centre: float, unit: float) -> "Tally":
        exact, lower, upper = ((column - centre) / unit for column in (self.exact, self.lower, self.upper))
        window = self.window and self.window.standardised(centre, unit)
        return Tally(exact, self.exact_counts, lower, upper, self.width / unit, self.counts, window=window)

    @cached_property
    def points(self) -> tuple[Floats, Floats]:
        """One sorted value to stand for each row, and its count: enough for a starting point."""
        if not self.lower.size:
            return self.exact, self.exact_counts
        lower, upper, counts = self.bounds()
        middle = np.where(np.isinf(lower), upper, lower) / 2 + np.where(np.isinf(upper), lower, upper) / 2
        order = np.argsort(middle, kind="stable")
        order = order[np.isfinite(middle[order])]
        return middle[order], counts[order]

    def quantiles(self, *shares: float) -> Floats:
        values, counts = self.points
        running = np.cumsum(counts)
        return values[np.searchsorted(running, np.array(shares) * running[-1])]

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The mean and standard deviation of the points."""
        values, counts = self.points
        mean = np.average(values, weights=counts)
        return mean, np.sqrt(np.average((values - mean) ** 2, weights=counts))

    @cached_property
    def middle(self) -> tuple[float, float]:
        """The median, and the median distance from it of the points that are not on it."""
        (values, counts), (median,) = self.points, self.quantiles(0.5)
        off = values != median
        distances = np.abs(values[off] - median)
        order = np.argsort(distances, kind="stable")
        running = np.cumsum(counts[off][order])
        return median, distances[order[np.searchsorted(running, running[-1] / 2)]] if off.any() else 1.0

    @cached_property
    def blocks(self) -> "list[Tally]":
        """Pieces that stay in the processor's cache."""
        columns = self.exact, self.exact_counts, self.lower, self.upper, self.width, self.counts
        parts = block_slices(max(self.exact.size, self.lower.size))
        return [Tally(*(column[part] for column in columns)) for part in parts]

    @cached_property
    def sketch(self) -> "Tally":
        """A few hundred rows with nearly the same likelihood, to search on. The extremes are kept as they are."""
        if len(self) <= 3 * _SKETCH_ROWS:
            return self
        exact, exact_counts = _pooled(_SKETCH_ROWS, self.exact_counts, self.exact)
        groups, columns = self._interval_groups(), (self.counts, self.lower, self.upper, self.width)
        kinds = np.unique(np.r_[0, groups])
        size = _SKETCH_ROWS // max(kinds.size - 1, 1)
        pools = [_pooled(size, *(column[groups == group] for column in columns)) for group in kinds]
        lower, upper, width, counts = (np.concatenate(column) for column in zip(*pools, strict=True))
        return Tally(exact, exact_counts, lower, upper, width, counts, window=self.window)

    def _interval_groups(self) -> NDArray[np.intp]:
        """Only like is pooled with like. Group 0, too small to be pooled, has the rows that bound a support."""
        groups = 1 + np.isinf(self.lower) + 2 * np.isinf(self.upper)
        if (closed := groups == 1).any():
            widths = self.width[closed]
            # On logarithms, even rounding intervals differ in width, but then in step with their order.
            if np.any(np.diff(self.upper[closed]) < 0):
                groups[closed] = 5 + np.searchsorted(np.quantile(widths, [0.4, 0.7, 0.9]), widths)
        groups[np.argsort(self.upper, kind="stable")[:32]] = groups[np.argsort(self.lower, kind="stable")[-32:]] = 0
        return groups


def _pooled(size: int, counts: Floats, *columns: Floats) -> tuple[Floats, ...]:
    """Means of runs of neighbouring rows, and their counts.

    Runs shorten to single rows at both ends and at the median, where likelihoods have their kinks.
    """
    if counts.size <= size:
        return *columns, counts
    reach = np.log(counts.size)
    cuts = np.round(counts.size * special.expit(np.linspace(-reach, reach, size))).astype(np.intp)
    median = np.searchsorted(np.cumsum(counts), counts.sum() / 2)
    around = np.round(np.geomspace(1, counts.size / 50, 30)).astype(np.intp)
    firsts = np.unique(np.clip(np.r_[0, cuts, median - around, median, median + around], 0, counts.size - 1))
    totals = np.add.reduceat(counts, firsts)
    shares = counts / np.repeat(totals, np.diff(firsts, append=counts.size))
    return *(np.add.reduceat(column * shares, firsts) for column in columns), totals


@dataclass(frozen=True, eq=False)
class Scaled:
    """Rows on an axis whose zero is the value `centre`, so that neither offset nor units cost digits.

    On the line a row is `(x - centre) / unit`; elsewhere it is a difference of logarithms or logits.
    `log_jacobian` takes a log-likelihood back to the data's own units.
    """

    rows: Tally
    centre: float
    unit: float
    log_jacobian: float


@dataclass(frozen=True, eq=False)
class UnivariateSample:
    """What the families are fitted to.

    With a `step`, every row is the interval that rounds to it. With a `zero_margin`, only the zeros are: they reach
    that far to each side. `stop[0]` turns 1 when a search is abandoned.
    """

    rows: Tally
    step: float | None = None
    zero_margin: float = 0.0
    stop: NDArray[np.int64] = field(default_factory=lambda: np.zeros(1, dtype=np.int64))
    _scaled: dict[Axis, Scaled] = field(default_factory=dict, init=False)

    @property
    def window(self) -> tuple[float, float] | None:
        window = self.rows.window
        return None if window is None else (float(window.lower[0]), float(window.upper[0]))

    @property
    def has_zeros(self) -> bool:
        """Whether some row is the interval that rounds to zero."""
        return bool(np.any(self.rows.upper == ((self.step or 0) / 2 or self.zero_margin or np.nan)))

    def with_zeros_within(self, margin: float) -> Self:
        lower, upper, counts = self.rows.bounds()
        rows = Tally.tallied(*scored_bounds(lower, upper, None, margin), counts)
        if self.window:
            rows = rows.truncated(self.window[0] or -margin, self.window[1])
        return replace(self, rows=rows, zero_margin=margin)

    def rounded(self, step: float) -> Self:
        lower, upper, counts = self.rows.bounds()
        lower, upper = (np.where(np.abs(ends) == self.zero_margin, 0.0, ends) for ends in (lower, upper))
        order = np.argsort(lower, kind="stable")
        lower, upper, counts = lower[order], upper[order], counts[order]
        rows = Tally(lower[:0], counts[:0], lower - step / 2, upper + step / 2, upper - lower + step, counts)
        if self.window:
            rows = rows.truncated(self.window[0] - step / 2, self.window[1] + step / 2)
        return replace(self, rows=rows, step=step, zero_margin=0.0)

    def starting_at(self, gap: float) -> Self:
        """The sample moved so that `rows.least` lies at `gap`."""
        rows = self.rows
        exact, lower, upper = (column - rows.least + gap for column in (rows.exact, rows.lower, rows.upper))
        moved = replace(rows, exact=exact, lower=lower, upper=upper)
        return replace(
            self, rows=moved.truncated(*(np.array(self.window) - rows.least + gap)) if self.window else moved
        )

    def on(self, axis: Axis) -> Scaled:
        if axis not in self._scaled:
            self._scaled[axis] = _on_line(self.rows) if axis == "line" else _on_ratios(self.rows, axis == "logit")
        return self._scaled[axis]


def scored_bounds(lower: Floats, upper: Floats, step: float | None, zero_margin: float) -> tuple[Floats, Floats]:
    """The intervals that recorded bounds stand for. Beside exact zeros, a range from 0 holds none of them."""
    if step:
        return lower - step / 2, upper + step / 2
    start = np.where(upper == 0, -zero_margin, zero_margin)
    return np.where(lower == 0, start, lower), np.where(upper == 0, zero_margin, upper)


def _on_line(rows: Tally) -> Scaled:
    centre, unit = rows.middle
    return Scaled(rows.standardised(centre, unit), centre, unit, -rows.n_exact * np.log(unit))


def _on_ratios(rows: Tally, logit: bool) -> Scaled:
    top = 1.0 if logit else np.inf
    centre = rows.middle[0]
    if not 0 < centre < top:
        centre = 0.5 if logit else rows.least

    def distance(start: Floats | float, end: Floats, difference: Floats) -> Floats:
        along = log_ratio(end, start, difference)
        return along + log_ratio(1 - start, 1 - end, difference) if logit else along

    def transformed(rows: Tally) -> Tally:
        lower, upper = np.maximum(rows.lower, 0), np.minimum(rows.upper, top)
        width = np.where((lower > 0) & (upper < top), distance(lower, upper, rows.width), np.inf)
        exact, lower, upper = (distance(centre, column, column - centre) for column in (rows.exact, lower, upper))
        window = rows.window and transformed(rows.window)
        return Tally(exact, rows.exact_counts, lower, upper, width, rows.counts, window=window)

    log_slopes = np.log(rows.exact) + (np.log1p(-rows.exact) if logit else 0)
    return Scaled(transformed(rows), centre, 1.0, -float(rows.exact_counts @ log_slopes))
