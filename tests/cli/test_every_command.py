"""Each search, from a messy file to a report."""

import csv
import html
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bicpick

HOSTILE = r"<b>$\x$ قد"
ARGUMENTS = {
    "clusters": ["--components", "1-2", "--columns", f"{HOSTILE},c2"],
    "kmeans": ["--clusters", "1-4", "--columns", f"{HOSTILE},c2"],
    "mixture": ["--clusters", "1-3", "--families", "EII", "--columns", f"{HOSTILE},c2"],
    "regression": [f"c2 ~ `{HOSTILE}` + g"],
    "distribution": ["--column", HOSTILE, "--families", "normal,logistic"],
}
SEARCHES = {
    "clusters": lambda frame: bicpick.select_clusters(frame),
    "kmeans": lambda frame: bicpick.select_kmeans(frame),
    "mixture": lambda frame: bicpick.select_mixture(frame),
    "regression": lambda frame: bicpick.select_regression("c2 ~ .", frame),
    "distribution": lambda frame: bicpick.select_distribution(frame[["c1"]]),
}


@pytest.fixture
def frame(simulated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = simulated[["c1", "c2", "g", "z"]].rename(columns={"c1": HOSTILE})
    frame.loc[4, HOSTILE] = np.nan
    return frame


def save_messily(frame):
    spelled = frame.map(lambda cell: str(cell).replace(".", ","), na_action="ignore")
    Path("messy.csv").write_bytes(
        ("Field notes\r\n\r\n" + spelled.to_csv(sep=";", lineterminator="\r\n")).encode("utf-16")
    )


@pytest.mark.parametrize("command", ARGUMENTS)
def test_a_messy_file_gives_the_clean_answer_and_a_report(run_cli, frame, command):
    frame.to_csv("clean.csv", index=False)
    save_messily(frame.assign(z=["oops", *frame.z[1:]]))  # No search here uses z.
    clean = run_cli(command, "clean.csv", *ARGUMENTS[command], "--json").json
    messy = run_cli(command, "messy.csv", *ARGUMENTS[command], "--json", "--report", "a.html", "--table", "a.csv")
    assert messy.json["models"] == clean["models"]
    is_named = "row 5 (line 8 of the file)" in " ".join(messy.err.split())
    assert is_named == (command != "clusters")  # That one keeps a row with a gap.
    page = Path("a.html").read_text("utf-8")
    assert "<b>" not in page and HOSTILE in html.unescape(page) and "data:image/" in page
    assert pd.read_csv("a.csv").name.tolist() == [model["name"] for model in clean["models"]]


@pytest.mark.parametrize("command", ARGUMENTS)
def test_a_stray_word_in_a_file_stops_the_run(run_cli, frame, command):
    frame[HOSTILE] = [*frame[HOSTILE][:9], "oops", *frame[HOSTILE][10:]]
    save_messily(frame)
    outcome = run_cli(command, "messy.csv", *ARGUMENTS[command])
    assert outcome.code == 2
    assert "'oops' in row 10 (line 13 of the file)" in outcome.err


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("kind", [object, str])
def test_a_stray_word_in_a_data_frame_stops_the_search(simulated, search, kind):
    dirty = simulated[["c1", "c2", "g"]].astype({"c1": kind})
    dirty.loc[9, "c1"] = "oops"
    with pytest.raises(bicpick.BicpickError, match="'c1' holds numbers but has 'oops' in row 10"):
        SEARCHES[search](dirty)


def test_labels_keep_every_row_in_its_place(run_cli, frame):
    save_messily(frame)
    assert run_cli("kmeans", "messy.csv", *ARGUMENTS["kmeans"], "--labels", "out.csv").code == 0
    with Path("out.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=";"))
    assert [row[""] for row in rows] == [str(number) for number in range(60)]
    assert [place for place, row in enumerate(rows) if not row["cluster"]] == [4]
