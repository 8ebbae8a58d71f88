"""A saved regression: variables, terms made of them, and weighted models with coefficients for some terms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.special import expit, ndtr

from bicpick.core.errors import BicpickError
from bicpick.data.categories import GAP, Unscored
from bicpick.data.frequencies import given_per_row
from bicpick.data.rows import rows_of
from bicpick.output.saved.document import Entry, Level, plain_level
from bicpick.output.saved.expressions import Replay, numbers, read_expression, tree_of, unsavable
from bicpick.output.saved.model import SavedModel, require_inputs
from bicpick.regression import links
from bicpick.regression.coefficients import CoefficientShape
from bicpick.regression.design.encoding import crossed
from bicpick.regression.design.formula import parse
from bicpick.regression.design.gaps import has_gap, spread, with_gap_level
from bicpick.regression.design.grouping import Grouping
from bicpick.regression.design.matrix import DesignSpec
from bicpick.regression.design.reader import MOST_COLUMNS
from bicpick.regression.design.variable import MOST_LEVELS, Variable
from bicpick.regression.model_space import Floats
from bicpick.regression.results.comparison import RegressionComparison
from bicpick.regression.results.model import prediction_blocks, require_offset
from bicpick.regression.search.averages import Ensemble

INVERSE_LINKS: dict[str, Any] = {
    "identity": np.positive,
    "log": np.exp,
    "logit": expit,
    "probit": ndtr,
    "cloglog": links.inverse_cloglog,
    "cumulative_logit": links.inverse_cumulative_logit,
    "multinomial_logit": links.inverse_multinomial_logit,
}


def require_savable(formula: str, columns: Sequence[str]) -> None:
    """Refuse now what `entries` would refuse after the search. The response is never replayed."""
    parsed = parse(formula, columns)
    for expression in (*parsed.offsets, *(part for term in parsed.terms for part in term)):
        tree_of(expression)


def entries(result: RegressionComparison, winner_only: bool = False) -> dict[str, Any]:
    spec, best = result.spec, result.ensemble(average=False)
    link = next((name for name, inverse in INVERSE_LINKS.items() if inverse is spec.family.inverse_link), None)
    if link is None:
        raise BicpickError(f"A model of the {spec.family.name} family cannot be saved; choose a built-in family.")
    average = None if winner_only or result.inclusion is None else result.ensemble(average=True)
    encoding, terms = spec.encoding, (average or best)[0]
    parts = list(dict.fromkeys(part for term in terms for part in encoding.terms[term]))
    needed = {part for term in best[0] for part in encoding.terms[term]}
    variables = []
    for part in parts:
        try:
            variables.append(_variable_entries(encoding.variables[part]))
        except BicpickError as error:
            hint = "" if part in needed else " The best model does without it, so winner_only=True would do too."
            raise BicpickError(f"{error}{hint}") from None
    dispersion, places = result.best.model.dispersion, {part: place for place, part in enumerate(parts)}
    grouping = spec.grouping
    groups = (
        {"column": grouping.columns[0], "levels": list(map(plain_level, grouping.levels))} if grouping.levels else None
    )
    return {
        "family": spec.family.name,
        "link": link,
        "response": spec.response,
        "classes": list(map(plain_level, spec.classes)),
        "dispersion": None if dispersion == math.inf else dispersion,
        "variables": variables,
        "terms": [
            {"name": encoding.labels[t], "variables": [places[part] for part in encoding.terms[t]]} for t in terms
        ],
        "offsets": list(map(_variable_entries, spec.offsets)),
        "takes_offset": spec.offset_given_as_values,
        **({"groups": groups} if groups else {}),
        "best": _model_entries(spec, *best, is_sparse=False)[0],
        "average": average and _model_entries(spec, *average, is_sparse=True),
    }


def _variable_entries(variable: Variable) -> dict[str, Any]:
    if variable.checksum is not None:
        raise unsavable(variable.expression)
    factor, levels = None, list(map(plain_level, variable.levels))
    if (coding := variable.level_coding) is not None:
        absent = np.flatnonzero(~coding.any(axis=0))[:1]
        is_plain = np.array_equal(coding, np.delete(np.eye(len(levels)), absent, axis=0))
        reference = levels[absent[0]] if is_plain and absent.size else None
        factor = {"levels": levels, "reference": reference, "contrasts": None if is_plain else coding}
    value = tree_of(variable.expression, variable.state)
    if variable.keeps_gaps:
        value = {"fill": variable.fill, "argument": value}
    return {"name": variable.expression.label, "value": value, "factor": factor}


def _model_entries(spec: DesignSpec, terms: Sequence[int], ensemble: Ensemble, *, is_sparse: bool) -> list[Any]:
    """Each model lists only its own terms, if `is_sparse`."""
    encoding, shape, models = spec.encoding, spec.shape, []
    first = int(encoding.intercept)
    ends = np.cumsum([first, *np.diff(encoding.starts)[list(terms)]])
    for number, weight in enumerate(ensemble.weights):
        intercepts, *blocks = np.split(ensemble.coefficients[[number]].toarray()[0], shape.firsts(ends[:-1]))
        own = [(term, block) for term, block in zip(terms, blocks, strict=True) if block.any() or not is_sparse]
        predictors = [
            {"intercept": intercept, "coefficients": [block[equation :: shape.per_column] for _, block in own]}
            for equation, intercept in enumerate(intercepts if first and not shape.n_thresholds else [0.0])
        ]
        model = {"weight": weight, "terms": [encoding.labels[term] for term, _ in own], "linear_predictors": predictors}
        model |= {"thresholds": intercepts} if shape.n_thresholds else {}
        models.append(model if ensemble.group_effects is None else model | {"group_effects": ensemble.group_effects})
    return models


@dataclass(frozen=True, eq=False)
class _SavedVariable:
    """A factor has `levels`, and a `coding` of columns by levels. `keeps_gaps` and `fill` are as in `Variable`."""

    name: str
    replay: Replay
    levels: tuple[Level, ...] = ()
    coding: Floats | None = None
    keeps_gaps: bool = False
    fill: Floats | None = None

    @classmethod
    def of(cls, entry: Entry) -> "_SavedVariable":
        value = entry["value"]
        keeps_gaps = isinstance(value.value, dict) and "fill" in value.value
        found = cls._without_gaps(entry, read_expression(value["argument"] if keeps_gaps else value))
        if keeps_gaps and not value["fill"].is_null:
            fill = value["fill"].array(found.width)
            found = replace(
                found, fill=fill, coding=None if found.coding is None else with_gap_level(found.coding, fill)
            )
        entry["factor"].require(found.width, "coded as at least one column")
        return replace(found, keeps_gaps=keeps_gaps)

    @classmethod
    def _without_gaps(cls, entry: Entry, replay: Replay) -> "_SavedVariable":
        name, factor = entry["name"].text(), entry["factor"]
        if factor.is_null:
            return cls(name, replay)
        factor.require(replay.width is None, "null for a basis")
        levels, reference = factor["levels"].levels(), factor["reference"]
        factor["levels"].require(len(levels) <= MOST_LEVELS, f"at most {MOST_LEVELS:,}")
        reference.require(reference.is_null or reference.level() in levels, "null or one of the levels")
        if factor["contrasts"].is_null:
            coding = np.eye(len(levels))[[level != reference.value for level in levels]]
        else:
            coding = factor["contrasts"].array(None, len(levels))
        return cls(name, replay, levels, coding)

    @property
    def width(self) -> int:
        return (self.replay.width or 1) + (self.fill is not None) if self.coding is None else len(self.coding)

    def read(self, frame: pd.DataFrame, unscored: Unscored) -> Any:
        """Level numbers for a factor, and otherwise columns by rows. An unscored row gets any that are harmless."""
        if not self.keeps_gaps:
            return self._read_complete(frame, unscored)
        is_gap = has_gap(frame, self.replay.columns)
        present = 0 if is_gap.all() else self._read_complete(frame.loc[~is_gap, list(self.replay.columns)], unscored)
        if self.fill is None:
            unscored.add(frame.index[is_gap], f"'{self.name}' is missing, which it never was in the fitted rows")
        return spread(present, is_gap, self.coding, self.fill, self.width)

    def _read_complete(self, frame: pd.DataFrame, unscored: Unscored) -> Any:
        values = self.replay.values(frame)
        if self.coding is not None:
            places = unscored.places(self.levels, values.rename(self.name))
            unscored.add(frame.index[places == GAP], f"'{self.name}' is undefined")
            return np.maximum(places, 0)
        values = numbers(values)[None] if self.replay.width is None else values.T
        is_bad = ~np.isfinite(values).all(axis=0)
        why = "undefined or outside the range that was fitted" if self.replay.width else "infinite or undefined"
        unscored.add(frame.index[is_bad], f"'{self.name}' is {why}")
        return np.where(is_bad, 0.0, values)

    def columns(self, values: Any, rows: slice) -> Floats:
        return values[:, rows] if self.coding is None else self.coding[:, values[rows]]


_SavedTerm = tuple[_SavedVariable, ...]


@dataclass(frozen=True, eq=False)
class _Predictor:
    """Weighted models, with coefficients for an intercept and for the columns of `terms`."""

    terms: tuple[_SavedTerm, ...]
    offsets: tuple[_SavedVariable, ...]
    ensemble: Ensemble
    inverse_link: Any
    shape: CoefficientShape
    grouping: Grouping

    @property
    def variables(self) -> list[_SavedVariable]:
        return list(dict.fromkeys([*(part for term in self.terms for part in term), *self.offsets]))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for variable in self.variables for name in variable.replay.columns))

    def means(self, offset: Any, frame: pd.DataFrame) -> Floats:
        given = np.zeros(len(frame)) if offset is None else numbers(given_per_row("offset", offset, frame))
        means, unscored = np.full((len(frame), *self.shape.of_prediction), np.nan), Unscored(len(frame))
        given = given + self.grouping.shifts(self.ensemble.group_effects, frame)
        frame = frame[list(self.columns)].reset_index(drop=True)
        needed = {name for variable in self.variables if not variable.keeps_gaps for name in variable.replay.columns}
        frame = frame[~has_gap(frame, needed) & np.isfinite(given)]
        values = {variable: variable.read(frame, unscored) for variable in self.variables}
        shifts = given[frame.index] + sum(values[shift][0] for shift in self.offsets)
        for rows in prediction_blocks(len(frame), self.ensemble, self.shape):
            blocks = [np.ones((1, rows.stop - rows.start))]
            blocks += [reduce(crossed, (part.columns(values[part], rows) for part in term)) for term in self.terms]
            by_model = self.shape.means(self.inverse_link, self.ensemble.coefficients, np.vstack(blocks), shifts[rows])
            means[frame.index[rows]] = np.tensordot(self.ensemble.weights, by_model, 1)
        unscored.warn()
        means[unscored.rows] = np.nan
        return means


def _width(term: _SavedTerm) -> int:
    return math.prod(part.width for part in term)


def _read_shape(model: Entry, n_classes: int) -> CoefficientShape:
    link = model["link"].text()
    if link not in ("cumulative_logit", "multinomial_logit"):
        model["classes"].require(n_classes in (0, 2), "empty, or two levels")
        return CoefficientShape()
    model["classes"].require(n_classes > 1, "two or more levels")
    return CoefficientShape(n_classes - 1, 0) if link == "cumulative_logit" else CoefficientShape(0, n_classes - 1)


def _read_grouping(model: Entry) -> Grouping:
    if not (model.has("groups") or model["best"].has("group_effects")):
        return Grouping()
    return Grouping((model["groups"]["column"].text(),), True, model["groups"]["levels"].levels())


def _read_ensemble(
    models: Sequence[Entry], terms: Mapping[str, _SavedTerm], shape: CoefficientShape, grouping: Grouping
) -> Ensemble:
    ends_of_terms = shape.firsts(np.cumsum([1, *map(_width, terms.values())])).tolist()
    starts = dict(zip(terms, ends_of_terms, strict=False))
    weights, values, places, ends = [], [], list[int](), [0]
    for model in models:
        weights.append(model["weight"].number(above=0))
        predictors, names = model["linear_predictors"].items(shape.per_column), model["terms"].items()
        model["terms"].distinct(name.text() for name in names)
        intercepts = np.array([predictor["intercept"].number() for predictor in predictors])
        if shape.n_thresholds:
            intercepts = model["thresholds"].array(shape.n_thresholds) - intercepts
            model["thresholds"].require((np.diff(intercepts) >= 0).all(), "in rising order")
        values.append(intercepts)
        places += range(len(intercepts))
        by_equation = (predictor["coefficients"].items(len(names)) for predictor in predictors)
        for name, *blocks in zip(names, *by_equation, strict=True):
            start, width = name.choice(starts), _width(name.choice(terms))
            values.append(np.column_stack([block.array(width) for block in blocks]).ravel())
            places += range(start, start + width * len(blocks))
        ends.append(len(places))
    effects = models[0]["group_effects"].array(len(grouping.levels)) if grouping.levels else None
    coefficients = csr_array((np.concatenate(values), places, ends), (len(weights), ends_of_terms[-1]))
    return Ensemble(coefficients, np.array(weights), effects)


class SavedRegression(SavedModel):
    """The best model, with its `terms`, and the average over models if `has_average`.

    `classes` are the levels of a binomial, ordinal or multinomial outcome, and `dispersion` is as in `RegressionModel`.
    """

    def __init__(self, document: Entry) -> None:
        super().__init__(document)
        model = document["model"]
        self.family, self.response = model["family"].text(), model["response"].text()
        self.classes = tuple(level.level() for level in model["classes"].items())
        shape, self._grouping = _read_shape(model, len(self.classes)), _read_grouping(model)
        self.dispersion = None if model["dispersion"].is_null else model["dispersion"].number(least=0)
        self.takes_offset, self.has_average = model["takes_offset"].flag(), not model["average"].is_null
        self._variables = list(map(_SavedVariable.of, model["variables"].items()))
        offsets = tuple(map(_SavedVariable.of, model["offsets"].items()))
        model["offsets"].require(all(each.coding is None and each.width == 1 for each in offsets), "plain numbers")
        names = model["terms"].distinct(term["name"].text() for term in model["terms"].items())
        terms = dict(zip(names, map(self._read_term, model["terms"].items()), strict=True))
        model["terms"].require(sum(map(_width, terms.values())) <= MOST_COLUMNS, f"at most {MOST_COLUMNS:,} columns")

        def predictor(entry: Entry, models: list[Entry], own: Mapping[str, _SavedTerm]) -> _Predictor:
            ensemble = _read_ensemble(models, own, shape, self._grouping)
            entry.require(len(models) == 1 or not self._grouping.levels, "one model, since there are groups")
            entry.require(math.isclose(ensemble.weights.sum(), 1), "of a total weight of 1")
            inverse_link = model["link"].choice(INVERSE_LINKS)
            return _Predictor(tuple(own.values()), offsets, ensemble, inverse_link, shape, self._grouping)

        best, average = model["best"], model["average"]
        self._best = predictor(best, [best], {name.text(): name.choice(terms) for name in best["terms"].items()})
        self._average = predictor(average, average.items(least=1), terms) if self.has_average else None
        self.terms, self.columns = [name.text() for name in best["terms"].items()], self._best.columns

    def _read_term(self, entry: Entry) -> _SavedTerm:
        places = (place.whole(0, len(self._variables) - 1) for place in entry["variables"].items(least=1))
        return tuple(self._variables[place] for place in entry["variables"].distinct(places))

    @property
    def categories(self) -> Mapping[str, Sequence[Level]]:
        factors = (each for each in self._variables if each.levels and each.replay.is_column)
        groups = dict.fromkeys(self._grouping.columns, self._grouping.levels)
        return groups | {factor.replay.columns[0]: factor.levels for factor in factors}

    def predict(self, data: Any, *, average: bool = False, offset: ArrayLike | None = None) -> Floats:
        """The mean response for each row, a probability in the binomial family.

        Class probabilities, relative hazards and groups are as in `RegressionComparison.predict`.

        Parameters
        ----------
        data : table
            It needs the columns that the model uses, and no others.
        average : bool
            Use the posterior average of every model's mean instead of the winner's.
        offset : array, optional
            One number per row. Give it only if the search had its offset as values rather than as a column.

        Returns
        -------
        array
            NaN where a value is missing. NaN too, with one warning, for an unseen category and where a transform
            is undefined. A Dask table gives a lazy Dask array.
        """
        predictor, rows = self._average if average else self._best, rows_of(data)
        if predictor is None:
            raise BicpickError("This file holds the best model alone. Save a search with averaging for the average.")
        require_offset(self.takes_offset, offset, rows)
        require_inputs(predictor.columns, rows.columns)
        names = [*predictor.columns, *(name for name in self._grouping.columns if name in rows.columns)]
        means = partial(predictor.means, offset)
        return rows.only(names or rows.columns[:1]).map(means, np.float64, predictor.shape.of_prediction)
