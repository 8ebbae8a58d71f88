"""Which file a partition comes from, so that a refusal can name it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from dask.task_spec import DataNode, Task


def files_of(pieces: Sequence[Any]) -> list[str]:
    """For each delayed partition its one file, as far as Dask's graph tells, or else its number."""
    graph = dict(pieces[0].dask)

    @cache
    def files_behind(key: Any) -> frozenset[str]:
        node = graph.get(key)
        files = set(_files_in(node)).union(*map(files_behind, getattr(node, "dependencies", ())))
        return frozenset(sorted(files)[:2])  # Two are as good as many, and a shuffle draws on all.

    return [
        min(files) if len(files := files_behind(piece.key)) == 1 else f"partition {number} (counting from 0)"
        for number, piece in enumerate(pieces)
    ]


def _files_in(argument: Any) -> Iterator[str]:
    if isinstance(argument, Task):
        yield from _files_in([*argument.args, *argument.kwargs.values()])
    elif isinstance(argument, DataNode):
        yield from _files_in(argument.value)
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from _files_in(item)
    elif isinstance(argument, Mapping):
        # Dask's Parquet reader holds its file as a "piece", and a fused task holds a graph.
        yield from [f"'{argument['piece'][0]}'"] if "piece" in argument else _files_in(list(argument.values()))
    elif type(argument).__name__ == "OpenFile":
        yield f"'{argument.path}'"
