"""The one reader behind every command.

`source` turns a file into text, `separator` and `cells` split it, `header` and `layout` find the table
in it, and `numbers` and `columns` type each column.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bicpick.core.checks import n_threads, unknown
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted
from bicpick.data.files import source
from bicpick.data.files.cells import Cells
from bicpick.data.files.columns import TypeInference, as_numbers, labels, without_words
from bicpick.data.files.layout import TableLayout, check_last_row, delimited, find_layout, no_rows
from bicpick.data.files.numbers import label_of
from bicpick.data.files.options import ReadOptions
from bicpick.data.files.table import InputTable, unused_name
from bicpick.data.frames import LINE

__all__ = ["InputTable", "ReadOptions", "read_table"]

_ROW_LABELS = re.compile(r"|Unnamed: 0(?:\.\d+)?|\.\.\.1|row\.?names|__index_level_0__")
_PARQUET_NUMBER = re.compile(r"U?(?:TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")


def read_table(path: str, options: ReadOptions | None = None, jobs: int | None = None) -> InputTable:
    """Read CSV, TSV, a whitespace table, Excel or Parquet, by content. '-' is standard input."""
    options = options or ReadOptions()
    cells = Cells(n_threads(jobs))
    data = source.read_bytes(path)
    if options.sheet is not None and not source.is_workbook(data):
        raise BicpickError(f"'{path}' is not a workbook, so it has no sheets. Leave out --sheet.")
    if source.is_parquet(data):
        return _parquet_table(cells, cells.load_parquet(data), options)
    if source.is_workbook(data):
        text, notes = source.sheet_as_text(data, options.sheet)
        options = replace(options, separator="tab")
    else:
        text, notes = source.decoded(data, options.encoding)
    del data  # Each of these is as large as the file.
    prepared = delimited(text, options)
    del text
    layout = find_layout(cells, prepared, options)
    del prepared
    layout = replace(layout, notes=(*notes, *layout.notes))

    table = _text_table(cells, layout, options)
    is_total, notes = check_last_row(table.frame, [label_of(cell) for cell in cells.rows(layout.indices[-1:])[0]])
    if is_total:
        table = _text_table(cells, replace(layout, indices=layout.indices[:-1], lines=layout.lines[:-1]), options)
    return replace(table, notes=(*table.notes, *notes))


def _text_table(cells: Cells, layout: TableLayout, options: ReadOptions) -> InputTable:
    names, notes = _names(layout, options)
    inference = TypeInference(cells, layout, options)
    columns = inference.typed(names)
    return _assembled(inference, columns, pd.Index(layout.lines, name=LINE), names, notes)


def _parquet_table(cells: Cells, schema: list[tuple[str, str]], options: ReadOptions) -> InputTable:
    """Parquet declares its types, so nothing is guessed unless a flag asks for it."""
    indices = np.arange(len(cells))
    if not indices.size:
        raise no_rows()
    layout = TableLayout([name for name, _ in schema], len(schema), indices, indices + 1, ",")
    names, notes = _names(layout, options)
    inference = TypeInference(cells, layout, options)
    columns = {}
    for j, name in names.items():
        if _PARQUET_NUMBER.fullmatch(schema[j][1]) and name not in options.text:
            values = np.asarray(cells.computed(f"coalesce(c{j}::DOUBLE, 'NaN')"))
            columns[name] = as_numbers(values, options.missing)
        elif name in options.numbers or name in options.text:
            columns |= inference.typed({j: name})
        else:
            columns[name] = labels(without_words(next(cells.columns([j], indices)), options.missing))
    return replace(_assembled(inference, columns, pd.RangeIndex(len(indices)), names, notes), decimal=".")


def _names(layout: TableLayout, options: ReadOptions) -> tuple[dict[int, str], list[Note]]:
    """A distinct name for the column at each position."""
    headings = layout.headings or [""] * layout.width
    names: dict[int, str] = {}
    taken, seen, renamed = set(headings), set(), []
    for j, heading in enumerate(headings):
        names[j] = heading if heading and heading not in seen else unused_name(heading or f"x{j + 1}", taken)
        if heading and heading in seen:
            renamed.append(names[j])
        seen.add(heading)
        taken.add(names[j])
    for name in (*options.text, *options.numbers):
        if name not in taken:
            raise unknown("column", name, names.values())
    message = f"Some columns share a name, so the later ones are called {quoted(renamed)}."
    return names, [Note("columns_renamed", message)] if renamed else []


def _assembled(
    inference: TypeInference, columns: dict[str, Any], index: pd.Index, names: dict[int, str], notes: list[Note]
) -> InputTable:
    """The table, less the columns that are only the traces of an export."""
    layout, notes = inference.layout, [*notes, *inference.notes()]
    headings = layout.headings or [""] * layout.width
    names = {j: name for j, name in names.items() if headings[j] or not pd.isna(columns[name]).all()}
    used = dict(names)
    for j, name in names.items():
        may_be_index = layout.headings and (headings[j] or j == 0) and _ROW_LABELS.fullmatch(headings[j])
        if may_be_index and len(used) > 1 and _are_row_labels(pd.Series(columns[name])):
            what = f"'{name}'" if headings[j] else "the unnamed first column"
            notes.append(Note("row_labels", f"Left out {what}, which only numbers or names the rows."))
            del used[j]
    frame = pd.DataFrame({name: columns[name] for name in used.values()}, copy=False).set_axis(index)
    return InputTable(frame, (*layout.notes, *notes), inference.cells, layout, names, inference.mark)


def _are_row_labels(column: pd.Series) -> bool:
    present = column.dropna()
    return bool((present % 1 == 0).all()) if present.dtype.kind in "if" else present.is_unique
