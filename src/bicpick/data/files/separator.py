"""Which separator makes a table of a file's first lines.

Counting cells cannot tell `1,72;3,5` from `1,72,3,5`; what tells them apart is which split leaves numbers.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import TypeVar

from bicpick.core.notes import Note
from bicpick.data.files.numbers import spelling_of
from bicpick.data.files.options import ONE_COLUMN, SEPARATORS, WHITESPACE

T = TypeVar("T")

_PADDING = re.compile(r"[ \t]{2,}|\t")
_SEPARATOR = re.compile("[\t;|,]")


def typical(rows: Sequence[T]) -> Sequence[T]:
    """Those of a file's first rows that are least likely to be titles."""
    return rows[max(1, len(rows) // 3) :][-40:] or rows


def without_padding(text: str) -> str:
    """A whitespace table with a single space between cells."""
    pieces = f"\n{text}\n".split('"')
    pieces[::2] = [_PADDING.sub(" ", piece).replace("\n ", "\n").replace(" \n", "\n") for piece in pieces[::2]]
    return '"'.join(pieces)[1:-1]


def trial_split(lines: Sequence[str], separator: str) -> list[list[str]]:
    if separator == WHITESPACE:
        lines = without_padding("\n".join(lines)).split("\n")
    try:
        return list(csv.reader(lines, delimiter=separator[0], skipinitialspace=separator[0] != " "))
    except csv.Error:  # A quote that never closes, which the real split will report.
        return [line.split(separator[0]) for line in lines]


def choose_separator(lines: Sequence[str], decimal: str | None) -> tuple[str, list[Note]]:
    lines = [line for line in lines if line.strip(" \t,;|") and not line.startswith("#")] or lines
    scores = {separator: _tidiness(lines, separator) for separator in SEPARATORS.values()}
    best = max(scores, key=scores.__getitem__)
    if not scores[best]:
        return ONE_COLUMN, []
    body = [line for line in typical(lines) if not spelling_of(line).is_missing]
    if best[0] not in ", " or sum(bool(spelling_of(line).marks) for line in body) < 0.8 * len(body):
        return best, []
    # Each whole line is a number, such as 1,72. The line above them says how many columns there are.
    first = next((position for position, line in enumerate(lines) if spelling_of(line).marks), 0)
    if first:
        return (best if len(trial_split(lines[first - 1 : first], best)[0]) > 1 else ONE_COLUMN), []
    if best != ",":
        return best, []
    if decimal == "," or any("," not in line or re.search(r",0\d", line) for line in body):
        return ONE_COLUMN, []
    message = (
        f"Read '{body[0]}' as separate numbers. If the file is one column of numbers with commas in them, "
        "pass --separator none."
    )
    return best, [Note("separator_assumed", message, doubt=True)]


def _tidiness(lines: Sequence[str], separator: str) -> float:
    """The share of rows of the commonest length, times how much their cells look like values."""
    rows = typical(trial_split(lines, separator))
    widths = Counter(len(row) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    if width < 2:
        return 0.0
    cells = [cell for row in rows if len(row) == width for cell in row[:30] if cell.strip()]
    if not cells or (separator[0] == " " and not any(spelling_of(cell).marks for cell in cells)):
        return 0.0
    likeness = fmean(1 if spelling_of(cell).marks else 0.1 if _SEPARATOR.search(cell) else 0.5 for cell in cells)
    return widths[width] / len(rows) * likeness * (0.9 if separator[0] == " " else 1)  # Text has spaces anyway.
