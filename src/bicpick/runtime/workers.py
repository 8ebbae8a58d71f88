"""Threads, and passes over rows whose result does not depend on how many threads there are.

Rows are summarised in blocks of a fixed size and the summaries merged in block order.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, reduce
from typing import Self, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from bicpick.core.checks import n_threads

T = TypeVar("T")
S = TypeVar("S")

BLOCK_ROWS = 16_384

_blas_lock, _blas_limit = threading.Lock(), ExitStack()
_n_blas_users = 0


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
        self._blas = ExitStack()
        self._blas.enter_context(serial_blas())
        return self

    def __exit__(self, *error: object) -> None:
        self.stop[0] = 1
        with self._blas:
            self._pool.shutdown(cancel_futures=True)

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


@contextmanager
def serial_blas() -> Iterator[None]:
    """Holds BLAS to one thread until the last of several concurrent blocks has ended, on our threads or on Dask's."""
    global _n_blas_users
    with _blas_lock:
        if not _n_blas_users:
            _blas_limit.enter_context(_blas_libraries("scipy.linalg" in sys.modules).limit(limits=1))
        _n_blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _n_blas_users -= 1
            if not _n_blas_users:
                _blas_limit.close()
