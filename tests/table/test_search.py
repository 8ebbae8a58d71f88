"""What the search finds, and what must not change it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from bicpick import BicpickError, select_clusters
from tests.table.truth import codes, item_table, mixed_table


@pytest.fixture(scope="module")
def frame():
    return mixed_table(200, gaps=0.1)[0]


@pytest.fixture(scope="module")
def result(frame):
    return select_clusters(frame, "1-3", jobs=1)


def test_the_groups_of_a_mixed_table_with_gaps_are_found(result):
    assert (result.n_clusters, result.n_obs, result.is_settled) == (2, 200, True)
    assert adjusted_rand_score(mixed_table(200)[1], result.best.model.labels) > 0.95


def test_neither_row_order_nor_threads_change_anything(frame, result):
    order = np.random.default_rng(0).permutation(len(frame))
    other = select_clusters(frame.iloc[order], "1-3", jobs=2)
    pd.testing.assert_frame_equal(other.to_frame(), result.to_frame(), check_exact=True)
    assert other.best.model.labels.tolist() == result.best.model.labels[order].tolist()


def test_frequencies_equal_repeated_rows(frame):
    times = np.random.default_rng(0).integers(0, 3, len(frame))
    tallied = select_clusters(frame.assign(times=times), "1-2", frequencies="times")
    repeated = select_clusters(frame.loc[frame.index.repeat(times)], "1-2")
    pd.testing.assert_frame_equal(tallied.to_frame(), repeated.to_frame(), check_exact=True)
    pd.testing.assert_frame_equal(tallied.fit_indices(), repeated.fit_indices())
    assert tallied.best.model.labels.repeat(times).tolist() == repeated.best.model.labels.tolist()
    assert (tallied.best.model.labels[times == 0] == -1).all()


@pytest.mark.parametrize("unit", [2.0**-270, 2.0**270])
def test_units_only_move_the_likelihood_by_their_jacobian(frame, result, unit):
    other = select_clusters(frame.assign(height=frame["height"] * unit, income=frame["income"] / unit), "1-3")
    jacobian = (frame["income"].count() - frame["height"].count()) * np.log(unit)
    assert [fit.name for fit in other] == [fit.name for fit in result]
    assert [fit.log_likelihood - jacobian for fit in other] == pytest.approx(
        [fit.log_likelihood for fit in result], abs=1e-3
    )
    assert other.best.model.labels.tolist() == result.best.model.labels.tolist()


def test_a_uniform_box_is_one_cluster_unless_components_are_kept():
    box = np.random.default_rng(0).uniform(-1, 1, (1_000, 2))
    joined, kept = (select_clusters(box, "1-5", join=join) for join in (True, False))
    assert joined.n_components > joined.n_clusters == 1
    assert "no separate groups" in joined.answer().lower()
    assert not joined.best.model.labels.any()
    assert kept.n_clusters == kept.n_components == joined.n_components


def test_two_tapering_crescents_are_two_clusters():
    random, groups = np.random.default_rng(0), np.arange(800) % 2
    angles = np.pi * (random.beta(3, 3, 800) + groups)
    rows = np.column_stack([np.cos(angles) + groups, np.sin(angles) + 0.4 * groups]) + random.normal(0, 0.06, (800, 2))
    result = select_clusters(rows, 8)
    model = result.best.model
    assert adjusted_rand_score(groups, model.labels) == 1
    assert model.weights == pytest.approx([0.5, 0.5], abs=0.01)
    assert model.memberships.sum(axis=1) == pytest.approx(1)


def test_more_clusters_than_the_root_of_the_rows_are_found():
    random, labels = np.random.default_rng(0), np.arange(400) % 32
    rows = random.normal(scale=6, size=(32, 10))[labels] + random.normal(size=(400, 10))
    found = select_clusters(rows)
    assert found.n_clusters == len(set(zip(labels, found.best.model.labels, strict=True))) == 32


def test_skew_makes_no_clusters():
    result = select_clusters(np.random.default_rng(0).lognormal(size=(400, 2)), "1-3")
    assert result.n_components == 1
    assert result.best.model.treatment()["power"].tolist() == [0, 0]


def test_idle_columns_are_named():
    frame, random = mixed_table()[0], np.random.default_rng(1)
    idle = {"noise": random.normal(size=300), "coin": random.random(300) < 0.5, "calls": random.geometric(0.2, 300)}
    result = select_clusters(frame.assign(**idle), "1-3")
    assert result.idle_columns == tuple(idle)
    assert "idle_columns" in codes(result)


def test_more_columns_than_rows():
    random, groups = np.random.default_rng(0), np.arange(60) % 2
    rows = random.normal(size=(60, 1)) * random.normal(size=150) + random.normal(size=(60, 150))
    result = select_clusters(rows + 2 * random.normal(size=(2, 150))[groups], "1-3")
    assert result.best.name == "CCU1,2"
    assert adjusted_rand_score(groups, result.best.model.labels) == 1


def test_classes_that_the_items_cannot_identify_are_marked():
    result = select_clusters(item_table(n_items=4), "1-3")
    assert result.n_clusters == 2
    assert result["LC,3"].status.startswith("not identified")
    with pytest.raises(BicpickError, match="not identified"):
        result.at(3)


@pytest.mark.parametrize(
    "frame", [item_table(n_items=3), pd.DataFrame({"rating": np.arange(90) % 3})], ids=["items", "rating"]
)
def test_asking_only_for_unidentified_counts_is_refused(frame):
    with pytest.raises(BicpickError, match="identif"):
        select_clusters(frame, 4)


def test_one_class_is_not_claimed_where_two_could_not_be_identified():
    result = select_clusters(item_table(n_items=2))
    assert not result.is_settled
    assert "cannot identify" in result.answer()
    assert select_clusters(item_table(n_items=6), "1-3").is_settled


def test_groups_with_factors_of_their_own_are_not_traced_by_shared_ones():
    random, groups = np.random.default_rng(0), np.arange(300) % 3
    loadings, means = random.normal(size=(3, 2, 50)), 0.8 * random.normal(size=(3, 50))
    values = means[groups] + np.einsum("nq,nqd->nd", random.normal(size=(300, 2)), loadings[groups])
    result = select_clusters(values + random.normal(size=values.shape), "1-5")
    assert result.best.name == "UCU2,3"
