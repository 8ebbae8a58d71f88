"""Likelihoods worked out the plain way, from a frozen SciPy distribution."""

import numpy as np
from scipy import optimize


def log_likelihood(distribution, args, kwds, lower, upper, counts=None):
    exact, rows = lower == upper, np.empty(len(lower))
    if exact.any():
        rows[exact] = distribution.logpdf(lower[exact], *args, **kwds)
    if not exact.all():
        ends = np.array([lower[~exact], upper[~exact]])
        cdf, sf = distribution.cdf(ends, *args, **kwds), distribution.sf(ends, *args, **kwds)
        with np.errstate(all="ignore"):
            rows[~exact] = np.log(np.where(cdf[1] < 0.5, cdf[1] - cdf[0], sf[0] - sf[1]))
    return rows.sum() if counts is None else counts @ rows


def of_model(model, lower, upper):
    return log_likelihood(model.dist, model.args, model.kwds, lower, upper)


def polished(model, lower, upper):
    """The best that a simplex finds from the model's own parameters. A count family keeps its location."""
    free = [name for name in model.kwds if hasattr(model.dist, "pdf")]
    (lower, upper), counts = np.unique([lower, upper], axis=1, return_counts=True)

    def loss(values):
        kwds = {**model.kwds, **dict(zip(free, values[len(model.args) :], strict=True))}
        with np.errstate(all="ignore"):
            value = log_likelihood(model.dist, values[: len(model.args)], kwds, lower, upper, counts)
        return -value if np.isfinite(value) else 1e300

    start = [*model.args, *(model.kwds[name] for name in free)]
    return -optimize.minimize(loss, start, method="Nelder-Mead", options={"maxfev": 60}).fun


def codes(result):
    return {note.code for note in result.notes}
