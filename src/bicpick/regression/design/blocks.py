"""Columns of plain numbers, read many at a time. In a wide table, pandas spends more on a column than its rows cost."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np
import pandas as pd

from bicpick.regression.model_space import Floats
from bicpick.runtime.workers import block_slices

_BLOCK_CELLS, _LONG = 500_000, 5_000


def column_blocks(n_columns: int, n_rows: int) -> list[slice]:
    """A long column is a block of its own."""
    return block_slices(n_columns, 1 if n_rows > _LONG else _BLOCK_CELLS // max(n_rows, 1))


def plain_and_others(frame: pd.DataFrame, names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The columns that are NumPy's whole or real numbers, and the rest."""
    names, types = list(names), frame.dtypes.tolist()
    is_plain = [isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in types]
    plain = set(compress(frame.columns.tolist(), is_plain))
    return [name for name in names if name in plain], [name for name in names if name not in plain]


def number_blocks(frame: pd.DataFrame, plain: list[str]) -> Iterator[tuple[list[str], Floats]]:
    """Some of the names, with their values as columns by rows. A long column of floats is not copied."""
    places = {name: place for place, name in enumerate(frame.columns.tolist())}
    for block in column_blocks(len(plain), len(frame)):
        if len(names := plain[block]) == 1:
            yield names, frame[names[0]].to_numpy(np.float64)[None]
        else:
            yield (
                names,
                np.ascontiguousarray(frame.take([places[name] for name in names], axis=1).to_numpy(np.float64).T),
            )


def finite_columns(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, Floats]:
    """Those of plain numbers with no gap or infinity, each as a matrix of one row."""
    found: dict[str, Floats] = {}
    for own, values in number_blocks(frame, plain_and_others(frame, names)[0]):
        is_finite = np.all(np.isfinite(values), axis=1)
        found |= {name: values[place : place + 1] for place, name in enumerate(own) if is_finite[place]}
    return found
