import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bicpick
from bicpick.estimators import ClustersBIC, KMeansBIC, MixtureBIC


@pytest.fixture
def blobs():
    return np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [10, 0], [20, 12]], 100, axis=0)


def with_redundant_columns(rows):
    a, b = rows.T
    return np.column_stack([np.full(len(a), 7.0), a, 1e6 - 3 * a, b, a + 2 * b])


@pytest.mark.parametrize(
    ("estimator", "select"), [(KMeansBIC, bicpick.select_kmeans), (MixtureBIC, bicpick.select_mixture)]
)
def test_the_result_is_that_of_the_function(estimator, select, blobs):
    frame, options = pd.DataFrame(blobs, columns=["a", "b"]), {"families": ["EII", "VVV"], "criterion": "aic"}
    fitted, result = estimator("2-4", random_state=5, **options).fit(frame), select(frame, "2-4", seed=5, **options)
    assert fitted.comparison_.to_dict() == result.to_dict()
    assert_array_equal(fitted.labels_, result.best.model.labels)
    assert_allclose(fitted.cluster_centers_, result.best.model.means)


def test_any_table_keeps_its_categories_and_gaps(blobs):
    frame = pd.DataFrame({"a": blobs[:, 0], "kind": pd.Categorical(np.repeat(["p", "q", "r"], 100))})
    frame.loc[[3, 7], "a"], frame.loc[7, "kind"] = np.nan, np.nan
    fitted = ClustersBIC(3, random_state=5).fit(frame)
    assert fitted.comparison_.to_dict() == bicpick.select_clusters(frame, 3, seed=5).to_dict()
    assert (fitted.n_clusters_, fitted.labels_[3], fitted.labels_[7]) == (3, fitted.labels_[0], -1)
    assert_array_equal(fitted.predict(frame), fitted.labels_)
    assert_array_equal(fitted.predict(frame.assign(kind=None))[8:], fitted.labels_[8:])
    assert_array_equal(fitted.predict(frame.assign(kind="new")), -1)
    assert_array_equal(fitted.predict_proba(frame[8:]).argmax(axis=1), fitted.labels_[8:])
    assert_allclose(300 * fitted.score(frame), fitted.comparison_.best.log_likelihood)


def test_kmeans_agrees_with_scikit_learns(blobs):
    ours = KMeansBIC().fit(blobs)
    theirs = KMeans(3, init=ours.cluster_centers_, n_init=1).fit(blobs)
    assert ours.n_clusters_ == 3
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.transform(blobs), theirs.transform(blobs))
    assert_allclose([ours.inertia_, ours.score(blobs[:9])], [theirs.inertia_, theirs.score(blobs[:9])])


@pytest.mark.parametrize("estimator", [KMeansBIC, MixtureBIC])
def test_centres_cover_columns_that_the_search_left_out(estimator, blobs):
    X = with_redundant_columns(blobs)
    fitted = estimator().fit(X)
    assert fitted.comparison_.data.columns.names == ("x1", "x3")
    assert_allclose(fitted.cluster_centers_, X.reshape(3, 100, 5).mean(axis=1), atol=1e-5, rtol=0)
    assert_array_equal(fitted.predict(X), np.repeat([0, 1, 2], 100))


def test_covariances_and_samples_cover_them_too(blobs):
    X = with_redundant_columns(blobs)
    fitted = MixtureBIC(3, families="VVV").fit(X)
    assert_allclose(fitted.covariances_, [np.cov(part.T, bias=True) for part in X.reshape(3, 100, 5)], atol=1e-4)
    rows, labels = fitted.sample(200)
    assert_allclose(rows, with_redundant_columns(rows[:, [1, 3]]), atol=1e-7)
    assert_array_equal(fitted.predict(rows), labels)


def test_a_column_like_an_identifier_is_still_a_feature(blobs):
    frame = pd.DataFrame({"id": np.arange(300), "a": blobs[:, 0]})
    assert KMeansBIC(2).fit(frame).comparison_.data.columns.names == ("id", "a")


def test_mixture_densities_follow_from_the_attributes(blobs):
    rows = blobs * [0.3, 1] + np.random.default_rng(1).normal(size=blobs.shape)
    fitted = MixtureBIC(3).fit(rows)
    parts = zip(fitted.weights_, fitted.means_, fitted.covariances_, strict=True)
    joint = np.column_stack([weight * multivariate_normal(mean, spread).pdf(rows) for weight, mean, spread in parts])
    assert_allclose(fitted.score_samples(rows), np.log(joint.sum(axis=1)))
    assert_allclose(fitted.predict_proba(rows), joint / joint.sum(axis=1, keepdims=True), atol=1e-9)
    assert_allclose(300 * fitted.score(rows), fitted.comparison_.best.log_likelihood)


def test_noise_is_labelled_minus_one(blobs):
    X = np.vstack([blobs, [[-40, 40], [60, -30], [50, 50]]])
    fitted = MixtureBIC(3, noise=True).fit(X)
    assert fitted.labels_[-3:].tolist() == fitted.predict(X[-3:]).tolist() == [-1, -1, -1]
    assert fitted.predict_proba(X).shape == (303, 4)
    assert adjusted_rand_score(fitted.labels_[:300], np.repeat([0, 1, 2], 100)) > 0.97


def test_compare_mixes_them_with_other_models(blobs):
    theirs = GaussianMixture(3, random_state=0, reg_covar=0).fit(blobs)
    models = {"kmeans": KMeansBIC().fit(blobs), "ours": MixtureBIC(3, families="VVV").fit(blobs), "theirs": theirs}
    result = bicpick.compare(models, blobs)
    assert result["ours"].bic == pytest.approx(theirs.bic(blobs), abs=1e-3)
    assert "rescored_as_mixture" in {note.code for note in result["kmeans"].notes}


@pytest.mark.parametrize("estimator", [KMeansBIC, MixtureBIC])
def test_a_likelihood_of_scaled_columns_is_not_taken_for_one_of_the_data(estimator, blobs):
    pipeline = make_pipeline(StandardScaler(), estimator(3)).fit(blobs)
    with pytest.raises(bicpick.BicpickError, match="models the transformed columns"):
        bicpick.score(pipeline, blobs)
