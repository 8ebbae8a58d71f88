"""A Dask DataFrame or array as a sequence of pandas frames, and passes over them."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeVar
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from numpy.typing import DTypeLike, NDArray

from bicpick.core.errors import BicpickError, BicpickWarning
from bicpick.data.dask.partition_files import files_of
from bicpick.data.frames import as_frame
from bicpick.data.rows import Rows
from bicpick.runtime import progress
from bicpick.runtime.workers import serial_blas

S = TypeVar("S")

LOST_CLUSTER = "Lost the Dask cluster"
_FAN_IN = 8


@dataclass(frozen=True, eq=False)
class DaskRows(Rows):
    """`lengths` are the rows of each partition, once a pass has counted them."""

    collection: Any
    columns: tuple[str, ...]
    lengths: tuple[int, ...] | None = None
    is_in_memory = False

    @classmethod
    def of(cls, data: Any) -> "DaskRows":
        if isinstance(data, da.Array):
            table = data[:, None] if data.ndim == 1 else data
            if table.ndim != 2:
                raise BicpickError(f"The data must be rows by columns, but have {data.ndim} dimensions; reshape them.")
            return cls(table.rechunk({1: -1}), tuple(f"x{j + 1}" for j in range(table.shape[1])))
        if not hasattr(data, "_meta"):
            raise BicpickError(f"Expected a Dask DataFrame or array, not a {type(data).__name__}; convert it first.")
        return cls(data, tuple(as_frame(data._meta).columns))

    def only(self, names: Iterable[str]) -> "DaskRows":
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
        level, merge_all = self._tasks(summarise), opaque(_Merge(merge))
        while len(level) > 1:
            level = [merge_all(*level[first : first + _FAN_IN]) for first in range(0, len(level), _FAN_IN)]
        with progress.stage(description):
            return self._computed(level[0])

    def map(
        self, function: Callable[[pd.DataFrame], NDArray[Any]], dtype: DTypeLike, trailing_shape: tuple[int, ...] = ()
    ) -> da.Array:
        """A lazy array with one chunk per partition."""
        if self._is_shuffled:
            message = (
                "This Dask table comes from a shuffle (set_index, merge or the like), so its rows can change order "
                "each time it is computed, and what is given per row may not line up. Call .persist() on it first."
            )
            warnings.warn(message, BicpickWarning, stacklevel=2)
        lengths: Sequence[float] = self.lengths or [np.nan] * len(self)
        name, graph = self._layer(_WithoutNumber(function), (0,) * len(trailing_shape))
        return da.Array(graph, name, (tuple(lengths), *((size,) for size in trailing_shape)), dtype)

    def declared_types(self) -> dict[str, Any]:
        return {} if isinstance(self.collection, da.Array) else dict(as_frame(self.collection._meta).dtypes)

    def with_lengths(self, lengths: Sequence[int]) -> "DaskRows":
        return replace(self, lengths=tuple(lengths))

    def first_rows(self, most: int | None = 10_000) -> pd.DataFrame:
        """The start of the first partition that has any rows."""
        for task in self._tasks(lambda frame, _: frame.iloc[:most].copy()):
            if len(rows := self._computed(task)):
                break
        return rows

    def __len__(self) -> int:
        return len(self._pieces)

    @cached_property
    def _pieces(self) -> list[Any]:
        if isinstance(self.collection, da.Array):
            return list(self.collection.to_delayed().ravel())
        # Optimising may fuse small partitions, and then their numbers would depend on the columns read.
        pieces = self.collection.to_delayed()
        is_same = len(pieces) == self.collection.npartitions
        return _without_aliases(pieces if is_same else self.collection.simplify().to_delayed(optimize_graph=False))

    @property
    def _is_shuffled(self) -> bool:
        steps = () if isinstance(self.collection, da.Array) else self.collection.expr.lower_completely().walk()
        return any(word in type(step).__name__ for step in steps for word in ("Shuffle", "P2P"))

    @cached_property
    def _files(self) -> list[str]:
        return files_of(self._pieces)

    def _layer(
        self, function: Callable[[pd.DataFrame, int], Any], key_end: tuple[int, ...] = ()
    ) -> tuple[str, HighLevelGraph]:
        """The name and the graph of one task for each partition."""
        job, name = _Job(function, self.columns), f"bicpick-{uuid4().hex}"
        tasks = [
            Task((name, number, *key_end), job, TaskRef(piece.key), number, self._files[number])
            for number, piece in enumerate(self._pieces)
        ]
        return name, HighLevelGraph.from_collections(name, {task.key: task for task in tasks}, self._pieces[:1])

    def _tasks(self, function: Callable[[pd.DataFrame, int], Any]) -> list[Any]:
        name, graph = self._layer(function)
        return [Delayed((name, number), graph, layer=name) for number in range(len(self))]

    def _computed(self, task: Any) -> Any:
        try:
            return computed(task)
        except BicpickError:
            raise
        except Exception as error:
            if (number := self._first_unreadable()) is None:
                raise
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0].rstrip('.')}"
            raise BicpickError(
                f"Dask cannot read {self._files[number]} ({reason}). Check that it is whole, and has the columns "
                "and types of the others."
            ) from error

    def _first_unreadable(self) -> int | None:
        """Dask's errors do not say which partition failed, so this reads halves until one is left."""

        def fails(numbers: range) -> bool:
            try:
                computed(dask.delayed([dask.delayed(len)(self._pieces[number]) for number in numbers]))
            except Exception:
                return True
            return False

        suspects = range(len(self))
        while len(suspects) > 1:
            half = suspects[: len(suspects) // 2]
            suspects = half if fails(half) else suspects[len(half) :]
        return suspects[0] if fails(suspects) else None


def _without_aliases(pieces: Sequence[Any]) -> list[Any]:
    """`.loc` passes whole partitions on under new names, which Dask loses when it fuses the tasks of an array."""
    graph = dict(pieces[0].dask)
    aliases = {
        key: Task(key, _same, TaskRef(node.target)) for key, node in graph.items() if type(node).__name__ == "Alias"
    }
    graph |= aliases
    return [Delayed(piece.key, graph) for piece in pieces] if aliases else list(pieces)


def _same(piece: S) -> S:
    return piece


@dataclass(frozen=True)
class _Job:
    function: Callable[[pd.DataFrame, int], Any]
    columns: tuple[str, ...]

    def __call__(self, piece: Any, number: int, place: str) -> Any:
        frame = as_frame(piece)
        if not isinstance(piece, pd.DataFrame):
            frame = frame.set_axis(list(self.columns), axis=1)
        try:
            if set(frame.columns) != set(self.columns):
                raise BicpickError(f"Its columns are {list(frame.columns)}, not {list(self.columns)}; make them agree.")
            with serial_blas():
                return self.function(frame, number)
        except BicpickError as error:
            raise BicpickError(f"In {place}: {error}") from None


@dataclass(frozen=True)
class _WithoutNumber:
    function: Callable[[pd.DataFrame], Any]

    def __call__(self, frame: pd.DataFrame, number: int) -> Any:
        return self.function(frame)


@dataclass(frozen=True)
class _Merge:
    __name__ = "merge"  # Or Dask would name each task by printing all of this.

    merge: Callable[[Any, Any], Any]

    def __call__(self, *summaries: Any) -> Any:
        return reduce(self.merge, summaries)


def map_on_cluster(scheduler: Any, function: Callable[[Any], S], items: Iterable[Any]) -> Sequence[S]:
    """One graph, in which `function` and whatever it holds travel once."""
    shared = opaque([function])
    return computed(dask.delayed([opaque(_called)(shared, opaque([item])) for item in items]), scheduler)


def _called(boxed_function: list[Callable[[Any], S]], boxed_item: list[Any]) -> S:
    """Arrays come off the wire writable or not, and each variation would compile a kernel again."""
    with serial_blas():
        return deepcopy(boxed_function[0])(deepcopy(boxed_item[0]))


def opaque(function: Any) -> Any:
    """As a Dask task. Dask would take a dataclass apart to look for collections in it."""
    return dask.delayed(function, traverse=False, pure=False)


def computed(task: Any, scheduler: Any = None) -> Any:
    try:
        return task.compute(scheduler=scheduler)
    except BicpickError as error:
        # Dask's process scheduler appends a traceback to the message.
        raise BicpickError(str(error).partition("\n\nTraceback")[0]) from None
    except Exception as error:
        if type(error).__name__ == "KilledWorker":
            raise BicpickError(
                "The same task killed several of Dask's workers, most likely for lack of memory. Give each worker "
                "about four times a partition's size, or use smaller partitions."
            ) from error
        if isinstance(error, CancelledError) or type(error).__module__.startswith("distributed"):
            raise BicpickError(f"{LOST_CLUSTER} in mid-run. Check that it is running, and start again.") from error
        raise
