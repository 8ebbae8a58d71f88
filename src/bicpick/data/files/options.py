"""The flags that settle what a file leaves open."""

import re
from dataclasses import dataclass

from bicpick.core.errors import BicpickError
from bicpick.core.notes import quoted

WHITESPACE = " +"  # Any run of spaces and tabs.
ONE_COLUMN = "\x1f"  # A separator that text does not contain.
SEPARATORS = {
    "tab": "\t",
    "semicolon": ";",
    "pipe": "|",
    "comma": ",",
    "whitespace": WHITESPACE,
    "space": " ",
    "none": ONE_COLUMN,
}
MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class ReadOptions:
    """None leaves a choice to the reader. Each field is a flag of the same name, but for `request`.

    That holds the command's own arguments. A saved index or a column of dates that it names is read as any other is.
    """

    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    skip: int = 0
    header: bool | None = None
    missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    request: str = ""

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = {**SEPARATORS, r"\t": "\t"}.get(self.separator.lower(), self.separator)
            if separator != WHITESPACE and (len(separator) != 1 or separator in '"\r\n'):
                raise BicpickError(f"--separator must be one character, or {quoted(SEPARATORS, last='or')}.")
            object.__setattr__(self, "separator", separator)
        if self.decimal is not None:
            object.__setattr__(self, "decimal", MARKS.get(self.decimal.lower(), self.decimal))
            if self.decimal not in MARKS.values():
                raise BicpickError("--decimal must be 'point' or 'comma'.")

    def requests(self, name: str) -> bool:
        return name in self.request and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self.request))
