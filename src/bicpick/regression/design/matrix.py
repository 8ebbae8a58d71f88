"""The rows that every model is fitted to: chosen once, checked, and ready to be encoded block by block."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, listed, quoted
from bicpick.core.observations import Observations
from bicpick.data.frames import (
    float_values,
    incomplete_rows_note,
    is_number_column,
    refuse_stray_words,
    require_columns,
)
from bicpick.regression.design import encoding as encode
from bicpick.regression.design.encoding import Encoding, Floats, Values, as_numbers, evaluate
from bicpick.regression.design.formula import Expression, Formula, column, parse, with_margins
from bicpick.regression.families.base import BINOMIAL, GlmFamily, check_response

MOST_COLUMNS = 20_000
MOST_FACTOR_CELLS = 30_000_000
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|rownames?)$|^unnamed)|[a-z](Id|ID)$")
_MOST_WITNESSES = 3  # Predictors kept with a result, by which `compare` tells reordered rows from other rows.


@dataclass(frozen=True, eq=False)
class DesignSpec:
    """What a fitted model needs in order to read new rows. It holds none of the data."""

    encoding: Encoding
    family: GlmFamily
    response: str
    classes: tuple[Any, ...]
    offsets: tuple[encode.Variable, ...]
    offset_given_as_values: bool


@dataclass(frozen=True, eq=False)
class ResponseColumns:
    """The per-row numbers of a likelihood, apart from the predictors. Absent ones are None."""

    response: Floats
    offset: Floats | None
    weights: Floats | None
    frequencies: Floats | None
    trials: Floats | None

    def __getitem__(self, rows: slice) -> "ResponseColumns":
        return replace(self, **{name: values[rows] for name, values in vars(self).items() if values is not None})

    def filled(self, name: str) -> Floats:
        """One of the optional columns, or its neutral value in every row."""
        values = getattr(self, name)
        return np.full(len(self.response), 0.0 if name == "offset" else 1.0) if values is None else values


@dataclass(frozen=True, eq=False)
class Design:
    spec: DesignSpec
    values: Values
    rows: ResponseColumns
    notes: tuple[Note, ...]

    @property
    def n_rows(self) -> int:
        return len(self.rows.response)

    @property
    def observations(self) -> Observations:
        rows, spec = self.rows, self.spec
        plain = (part for part, values in self.values.items() if part.code is None and values.ndim == 2)
        witnesses = {part.label: self.values[part][0].copy() for part in islice(plain, _MOST_WITNESSES)}
        return Observations(
            rows.response, spec.family.measure, rows.frequencies, name=spec.response, predictors=witnesses
        )

    @property
    def may_saturate(self) -> bool:
        """Whether a model with a coefficient for every row is a real one, as it is for a table of counts."""
        trials = self.rows.trials
        return self.spec.family.dispersion is None and (trials is None or bool(np.median(trials) > 1))

    def matrix(self, rows: slice, out: Floats | None = None) -> Floats:
        """Every column by these rows."""
        encoding = self.spec.encoding
        return encoding.matrix(self.values, rows, range(len(encoding.terms)), out)


def build_design(text: str, frame: pd.DataFrame, family: GlmFamily, extras: Mapping[str, Any]) -> Design:
    """`extras` maps "weights", "frequencies", "trials" and "offset" to a column's name, to values, or to None."""
    extras = {role: given for role, given in extras.items() if given is not None}
    check_roles(family, extras)
    reserved = [given for given in extras.values() if isinstance(given, str)]
    require_columns(frame, reserved)
    formula = parse(text, list(frame.columns), reserved)
    sides = {role: side_column(role, given, frame) for role, given in extras.items()}
    for name in dict.fromkeys([*formula.columns, *reserved]):
        if name not in formula.factors:
            refuse_stray_words(frame[name])
    lines, frame = frame.index, frame.reset_index(drop=True)
    formula, column_notes = _without_unusable_columns(formula, frame)
    column_notes += identifier_notes(formula, frame)
    terms, margin_notes = with_margins(formula.terms)
    parts = list(dict.fromkeys(part for term in terms for part in term))
    frame, numbers, row_notes = _usable_rows(frame[list(dict.fromkeys([*formula.columns, *reserved]))], sides, lines)

    response, trials, classes = read_response(formula.response, frame, family, numbers.get("trials"))
    if trials is not None and trials.any() and not trials.all():
        row_notes.append(Note("zero_weights", f"Left out {counted((trials == 0).sum(), 'row')} with no trials."))
        frame, response, trials, numbers = (
            frame[trials > 0],
            response[trials > 0],
            trials[trials > 0],
            {role: values[trials > 0] for role, values in numbers.items()},
        )
    label = " + ".join(part.label for part in formula.response)
    check_response(family, response, trials, label, frame.index)

    is_grouped = any(cases is not None and np.median(cases) > 1 for cases in (trials, numbers.get("frequencies")))
    learnt = {
        part: encode.learn(part, frame, every_level=not formula.intercept, is_grouped=is_grouped) for part in parts
    }
    encoding = Encoding(tuple(terms), {part: variable for part, (variable, _) in learnt.items()}, formula.intercept)
    _check_size(int(encoding.starts[-1]), len(frame))

    named_offset = (column(extras["offset"]),) if isinstance(extras.get("offset"), str) else ()
    offsets = tuple(_offset_variable(part, frame) for part in (*formula.offsets, *named_offset))
    as_values = "offset" in extras and not named_offset
    shifts = [variable.read(frame)[0] for variable in offsets] + ([numbers["offset"]] if as_values else [])
    offset = np.sum(shifts, axis=0) if shifts else None
    return Design(
        DesignSpec(encoding, family, label, classes, offsets, as_values),
        {part: values for part, (_, values) in learnt.items()},
        ResponseColumns(response, offset, numbers.get("weights"), numbers.get("frequencies"), trials),
        (*column_notes, *margin_notes, *row_notes, *_response_notes(formula, label, classes, family)),
    )


