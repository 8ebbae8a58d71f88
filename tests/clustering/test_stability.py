"""The stability check of the three clusterings."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import jaccard_score

from bicpick import ClusterStability, select_clusters, select_kmeans, select_mixture
from bicpick.clustering.stability import jaccard_indices

SEARCHES = [select_clusters, select_kmeans, select_mixture]


def apart(sizes, gap=9.0, seed=0):
    random = np.random.default_rng(seed)
    corners = gap * np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    return np.vstack([corner + random.normal(size=(size, 2)) for corner, size in zip(corners, sizes, strict=False)])


def test_jaccard_indices_equal_scikit_learns_best_match():
    random = np.random.default_rng(0)
    first, second, times = random.integers(-2, 3, 60), random.integers(-2, 4, 60), random.integers(1, 4, 60)
    expected = [max(jaccard_score(first == a, second == b, sample_weight=times) for b in range(4)) for a in range(3)]
    assert jaccard_indices(first, second, times * 1.0, 4) == pytest.approx([*expected, np.nan], nan_ok=True)


@pytest.mark.parametrize("select", SEARCHES)
def test_separate_groups_are_firm_on_any_number_of_threads_and_after_pickling(select):
    result = select(apart([150, 100, 80]), "1-5")
    check = pickle.loads(pickle.dumps(result)).stability(8, jobs=1)
    assert isinstance(check, ClusterStability)
    assert check.headline() == "3 clusters, and firm: 8 of 8 resamples agree."
    assert min(check.jaccard) > 0.99
    assert result.stability(8, jobs=2).to_dict() == check.to_dict() == result.to_dict()["stability"]


@pytest.mark.parametrize("options", [{"refine": False}, {"criterion": "standardized"}, {"families": "EII"}])
def test_unrefined_k_means_is_checked_too(options):
    result = select_kmeans(apart([100, 100, 100, 100]), "1-8", **options)
    assert result.stability(6).tally == {4: 6}
    assert min(result.stability(6).jaccard) > 0.99


@pytest.mark.parametrize("select", [select_kmeans, select_mixture])
def test_a_count_that_grows_with_the_rows_is_uncertain(select):
    check = select(np.random.default_rng(0).lognormal(size=(700, 2)), families="VVV").stability(8)
    assert check.verdict == "uncertain"
    assert min(check.shares) < check.answer


def test_a_cluster_of_a_few_rows_holds_together_least():
    result = select_mixture(apart([150, 150, 4], gap=6), "1-4", "EII")
    check = result.stability(20)
    assert result.n_clusters == 3
    assert np.argmin(check.jaccard) == np.argmin(result.best.model.sizes)


@pytest.mark.parametrize(("counts", "reason"), [(3, "No other count"), ("1-3", "still falling")])
def test_resamples_that_cannot_disagree_make_nothing_firm(counts, reason):
    check = select_mixture(apart([80, 80, 80]), counts, "EII").stability(6)
    assert (check.share, check.verdict) == (1, "uncertain")
    assert reason in check.headline()


def test_frequencies_are_thinned_as_the_rows_that_they_stand_for():
    random = np.random.default_rng(0)
    items = pd.DataFrame(
        random.random((900, 6)) < np.array([[0.9, 0.9, 0.9, 0.1, 0.1, 0.1], [0.1] * 3 + [0.9] * 3] * 450)
    )
    counted = items.add_prefix("q").value_counts().reset_index()
    checks = [
        select_clusters(items, "1-3").stability(6),
        select_clusters(counted, "1-3", frequencies="count").stability(6),
    ]
    assert checks[0].tally == checks[1].tally == {2: 6}
    assert checks[0].jaccard == pytest.approx(checks[1].jaccard)
    assert "450 and 720 of the 900 observations" in checks[1].method()
