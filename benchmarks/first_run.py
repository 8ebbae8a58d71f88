"""The first run of each command, with an empty kernel cache, beside the time that its peers take to import."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import SEEDS, Options, Table, timed

PENGUINS = Path(__file__).parent.parent / "examples/penguins.csv"
COMMANDS = {
    "clusters": ["clusters"],
    "kmeans": ["kmeans"],
    "mixture": ["mixture"],
    "regression, linear": ["regression", "body_mass_g ~ ."],
    "regression, logistic": ["regression", "sex ~ .", "--family", "binomial"],
    "distribution": ["distribution", "--column", "body_mass_g"],
}
_IMPORTS = ["-c", "import pandas, sklearn.cluster, matplotlib.pyplot"]


def run(options: Options) -> list[Table]:
    rows = []
    for name, (command, *rest) in COMMANDS.items():
        runs = [_first_and_second(["-m", "bicpick", command, PENGUINS, *rest, "--seed", seed]) for seed in SEEDS]
        imports, first, second = map(median, zip(*runs, strict=True))
        rows.append([name, f"{imports:.2f}", f"{first:.1f}", f"{first / imports:.1f}", f"{second:.1f}"])
    headings = ["command", "imports, s", "first run, s", "times the imports", "later runs, s"]
    return [Table("The first run on penguins, with a figure and the stability check", headings, rows)]


def _first_and_second(arguments: list[object]) -> list[float]:
    """The seconds of the imports, and of two runs."""
    with tempfile.TemporaryDirectory() as folder:
        launch = partial(subprocess.run, check=True, capture_output=True, env={**os.environ, "NUMBA_CACHE_DIR": folder})
        command = [*map(str, arguments), "--plot", str(Path(folder, "figure.png"))]
        return [timed(partial(launch, [sys.executable, *each]))[0] for each in (_IMPORTS, command, command)]
