"""Sampling weights, as frequencies that add up to the effective sample size, and frequencies that look like weights."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note
from bicpick.regression.design.matrix import Design
from bicpick.regression.model_space import Floats

if TYPE_CHECKING:
    from bicpick.regression.families.base import GlmFamily

ROLE = "sampling weights"
METHOD = (
    "The pseudo-likelihood of the sampling weights was used (Binder 1983), with the weights scaled to add up to Kish's "
    "effective sample size, which is the n of the penalty. Standard errors are by the sandwich estimator. Rows were "
    "taken as sampled independently, without clusters or strata."
)
_FEWEST_ROWS, _MOST_ROWS = 100, 50_000
_LARGE_COUNT, _LEAST_FILLED = 10, 0.1


def require_supported(family: "GlmFamily", sides: Mapping[str, Any], *, has_groups: bool, is_in_memory: bool) -> None:
    if ROLE not in sides:
        return
    if "frequencies" in sides:
        raise BicpickError("Give sampling weights or frequencies, not both; repeat each row as often as it occurred.")
    if family.is_survival or has_groups:
        raise BicpickError(
            "Sampling weights need a likelihood that is a sum over rows, which Cox models and random intercepts lack. "
            "Leave the weights out, and force the variables of the survey's design into the model instead."
        )
    if not is_in_memory:
        raise BicpickError(
            "Sampling weights need their rows in memory, not in a Dask table. Select the columns that the formula "
            "uses and call .compute(), or give the command one file without Dask."
        )


def frequencies_among(numbers: Mapping[str, Floats]) -> Floats | None:
    """Those that were given, or the sampling weights scaled to Kish's (sum w)^2 / sum w^2, as a whole number."""
    if ROLE not in numbers:
        return numbers.get("frequencies")
    weights = numbers[ROLE] / numbers[ROLE].max()
    n_effective = round(weights.sum() ** 2 / (weights @ weights))
    if n_effective < 2:
        raise BicpickError("One row holds nearly all of the sampling weight; check the column, or trim the weights.")
    return weights * (n_effective / weights.sum())


def weighting_notes(design: Design, n_obs: int) -> list[Note]:
    if design.spec.is_survey:
        message = (
            f"Sampling weights: the scores are of the pseudo-likelihood, at Kish's effective sample size of {n_obs:,} "
            f"for {design.n_rows:,} rows, and standard errors are by the sandwich. Clusters and strata are ignored, so "
            "in a clustered sample the evidence is overstated."
        )
        return [Note("sampling_weights", message)]
    if not _look_like_weights(design):
        return []
    message = (
        f"The frequencies look like rounded survey weights: they make {n_obs:,} observations of rows that are not the "
        "cells of a table of counts. If each row is one respondent, the evidence is vastly overstated; give the column "
        "as sampling_weights (--sampling-weights) instead."
    )
    return [Note("frequencies_like_weights", message, doubt=True, gist="The frequencies may be survey weights.")]


def _look_like_weights(design: Design) -> bool:
    """Many rows, hardly any with a small count, that repeat each other or fill little of their cross-classification."""
    counts = design.rows.frequencies
    if counts is None or len(counts) < _FEWEST_ROWS or np.quantile(counts, 0.1) < _LARGE_COUNT:
        return False
    variables = (np.atleast_2d(values)[0] for values in (design.rows.response, *design.values.values()))
    cells = pd.DataFrame(np.column_stack([values[:_MOST_ROWS] for values in variables]))
    is_sparse = len(counts) / _LEAST_FILLED < math.prod(map(int, cells.nunique()))
    return bool(is_sparse or cells.duplicated().mean() > 0.5)
