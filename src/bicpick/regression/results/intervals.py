"""Intervals for the winner's and the averaged coefficients, and the ratios that their exponentials are."""

from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bicpick.core.errors import BicpickError
from bicpick.regression.design.matrix import DesignSpec
from bicpick.regression.model_space import Floats

_NORMAL_DF = 1e10


def tail_of(level: float) -> float:
    """The probability beyond each end of an interval."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise BicpickError(f"level must be a probability between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - float(level)) / 2


def wald_intervals(spec: DesignSpec, coefficients: pd.DataFrame, residual_df: int, level: float) -> pd.DataFrame:
    estimates = coefficients["estimate"]
    reach = -stdtrit(_degrees(spec, residual_df), tail_of(level)) * coefficients["std_error"]
    table = coefficients.loc[:, :"estimate"].assign(lower=estimates - reach, upper=estimates + reach)
    return _with_ratios(spec, table)


def averaged_intervals(spec: DesignSpec, averages: pd.DataFrame, residual_df: int, level: float) -> pd.DataFrame:
    """Equal-tailed, of a coefficient that is 0 without its term, and otherwise t or normal about its average."""
    tail, df = tail_of(level), _degrees(spec, residual_df)
    share, mean, sd = (averages[name].to_numpy() for name in ("inclusion", "mean_if_included", "sd_if_included"))

    def lower_end(mean: Floats) -> Floats:
        """The quantile lies below the mass at 0, above it, or else in it."""
        with np.errstate(divide="ignore", invalid="ignore"):
            below, above = (mean + sd * stdtrit(df, mass / share) for mass in (tail, tail - (1 - share)))
        ends = np.where(below < 0, below, np.where(above > 0, above, 0.0))
        return np.where(averages["mean_all"].isna(), np.nan, ends)

    reach = -stdtrit(df, tail) * sd
    table = averages.loc[:, :"inclusion"].assign(
        estimate=averages["mean_all"],
        lower=lower_end(mean),
        upper=0.0 - lower_end(-mean),
        estimate_if_included=mean,
        lower_if_included=mean - reach,
        upper_if_included=mean + reach,
    )
    return _with_ratios(spec, table)


def _degrees(spec: DesignSpec, residual_df: int) -> float:
    return residual_df if spec.family.statistic == "t" else _NORMAL_DF


def _with_ratios(spec: DesignSpec, table: pd.DataFrame) -> pd.DataFrame:
    """Intercepts and thresholds compare nothing, and so have none. Nor have the levels that stand for an intercept."""
    if spec.family.ratio is None:
        return table
    with np.errstate(over="ignore"):
        ratios = table.loc[:, "estimate":].map(np.exp)
    ratios.iloc[: spec.shape.per_intercept * spec.shows_intercept] = np.nan
    if not spec.encoding.intercept:
        encoding = spec.encoding
        for label, (part, *others) in zip(encoding.labels, encoding.terms, strict=True):
            variable = encoding.variables[part]
            if not others and variable.levels and (table["term"] == label).sum() >= len(variable.levels):
                ratios[table["term"] == label] = np.nan
    names = ("ratio" + f"_{name}".replace("_estimate", "") for name in ratios.columns)
    return pd.concat([table, ratios.set_axis(list(names), axis=1)], axis=1)
