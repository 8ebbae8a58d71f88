"""Log-likelihoods of a response given its fitted means, with every constant kept.

Each takes a `Response` and the means, and returns each row's, which `Response.total` adds up. Where a family has a
dispersion, it is set to its maximum-likelihood value unless the caller fixes it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from bicpick.core.errors import BicpickError
from bicpick.core.observations import Observations
from bicpick.numerics.special import Floats, stirling_error

PSEUDO_LIKELIHOOD = "weighted pseudo-likelihood"


@dataclass(frozen=True)
class Response:
    """The rows that count. `weights` divide a row's variance; `frequencies` repeat the row."""

    values: Floats
    weights: Floats
    frequencies: Floats
    kept: NDArray[np.bool_] | slice
    name: str
    predictors: Mapping[str, Floats]

    @classmethod
    def of(cls, values: Any, weights: Any = None, frequencies: Any = None, name: str = "", columns: Any = ()) -> Self:
        """Check the weights, and leave out the rows that have none. `columns` are pairs of a name and a predictor."""
        values = np.asarray(values, dtype=np.float64)
        weights = _per_row(weights, len(values), "weights")
        frequencies = _per_row(frequencies, len(values), "frequency weights")
        if not is_whole(frequencies):
            raise BicpickError(
                "Frequency weights count repeated rows, so they must be whole numbers, and these are not. "
                "If they are inverse variances, give them as such (WLS, var_weights or weights=)."
            )
        counts = (weights > 0) & (frequencies > 0)
        if not counts.any():
            raise BicpickError("No row has a positive weight; there is nothing to score.")
        kept = slice(None) if counts.all() else counts
        predictors = {label: column[kept] for label, column in columns}
        return cls(values[kept], weights[kept], np.round(frequencies[kept]), kept, name, predictors)

    @property
    def n_obs(self) -> int:
        return int(self.frequencies.sum())

    @property
    def is_weighted(self) -> bool:
        return bool((self.weights != 1).any())

    def total(self, per_row: Floats) -> float:
        return float(self.frequencies @ per_row)

    def observations(self, measure: str, **remarks: Any) -> Observations:
        values = self.values
        if measure == "mass" and self.is_weighted:
            # A weighted sum of log-probabilities is no probability: it compares only under the same weights.
            values, measure = np.column_stack([values, self.weights]), PSEUDO_LIKELIHOOD
        frequencies = self.frequencies if (self.frequencies != 1).any() else None
        return Observations(values, measure, frequencies, name=self.name, predictors=self.predictors, **remarks)


def _per_row(weights: Any, n_rows: int, what: str) -> Floats:
    if weights is None:
        return np.ones(n_rows)
    values = np.asarray(weights)
    if values.shape != (n_rows,) or values.dtype.kind not in "biuf" or not (np.isfinite(values) & (values >= 0)).all():
        raise BicpickError(f"The {what} must be {n_rows:,} finite numbers of at least 0, one for each row.")
    return values.astype(np.float64)


def is_whole(values: Floats) -> bool:
    return bool(np.allclose(values, np.round(values), rtol=1e-12, atol=1e-8))


def require_counts(values: Floats, family: str) -> None:
    if not is_whole(values) or (values < 0).any():
        raise BicpickError(
            f"A {family} model has a likelihood only for whole numbers of at least 0, and this response has others. "
            "Refit on the counts themselves, with any exposure as an offset, or with a gamma or Tweedie family."
        )


def normal_at_best_variance(sum_of_squares: float, n_values: float, data_size: float) -> float:
    """Infinite where the residuals are mere rounding of data whose own sum of squares is `data_size`."""
    if sum_of_squares <= 1e-28 * data_size:
        return math.inf
    return -n_values / 2 * (math.log(2 * math.pi * sum_of_squares / n_values) + 1)


def gaussian(response: Response, means: Floats, dispersion: float | None = None) -> Floats:
    y, weights = response.values, response.weights
    return _normal_form(response, weights * (y - means) ** 2, weights * y**2, dispersion)


