"""What a search asks of the data: exact fits of subsets, and a least-squares approximation near a model."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from bicpick.regression.coefficients import ONE_PER_COLUMN, CoefficientShape
from bicpick.regression.fitters.cross_products import CrossProducts
from bicpick.regression.model_space import Floats, Integers, Masks


class Fits(NamedTuple):
    """One entry or row for each model, in the data's units. An aliased or absent column has variance 0.

    `rank` counts columns, and the coefficients follow the fitter's `shape`.
    """

    log_likelihood: Floats
    rank: Integers
    phi: Floats
    status: Integers
    coefficients: Floats
    variances: Floats


class WorkingModel(NamedTuple):
    """Columns, then a response, whose residual sum of squares gives -2 ln L as `search.walk` takes it."""

    columns: Floats
    n_obs: float


class Fitter(ABC):
    """`chosen` has a row of booleans over the columns for each model; `near` is one such row."""

    shape: CoefficientShape = ONE_PER_COLUMN

    @abstractmethod
    def fit(self, chosen: Masks) -> Fits:
        """Each model at its maximum likelihood."""

    @abstractmethod
    def covariance(self, near: Masks) -> Floats:
        """Of one model's estimates, over all the coefficients. It holds where their variances are finite."""

    @abstractmethod
    def working_model(self, near: Masks) -> WorkingModel:
        """It only guides the search and the sampler, so it may be rough."""

    @abstractmethod
    def seconds_per_fit(self, n_columns: float) -> float:
        """From the sizes alone, so that the choice of search is reproducible."""

    def likelihoods(self, chosen: Masks) -> tuple[Floats, Integers]:
        """ln L and the rank, for when the estimates are not wanted."""
        return self.fit(chosen)[:2]

    @property
    def cross_products(self) -> CrossProducts | None:
        """Of the working model's columns, if these never change and are many."""
        return None

    def starting_from(self, near: Masks) -> Self:
        return self

    def pearson(self, near: Masks) -> float:
        """Pearson's statistic of a model whose family fixes the variance, or 0 where there is none."""
        return 0.0


def covariance_of(vectors: Floats, variances: Floats) -> Floats:
    """From the variances of estimates whose information is proportional to the cross-products of `vectors`."""
    covariance, used = np.zeros((len(variances), len(variances))), np.flatnonzero(variances)
    root = np.linalg.inv(np.linalg.qr(vectors[used].T, mode="r"))
    root *= (np.sqrt(np.nan_to_num(variances[used], posinf=0.0)) / np.linalg.norm(root, axis=1))[:, None]
    covariance[np.ix_(used, used)] = root @ root.T
    return covariance
