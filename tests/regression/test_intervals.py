"""Intervals, ratios, measures of fit, the tables of terms and prediction intervals."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from bicpick import BicpickError, BicpickWarning, select_regression

ENDS = ["lower", "upper"]


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(4)
    data = pd.DataFrame(random.normal(size=(150, 3)), columns=list("abc"))
    linear = 0.8 * data.a + 0.2 * data.b
    return data.assign(
        y=linear + random.normal(size=150),
        event=random.binomial(1, expit(linear)),
        successes=random.binomial(20, expit(linear)),
        n=20,
        count=random.poisson(np.exp(2 + linear)),
        time=random.gamma(2, np.exp(-linear)),
        grade=np.digitize(linear + random.logistic(size=150), [-1, 1]),
        w=random.uniform(0.5, 2, 150),
        site=np.arange(150) % 15,
    )


@pytest.mark.parametrize("right", ["a + b", "0 + a + b"])
def test_a_linear_model_matches_statsmodels(table, right):
    result = select_regression(f"y ~ {right}", table, force=["a", "b"], weights="w")
    fit, new = smf.wls(f"y ~ {right}", table, weights=table.w).fit(), table.head(5)
    assert_allclose(result.intervals(0.9)[ENDS], fit.conf_int(0.1))
    assert_allclose(result.intervals(0.9, average=True)[ENDS], fit.conf_int(0.1))
    assert_allclose(list(result.fit_measures.values()), [fit.rsquared, fit.rsquared_adj, np.sqrt(fit.scale)])
    expected = fit.get_prediction(new, weights=new.w).conf_int(obs=True, alpha=0.2)
    assert_allclose(result.prediction_intervals(new, 0.8, weights="w")[ENDS], expected, atol=1e-6)
    assert "ratio" not in result.intervals()


def test_odds_ratios_and_pseudo_r_squared_match_statsmodels(table):
    result = select_regression("event ~ a + b", table, "binomial", force=["a", "b"])
    fit, found = smf.logit("event ~ a + b", table).fit(disp=0), result.intervals()
    assert_allclose(found[["ratio_lower", "ratio_upper"]][1:], np.exp(fit.conf_int())[1:], rtol=1e-5)
    assert np.isnan(found["ratio"]["Intercept"]) and "odds ratio" in repr(result)
    cox_snell = 1 - np.exp(-fit.llr / 150)
    expected = [fit.prsquared, cox_snell, cox_snell / (1 - np.exp(fit.llnull / 75))]
    assert_allclose(list(result.fit_measures.values()), expected, rtol=1e-6)
    document = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert document["ratio"] == "odds ratio" and document["intervals"]["a"]["ratio"] == found["ratio"]["a"]


def test_hazard_ratios_match_statsmodels(table):
    result = select_regression("Surv(time, event) ~ a + b", table, "cox", force=["a", "b"])
    fit = sm.PHReg(table.time, table[["a", "b"]], table.event, ties="efron").fit()
    assert_allclose(result.intervals()[["ratio_lower", "ratio_upper"]], np.exp(fit.conf_int()), rtol=1e-5)
    gain = fit.llf - fit.model.loglike(np.zeros(2))
    assert result.fit_measures == {"cox_snell_r_squared": pytest.approx(1 - np.exp(-2 * gain / table.event.sum()))}


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_classes_have_ratios_for_slopes_only(table, family):
    result = select_regression("grade ~ a + c", table, family)
    found, counts = result.intervals(average=True), table.grade.value_counts()
    assert (found["ratio"].isna() == (found["term"] == "Intercept")).all()
    null = counts @ np.log(counts / 150)
    assert result.fit_measures["mcfadden_r_squared"] == pytest.approx(1 - result.best.log_likelihood / null)


def test_levels_that_stand_for_the_intercept_have_no_ratio(table):
    result = select_regression("count ~ 0 + C(grade) + a", table, "poisson", force=["C(grade)", "a"])
    assert list(result.intervals()["ratio"].dropna().index) == ["a"]


@pytest.mark.parametrize("level", [0.2, 0.6, 0.95])
def test_averaged_intervals_are_quantiles_of_a_spike_and_a_slab(table, level):
    result, random = select_regression("y ~ a + b + c", table), np.random.default_rng(0)
    found, size = result.intervals(level, average=True), 200_000
    for name, row in result.averaged_coefficients.iterrows():
        slab = row.mean_if_included + row.sd_if_included * random.standard_t(result.best.model.residual_df, size)
        ends = np.quantile(slab * (random.random(size) < row.inclusion), [(1 - level) / 2, (1 + level) / 2])
        assert found.loc[name, ENDS].tolist() == pytest.approx(ends, abs=4e-3)


def test_the_terminal_lists_terms_and_exports_list_levels():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"area": np.arange(600) % 40, "kind": list("xyz") * 200, "size": random.normal(size=600)})
    data["y"] = data.area + 3 * (data.kind == "x") + data["size"] + random.normal(size=600)
    result = select_regression("y ~ C(area) + kind + size", data)
    winner, averages = (each.columns[0].cells for each in result.tables()[-2:])
    assert winner == ["Intercept", "C(area) (39 coefficients)", "kind[y]", "kind[z]", "size"]
    assert averages == ["Intercept", "C(area) (39 coefficients)", "kind (2 coefficients)", "size"]
    assert result.to_markdown().replace("\\", "").count("[39]") == 2


def test_prediction_intervals_mix_the_models(table):
    result, new = select_regression("y ~ a + b + c", table), pd.DataFrame({"a": [0.0, 1], "b": [30.0, 0], "c": [0, 40]})
    found, mass = result.prediction_intervals(new), 0
    for fit in result:
        refit = smf.ols(f"y ~ {' + '.join(['1', *fit.model.terms])}", table).fit()
        own = refit.get_prediction(new)
        mass += result.posterior[fit.name] * stats.t.cdf(found[ENDS].T, refit.df_resid, own.predicted_mean, own.se_obs)
    assert_allclose(mass, [[0.025] * 2, [0.975] * 2], atol=1e-6)
    assert_allclose(found["prediction"], result.predict(new, average=True))


def test_drawn_models_carry_the_uncertainty_that_the_listed_ones_miss():
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(40, 13)), columns=[*"abcdefghijkl", "y"])
    result, new = select_regression("y ~ .", data), pd.DataFrame(np.full((1, 12), 4.0), columns=data.columns[:-1])
    assert sum(result.posterior.values()) < 0.8
    [ends], matrix = result.prediction_intervals(new)[ENDS].to_numpy(), sm.add_constant(data).to_numpy()
    weights, masses = [], []
    for code in range(2**12):
        x = matrix[:, [0, *(j + 1 for j in range(12) if code >> j & 1)]]
        inverse, at, df = np.linalg.inv(x.T @ x), np.r_[1, [4] * (x.shape[1] - 1)], 40 - x.shape[1]
        slopes = inverse @ x.T @ matrix[:, -1]
        rss = np.sum((matrix[:, -1] - x @ slopes) ** 2)
        weights.append((rss / 40) ** -20 * 40 ** (-x.shape[1] / 2))
        masses.append([*(ends - at @ slopes) / np.sqrt(rss / df * (1 + at @ inverse @ at)), df])
    masses = np.array(masses)
    assert_allclose(np.average(stats.t.cdf(masses[:, :2], masses[:, 2:]), 0, weights), [0.025, 0.975], atol=0.012)


@pytest.mark.parametrize(
    ("family", "response"), [("poisson", "count"), ("negbin", "count"), ("gamma", "time"), ("binomial", "successes")]
)
def test_prediction_intervals_match_simulation_from_the_fit(table, family, response):
    options, random = {"trials": "n"} if family == "binomial" else {}, np.random.default_rng(0)
    result = select_regression(f"{response} ~ a", table, family, force="a", **options)
    linear = random.multivariate_normal(result.coefficients["estimate"], result.covariance(), 200_000) @ [1, 2.5]
    shape = min((result.best.model.dispersion or 1e12) * 148 / 150, 1e12)
    draws = random.gamma(shape, np.exp(linear) / shape)
    draws = random.binomial(20, expit(linear)) if options else draws if family == "gamma" else random.poisson(draws)
    found = result.prediction_intervals({"a": [2.5, None], "n": [20, 20]}, **options)
    for end, chance in zip(found.loc[0, ENDS], [0.025, 0.975], strict=True):  # Within four standard errors.
        assert (draws < end).mean() - 0.0015 < chance < (draws <= end).mean() + 0.0015
    assert found.loc[1].isna().all()


def test_a_new_group_adds_its_variance(table):
    data = table.assign(y=table.y + np.random.default_rng(0).normal(0, 3, 15)[table.site])
    result = select_regression("y ~ a + (1 | site)", data)
    model, found = result.best.model, result.prediction_intervals({"a": [0.0]})
    plug_in = 1.96 * np.sqrt(model.dispersion + model.group_variance)
    assert plug_in < found.upper[0] - found.prediction[0] < 1.2 * plug_in


@pytest.mark.long
def test_prediction_intervals_cover_after_selection():
    random, hits = np.random.default_rng(0), []
    for _ in range(40):
        data = pd.DataFrame(random.normal(size=(160, 4)), columns=list("abcd"))
        data["y"] = data @ np.array([1, 0.3, 0.15, 0]) + random.normal(size=160)
        found, new = select_regression("y ~ .", data[:60], jobs=1).prediction_intervals(data[60:]), data.y[60:]
        hits.append(new.between(found.lower, found.upper).mean())
    assert 0.93 < np.mean(hits) < 0.97


def test_intervals_without_a_meaning_are_refused(table):
    for formula, family, words in [
        ("event ~ a", "binomial", "trials="),
        ("grade ~ a", "ordinal", "no number"),
        ("Surv(time, event) ~ a", "cox", "no number"),
    ]:
        with pytest.raises(BicpickError, match=words):
            select_regression(formula, table, family).prediction_intervals(table)
    result = select_regression("y ~ a", table, average=False, weights="w")
    for call, words in [
        (lambda: result.intervals(95), "such as 0.95"),
        (lambda: result.intervals(average=True), "winner alone"),
        (lambda: result.prediction_intervals(table, average=False), "pass weights="),
    ]:
        with pytest.raises(BicpickError, match=words):
            call()


def test_overdispersion_is_repeated_with_the_intervals(table):
    result = select_regression("count ~ c", table, "poisson")
    with pytest.warns(BicpickWarning, match="times as much"):
        result.prediction_intervals(table.head(1))
