"""Sampling weights."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import bicpick
from bicpick import BicpickError, select_regression

N = 400


@pytest.fixture(scope="module")
def survey():
    random = np.random.default_rng(2)
    data = pd.DataFrame(random.normal(size=(N, 3)), columns=list("abc"))
    return data.assign(
        y=data.a + random.normal(size=N) * (1 + data.a.abs()),
        event=random.binomial(1, expit(data.a)),
        count=random.poisson(np.exp(data.a / 2) * random.gamma(3, 1, N)),
        time=random.gamma(2, np.exp(data.a / 2)),
        grade=np.digitize(data.a + random.logistic(size=N), [-1, 1]),
        w=1000 * random.lognormal(0, 0.6, N),
    )


def kish(weights):
    return round(weights.sum() ** 2 / (weights**2).sum())


def test_the_linear_pseudo_likelihood_has_its_closed_form(survey):
    result, n = select_regression("y ~ a + b + c", survey, sampling_weights="w"), kish(survey.w)
    for fit in result:
        truth = smf.wls(f"y ~ {' + '.join(['1', *fit.model.terms])}", survey, weights=survey.w).fit(cov_type="HC0")
        variance = np.average(truth.resid**2, weights=survey.w)
        assert fit.bic == pytest.approx(n * (np.log(2 * np.pi * variance) + 1) + (len(truth.params) + 1) * np.log(n))
        assert_allclose(fit.model.coefficients["std_error"], truth.bse * np.sqrt(N / (N - 1)))
    assert_allclose(np.diag(result.covariance()), result.coefficients["std_error"] ** 2)
    assert result.averaged_coefficients["sd_all"]["a"] == pytest.approx(result.coefficients["std_error"]["a"], rel=0.02)
    assert result.n_obs == n and "Kish" in result.method() and f"{n} effective observations" in repr(result)


@pytest.mark.parametrize(("family", "response"), [("binomial", "event"), ("poisson", "count"), ("gamma", "time")])
def test_the_sandwich_of_a_glm(survey, family, response):
    result = select_regression(f"{response} ~ a + b", survey, family, force=["a", "b"], sampling_weights="w")
    theirs = sm.families.Gamma(sm.families.links.Log()) if family == "gamma" else getattr(sm.families, family.title())()
    fit = smf.glm(f"{response} ~ a + b", survey, family=theirs, var_weights=survey.w).fit(tol=1e-12)
    scores = fit.model.score_obs(fit.params, scale=1)
    influences = scores @ np.linalg.inv(fit.model.hessian(fit.params, scale=1, observed=False))
    assert_allclose(result.coefficients["estimate"], fit.params, atol=1e-5)
    assert_allclose(result.covariance(), influences.T @ influences * N / (N - 1), rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "response"), [("gaussian", "y"), ("negbin", "count"), ("ordinal", "grade"), ("multinomial", "grade")]
)
def test_rescaling_changes_nothing_and_equal_weights_keep_the_scores(survey, family, response):
    def search(weights):
        return select_regression(f"{response} ~ a + b", survey, family, sampling_weights=weights)

    first, second = search("w"), search(survey.w * 1e-7)
    assert_allclose(first.to_frame()["bic"], second.to_frame()["bic"])
    pd.testing.assert_frame_equal(first.intervals(average=True), second.intervals(average=True))
    equal, plain = search(np.full(N, 7.5)), search(None)
    assert_allclose(equal.to_frame()["bic"], plain.to_frame()["bic"])
    if family != "gaussian":  # These models are true, so the sandwich estimates the usual variance.
        assert_allclose(equal.coefficients["std_error"], plain.coefficients["std_error"], rtol=0.15)


def test_weights_undo_informative_sampling():
    random = np.random.default_rng(0)
    people = pd.DataFrame({"x": random.normal(size=40_000), "y": random.normal(size=40_000)})
    people["w"] = 1 / (0.02 + 0.06 * stats.norm.cdf(people.x * people.y))
    sample = people[random.random(len(people)) * people.w < 1]
    assert select_regression("y ~ x", sample).best.model.terms == ["x"]
    assert select_regression("y ~ x", sample, sampling_weights="w").best.model.terms == []


def test_a_term_that_the_sandwich_does_not_support_is_named():
    """The response is noisiest where x is far out, which no single sample size can describe."""
    n_chosen = n_warned = 0
    for seed in range(25):
        x, noise, logs = np.random.default_rng(seed).normal(size=(3, 300))
        result = select_regression("y ~ x", {"x": x, "y": noise * x**2}, sampling_weights=np.exp(logs / 4))
        n_chosen += len(result.best.model.terms)
        n_warned += any(note.code == "design_effect" for note in result.notes)
    assert n_chosen >= 4 and 0 <= n_chosen - n_warned <= 1


def test_stability_saving_and_the_command(survey, tmp_path, run_cli):
    data = survey[["y", "a", "b", "w"]]
    result = select_regression("y ~ .", data, sampling_weights="w")
    check, rescaled = result.stability(20), select_regression("y ~ .", data.assign(w=data.w / 9), sampling_weights="w")
    assert check.inclusion["a"] == 1 and check.inclusion == rescaled.stability(20).inclusion
    data.to_csv(file := tmp_path / "survey.csv", index=False)
    options = ["--sampling-weights", "w", "--json", "--save", str(tmp_path / "model.json")]
    document = run_cli("regression", file, "y ~ .", *options).json
    assert document["n_obs"] == result.n_obs and "sandwich" in document["sampling_weights"]
    assert_allclose(bicpick.load(tmp_path / "model.json").predict(data), result.predict(data))


def test_refusals_name_the_next_step(survey):
    for formula, family, options, words in [
        ("Surv(time, event) ~ a", "cox", {"sampling_weights": "w"}, "sum over rows"),
        ("y ~ a + (1 | grade)", "gaussian", {"sampling_weights": "w"}, "sum over rows"),
        ("y ~ a", "gaussian", {"sampling_weights": "w", "frequencies": "count"}, "not both"),
        ("y ~ a", "gaussian", {"sampling_weights": "b"}, "Sampling weights must be numbers of at least 0"),
        ("y ~ a", "gaussian", {"sampling_weights": (survey.index == 0) + 1e-9}, "One row"),
        ("event ~ a", "binomial", {"weights": "w"}, "sampling_weights"),
        ("event ~ a", "binomial", {"frequencies": "w"}, "sampling_weights"),
    ]:
        with pytest.raises(BicpickError, match=words):
            select_regression(formula, survey, family, **options)
    with pytest.raises(BicpickError):
        bicpick.compare({w or "none": select_regression("y ~ a", survey, sampling_weights=w).best for w in ("w", None)})


def test_rounded_weights_are_told_from_a_table_of_counts(survey):
    def warns(formula, data):
        notes = select_regression(formula, data, "binomial", frequencies=data.w.round()).notes
        return any(note.code == "frequencies_like_weights" and note.is_grave for note in notes)

    cells = pd.MultiIndex.from_product([range(2), range(10), range(10)], names=["event", "a", "b"]).to_frame(
        index=False
    )
    assert warns("event ~ a + b", survey) and warns("event ~ C(grade)", survey)
    assert not warns("event ~ a + b", cells.assign(w=survey.w))
    assert not warns("event ~ a + b", survey.assign(w=survey["count"] + 1))


def test_a_dask_table_is_refused(survey):
    parts = pytest.importorskip("dask.dataframe").from_pandas(survey, npartitions=2)
    with pytest.raises(BicpickError, match="rows in memory"):
        select_regression("y ~ a", parts, sampling_weights="w")
