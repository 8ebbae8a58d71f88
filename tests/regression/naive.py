"""Independent truth: every subset fitted from the rows, with NumPy, SciPy and statsmodels."""

import warnings
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import optimize, special, stats

from bicpick import select_regression

FAMILIES = ("gaussian", "binomial", "poisson", "negbin", "gamma")


@dataclass
class Subset:
    terms: frozenset
    log_likelihood: float
    n_params: int
    bic: float
    coefficients: pd.Series
    variances: pd.Series
    fitted: np.ndarray
    projection: np.ndarray


def columns_of(data, term):
    parts = []
    for name in term.split(":"):
        if data[name].dtype.kind in "if":
            parts.append({name: data[name].to_numpy(float)})
        else:
            parts.append({f"{name}[{level}]": (data[name] == level) * 1.0 for level in sorted(set(data[name]))[1:]})
    return {
        ":".join(keys): np.prod([p[k] for p, k in zip(parts, keys, strict=True)], axis=0) for keys in product(*parts)
    }


def _glm(y, matrix, family):
    return sm.GLM(y, matrix, family).fit(tol=1e-12)


def _best_over_log(log_likelihood):
    found = optimize.minimize_scalar(
        lambda t: -log_likelihood(np.exp(t)), bounds=(-5, 12), method="bounded", options={"xatol": 1e-7}
    )
    return np.exp(found.x), -found.fun


def fit_subset(data, terms, family="gaussian"):
    columns = {"Intercept": np.ones(len(data))}
    for term in terms:
        columns |= columns_of(data, term)
    matrix, y = pd.DataFrame(columns), data["y"].to_numpy(float)
    left, lengths, _ = np.linalg.svd(matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300), full_matrices=False)
    basis = left[:, lengths > 1e-11]
    if basis.shape[1] < matrix.shape[1]:
        matrix = pd.DataFrame(basis)  # statsmodels can diverge on dependent columns.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if family == "gaussian":
            fit = sm.OLS(y, matrix).fit()
            value = stats.norm.logpdf(y, basis @ (basis.T @ y), np.std(y - basis @ (basis.T @ y))).sum()
        elif family == "gamma":
            fit = _glm(y, matrix, sm.families.Gamma(sm.families.links.Log()))
            _, value = _best_over_log(lambda shape: stats.gamma.logpdf(y, shape, scale=fit.mu / shape).sum())
        elif family == "negbin":
            theta = 2.0
            for _ in range(4):
                fit = _glm(y, matrix, sm.families.NegativeBinomial(alpha=1 / theta))
                theta, value = _best_over_log(lambda t, mu=fit.mu: stats.nbinom.logpmf(y, t, t / (t + mu)).sum())
        else:
            fit = _glm(y, matrix, sm.families.Binomial() if family == "binomial" else sm.families.Poisson())
            value = fit.llf
        variances = fit.bse**2
    n_params = basis.shape[1] + (family not in ("binomial", "poisson"))
    bic, projection = n_params * np.log(len(y)) - 2 * value, basis @ (basis.T @ np.sin(np.arange(len(y))))
    return Subset(
        frozenset(terms), value, n_params, bic, fit.params, variances, np.asarray(fit.fittedvalues), projection
    )


def is_hereditary(terms):
    margins = (":".join(parts) for term in terms for order in (1, 2) for parts in combinations(term.split(":"), order))
    return all(margin in terms for margin in margins)


def every_subset(data, terms, family="gaussian", keep=lambda subset: True):
    """Best first. Of subsets with the same span, only the first and shortest."""
    found = []
    for size in range(len(terms) + 1):
        for subset in filter(keep, filter(is_hereditary, combinations(terms, size))):
            fit = fit_subset(data, subset, family)
            if not any(np.abs(fit.projection - other.projection).max() < 1e-8 for other in found):
                found.append(fit)
    return sorted(found, key=lambda fit: fit.bic)


def posterior(subsets, log_prior=lambda terms: 0.0):
    return special.softmax([log_prior(subset.terms) - subset.bic / 2 for subset in subsets])


def inclusion(subsets, weights, terms):
    return {term: sum(w for subset, w in zip(subsets, weights, strict=True) if term in subset.terms) for term in terms}


def response(random, linear, family):
    mean = np.exp(1 + linear / 2)
    if family == "gaussian":
        return linear + random.normal(size=len(linear))
    if family == "binomial":
        return (random.random(len(linear)) < special.expit(linear)) * 1
    if family == "gamma":
        return random.gamma(3, mean / 3)
    return random.poisson(mean if family == "poisson" else random.gamma(2, mean / 2))


def tangled(seed, family="gaussian", n_numbers=5, n_rows=120):
    """A table with correlated columns, factors and interactions, and by turns near or exact dependence."""
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(n_rows, n_numbers)) + random.random() * 1.5 * random.normal(size=(n_rows, 1))
    if seed % 3:
        numbers[:, 2] = numbers[:, 0] - numbers[:, 1] + (1e-5 if seed % 3 == 1 else 0) * random.normal(size=n_rows)
    data = pd.DataFrame(numbers, columns=[f"x{place}" for place in range(n_numbers)])
    data["g"], data["h"] = random.choice(list("abc"), n_rows), random.choice(list("uv"), n_rows)
    terms = [*data.columns, *(["x0:g", "g:h"], ["x1:h"], [])[seed // 3 % 3]]
    linear = np.zeros(n_rows)
    for term in terms:
        for values in columns_of(data, term).values():
            linear += random.choice([0, 0, 0.25, 0.6]) * random.choice([-1, 1]) * values / values.std()
    return data.assign(y=response(random, linear / max(linear.std() / 1.2, 1), family)), terms


def select(data, terms, *arguments, **options):
    return select_regression("y ~ " + " + ".join(terms), data, *arguments, **options)


def codes(result):
    return {note.code for note in result.notes}


def message(result, code):
    return " ".join(note.message for note in result.notes if note.code == code)
