"""What the ordinal and multinomial families share: a response of several classes, and a probability for each."""

import copy
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bicpick.core.errors import BicpickError
from bicpick.core.notes import quoted
from bicpick.data.categories import level_places
from bicpick.regression.coefficients import CoefficientShape
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.evaluation import level_label, levels_of, unfit_contents
from bicpick.regression.design.matrix import DesignSpec, ResponseColumns
from bicpick.regression.families.base import GlmFamily
from bicpick.regression.fitters.base import Fitter
from bicpick.regression.fitters.classes import class_fitter
from bicpick.regression.fitters.maximise import Derivatives
from bicpick.regression.model_space import Floats
from bicpick.runtime.workers import Workers


class ClassFamily(GlmFamily):
    """The response numbers the classes from 0. A `point` is a model's coefficients for the rows of `basis`."""

    measure = "mass"
    has_classes = needs_intercept = True
    most_classes: ClassVar[int]
    order: tuple[Any, ...] | None = None

    @abstractmethod
    def shape_for(self, n_classes: int) -> CoefficientShape: ...

    @abstractmethod
    def start(self, counts: Floats, offset: Floats) -> Floats:
        """About the intercepts of the model without predictors, from the size of each class."""

    @abstractmethod
    def derivatives(self, rows: ResponseColumns, basis: Floats, point: Floats) -> Derivatives:
        """Of a block of rows, in which some classes may not occur."""

    @abstractmethod
    def working_model(self, rows: ResponseColumns, columns: Floats, point: Floats) -> Floats:
        """As in `Objective`."""

    def with_order(self, order: Iterable[Any]) -> Self:
        if isinstance(order, str | set | frozenset) or not isinstance(order, Iterable):
            raise BicpickError(f"order must be a list of the response's classes, not {order!r}.")
        ordered = copy.copy(self)
        ordered.order = tuple(order)
        return ordered

    def shape(self, spec: DesignSpec) -> CoefficientShape:
        return self.shape_for(len(spec.classes))

    def fitter(self, data: RegressionData, layout: TermLayout, workers: Workers) -> Fitter:
        return class_fitter(self, data, layout, workers)

    def read_response(
        self, parts: list[Any], label: str, index: pd.Index, trials: Floats | None
    ) -> tuple[Floats, Floats | None, tuple[Any, ...]]:
        if len(parts) > 1 or np.ndim(parts[0]) != 1 or unfit_contents(outcomes := pd.Series(parts[0])):
            raise BicpickError(
                f"The {self.name} family needs one column of classes, which '{label}' is not. For a table of counts, "
                "give each class its own row, and the counts as frequencies."
            )
        if outcomes.isna().any():
            raise BicpickError(
                f"'{label}' is undefined in row {index[np.argmax(outcomes.isna())] + 1}; mend the formula."
            )
        if (n_classes := outcomes.nunique()) > min(self.most_classes, max(len(outcomes) - 1, 2)):
            raise BicpickError(
                f"'{label}' has {n_classes:,} classes in {len(outcomes):,} rows. The {self.name} family needs classes "
                f"that repeat, {self.most_classes} at most; merge some, or choose a family for numbers."
            )
        classes = self.classes_of(outcomes, label)
        return level_places(classes, outcomes).astype(np.float64), None, tuple(classes)

    def classes_of(self, outcomes: pd.Series, label: str) -> list[Any]:
        """Those that occur, in their order."""
        levels = levels_of(outcomes)
        if self.order is None:
            return levels
        places = level_places(levels, pd.Series(self.order, dtype=object, name=label))
        if sorted(places[places >= 0]) != list(range(len(levels))):
            raise BicpickError(
                f"order must name each class of '{label}' once, and those are {quoted(map(level_label, levels))}; it "
                f"has {quoted(self.order) or 'none'}."
            )
        return [levels[place] for place in places if place >= 0]

    def is_degenerate(self, rows: ResponseColumns) -> bool:
        return bool(np.ptp(rows.response) == 0)

    def may_saturate(self, rows: ResponseColumns) -> bool:
        return False

    def log_density(self, rows: ResponseColumns, means: Floats, dispersion: None) -> Floats:
        return np.log(means[np.arange(len(means)), rows.response.astype(np.intp)])
