"""`Breakdown`: each column's values by cluster, how far each cluster stands out, and which columns matter most."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.clustering.data import SKIPPED, ClusterData
from bicpick.clustering.profile.tallies import LabelledRows, LevelTally, NumberTally
from bicpick.clustering.sample import Floats
from bicpick.data.frequencies import checked_frequencies

MISSING = "(missing)"
_LEAST_EFFECT = 0.2
_FALSE_ALARMS = 0.05  # The chance that any unrelated, unused column is said to stand out.


class Lines(NamedTuple):
    """One entry for each number, each level of a category, and each column's gaps. Tables are (lines, groups).

    `values` are means, or with a level the shares, of `counts` observations. `shifts` is Cliff's delta between a
    group and all other rows, which for a level is the difference in shares. `spreads` is the same for the distance
    from the median rank. `spans` is the range of a number's bulk, and `separations` is by column.
    """

    columns: NDArray[Any]
    levels: NDArray[Any]
    separations: Floats
    overall: Floats
    spans: Floats
    values: Floats
    counts: Floats
    shifts: Floats
    spreads: Floats


@dataclass(frozen=True, eq=False)
class Breakdown:
    """`lines` has the most distinguishing column first. The groups are the clusters, and then any noise.

    `sizes` count all observations. `n_sampled` is the number of rows behind `lines`, if they are a sample.
    """

    lines: Lines
    used: NDArray[np.bool_]
    groups: list[int | str]
    sizes: NDArray[np.int64]
    left_out: list[str]
    n_sampled: int | None

    @cached_property
    def effects(self) -> Floats:
        """How far each group stands out in each line, from 0 to 1; 0 where that is slight or could be chance."""
        lines = self.lines
        effects = np.where(self.is_by_spread, np.abs(lines.spreads) / 2, np.abs(lines.shifts))
        # The clusters were made from the used columns, so only the others can be put to a test.
        is_tested = ~self.used | (lines.levels == MISSING)
        cutoff = -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / max(is_tested.sum() * len(self.groups), 1))
        with np.errstate(divide="ignore"):
            variances = (1 / lines.counts + 1 / (lines.counts.sum(axis=1, keepdims=True) - lines.counts)) / 3
        is_clear = ~is_tested[:, None] | (effects > cutoff * np.sqrt(variances))
        return np.where(is_clear & (effects >= _LEAST_EFFECT), effects, 0)

    @cached_property
    def is_by_spread(self) -> NDArray[np.bool_]:
        """Where a group is neither high nor low, but keeps to the middle or to both ends."""
        return np.abs(self.lines.spreads) > 2.01 * np.abs(self.lines.shifts)  # Two values alone give up to 2.

    def to_frame(self) -> pd.DataFrame:
        lines = self.lines
        frame = pd.DataFrame(lines.values, list(map(line_name, lines.columns, lines.levels)), self.groups, copy=True)
        rest = {"overall": lines.overall, "used": self.used, "separation": lines.separations}
        rest |= {"column": lines.columns, "level": lines.levels}
        return pd.concat([frame, pd.DataFrame(rest, frame.index)], axis=1)


def line_name(column: str, level: str | None) -> str:
    return column if level is None else f"{column} {MISSING}" if level == MISSING else f"{column} = {level}"


def break_down(data: ClusterData, model: Any, categories: Collection[str] = ()) -> Breakdown:
    """The input table by the labels of `model`. `categories` names the numeric columns whose values are levels."""
    table, frequencies, sizes = data.table, data.frequencies, np.asarray(model.sizes)
    # A Dask table's labels would take a pass, so the rows that are at hand are labelled again.
    labels = np.asarray(model.labels if data.rows is None else model.predict(table))
    if (name := data.frequency_column) in table.columns:
        table, frequencies = table.drop(columns=name), checked_frequencies(table[name])
    is_kept = (labels != SKIPPED) & (True if frequencies is None else frequencies > 0)
    places = slice(None) if is_kept.all() else np.flatnonzero(is_kept)
    groups: list[int | str] = list(range(len(sizes)))
    if n_noise := data.n_obs - sizes.sum():
        labels, groups, sizes = np.where(labels < 0, len(sizes), labels), [*groups, "noise"], np.append(sizes, n_noise)
    frequencies = None if frequencies is None else frequencies[places]
    rows = LabelledRows(table, places, labels[places], len(groups), frequencies, len(table) / data.n_rows)

    used = set(data.columns.names)
    with np.errstate(all="ignore"):  # A group with no value in a column has NaN there.
        lines = Lines(*map(np.concatenate, zip(*_all_lines(rows.tallies(used, set(categories))), strict=True)))
    is_used = np.array([name in used for name in lines.columns])
    order = np.lexsort([table.columns.get_indexer(pd.Index(lines.columns)), ~is_used, -lines.separations.round(12)])
    left_out = list(table.columns.difference(pd.Index(lines.columns), sort=False))
    n_sampled = int(is_kept.sum()) if len(table) < data.n_rows else None
    return Breakdown(Lines(*(part[order] for part in lines)), is_used[order], groups, sizes, left_out, n_sampled)


def _all_lines(tallies: Iterator[NumberTally | LevelTally]) -> Iterator[Lines]:
    """Categories with equally many levels are taken together, since a table may have thousands."""
    by_length: dict[int, list[LevelTally]] = {}
    for tally in tallies:
        if isinstance(tally, LevelTally):
            by_length.setdefault(len(tally.levels), []).append(tally)
        else:
            yield _number_lines(tally)
            yield _gap_lines(tally.names, tally.counts)
    for length, alike in by_length.items():
        names, counts = [tally.name for tally in alike], np.array([tally.counts for tally in alike])
        totals, levels = counts[:, :-1].sum(axis=1), [level for tally in alike for level in tally.levels]
        columns, separations = np.repeat(np.array(names, dtype=object), length), _separations(counts).repeat(length)
        yield _share_lines(columns, levels, separations, np.concatenate(counts[:, :-1]), totals.repeat(length, axis=0))
        yield _gap_lines(names, counts)


def _separations(counts: Floats) -> Floats:
    """Goodman and Kruskal's tau for the group given the cell, from counts of shape (columns, cells, groups).

    It is the R² of the groups' indicators on the cells, so the usual adjustment makes its mean 0 for an unrelated
    column, however many cells that has.
    """
    cells, sizes = counts.sum(axis=2), counts[0].sum(axis=0)
    n_obs = sizes.sum()
    within = n_obs - (np.square(counts).sum(axis=2) / np.maximum(cells, 1)).sum(axis=1)
    unexplained = within / (n_obs - np.count_nonzero(cells, axis=1)) / ((n_obs - sizes @ sizes / n_obs) / (n_obs - 1))
    return np.fmax(1 - unexplained, 0) * (np.count_nonzero(sizes) > 1)


def _number_lines(tally: NumberTally) -> Lines:
    bins = tally.counts[:, :-1]
    counts, totals = bins.sum(axis=1), bins.sum(axis=2)
    n_obs = totals.sum(axis=1)
    ranks = (2 * totals.cumsum(axis=1) - totals) / n_obs[:, None] - 1  # The share below, less the share above.
    shifts, spreads = (_contrasts(np.einsum("cb,cbg->cg", s, bins), counts) for s in (ranks, 2 * np.abs(ranks)))
    means, offsets = tally.medians[:, None] + tally.sums / counts, tally.sums.sum(axis=1) / n_obs
    names, spans = np.array(tally.names, dtype=object), np.where(tally.spans > 0, tally.spans, np.abs(offsets))
    levels, separations = np.full(len(names), None), _separations(tally.counts)
    return Lines(names, levels, separations, tally.medians + offsets, spans, means, counts, shifts, spreads)


def _gap_lines(names: list[str], counts: Floats) -> Lines:
    has_gaps = counts[:, -1].any(axis=1)
    columns, separations = np.array(names, dtype=object)[has_gaps], _separations(counts)[has_gaps]
    counts = counts[has_gaps]
    return _share_lines(columns, [MISSING] * len(columns), separations, counts[:, -1], counts.sum(axis=1))


def _share_lines(columns: NDArray[Any], levels: list[str], separations: Floats, hits: Floats, counts: Floats) -> Lines:
    overall, texts = hits.sum(axis=1) / counts.sum(axis=1), np.array(levels, dtype=object)
    shifts, spreads = _contrasts(hits, counts), np.zeros_like(hits)
    return Lines(columns, texts, separations, overall, np.ones(len(hits)), hits / counts, counts, shifts, spreads)


def _contrasts(sums: Floats, counts: Floats) -> Floats:
    """Each group's mean less that of all the other rows; 0 where either has none."""
    others = counts.sum(axis=1, keepdims=True) - counts
    return np.where(counts * others > 0, sums / counts - (sums.sum(axis=1, keepdims=True) - sums) / others, 0)
