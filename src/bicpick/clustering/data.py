"""From a user's table to the matrix that is clustered, saying what was left out."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, listed, quoted
from bicpick.core.observations import Observations
from bicpick.data.frames import (
    as_frame,
    float_values,
    incomplete_rows_note,
    is_number_column,
    is_partitioned,
    refuse_stray_words,
    require_columns,
)
from bicpick.data.identifiers import is_identifier
from bicpick.data.screening import copied_share, dependent_columns, heaped_share
from bicpick.data.steps import recording_step
from bicpick.runtime.workers import block_slices

S = TypeVar("S")
PerRow = Callable[[NDArray[np.float64]], NDArray[Any]]

MOST_COLUMNS = 2_000
SKIPPED = -1
_CACHED_CELLS = 65_536
_WIDEST_SPREAD = 1e100  # Squares and their sums stay far inside the range of a float.


@dataclass(frozen=True, eq=False)
class Columns:
    """The clustered columns: their means, standard deviations and recording steps (0 if continuous)."""

    names: tuple[str, ...]
    offsets: NDArray[np.float64]
    scales: NDArray[np.float64]
    steps: NDArray[np.float64]
    input_names: tuple[str, ...]

    @property
    def rounding(self) -> NDArray[np.float64]:
        """The variance of a value spread evenly over its recording step."""
        return np.square(self.steps) / 12

    def apply(self, function: PerRow, new_rows: Any) -> Any:
        """`function` of what `read` gives; lazily for a Dask table."""
        if not is_partitioned(new_rows):
            return function(self.read(new_rows))
        from bicpick.partitioned.cluster_data import lazily_on_new

        return lazily_on_new(new_rows, self, function)

    def read(self, new_rows: Any) -> NDArray[np.float64]:
        """New rows less the offsets, NaN where missing: a table by name, an array by position."""
        return self.stacked(self.vectors(new_rows))

    def stacked(
        self, vectors: Sequence[NDArray[np.float64]], room: NDArray[np.float64] | None = None
    ) -> NDArray[np.float64]:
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

    def vectors(self, new_rows: Any) -> list[NDArray[np.float64]]:
        """The clustered columns of `new_rows`, checked but not yet centred."""
        if isinstance(new_rows, list | tuple | np.ndarray) and not getattr(new_rows, "dtype", np.dtype(float)).names:
            frame = as_frame(new_rows)
            if np.ndim(new_rows) == 1 and len(self.names) > 1:
                frame = frame.T
            frame = frame.set_axis(list(self.by_position(frame.shape[1])), axis=1)
        else:
            frame = as_frame(new_rows)
        self.require_among(frame.columns)
        for name in self.names:
            if not is_number_column(frame[name]) and frame[name].notna().any():
                raise BicpickError(f"Column '{name}' of the new rows is not numeric; convert it first.")
        return [float_values(frame[name]) for name in self.names]


@dataclass(frozen=True, eq=False)
class ClusterData:
    """`values` holds the complete rows, centred but in their own units; `complete` marks them in the input."""

    columns: Columns
    values: NDArray[np.float64] = field(repr=False)
    complete: NDArray[np.bool_] = field(repr=False)
    notes: tuple[Note, ...]

    @property
    def n_obs(self) -> int:
        return len(self.values)

    @property
    def n_columns(self) -> int:
        return len(self.columns.names)

    @property
    def n_rows(self) -> int:
        return len(self.complete)

    @property
    def is_sampled(self) -> bool:
        """Whether `values` holds only some of the rows, as for a large Dask table."""
        return len(self.values) != self.n_obs

    @property
    def n_unusual(self) -> int:
        """How many of the last `values` were picked for being unlike the sample."""
        return 0

    @property
    def uniform(self) -> NDArray[np.float64]:
        """The `values` that are all the rows, or a fair sample of them."""
        return self.values[: len(self.values) - self.n_unusual]

    def total(self, summarise: Callable[[NDArray[np.float64]], S], merge: Callable[[S, S], S]) -> S:
        """A mergeable summary of all the complete rows."""
        return summarise(self.values)

    def observations(self, measure: str) -> Observations:
        return Observations(self.values + self.columns.offsets, measure)

    def per_row(self, function: PerRow, fill: float = SKIPPED) -> Any:
        """`function` of each input row, with `fill` where the row was skipped."""
        per_row = function(self.values)
        if self.complete.all():
            return per_row
        spread = np.full((len(self.complete), *per_row.shape[1:]), fill, dtype=per_row.dtype)
        spread[self.complete] = per_row
        return spread

    def summary(self) -> str:
        rows = counted(self.n_rows, "row")
        rows = rows if self.n_obs == self.n_rows else f"{self.n_obs:,} of {rows}"
        return f"Used {rows} and {counted(self.n_columns, 'column')}: {listed(self.columns.names, most=12)}."


def prepare(data: Any, columns: Iterable[str] | str | None = None, seed: int = 0) -> ClusterData:
    """Keep the named `columns`, or every one that is a measurement, and the rows complete in them."""
    if is_partitioned(data):
        from bicpick.partitioned.cluster_data import prepare_partitions

        return prepare_partitions(data, columns, seed)
    return prepare_frame(as_frame(data), columns)


def prepare_frame(frame: pd.DataFrame, columns: Iterable[str] | str | None, share: float = 1) -> ClusterData:
    """`share` is the part of all rows that `frame` holds."""
    if len(frame) < 2:
        raise BicpickError(f"The data have {counted(len(frame), 'row')}; clustering needs at least 2.")
    names = _numeric_names(frame, columns)
    left_out = {name: "not numeric" for name in frame.columns if columns is None and name not in set(names)}
    usable = {}
    for name in names:
        column = float_values(frame[name])
        if reason := _unfit_reason(name, column, share, was_named=columns is not None):
            left_out[name] = reason
        else:
            usable[name] = column

    # Leaving a column out can bring rows back, and those can change what is constant or a copy.
    while True:
        if not usable:
            raise BicpickError(
                f"No numeric column is left to cluster{_by_reason(left_out, ': ')}. "
                "Give columns of measurements; naming an identifier in the columns option keeps it."
            )
        missing = {name: int(np.isnan(column).sum()) for name, column in usable.items()}
        complete = _complete_rows(usable, missing)
        values = np.array(list(usable.values()))
        values = np.ascontiguousarray(values.T if complete.all() else values.T[complete])
        redundant = _redundant(list(usable), values)
        if not redundant:
            break
        left_out |= {name: why if share == 1 else f"in a sample, {why}" for name, why in redundant.items()}
        usable = {name: column for name, column in usable.items() if name not in redundant}

    offsets, scales = _centre(values)
    steps = np.array([_resolution(column[complete] if any(missing.values()) else column) for column in usable.values()])
    described = Columns(tuple(usable), offsets, scales, steps, tuple(frame.columns))
    notes = [Note("columns_dropped", f"Left out {_by_reason(left_out)}.")] if left_out else []
    notes += [*incomplete_rows_note(missing, complete, frame.index), *_code_notes(described, values)]
    notes += [*_heap_notes(described, values), *_copy_notes(values)]
    values.flags.writeable = False
    return ClusterData(described, values, complete, tuple(notes))


def _resolution(column: NDArray[np.float64]) -> float:
    """The recording step. A heap in a continuous column gets a wide gap, so that its cluster has a variance."""
    step = recording_step(column)
    return float(np.quantile(np.diff(np.unique(column)), 0.98)) if not step and heaped_share(column) else step


def _numeric_names(frame: pd.DataFrame, columns: Iterable[str] | str | None) -> list[str]:
    names = list(frame.columns)
    if columns is not None:
        names = list(dict.fromkeys(map(str, [columns] if isinstance(columns, str) else columns)))
        require_columns(frame, names)
    if len(names) > MOST_COLUMNS:
        raise BicpickError(
            f"The data have {len(names):,} columns and the limit is {MOST_COLUMNS:,}. "
            "Choose fewer, or reduce them to principal components."
        )
    for name in names:
        refuse_stray_words(frame[name])
    numeric = [name for name in names if is_number_column(frame[name])]
    if columns is not None and len(numeric) < len(names):
        text = [name for name in names if name not in numeric]
        raise BicpickError(f"Only numbers can be clustered, and {quoted(text)} is not numeric; choose other columns.")
    return numeric


def _unfit_reason(name: str, column: NDArray[np.float64], share: float, *, was_named: bool) -> str | None:
    gaps = np.isnan(column)
    present = column[~gaps] if gaps.any() else column
    if not present.size:
        return "empty"
    low, high = present.min(), present.max()
    spread = high / 2 - low / 2
    if spread <= 2 * np.spacing(max(abs(low), abs(high))):
        return "constant"
    if not 1 / _WIDEST_SPREAD < spread < _WIDEST_SPREAD:
        raise BicpickError(f"Column '{name}' runs from {low:g} to {high:g}, too extreme to square; change its units.")
    return "an identifier" if not was_named and is_identifier(name, present, share) else None


def _complete_rows(usable: dict[str, NDArray[np.float64]], missing: dict[str, int]) -> NDArray[np.bool_]:
    complete = np.ones(len(next(iter(usable.values()))), dtype=bool)
    for name in filter(missing.get, usable):
        complete &= ~np.isnan(usable[name])
    if complete.sum() < 2:
        worst = max(missing, key=missing.__getitem__)
        raise BicpickError(
            f"Only {counted(int(complete.sum()), 'row')} of {len(complete):,} can be used: '{worst}' alone is missing "
            f"in {missing[worst]:,}. Choose columns with fewer gaps."
        )
    return complete


def _centre(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    # Subtracting a real row first is exact for values with a huge common offset, and for constants.
    first = values[0].copy()
    values -= first
    means = np.einsum("ij->j", values) / len(values)
    values -= means
    return first + means, np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))


def _redundant(names: list[str], values: NDArray[np.float64]) -> dict[str, str]:
    if constant := [names[j] for j in np.flatnonzero(values[0] == values[-1]) if np.ptp(values[:, j]) == 0]:
        return dict.fromkeys(constant, "constant in the complete rows")
    return {
        names[column]: f"{'a copy' if len(sources) == 1 else 'a combination'} of {quoted(names[j] for j in sources)}"
        for column, sources in dependent_columns(values).items()
    }


def _by_reason(left_out: dict[str, str], prefix: str = "") -> str:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        names_by_reason.setdefault(reason, []).append(name)
    groups = [f"{quoted(names, most=20)} ({reason})" for reason, names in names_by_reason.items()]
    return prefix + "; ".join(groups) if groups else ""


def _code_notes(columns: Columns, values: NDArray[np.float64]) -> list[Note]:
    stepped = np.flatnonzero(columns.steps)
    coarse = [
        columns.names[j] for j in stepped if len(np.unique(values[:500, j])) <= 4 and len(np.unique(values[:, j])) <= 4
    ]
    if not coarse or len(values) < 20:
        return []
    message = (
        f"{quoted(coarse)} {'takes' if len(coarse) == 1 else 'take'} at most 4 values. A code for a category "
        "can decide the clusters; choose the columns without it unless it is a measurement."
    )
    return [Note("few_values", message, doubt=True)]


def _heap_notes(columns: Columns, values: NDArray[np.float64]) -> list[Note]:
    heaps = [
        f"'{columns.names[j]}' is {round(heap[0] + columns.offsets[j], 9 - int(np.log10(columns.scales[j]))):z.9g} "
        f"in {heap[1]:.0%} of the rows"
        for j in range(len(columns.names))
        if (heap := heaped_share(values[:, j]))
    ]
    message = (
        f"{listed(heaps, most=4)}. A heap on one value, such as a limit, a filled gap or a code for missing, can "
        "make clusters of its own; check that it is a measurement."
    )
    return [Note("heaped_values", message, doubt=True)] if heaps else []


def _copy_notes(values: NDArray[np.float64]) -> list[Note]:
    if (share := copied_share(values)) is None:
        return []
    message = (
        f"About {share:.0%} of the rows are exact copies of others. Each copy counts as a new observation, which "
        "overstates the evidence and can add clusters. If a join or resampling made them, drop the duplicates."
    )
    return [Note("repeated_rows", message, doubt=True)]
