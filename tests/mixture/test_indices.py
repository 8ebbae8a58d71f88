"""The table of fit indices, against memberships that SciPy computes from the reported parameters."""

import io
import math
import pickle
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, xlogy
from scipy.stats import norm

from bicpick import select_mixture
from bicpick.clustering.data import ClusterData
from bicpick.clustering.indices import indices_table

pytestmark = pytest.mark.filterwarnings("ignore::bicpick.BicpickWarning")


def two_groups(n_rows):
    random = np.random.default_rng(0)
    return random.normal(4.0 * (random.random(n_rows) < 0.3))


@cache
def tallied():
    values, counts = two_groups(300), np.random.default_rng(1).integers(1, 4, 300)
    return np.repeat(values, counts), select_mixture(values, range(1, 5), frequencies=counts)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_the_indices_follow_their_definitions(count):
    values, result = tallied()
    row, model, n = result.fit_indices().loc[count], result.at(count).model, len(values)
    joint = np.log(model.weights) + norm.logpdf(values[:, None], model.means[:, 0], model.covariances[:, 0, 0] ** 0.5)
    densities = logsumexp(joint, axis=1)
    shares, deviance = np.exp(joint - densities[:, None]), -2 * densities.sum()
    p = 3 * count - 1 if row["family"] == "V" else 2 * count
    expected = {
        "log_likelihood": -deviance / 2,
        "n_params": p,
        "aic": deviance + 2 * p,
        "bic": deviance + p * math.log(n),
        "sabic": deviance + p * math.log((n + 2) / 24),
        "caic": deviance + p * (math.log(n) + 1),
        "icl": deviance + p * math.log(n) - 2 * np.log(shares.max(axis=1)).sum(),
        "entropy": 1 + xlogy(shares, shares).sum() / n / math.log(count) if count > 1 else math.nan,
        "smallest_share": np.bincount(shares.argmax(axis=1), minlength=count).min() / n,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-8, nan_ok=True)
    assert row["converged"]
    assert 1 <= row["n_reached"] <= row["n_starts"]
    assert result.row(f"{row['family']},{count}").score == row["bic"]


def test_noise_is_a_class_for_the_entropy_but_never_the_smallest():
    result = select_mixture(np.r_[two_groups(200), -30, 25, 40], 2, "E", noise=True)
    row, model = result.fit_indices().loc[2], result.best.model
    assert row["entropy"] == pytest.approx(1 + xlogy(model.memberships, model.memberships).sum() / 203 / math.log(3))
    assert row["smallest_share"] == model.sizes.min() / 203 > model.noise_size / 203


def test_every_output_has_the_table():
    result = tallied()[1]
    indices = result.fit_indices()
    pd.testing.assert_frame_equal(pd.DataFrame(result.to_dict()["fit_indices"]).set_index("n_clusters"), indices)
    exported = pd.read_csv(io.StringIO(result.to_csv())).dropna(subset="sabic").set_index("n_clusters").sort_index()
    pd.testing.assert_frame_equal(exported[indices.columns], indices)
    for text in (result.to_text(), result.to_markdown(), result.to_latex(), result._repr_html_()):
        assert f"{indices.loc[3, 'sabic']:.2f}" in text
        assert f"{indices.loc[3, 'n_reached']}/{indices.loc[3, 'n_starts']}" in text


@pytest.mark.parametrize("size", [1, 1e3, 1e4, 1e7])
def test_the_table_fits_the_terminal(size):
    indices = tallied()[1].fit_indices().assign(n_starts=1000, n_reached=100)
    indices[["aic", "bic", "sabic", "caic", "icl"]] *= -size
    assert max(map(len, indices_table(indices).to_text().splitlines())) <= 100


def test_on_many_rows_unconverged_counts_are_marked_and_can_be_run_on():
    result = select_mixture(two_groups(6_000), range(1, 5), "E")
    left, finished = result.fit_indices(), result.fit_indices(converge=True)
    assert not left.loc[4, "converged"]
    assert " *4  " in result.to_text()
    assert finished["converged"].all()
    assert (finished["log_likelihood"] >= left["log_likelihood"]).all()
    assert finished[["n_starts", "n_reached"]].equals(left[["n_starts", "n_reached"]])
    assert result.fit_indices().equals(left)


def test_a_long_dask_table_is_printed_without_a_pass(monkeypatch):
    frame = pd.DataFrame({"x": two_groups(250_000)})
    result = select_mixture(dd.from_pandas(frame, 3), [1, 2], "E")
    assert result.data.is_sampled
    shares = result.best.model.predict_proba(frame)
    monkeypatch.setattr(ClusterData, "total", lambda *_: pytest.fail("A pass was started."))
    assert "Fit indices" in str(pickle.loads(pickle.dumps(result)))
    row = result.fit_indices().loc[2]
    assert row["entropy"] == pytest.approx(1 + xlogy(shares, shares).sum() / len(frame) / math.log(2))
    assert 2 <= row["n_reached"] <= row["n_starts"]
