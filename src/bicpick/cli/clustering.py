"""The options and the labels file that the clustering commands share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from bicpick.cli.command import DaskRun, Output
from bicpick.core.errors import BicpickError
from bicpick.runtime.progress import stage

Columns = Annotated[
    str | None, typer.Option(metavar="A,B", help="The columns to cluster; every measurement by default.")
]
Frequencies = Annotated[str | None, typer.Option(metavar="COLUMN", help="How often each row occurred.")]
Step = Annotated[
    str | None,
    typer.Option(metavar="0.1|A=0.1,B=5", help="The step that values were recorded in; inferred from ties by default."),
]
Labels = Annotated[
    Output | None,
    typer.Option(metavar="OUT.csv", help="Write the input rows with their cluster; a folder for many files."),
]


def steps_in(text: str | None) -> float | dict[str, float] | None:
    if text is None:
        return None
    try:
        pairs = [part.rpartition("=") for part in text.split(",")]
        return {name.strip(): float(step) for name, _, step in pairs} if "=" in text else float(text)
    except ValueError:
        raise BicpickError(f"Cannot read '{text}' as steps; write one number, or a=0.1,b=5 by column.") from None


def write_labels(run: DaskRun, path: Path, new_columns: Callable[..., Mapping[str, Any]], *arrays: Any) -> None:
    """Write the input rows followed by `new_columns(*arrays)`; for many files, a partition at a time."""
    from bicpick.data.files import InputTable

    with stage("Writing the labels"):
        if isinstance(run.table, InputTable):
            run.table.write_with(path, new_columns(*arrays))
        else:
            run.table.write_each(path, new_columns, *arrays)
