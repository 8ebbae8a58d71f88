"""What only a real process shows: signals, pipes and terminals."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bicpick.cli import app

BICPICK = [sys.executable, "-m", "bicpick"]
COMMANDS = [command.callback.__name__ for command in app.registered_commands]
COMMANDS.remove("predict")  # It chooses no model.


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_the_common_options(run_cli, command):
    words = run_cli(command, "--help").out.split()
    assert {"--json", "--plot", "--report", "--seed", "--jobs", "--sheet"} <= set(words)
    assert ("--criterion" in words) == (command != "clusters")


@pytest.mark.parametrize(
    "arguments",
    [
        "compare",
        "compare absent.csv",
        "compare .",
        "compare models.csv --colour",
        "compare models.csv --seed x",
        "compare models.csv --seed -1",
        "compare models.csv --jobs 0",
        "compare models.csv --skip -1",
        "compare models.csv --criterion dic",
        "contrast models.csv",
    ],
)
def test_bad_usage_exits_2_with_one_message(run_cli, models, arguments):
    models()
    outcome = run_cli(*arguments.split())
    assert (outcome.code, outcome.out, outcome.err.count("Error:")) == (2, "", 1)


def test_an_ascii_terminal_and_standard_input(models):
    with Path(models("مدل\x1b[2J,-100,3,50\nb,-100.5,3,50\n")).open() as file:
        environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
        done = subprocess.run([*BICPICK, "compare", "-"], stdin=file, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert rb"\u0645\u062f\u0644\x1b[2J" in done.stdout
    assert b"\x1b" not in done.stdout + done.stderr


def test_a_redirected_input_is_not_overwritten(models):
    with Path(models()).open() as file:
        done = subprocess.run([*BICPICK, "compare", "-", "--table", "models.csv"], stdin=file, capture_output=True)
    assert done.returncode == 2
    assert b"overwrite the input" in done.stderr


def test_a_closed_pipe(models):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*BICPICK, "compare", models()], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.stderr == b""


@pytest.mark.parametrize(
    "work",
    [
        "wait()",
        "try: wait()\n    except KeyboardInterrupt: raise RuntimeError('Query interrupted')",
        "try: wait()\n    except KeyboardInterrupt: time.sleep(600)",
    ],
    ids=["plain", "turned into an error", "swallowed"],
)
@pytest.mark.long
def test_ctrl_c_leaves_no_traceback_and_no_file(models, work):
    script = f"""
import signal, time
from bicpick import cli
from bicpick.core import writing as outputs
from bicpick.data import files as reading

def wait():
    with outputs.atomic("out.csv") as scratch:
        scratch.write_text("half")
        print("working", flush=True)
        time.sleep(600)

def read_table(*arguments):
    {work}

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with Ctrl-C ignored.
reading.read_table = read_table
cli.main(["compare", {models()!r}])
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"working\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == (b"", b"")
        finally:
            process.kill()
    assert process.returncode == 130
    assert [path.name for path in Path().iterdir()] == ["models.csv"]
