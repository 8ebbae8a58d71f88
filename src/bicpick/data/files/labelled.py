"""SPSS and Stata files, whose numbers may have value labels and declared missing values."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyreadstat

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, listed, quoted, shortened
from bicpick.data.categories import as_label
from bicpick.data.files.cells import check_width, private_copy
from bicpick.data.files.columns import as_numbers
from bicpick.data.files.numbers import label_of
from bicpick.data.files.options import ReadOptions


def as_parquet(data: bytes, program: str, options: ReadOptions) -> tuple[bytes, list[Note]]:
    """The table as Parquet, so that it is read like any other that declares its types."""
    read = pyreadstat.read_sav if program == "SPSS" else pyreadstat.read_dta
    with private_copy(data) as path:
        try:
            frame, declared = read(path, encoding=options.encoding)
        except (pyreadstat.ReadstatError, ValueError, OverflowError) as error:
            raise BicpickError(
                f"Cannot read the {program} file ({error}). Save it again, or name its encoding with --encoding."
            ) from error
    check_width(frame.shape[1])
    columns, coded, partly = {}, [], []
    for name, column in frame.items():
        is_number = column.dtype.kind in "if"
        if is_number:
            column = pd.Series(as_numbers(column.to_numpy(dtype=float), options.missing))
        elif pd.api.types.infer_dtype(column) == "string":
            column = column.mask(column.isin(["", *options.missing]))
        codes = sorted(column.dropna().unique()) if name in declared.variable_value_labels else []
        known = declared.variable_value_labels.get(name, {})
        labels = {code: label_of(known[code]) for code in codes if label_of(known.get(code, ""))}
        if labels and name not in options.numbers:
            if len(labels) == len(codes) or name in options.text or not is_number:
                column = _categories(column, codes, labels, declared.variable_measure.get(name) == "ordinal")
                coded += [name] * is_number
            else:
                some = listed((f"{as_label(code)} is '{shortened(label)}'" for code, label in labels.items()), most=2)
                partly.append(f"'{name}' ({some})")
        is_whole = column.dtype.kind == "f" and (column.dropna() % 1 == 0).all() and column.abs().max() < 2**53
        columns[name] = column.astype("Int64") if is_whole else column
    return pd.DataFrame(columns).to_parquet(compression=None), _notes(coded, partly)


def _categories(column: pd.Series, codes: list[Any], labels: Mapping[Any, str], is_ordered: bool) -> pd.Series:
    """In the order of the codes. Those that share a label stay apart."""
    names = [labels.get(code, as_label(code)) for code in codes]
    uses = Counter(names)
    names = [name if uses[name] == 1 else f"{name} ({as_label(code)})" for code, name in zip(codes, names, strict=True)]
    return pd.Series(pd.Categorical(column, codes, ordered=is_ordered).rename_categories(names))


def _notes(coded: list[str], partly: list[str]) -> list[Note]:
    notes = []
    if coded:
        message = f"Read {quoted(coded)} as categories, by their value labels. For the codes, pass --numbers."
        notes.append(Note("value_labels", message))
    if partly:
        message = (
            f"Read {listed(partly, most=3)} as numbers, since only some values have labels. Pass --missing with a "
            "code for missing values, --text for categories, or --numbers if that is right."
        )
        notes.append(Note("value_labels_ignored", message, doubt=True))
    return notes
