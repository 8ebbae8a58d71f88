"""A Dask DataFrame or array as a sequence of pandas frames, and passes over them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from bicpick import progress
from bicpick.blocks import serial_blas
from bicpick.errors import BicpickError
from bicpick.frames import as_frame

S = TypeVar("S")

_FAN_IN = 8


@dataclass(frozen=True, eq=False)
class Partitions:
    """`lengths` are the rows of each partition, once a pass has counted them."""

    collection: Any
    columns: tuple[str, ...]
    lengths: tuple[int, ...] | None = None

    @classmethod
    def of(cls, data: Any) -> "Partitions":
        if isinstance(data, da.Array):
            table = data[:, None] if data.ndim == 1 else data
            if table.ndim != 2:
                raise BicpickError(f"The data must be rows by columns, but have {data.ndim} dimensions; reshape them.")
            return cls(table.rechunk({1: -1}), tuple(f"x{j + 1}" for j in range(table.shape[1])))
        if not hasattr(data, "_meta"):
            raise BicpickError(f"Expected a Dask DataFrame or array, not a {type(data).__name__}; convert it first.")
        return cls(data, tuple(as_frame(data._meta).columns))

    def only(self, names: Iterable[str]) -> "Partitions":
        """Just these columns, which lets Dask read no others from Parquet."""
        wanted = set(names)
        kept = tuple(name for name in self.columns if name in wanted)
        if self.collection.ndim == 1 or kept == self.columns:
            return self
        if isinstance(self.collection, da.Array):
            return replace(
                self, collection=self.collection[:, [self.columns.index(name) for name in kept]], columns=kept
            )
        labels = [label for label in self.collection.columns if str(label) in wanted]
        return replace(self, collection=self.collection[labels], columns=kept)

    def reduce(self, summarise: Callable[[pd.DataFrame, int], S], merge: Callable[[S, S], S], description: str) -> S:
        """One pass: `summarise(frame, number)` of each partition, merged in order on the workers."""
        job = opaque(_Job(summarise, self.columns))
        merge_all = opaque(_Merge(merge))
        level = [job(piece, number) for number, piece in enumerate(self._pieces)]
        while len(level) > 1:
            level = [merge_all(*level[first : first + _FAN_IN]) for first in range(0, len(level), _FAN_IN)]
        with progress.stage(description):
            return computed(level[0])

    def per_row(
        self, function: Callable[[pd.DataFrame], NDArray[Any]], dtype: DTypeLike, trailing_shape: tuple[int, ...] = ()
    ) -> da.Array:
        """A lazy array with one chunk per partition."""
        job = opaque(_Job(_WithoutNumber(function), self.columns))
        lengths: Sequence[float] = self.lengths or [np.nan] * len(self._pieces)
        chunks = [
            da.from_delayed(job(piece, number), (length, *trailing_shape), dtype)
            for number, (piece, length) in enumerate(zip(self._pieces, lengths, strict=True))
        ]
        # Dask's own concatenate drops empty chunks, which would break the match with the partitions.
        name = f"bicpick-{dask.base.tokenize(*(chunk.name for chunk in chunks))}"
        zeros = (0,) * len(trailing_shape)
        layer: Any = {(name, number, *zeros): (chunk.name, 0, *zeros) for number, chunk in enumerate(chunks)}
        graph = dask.highlevelgraph.HighLevelGraph.from_collections(name, layer, chunks)
        return da.Array(graph, name, (tuple(lengths), *((size,) for size in trailing_shape)), dtype)

    def first_rows(self, most: int = 10_000) -> pd.DataFrame:
        """The start of the first partition that has any rows."""
        job = opaque(_Job(_WithoutNumber(lambda frame: frame.head(most).copy()), self.columns))
        for number, piece in enumerate(self._pieces):
            if len(rows := computed(job(piece, number))):
                break
        return rows

    @cached_property
    def _pieces(self) -> list[Any]:
        if isinstance(self.collection, da.Array):
            return list(self.collection.to_delayed().ravel())
        # Optimising may fuse small partitions, and then their numbers would depend on the columns read.
        pieces = self.collection.to_delayed()
        is_same = len(pieces) == self.collection.npartitions
        return list(pieces if is_same else self.collection.to_delayed(optimize_graph=False))


@dataclass(frozen=True)
class _Job:
    function: Callable[[pd.DataFrame, int], Any]
    columns: tuple[str, ...]

    def __call__(self, piece: Any, number: int) -> Any:
        frame = as_frame(piece)
        if not isinstance(piece, pd.DataFrame):
            frame = frame.set_axis(list(self.columns), axis=1)
        try:
            if set(frame.columns) != set(self.columns):
                raise BicpickError(f"Its columns are {list(frame.columns)}, not {list(self.columns)}; make them agree.")
            with serial_blas():
                return self.function(frame, number)
        except BicpickError as error:
            raise BicpickError(f"In partition {number} (counting from 0): {error}") from None


@dataclass(frozen=True)
class _WithoutNumber:
    function: Callable[[pd.DataFrame], Any]

    def __call__(self, frame: pd.DataFrame, number: int) -> Any:
        return self.function(frame)


@dataclass(frozen=True)
class _Merge:
    merge: Callable[[Any, Any], Any]

    def __call__(self, *summaries: Any) -> Any:
        return reduce(self.merge, summaries)


def opaque(function: Callable[..., Any]) -> Any:
    """As a Dask task. Dask would take a dataclass apart to look for collections in it."""
    return dask.delayed(function, traverse=False, pure=False)


def computed(task: Any) -> Any:
    try:
        return task.compute()
    except BicpickError as error:
        # Dask's process scheduler appends a traceback to the message.
        raise BicpickError(str(error).partition("\n\nTraceback")[0]) from None
    except Exception as error:
        if isinstance(error, OSError) or type(error).__module__.partition(".")[0] in ("pyarrow", "distributed"):
            raise BicpickError(f"Dask could not read all the data: {error}") from error
        raise
