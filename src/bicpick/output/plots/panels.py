"""Panels that the figures of the clusterings share."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox
from numpy.typing import NDArray

from bicpick.clustering.data import ClusterData
from bicpick.clustering.result import ClusterComparison
from bicpick.output.plots.style import INK, MUTED, PALETTE, literal
from bicpick.runtime.workers import random_stream

MOST_POINTS = 20_000
_MOST_NUMBERED = 20
_STEP, _MARKER_RADIUS = 13, 2.5  # Points.
_SHIFTS = sorted(product(range(-5, 6), repeat=2), key=lambda shift: (shift[0] ** 2 + shift[1] ** 2, -shift[1]))


class Labels(Artist):
    """Each in turn takes the nearest free place when the figure is drawn, which is when their sizes are known.

    A place is free if neither an earlier label nor any of `lines` is in it.
    """

    zorder = 4

    def __init__(self, axes: Axes, lines: Iterable[Line2D] = ()) -> None:
        super().__init__()
        self._lines = list(lines)
        self._axes, self._labels = axes, list[tuple[Annotation, tuple[float, float]]]()
        axes.add_artist(self).set_in_layout(False)

    def add(self, text: str, point: Any, offset: tuple[float, float] = (0, 0), **style: Any) -> None:
        line = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0}
        label = self._axes.annotate(text, point, offset, textcoords="offset points", arrowprops=line, zorder=5, **style)
        label.set_in_layout(False)
        self._labels.append((label, offset))

    def draw(self, renderer: Any) -> None:
        taken: list[Bbox] = []
        paths = [line.get_transform().transform_path(line.get_path()) for line in self._lines]
        clearance = renderer.points_to_pixels(_MARKER_RADIUS)
        for label, (x, y) in self._labels:
            for right, up in _SHIFTS:
                label.xyann = x + _STEP * right, y + _STEP * up
                label.update_positions(renderer)
                box = Text.get_window_extent(label, renderer).padded(1)
                is_inside = not (right or up) or all(self._axes.bbox.contains(*corner) for corner in box.corners())
                is_crossed = any(path.intersects_bbox(box.padded(clearance), filled=False) for path in paths)
                if is_inside and not is_crossed and not any(map(box.overlaps, taken)):
                    break
            label.arrow_patch.set_visible(bool(right or up))  # type: ignore[union-attr]
            taken.append(box)


@dataclass(frozen=True)
class Plane:
    """Where to draw: a point x in the data's units appears at `(x - origin) @ axes`."""

    origin: NDArray[np.float64]
    axes: NDArray[np.float64]
    labels: tuple[str, str]

    def project(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        return (points - self.origin) @ self.axes


def shown_rows(result: ClusterComparison) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Some rows in the data's units, with their clusters."""
    points = drawn_values(result.data) + result.data.columns.offsets
    return points, result.best.model.predict(points)


def drawn_values(data: ClusterData, most: int = MOST_POINTS) -> NDArray[np.float64]:
    """At most `most` rows, as the model sees them.

    A scatter plot of a sample also shows the rows picked for being unusual. They would distort a histogram.
    """
    random = random_stream(0)
    shares = data.sample.frequencies / data.sample.n_obs
    if data.sample.n_obs <= most:
        values = np.repeat(data.sample.values, data.sample.frequencies.astype(int), axis=0)
    else:
        values = random.choice(
            data.sample.values, most, replace=shares.max() * most > 1 or len(shares) < most, p=shares
        )
    values = random.permutation(values)  # So that no cluster is drawn over all the others.
    if data.n_columns > 1 and data.rare is not None and len(values) < data.n_obs:
        values[: len(data.rare)] = data.rare.values
    return values


def best_plane(result: ClusterComparison, points: NDArray[np.float64]) -> Plane:
    """Two columns as they are; otherwise the two directions that best separate the clusters."""
    columns, model = result.data.columns, result.best.model
    if len(columns.names) == 2:
        return Plane(np.zeros(2), np.eye(2), (literal(columns.names[0]), literal(columns.names[1])))
    standard, centres = ((each - columns.offsets) / columns.scales for each in (points, model.means))
    axes, kind = separating_axes(standard, centres, model.weights)
    leading = leading_columns(axes.T)
    axes = axes * np.sign(axes[leading, [0, 1]])
    first, second = (f"{kind} {j + 1} (led by {literal(columns.names[leading[j]], 24)})" for j in range(2))
    return Plane(columns.offsets, axes / columns.scales[:, None], (first, second))


def leading_columns(loadings: NDArray[np.float64]) -> list[int]:
    """For each axis, a line of `loadings`, a strong column: if it can be, not that of the axis before."""
    leading: list[int] = []
    for line in np.abs(loadings):
        line[leading[-1:]] /= 2
        leading.append(int(line.argmax()))
    return leading


def separating_axes(
    points: NDArray[np.float64], centres: NDArray[np.float64], weights: NDArray[np.float64], most: int = 2
) -> tuple[NDArray[np.float64], str]:
    """Directions among centred points, and their name. With few rows, a discriminant would part any labels."""
    spreads, directions = np.linalg.eigh(points.T @ points / len(points))
    if len(centres) == 1 or len(points) < 3 * points.shape[1]:
        return directions[:, : -most - 1 : -1], "principal component"
    whiten = directions / np.sqrt(np.maximum(spreads, 1e-8))
    centres = centres @ whiten
    # The small second term picks the widest direction where the centres span only a line.
    between = centres.T * weights @ centres + np.diag(1e-6 * spreads / spreads[-1])
    return whiten @ np.linalg.eigh(between)[1][:, : -most - 1 : -1], "discriminant"


def cluster_colours(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """A colour per cluster. Past the palette's end, each takes the one whose nearest user is farthest."""
    palette = to_rgba_array(PALETTE)
    spans = np.ptp(places, axis=0)
    places = places / np.where(spans > 0, spans, 1)
    chosen = np.arange(len(places))
    for cluster in range(len(palette), len(places)):
        distances = np.linalg.norm(places[:cluster] - places[cluster], axis=1)
        chosen[cluster] = np.argmax([distances[chosen[:cluster] == colour].min() for colour in range(len(palette))])
    return palette[chosen]


def draw_clustered_rows(axes: Axes, result: ClusterComparison) -> Plane | None:
    """A scatter plot coloured by cluster, whose plane is returned; or a histogram for one column."""
    model = result.best.model
    points, labels = shown_rows(result)
    axes.set_title(rows_title(result, len(points)))
    if result.data.n_columns == 1:
        edges = histogram_edges(points[:, 0], result.data.columns.steps[0])
        draw_histogram(axes, points[:, 0], labels, model.means, edges)
        axes.set(xlabel=literal(result.data.columns.names[0]), ylabel="rows")
        return None

    plane = best_plane(result, points)
    centres = plane.project(model.means)
    draw_scatter(axes, plane.project(points), labels, centres, cluster_colours(centres))
    axes.set(xlabel=plane.labels[0], ylabel=plane.labels[1])
    return plane


def rows_title(result: ClusterComparison, n_shown: int) -> str:
    return "The clustered data" + f" ({n_shown:,} of {result.n_obs:,} rows)" * (n_shown < result.n_obs)


def draw_histogram(axes: Axes, values: Any, labels: Any, centres: NDArray[np.float64], edges: Any) -> None:
    groups = [*(values[labels == cluster] for cluster in range(len(centres))), values[labels < 0]]
    axes.hist(groups, edges.tolist(), stacked=True, color=[*cluster_colours(centres), MUTED], histtype="stepfilled")


def draw_numbers(axes: Axes, centres: NDArray[np.float64], shown: Any) -> None:
    """The clusters in `shown` get their numbers."""
    style: dict[str, Any] = {
        "ha": "center",
        "va": "center",
        "fontweight": "bold",
        "size": 10 if len(centres) <= _MOST_NUMBERED else 8,
    }
    numbers = Labels(axes)
    for number in shown:
        numbers.add(str(number), centres[number], path_effects=[withStroke(linewidth=3, foreground="white")], **style)


def draw_scatter(
    axes: Axes,
    places: NDArray[np.float64],
    labels: Any,
    centres: NDArray[np.float64],
    colours: Any,
    most_numbered: int = _MOST_NUMBERED,
) -> None:
    """Rows by the colour of their cluster. A row with a gap is left out."""
    fill = np.vstack([colours, to_rgba_array(MUTED)])[np.maximum(labels, -1)]
    size = float(np.clip(8_000 / len(places), 2, 22))
    axes.scatter(places[:, 0], places[:, 1], size, fill, alpha=0.75, linewidths=0, rasterized=len(places) > 3_000)
    if len(centres) <= most_numbered:
        draw_numbers(axes, centres, np.unique(labels[labels >= 0]))
    else:
        axes.scatter(centres[:, 0], centres[:, 1], 8, INK, linewidths=0)
    bulk = np.vstack([np.nanquantile(places, [0.001, 0.999], axis=0), centres])
    low, high = bulk.min(axis=0) - np.ptp(bulk, axis=0) / 8, bulk.max(axis=0) + np.ptp(bulk, axis=0) / 8
    spans = np.nanmax(places, axis=0) - np.nanmin(places, axis=0)
    if np.any(spans > 2 * (high - low)):  # A few far rows would squeeze the rest into a corner.
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        axes.set_title(f"{axes.get_title(loc='left')}\nA few far rows are off the axes")


def histogram_edges(values: NDArray[np.float64], step: float) -> NDArray[np.float64]:
    """Bins that each hold a whole number of recording steps, so that rounding draws no comb."""
    width = np.ptp(values) / np.clip(2 * np.sqrt(len(values)), 12, 100)
    width = step * np.ceil(width / step) if step else width
    return values.min() - step / 2 + width * np.arange(np.floor((np.ptp(values) + step / 2) / width) + 2)
