import ast
import subprocess
import sys
from pathlib import Path

import pytest

import bicpick

PACKAGE = Path(bicpick.__file__).parent
LAYERS = [
    {"version"},
    {"core"},
    {"runtime"},
    {"data", "numerics"},
    {"clustering", "regression", "distributions", "evidence", "partitioned"},
    {"adapters"},
    {"output", "estimators"},
    {"cli"},
    {"__init__", "__main__"},
]


def layer(module):
    return next(number for number, names in enumerate(LAYERS) if module in names)


def test_imports_point_only_to_earlier_layers():
    checked = 0
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bicpick."):
                other = node.module.split(".")[1]
                assert other == own or own == "partitioned" or layer(other) < layer(own), f"{path} imports {other}"
                checked += 1
    assert checked > 100


@pytest.mark.parametrize("statement", ["import bicpick", "from bicpick.cli import main; main(['kmeans', '--help'])"])
def test_starting_up_loads_nothing_heavy(statement):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {statement}"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "bicpick" in loaded
    assert not {"numba", "sklearn", "matplotlib", "dask", "pandas", "scipy"} & set(loaded)


def test_every_public_name_loads():
    assert all(getattr(bicpick, name) is not None for name in bicpick.__all__)
