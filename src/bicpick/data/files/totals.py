"""A spreadsheet's last row is often a total, which must not pass for an observation."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bicpick.core.notes import Note

_TOTAL = re.compile(r"(?:grand )?(?:total\w*|sum|summe|suma|somme|gesamt\w*|итого|всего|合计|合計|جمع|مجموع):?", re.I)
_MEAN = re.compile(r"(?:mean|average|avg|mittelwert|moyenne|media|promedio):?", re.I)


def check_last_row(frame: pd.DataFrame, cells: Sequence[str]) -> tuple[bool, list[Note]]:
    """Whether to drop the last row, given its `cells`: only if both its label and its numbers say so."""
    numbers = [column.to_numpy(dtype=float) for _, column in frame.items() if column.dtype.kind in "if"]
    numbers = [column for column in numbers if np.isfinite(column[-1]) and np.isfinite(column[:-1]).sum() > 1]
    with np.errstate(all="ignore"):
        are_sums = [abs(np.nansum(column[:-1]) / column[-1] - 1) < 2e-3 for column in numbers]
        are_means = [abs(np.nanmean(column[:-1]) / column[-1] - 1) < 1e-2 for column in numbers]
    line = frame.index[-1]
    label = next(filter(_TOTAL.fullmatch, cells), None)
    if label and any(are_sums):
        return True, [Note("lines_skipped", f"Left out line {line} ('{label}'), which is the sum of the rows above.")]
    is_lone_label = label is not None and not any((column.iloc[:-1] == label).any() for _, column in frame.items())
    is_sum = (
        len(frame) > 5
        and bool(numbers)
        and all(are_sums)
        and any(abs(c[-1]) > 2 * np.nanmax(abs(c[:-1])) for c in numbers)
    )
    if is_lone_label or is_sum or (any(map(_MEAN.fullmatch, cells)) and numbers and all(are_means)):
        message = f"Line {line} looks like a summary of the rows above, but was used as data. If it is one, remove it."
        return False, [Note("summary_row", message, doubt=True)]
    return False, []
