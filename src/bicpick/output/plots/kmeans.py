"""The criterion against the number of clusters, beside the clustered data."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator

from bicpick.clustering.kmeans.result import KMeansComparison
from bicpick.core.comparison import DECISIVE
from bicpick.core.display import fixed, probability
from bicpick.output.plots.panels import Labels, draw_clustered_rows
from bicpick.output.plots.style import FAINT, INK, MUTED, begin

_NEAR_COUNTS = 4
_RING: Any = {"marker": "o", "color": INK, "markersize": 12, "fillstyle": "none", "clip_on": False}
_RING_ROOM = 0.1  # Below the winner, as a share of the heights drawn.
# Fixed, and wide enough for any tick label: measuring them takes longer than a small search.
_MARGINS = {"left": 0.095, "right": 0.985, "bottom": 0.095, "wspace": 0.22, "hspace": 0.55}


def draw_overview(figure: Figure, result: KMeansComparison) -> None:
    n_lines = begin(figure, result, 11, 5.4)
    figure.set_layout_engine(None)
    margins = _MARGINS | {"top": 0.88 - 0.031 * (n_lines - 1)}
    axes = figure.subplot_mosaic([["curve", "rows"], ["close", "rows"]], width_ratios=[1, 1.1], gridspec_kw=margins)
    _draw_curve(axes["curve"], result)
    _draw_close_up(axes["close"], result)
    draw_clustered_rows(axes["rows"], result)


def _draw_curve(axes: Axes, result: KMeansComparison) -> None:
    """The plain scores do not compare with refined ones, so each kind has its own line. Colours are for clusters."""
    scores = {row.fit.details["n_clusters"]: row.score for row in result.compared()}
    cuts, refined = result.chance_cut_scores, result.refined_counts
    if refined:
        _draw_line(axes, result, result.plain_scores, color=MUTED, linestyle="--", linewidth=1, label="plain k-means")
        axes.plot(*zip(*sorted(scores.items()), strict=True), "o-", color=INK, markersize=3.5, label="refined")
        axes.scatter(list(cuts), list(cuts.values()), marker="x", color=INK, zorder=3)
    else:
        _draw_line(axes, result, scores, color=INK, marker="o" if len(result.counts) <= 40 else "")
    axes.axvline(result.n_clusters, color=MUTED, linewidth=0.8, linestyle=":")
    axes.plot(result.n_clusters, result.rows[0].score, **_RING)
    axes.margins(y=_RING_ROOM)
    shown = "The counts scored on all rows" if result.data.is_sampled else "Every count, in its best family"
    shown = "Refined (solid), plain k-means (dashed)" if refined else shown
    key = " (crosses: excluded for no clear gap)" if cuts else ""
    axes.set(title=f"{shown}; lower is better", xlabel=f"number of clusters{key}", ylabel=result.ranked_by.label)
    axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-4, 8))
    if abs(result.rows[0].score) >= 1e7:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if refined and result.counts[-1] > 3 * refined[-1]:  # Or the refined counts would be squeezed into a corner.
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")


def _draw_line(axes: Axes, result: KMeansComparison, scores: dict[int, float], **style: Any) -> None:
    """No line crosses a count that has no score."""
    counts = [count for count in result.counts if scores and min(scores) <= count <= max(scores)]
    style |= {"marker": "o"} if len(scores) < len(counts) or len(scores) == 1 else {}
    axes.plot(counts, [scores.get(count, np.nan) for count in counts], markersize=3.5, **style)


def _draw_close_up(axes: Axes, result: KMeansComparison) -> None:
    """The counts around the winner and its closest rivals, on a scale that keeps small differences readable."""
    leaders = result.compared()
    deltas = {row.fit.details["n_clusters"]: row.delta for row in leaders}
    nearest = sorted(deltas, key=lambda count: abs(count - result.n_clusters))
    counts = sorted(list(dict.fromkeys([*list(deltas)[:3], *nearest]))[: 2 * _NEAR_COUNTS + 1])
    weights = result.ranked_by.weights if result.is_settled and not result.is_uncertain else None
    shares, heights = (weights and result.posterior_n_clusters) or {}, [deltas[count] for count in counts]

    axes.set_yscale("symlog", linthresh=DECISIVE)
    if weights == "probability":
        axes.axhspan(0, DECISIVE, color=FAINT, alpha=0.6, linewidth=0)
    axes.vlines(range(len(counts)), 0, heights, colors=INK, linewidth=1)
    axes.scatter(range(len(counts)), heights, 20, INK, zorder=3, clip_on=False)
    axes.plot(counts.index(result.n_clusters), 0, **_RING)
    labels = Labels(axes)
    for place, count in enumerate(counts):
        is_likely = shares.get(count, 0) >= 0.001
        text = probability(shares[count]) if is_likely else f"+{_short(deltas[count])}" * (count != result.n_clusters)
        weight, colour = ("bold", INK) if is_likely else ("normal", MUTED)
        labels.add(text, (place, deltas[count]), (0, 8), ha="center", size=8, c=colour, weight=weight)
    axes.set_xticks(range(len(counts)), [str(count) for count in counts])
    axes.yaxis.set_major_formatter(lambda value, _: _short(value))
    top, scale = 4 * max(*heights, DECISIVE) ** 1.06, axes.yaxis.get_transform()
    (bottom,) = scale.inverted().transform(-_RING_ROOM * scale.transform([top]))
    axes.set(xlim=(-0.6, len(counts) - 0.4), ylim=(bottom, top))
    axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick <= top])
    legends = {"probability": " (bold: probability; shaded: not ruled out)", "weight": " (bold: weight)", None: ""}
    axes.set(title=f"Close up{legends[weights]}", xlabel="number of clusters", ylabel="above the best")


def _short(delta: float) -> str:
    return fixed(delta, 0) if delta < 1e4 else EngFormatter(sep="")(float(f"{delta:.3g}"))


FIGURES = {"overview": draw_overview}
