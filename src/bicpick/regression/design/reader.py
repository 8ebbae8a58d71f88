"""From a table, or one partition of it, to a design: which columns and rows are used, and how they are read."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, listed, quoted
from bicpick.data.frames import dropped_rows_note, float_values, is_number_column, refuse_stray_words, rows_named
from bicpick.data.frequencies import given_per_row
from bicpick.data.identifiers import is_identifier
from bicpick.data.rows import Rows
from bicpick.regression.design import survey
from bicpick.regression.design.blocks import finite_columns, number_blocks, plain_and_others
from bicpick.regression.design.encoding import Encoding
from bicpick.regression.design.evaluation import as_numbers, evaluate, level_label, unfit_contents
from bicpick.regression.design.formula import Expression, Formula, column, parse, with_margins
from bicpick.regression.design.gaps import PredictorGaps
from bicpick.regression.design.grouping import split_events
from bicpick.regression.design.matrix import Design, DesignSpec, ResponseColumns, check_side
from bicpick.regression.design.references import reference_first, with_references
from bicpick.regression.design.variable import MOST_LEVELS, Variable, learn, learn_with_gaps
from bicpick.regression.model_space import Floats, Masks

if TYPE_CHECKING:
    from bicpick.regression.families.base import GlmFamily

MOST_COLUMNS = 20_000
MOST_FACTOR_CELLS = 30_000_000
_MOST_NAMED = 5
_FIRST_ROWS = 1_000


@dataclass(frozen=True)
class RowCounts:
    """The rows read and left out. `first_dropped` has the places of the first few with a missing value.

    `missing` counts the gaps by column, and `zeros` the rows that carry no weight by role. `gaps` are the rows
    that lack only predictors, which `are_kept` or not. `n_trials` is 0 for a response without trials.
    """

    n_rows: int
    n_usable: int
    n_incomplete: int
    first_dropped: tuple[int, ...]
    missing: dict[str, int]
    zeros: Counter[str]
    gaps: PredictorGaps = field(default_factory=PredictorGaps)
    are_kept: bool = False
    n_trials: int = 0

    def merge(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.n_rows + other.n_rows,
            self.n_usable + other.n_usable,
            self.n_incomplete + other.n_incomplete,
            (*self.first_dropped, *(self.n_rows + place for place in other.first_dropped))[:_MOST_NAMED],
            {name: count + other.missing[name] for name, count in self.missing.items()},
            self.zeros + other.zeros,
            self.gaps.merge(other.gaps),
            self.are_kept,
            self.n_trials + other.n_trials,
        )

    def notes(self, which: str = "") -> list[Note]:
        """`which` names the incomplete rows, where more is known of them than the first few."""
        if self.n_incomplete and not which:
            which = "the first are " * (self.n_incomplete > _MOST_NAMED) + rows_named(np.array(self.first_dropped))
        zeros = (f"Left out {counted(n, 'row')} with {role} of 0." for role, n in self.zeros.items() if n)
        costliest = dict(Counter(self.missing).most_common())
        notes = dropped_rows_note(costliest, self.n_incomplete, self.n_rows, which)
        if self.are_kept:
            notes += self.gaps.notes()
        else:
            notes = [replace(note, message=f"{note} {self.gaps.advice()}".strip()) for note in notes]
        return notes + [Note("zero_weights", message) for message in zeros]

    def require_rows(self, which: str = "") -> None:
        if self.n_usable < 2:
            message = f"A regression needs 2 or more usable rows, and there are {self.n_usable}."
            raise BicpickError(" ".join([message, *(note.message for note in self.notes(which))]))


class UsableRows(NamedTuple):
    """The complete rows that carry weight, indexed by place. `numbers` are their side columns by role."""

    frame: pd.DataFrame
    numbers: dict[str, Floats]
    counts: RowCounts
    complete: Masks


@dataclass(frozen=True, eq=False)
class DesignReader:
    """`sides` maps the roles that were given, such as "weights" or "offset", to a column's name or to values.

    `excluded` has the columns behind `.` that cannot be predictors, with the reasons. With `keeps_gaps`, a row may lack
    predictors. `references` has the user's reference levels.
    """

    formula: Formula
    family: "GlmFamily"
    sides: Mapping[str, Any]
    excluded: dict[str, str] = field(default_factory=dict)
    keeps_gaps: bool = False
    references: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, text: str, rows: Rows, family: "GlmFamily", extras: Mapping[str, Any]) -> "DesignReader":
        sides = {role: given for role, given in extras.items() if given is not None}
        _check_roles(family, sides, rows)
        named = [given for given in sides.values() if isinstance(given, str)]
        if named:
            rows.require_columns(named)
        formula = parse(text, rows.columns, named)
        survey.require_supported(family, sides, has_groups=formula.grouping.is_random, is_in_memory=rows.is_in_memory)
        return cls(formula, family, sides)

    @cached_property
    def columns(self) -> list[str]:
        named = (given for given in self.sides.values() if isinstance(given, str))
        return list(dict.fromkeys([*self.formula.columns, *named]))

    @property
    def optional_columns(self) -> list[str]:
        """Those that only `.` brought in."""
        return [name for name in self.formula.columns if name not in self.formula.written]

    @cached_property
    def predictors(self) -> frozenset[str]:
        """The columns that serve the terms and nothing else."""
        in_terms = Counter(part for term in self.formula.terms for part in term)
        others = {name for part in Counter(self.formula.parts) - in_terms for name in part.names}
        others.update(given for given in self.sides.values() if isinstance(given, str))
        return frozenset(name for part in in_terms for name in part.names) - others.union(self.formula.grouping.columns)

    @property
    def measured_columns(self) -> list[str]:
        labels = self.formula.factors.union(self.formula.grouping.columns)
        return [name for name in self.columns if name not in labels]

    def refuse_oversize(self, frame: pd.DataFrame) -> None:
        """At a glance, before any column is read: each term of numbers takes a column at least."""
        if len(self.formula.terms) ** 2 <= MOST_FACTOR_CELLS:
            return
        is_gap = frame[self.columns].isna()
        filled = set(is_gap.columns[~is_gap.all()])
        numeric = filled.intersection(frame.select_dtypes("number").columns)
        terms = [term for term in self.formula.terms if all(numeric.issuperset(part.names) for part in term)]
        needed = filled - self.predictors if self.keeps_gaps else filled
        _check_size(len(terms) + self.formula.intercept, max(int((~is_gap[list(needed)].any(axis=1)).sum()), 1))

    def refuse_stray_words(self, frame: pd.DataFrame) -> None:
        for name in plain_and_others(frame, self.measured_columns)[1]:
            refuse_stray_words(frame[name])

    def unusable_columns(self, frame: pd.DataFrame) -> dict[str, str]:
        names = self.optional_columns
        finite = finite_columns(frame.iloc[:1], names) if len(frame) else {}
        return {name: why for name in names if name not in finite and (why := _unusable(frame[name]))}

    def without(self, reasons: dict[str, str]) -> "DesignReader":
        if not reasons:
            return self
        terms = tuple(term for term in self.formula.terms if not any(part.names[0] in reasons for part in term))
        return replace(self, formula=replace(self.formula, terms=terms), excluded=self.excluded | reasons)

    def usable(self, frame: pd.DataFrame) -> UsableRows:
        sides = {role: given_per_row(role, given, frame) for role, given in self.sides.items()}
        frame = frame.drop(columns=list(set(frame.columns.tolist()).difference(self.columns))).reset_index(drop=True)
        plain, others = plain_and_others(frame, self.columns)
        found = {name: frame[name].isna().to_numpy() for name in others}
        for names, block in number_blocks(frame, plain):
            found.update(zip(names, np.isnan(block), strict=True))
        gaps = {name: found[name] for name in self.columns}
        optional = {name: is_gap for name, is_gap in gaps.items() if name in self.predictors}
        required = {name: is_gap for name, is_gap in gaps.items() if name not in optional}
        for side in sides.values():
            required[str(side.name)] = side.isna().to_numpy() | required.get(str(side.name), False)
        has_response = ~reduce(np.logical_or, required.values())
        gaps = required if self.keeps_gaps else gaps | required
        complete = ~reduce(np.logical_or, gaps.values())
        dropped = np.flatnonzero(~complete)
        rows = frame.index[complete] if dropped.size else frame.index
        numbers = {
            role: as_numbers(side[complete], str(side.name), rows)[0] for role, side in sides.items() if len(rows)
        }
        has_weight, zeros = np.ones(len(rows), dtype=bool), Counter[str]()
        for role in (role for role in numbers if role != "offset"):
            check_side(role, numbers[role], rows)
            zeros[role] = int((numbers[role][has_weight] == 0).sum())
            has_weight &= numbers[role] > 0
        kept = frame.iloc[rows[has_weight]] if dropped.size or not has_weight.all() else frame
        if (trials := self._trials_in_response(kept)) is not None and not trials.all():
            kept, zeros["trials"] = kept[trials > 0], int((trials == 0).sum())
            has_weight[has_weight], trials = trials > 0, trials[trials > 0]
        missing = {name: int(np.count_nonzero(is_gap)) for name, is_gap in gaps.items()}
        counts = RowCounts(len(frame), len(kept), dropped.size, tuple(dropped[:_MOST_NAMED].tolist()), missing, zeros)
        has_response[rows[~has_weight]] = False
        numbers = {role: values[has_weight] for role, values in numbers.items()}
        n_trials = np.sum(numbers.get("trials", 0 if trials is None else trials) * numbers.get("frequencies", 1))
        lacking = PredictorGaps.of(optional, has_response)
        counts = replace(counts, gaps=lacking, are_kept=self.keeps_gaps, n_trials=int(n_trials))
        return UsableRows(kept, numbers, counts, complete)

    def learn(self, usable: UsableRows) -> Design:
        """The design of these rows, which also settle the levels of factors and the constants of transforms."""
        frame, formula, label = usable.frame, self.formula, self.formula.response_label
        terms = with_margins(formula)[0]
        rows, classes = self._response(usable, ())
        if label in self.references:
            if self.family.is_ordered:
                raise BicpickError(
                    f"'{label}' has ordered classes, and so no reference level; give their order instead."
                )
            rows, classes = self._response(usable, reference_first(classes, self.references[label], label))
        if self.family.is_degenerate(rows):
            raise BicpickError(f"The response '{label}' is the same in every row used, so there is nothing to explain.")
        is_grouped = any(cases is not None and np.median(cases) > 1 for cases in (rows.trials, rows.frequencies))
        learn_part = partial(learn_with_gaps, frequencies=rows.frequencies) if self.keeps_gaps else learn
        variables, values, parts = {}, {}, dict.fromkeys(part for term in terms for part in term)
        finite = finite_columns(frame, dict.fromkeys(part.label for part in parts if part.code is None))
        for part in parts:
            if part.code is None and part.label in finite:  # There is nothing to learn.
                variables[part], values[part] = Variable(part, ("",), keeps_gaps=self.keeps_gaps), finite[part.label]
            else:
                every_level = part.is_outer or not formula.intercept
                variables[part], values[part] = learn_part(part, frame, every_level=every_level, is_grouped=is_grouped)
        encoding = Encoding(tuple(terms), with_references(variables, self.references, label), formula.intercept)
        _check_size(int(encoding.starts[-1]), len(frame))

        named = [column(self.sides["offset"])] if isinstance(self.sides.get("offset"), str) else []
        offsets = tuple(_offset_variable(part, frame) for part in (*formula.offsets, *named))
        as_values = "offset" in self.sides and not named
        shifts = [variable.read(frame)[0] for variable in offsets] + ([usable.numbers["offset"]] if as_values else [])
        grouping, groups = formula.grouping.learn(frame)
        spec = DesignSpec(
            encoding, self.family, label, classes, offsets, as_values, grouping, survey.ROLE in self.sides
        )
        return Design(spec, values, replace(rows, offset=np.sum(shifts, axis=0) if shifts else None, groups=groups))

    def read(self, spec: DesignSpec, usable: UsableRows) -> Design:
        """The design of one partition's rows, read as those that taught `spec` were."""
        rows = self._response(usable, spec.classes)[0]
        values = {part: variable.read_alone(usable.frame) for part, variable in spec.encoding.variables.items()}
        offset = np.sum([shift.read_alone(usable.frame)[0] for shift in spec.offsets], axis=0) if spec.offsets else None
        return Design(spec, values, replace(rows, offset=offset))

    def require_row_wise_response(self, frame: pd.DataFrame) -> None:
        for part in self.formula.response:
            if part.code is not None and len(frame) > 1:
                learn(part, frame, is_grouped=True)[0].require_row_wise(may_learn=False)

    def _response(self, usable: UsableRows, classes: tuple[Any, ...]) -> tuple[ResponseColumns, tuple[Any, ...]]:
        """Known `classes` are kept, because a partition may lack some."""
        frame, numbers, label = usable.frame, usable.numbers, self.formula.response_label
        events = None
        if classes:
            outcome = Variable(self.formula.response[0], (), levels=classes, coding=np.eye(len(classes)))
            response, trials = outcome.read(frame).astype(np.float64), numbers.get("trials")
        else:
            parts, events = split_events([evaluate(part, frame, {}) for part in self.formula.response], label)
            response, trials, classes = self.family.read_response(parts, label, frame.index, numbers.get("trials"))
        frequencies = survey.frequencies_among(numbers)
        rows = ResponseColumns(response, None, numbers.get("weights"), frequencies, trials, None, events)
        self.family.require_valid(rows, label, frame.index)
        return rows, classes

    def _trials_in_response(self, frame: pd.DataFrame) -> Floats | None:
        """Those that a response of several columns implies."""
        if not (self.family.takes_trials and len(frame)):
            return None
        parts, label = [evaluate(part, frame, {}) for part in self.formula.response], self.formula.response_label
        is_single = len(parts) == 1 and np.ndim(parts[0]) < 2
        return None if is_single else self.family.read_response(parts, label, frame.index, None)[1]

    def column_notes(self, head: pd.DataFrame) -> list[Note]:
        """Numbers that `.` brought in stay, because they may be time, but an identifier can win in a sorted file."""
        notes = []
        if self.excluded:
            reasons = listed(f"{name!r} ({why})" for name, why in self.excluded.items())
            notes.append(Note("columns_dropped", f"Left out {reasons}."))
        names, fractional = self.optional_columns, set[str]()
        for own, block in number_blocks(head.iloc[:_FIRST_ROWS], plain_and_others(head, names)[0]):
            fractional.update(compress(own, np.isfinite(block).all(axis=1) & (block != np.rint(block)).any(axis=1)))
        numeric = [name for name in names if name not in fractional and is_number_column(head[name])]
        first = {name: float_values(head[name].head(_FIRST_ROWS)) for name in numeric}
        if suspects := [name for name, values in first.items() if is_identifier(name, values, only_obvious=True)]:
            message = (
                f"Took the values of {quoted(suspects)} as measurements, but they may be row numbers or identifiers. "
                "If so, subtract them in the formula, as in 'y ~ . - id'."
            )
            notes.append(Note("identifier_kept", message))
        return notes + with_margins(self.formula)[1]

    def response_notes(self, classes: tuple[Any, ...]) -> list[Note]:
        label = self.formula.response_label
        if self.family.takes_trials and classes not in ((), (0, 1)):
            failure, success = map(level_label, classes)
            message = f"Modelling the probability that '{label}' is '{success}', not '{failure}'."
            return [Note("response_coded", message)]
        if self.formula.response[0].code is not None and self.family.measure == "density":
            message = (
                f"The likelihood is that of '{label}', so these scores do not compare with those on another scale."
            )
            return [Note("response_transformed", message)]
        return []


