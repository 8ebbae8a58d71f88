"""Likelihoods worked out the plain way, from a frozen SciPy distribution."""

import numpy as np
from scipy import optimize


def log_likelihood(distribution, args, kwds, lower, upper):
    exact = lower == upper
    total = distribution.logpdf(lower[exact], *args, **kwds).sum() if exact.any() else 0.0
    lower, upper = lower[~exact], upper[~exact]
    cdf, sf = (
        np.array([tail(end, *args, **kwds) for end in (lower, upper)]) for tail in (distribution.cdf, distribution.sf)
    )
    with np.errstate(all="ignore"):
        return total + np.log(np.where(cdf[1] < 0.5, cdf[1] - cdf[0], sf[0] - sf[1])).sum()


def of_model(model, lower, upper):
    return log_likelihood(model.dist, model.args, model.kwds, lower, upper)


def polished(model, lower, upper):
    """The best that a simplex finds from the model's own parameters. A count family keeps its location."""
    free = [name for name in model.kwds if hasattr(model.dist, "pdf")]

    def loss(values):
        kwds = {**model.kwds, **dict(zip(free, values[len(model.args) :], strict=True))}
        with np.errstate(all="ignore"):
            value = log_likelihood(model.dist, values[: len(model.args)], kwds, lower, upper)
        return -value if np.isfinite(value) else 1e300

    start = [*model.args, *(model.kwds[name] for name in free)]
    return -optimize.minimize(loss, start, method="Nelder-Mead", options={"maxfev": 60}).fun


def codes(result):
    return {note.code for note in result.notes}
