"""`Rows`: the one way in which a task reaches a table's rows, whether they are in memory or on Dask."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import pandas as pd
from numpy.typing import DTypeLike, NDArray

from bicpick.data.frames import as_frame, is_partitioned, require_columns

S = TypeVar("S")


class Rows(ABC):
    """A table as a sequence of partitions, each a pandas frame with text column names.

    What is passed to `reduce` and `map` may run in another process, so it must pickle and hold no rows.
    """

    is_in_memory: ClassVar[bool]
    columns: tuple[str, ...]

    @abstractmethod
    def __len__(self) -> int:
        """The number of partitions."""

    @abstractmethod
    def only(self, names: Iterable[str]) -> Self:
        """Just these columns, so that no others need be read."""

    @abstractmethod
    def first_rows(self, most: int | None = 10_000) -> pd.DataFrame:
        """The start of the first partition that has any rows, or with None all of it."""

    @abstractmethod
    def reduce(self, summarise: Callable[[pd.DataFrame, int], S], merge: Callable[[S, S], S], description: str) -> S:
        """One pass: `summarise(frame, number)` of each partition, merged in order."""

    @abstractmethod
    def map(
        self, function: Callable[[pd.DataFrame], NDArray[Any]], dtype: DTypeLike, trailing_shape: tuple[int, ...] = ()
    ) -> Any:
        """`function` of each partition, joined into one array with an entry per row. On Dask it is lazy."""

    def declared_types(self) -> dict[str, Any]:
        """The types that the table claims for its columns without any being read. A partition may belie them."""
        return {}

    def require_columns(self, names: Iterable[str]) -> None:
        require_columns(pd.DataFrame(columns=list(self.columns)), names)

    def with_lengths(self, lengths: Sequence[int]) -> Self:
        """The same rows, once a pass has counted each partition's, so that a lazy array knows its shape."""
        return self


@dataclass(frozen=True, eq=False)
class MemoryRows(Rows):
    """A table in memory is one partition."""

    frame: pd.DataFrame
    columns: tuple[str, ...]
    is_in_memory = True

    def __len__(self) -> int:
        return 1

    def only(self, names: Iterable[str]) -> "MemoryRows":
        kept = self.frame.columns[self.frame.columns.isin(list(names))]
        return MemoryRows(self.frame[kept], tuple(kept))

    def first_rows(self, most: int | None = 10_000) -> pd.DataFrame:
        return self.frame.iloc[:most]

    def reduce(self, summarise: Callable[[pd.DataFrame, int], S], merge: Callable[[S, S], S], description: str) -> S:
        return summarise(self.frame, 0)

    def map(
        self, function: Callable[[pd.DataFrame], NDArray[Any]], dtype: DTypeLike, trailing_shape: tuple[int, ...] = ()
    ) -> NDArray[Any]:
        return function(self.frame)


def rows_of(data: Any) -> Rows:
    """The rows of anything that a user may pass as a table."""
    if is_partitioned(data):
        from bicpick.data.dask.rows import DaskRows

        return DaskRows.of(data)
    frame = as_frame(data)
    return MemoryRows(frame, tuple(frame.columns))


def map_on_cluster(scheduler: Any, function: Callable[[Any], S], items: Iterable[Any]) -> Sequence[S]:
    """`function` of each item, in order, as tasks on a Dask scheduler."""
    from bicpick.data.dask.rows import map_on_cluster

    return map_on_cluster(scheduler, function, items)
