"""Which kind of variable a column is, from its values alone."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bicpick.clustering.sample import Floats
from bicpick.clustering.table.variables import CATEGORICAL, CONTINUOUS, COUNT, ORDINAL, TableVariable, labels_of
from bicpick.core.errors import BicpickError
from bicpick.data.levels import tally
from bicpick.data.screening import heaped_share
from bicpick.data.steps import recording_step

MOST_LEVELS = 1_000
_LONGEST_SCALE = 11  # From 0 to 10.
_ROWS_PER_LEVEL = 5  # With fewer, text is names, and numbers are a small sample of measurements.
_MOST_INFERRED_LEVELS = 60
_COMMON_SHARE = 1 / 3
_HEAP_RATIO = 5
_TIMES = ("date", "datetime", "time", "timedelta", "period")
_LEAST_VALUES = 10  # The components of a far longer table could fit fewer exactly, with an unbounded likelihood.
_SMALL_COUNT = 5  # Where a tenth of the whole numbers are no larger, a density is a poor model of them.


def variable_of_numbers(
    name: str, values: Floats, counts: Floats, given: str | None, *, n_obs: float, has_step: bool
) -> TableVariable | str:
    """Or why it is left out. `values` have no gaps, `counts` are their frequencies, and the table has `n_obs` in all.

    The recording step is sought only if it `has_step`.
    """
    levels, tallies = tally(values, counts)
    is_short = len(levels) <= min(_LONGEST_SCALE, tallies.sum() / _ROWS_PER_LEVEL)
    if given in (ORDINAL, CATEGORICAL) or (given is None and is_short):
        kind = given or (CATEGORICAL if len(levels) == 2 else ORDINAL)
        return TableVariable(name, kind, _checked_levels(name, levels.tolist()))
    heaps: list[float] = []
    while tallies.max() > 1 and len(heaps) < 3 and (heap := _heap(levels, tallies, given)) is not None:
        heaps.append(heap)
        levels, tallies = levels[levels != heap], tallies[levels != heap]
    kind = given or (COUNT if _are_counts(levels, tallies) and not np.any(np.mod(heaps, 1)) else CONTINUOUS)
    kind = kind if given or min(heaps, default=0) >= 0 else CONTINUOUS
    if kind == CONTINUOUS and (len(levels) < 2 or tallies.sum() < min(_LEAST_VALUES, n_obs / 10)):
        return "nearly constant" if heaps else "nearly empty"
    step = recording_step(levels, tallies) if has_step and kind == CONTINUOUS and tallies.max() > 1 else 0.0
    return TableVariable(name, kind, heaps=tuple(sorted(heaps)), step=step)


def variable_of_labels(column: pd.Series, counts: Floats, given: str | None, *, is_named: bool) -> TableVariable | str:
    """For a column that is not numbers; or why it is left out."""
    name, dtype = str(column.name), column.dtype
    is_ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    if given is None and (dtype.kind in "mM" or pd.api.types.infer_dtype(column) in _TIMES):
        return "dates or times"
    try:
        labels = labels_of(column)
    except TypeError:  # Cells that are lists, for one.
        return "neither numbers nor labels"
    levels = list(labels.categories)
    if len(levels) < 2:
        return "constant" if levels else "empty"
    if given in (CONTINUOUS, COUNT) or (given == ORDINAL and not is_ordered and len(levels) > 2):
        remedy = "code its levels as numbers, or make it an ordered category" if given == ORDINAL else "correct it"
        raise BicpickError(f"Column '{name}' cannot be {given}, as it is not numeric; {remedy}, or give another type.")
    most = min(_MOST_INFERRED_LEVELS, max(counts[labels.codes >= 0].sum() / _ROWS_PER_LEVEL, 2))
    if given is None and not is_named and len(levels) > most:
        return "too many different labels"
    kind = given or (ORDINAL if is_ordered and len(levels) > 2 else CATEGORICAL)
    return with_levels(TableVariable(name, kind), levels, column)


def with_levels(variable: TableVariable, more: Iterable[Any], column: pd.Series) -> TableVariable:
    """The levels are sorted, unless the column is a category with an order of its own."""
    levels = sorted({*variable.levels, *more})
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        ranks = {label: rank for rank, label in enumerate(labels_of(pd.Series(column.dtype.categories)))}
        levels.sort(key=lambda label: ranks.get(label, len(ranks)))
    return replace(variable, levels=_checked_levels(variable.name, levels))


def _are_counts(levels: Floats, tallies: Floats) -> bool:
    is_small = 0 <= levels[0] <= 1 and tallies[levels <= _SMALL_COUNT].sum() >= tallies.sum() / 10
    return bool(is_small and not np.any(levels % 1) and levels[-1] < 1e9)


def _heap(levels: Floats, tallies: Floats, given: str | None) -> float | None:
    """A zero, a floor, a ceiling, or a value that is too common to be only a favourite in rounding."""
    top = int(tallies.argmax())
    beside = np.delete(tallies[max(top - 2, 0) : top + 3], min(top, 2)).max(initial=0)
    if given != COUNT and beside and tallies[top] >= max(_COMMON_SHARE * tallies.sum(), _HEAP_RATIO * beside):
        return float(levels[top])  # However few the other values: a Student t would collapse onto this one.
    heap = heaped_share(levels, tallies)
    return heap[0] if heap and (heap[0] in (0, levels[0], levels[-1]) or heap[1] >= _COMMON_SHARE) else None


def _checked_levels(name: str, levels: list[Any]) -> tuple[Any, ...]:
    if len(levels) > MOST_LEVELS:
        raise BicpickError(
            f"Column '{name}' has {len(levels):,} different values, and the limit for categories is {MOST_LEVELS:,}. "
            "Group them, give the column another type, or leave it out."
        )
    return tuple(levels)
