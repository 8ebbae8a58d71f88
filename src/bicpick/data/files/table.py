"""`InputTable`: what a command gets from a file, and the way back to one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bicpick.core.notes import Note
from bicpick.core.writing import FilePath, write_csv
from bicpick.data.files.cells import Cells
from bicpick.data.files.layout import TableLayout
from bicpick.data.files.numbers import label_of
from bicpick.data.frames import rows_named

_ROW_NUMBER = re.compile(r"\brow (\d+)\b(?! \(line)")


@dataclass(frozen=True)
class InputTable:
    """A file's rows, with columns typed as numbers, labels or dates, and notes on what reading assumed.

    The index of `frame` holds each row's line in the file. A column of numbers with stray words in it
    keeps both, for `frames.refuse_stray_words` to report if a search uses it.
    """

    frame: pd.DataFrame
    notes: tuple[Note, ...]
    cells: Cells = field(repr=False)
    layout: TableLayout = field(repr=False)
    names: Mapping[int, str] = field(repr=False)
    decimal: str = "."

    def text(self, name: str) -> list[str]:
        """A column as it is written, whatever it looks like."""
        position = next(j for j, known in self.names.items() if known == name)
        return [label_of(cell) for cell in next(self.cells.columns([position], self.layout.indices))]

    def located(self, message: str) -> str:
        """A search's refusal, with the line of the file after any row that it names.

        Searches count rows of data from 1, which a title or an empty row puts out of step with the file.
        """

        def with_line(row: re.Match[str]) -> str:
            position = int(row[1]) - 1
            return rows_named(np.array([position]), self.frame.index) if 0 <= position < len(self.frame) else row[0]

        return " ".join([_ROW_NUMBER.sub(with_line, message), *left_out_hints(message, self.notes)])

    def write_with(self, path: FilePath, columns: Mapping[str, ArrayLike]) -> None:
        """Write the rows as they were in the file, followed by `columns`.

        Each has one entry per row of `frame`; None, NaN, NA and masked entries are left empty. A name
        that the file already uses gets a suffix: `cluster_2`.
        """
        headings = list(self.layout.headings or (f"x{j + 1}" for j in range(self.layout.width)))
        kept = [j for j, heading in enumerate(headings) if heading or j in self.names]
        headings = [headings[j] for j in kept]
        for name in columns:
            headings.append(unused_name(name, set(headings)))
        added = zip(*map(self._as_cells, columns.values()), strict=True)
        rows = map(tuple.__add__, self.cells.whole_rows(kept, self.layout.indices), added)
        separator = "\t" if Path(path).suffix.lower() == ".tsv" else ";" if self.layout.separator == ";" else ","
        write_csv(path, chain([headings], rows), separator)

    def _as_cells(self, values: ArrayLike) -> Iterator[str]:
        column = pd.Series(values)
        if len(column) != len(self.frame):
            raise ValueError(f"Expected {len(self.frame)} entries, one for each row, but got {len(column)}.")
        for value, is_missing in zip(column, column.isna(), strict=True):
            if is_missing:
                yield ""
            elif isinstance(value, float):
                yield repr(float(value)).removesuffix(".0").replace(".", self.decimal)
            else:
                yield str(value)


def left_out_hints(message: str, notes: Sequence[Note]) -> list[str]:
    """Why a column that a refusal names may not be there."""
    names = re.findall(r"'[^']+'", message)[:1]
    return [note.message for note in notes if note.code == "row_labels" and any(name in note.message for name in names)]


def unused_name(name: str, taken: set[str]) -> str:
    candidates = chain([name], (f"{name}_{copy}" for copy in range(2, len(taken) + 3)))
    return next(candidate for candidate in candidates if candidate not in taken)
