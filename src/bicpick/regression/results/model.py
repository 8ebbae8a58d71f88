"""A fitted subset: its coefficient table and its predictions."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.special import ndtr, stdtr

from bicpick.core.errors import BicpickError
from bicpick.data.categories import Unscored
from bicpick.data.frequencies import given_per_row
from bicpick.data.rows import Rows, rows_of
from bicpick.regression.coefficients import CoefficientShape
from bicpick.regression.design.evaluation import as_numbers
from bicpick.regression.design.gaps import has_gap
from bicpick.regression.design.matrix import DesignSpec
from bicpick.regression.families.base import RandomIntercept
from bicpick.regression.model_space import Floats
from bicpick.regression.search.averages import Ensemble
from bicpick.runtime.workers import block_slices

_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True, eq=False, repr=False)
class RegressionModel:
    """One subset at its maximum likelihood.

    `dispersion` is the error variance, the negative binomial's theta or the gamma's shape, by maximum
    likelihood; None for the other families. `separated` says that some coefficients are infinite.
    """

    _spec: DesignSpec
    _terms: tuple[int, ...]
    _estimates: Floats
    _variances: Floats
    _residual_df: int
    dispersion: float | None
    separated: bool
    _fit_groups: Callable[[], RandomIntercept | None] | None = None

    @property
    def family(self) -> str:
        return self._spec.family.name

    @property
    def terms(self) -> list[str]:
        return [self._spec.encoding.labels[term] for term in self._terms]

    @property
    def classes(self) -> tuple[Any, ...]:
        """The levels of the response, in the order of a prediction's columns. A binomial one predicts the second."""
        return self._spec.classes

    @property
    def residual_df(self) -> int:
        """The observations less the independent columns."""
        return self._residual_df

    @cached_property
    def _groups(self) -> RandomIntercept | None:
        found = self._fit_groups() if self._fit_groups else None
        return found and found._replace(slopes=np.empty(0))

    def __getstate__(self) -> dict[str, Any]:
        """The groups' effects go into a pickle, and the rows behind them do not."""
        return vars(self) | {"_groups": self._groups, "_fit_groups": None}

    @property
    def group_variance(self) -> float | None:
        """The variance of the random intercept, by maximum likelihood; None without one."""
        return None if self._groups is None else float(self._groups.variance)

    @property
    def group_effects(self) -> pd.Series | None:
        """The most probable random intercept of each group; None without any."""
        return None if self._groups is None else pd.Series(self._groups.effects, list(self._spec.grouping.levels))

    @property
    def coefficients(self) -> pd.DataFrame:
        """Estimates, standard errors and tests that take the model as given, so the p-values are too small.

        An aliased column is NaN, and a coefficient that runs away under separation is infinite.
        """
        spec, is_finite = self._spec, np.isfinite(self._variances)
        estimates = np.where(is_finite, self._estimates, np.copysign(np.inf, self._estimates))
        estimates[self._variances == 0] = np.nan
        errors = np.where(is_finite & (self._variances > 0), np.sqrt(self._variances), np.nan)
        statistics = estimates / errors
        has_scale = spec.family.statistic == "t"
        tails = stdtr(self._residual_df, -np.abs(statistics)) if has_scale else ndtr(-np.abs(statistics))
        table = spec.table_of(spec.encoding.columns_with_intercept(self._terms))
        return spec.shown(table.assign(estimate=estimates, std_error=errors, statistic=statistics, p_value=2 * tails))

    def predict(self, data: Any, *, offset: ArrayLike | None = None) -> Floats:
        """This model's mean response for each row, a probability in the binomial family.

        An ordinal or multinomial model gives a column of probabilities for each of `classes`. A Cox model gives the
        hazard relative to a row of the same stratum with average predictors. A random intercept is added for a
        known group, and is 0 for any other.

        Parameters
        ----------
        data : table
            It needs the columns that the model uses, and no others.
        offset : array, optional
            One number per row. Give it only if the search had its offset as values rather than as a column.

        Returns
        -------
        array
            One number per row, NaN where a value is missing and, with one warning, for an unseen category.
            A Dask table gives a lazy Dask array.

        Examples
        --------
        >>> import bicpick
        >>> result = bicpick.select_regression("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.0, 8.1, 9.9]})
        >>> result.best.model.predict({"x": [3, None]}).round(1).tolist()
        [6.0, nan]
        """
        return predict(self._spec, *self.ensemble(), data, offset)

    def ensemble(self) -> tuple[tuple[int, ...], Ensemble]:
        """The numbers of its terms, and its coefficients as an average of one model."""
        effects = None if self._groups is None else self._groups.effects
        return self._terms, Ensemble(csr_array(self._estimates[None]), np.ones(1), effects)

    def __repr__(self) -> str:
        title = self._spec.family.title
        return f"{title[0].upper()}{title[1:]} of {self._spec.response}\n{self.coefficients}"


