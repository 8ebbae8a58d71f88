"""The pass over a small table's measurements in NumPy, which there takes far less time than compiling its kernel."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components.packing import unpacked, with_layout
from bicpick.clustering.sample import Floats
from bicpick.clustering.table.parts.base import Places

_MOST_CELLS, _MOST_COLUMNS, _MOST_PATTERNS = 2_000, 8, 3


class Pattern(NamedTuple):
    """The `rows` that have values in the columns `seen`, and in no other."""

    rows: slice | Places
    seen: Places


def few_patterns(is_gap: NDArray[np.bool_]) -> list[Pattern]:
    """The table's patterns of gaps; none if it is too large for this pass, or has too many."""
    if is_gap.size > _MOST_CELLS or is_gap.shape[1] > _MOST_COLUMNS:
        return []
    codes = is_gap @ 2 ** np.arange(is_gap.shape[1])
    if len(distinct := np.unique(codes)) > _MOST_PATTERNS:
        return []
    groups = (np.flatnonzero(codes == code) for code in distinct)
    return [Pattern(_as_index(rows), np.flatnonzero(~is_gap[rows[0]])) for rows in groups]


def _as_index(rows: Places) -> slice | Places:
    """A slice if the rows are adjacent, since that spares a copy."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows


class FewRowsPass:
    """`distances` and `log_dets` are over each row's observed cells, and NaN unless the covariances are valid."""

    def __init__(self, mixture: Floats, columns: Floats, patterns: list[Pattern]) -> None:
        (_, means, covariances), (d, n_rows) = unpacked(with_layout(mixture, True)), columns.shape
        self._is_full, self._spreads = mixture.shape[1] > 2, list[tuple[slice | Places, Floats]]()
        self.distances, self.log_dets = np.zeros((2, len(mixture), n_rows))
        self._design = np.empty((len(mixture), d + 1, n_rows))  # The deviations, gaps at their expectation, and 1.
        self._design[:, d], deviations = 1, np.subtract(columns, means[:, :, None], out=self._design[:, :d])
        for rows, seen in patterns:
            spread, is_complete = covariances, len(seen) == d
            if len(seen):
                own = deviations[:, :, rows] if is_complete else deviations[:, :, rows][:, seen]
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
