"""`bicpick clusters`, and the other clusterings' way to it."""

import numpy as np
import pandas as pd
import pytest

import bicpick


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, is_far = np.random.default_rng(0), np.arange(90) >= 60
    table = pd.DataFrame({"x": random.normal(9 * is_far), "site": np.where(is_far, "far", "near")})
    table["paid"], table["visits"] = random.random(90) < 0.5, random.poisson(2, 90)
    table.loc[0, "x"] = np.nan
    table.to_csv("in.csv", index=False)
    return table


def test_it_is_the_first_command(run_cli):
    assert run_cli("--help").out.split("Commands:")[1].split()[0] == "clusters"


def test_a_file_gives_the_answer_of_the_library(run_cli, table):
    options = ["--components", "1-2", "--types", "visits = count,", "--no-join", "--labels", "out.csv"]
    found = run_cli("clusters", "in.csv", *options, "--table", "models.csv", "--json").json
    result = bicpick.select_clusters(pd.read_csv("in.csv"), "1-2", types={"visits": "count"}, join=False)
    assert found["models"] == result.to_dict()["models"]
    assert [row["type"] for row in found["treatment"]] == ["continuous", "categorical", "categorical", "count"]
    written, model = pd.read_csv("out.csv"), result.best.model
    assert list(written) == [*table, "cluster", "uncertainty", "probability_0", "probability_1"]
    np.testing.assert_allclose(written.iloc[:, 4:], np.c_[model.labels, model.uncertainty, model.memberships])
    assert pd.read_csv("models.csv")["sabic"][0] == pytest.approx(result.fit_indices()["sabic"][2])


def test_one_type_for_all_and_frequencies(run_cli, table):
    table[["site", "paid", "visits"]].value_counts().to_csv("tally.csv")
    options = ["--types", "categorical", "--components", "1", "--json"]
    tallied = run_cli("clusters", "tally.csv", "--frequencies", "count", *options).json
    assert tallied["models"] == run_cli("clusters", "in.csv", "--columns", "site,paid,visits", *options).json["models"]


@pytest.mark.parametrize(
    ("types", "message"),
    [("x=count,ordinal", "Cannot read"), ("rating", "'rating'"), ("y=count", "'y'"), ("site=count", "not numeric")],
)
def test_bad_types_are_refused(run_cli, table, types, message):
    outcome = run_cli("clusters", "in.csv", "--types", types)
    assert outcome.code == 2 and message in outcome.err


def test_a_mixtures_labels_have_probabilities_too(run_cli, table):
    options = ["--columns", "x", "--clusters", "2", "--families", "E", "--noise", "--labels", "out.csv"]
    assert run_cli("mixture", "in.csv", *options).code == 0
    written = pd.read_csv("out.csv").iloc[:, 4:]
    assert list(written) == ["cluster", "uncertainty", "probability_0", "probability_1", "probability_noise"]
    model = bicpick.select_mixture(table[["x"]], 2, "E", noise=True).best.model
    np.testing.assert_allclose(written.iloc[:, 1:], np.c_[model.uncertainty, model.memberships], atol=1e-9)


@pytest.mark.parametrize("select", [bicpick.select_kmeans, bicpick.select_mixture])
def test_the_other_searches_point_to_it_once(table, select):
    def pointers(frame):
        notes = select(frame, 1, "EEE").notes
        return [(note.message.partition(", use")[0], note.doubt) for note in notes if "select_clusters" in note.message]

    assert pointers(table[["x"]][1:].assign(constant=1)) == []
    assert pointers(table[["x", "site"]]) == [("To model categories and missing cells", False)]
    assert pointers(table[["x", "paid"]][1:].astype(float)) == [("To model ratings and yes/no items", True)]
    with pytest.raises(bicpick.BicpickError, match="select_clusters"):
        select(table[["site"]])
