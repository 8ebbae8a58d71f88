"""`InputFolder`: many files as one lazy Dask DataFrame, and the way back to a folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from dask.dataframe.utils import clear_known_categories

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note
from bicpick.core.writing import atomic_folder
from bicpick.data.dask.rows import computed, opaque
from bicpick.data.files import source
from bicpick.data.files.options import ReadOptions
from bicpick.data.files.parquet_parts import ParquetPart, survey_parquet
from bicpick.data.files.parts import CODES, Kind, as_column, naming
from bicpick.data.files.table import left_out_hints
from bicpick.data.files.text_parts import TextPart, survey_text

# One partition. It is sent to a worker, which calls its `read` and `write_with`. `place` names it in messages.
Part = ParquetPart | TextPart
NewColumns = Callable[..., Mapping[str, Any]]


@dataclass(frozen=True)
class InputFolder:
    """`frame` has one partition for each of `parts`."""

    frame: Any
    notes: tuple[Note, ...]
    parts: Sequence[Part] = field(repr=False)

    def located(self, message: str) -> str:
        """A search's refusal, with the file in place of the number of any partition that it names."""
        for number, part in enumerate(self.parts):
            place = f"In partition {number} (counting from 0): "
            if place in message:
                return message.replace(place, f"In {part.place}: ")
        return " ".join([message, *left_out_hints(message, self.notes)])

    def write_each(self, path: Path, new_columns: NewColumns, *arrays: Any) -> None:
        """A file for each partition: its rows, then `new_columns` of its chunk of each of the lazy `arrays`."""
        write, digits = opaque(_write), len(str(len(self.parts) - 1))
        by_part = zip(self.parts, *(array.to_delayed().ravel() for array in arrays), strict=True)
        with atomic_folder(path) as scratch:
            tasks = [
                write(opaque(part), scratch / f"part-{number:0{digits}}", new_columns, *chunks)
                for number, (part, *chunks) in enumerate(by_part)
            ]
            computed(dask.delayed(tasks))


def read_folder(files: Sequence[str], options: ReadOptions, scratch: Path | None = None) -> InputFolder:
    """Checks that the files agree, and leaves their rows where they are. `scratch` is a folder that workers share."""
    example_of = {_is_parquet(name): name for name in reversed(files)}
    if len(example_of) > 1:
        raise BicpickError(
            f"'{example_of[True]}' is Parquet but '{example_of[False]}' is not. "
            "Choose one kind with a pattern in quotes, such as 'folder/*.parquet'."
        )
    if True in example_of and options.sheet is not None:
        raise BicpickError("Parquet files have no sheets. Leave out --sheet.")
    parts, kinds, notes = survey_parquet(files, options) if True in example_of else survey_text(files, options, scratch)
    meta = pd.DataFrame({name: as_column([], kind) for name, kind in kinds.items()})
    meta = clear_known_categories(meta, [name for name, kind in kinds.items() if kind == CODES])
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(partial(_read, kinds), parts, meta=meta, label="read", enforce_metadata=False)
    return InputFolder(frame, tuple(notes), parts)


def _read(kinds: Mapping[str, Kind], part: Part, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Dask passes `columns` when a pass needs only some."""
    return part.read(kinds if columns is None else {name: kinds[name] for name in columns})


def _write(part: Part, stem: Path, new_columns: NewColumns, *chunks: Any) -> None:
    part.write_with(stem, new_columns(*chunks))


def _is_parquet(name: str) -> bool:
    """By name too, so that a damaged one is not taken for text."""
    if Path(name).suffix.lower() in (".parquet", ".parq", ".pq"):
        return True
    with naming(name, OSError), Path(name).open("rb") as file:
        return source.is_parquet(file.read(5))