def predict(spec: DesignSpec, terms: Sequence[int], ensemble: Ensemble, data: Any, offset: ArrayLike | None) -> Floats:
    """The weighted mean of the predictions of models whose coefficients are for the intercept and `terms`."""
    encoding = spec.encoding
    parts = [part for term in terms for part in encoding.terms[term]] + [shift.expression for shift in spec.offsets]
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    rows = rows_of(data)
    require_offset(spec.offset_given_as_values, offset, rows)
    for variable in spec.variables:
        if not rows.is_in_memory and variable.expression in parts:
            variable.require_row_wise()
    rows.require_columns(names)
    groups = [name for name in spec.grouping.columns if name in rows.columns]
    means = partial(_means, spec, terms, names, ensemble, offset)
    return rows.only([*names, *groups] or rows.columns[:1]).map(means, np.float64, spec.shape.of_prediction)


def require_offset(was_given_as_values: bool, offset: ArrayLike | None, rows: Rows) -> None:
    if was_given_as_values != (offset is not None):
        had, advice = ("an", "pass offset=") if offset is None else ("no", "pass none")
        raise BicpickError(f"The search had {had} offset given as values, so {advice} for the new rows.")
    if not rows.is_in_memory and offset is not None:
        raise BicpickError("An offset given as values cannot follow a Dask table; search again with it as a column.")


def _means(
    spec: DesignSpec, terms: Sequence[int], names: list[str], ensemble: Ensemble, offset: Any, frame: pd.DataFrame
) -> Floats:
    encoding = spec.encoding
    given = pd.Series(np.zeros(len(frame))) if offset is None else given_per_row("offset", offset, frame)
    effects = spec.grouping.shifts(ensemble.group_effects, frame)
    frame = frame[names].reset_index(drop=True)
    frame = frame[~has_gap(frame, spec.needed(terms)) & given.notna().to_numpy()]
    means, unscored = np.full((len(given), *spec.shape.of_prediction), np.nan), Unscored(len(given))
    if not len(frame):
        return means
    values = encoding.read(frame, terms, unscored)
    offsets = [shift.read(frame)[0] for shift in spec.offsets]
    shifts = as_numbers(given[frame.index], "offset", frame.index)[0] + sum(offsets) + effects[frame.index]
    for rows in prediction_blocks(len(frame), ensemble, spec.shape):
        matrix = encoding.matrix(values, rows, terms)
        by_model = spec.shape.means(spec.family.inverse_link, ensemble.coefficients, matrix, shifts[rows])
        means[frame.index[rows]] = np.tensordot(ensemble.weights, by_model, 1)
    unscored.warn()
    means[unscored.rows] = np.nan
    return means


def prediction_blocks(n_rows: int, ensemble: Ensemble, shape: CoefficientShape) -> list[slice]:
    return block_slices(n_rows, _BLOCK_CELLS // (max(ensemble.coefficients.shape) * shape.per_intercept) + 1)


def model_name(terms: Sequence[str], intercept: bool) -> str:
    shown = [f"`{term}`" if re.search(r"^$|^\(|^[^(]* \+ ", term) else term for term in terms]
    return " + ".join(shown) or ("(intercept only)" if intercept else "(no terms)")
