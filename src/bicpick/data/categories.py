"""Which of a model's categories a new value is, however a file or a library has typed it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, quoted, shortened, warn_of_doubts

GAP, UNSEEN = -1, -2
_MOST_REASONS = 5
_TRUTH = {"false": 0, "true": 1}
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?")


def as_label(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def level_places(levels: Sequence[Any], values: pd.Series) -> NDArray[np.intp]:
    """Each value's place among the levels, or `GAP` or `UNSEEN`.

    An equal level comes first, then one spelled alike, and last the only one with the same meaning.
    """
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:  # Cells that are lists, for one.
        raise BicpickError(f"Column '{values.name}' of the new rows does not hold labels; convert it.") from None
    equal, meanings = {level: place for place, level in enumerate(levels)}, list(map(_meaning, levels))
    uses = Counter(meanings)
    alike = {meaning: place for place, meaning in enumerate(meanings) if uses[meaning] == 1}
    places = [equal.get(value, equal.get(as_label(value), alike.get(_meaning(value), UNSEEN))) for value in distinct]
    return np.array([*places, GAP], dtype=np.intp)[codes]


def _meaning(value: object) -> Hashable:
    """The same for 1, 1.0, "1", "01", True and "TRUE", and for text that differs only in what nobody can see."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    text = unicodedata.normalize("NFC", as_label(value).strip())
    return Decimal(text) if _NUMBER.fullmatch(text.lower()) else _TRUTH.get(text.lower(), text)


@dataclass
class Unscored:
    """Collects the rows of one batch that get no prediction, so that one warning covers them all."""

    n_rows: int
    reasons: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rows = np.zeros(self.n_rows, dtype=bool)

    def add(self, rows: Any, reason: str) -> None:
        if len(rows):
            self.rows[rows], self.reasons[reason] = True, None

    def places(self, levels: Sequence[Any], values: pd.Series) -> NDArray[np.intp]:
        """`level_places`, noting the unseen ones. `values` is named, and indexed by place in the batch."""
        places = level_places(levels, values)
        unseen = values[places == UNSEEN]
        labels = quoted((shortened(as_label(value)) for value in unseen.drop_duplicates()), most=3)
        known = quoted(map(shortened, map(as_label, levels)), most=5)
        self.add(unseen.index, f"'{values.name}' has the unseen category {labels} (the model knows {known})")
        return places

    def warn(self) -> None:
        if self.reasons:
            share = f"{self.rows.sum():,} of {counted(self.n_rows, 'row')}"
            why = "; ".join(list(self.reasons)[:_MOST_REASONS])
            message = f"No prediction for {share}: {why}. Correct those values, or fit the model again with such rows."
            warn_of_doubts([Note("rows_unscored", message, doubt=True)])
