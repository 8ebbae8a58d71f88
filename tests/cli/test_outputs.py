import os
from pathlib import Path
from typing import Annotated

import pytest
import typer

from bicpick import BicpickError, Comparison, Fit
from bicpick.cli.command import Output, as_command
from bicpick.core.writing import atomic


@pytest.fixture
def never_read(monkeypatch):
    monkeypatch.setattr("bicpick.data.files.read_table", lambda *_: pytest.fail("The work began."))


@pytest.mark.parametrize(
    ("option", "name", "start"),
    [
        ("--plot", "a.png", b"\x89PNG"),
        ("--plot", "a.SVG", b"<?xml"),
        ("--plot", "a.pdf", b"%PDF"),
        ("--report", "a.html", b"<!DOCTYPE html>"),
        ("--table", "a.csv", b"name,status"),
        ("--table", "a.md", b"**Ranking by BIC.** Log-lik"),
        ("--table", "a.tex", b"% Needs"),
    ],
)
def test_each_format_is_written(run_cli, models, option, name, start):
    assert run_cli("compare", models(), option, name).code == 0
    assert Path(name).read_bytes().startswith(start)
    assert {path.name for path in Path().iterdir()} == {name, "models.csv"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--table models.csv", "overwrite the input"),
        ("--table ./folder/../models.csv", "overwrite the input"),
        ("--table soft.csv", "overwrite the input"),
        ("--report hard.html", "overwrite the input"),
        ("--report a.png --plot folder/../a.png", "overwrite the output of --plot"),
        ("--report nowhere/a.html", "folder does not exist"),
        ("--report folder", "is a folder"),
        ("--report " + "a" * 300, "Cannot write"),
        ("--plot a.gif", "Unknown figure format"),
        ("--plot a.png --plot-kind pie", "Unknown kind of plot"),
        ("--table a.doc", "Unknown table format"),
        ("--table a.xlsx", "does not write .xlsx"),
    ],
)
def test_a_bad_output_is_refused_before_the_work(run_cli, models, never_read, arguments, message):
    before = Path(models()).read_text()
    Path("folder").mkdir()
    Path("soft.csv").symlink_to("models.csv")
    os.link("models.csv", "hard.html")
    outcome = run_cli("compare", "models.csv", *arguments.split())
    assert outcome.code == 2
    assert message in outcome.err
    assert Path("models.csv").read_text() == before
    assert len(list(Path().iterdir())) == 4


def test_a_commands_own_output_joins_the_checks(models):
    def search(run, labels: Annotated[Output | None, typer.Option()] = None):
        run.table.write_with(labels, {"cluster": [1, 2]})
        return Comparison([Fit(-1.0, 1, 50, name="only")])

    app = typer.Typer()
    app.command()(as_command(search))
    with pytest.raises(BicpickError, match="--labels would overwrite the input"):
        app([models(), "--labels", "models.csv"], standalone_mode=False)
    app([models(), "--labels", "out.csv"], standalone_mode=False)
    assert Path("out.csv").read_text().splitlines()[1] == "small,-100,3,50,1"


def test_an_interrupted_write_changes_nothing(tmp_path):
    target = tmp_path / "a.csv"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_private_file_stays_private(tmp_path):
    target = tmp_path / "a.csv"
    target.touch(0o600)
    with atomic(target) as scratch:
        scratch.write_text("new")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)
