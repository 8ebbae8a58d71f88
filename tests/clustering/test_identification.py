"""Identification of latent class models, against known cases and the Jacobian of the whole table."""

from functools import reduce
from itertools import combinations_with_replacement

import numpy as np
import pytest

from bicpick.clustering.table import identification
from bicpick.clustering.table.identification import is_identified


@pytest.mark.parametrize(
    ("n_levels", "most"),
    [
        ([], 1),
        ([5], 1),
        ([2, 2, 1], 1),
        ([3, 3], 1),
        ([40, 40], 1),
        ([2, 2, 2], 2),
        ([2] * 4, 2),  # Three classes have 14 parameters for 15 free cells, but a rank of 13.
        ([2] * 5, 5),
        ([2] * 10, 93),  # From five yes/no items on, only the count of parameters limits the classes.
        ([3, 3, 3], 3),
        ([4, 4, 4], 6),
        ([2, 2, 500], 2),
    ],
)
@pytest.mark.long
def test_the_most_classes_that_are_identified(n_levels, most):
    assert is_identified(n_levels, min(most, 40))
    assert not is_identified(n_levels, most + 1)


def has_full_rank(n_levels, n_classes):
    random, columns = np.random.default_rng(0), []
    for _ in range(n_classes):
        items = [random.dirichlet(np.ones(count)) for count in n_levels]
        columns.append(reduce(np.kron, items))
        for j, count in enumerate(n_levels):
            changes = np.eye(count)[1:] - np.eye(count)[0]
            columns += [reduce(np.kron, [*items[:j], change, *items[j + 1 :]]) for change in changes]
    return np.linalg.matrix_rank(columns) == len(columns)


@pytest.mark.long
def test_every_small_model_agrees_with_the_whole_jacobian():
    for n_levels in (*combinations_with_replacement([2, 3, 5], 3), *combinations_with_replacement([2, 3], 4)):
        for n_classes in range(1, 9):
            assert is_identified(n_levels, n_classes) == has_full_rank(n_levels, n_classes), (n_levels, n_classes)


def test_many_items_need_no_jacobian(monkeypatch):
    monkeypatch.delattr(identification, "_jacobian_rank")
    assert is_identified([2] * 10_000, 200)
    assert is_identified([6] * 25, 3)
