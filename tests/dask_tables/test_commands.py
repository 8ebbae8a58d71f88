"""The commands on folders and patterns, against the same rows in one file."""

import socket
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

from bicpick import BicpickError
from bicpick.cli import cluster as cluster_module
from bicpick.cli.folders import find_files
from bicpick.data.files import ReadOptions, parquet_parts, read_table
from bicpick.data.files.folder import read_folder


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    centres = np.repeat([0.0, 10.0, 20.0], 60)
    frame = pd.DataFrame({"a": centres + random.normal(size=180), "b": random.normal(size=180)})
    frame["site"] = np.repeat(["north", "=south", "west"], 60)
    frame.loc[70, "b"] = np.nan
    return frame


def save(rows, kind):
    """Three sorted files whose natural order is not alphabetical, an empty one, and Spark's leftovers."""
    for number, part in zip((1, 2, 3, 10), (rows[:60], rows[:0], rows[60:120], rows[120:]), strict=True):
        getattr(part, f"to_{kind}")(f"data/part-{number}.{kind}", index=False)
    getattr(rows, f"to_{kind}")(f"whole.{kind}", index=False)
    Path("data/_SUCCESS").touch()
    Path("data/.part-1.crc").write_text("x")


def write(*texts):
    for number, text in enumerate(texts):
        Path(f"data/{number}.csv").write_text(text)


def opened(name="data", **flags):
    return read_folder(find_files(name).files, ReadOptions(**flags))


def refusal(outcome):
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome.err
    assert not [path for path in Path().iterdir() if path.name.startswith((".", "out"))]
    return outcome.err


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("name", ["data", "data/*", "**/part-*"])
def test_the_files_hold_the_rows_of_the_whole_in_order(rows, kind, name):
    save(rows, kind)
    frame = opened(name).frame
    whole = read_table(f"whole.{kind}").frame
    assert frame.compute().to_csv(index=False) == whole.to_csv(index=False)
    assert list(frame[["b"]].compute().columns) == ["b"]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_clusters_of_a_folder_are_those_of_the_whole(run_cli, rows, kind):
    rows["far"] = rows["a"] > 5
    rows.loc[9] = np.nan, np.nan, None, rows.loc[9, "far"]
    save(rows, kind)
    options = ["--components", "3", "--columns", "a,b,site", "--json"]
    found = run_cli("clusters", "data", *options, "--labels", "out", "--plot", "out.svg").json
    assert found["models"] == run_cli("clusters", f"whole.{kind}", *options, "--labels", "out.csv").json["models"]
    written = pd.concat(map(getattr(pd, f"read_{kind}"), sorted(Path("out").iterdir())))
    np.testing.assert_allclose(written.iloc[:, 4:], pd.read_csv("out.csv").iloc[:, 4:], atol=1e-12)
    assert written.iloc[9, 4:].isna().all()


def test_a_large_parquet_file_is_split_by_row_group(rows, monkeypatch):
    monkeypatch.setattr(parquet_parts, "CELLS_PER_PART", 3 * 50)
    rows.to_parquet("data/big.parquet", row_group_size=25)
    assert list(opened().frame.map_partitions(len).compute()) == [50, 50, 50, 30]


def test_parquet_types_agree_across_files_and_follow_the_flags():
    pd.DataFrame({"n": [1, 2], "code": [1, 2], "yes": [True, False], "s": ["1.5", "-9"]}).to_parquet("data/0.parquet")
    pd.DataFrame({"s": [None], "n": [2.5], "code": [3], "yes": [None]}).to_parquet("data/1.parquet")
    frame = opened(text=("code",), numbers=("s",), missing=("-9",)).frame.compute()
    assert frame.to_csv(index=False).split() == ["n,code,yes,s", "1.0,1,true,1.5", "2.0,2,false,", "2.5,3,,"]
    assert frame["code"].dtype == "category"


def test_a_label_that_fills_a_file_is_not_taken_for_a_gap():
    write("x,dose,sign\n1,none,-\n2,none,-\n", "x,dose,sign\n3.5,high,+\n4,low,+\n")
    frame = opened().frame.compute()
    assert (list(frame["dose"]), list(frame["sign"])) == (["none", "none", "high", "low"], list("--++"))


