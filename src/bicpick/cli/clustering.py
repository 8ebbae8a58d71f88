"""The options and the labels file that the clustering commands share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from bicpick.cli.command import DaskRun, Output
from bicpick.runtime.progress import stage

Columns = Annotated[
    str | None, typer.Option(metavar="A,B", help="The columns to cluster; every measurement by default.")
]
Labels = Annotated[
    Output | None,
    typer.Option(metavar="OUT.csv", help="Write the input rows with their cluster; a folder for many files."),
]


def write_labels(run: DaskRun, path: Path, new_columns: Callable[..., Mapping[str, Any]], *arrays: Any) -> None:
    """Write the input rows followed by `new_columns(*arrays)`; for many files, a partition at a time."""
    from bicpick.data.files import InputTable

    with stage("Writing the labels"):
        if isinstance(run.table, InputTable):
            run.table.write_with(path, new_columns(*arrays))
        else:
            run.table.write_each(path, new_columns, *arrays)
