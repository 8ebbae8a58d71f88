"""The one pass over the rows: a triangular factor that can stand in for them in any least-squares fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bicpick.regression.design.encoding import Floats
from bicpick.regression.design.matrix import Design, ResponseColumns
from bicpick.runtime.workers import Workers

_BLOCK_ROWS = 4_096


def triangular(matrix: Floats) -> Floats:
    """R of the QR factorisation."""
    return np.ascontiguousarray(np.linalg.qr(matrix, mode="r"))


@dataclass(frozen=True, eq=False)
class QrFactor:
    """`factor' factor` is the weighted cross-product of the columns, the response last, less `origin`.

    `origin` is any row, the same for all blocks and 0 for the intercept. Subtracting it keeps a large
    common part, such as that of a timestamp, from swamping the digits that vary.
    """

    factor: Floats
    origin: Floats
    n_obs: int
    log_weights: float

    def merge(self, other: "QrFactor") -> "QrFactor":
        factor = triangular(np.vstack([self.factor, other.factor]))
        return QrFactor(factor, self.origin, self.n_obs + other.n_obs, self.log_weights + other.log_weights)

    def unshifted(self) -> Floats:
        """The factor of the columns as given. Only the intercept's row knows the origin."""
        factor = self.factor.copy()
        factor[0] += factor[0, 0] * self.origin
        return factor


def summarise_block(matrix: Floats, rows: ResponseColumns, origin: Floats) -> QrFactor:
    """`matrix` is columns by rows."""
    return summarise_in_place(np.vstack([matrix, rows.response]), rows, origin, triangular)


def summarise_in_place(
    block: Floats, rows: ResponseColumns, origin: Floats, factorise: Callable[[Floats], Floats]
) -> QrFactor:
    """`block` is the columns and then the response, by rows. It is overwritten."""
    if rows.offset is not None:
        block[-1] -= rows.offset
    block -= origin[:, None]
    frequencies, weights = rows.filled("frequencies"), rows.filled("weights")
    if rows.weights is not None or rows.frequencies is not None:
        block *= np.sqrt(weights * frequencies)
    factor = factorise(block.T)
    return QrFactor(factor, origin, int(frequencies.sum()), float(frequencies @ np.log(weights)))


def origin_of(design: Design) -> Floats:
    first = slice(0, 1)
    origin = np.append(design.matrix(first), design.rows[first].response - design.rows[first].filled("offset"))
    origin[: 1 if design.spec.encoding.intercept else None] = 0
    return origin


def block_rows(n_columns: int) -> int:
    return max(_BLOCK_ROWS, 2 * n_columns)


def summarise(design: Design, workers: Workers) -> QrFactor:
    origin = origin_of(design)
    return workers.summarise(
        lambda rows: summarise_block(design.matrix(rows), design.rows[rows], origin),
        QrFactor.merge,
        design.n_rows,
        block_rows(len(origin)),
    )
