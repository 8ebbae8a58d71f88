"""What a family supplies.

A search sees only a family's `fitter`, `parameter_counts` and `n_obs`. So a `GlmFamily` may have further parameters,
several linear predictors, or a likelihood that is not a sum over rows. A `NewtonFamily` has none of those, and gets
its fitters, in memory and on Dask, from the derivatives of one row.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted
from bicpick.core.observations import Observations
from bicpick.data.frames import is_number_column
from bicpick.regression.coefficients import ONE_PER_COLUMN, CoefficientShape
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.evaluation import as_numbers
from bicpick.regression.design.matrix import Design, DesignSpec, ResponseColumns, is_count
from bicpick.regression.fitters import likelihood
from bicpick.regression.fitters.base import Fitter
from bicpick.regression.fitters.glm import GlmFitter
from bicpick.regression.fitters.glm_passes import QuadraticFitter
from bicpick.regression.fitters.likelihood import GlmLikelihood, ResponseBlock, RowDerivatives, SolverTraits
from bicpick.regression.model_space import Floats, Masks
from bicpick.runtime.workers import Workers

_FOR_CLASSES = "choose a numeric response, or for classes the ordinal or multinomial family"


class RandomIntercept(NamedTuple):
    """Its variance and each group's most probable effect. `slopes` are those of ln L in the rows' linear predictors."""

    variance: float
    effects: Floats
    slopes: Floats


class GlmFamily(ABC):
    """A distribution for the response, with its link. It holds no data."""

    name: str
    title: str  # As it reads in a sentence.
    measure: str  # "density", "mass", or the name of a likelihood that compares only with its own kind.
    inverse_link: Callable[..., Floats]  # From the linear predictor to the mean response.
    dispersion: str | None = None  # The name under which an estimated dispersion is reported.
    ratio: str | None = None  # What the exponential of a coefficient is called, where it has a meaning.
    takes_trials: bool = False
    unit: ClassVar[str] = "observation"  # What `n_obs` counts.
    takes_weights: ClassVar[bool] = False
    takes_offset: ClassVar[bool] = True
    takes_groups: ClassVar[bool] = False  # A random intercept.
    needs_intercept: ClassVar[bool] = False
    is_survival: ClassVar[bool] = False  # The response is `Surv(...)`, and a baseline hazard absorbs the intercept.
    has_classes: ClassVar[bool] = False  # The response may be labels.
    is_ordered: ClassVar[bool] = False  # Its classes are.
    is_least_squares: ClassVar[bool] = False  # The mean is linear, and the QR factor can stand in for the rows.
    overdispersion_advice: ClassVar[str] = ""

    @property
    def has_dispersion(self) -> bool:
        return self.dispersion is not None

    @property
    def statistic(self) -> str:
        """The distribution of an estimate over its standard error: "t" or "z"."""
        return "t" if self.measure == "density" else "z"

    @abstractmethod
    def fitter(self, data: RegressionData, layout: TermLayout, workers: Workers) -> Fitter:
        """What fits subsets of the layout's columns to these data."""

    def shape(self, spec: DesignSpec) -> CoefficientShape:
        return ONE_PER_COLUMN

    def design_factor(self, data: RegressionData) -> Floats:
        """The triangular factor that says which columns can be told apart."""
        return data.factor.unshifted()

    def observations(self, design: Design) -> Observations:
        return design.observations

    def scores(self, rows: ResponseColumns, matrix: Floats, coefficients: Floats, phi: float) -> Floats | None:
        """The gradient of ln L in the coefficients, with a row for each independent row or group. None if unknown."""
        return None

    def random_intercept(self, rows: ResponseColumns, linear: Floats) -> RandomIntercept | None:
        """At its maximum likelihood for this linear predictor, which lacks the offset. None without groups."""
        return None

    def data_notes(self, data: RegressionData) -> list[Note]:
        """What a reader should know of how the family takes these data."""
        return []

    def n_obs(self, data: RegressionData) -> int:
        """The n of the penalty: the usable rows, each as often as it occurred."""
        return round(data.factor.n_obs)

    def parameter_counts(self, spec: DesignSpec, rank: int) -> dict[str, int]:
        """The parameters, by kind, of a model whose columns have this rank. Every penalty comes from these."""
        counts = {"intercept": int(spec.encoding.intercept), "slopes": rank - spec.encoding.intercept}
        return counts | ({self.dispersion: 1} if self.dispersion else {})

    def read_response(
        self, parts: list[Any], label: str, index: pd.Index, trials: Floats | None
    ) -> tuple[Floats, Floats | None, tuple[Any, ...]]:
        """From the values of the formula's left side: the response, its trials, and the classes that it numbers."""
        if isinstance(parts[0], pd.Series) and not is_number_column(parts[0]) and parts[0].dtype.kind != "b":
            hint = "use the binomial family" if parts[0].nunique() == 2 else _FOR_CLASSES
            raise BicpickError(f"The response '{label}' holds text, categories or dates, not numbers; {hint}.")
        numbers = np.concatenate([as_numbers(values, label, index) for values in parts])
        if len(numbers) > 1:
            raise BicpickError(
                "The response must be one column; wrap a sum in I(...). Only the binomial family takes two, "
                "as cbind(successes, failures), and then no trials."
            )
        return numbers[0], trials, ()

    def check(self, rows: ResponseColumns) -> tuple[Masks, str, str] | None:
        """Which responses the family can produce, what it needs in words, and a remedy. None if any will do."""
        return None

    def require_valid(self, rows: ResponseColumns, label: str, index: pd.Index) -> None:
        if (checked := self.check(rows)) is None or checked[0].all():
            return
        is_valid, demand, remedy = checked
        first = int(np.argmin(is_valid))
        raise BicpickError(
            f"The {self.name} family needs {demand}, but '{label}' has {counted((~is_valid).sum(), 'other value')}"
            f", first {rows.response[first]:g} in row {index[first] + 1}. {remedy}"
        )

    def is_degenerate(self, rows: ResponseColumns) -> bool:
        """Whether the response is a constant for which the likelihood has no maximum."""
        return bool(np.ptp(rows.response) == 0 and (self.measure == "density" or rows.response[0] == 0))

    def may_saturate(self, rows: ResponseColumns) -> bool:
        """Whether a model with a coefficient for every row is a real one, as it is for a table of counts."""
        return not self.has_dispersion

    def reported_dispersion(self, phi: float) -> float:
        return phi

    def log_density(self, rows: ResponseColumns, means: Floats, dispersion: Any) -> Floats | None:
        """Each row's ln L at the reported dispersion, for the standard errors of `compare`. None if it has none."""
        return None

    def cdf(self, values: Floats, means: Floats, phi: Floats, sizes: Floats) -> Floats:
        """Of a new response with these trials or weights, at `values` of 0 or more. It gives prediction intervals."""
        raise NotImplementedError

    def fit_notes(self, dispersion: float | None) -> list[Note]:
        """What a reader should know of a fit with this reported dispersion."""
        return []


