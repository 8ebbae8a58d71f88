"""A table's columns counted by cluster: categories by level, and numbers by bins of equal frequency."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.clustering.sample import Floats
from bicpick.data.frames import is_number_column
from bicpick.data.identifiers import is_identifier
from bicpick.runtime.workers import block_slices

_MOST_BINS, _MOST_LEVELS = 32, 1_000
_BLOCK_CELLS, _CACHED_ROWS = 250_000, 50_000


class NumberTally(NamedTuple):
    """`counts` is (columns, bins + 1, groups), with the gaps last. `sums` is (columns, groups), about `medians`."""

    names: list[str]
    counts: Floats
    sums: Floats
    medians: Floats
    spans: Floats


class LevelTally(NamedTuple):
    """`counts` is (levels + 1, groups), with the gaps last."""

    name: str
    levels: list[str]
    counts: Floats


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """The rows of `table` at `places`, each with its group, counted from 0, and any frequency.

    `share` is the part of all rows that `table` holds.
    """

    table: pd.DataFrame
    places: NDArray[np.intp] | slice
    groups: NDArray[np.int64]
    n_groups: int
    frequencies: Floats | None
    share: float

    def tallies(self, used: Collection[str], categories: Collection[str]) -> Iterator[NumberTally | LevelTally]:
        """Of every column but the unused ones that are identifiers, free text or constant."""
        width = max(_BLOCK_CELLS // max(len(self.groups), _MOST_BINS * self.n_groups), 1)
        is_tally = self.frequencies is not None and self.frequencies.max(initial=1) > 1
        block: dict[str, Floats] = {}
        for name in self.table.columns:
            column = self.table[name]
            if name in categories or not is_number_column(column):
                if tally := self._levels(name, column, name in used):
                    yield tally
                continue
            values = column.to_numpy(dtype=np.float64, na_value=np.nan)
            if name in used or self._is_measurement(name, values, is_tally):
                block[name] = values[self.places]
            if len(block) == width:
                yield self._numbers(block)
                block = {}
        if block:
            yield self._numbers(block)

    def _is_measurement(self, name: str, values: Floats, is_tally: bool) -> bool:
        present = values[np.isfinite(values)]
        if not present.size or (present.size == values.size and present.min() == present.max()):
            return False
        # Seven values are too few to pass for row numbers, so the first test is of the name alone.
        is_called_id = is_identifier(name, present[:7], only_obvious=True) and not np.any(present % 1)
        return not (is_called_id or (not is_tally and is_identifier(name, present, self.share)))

    def _levels(self, name: str, column: pd.Series, is_used: bool) -> LevelTally | None:
        try:
            codes, levels = column.array[self.places].factorize()
        except (TypeError, NotImplementedError):  # Cells that are lists, for one.
            return None
        if not is_used:
            n_present = np.sum(codes >= 0) if self.frequencies is None else self.frequencies @ (codes >= 0)
            is_constant = len(levels) + (codes < 0).any() < 2
            is_called_id = is_identifier(name, np.zeros(1), only_obvious=True)
            if is_constant or is_called_id or len(levels) > min(n_present / 2, _MOST_LEVELS):
                return None
        texts = [_level_text(level) for level in levels]
        if isinstance(column.dtype, pd.ArrowDtype):  # Arrow cannot sort a dictionary column.
            levels = pd.array(levels.tolist())
        order = np.argsort(texts) if column.dtype == object and not is_number_column(column) else levels.argsort()
        counts = self._counts(codes[None] % (len(levels) + 1), len(levels) + 1)[0]
        return LevelTally(name, [texts[j] for j in order], counts[np.append(order, -1)])

    def _numbers(self, block: dict[str, Floats]) -> NumberTally:
        values = np.array(list(block.values()))
        gaps = ~np.isfinite(values)
        values[gaps] = np.nan
        n_obs = len(self.groups) if self.frequencies is None else self.frequencies.sum()
        n_bins = 2 * int(np.clip(np.sqrt(n_obs) / 2, 1, _MOST_BINS / 2))
        quantiles = self._quantiles(values, gaps, n_bins)
        # A heap on one value spans two quantiles. Lowering the first gives the heap a bin of its own.
        edges = quantiles[:, :-1]
        edges = np.where(edges == quantiles[:, 1:], np.nextafter(edges, -np.inf), edges)
        bins = np.zeros(values.shape, dtype=np.uint8)
        for rows in block_slices(len(self.groups), _CACHED_ROWS):  # Quicker than a binary search for each value.
            for edge in edges.T:
                bins[:, rows] += (values[:, rows] > edge[:, None]).view(np.uint8)
        bins[gaps] = n_bins
        medians = quantiles[:, n_bins // 2 - 1]
        values -= medians[:, None]  # Or a large common offset would take the digits of the sums.
        values[gaps] = 0
        keys = np.arange(len(values))[:, None] * self.n_groups + self.groups
        weighted = values if self.frequencies is None else values * self.frequencies
        sums: Any = np.bincount(keys.ravel(), weighted.ravel(), len(values) * self.n_groups).reshape(len(values), -1)
        spans = quantiles[:, -2] - quantiles[:, 0]
        return NumberTally(list(block), self._counts(bins, n_bins + 1), sums, medians, spans)

    def _quantiles(self, values: Floats, gaps: NDArray[np.bool_], n_bins: int) -> Floats:
        """The upper end of each bin. Whole-number ranks make it the same for frequencies as for repeated rows."""
        totals = (~gaps).sum(axis=1) if self.frequencies is None else (~gaps @ self.frequencies).astype(np.int64)
        ranks = -(-totals[:, None] * np.arange(1, n_bins + 1) // n_bins)
        if self.frequencies is None:
            return np.take_along_axis(np.sort(values), ranks - 1, axis=1)
        order = np.argsort(values)
        places = np.array(list(map(np.searchsorted, self.frequencies[order].cumsum(axis=1), ranks)))
        return np.take_along_axis(values, np.take_along_axis(order, places, axis=1), axis=1)

    def _counts(self, cells: NDArray[Any], n_cells: int) -> Floats:
        """Shape (columns, cells, groups), from the cell of each column and row."""
        keys = np.arange(len(cells))[:, None] * n_cells + cells
        keys *= self.n_groups
        keys += self.groups
        weights = None if self.frequencies is None else np.tile(self.frequencies, len(cells))
        counts = np.bincount(keys.ravel(), weights, len(cells) * n_cells * self.n_groups)
        return counts.reshape(len(cells), n_cells, self.n_groups).astype(np.float64)


def _level_text(level: object) -> str:
    """A gap makes a column of whole numbers a column of floats, which should not show."""
    return str(level).removesuffix(".0") if isinstance(level, float | np.floating) else str(level)
