"""What scikit-learn asks of any estimator."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import bicpick
from bicpick.estimators import ClustersBIC, KMeansBIC, MixtureBIC, SubsetClassifier, SubsetRegressor

ESTIMATORS = [ClustersBIC("1-3"), KMeansBIC(), MixtureBIC(), SubsetRegressor(), SubsetClassifier(max_terms=3)]
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)


@pytest.fixture
def problem():
    """Two groups along 'signal', and a response that suits all the estimators."""
    random = np.random.default_rng(1)
    X = pd.DataFrame(random.normal(size=(120, 3)), columns=["noise", "signal", "more noise"])
    X["signal"] += 8 * random.integers(2, size=120)
    return X, (X["signal"] + 2 * random.normal(size=120) > 4).astype(int)


@estimator_checks.parametrize_with_checks(ESTIMATORS)
@pytest.mark.long
def test_check_estimator(estimator, check):
    check(estimator)


@every_estimator
@pytest.mark.long
def test_checks_of_names_that_check_estimator_leaves_out(estimator):
    checks = ["check_dataframe_column_names_consistency"]
    if hasattr(estimator, "transform"):
        checks += ["check_transformer_get_feature_names_out", "check_transformer_get_feature_names_out_pandas"]
        checks += ["check_get_feature_names_out_error", "check_set_output_transform"]
        checks += ["check_set_output_transform_pandas", "check_global_output_transform_pandas"]
    for check in checks:
        getattr(estimator_checks, check)(type(estimator).__name__, clone(estimator))


@every_estimator
@pytest.mark.long
def test_cross_validation_in_processes_agrees_with_one_process(estimator, problem):
    pipeline = make_pipeline(StandardScaler(), estimator)
    serial, parallel = (cross_val_score(pipeline, *problem, cv=2, n_jobs=n, error_score="raise") for n in (1, 2))
    assert np.isfinite(serial).all()
    assert_allclose(parallel, serial)


@pytest.mark.parametrize(
    ("estimator", "name", "values"),
    [
        (KMeansBIC(), "n_clusters", [1, 2]),
        (MixtureBIC(families="EII"), "n_clusters", [1, 2]),
        (SubsetRegressor(), "max_terms", [0, 1]),
        (SubsetClassifier(), "max_terms", [0, 1]),
    ],
)
def test_grid_search_prefers_the_truth(estimator, name, values, problem):
    search = GridSearchCV(estimator, {name: values}, cv=2, error_score="raise").fit(*problem)
    assert search.best_params_ == {name: values[1]}


@every_estimator
def test_a_pickle_keeps_the_comparison_and_can_be_scored(estimator, problem):
    fitted = clone(estimator).fit(*problem)
    copy = pickle.loads(pickle.dumps(fitted))
    assert copy.comparison_.to_dict() == fitted.comparison_.to_dict()
    assert_array_equal(copy.predict(problem[0]), fitted.predict(problem[0]))
    assert bicpick.score(copy).bic == fitted.comparison_.best.bic
    with pytest.raises(bicpick.BicpickError, match="not fitted"):
        bicpick.score(clone(fitted))


@every_estimator
def test_doubts_come_as_one_warning_at_the_callers_line(estimator, problem):
    X, y = problem
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted = clone(estimator).fit(X[:14], y[:14])
    assert [(warning.category, warning.filename) for warning in caught] == [(bicpick.BicpickWarning, __file__)]
    assert all(note.message in str(caught[0].message) for note in fitted.comparison_.notes if note.doubt)


def test_random_state_and_n_jobs_as_scikit_learn_spells_them(problem):
    def seed(**options):
        return KMeansBIC(2, **options).fit(problem[0]).comparison_.seed

    assert (seed(), seed(random_state=7, n_jobs=-2)) == (0, 7)
    assert seed(random_state=np.random.RandomState(3)) == seed(random_state=np.random.RandomState(3), n_jobs=-1)
    assert seed(random_state=None) != seed(random_state=None)


def test_the_missing_extra_names_its_install_command():
    script = "import sys; sys.modules['sklearn'] = None; import bicpick.estimators"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.stderr.splitlines()[-1].endswith('pip install ".[sklearn]"')
