"""A profile as tables for the terminal and the report, and as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.clustering.profile.breakdown import MISSING, Breakdown, line_name
from bicpick.clustering.profile.sentences import percent, sentence, short_name, value_text
from bicpick.core.display import Column, Table, display_width, fixed
from bicpick.core.notes import counted, listed, quoted, shortened

_WIDTH, _NAME_WIDTH = 100, 28
_BRIEF_LEVELS = 3
_APART = (
    "Each row of the data is counted in one cluster. A cluster's means and shares are set against those of all rows "
    "(overall). A column that is not used only describes the clusters, and did not help to find them."
)
_REPORT_COLUMNS, _REPORT_LEVELS, _REPORT_CLUSTERS = 2_000, 60, 50


def cluster_frame(profile: Breakdown) -> pd.DataFrame:
    descriptions = [sentence(profile, group) for group in range(len(profile.groups))]
    columns = {"size": profile.sizes, "share": profile.sizes / profile.sizes.sum(), "description": descriptions}
    return pd.DataFrame(columns, pd.Index(profile.groups, name="cluster"))


def profile_entry(profile: Breakdown) -> dict[str, Any]:
    lines = profile.lines
    keys = "column", "level", "used", "separation", "overall", "values"
    parts = lines.columns, lines.levels, profile.used, lines.separations, lines.overall, lines.values
    return {
        "clusters": cluster_frame(profile).reset_index().to_dict("records"),
        "rows": [dict(zip(keys, row, strict=True)) for row in zip(*parts, strict=True)],
        "left_out": profile.left_out,
        "n_sampled": profile.n_sampled,
    }


def brief_tables(profile: Breakdown, most: int) -> list[Table]:
    """About `most` columns, and as many clusters as fit in a terminal."""
    lines = leading_lines(profile, most + 2)
    names = [short_name(profile, line, _NAME_WIDTH) for line in lines]
    for n_groups in range(min(len(profile.groups), _WIDTH // 4), 0, -1):
        table = _profile_table(profile, lines, names, largest_groups(profile, n_groups))
        if max(map(display_width, replace(table, footer="").to_text().splitlines())) <= _WIDTH:
            break
    return [_cluster_table(profile, largest_groups(profile, 2 * most)), table]


def full_tables(profile: Breakdown) -> list[Table]:
    by_column = _by_column(profile, range(len(profile.used)))
    lines = [line for own in by_column[:_REPORT_COLUMNS] for line in _strongest(profile, own, _REPORT_LEVELS)]
    names = [line_name(profile.lines.columns[line], profile.lines.levels[line]) for line in lines]
    table = _profile_table(profile, lines, names, largest_groups(profile, _REPORT_CLUSTERS))
    return [_cluster_table(profile, range(len(profile.groups))), table]


def largest_groups(profile: Breakdown, most: int) -> list[int]:
    return sorted(np.argsort(-profile.sizes, kind="stable")[:most].tolist())


def leading_lines(profile: Breakdown, most: int) -> list[int]:
    """The first columns, each with its most telling levels. Unused columns cannot crowd out the used ones."""
    is_gap = profile.lines.levels == MISSING
    is_telling = ~_is_implied(profile) & (~is_gap | profile.effects.any(axis=1))
    by_column = _by_column(profile, np.flatnonzero(is_telling).tolist())
    lines = np.array([line for own in by_column for line in _strongest(profile, own, _BRIEF_LEVELS)])
    used = profile.used[lines]
    return lines[used | (np.cumsum(~used) <= max(most // 2, most - used.sum()))][:most].tolist()


def what_was_cut(profile: Breakdown, lines: Sequence[int], groups: Sequence[int]) -> str:
    """A sentence, or nothing."""
    every = profile.lines
    shown, n_columns = set(every.columns[lines]), len(set(every.columns))
    is_level = ~_is_implied(profile) & (every.levels != MISSING)
    n_more = sum(name in shown for name in np.delete(every.columns, lines)[np.delete(is_level, lines)])
    cuts = [
        counted(n_columns - len(shown), "more column") * (len(shown) < n_columns),
        counted(n_more, "more level") * bool(n_more),
        counted(len(profile.groups) - len(groups), "smaller cluster") * (len(groups) < len(profile.groups)),
    ]
    return f"Not shown: {listed(filter(None, cuts))}." if any(cuts) else ""


def sampling(profile: Breakdown) -> str:
    return f"From a uniform sample of {counted(profile.n_sampled, 'row')}." if profile.n_sampled else ""


def _by_column(profile: Breakdown, lines: Iterable[int]) -> list[list[int]]:
    return [list(own) for _, own in groupby(lines, profile.lines.columns.__getitem__)]


def _is_implied(profile: Breakdown) -> NDArray[np.bool_]:
    """The first of a category's two levels, which the second tells."""
    by_column = _by_column(profile, np.flatnonzero(profile.lines.levels != MISSING).tolist())
    return np.isin(np.arange(len(profile.used)), [own[0] for own in by_column if len(own) == 2])


def _strongest(profile: Breakdown, lines: list[int], most: int) -> list[int]:
    """In their own order. With one cluster, the commonest."""
    if len(lines) <= most:
        return lines
    strengths = np.abs(profile.lines.shifts[lines]) @ profile.sizes
    return sorted(lines[place] for place in np.lexsort([-profile.lines.overall[lines], -strengths])[:most])


def _cluster_table(profile: Breakdown, groups: Sequence[int]) -> Table:
    sizes, n_hidden = profile.sizes[list(groups)], len(profile.groups) - len(groups)
    columns = [
        Column("cluster", [str(profile.groups[group]) for group in groups]),
        Column("rows", [f"{size:,}" for size in sizes]),
        Column("share", [percent(share) for share in sizes / profile.sizes.sum()]),
        Column(
            "what sets it apart",
            [sentence(profile, group) for group in groups],
            numeric=False,
            wraps=True,
            meaning=_APART,
        ),
    ]
    footer = f"... and {counted(n_hidden, 'smaller cluster')}; the report and the JSON have them all."
    return Table("Clusters", columns, footer * bool(n_hidden), leads=True)


def _profile_table(profile: Breakdown, lines: list[int], names: list[str], groups: list[int]) -> Table:
    def cells(values: Any) -> list[str]:
        return [value_text(profile, line, values[line]) for line in lines]

    columns = [Column("column", names, numeric=False), Column("overall", cells(profile.lines.overall))]
    footer = ["Means, and shares of each level."]
    if len(profile.groups) > 1:
        own = ((str(profile.groups[group]), cells(profile.lines.values[:, group])) for group in groups)
        columns[1:1] = [Column(*each, meaning="Each numbered column is a cluster.") for each in own]
        columns.append(Column("separation", [fixed(value) for value in profile.lines.separations[lines]]))
        footer.append(
            "Separation is 1 if the column alone tells a row's cluster, and 0 if it does no better than chance."
        )
    if not profile.used[lines].all():
        used = ["yes" if is_used else "no" for is_used in profile.used[lines]]
        columns.append(Column("used", used, numeric=False, meaning="Used: whether the clustering saw the column."))
    footer.append(sampling(profile))
    if cut := what_was_cut(profile, lines, groups):
        footer.append(f"{cut} The JSON and profile() have them all.")
    if profile.left_out:
        footer.append(f"Identifiers, free text or constant: {quoted(map(shortened, profile.left_out), most=4)}.")
    return Table("Profile", columns, " ".join(filter(None, footer)), leads=True)
