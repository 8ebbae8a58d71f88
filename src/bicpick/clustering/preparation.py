"""From a user's table to the numbers that are clustered, saying what was left out."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.clustering.columns import Columns
from bicpick.clustering.data import SKIPPED, ClusterData
from bicpick.clustering.kmeans.moments import Moments, moments_of
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.screening import (
    NOT_NUMERIC,
    WIDEST_SPREAD,
    by_columns,
    by_reason,
    copy_notes,
    counted_rows,
    distinct_rows,
    names_rows,
    unfit_reason,
    zero_notes,
)
from bicpick.core.checks import unknown
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, listed, quoted
from bicpick.data.frames import (
    dropped_rows_note,
    float_values,
    incomplete_rows_note,
    is_number_column,
    refuse_stray_words,
    require_columns,
)
from bicpick.data.rows import Rows, rows_of
from bicpick.data.sampling import Survey, survey
from bicpick.data.screening import dependent_columns, heaped_share
from bicpick.data.steps import recording_step

MOST_COLUMNS = 2_000
SAMPLE_ROWS, _SAMPLE_CELLS = 50_000, 10_000_000
_HEAP_WIDTH = 1 / 8  # Of the interquartile range of a column's other values.


@dataclass(frozen=True)
class Choices:
    """The arguments of a `select_` function that say how to read the table."""

    columns: Iterable[str] | str | None = None
    frequencies: Any = None
    step: float | Mapping[str, float] | None = None


Screen = Callable[[pd.DataFrame, Choices, float], ClusterData]
Extend = Callable[[ClusterData, Rows, Survey], ClusterData]


def prepare(data: Any, choices: Choices, seed: int = 0, *, exact_scales: bool = False) -> ClusterData:
    """Keep the named columns, or every one that is a measurement, and the rows complete in them.

    Of a long Dask table, the standard deviations are a sample's unless `exact_scales`.
    """
    return prepared_by(_in_memory, partial(_sampled, seed=seed, exact_scales=exact_scales), data, choices, seed)


def prepared_by(screen: Screen, extend: Extend, data: Any, choices: Choices, seed: int) -> ClusterData:
    """`screen` prepares rows in memory, given their share of all. `extend` goes from a sample's to a Dask table's."""
    rows, names = rows_of(data), choices.columns
    if names is not None:
        names = list(dict.fromkeys(map(str, [names] if isinstance(names, str | Real) else names)))
        choices = replace(choices, columns=names)
    if rows.is_in_memory:
        return screen(rows.first_rows(None), choices, 1)
    if not isinstance(choices.frequencies, str | None):
        raise BicpickError("With a Dask table, frequencies must name one of its columns; add them as one.")
    counter = [] if choices.frequencies is None else [choices.frequencies]
    rows.require_columns([*(names or ()), *counter])
    rows = rows if names is None else rows.only([*names, *counter])
    size = max(min(SAMPLE_ROWS, _SAMPLE_CELLS // max(len(rows.columns), 1)), 1)
    found = survey(rows, size, seed)
    is_whole = len(found.sample) == found.n_rows
    prepared = screen(found.sample, choices, 1) if is_whole else _screened(screen, found, choices)
    used = rows.with_lengths(found.lengths).only([*prepared.columns.names, *counter])
    prepared = replace(prepared, rows=used, n_rows=found.n_rows, frequency_column=choices.frequencies)
    return prepared if is_whole else extend(prepared, used, found)


def _screened(screen: Screen, found: Survey, choices: Choices) -> ClusterData:
    """The extremes keep a column that varies in one partition only from passing for a constant."""
    frame = pd.concat([found.sample, found.extremes], ignore_index=True)
    is_repeat = frame.select_dtypes("number").duplicated().to_numpy() & (np.arange(len(frame)) >= len(found.sample))
    try:
        return screen(frame[~is_repeat] if is_repeat.size else frame, choices, len(found.sample) / found.n_rows)
    except BicpickError as error:
        raise BicpickError(f"In a sample of {len(found.sample):,} rows from all partitions: {error}") from None


def _sampled(screened: ClusterData, rows: Rows, found: Survey, seed: int, exact_scales: bool) -> ClusterData:
    """With a uniform sample of the complete rows, and their number, which can take a pass."""
    missing = {name: found.missing[name] for name in rows.columns}
    if (
        screened.n_used < len(found.sample) / 2
    ):  # Gaps took most of the sample, so draw it again from the complete rows.
        found = survey(rows, len(found.sample), seed, only_complete=True)
    drawn = screened.usable(found.sample)
    sample = distinct_rows(list(drawn.values.T), drawn.frequencies)[0]
    data = replace(screened, sample=sample, places=None, n_obs=screened.n_rows, n_used=screened.n_rows)
    n_used, notes = data.n_rows, [note for note in data.notes if note.code not in ("rows_dropped", "zero_frequencies")]
    if exact_scales or data.frequency_column or any(missing.values()):
        n_used, whole = data.total(_census, _merged_census)
        columns = replace(data.columns, scales=np.sqrt(whole.diagonals[0] / whole.sizes[0]))
        data = replace(data, columns=columns, n_obs=int(whole.sizes[0]), n_used=n_used)
    n_incomplete = data.n_rows - n_used
    if data.frequency_column and n_incomplete:
        n_incomplete = rows.reduce(_n_incomplete, add, "Counting gaps") if any(missing.values()) else 0
    notes += [*dropped_rows_note(missing, n_incomplete, data.n_rows), *zero_notes(data.n_rows - n_used - n_incomplete)]
    return replace(data, notes=tuple(notes), table=found.sample)


def _n_incomplete(frame: pd.DataFrame, number: int) -> int:
    return int(frame.isna().any(axis=1).sum())


def _census(block: Sample) -> tuple[int, Moments]:
    return len(block), moments_of(block, np.zeros(len(block), dtype=np.int32), 1)


def _merged_census(first: tuple[int, Moments], second: tuple[int, Moments]) -> tuple[int, Moments]:
    return first[0] + second[0], first[1].merged(second[1])


def _in_memory(frame: pd.DataFrame, choices: Choices, share: float) -> ClusterData:
    """`share` is the part of all rows that `frame` holds."""
    offered, counter, counts = counted_rows(frame, choices.frequencies)
    usable, left_out = _measurements(by_columns(offered), choices.columns, counts, share)

    # Leaving a column out can bring rows back, and those can change what is constant or a copy.
    while True:
        if not usable:
            raise BicpickError(
                f"No numeric column is left to cluster{': ' * bool(left_out)}{by_reason(left_out)}. "
                "Give columns of measurements; naming an identifier in the columns option keeps it. "
                "For categories, use select_clusters (bicpick clusters)."
            )
        gaps = {**usable, **({} if counter is None else {str(counter.name): counts})}
        missing = {name: int(np.isnan(column).sum()) for name, column in gaps.items()}
        complete = _complete_rows(gaps, missing, counts)
        used = complete & (counts > 0)
        kept = {name: column if used.all() else column[used] for name, column in usable.items()}
        sample, places = distinct_rows(list(kept.values()), counts[used])
        if not (redundant := _redundant(list(usable), sample)):
            break
        left_out |= {name: why if share == 1 else f"in a sample, {why}" for name, why in redundant.items()}
        usable = {name: column for name, column in usable.items() if name not in redundant}

    notes = [Note("columns_dropped", f"Left out {by_reason(left_out)}.")] if left_out else []
    notes += [*incomplete_rows_note(missing, complete, frame.index), *zero_notes(int(np.sum(complete & ~used)))]
    steps, widths, value_notes = _resolutions(kept, counts[used], sample, choices.step)
    notes += [*value_notes, *(copy_notes(sample) if counter is None else ())]
    columns = Columns(tuple(usable), *_centre(sample), steps, widths, tuple(frame.columns))
    every_place = np.full(len(frame), SKIPPED)
    every_place[used] = places
    data = ClusterData(columns, sample, every_place, tuple(notes), sample.n_obs, len(places), len(frame))
    data = replace(data, table=offered.copy(deep=False))  # A column that the user adds later is no part of it.
    return data if counter is None else replace(data, frequencies=counts)


def _measurements(
    frame: pd.DataFrame, named: Any, counts: Floats, share: float
) -> tuple[dict[str, Floats], dict[str, str]]:
    """The columns that can be clustered, and why each of the others cannot."""
    names = list(frame.columns) if named is None else named
    require_columns(frame, names)
    if len(names) > MOST_COLUMNS:
        raise BicpickError(
            f"The data have {len(names):,} columns and the limit is {MOST_COLUMNS:,}. "
            "Choose fewer, or reduce them to principal components."
        )
    for name in names:
        refuse_stray_words(frame[name])
    left_out = {name: NOT_NUMERIC for name in names if not is_number_column(frame[name])}
    if named is not None and left_out:
        raise BicpickError(
            f"Only numbers can be clustered, and {quoted(left_out)} is not numeric; choose other columns, "
            "or use select_clusters (bicpick clusters)."
        )
    usable, is_tally = {}, bool(np.any(counts > 1))
    for name in [name for name in names if name not in left_out]:
        column = float_values(frame[name])
        gaps = np.isnan(column)
        present = column[~gaps] if gaps.any() else column
        if reason := unfit_reason(name, present):
            left_out[name] = reason
        elif named is None and names_rows(name, present, share, is_tally):
            left_out[name] = "an identifier"
        else:
            usable[name] = column
    return usable, left_out


def _complete_rows(columns: dict[str, Floats], missing: dict[str, int], counts: Floats) -> NDArray[np.bool_]:
    complete = np.ones(len(counts), dtype=bool)
    for name in filter(missing.get, columns):
        complete &= ~np.isnan(columns[name])
    if counts[complete].sum() < 2:
        worst = max(missing, key=missing.__getitem__)
        raise BicpickError(
            f"Only {counted(int(complete.sum()), 'row')} of {len(complete):,} can be used: '{worst}' alone is missing "
            f"in {missing[worst]:,}. Choose columns with fewer gaps, or use select_clusters (bicpick clusters)."
        )
    return complete


def _centre(sample: Sample) -> tuple[Floats, Floats]:
    """Subtract each column's mean in place. Returns the means and the standard deviations."""
    values, shares = sample.values, sample.frequencies / sample.n_obs
    first = values[0].copy()  # Subtracting a real row first is exact for values with a huge common offset.
    values -= first
    means = np.einsum("i,ij->j", shares, values)
    values -= means
    return first + means, np.sqrt(np.einsum("i,ij,ij->j", shares, values, values))


