"""Whatever table a user passes, as a pandas DataFrame with text column names."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Number
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bicpick.core.checks import unknown
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted, listed, quoted, shortened

LINE = "line of the file"  # The name of an index that says where each row of a file stands.
# A number with a bound before it or a flag or unit after it: <0.5, 12*, 10.69 p, 3.2(e). But 102a is a name.
_FLAGGED = re.compile(
    r"(?!\d+[^\W\d]+$)(?P<bound>[<>\u2264\u2265~\u2248]=? ?)?(?P<number>[-+]?\d[\d,.]*)"
    r"(?P<flag> ?(?:[*\u2020\u2021]+|[(\[][^\W\d]{1,3}[)\]]|[^\W\d]{1,3}))?"
)


def is_partitioned(data: Any) -> bool:
    """Whether it is a Dask collection, found without importing Dask."""
    return type(data).__module__.partition(".")[0] in ("dask", "dask_expr")


def as_frame(data: Any) -> pd.DataFrame:
    """An array, a dict of columns, or a pandas, Polars or Arrow table or column. Copies where it must.

    An array's columns are called x1, x2, ...
    """
    if isinstance(data, str | PathLike):
        raise BicpickError(f"Expected a table or an array, not the text '{data}'. Read the file first.")
    if is_partitioned(data):
        raise BicpickError("This step needs the rows in memory; call .compute() on the columns that it uses.")
    if isinstance(data, pd.Series):
        frame = data.to_frame("x1" if data.name is None else data.name)
    elif isinstance(data, pd.DataFrame):
        frame = data
    elif type(data).__module__.partition(".")[0] in ("polars", "pyarrow"):
        frame = _from_columnar(data)
    else:
        frame = _from_values(data)
    names = [str(name) for name in frame.columns]
    _refuse_repeated(names)
    if names != list(frame.columns):
        frame = frame.copy(deep=False)
        frame.columns = pd.Index(names)
    return frame


def _from_columnar(data: Any) -> pd.DataFrame:
    import narwhals as nw

    if hasattr(data, "column_names"):  # Arrow, which allows repeated names, and whose batches narwhals does not know.
        _refuse_repeated(data.column_names)
        data = sys.modules["pyarrow"].table(data)
    native = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(native, nw.LazyFrame):
        native = native.collect()
    if isinstance(native, nw.Series):
        native = native.alias(native.name or "x1").to_frame()
    if not isinstance(native, nw.DataFrame):
        return _from_values(data)
    columns = {column.name: _columnar_values(column) for column in native.iter_columns()}
    return pd.DataFrame(columns, copy=False).infer_objects()


def _columnar_values(column: Any) -> Any:
    import narwhals as nw

    if isinstance(column.dtype, nw.Enum):
        return pd.Categorical(column.to_list(), column.dtype.categories, ordered=True)
    if isinstance(column.dtype, nw.Categorical):
        is_ordered = column.implementation.is_pyarrow() and column.to_native().type.ordered
        return column.to_native().to_pandas().array if is_ordered else pd.Categorical(column.to_list())
    if column.dtype.is_nested():  # NumPy would spread each cell over a row.
        return pd.Series(column.to_list(), dtype=object)
    return (column.cast(nw.Float64) if isinstance(column.dtype, nw.Int128 | nw.UInt128) else column).to_numpy()


def _refuse_repeated(names: Iterable[str]) -> None:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise BicpickError(f"More than one column is called {quoted(repeated)}; give each its own name.")


def _from_values(data: Any) -> pd.DataFrame:
    if hasattr(data, "toarray"):
        raise BicpickError("Sparse matrices are not supported; pass data.toarray().")
    try:
        if isinstance(data, Mapping) or getattr(getattr(data, "dtype", None), "names", None):
            return pd.DataFrame(data)
        values = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
        if values.dtype.kind in "US" and not isinstance(data, np.ndarray):
            values = np.asarray(data, dtype=object)
    except (TypeError, ValueError) as error:
        raise BicpickError(f"The data are not a table with rows of equal length ({error}).") from error
    if values.ndim not in (1, 2):
        raise BicpickError(
            f"The data must be rows by columns, but have {counted(values.ndim, 'dimension')}; reshape them."
        )
    values = values[:, None] if values.ndim == 1 else values
    return pd.DataFrame(values, columns=[f"x{j + 1}" for j in range(values.shape[1])], copy=False).infer_objects()


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if name not in frame.columns:
            raise unknown("column", name, frame.columns)


def is_number_column(column: pd.Series) -> bool:
    """Real numbers: not text, categories, dates or true/false."""
    if column.dtype == object:
        return pd.api.types.infer_dtype(column) in ("floating", "integer", "mixed-integer-float", "decimal")
    return column.dtype.kind in "iuf" or (isinstance(column.dtype, pd.ArrowDtype) and "decimal" in str(column.dtype))


def stray_words(column: pd.Series) -> NDArray[np.intp]:
    """The places of the words in a column that is otherwise numbers; none for any other column."""
    none = np.empty(0, dtype=np.intp)
    if not pd.api.types.is_string_dtype(column.dtype) or is_number_column(column):
        return none
    try:
        codes, distinct = pd.factorize(column.to_numpy(dtype=object, na_value=None))
    except TypeError:  # Cells that are lists, for one.
        return none
    is_number = np.array([isinstance(value, Number) and not isinstance(value, bool) for value in distinct], dtype=bool)
    if not is_number.any():
        is_number = pd.notna(pd.to_numeric(distinct.astype(str).astype(object), errors="coerce"))
    counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
    n_numbers, n_words = counts[is_number].sum(), counts[~is_number].sum()
    are_few = n_words <= max(2, (n_numbers + n_words) / 10)
    are_codes = (~is_number).sum() <= 3 and is_number.sum() > 10  # Such as "<LOD" among measurements.
    is_stray = ~is_number if n_numbers > n_words and (are_few or are_codes) else _flagged(distinct, is_number, counts)
    return np.flatnonzero((codes >= 0) & is_stray[codes]) if is_stray.any() else none


def _flagged(
    distinct: NDArray[np.object_], is_number: NDArray[np.bool_], counts: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Which distinct cells are numbers with a flag, if with the plain ones they make up a column of measurements."""
    is_flagged = np.zeros(len(distinct), dtype=bool)
    words = np.flatnonzero(~is_number)
    if not any(_FLAGGED.fullmatch(str(word)) for word in distinct[words[:1_000]]):
        return is_flagged
    found = {place: parts for place in words if (parts := _FLAGGED.fullmatch(str(distinct[place])))}
    is_flagged[[place for place, parts in found.items() if parts["bound"] or parts["flag"]]] = True
    numbers = {parts["number"] for parts in found.values()}
    is_bare = is_number.any() or is_flagged.sum() < len(found)
    has_fractions = any(not number.isdecimal() for number in numbers)
    is_most = counts[is_number].sum() + counts[list(found)].sum() > 0.9 * counts.sum()
    return is_flagged & (is_most and len(numbers) + is_number.sum() > 10 and (is_bare or has_fractions))


