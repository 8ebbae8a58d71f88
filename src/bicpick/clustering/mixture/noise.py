"""The box over which the noise component is uniform."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.data import ClusterData
from bicpick.clustering.sample import Floats, Sample
from bicpick.runtime.workers import block_slices


@dataclass(frozen=True, eq=False)
class Box:
    """The rows for which `low <= row @ axes <= high`, with `axes` orthogonal after scaling by `scales`."""

    axes: Floats
    scales: Floats
    low: Floats
    high: Floats

    @property
    def log_volume(self) -> float:
        return float(np.log(self.high - self.low).sum() + np.log(self.scales).sum())

    def holds(self, rows: Floats) -> NDArray[np.bool_]:
        places, slack = rows @ self.axes, 1e-6 * (self.high - self.low)
        return np.all((places >= self.low - slack) & (places <= self.high + slack), axis=1)

    def sample(self, n_rows: int, random: np.random.Generator) -> Floats:
        return random.uniform(self.low, self.high, (n_rows, len(self.low))) @ self.axes.T * self.scales**2


def enclosing_box(data: ClusterData, covariance: Floats) -> Box:
    """The smaller of the boxes along the columns and along their principal components."""
    scales = data.columns.scales
    frames = [np.eye(len(scales))]
    if data.n_obs > 3 * len(scales):  # Fewer rows are flat in some direction by chance.
        frames.append(np.linalg.eigh(covariance / scales / scales[:, None])[1])
    axes = np.array(frames) / scales[:, None]
    farther: Any = np.maximum
    reaches = data.total(partial(_reaches, axes), farther)
    boxes = [Box(own, scales, -below, above) for own, below, above in zip(axes, *reaches, strict=True)]
    return min(boxes, key=lambda box: box.log_volume)


def _reaches(axes: Floats, sample: Sample) -> Floats:
    """How far the rows go against and along each axis of each frame."""
    blocks = (sample.values[block] @ axes for block in block_slices(len(sample)))
    return np.max([(-places.min(axis=1), places.max(axis=1)) for places in blocks], axis=0)
