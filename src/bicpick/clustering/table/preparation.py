"""From a user's table to the fields that `select_clusters` models, saying what was left out."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.clustering.data import SKIPPED, ClusterData
from bicpick.clustering.preparation import Choices, prepared_by
from bicpick.clustering.sample import MOST_FULL_COLUMNS, Floats, Sample
from bicpick.clustering.screening import (
    by_columns,
    by_reason,
    copy_notes,
    counted_rows,
    distinct_rows,
    names_rows,
    unfit_reason,
    zero_notes,
)
from bicpick.clustering.table.inference import variable_of_labels, variable_of_numbers, with_levels
from bicpick.clustering.table.powers import products_of_columns
from bicpick.clustering.table.variables import CATEGORICAL, CONTINUOUS, TYPES, TableColumns, TableVariable
from bicpick.core.checks import one_of, unknown
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, quoted
from bicpick.data.frames import float_values, is_number_column, refuse_stray_words, require_columns, rows_named
from bicpick.data.frequencies import checked_frequencies
from bicpick.data.rows import Rows
from bicpick.data.sampling import Survey
from bicpick.data.screening import dependent_columns

MOST_COLUMNS = 100_000

Types = str | Mapping[str, str] | None


def prepare_table(data: Any, choices: Choices, types: Types, seed: int) -> ClusterData:
    """Keep the named columns, or every one that describes the rows, and the rows that have any value in them."""
    return prepared_by(partial(_in_memory, types), _sampled, data, choices, seed)


def _in_memory(types: Types, frame: pd.DataFrame, choices: Choices, share: float) -> ClusterData:
    """`share` is the part of all rows that `frame` holds."""
    offered, counter, counts = counted_rows(frame, choices.frequencies)
    is_counted = counts > 0
    counted_part = by_columns(offered if is_counted.all() else offered[is_counted])
    encoded, left_out = _variables(counted_part, choices.columns, types, counts[is_counted], share)
    if not encoded:
        raise BicpickError(
            f"No column is left to cluster{': ' * bool(left_out)}{by_reason(left_out)}. "
            "Naming an identifier or a column of many labels in the columns option keeps it."
        )
    variables, vectors = tuple(encoded), [vector for own in encoded.values() for vector in own]
    steps = np.array([field.step for variable in variables for field in variable.fields(0)])
    names = tuple(variable.name for variable in variables)
    columns = TableColumns(
        names, np.zeros(len(steps)), np.ones(len(steps)), steps, steps, tuple(frame.columns), variables
    )
    sample, places = _distinct_with_gaps(vectors, counts[is_counted], columns)
    columns = replace(columns, scales=np.fmax(np.fmax.reduce(sample.values) - np.fmin.reduce(sample.values), 1e-100))
    every_place = np.full(len(frame), SKIPPED)
    every_place[is_counted] = places
    notes = [Note("columns_dropped", f"Left out {by_reason(left_out)}.")] if left_out else []
    if (empty := np.flatnonzero((every_place == SKIPPED) & (counts != 0))).size:
        notes += _empty_rows_note(empty.size, len(frame), rows_named(empty, frame.index))
    notes += zero_notes(int(np.sum(counts == 0)))
    if counter is None and np.any(is_measured := columns.types == CONTINUOUS):
        notes += copy_notes(Sample(np.nan_to_num(sample.values[:, is_measured]), sample.frequencies))
    n_used = int(np.sum(places != SKIPPED))
    data = ClusterData(columns, sample, every_place, tuple(notes), sample.n_obs, n_used, len(frame))
    return replace(data, table=offered.copy(deep=False), frequencies=None if counter is None else counts)


def _sampled(screened: ClusterData, rows: Rows, found: Survey) -> ClusterData:
    """One pass counts the rows, and finds the levels that are too rare for the sample."""
    columns = screened.columns
    assert isinstance(columns, TableColumns)
    items = [variable for variable in columns.variables if variable.levels]
    census = partial(_census, items, screened.frequency_column)
    (n_used, n_obs, n_zeros), levels = rows.reduce(census, _merged_census, "Counting levels")
    widened = {
        item.name: with_levels(item, more, found.sample[item.name])
        for item, more in zip(items, levels, strict=True)
        if more
    }
    columns = replace(columns, variables=tuple(widened.get(each.name, each) for each in columns.variables))
    drawn = replace(screened, columns=columns).usable(found.sample)
    sample = _distinct_with_gaps(list(drawn.values.T), drawn.frequencies, columns)[0]
    notes = [note for note in screened.notes if note.code not in ("rows_dropped", "zero_frequencies")]
    notes += [*_empty_rows_note(found.n_rows - n_used - n_zeros, found.n_rows), *zero_notes(n_zeros)]
    data = replace(screened, columns=columns, sample=sample, places=None, n_obs=int(n_obs), n_used=int(n_used))
    return replace(data, notes=tuple(notes), table=found.sample)


def _census(
    items: list[TableVariable], counter: str | None, frame: pd.DataFrame, number: int
) -> tuple[Any, list[set[Any]]]:
    counts = np.ones(len(frame)) if counter is None else checked_frequencies(frame[counter])
    is_used = frame.drop(columns=counter or []).notna().any(axis=1).to_numpy() & (counts > 0)
    levels = [item.unknown_levels(frame[item.name][is_used]) for item in items]
    return np.array([is_used.sum(), counts[is_used].sum(), np.sum(counts == 0)], dtype=np.int64), levels


def _merged_census(first: Any, second: Any) -> tuple[Any, list[set[Any]]]:
    return first[0] + second[0], [mine | theirs for mine, theirs in zip(first[1], second[1], strict=True)]


def _empty_rows_note(n_empty: int, n_rows: int, which: str = "") -> list[Note]:
    message = f"Left out {n_empty:,} of {counted(n_rows, 'row')} with no value or no frequency{which and ': '}{which}."
    return [Note("rows_dropped", message)] if n_empty else []


def _distinct_with_gaps(
    vectors: list[Floats], counts: Floats, columns: TableColumns
) -> tuple[Sample, NDArray[np.intp]]:
    """The distinct rows that have a value, with those of like gaps together, and each row's place among them."""
    marks = np.array(
        [2 * np.fmax.reduce(np.abs(vector), initial=1) if np.isnan(vector.sum()) else np.nan for vector in vectors]
    )
    marked = [
        vector if np.isnan(mark) else np.nan_to_num(vector, nan=mark)
        for vector, mark in zip(vectors, marks, strict=True)
    ]
    sample, places = distinct_rows(marked, counts)
    if np.isnan(marks).all():
        return sample, places
    sample.values[is_gap := sample.values == marks] = np.nan
    order = np.lexsort([*np.packbits(is_gap[:, columns.types == CONTINUOUS], axis=1).T[:100], is_gap.all(axis=1)])
    order, new_places = order[~is_gap.all(axis=1)[order]], np.full(len(order), SKIPPED)
    new_places[order] = np.arange(len(order))
    return sample.take(order), new_places[places]


