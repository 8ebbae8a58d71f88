"""What the Parquet and the CSV files of a folder share: refusals that name a file, and types that all agree on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd

from bicpick.core.errors import BicpickError
from bicpick.core.notes import quoted

# A column's kind in one file. All but the last are the types that it may have in a partition.
WHOLE, REAL, LABELS, CODES, DATES, TIMES = "int64", "float64", "object", "category", "datetime64[us]", "timedelta64[us]"
EMPTY = "empty"
Kind = str | tuple[str, ...]  # Or the levels of an ordered category.


@contextmanager
def naming(file: str, *damage: type[Exception]) -> Iterator[None]:
    """Any refusal in this block, and any error among `damage`, becomes a refusal that names the file."""
    try:
        yield
    except BicpickError as error:
        raise BicpickError(f"In '{file}': {error}") from None
    except MemoryError:
        raise
    except damage as error:
        reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0].rstrip(".")
        raise BicpickError(f"Cannot read '{file}' ({reason}). Export it again, or move it away.") from None


def agreed_kinds(by_file: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """One kind for each column, given those in each file that has rows."""
    if not by_file:
        raise BicpickError("None of the files has rows of data. Check that they were saved in full.")
    first, names = next(iter(by_file.items()))
    for file, own in by_file.items():
        lacking, extra = [name for name in names if name not in own], [name for name in own if name not in names]
        if lacking or extra:
            what = [f"{verb} {quoted(some)}" for verb, some in (("lacks", lacking), ("adds", extra)) if some]
            raise BicpickError(
                f"The columns of '{file}' differ from those of '{first}': it {' and '.join(what)}. "
                "Make them agree, or choose files with a pattern."
            )
    return {name: _agreed(name, {own[name]: file for file, own in reversed(list(by_file.items()))}) for name in names}


def _agreed(name: str, example_of: Mapping[str, str]) -> str:
    numbers = example_of.get(REAL) or example_of.get(WHOLE)
    text = next((example_of[kind] for kind in (LABELS, CODES, DATES, TIMES) if kind in example_of), None)
    if numbers and text:
        raise BicpickError(
            f"Column '{name}' holds numbers in '{numbers}' but labels in '{text}'. Pass --text '{name}' if all are "
            f"labels, --numbers '{name}' if all are numbers, or --missing with a code for missing values."
        )
    if (kinds := set(example_of) - {EMPTY}) in ({DATES}, {TIMES}):
        return kinds.pop()
    if text:
        return CODES if CODES in example_of else LABELS
    return WHOLE if set(example_of) == {WHOLE} else REAL


def as_column(values: Any, kind: Kind) -> pd.Series:
    """Labels stay objects on their way to categories, so that a partition of gaps has the type of the others."""
    if isinstance(kind, tuple):
        return pd.Series(pd.Categorical(values, kind, ordered=True))
    return pd.Series(values, dtype=LABELS if kind == CODES else kind, copy=False).astype(kind)
