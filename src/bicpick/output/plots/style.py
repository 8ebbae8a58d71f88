"""The look that all figures share."""

import textwrap
from typing import Any

from matplotlib.figure import Figure

from bicpick.core.comparison import Comparison
from bicpick.core.display import printable
from bicpick.core.notes import shortened

INK, MUTED, FAINT = "#1f2933", "#7b8794", "#d9dee4"
MAIN, WINNER = "#0072b2", "#d55e00"
# Okabe and Ito's colours first, which stay distinct under colour blindness.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#8c8c00", "#8c564b", "#c2185b")

_LONGEST_TITLE, _LETTERS_PER_INCH, _TITLE_LINE = 600, 9.3, 0.2

STYLE: Any = {
    "axes.edgecolor": MUTED,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "font.size": 10,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
    "svg.fonttype": "none",  # Text stays text: it can be edited, and the viewer's fonts cover every script.
    "svg.hashsalt": "bicpick",
    "text.color": INK,
    "text.parse_math": True,
    "text.usetex": False,
}


def begin(figure: Figure, result: Comparison, width: float, height: float) -> int:
    """Size the figure, and title it with the result's own headline and any grave warning. Returns the title's lines."""
    title = shortened(printable(f"{result.headline()} {result.grave_warning()}".strip()), _LONGEST_TITLE)
    lines = textwrap.wrap(title, int(_LETTERS_PER_INCH * width))
    figure.set_size_inches(width, height + _TITLE_LINE * (len(lines) - 1))
    figure.suptitle("\n".join(literal(line, _LONGEST_TITLE) for line in lines), x=0.01, ha="left", fontweight="bold")
    return len(lines)


def literal(text: object, most: int = 40) -> str:
    """A user's text as a label: never read as a formula, and cut to `most` characters."""
    return shortened(printable(str(text)), most).replace("$", r"\$")
