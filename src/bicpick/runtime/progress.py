"""Progress of long runs. Searches announce stages; nothing is drawn outside `show_progress`."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 0.7  # Shorter runs draw nothing, so that they do not flicker.

_bars: Any = None
_compile_depth = 0


@contextmanager
def stage(description: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Announce a stage. Yields `advance(amount=1)`, which any thread may call."""
    bars = _bars
    if bars is None:
        yield lambda amount=1: None
        return
    task = bars.add_task(description, total=total)
    try:
        yield lambda amount=1: bars.advance(task, amount)
    finally:
        bars.remove_task(task)


def say(message: str) -> None:
    """On standard error: above the bars if there are any, and otherwise through the logger "bicpick"."""
    if (bars := _bars) is None:
        logging.getLogger("bicpick").warning(message)
    else:
        bars.console.print(message, markup=False, highlight=False)


def compiling(change: int) -> None:
    """Count nested compilations, and show one line while there are any."""
    global _compile_depth
    _compile_depth += change
    if _bars is not None:
        _bars.update(_bars.task_ids[0], visible=_compile_depth > 0)


@contextmanager
def show_progress() -> Iterator[None]:
    """Draw the progress of searches in this block on standard error, if that is a terminal.

    Returns
    -------
    A context manager. Nothing is drawn for a run that ends within a moment.

    Examples
    --------
    >>> import bicpick
    >>> with bicpick.show_progress():
    ...     result = bicpick.select_distribution(range(200))
    """
    global _bars
    if _bars is not None or not sys.stderr.isatty():
        yield
        return
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bars.add_task("Compiling (first run only)", total=None, visible=False)
    delay = threading.Timer(_QUIET_SECONDS, bars.start)
    delay.daemon = True
    _bars = bars
    delay.start()
    try:
        yield
    finally:
        _bars = None
        delay.cancel()
        delay.join()
        bars.stop()
