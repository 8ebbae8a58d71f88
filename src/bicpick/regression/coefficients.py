"""How a model's coefficients follow the columns of its design, and the linear predictors that they give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from bicpick.regression.model_space import Floats, Integers, Masks


class CoefficientShape(NamedTuple):
    """By default each column has one coefficient.

    In an ordinal model the intercept's column has `n_thresholds` instead. In a multinomial one every column has
    `n_equations`, side by side.
    """

    n_thresholds: int = 0
    n_equations: int = 0

    @property
    def per_column(self) -> int:
        return self.n_equations or 1

    @property
    def per_intercept(self) -> int:
        return self.n_thresholds or self.per_column

    @property
    def of_prediction(self) -> tuple[int, ...]:
        """The shape of one row's prediction: a number, or a probability for each class."""
        return (self.per_intercept + 1,) if any(self) else ()

    def firsts(self, columns: ArrayLike) -> Integers:
        """The place of each column's first coefficient, which is also the number of those before it."""
        columns = np.asarray(columns, dtype=np.int64)
        return columns * self.per_column + (columns > 0) * (self.per_intercept - self.per_column)

    def widths(self, columns: ArrayLike) -> Integers:
        return np.where(np.asarray(columns) > 0, self.per_column, self.per_intercept)

    def places(self, columns: ArrayLike) -> Integers:
        """Of all the coefficients of these columns."""
        widths = self.widths(columns)
        return np.repeat(self.firsts(columns) - np.cumsum(widths) + widths, widths) + np.arange(widths.sum())

    def spread(self, chosen: Masks) -> Masks:
        """From booleans over the columns to booleans over the coefficients."""
        return np.repeat(chosen, self.widths(np.arange(chosen.shape[-1])), axis=-1) if any(self) else chosen

    def by_term(self, values: Floats, starts: Integers) -> Floats:
        """Sums over the coefficients of terms with these first columns."""
        return np.add.reduceat(values, self.firsts(starts), axis=-1)

    def rank_of(self, n_coefficients: Integers) -> Integers:
        return 1 - (self.per_intercept - n_coefficients) // self.per_column

    def means(
        self, inverse_link: Callable[[Floats], Floats], coefficients: Floats | csr_array, matrix: Floats, shifts: Floats
    ) -> Floats:
        """Models by rows, and by classes if there are any. `matrix` is columns by rows, and `shifts` are offsets."""
        if first := self.n_thresholds:
            linear = coefficients[:, first:] @ matrix[1:] + shifts
            linear = (coefficients[:, :first] @ np.eye(first))[:, None] - linear[..., None]
        elif step := self.n_equations:
            linear = np.stack([coefficients[:, equation::step] @ matrix for equation in range(step)], axis=-1)
        else:
            linear = coefficients @ matrix + shifts
        with np.errstate(over="ignore"):
            return inverse_link(linear)


ONE_PER_COLUMN = CoefficientShape()
