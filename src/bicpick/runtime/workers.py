"""Threads, and passes over rows whose result does not depend on how many threads there are.

Rows are summarised in blocks of a fixed size and the summaries merged in block order.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any, Self, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from bicpick.core.checks import n_threads

T = TypeVar("T")
S = TypeVar("S")

BLOCK_ROWS = 16_384


def block_slices(n_rows: int, block_rows: int = BLOCK_ROWS) -> list[slice]:
    return [slice(start, min(start + block_rows, n_rows)) for start in range(0, n_rows, block_rows)]


def random_stream(seed: int, *key: int) -> np.random.Generator:
    """The stream for one candidate or restart, the same whichever thread asks and when."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


class Workers:
    """A pool of threads for kernels, with BLAS held to one thread meanwhile. Use it in a `with`.

    `stop[0]` turns 1 when the block is left, by Ctrl-C for one. A kernel that can run for more than
    a moment takes that array and polls it.
    """

    def __init__(self, jobs: int | None = None) -> None:
        self.n_threads = n_threads(jobs)
        self.stop = np.zeros(1, dtype=np.int64)
        self._inside = threading.local()
        self._pool = ThreadPoolExecutor(self.n_threads, "bicpick", lambda: setattr(self._inside, "worker", True))

    def __enter__(self) -> Self:
        _SERIAL_BLAS.acquire()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop[0] = 1
        try:
            self._pool.shutdown(cancel_futures=True)
        finally:
            _SERIAL_BLAS.release()

    def map(self, function: Callable[[T], S], items: Iterable[T]) -> Iterator[S]:
        """Results in order, with a bounded number in flight. From a worker, it runs in place."""
        if getattr(self._inside, "worker", False):
            yield from map(function, items)
            return
        pending: deque[Future[S]] = deque()
        for item in items:
            pending.append(self._pool.submit(function, item))
            if len(pending) > 8 * self.n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def summarise(
        self, summary_of: Callable[[slice], S], merge: Callable[[S, S], S], n_rows: int, block_rows: int = BLOCK_ROWS
    ) -> S:
        """One pass: `summary_of` each block of rows, merged from first to last."""
        slices = block_slices(n_rows, block_rows)
        return summary_of(slices[0]) if len(slices) == 1 else reduce(merge, self.map(summary_of, slices))


@cache
def _blas_libraries(scipy_loaded: bool) -> ThreadpoolController:
    """Finding them takes milliseconds, so look once, and again when SciPy has brought its own."""
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread until the last of several concurrent searches has ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits: list[Any] = []
        self._users = 0

    def acquire(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._limits.append(_blas_libraries("scipy.linalg" in sys.modules).limit(limits=1))

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limits.pop().restore_original_limits()


_SERIAL_BLAS = _SerialBlas()


@contextmanager
def serial_blas() -> Iterator[None]:
    """For code that runs on another library's threads, such as Dask's."""
    _SERIAL_BLAS.acquire()
    try:
        yield
    finally:
        _SERIAL_BLAS.release()
