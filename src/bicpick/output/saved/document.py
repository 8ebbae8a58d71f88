"""A saved model as JSON text, and `Entry`, through which every value of one is checked as it is read."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bicpick.core.notes import counted, quoted, shortened

T = TypeVar("T")
Level = str | float | bool

_WIDTH = 120


class DamagedError(Exception):
    """The message says which entry is wrong, and how."""


@dataclass(frozen=True)
class Entry:
    """A value and its `place` in the file, such as model.columns[2].name."""

    value: Any
    place: str = ""

    def wrong(self, problem: str) -> DamagedError:
        return DamagedError(f"{shortened(self.place, 120) or 'the file'} {problem}")

    def require(self, condition: Any, expected: str) -> None:
        if not condition:
            raise self.wrong(f"must be {expected}")

    def __getitem__(self, key: str) -> "Entry":
        self.require(isinstance(self.value, dict), "an object")
        if key not in self.value:
            raise self.wrong(f"lacks '{key}'")
        return Entry(self.value[key], f"{self.place}.{key}".removeprefix("."))

    def has(self, key: str) -> bool:
        return isinstance(self.value, dict) and key in self.value

    @property
    def is_null(self) -> bool:
        return self.value is None

    def items(self, length: int | None = None, *, least: int = 0) -> list["Entry"]:
        self.require(isinstance(self.value, list), "a list")
        self.require(length in (None, len(self.value)), f"a list of {counted(length or 0, 'entry', 'entries')}")
        self.require(len(self.value) >= least, f"a list of at least {counted(least, 'entry', 'entries')}")
        return [Entry(item, f"{self.place}[{place}]") for place, item in enumerate(self.value)]

    def text(self) -> str:
        self.require(isinstance(self.value, str), "text")
        return self.value

    def flag(self) -> bool:
        self.require(isinstance(self.value, bool), "true or false")
        return self.value

    def whole(self, least: int = 0, most: int = sys.maxsize) -> int:
        limit = f"of at least {least}" if most == sys.maxsize else f"from {least} to {most}"
        self.require(type(self.value) is int and least <= self.value <= most, f"a whole number {limit}")
        return self.value

    def number(self, *, above: float = -math.inf, least: float = -math.inf) -> float:
        self.require(_is_finite(self.value), "a finite number")
        self.require(self.value > above, f"above {above:g}")
        self.require(self.value >= least, f"at least {least:g}")
        return float(self.value)

    def array(self, *shape: int | None, **limits: float) -> NDArray[np.float64]:
        """Nested lists of numbers. The first length may be None, for any."""
        items, rest = self.items(shape[0]), shape[1:]
        values = [item.array(*rest, **limits) if rest else item.number(**limits) for item in items]
        return np.array(values, dtype=np.float64).reshape(len(items), *(length or 0 for length in rest))

    def level(self) -> Level:
        self.require(isinstance(self.value, str | bool) or _is_finite(self.value), "text, a number, true or false")
        return self.value

    def levels(self) -> tuple[Level, ...]:
        return self.distinct(item.level() for item in self.items(least=1))

    def distinct(self, values: Iterable[T]) -> tuple[T, ...]:
        """`values`, which were read from this list."""
        found = tuple(values)
        self.require(len(set(found)) == len(found), "free of repeats")
        return found

    def choice(self, options: Mapping[str, T]) -> T:
        if self.text() not in options:
            raise self.wrong(f"is '{shortened(self.value)}', not {quoted(options, last='or') or 'a known name'}")
        return options[self.value]


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def plain_level(level: Any) -> Level:
    """A category as JSON can hold it. Anything unusual, such as an interval, goes by its text."""
    level = level.item() if isinstance(level, np.number | np.bool_) else level
    return level if isinstance(level, bool) or _is_finite(level) else str(level)


def as_text(value: Any, indent: str = "") -> str:
    """JSON with a line for each list of numbers, and for whatever else is short."""
    line = json.dumps(value, default=lambda array: array.tolist())
    value = value.tolist() if isinstance(value, np.ndarray) else value
    children = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list | tuple) else []
    is_nested = any(isinstance(child, dict | list | tuple | np.ndarray) for child in children)
    if not is_nested or len(indent + line) < _WIDTH:
        return line
    keys = [f"{json.dumps(key)}: " for key in value] if isinstance(value, dict) else [""] * len(children)
    lines = (f"{indent} {key}{as_text(child, indent + ' ')}" for key, child in zip(keys, children, strict=True))
    return line[0] + "\n" + ",\n".join(lines) + f"\n{indent}{line[-1]}"
