"""The textbook criterion: sum of ((x - mean) / sigma)^2, plus n_clusters * ln(n_obs).

Its sigma must not depend on the partition. Estimated inside each cluster, it makes the sum equal
n_obs * n_columns for every partition, so that one cluster always wins.
"""

import math
from typing import Any

import numpy as np

from bicpick.clustering.columns import Columns
from bicpick.clustering.sample import Floats
from bicpick.core.criteria import Criterion
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import counted, quoted


def _score(fit: Fit) -> float:
    return fit.details["standardized_inertia"] + fit.details["n_clusters"] * math.log(fit.n_obs)


STANDARDIZED = Criterion("standardized", "standardized BIC", _score, None)


def checked_sigma(sigma: Any, columns: Columns) -> Floats:
    """One per column: the given number or numbers, or else each column's overall standard deviation."""
    if sigma is None:
        return columns.scales
    try:
        given = [sigma[name] for name in columns.names] if hasattr(sigma, "keys") else sigma
        sigmas = np.broadcast_to(np.asarray(given, dtype=np.float64), columns.scales.shape)
    except (KeyError, TypeError, ValueError):
        sigmas = np.array([np.nan])
    with np.errstate(invalid="ignore"):
        if not np.all((sigmas > 1e-15 * columns.scales) & (sigmas < 1e15 * columns.scales)):
            raise BicpickError(
                f"sigma must be one positive number in the data's units, or one for each of the "
                f"{counted(len(columns.names), 'column')} {quoted(columns.names)}; it is {sigma!r}."
            )
    return sigmas
