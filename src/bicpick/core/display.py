"""Tables of text for people: the terminal, the notebook and every export draw from these."""

import html
import math
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Column:
    """A heading and its cells, already rounded. Numbers align right, and the last column may be prose that `wraps`.

    `meaning` defines the heading or the cells, in sentences, for the caption of an exported table.
    """

    heading: str
    cells: Sequence[str]
    numeric: bool = True
    in_terminal: bool = True  # It has no room for some.
    wraps: bool = False
    meaning: str = ""


@dataclass(frozen=True)
class Table:
    """One that `leads` says what was found, and is shown before those that weigh the evidence."""

    title: str
    columns: Sequence[Column]
    footer: str = ""
    leads: bool = False

    @property
    def definitions(self) -> str:
        """What the labels mean, for a reader who has only this table."""
        return " ".join(dict.fromkeys(column.meaning for column in self.columns if column.meaning))

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    def to_text(self, width: int = 100) -> str:
        padded: list[list[str]] = []
        for column in (column for column in self.columns if column.in_terminal):
            cells = [in_reading_order(printable(cell)) for cell in (column.heading, *column.cells)]
            if column.wraps:
                indent = sum(display_width(before[0]) + 2 for before in padded)
                padded.append([_wrapped(cell, indent, width) for cell in cells])
                continue
            widest = max(map(display_width, cells))
            gaps = [" " * (widest - display_width(cell)) for cell in cells]
            padded.append([gap + c if column.numeric else c + gap for c, gap in zip(cells, gaps, strict=True)])
        lines = ["  ".join(cells).rstrip() for cells in zip(*padded, strict=True)]
        return "\n".join(filter(None, [printable(self.title), *lines, textwrap.fill(printable(self.footer), 100)]))

    def to_html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            sides = ("right" if column.numeric else "left" for column in self.columns)
            starts = (f'<{tag} style="text-align:{side}">' for side in sides)
            parts = (f"{start}{as_html(cell)}</{tag}>" for start, cell in zip(starts, cells, strict=True))
            return f"<tr>{''.join(parts)}</tr>"

        caption = f"<caption>{as_html(self.title)}</caption>" if self.title else ""
        head = row("th", [column.heading for column in self.columns])
        body = "".join(row("td", cells) for cells in self.rows)
        footer = f"<p>{as_html(self.footer)}</p>" if self.footer else ""
        return f"<table>{caption}<thead>{head}</thead><tbody>{body}</tbody></table>{footer}"


def findings_first(tables: Iterable[Table]) -> list[Table]:
    return sorted(tables, key=lambda table: not table.leads)


_DIRECTION_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a name cannot steer the terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") or char in _DIRECTION_CONTROLS else char
        for char in text
    )


_END_OF_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc][\\d _]*+(?=$|[,'():;+~])")


def in_reading_order(text: str) -> str:
    """`text` with an invisible mark after each right-to-left name, or the numbers that follow would swap places."""
    return text if text.isascii() else _END_OF_RIGHT_TO_LEFT.sub("\\g<0>\u200e", text)


def as_html(text: str) -> str:
    """Escaped, and isolated so that right-to-left text cannot reorder its neighbours."""
    return f"<bdi>{html.escape(printable(text))}</bdi>"


def _wrapped(text: str, indent: int, width: int) -> str:
    room = max(width - indent, 20)
    for n_letters in range(room, 0, -1):  # Some letters are twice as wide.
        lines = textwrap.wrap(text, n_letters, break_on_hyphens=False)
        if all(display_width(line) <= room for line in lines):
            break
    return ("\n" + " " * indent).join(lines)


def display_width(text: str) -> int:
    """In a terminal's cells."""
    visible = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


def fixed(value: float | None, decimals: int = 2) -> str:
    """A score or a likelihood: a fixed number of decimals, or a dash."""
    return "-" if value is None or not math.isfinite(value) else f"{value:z.{decimals}f}"


def significant(value: float | None, digits: int = 4) -> str:
    """An estimate in the data's own units, whatever their size."""
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{value:z.{digits}g}"


def probability(value: float | None) -> str:
    """Three decimals, never rounded to certainty."""
    if value is None or math.isnan(value):
        return "-"
    return ">0.999" if value > 0.9995 else "<0.001" if value < 0.0005 else f"{value:.3f}"
