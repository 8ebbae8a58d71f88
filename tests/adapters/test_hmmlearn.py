"""The truth is a sum over every path of states, and the dimension of each model counted by hand."""

from itertools import product

import numpy as np
import pytest
from hmmlearn import hmm
from scipy import stats
from sklearn.mixture import GaussianMixture

from bicpick import compare, score
from tests.adapters.expect import codes, message, refused

TIGHT = {"n_iter": 300, "tol": 1e-5, "random_state": 1}


@pytest.fixture
def X():
    random = np.random.default_rng(0)
    return random.normal(size=(120, 2)) + 5 * (np.arange(120) // 15 % 2)[:, None]


def test_the_likelihood_is_the_sum_over_paths(X):
    counts, lengths = np.abs(X[:, :1]).round().astype(int), [4] * 30
    model = hmm.PoissonHMM(2, **TIGHT).fit(counts, lengths)
    chances = sum(
        model.startprob_[path[0]]
        * model.transmat_[path[:-1], path[1:]].prod()
        * stats.poisson.pmf(counts.reshape(30, 4), model.lambdas_[path, 0]).prod(axis=1)
        for path in product((0, 1), repeat=4)
    )
    fit = score(model, counts, lengths=lengths)
    assert (fit.log_likelihood, fit.n_params, fit.n_obs) == (pytest.approx(np.log(chances).sum()), 5, 120)
    assert codes(fit) == {"convention"}
    with refused("lengths="):
        score(model, counts)
    with refused("add up to the 120 rows"):
        score(model, counts, lengths=[4, 4])


@pytest.mark.parametrize(("kind", "n_covariances"), [("full", 6), ("tied", 3), ("diag", 4), ("spherical", 2)])
def test_gaussian_counts(X, kind, n_covariances):
    fit = score(hmm.GaussianHMM(2, kind, **TIGHT).fit(X), X)
    assert (fit.n_params, codes(fit)) == (1 + 2 + 4 + n_covariances, {"convention"})


def test_one_state_is_a_normal_distribution(X):
    assert compare([hmm.GaussianHMM(1, "full").fit(X), GaussianMixture().fit(X)], X).rows[1].delta < 1e-3


def test_counts_that_hmmlearn_gets_wrong(X):
    mixed = score(hmm.GMMHMM(2, n_mix=2, covariance_type="tied", random_state=0).fit(X), X)
    assert list(mixed.parameter_counts.values()) == [1, 2, 8, 2, 6]
    symbols = 1 + np.digitize(X[:, :1], [0, 3])
    assert score(hmm.CategoricalHMM(2, **TIGHT).fit(symbols), symbols).parameter_counts["emissions"] == 4
    left_to_right = hmm.GaussianHMM(2, params="tmc", init_params="mc", **TIGHT)
    left_to_right.startprob_, left_to_right.transmat_ = np.array([1.0, 0]), np.array([[0.5, 0.5], [0, 1]])
    assert score(left_to_right.fit(X), X).parameter_counts == {"transitions": 1, "means": 4, "covariances": 4}


def test_too_few_steps_and_a_prior_in_small_units_are_doubted(X):
    assert "n_iter" in message(score(hmm.GaussianHMM(2, n_iter=1, random_state=0).fit(X), X), "not_maximum")
    small = X / 200
    assert "covars_prior=0" in message(score(hmm.GaussianHMM(2, **TIGHT).fit(small), small), "not_maximum")


def test_a_state_on_tied_values_is_excluded(X):
    floored = np.maximum(X[:, :1], 2.7)
    assert score(hmm.GaussianHMM(2, **TIGHT).fit(floored), floored).status.startswith("degenerate")


def test_refusals(X):
    model = hmm.GaussianHMM(2, **TIGHT).fit(X)
    for match, call in {
        "not fitted;": lambda: score(hmm.GaussianHMM(), X),
        "pass them as X": lambda: score(model),
        "2 columns": lambda: score(model, X[:, :1]),
        "not fitted to these data": lambda: score(model, X + 1),
    }.items():
        with refused(match):
            call()