def inverse_gaussian(response: Response, means: Floats, dispersion: float | None = None) -> Floats:
    y, weights = response.values, response.weights
    deviances = weights * (y - means) ** 2 / (y * means**2)
    return _normal_form(response, deviances, weights / y, dispersion) - 1.5 * np.log(y)


def _normal_form(response: Response, deviances: Floats, sizes: Floats, dispersion: float | None) -> Floats:
    if dispersion is None:
        deviance = response.total(deviances)
        if not math.isfinite(most := normal_at_best_variance(deviance, response.n_obs, response.total(sizes))):
            return np.full(len(deviances), most)
        dispersion = deviance / response.n_obs
    return (np.log(response.weights) - math.log(2 * math.pi * dispersion) - deviances / dispersion) / 2


def gamma(response: Response, means: Floats, dispersion: float | None = None) -> Floats:
    excess = response.values / means - 1
    half_deviances = excess - np.log(response.values / means)

    def at(dispersion: float) -> Floats:
        shape = response.weights / dispersion
        constant = np.log(shape / (2 * math.pi)) / 2 - stirling_error(shape)
        return constant - shape * half_deviances - np.log(response.values)

    guess = 2 * response.total(response.weights * half_deviances) / response.n_obs
    return over_dispersion(response, at, guess) if dispersion is None else at(dispersion)


def over_dispersion(response: Response, log_likelihoods: Callable[[float], Floats], guess: float) -> Floats:
    """At the maximum over the dispersion, which lies within a few factors of `guess`."""
    if not guess > 1e-24:
        return np.full(len(response.values), math.inf if math.isfinite(guess) else math.nan)

    def loss(log_ratio: float) -> float:
        return -response.total(log_likelihoods(guess * math.exp(log_ratio)))

    best = optimize.minimize_scalar(loss, bounds=(-8, 8), method="bounded", options={"xatol": 1e-8})
    return log_likelihoods(guess * math.exp(best.x))


def rates_as_counts(response: Response, means: Floats) -> tuple[Response, Floats]:
    """Rates that are weighted by their exposure, as counts with their means. Any other response as it is."""
    counts = response.values * response.weights
    if is_whole(response.values) or not is_whole(counts):
        return response, means
    return replace(response, values=np.round(counts), weights=np.ones_like(counts)), means * response.weights


def poisson(response: Response, means: Floats) -> Floats:
    y = response.values
    require_counts(y, "Poisson")
    return response.weights * (special.xlogy(y, means) - means - special.gammaln(y + 1))


def negative_binomial(values: Floats, means: Floats, sizes: Floats) -> Floats:
    """Exact up to the Poisson limit, where a difference of log-gamma functions is all rounding."""
    ways = (sizes + values - 0.5) * np.log1p(values / sizes) + stirling_error(sizes + values) - stirling_error(sizes)
    rest = special.xlogy(values, means) - special.gammaln(values + 1) - values
    return ways + rest - (sizes + values) * np.log1p(means / sizes)


def generalised_poisson(values: Floats, means: Floats, spreads: Floats) -> Floats:
    """Consul's distribution, with variance `means * (1 + spreads)**2`. A negative spread cuts its support short."""
    rates = means + spreads * values
    kernel = (values - 1) * np.log(rates) - values * np.log1p(spreads) - rates / (1 + spreads)
    return np.where(rates <= 0, -math.inf, np.log(means) + kernel - special.gammaln(values + 1))


def multinomial_logit(codes: NDArray[np.intp], *log_odds: Floats) -> Floats:
    """`log_odds` has those of each further class against the first."""
    scores = np.array([np.zeros(len(codes)), *log_odds])
    return scores[codes, np.arange(len(codes))] - np.logaddexp.reduce(scores)


def binomial(response: Response, chances: Floats, trials: Floats) -> Floats:
    """`response.values` are the successes."""
    successes, failures = response.values, trials - response.values
    ways = special.gammaln(trials + 1) - special.gammaln(successes + 1) - special.gammaln(failures + 1)
    outcomes = special.xlogy(successes, chances) + special.xlog1py(failures, -chances)
    return response.weights * (ways + outcomes)
