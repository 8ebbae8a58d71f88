"""The one reader behind every command.

`source` and `workbook` turn a file into text, `separator` and `cells` split it, `header` and `layout` find the table
in it, and `numbers` and `columns` type each column. `parquet` reads declared types, and `labelled` leads SPSS and
Stata files there.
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
from bicpick.data.files.columns import TypeInference
from bicpick.data.files.layout import TableLayout, check_last_row, delimited, find_layout, no_rows
from bicpick.data.files.numbers import label_of
from bicpick.data.files.options import ReadOptions
from bicpick.data.files.table import InputTable, unused_name
from bicpick.data.frames import LINE

__all__ = ["InputTable", "ReadOptions", "read_table"]

_ROW_LABELS = re.compile(r"|Unnamed: 0(?:\.\d+)?|\.\.\.1|row\.?names|__index_level_0__")


def read_table(path: str, options: ReadOptions | None = None, jobs: int | None = None) -> InputTable:
    """Read CSV, TSV, a whitespace table, Excel, Parquet, SPSS or Stata, by content. '-' is standard input."""
    options = options or ReadOptions()
    cells = Cells(n_threads(jobs))
    data = source.read_bytes(path)
    if options.sheet is not None and not source.is_workbook(data):
        raise BicpickError(f"'{path}' is not a workbook, so it has no sheets. Leave out --sheet.")
    if program := source.program_of(data):
        from bicpick.data.files.labelled import as_parquet

        return _parquet_table(cells, *as_parquet(data, program, options), options)
    if source.is_parquet(data):
        return _parquet_table(cells, data, [], options)
    sheet = None
    if source.is_workbook(data):
        from bicpick.data.files.workbook import Sheet

        sheet = Sheet.of(data, options.sheet)
        text, notes, options = sheet.text(), list(sheet.notes), replace(options, separator="tab")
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
    for j, name in table.names.items():
        is_text = sheet and name in table.frame and table.frame[name].dtype.kind == "O" and name not in options.text
        if (
            sheet
            and is_text
            and not options.requests(name)
            and (dates := sheet.dated(table.frame[name], j)) is not None
        ):
            table.frame[name] = dates
    return replace(table, notes=(*table.notes, *notes))


def _text_table(cells: Cells, layout: TableLayout, options: ReadOptions) -> InputTable:
    names, notes = _names(layout, options)
    inference = TypeInference(cells, layout, options)
    columns = inference.typed(names)
    return _assembled(inference, columns, pd.Index(layout.lines, name=LINE), names, notes)


def _parquet_table(cells: Cells, data: bytes, earlier: list[Note], options: ReadOptions) -> InputTable:
    from bicpick.data.files.parquet import ParquetSchema

    schema = ParquetSchema.load(cells, data, options)
    indices = np.arange(len(cells))
    if not indices.size:
        raise no_rows()
    layout = TableLayout(schema.names, len(schema.names), indices, indices + 1, ",", (*earlier, *schema.notes))
    names, notes = _names(layout, options)
    names = {j: name for j, name in names.items() if name not in schema.index}
    inference = TypeInference(cells, layout, options)
    columns: dict[str, Any] = {}
    for j, name in names.items():
        is_spelled = name in options.numbers and not schema.is_number(j)
        columns |= inference.typed({j: name}) if is_spelled else {name: schema.column(cells, j, name, options)}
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
