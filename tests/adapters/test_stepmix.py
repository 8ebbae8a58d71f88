"""The truth is poLCA's and mclust's BIC, and likelihoods written out from the fitted parameters."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.mixture import GaussianMixture
from stepmix import StepMix

from bicpick import compare, score, select_clusters
from tests.adapters.expect import assert_fit, codes, message, refused

pytestmark = pytest.mark.filterwarnings("ignore:::stepmix", "ignore::UserWarning")


def stepmix(n_classes, measurement, **options):
    return StepMix(
        n_classes, measurement=measurement, **{"random_state": 0, "progress_bar": 0, "abs_tol": 1e-8, **options}
    )


@pytest.fixture
def items():
    """Stouffer and Toby's four items on role conflict, coded 1 and 2 as in poLCA's `values`."""
    counts = [20, 2, 9, 2, 6, 1, 4, 1, 38, 7, 24, 6, 25, 6, 23, 42]
    return 1 + (np.arange(16)[:, None] >> [3, 2, 1, 0] & 1), np.array(counts)


def test_latent_classes_equal_polca_whatever_the_coding(items):
    cells, counts = items
    rows = np.repeat(cells, counts, axis=0)
    fits = [
        score(stepmix(2, "categorical").fit(rows), rows),
        score(stepmix(2, "binary").fit(cells - 1, sample_weight=counts), cells - 1, frequencies=counts),
    ]
    for fit in compare([*fits, select_clusters(rows, 2, types="categorical")]):
        assert_fit(fit, 1057.3128, 9, 216, within=2e-3)
    assert "codes that never occur" in message(fits[0], "library_differs")
    assert "not_identified" in codes(score(stepmix(4, "binary", max_iter=5).fit(rows - 1), rows - 1))


@pytest.mark.parametrize(
    ("kind", "bic", "n_params"), [("full", 535.8208, 17), ("diag", 527.5751, 14), ("spherical_nan", 517.2133, 11)]
)
def test_profiles_equal_mclust(d, kind, bic, n_params):
    X = d[["c1", "c2"]]
    model = stepmix(3, f"gaussian_{kind}", n_init=3).fit(X)
    assert_fit(compare({"it": model, "normal": GaussianMixture().fit(X)}, d)["it"], bic, n_params, within=2e-3)


def test_mixed_columns_with_gaps_and_a_covariate(d):
    parts = {"u": {"model": "gaussian_unit_nan", "n_columns": 1}, "v": {"model": "binary_nan", "n_columns": 1}}
    X = d[["c1", "b"]].astype(float)
    X.loc[:2, "b"] = X.loc[0, "c1"] = np.nan
    model = stepmix(2, parts, structural="covariate").fit(X, d[["x"]])
    found = model.get_parameters()
    shares = special.softmax(np.c_[np.ones(60), d.x] @ found["structural"]["beta"].T, axis=1)
    first = stats.norm.pdf(X[["c1"]], found["measurement"]["u"]["means"].T)
    second = stats.bernoulli.pmf(X[["b"]], found["measurement"]["v"]["pis"].T)
    by_hand = np.log((shares * np.nan_to_num(first, nan=1) * np.nan_to_num(second, nan=1)).sum(axis=1)).sum()
    assert_fit(score(model, X, d[["x"]]), 6 * np.log(59) - 2 * by_hand, 6, 59)


def test_stepwise_estimates_are_not_the_maximum(d):
    model = stepmix(2, "continuous", structural="continuous", n_steps=3).fit(d[["f0"]], d[["f1"]])
    assert "n_steps=1" in message(score(model, d), "not_maximum")


def test_refusals(d):
    model = stepmix(2, "continuous").fit(d[["c1"]])
    for match, call in {
        "not fitted;": lambda: score(StepMix(), d),
        "pass them as X": lambda: score(model),
        "not fitted to these data": lambda: score(model, d[["c1"]] * 2),
        "only for 0 and 1": lambda: score(stepmix(2, "binary", max_iter=2).fit(d[["cnt"]]), d),
    }.items():
        with refused(match):
            call()
