import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from bicpick import select_kmeans
from tests.conftest import ROOT
from tests.kmeans import naive

PENGUINS = ROOT / "examples/penguins.csv"


def test_json_has_the_promised_keys_and_the_librarys_numbers(run_cli, penguins):
    answer = run_cli("kmeans", PENGUINS, "--json").json
    assert (answer["format"], answer["task"], answer["criterion"], answer["n_obs"]) == (1, "kmeans", "bic", 342)
    assert set(answer["models"][0]) == {
        *("name", "status", "log_likelihood", "n_params", "bic", "aic", "score", "delta", "posterior"),
        *("n_clusters", "family", "inertia", "refined", "converged"),
    }
    assert answer["best"]["bic"] == pytest.approx(select_kmeans(penguins).best.bic)
    assert np.shape(answer["best"]["parameters"]["covariances"]) == (3, 4, 4)
    assert answer["posterior_n_clusters"]["3"] > 0.99


def test_labels_keep_skipped_rows_in_place(run_cli, penguins, tmp_path):
    outcome = run_cli("kmeans", PENGUINS, "--labels", tmp_path / "labels.csv")
    written = pd.read_csv(tmp_path / "labels.csv")
    pd.testing.assert_frame_equal(written.drop(columns="cluster"), penguins)
    assert written["cluster"].fillna(-1).tolist() == select_kmeans(penguins).best.model.labels.tolist()
    assert outcome.out.startswith("3 clusters")
    assert "rows 4 and 272" in " ".join(outcome.err.split())


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", [], "no rows"),
        ("a,b\n1,2\n", [], "1 row"),
        ("a,b\nx,y\nz,w\nq,r\n", [], "No numeric column"),
        ("a,b\n1,2\ninf,3\n4,7\n", [], "'a' has 1 infinite value"),
        ("a,b\n1,2\n2,3\n4,9\n", ["--columns", "a,c"], "Unknown column 'c'"),
        ("a,b\n1,2\n2,3\n4,9\n", ["--clusters", "5-2"], "backwards"),
        ("a,b\n1,2\n2,3\n4,9\n", ["--clusters", "0-2"], "at least 1"),
        ("a,b\n1,2\n2,3\n4,9\n", ["--clusters", "10-20"], "cannot make 10"),
        ("a,b\n1,2\n2,3\n4,9\n", ["--clusters", "many"], "Cannot read 'many'"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(run_cli, tmp_path, text, options, message):
    (tmp_path / "in.csv").write_text(text)
    outcome = run_cli("kmeans", tmp_path / "in.csv", *options)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err


@pytest.mark.parametrize(("n_columns", "n_clusters"), [(1, 3), (2, 25), (3, 1), (3, 2)])
def test_the_plot_marks_the_minimum_beside_the_data(tmp_path, n_columns, n_clusters):
    rows, _ = naive.clusters(n_clusters=n_clusters, size=40, n_columns=n_columns)
    result = select_kmeans(pd.DataFrame(rows).add_prefix(r"$\broken{$"))
    curve, *others = result.plot(tmp_path / "figure.png").axes
    assert curve.lines[-1].get_xydata().tolist() == [[n_clusters, result.best.bic]]
    assert all(axes.get_xlabel() and axes.get_ylabel() for axes in (curve, *others))
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_sees_the_first_compilation(tmp_path):
    screen, terminal = os.openpty()
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path), "TERM": "xterm"}
    command = [sys.executable, "-m", "bicpick", "kmeans", PENGUINS]
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL, env=environment) as process:
        os.close(terminal)
        seen = b""
        while b"Compiling" not in seen:
            seen += os.read(screen, 4096)
        process.kill()
    os.close(screen)
    assert b"Compiling (first run only)" in seen
