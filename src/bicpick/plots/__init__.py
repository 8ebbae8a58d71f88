"""Figures. Each task has a module here whose `FIGURES` maps a kind to `draw(figure, comparison)`."""

from collections.abc import Callable, Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from bicpick.checks import one_of
from bicpick.comparison import Comparison
from bicpick.outputs import atomic
from bicpick.plots.style import STYLE

FORMATS = {".png": "png", ".svg": "svg", ".pdf": "pdf"}


def figure_kinds(comparison: Comparison) -> Mapping[str, Callable[[Figure, Any], None]]:
    return import_module(f"bicpick.plots.{comparison.task}").FIGURES


def plot(comparison: Comparison, path: str | PathLike[str] | None, kind: str) -> Figure:
    """Without a `path` the figure belongs to pyplot, so that `plt.show()` and notebooks show it."""
    if path is None:
        from matplotlib import pyplot

        return draw(comparison, kind, pyplot.figure)
    file_format = one_of("figure format", Path(path).suffix, FORMATS)
    figure = draw(comparison, kind)
    with mpl.rc_context(STYLE), atomic(path) as scratch:
        figure.savefig(scratch, format=file_format)
    return figure


def draw(comparison: Comparison, kind: str = "overview", new_figure: Callable[..., Figure] = Figure) -> Figure:
    draw_on = one_of("kind of plot", kind, figure_kinds(comparison))
    with mpl.rc_context(STYLE):
        figure = new_figure(layout="constrained")
        draw_on(figure, comparison)
    return figure
