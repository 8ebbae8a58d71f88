"""The covariance of the winner's estimates and the scores behind them, worked out on request."""

import numpy as np
import pandas as pd

from bicpick.core.errors import BicpickError
from bicpick.regression.results.sandwich import covariance_for
from bicpick.regression.stability import RepeatableSearch
from bicpick.runtime.workers import Workers


def covariance(search: RepeatableSearch, table: pd.DataFrame) -> pd.DataFrame:
    """`table` has the winner's coefficients. Those without a standard error are NaN."""
    data, layout = search.data, search.layout
    with Workers(1) as workers:
        fitter = search.expansion or data.spec.family.fitter(data, layout, workers)
        matrix = covariance_for(data, layout, fitter, layout.space.columns(search.contenders[0]))
    labels, known = data.spec.table_of(layout.columns).index, table.index[table["std_error"].notna()]
    return pd.DataFrame(matrix, labels, labels).loc[known, known].reindex(index=table.index, columns=table.index)


def scores(search: RepeatableSearch, table: pd.DataFrame) -> pd.DataFrame:
    data, layout, family = search.data, search.layout, search.data.spec.family
    if not data.rows.is_in_memory:
        raise BicpickError("Scores need the rows in memory; search again on the computed table.")
    chosen = layout.space.columns(search.contenders[0])
    with Workers(1) as workers:
        fits = family.fitter(data, layout, workers).fit(chosen[None])
    columns, coefficients = layout.columns[chosen], fits.coefficients[0, data.spec.shape.spread(chosen)]
    matrix = data.sample.matrix(slice(0, data.n_rows))[columns]
    with np.errstate(over="ignore"):
        found = family.scores(data.sample.rows, matrix, coefficients, float(fits.phi[0]))
    if found is None:
        raise BicpickError(f"The {family.name} family's likelihood is not a sum over rows, and gives no scores.")
    index = list(data.spec.grouping.levels) or None
    return pd.DataFrame(found, index, data.spec.table_of(columns).index).reindex(columns=table.index)
