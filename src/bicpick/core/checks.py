"""Checks on the arguments that several searches share."""

import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from numbers import Integral, Real
from typing import TypeVar

from bicpick.core.errors import BicpickError
from bicpick.core.notes import quoted

T = TypeVar("T")


def whole_number(value: object, name: str, *, least: int = 0) -> int:
    """`value` as an int. 3.0 passes; 3.5, True and "3" do not."""
    is_whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not is_whole or int(value) < least:  # type: ignore[call-overload]
        shown = value if isinstance(value, Real) else repr(value)
        raise BicpickError(f"{name} must be a whole number of at least {least}, not {shown}.")
    return int(value)  # type: ignore[call-overload]


def n_threads(jobs: int | None) -> int:
    """The threads to use: `jobs`, or every core open to this process for None or -1."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if jobs is None or jobs == -1:
        return cores
    return min(whole_number(jobs, "jobs", least=1), 4 * cores)


def unknown(kind: str, name: object, known: Iterable[object]) -> BicpickError:
    """The refusal of a name that is not among `known`, with the nearest spelling."""
    spellings = {str(option).casefold(): str(option) for option in known}
    close = get_close_matches(str(name).casefold(), spellings, n=1)
    hint = f" Did you mean '{spellings[close[0]]}'?" if close else ""
    return BicpickError(f"Unknown {kind} '{name}'.{hint} Choose from {quoted(spellings.values(), most=30, last='or')}.")


def one_of(kind: str, name: object, options: Mapping[str, T]) -> T:
    """The option called `name`, in any case."""
    for key, option in options.items():
        if isinstance(name, str) and key.casefold() == name.strip().casefold():
            return option
    raise unknown(kind, name, options)
