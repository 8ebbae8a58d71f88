"""Compiling on a second core. Numba compiles one kernel at a time in a process, so that takes another process."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bicpick.core.checks import n_threads
from bicpick.runtime.jit import is_uncached


@contextmanager
def compiling_ahead(rehearsal: Callable[[], None], last_kernel: Any, jobs: int | None) -> Iterator[None]:
    """Unless `last_kernel` is cached, call `rehearsal` in another process for as long as this block lasts.

    It should call the kernels that the block needs last. Nothing waits for it: each kernel is taken from the cache
    if it is there by the time it is needed, and is otherwise compiled as usual.
    """
    if n_threads(jobs) == 1 or not is_uncached(last_kernel):
        yield
        return
    name, nowhere = rehearsal.__name__, subprocess.DEVNULL
    script = f"import gc; gc.disable(); from {rehearsal.__module__} import {name}; {name}()"
    # -P keeps the working folder, which holds the user's files, off the path of imports.
    with subprocess.Popen([sys.executable, "-P", "-c", script], stdin=nowhere, stdout=nowhere, stderr=nowhere) as other:
        try:
            yield
        finally:
            other.kill()
