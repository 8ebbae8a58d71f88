import errno
import importlib.util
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
