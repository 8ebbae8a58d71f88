"""Which of a file's first rows names the columns, and which is the first of data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile, zip_longest

from bicpick.core.notes import Note, shortened
from bicpick.data.files.cells import Row
from bicpick.data.files.numbers import spelling_of
from bicpick.data.files.separator import typical

_UNIT = re.compile(r"[\[(]\D.*[\])]|:?[-=]{3,}:?")  # Or the rule under a Markdown header.
_JSON = re.compile(r'\{".*\}')
_MOST_DESCRIPTIONS = 5


@dataclass(frozen=True)
class Header:
    """`position` and `first_data` count the rows that `find_header` was given; `width` is that of a typical row."""

    position: int | None
    first_data: int
    width: int
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class _Pattern:
    """What rows of data look like: how many cells they have, how many are filled, and where the numbers are."""

    width: int
    n_filled: int
    numeric: Sequence[int]
    is_numbered: bool

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "_Pattern":
        widths = Counter(map(len, rows))
        width = max(widths, key=lambda width: (widths[width], width))
        rows = [row for row in rows if len(row) == width]
        numeric = []
        for j, column in enumerate(zip(*rows, strict=True)):
            spellings = [spelling_of(cell) for cell in column]
            if sum(bool(one.marks) for one in spellings) >= max(1, sum(one.is_word for one in spellings)):
                numeric.append(j)
        firsts = _whole_numbers([row[0] for row in rows])
        return cls(width, max(map(_n_filled, rows)), numeric, _steps(firsts) == {1})

    def numbers(self, row: Row) -> list[str]:
        return [row[j] for j in self.numeric if j < len(row) and spelling_of(row[j]).marks]

    def n_words(self, row: Row) -> int:
        return sum(spelling_of(row[j]).is_word for j in self.numeric if j < len(row))

    def is_data(self, row: Row) -> bool:
        is_whole = _n_filled(row) > self.n_filled / 2 and not row[0].startswith("#")
        return is_whole and bool(self.numbers(row)) and not self.n_words(row)

    def n_names(self, row: Row) -> int:
        """Exported row numbers have an empty name, or none."""
        has_index = not row[0] or (self.is_numbered and len(row) == self.width - 1)
        return min(_n_filled(row) + has_index, self.n_filled)

    def fitness_as_header(self, row: Row) -> tuple[object, ...]:
        names = [cell for cell in row if cell not in ("", "#")]
        return (
            self.n_words(row) >= len(self.numbers(row)),
            len(names) <= self.width,
            self.n_names(row),
            self.n_words(row),
            len(set(names)) == len(names),  # Group names above the header repeat.
            not row[0].startswith(("#", "```")),
            not row[0].endswith(":") and not (self.width == 1 and " " in row[0]),
        )


def find_header(rows: Sequence[Row], has_header: bool | None, *, starts_here: bool) -> Header:
    """`rows` are the first that are not blank. With `starts_here`, none of them is a title."""
    pattern = _Pattern.of(typical([row for row in rows if not row[0].startswith("#")] or rows))
    if starts_here and has_header is not None:
        return _below(0, rows, pattern) if has_header else Header(None, 0, pattern.width)
    above = list(takewhile(lambda row: not pattern.is_data(row), rows))
    candidates = [
        position
        for position, row in enumerate(above[: 1 if starts_here else None])
        if pattern.n_names(row) > pattern.n_filled / 2 and _has_names(row, pattern)
    ]
    if candidates and has_header is not False:
        return _below(max(candidates, key=lambda position: pattern.fitness_as_header(rows[position])), rows, pattern)
    titles = takewhile(lambda row: _has_names(row, pattern) and not pattern.numbers(row), above[: len(rows) - 1])
    first = 0 if starts_here else len(list(titles))
    if has_header is not None:
        return _below(first, rows, pattern) if has_header else Header(None, first, pattern.width)
    return _without_words(first, rows, pattern)


def _has_names(row: Row, pattern: _Pattern) -> bool:
    """Words above the numbers; or words anywhere, in a row too short or a table of nothing but text."""
    is_unlike_data = len(row) < pattern.width and not pattern.numbers(row)
    return bool(pattern.n_words(row)) or (
        (is_unlike_data or not pattern.numeric or row[0].startswith("#"))
        and any(spelling_of(cell).is_word for cell in row)
    )


def _below(position: int, rows: Sequence[Row], pattern: _Pattern) -> Header:
    """The header is at `position`. Rows of units or descriptions may follow."""
    notes = []
    numbers = pattern.numbers(rows[position])
    if len(numbers) >= pattern.n_words(rows[position]) > 0 or any("." in cell or "," in cell for cell in numbers):
        notes.append(_doubt(rows[position], "the names of the columns", "--no-header"))
    below = rows[position + 1 : -1][:_MOST_DESCRIPTIONS]
    # A survey's export ends its descriptions with a row of JSON, which shows even above columns of text.
    n_described = max((k + 1 for k, row in enumerate(below) if all(map(_JSON.fullmatch, row))), default=0)
    if n_described and all(map(_JSON.fullmatch, rows[-1])):
        n_described = 0
    for row in below[n_described:]:
        words = [row[j] for j in pattern.numeric if j < len(row) and spelling_of(row[j]).is_word]
        # One word throughout a further row, such as "<LOD", is likelier a row of data.
        is_description = not pattern.numbers(row) and len(set(words) if n_described else words) >= 2
        own = [cell for cell, name in zip_longest(row, rows[position]) if cell and cell != name]  # Not merged with it.
        are_units = all(map(_UNIT.fullmatch, own)) and (not n_described or pattern.n_words(row))
        if not (is_description or are_units):
            break
        n_described += 1
    return Header(position, position + 1 + n_described, pattern.width, tuple(notes))


def _without_words(first: int, rows: Sequence[Row], pattern: _Pattern) -> Header:
    """No row has words above the numbers, so the first is data unless its numbers count off the columns."""
    row, body = rows[first], rows[first + 1 : first + 21]
    labels = _whole_numbers(pattern.numbers(row))
    others = [_whole_numbers(pattern.numbers(other)) for other in body]
    stands_out = bool(labels) and len(body) > 2 and not any(others)
    has_lone_word = any(
        spelling_of(cell).is_word and all(other[j : j + 1] != (cell,) for other in body) for j, cell in enumerate(row)
    )
    is_index = labels == list(range(len(labels))) and (stands_out or not row[0])
    is_series = _are_years(labels) or (_are_even(labels) and (stands_out or has_lone_word or len(labels) > 5))
    is_next_alike = any(_are_years(other) or _are_even(other) for other in others[:2])
    if labels and body and (is_index or (is_series and not is_next_alike)):
        notes = (_doubt(row, "the names of the columns", "--no-header"),) if row[0] else ()
        return Header(first, first + 1, pattern.width, notes)
    if stands_out or has_lone_word:
        note = _doubt(row, "data, and called the columns x1, x2 and so on", "--header")
    else:
        note = Note("no_header", "The file has no header, so the columns are called x1, x2, ...")
    return Header(None, first, pattern.width, (note,))


def _whole_numbers(cells: Sequence[str]) -> list[int]:
    return [int(cell) for cell in cells] if all(cell.isdecimal() and len(cell) < 10 for cell in cells) else []


def _steps(labels: Sequence[int]) -> set[int]:
    return {after - before for before, after in pairwise(labels)}


def _are_years(labels: Sequence[int]) -> bool:
    return min(_steps(labels), default=0) > 0 and all(1900 <= label <= 2100 for label in labels)


def _are_even(labels: Sequence[int]) -> bool:
    """Rising in equal steps, as wavelengths do."""
    return len(labels) > 2 and len(_steps(labels)) == 1 and labels[1] > labels[0]


def _doubt(row: Row, taken_for: str, flag: str) -> Note:
    message = f"Took the row '{as_line(row)}' for {taken_for}. If that is wrong, pass {flag}."
    return Note("header_assumed", message, doubt=True)


def _n_filled(row: Row) -> int:
    return sum(map(bool, row))


def as_line(row: Row) -> str:
    return shortened(" ".join(filter(None, row)))