def refuse_stray_words(column: pd.Series) -> None:
    """Call this on each column that a search would use, before taking it for text."""
    places = stray_words(column)
    if not places.size:
        return
    word = shortened(column.iloc[places[0]])
    more = f", and {counted(places.size - 1, 'more such cell')}" if places.size > 1 else ""
    remedy = (
        f"pass --missing '{word}' if it means missing, or --text '{column.name}' if the column holds labels"
        if column.index.name == LINE
        else "set it to NaN if it means missing, or use astype('category') if the column holds labels"
    )
    raise BicpickError(
        f"Column '{column.name}' holds numbers but has '{word}' in row {places[0] + 1}{more}. Correct it, {remedy}."
    )


def rows_named(places: NDArray[np.intp], index: pd.Index | None = None) -> str:
    """'rows 4 and 9', counting rows of data from 1, and where to find them if `index` is a file's."""
    plural = "s" if len(places) > 1 else ""
    rows = f"row{plural} {listed(places + 1, most=5)}"
    if index is None or index.name != LINE:
        return rows
    return f"{rows} (line{plural} {listed(index[places], most=5)} of the file)"


def float_values(column: pd.Series) -> NDArray[np.float64]:
    """A numeric column as floats, NaN where missing. Infinities are refused."""
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    with np.errstate(all="ignore"):
        if np.isfinite(values.sum()):
            return values
    if (infinite := np.flatnonzero(np.isinf(values))).size:
        raise BicpickError(
            f"Column '{column.name}' has {counted(infinite.size, 'infinite value')}, first in row {infinite[0] + 1}. "
            "Correct or remove them, or mark them as missing."
        )
    return values


def incomplete_rows_note(
    missing: Mapping[str, int], complete: NDArray[np.bool_], index: pd.Index | None = None
) -> list[Note]:
    """The note on rows dropped for missing values; `missing` counts those per column."""
    dropped = np.flatnonzero(~complete)
    return dropped_rows_note(missing, dropped.size, complete.size, rows_named(dropped, index)) if dropped.size else []


def dropped_rows_note(missing: Mapping[str, int], n_dropped: int, n_rows: int, which: str = "") -> list[Note]:
    """The same from counts alone. `which` names the rows, or some of them."""
    if not n_dropped:
        return []
    where = listed(f"'{name}' ({count:,})" for name, count in missing.items() if count)
    message = (
        f"Left out {n_dropped:,} of {counted(n_rows, 'row')} with missing values in {where}{which and ': '}{which}."
    )
    gist = f"Rows with missing values were left out: {n_dropped:,} of {n_rows:,}."
    is_many = n_dropped > n_rows / 5
    advice = " The rest may not be typical: leave out the columns with the most missing, or fill them, and compare."
    return [Note("rows_dropped", message + advice * is_many, doubt=is_many, gist=gist)]
