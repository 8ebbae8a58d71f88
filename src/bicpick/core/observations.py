"""What a likelihood is a likelihood of. Fits compare only if these agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Observations:
    """The modelled values, held by reference and shared by all the fits of one search.

    `values` has shape (rows,) or (rows, columns), in the data's own units; None if they are not in
    memory. `measure` is "density" or "mass", or names a likelihood that compares only with its own
    kind, such as "classification". `frequencies` counts how often each row occurred.

    The rest is optional. `name` is the response's. `are_labels` says that the values only code
    classes. `predictors` tell reordered rows from other rows where the values alone cannot.
    `row_advice` says how to make two such models use the same rows.
    """

    values: NDArray[np.float64] | None = field(repr=False)
    measure: str = "density"
    frequencies: NDArray[np.float64] | None = field(default=None, repr=False)
    name: str = field(default="", kw_only=True)
    are_labels: bool = field(default=False, kw_only=True)
    predictors: Mapping[str, NDArray[np.float64]] = field(default_factory=dict, kw_only=True, repr=False)
    row_advice: str = field(default="", kw_only=True, repr=False)
