"""Where the table stands in a text: its columns, its rows, and the titles, totals and footers around them."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, listed
from bicpick.data.files.cells import Cells, Row, check_width, is_blank, too_many_cells
from bicpick.data.files.header import Header, as_line, find_header
from bicpick.data.files.numbers import label_of, spelling_of
from bicpick.data.files.options import WHITESPACE, ReadOptions
from bicpick.data.files.separator import choose_separator, trial_split, without_padding

_HEAD_ROWS = 300
_FOOTER_ROWS = 20
_FOOTNOTE = re.compile(r"```|[#(*]|(?:source|notes?)\b", re.IGNORECASE)
_NOT_TEXT = re.compile(r"[\x01-\x08\x0e-\x19]")
_TOTAL = re.compile(r"(?:grand )?(?:total\w*|sum|summe|suma|somme|gesamt\w*|итого|всего|合计|合計|جمع|مجموع):?", re.I)
_MEAN = re.compile(r"(?:mean|average|avg|mittelwert|moyenne|media|promedio):?", re.I)


@dataclass(frozen=True)
class TableLayout:
    """`headings` has one entry per column, or is None; `indices` are the rows of data, and `lines` their lines."""

    headings: Sequence[str] | None
    width: int
    indices: NDArray[np.intp]
    lines: NDArray[np.intp]
    separator: str
    notes: Sequence[Note] = ()


@dataclass(frozen=True)
class Delimited:
    """Text that is ready to be split. `widest` is the most cells in any of its first lines."""

    data: bytes = field(repr=False)
    separator: str
    widest: int
    notes: Sequence[Note]
    is_ended: bool  # Whether its last line was.


def delimited(text: str, options: ReadOptions) -> Delimited:
    text, declared = _without_preamble(text, options.skip)
    head = [line[0] for line in islice(re.finditer(r"(?m)^.*\S.*", text), _HEAD_ROWS)]
    _check_is_table(head)
    separator, notes = options.separator or declared, list[Note]()
    if separator is None:
        separator, notes = choose_separator(head, options.decimal)
    widest = max(map(len, trial_split(head, separator)))
    check_width(widest)
    if separator == WHITESPACE:
        text = without_padding(text)
    is_ended = text.endswith("\n")
    return Delimited((text if is_ended else text + "\n").encode(), separator, widest, notes, is_ended)


def find_layout(cells: Cells, text: Delimited, options: ReadOptions) -> TableLayout:
    """Load `text` into `cells`, and find the table in it."""
    separator, widest, notes = text.separator, text.widest, list(text.notes)
    lines = cells.load_text(text.data, separator[0], widest)
    blank = cells.indices(is_blank("concat(*COLUMNS(*))"))
    filled = indices = np.delete(np.arange(len(lines)), blank)
    if not indices.size:
        raise no_rows()
    rows = _tidy_rows(cells, indices[:_HEAD_ROWS])
    header = find_header(rows, options.header, starts_here=options.skip > 0)
    skipped = {lines[indices[i]]: rows[i] for i in range(header.first_data) if i != header.position}
    indices = indices[header.first_data :]
    if not indices.size:
        raise no_rows()
    footer = _footer(cells, indices, lines) if header.width > 1 else []
    if footer:
        skipped |= zip(lines[indices[-len(footer) :]], footer, strict=True)
        indices = indices[: -len(footer)]

    headings = _headings(rows, header, separator)
    width = header.width if headings is None else len(headings)
    if blank.size:
        # A row of bare separators inside the table is an observation with nothing recorded, and keeps its place.
        above = filled[header.first_data - 1] if header.first_data else -1
        unrecorded = np.intersect1d(blank, cells.indices(f"c{width - 1} IS NOT NULL"))
        indices = np.sort(np.r_[indices, unrecorded[(above < unrecorded) & (unrecorded < indices[-1])]])
    if width == 1 and (n_empty := lines[indices[-1]] - lines[indices[0]] + 1 - len(indices)):
        notes.append(Note("lines_skipped", f"Passed over {counted(n_empty, 'empty line')} among the values."))
    if not text.is_ended and indices[-1] == len(lines) - 1 and len(cells.rows(indices[-1:])[0]) < width:
        message = (
            f"The file stops in the middle of line {lines[-1]}. If it was cut off, rows are missing; copy it again."
        )
        notes.append(Note("file_cut_short", message, doubt=True, gist="The file seems to be cut off."))
    if skipped:
        what = listed((f"line {line} ('{as_line(row)}')" for line, row in skipped.items()), most=3)
        could_be_data = any(sum(map(bool, row)) == width and not row[0].startswith("#") for row in skipped.values())
        notes.append(Note("lines_skipped", f"Not part of the table: {what}.", doubt=could_be_data))
    layout = TableLayout(headings, width, indices, lines[indices], separator, (*notes, *header.notes))
    _check_lengths(cells, layout, widest)
    return layout


class NoRowsError(BicpickError):
    """Among many files, an empty one is no fault."""


def no_rows() -> BicpickError:
    return NoRowsError("The file has no rows of data. Check that it was saved in full, and any --skip or --sheet.")


def _without_preamble(text: str, n_skipped: int) -> tuple[str, str | None]:
    """Skipped lines, and Excel's line `sep=;`, become empty so that the rest keep their numbers."""
    if n_skipped:
        rest = io.StringIO(text)
        text = "\n" * sum(1 for _ in islice(rest, n_skipped)) + rest.read()
    declared = re.match(r'"?sep=([^"\n])"?(?=\n)', text, re.IGNORECASE)
    return (text[declared.end() :], declared[1]) if declared else (text, None)


