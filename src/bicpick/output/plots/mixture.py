"""The criterion by family and count, beside the clusters with their ellipses or their density."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from bicpick.clustering.families import FAMILIES, TAILS, described
from bicpick.clustering.mixture.result import MixtureComparison
from bicpick.core.comparison import DECISIVE
from bicpick.output.plots.panels import Labels, cluster_colours, draw_clustered_rows, histogram_edges, shown_rows
from bicpick.output.plots.style import FAINT, INK, MUTED, PALETTE, begin, literal

_COVERAGE = 0.9
_CLOSE_UP = 3 * DECISIVE
_MOST_MARKED = 25
_LEADING_LOOKS = (("-", "o"), ("--", "s"), (":", "^"))
_OTHERS = "#bcc4cd"


def draw_overview(figure: Figure, result: MixtureComparison) -> None:
    begin(figure, result, 12, 6)
    axes = figure.subplot_mosaic([["grid", "rows"], ["close", "rows"]], width_ratios=[1, 1.1])
    _draw_grid(axes["grid"], axes["close"], result, _looks_in_grey(result))
    _draw_fit(axes["rows"], result)


def draw_scores(figure: Figure, result: MixtureComparison) -> None:
    begin(figure, result, 11, 4.8)
    whole, close = figure.subplots(1, 2)
    _draw_grid(whole, close, result, {code: _look(code) | {"label": code} for code in result.families})


def draw_clusters(figure: Figure, result: MixtureComparison) -> None:
    begin(figure, result, 8, 6)
    _draw_fit(figure.subplots(), result)


def _look(code: str) -> dict[str, Any]:
    """Families that differ only in volume share a colour; those of equal volume are dashed and hollow."""
    colour = PALETTE[list(dict.fromkeys(other[1:] for other in FAMILIES)).index(code.removesuffix(TAILS)[1:]) % 7]
    marker = "^" if code.endswith(TAILS) else "o"
    if code[0] == "E":
        return {"color": colour, "linestyle": "--", "marker": marker, "markerfacecolor": "white"}
    return {"color": colour, "linestyle": "-", "marker": marker}


def _looks_in_grey(result: MixtureComparison) -> dict[str, dict[str, Any]]:
    """Beside the clusters, which have the colours. The leading families are told apart by their lines and marks."""
    ranked = list(dict.fromkeys(row.fit.details["family"] for row in result.rows if row.ok))
    looks: dict[str, dict[str, Any]] = {
        code: {"color": INK, "linestyle": line, "marker": marker, "zorder": 3, "label": f"{code}: {described(code)}"}
        for code, (line, marker) in zip(ranked, _LEADING_LOOKS, strict=False)
    }
    for place, code in enumerate(ranked[len(looks) :]):
        looks[code] = {"color": _OTHERS, "marker": ".", "label": "" if place else "other families"}
    return looks


def _draw_grid(whole: Axes, close: Axes, result: MixtureComparison, looks: Mapping[str, Mapping[str, Any]]) -> None:
    scores, label, best = result.grid(), result.ranked_by.label, result.rows[0].score
    runner_up = result.best_per_count()[:2][-1]
    reach = max(_CLOSE_UP, 1.5 * runner_up.delta)
    near = [row.fit.details["n_clusters"] for row in result.rows if row.ok and row.delta <= reach]
    handles: list[Line2D] = []
    drawn = [code for code in looks if scores[code].notna().any()]
    for code in drawn:
        style = {**looks[code], "linewidth": 1.1}
        size = 3.5 if len(scores) <= _MOST_MARKED else 1.5
        handles += whole.plot(scores.index, scores[code], markersize=size, **style)
        close.plot(scores.index, scores[code] - best, markersize=5, **style)
    for axes, height in ((whole, best), (close, 0)):
        axes.plot(result.n_clusters, height, "o", markersize=12, markerfacecolor="none", color=INK, clip_on=False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_xlabel("number of clusters")
    shown = "The candidates fitted to all rows" if result.data.is_sampled else "Every family and count"
    whole.set(title=f"{shown} (lower is better)", ylabel=label)
    whole.margins(y=0.12)  # Room for the ring.
    whole.ticklabel_format(axis="y", useOffset=False, scilimits=(-4, 9))
    handles = [line for line, code in zip(handles, drawn, strict=True) if looks[code]["label"]]
    n_columns = 14 if len(handles) > len(_LEADING_LOOKS) + 1 else 2
    whole.get_figure().legend(handles=handles, loc="outside lower center", ncols=n_columns, columnspacing=1)  # type: ignore[union-attr]

    is_evidence = result.ranked_by.weights == "probability" and result.is_settled and not result.is_uncertain
    if is_evidence:
        close.axhspan(0, DECISIVE, color=FAINT, alpha=0.6, linewidth=0)
    close.set(
        title="Close up" + " (shaded: not ruled out)" * is_evidence,
        ylabel=f"{label} above the best",
        xlim=(max(min(near) - 1, result.counts[0]) - 0.3, min(max(near) + 1, result.counts[-1]) + 0.6),
        ylim=(-0.07 * reach, reach),
    )
    families = Labels(close, close.lines)
    for row in result.best_per_count()[:6]:
        if row.delta <= reach:
            place = (row.fit.details["n_clusters"], row.delta)
            families.add(row.fit.details["family"], place, (9, -7), size=8)


def _draw_fit(axes: Axes, result: MixtureComparison) -> None:
    if result.data.n_columns == 1:
        _draw_density(axes, result)
        return
    plane, model = draw_clustered_rows(axes, result), result.best.model
    assert plane is not None
    centres, angles = plane.project(model.means), np.linspace(0, 2 * np.pi, 120)
    df = model.tail_df
    radius = np.sqrt(-2 * np.log(1 - _COVERAGE) if df is None else df * ((1 - _COVERAGE) ** (-2 / df) - 1))
    circle = radius * np.array([np.cos(angles), np.sin(angles)])
    for centre, covariance, colour in zip(centres, model.covariances, cluster_colours(centres), strict=True):
        root = np.linalg.cholesky(plane.axes.T @ covariance @ plane.axes)
        axes.plot(*(centre[:, None] + root @ circle), color=colour, linewidth=1.4)
    noise = "; grey: noise" if model.noise_size else ""
    axes.set_title(f"{axes.get_title(loc='left')}; ellipses hold {_COVERAGE:.0%}{noise}")


def _draw_density(axes: Axes, result: MixtureComparison) -> None:
    model, values = result.best.model, shown_rows(result)[0][:, 0]
    edges = histogram_edges(values, result.data.columns.steps[0])
    axes.hist(values, edges.tolist(), density=True, color=FAINT, label="data")
    axes.plot(values[:500], np.zeros(len(values[:500])), "|", color=MUTED, markersize=8)
    means, spreads = model.means[:, 0], np.sqrt(model.covariances[:, 0, 0])
    # Extra points across each component, so that a narrow one is drawn to its full height.
    across = means[:, None] + spreads[:, None] * np.linspace(-4, 4, 81)
    margin = 0.05 * np.ptp(edges)
    places = np.union1d(np.linspace(edges[0] - margin, edges[-1] + margin, 400), across)
    axes.plot(places, model.density(places), color=INK, linewidth=2, label="mixture")
    parts = model.predict_proba(places).T * model.density(places)
    for number, (colour, heights) in enumerate(zip(cluster_colours(model.means), parts, strict=False)):
        axes.fill_between(places, heights, color=colour, alpha=0.35, label=f"cluster {number}" if number < 10 else "")
    axes.set(title="The fitted density", xlabel=literal(result.data.columns.names[0]), ylabel="density")
    axes.set_xlim(edges[0] - margin, edges[-1] + margin)
    axes.legend()


FIGURES = {"overview": draw_overview, "scores": draw_scores, "clusters": draw_clusters}
