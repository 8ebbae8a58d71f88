"""Expected BICs are R 4.3's (lm, glm, mclust, factanal), or follow the conventions in docs/library-differences.md."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn import linear_model as lm
from sklearn.base import TransformerMixin
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler, TargetEncoder
from statsmodels.formula.api import ols, poisson

from bicpick import compare, score
from tests.adapters.expect import assert_fit, codes, message, refused

FACTORS = [f"f{j}" for j in range(6)]
EIGHT = ["x", "z", *FACTORS]


def scored(model, X, y=None):
    return score(model.fit(X, y), X, y)


@pytest.mark.parametrize(
    ("model", "columns", "response", "bic", "n_params", "is_penalised"),
    [
        (lm.LinearRegression(), ["x"], "y", 235.2655, 3, False),
        (lm.LinearRegression(fit_intercept=False), ["x"], "y", 241.7964, 2, False),
        (lm.LogisticRegression(C=np.inf), ["x"], "b", 84.3019, 2, False),
        (lm.LogisticRegression(), ["x"], "b", 84.3804, 2, True),
        (lm.LogisticRegression(C=np.inf), ["x"], "cat", 134.2482, 4, False),
        (lm.PoissonRegressor(alpha=0), ["x"], "cnt", 319.9506, 2, False),
        (lm.PoissonRegressor(), ["x"], "cnt", 324.4423, 2, True),
        (lm.GammaRegressor(alpha=0), ["x"], "pos", 139.8273, 3, False),
        (lm.Lasso(0.2), EIGHT, "y", 236.1888, 5, True),
        (lm.Ridge(50), EIGHT, "y", 250.6875, 5.4695, True),
        (lm.LassoLarsIC("bic"), ["x"], "y", 235.2655, 3, False),
    ],
    ids=str,
)
def test_supervised(d, model, columns, response, bic, n_params, is_penalised):
    fit = scored(model, d[columns], d[response])
    assert_fit(fit, bic, n_params)
    expected = {"penalised"} if is_penalised else set()
    assert codes(fit) - {"library_differs"} == expected | ({"overdispersion"} if response == "cnt" else set())


def test_the_default_penalty_is_named_with_its_repair(d):
    with pytest.warns(UserWarning, match="not the maximum.*C=np.inf"):
        assert_fit(scored(lm.LogisticRegression(), d[["x"]] / 100, d.b), 91.0855, 2, within=0.002)


def test_a_column_lost_to_the_solver_is_restored(d):
    fit = scored(lm.LinearRegression(), d[["x", "z"]] * [1, 1e7], d.y)
    assert (fit.n_params, round(fit.log_likelihood, 2)) == (4, -111.18)
    if "tol" in lm.LinearRegression().get_params():  # Before it had one, the solver lost nothing here.
        assert "tol=1e-12" in message(fit, "not_maximum")


def test_elastic_net_degrees_of_freedom_are_the_sensitivity_of_its_fitted_values(d):
    X, y = d[EIGHT].to_numpy(), d.y.to_numpy()
    model = lm.ElasticNet(0.3, tol=1e-14)
    nudged = [model.fit(X, y + 1e-5 * unit).predict(X) @ unit for unit in np.eye(60)]
    divergence = (nudged - model.fit(X, y).predict(X)).sum() / 1e-5
    assert score(model, X, y).n_params == pytest.approx(divergence + 1, abs=1e-3)


@pytest.mark.parametrize(("model", "plain"), [(lm.RidgeCV(), lm.Ridge), (lm.LassoCV(), lm.Lasso)])
def test_cross_validated_penalties(d, model, plain):
    fit = scored(model, d[EIGHT], d.y)
    assert fit.bic == pytest.approx(scored(plain(model.alpha_), d[EIGHT], d.y).bic, abs=1e-3)


def test_sample_weights_must_be_declared(d):
    model = lm.LinearRegression().fit(d[["x"]], d.y, sample_weight=d.w)
    assert_fit(score(model, d, d.y, weights=d.w), 244.3646, 3)
    assert_fit(score(model, d, d.y, frequencies=d.w), 662.0888, 3, 172)
    with refused("weights= or frequencies="):
        score(model, d, d.y)
    counts = lm.PoissonRegressor(alpha=0).fit(d[["x"]], d.cnt, sample_weight=d.w)
    assert_fit(score(counts, d, d.cnt, frequencies=d.w), 885.4375, 2, 172)
    assert "not_maximum" in codes(score(counts, d, d.cnt))


@pytest.mark.parametrize(
    "model", [lm.LinearRegression(), lm.Ridge(), lm.Lasso(0.1), GaussianMixture(), KMeans(2), PCA(1), FactorAnalysis(1)]
)
def test_held_out_rows_are_refused(d, model):
    model.fit(d[FACTORS][:30], d.y[:30])
    with refused("not fitted to these data"):
        score(model, d[FACTORS][30:], d.y[30:])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_penalised_fits_are_still_checked(d):
    for model, y in [(lm.LogisticRegression(), d.b), (lm.PoissonRegressor(), d.cnt)]:
        assert "not_maximum" in codes(score(model.fit(d[["x"]][:30], y[:30]), d[30:], y[30:]))
    assert "not_converged" in codes(scored(lm.Lasso(0.01, max_iter=1), d[EIGHT], d.y))


def test_input_types(d):
    X = d[["x"]]
    for features in (X.to_numpy(), X.to_numpy(np.float32), sparse.csr_array(X), pl.from_pandas(X), X.values.tolist()):
        fit = scored(lm.LinearRegression(), features, d.y.to_numpy())
        assert_fit(fit, 235.2655, 3)
        assert not fit.notes
    assert_fit(scored(lm.LogisticRegression(C=np.inf), X, d.b.map({0: "yes", 1: "no"})), 84.3019, 2)


def test_one_table_serves_models_of_different_columns(d):
    models = {name: lm.LinearRegression().fit(d[list(name)], d.y) for name in ("x", "z", "xz")}
    assert_fit(compare(models, d, d.y).best, 235.2655, 3)
    with refused("Model 'x'.*own X"):
        compare(models, d[["x", "z"]].to_numpy(), d.y)


def test_pipelines(d):
    cubic = make_pipeline(PolynomialFeatures(3), StandardScaler(), lm.LinearRegression())
    assert_fit(scored(cubic, d[["x"]], d.y), score(ols("y ~ x + I(x**2) + I(x**3)", d).fit()).bic, 5)
    columns = make_column_transformer((OneHotEncoder(), ["g"]), ("passthrough", ["x"]))
    by_formula = score(ols("y ~ x + C(g)", d).fit())
    assert_fit(scored(make_pipeline(columns, lm.LinearRegression()), d, d.y), by_formula.bic, by_formula.n_params)
    assert_fit(scored(make_pipeline(lm.LinearRegression()), d[["x"]], d.y), 235.2655, 3)
    chosen = make_pipeline(SelectKBest(f_regression, k=1), lm.LinearRegression())
    assert "looking at y" in message(scored(chosen, d[EIGHT], d.y), "selected")
    with refused("learns from y"):
        scored(make_pipeline(TargetEncoder(), lm.LinearRegression()), d[["g"]], d.y)
    with refused("transformed columns"):
        scored(make_pipeline(StandardScaler(), GaussianMixture()), d[["c1", "c2"]])


@pytest.mark.parametrize(
    ("kind", "bic", "n_params"),
    [("full", 535.8208, 17), ("tied", 515.1607, 11), ("diag", 527.5751, 14), ("spherical", 517.2133, 11)],
)
def test_gaussian_mixture(d, kind, bic, n_params):
    fit = scored(GaussianMixture(3, covariance_type=kind, random_state=0), d[["c1", "c2"]])
    assert_fit(fit, bic, n_params)
    assert not fit.notes


def test_reg_covar_is_absolute(d):
    assert "reg_covar" in message(scored(GaussianMixture(3, random_state=0), d[["c1", "c2"]] * 1e-4), "not_maximum")
    tied = np.random.default_rng(0).normal(size=(200, 1)).round()
    ranking = compare({count: GaussianMixture(count, random_state=0).fit(tied) for count in (1, 5)}, tied)
    assert ranking.best.name == "1"
    assert ranking.row("5").status.startswith("degenerate")


def test_kmeans(d):
    assert_fit(scored(KMeans(3, n_init=3, random_state=0), d[["c1", "c2"]]), 509.8997, 9)


def test_kmeans_beside_a_mixture_is_rescored_as_one(d):
    X = d[["x", "z"]].to_numpy()
    model = KMeans(2, random_state=0).fit(X)
    ranking = compare({"k-means": model, "mixture": GaussianMixture().fit(X)}, X)
    parts = zip(np.bincount(model.labels_) / 60, model.cluster_centers_, strict=True)
    density = sum(share * stats.multivariate_normal(mean, model.inertia_ / 120).pdf(X) for share, mean in parts)
    assert ranking["k-means"].log_likelihood == pytest.approx(np.log(density).sum())
    assert "rescored_as_mixture" in codes(ranking)
    assert "rescored_as_mixture" not in codes(compare([model, KMeans(3).fit(X)], X))


@pytest.mark.parametrize("whiten", [False, True])
def test_pca(d, whiten):
    assert_fit(scored(PCA(2, whiten=whiten), d[FACTORS]), 966.5748, 18)


def test_the_last_principal_component_makes_no_new_model(d):
    X = d[FACTORS]
    ranking = compare({count: PCA(count).fit(X) for count in (2, 5, 6)}, X)
    assert ranking["5"].bic == ranking["6"].bic == pytest.approx(scored(GaussianMixture(reg_covar=0), X).bic)
    assert ranking.posterior["2"] == pytest.approx(compare({q: PCA(q).fit(X) for q in (2, 5)}, X).posterior["2"])


def test_factor_analysis_is_taken_to_its_maximum(d):
    assert_fit(scored(FactorAnalysis(2), d[FACTORS]), 983.5242, 23, within=1e-3)
    assert scored(FactorAnalysis(5), d[FACTORS]).n_params == 27


def test_refusals(d):
    X, line = d[["x"]], lm.LinearRegression().fit(d[["x"]], d.y)
    for match, call in {
        "pass them as X": lambda: score(line),
        "as y": lambda: score(line, X),
        "one column of 60 values": lambda: score(line, X, d.y[:9]),
        "lacks 'x'": lambda: score(line, d[["z"]], d.y),
        "missing or infinite": lambda: score(line, X, d.y.where(d.x > 0)),
        "not fitted": lambda: score(lm.Ridge(), X, d.y),
        "Pipeline is not fitted": lambda: score(make_pipeline(StandardScaler(), lm.Ridge()), X, d.y),
        "several responses": lambda: scored(lm.LinearRegression(), X, d[["y", "z"]]),
        "class_weight": lambda: scored(lm.LogisticRegression(class_weight="balanced"), X, d.b),
        "has the class 2": lambda: score(lm.LogisticRegression().fit(X, d.b), X, d["cat"]),
        "RandomForestRegressor.*will not guess": lambda: scored(RandomForestRegressor(2), X, d.y),
        "Mine.*will not guess": lambda: scored(type("Mine", (lm.LinearRegression,), {})(), X, d.y),
    }.items():
        with refused(match):
            call()


@pytest.mark.parametrize(
    "model",
    [lm.Ridge(), lm.RidgeCV(), lm.Lasso(0.1), lm.ElasticNet(0.1), lm.LassoLars(0.1), GaussianMixture(), PCA(1)],
    ids=str,
)
def test_other_standardised_columns_are_refused(d, model):
    own, other = (StandardScaler().fit_transform(d[names]) for names in (["x", "y"], ["z", "f0"]))
    assert scored(model, own, d.y).ok
    with refused("not fitted to these data"):
        score(model, other, d.y)


@pytest.mark.parametrize(
    ("model", "response"),
    [
        (lm.LogisticRegression(), "b"),
        (lm.LogisticRegression(C=0.1), "cat"),
        (lm.LogisticRegression(solver="liblinear", l1_ratio=1), "b"),
        (lm.PoissonRegressor(), "cnt"),
        (lm.GammaRegressor(), "pos"),
    ],
    ids=str,
)
def test_penalised_slopes_are_checked_against_the_columns(d, model, response):
    own, other = (StandardScaler().fit_transform(d[[name]]) for name in "xz")
    assert "not_maximum" not in codes(scored(model, own, d[response]))
    assert "not_maximum" in codes(score(model, other, d[response]))


def test_a_ridge_solver_that_stops_short_is_flagged_and_not_refused(d):
    assert "not_maximum" in codes(scored(lm.Ridge(solver="lsqr"), d[["x", "z"]] * [1, 1e6], d.y))


def test_poisson_rates_weighted_by_exposure_are_counts(d):
    rates = d.cnt / d.m
    model = lm.PoissonRegressor(alpha=0, tol=1e-10).fit(d[["x"]], rates, sample_weight=d.m)
    ranking = compare([score(model, d, rates, weights=d.m), poisson("cnt ~ x", d, exposure=d.m).fit(disp=0)])
    assert ranking.rows[1].delta < 1e-6
    assert codes(ranking) == {"near_tie", "overdispersion"}


@pytest.mark.parametrize(
    "form", [sparse.csr_array, np.float32, lambda X: np.float32(X + 1000)], ids=["sparse", "single", "both"]
)
def test_pca_of_sparse_or_single_precision_columns(d, form):
    X = form(np.tile(d[FACTORS].to_numpy(), (20, 1)))
    assert scored(PCA(2), X).log_likelihood == pytest.approx(20 * -446.4383, abs=0.1)


def test_mini_batches_without_labels(d):
    X = d[["c1", "c2"]]
    fits = [scored(MiniBatchKMeans(3, compute_labels=keep, n_init=3, random_state=0), X) for keep in (True, False)]
    assert fits[0].bic == fits[1].bic
    # Its centres are not quite the means, and the note says by how much.
    assert f"at least {(fits[1].bic - 509.8997) / 2:.2g} " in message(fits[1], "not_maximum")


def test_a_step_that_is_only_a_transformer_mixin(d):
    class Doubled(TransformerMixin):
        def fit(self, X, y=None):
            return self

        def transform(self, X):
            return 2 * X

    assert_fit(scored(make_pipeline(Doubled(), lm.LinearRegression()), d[["x"]], d.y), 235.2655, 3)


def test_the_logistic_schemes_of_version_1_6(d):
    several, two = (lm.LogisticRegression(C=np.inf).fit(d[["x"]], d[name]) for name in ("cat", "b"))
    several.multi_class = "ovr"
    with refused("one against the rest.*Refit"):
        score(several, d, d["cat"])
    two.multi_class, two.coef_, two.intercept_ = "multinomial", two.coef_ / 2, two.intercept_ / 2
    assert not score(two, d, d.b).notes
