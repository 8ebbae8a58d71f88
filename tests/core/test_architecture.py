import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import bicpick

PACKAGE = Path(bicpick.__file__).parent
LAYERS = [
    {"version"},
    {"core"},
    {"runtime"},
    {"data", "numerics"},
    {"clustering", "regression", "distributions", "evidence"},
    {"adapters"},
    {"output", "estimators"},
    {"cli"},
    {"__init__", "__main__"},
]
# A result draws and writes itself on request; what does that loads only then. It also resamples on request.
UPWARD_IN_A_FUNCTION = {
    ("core/comparison.py", "bicpick.output.plots"),
    ("core/comparison.py", "bicpick.output.report"),
    ("core/comparison.py", "bicpick.output.saved"),
    ("core/comparison.py", "bicpick.runtime.workers"),
    ("core/stability.py", "bicpick.runtime.progress"),
}
DASK = ("dask.", "distributed.", "bicpick.data.dask.")
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py")
}


def layer(module):
    return next(number for number, names in enumerate(LAYERS) if module in names)


def imports(node, is_in_function=False):
    """The full name of everything imported under `node`, and whether that is inside a function."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, is_in_function) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "A relative import would escape these checks."
        yield from ((f"{node.module}.{alias.name}", is_in_function) for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child, is_in_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))


def test_imports_point_only_to_earlier_layers():
    checked, deferred = 0, set()
    for path, tree in TREES.items():
        own = path.split("/")[0].removesuffix(".py")
        for name, is_in_function in imports(tree):
            if name.startswith("bicpick."):
                other = name.split(".")[1]
                if other != own and layer(other) >= layer(own):
                    assert is_in_function, f"{path} imports {name}"
                    deferred.add((path, ".".join(name.split(".")[:3])))
                checked += 1
    assert deferred == UPWARD_IN_A_FUNCTION
    assert checked > 100


def test_only_data_and_the_command_line_import_dask():
    users = {path for path, tree in TREES.items() if any(f"{name}.".startswith(DASK) for name, _ in imports(tree))}
    assert {"data/rows.py", "cli/cluster.py"} <= users  # These do it inside functions.
    assert not {path for path in users if not path.startswith(("data/", "cli/"))}


def test_no_two_classes_share_a_name():
    names = Counter(node.name for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert len(names) > 50
    assert not [name for name, times in names.items() if times > 1]


@pytest.mark.parametrize("statement", ["import bicpick", "from bicpick.cli import main; main(['kmeans', '--help'])"])
def test_starting_up_loads_nothing_heavy(statement):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {statement}"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "bicpick" in loaded
    assert not {"numba", "sklearn", "matplotlib", "dask", "pandas", "scipy"} & set(loaded)


def test_every_public_name_loads():
    assert all(getattr(bicpick, name) is not None for name in bicpick.__all__)
