"""The tables of coefficients. The terminal gives a term one line where its levels would crowd it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bicpick.core.display import Column, Table, fixed, probability, significant
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted
from bicpick.regression.design.encoding import INTERCEPT
from bicpick.regression.design.matrix import DesignSpec
from bicpick.regression.results.changes import as_changes
from bicpick.regression.results.fit_measures import measures_in_words
from bicpick.regression.results.intervals import averaged_intervals, wald_intervals
from bicpick.regression.results.record import AveragedResult, SearchRecord
from bicpick.regression.results.wording import AVERAGES_MEANING, conventions, estimates_meaning, reference_levels

LEVEL = 0.95
MOST_LINES = 30
_AVERAGES = {
    "mean_all": "mean (all)",
    "sd_all": "sd (all)",
    "mean_if_included": "mean (if in)",
    "sd_if_included": "sd (if in)",
}
_AVERAGED_INTERVAL = "Interval: over all models, so that an end can be exactly 0."


def averages_table(record: SearchRecord, averaged: AveragedResult, best: Fit, most: int, *, is_brief: bool) -> Table:
    table = averaged.coefficients
    intervals = averaged_intervals(record.spec, table, best.model.residual_df, LEVEL)
    if record.spec.shape.n_thresholds:
        table = table.assign(term=table["term"].replace(INTERCEPT, "Thresholds"))
    priors = {term: averaged.prior_inclusion.get(term) for term in averaged.inclusion.keys() - record.forced}
    columns, terms = _average_columns(table, intervals, priors, AVERAGES_MEANING, most, is_brief=is_brief)
    n_hidden = table["term"].nunique() - len(terms)
    median = (
        "the best"
        if averaged.median_model.name == best.name
        else as_changes(averaged.median_model.details["terms"], best.details["terms"])
    )
    footer = f"... and {counted(n_hidden, 'less probable term')}. " if n_hidden > 0 else ""
    footer += f"Median-probability model: {median}."
    footer = f"{footer} {reference_levels(record.spec, set(terms) - set(best.model.terms))}".strip()
    return Table(
        "Averages over all models (absent counts as 0), and over those with the term", columns, footer, leads=True
    )


def winner_table(record: SearchRecord, best: Fit, notes: Sequence[Note], *, is_brief: bool) -> Table:
    table, model, family = best.model.coefficients, best.model, record.spec.family
    meaning = f"{estimates_meaning(record.spec, model.terms)} {conventions(notes)}".strip()
    columns = _winner_columns(
        record.spec, table, wald_intervals(record.spec, table, model.residual_df, LEVEL), meaning, is_brief=is_brief
    )
    footer = "" if model.dispersion is None else f"Maximum-likelihood {family.dispersion}: {model.dispersion:.4g}."
    if model.group_variance is not None:
        footer = f"{footer} Variance between groups: {model.group_variance:.4g}.".strip()
    footer = f"{footer} {reference_levels(record.spec, model.terms)}".strip()
    folded = "The report and the exports list every coefficient." * (len(columns[0].cells) < len(table))
    footer = " ".join(filter(None, [measures_in_words(record.fit_measures), footer, folded]))
    return Table("The best model (standard errors ignore the selection)", columns, footer, leads=True)


def _winner_columns(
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


def _average_columns(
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
