"""The rows of any table, coloured by cluster: in one or two of its columns, or else projected."""

import textwrap
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.table.model import ClustersModel
from bicpick.clustering.table.powers import Transform, mean_and_variance
from bicpick.clustering.table.result import ClustersComparison
from bicpick.clustering.table.variables import CONTINUOUS, COUNT, TableColumns
from bicpick.output.plots import panels
from bicpick.output.plots.style import PALETTE, literal
from bicpick.runtime.workers import random_stream

_MOST_CELLS, _LEAST_POINTS = 5_000_000, 500
_MOST_LEVEL_TICKS, _FEW_VALUES = 20, 12
_JITTER = 0.3  # Of the gap between two levels, or of a standard deviation. Without it, equal rows hide each other.
_HIDDEN_SHARE = 0.1  # A second plane is drawn if it tells the clusters of so many more of the rows.
_NOTICEABLE_GAPS = 0.01  # Of the rows.
_MOST_NUMBERED = 60
_TICK_GAP = 1 / 8  # Of the axis.

Clusters = NDArray[np.int64]


def draw_rows(figure: FigureBase, result: ClustersComparison) -> None:
    model, data = result.best.model, result.data
    most = min(max(_MOST_CELLS // data.sample.values.shape[1], _LEAST_POINTS), panels.MOST_POINTS)
    values = panels.drawn_values(data, most)
    drawn = replace(data, sample=Sample(values, np.ones(len(values))), places=np.arange(len(values)), rows=None)
    labels = ClustersModel(model.mixture, model.parameters, model.component_clusters, drawn).labels

    differing = np.flatnonzero(model.treatment()["differing"]) if data.n_columns > 2 else range(data.n_columns)
    if len(differing) not in (1, 2):
        remark = _draw_projection(figure, model, drawn.sample, labels)
    else:
        draw = _draw_column if len(differing) == 1 else _draw_columns
        remark = draw(figure.subplots(), [_Scale(model, values, int(j)) for j in differing], labels, model.n_clusters)
    axes = figure.axes[0]  # type: ignore[index]  # Matplotlib's stubs take it for one axes.
    remarks = filter(None, [remark, "colours repeat" * (model.n_clusters > len(PALETTE))])
    title = panels.rows_title(result, len(values)) + axes.get_title(loc="left")
    axes.set_title(textwrap.fill("; ".join([title, *remarks]), 72))


class _Scale:
    """One column along an axis. `places` are its rows, after the power of a measurement, with NaN for a gap."""

    def __init__(self, model: ClustersModel, values: Floats, source: int) -> None:
        treatment = model.mixture.component.treatment
        columns: TableColumns = treatment.columns
        self.variable = variable = columns.variables[source]
        own, *heap = (j for j, field in enumerate(columns.fields) if field.source == source)
        self.places = values[:, own] + variable.origin
        for number, value in enumerate(variable.heaps, 1):
            self.places[values[:, heap[0]] == number] = value
        self.step, self._transform = (variable.step if variable.type == CONTINUOUS else 1.0), None
        self._power: float = treatment.assumptions.powers[own] if variable.type == CONTINUOUS else 1
        if variable.type == COUNT and np.nanmax(self.places) > 100 * max(np.nanmedian(self.places), 1):
            self._power = 0.5  # Or its tail would squeeze most rows into a corner.
        if self._power != 1:
            fitted = Sample(values[:, [own]] + variable.origin, np.ones(len(values)))
            self._transform = Transform.of(fitted, np.array([self._power]))
            self.places, self.step = self._transform.apply(self.places[:, None])[0][:, 0], 0.0

    def jittered(self, key: int) -> Floats:
        width = _JITTER * self.step * (self.variable.type != CONTINUOUS)
        return self.places + width * random_stream(0, key).uniform(-1, 1, len(self.places))

    def label(self, axis: Axis) -> None:
        name, levels = literal(self.variable.name), self.variable.levels
        axis.set_label_text(
            name + {1.0: "", 0.0: " (log scale)"}.get(self._power, f" (scale of the power {self._power:g})")
        )
        if levels:
            at = range(0, len(levels), -(-len(levels) // _MOST_LEVEL_TICKS))
            texts = [literal(levels[j] if isinstance(levels[j], str) else f"{levels[j]:g}", 14) for j in at]
            is_crowded = isinstance(axis, XAxis) and len(texts) * max(map(len, texts)) > 45
            axis.set_ticks(at, texts, rotation=90 * is_crowded)
        elif self._transform is not None:
            ticks = _round_ticks(self._transform, np.nanmin(self.places), np.nanmax(self.places))
            axis.set_ticks(list(ticks), [f"{value:,.7g}" for value in ticks.values()])
        elif self.variable.type == COUNT:
            axis.set_major_locator(MaxNLocator(7, integer=True))


def _round_ticks(transform: Transform, low: float, high: float) -> dict[float, float]:
    """Values in the data's units by their place on a power's scale: the roundest first, while there is room."""
    grid = transform.undo(np.linspace(low, high, 200)[:, None])[:, 0]
    ticks: dict[float, float] = {}
    for digits in range(7):
        spelled = {f"{value:.{digits}e}" for value in grid} | {"0"}
        values = np.array(sorted(spelled, key=lambda text: ("015234689-7".index(text[0]), text)), dtype=float)
        for place, value in zip(transform.apply(values[:, None])[0][:, 0], values, strict=True):
            has_room = all(abs(place - other) > _TICK_GAP * (high - low) for other in ticks)
            if has_room and low - 1e-9 <= place <= high + 1e-9:
                ticks[place] = value
        if len(ticks) > 3:
            break
    return ticks


def _draw_column(axes: Axes, scales: list[_Scale], labels: Clusters, n_clusters: int) -> str:
    """This and the next two return a remark for the title."""
    (scale,) = scales
    values, labels = scale.places[is_seen := ~np.isnan(scale.places)], labels[is_seen]
    centres, edges = _centres(values[:, None], labels, n_clusters), panels.histogram_edges(values, scale.step)
    panels.draw_histogram(axes, values, labels, centres, edges)
    panels.draw_numbers(axes, np.insert(centres, 1, axes.get_ylim()[1] / 25, axis=1), np.unique(labels))
    axes.set_ylabel("rows")
    scale.label(axes.xaxis)
    return "rows with a gap are not shown" * (not is_seen.all())


def _draw_columns(axes: Axes, scales: list[_Scale], labels: Clusters, n_clusters: int) -> str:
    places = np.column_stack([scale.jittered(key) for key, scale in enumerate(scales)])
    centres = _centres(places, labels, n_clusters)
    colours, is_gap = panels.cluster_colours(centres), np.isnan(places)
    panels.draw_scatter(axes, places, labels, centres, colours, _MOST_NUMBERED)
    edges: Any = (axes.vlines, axes.get_xaxis_transform()), (axes.hlines, axes.get_yaxis_transform())
    for j, (lines, frame) in enumerate(edges):
        if (alone := is_gap[:, 1 - j] & ~is_gap[:, j]).any():
            lines(
                places[alone, j],
                0,
                0.02,
                colors=colours[labels[alone]],
                linewidth=0.8,
                transform=frame,
                rasterized=True,
            )
    for scale, axis in zip(scales, (axes.xaxis, axes.yaxis), strict=True):
        scale.label(axis)
    return "at the edges, rows with a gap" * bool(is_gap.any())


def _draw_projection(figure: FigureBase, model: ClustersModel, sample: Sample, labels: Clusters) -> str:
    """Of the points that the search cuts: after their powers, with a coordinate for each level and gaps at the mean."""
    treatment = model.mixture.component.treatment
    points = treatment.view(sample).embedded.values
    is_coarse = np.array([len(np.unique(column)) <= min(_FEW_VALUES, len(column) / 5) for column in points.T])
    # The jitter comes first, or the discriminant would be a category alone, with each cluster on one spot.
    points = points - points.mean(axis=0) + _JITTER * is_coarse * random_stream(0).normal(size=points.shape)
    present, own, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.array([points[labels == cluster].mean(axis=0) for cluster in present])
    directions, kind = panels.separating_axes(points, means, sizes / len(labels), most=4)
    places, means = points @ directions, means @ directions
    shares = 1 / sizes[own] / len(sizes)  # Small clusters count as much as large ones.
    told = [shares @ (cdist(places[:, :d], means[:, :d]).argmin(axis=1) == own) for d in (2, 4)]
    n_planes = 2 if told[1] - told[0] > _HIDDEN_SHARE else 1

    fields = sample.values[:, treatment.fields]
    has_gaps = np.isnan(fields).any(axis=1).mean() > _NOTICEABLE_GAPS  # A heap leaves one in its measurement too.
    fields = np.nan_to_num(fields - mean_and_variance(fields, sample.frequencies)[0])
    correlations = places.T @ fields / (np.linalg.norm(fields, axis=0) + 1e-300)
    leading = panels.leading_columns(correlations)
    places *= np.copysign(1, correlations[np.arange(len(leading)), leading])
    names = [treatment.columns.names[treatment.columns.fields[j].source] for j in treatment.fields[leading]]
    captions = [f"{kind} {j + 1}\n(led by {literal(name, 24)})" for j, name in enumerate(names)]
    colours = panels.cluster_colours(_centres(places, labels, model.n_clusters))
    for axes, (x, y) in zip(figure.subplots(n_planes, squeeze=False)[:, 0], [(0, 1), (-2, -1)], strict=False):
        plane = places[:, [x, y]]
        panels.draw_scatter(axes, plane, labels, _centres(plane, labels, model.n_clusters), colours, _MOST_NUMBERED)
        axes.set(xlabel=captions[x].replace("\n", " "), ylabel=captions[y])
    remarks = {"levels form clumps, and are jittered": is_coarse.any(), "gaps and heaps are at the mean": has_gaps}
    return "; ".join(filter(remarks.get, remarks))


def _centres(places: Floats, labels: Clusters, n_clusters: int) -> Floats:
    """Each cluster's row nearest to its median, since the median of a curved cluster lies outside it."""
    filled = np.where(np.isnan(places), middle := np.nanmedian(places, axis=0), places)
    centres, is_whole = np.tile(middle, (n_clusters, 1)), ~np.isnan(places).any(axis=1)
    spans = np.ptp(filled, axis=0) + 1e-300
    for cluster in np.unique(labels):
        is_own = labels == cluster
        own = filled[is_own & is_whole] if np.any(is_own & is_whole) else filled[is_own]
        centres[cluster] = own[np.abs((own - np.median(own, axis=0)) / spans).sum(axis=1).argmin()]
    return centres
