"""Likelihoods written straight from their definitions, and small tables for them."""

import numpy as np
import pandas as pd
from scipy.special import expit, log_softmax, logsumexp
from scipy.stats import binom, multivariate_normal, norm, poisson

KINDS = {  # The family, and the formula around its terms.
    "ordinal": ("ordinal", "grade ~ {}"),
    "multinomial": ("multinomial", "kind ~ {}"),
    "cox": ("cox", "Surv(time, event) ~ {} + strata(side)"),
    "lmm": ("gaussian", "level ~ {} + (1 | site)"),
    "logistic": ("binomial", "yes ~ {} + (1 | site)"),
    "counts": ("poisson", "count ~ {} + (1 | site)"),
}


def table(seed, n_rows=120, n_groups=12):
    random = np.random.default_rng(seed)
    values = random.normal(size=(n_rows, 4)) + random.normal(size=(n_rows, 1))
    frame = pd.DataFrame(values, columns=list("abcd")).assign(
        g=random.choice(list("pqr"), n_rows), site=random.integers(n_groups, size=n_rows), side=np.arange(n_rows) % 2
    )
    signal = values @ (random.normal(size=4) * [0.6, 0.3, 0.2, 0]) + 0.5 * (frame["g"] == "q")
    grouped = signal + random.normal(size=n_groups)[frame["site"]]
    return frame.assign(
        grade=np.digitize(random.logistic(signal), [-1, 0, 1]),
        kind=np.array(list("xyz"))[random.gumbel(np.outer(signal, [0, 1, -0.5])).argmax(axis=1)],
        time=np.ceil(5 * random.exponential(np.exp(-signal))),
        event=random.random(n_rows) < 0.8,
        level=random.normal(grouped),
        yes=(random.logistic(grouped) > 0).astype(int),
        count=random.poisson(np.exp(grouped / 2)),
        shift=random.normal(size=n_rows) / 3,
        times=random.integers(1, 4, n_rows),
    )


def log_likelihood(kind, frame, matrix, parameters, offset=0.0):
    """`parameters` are the coefficients as in their table, and then any standard deviations."""
    if kind == "ordinal":
        first = len(parameters) - matrix.shape[1]
        bounds, linear = np.r_[-np.inf, parameters[:first], np.inf], matrix @ parameters[first:] + offset
        return np.log(expit(bounds[frame["grade"] + 1] - linear) - expit(bounds[frame["grade"]] - linear)).sum()
    if kind == "cox":
        return _efron(frame, matrix @ parameters + offset)
    matrix = np.column_stack([np.ones(len(matrix)), matrix])
    if kind == "multinomial":
        logits = np.insert(matrix @ parameters.reshape(matrix.shape[1], -1), 0, 0, axis=1)
        return log_softmax(logits, axis=1)[np.arange(len(frame)), pd.factorize(frame["kind"], sort=True)[0]].sum()
    linear, (sigma, *error) = matrix @ parameters[: matrix.shape[1]] + offset, parameters[matrix.shape[1] :]
    members = pd.get_dummies(frame["site"]).to_numpy(dtype=float)
    if kind == "lmm":
        covariance = sigma**2 * members @ members.T + error[0] ** 2 * np.eye(len(frame))
        return multivariate_normal.logpdf(frame["level"], linear, covariance)
    nodes = np.linspace(-8, 8, 401)
    shifted = linear[:, None] + sigma * nodes
    if kind == "logistic":
        by_row = binom.logpmf(frame[["yes"]], 1, expit(shifted))
    else:
        by_row = poisson.logpmf(frame[["count"]], np.exp(shifted))
    return logsumexp(members.T @ np.maximum(by_row, -1e6) + norm.logpdf(nodes), b=nodes[1] - nodes[0], axis=1).sum()


def _efron(frame, linear):
    total, (times, events, sides) = 0.0, (frame[name].to_numpy() for name in ("time", "event", "side"))
    for side, time in set(zip(sides[events], times[events], strict=True)):
        at_risk, ending = (sides == side) & (times >= time), (sides == side) & (times == time) & events
        shares, risks = (
            np.arange(ending.sum()) / ending.sum(),
            np.exp(linear - linear[at_risk].max(), where=at_risk, out=0 * linear),
        )
        total += np.log(risks[ending]).sum() - np.log(risks.sum() - shares * risks[ending].sum()).sum()
    return total