def _check_roles(family: "GlmFamily", sides: Mapping[str, Any], rows: Rows) -> None:
    if "trials" in sides and not family.takes_trials:
        raise BicpickError(f"Trials belong to the binomial family, not to {family.name}; remove them or change family.")
    if "weights" in sides and not family.takes_weights:
        raise BicpickError(
            f"The {family.name} family has no variance for weights to scale. Use sampling_weights for a survey, "
            "frequencies for repeated rows, trials for successes out of trials, or an offset for exposure."
        )
    for role, given in sides.items():
        if not (rows.is_in_memory or isinstance(given, str)):
            raise BicpickError(f"With a Dask table, {role} must name a column; add the values to the table first.")


def _unusable(values: pd.Series) -> str | None:
    n_present = values.count()
    if not n_present:
        return "empty"
    if is_number_column(values):
        return None
    if contents := unfit_contents(values):
        return f"{contents}, which need converting to plain numbers or text"
    n_levels = values.nunique()
    if n_levels > min(max(n_present / 2, 2), MOST_LEVELS):
        return f"text with {counted(n_levels, 'level')} in {counted(n_present, 'row')}, like an identifier"
    return None


def _check_size(n_columns: int, n_rows: int) -> None:
    most = min(MOST_COLUMNS, max(MOST_FACTOR_CELLS // n_rows, int(MOST_FACTOR_CELLS**0.5)))
    if n_columns > most:
        raise BicpickError(
            f"The terms expand to {n_columns:,} columns, past the limit of {most:,} for {counted(n_rows, 'row')}; "
            "use fewer terms, or factors with fewer levels."
        )


def _offset_variable(expression: Expression, frame: pd.DataFrame) -> Variable:
    variable, _ = learn(expression, frame)
    if variable.suffixes != ("",):
        raise BicpickError(f"The offset '{expression.label}' must be one column of numbers.")
    return variable
