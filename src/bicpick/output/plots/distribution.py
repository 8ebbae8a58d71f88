"""Figures of `select_distribution`: the leading families against the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from bicpick.core.display import fixed
from bicpick.distributions.empirical import empirical
from bicpick.distributions.groups import GroupedDistributions
from bicpick.distributions.result import DistributionComparison
from bicpick.distributions.scipy_models import ZeroInflatedAmount
from bicpick.distributions.truncation import untruncated
from bicpick.numerics.special import Floats
from bicpick.output.plots.compare import draw_ranking
from bicpick.output.plots.style import FAINT, INK, MAIN, MUTED, PALETTE, WINNER, begin, literal

MOST_POINTS = 1000
MOST_BARS = 60
LINES: tuple[dict[str, Any], ...] = (
    {"color": WINNER, "linewidth": 2.0, "zorder": 4},
    {"color": MAIN, "linewidth": 1.3, "linestyle": "--", "zorder": 3},
    {"color": PALETTE[2], "linewidth": 1.3, "linestyle": ":", "zorder": 3},
)


@dataclass(frozen=True)
class View:
    """The empirical distribution, as `shares` in cells from `starts` to `ends`, and how to lay it out.

    A cell is a single value unless it comes from censoring. `running` is the share up to its end. `at_zero` is
    the share of a mass at zero, which is in no cell.
    """

    starts: Floats
    ends: Floats
    shares: Floats
    running: Floats
    n_obs: int
    edges: Floats
    is_log: bool
    step: float | None
    at_zero: float


def draw_overview(figure: Figure, result: DistributionComparison | GroupedDistributions) -> None:
    if isinstance(result, GroupedDistributions):
        _draw_groups(figure, result)
        return
    view, name = _view(result), literal(result._column)
    rows = [row for row in result.rows if row.ok]
    rows = [rows[0], *(row for row in rows[1:] if not row.fit.details["collapsed_to"])][: len(LINES)]
    observed = "data, allowing for censoring" if any(result._n_censored.values()) else "data"
    begin(figure, result, 12, 4.3)
    density, cumulative, quantiles = figure.subplots(1, 3)
    with np.errstate(all="ignore"):
        _draw_data(density, cumulative, view, observed)
        for row, line in zip(rows, LINES, strict=False):
            behind = f" ({result.ranked_by.label} +{fixed(row.delta, 1)})" if row is not rows[0] else " (best)"
            _draw_model(density, cumulative, view, row.fit.model, {**line, "label": literal(row.fit.name) + behind})
        _draw_quantiles(quantiles, view, result.best.model)
    height = "density per tenfold" if view.is_log else "probability" if view.step == 1 else "density"
    n_beyond = view.n_obs * view.shares[(view.ends < view.edges[0]) | (view.starts > view.edges[-1])].sum()
    unseen = [f"{view.at_zero:.0%} at zero"] * bool(view.at_zero) + [f"{n_beyond:,.0f} beyond the axis"] * bool(
        n_beyond >= 0.5
    )
    xlabel = name + (f" ({'; '.join(unseen)})" if unseen else "")
    density.set(title="Density", xlabel=xlabel, ylabel=height)
    cumulative.set(title="CDF", xlabel=xlabel, ylabel="cumulative probability", ylim=(-0.02, 1.02))
    quantiles.set(title="Q-Q", xlabel=f"{literal(result.best.name)} quantile", ylabel=f"observed {name}")
    figure.legend(*density.get_legend_handles_labels(), loc="outside lower center", ncols=4)


def _draw_groups(figure: Figure, result: GroupedDistributions) -> None:
    """Each group's own CDF, and over it the family that the headline names."""
    begin(figure, result, 9, 5)
    axes, whole, fits = figure.subplots(), _view(result.pooled), result.fits_by_group()
    pooled = result.pooled.best if result.differ else result.pooled[result.family]
    largest = sorted(result.groups, key=lambda label: -result.groups[label].n_obs)[: len(PALETTE)]
    grid = (np.geomspace if whole.is_log else np.linspace)(whole.edges[0], whole.edges[-1], 400)
    for label, colour in zip((label for label in result.groups if label in largest), PALETTE, strict=False):
        _draw_empirical(axes, _view(result.groups[label]), color=colour, linewidth=3, alpha=0.3)
        axes.plot(
            grid, fits[label].model.cdf(grid), color=colour, label=f"{literal(label)}: {literal(fits[label].name)}"
        )
    axes.plot(grid, pooled.model.cdf(grid), color=INK, linestyle="--", label=f"all rows: {literal(pooled.name)}")
    which = "group" if len(largest) == len(result.groups) else f"of the {len(largest)} largest groups"
    axes.set(title=f"Data (pale) and fit for each {which}", xlabel=literal(result.pooled.column))
    axes.set(ylabel="cumulative probability", xscale="log" if whole.is_log else "linear", xlim=grid[[0, -1]])
    axes.legend(title=literal(result.by), loc="upper left", bbox_to_anchor=(1, 1))


