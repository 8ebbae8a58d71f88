"""Ctrl-C, whatever it lands in."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130
_PATIENCE_SECONDS = 0.8


@contextmanager
def quiet_interrupt() -> Iterator[None]:
    """Exit with 130 and no traceback.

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
