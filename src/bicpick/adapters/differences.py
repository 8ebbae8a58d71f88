"""The standard error of the difference between two models' scores, from the rows' log-likelihoods (Vuong 1989)."""

import math

import numpy as np

from bicpick.adapters.likelihoods import Floats
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit


def rows_of_fit(fit: Fit) -> Floats | None:
    """The fit's `row_log_likelihoods`, if it has them and they add up to its log-likelihood."""
    given = fit.row_log_likelihoods() if callable(fit.row_log_likelihoods) else fit.row_log_likelihoods
    if given is None or not fit.ok:
        return None
    rows = np.asarray(given)
    frequencies = _frequencies(fit)
    n_rows = fit.n_obs if frequencies is None else len(frequencies)
    if rows.shape != (n_rows,) or rows.dtype.kind not in "iuf":
        raise BicpickError(f"The row_log_likelihoods of '{fit.name}' must be {n_rows:,} numbers, one for each row.")
    total = np.average(rows, weights=frequencies) * fit.n_obs
    return rows if math.isclose(total, fit.log_likelihood, rel_tol=1e-7, abs_tol=0.01) else None


def standard_errors(best: Fit, fits: list[Fit]) -> dict[str, float]:
    """Of each fit's score less that of `best`, by name, where both have the same rows in the same order."""
    if (first := rows_of_fit(best)) is None or best.n_obs < 2:
        return {}
    errors, frequencies = {}, _frequencies(best)
    for fit in fits:
        second = None if fit is best else rows_of_fit(fit)
        if second is not None and np.array_equal(frequencies, _frequencies(fit)):  # type: ignore[arg-type]
            differences = first - second
            centred = differences - np.average(differences, weights=frequencies)
            variance = np.average(centred**2, weights=frequencies)
            errors[fit.name] = 2 * math.sqrt(variance * best.n_obs**2 / (best.n_obs - 1))
    return errors


def _frequencies(fit: Fit) -> Floats | None:
    frequencies = None if fit.observations is None else fit.observations.frequencies
    return None if frequencies is None or (np.asarray(frequencies) == 1).all() else frequencies
