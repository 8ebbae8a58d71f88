"""Rows that lack predictors, and reference levels."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from typer.testing import CliRunner

import bicpick
from bicpick import BicpickError, BicpickWarning, select_regression
from bicpick.cli import app
from bicpick.estimators import SubsetClassifier, SubsetRegressor
from tests.regression.naive import codes, message

pytestmark = pytest.mark.filterwarnings("ignore::bicpick.BicpickWarning")


@pytest.fixture(scope="module")
def table():
    """`x` and `g` have gaps that matter, `z` has none, and `y` lacks five values."""
    random = np.random.default_rng(0)
    x, z, g = random.lognormal(size=400), random.normal(size=400), random.choice(list("abc"), 400)
    no_x, no_g = random.random(400) < 0.2, random.random(400) < 0.1
    y = np.where(no_x, 2, np.log(x)) + np.where(no_g, -2, g == "b") + z + random.normal(size=400)
    frame = pd.DataFrame({"y": y, "x": x, "g": g, "z": z})
    return frame.mask(np.column_stack([np.arange(400) < 5, no_x, no_g, np.zeros(400, dtype=bool)]))


def by_hand(frame):
    return frame.assign(lx=np.log(frame.x).fillna(0), no_x=frame.x.isna() * 1.0, g=frame.g.fillna("none"))


@pytest.mark.parametrize(
    ("terms", "twin"),
    [
        ("log(x) + g + z", "lx + no_x + g + z"),
        ("log(x) * g", "(lx + no_x) * g"),
        ("poly(log(x), 2) + C(g, contr.sum)", "lx + I(lx**2) + no_x + g"),
        ("0 + g + I(z * log(x))", "0 + g + I(z * lx) + no_x"),
    ],
)
def test_gaps_are_levels_and_indicators(table, terms, twin, tmp_path):
    every = list(select_regression(f"y ~ {terms}", table, missing="keep").inclusion)
    result = select_regression(f"y ~ {terms}", table, missing="keep", force=every)
    peer = smf.ols(f"y ~ {twin}", by_hand(table)).fit()
    assert result.n_obs == 395 and result.best.bic == pytest.approx(peer.bic + np.log(395))
    result.save(tmp_path / "model.json")
    for model in (result, bicpick.load(tmp_path / "model.json")):
        for rows in (table, table[table.x.isna() & table.g.isna()]):
            assert model.predict(rows, average=True) == pytest.approx(peer.predict(by_hand(rows)).to_numpy())


def test_a_gap_is_compared_with_the_mean_and_the_bias_is_stated(table):
    result = select_regression("y ~ x + g", table, missing="keep")
    used = table.dropna(subset="y")
    filled = by_hand(used).assign(x=used.x.fillna(used.x.mean()))
    peer = smf.ols("y ~ x + no_x + g", filled).fit().params
    found = result.coefficients["estimate"][["x", "x[missing]", "g[missing]"]]
    assert found.tolist() == pytest.approx(peer[["x", "no_x", "g[T.none]"]].tolist())
    assert "bias" in message(result, "gaps_kept") and "5 of 400" in message(result, "rows_dropped")
    assert result.stability(10).inclusion["g"] > 0.9


def test_a_gap_where_the_data_had_none_gets_no_prediction(table, tmp_path):
    result = select_regression("y ~ .", table, missing="keep")
    result.save(tmp_path / "model.json")
    for model in (result, bicpick.load(tmp_path / "model.json")):
        with pytest.warns(BicpickWarning, match="'z' is missing"):
            means = model.predict({"x": [None, 1.0], "g": [None, "a"], "z": [0.0, None]})
        assert np.isnan(means).tolist() == [False, True]


def test_ticked_boxes_a_level_called_missing_and_shared_gaps(table):
    frame = table.assign(
        box=np.where(table.z > 0, "yes", None),
        g=table.g.replace("c", "missing"),
        w=table.z**2 + 0 * table.x,
        unseen=np.where(table.y.isna(), 1.0, np.nan),
    )
    result = select_regression("y ~ .", frame, missing="keep")
    assert {"box[missing]", "g[missing]", "g[(missing)]"} <= set(result.averaged_coefficients.index)
    assert result.n_models == 32 and "'unseen'" in message(result, "columns_dropped")
    assert not any(note.doubt for note in result.notes if note.code == "aliased")


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_dask_agrees_though_a_partition_is_all_gaps_and_one_gap_is_late(table, family, monkeypatch):
    monkeypatch.setattr("bicpick.regression.design.data.PILOT_ROWS", 80)
    frame = table.dropna(subset="y").reset_index(drop=True)
    frame = frame.assign(y=frame.y > 1 if family == "binomial" else frame.y, x=frame.x.mask(frame.index < 100))
    frame.loc[390, "z"] = np.nan
    parts, options = dd.from_pandas(frame, npartitions=4), {"missing": "keep", "reference": {"g": "c"}}
    here, there = (select_regression("y ~ .", data, family, **options) for data in (frame, parts))
    assert there.best.bic == pytest.approx(here.best.bic) and there.reference_levels == {"g": "c"}
    assert there.predict(parts).compute() == pytest.approx(here.predict(frame), abs=1e-5)
    assert message(there, "gaps_kept") == message(here, "gaps_kept") and there.stability(4).n_resamples == 4


def test_dropping_names_the_costly_columns_and_the_rows_that_would_return(table):
    frame = table.assign(pool=np.where(table.index % 8, np.nan, table.z))
    n_back = len(table.dropna()) - len(frame.dropna())
    for data in (frame, dd.from_pandas(frame, npartitions=3)):
        said = message(select_regression("y ~ .", data), "rows_dropped")
        assert f"Without 'pool' and 'x', {len(frame.dropna(subset=['y', 'g'])) - len(frame.dropna())} rows" in said
        assert f"(--keep-missing), {395 - len(frame.dropna())} rows would be kept" in said
    assert n_back < 0.8 * (395 - len(frame.dropna()))  # So 'pool' alone is not enough.
    with pytest.raises(BicpickError, match="Without 'pool'.*missing='keep'"):
        select_regression("y ~ .", frame.assign(pool=np.where(table.y.isna(), 1.0, np.nan)))


def test_the_estimators_keep_gaps(table):
    X, y = table.drop(columns="y")[5:], table.y[5:]
    peer = smf.ols("y ~ x + no_x + g + z", by_hand(table).fillna({"x": 0})).fit()
    model = SubsetRegressor(missing="keep").fit(X, y)
    assert model.predict(X) == pytest.approx(peer.fittedvalues.to_numpy())
    assert model.coef_[0] == pytest.approx(peer.params["x"]) and model.transform(X).shape == X.shape
    numbers = X[["x", "z"]].to_numpy()
    logit = sm.Logit(y > 1, np.c_[np.ones(395), np.nan_to_num(numbers), np.isnan(numbers[:, 0])]).fit(disp=0)
    chances = SubsetClassifier(missing="keep").fit(numbers, y > 1).predict_proba(numbers)
    assert chances[:, 1] == pytest.approx(logit.predict(), abs=1e-6)
    with pytest.raises(BicpickError, match="missing='keep'"):
        SubsetRegressor().fit(X, y)


def test_the_command(table, tmp_path):
    data, model, out = (str(tmp_path / name) for name in ("data.csv", "model.json", "out.csv"))
    table.to_csv(data, index=False)
    flags = ["--keep-missing", "--reference", "g=b", "--json", "--resamples", "0", "--save", model]
    found = json.loads(CliRunner().invoke(app, ["regression", data, "y ~ .", *flags]).stdout)
    assert found["n_obs"] == 395 and found["reference_levels"] == {"g": "b"}
    assert CliRunner().invoke(app, ["predict", model, data, "--out", out]).exit_code == 0
    expected = select_regression("y ~ .", table, missing="keep").predict(table)
    assert pd.read_csv(out).prediction.tolist() == pytest.approx(expected)


def test_references_are_stated_and_chosen(table):
    frame = table.dropna().assign(k=lambda f: (f.z > 0) + (f.z > 1) * 1.0, high=lambda f: f.y > 0)
    result = select_regression("y ~ g * x + C(k)", frame, reference={"g": "b", "k": "2"}, force=["g:x", "C(k)"])
    peer = smf.ols("y ~ C(g, Treatment('b')) * x + C(k, Treatment(2.0))", frame).fit()
    assert sorted(result.coefficients["estimate"]) == pytest.approx(sorted(peer.params))
    assert "g[a]:x" in result.coefficients.index and "Reference levels: b for g and 2 for C(k)." in str(result)
    plain = select_regression("y ~ g + C(k, contr.sum) + C(high, Treatment(True))", frame)
    assert plain.to_dict()["reference_levels"] == {"g": "a", "C(high, Treatment(True))": "True"}
    first, second = (select_regression("high ~ z", frame, "binomial", reference={"high": v}) for v in (False, True))
    assert second.predict(frame) == pytest.approx(1 - first.predict(frame)) and "response_coded" in codes(second)


@pytest.mark.parametrize(
    ("formula", "options", "said"),
    [
        ("y ~ g", {"reference": {"g": "d"}}, "Unknown level of 'g'.*'a', 'b' or 'c'"),
        ("y ~ g + x", {"reference": {"x": 1}}, r"write C\(x\)"),
        ("y ~ g", {"reference": {"G": "a"}}, "Did you mean 'g'"),
        ("y ~ 0 + g", {"reference": {"g": "a"}}, "no reference level"),
        ("y ~ g", {"reference": {"y": 1}}, "two classes"),
        ("y ~ g", {"reference": "a"}, "a level by factor"),
        ("y ~ g", {"missing": "impute"}, "'drop' or 'keep'"),
    ],
)
def test_refusals(table, formula, options, said):
    with pytest.raises(BicpickError, match=said):
        select_regression(formula, table, **options)


@pytest.mark.parametrize(("gain", "rival"), [(8, False), (30, False), (30, True)])
def test_a_lone_gap_that_costs_a_term_its_place_is_named(gain, rival):
    """`x` improves -2 ln L by about `gain`, against a penalty of 5.3 for each of its parameters."""
    x, noise, other = np.linalg.qr(np.random.default_rng(0).normal(size=(200, 3)))[0].T * 200**0.5
    noise[6] = x[6] = 0
    frame = pd.DataFrame({"y": np.expm1(gain / 200) ** 0.5 * x + noise, "x": x, "z": other + 3 * x * rival})
    assert select_regression("y ~ .", frame.drop(6)).best.model.terms == ["x"]
    frame.loc[6, "x"] = np.nan
    result = select_regression("y ~ .", frame, missing="keep")
    is_lost = gain < 10 or rival
    assert ("x" not in result.best.model.terms) == ("influential_rows" in codes(result)) == is_lost
    assert not is_lost or "'x' is missing in row 7" in message(result, "influential_rows")
    assert "one or two missing, as in 'x'" in message(result, "gaps_kept")


def test_keep_is_not_taken_for_a_spelling_of_a_gap(run_cli, table, tmp_path):
    table.to_csv(data := tmp_path / "data.csv", index=False)
    refused = run_cli("regression", data, "y ~ .", "--missing", "keep")
    assert refused.code != 0 and "--keep-missing" in refused.err