def _variables(
    frame: pd.DataFrame, named: Any, types: Types, counts: Floats, share: float
) -> tuple[dict[TableVariable, list[Floats]], dict[str, str]]:
    """Each column that can be clustered, with its fields; and why each of the others cannot."""
    names = list(frame.columns) if named is None else named
    require_columns(frame, names)
    if len(names) > MOST_COLUMNS:
        raise BicpickError(f"The data have {len(names):,} columns and the limit is {MOST_COLUMNS:,}. Choose fewer.")
    given, is_tally, n_obs = _checked_types(types, names), bool(np.any(counts > 1)), counts.sum()
    numbers, found = dict[str, Floats](), dict[str, TableVariable | str]()
    for name in names:
        column, is_named = frame[name], named is not None or (name in given and not isinstance(types, str))
        if not is_number_column(column):
            if given.get(name) != CATEGORICAL:
                refuse_stray_words(column)
            found[name] = variable_of_labels(column, counts, given.get(name), is_named=is_named)
            continue
        values = numbers[name] = float_values(column)
        seen = ~np.isnan(values) if np.isnan(values.sum()) else slice(None)
        reason = unfit_reason(name, values[seen])
        if not (reason or is_named) and names_rows(name, values[seen], share, is_tally):
            reason = "an identifier"
        has_step = len(names) <= 2 * MOST_FULL_COLUMNS
        found[name] = reason or variable_of_numbers(
            name, values[seen], counts[seen], given.get(name), n_obs=n_obs, has_step=has_step
        )
    encoded = {
        each: each.encoded_numbers(numbers[name]) if name in numbers else each.encoded(frame[name])
        for name, each in found.items()
        if isinstance(each, TableVariable)
    }
    found |= _combinations({each.name: numbers[each.name] for each in encoded if each.type == CONTINUOUS}, counts)
    if named is None and any(each.type != CATEGORICAL for each in encoded):
        found |= _recodings({each.name: own[0] for each, own in encoded.items() if each.levels})
    left_out = {name: why for name, why in found.items() if isinstance(why, str)}
    return {each: own for each, own in encoded.items() if each.name not in left_out}, left_out


def _checked_types(types: Any, names: list[str]) -> dict[str, str]:
    if types is None:
        return {}
    given = (
        {str(name): kind for name, kind in types.items()} if hasattr(types, "items") else dict.fromkeys(names, types)
    )
    for name in given.keys() - set(names):
        raise unknown("clustered column in types", name, names)
    return {name: one_of("type", kind, {each: each for each in TYPES}) for name, kind in given.items()}


def _combinations(measured: dict[str, Floats], counts: Floats) -> dict[str, str]:
    """The measurements that are sums or products of others, as far as the rows that have them all can show."""
    if not 1 < len(measured) <= MOST_FULL_COLUMNS:
        return {}
    values = np.column_stack(list(measured.values()))
    is_complete = ~np.isnan(values).any(axis=1)
    if not is_complete.all():
        values, counts = values[is_complete], counts[is_complete]
        if len(values) < len(measured) + 10 or np.ptp(values, axis=0).min() == 0:
            return {}
    names, found = np.array(list(measured), dtype=object), {}
    for column, sources in dependent_columns(values, counts).items():
        found[names[column]] = f"{'a copy' if len(sources) == 1 else 'a combination'} of {quoted(names[sources])}"
    kept = np.array([name not in found for name in names]) & (values.min(axis=0) > 0)
    for column, sources in products_of_columns(values[:, kept], counts).items():
        found[names[kept][column]] = f"a product of powers of {quoted(names[kept][sources])}"
    return found


def _recodings(items: dict[str, Floats]) -> dict[str, str]:
    """The items that only give another's levels other names. Such a pair would make a cluster of each level."""
    firsts: dict[int, str] = {}
    sources = {name: firsts.setdefault(hash(pd.factorize(codes)[0].tobytes()), name) for name, codes in items.items()}
    return {name: f"a copy of '{source}'" for name, source in sources.items() if source != name}