def test_what_a_later_file_assumed_is_noted():
    write("x,y\n1,2\n3,4\n", "x,y\n$5,6\n$7,8\n", "x,y\n")
    notes = {note.code: note.message for note in opened().notes}
    assert "1.csv" in notes["unit_ignored"]
    assert "2.csv" in notes["files_empty"]


def test_the_decimal_flag_settles_files_that_disagree():
    write("x\ty\n1,5\t1\n2,25\t2\n", "x\ty\n1.234\t3\n2.345\t4\n")
    with pytest.raises(BicpickError, match="0.csv' has decimal commas, but .*1.csv.*--decimal"):
        opened()
    assert list(opened(decimal="comma").frame["x"].compute()) == [1.5, 2.25, 1234, 2345]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("x,z\n1,2\n3,4\n", "it lacks 'y' and adds 'z'"),
        ("x,y\n1,low\n3,high\n", "Column 'y' holds numbers"),
        ("x,y\n1,007\n3,012\n", "--numbers 'y'"),
        ("x,y\n1,2\n3,4\n5,oops\n7,8\n", "'oops' in row 3"),
        ('x,y\n1,2\n3,"4"x\n5,6\n', "quote"),
    ],
)
def test_a_csv_file_that_disagrees_is_named(run_cli, second, message):
    write("x,y\n1,2\n3,5\n", second)
    said = refusal(run_cli("kmeans", "data", "--labels", "out"))
    assert message in said
    assert "1.csv" in said


def test_a_cut_or_differing_parquet_file_is_named(run_cli, rows):
    save(rows, "parquet")
    last = Path("data/part-10.parquet")
    last.write_bytes(last.read_bytes()[:-20])
    assert "part-10.parquet" in refusal(run_cli("kmeans", "data", "--labels", "out"))
    rows.drop(columns="b").to_parquet(last)
    assert "part-10.parquet' differ" in refusal(run_cli("regression", "data", "a ~ ."))


def test_a_failure_in_one_partition_leaves_no_labels(rows):
    save(rows, "parquet")
    table = opened()
    last = Path("data/part-10.parquet")
    last.write_bytes(b"PAR1" + bytes(200) + last.read_bytes()[204:])
    with pytest.raises(BicpickError, match="Cannot read .*part-10.parquet"):
        table.write_each(Path("out"), lambda chunk: {"cluster": chunk}, da.zeros(180, chunks=60))
    assert sorted(path.name for path in Path().iterdir()) == ["data", "whole.parquet"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("kmeans data --labels data", "into the input"),
        ("kmeans data --labels link/new", "into the input"),
        ("kmeans data --table data/table.csv", "into the input"),
        ("kmeans data/*.csv --table data/table.csv", "into the input"),
        ("kmeans data/**/*.csv --labels data/new", "into the input"),
        ("kmeans data/*.csv --labels .", "new or empty folder"),
        ("kmeans data --labels whole.csv", "new or empty folder"),
        ("kmeans data --labels no/such", "Cannot write"),
        ("kmeans data/*.parquet", "Found no Parquet or CSV files"),
        ("kmeans whole.csv --scheduler unused", "only for a folder"),
        ("distribution data", "Name one file"),
        ("compare data/*.csv", "Name one file"),
    ],
)
def test_refusals_come_before_the_reading(run_cli, rows, monkeypatch, arguments, message):
    save(rows, "csv")
    Path("link").symlink_to("data")
    monkeypatch.setattr("bicpick.data.files.folder.read_folder", None)
    assert message in refusal(run_cli(*arguments.split()))


def test_a_silent_scheduler_is_named(run_cli, rows, monkeypatch):
    save(rows, "parquet")
    monkeypatch.setattr(cluster_module, "CONNECT_SECONDS", 0.3)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        assert address in refusal(run_cli("kmeans", "data", "--scheduler", address, "--labels", "out"))


def test_without_dask_the_extra_is_named(run_cli, rows, monkeypatch):
    save(rows, "csv")
    monkeypatch.setitem(sys.modules, "dask", None)
    assert 'pip install ".[dask]"' in refusal(run_cli("kmeans", "data"))


