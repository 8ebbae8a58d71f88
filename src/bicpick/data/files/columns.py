"""What makes a column of text a number, a factor or an identifier."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted
from bicpick.data.files.cells import Cells
from bicpick.data.files.layout import TableLayout
from bicpick.data.files.numbers import SpelledColumn, label_of, spelling_of
from bicpick.data.files.options import MARKS, ReadOptions
from bicpick.data.frames import stray_words

# Among labels, fewer words mean a gap: "none" and "missing" may be levels.
_MISSING_LABELS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL", "null", "\\N", ".", "?"})
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {mark: name for name, mark in MARKS.items()}
_ENOUGH_PROOFS = 3  # Fewer cells that show a decimal mark could be slips.
_EXACT_DIGITS = 15
_LONG_TABLE = 5_000


class TypeInference:
    """Types the columns of one file. `mark` is then its decimal mark, and `notes()` what was assumed."""

    def __init__(self, cells: Cells, layout: TableLayout, options: ReadOptions) -> None:
        self.cells, self.layout, self._options = cells, layout, options
        self._proofs = {".": 0, ",": 0}
        self._remarks: dict[tuple[str, str, bool], list[str]] = defaultdict(list)

    @property
    def mark(self) -> str:
        return self._options.decimal or max(self._proofs, key=self._proofs.__getitem__)

    def typed(self, names: Mapping[int, str]) -> dict[str, Any]:
        """The values of each column, given by its position in the file."""
        columns = dict(self._plain_columns(names)) if len(self.layout.indices) > _LONG_TABLE else {}
        # A column of nothing but 1,234 and its like waits for what the others show.
        for is_last_pass in (False, True):
            waiting = [j for j, name in names.items() if columns.get(name) is None]
            for j, cells in zip(waiting, self.cells.columns(waiting, self.layout.indices), strict=True):
                columns[names[j]] = self._column(names[j], cells, can_wait=not is_last_pass)
        return {name: columns[name] for name in names.values()}

    def notes(self) -> list[Note]:
        return [
            Note(code, message.replace("{}", quoted(names), 1), doubt)
            for (code, message, doubt), names in self._remarks.items()
        ]

    def _remark(self, name: str, code: str, message: str, *, doubt: bool = False) -> None:
        """Columns with the same remark share one note, which lists them at the braces."""
        self._remarks[code, message, doubt].append(name)

    def _plain_columns(self, names: Mapping[int, str]) -> Iterator[tuple[str, Any]]:
        """A short cut for long tables: DuckDB converts the columns whose every cell is spelled plainly."""
        indices = self.layout.indices
        chosen = [j for j, name in names.items() if name not in self._options.text]
        for j, sample in zip(chosen, list(self.cells.columns(chosen, indices[:200])), strict=True):
            spelled = SpelledColumn(sample)
            mark = max(self._proofs, key=spelled.proofs)
            has_fractions = spelled.proofs(mark) > 0
            if self._options.decimal not in (None, mark) and has_fractions:
                continue
            fraction = rf"[-+]?[0-9]+(\{mark}[0-9]+)?([eE][-+]?[0-9]+)?"
            values = self.cells.computed(
                f"""CASE WHEN list_contains(?, c{j}) THEN 'NaN'::DOUBLE
                    WHEN regexp_full_match(c{j}, ?) THEN replace(c{j}, ',', '.')::DOUBLE END""",
                [["", "NA", *self._options.missing], fraction if has_fractions else "0|-?[1-9][0-9]{0,14}"],
            )[indices]
            if not np.ma.is_masked(values):
                self._proofs[mark] += len(indices) * has_fractions
                yield names[j], as_numbers(np.asarray(values), self._options.missing)

    def _column(self, name: str, cells: NDArray[np.object_], *, can_wait: bool) -> Any:
        cells = without_words(cells, self._options.missing)
        if name in self._options.text:
            return self._named_labels(name, cells)
        spelled = SpelledColumn(cells)
        is_word = spelled.where([spelling.is_word for spelling in spelled.spellings])
        is_missing = spelled.where([spelling.is_missing for spelling in spelled.spellings])
        if is_word.any() and 2 * is_word.sum() >= (~is_missing).sum():
            return self._factor(name, cells)
        if name not in self._options.numbers and (sign := _sign_of_identifier(spelled)):
            self._remark(name, "identifier", f"Read {{}} as labels, because of {sign}. For numbers, pass --numbers.")
            return pd.Categorical(labels(np.where(is_missing, "", cells)))
        mark = self._mark_of(name, spelled, cells, can_wait=can_wait)
        if mark is None:
            return None

        unit = spelled.commonest_unit()
        units = {unit} if unit == "%" else {unit, ""}
        is_number = spelled.where([mark in one.marks and one.unit in units for one in spelled.spellings])
        values = spelled.values(mark, is_number)
        if (is_stray := ~is_number & ~is_missing).any():
            # The words stay in place, and stop only a search that uses the column.
            mixed = values.astype(object)
            mixed[is_stray] = [label_of(cell) for cell in cells[is_stray]]
            return mixed if stray_words(pd.Series(mixed)).size else self._factor(name, cells)
        if unit:
            self._remark(name, "unit_ignored", f"Read {{}} without the sign {unit}.")
        if (other := _OTHER_MARK[mark]) in spelled.doubtful_marks():
            is_unsure = not self._options.decimal and 0 < self._proofs[mark] < _ENOUGH_PROOFS
            message = f"In {{}}, read 1{other}234 as 1234. If that is wrong, pass --decimal {_MARK_NAMES[other]}."
            self._remark(name, "thousands_marks", message, doubt=is_unsure)
        return as_numbers(values, self._options.missing)

    def _mark_of(self, name: str, spelled: SpelledColumn, cells: NDArray[np.object_], *, can_wait: bool) -> str | None:
        """The column's decimal mark: from the flag, from its own cells, or else from the other columns."""
        doubtful = spelled.doubtful_marks()
        if self._options.decimal and (doubtful or spelled.proofs(self._options.decimal)):
            return self._options.decimal
        own = max(self._proofs, key=spelled.proofs)
        self._proofs[own] += spelled.proofs(own) * can_wait
        # One mistyped 1.72 must not turn a column of 1,655 and its like into thousands.
        if not doubtful or (spelled.proofs(own) and doubtful == {own}):
            return own
        if can_wait:
            return None
        if doubtful == {"."} and self.layout.separator != ";" and self._proofs[","] < _ENOUGH_PROOFS:
            return "."
        return self.mark if any(self._proofs.values()) else self._customary_mark(name, spelled, cells)

    def _customary_mark(self, name: str, spelled: SpelledColumn, cells: NDArray[np.object_]) -> str:
        """Nothing in the file shows the decimal mark, so only the separator can hint at it."""
        seen, separator = spelled.doubtful_marks(), self.layout.separator
        has_whole_numbers = any(spelling.digits.isdigit() for spelling in spelled.spellings)
        if len(seen) == 1 and (separator == "," or (separator == ";" and not has_whole_numbers)):
            mark = "." if separator == "," else seen.pop()
            message = (
                f"The numbers in {{}} could have decimals or thousands; took the {_MARK_NAMES[mark]} for the decimal "
                f"mark. If that is wrong, pass --decimal {_MARK_NAMES[_OTHER_MARK[mark]]}."
            )
            self._remark(name, "decimal_assumed", message, doubt=True)
            return mark
        position = spelled.where([spelling.is_ambiguous for spelling in spelled.spellings]).argmax()
        raise BicpickError(
            f"Column '{name}' has '{cells[position].strip()}' on line {self.layout.lines[position]}, and nothing "
            "in the file shows whether that mark sets off decimals or thousands. "
            "Name the decimal mark with --decimal comma or --decimal point."
        )

    def _named_labels(self, name: str, cells: NDArray[np.object_]) -> pd.Categorical:
        """Among words, NA may be North America. Among codes that are all numbers it is a gap."""
        values, written = labels(cells), declared_labels(cells, ())
        others = pd.Series(values).dropna().unique()
        if others.size and all(spelling_of(label).marks for label in others):
            return pd.Categorical(values)
        for word in pd.Series(written[pd.isna(values)]).dropna().unique():
            message = f"In {{}}, '{word}' counts as a label. If it means missing, pass --missing '{word}'."
            self._remark(name, "gap_word_kept", message, doubt=True)
        return pd.Categorical(written)

    def _factor(self, name: str, cells: NDArray[np.object_]) -> Any:
        values = labels(cells)
        levels = [level for level in pd.unique(values) if level is not None]
        if all(len(level) == 2 and level.isupper() for level in levels) and "NA" in cells:
            message = "In {}, took 'NA' as missing. If it is a code like the others, name the column in --text."
            self._remark(name, "gap_assumed", message, doubt=True)
        by_essence: dict[str, str] = {}
        for level in levels if len(levels) <= 100 else ():
            twin = by_essence.setdefault(_essence(level), level)
            if twin != level and len(level) > 1:
                self._remark(name, "similar_labels", f"In {{}}, '{twin}' and '{level}' count as different labels.")
                break
        return values


