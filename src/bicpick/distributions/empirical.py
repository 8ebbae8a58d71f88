"""The distribution that the rows themselves suggest, to draw beside the fitted ones."""

import numpy as np

from bicpick.distributions.sample import Tally
from bicpick.numerics.special import Floats


def empirical(rows: Tally) -> tuple[Floats, Floats, Floats]:
    """Sorted, disjoint cells (lower and upper ends) and the share of the observations in each.

    For censored rows this is Turnbull's estimate, of which Kaplan and Meier's is a special case.
    """
    lower, upper, counts = rows.bounds()
    # Intervals are open below, so that one censored at a value outlives one that ends there.
    opens = np.where(lower < upper, np.nextafter(lower, np.inf), lower)
    ends, is_upper = np.r_[opens, upper], np.repeat([False, True], counts.size)
    order = np.lexsort((is_upper, ends))
    innermost = np.flatnonzero(~is_upper[order[:-1]] & is_upper[order[1:]])
    cell_opens, cell_upper = ends[order[innermost]], ends[order[innermost + 1]]
    first, after = np.searchsorted(cell_opens, opens), np.searchsorted(cell_upper, upper, "right")
    return lower[order[innermost]], cell_upper, _shares(first, after, counts, innermost.size)


def _shares(first: np.ndarray, after: np.ndarray, counts: Floats, n_cells: int) -> Floats:
    """The maximum-likelihood shares when each row lies somewhere in the cells `first` to `after - 1`."""
    is_open = after - first > 1
    known = np.bincount(first[~is_open], counts[~is_open], n_cells)
    first, after, open_counts = first[is_open], after[is_open], counts[is_open]
    if np.all(after == n_cells):
        return _product_limit(known, np.bincount(first, open_counts, n_cells))
    if np.all(first == 0):
        return _product_limit(known[::-1], np.bincount(n_cells - after, open_counts, n_cells))[::-1]
    shares = np.full(n_cells, 1 / n_cells)
    for _ in range(1000):
        running = np.r_[0, np.cumsum(shares)]
        pull = open_counts / (running[after] - running[first])
        spread = np.cumsum(np.bincount(first, pull, n_cells + 1) - np.bincount(after, pull, n_cells + 1))[:-1]
        previous, shares = shares, (known + shares * np.maximum(spread, 0)) / counts.sum()
        if np.abs(np.cumsum(shares - previous)).max() < 1e-5:
            break
    return shares


def _product_limit(known: np.ndarray, from_here_on: np.ndarray) -> Floats:
    at_risk = np.cumsum((known + from_here_on)[::-1])[::-1] - from_here_on
    hazard = known / np.maximum(at_risk, 1)
    hazard[-1] = 1
    return hazard * np.r_[1, np.cumprod(1 - hazard[:-1])]