def test_a_single_file_loads_no_dask_even_if_named_like_a_pattern(rows):
    rows.to_csv("rows[1].csv", index=False)
    script = (
        "import sys; from bicpick.cli import app;"
        "app(['regression', 'rows[1].csv', 'a ~ b'], standalone_mode=False); assert 'dask' not in sys.modules"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


def test_the_workers_write_the_rows_with_inert_text(rows, cluster):
    save(rows, "csv")
    opened().write_each(Path("out"), lambda chunk: {"a": chunk}, da.arange(180, chunks=60))
    written = pd.concat(map(pd.read_csv, sorted(Path("out").iterdir())))
    assert list(written["a_2"]) == list(range(180))
    assert set(written["site"]) == {"north", "'=south", "west"}


def read_labels(kind):
    return pd.concat(map(getattr(pd, f"read_{kind}"), sorted(Path("out").iterdir())), ignore_index=True)


def assert_same_answer(many, one, tolerance):
    assert many["best"]["name"] == one["best"]["name"]
    assert many["best"]["bic"] == pytest.approx(one["best"]["bic"], rel=tolerance)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("command", ["kmeans", "mixture"])
def test_clusters_and_labels_match_those_of_one_file(run_cli, rows, command, kind):
    save(rows, kind)
    flags = ["--clusters", "2-4", "--families", "EII", "--json"]
    one = run_cli(command, f"whole.{kind}", *flags, "--labels", "one.csv").json
    assert_same_answer(run_cli(command, "data", *flags, "--labels", "out").json, one, 1e-5)
    written, expected = read_labels(kind), pd.read_csv("one.csv")
    assert list(written.columns) == list(expected.columns)
    assert list(written["a"]) == pytest.approx(list(rows["a"]))
    assert list(np.flatnonzero(written["cluster"].isna())) == [70]
    assert list(pd.factorize(written["cluster"])[0]) == list(pd.factorize(expected["cluster"])[0])


def test_a_named_scheduler_does_the_work(run_cli, rows, idle_cluster):
    save(rows, "parquet")
    flags = ["--clusters", "2-4", "--families", "EII", "--json"]
    one = run_cli("mixture", "whole.parquet", *flags).json
    for arguments in (["whole.parquet"], ["data", "--labels", "out"]):
        before = idle_cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        many = run_cli("mixture", *arguments, *flags, "--scheduler", idle_cluster.scheduler.address).json
        assert idle_cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before
        assert_same_answer(many, one, 1e-5)
    assert read_labels("parquet")["cluster"].nunique() == 3


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_regression_matches_that_of_one_file(run_cli, rows, kind):
    save(rows, kind)
    one = run_cli("regression", f"whole.{kind}", "a ~ .", "--json").json
    assert_same_answer(run_cli("regression", "data", "a ~ .", "--json").json, one, 1e-9)


def test_a_refusal_in_mid_search_names_the_file(run_cli, rows):
    rows.loc[125, "b"] = np.inf
    save(rows, "parquet")
    said = refusal(run_cli("kmeans", "data", "--labels", "out"))
    assert "part-10.parquet': Column 'b' has 1 infinite value, first in row 6" in said


def test_a_scheduler_without_workers_is_refused(run_cli, rows, monkeypatch):
    save(rows, "parquet")
    monkeypatch.setattr(cluster_module, "WORKER_SECONDS", 0.2)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as idle:
        assert "has no workers" in refusal(run_cli("kmeans", "data", "--scheduler", idle.scheduler_address))


def test_a_csv_file_that_stops_in_mid_line_is_doubted_by_name(run_cli, tmp_path):
    lines = ["a,b", *(f"{i % 7 + i / 100},{i % 3 + i / 50}" for i in range(60))]
    (folder := tmp_path / "cut").mkdir()
    (folder / "0.csv").write_text("\n".join(lines))
    (folder / "1.csv").write_text("\n".join([*lines[:30], "4.2"]))
    notes = run_cli("kmeans", folder, "--clusters", 2, "--json").json["notes"]
    [message] = [note["message"] for note in notes if note["code"] == "file_cut_short"]
    assert "1.csv" in message
    assert "line 31" in message


def test_text_is_parsed_once_for_all_passes(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (file := tmp_path / "once.csv").write_text("a,b\n1,x\n2.5,y\n")
    frame = read_folder([str(file)], ReadOptions(), scratch).frame
    file.unlink()
    assert frame.compute().to_dict("list") == {"a": [1, 2.5], "b": ["x", "y"]}
