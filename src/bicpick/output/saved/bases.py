"""The saved transforms that make several columns of one: polynomials and splines."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms import basis_spline, cyclic_cubic_spline, natural_cubic_spline

from bicpick.output.saved.document import Entry
from bicpick.regression.model_space import Floats

Expansion = tuple[int, Callable[[Floats], Floats]]  # How many columns, and the function that gives them.

_MOST_DEGREE = 100
# Beyond the outer knots, by formulaic's names. Where it would refuse the batch, here that row alone goes without.
_OUTSIDE = {"raise": "undefined", "na": "undefined", "clip": "clip", "zero": "zero", "extend": "extend"}


class Basis(NamedTuple):
    """`signature` is that of the formula's `functions` after the data. `entries` takes their state and `options`."""

    functions: tuple[str, ...]
    signature: tuple[str, ...]
    options: tuple[str, ...]
    entries: Callable[..., dict[str, Any]]
    read: Callable[[Entry], Expansion]


def _polynomial_entries(state: Mapping[str, Any], degree: int = 1, raw: bool = False) -> dict[str, Any]:
    if raw:
        return {"degree": degree, "orthogonal": None}
    centres, norms = ([state[key][k] for k in range(len(state[key]))] for key in ("alpha", "norms2"))
    return {"degree": degree, "orthogonal": {"centres": centres, "squared_norms": norms}}


def _read_polynomial(entry: Entry) -> Expansion:
    degree, recurrence = entry["degree"].whole(1, _MOST_DEGREE), entry["orthogonal"]
    if recurrence.is_null:
        return degree, partial(_powers, degree)
    norms = recurrence["squared_norms"].array(degree + 1, above=0)
    return degree, partial(_orthogonal, recurrence["centres"].array(degree), norms)


def _powers(degree: int, x: Floats) -> Floats:
    return np.column_stack([x**power for power in range(1, degree + 1)])


def _orthogonal(centres: Floats, norms: Floats, x: Floats) -> Floats:
    """By the three-term recurrence."""
    columns = [np.ones(len(x)), x - centres[0]]
    for k in range(1, len(centres)):
        columns.append((x - centres[k]) * columns[k] - norms[k] / norms[k - 1] * columns[k - 1])
    return np.column_stack(columns[1:]) / np.sqrt(norms[1:])


def _b_spline_entries(
    state: Mapping[str, Any], degree: int = 3, include_intercept: bool = False, extrapolation: str = "raise"
) -> dict[str, Any]:
    knots = state["knots"][degree : len(state["knots"]) - degree]
    return {"degree": degree, "knots": knots, "intercept": bool(include_intercept), "outside": _OUTSIDE[extrapolation]}


def _read_b_spline(entry: Entry) -> Expansion:
    degree, intercept = entry["degree"].whole(0, _MOST_DEGREE), entry["intercept"].flag()
    settings = _spline_settings(entry, may_repeat=True)
    width = len(settings["knots"]) + degree + intercept
    entry["degree"].require(width, "at least 1")
    return width, partial(_spline, "b_spline", {**settings, "degree": degree, "include_intercept": intercept})


def _cubic_entries(state: Mapping[str, Any], extrapolation: str = "extend") -> dict[str, Any]:
    constraints = None if state["constraints"] is None else np.atleast_2d(state["constraints"])
    return {"knots": state["knots"], "constraints": constraints, "outside": _OUTSIDE[extrapolation]}


def _read_cubic(kind: str, entry: Entry) -> Expansion:
    settings = _spline_settings(entry, may_repeat=False)
    width = len(settings["knots"]) + 1 + (kind == "natural_spline")
    if not entry["constraints"].is_null:
        settings["constraints"] = entry["constraints"].array(None, width)
        entry["constraints"].require(0 < len(settings["constraints"]) < width, f"from 1 to {width - 1} lists")
        width -= len(settings["constraints"])
    return width, partial(_spline, kind, settings)


def _spline_settings(entry: Entry, *, may_repeat: bool) -> dict[str, Any]:
    entry["knots"].items(least=2)
    lower, *inner, upper = knots = entry["knots"].array(None).tolist()
    is_rising = knots == sorted(knots if may_repeat else set(knots))
    entry["knots"].require(is_rising and lower < upper, "in rising order")
    outside = entry["outside"].choice({ours: theirs for theirs, ours in _OUTSIDE.items()})
    return {"knots": inner, "lower_bound": lower, "upper_bound": upper, "extrapolation": outside}


def _spline(kind: str, settings: dict[str, Any], x: Floats) -> Floats:
    function = {"b_spline": basis_spline, "natural_spline": natural_cubic_spline, "cyclic_spline": cyclic_cubic_spline}
    found = np.column_stack(list(function[kind](x, **settings).values()))
    if settings["extrapolation"] == "na":  # Steps of degree 0 would be 0 there.
        found[(x < settings["lower_bound"]) | (x > settings["upper_bound"])] = np.nan
    return found


_B_SPLINE = ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound", "extrapolation")
_CUBIC = ("df", "knots", "lower_bound", "upper_bound", "constraints"), ("extrapolation",), _cubic_entries

BASES = {
    "polynomial": Basis(("poly",), ("degree", "raw"), ("degree", "raw"), _polynomial_entries, _read_polynomial),
    "b_spline": Basis(
        ("bs",), _B_SPLINE, ("degree", "include_intercept", "extrapolation"), _b_spline_entries, _read_b_spline
    ),
    "natural_spline": Basis(("cr", "cs"), *_CUBIC, partial(_read_cubic, "natural_spline")),
    "cyclic_spline": Basis(("cc",), *_CUBIC, partial(_read_cubic, "cyclic_spline")),
}
