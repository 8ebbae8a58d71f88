import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.cluster import KMeans

from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.components.packing import packed
from bicpick.clustering.em.fused import FusedMixture
from bicpick.clustering.kmeans import direct
from bicpick.clustering.kmeans.moments import moments_of
from bicpick.clustering.kmeans.nearest import nearest_labels
from bicpick.clustering.kmeans.partition import Partition
from bicpick.clustering.kmeans.path import polished, walk
from bicpick.clustering.kmeans.tiles import tiled
from bicpick.clustering.sample import Sample
from bicpick.runtime.workers import Workers
from tests.kmeans import naive
from tests.kmeans.naive import each_once

seeds = st.integers(0, 10**6)
GO_ON = np.zeros(1, dtype=np.int64)


@pytest.fixture(scope="module", params=["direct", "bounded"])
def each_form(request):
    """Either form of Lloyd's iteration, whatever the size of the job."""
    with pytest.MonkeyPatch.context() as patch:
        for limit in ("_MOST_ROWS", "_MOST_CELLS", "_MOST_DISTANCES"):
            patch.setattr(direct, limit, 10**9 if request.param == "direct" else 0)
        yield


@pytest.mark.usefixtures("each_form")
@pytest.mark.parametrize("n_columns", [1, 3, 130])
@pytest.mark.parametrize("kind", ["near ties", "exact ties", "far apart", "huge rows", "tiny"])
def test_labels_are_those_of_double_precision(kind, n_columns):
    random = np.random.default_rng(n_columns)
    rows, sites = random.normal(size=(700, n_columns)), random.normal(size=(7, n_columns))
    rows, sites = {
        "near ties": (sites[random.integers(7, size=(2, 700))].mean(axis=0) + 1e-9 * rows, sites),
        "exact ties": (np.round(rows), np.round(sites)),
        "far apart": (rows + 1e9 * (np.arange(700) % 2)[:, None], sites + 1e9 * (np.arange(7) % 2)[:, None]),
        "huge rows": (rows * 10.0 ** random.choice([0, 0, 10, 19, 40], size=(700, 1)), sites),
        "tiny": (1e-22 * rows, 1e-22 * sites),
    }[kind]
    squared = np.cumsum(np.square(rows[:, None] - sites), axis=2)[:, :, -1]  # Summed in order.
    assert nearest_labels(rows / 4, np.full(n_columns, 4.0), sites).tolist() == squared.argmin(axis=1).tolist()


@given(seeds, st.sampled_from([1, 2, 5, 9, 101]), st.booleans())
def test_moments_match_numpy_and_merge_across_blocks(seed, n_columns, weighted):
    random = np.random.default_rng(seed)
    rows, labels = random.normal(size=(700, n_columns)) + 1e6, random.integers(3, size=700, dtype=np.int32)
    weights = random.integers(1, 20, size=700).astype(float) if weighted else np.ones(700)
    first, second = (
        moments_of(Sample(rows[part], weights[part]), labels[part], 4) for part in (slice(300), slice(300, None))
    )
    moments = first.merged(second)
    assert moments.sizes[3] == 0
    for j in range(3):
        own, mass = rows[labels == j], weights[labels == j]
        scatter = np.atleast_2d(np.cov(own.T, aweights=mass, bias=True)) * mass.sum()
        assert moments.sizes[j] == mass.sum()
        np.testing.assert_allclose(moments.means[j], np.average(own, axis=0, weights=mass), rtol=1e-14)
        np.testing.assert_allclose(moments.scatter[j], scatter if moments.is_full else np.diag(scatter), atol=1e-6)


@pytest.mark.usefixtures("each_form")
@given(seeds, st.sampled_from([1, 2, 3, 7, 120]), st.sampled_from(["clusters", "ties", "outliers", "far apart"]))
def test_bounds_and_running_moments_survive_any_splits_and_merges(seed, n_columns, kind):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(1500, n_columns))
    rows = {
        "clusters": rows + 4 * random.integers(4, size=rows.shape),
        "ties": np.round(2 * rows),
        "outliers": rows / random.uniform(size=(1500, 1)) ** 2,
        "far apart": rows + 1e7 * random.integers(3, size=(1500, 1)),
    }[kind]
    tiles = tiled(each_once(rows), np.ones(n_columns))
    assert sorted(tiles.cells.order) == list(range(1500))
    partition = Partition(tiles, 20, 1e-3, GO_ON)
    for step in range(18):
        if step < 6 or len(partition) < 3 or random.random() < 0.5:
            partition.split(1, int(random.integers(1, 10)))
        else:
            partition.merge(int(random.integers(1, 10)))
        labels = naive.nearest(rows, partition.sites)
        assert partition.moments.sizes.tolist() == np.bincount(labels).tolist()
        assert partition.moments.inertia == pytest.approx(naive.inertia(rows, labels), rel=1e-7)


