"""What a likelihood is a likelihood of. Fits compare only if these agree."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Observations:
    """The modelled values, held by reference and shared by all the fits of one search.

    `values` has shape (rows,) or (rows, columns), in the data's own units; None if they are not in
    memory. `measure` is "density" or "mass", or names a likelihood that compares only with its own
    kind, such as "classification". `frequencies` counts how often each row occurred.
    """

    values: NDArray[np.float64] | None = field(repr=False)
    measure: str = "density"
    frequencies: NDArray[np.float64] | None = field(default=None, repr=False)
