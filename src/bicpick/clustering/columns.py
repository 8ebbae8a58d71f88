"""`Columns`: the clustered columns, and how any table's rows become the numbers that a model sees."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.clustering.sample import Floats
from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted, quoted
from bicpick.data.frames import as_frame, float_values, is_number_column, is_partitioned
from bicpick.data.rows import Rows, rows_of
from bicpick.runtime.workers import block_slices

PerRow = Callable[[Floats], NDArray[Any]]

_CACHED_CELLS = 65_536
_FINEST_SHARE = 1e-13  # Of a column's standard deviation: finer than this is floating-point error.


@dataclass(frozen=True, eq=False)
class Columns:
    """Their means, standard deviations and recording steps (0 if continuous).

    `widths` are the steps too, but no finer than what a heap on one value is taken to stand for.
    """

    names: tuple[str, ...]
    offsets: Floats
    scales: Floats
    steps: Floats
    widths: Floats
    input_names: tuple[str, ...]

    @property
    def rounding(self) -> Floats:
        """The variance of a value spread evenly over its width."""
        return np.square(self.widths) / 12

    @property
    def precisions(self) -> Floats:
        """The standard deviations below which a cluster's spread is floating-point error."""
        return np.maximum(_FINEST_SHARE * self.scales, 4 * np.spacing(np.abs(self.offsets)))

    def apply(self, function: PerRow, new_rows: Any) -> Any:
        """`function` of what `read_new` gives; lazily for a Dask table."""
        if not is_partitioned(new_rows):
            return function(self.read_new(new_rows))
        rows = rows_of(new_rows)
        if not hasattr(new_rows, "columns") and not hasattr(new_rows, "index"):
            rows = replace(rows, columns=self.by_position(len(rows.columns)))  # type: ignore[type-var]
        self.require_among(rows.columns)
        return self.map(function, rows.only(self.names), self.read_new)

    def map(self, function: PerRow, rows: Rows, read: Callable[[pd.DataFrame], Floats]) -> Any:
        kind = function(np.zeros((1, len(self.offsets))))
        return rows.map(partial(_applied, function, read), kind.dtype, kind.shape[1:])

    def read(self, new_rows: Any) -> Floats:
        """New rows less the offsets, NaN where missing: a table by name, an array by position."""
        return self.stacked(self.vectors(new_rows))

    def read_new(self, new_rows: Any) -> Floats:
        """`read`, for rows to predict, which may hold what the fitted rows did not."""
        return self.read(new_rows)

    def stacked(self, vectors: Sequence[Floats], room: Floats | None = None) -> Floats:
        values = np.empty((len(vectors[0]), len(vectors))) if room is None else room[: len(vectors[0])]
        for rows in block_slices(len(values), _CACHED_CELLS // len(vectors) + 1):
            for j, (vector, offset) in enumerate(zip(vectors, self.offsets, strict=True)):
                np.subtract(vector[rows], offset, out=values[rows, j])
        return values

    def by_position(self, n_columns: int) -> tuple[str, ...]:
        """The names of an array's columns: the clustered ones, or all those of the input."""
        layouts = {len(self.input_names): self.input_names, len(self.names): self.names}
        if n_columns not in layouts:
            raise BicpickError(
                f"The new rows have {counted(n_columns, 'column')}, but the clusters are in "
                f"{len(self.names)}: {quoted(self.names)}. Pass those."
            )
        return layouts[n_columns]

    def require_among(self, present: Container[str]) -> None:
        if absent := [name for name in self.names if name not in present]:
            raise BicpickError(f"The new rows lack {quoted(absent)}; give every column that was clustered.")

    def is_skipped(self, values: Floats) -> Any:
        return np.isnan(values).any(axis=1)

    def frame_of(self, new_rows: Any) -> pd.DataFrame:
        if isinstance(new_rows, list | tuple | np.ndarray) and not getattr(new_rows, "dtype", np.dtype(float)).names:
            frame = as_frame(new_rows)
            if np.ndim(new_rows) == 1 and len(self.names) > 1:
                frame = frame.T
            frame = frame.set_axis(list(self.by_position(frame.shape[1])), axis=1)
        else:
            frame = as_frame(new_rows)
        self.require_among(frame.columns)
        return frame

    def vectors(self, new_rows: Any) -> list[Floats]:
        """The clustered columns of `new_rows`, checked but not yet centred."""
        frame = self.frame_of(new_rows)
        for name in self.names:
            if not is_number_column(frame[name]) and frame[name].notna().any():
                raise BicpickError(f"Column '{name}' of the new rows is not numeric; convert it first.")
        return [float_values(frame[name]) for name in self.names]


def _applied(function: PerRow, read: Callable[[pd.DataFrame], Floats], frame: pd.DataFrame) -> NDArray[Any]:
    return function(read(frame))
