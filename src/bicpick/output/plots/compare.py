"""The figure for any ranking: each model's distance from the best, beside its weight."""

from matplotlib.figure import Figure

from bicpick.core.comparison import DECISIVE, NEAR_TIE, Comparison
from bicpick.core.display import fixed, probability
from bicpick.output.plots.style import FAINT, MAIN, WINNER, begin, literal

MOST_MODELS = 25


def draw_ranking(figure: Figure, comparison: Comparison) -> None:
    rows = [row for row in comparison.rows if row.ok][:MOST_MODELS]
    places, criterion = range(len(rows)), comparison.ranked_by
    colours = [WINNER] + [MAIN] * (len(rows) - 1)
    begin(figure, comparison, 9, 1.6 + 0.32 * len(rows))
    has_weights = rows[0].posterior is not None
    axes = figure.subplots(1, 1 + has_weights, sharey=True, squeeze=False, width_ratios=[3, 2][: 1 + has_weights])[0]

    distances = axes[0]
    deltas = [row.delta for row in rows]
    distances.axvspan(0, NEAR_TIE, color=FAINT, alpha=0.6, linewidth=0)
    distances.hlines(places, 0, deltas, colors=colours)
    distances.scatter(deltas, places, c=colours, zorder=3, clip_on=False)
    for place, delta in zip(places, deltas, strict=True):
        distances.annotate(fixed(delta, 1), (delta, place), xytext=(7, 0), textcoords="offset points", va="center")
    widest = max(*deltas, DECISIVE)
    is_wide = widest > 5 * DECISIVE
    if is_wide:
        distances.set_xscale("symlog", linthresh=DECISIVE)
        distances.xaxis.set_major_formatter("{x:,.0f}")
    distances.set_xlim(0, widest * (3 if is_wide else 1.15))
    distances.set_ylim(len(rows) - 0.5, -0.5)
    distances.set_yticks(places, [literal(row.fit.name) for row in rows])
    distances.set_xlabel(f"{criterion.label} above the best (shaded: near tie)")

    if has_weights:
        weights = axes[1]
        bars = weights.barh(places, [row.posterior for row in rows], color=colours, height=0.6)
        weights.bar_label(bars, [probability(row.posterior) for row in rows], padding=3)
        weights.set(xlim=(0, 1.25), xticks=[0, 0.5, 1], xlabel=str(criterion.weights))
        weights.tick_params(left=False)


FIGURES = {"overview": draw_ranking}
