"""A workbook's sheet as text, so that it is read like any other table, and the dates that it stores."""

import csv
import datetime
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bicpick.core.checks import unknown
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, quoted
from bicpick.data.files.numbers import spelling_of


@dataclass(frozen=True)
class Sheet:
    """`rows` hold the stored values, from the sheet's row `first_line` on."""

    rows: list[list[Any]]
    first_line: int
    notes: Sequence[Note]

    @classmethod
    def of(cls, data: bytes, wanted: str | None) -> "Sheet":
        try:
            book = CalamineWorkbook.from_filelike(io.BytesIO(data))
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            names = [sheet.name for sheet in sheets]
            shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            candidates = map(book.get_sheet_by_name, shown if wanted is None else [_sheet_named(wanted, names)])
            sheet = next((sheet for sheet in candidates if sheet.start is not None), None)
        except CalamineError as error:
            message = f"Cannot open the file as a workbook ({error}). Unzip it, or save it as .xlsx."
            raise BicpickError(message) from error
        if sheet is None or sheet.start is None:
            raise BicpickError(f"The sheet is empty. Choose among {quoted(names, last='or')} with --sheet.")
        notes, rows = [], sheet.to_python()
        if wanted is None and (others := [name for name in shown if name != sheet.name]):
            message = f"Read the sheet '{sheet.name}'. To read {quoted(others, last='or')}, pass --sheet."
            notes.append(Note("sheet_assumed", message))
        if n_merged := _fill_merged(rows, sheet, *sheet.start):
            message = f"Repeated the value of {counted(n_merged, 'merged cell')} in every row that it spans."
            notes.append(Note("cells_merged", message))
        return cls(rows, sheet.start[0] + 1, notes)

    def text(self) -> str:
        """Tab-separated, with a line for each row of the sheet."""
        text = io.StringIO()
        text.write("\n" * (self.first_line - 1))
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_cell_text, row) for row in self.rows)
        return text.getvalue()

    def dated(self, column: pd.Series, j: int) -> NDArray[Any] | None:
        """The column that was read at position `j`, if it has only stored dates or only times. Its index is lines."""
        is_present = column.notna().to_numpy()
        stored = [self.rows[line - self.first_line][j] for line in column.index[is_present]]
        if all(isinstance(cell, datetime.date) for cell in stored):
            values = np.full(len(column), "NaT", "datetime64[us]")
        elif all(isinstance(cell, datetime.time | datetime.timedelta) for cell in stored):
            values = np.full(len(column), "NaT", "timedelta64[us]")
            stored = [pd.Timedelta(str(cell)) if isinstance(cell, datetime.time) else cell for cell in stored]
        else:
            return None
        values[is_present] = stored
        return values


def _fill_merged(rows: list[list[Any]], sheet: CalamineSheet, top: int, left: int) -> int:
    """Downwards only, since a title or a group's name across columns is no name for each. Returns how many."""
    n_filled = 0
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        i, j = first - top, column - left
        if last > first and 0 <= i < len(rows) - 1 and 0 <= j < len(rows[i]) and rows[i][j] != "":
            n_filled += 1
            for row in rows[i + 1 : last - top + 1]:
                row[j] = rows[i][j]
    return n_filled


def _sheet_named(wanted: str, names: list[str]) -> str:
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    known = by_position | {name.casefold(): name for name in names}
    if wanted.casefold() not in known:
        raise unknown("sheet", wanted, names)
    return known[wanted.casefold()]


def _cell_text(value: object) -> str:
    if not isinstance(value, float):
        return " ".join(str(value).replace("\x00", "").splitlines())
    text = repr(value).removesuffix(".0")
    # A stored 1.655 must never pass for 1655, whatever decimal commas the sheet has in cells of text.
    return text + "0" if text[-4:-3] == "." and spelling_of(text).is_ambiguous else text
