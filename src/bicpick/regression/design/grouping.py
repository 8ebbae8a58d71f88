"""The parts of a formula that are not predictors: `(1 | group)`, `strata(...)` and `Surv(time, event)`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, warn_of_doubts
from bicpick.data.categories import level_places

_COLUMN = r"\s*(?:C\(\s*_column\d+_\s*\)|_column\d+_)\s*"
_RANDOM_INTERCEPT = re.compile(rf"\(\s*1\s*\|{_COLUMN}\)")
_STRATA = re.compile(rf"strata\s*\({_COLUMN}(?:,{_COLUMN})*\)")
_PLACEHOLDER = re.compile(r"_column\d+_")
_BRACKET = re.compile(r"""(?P<text>"[^"]*"|'[^']*')|(?P<opening>(?:[\w.]+\s*)?[({])|(?P<closing>[)}])|\|""")


class Grouping(NamedTuple):
    """The columns of a random intercept or else of strata, and once they have been read the `levels` of the first."""

    columns: tuple[str, ...] = ()
    is_random: bool = False
    levels: tuple[Any, ...] = ()

    @property
    def label(self) -> str:
        names = ", ".join(self.columns)
        return f"(1 | {names})" if self.is_random else names and f"strata({names})"

    def learn(self, frame: pd.DataFrame) -> tuple["Grouping", NDArray[np.float64] | None]:
        """With its levels, and the number of each row's group."""
        if not self.columns:
            return self, None
        try:
            grouped = frame.groupby(list(self.columns), observed=True)
            codes = grouped.ngroup().to_numpy(dtype=np.float64)
        except TypeError:  # Cells that are lists, for one.
            raise BicpickError(f"The groups of {self.label} must be numbers or text; convert them.") from None
        return self._replace(levels=tuple(grouped.size().index) if self.is_random else ()), codes

    def shifts(self, effects: NDArray[np.float64] | None, frame: pd.DataFrame) -> NDArray[np.float64]:
        """The effect of each new row's group, if it is known, and otherwise 0."""
        if effects is None:
            return np.zeros(len(frame))
        [name] = self.columns
        places = level_places(self.levels, frame[name]) if name in frame else np.full(len(frame), -1)
        if n_new := int((places < 0).sum()):
            message = (
                f"'{name}' is new or not given in {n_new:,} of {counted(len(frame), 'row')}. Such rows are predicted "
                "for a typical group, whose random intercept is 0."
            )
            warn_of_doubts([Note("new_groups", message, doubt=True)])
        return np.where(places < 0, 0.0, effects[np.maximum(places, 0)])


def split_grouping(side: str, names: Mapping[str, str]) -> tuple[str, Grouping]:
    """The right side of a masked formula without its grouping, and that. `names` are the placeholders' columns."""
    found = list(_grouping_terms(side))
    terms = [side[start:end] for start, end in found]
    are_random = [not term.startswith("strata") for term in terms]
    for (start, end), term, is_random in zip(found, terms, are_random, strict=True):
        is_added = side[:start].rstrip()[-1:] in ("", "+") and side[end:].lstrip()[:1] in ("", "+", "-")
        written = _PLACEHOLDER.sub(lambda key: names[key[0]], term)
        if is_random and not (is_added and _RANDOM_INTERCEPT.fullmatch(term) and len(terms) == 1):
            raise BicpickError(
                f"Cannot fit '{written}' here: a formula may add one random intercept, as (1 | column), and then no "
                "other random terms or strata. Fit other mixed models elsewhere, and rank them with bicpick.compare."
            )
        if not is_random and not (is_added and _STRATA.fullmatch(term)):
            raise BicpickError(f"Cannot use '{written}' here: add strata as a term of columns, as in + strata(a, b).")
    for start, end in reversed(found):
        side = (side[:start].rstrip()[:-1] or "1") + side[end:]
    columns = dict.fromkeys(names[key] for term in terms for key in _PLACEHOLDER.findall(term))
    return side, Grouping(tuple(columns), any(are_random))


def _grouping_terms(side: str) -> Iterator[tuple[int, int]]:
    """The spans of calls of `strata`, and of plain brackets with a bar, outside any other call."""
    opened: list[re.Match[str]] = []
    with_bar = set()
    for piece in _BRACKET.finditer(side):
        if piece["opening"]:
            opened.append(piece)
        elif piece[0] == "|" and opened:
            with_bar.add(opened[-1].start())
        elif piece["closing"] and opened:
            opening = opened.pop()
            is_special = re.match(r"strata\b", opening[0]) or (opening[0] == "(" and opening.start() in with_bar)
            if is_special and all(outer[0] == "(" for outer in opened):
                yield opening.start(), piece.end()


class SurvivalTimes(NamedTuple):
    """What `Surv(...)` returns in a formula."""

    time: Any
    event: Any


def surv(time: Any, event: Any = None, *more: Any) -> SurvivalTimes:
    if more:
        raise ValueError("entry times and intervals are not supported, only Surv(time, event)")
    return SurvivalTimes(time, np.ones(len(time)) if event is None else event)


def split_events(parts: list[Any], label: str) -> tuple[list[Any], NDArray[np.float64] | None]:
    """The values of a formula's left side without any events, and those as 0 and 1."""
    if not isinstance(parts[0], SurvivalTimes):
        return parts, None
    codes = pd.Series(parts[0].event)
    for censored, event in ((0, 1), (1, 2)):  # As in R.
        if len(codes) == np.size(parts[0].time) and ((codes == censored) | (codes == event)).all():
            return [parts[0].time, *parts[1:]], (codes == event).to_numpy(dtype=np.float64)
    raise BicpickError(
        f"The events of '{label}' must be true or false, 1 or 0, or 2 or 1, where the second means censored. "
        "Say which rows are events, as in Surv(time, status == 'dead')."
    )