def check_roles(family: GlmFamily, extras: Mapping[str, Any]) -> None:
    if "trials" in extras and family != BINOMIAL:
        raise BicpickError(f"Trials belong to the binomial family, not to {family.name}; remove them or change family.")
    if "weights" in extras and family.measure == "mass":
        raise BicpickError(
            f"The {family.name} family has no variance for weights to scale. Use frequencies for repeated rows, "
            "trials for successes out of trials, or an offset for exposure."
        )


def side_column(role: str, given: Any, frame: pd.DataFrame) -> pd.Series:
    if isinstance(given, str):
        return frame[given].reset_index(drop=True)
    if np.shape(given) != (len(frame),):
        raise BicpickError(f"{role} must name a column, or give one number for each of the {len(frame):,} rows.")
    if isinstance(given, pd.Series) and not given.index.equals(frame.index) and given.index.isin(frame.index).all():
        raise BicpickError(f"{role} has the data's index in another order; reindex it, or pass plain values.")
    return pd.Series(np.asarray(given), name=role).infer_objects()


def _without_unusable_columns(formula: Formula, frame: pd.DataFrame) -> tuple[Formula, list[Note]]:
    """Of the columns that only `.` brought in, leave out those that cannot be predictors."""
    brought = dict.fromkeys(name for term in formula.terms for part in term for name in part.names)
    reasons = {name: why for name in brought if name not in formula.written and (why := unusable(frame[name]))}
    if not reasons:
        return formula, []
    terms = tuple(term for term in formula.terms if not any(part.names[0] in reasons for part in term))
    message = f"Left out {listed(f'{name!r} ({why})' for name, why in reasons.items())}."
    return replace(formula, terms=terms), [Note("columns_dropped", message)]


def unusable(values: pd.Series) -> str | None:
    n_present = values.count()
    if not n_present:
        return "empty"
    if is_number_column(values):
        return None
    if contents := encode.unfit_contents(values):
        return f"{contents}, which need converting to plain numbers or text"
    n_levels = values.nunique()
    if n_levels > min(max(n_present / 2, 2), encode.MOST_LEVELS):
        return f"text with {counted(n_levels, 'level')} in {counted(n_present, 'row')}, like an identifier"
    return None


def identifier_notes(formula: Formula, frame: pd.DataFrame) -> list[Note]:
    """Numbers that `.` brought in stay, because they may be time, but an identifier can win in a sorted file."""

    def is_suspect(name: str) -> bool:
        if name in formula.written or not is_number_column(frame[name]):
            return False
        head = float_values(frame[name].iloc[:1_000])
        counts_rows = len(head) >= 8 and head[0] in (0, 1) and (np.diff(head) == 1).all()
        return bool(counts_rows or (_IDENTIFIER_NAME.search(name) and not (head != np.floor(head)).any()))

    suspects = list(filter(is_suspect, formula.columns))
    message = (
        f"Took the values of {quoted(suspects)} as measurements, but they may be row numbers or identifiers. "
        "If so, subtract them in the formula, as in 'y ~ . - id'."
    )
    return [Note("identifier_kept", message)] if suspects else []


class Sifted(NamedTuple):
    """The complete rows that carry weight, and their side columns as numbers.

    `missing` counts the gaps by column, and `zeros` the rows left out by role.
    """

    frame: pd.DataFrame
    numbers: dict[str, Floats]
    complete: NDArray[np.bool_]
    missing: dict[str, int]
    zeros: dict[str, int]


def sift(frame: pd.DataFrame, sides: Mapping[str, pd.Series]) -> Sifted:
    gaps = {name: values.isna().to_numpy() for name, values in frame.items()}
    gaps |= {str(side.name): side.isna().to_numpy() | gaps.get(side.name, False) for side in sides.values()}
    complete = ~reduce(np.logical_or, gaps.values())
    is_whole = complete.all()
    missing = {} if is_whole else {name: int(is_gap.sum()) for name, is_gap in gaps.items()}
    rows = frame.index if is_whole else frame.index[complete]
    numbers = {role: as_numbers(side[complete], str(side.name), rows)[0] for role, side in sides.items() if len(rows)}
    counts, zeros = np.ones(len(rows), dtype=bool), {}
    for role in (role for role in numbers if role != "offset"):
        _check_side(role, numbers[role], rows)
        zeros[role] = int((numbers[role][counts] == 0).sum())
        counts &= numbers[role] > 0
    kept = frame if is_whole and counts.all() else frame.iloc[rows[counts]]
    return Sifted(kept, {role: values[counts] for role, values in numbers.items()}, complete, missing, zeros)


