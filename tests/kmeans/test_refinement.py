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
