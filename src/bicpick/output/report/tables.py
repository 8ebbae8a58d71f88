"""A result's tables as CSV, Markdown and LaTeX, in which a name is only ever text."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from bicpick.core.checks import one_of
from bicpick.core.comparison import Comparison
from bicpick.core.display import Table, printable
from bicpick.core.writing import FilePath, csv_text

# An underscore inside a word has no meaning. The colon and the point would start a link.
_MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]<>|$~&^@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LATEX_SIGNS = {
    **{sign: "\\" + sign for sign in "#$%&_{}"},
    **{sign: "{" + sign + "}" for sign in "[]*"},  # At the start of a row, they would be arguments of \\.
    "\\": r"\textbackslash{}",
    "~": r"\ensuremath{\sim}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}
_LATEX_PIECES = re.compile(r"[^\x00-\x7f]+|-(?=-)|.")
_PDFLATEX_SIGNS = "ßæÆøØœŒłŁ°µ±\u00d7\u2013—\u2018\u2019“”…€£²³"
_PDFLATEX_ACCENTED = re.compile("[A-Za-z][\u0300-\u0303\u0308\u030a\u030c\u0327]")
_LETTERS_PER_LINE = 68  # In an article at its usual size.
_MOST_COLUMNS = 10
_UNICODE_MACRO = (
    "% XeLaTeX and LuaLaTeX print other scripts, given a font that has them; pdfLaTeX prints their code points.\n"
    r"\providecommand{\bicpickunicode}[2]{\ifdefined\Umathchar#1\else#2\fi}"
)


def as_csv(comparison: Comparison) -> str:
    """Every model, at full precision. The best of each count has its fit indices too, if the result has any."""
    whole = comparison.to_dict()
    key = "n_components" if whole["task"] == "clusters" else "n_clusters"
    indices = {(row[key], row["family"]): row for row in whole.get("fit_indices", ())}
    models = [model | indices.get((model.get(key), model.get("family")), {}) for model in whole["models"]]
    keys = list(dict.fromkeys(key for model in models for key in model))
    return csv_text([keys, *([_csv_cell(model.get(key)) for key in keys] for model in models)])


def _csv_cell(value: object) -> str:
    return "" if value is None else " + ".join(map(str, value)) if isinstance(value, list) else str(value)


def as_markdown(tables: Sequence[Table]) -> str:
    return "\n\n".join(map(_markdown_table, tables)) + "\n"


def _markdown_table(table: Table) -> str:
    columns = []
    for column in table.columns:
        cells = [_markdown_text(cell) for cell in (column.heading, *column.cells)]
        width = max(3, *map(len, cells))
        cells = [cell.rjust(width) if column.numeric else cell.ljust(width) for cell in cells]
        columns.append([cells[0], "-" * (width - 1) + (":" if column.numeric else "-"), *cells[1:]])
    grid = "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    caption = f"**{_markdown_text(table.title.strip())}.** {_markdown_text(table.definitions)}".rstrip()
    return "\n\n".join(filter(None, [caption, grid, _markdown_text(table.footer)]))


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", printable(text))


def as_latex(tables: Sequence[Table]) -> str:
    body = "\n\n".join(map(_latex_table, tables))
    macro = [_UNICODE_MACRO] if r"\bicpickunicode{" in body else []
    return "\n".join([r"% Needs \usepackage{booktabs}.", *macro, body, ""])


def _latex_table(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (_latex_cell(cell, column.numeric) for cell, column in zip(cells, table.columns, strict=True))
        return " & ".join(texts) + r" \\"

    def side(cells: Sequence[str], is_numeric: bool) -> str:
        return "r" if is_numeric else "l" if max(map(len, cells), default=0) <= 36 else r"p{0.36\linewidth}"

    n_letters = sum(min(max(map(len, (column.heading, *column.cells))), 30) + 2 for column in table.columns)
    is_wide = len(table.columns) > _MOST_COLUMNS  # It then reaches into both margins alike.
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        r"\footnotesize\setlength{\tabcolsep}{3pt}" if n_letters > _LETTERS_PER_LINE else "",
        rf"\caption{{{_latex_text(f'{table.title}. {table.definitions}'.rstrip())}}}",
        r"\makebox[\linewidth]{%" if is_wide else "",
        rf"\begin{{tabular}}{{{''.join(side(column.cells, column.numeric) for column in table.columns)}}}",
        r"\toprule",
        line([column.heading for column in table.columns]),
        r"\midrule",
        *map(line, table.rows),
        r"\bottomrule",
        r"\end{tabular}" + "}" * is_wide,
        rf"\par\smallskip{{\footnotesize {_latex_text(table.footer)}\par}}" if table.footer else "",
        r"\end{table}",
    ]
    return "\n".join(filter(None, lines))


def _latex_cell(cell: str, is_numeric: bool) -> str:
    return "$-$" + _latex_text(cell[1:]) if is_numeric and re.match(r"-\d", cell) else _latex_text(cell)


def _latex_text(text: str) -> str:
    return _LATEX_PIECES.sub(_latex_piece, unicodedata.normalize("NFC", printable(text)))


def _latex_piece(match: re.Match[str]) -> str:
    piece = match[0]
    if piece == "-" and match.string.startswith("-", match.end()):
        return "-{}"  # Two hyphens would join into a dash.
    if piece.isascii():
        return _LATEX_SIGNS.get(piece, piece)
    if all(map(_is_in_pdflatex, piece)):
        return piece
    return rf"\bicpickunicode{{{piece}}}{{{' '.join(f'U+{ord(char):04X}' for char in piece)}}}"


def _is_in_pdflatex(char: str) -> bool:
    return char in _PDFLATEX_SIGNS or (
        char < "\u0180" and bool(_PDFLATEX_ACCENTED.fullmatch(unicodedata.normalize("NFD", char)))
    )


_EXPORTS: Mapping[str, Callable[[Comparison, FilePath], str]] = {
    ".csv": Comparison.to_csv,
    ".md": Comparison.to_markdown,
    ".tex": Comparison.to_latex,
}


def export_for(path: Path) -> Callable[[Comparison, FilePath], str]:
    return one_of("table format", path.suffix, _EXPORTS)
