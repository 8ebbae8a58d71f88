import math

import pytest


def test_ranking(run_cli, models):
    found = run_cli("compare", models(), "--json").json["models"]
    assert [model["name"] for model in found] == ["large", "small"]
    assert found[0]["bic"] == pytest.approx(4 * math.log(50) + 184)
    assert found[0]["posterior"] == pytest.approx(1 / (1 + math.exp(math.log(50) / 2 - 8)))


def test_prior_and_other_headings(run_cli, models):
    file = models("a;-10,5;2;50;3;x\nb;-10,5;2;50;1;y\n", "Model;logLik;n params;nobs;Prior;remark")
    result = run_cli("compare", file, "--json").json
    assert [model["posterior"] for model in result["models"]] == pytest.approx([0.75, 0.25])
    assert "'remark'" in result["notes"][-1]["message"]


@pytest.mark.parametrize(
    "names", [["1", "2", "3"], ["007", "1.50", "1e3"], ["null", "NA", "none"], ["1", "2", "total"]]
)
def test_names_are_text(run_cli, models, names):
    file = models("".join(f"{name},{-100 - 9 * i},3,50\n" for i, name in enumerate(names)))
    assert [model["name"] for model in run_cli("compare", file, "--json").json["models"]] == names


@pytest.mark.parametrize(
    "row", ["bad,,3,50,1", "bad,NaN,3,50,1", "bad,-inf,3,50,1", "bad,inf,3,50,1", "bad,,,,", "bad"]
)
@pytest.mark.parametrize("template", ["{}\na,-100,3,50,1\n", "a,-100,3,50,1\n{}\n"])
def test_a_failed_candidate_keeps_its_row(run_cli, models, row, template):
    file = models(template.format(row), "name,log_likelihood,n_params,n_obs,prior")
    winner, failed = run_cli("compare", file, "--json").json["models"]
    assert (winner["posterior"], failed["name"], failed["posterior"], failed["bic"]) == (1, "bad", 0, None)
    assert failed["status"] != "ok"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,oops,3,50", "has 'oops' in row 2 (line 4 of the file)"),
        ("b,-90,,50", "row 2 (line 4 of the file) has no n_params"),
        (",-90,3,50", "row 2 (line 4 of the file) has no name"),
        ("b,-90,-3,50", "Model 'b' in row 2 (line 4 of the file): n_params"),
        ("b,-90,3,50.5", "n_obs must be a whole number"),
        ("b,-90,3,inf", "n_obs must be a whole number"),
        ("b,-90,3,49", "refit both on the same rows"),
        ("a,-90,3,50", "More than one model is called 'a'"),
    ],
)
def test_bad_cells_are_explained(run_cli, models, row, message):
    outcome = run_cli("compare", models(f"a,-100,3,50\n\n{row}\n"))
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err


def test_a_row_of_bare_separators_is_no_model(run_cli, models):
    assert len(run_cli("compare", models("a,-100,3,50\n,,,\nb,-99,3,50\n"), "--json").json["models"]) == 2


def test_a_missing_column_is_named(run_cli, models):
    outcome = run_cli("compare", models("a,-100,3\n", "name,log_likelihood,n_params"))
    assert outcome.code == 2
    assert "lacks 'n_obs'" in outcome.err