def _view(result: DistributionComparison) -> View:
    sample = result._sample
    lower, upper, shares = empirical(sample.rows)
    closed, half = np.isfinite(lower) & np.isfinite(upper), (sample.step or 0) / 2
    has_mass = bool(sample.zero_margin) or isinstance(untruncated(result.best.model)[0].dist, ZeroInflatedAmount)
    is_zero = has_mass & (upper <= (half or sample.zero_margin))
    closed, at_zero = closed & ~is_zero, float(shares[is_zero].sum())
    starts, running, shares = lower[closed] + half, np.cumsum(shares)[closed], shares[closed]
    ends = np.where(upper[closed] - lower[closed] < 3 * half, starts, upper[closed] - half)
    step = sample.step or sample.rows.grid_step
    if ends.size < 2:  # Nearly all is censored, so the bounds must say where to look.
        first, low, high, last = sample.rows.quantiles(0, 0.25, 0.75, 1)
    else:
        low, high = np.quantile(ends, [0.25, 0.75], weights=shares, method="inverted_cdf")
        first, last = starts[0], ends[-1]
    spread = max(high - low, step or 0) or last - first
    is_log = first > 0 and last > high + 12 * spread and last > 50 * first and not (step and low < 10 * step)
    n_bins = int(np.clip(2.5 * result.n_obs ** (1 / 3), 6, MOST_BARS))
    if is_log:
        edges = np.geomspace(first, last, n_bins + 1)
    else:
        first, last = max(first, low - 8 * spread), min(last, high + 8 * spread)
        edges = np.linspace(first, last, n_bins + 1)
        if step:  # Bars that hold unequal numbers of grid values would look like a comb.
            n_steps = (last - first) / step + 1
            width = step * (1 if n_steps <= min(3 * n_bins, MOST_BARS) else np.ceil(n_steps / n_bins))
            first = starts[starts >= first].min(initial=last) if ends.size > 1 else first
            edges = first - step / 2 + width * np.arange(np.ceil((last - first + step / 2) / width) + 1)
    return View(starts, ends, shares, running, result.n_obs, edges, bool(is_log), sample.step, at_zero)


def _per_width(view: View, shares: Floats, edges: Floats) -> Floats:
    return shares / np.diff(np.log10(edges) if view.is_log else edges)


def _draw_data(density: Axes, cumulative: Axes, view: View, label: str) -> None:
    is_point, half = view.starts == view.ends, (view.step or 0) / 2
    in_bins = np.histogram(view.ends[is_point], view.edges, weights=view.shares[is_point])[0]
    if not is_point.all():  # A range's share is spread evenly over it.
        knots = np.column_stack([view.starts - half, view.ends + half])[~is_point].ravel()
        in_bins += np.diff(np.interp(view.edges, knots, np.r_[0, np.cumsum(view.shares[~is_point]).repeat(2)[:-1]]))
    heights = _per_width(view, in_bins, view.edges)
    density.bar(view.edges[:-1], heights, np.diff(view.edges), align="edge", color=FAINT, ec="white", label=label)
    _draw_empirical(cumulative, view, color=MUTED, linewidth=3, alpha=0.7)
    if heights.any():
        density.set_ylim(0, 1.35 * heights.max())
    for axes in (density, cumulative):
        axes.set_xlim(view.edges[0], view.edges[-1])
        if view.is_log:
            axes.set_xscale("log")
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=view.step == 1, steps=[1, 2, 5, 10]))


def _draw_empirical(axes: Axes, view: View, **line: Any) -> None:
    shown = _thinned(view.ends.size)
    corners = ((view.starts, view.ends), (view.running - view.shares, view.running))
    axes.plot(*(np.column_stack(pair)[shown].ravel() for pair in corners), **line)


def _draw_model(density: Axes, cumulative: Axes, view: View, model: Any, line: dict[str, Any]) -> None:
    """Heights are differences of the CDF, which serves densities and masses alike and stays finite at a pole."""
    if view.step and np.diff(view.edges).max() < 6 * view.step:
        middles = view.edges[:-1] / 2 + view.edges[1:] / 2
        heights = _per_width(view, np.diff(model.cdf(view.edges)), view.edges)
        density.plot(middles, heights, marker="o", markersize=2 * line["linewidth"], **line)
        cuts = np.arange(view.edges[0], view.edges[-1] + 1.5 * view.step, view.step)
        cumulative.step(cuts - view.step / 2, model.cdf(cuts), where="post", **line)
        return
    edges = (np.geomspace if view.is_log else np.linspace)(view.edges[0], view.edges[-1], 400)
    if view.step:
        edges = view.edges[0] + view.step * np.unique(np.round((edges - view.edges[0]) / view.step))
        edges = np.floor(edges) + 0.5 if view.step == 1 else edges
    shares = model.cdf(edges)
    density.plot(edges[:-1] / 2 + edges[1:] / 2, _per_width(view, np.diff(shares), edges), **line)
    cumulative.plot(edges, shares, **line)


def _draw_quantiles(axes: Axes, view: View, model: Any) -> None:
    shown = _thinned(view.ends.size)
    shown = shown[view.shares[shown] > 1e-3 / view.n_obs]
    # Of a range, only the share up to its end is known.
    levels = np.where((view.starts < view.ends), view.running, view.running - view.shares / 2)
    shown = shown[levels[shown] < 1 - 1e-3 / view.n_obs]
    observed, expected = view.ends[shown], model.ppf(levels[shown])
    axes.scatter(expected, observed, s=14, color=WINNER, alpha=0.7, linewidths=0, zorder=3)
    if shown.size:
        ends = [min(observed.min(), expected.min()), max(observed.max(), expected.max())]
        if view.is_log:
            ends[0] = ends[0] if ends[0] > 0 else observed.min()
            axes.set(xscale="log", yscale="log")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_minor_formatter(NullFormatter())
        else:
            axes.locator_params(nbins=6)
        axes.plot(ends, ends, color=INK, linewidth=0.8)


def _thinned(size: int) -> np.ndarray:
    """Places of at most about `MOST_POINTS` sorted values, with every one near the ends."""
    ends = np.arange(min(size, 50))
    return np.unique(np.r_[ends, np.linspace(0, size - 1, min(size, MOST_POINTS)).round().astype(int), size - 1 - ends])


FIGURES = {"overview": draw_overview, "ranking": draw_ranking}
