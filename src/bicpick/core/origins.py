"""The fit that each model of a search came from, so that `compare` accepts a bare `fit.model`.

Kept beside the models rather than on them: a pickled model then carries no training data, and a
model may be another library's object, such as a SciPy distribution.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from bicpick.core.fit import Fit

_fields: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def remember(fits: Iterable[Fit]) -> None:
    for fit in fits:
        with suppress(TypeError):  # No model, or one that cannot be a key.
            _fields[fit.model] = {**vars(fit), "model": None}  # An entry that held its model would never expire.


def fit_of(model: Any) -> Fit | None:
    with suppress(TypeError, KeyError):
        return Fit(**{**_fields[model], "model": model})
    return None
