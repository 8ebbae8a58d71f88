"""Large, wide tables, whose searches can afford few fits."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import bicpick
from bicpick.clustering import sample
from bicpick.clustering.search.walk import Walk
from bicpick.clustering.table import search
from bicpick.clustering.table.elbow import ElbowWalk, n_groups_apart
from tests.kmeans.naive import each_once, same_partition

pytestmark = pytest.mark.filterwarnings("ignore::bicpick.BicpickWarning")
N_COLUMNS = 104


@pytest.fixture(autouse=True)
def small_tables_are_vast(monkeypatch):
    monkeypatch.setattr(sample, "_VAST_CELLS", 0)


def topics(n_rows, n_topics, rank):
    random = np.random.default_rng(n_topics)
    members, rows = random.integers(n_topics, size=n_rows), random.normal(size=(n_rows, N_COLUMNS))
    for topic in range(n_topics):
        spread = random.normal(size=(np.sum(members == topic), rank)) @ random.normal(size=(rank, N_COLUMNS))
        rows[members == topic] += 2 * random.normal(size=N_COLUMNS) + 0.5 * spread
    return rows, members


def test_topics_are_found_from_the_elbow_and_scored_on_all_rows(monkeypatch):
    monkeypatch.setattr(search, "_SAMPLE_ROWS", 600)
    monkeypatch.setattr(search, "_REFERENCE_CELLS", 0)
    monkeypatch.setattr(search, "_SCOUTED_ROWS", 400)
    rows, members = topics(1_500, 7, 2)
    result = bicpick.select_clusters(rows)
    model = result.best.model
    assert (result.n_clusters, result.best.details["family"], result.counts) == (7, "UCU2", [1, 7, 8])
    assert same_partition(model.labels, members)
    product = model.mixture.component
    means, loadings, noise = product.measurements.unpacked(model.parameters[:, :-1])
    scales, centres = product.treatment.transform.scales, product.treatment.transform.centres
    densities = [
        stats.multivariate_normal(centres + scales * mean, (own.T @ own + np.diag(noise)) * np.outer(scales, scales))
        for mean, own in zip(means, loadings, strict=True)
    ]
    joint = np.log(model.parameters[:, -1:]) + [density.logpdf(rows) for density in densities]
    assert result.best.log_likelihood == pytest.approx(logsumexp(joint, axis=0).sum(), rel=1e-9)


@pytest.mark.parametrize("best", [1, 2, 17, 39, 40, 41, 55, 120])
def test_the_walk_from_an_elbow_reaches_the_best_count_and_those_beside_it(best):
    walk, visited = ElbowWalk(40, 1, Walk(range(1, 121), [40], 6, 0)), {1, 40}
    while more := walk(visited, min(visited, key=lambda count: abs(count - best))):
        assert visited.isdisjoint(more)
        visited.update(more)
    assert {max(best - 1, 1), best, min(best + 1, 120)} <= visited


def test_slices_of_one_group_and_stray_rows_are_not_groups_apart():
    rows, members = topics(600, 3, 1)
    rows[:2] += 100
    members[(members == 0) & (rows[:, 0] > np.median(rows[members == 0, 0]))], members[:2] = 3, 4
    assert n_groups_apart(each_once(rows[:, :40]), 1.0 * (np.arange(5)[:, None] == members)) == 3


def test_k_means_says_that_it_is_unsettled_and_unrefined_where_it_only_slices_topics():
    result = bicpick.select_kmeans(topics(2_000, 3, 4)[0], range(1, 13))
    assert not result.is_settled and not result.refined_counts
    assert {"edge_of_range", "not_refined"} <= {note.code for note in result.notes}


def test_k_means_still_refines_wide_groups_with_heavy_tails():
    random = np.random.default_rng(0)
    rows = topics(600, 2, 0)[0]
    rows += random.normal(size=rows.shape) / np.sqrt(random.chisquare(3, (600, 1)) / 3)
    result = bicpick.select_kmeans(rows, range(1, 5), ["VII", "VII-t"])
    assert result.refined_counts and "not_refined" not in {note.code for note in result.notes}
