"""The design matrix and the columns beside it, encoded block by block and reduced to a triangular factor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dgeqrf, dgeqrt

from bicpick.core.errors import BicpickError
from bicpick.core.observations import Observations
from bicpick.regression.coefficients import CoefficientShape
from bicpick.regression.design.encoding import Encoding, Values
from bicpick.regression.design.evaluation import level_label
from bicpick.regression.design.grouping import Grouping
from bicpick.regression.design.variable import Variable
from bicpick.regression.model_space import Floats, Integers, Masks
from bicpick.runtime.workers import BLOCK_ROWS, block_slices

if TYPE_CHECKING:
    from bicpick.regression.families.base import GlmFamily

_LEAST_BLOCKED = 100  # Rows and columns, from which the recursive factorisation is the faster.
_MOST_KEPT_PREDICTORS = 3  # With a result, so that `compare` can tell reordered rows from other rows.


@dataclass(frozen=True, eq=False)
class DesignSpec:
    """What a fitted model needs in order to read new rows. It holds none of the data."""

    encoding: Encoding
    family: "GlmFamily"
    response: str
    classes: tuple[Any, ...]
    offsets: tuple[Variable, ...]
    offset_given_as_values: bool
    grouping: Grouping = field(default_factory=Grouping)
    is_survey: bool = False  # The rows' frequencies are scaled sampling weights.

    @property
    def variables(self) -> list[Variable]:
        return [*self.encoding.variables.values(), *self.offsets]

    def needed(self, terms: Iterable[int]) -> list[str]:
        """The columns without which a model of these terms cannot read a row."""
        variables = [*(self.encoding.variables[part] for t in terms for part in self.encoding.terms[t]), *self.offsets]
        return list(dict.fromkeys(name for each in variables if not each.keeps_gaps for name in each.expression.names))

    @property
    def shape(self) -> CoefficientShape:
        return self.family.shape(self)

    @property
    def shows_intercept(self) -> bool:
        return self.encoding.intercept and not self.family.is_survival

    def table_of(self, columns: Sequence[int] | Integers) -> pd.DataFrame:
        """The start of a table: a row for each coefficient of these columns, with its term and any class."""
        table, shape, classes = self.encoding.table_of(columns), self.shape, list(map(level_label, self.classes))
        table = table.iloc[np.repeat(np.arange(len(table)), shape.widths(columns))]
        if shape.n_thresholds:
            return table.set_axis([*map("|".join, pairwise(classes)), *table.index[shape.n_thresholds :]])
        if shape.n_equations:
            own = classes[1:] * len(columns)
            return table.assign(outcome=own).set_axis(list(map("{} ({})".format, table.index, own)))
        return table

    def shown(self, table: pd.DataFrame) -> pd.DataFrame:
        """Without an intercept that is no parameter."""
        return table[1:] if self.family.is_survival else table


@dataclass(frozen=True, eq=False)
class ResponseColumns:
    """The per-row numbers of a likelihood, apart from the predictors. Absent ones are None."""

    response: Floats
    offset: Floats | None
    weights: Floats | None
    frequencies: Floats | None
    trials: Floats | None
    groups: Floats | None = None  # Numbered from 0, for a random intercept or as strata.
    events: Floats | None = None  # 1 where a time ends in an event, and 0 where it is censored.

    def __getitem__(self, rows: slice | Integers) -> "ResponseColumns":
        return replace(self, **{name: values[rows] for name, values in vars(self).items() if values is not None})

    def filled(self, name: str) -> Floats:
        """One of the optional columns, or its neutral value in every row."""
        values = getattr(self, name)
        return np.full(len(self.response), 0.0 if name == "offset" else 1.0) if values is None else values


@dataclass(frozen=True, eq=False)
class Design:
    spec: DesignSpec
    values: Values
    rows: ResponseColumns

    @property
    def n_rows(self) -> int:
        return len(self.rows.response)

    @property
    def observations(self) -> Observations:
        rows, spec = self.rows, self.spec
        plain = (part for part, values in self.values.items() if part.code is None and values.shape[:-1] == (1,))
        kept = {part.label: self.values[part][0].copy() for part in islice(plain, _MOST_KEPT_PREDICTORS)}
        remarks: dict[str, Any] = {"name": spec.response, "are_labels": any(spec.shape), "predictors": kept}
        measure = "survey pseudo-likelihood" if spec.is_survey else spec.family.measure
        return Observations(rows.response, measure, rows.frequencies, **remarks)

    def taken(self, places: Integers, frequencies: Floats | None) -> "Design":
        """Just these rows, each as often as `frequencies` says."""
        values = {part: values.take(places, axis=-1) for part, values in self.values.items()}
        return Design(self.spec, values, replace(self.rows[places], frequencies=frequencies))

    def matrix(self, rows: slice, out: Floats | None = None) -> Floats:
        """Every column by these rows."""
        encoding = self.spec.encoding
        return encoding.matrix(self.values, rows, range(len(encoding.terms)), out)

    def augmented(self, rows: slice, out: Floats | None = None) -> Floats:
        """The same, and then the response less the offset."""
        out = np.empty((self.spec.encoding.starts[-1] + 1, rows.stop - rows.start)) if out is None else out
        self.matrix(rows, out[:-1])
        out[-1] = self.rows.response[rows]
        if self.rows.offset is not None:
            out[-1] -= self.rows.offset[rows]
        return out


def is_count(values: Floats) -> Masks:
    return (values >= 0) & (values == np.rint(values))


def check_side(role: str, values: Floats, rows: pd.Index) -> None:
    is_bad = values < 0 if role.endswith("weights") else ~is_count(values)
    if is_bad.any():
        first = int(np.argmax(is_bad))
        kind = "numbers" if role.endswith("weights") else "whole numbers"
        hint = " Frequencies count repeated rows; for a survey use sampling_weights (--sampling-weights)."
        raise BicpickError(
            f"{role.capitalize()} must be {kind} of at least 0, but row {rows[first] + 1} has {values[first]:g}."
            + hint * (role == "frequencies")
        )


def triangular(matrix: Floats) -> Floats:
    """R of the QR factorisation."""
    return np.ascontiguousarray(np.linalg.qr(matrix, mode="r"))


@dataclass(frozen=True, eq=False)
class QrFactor:
    """It can stand in for the rows in any least-squares fit, and it merges.

    `factor' factor` is the weighted cross-product of the columns, the response last, less `origin`.
    `origin` is any row, the same for all blocks and 0 for the intercept. Subtracting it keeps a large
    common part, such as that of a timestamp, from swamping the digits that vary.
    """

    factor: Floats
    origin: Floats
    n_obs: float
    log_weights: float

    @classmethod
    def of(cls, block: Floats, rows: ResponseColumns, origin: Floats) -> "QrFactor":
        """`block` is from `Design.augmented`, and is overwritten."""
        block -= origin[:, None]
        frequencies, weights = rows.filled("frequencies"), rows.filled("weights")
        if rows.weights is not None or rows.frequencies is not None:
            block *= np.sqrt(weights * frequencies)
        if min(block.shape) < _LEAST_BLOCKED:
            packed = dgeqrf(block.T, 64 * len(block), overwrite_a=True)[0]
        else:
            packed = dgeqrt(32, block.T, overwrite_a=True)[0]
        return cls(
            np.triu(packed[: len(block)]), origin, float(frequencies.sum()), float(frequencies @ np.log(weights))
        )

    def merge(self, other: "QrFactor") -> "QrFactor":
        factor = triangular(np.vstack([self.factor, other.factor]))
        return QrFactor(factor, self.origin, self.n_obs + other.n_obs, self.log_weights + other.log_weights)

    def unshifted(self) -> Floats:
        """The factor of the columns as given. Only the intercept's row knows the origin."""
        factor = self.factor.copy()
        factor[0] += factor[0, 0] * self.origin
        return factor


def stacked_factors(factors: list[QrFactor]) -> QrFactor:
    """`QrFactor.merge` of many at once."""
    factor = triangular(np.vstack([part.factor for part in factors]))
    n_obs, log_weights = sum(part.n_obs for part in factors), sum(part.log_weights for part in factors)
    return QrFactor(factor, factors[0].origin, n_obs, log_weights)


def factor_of(origin: Floats, design: Design) -> QrFactor:
    blocks = block_slices(design.n_rows, max(BLOCK_ROWS // 4, 2 * len(origin)))
    factors = [QrFactor.of(design.augmented(block), design.rows[block], origin) for block in blocks]
    return factors[0] if len(factors) == 1 else stacked_factors(factors)


def origin_of(design: Design) -> Floats:
    origin = design.augmented(slice(0, 1))[:, 0]
    origin[: 1 if design.spec.encoding.intercept else None] = 0
    return origin
