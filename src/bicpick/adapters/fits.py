"""Building a `Fit` from what an adapter found, and the notes that several adapters share."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from bicpick.adapters.likelihoods import Floats, Response
from bicpick.core.fit import Fit
from bicpick.core.notes import Note
from bicpick.core.observations import Observations

LIBRARY_DIFFERS = "library_differs"
OVERDISPERSION = "overdispersion"

DEPENDENT_ROWS = Note(
    "dependent_rows",
    "The standard errors allow for dependent rows, but the likelihood does not, so BIC overstates the evidence. "
    "Model the dependence, with a random effect or autoregressive errors.",
    doubt=True,
)


def itemised_fit(
    log_likelihood: float | Floats, counts: Mapping[str, float], observations: Observations, notes: Iterable[Note] = ()
) -> Fit:
    """Each row of the observations counts as often as it occurred. Only independent rows give a value for each."""
    assert observations.values is not None
    n_obs = len(observations.values) if observations.frequencies is None else int(observations.frequencies.sum())
    rows = np.asarray(log_likelihood, dtype=np.float64) if np.ndim(log_likelihood) else None
    if rows is not None:
        log_likelihood = rows.sum() if observations.frequencies is None else observations.frequencies @ rows
    fit = Fit(float(log_likelihood), sum(counts.values()), n_obs, observations=observations, notes=tuple(notes))
    return replace(
        fit, row_log_likelihoods=rows, parameter_counts={item: count for item, count in counts.items() if count}
    )


def penalised(counting: str, refit: str, *, doubt: bool) -> Note:
    message = f"The fit is penalised, so its likelihood is not the maximum that BIC assumes. {counting} {refit}"
    return Note("penalised", message, doubt=doubt)


def rows_without_weight(n_rows: int, n_kept: int) -> list[Note]:
    message = f"Rows with zero weight are not observations: left out {n_rows - n_kept:,} of {n_rows:,}."
    return [Note("rows_dropped", message)] if n_kept < n_rows else []


def overdispersion_notes(response: Response, pearson: Floats, n_params: float, refit: str) -> list[Note]:
    """For a family that fixes the variance, from each row's squared Pearson residual. A doubt only in a ranking."""
    total, spare = response.total(np.nan_to_num(pearson, posinf=0)), response.n_obs - n_params
    if spare < 1 or total < 1.3 * spare or special.chdtrc(spare, total) > 1e-3:
        return []
    message = (
        f"The response varies {total / spare:.1f} times as much as this model allows, so the evidence for its terms "
        f"is overstated. Model the extra variance with {refit}."
    )
    return [Note(OVERDISPERSION, message)]


def with_more_params(fit: Fit, item: str, count: float) -> Fit:
    counts = dict(fit.parameter_counts or {"model": fit.n_params})
    counts[item] = counts.get(item, 0) + count
    return replace(fit, n_params=fit.n_params + count, parameter_counts=counts)
