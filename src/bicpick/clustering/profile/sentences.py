"""A profile in words: its names, its numbers, and a sentence on what sets each cluster apart."""

import math

import numpy as np

from bicpick.clustering.profile.breakdown import MISSING, Breakdown, line_name
from bicpick.core.display import display_width, printable
from bicpick.core.notes import listed

_MOST_TRAITS = 4
_LEAST_SHARE_OF_LEAD = 0.5
_ABSENCE = 0.75  # The weight of a level that a cluster lacks, so that of two levels the one that it has is named.


def sentence(profile: Breakdown, group: int) -> str:
    """Such as 'High Balance (1,320 against 520 overall) and Limit; all 37 are Student = Yes (10% overall).'"""
    lines = profile.lines
    if len(profile.groups) == 1:
        return "All the rows."
    if profile.sizes[group] == 0 or not lines.counts[:, group].any():
        return "None of its rows is in the sample." if profile.sizes[group] else "It is no row's most probable cluster."
    numbers: dict[str, list[str]] = {}
    levels = []
    for line in _traits(profile, group):
        remarks = [] if profile.used[line] else ["not used"]
        if lines.levels[line] is not None:
            levels.append(_level_clause(profile, line, group, remarks))
            continue
        word, excess = _direction(profile, line, group), lines.values[line, group] - lines.overall[line]
        if not profile.is_by_spread[line, group]:
            if excess * lines.shifts[line, group] <= 0:
                remarks.insert(0, "in most rows, though not on average")
            elif word not in numbers:
                own, overall = (value_text(profile, line, v) for v in (lines.values[line, group], lines.overall[line]))
                remarks.insert(0, f"{own} against {overall} overall")
        numbers.setdefault(word, []).append(_remarked(lines.columns[line], remarks))
    text = "; ".join([*(f"{word} {listed(names)}" for word, names in numbers.items()), *levels])
    return f"{text[0].upper()}{text[1:]}." if text else "No single column sets it apart."


def _traits(profile: Breakdown, group: int) -> list[int]:
    """The lines in which the group stands out most, one for each column."""
    lines = profile.lines
    is_absence = np.not_equal(lines.levels, np.array(None)) & (lines.shifts[:, group] < 0)
    effects = (profile.effects[:, group] * np.where(is_absence, _ABSENCE, 1)).round(12)
    order = np.argsort(-effects, kind="stable")[: np.count_nonzero(effects)]
    chosen: dict[str, int] = {}
    for line in order[effects[order] >= _LEAST_SHARE_OF_LEAD * effects.max()]:
        if len(chosen) == _MOST_TRAITS:
            break
        chosen.setdefault(lines.columns[line], line)
    traits, used = list(chosen.values()), order[profile.used[order]]
    # What made the cluster is always named, however much better other columns describe it.
    return traits if profile.used[traits].any() else [*used[:1], *traits][:_MOST_TRAITS]


def _direction(profile: Breakdown, line: int, group: int) -> str:
    if profile.is_by_spread[line, group]:
        return "widely spread" if profile.lines.spreads[line, group] > 0 else "mid-range"
    return "high" if profile.lines.shifts[line, group] > 0 else "low"


def _level_clause(profile: Breakdown, line: int, group: int, remarks: list[str]) -> str:
    lines = profile.lines
    column, level = lines.columns[line], lines.levels[line]
    share, count = lines.values[line, group], lines.counts[line, group]
    subject = percent(share)
    if share in (0, 1) and count > 1:
        which = " sampled" if profile.n_sampled else " with a value" if count < profile.sizes[group] else ""
        subject = f"{'all' if share else 'none of the'} {count:,.0f}{which}"
    subject = f"only {subject}" if share and lines.shifts[line, group] < 0 else subject
    claim = f"lack {column}" if level == MISSING else f"are {line_name(column, level)}"
    return _remarked(f"{subject} {claim}", [f"{percent(lines.overall[line])} overall", *remarks])


def _remarked(text: str, remarks: list[str]) -> str:
    return f"{text} ({', '.join(remarks)})" if remarks else text


def percent(share: float) -> str:
    """Never rounded to all or none."""
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def value_text(profile: Breakdown, line: int, value: float) -> str:
    """A share, or a mean to three digits of its column's span, however large the column's offset."""
    span = profile.lines.spans[line]
    if not math.isfinite(value):
        return "-"
    if profile.lines.levels[line] is not None:
        return percent(value)
    decimals = 2 - math.floor(math.log10(span)) if 0 < span < math.inf else 2
    if -7 < decimals < 7 and abs(value) < 1e13:
        return f"{value:z,.{max(decimals, 0)}f}"
    return f"{value:z.{min(max(decimals + math.floor(math.log10(abs(value) or 1)) + 1, 3), 16)}g}"


def short_name(profile: Breakdown, line: int, most: int) -> str:
    """At most `most` characters wide. The middles go, since long names often differ only at their ends."""
    column, level = printable(profile.lines.columns[line]), profile.lines.levels[line]
    if level is None:
        return _cut(column, most)
    level = _cut(printable(level), max(most // 2, most - 3 - display_width(column)))
    return line_name(_cut(column, most - 3 - display_width(level)), level)


def _cut(text: str, most: int) -> str:
    cuts = (f"{text[: kept - kept // 2]}…{text[len(text) - kept // 2 :]}" for kept in range(most - 1, -1, -1))
    return text if display_width(text) <= most else next(cut for cut in cuts if display_width(cut) <= most)
