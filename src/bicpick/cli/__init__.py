"""The command line. Commands import what they need when they run, so that --help is quick."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from bicpick.cli import clusters, compare, distribution, kmeans, mixture, predict, regression
from bicpick.cli.command import as_command, with_read_options
from bicpick.core.display import printable
from bicpick.core.errors import BicpickError
from bicpick.version import __version__

INTERRUPTED = 130
_PATIENCE_SECONDS = 0.8

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for _search in (
    clusters.clusters,
    kmeans.kmeans,
    mixture.mixture,
    regression.regression,
    distribution.distribution,
    compare.compare,
):
    app.command()(as_command(_search))
app.command()(with_read_options(predict.predict))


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
        with _quiet_interrupt():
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


@contextmanager
def _quiet_interrupt() -> Iterator[None]:
    """On Ctrl-C, whatever it lands in, exit with 130 and no traceback.

    DuckDB and half-finished imports turn the interrupt into errors of their own, and Numba's compiler
    swallows it or runs on in a thread, so a `KeyboardInterrupt` alone is not enough.
    """
    is_ours = threading.current_thread() is threading.main_thread()
    if not is_ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    deadline = threading.Timer(_PATIENCE_SECONDS, _leave_now)
    deadline.daemon = True

    def on_interrupt(*_: object) -> None:
        if deadline.ident is None:  # A second Ctrl-C must not break into the tidying up.
            sys.unraisablehook = lambda _: None
            deadline.start()
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        if deadline.ident is not None:
            _leave_now()
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _leave_now() -> None:
    if os.isatty(2):
        os.write(2, b"\x1b[?25h\n")  # The progress bar hides the cursor.
    os._exit(INTERRUPTED)
