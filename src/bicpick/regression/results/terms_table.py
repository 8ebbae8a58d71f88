"""The cells of the tables of coefficients. The terminal gives a term one line where its levels would crowd it."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bicpick.core.display import Column, fixed, probability, significant
from bicpick.core.notes import counted
from bicpick.regression.design.matrix import DesignSpec

LEVEL = 0.95
MOST_LINES = 30
_AVERAGES = {
    "mean_all": "mean (all)",
    "sd_all": "sd (all)",
    "mean_if_included": "mean (if in)",
    "sd_if_included": "sd (if in)",
}
_AVERAGED_INTERVAL = "Interval: over all models, so that an end can be exactly 0."


def winner_columns(
    spec: DesignSpec, coefficients: pd.DataFrame, intervals: pd.DataFrame, meaning: str, *, is_brief: bool
) -> list[Column]:
    ratio = spec.family.ratio
    columns = [
        Column("coefficient", list(coefficients.index), numeric=False, meaning=meaning),
        Column("estimate", [f"{x:+}" if np.isinf(x) else significant(x) for x in coefficients["estimate"]]),
        Column("std. error", [significant(value) for value in coefficients["std_error"]]),
        Column(spec.family.statistic, [fixed(value) for value in coefficients["statistic"]]),
        replace(_interval(intervals, "", "Intervals are Wald's."), in_terminal=ratio is None),
    ]
    if ratio is not None:
        columns += [Column(ratio, [_ratio(value) for value in intervals["ratio"]]), _interval(intervals, "ratio_")]
    sizes = coefficients["term"].value_counts()
    # The widest terms go first, until the rest fit.
    n_lines = len(coefficients) - ((sizes - 1).cumsum() - (sizes - 1))
    return _folded(columns, coefficients["term"], sizes.index[(n_lines > MOST_LINES) & is_brief], n_kept=1)


def average_columns(
    averages: pd.DataFrame,
    intervals: pd.DataFrame,
    priors: Mapping[str, float | None],
    meaning: str,
    most: int,
    *,
    is_brief: bool,
) -> tuple[list[Column], list[str]]:
    """The columns and their terms: the `most` probable, and all that are more likely in than out.

    `priors` lacks the terms that every model has.
    """
    chances = averages.groupby("term", sort=False)["inclusion"].first().round(9)
    ranked = chances.sort_values(ascending=False, kind="stable")
    terms = list(ranked.index[: max(most, int((ranked > 0.5).sum()))])
    places = np.concatenate([np.empty(0, dtype=np.intp), *(np.flatnonzero(averages["term"] == t) for t in terms)])
    shown = averages.iloc[places]
    columns = [Column("term" if is_brief else "coefficient", list(shown.index), numeric=False, meaning=meaning)]
    for heading, values in (("prior", map(priors.get, shown["term"])), ("inclusion", shown["inclusion"])):
        cells = [probability(p) if term in priors else "always" for term, p in zip(shown["term"], values, strict=True)]
        columns.append(Column(heading, cells))
    columns += [Column(heading, [significant(value) for value in shown[key]]) for key, heading in _AVERAGES.items()]
    columns.append(replace(_interval(intervals.iloc[places], "", _AVERAGED_INTERVAL), in_terminal=False))
    sizes = shown["term"][~shown.index.str.endswith("[missing]")].value_counts()  # A slope keeps its line.
    return _folded(columns, shown["term"], sizes.index[(sizes > 1) & is_brief], n_kept=3), terms


def _ratio(value: float) -> str:
    """With enough digits to show how it differs from 1, as a ratio per dollar hardly does."""
    return significant(value, 2 - int(np.floor(np.log10(abs(value - 1)))) if 1e-12 < abs(value - 1) < 0.01 else 4)


def _interval(table: pd.DataFrame, prefix: str, meaning: str = "") -> Column:
    ends = zip(table[f"{prefix}lower"], table[f"{prefix}upper"], strict=True)
    shown = _ratio if prefix else significant
    cells = ["-" if np.isnan(lower) else f"{shown(lower)} to {shown(upper)}" for lower, upper in ends]
    return Column(f"{LEVEL:.0%} interval" + " of ratio" * bool(prefix), cells, meaning=meaning)


def _folded(columns: list[Column], terms: pd.Series, wide: Collection[str], n_kept: int) -> list[Column]:
    """One line for each of the `wide` terms that has several, with only its first `n_kept` cells."""
    sizes, rows = terms.value_counts(), []
    for term, is_repeat, *cells in zip(terms, terms.duplicated(), *(each.cells for each in columns), strict=True):
        if term not in wide or sizes[term] == 1:
            rows.append(cells)
        elif not is_repeat:
            name = f"{term} ({counted(sizes[term], 'coefficient')})"
            rows.append([name, *cells[1:n_kept], *[""] * (len(cells) - n_kept)])
    return [replace(column, cells=[row[place] for row in rows]) for place, column in enumerate(columns)]
