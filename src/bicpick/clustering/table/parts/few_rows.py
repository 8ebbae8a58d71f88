"""The pass over a small table's measurements in NumPy, which there takes far less time than compiling its kernel."""

from itertools import pairwise

import numpy as np

from bicpick.clustering.components.packing import unpacked, with_layout
from bicpick.clustering.sample import Floats
from bicpick.clustering.table.parts.base import Places

_MOST_CELLS, _MOST_COLUMNS, _MOST_RUNS = 2_000, 8, 3


def are_few(columns: Floats, runs: Places) -> bool:
    return 0 < columns.size <= _MOST_CELLS and len(columns) <= _MOST_COLUMNS and len(runs) - 1 <= _MOST_RUNS


class FewRowsPass:
    """`distances` and `log_dets` are over each row's observed cells, and NaN unless the covariances are valid.

    The rows from each of `runs` to the next have the same gaps.
    """

    def __init__(self, mixture: Floats, columns: Floats, observed: Floats, runs: Places) -> None:
        (_, means, covariances), (d, n_rows) = unpacked(with_layout(mixture, True)), columns.shape
        self._is_full, self._spreads = mixture.shape[1] > 2, list[tuple[slice, Floats]]()
        self.distances, self.log_dets = np.zeros((2, len(mixture), n_rows))
        self._design = np.empty((len(mixture), d + 1, n_rows))  # The deviations, gaps at their expectation, and 1.
        self._design[:, d], deviations = 1, np.subtract(columns, means[:, :, None], out=self._design[:, :d])
        for start, end in pairwise(runs.tolist()):
            rows, seen, spread = slice(start, end), observed[start].nonzero()[0], covariances
            is_complete = len(seen) == d
            if len(seen):
                own = deviations[:, :, rows] if is_complete else deviations[:, seen, rows]
                whiteners, self.log_dets[:, rows] = _whitened(covariances.take(seen, axis=1).take(seen, axis=2))
                standard = whiteners @ own
                self.distances[:, rows] = np.einsum("cjr,cjr->cr", standard, standard)
            if is_complete:
                continue
            deviations[:, :, rows] = 0
            if len(seen):
                slopes = covariances[:, :, seen] @ whiteners.mT
                deviations[:, :, rows], spread = slopes @ standard, covariances - slopes @ slopes.mT
            self._spreads.append((rows, spread))

    def add_to(self, sums: Floats, weights: Floats, memberships: Floats) -> None:
        """In the layout of `Gaussian.statistics`."""
        products, d = (self._design * weights[:, None]) @ self._design.mT, sums.shape[2] - 1
        for rows, spread in self._spreads:
            products[:, :d, :d] += memberships[:, rows].sum(axis=1)[:, None, None] * spread
        sums[:, :-2] += products[:, :d] * np.tri(d, d + 1) if self._is_full else np.einsum("cjj->cj", products)[:, None]
        sums[:, -2] += products[:, d]
        sums[:, 0, d] = memberships.sum(axis=1)


def _whitened(covariances: Floats) -> tuple[Floats, Floats]:
    """The inverses of the Cholesky factors, and a column of log-determinants."""
    try:
        roots = np.linalg.cholesky(covariances)
        return np.linalg.inv(roots), 2 * np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
    except np.linalg.LinAlgError:
        return covariances * np.nan, np.full((len(covariances), 1), np.nan)
