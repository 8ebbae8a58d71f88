"""The part of check-wheel that runs inside the read-only install, beside the sample files.

With no cache each process compiles its kernels anew, so the commands share this one.
"""

import contextlib
import csv
import importlib
import io
import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import bicpick
from bicpick.cli import main

MEASUREMENTS = "bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g"
MODELS = "name,log_likelihood,n_params,n_obs\nline,-100,3,50\ncurve,-99.5,4,50\n"
# Each command's arguments after the file, and the name of its winner.
COMMANDS = {
    "clusters": (["--columns", MEASUREMENTS, "--components", "1-3"], "EEE,3"),
    "kmeans": (["--columns", MEASUREMENTS], "EEE,3"),
    "mixture": (["--columns", MEASUREMENTS, "--clusters", "1-4", "--families", "EII,EEE"], "EEE,4"),
    "regression": (["body_mass_g ~ species + flipper_length_mm + island"], "species + flipper_length_mm"),
    "distribution": (["--column", "body_mass_g", "--families", "normal,lognormal,weibull"], "lognormal"),
}
FIGURE_STARTS = {"png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF"}


def check_bare_and_read_only() -> None:
    package = Path(bicpick.__file__).parent
    assert package.is_relative_to(sys.prefix), f"bicpick came from {package}"
    assert (package / "py.typed").exists()
    assert not [name for name in ("sklearn", "dask", "openpyxl") if find_spec(name)]
    for folder in (package, Path.home()):
        with contextlib.suppress(PermissionError), tempfile.TemporaryFile(dir=folder):
            raise AssertionError(f"{folder} is writable")


def check_program() -> None:
    program = Path(sys.executable).with_name("bicpick")
    assert bicpick.__version__ in subprocess.check_output([program, "--version"], text=True)
    assert "Best model by BIC: line." in subprocess.check_output([program, "compare", "-"], input=MODELS, text=True)


def check_missing_extra() -> None:
    try:
        importlib.import_module("bicpick.estimators")
    except ImportError as error:
        assert 'pip install ".[sklearn]"' in str(error), error
    else:
        raise AssertionError("bicpick.estimators loaded without scikit-learn")


def best_of(*arguments: str) -> dict:
    """The winner that a command prints as JSON."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            main([*arguments, "--json"])
        except SystemExit as ending:
            assert not ending.code, f"bicpick {' '.join(arguments)} ended with {ending.code}"
    return json.loads(printed.getvalue())["best"]


def check_command(command: str, file: str, arguments: list[str], winner: str, figure_format: str) -> dict:
    figure, report = Path(f"{command}.{figure_format}"), Path(f"{command}.html")
    best = best_of(command, file, *arguments, "--plot", str(figure), "--report", str(report))
    assert best["name"] == winner, best["name"]
    assert figure.read_bytes().startswith(FIGURE_STARTS[figure_format])
    assert f"{best['bic']:.2f}" in report.read_text(encoding="utf-8")
    print(f"{command}: {winner}", flush=True)
    return best


def check_predict(command: str) -> None:
    try:
        main(["predict", f"{command}.json", "penguins.parquet", "--out", "scored.csv"])
    except SystemExit as ending:
        assert not ending.code, f"bicpick predict ended with {ending.code} on the model of {command}"
    heading, *rows = csv.reader(Path("scored.csv").read_text(encoding="utf-8").splitlines())
    assert heading[-1] in ("cluster", "prediction") and sum(bool(row[-1]) for row in rows) == 342


def check_commands() -> None:
    Path("models.csv").write_text(MODELS, encoding="utf-8")
    check_command("compare", "models.csv", [], "line", "pdf")
    for command, (arguments, winner) in COMMANDS.items():
        saving = [*arguments, "--save", f"{command}.json"]
        best = check_command(command, "penguins.csv", saving, winner, "svg" if command == "mixture" else "png")
        check_predict(command)
        for file in ("penguins.parquet", "penguins.xlsx", "penguins.sav") if command == "regression" else ():
            assert best_of(command, file, *arguments, "--resamples", "0") == best, f"{command} differs on {file}"


if __name__ == "__main__":
    check_bare_and_read_only()
    check_program()
    check_missing_extra()
    check_commands()
