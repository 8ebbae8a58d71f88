"""The options and the labels file that the clustering commands share."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from bicpick.cli.command import DaskRun, Output, split_list
from bicpick.core.errors import BicpickError
from bicpick.runtime.progress import stage

T = TypeVar("T")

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
Blrt = Annotated[bool, typer.Option("--blrt", help="Add the bootstrap likelihood-ratio test of each count.")]
Intervals = Annotated[bool, typer.Option("--intervals", help="Add 95% bootstrap intervals for the parameters.")]
NReplicates = Annotated[int, typer.Option(metavar="N", min=39, help="The tables that --blrt and --intervals draw.")]
Thorough = Annotated[bool, typer.Option("--thorough", help="Give each table of --blrt a wider search.")]


def steps_in(text: str | None) -> float | dict[str, float] | None:
    return by_column(text, float, "steps; write one number, or a=0.1,b=5")


def by_column(text: str | None, read: Callable[[str], T], expected: str) -> T | dict[str, T] | None:
    """An option that has one value for all columns, or the form a=1,b=2."""
    if text is None:
        return None
    pairs = [part.rpartition("=") for part in split_list(text) or ()]
    with suppress(ValueError):
        if "=" not in text:
            return read(text)
        if all(name for name, _, _ in pairs):
            return {name.strip(): read(value) for name, _, value in pairs}
    raise BicpickError(f"Cannot read '{text}' as {expected} by column.")


def cluster_column(labels: Any) -> Any:
    """Skipped rows keep their place, with an empty cell."""
    import numpy as np

    from bicpick.clustering.data import SKIPPED
    from bicpick.clustering.mixture.model import NOISE

    spellings = {NOISE: "noise", SKIPPED: None}
    return np.array([spellings.get(label, str(label)) for label in labels.tolist()], dtype=object)


def membership_columns(memberships: Any, *, has_noise: bool = False) -> dict[str, Any]:
    """The chance that each row's label is wrong, and then the probability of each cluster."""
    names = [*range(memberships.shape[1] - has_noise), *["noise"] * has_noise]
    shares = {f"probability_{name}": column for name, column in zip(names, memberships.T, strict=True)}
    return {"uncertainty": 1 - memberships.max(axis=1), **shares}


def write_labels(run: DaskRun, path: Path, new_columns: Callable[..., Mapping[str, Any]], *arrays: Any) -> None:
    """Write the input rows followed by `new_columns(*arrays)`; for many files, a partition at a time."""
    from bicpick.data.files import InputTable

    with stage("Writing the labels"):
        if isinstance(run.table, InputTable):
            run.table.write_with(path, new_columns(*arrays))
        else:
            run.table.write_each(path, new_columns, *arrays)
