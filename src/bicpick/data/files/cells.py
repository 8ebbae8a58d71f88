"""A table's cells, split by DuckDB and kept there so that only one column at a time becomes Python text."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from bicpick.core.errors import BicpickError

MOST_COLUMNS = 10_000
_CELLS_AT_ONCE = 500_000
_BYTES_AT_ONCE = 1 << 24
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}

Row = tuple[str, ...]


class Cells:
    """The table `cells`, with columns c0, c1, ... in which NULL is a cell that its row does not reach."""

    def __init__(self, threads: int) -> None:
        self._database = duckdb.connect(config={**_SETTINGS, "threads": threads})
        self._database.execute("SET enable_progress_bar = false")

    def load_text(self, data: bytes, separator: str, width: int) -> NDArray[np.intp]:
        """Split UTF-8 `data` into at most `width` columns. Returns the line on which each row starts."""
        has_quotes = b'"' in data
        columns = ", ".join(f"c{j}: 'VARCHAR'" for j in range(width + 1))
        # Nothing is left to DuckDB's sniffer, which takes '#' for a comment and an apostrophe for a quote.
        query = f"""CREATE TABLE cells AS FROM read_csv(
            ?, delim = ?, columns = {{{columns}}}, auto_detect = false, header = false, quote = '"', escape = '"',
            comment = '', new_line = '\\n', nullstr = '\x1e', null_padding = true, strict_mode = true,
            hive_partitioning = false, parallel = {not has_quotes})"""
        with private_copy(data) as path:
            try:
                self._database.execute(query, [path, separator])
            except duckdb.InvalidInputException as error:
                raise _badly_split(str(error)) from error
        return self._starting_lines(data)

    def load_parquet(self, data: bytes) -> list[tuple[str, str]]:
        """Returns the name and the type of each column."""
        source = "read_parquet(?, hive_partitioning = false)"
        with private_copy(data) as path:
            try:
                described = self._database.execute(f"DESCRIBE FROM {source}", [path]).fetchall()
                check_width(len(described))
                aliases = ", ".join(f"c{j}" for j in range(len(described)))
                self._database.execute(f"CREATE TABLE cells AS FROM {source} AS file({aliases})", [path])
            except duckdb.Error as error:
                raise BicpickError("The Parquet file is damaged or encrypted; export it again.") from error
        return [(name, kind) for name, kind, *_ in described]

    def _starting_lines(self, data: bytes) -> NDArray[np.intp]:
        codes = np.frombuffer(data, dtype=np.uint8)
        starts = range(0, len(codes), _BYTES_AT_ONCE)
        ends = np.concatenate([at + np.flatnonzero(codes[at : at + _BYTES_AT_ONCE] == ord("\n")) for at in starts])
        filled = np.flatnonzero(np.diff(ends, prepend=-1) > 1) + 1
        if len(filled) == len(self):
            return filled
        spans = 1 + self.computed(r"len(regexp_extract_all(concat_ws(',', *COLUMNS(*)), '\n+'))")
        if spans.sum() != len(filled):  # DuckDB drops everything after a quote that is never closed.
            raise _open_quote(filled[min(spans.sum(), len(filled) - 1)])
        return filled[np.cumsum(spans) - spans]

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM cells").fetchall()[0][0]

    def computed(self, expression: str, parameters: Sequence[object] = ()) -> Any:
        """An SQL expression for every row, masked where it is NULL."""
        return self._database.execute(f"SELECT {expression} AS x FROM cells", parameters).fetchnumpy()["x"]

    def indices(self, condition: str) -> NDArray[np.intp]:
        """The rows that meet an SQL condition."""
        return np.sort(self._database.execute(f"SELECT rowid FROM cells WHERE {condition}").fetchnumpy()["rowid"])

    def rows(self, indices: NDArray[np.intp]) -> list[Row]:
        """A few rows, given in ascending order, each as long as it is in the file."""
        query = "FROM cells WHERE rowid BETWEEN ? AND ?"
        found = self._database.execute(query, [int(indices[0]), int(indices[-1])]).fetchall()
        return [tuple(cell for cell in found[position] if cell is not None) for position in indices - indices[0]]

    def columns(self, chosen: Sequence[int], indices: NDArray[np.intp]) -> Iterator[NDArray[np.object_]]:
        """Each chosen column as text, in the rows at `indices`, which ascend."""
        step = max(1, _CELLS_AT_ONCE // len(indices))
        for start in range(0, len(chosen), step):
            texts = ", ".join(f"coalesce(c{j}::VARCHAR, '') AS c{j}" for j in chosen[start : start + step])
            query = f"SELECT {texts} FROM cells WHERE rowid BETWEEN {indices[0]} AND {indices[-1]}"
            for column in self._database.execute(query).fetchnumpy().values():
                yield np.asarray(column)[indices - indices[0]]

    def whole_rows(self, chosen: Sequence[int], indices: NDArray[np.intp]) -> Iterator[Row]:
        step = max(1, _CELLS_AT_ONCE // len(chosen))
        for start in range(0, len(indices), step):
            yield from zip(*self.columns(chosen, indices[start : start + step]), strict=True)


def is_blank(column: str) -> str:
    """SQL for a cell with nothing to see in it."""
    return f"coalesce(trim({column}, ' \t\u00a0'), '') = ''"


def check_width(n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise BicpickError(
            f"The table has {n_columns:,} columns and the limit is {MOST_COLUMNS:,}. "
            "Keep fewer, or transpose it if its rows are the variables."
        )


def too_many_cells(line: object) -> BicpickError:
    return BicpickError(
        f"Line {line} has more cells than the table has columns. Put quotes around any cell that contains the "
        "separator; or pass --separator if another character separates the cells, or --skip to pass over titles."
    )


def _open_quote(line: object) -> BicpickError:
    return BicpickError(f'Line {line} has a quote (") that does not end with its cell. Close it, or remove it.')


def _badly_split(complaint: str) -> BicpickError:
    found = re.search(r"Line: (\d+)", complaint)
    if found and "unterminated quote" in complaint:
        return _open_quote(found[1])
    if found and "Expected Number of Columns" in complaint:
        return too_many_cells(found[1])
    return BicpickError(f"The file cannot be split into cells ({complaint.splitlines()[0]}). Save it again as CSV.")


@contextmanager
def private_copy(data: bytes) -> Iterator[str]:
    """No library sees the user's path, in which DuckDB would read brackets as a pattern and a prefix as a URL."""
    try:
        with tempfile.TemporaryDirectory(prefix="bicpick-") as folder:
            path = Path(folder, "table")
            path.write_bytes(data)
            yield str(path)
    except OSError as error:
        raise BicpickError(f"Cannot make a working copy ({error.strerror}). Point TMPDIR at a free folder.") from error
