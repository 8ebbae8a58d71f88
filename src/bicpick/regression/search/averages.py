"""Posterior-weighted sums over models, which merge, so that no model need be stored."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bicpick.regression.coefficients import ONE_PER_COLUMN, CoefficientShape
from bicpick.regression.fitters.base import Fits
from bicpick.regression.model_space import Floats, Masks, Space

MOST_PREDICTING = 4_096
MOST_R_HAT, MOST_ERROR, LEAST_DRAWS = 1.05, 0.02, 400


@dataclass(frozen=True, eq=False)
class Averages:
    """By coefficient: the log weight of the models that have it, and of those in which it is finite.

    `mean` and `variance` are over the latter; the variance has the part within models and that between.
    """

    log_total: float
    log_with: Floats
    log_finite: Floats
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, chosen: Masks, log_weights: Floats, fits: Fits) -> "Averages":
        is_finite = chosen & np.isfinite(fits.variances)
        log_finite = _log_sums(is_finite, log_weights)
        shares = _shares(np.where(is_finite, log_weights[:, None], -np.inf), log_finite)
        mean = (shares * fits.coefficients).sum(axis=0)
        variance = (shares * np.where(is_finite, fits.variances + (fits.coefficients - mean) ** 2, 0)).sum(axis=0)
        return cls(float(np.logaddexp.reduce(log_weights)), _log_sums(chosen, log_weights), log_finite, mean, variance)

    def merge(self, other: "Averages") -> "Averages":
        log_finite = np.logaddexp(self.log_finite, other.log_finite)
        mine, theirs = _shares(self.log_finite, log_finite), _shares(other.log_finite, log_finite)
        return Averages(
            float(np.logaddexp(self.log_total, other.log_total)),
            np.logaddexp(self.log_with, other.log_with),
            log_finite,
            mine * self.mean + theirs * other.mean,
            mine * self.variance + theirs * other.variance + mine * theirs * (self.mean - other.mean) ** 2,
        )

    @property
    def inclusion(self) -> Floats:
        return np.minimum(np.exp(self.log_with - self.log_total), 1.0)

    def median_model(self, space: Space, shape: CoefficientShape = ONE_PER_COLUMN) -> Masks:
        """As a list of one model."""
        return space.without_orphans(self.inclusion[None, shape.firsts(space.rules.starts[:-1])] > 0.5)

    @property
    def runaway(self) -> Floats:
        """The share of the weight behind each column that comes from models in which it is infinite."""
        return np.where(np.isfinite(self.log_with), 1 - _shares(self.log_finite, self.log_with), 0.0)

    def estimates(self) -> Floats:
        """Four rows: mean and standard deviation over all models, then over those with the column.

        NaN for a column that mostly runs away, and in the last two for one that no model had.
        """
        finite = np.exp(self.log_finite - self.log_total)
        share = finite / np.maximum(finite + 1 - self.inclusion, 1e-300)
        overall = share * (self.variance + np.maximum(1 - share, 0) * self.mean**2)
        rows = np.array([share * self.mean, np.sqrt(overall), self.mean, np.sqrt(self.variance)])
        rows[2:, np.isinf(self.log_finite)] = np.nan
        rows[:, self.runaway > 0.5] = np.nan
        return rows


def _log_sums(counts: Masks, log_weights: Floats) -> Floats:
    values = np.where(counts, log_weights[:, None], -np.inf)
    peak = values.max(axis=0)
    return peak + np.log(np.maximum(_shares(values, peak).sum(axis=0), 1.0))


def _shares(log_parts: Floats, log_whole: Floats) -> Floats:
    return np.exp(log_parts - np.where(np.isfinite(log_whole), log_whole, 0.0))


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Models by columns of coefficients, with weights that add up to 1, for averaged predictions.

    `group_effects` are those of a random intercept.
    """

    coefficients: csr_array
    weights: Floats
    group_effects: Floats | None = None

    @classmethod
    def of(cls, coefficients: csr_array, log_weights: Floats) -> "Ensemble":
        """The heaviest models as they are, and evenly spaced stand-ins for a long tail."""
        order = np.argsort(-log_weights, kind="stable")
        weights = np.exp(log_weights[order] - np.logaddexp.reduce(log_weights))
        order, weights = order[weights > 1e-14], weights[weights > 1e-14]
        if len(order) > MOST_PREDICTING:
            half = MOST_PREDICTING // 2
            tail = np.cumsum(weights[half:])
            picks = half + np.searchsorted(tail, (np.arange(half) + 0.5) / half * tail[-1])
            order = np.concatenate([order[:half], order[picks]])
            weights = np.concatenate([weights[:half], np.full(half, tail[-1] / half)])
        return cls(coefficients[order], weights / weights.sum())


@dataclass(frozen=True)
class Sampling:
    """How far to trust the chains: the largest split R-hat and Monte Carlo error of any inclusion probability.

    `missed_weight` says that the models known from the search outweigh all that the chains believe there is.
    """

    n_chains: int
    n_draws: int
    r_hat: float
    standard_error: float
    missed_weight: bool = False

    @property
    def converged(self) -> bool:
        is_precise = self.r_hat <= MOST_R_HAT and self.standard_error <= MOST_ERROR
        return is_precise and self.n_draws >= LEAST_DRAWS and not self.missed_weight


class Posterior(NamedTuple):
    """What weighing `n_models` gave, by enumeration or by MCMC. Linear models need no `ensemble`.

    `log_total` is the weight of all models, where it can be estimated.
    """

    averages: Averages
    ensemble: Ensemble | None
    n_models: int
    log_total: float | None
    prior_inclusion: Floats | None
    sampling: Sampling | None = None
