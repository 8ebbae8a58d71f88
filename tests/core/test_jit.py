import errno
import importlib.util
import os
import subprocess
import sys

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="Nothing is compiled.")


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """The same kernel as a new process would see it, with its cache in `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    path = tmp_path / "doubling.py"
    path.write_text("from bicpick.runtime.jit import kernel\n@kernel\ndef twice(x):\n    return 2 * x\n")

    def load():
        spec = importlib.util.spec_from_file_location("doubling", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        monkeypatch.setitem(sys.modules, "doubling", module)
        return module.twice

    return load


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_cache_is_compiled_again_and_mended(fresh_kernel, tmp_path, suffix, share):
    fresh_kernel()(1)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    for n_hits in (0, 1):
        twice = fresh_kernel()
        assert (twice(21), twice.stats.cache_hits.total()) == (42, n_hits)


def test_a_full_disk_leaves_no_entry_that_points_to_another_kernel(fresh_kernel, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fresh_kernel()(1)
    next(tmp_path.rglob("*.nbi")).unlink()
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", fail)
    assert [fresh_kernel()(0.25) for _ in range(2)] == [0.5, 0.5]


CALLERS = """
import numpy as np
from bicpick.runtime.jit import kernel
@kernel(apart=True)
def filled(n, x):
    return np.full(n, x)
@kernel(borrows=True)
def first(values):
    return values[0]
@kernel
def doubled(x):
    return 2 * first(filled(3, x))
def rehearse():
    filled(3, 1.0)
"""


def test_a_cached_caller_finds_a_kernel_that_was_compiled_apart_by_another_process(tmp_path):
    (tmp_path / "callers.py").write_text(CALLERS)
    opening = "import callers as c, time; from bicpick.runtime import ahead, jit\n"
    ahead = "with ahead.compiling_ahead(c.rehearse, c.filled, 2):\n while jit.is_uncached(c.filled): time.sleep(0.3)\n"
    closing = "print(c.doubled(4.0), c.doubled(5), *(len(each.stats.cache_hits) for each in (c.filled, c.doubled)))"
    settings = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    for script, expected in ((opening + ahead + closing, "8.0 10 1 0"), (opening + closing, "8.0 10 2 2")):
        done = subprocess.run([sys.executable, "-c", script], env=settings, capture_output=True, text=True, timeout=120)
        assert done.stdout.strip() == expected, done.stderr