def zero_notes(zeros: Mapping[str, int]) -> list[Note]:
    return [Note("zero_weights", f"Left out {counted(n, 'row')} with {role} of 0.") for role, n in zeros.items() if n]


def require_rows(n_usable: int, notes: list[Note]) -> None:
    if n_usable < 2:
        why = " ".join(note.message for note in notes)
        raise BicpickError(f"A regression needs 2 or more usable rows, and there are {n_usable}. {why}".strip())


def _usable_rows(
    frame: pd.DataFrame, sides: Mapping[str, pd.Series], lines: pd.Index
) -> tuple[pd.DataFrame, dict[str, Floats], list[Note]]:
    sifted = sift(frame, sides)
    notes = incomplete_rows_note(sifted.missing, sifted.complete, lines) + zero_notes(sifted.zeros)
    require_rows(len(sifted.frame), notes)
    return sifted.frame, sifted.numbers, notes


def _check_side(role: str, values: Floats, rows: pd.Index) -> None:
    is_bad = (values < 0) | ((values != np.rint(values)) & (role != "weights"))
    if is_bad.any():
        first = int(np.argmax(is_bad))
        kind = "numbers" if role == "weights" else "whole numbers"
        hint = " Frequencies count repeated rows; for relative precision use weights." if role == "frequencies" else ""
        raise BicpickError(
            f"{role.capitalize()} must be {kind} of at least 0, but row {rows[first] + 1} has {values[first]:g}.{hint}"
        )


def _check_size(n_columns: int, n_rows: int) -> None:
    most = min(MOST_COLUMNS, max(MOST_FACTOR_CELLS // n_rows, int(MOST_FACTOR_CELLS**0.5)))
    if n_columns > most:
        raise BicpickError(
            f"The terms expand to {n_columns:,} columns, past the limit of {most:,} for {counted(n_rows, 'row')}; "
            "use fewer terms, or factors with fewer levels."
        )


def read_response(
    parts: tuple[Expression, ...], frame: pd.DataFrame, family: GlmFamily, trials: Floats | None
) -> tuple[Floats, Floats | None, tuple[Any, ...]]:
    """The response, the trials of a binomial one, and the two classes where it is an outcome."""
    label, found = parts[0].label, [evaluate(part, frame, {}) for part in parts]
    if family == BINOMIAL and trials is None and len(found) == 1 and np.ndim(found[0]) == 1:
        outcomes = pd.Series(found[0])
        classes = encode.levels_of(outcomes)
        if len(classes) != 2:
            raise BicpickError(
                f"The binomial family needs a response with two levels, but '{label}' has {len(classes):,}: "
                f"{quoted(map(encode.level_label, classes), most=4)}. For successes out of trials, give the trials."
            )
        return (outcomes == classes[1]).to_numpy(dtype=np.float64), np.ones(len(frame)), tuple(classes)
    if isinstance(found[0], pd.Series) and not is_number_column(found[0]) and found[0].dtype.kind != "b":
        hint = "use the binomial family" if found[0].nunique() == 2 else "choose a numeric response"
        raise BicpickError(f"The response '{label}' holds text, categories or dates, not numbers; {hint}.")
    numbers = np.concatenate([as_numbers(values, label, frame.index) for values in found])
    if len(numbers) == 1:
        return numbers[0], trials, ()
    if len(numbers) > 2 or family != BINOMIAL or trials is not None:
        raise BicpickError(
            "The response must be one column; wrap a sum in I(...). Only the binomial family takes two, "
            "as cbind(successes, failures), and then no trials."
        )
    _check_side("successes", numbers[0], frame.index)
    _check_side("failures", numbers[1], frame.index)
    return numbers[0], numbers.sum(axis=0), ()


def _offset_variable(expression: Expression, frame: pd.DataFrame) -> encode.Variable:
    variable, _ = encode.learn(expression, frame, every_level=False)
    if variable.suffixes != ("",):
        raise BicpickError(f"The offset '{expression.label}' must be one column of numbers.")
    return variable


def _response_notes(formula: Formula, label: str, classes: tuple[Any, ...], family: GlmFamily) -> list[Note]:
    if classes and classes != (0, 1):
        failure, success = map(encode.level_label, classes)
        return [Note("response_coded", f"Modelling the probability that '{label}' is '{success}', not '{failure}'.")]
    if formula.response[0].code is not None and family.measure == "density":
        message = f"The likelihood is that of '{label}', so these scores do not compare with those on another scale."
        return [Note("response_transformed", message)]
    return []
