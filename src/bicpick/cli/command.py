"""What every command shares: the file, the common options, and the outputs.

A command that writes a file of its own types that option as `Output`:

    labels: Annotated[Output | None, typer.Option(metavar="OUT.csv", help="...")] = None

It receives a `Path` that was checked before the file was read: writable, not the input by any link or
spelling, and not another output. `run.table.write_with(labels, {"cluster": ...})` then writes it.
"""

import inspect
import json
import shutil
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from bicpick.comparison import Comparison, note_text
from bicpick.errors import BicpickWarning
from bicpick.outputs import check_outputs
from bicpick.progress import show_progress

if TYPE_CHECKING:
    from bicpick.reading import InputTable

File = Annotated[str, typer.Argument(metavar="FILE", help="The table to read.", show_default=False)]
Output = Annotated[Path, "output"]


@dataclass(frozen=True)
class Run:
    """What a command's own function receives first."""

    table: "InputTable"
    seed: int
    jobs: int | None


def split_list(text: str | None) -> list[str] | None:
    """The items of an option such as --columns a,b."""
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def _run(
    search: Callable[[Run], Comparison],
    file: File,
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")] = False,
    plot: Annotated[Output | None, typer.Option(metavar="OUT.png", help="Save a figure: .png, .svg or .pdf.")] = None,
    seed: Annotated[int, typer.Option(help="Seed for everything random.")] = 0,
    jobs: Annotated[int | None, typer.Option(help="Threads; all cores by default. Never changes the answer.")] = None,
) -> None:
    from bicpick.reading import read_table

    with show_progress(), warnings.catch_warnings():
        warnings.simplefilter("ignore", BicpickWarning)  # The notes are printed below.
        table = read_table(file)
        result = search(Run(table, seed, jobs)).with_notes(before=table.notes)
        if plot is not None:
            result.plot(plot)
    width = min(shutil.get_terminal_size((100, 0)).columns, 100)
    shown = (
        json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result.to_text(notes=False, width=width)
    )
    print(shown, flush=True)
    for note in result.notes:
        print(note_text(note, width), file=sys.stderr)


def as_command(search: Callable[..., Comparison]) -> Callable[..., None]:
    """Turn `search(run, *its own arguments and options)` into a command with the common ones too."""
    own = list(inspect.signature(search).parameters.values())[1:]
    file, *common = list(inspect.signature(_run).parameters.values())[1:]
    outputs = [parameter.name for parameter in (*own, *common) if _is_output(parameter)]

    def command(**given: Any) -> None:
        paths = {f"--{name.replace('_', '-')}": given[name] for name in outputs if given[name] is not None}
        check_outputs(paths, 0 if given["file"] == "-" else Path(given["file"]))
        options = {parameter.name: given.pop(parameter.name) for parameter in own}
        _run(lambda run: search(run, **options), **given)

    parameters = [_for_typer(parameter) for parameter in (file, *own, *common)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__name__, command.__doc__ = search.__name__, search.__doc__
    return command


def _is_output(parameter: inspect.Parameter) -> bool:
    return get_args(parameter.annotation)[:1] == (Output | None,)


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    if _is_output(parameter):
        parameter = parameter.replace(annotation=Annotated[Path | None, get_args(parameter.annotation)[1]])
    return parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
