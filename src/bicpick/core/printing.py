"""A result's opening lines, tables and notes, laid out for the terminal and for a notebook."""

import textwrap
from collections.abc import Sequence

from bicpick.core.display import Table, as_html, printable
from bicpick.core.notes import Note


def result_text(opening: Sequence[str], tables: Sequence[Table], notes: Sequence[Note], width: int) -> str:
    parts = ["\n".join(textwrap.fill(printable(line), width) for line in opening)]
    parts += [table.to_text(width) for table in tables]
    parts.append("\n".join(note_text(note, width) for note in notes))
    return "\n\n".join(filter(None, parts))


def note_text(note: Note, width: int) -> str:
    prefix = "Warning" if note.doubt else "Note"
    return textwrap.fill(f"{prefix}: {printable(note.message)}", width, subsequent_indent="  ")


def result_html(opening: Sequence[str], tables: Sequence[Table], notes: Sequence[Note]) -> str:
    headline, *rest = map(as_html, opening)
    paragraph = " ".join([f"<b>{headline}</b>", *rest])
    body = "".join(table.to_html() for table in tables)
    items = "".join(f"<li>{'<b>Warning:</b> ' * note.doubt}{as_html(note.message)}</li>" for note in notes)
    # These classes keep MathJax from reading dollar signs in names as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{paragraph}</p>{body}<ul>{items}</ul></div>'
