"""Numbers that go with each row of a table, such as how often it occurred."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.core.errors import BicpickError
from bicpick.data.frames import float_values, is_number_column, require_columns

_MOST_OBSERVATIONS = 2**53  # Up to here, floats count exactly.


def given_per_row(role: str, given: Any, frame: pd.DataFrame) -> pd.Series:
    """The column that `given` names, or its own values, numbered from 0."""
    if isinstance(given, str):
        require_columns(frame, [given])
        return frame[given].reset_index(drop=True)
    if np.shape(given) != (len(frame),):
        raise BicpickError(f"{role} must name a column, or give one number for each of the {len(frame):,} rows.")
    if isinstance(given, pd.Series) and not given.index.equals(frame.index) and given.index.isin(frame.index).all():
        raise BicpickError(f"{role} has the data's index in another order; reindex it, or pass plain values.")
    return pd.Series(np.asarray(given), name=role).infer_objects()


def checked_frequencies(column: pd.Series) -> NDArray[np.float64]:
    """A new array of whole numbers, NaN where missing."""
    if not is_number_column(column) and column.notna().any():
        raise BicpickError(f"Frequencies must be whole numbers, but '{column.name}' is not numeric; convert it first.")
    values = np.array(float_values(column))
    if (bad := np.flatnonzero((values < 0) | (values > np.floor(values)))).size:
        raise BicpickError(
            f"Frequencies must be whole numbers of at least 0, but row {bad[0] + 1} has {values[bad[0]]:g}. "
            "They count repeated rows; sampling weights would overstate the evidence."
        )
    if np.nansum(values) > _MOST_OBSERVATIONS:
        raise BicpickError(f"The frequencies add up to {np.nansum(values):g}, too many to count; check the column.")
    return values
