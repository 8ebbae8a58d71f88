"""The command line. Commands import what they need when they run, so that --help is quick."""

import io
import sys
from typing import Annotated

import typer

from bicpick.cli import compare, distribution, kmeans, mixture, regression
from bicpick.cli.command import as_command
from bicpick.cli.interrupt import quiet_interrupt
from bicpick.core.display import printable
from bicpick.core.errors import BicpickError
from bicpick.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for _search in (kmeans.kmeans, mixture.mixture, regression.regression, distribution.distribution, compare.compare):
    app.command()(as_command(_search))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"bicpick {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Which model do my data support, and how sure is that?"""


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: 0 on success, 2 on bad input, 130 on Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack a name's letters.
    try:
        with quiet_interrupt():
            app(arguments, prog_name="bicpick")
    except BicpickError as error:
        _refuse(str(error))
    except MemoryError:
        _refuse("The data do not fit in memory. Use fewer rows or columns.")
    except OSError as error:
        _refuse(f"{error}.")


def _refuse(message: str) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(2)
