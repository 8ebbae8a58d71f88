"""The criterion against the number of clusters, beside the clustered data."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from bicpick.clustering.result import ClusterComparison
from bicpick.core.comparison import DECISIVE
from bicpick.core.display import fixed, probability
from bicpick.output.plots.clusters import draw_clustered_rows
from bicpick.output.plots.style import FAINT, MAIN, MUTED, WINNER, literal

_NEAR_COUNTS = 4


def draw_overview(figure: Figure, result: ClusterComparison) -> None:
    figure.set_size_inches(11, 5.4)
    figure.suptitle(literal(result.answer(), 120), x=0.01, ha="left", fontweight="bold")
    # Fixed margins, wide enough for any tick label: measuring them takes longer than a small search.
    figure.set_layout_engine(None)
    margins = {"left": 0.095, "right": 0.985, "bottom": 0.095, "top": 0.88, "wspace": 0.22, "hspace": 0.55}
    axes = figure.subplot_mosaic([["curve", "rows"], ["close", "rows"]], width_ratios=[1, 1.1], gridspec_kw=margins)
    _draw_curve(axes["curve"], result)
    _draw_close_up(axes["close"], result)
    draw_clustered_rows(axes["rows"], result)


def _draw_curve(axes: Axes, result: ClusterComparison) -> None:
    scores = {row.fit.details["n_clusters"]: row.score for row in result.best_per_count()}
    counts = [count for count in result.counts if min(scores) <= count <= max(scores)]
    has_gaps = len(scores) < len(counts)  # No line crosses a count that has no score.
    marker = "o" if len(counts) <= 40 or has_gaps else ""
    axes.plot(counts, [scores.get(count, np.nan) for count in counts], color=MAIN, marker=marker, markersize=3.5)
    axes.axvline(result.n_clusters, color=WINNER, linewidth=0.8, linestyle=":")
    axes.plot(result.n_clusters, result.rows[0].score, "o", color=WINNER, markersize=8)
    shown = "The counts scored on all rows" if result.data.is_sampled else "Every count, in its best family"
    axes.set(title=f"{shown} (lower is better)", xlabel="number of clusters")
    axes.set_ylabel(result.ranked_by.label)
    axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-4, 8))
    if abs(result.rows[0].score) >= 1e7:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_close_up(axes: Axes, result: ClusterComparison) -> None:
    """The counts around the winner and its closest rivals, on a scale that keeps small differences readable."""
    leaders = result.best_per_count()
    deltas = {row.fit.details["n_clusters"]: row.delta for row in leaders}
    nearest = sorted(deltas, key=lambda count: abs(count - result.n_clusters))
    counts = sorted(list(dict.fromkeys([*list(deltas)[:3], *nearest]))[: 2 * _NEAR_COUNTS + 1])
    shares, heights = result.posterior_n_clusters or {}, [deltas[count] for count in counts]
    colours = [WINNER if count == result.n_clusters else MAIN for count in counts]

    axes.set_yscale("symlog", linthresh=DECISIVE)
    if result.ranked_by.weights == "probability":
        axes.axhspan(0, DECISIVE, color=FAINT, alpha=0.6, linewidth=0)
    axes.vlines(range(len(counts)), 0, heights, colors=colours, linewidth=1)
    axes.scatter(range(len(counts)), heights, c=colours, zorder=3, clip_on=False)
    for place, count in enumerate(counts):
        is_likely = shares.get(count, 0) >= 0.001
        text = probability(shares[count]) if is_likely else f"+{_short(deltas[count])}" * (count != result.n_clusters)
        weight, colour = ("bold", colours[place]) if is_likely else ("normal", MUTED)
        axes.annotate(
            text,
            (place, deltas[count]),
            (0, 6),
            textcoords="offset points",
            ha="center",
            size=8,
            c=colour,
            weight=weight,
        )
    axes.set_xticks(range(len(counts)), [str(count) for count in counts])
    axes.yaxis.set_major_formatter(lambda value, _: _short(value))
    axes.set(xlim=(-0.6, len(counts) - 0.4), ylim=(0, 4 * max(*heights, DECISIVE) ** 1.06))
    axes.set(xlabel="number of clusters", ylabel="above the best")
    legends = {"probability": " (bold: probability; shaded: not ruled out)", "weight": " (bold: weight)", None: ""}
    axes.set_title(f"The decision{legends[result.ranked_by.weights]}")


def _short(delta: float) -> str:
    return fixed(delta, 0) if delta < 1e5 else EngFormatter(sep="")(float(f"{delta:.3g}"))


FIGURES = {"overview": draw_overview}
