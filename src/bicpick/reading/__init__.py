"""The one reader behind every command."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

import pandas as pd
from numpy.typing import ArrayLike

from bicpick.errors import BicpickError
from bicpick.notes import Note
from bicpick.outputs import FilePath, write_csv


@dataclass(frozen=True)
class InputTable:
    """A file's rows, with columns typed as numbers or text, and notes on what reading assumed."""

    frame: pd.DataFrame
    cells: pd.DataFrame
    notes: tuple[Note, ...] = ()

    def write_with(self, path: FilePath, columns: Mapping[str, ArrayLike]) -> None:
        """Write the rows as they were in the file, followed by `columns`.

        Each has one entry per row of `frame`; None, NaN, NA and masked entries are left empty. A name
        that the file already uses gets a suffix: `cluster_2`.
        """
        out = self.cells.copy()
        for name, values in columns.items():
            while name in out:
                name += "_2"
            out[name] = ["" if pd.isna(value) else str(value).removesuffix(".0") for value in pd.Series(values)]
        write_csv(path, chain([list(out.columns)], out.itertuples(index=False)))


def read_table(path: str) -> InputTable:
    try:
        return InputTable(pd.read_csv(path), pd.read_csv(path, dtype=str, na_filter=False))
    except (OSError, ValueError) as error:
        raise BicpickError(f"Cannot read '{path}': {error}") from error
