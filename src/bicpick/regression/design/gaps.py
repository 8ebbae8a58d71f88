"""Missing values: which columns cost the rows, and the coding that keeps a row whose predictor is missing."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.core.notes import Note, counted, listed, quoted
from bicpick.regression.model_space import Floats, Masks

_KEEP = "missing='keep' (--keep-missing)"
_MOST_PATTERNS, _MOST_BLAMED = 2_000, 8
_MOST_OF_THEM = 0.8


def has_gap(frame: pd.DataFrame, names: Iterable[str]) -> Masks:
    """For each row, whether any of these columns is missing."""
    return reduce(np.logical_or, (frame[name].isna().to_numpy() for name in names), np.zeros(len(frame), dtype=bool))


def spread(present: Any, is_gap: Masks, coding: Floats | None, fill: Floats | None, width: int) -> NDArray[Any]:
    """A variable's values in all rows, from those `present`. Without a `fill`, a gap gets any that are harmless."""
    if coding is None:
        return _with_indicator(present, is_gap, np.zeros(width) if fill is None else fill)[:width]
    codes = np.full(len(is_gap), coding.shape[1] - 1, dtype=np.int32)
    codes[~is_gap] = present
    return codes


def _with_indicator(present: Floats, is_gap: Masks, fill: Floats) -> Floats:
    """Columns by rows: `present` in the rows without a gap and `fill` in the others, and then their indicator."""
    columns = np.empty((len(fill) + 1, len(is_gap)))
    columns[:-1, ~is_gap], columns[:-1, is_gap], columns[-1] = present, fill[:, None], is_gap
    return columns


def with_gap_level(coding: Floats, fill: Floats) -> Floats:
    """A factor's columns by levels, with a last level for the gaps."""
    return _with_indicator(coding, np.arange(coding.shape[1] + 1) == coding.shape[1], fill)


@dataclass(frozen=True)
class PredictorGaps:
    """The rows that lack only predictors. `patterns` counts them by the columns that they lack: the commonest only."""

    n_rows: int = 0
    by_column: Counter[str] = field(default_factory=Counter)
    patterns: Counter[frozenset[str]] = field(default_factory=Counter)

    @classmethod
    def of(cls, gaps: Mapping[str, Masks], rows: Masks) -> "PredictorGaps":
        """`gaps` is by predictor, and only `rows` are counted."""
        lacking = (name for name, is_gap in gaps.items() if np.count_nonzero(is_gap))
        if not (gaps := {name: own for name in lacking if (own := gaps[name] & rows).any()}):
            return cls()
        names, matrix = np.array(list(gaps), dtype=object), np.array(list(gaps.values()))
        matrix = matrix[:, matrix.any(axis=0)]
        packed = np.ascontiguousarray(np.packbits(matrix, axis=0).T)
        _, firsts, counts = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
        patterns = Counter({frozenset(names[matrix[:, firsts[place]]]): int(counts[place]) for place in commonest})
        return cls(matrix.shape[1], Counter(dict(zip(names, matrix.sum(axis=1).tolist(), strict=True))), patterns)

    def merge(self, other: "PredictorGaps") -> "PredictorGaps":
        patterns = Counter(dict((self.patterns + other.patterns).most_common(_MOST_PATTERNS)))
        return PredictorGaps(self.n_rows + other.n_rows, self.by_column + other.by_column, patterns)

    def advice(self) -> str:
        """How to get these rows back, where they were dropped. The columns with most gaps are blamed first."""
        if not self.n_rows:
            return ""
        names = [name for name, _ in self.by_column.most_common(_MOST_BLAMED)]
        for n_blamed in range(1, len(names) + 1):
            n_back = sum(count for pattern, count in self.patterns.items() if pattern.issubset(names[:n_blamed]))
            if n_back >= _MOST_OF_THEM * self.n_rows:
                break
        least = "at least " * (self.patterns.total() < self.n_rows)
        without = f"Without {quoted(names[:n_blamed])}, {least}{counted(n_back, 'row')} would be kept. "
        return f"{without * (n_back > 0)}With {_KEEP}, {counted(self.n_rows, 'row')} would be kept."

    def notes(self) -> list[Note]:
        """Where these rows were kept."""
        where = listed(f"'{name}' ({count:,})" for name, count in self.by_column.most_common())
        message = (
            f"Kept {counted(self.n_rows, 'row')} with missing values in {where}. In a factor they are one more level. "
            "In numbers they are filled with the mean and marked by an indicator, which enters with the term. This "
            "suits prediction, and blanks that mean 'has none'. Otherwise it can bias coefficients and the choice of "
            "terms, even if values are missing at random; for inference, use multiple imputation."
        )
        if lone := [name for name, count in self.by_column.items() if count <= 2]:
            message += (
                f" With only one or two missing, as in {quoted(lone, most=4)}, the indicator's parameter lowers the "
                "term's probability for little gain; fill or remove such rows."
            )
        return [Note("gaps_kept", message)] if self.n_rows else []
