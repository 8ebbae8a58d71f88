"""Reference levels: the level of each factor that its other levels are compared with."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bicpick.core.checks import unknown
from bicpick.core.errors import BicpickError
from bicpick.data.categories import level_places
from bicpick.regression.design.encoding import Encoding
from bicpick.regression.design.evaluation import level_label
from bicpick.regression.design.formula import Expression
from bicpick.regression.design.variable import Variable


def reference_of(variable: Variable) -> int | None:
    """The place of the level without a column, if each of the others has an indicator."""
    if (coding := variable.level_coding) is None or not (absent := np.flatnonzero(~coding.any(axis=0))).size:
        return None
    return int(absent[0]) if np.array_equal(coding, np.delete(np.eye(coding.shape[1]), absent[0], axis=0)) else None


def references_of(encoding: Encoding, terms: Collection[str]) -> dict[str, str]:
    """By factor, for those in the terms with these names."""
    wanted = set(terms)
    named = (term for label, term in zip(encoding.labels, encoding.terms, strict=True) if label in wanted)
    variables = (encoding.variables[part] for part in dict.fromkeys(part for term in named for part in term))
    places = ((variable, reference_of(variable)) for variable in variables)
    return {each.expression.label: level_label(each.levels[place]) for each, place in places if place is not None}


def with_references(
    variables: Mapping[Expression, Variable], chosen: Mapping[str, Any], response: str
) -> dict[Expression, Variable]:
    """`chosen` has a level by factor, which is named by its column or as the formula has it."""
    found, factors = dict(variables), dict[str, list[Variable]]()
    for part, variable in variables.items() if chosen else ():
        for name in {part.label, *part.names[: len(part.names) == 1]} if variable.levels else ():
            factors.setdefault(name, []).append(variable)
    for name, level in chosen.items():
        if name == response and name not in factors:
            continue
        if name not in factors:
            if not factors or any(name in part.names for part in variables):
                raise BicpickError(f"'{name}' is not a factor of the formula. For numbers as a factor write C({name}).")
            raise unknown("factor", name, factors)
        if not (contrasted := [variable for variable in factors[name] if reference_of(variable) is not None]):
            raise BicpickError(
                f"'{name}' has no reference level, because it has other contrasts or the formula has no intercept. "
                "Change the formula, or give it no reference."
            )
        for variable in contrasted:
            found[variable.expression] = _relative_to(variable, _place_of(level, variable.levels, name))
    return found


def reference_first(classes: tuple[Any, ...], level: Any, response: str) -> tuple[Any, ...]:
    if not classes:
        raise BicpickError(f"Only a response of two classes or more takes a reference level; give '{response}' none.")
    place = _place_of(level, classes, response)
    return classes[place], *classes[:place], *classes[place + 1 :]


def _place_of(level: Any, levels: Sequence[Any], name: str) -> int:
    if (place := int(level_places(levels, pd.Series([level], dtype=object, name=name))[0])) < 0:
        raise unknown(f"level of '{name}':", level, map(level_label, levels))
    return place


def _relative_to(variable: Variable, place: int) -> Variable:
    assert variable.coding is not None
    n_others = len(variable.levels) - 1
    suffixes = [f"[{level_label(level)}]" for other, level in enumerate(variable.levels) if other != place]
    coding = np.delete(np.eye(variable.coding.shape[1]), place, axis=0)
    return replace(variable, suffixes=(*suffixes, *variable.suffixes[n_others:]), coding=coding)
