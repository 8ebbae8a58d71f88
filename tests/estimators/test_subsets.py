import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bicpick
from bicpick.estimators import SubsetClassifier, SubsetRegressor

TRUE_COLUMNS = [1, 4]


@pytest.fixture
def X():
    """The first column is constant, and the fourth repeats the second."""
    values = np.random.default_rng(0).normal(size=(300, 5))
    values[:, 0], values[:, 3] = 2.0, values[:, 1]
    return values


@pytest.fixture
def y(X):
    return 1 + X[:, TRUE_COLUMNS] @ [1.0, -0.7] + np.random.default_rng(1).normal(size=300)


@pytest.fixture
def birds(penguins):
    return penguins.dropna().drop(columns="body_mass_g"), penguins.dropna()["body_mass_g"]


@pytest.mark.parametrize("average", [True, False])
def test_coefficients_line_up_with_the_columns(X, y, average):
    fitted, truth = SubsetRegressor(average=average).fit(X, y), LinearRegression().fit(X[:, TRUE_COLUMNS], y)
    assert fitted.get_support(indices=True).tolist() == TRUE_COLUMNS
    assert_allclose(fitted.coef_, [0, truth.coef_[0], 0, 0, truth.coef_[1]])
    assert_allclose(fitted.predict(X), X @ fitted.coef_ + fitted.intercept_)
    assert_array_equal(fitted.transform(X), X[:, TRUE_COLUMNS])
    assert fitted.inclusion_.round().tolist() == [0, 1, 0, 0, 1] if average else fitted.inclusion_ is None


def test_averaged_coefficients_give_the_averaged_predictions(X, y):
    fitted = SubsetRegressor(predict_with="average").fit(X, y)
    assert fitted.coef_[2] != 0 and not fitted.support_[2]
    assert_allclose(fitted.predict(X), X @ fitted.coef_ + fitted.intercept_)


def test_a_forced_constant_has_no_slope(X, y):
    fitted = SubsetRegressor(force=["x0", "x2"]).fit(X, y)
    assert fitted.get_support(indices=True).tolist() == [0, 1, 2, 4]
    assert_allclose(fitted.predict(X), X @ fitted.coef_ + fitted.intercept_)


def test_no_column_may_be_chosen(X, y):
    fitted = SubsetRegressor().fit(X[:, [0, 2]], y)
    assert fitted.coef_.tolist() == [0, 0]
    assert_allclose(fitted.predict(X[:4, [0, 2]]), np.full(4, y.mean()))


def test_counts_against_statsmodels(X, y):
    counts = np.random.default_rng(2).poisson(np.exp(1 + X[:, TRUE_COLUMNS] @ [0.5, -0.3]))
    fitted = SubsetRegressor("poisson").fit(X, counts)
    truth = sm.Poisson(counts, sm.add_constant(X[:, TRUE_COLUMNS])).fit(disp=False)
    assert_allclose([fitted.intercept_, *fitted.coef_[TRUE_COLUMNS]], truth.params, rtol=1e-6)
    assert_allclose(fitted.predict(X), truth.predict(), rtol=1e-6)


def test_the_classifier_against_scikit_learns(X, y):
    labels, chosen = np.where(y > 1, "high", "low"), X[:, TRUE_COLUMNS]
    fitted, truth = SubsetClassifier().fit(X, labels), LogisticRegression(C=1e12, tol=1e-10).fit(chosen, labels)
    assert_array_equal(fitted.classes_, truth.classes_)
    assert_allclose(fitted.coef_[:, TRUE_COLUMNS], truth.coef_, rtol=1e-5)
    assert_allclose(fitted.intercept_, truth.intercept_, atol=1e-5)
    assert_allclose(fitted.predict_proba(X), truth.predict_proba(chosen), atol=1e-5)
    assert_array_equal(fitted.predict(X), truth.predict(chosen))
    result = bicpick.compare({"ours": fitted, "theirs": bicpick.score(truth, chosen, labels)})
    assert result["ours"].bic == pytest.approx(result["theirs"].bic)


def test_three_classes_one_against_the_rest(penguins):
    rows = penguins.dropna()
    X = rows.select_dtypes("number")
    assert OneVsRestClassifier(SubsetClassifier()).fit(X, rows["species"]).score(X, rows["species"]) > 0.95


@pytest.mark.parametrize("as_table", [pd.DataFrame, lambda frame: pl.DataFrame(frame.to_dict("list"))])
def test_factors_are_chosen_whole(birds, as_table):
    X, y = birds
    fitted = SubsetRegressor().fit(as_table(X), y)
    result = bicpick.select_regression("body_mass_g ~ .", X.assign(body_mass_g=y))
    assert fitted.comparison_.to_dict() == result.to_dict()
    assert fitted.get_feature_names_out().tolist() == result.best.model.terms == list(X.columns.drop("island"))
    assert_allclose(fitted.coef_, [np.nan, 0, *result.coefficients["estimate"][list(X.columns[2:5])], np.nan])
    assert_allclose(fitted.predict(as_table(X[:5])), result.predict(X[:5]))


def test_a_selected_table_keeps_its_index_and_types(birds):
    X, y = birds
    selected = SubsetRegressor().set_output(transform="pandas").fit_transform(X, y)
    pd.testing.assert_frame_equal(selected, X.drop(columns="island"))


@pytest.mark.parametrize("response", ["y", "a`b", "1", "log(y) ~ .", ""])
def test_names_are_never_formula_text(response):
    names = ["y", "1/0", "raise SystemExit", "a`b", "Intercept", "u:v", "-1", ".", "_column0_", "y_"]
    random = np.random.default_rng(3)
    frame, slopes = pd.DataFrame(random.normal(size=(200, 10)), columns=names), np.arange(1.0, 11)
    fitted = SubsetRegressor().fit(frame, (frame @ slopes + 20 + random.normal(size=200) / 100).rename(response))
    assert fitted.get_feature_names_out().tolist() == names
    assert_allclose([*fitted.coef_, fitted.intercept_], [*slopes, 20], atol=0.01)


def test_sample_weight_sets_the_number_of_observations(X, y):
    counts = np.arange(300) % 3
    weighted = SubsetRegressor().fit(X, y, sample_weight=counts).comparison_
    assert weighted.best.bic == pytest.approx(
        SubsetRegressor().fit(X.repeat(counts, 0), y.repeat(counts)).comparison_.best.bic
    )
    with pytest.raises(bicpick.BicpickError, match="whole numbers"):
        SubsetRegressor().fit(X, y, sample_weight=counts / 2)


def test_pipelines_can_be_compared(X, y):
    models = {
        "last step": make_pipeline(StandardScaler(), SubsetRegressor()).fit(X, y),
        "selector": make_pipeline(SubsetRegressor(), LinearRegression()).fit(X, y),
    }
    result = bicpick.compare(models, X, y)
    assert result["last step"].bic == pytest.approx(result["selector"].bic)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, {"sex": lambda X: X["sex"].shift()}, "missing values in 'sex'"),
        ({}, {"tag": lambda X: "bird " + X.index.astype(str)}, "cannot be predictors.*'tag'"),
        ({}, {"seen": pd.Timestamp("2020-01-01")}, "cannot be predictors.*'seen'"),
        ({"family": "binomial"}, {}, "SubsetClassifier"),
        ({"predict_with": "average", "average": False}, {}, "set average=True"),
        ({"predict_with": "bset"}, {}, "Did you mean 'best'"),
    ],
)
def test_refusals(birds, options, change, message):
    with pytest.raises(bicpick.BicpickError, match=message):
        SubsetRegressor(**options).fit(birds[0].assign(**change), birds[1])
