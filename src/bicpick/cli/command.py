"""What every command shares: the file, the common options, and the outputs.

A command that writes a file of its own types that option as `Output`:

    labels: Annotated[Output | None, typer.Option(metavar="OUT.csv", help="...")] = None

It receives a `Path` that was checked before the file was read: writable, not the input by any link or
spelling, and not another output. `run.table.write_with(labels, {"cluster": ...})` then writes it.

A command whose first parameter is a `DaskRun` also takes a folder or a pattern, and --scheduler.
"""

import inspect
import json
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, Option

from bicpick.cli.cluster import scheduling
from bicpick.cli.folders import find_files, is_folder
from bicpick.core.checks import whole_number
from bicpick.core.comparison import Comparison, note_text
from bicpick.core.errors import BicpickError, BicpickWarning
from bicpick.core.stability import resample_count
from bicpick.core.writing import check_outputs, write_text
from bicpick.runtime.progress import show_progress, stage

if TYPE_CHECKING:
    from bicpick.data.files import InputTable, ReadOptions
    from bicpick.data.files.folder import InputFolder

Output = Annotated[Path, "output"]
Save = Annotated[Output | None, Option(metavar="MODEL.json", help="Save the model, for bicpick predict.")]
CriterionName = Annotated[str, Option(help="bic, aic, aicc or hqic.")]

FORMATS = "CSV, TSV or a whitespace table (also gzipped), Excel, Parquet, SPSS or Stata; - for standard input"
_MANY = "or a folder or quoted pattern of Parquet or CSV files"
_File = Annotated[str, Argument(metavar="FILE", help=f"{FORMATS}.", show_default=False)]
_Files = Annotated[str, Argument(metavar="FILE", help=f"{FORMATS}; {_MANY}.", show_default=False)]
_Seed = Annotated[int, Option(metavar="N", help="Seed for everything random.")]
_Jobs = Annotated[int | None, Option(metavar="N", help="Threads; all cores by default. Never changes the answer.")]
_Resamples = Annotated[
    int | None, Option(metavar="N", help="For the stability check; as many as it needs by default. 0 skips it.")
]
_Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask cluster to run on, such as tcp://HOST:8786.")]


@dataclass(frozen=True)
class FileRun:
    """What a command that reads one file receives first."""

    table: "InputTable"
    seed: int
    jobs: int | None


@dataclass(frozen=True)
class DaskRun:
    """The same for a command that also takes many files. `client` is the cluster for a search of a single file."""

    table: "InputTable | InputFolder"
    seed: int
    jobs: int | None
    client: Any = None


def split_list(text: str | None) -> list[str] | None:
    """The items of an option such as --columns a,b."""
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def as_command(search: Callable[..., Comparison]) -> Callable[..., None]:
    """Turn `search(run, *its own arguments and options)` into a command with the common ones too."""
    (first, *own), saving, reading = _parameters(search), _parameters(_saver)[2:], _parameters(_read_options)
    takes_many = first.annotation is DaskRun
    file, *opening = _parameters(_open_files)[3:] if takes_many else _parameters(open_file)[2:]
    showing = [each for each in _parameters(_run)[3:] if (search.__name__, each.name) != ("compare", "resamples")]
    parameters = [file, *own, *saving, *showing, *opening, *reading]
    outputs = [parameter.name for parameter in parameters if _is_output(parameter)]

    def command(**given: Any) -> None:
        def values(group: Iterable[inspect.Parameter]) -> dict[str, Any]:
            return {parameter.name: given[parameter.name] for parameter in group}

        paths = {f"--{name.replace('_', '-')}": given[name] for name in outputs if given[name] is not None}
        if not is_folder(given["file"]):
            check_outputs(paths, 0 if given["file"] == "-" else Path(given["file"]))
        whole_number(given["seed"], "--seed")
        with _compiling(search.__name__, given.get("family"), given["jobs"]):
            save = _saver(search.__name__, given["file"], **values(saving))
            opener = partial(_open_files, paths) if takes_many else open_file
            request = " ".join(value for value in values(own).values() if isinstance(value, str))
            read_options = replace(_read_options(**values(reading)), request=request)
            opened = opener(search.__name__, read_options, **values([file, *opening]))
            _run(lambda run: search(run, **values(own)), opened, save, **values(showing))

    signature = inspect.Signature([_for_typer(parameter) for parameter in parameters])
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    command.__name__, command.__doc__ = search.__name__, search.__doc__
    return command


def _compiling(task: str, family: str | None, jobs: int | None) -> AbstractContextManager[None]:
    """A first run with many kernels shares their compiling with a second process."""
    if task in ("clusters", "kmeans", "mixture"):
        from bicpick.clustering.em.rehearsals import REHEARSALS

        rehearsal: tuple[Callable[[], None], Any] = REHEARSALS[task]
    elif task == "regression" and family in ("binomial", "probit", "cloglog", "poisson", "negbin", "gamma"):
        from bicpick.regression.fitters.rehearsal import REHEARSAL

        rehearsal = REHEARSAL
    else:
        return nullcontext()
    from bicpick.runtime.ahead import compiling_ahead

    return compiling_ahead(*rehearsal, jobs)


@contextmanager
def open_file(
    task: str, read_options: "ReadOptions", file: _File, *, seed: _Seed = 0, jobs: _Jobs = None
) -> Iterator[FileRun]:
    from bicpick.data.files import read_table

    if is_folder(file):
        raise BicpickError(
            f"bicpick {task} reads one file, not a folder or a pattern such as '{file}'. "
            "Name one file, or join them into one first."
        )
    with stage("Reading"):
        table = read_table(file, read_options, jobs)
    yield FileRun(table, seed, jobs)


