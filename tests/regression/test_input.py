"""Formulas, kinds of table, predictions and refusals."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from benchmarks.workloads import linear
from bicpick import BicpickError, BicpickWarning, select_regression
from tests.regression.naive import codes, message

NAMES = ["F.Undergrad", "price ($)", "1/0", "exit()", "a`b", "C", "log", "class", "x + z", "x:z"]
NAMES += ["وزن", "_column0_", "2020", "1", ".", "", "Intercept"]


@pytest.mark.parametrize("name", NAMES)
def test_a_column_name_is_only_a_name(simulated, name):
    data = simulated[["y", "x", "z", "f0"]]
    expected = select_regression("y ~ . + x:z", data)
    result = select_regression("y ~ . + x:z", data.rename(columns={"f0": name}))
    assert [fit.bic for fit in result] == pytest.approx([fit.bic for fit in expected])
    assert len(result.inclusion) == 4 and {name, f"`{name}`"} & result.inclusion.keys()


def test_awkward_names_can_be_written(simulated):
    data = simulated.rename(columns={"pos": "price ($)", "x": "F.Undergrad", "z": "log", "f0": "df"})
    result = select_regression("log(`price ($)`) ~ F.Undergrad + I(log^2) + bs(df, df=3) + Q('log')", data)
    plain = select_regression("log(pos) ~ x + I(z * z) + bs(f0, df=3) + z", simulated)
    assert [fit.bic for fit in result] == pytest.approx([fit.bic for fit in plain])
    assert list(result.inclusion) == ["F.Undergrad", "I(log ** 2)", "bs(df, df=3)", "log"]


def test_the_dot_leaves_out_what_has_another_role_or_cannot_predict(simulated):
    data = simulated[["cnt", "x", "m", "w", "z"]].assign(
        year=np.arange(1960, 2020), name=[f"n{row}" for row in range(60)], day=pd.Timestamp("2020-01-01"), empty=np.nan
    )
    data.loc[0, "name"] = None
    result = select_regression("cnt ~ . - z + offset(log(m))", data, "poisson", frequencies="w")
    assert list(result.inclusion) == ["x", "year"] and result.n_obs == data["w"].sum()
    assert all(f"'{name}'" in message(result, "columns_dropped") for name in ("name", "day", "empty"))


def test_offsets_in_every_spelling(simulated):
    data = simulated.assign(exposure=np.log(simulated["m"]))
    peer = smf.glm("cnt ~ x", data, family=sm.families.Poisson(), offset=data["exposure"]).fit()
    for formula, offset in (("cnt ~ x + offset(log(m))", None), ("cnt ~ x", "exposure"), ("cnt ~ x", data["exposure"])):
        fit = select_regression(formula, data, "poisson", offset=offset)["x"]
        again = {"offset": offset} if isinstance(offset, pd.Series) else {}
        assert fit.log_likelihood == pytest.approx(peer.llf)
        assert fit.model.predict(data, **again) == pytest.approx(peer.mu)
    with pytest.raises(BicpickError, match="pass offset="):
        fit.model.predict(data)
    shifted = select_regression("y ~ x + offset(z)", data)["x"]
    assert shifted.log_likelihood == pytest.approx(smf.ols("I(y - z) ~ x", data).fit().llf)


def test_the_winners_table_is_the_usual_one(penguins):
    formula = "body_mass_g ~ species * flipper_length_mm + C(sex, contr.sum)"
    result = select_regression(formula, penguins, force=["flipper_length_mm : species", "C(sex, contr.sum)"])
    peer = smf.ols(formula.replace("contr.sum", "Sum"), penguins).fit()
    assert result.n_models == 1
    for ours, theirs in (("estimate", peer.params), ("std_error", peer.bse), ("p_value", peer.pvalues)):
        assert sorted(result.coefficients[ours]) == pytest.approx(sorted(theirs), rel=1e-8)


def test_factors_without_an_intercept_count_their_rank(penguins):
    data = penguins.dropna()
    fit = select_regression("body_mass_g ~ 0 + species + sex", data)["species + sex"]
    assert fit.bic == pytest.approx(select_regression("body_mass_g ~ species + sex", data)["species + sex"].bic)


def test_any_two_levels_are_a_binomial_response(simulated):
    expected = select_regression("b ~ x", simulated, "binomial")["x"].model.predict(simulated)
    words = simulated["b"].map({0: "no", 1: "yes"})
    for response in (words, words.astype("category"), simulated["b"] == 1, simulated["b"] + 1):
        model = select_regression("b ~ x", simulated.assign(b=response), "binomial")["x"].model
        assert model.predict(simulated) == pytest.approx(expected)
    assert "is 'yes', not 'no'" in message(
        select_regression("b ~ x", simulated.assign(b=words), "binomial"), "response_coded"
    )


def test_rows_without_trials_are_left_out(simulated):
    simulated.loc[:2, ["s", "m"]] = 0
    expected = select_regression("s ~ x", simulated[3:], "binomial", trials="m").posterior
    for formula, trials in (("s ~ x", "m"), ("cbind(s, m - s) ~ x", None)):
        result = select_regression(formula, simulated, "binomial", trials=trials)
        assert result.posterior == pytest.approx(expected) and "3 rows" in message(result, "zero_weights")


def test_kinds_of_table(penguins):
    expected = select_regression("body_mass_g ~ .", penguins).posterior
    shuffled = penguins.sample(frac=1, random_state=0).set_axis(["same"] * len(penguins))
    for table in (pl.from_pandas(penguins), pl.from_pandas(penguins).to_arrow(), penguins.convert_dtypes(), shuffled):
        assert select_regression("body_mass_g ~ .", table).posterior == pytest.approx(expected)
    assert select_regression("x4 ~ .", linear(n_predictors=3).to_numpy()).best.name == "x1"


def test_many_blocks_of_rows_give_the_plain_fit():
    data = linear(20_000, n_predictors=3).assign(x1=lambda d: d["x1"] + 1e6, w=lambda d: 1 + d.index % 3)
    peer = smf.wls("y ~ I(x1 - 1e6)", data, weights=data["w"]).fit()
    assert select_regression("y ~ .", data, weights="w")["x1"].log_likelihood == pytest.approx(peer.llf, rel=1e-10)


def test_predictions_replay_transforms_after_pickling(penguins):
    result = select_regression("body_mass_g ~ poly(flipper_length_mm, 2) + scale(bill_depth_mm) + species", penguins)
    everything, restored = result.predict(penguins, average=True), pickle.loads(pickle.dumps(result))
    assert np.isnan(everything).tolist() == penguins["flipper_length_mm"].isna().tolist()
    assert restored.predict(penguins[200:201], average=True) == pytest.approx(everything[200:201])
    assert restored.to_dict() == result.to_dict()
    with pytest.warns(BicpickWarning, match="'species' has the unseen category 'Emperor'"):
        assert np.isnan(result.predict(penguins.assign(species="Emperor"))).all()
    with pytest.raises(BicpickError, match="Unknown column 'species'"):
        result.predict(penguins.drop(columns="species"))


def test_forced_terms_and_a_maximum_size(simulated):
    result = select_regression("y ~ x + z + f0 + f1", simulated, force="z", max_terms=2)
    assert {fit.name for fit in result} == {"z", "x + z", "z + f0", "z + f1"}
    assert result.inclusion["z"] == 1 and "edge_of_range" in codes(result)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("average", [True, False])
def test_no_terms_at_all(simulated, family, average):
    result = select_regression("cnt ~ 1", simulated, family, average)
    assert result.proven_best and "(intercept only)" in repr(result)
    assert result.predict(simulated[:1]) == pytest.approx([simulated["cnt"].mean()])


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ xx", {}, "Unknown column 'xx'. Did you mean 'x'"),
        ("y ~ log(F.Under)", {}, "Unknown column 'F.Under'"),
        ("y ~ price ($)", {}, "backticks"),
        ("y ~ wobble(x)", {}, "Unknown function 'wobble'.*beforehand"),
        ("y ~ tanh(x)", {}, "Write np.tanh"),
        ("x + z", {}, "needs a response"),
        ("y ~ x +", {}, "Cannot read the formula"),
        ("y ~ (x", {}, "Cannot read the formula"),
        ("y ~ x | g", {}, "formula"),
        ("y ~ y + x", {}, "both sides"),
        ("y ~ x + x^2", {}, r"write I\(x\^2\)"),
        ("y ~ log(pos) * (x + z**3)", {}, r"write I\(z\^3\)"),
        ("y - z ~ x", {}, "wrap arithmetic"),
        ("y + z ~ x", {}, "one column"),
        ("y ~ log(x)", {}, r"'log\(x\)' is infinite or undefined"),
        ("y ~ name", {}, "'name' has 60 levels in 60 rows"),
        ("y ~ day", {}, "'day' holds dates"),
        ("y ~ lists", {}, "'lists' holds lists"),
        ("y ~ I(x * 1e200)", {}, "change their units"),
        ("y ~ huge", {}, "'huge' .*infinite"),
        ("y ~ stray", {}, "'stray' holds numbers but has 'oops'"),
        ("y ~ (.)^9", {}, "limits"),
        ("y ~ C(rank) * C(rank2) * C(g) * C(w)", {}, "limit"),
        ("y ~ empty", {}, "usable rows.*'empty'"),
        ("seven ~ x", {}, "'seven' is the same in every row"),
        ("name ~ x", {}, "'name' holds text"),
        ("cat ~ x", {"family": "binomial"}, "two levels, but 'cat' has 3"),
        ("m ~ x", {"family": "binomial", "trials": "w"}, "'m' has"),
        ("pos ~ x", {"family": "poisson"}, "counts.*'pos'"),
        ("cnt ~ x", {"family": "gamma"}, "above 0.*'cnt'"),
        ("cnt ~ x", {"family": "poisson", "weights": "w"}, "frequencies"),
        ("y ~ x", {"family": "poison"}, "Did you mean 'poisson'"),
        ("y ~ x", {"trials": "m"}, "binomial"),
        ("y ~ x", {"weights": "z"}, "at least 0"),
        ("y ~ x", {"weights": [1, 2]}, "each of the 60 rows"),
        ("y ~ x", {"force": "z"}, "Unknown term 'z'"),
        ("y ~ x + z", {"force": ["x", "z"], "max_terms": 1}, "forced"),
        ("y ~ x", {"prior": 1}, "strictly between"),
        ("y ~ x", {"prior": "flat"}, "Unknown prior"),
        ("y ~ x", {"criterion": "icl"}, "Unknown criterion"),
        ("y ~ x", {"time_limit": -1}, "time_limit"),
    ],
)
def test_refusals_name_the_cause(simulated, formula, options, words):
    data = simulated.assign(
        name=[f"n{row}" for row in range(60)],
        day=pd.Timestamp("2020-01-01"),
        huge=np.inf,
        lists=[[row] for row in range(60)],
        empty=np.nan,
        seven=7,
        stray=[*range(59), "oops"],
        rank=np.arange(60) % 50,
        rank2=np.arange(60) % 51,
        **{"price ($)": 1.0},
    )
    with pytest.raises(BicpickError, match=words):
        select_regression(formula, data, **options)


@pytest.mark.parametrize("term", ["I(z - z.mean())", "I(z / max(z))", "z.rank()", "I(z > np.median(z))", "z.cumsum()"])
def test_a_transform_of_all_rows_predicts_no_others(simulated, term):
    result = select_regression(f"y ~ x + {term}", simulated, force=term)
    assert result.predict(simulated).mean() == pytest.approx(simulated["y"].mean())
    with pytest.raises(BicpickError, match="depends on all the rows"):
        result.predict(simulated[:20])


@pytest.mark.parametrize(
    "term", ["center(z)", "poly(z, 3)", "bs(z, df=5)", "cr(z, df=4)", "C(g, contr.sum)", "I(z > 0)"]
)
def test_other_transforms_predict_any_rows(simulated, term):
    result = select_regression(f"y ~ x + {term}", simulated, force=term)
    assert result.predict(simulated[:3]) == pytest.approx(result.predict(simulated)[:3])


def test_a_change_score_may_be_adjusted_for_its_baseline(simulated):
    fit = select_regression("I(y - z) ~ z + x", simulated)["z + x"]
    assert fit.log_likelihood == pytest.approx(smf.ols("I(y - z) ~ z + x", simulated).fit().llf)
    assert "m" in select_regression("cbind(s, m - s) ~ m + x", simulated, "binomial").inclusion


def test_powers_inside_calls_and_of_sums_are_allowed(simulated):
    result = select_regression("y ~ (x + z)^2 + log(abs(x) + z^2) + {x**3} + I((1 + x^2) / 2)", simulated)
    assert len(result.inclusion) == 6


def test_the_dot_remarks_on_row_numbers_and_identifiers(simulated):
    rows = np.arange(60)
    data = simulated[["y", "x"]].assign(n=rows + 1, patient_id=rows // 3, year=rows % 30 + 1960, acid=rows % 7)
    result = select_regression("y ~ .", data)
    assert "of 'n' and 'patient_id' as" in message(result, "identifier_kept") and len(result.inclusion) == 5
    assert "identifier_kept" not in codes(select_regression("y ~ . + n - patient_id", data))


def test_a_table_of_proportions_may_have_a_level_for_each_row():
    table = pd.DataFrame({"dose": list("abcd"), "dead": [5, 12, 30, 41], "alive": [45, 38, 20, 9]})
    result = select_regression("cbind(dead, alive) ~ dose", table, "binomial")
    assert result.best.name == "dose" and result.predict(table) == pytest.approx(table["dead"] / 50)


@pytest.mark.parametrize("term", ["I(high + (z > 0))", "I((high + (z > 0)) / 2)", "scale(high + (z > 0))"])
def test_a_sum_of_truths_is_a_count(simulated, term):
    data = simulated.assign(high=simulated["x"] > 0, count=(simulated[["x", "z"]] > 0).sum(axis=1))
    fit = select_regression(f"y ~ {term}", data, force=term).best
    assert fit.log_likelihood == pytest.approx(smf.ols("y ~ count", data).fit().llf)


def test_text_among_successes_and_failures_is_refused():
    table = pd.DataFrame({"x": [1, 2, 3], "dead": ["few", "some", "all"], "alive": [9, 4, 0]})
    with pytest.raises(BicpickError, match="must hold numbers"):
        select_regression("cbind(dead, alive) ~ x", table, "binomial")
