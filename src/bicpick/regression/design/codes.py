"""Numbers such as 99 and -999 that stand for a missing value. They are told by their digits and their distance."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pandas as pd

from bicpick.core.notes import Note, counted, listed
from bicpick.data.frames import float_values, is_number_column
from bicpick.regression.design.blocks import number_blocks, plain_and_others

_CODE = re.compile(r"-?(9*[789]|9{2,}\.9+|9{2,}[0-6]|7{2,}|8{2,}|3276[78]|65535|214748364[78])|-[1-6]")
_N_KEPT, _MOST_CODES = 10, 3


@dataclass(frozen=True)
class ColumnEnds:
    """Each numeric column's outermost values, counted. Where neither end looks like a code, the two ends suffice."""

    counts: Mapping[str, Mapping[float, int]] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame, names: Iterable[str]) -> "ColumnEnds":
        names, counts = list(names) if len(frame) else [], dict[str, Mapping[float, int]]()
        plain, others = plain_and_others(frame, names)
        rest = (([name], float_values(frame[name])[None]) for name in others if is_number_column(frame[name]))
        for own, block in chain(number_blocks(frame, plain), rest):
            lows, highs = np.fmin.reduce(block, axis=1).tolist(), np.fmax.reduce(block, axis=1).tolist()
            for name, values, low, high in zip(own, block, lows, highs, strict=True):
                if _is_code(low) or _is_code(high):
                    counts[name] = _outermost(pd.Series(values).value_counts(sort=False))
                elif math.isfinite(low) and math.isfinite(high):
                    counts[name] = {low: 1, high: 1}
        return cls({name: counts[name] for name in names if name in counts})

    def merge(self, other: "ColumnEnds") -> "ColumnEnds":
        counts = dict(self.counts)
        for name, own in other.counts.items():
            both = Counter(counts.get(name, {})) + Counter(own)
            counts[name] = _outermost(pd.Series(both)) if len(both) > 8 * _N_KEPT else both
        return ColumnEnds(counts)

    def notes(self) -> list[Note]:
        found = []
        for name, counts in self.counts.items():
            if len(counts) <= 2:  # A code needs a range to stand apart from.
                continue
            mirrored = Counter({-value: count for value, count in counts.items()})
            if codes := [*(-code for code in _far_codes(mirrored, -1)), *_far_codes(counts, 1)]:
                rest, n_rows = counts.keys() - set(codes), sum(counts[code] for code in codes)
                found.append(
                    f"'{name}' has {listed(map(_written, codes))} in {counted(n_rows, 'row')}, and otherwise runs from "
                    f"{min(rest):.6g} to {max(rest):.6g}"
                )
        message = (
            f"Possible codes for missing values were taken as measurements: {'; '.join(found[:8])}"
            f"{f'; and {len(found) - 8:,} more' * (len(found) > 8)}. If they are codes, set them to NaN, or name each "
            "with --missing, which applies to every column."
        )
        gist = "Some values look like codes for missing."
        return [Note("missing_code", message, doubt=True, gist=gist)] if found else []


def _written(value: float) -> str:
    return f"{value:.7g}" if value % 1 else f"{value:.0f}"  # Seven digits, since it may have been a float32.


def _is_code(value: float) -> bool:
    if abs(value) < 99 and 1e-4 < value % 1 < 1 - 1e-4:
        return False
    return bool(_CODE.fullmatch(_written(value))) or 1e20 <= abs(value) < np.inf


def _outermost(counts: pd.Series) -> Counter[float]:
    order = np.argsort(counts.index.to_numpy())
    kept = counts.iloc[np.union1d(order[:_N_KEPT], order[-_N_KEPT:])]
    return Counter(dict(zip(map(float, kept.index), kept.tolist(), strict=True)))


def _far_codes(counts: Mapping[float, int], sign: int) -> list[float]:
    """The codes at the top of values that were multiplied by `sign`."""
    values = sorted(counts)
    for n_codes in range(min(_MOST_CODES, len(values) - 2), 0, -1):
        codes, rest = values[-n_codes:], values[:-n_codes]
        if not all(_is_code(sign * code) for code in codes):
            continue
        while len(rest) > 2 and _is_code(sign * rest[0]) and rest[1] - rest[0] > rest[-1] - rest[1]:
            rest = rest[1:]  # Codes at the other end are no part of the range.
        gap, span, size = codes[0] - rest[-1], rest[-1] - rest[0], codes[-1]
        n_rows, n_beside = sum(counts[code] for code in codes), max(counts[value] for value in rest[-3:])
        is_heap = n_rows >= 5 * n_beside and len(rest) >= _N_KEPT
        is_scale = rest == [rest[0] + step for step in range(len(rest))] and rest[0] % 1 == 0
        if size <= 0:
            is_apart = False
        elif sign < 0 and rest[-1] <= 0:  # The only negative values.
            is_apart = size >= 99 or (n_rows >= 3 and (is_heap or size >= 7) and -rest[0] >= min(size, 1))
        elif size < 10:  # 9 on a rating scale.
            is_apart = sign > 0 and size == 9 and is_scale and rest[0] in (0, 1) and gap >= 2 and n_rows >= 5
        elif n_rows >= 3:
            is_apart = (gap >= span and (len(rest) > 4 or is_scale or size >= 99)) or (is_heap and gap >= span / 10)
        else:
            is_apart = size >= 99 and gap >= 3 * span
        if is_apart:
            return codes
    return []
