"""A deadline that stops fits in mid-course, since one that separates can take a hundred times its estimate."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bicpick.runtime.jit import now
from bicpick.runtime.workers import Workers

_SECONDS_PER_LOOK = 0.05


class StoppedError(Exception):
    """The workers were told to stop, so what they returned is unfinished."""


def require_finished(workers: Workers) -> None:
    if workers.stop[0]:
        raise StoppedError


@contextmanager
def until(deadline: float, workers: Workers) -> Iterator[None]:
    """Leave the block at the deadline. Work in it must end with `require_finished`. Blocks cannot be nested."""
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(_SECONDS_PER_LOOK):
            if now() > deadline:
                workers.stop[0] = 1
                return

    watcher = threading.Thread(target=watch, name="bicpick-deadline", daemon=True)
    watcher.start()
    try:
        with suppress(StoppedError):
            yield
    finally:
        is_over.set()
        watcher.join()
    workers.stop[0] = 0