def _redundant(names: list[str], sample: Sample) -> dict[str, str]:
    values = sample.values
    if constant := [names[j] for j in np.flatnonzero(values[0] == values[-1]) if np.ptp(values[:, j]) == 0]:
        return dict.fromkeys(constant, "constant in the complete rows")
    return {
        names[column]: f"{'a copy' if len(sources) == 1 else 'a combination'} of {quoted(names[j] for j in sources)}"
        for column, sources in dependent_columns(values, sample.frequencies).items()
    }


def _resolutions(
    columns: dict[str, Floats], counts: Floats, sample: Sample, step: Any
) -> tuple[Floats, Floats, list[Note]]:
    """Each column's recording step and width (see `Columns`), and the doubts that its values raise.

    `sample` has the distinct rows of the `columns`, whose own rows occur `counts` times.
    """
    given, steps, widths, coarse, heaps = _checked_steps(step, list(columns)), [], [], [], []
    frequencies = counts if counts.max() > 1 else None
    for (name, column), distinct in zip(columns.items(), sample.values.T, strict=True):
        steps.append(given[name] if name in given else recording_step(column, frequencies))
        widths.append(steps[-1])
        if sample.n_obs >= 20 and len(np.unique(column[:500])) <= 4 and len(np.unique(column)) <= 4:
            coarse.append(name)
        if heap := heaped_share(column, frequencies):
            heaps.append(f"'{name}' is {heap[0]:z.9g} in {heap[1]:.0%} of the rows")
            others = np.quantile(distinct[distinct != heap[0]], [0.25, 0.75])
            widths[-1] = max(steps[-1], _HEAP_WIDTH * (others[1] - others[0]) * (not given.get(name)))
    return np.array(steps), np.array(widths), list(_value_notes(coarse, heaps))


def _checked_steps(step: Any, names: list[str]) -> dict[str, float]:
    given = {} if step is None else dict(step) if hasattr(step, "keys") else dict.fromkeys(names, step)
    for name, value in given.items():
        if str(name) not in names:
            raise unknown("clustered column in step", name, names)
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < WIDEST_SPREAD:
            raise BicpickError(
                f"step must be a number of at least 0, or a dict of them by column, but for '{name}' it is {value!r}."
            )
    return {str(name): float(value) for name, value in given.items()}


def _value_notes(coarse: list[str], heaps: list[str]) -> Iterator[Note]:
    if coarse:
        message = (
            f"{quoted(coarse)} {'takes' if len(coarse) == 1 else 'take'} at most 4 values. A code for a category "
            "can decide the clusters when it is taken for a measurement; leave it out and compare."
        )
        yield Note("few_values", message, doubt=True)
    if heaps:
        message = (
            f"{listed(heaps, most=4)}. A heap on one value, such as a limit, a filled gap or a code for missing, can "
            "make clusters of its own; check that it is a measurement."
        )
        yield Note("heaped_values", message, doubt=True)
