"""The one reader behind every command."""

from dataclasses import dataclass

import pandas as pd

from bicpick.errors import BicpickError
from bicpick.notes import Note


@dataclass(frozen=True)
class InputTable:
    """A file's rows, with columns typed as numbers or text, and notes on what reading assumed."""

    frame: pd.DataFrame
    notes: tuple[Note, ...] = ()


def read_table(path: str) -> InputTable:
    try:
        return InputTable(pd.read_csv(path))
    except (OSError, ValueError) as error:
        raise BicpickError(f"Cannot read '{path}': {error}") from error