@contextmanager
def _open_files(
    outputs: Mapping[str, Path],
    task: str,
    read_options: "ReadOptions",
    file: _Files,
    *,
    seed: _Seed = 0,
    jobs: _Jobs = None,
    scheduler: _Scheduler = None,
) -> Iterator[DaskRun]:
    if not is_folder(file):
        if scheduler is not None and task != "mixture":
            raise BicpickError(
                f"bicpick {task} uses --scheduler only for a folder or a pattern. Give one, or leave it out."
            )
        with (
            nullcontext() if scheduler is None else scheduling(scheduler, jobs) as client,
            open_file(task, read_options, file, jobs=jobs) as run,
        ):
            yield DaskRun(run.table, seed, jobs, client)
        return
    folder = find_files(file)
    folder.check_outputs(outputs, "--labels")
    with scheduling(scheduler, jobs), tempfile.TemporaryDirectory(prefix="bicpick-") as scratch:
        from bicpick.data.files.folder import read_folder

        with stage("Checking the files"):
            table = read_folder(folder.files, read_options, Path(scratch) if scheduler is None else None)
        yield DaskRun(replace(table, notes=(*folder.notes, *table.notes)), seed, jobs)


def _run(
    search: Callable[[FileRun | DaskRun], Comparison],
    opened: AbstractContextManager[FileRun | DaskRun],
    save: Callable[[Comparison], None],
    *,
    as_json: Annotated[bool, Option("--json", help="Print the whole result as JSON.")] = False,
    resamples: _Resamples = None,
) -> None:
    resample_count(resamples or 0, "--resamples")
    with show_progress(), warnings.catch_warnings(), opened as run:
        warnings.simplefilter("ignore", BicpickWarning)  # The notes are printed below.
        try:
            result = search(run).with_notes(before=run.table.notes).checked(resamples, jobs=run.jobs)
        except BicpickError as error:
            raise BicpickError(run.table.located(str(error))) from error
        with stage("Saving"):
            save(result)
    width = max(min(shutil.get_terminal_size((100, 0)).columns, 100), 40)
    shown = (
        json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result.to_text(notes=False, width=width)
    )
    try:
        print(shown, flush=True)
    finally:  # A reader that closed the pipe early must still see the warnings.
        for note in result.notes:
            print(note_text(note, width), file=sys.stderr)


def _saver(
    task: str,
    file: str,
    *,
    plot: Annotated[Output | None, Option(metavar="OUT.png", help="Save a figure: .png, .svg or .pdf.")] = None,
    plot_kind: Annotated[str, Option(metavar="KIND", help="Which figure --plot saves.")] = "overview",
    report: Annotated[Output | None, Option(metavar="OUT.html", help="Save a self-contained report.")] = None,
    table: Annotated[Output | None, Option(metavar="OUT.csv", help="Save the table: .csv, .md or .tex.")] = None,
) -> Callable[[Comparison], None]:
    """Refuses an unknown format now, and returns the function that saves a result later."""
    if plot is not None:
        from bicpick.output import plots

        plots.check_request(task, plot, plot_kind)
    if table is not None:
        from bicpick.output.report.tables import export_for

        export = export_for(table)

    def save(result: Comparison) -> None:
        if plot is not None:
            result.plot(plot, kind=plot_kind)
        if report is not None:
            from bicpick.output.report.page import render

            write_text(report, render(result, None if file == "-" else Path(file).name))
        if table is not None:
            export(result, table)

    return save


def _read_options(
    *,
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet, by name or from 1.")] = None,
    separator: Annotated[
        str | None, Option(metavar="CHAR", help="What separates cells: a character, tab, whitespace or none.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar="MARK", help="The decimal mark: point or comma.")] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="The file's encoding, such as cp1250.")] = None,
    skip: Annotated[int, Option(metavar="N", help="Lines to pass over at the top.", show_default=False)] = 0,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row names the columns.", show_default=False)
    ] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="WORD", help="A code for missing values, such as -999. May be repeated.")
    ] = None,
    text: Annotated[
        str | None, Option(metavar="a,b", help="Columns to read as labels, though they hold numbers.")
    ] = None,
    numbers: Annotated[
        str | None, Option(metavar="a,b", help="Columns to read as numbers, despite leading zeros.")
    ] = None,
) -> "ReadOptions":
    from bicpick.data.files import ReadOptions

    gaps, labels, values = (tuple(items or ()) for items in (missing, split_list(text), split_list(numbers)))
    return ReadOptions(sheet, encoding, separator, decimal, whole_number(skip, "--skip"), header, gaps, labels, values)


def with_read_options(function: Callable[..., None]) -> Callable[..., None]:
    """Turn `function(read_options, *its own arguments and options)` into a command with the file flags."""
    own, reading = _parameters(function)[1:], _parameters(_read_options)

    def command(**given: Any) -> None:
        function(_read_options(**{parameter.name: given.pop(parameter.name) for parameter in reading}), **given)

    command.__signature__ = inspect.Signature([*own, *reading])  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *reading)}
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    return command


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _is_output(parameter: inspect.Parameter) -> bool:
    return get_args(parameter.annotation)[:1] == (Output | None,)


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    if _is_output(parameter):
        parameter = parameter.replace(annotation=Annotated[Path | None, get_args(parameter.annotation)[1]])
    return parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
