"""The bootstrap's tests and intervals in tables, notes and sentences. They read the frames that users get."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from bicpick.clustering.bootstrap import quantities as kinds
from bicpick.clustering.bootstrap.ratio_tests import LEVEL, RatioTest
from bicpick.core.display import Column, Table, fixed, significant
from bicpick.core.fit import OK
from bicpick.core.notes import Note, counted, listed

_MANY_FAILURES = 0.05


def ratio_test_notes(
    tests: Mapping[int, RatioTest], family: str, *, is_thorough: bool, is_joined: bool
) -> Iterator[Note]:
    yield Note(
        "conditional_tests",
        f"The tests take the family {family} and the treatment of the columns as given. Where those were chosen on "
        "the same rows, or are wrong, p-values tend to be too small.",
    )
    for count, test in tests.items():
        name = f"the test of {count} components against {count - 1}"
        if test.status != OK:
            yield Note("not_tested", f"There is no p-value for {name} ({test.status}).")
        elif test.n_failed:
            yield _failure_note(name, test.n_failed, test.n_failed + test.n_replicates)
        if test.best_p_value <= LEVEL < test.p_value:
            remedy = "Take it as undecided." if is_thorough else "Repeat it with thorough=True (--thorough)."
            message = (
                f"The full search found a statistic of {fixed(test.best_statistic)} for {name}, and the short one that "
                f"replicates get only {fixed(test.statistic)}, so its p-value may be too large. {remedy}"
            )
            yield Note("bootstrap_search_short", message, doubt=True)
    if is_joined:
        message = "The tests count components, which may trace the shape of one cluster. They do not count clusters."
        yield Note("components_tested", message)


def interval_notes(frame: pd.DataFrame, model: str, n_failed: int, n_replicates: int) -> Iterator[Note]:
    yield Note(
        "conditional_intervals",
        f"The intervals assume that '{model}' is the true model. They leave out the uncertainty of choosing it.",
    )
    if n_failed:
        yield _failure_note("the intervals", n_failed, n_replicates)
    edges = frame.loc[frame["at_boundary"], "parameter"]
    if n_edges := int((~edges.isin([kinds.TAIL_DF, kinds.SHAPE])).sum()):
        message = (
            f"For {counted(n_edges, 'estimate')} at the end of the possible range, such as a probability of 0 or 1, "
            "the replicates vary little. Those intervals are widened to the score interval for the component's "
            "number of observations, and may still be too narrow."
        )
        yield Note("boundary_estimates", message)
    limits = {kinds.TAIL_DF: "the degrees of freedom", kinds.SHAPE: "a count's shape"}
    if reached := [words for kind, words in limits.items() if kind in edges.tolist()]:
        message = f"The interval for {listed(reached)} ends at a limit of the fit; read that end as open."
        yield Note("open_interval", message)
    if frame.loc[frame["parameter"] == kinds.VARIANCE, "column"].nunique() > kinds.MOST_COVARYING:
        message = f"Covariances among more than {kinds.MOST_COVARYING} columns get no intervals."
        yield Note("covariances_left_out", message)


def _failure_note(purpose: str, n_failed: int, n_drawn: int) -> Note:
    is_many = n_failed > _MANY_FAILURES * n_drawn
    message = f"In {n_failed:,} of {n_drawn:,} replicates for {purpose} a component collapsed; they are left out."
    return Note("failed_replicates", message + " Try fewer components or a simpler family." * is_many, doubt=is_many)


def ratio_test_table(frame: pd.DataFrame) -> Table:
    meaning = (
        "Best found: the statistic from the best fits of the full search. Replicates: the samples drawn from the "
        "smaller model, and those that exceed the statistic or could not be fitted."
    )
    columns = [
        Column("components", [f"{count} against {count - 1}" for count in frame.index], numeric=False, meaning=meaning),
        Column("statistic", [fixed(value) for value in frame["statistic"]]),
        Column("best found", [fixed(value) for value in frame["best_statistic"]]),
        Column("p-value", [significant(value, 3) for value in frame["p_value"]]),
        *(Column(key[2:], [f"{n:,}" for n in frame[key]]) for key in ("n_replicates", "n_exceeding", "n_failed")),
    ]
    footer = (
        "The statistic is twice the gain in log-likelihood, from the same short search as each replicate gets. "
        "A small p-value says that the smaller number of components is too few."
    )
    return Table(f"Bootstrap likelihood-ratio tests ({frame['family'].iloc[0]})", columns, footer)


def interval_table(frame: pd.DataFrame, most: int) -> Table:
    shown, is_bent = frame[:most], bool((frame["power"].dropna() != 1).any())
    columns = [
        Column("parameter", [_name(row) for row in shown.itertuples()], numeric=False),
        Column("component", [str(component) for component in shown["component"]]),
        *(
            Column(key.replace("_", ". "), [_number(row, key) for row in shown.itertuples()])
            for key in ("estimate", "std_error", "lower", "upper")
        ),
    ]
    footer = [
        "By the parametric bootstrap, and conditional on the chosen model.",
        "Those marked * are at the end of their range." * bool(shown["at_boundary"].any()),
        "Means, variances and covariances are of the columns after their powers; medians are in the data's units."
        * is_bent,
        "With heavy tails, variances and covariances are those of the scale matrix."
        * (kinds.TAIL_DF in frame["parameter"].tolist()),
        f"The JSON has {len(frame) - most:,} more." * (len(frame) > most),
    ]
    return Table(f"{100 * frame.attrs['level']:g}% intervals", columns, " ".join(filter(None, footer)))


def _name(row: Any) -> str:
    column = f" of {row.column}" * (row.column is not None) + f" and {row.other_column}" * (
        row.other_column is not None
    )
    power = "" if math.isnan(row.power) or row.power == 1 else f" (power {row.power:g})"
    return f"{row.parameter}{column}{f' = {row.level}' * (row.level is not None)}{power}{' *' * row.at_boundary}"


def _number(row: Any, key: str) -> str:
    """With digits enough to tell the ends of the interval apart, however far from 0 it lies."""
    if row.parameter in (kinds.PROPORTION, kinds.PROBABILITY):
        return fixed(getattr(row, key), 3)
    ratio = abs(row.estimate) / (row.upper - row.lower) if row.upper > row.lower else 1
    return significant(getattr(row, key), 3 if key == "std_error" else 3 + math.ceil(math.log10(max(ratio, 10))))


def ratio_test_method(frame: pd.DataFrame) -> str:
    stop = " A test stopped early once it could no longer reject at 5% (Besag and Clifford 1991)."
    return (
        "Numbers of components were tested against one fewer by the parametric bootstrap likelihood-ratio test "
        f"(McLachlan 1987) with {frame.attrs['replicates']:,} replicates, taking the family "
        f"{frame['family'].iloc[0]} and the treatment of the columns as given. Replicates kept the data's size, gaps "
        f"and recording steps, and were searched with the same effort as the data.{stop * frame.attrs['stop_early']}"
    )


def interval_method(frame: pd.DataFrame) -> str:
    return (
        f"The {100 * frame.attrs['level']:g}% intervals are percentile intervals from {frame.attrs['replicates']:,} "
        "parametric bootstrap replicates, conditional on the chosen model, with each replicate's components matched "
        "to the fit's by the rows that they share. Those of measurements were corrected for bias (Efron 1982), and "
        "those of rare answers and small components were widened to the score interval (Wilson 1927)."
    )
