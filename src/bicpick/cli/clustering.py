"""The options and the labels file that the clustering commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bicpick.cli.command import Output, Run

if TYPE_CHECKING:
    from bicpick.clustering.result import ClusterComparison

Columns = Annotated[
    str | None, typer.Option(metavar="A,B", help="The columns to cluster; every measurement by default.")
]
Labels = Annotated[Output | None, typer.Option(metavar="OUT.csv", help="Write the input rows with their cluster.")]


def write_labels(run: Run, result: "ClusterComparison", path: Path | None) -> None:
    """Skipped rows keep their place, with an empty cell."""
    import numpy as np

    if path is not None:
        run.table.write_with(path, {"cluster": np.ma.masked_less(result.best.model.labels, 0)})
