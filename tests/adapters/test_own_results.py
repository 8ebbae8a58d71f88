"""bicpick's searches beside other libraries' fits of the same models."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression
from sklearn.mixture import GaussianMixture
from statsmodels.formula.api import glm, logit, negativebinomial, ols, poisson, wls

import bicpick
from bicpick import compare, score
from tests.adapters.expect import assert_fit, codes, refused

F = sm.families


@pytest.mark.parametrize(
    ("formula", "options", "theirs"),
    [
        ("y ~ x", {}, lambda d: ols("y ~ x", d).fit()),
        ("y ~ x", {"weights": "w"}, lambda d: wls("y ~ x", d, weights=d.w).fit()),
        ("y ~ x", {"frequencies": "w"}, lambda d: ols("y ~ x", d.loc[d.index.repeat(d.w)]).fit()),
        ("b ~ x", {"family": "binomial"}, lambda d: logit("b ~ x", d).fit(disp=0)),
        (
            "s ~ x",
            {"family": "binomial", "trials": "m"},
            lambda d: glm("s + I(m - s) ~ x", d, family=F.Binomial()).fit(),
        ),
        ("cnt ~ x", {"family": "poisson"}, lambda d: poisson("cnt ~ x", d).fit(disp=0)),
        ("cnt ~ x", {"family": "negbin"}, lambda d: negativebinomial("cnt ~ x", d).fit(disp=0)),
        ("pos ~ x", {"family": "gamma"}, lambda d: glm("pos ~ x", d, family=F.Gamma(F.links.Log())).fit()),
    ],
)
def test_regressions(d, formula, options, theirs):
    result = bicpick.select_regression(formula, d, **options)
    ranking = compare({"search": result, "fit": result.best, "model": result.best.model, "theirs": theirs(d)})
    assert ranking.rows[-1].delta < 1e-4


def test_a_search_on_the_logarithm_gets_its_jacobian(d):
    d["small"] = d.pos / 100
    searches = {formula: bicpick.select_regression(formula, d) for formula in ("log(small) ~ x", "small ~ x")}
    assert [fit.bic for fit in compare(searches)] == pytest.approx([-418.4027, -387.6904], abs=1e-4)
    assert score(searches["log(small) ~ x"].best.model).bic == searches["log(small) ~ x"].best.bic


def test_distributions(d):
    lognormal = bicpick.select_distribution(d.pos, families=["lognormal"])
    assert compare([lognormal, lognormal.best.model, ols("np.log(pos) ~ 1", d).fit()]).rows[-1].delta < 1e-6
    rounded = bicpick.select_distribution(d.cnt, families=["normal"])
    ranking = compare({"normal": rounded.best.model, "poisson": poisson("cnt ~ 1", d).fit(disp=0)})
    assert ranking["normal"].bic == rounded.best.bic
    with refused("not on one scale"):
        compare([rounded, stats.norm(*stats.norm.fit(d.cnt))], d.cnt)


def test_kmeans(d):
    X = d[["c1", "c2"]]
    ours = bicpick.select_kmeans(X, 3, ["EII"])
    models = {"search": ours, "model": ours.best.model, "theirs": KMeans(3, n_init=3, random_state=0).fit(X)}
    for fit in (partitions := compare(models, X)):
        assert_fit(fit, 509.8997, 9)
    assert codes(partitions).isdisjoint({"rescored_as_mixture", "rounding_differs"})

    X = d[["x", "z"]]
    overlapping = bicpick.select_kmeans(X, 2, ["EII"])
    ranking = compare({"k-means": overlapping, "mixture": GaussianMixture().fit(X)}, X)
    assert ranking["k-means"].bic == overlapping.best.model.as_mixture().bic < overlapping.best.bic
    assert "rescored_as_mixture" in codes(ranking)


def test_mixtures(d):
    X = d[["c1", "c2"]]
    ours = bicpick.select_mixture(X, 3, ["VVV"])
    ranking = compare([ours, ours.best.model, GaussianMixture(3, random_state=0).fit(X)], X)
    for fit in ranking:
        assert_fit(fit, 535.8208, 17, within=1e-3)
    assert "rescored_as_mixture" in codes(compare([ours, bicpick.select_kmeans(X, 3, ["EII"])]))


def test_partitions_of_rounded_data_are_not_scored_alike(d):
    X = d[["c1", "c2"]].round()
    assert "rounding_differs" in codes(compare([bicpick.select_kmeans(X, 3, ["EII"]), KMeans(3).fit(X)], X))


def test_a_model_is_remembered_only_while_it_lives(d):
    model = bicpick.select_regression("y ~ x", d).best.model
    assert_fit(score(model), 235.2655, 3)
    with refused("pass the Fit"):
        score(pickle.loads(pickle.dumps(model)))
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_a_users_model_is_never_remembered(d):
    model = LinearRegression().fit(d[["x"]], d.y)
    before = compare([model], d, d.y).best.bic
    assert score(model.fit(d[["x"]], 2 * d.y), d, 2 * d.y).bic == pytest.approx(before + 120 * np.log(2))
