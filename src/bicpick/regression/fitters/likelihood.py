"""A family's log-likelihood as the compiled solver takes it.

The solver is compiled once and calls a family's `row_derivatives` by its address. So it can be cached, and a
family costs only its own small kernel, or none if it is written with NumPy.

`phi` is the dispersion: the larger, the more the response varies.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic, is_jitted

from bicpick.regression.model_space import Floats
from bicpick.runtime.jit import kernel

CONVERGED, SEPARATED, FAILED, EXACT = range(4)  # How a fit ended. EXACT is a linear model that leaves no residual.
LEAST_PHI = 1e-14  # It stands for 0.

# Sums over rows. ln L is CORE + REST + CONSTANT, of which only CORE depends on the linear predictor. The next two
# are its derivatives in phi. A row's precision is its squared mean over its variance.
N_TOTALS = 9
CORE, REST, CONSTANT, PHI_SLOPE, PHI_SECOND, PRECISION, SQUARED_PRECISION, PEARSON, N_OBS = range(N_TOTALS)


class ResponseBlock(NamedTuple):
    """Consecutive rows. `sizes` are their trials or their weights, and 1 where there are none.

    `levels` are the distinct values of the family's `tallied`, seen `tallies` times. They stand for many blocks
    at once, and are empty in all but the last of them.
    """

    response: Floats
    frequencies: Floats
    sizes: Floats
    levels: Floats
    tallies: Floats


class RowDerivatives(NamedTuple):
    """What a family fills in, each row times its frequency.

    `slope` is the derivative of ln L in the linear predictor, `curvature` is minus the second, and `expected` is the
    expectation of that. A family with a dispersion also fills `cross`, the slope's derivative in phi, and calls
    `add_dispersion_terms`.
    """

    slope: Floats
    cross: Floats
    curvature: Floats
    expected: Floats
    totals: Floats

    @classmethod
    def empty(cls, n_rows: int) -> "RowDerivatives":
        return cls._make([*np.empty((4, n_rows)), np.zeros(N_TOTALS)])


@kernel(borrows=True)
def add_dispersion_terms(
    out: RowDerivatives, rest: float, slope: float, second: float, precisions: float, squared_precisions: float
) -> None:
    """Sums over the block: any part of ln L in phi alone, two derivatives of all ln L in phi, and the precisions."""
    out.totals[REST] += rest
    out.totals[PHI_SLOPE] += slope
    out.totals[PHI_SECOND] += second
    out.totals[PRECISION] += precisions
    out.totals[SQUARED_PRECISION] += squared_precisions


class SolverTraits(NamedTuple):
    """The attributes of a `NewtonFamily` that have these names."""

    has_dispersion: bool
    is_canonical: bool
    can_separate: bool
    has_two_peaks: bool
    scales_by_pearson: bool


class GlmLikelihood(NamedTuple):
    """Of some rows. `address` holds in this process only, and `constant` is the part that no parameter changes."""

    address: Any
    traits: SolverTraits
    rows: ResponseBlock
    offset: Floats
    constant: float


RowFunction = Callable[[ResponseBlock, Floats, float, RowDerivatives], float]

_IS_UNCOMPILED = numba.config.DISABLE_JIT  # type: ignore[attr-defined]
_VECTOR = numba.float64[::1]
_BLOCK, _OUT = (numba.types.NamedUniTuple(_VECTOR, len(kind._fields), kind) for kind in (ResponseBlock, RowDerivatives))
_SIGNATURE = numba.float64(_BLOCK, _VECTOR, numba.float64, _OUT)


def address_of(function: RowFunction) -> Any:
    """What `call_address` takes. With compilation switched off, that is the function itself."""
    if _IS_UNCOMPILED:
        return function
    compiled = _compiled(function)
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@cache
def _compiled(function: RowFunction) -> Any:
    def quietly(*arguments: Any) -> float:
        with np.errstate(all="ignore"):  # A trial step may overflow, and is then drawn back.
            return float(function(*arguments))

    def through_python(rows: ResponseBlock, linear: Floats, phi: float, out: RowDerivatives) -> float:
        with numba.objmode(value="float64"):
            value = quietly(rows, linear, phi, out)
        return value  # noqa: RET504 (Numba cannot return from inside the block.)

    dispatcher: Any = function if is_jitted(function) else numba.njit(through_python)
    dispatcher.compile(_SIGNATURE)
    return dispatcher.overloads[_SIGNATURE.args]


@intrinsic
def _call_compiled(typing: Any, address: Any, rows: Any, linear: Any, phi: Any, out: Any) -> Any:
    """As one kernel calls another, so that an exception or Ctrl-C in the family reaches the caller."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention, types = context.call_conv, (_SIGNATURE.return_type, _SIGNATURE.args)
        function = builder.inttoptr(arguments[0], convention.get_function_type(*types).as_pointer())
        status, value = convention.call_function(builder, function, *types, arguments[1:])
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return value

    return numba.float64(numba.intp, *_SIGNATURE.args), generate


call_address: Any = (lambda function, *arguments: function(*arguments)) if _IS_UNCOMPILED else _call_compiled