def _check_is_table(head: Sequence[str]) -> None:
    if not head:
        raise no_rows()
    start = "\n".join(head[:20])[:2000].lstrip()
    is_markup = re.match(r'\{\s*"|\[\s*[\[{]|<(?:\?xml|!doctype|html)|%PDF', start, re.IGNORECASE)
    if is_markup or len(_NOT_TEXT.findall(start)) > 2 + len(start) / 50:
        raise BicpickError("The file is not a table of text, nor Excel, Parquet, SPSS or Stata. Export it as CSV.")


def _tidy_rows(cells: Cells, indices: NDArray[np.intp]) -> list[Row]:
    return [tuple(map(label_of, row)) for row in cells.rows(indices)]


def _footer(cells: Cells, indices: NDArray[np.intp], lines: NDArray[np.intp]) -> list[Row]:
    """The last rows, if they are lone pieces of text that a blank line or their wording sets apart."""
    indices = indices[-_FOOTER_ROWS:]
    rows = _tidy_rows(cells, indices)
    footer: list[Row] = []
    for i in range(len(rows) - 1, 0, -1):
        is_footnote = _FOOTNOTE.match(rows[i][0]) and not any(spelling_of(cell).marks for cell in rows[i])
        if not is_footnote and (any(rows[i][1:]) or not spelling_of(rows[i][0]).is_word):
            break
        if is_footnote or lines[indices[i]] > lines[indices[i - 1]] + 1:
            footer = rows[i:]
    return footer


def _headings(rows: Sequence[Row], header: Header, separator: str) -> list[str] | None:
    if header.position is None:
        return None
    headings = [" ".join(cell.split()) for cell in rows[header.position]]
    if headings[0] == "#" and len(headings) == header.width + 1:  # As NumPy writes it: "# x y".
        del headings[0]
    elif headings[0].startswith("# "):
        headings[0] = headings[0][2:]
    body = rows[header.first_data :]
    # R's write.table gives the row names no heading. With commas, the extra cell is likelier half of a number.
    if separator == "," or len(headings) != header.width - 1 or not any(row[-1] for row in body):
        return headings
    firsts = {row[0] for row in body if row[0].isdecimal() or spelling_of(row[0]).is_word}
    return ["", *headings] if len(firsts) == len(body) else headings


def _check_lengths(cells: Cells, layout: TableLayout, widest: int) -> None:
    """Refuse a row whose cells may stand under the wrong names."""
    width, indices, lines = layout.width, layout.indices, layout.lines
    n_named = max((j + 1 for j, heading in enumerate(layout.headings or ["x"] * width) if heading), default=0)
    overflow = ", ".join(f"c{j}" for j in range(n_named, widest + 1))
    is_long = np.isin(indices, cells.indices(f"c{width} IS NOT NULL AND NOT {is_blank(f'concat({overflow})')}"))
    if is_long.any():
        raise too_many_cells(lines[is_long][0])
    if layout.separator[0] == " " and (is_short := np.isin(indices, cells.indices(f"c{width - 1} IS NULL"))).any():
        raise BicpickError(
            f"Line {lines[is_short][0]} has fewer than {width} cells, and spaces do not show which is missing. "
            "Write NA in empty cells and quote names with spaces; or pass --separator space if each space ends a cell."
        )


def check_last_row(frame: pd.DataFrame, cells: Sequence[str]) -> tuple[bool, list[Note]]:
    """Whether the last row, with these `cells`, is a total to drop: only if both its label and its numbers say so."""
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
    is_outlying = any(abs(column[-1]) > 2 * np.nanmax(abs(column[:-1])) for column in numbers)
    is_sum = len(frame) > 5 and all(are_sums) and is_outlying
    if is_lone_label or is_sum or (any(map(_MEAN.fullmatch, cells)) and numbers and all(are_means)):
        message = f"Line {line} looks like a summary of the rows above, but was used as data. If it is one, remove it."
        return False, [
            Note("summary_row", message, doubt=True, gist="A row that looks like a summary was used as data.")
        ]
    return False, []
