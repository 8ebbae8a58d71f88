"""Which of a formula's transforms can be worked out on one partition at a time."""

import re

from bicpick.core.errors import BicpickError
from bicpick.regression.design.encoding import Variable

_RESCALING = re.compile(r"(center|scale|standardize|poly)\(")
_SPLINE_SETTINGS = ("knots", "lower_bound", "upper_bound")


def require_row_wise(variable: Variable) -> None:
    if variable.checksum is not None:
        raise _needs_all_rows(variable)


def learns(variable: Variable) -> bool:
    """Whether its columns depend on what it found in the data. A spline with all its settings given does not."""
    return any(
        state and (re.search(r"\bdf\s*=|constraints", call) or not all(name in call for name in _SPLINE_SETTINGS))
        for call, state in variable.state.items()
    )


def _only_rescales(variable: Variable) -> bool:
    """Whether, beside an intercept, what it learns changes its coefficients and no model's fit."""
    calls = [call for call, state in variable.state.items() if state]
    code = re.sub(r"\s", "", variable.expression.code or "")
    return len(calls) == 1 and re.sub(r"\s", "", calls[0]) == code and bool(_RESCALING.match(code))


def require_learnable(variable: Variable, may_rescale: bool) -> None:
    require_row_wise(variable)
    if learns(variable) and not (may_rescale and _only_rescales(variable)):
        raise _needs_all_rows(variable)


def _needs_all_rows(variable: Variable) -> BicpickError:
    return BicpickError(
        f"'{variable.expression.label}' depends on all the rows together, and a Dask table is read in pieces. Work "
        "the column out beforehand with Dask, or write its constants into the formula (for a spline: knots, "
        "lower_bound and upper_bound)."
    )
