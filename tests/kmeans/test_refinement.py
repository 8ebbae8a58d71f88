import numpy as np
import pytest

from bicpick import select_kmeans

pytestmark = pytest.mark.filterwarnings("ignore::bicpick.BicpickWarning")


def three_groups(seed):
    return np.random.default_rng(seed).normal(size=(300, 2)) + np.repeat([[0, 0], [9, 0], [0, 9]], 100, axis=0)


@pytest.mark.parametrize("seed", [1, 11])
def test_a_gross_outlier_gets_a_cluster_of_its_own(seed):
    result = select_kmeans(np.vstack([three_groups(seed), [1e3, 1e3]]))
    assert sorted(result.best.model.sizes) == [1, 100, 100, 100]


def test_groups_of_unlike_sizes_are_not_called_equal_in_size():
    assert select_kmeans(three_groups(0)[70:], 3, "EII").answer().endswith("(EII: spherical, equal variance).")


@pytest.mark.parametrize("rare_centre", [(0, 4), (300, 0)])
def test_a_cluster_too_rare_for_the_sample_is_found(rare_centre):
    """Beside a tight cluster, where k-means would sooner split the wide one; or far from both."""
    random = np.random.default_rng(0)
    groups = [((40, 0), 5, 40_000), ((0, 0), 0.3, 40_000), (rare_centre, 0.3, 15)]
    rows = np.vstack([centre + spread * random.normal(size=(size, 2)) for centre, spread, size in groups])
    assert sorted(select_kmeans(rows, range(1, 7)).best.model.sizes) == [15, 40_000, 40_000]


@pytest.mark.long
def test_a_few_rows_of_the_sample_do_not_become_a_cluster():
    random = np.random.default_rng(1)
    rows = 1.5 * random.normal(size=(20, 10))[np.sort(random.integers(20, size=200_000))]
    assert select_kmeans(rows + random.normal(size=rows.shape), range(18, 24)).n_clusters == 20


def test_overlapping_clusters_of_unlike_shape_are_no_even_stretch():
    """Along the line between them they look flat, but one is wide where the other is thin."""
    random = np.random.default_rng(0)
    spreads, centres = np.array([[1, 1, 0.3], [1, 0.3, 1]]), np.array([[0, 0, 0], [2.6, 0, 0]])
    members = random.integers(2, size=3_000)
    rows = centres[members] + spreads[members] * random.normal(size=(3_000, 3))
    assert select_kmeans(rows, range(1, 7)).best.name == "VVI,2"