def without_words(cells: NDArray[np.object_], words: tuple[str, ...]) -> NDArray[np.object_]:
    """`cells`, empty where they hold one of the user's own words for a gap."""
    if not words:
        return cells
    codes, distinct = pd.factorize(cells)
    gaps = set(map(label_of, words))
    return np.where(np.array([label_of(cell) in gaps for cell in distinct])[codes], "", cells)


def labels(cells: NDArray[np.object_]) -> NDArray[np.object_]:
    """Tidy text, and None where it is missing."""
    codes, distinct = pd.factorize(cells)
    tidy = [label_of(cell) for cell in distinct]
    gaps = _MISSING_LABELS if "+" in tidy else _MISSING_LABELS | {"-"}
    return np.array([None if label in gaps else label for label in tidy], dtype=object)[codes]


def declared_labels(cells: NDArray[np.object_], gaps: tuple[str, ...]) -> NDArray[np.object_]:
    """Tidy text in which no word is a gap but the user's own."""
    codes, distinct = pd.factorize(without_words(cells, gaps))
    return np.array([label_of(cell) or None for cell in distinct], dtype=object)[codes]


def as_numbers(values: NDArray[np.float64], gaps: tuple[str, ...]) -> NDArray[Any]:
    """NaN for the user's codes such as -999, however spelled; integers if all are whole, as pandas would have it."""
    if gaps:
        values = np.where(np.isin(values, pd.to_numeric(np.array(gaps, dtype=object), errors="coerce")), np.nan, values)
    are_whole = (np.abs(values) < 2**53).all() and (values == np.rint(values)).all()
    return values.astype(np.int64) if are_whole else values


def _sign_of_identifier(spelled: SpelledColumn) -> str | None:
    numbers = [spelling for spelling in spelled.spellings if spelling.marks]
    if not all(number.digits.isdigit() and not number.unit for number in numbers):
        return None
    if any(len(number.digits) > 1 and number.digits[0] == "0" for number in numbers):
        return "leading zeros"
    # Amounts vary in length; account numbers do not.
    lengths = [len(number.digits) for number in numbers]
    return "more digits than a number keeps" if min(lengths, default=0) > _EXACT_DIGITS else None


def _essence(label: str) -> str:
    return normalize("NFKC", label).casefold().rstrip(".")
