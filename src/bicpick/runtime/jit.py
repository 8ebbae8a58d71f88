"""The one decorator for compiled kernels, and the time that compiling them takes."""

import inspect
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, overload

import numba
from numba.core import event
from numba.core.caching import FunctionCache

from bicpick.runtime import progress
from bicpick.runtime.linking import Kernel

F = TypeVar("F", bound=Callable[..., Any])


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(
    *,
    reorder_sums: bool = ...,
    inline: bool = ...,
    paste: bool = ...,
    borrows: bool = ...,
    apart: bool = ...,
    calls: Sequence[ModuleType] = ...,
) -> Callable[[F], F]: ...
def kernel(
    function: Any = None,
    /,
    *,
    reorder_sums: bool = False,
    inline: bool = False,
    paste: bool = False,
    borrows: bool = False,
    apart: bool = False,
    calls: Any = (),
) -> Any:
    """Compile lazily, release the GIL, and cache on disk wherever there is a writable place.

    `reorder_sums` lets sums vectorise and fuse with products; NaN and infinity keep their meaning.
    `paste` copies the body into each caller uncompiled.
    A large kernel with several callers is compiled `apart`, once, and is not optimised again within them.
    A kernel that `borrows` neither makes an array nor is returned one, so it runs without counting references.
    The cache does not see edits in other files, so a kernel's compiled callees stay in its file,
    or else `calls` lists every module that holds one, however indirectly it is called.
    """

    def compile_lazily(plain: Any) -> Any:
        if calls:  # Cache files are named after the function, so an edit to a callee starts a new one.
            plain.__qualname__ += f"_{zlib.crc32(''.join(map(inspect.getsource, calls)).encode()):08x}"
        options: dict[str, Any] = {
            "nogil": True,
            "no_cfunc_wrapper": True,  # No kernel is called from C, and the wrapper takes time to compile.
            "_nrt": not borrows,
            "error_model": "numpy",
            "fastmath": {"reassoc", "contract", "nsz"} if reorder_sums else False,
            "forceinline": inline,
            "inline": "always" if paste else "never",
        }
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            return plain
        compiled: Any = Kernel(plain, {}, {"nopython": True, **options}, apart)
        with suppress(RuntimeError):  # Numba found no writable cache folder.
            compiled._cache = _OptionalCache(plain)  # As cache=True does with its own class.
        return compiled

    return compile_lazily if function is None else compile_lazily(function)


def is_uncached(compiled: Any) -> bool:
    """Whether a kernel would have to be compiled, and could then be cached."""
    return isinstance(cache := getattr(compiled, "_cache", None), _OptionalCache) and cache.is_empty()


class _OptionalCache(FunctionCache):
    """A cache only saves time, so one that is damaged, or cannot be written, is a reason to compile and no more."""

    def is_empty(self) -> bool:
        try:
            return not self._cache_file._load_index()
        except Exception:
            return True

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:
            # The index is written first, and must not point to an older kernel's file.
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()


class _CompilationProgress(event.Listener):
    def on_start(self, event: Any) -> None:
        progress.compiling(+1)

    def on_end(self, event: Any) -> None:
        progress.compiling(-1)


event.register("numba:compile", _CompilationProgress())


class _CompilationClock(event.Listener):
    """The time for which any thread has held, or waited for, the compiler's lock."""

    def __init__(self) -> None:
        self.lock, self.depth, self.since, self.total = threading.Lock(), 0, 0.0, 0.0

    def on_start(self, event: Any) -> None:
        with self.lock:
            self.since, self.depth = self.since if self.depth else time.monotonic(), self.depth + 1

    def on_end(self, event: Any) -> None:
        with self.lock:
            self.depth = max(self.depth - 1, 0)
            self.total += 0.0 if self.depth or not self.since else time.monotonic() - self.since


_compilation = _CompilationClock()
event.register("numba:compiler_lock", _compilation)


def now() -> float:
    """The clock behind time limits. It stands still while kernels compile, so a first run proves as much as any."""
    with _compilation.lock:
        return (_compilation.since if _compilation.depth else time.monotonic()) - _compilation.total