class NewtonFamily(GlmFamily):
    """A log-likelihood that is a sum over rows, concave in one linear predictor, with at most a dispersion besides."""

    is_canonical: ClassVar[bool] = False  # The curvature equals its expectation, which then needs no sums of its own.
    can_separate: ClassVar[bool] = True  # The maximum can lie at an infinite coefficient.
    has_two_peaks: ClassVar[bool] = False  # In phi, of which one can lie at 0.
    scales_by_pearson: ClassVar[bool] = False  # Standard errors use Pearson's dispersion, as R's do.
    seconds_per_row: ClassVar[float] = 50e-9  # Of a whole fit, roughly. It guides the choice of search.

    @staticmethod
    @abstractmethod
    def row_derivatives(rows: ResponseBlock, linear: Floats, phi: float, out: RowDerivatives) -> float:
        """Fill `out` and return ln L of the rows, less `constant`. Plain NumPy, or a `@kernel` for speed."""

    @abstractmethod
    def constant(self, rows: ResponseBlock) -> Floats:
        """The part of each row's ln L that no parameter changes."""

    def tallied(self, rows: ResponseColumns) -> Floats | None:
        """The column whose distinct values become `levels`, so that a costly term is worked out once for each."""
        return None

    def start(self, rows: ResponseBlock, offset: Floats) -> float:
        """About the intercept of the model without predictors. This one suits a log link."""
        total, largest = rows.frequencies @ rows.response, offset.max()
        return math.log(total / (rows.frequencies @ np.exp(offset - largest))) - largest if total > 0 else 0.0

    def reported_dispersion(self, phi: float) -> float:
        """1 / phi, as theta and the shape are."""
        return math.inf if phi <= likelihood.LEAST_PHI else 1 / phi

    def fitter(self, data: RegressionData, layout: TermLayout, workers: Workers) -> Fitter:
        on_sample = GlmFitter.of(self, data.sample, layout, workers)
        return on_sample if data.sample.n_rows == data.n_rows else QuadraticFitter.of(data, layout, on_sample)

    def scores(self, rows: ResponseColumns, matrix: Floats, coefficients: Floats, phi: float) -> Floats:
        glm, out = self.likelihood(rows), RowDerivatives.empty(len(rows.response))
        self.row_derivatives(glm.rows, coefficients @ matrix + glm.offset, phi, out)
        return (matrix * out.slope).T

    def likelihood(self, rows: ResponseColumns) -> GlmLikelihood:
        """These rows as the solver takes them. The log-likelihoods of blocks add up."""
        frequencies, sizes = rows.filled("frequencies"), rows.filled("trials" if self.takes_trials else "weights")
        levels, tallies = np.empty((2, 0))
        if (tallied := self.tallied(rows)) is not None:
            levels, places = np.unique(tallied, return_inverse=True)
            tallies = np.bincount(places, frequencies).astype(np.float64)
        # Copies, so that the kernels see one kind of array whatever pandas hands over.
        block = ResponseBlock(*map(np.array, (rows.response, frequencies, sizes, levels, tallies)))
        traits = SolverTraits(*(getattr(self, name) for name in SolverTraits._fields))
        offset, constant = np.array(rows.filled("offset")), float(frequencies @ self.constant(block))
        return GlmLikelihood(likelihood.address_of(self.row_derivatives), traits, block, offset, constant)


class CountFamily(NewtonFamily):
    """Counts with a log link, whose probabilities have the factor 1 / y!."""

    measure, ratio = "mass", "rate ratio"
    inverse_link = np.exp

    def check(self, rows: ResponseColumns) -> tuple[Masks, str, str]:
        remedy = "For a rate, model the count with offset(log(exposure))."
        return is_count(rows.response), "counts (0, 1, 2, ...)", remedy

    def constant(self, rows: ResponseBlock) -> Floats:
        return -gammaln(rows.response + 1)
