"""Figures for a choice of predictors."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from bicpick.core.comparison import DECISIVE, NEAR_TIE
from bicpick.core.display import probability
from bicpick.output.plots.style import FAINT, INK, MAIN, MUTED, PALETTE, begin, literal
from bicpick.regression.design.evaluation import level_label
from bicpick.regression.results.comparison import RegressionComparison

MOST_TERMS = 30
SIGNS = {"positive": MAIN, "negative": PALETTE[1], "several coefficients": PALETTE[3]}
_BEST, _OTHER = "#3e4c59", "#b4bdc7"  # The colours are for signs alone.


def draw_overview(figure: Figure, result: RegressionComparison) -> None:
    if not result.inclusion:
        left, right = _start(figure, result, 11, len(result.coefficients[:MOST_TERMS])).subplots(1, 2)
        _statistics(left, result)
        _sizes(right, result)
        return
    terms = _leading_terms(result)
    panels = _start(figure, result, 13, len(terms)).subplots(
        1, 3, width_ratios=[1, 1.5, 1], gridspec_kw={"wspace": 0.04}
    )
    _inclusion(panels[0], result, terms)
    _models(panels[1], result, terms)
    panels[1].tick_params(labelleft=False)
    _sizes(panels[2], result)


def draw_inclusion(figure: Figure, result: RegressionComparison) -> None:
    terms = _leading_terms(result)
    _inclusion(_start(figure, result, 7, len(terms)).subplots(), result, terms)


def draw_models(figure: Figure, result: RegressionComparison) -> None:
    terms = _leading_terms(result)
    _models(_start(figure, result, 9, len(terms)).subplots(), result, terms)


def draw_sizes(figure: Figure, result: RegressionComparison) -> None:
    _sizes(_start(figure, result, 7, 0).subplots(), result)


def _start(figure: Figure, result: RegressionComparison, width: float, n_lines: int) -> Figure:
    begin(figure, result, width, max(2.0 + 0.26 * n_lines, 3.8))
    return figure


def _leading_terms(result: RegressionComparison) -> list[str]:
    """The most probable terms, or the winner's where there was no averaging."""
    chances = result.inclusion or dict.fromkeys(result.best.model.terms, 1.0)
    return sorted(chances, key=lambda term: -round(chances[term], 9))[:MOST_TERMS]


def _with_levels(result: RegressionComparison, terms: list[str]) -> list[str]:
    """A term of one column is named as that column, since the sign of sex[male] says more than that of sex."""
    encoding = result.spec.encoding
    columns = {label: encoding.columns_of([term]) for term, label in enumerate(encoding.labels) if label in terms}
    return [encoding.column_labels[columns[term][0]] if len(columns[term]) == 1 else term for term in terms]


def _name_lines(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), [literal(name, 30) for name in names])
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)
    axes.tick_params(left=False)


def _inclusion(axes: Axes, result: RegressionComparison, terms: list[str]) -> None:
    posterior, prior = result.inclusion, result.prior_inclusion
    if posterior is None or prior is None:
        _statistics(axes, result)
        return
    places, chances = range(len(terms)), [posterior[term] for term in terms]
    colours = [_BEST if term in result.best.model.terms else _OTHER for term in terms]
    axes.barh(places, chances, color=colours, height=0.65)
    marks = axes.scatter(
        [prior[term] for term in terms], places, marker="d", c="white", edgecolors=INK, zorder=3, label="prior"
    )
    for place, term in enumerate(terms):
        text = "always" if prior[term] == 1 else probability(posterior[term])
        axes.text(1.25, place, text, ha="right", va="center", fontsize=9)
    _name_lines(axes, _with_levels(result, terms))
    cut = f" (top {len(terms)} of {len(posterior):,})" if len(terms) < len(posterior) else ""
    axes.set(
        xlim=(0, 1.25),
        xticks=[0, 0.5, 1],
        xlabel=f"inclusion {result.ranked_by.weights}",
        title=f"Terms for {literal(result.spec.response, 20)}{cut}",
    )
    if result.sampling is not None:
        axes.set_xlabel(f"{axes.get_xlabel()} (MCMC{'' if result.sampling.converged else ', not converged'})")
    axes.spines["bottom"].set_bounds(0, 1)
    _legend(axes, [Patch(color=_BEST, label="in the best model"), Patch(color=_OTHER, label="not in it"), marks])


