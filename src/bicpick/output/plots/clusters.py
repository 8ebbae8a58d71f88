"""BIC against the number of components, beside the clustered rows or the classes' item probabilities."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import EngFormatter, MaxNLocator

from bicpick.clustering.profile.sentences import percent
from bicpick.clustering.table.result import ClustersComparison
from bicpick.clustering.table.variables import TableColumns
from bicpick.core.comparison import DECISIVE
from bicpick.output.plots.style import FAINT, INK, MUTED, PALETTE, begin, literal
from bicpick.output.plots.table_rows import draw_rows

_MOST_ANSWERS = 30
_MARKERS = "osD^vP<>Xp"  # So that the classes can be told apart in print.


def draw_overview(figure: Figure, result: ClustersComparison) -> None:
    begin(figure, result, 12, 6.4)
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[1, 1.35])[0]
    _draw_scores(left, result)
    _draw_fit(right, result)


def draw_scores(figure: Figure, result: ClustersComparison) -> None:
    begin(figure, result, 7, 6.4)
    _draw_scores(figure, result)


def draw_clusters(figure: Figure, result: ClustersComparison) -> None:
    begin(figure, result, 8, 6)
    _draw_fit(figure, result)


def _are_classes(result: ClustersComparison) -> bool:
    return isinstance(result.data.columns, TableColumns) and result.data.columns.is_all_categorical


def _draw_scores(figure: FigureBase, result: ClustersComparison) -> None:
    """In black and grey, since colours are for the clusters. No line crosses a count that has no fit."""
    leaders = {row.fit.details["n_components"]: row for row in result.best_per_count()}
    counts = [count for count in result.counts if min(leaders) <= count <= max(leaders)]
    lines = [
        {count: row.score for count, row in leaders.items()},
        {count: row.delta for count, row in leaders.items()},
        {count: row.fit.details["n_clusters"] for count, row in leaders.items()},
    ][: 2 if _are_classes(result) else 3]
    panels = figure.subplots(len(lines), sharex=True, height_ratios=[1.4, 1, 0.8][: len(lines)])
    for axes, line in zip(panels, lines, strict=True):
        axes.plot(counts, [line.get(count, np.nan) for count in counts], "o-", c=INK, markersize=3.5, linewidth=1)
        axes.plot(result.n_components, line[result.n_components], "o", c=INK, markersize=12, fillstyle="none")
        axes.axvline(result.n_components, color=MUTED, linewidth=0.8, linestyle=":")
        axes.margins(y=0.12)
    whole, close, *joined = panels
    whole.set(title="Each count's best model (lower is better)", ylabel="BIC")
    whole.ticklabel_format(axis="y", useOffset=False, scilimits=(-4, 12))
    if result.trait is not None:
        whole.axhline(result.trait.bic, color=MUTED, linestyle="--", label="one continuous trait")
        whole.legend(loc="upper center", frameon=True, framealpha=1)  # BIC's curve is highest at its ends.

    close.set_yscale("symlog", linthresh=DECISIVE)
    close.axhspan(0, DECISIVE, color=FAINT, alpha=0.6, linewidth=0)
    close.set(title=f"Close up (shaded: within {DECISIVE:g})", ylabel="above the best")
    close.set_ylim(-DECISIVE / 2, top := 3 * max(*lines[1].values(), DECISIVE))
    close.set_yticks([0, *10.0 ** np.arange(1, np.log10(top), np.ceil(np.log10(top) / 5))])
    close.yaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in joined:
        axes.set(
            title="The clusters that its components make",
            ylabel="clusters",
            ylim=(0, 1.2 * max(lines[2].values()) + 0.3),
        )
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    panels[-1].set_xlabel("number of components" if joined else "number of classes")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.align_ylabels(panels)


def _draw_fit(figure: FigureBase, result: ClustersComparison) -> None:
    (_draw_classes if _are_classes(result) else draw_rows)(figure, result)


def _draw_classes(figure: FigureBase, result: ClustersComparison) -> None:
    """A line for each class across the answers. A yes/no item needs only its second level."""
    model, axes = result.best.model, figure.subplots()
    found = model.item_probabilities().iloc[:, : len(PALETTE)]
    names = found.index.get_level_values("column")
    found = found[names.duplicated() | (names.map(names.value_counts()) > 2)]
    spreads = pd.Series(np.ptp(found.to_numpy(), axis=1)).sort_values(ascending=False, kind="stable")
    if len(found) > _MOST_ANSWERS and names.nunique() > _MOST_ANSWERS / 3:  # Then each item gets one answer.
        spreads = spreads[~found.index.get_level_values("column")[spreads.index].duplicated()]
    shown = found.iloc[np.sort(spreads.index[:_MOST_ANSWERS])]
    items = shown.index.get_level_values("column")
    has_several = items.duplicated(keep=False)  # Such an item has its own stretch of line.
    breaks = np.flatnonzero((items[1:] != items[:-1]) & (has_several[1:] | has_several[:-1])) + 1
    places = np.insert(np.arange(len(shown), dtype=float), breaks, np.nan)
    for number, heights in enumerate(shown.to_numpy().T):
        style: dict[str, Any] = {
            "color": PALETTE[number],
            "marker": _MARKERS[number],
            "markersize": 5,
            "clip_on": False,
        }
        label = f"{number} ({percent(model.weights[number])})"
        axes.plot(places, np.insert(heights, breaks, np.nan), label=label, **style)
    answers = [f"{literal(name, 18)} = {literal(level, 12)}" for name, level in shown.index]
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if len(shown) <= 15 else {"rotation": 90}
    axes.set_xticks(range(len(shown)), answers, size=9, **slant)
    cut = f": {len(shown)} telling answers of {len(found):,}" * (len(shown) < len(found))
    axes.set(
        title=f"Item probabilities by class{cut}", ylabel="probability", ylim=(0, 1), xlim=(-0.5, len(shown) - 0.5)
    )
    heading = "class (estimated share\nof the population)" + f",\nthe {shown.shape[1]} largest" * (
        shown.shape[1] < model.n_clusters
    )
    axes.legend(title=heading, loc="upper left", bbox_to_anchor=(1, 1))


FIGURES = {"overview": draw_overview, "scores": draw_scores, "clusters": draw_clusters}
