import json
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from hypothesis import settings

from bicpick.cli import main

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
SEARCHES = ("clusters", "kmeans", "mixture", "regression", "distribution")


@pytest.fixture
def simulated():
    """60 simulated rows with a response for each kind of model, and three clusters in c1 and c2."""
    return pd.read_csv(ROOT / "tests/data/simulated.csv")


@pytest.fixture
def penguins():
    return pd.read_csv(ROOT / "examples/penguins.csv")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture
def run_cli(capsys):
    """Run a command in this process. A search skips its stability check unless `checked` or given --resamples."""

    def run(*arguments, checked=False):
        if arguments and arguments[0] in SEARCHES and not checked and "--resamples" not in arguments:
            arguments = (arguments[0], "--resamples", 0, *arguments[1:])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Outcome(ending.value.code or 0, *capsys.readouterr())

    return run
