"""A triangular factor that can stand in for the rows in any least-squares fit, and that merges."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bicpick.regression.design.matrix import Design, ResponseColumns
from bicpick.regression.model_space import Floats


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

    @classmethod
    def of(
        cls, block: Floats, rows: ResponseColumns, origin: Floats, factorise: Callable[[Floats], Floats] = triangular
    ) -> "QrFactor":
        """`block` is from `Design.augmented`, and is overwritten."""
        block -= origin[:, None]
        frequencies, weights = rows.filled("frequencies"), rows.filled("weights")
        if rows.weights is not None or rows.frequencies is not None:
            block *= np.sqrt(weights * frequencies)
        return cls(factorise(block.T), origin, int(frequencies.sum()), float(frequencies @ np.log(weights)))

    def merge(self, other: "QrFactor") -> "QrFactor":
        factor = triangular(np.vstack([self.factor, other.factor]))
        return QrFactor(factor, self.origin, self.n_obs + other.n_obs, self.log_weights + other.log_weights)

    def unshifted(self) -> Floats:
        """The factor of the columns as given. Only the intercept's row knows the origin."""
        factor = self.factor.copy()
        factor[0] += factor[0, 0] * self.origin
        return factor


def origin_of(design: Design) -> Floats:
    origin = design.augmented(slice(0, 1))[:, 0]
    origin[: 1 if design.spec.encoding.intercept else None] = 0
    return origin
