import numpy as np
import pytest

from bicpick import select_kmeans
from bicpick.clustering.kmeans import refine

pytestmark = pytest.mark.filterwarnings("ignore::bicpick.BicpickWarning")


def three_groups(seed):
    return np.random.default_rng(seed).normal(size=(300, 2)) + np.repeat([[0, 0], [9, 0], [0, 9]], 100, axis=0)


@pytest.mark.parametrize("seed", [1, 11])
def test_a_gross_outlier_does_not_send_the_search_in_circles(seed, monkeypatch):
    allowance, best_split = iter(range(500)), refine.best_split

    def rationed(*arguments):
        assert next(allowance, None) is not None, "The search repeats itself."
        return best_split(*arguments)

    monkeypatch.setattr(refine, "best_split", rationed)
    result = select_kmeans(np.vstack([three_groups(seed), [1e3, 1e3]]))
    assert sorted(result.best.model.sizes) == [1, 100, 100, 100]


def test_groups_of_unlike_sizes_are_not_called_equal_in_size():
    assert select_kmeans(three_groups(0)[70:], 3, "EII").answer().endswith("(EII: round, of equal spread).")


@pytest.mark.parametrize("rare_centre", [(0, 4), (300, 0)])
def test_a_cluster_too_rare_for_the_sample_is_found(rare_centre):
    """Beside a tight cluster, where k-means would sooner split the wide one; or far from both."""
    random = np.random.default_rng(0)
    groups = [((40, 0), 5, 40_000), ((0, 0), 0.3, 40_000), (rare_centre, 0.3, 15)]
    rows = np.vstack([centre + spread * random.normal(size=(size, 2)) for centre, spread, size in groups])
    assert sorted(select_kmeans(rows, range(1, 7)).best.model.sizes) == [15, 40_000, 40_000]
