"""A call that compiles the solver's largest kernel while a first search compiles the others (see `compiling_ahead`)."""

from bicpick.regression.fitters import newton
from bicpick.regression.fitters.glm_sums import Sums, TrialPoint
from bicpick.regression.fitters.likelihood import SolverTraits


def newton_step() -> None:
    traits = SolverTraits._make([False] * len(SolverTraits._fields))
    newton.advance(newton.NewtonState.empty(traits, 1), TrialPoint.empty(1), Sums.empty(1))


REHEARSAL = newton_step, newton.advance
