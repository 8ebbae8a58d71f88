"""Numbers as people spell them.

A column is judged by its *shapes*: its cells with every digit turned into 9, but for a leading 0.
A million numbers have a few dozen shapes, so each can be examined with care.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# In a column of numbers, in any letter case.
MISSING = frozenset({
    "", "na", "n/a", "n.a.", "n.a", "n/d", "nan", "-nan", "<na>", "#n/a", "#na", "#null!", "null", "none", "missing",
    "\\n", ".", "..", "...", "?", "-", "--", "---", "\u2014",
})  # fmt: skip

_CURRENCIES = "$€£¥₹"
_JOINT = "\x00"  # Decoding leaves none in a cell.
_ASCII = str.maketrans({
    **{chr(zero + digit): str(digit) for zero in (0x660, 0x6F0, 0x966, 0x9E6, 0xE50, 0xFF10) for digit in range(10)},
    **dict.fromkeys("\u066b\uff0e", "."),
    **dict.fromkeys("\u060c\uff0c", ","),
    **dict.fromkeys("\u066c\u2019", "'"),
    **dict.fromkeys("\u2212\u2013\uff0d", "-"),
    **dict.fromkeys("\u066a\uff05", "%"),
    **dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u061c\u200b\u200e\u200f\u202a\u202b\u202c\ufeff", ""),
    "\u221e": "inf",
})  # fmt: skip
_LEADING_ZERO = re.compile("0(?<![0-9]0)")
_TO_SHAPE = str.maketrans("0123456789\x01", "99999999990")
_AFFIXED = re.compile(rf"([-+]?)(?:([{_CURRENCIES}]) ?([-+]?))?(.+?)(?: ?([%{_CURRENCIES}]))?")
_DIGITS = {
    mark: re.compile(
        rf"(?:[09]+(?:{fraction})?|\{mark}[09]+)(?:[eE][-+]?[09]+)?|(?i:inf|infinity)"
        rf"|9[09]{{0,2}}([{group}' ])[09]{{3}}(?:\1[09]{{3}})*(?:{fraction})?{lakhs}"
    )
    for mark, fraction, group, lakhs in (
        (".", r"\.[09]*", ",", r"|9[09]?(?:,[09]{2})+,[09]{3}(?:\.[09]*)?"),
        (",", ",[09]+", ".", ""),
    )
}


@dataclass(frozen=True)
class Spelling:
    """What a shape can be. `marks` are the decimal marks under which it is a number."""

    is_missing: bool = False
    marks: str = ""
    digits: str = ""
    unit: str = ""

    @property
    def is_word(self) -> bool:
        return not self.marks and not self.is_missing

    @property
    def is_ambiguous(self) -> bool:
        """Such as 1,234, which is a thousand times larger under one mark than under the other."""
        return len(self.marks) == 2 and ("." in self.digits or "," in self.digits)


@lru_cache(maxsize=4096)
def _spelling(shape: str) -> Spelling:
    shape = shape.strip()
    if shape.casefold() in MISSING:
        return Spelling(is_missing=True)
    if shape[0] == "(" and shape[-1] == ")":  # An accountant's negative.
        shape = f"-{shape[1:-1]}"
    parts = _AFFIXED.fullmatch(shape)
    if parts is None or (parts[1] and parts[3]) or (parts[2] and parts[5]):
        return Spelling()
    marks = "".join(mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(parts[4]))
    return Spelling(False, marks, parts[4], parts[2] or parts[5] or "") if marks else Spelling()


def _as_ascii(text: str) -> str:
    return text if text.isascii() else text.translate(_ASCII)


def _shapes(text: str) -> str:
    return _LEADING_ZERO.sub("\x01", text.replace("\x01", "\x02")).translate(_TO_SHAPE)


def spelling_of(cell: str) -> Spelling:
    return _spelling(_shapes(_as_ascii(cell)))


def label_of(cell: str) -> str:
    """Text without the differences that nobody can see."""
    return unicodedata.normalize("NFC", cell.strip().strip("\ufeff\u200b\u200e\u200f"))


class SpelledColumn:
    """A column of text, with the spelling of each cell."""

    def __init__(self, cells: NDArray[np.object_]) -> None:
        self._text = _as_ascii(_JOINT.join(cells))
        self._codes, shapes = pd.factorize(np.array(_shapes(self._text).split(_JOINT), dtype=object))
        self.spellings = [_spelling(shape) for shape in shapes]
        self.counts = np.bincount(self._codes)

    def where(self, is_chosen: list[bool]) -> NDArray[np.bool_]:
        """A flag for each spelling, as a flag for each cell."""
        return np.array(is_chosen, dtype=bool)[self._codes]

    def proofs(self, mark: str) -> int:
        """How many cells are numbers only if `mark` is the decimal mark."""
        return int(self.counts[[spelling.marks == mark for spelling in self.spellings]].sum())

    def doubtful_marks(self) -> set[str]:
        """The marks in cells that are numbers either way."""
        return {mark for one in self.spellings if one.is_ambiguous for mark in ".," if mark in one.digits}

    def commonest_unit(self) -> str:
        by_unit: dict[str, int] = {"": 0}
        for spelling, count in zip(self.spellings, self.counts, strict=True):
            by_unit[spelling.unit] = by_unit.get(spelling.unit, 0) + count * bool(spelling.marks)
        return max(by_unit, key=by_unit.__getitem__)

    def values(self, mark: str, is_number: NDArray[np.bool_]) -> NDArray[np.float64]:
        """The cells under `is_number` as correctly rounded doubles, and NaN elsewhere."""
        thousands = "," if mark == "." else "."
        plain = self._text.translate(str.maketrans(mark + "(", ".-", f"{thousands}{_CURRENCIES}%)' "))
        values = np.full(len(is_number), np.nan)
        values[is_number] = [float(cell.strip()) for cell in np.array(plain.split(_JOINT), dtype=object)[is_number]]
        return values
