"""A ranking as plain values at full precision, for JSON and data frames."""

import math
from collections.abc import Mapping
from typing import Any

from bicpick.core.ranking import Row

JSON_FORMAT = 1


def record_of(row: Row) -> dict[str, Any]:
    fit = row.fit
    return {
        "name": fit.name,
        **fit.details,
        "status": row.status,
        "log_likelihood": fit.log_likelihood,
        "n_params": fit.n_params,
        "bic": fit.bic if fit.ok else math.nan,
        "aic": fit.aic if fit.ok else math.nan,
        "score": row.score,
        "delta": row.delta,
        "posterior": row.posterior,
    }


def json_values(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): json_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_values(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
