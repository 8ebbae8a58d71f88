"""Whether a table of items can tell the parameters of a latent class model apart."""

import math
from collections.abc import Sequence

import numpy as np

from bicpick.runtime.workers import random_stream

_MOST_PARAMETERS = 500  # The rank of more is slow to find, so the count of parameters decides alone.


def is_identified(n_levels: Sequence[int], n_classes: int) -> bool:
    """Whether the unrestricted model is locally identified at almost all values of its parameters.

    Examples
    --------
    >>> is_identified([2, 2, 2], 2), is_identified([2, 2, 2, 2], 3)
    (True, False)
    """
    # The classes' probabilities for an item span at most `n_classes` dimensions, so more levels add nothing.
    levels = sorted((min(int(count), n_classes) for count in n_levels if count > 1), reverse=True)
    if n_classes == 1 or _meets_kruskal(levels, n_classes):
        return True
    size = n_classes * (1 + sum(levels) - len(levels))  # The parameters, and one for the total.
    if size > math.prod(levels):
        return False
    return size > _MOST_PARAMETERS or _jacobian_rank(levels, n_classes, size) == size


def _meets_kruskal(levels: Sequence[int], n_classes: int) -> bool:
    """It suffices that the items form three groups with enough cells (Allman, Matias and Rhodes 2009, theorem 4)."""
    cells = [1, 1, 1]
    for count in levels:
        cells = sorted([min(cells[0] * count, n_classes), *cells[1:]])
    return sum(cells) >= 2 * n_classes + 2


def _jacobian_rank(levels: Sequence[int], n_classes: int, size: int) -> int:
    """Of the map from the parameters to the table (Goodman 1974), at a random point.

    The map is a polynomial, so its rank is the same at almost every point, even a complex one. Points on the unit
    circle keep it far better conditioned than probabilities do. Random sums over the cells stand for the cells,
    which may be too many to list.
    """
    random, n_sums = random_stream(0), size + 20
    products, derivatives = np.ones((n_sums, n_classes), complex), [np.ones((n_sums, n_classes, 1), complex)]
    for count in levels:
        weights, point = (np.exp(2j * np.pi * random.random((n, count))) for n in (n_sums, n_classes))
        factors = weights @ point.T
        products *= factors
        derivatives.append(weights[:, None, 1:] / factors[:, :, None])
    jacobian = (products[:, :, None] * np.concatenate(derivatives, axis=2)).reshape(n_sums, size)
    return int(np.linalg.matrix_rank(jacobian / np.linalg.norm(jacobian, axis=1, keepdims=True)))
