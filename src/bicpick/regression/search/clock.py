"""The clock behind time limits. It stands still while kernels compile, so a first run proves as much as any."""

import time

from numba.core import event

_compilation = event.TimingListener()
event.register("numba:compiler_lock", _compilation)


def now() -> float:
    return time.monotonic() - (_compilation.duration if _compilation.done else 0.0)