@pytest.mark.usefixtures("each_form")
@pytest.mark.parametrize("n_columns", [1, 3, 120])
def test_splits_and_merges_count_each_row_as_often_as_it_occurs(n_columns):
    random = np.random.default_rng(n_columns)
    rows = random.normal(size=(500, n_columns)) + 3 * random.integers(3, size=(500, n_columns))
    counts = random.geometric(0.3, size=500)
    repeated = np.repeat(rows, counts, axis=0)
    partition = Partition(tiled(Sample(rows, counts.astype(float)), np.ones(n_columns)), 8, 1e-3, GO_ON)
    for move in "sssssmmsmm":
        partition.split(1, 5) if move == "s" else partition.merge(5)
        labels = naive.nearest(repeated, partition.sites)
        assert partition.moments.sizes.tolist() == np.bincount(labels).tolist()
        assert partition.moments.inertia == pytest.approx(naive.inertia(repeated, labels), rel=1e-9)


@pytest.mark.usefixtures("each_form")
@pytest.mark.parametrize("seed", range(3))
def test_lloyds_iteration_with_frequencies_ends_where_scikit_learns_does_on_repeated_rows(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(400, 3)) + 5 * np.eye(3)[np.arange(400) % 3]
    counts = random.geometric(0.2, size=400) + 10 * (rows[:, 0] > 1)
    expected = KMeans(3, init=rows[:3], n_init=1, tol=0).fit(np.repeat(rows, counts, axis=0))
    partition = polished(tiled(Sample(rows, counts.astype(float)), np.ones(3)), rows[:3], GO_ON)
    assert partition.moments.sizes.tolist() == np.bincount(expected.labels_).tolist()
    np.testing.assert_allclose(partition.moments.means, expected.cluster_centers_, atol=1e-10)
    assert partition.moments.inertia == pytest.approx(expected.inertia_, rel=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_the_path_finds_the_optimum_of_brute_force(seed):
    rows = np.random.default_rng(seed).normal(size=(8, 2))
    least = min(naive.inertia(rows, np.array((0, *labels))) for labels in itertools.product(range(3), repeat=7))
    with Workers(1) as workers:
        centres = walk(tiled(each_once(rows), np.ones(2)), [1, 2, 3], lambda sites, _: sites, 0, workers)[3]
    assert naive.inertia(rows, naive.nearest(rows, centres)) <= least * 1.1


@pytest.mark.parametrize("n_columns", [2, 10])
def test_inertia_is_on_average_no_higher_than_scikit_learns(n_columns):
    random = np.random.default_rng(1)
    rows = (
        random.normal(size=(3000, n_columns)) + 2 * random.normal(size=(15, n_columns))[random.integers(15, size=3000)]
    )
    with Workers() as workers:
        stops = walk(tiled(each_once(rows), np.ones(n_columns)), range(1, 41), lambda _, moments: moments, 0, workers)
    ratios = [
        stops[count].inertia / KMeans(count, n_init=1, random_state=0).fit(rows).inertia_ for count in range(2, 41, 3)
    ]
    assert np.mean(ratios) <= 1


@given(seeds, st.sampled_from([np.inf, 1.0, 4.5]), st.booleans())
def test_densities_match_scipy(seed, df, is_full):
    random = np.random.default_rng(seed)
    rows, means, roots = 3 * random.normal(size=(300, 3)), random.normal(size=(4, 3)), random.normal(size=(4, 3, 6))
    matrices = roots @ roots.mT * (1 if is_full else np.eye(3))
    weights = random.dirichlet(np.ones(4))
    parameters = packed(weights, means, matrices if is_full else np.einsum("kii->ki", matrices)[:, None])
    parameters[:, 0, -1] = 1 / df
    code = ("VVV" if is_full else "VVI") + "-t" * (df < np.inf)
    mixture = FusedMixture(component=Gaussian(code, np.zeros(3), np.zeros(3)), is_hard=True, scales=np.ones(3))
    joint = np.log(weights)[:, None] + [
        stats.multivariate_t(*pair, df=df).logpdf(rows) for pair in zip(means, matrices, strict=True)
    ]
    assert mixture.classify(parameters, rows)[0].tolist() == joint.argmax(axis=0).tolist()
    found = mixture.mixture_log_likelihood(parameters, each_once(rows))
    assert found == pytest.approx(special.logsumexp(joint, axis=0).sum())
