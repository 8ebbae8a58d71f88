"""The response distributions, and what each asks of the response."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from bicpick.core.checks import one_of
from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted
from bicpick.regression.design.encoding import Floats


@dataclass(frozen=True)
class GlmFamily:
    """`dispersion` names the parameter that is estimated beside the coefficients, if there is one."""

    name: str
    title: str
    inverse_link: Callable[[Floats], Floats]
    dispersion: str | None
    measure: str


GAUSSIAN = GlmFamily("gaussian", "linear regression", np.positive, "error variance", "density")
BINOMIAL = GlmFamily("binomial", "binomial regression (logit link)", expit, None, "mass")
POISSON = GlmFamily("poisson", "Poisson regression (log link)", np.exp, None, "mass")
NEGBIN = GlmFamily("negbin", "negative binomial regression (log link)", np.exp, "theta", "mass")
GAMMA = GlmFamily("gamma", "gamma regression (log link)", np.exp, "shape", "density")


def family_named(name: str) -> GlmFamily:
    return one_of("family", name, {family.name: family for family in (GAUSSIAN, BINOMIAL, POISSON, NEGBIN, GAMMA)})


def check_response(family: GlmFamily, response: Floats, trials: Floats | None, label: str, rows: pd.Index) -> None:
    """Refuse values that the family cannot produce, and a response that leaves nothing to explain."""
    check_values(family, response, trials, label, rows)
    shares = response if trials is None else response / np.maximum(trials, 1)
    is_extreme = shares[0] == 0 or (trials is not None and shares[0] == 1)
    if shares.min() == shares.max() and (is_extreme or family.measure == "density"):
        raise BicpickError(f"The response '{label}' is the same in every row used, so there is nothing to explain.")


def check_values(family: GlmFamily, response: Floats, trials: Floats | None, label: str, rows: pd.Index) -> None:
    def require(sound: NDArray[np.bool_], demand: str, remedy: str) -> None:
        if not sound.all():
            first = int(np.argmin(sound))
            raise BicpickError(
                f"The {family.name} family needs {demand}, but '{label}' has {counted((~sound).sum(), 'other value')}"
                f", first {response[first]:g} in row {rows[first] + 1}. {remedy}"
            )

    is_count = (response >= 0) & (response == np.rint(response))
    if trials is not None:
        remedy = "Give the successes as counts, not as proportions."
        require(is_count & (response <= trials), "whole successes from 0 to the number of trials", remedy)
    elif family.measure == "mass":
        require(is_count, "counts (0, 1, 2, ...)", "For a rate, model the count with offset(log(exposure)).")
    elif family == GAMMA:
        require(response > 0, "values above 0", "Remove those rows or choose another family.")