def _models(axes: Axes, result: RegressionComparison, terms: list[str]) -> None:
    """One column for each listed model, as wide as its probability."""
    rows = sorted((row for row in result.rows if row.ok), key=lambda row: -(row.posterior or 0))
    has_shares = rows[0].posterior is not None
    widths = np.array([row.posterior or 0 if has_shares else 1 for row in rows], dtype=float)
    edges, used = np.cumsum([0, *widths]), set[str]()
    n_each = result.spec.shape.n_equations or 1
    for row, left, width in zip(rows, edges, widths, strict=False):
        if width < 1e-4 * edges[-1]:
            continue
        signs = {term: sign for term, sign in _signs(row.fit.model.coefficients, n_each).items() if term in terms}
        colours = [SIGNS[sign] for sign in signs.values()]
        gap = min(0.6, 100 * width / edges[-1])
        axes.barh([terms.index(term) for term in signs], width, 0.9, left, color=colours, edgecolor="white", lw=gap)
        used.update(signs.values())
    _name_lines(axes, _with_levels(result, terms))
    label = f"cumulative {result.ranked_by.weights} of the {len(rows)} listed" if has_shares else "rank (equal widths)"
    title = f"Models, and the sign of each effect{_direction(result)}"
    axes.set(xlim=(0, edges[-1] or 1), xlabel=label, title=title)
    _legend(axes, [Patch(color=colour, label=sign) for sign, colour in SIGNS.items() if sign in used])


def _direction(result: RegressionComparison) -> str:
    """What a positive coefficient raises, where that is not simply the response."""
    spec, classes = result.spec, [literal(level_label(each), 15) for each in result.spec.classes]
    if spec.family.is_survival:
        return " on the hazard"
    if spec.shape.n_equations:
        return f" against class {classes[0]}"
    return f" towards {classes[-1]}" if classes else ""


def _signs(coefficients: pd.DataFrame, n_each: int) -> dict[str, str]:
    """A column has `n_each` coefficients. A term of several columns has no sign that its coding would not change."""
    positive, negative, mixed = SIGNS
    is_gap = coefficients.index.str.contains("[missing]", regex=False)
    is_gap &= coefficients["term"].isin(coefficients["term"][~is_gap])
    coefficients = coefficients[~is_gap]  # A gap's coefficient says nothing of the slope's direction.
    return {
        str(term): mixed if len(own) > n_each or own.min() < 0 < own.max() else negative if own.min() < 0 else positive
        for term, own in coefficients["estimate"].fillna(0).groupby(coefficients["term"])
    }


def _sizes(axes: Axes, result: RegressionComparison) -> None:
    by_size, best = result.best_by_size, result.rows[0]
    sizes, deltas = np.array(list(by_size)), np.maximum(np.array(list(by_size.values())) - best.score, 0)
    axes.axhspan(0, NEAR_TIE, color=FAINT, alpha=0.6, linewidth=0)
    axes.plot(sizes, deltas, "o-" if result.search == "enumeration" else "o", color=_OTHER, markersize=5, clip_on=False)
    axes.scatter(best.fit.details["n_terms"], 0, color=_BEST, s=60, zorder=3, clip_on=False)
    if deltas.max() > 5 * DECISIVE:
        axes.set_yscale("symlog", linthresh=DECISIVE)
        axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.set_ylim(0, max(1.1 * deltas.max(), DECISIVE))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    title = "Best of each size" if result.search == "enumeration" else "Best met of each size"
    label = f"{result.ranked_by.label} above the best"
    axes.set(xlabel="number of terms (shaded: near tie)", ylabel=label, title=title)


def _statistics(axes: Axes, result: RegressionComparison) -> None:
    """Without averaging, the strength and sign of the winner's effects."""
    statistics = result.coefficients.query("term != 'Intercept'")["statistic"].dropna()
    statistics = statistics.sort_values(key=lambda values: -values.abs())[:MOST_TERMS]
    colours = [SIGNS["positive" if value > 0 else "negative"] for value in statistics]
    axes.barh(range(len(statistics)), statistics, color=colours, height=0.65)
    axes.axvline(0, color=MUTED, linewidth=0.8)
    _name_lines(axes, list(statistics.index))
    axes.set(xlabel="estimate / standard error", title=f"The best model's effects{_direction(result)}")


def _legend(axes: Axes, handles: list) -> None:
    # A fixed distance below the axis label, however tall the panel is.
    below = axes.transAxes + ScaledTranslation(0, -0.45, axes.figure.dpi_scale_trans)
    axes.legend(
        handles=handles,
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=below,
        ncols=3,
        borderpad=0,
        handlelength=1,
        columnspacing=1,
    )


FIGURES = {"overview": draw_overview, "inclusion": draw_inclusion, "models": draw_models, "sizes": draw_sizes}
