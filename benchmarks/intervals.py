"""How often the intervals of a regression cover, after selection and with sampling weights."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.harness import Options, Table
from bicpick import select_regression

_N_SAMPLES, _N_NEW = 100, 50
_SLOPES = np.array([0.5, 0.25, 0.15, 0.1, 0, 0])
_N_SURVEYS, _POPULATION = 300, 10_000
# The family, the rows, and the number of useless predictors besides the two in _SLOPES.
_CASES = [
    ("gaussian", 30, 0),
    ("gaussian", 50, 9),
    ("gaussian", 200, 0),
    ("gamma", 100, 0),
    ("poisson", 100, 0),
    ("negbin", 100, 0),
    ("binomial", 100, 0),
    ("grouped", 100, 0),
]


def run(options: Options) -> list[Table]:
    headings = ["Family", "Rows", "Predictors", "Averaged", "Standard error", "Winner alone"]
    predictions = Table("Coverage of 95% prediction intervals", headings, [_coverage(*case) for case in _CASES])
    return [predictions, _surveys()]


def _sample(random: np.random.Generator, family: str, n_rows: int, n_useless: int) -> pd.DataFrame:
    """Predictors have a correlation of 0.3. The new rows come last, and each is of a new group."""
    size, slopes = n_rows + _N_NEW, np.pad(_SLOPES, (0, n_useless))
    matrix = 0.7**0.5 * random.normal(size=(size, len(slopes))) + 0.3**0.5 * random.normal(size=(size, 1))
    linear, groups = matrix @ slopes, np.r_[np.arange(n_rows) // 5, n_rows + np.arange(_N_NEW)]
    draw = {
        "gaussian": lambda: random.normal(linear),
        "gamma": lambda: random.gamma(3, np.exp(linear) / 3),
        "poisson": lambda: random.poisson(np.exp(4 + linear)),
        "negbin": lambda: random.poisson(random.gamma(3, np.exp(4 + linear) / 3)),
        "binomial": lambda: random.binomial(200, expit(linear)),
        "grouped": lambda: random.normal(linear + random.normal(size=size)[groups]),
    }[family]
    data = pd.DataFrame(matrix).add_prefix("x").assign(y=draw())
    return data.assign(site=groups) if family == "grouped" else data.assign(n=200) if family == "binomial" else data


def _coverage(family: str, n_rows: int, n_useless: int) -> list[object]:
    random, hits = np.random.default_rng(0), []
    formula, name = ("y ~ . - site + (1 | site)", "gaussian") if family == "grouped" else ("y ~ .", family)
    trials = "n" if family == "binomial" else None
    for _ in range(_N_SAMPLES):
        data = _sample(random, family, n_rows, n_useless)
        result, new = select_regression(formula, data[:n_rows], name, trials=trials, jobs=1), data[n_rows:]
        tables = (result.prediction_intervals(new, average=average, trials=trials) for average in (True, False))
        hits.append([new["y"].between(table["lower"], table["upper"]).mean() for table in tables])
    (averaged, winner), error = np.mean(hits, axis=0), np.std(hits, axis=0)[0] / _N_SAMPLES**0.5
    return [family, n_rows, len(_SLOPES) + n_useless, f"{averaged:.1%}", f"{error:.1%}", f"{winner:.1%}"]


def _surveys() -> Table:
    """About 500 people are drawn, four times as readily where the error and the useless predictor agree in sign."""
    random, found = np.random.default_rng(0), []
    for _ in range(_N_SURVEYS):
        x, useless, error = random.normal(size=(3, _POPULATION))
        chances = np.where(useless * error > 0, 0.08, 0.02)
        people = pd.DataFrame({"x": x, "useless": useless, "y": x + error, "w": 1 / chances})
        sample = people[random.random(_POPULATION) < chances]
        for weights in ("w", None):
            result = select_regression("y ~ x + useless", sample, sampling_weights=weights, jobs=1)
            lower, upper = result.intervals().loc["x", ["lower", "upper"]]
            found.append([lower < 1 < upper, "useless" in result.best.model.terms])
    shares = np.reshape(found, (-1, 2, 2)).mean(axis=0)
    rows = [[name, *map("{:.1%}".format, row)] for name, row in zip(["With", "Without"], shares, strict=True)]
    return Table("An informative sample", ["Sampling weights", "95% interval covers", "Useless term chosen"], rows)
