"""Figures. Each task has a module here whose `FIGURES` maps a kind to `draw(figure, comparison)`."""

import warnings
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from bicpick.core.checks import one_of
from bicpick.core.comparison import Comparison
from bicpick.core.writing import FilePath, atomic
from bicpick.output.plots.style import STYLE

FORMATS = {".png": "png", ".svg": "svg", ".pdf": "pdf"}
_CLUSTERING_TASKS = ("kmeans", "mixture", "clusters")
# Without a date, the same result gives the same bytes.
_METADATA: Mapping[str, Any] = {"png": None, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
# For the scripts that Matplotlib's own font lacks, on Linux, Windows and macOS.
_SPARE_FONTS = (
    "Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai", "WenQuanYi Zen Hei", "Droid Sans Fallback",
    "Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Arial Unicode MS",
)  # fmt: skip


def figure_kinds(task: str) -> Mapping[str, Callable[[Figure, Any], None]]:
    own = import_module(f"bicpick.output.plots.{task}").FIGURES
    if task not in _CLUSTERING_TASKS:
        return own
    return {**own, "profile": import_module("bicpick.output.plots.profile").draw_profile}


def check_request(task: str, path: FilePath, kind: str) -> str:
    """Refuse an unknown kind of figure or format of file. Returns the format."""
    one_of("kind of plot", kind, figure_kinds(task))
    return one_of("figure format", Path(path).suffix, FORMATS)


def plot(comparison: Comparison, path: FilePath | None, kind: str) -> Figure:
    """Without a `path` the figure belongs to pyplot, so that `plt.show()` and notebooks show it."""
    if path is None:
        from matplotlib import pyplot

        return draw(comparison, kind, pyplot.figure)
    file_format = check_request(comparison.task, path, kind)
    figure = draw(comparison, kind)
    with atomic(path) as scratch:
        save(figure, scratch, file_format)
    return figure


def draw(comparison: Comparison, kind: str = "overview", new_figure: Callable[..., Figure] = Figure) -> Figure:
    draw_on = one_of("kind of plot", kind, figure_kinds(comparison.task))
    with mpl.rc_context(_style()):
        figure = new_figure(layout="constrained")
        draw_on(figure, comparison)
    return figure


def save(figure: Figure, file: Path | IO[bytes], file_format: str) -> None:
    with mpl.rc_context(_style()), warnings.catch_warnings():
        # Matplotlib warns of every letter that no font has. The box that it draws says as much.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format=file_format, metadata=_METADATA[file_format])


@cache
def _style() -> Any:
    installed = {font.name for font in fontManager.ttflist}
    return {**STYLE, "font.family": ["sans-serif", *(name for name in _SPARE_FONTS if name in installed)]}
