"""The command, the JSON and the figures."""

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from bicpick import BicpickError, select_regression
from bicpick.output import plots
from bicpick.output.plots.regression import FIGURES, SIGNS


@pytest.fixture
def file(simulated, tmp_path):
    simulated.rename(columns={"z": "price ($)"}).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_json(run_cli, file):
    result = run_cli("regression", file, "y ~ x + `price ($)` + f0 + f3 + f2", "--json").json
    assert (result["task"], result["n_models"], result["proven_best"], result["exhaustive"]) == (
        "regression",
        32,
        True,
        True,
    )
    assert result["best"]["terms"] == result["median_model"] == ["x"]
    assert result["best"]["bic"] == pytest.approx(235.2655)
    assert list(result["best"]["parameters"]["coefficients"]) == ["Intercept", "x"]
    with_price = [model["posterior"] for model in result["models"] if "price ($)" in model["terms"]]
    assert result["inclusion"]["price ($)"] == pytest.approx(sum(with_price))


def test_options(run_cli, file):
    arguments = ("--family", "binomial", "--trials", "m", "--force", "poly(f0, 2)", "--prior", "x=0.9", "--json")
    result = run_cli("regression", file, "s ~ x + f1 + poly(f0,2)", *arguments).json
    assert result["prior_inclusion"] == pytest.approx({"x": 0.9, "f1": 0.5, "poly(f0, 2)": 1})
    alone = run_cli("regression", file, "y ~ x + f1", "--no-average", "--criterion", "ebic", "--json").json
    assert (len(alone["models"]), alone["inclusion"], alone["models"][0]["posterior"]) == (1, None, None)


def test_text_and_refusal(run_cli, file):
    assert "Best model by BIC: y ~ x." in run_cli("regression", file, "y ~ x + f0").out
    for arguments in (("y ~ nothing",), ("y ~ x", "--prior", "x=much")):
        refusal = run_cli("regression", file, *arguments)
        assert (refusal.code, refusal.out, refusal.err.count("\n")) == (2, "", 1)


def test_the_winner_alone_has_no_averages(simulated):
    result = select_regression("y ~ x + z", simulated, average=False)
    assert "branch and bound" in result.method()
    with pytest.raises(BicpickError, match="average=True"):
        result.predict(simulated, average=True)


def test_the_map_gives_no_sign_to_a_factor_whose_levels_all_exceed_its_reference():
    random, codes = np.random.default_rng(0), np.arange(90) % 3
    table = {"group": np.array([*"abc"])[codes], "y": 3 * codes + random.normal(size=90)}
    legend = plots.draw(select_regression("y ~ group", table), "models").axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["several coefficients"]


def test_the_map_has_signs_and_widths(simulated):
    result = select_regression("y ~ x + minus", simulated.assign(minus=simulated["z"], x=-simulated["x"]))
    first = plots.draw(result, "models").axes[0].patches[0]
    assert first.get_width() == pytest.approx(result.rows[0].posterior)
    assert to_hex(first.get_facecolor()) == SIGNS["negative"]


@pytest.mark.parametrize(
    ("formula", "average"), [("y ~ `$x^$` + C(cat)", True), ("y ~ `$x^$`", False), ("y ~ 1", True)]
)
def test_every_figure_draws(simulated, formula, average, tmp_path):
    result = select_regression(formula, simulated.rename(columns={"x": "$x^$"}), average=average)
    for kind in FIGURES:
        result.plot(tmp_path / "figure.svg", kind=kind)
        assert "</svg>" in (tmp_path / "figure.svg").read_text()


def test_a_forced_term_is_not_shown_as_evidence(simulated):
    figure = Figure()
    FIGURES["inclusion"](figure, select_regression("y ~ x + z", simulated, force="z"))
    assert [text.get_text() for text in figure.axes[0].texts] == ["always", ">0.999"]


@pytest.mark.parametrize(
    ("criterion", "words"), [("bic", "runner-up, which adds z"), ("aic", "is the model that adds z")]
)
def test_the_runner_up_is_told_in_a_sentence(simulated, criterion, words):
    assert words in select_regression("y ~ x + z", simulated, criterion=criterion).certainty()
