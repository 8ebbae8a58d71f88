"""Which model do my data support, and how sure is that?

Names load on first use, so that importing the package costs no Numba, pandas or Matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bicpick.core.errors import BicpickError, BicpickWarning
from bicpick.version import __version__

if TYPE_CHECKING:
    from bicpick.adapters.registry import register_adapter as register_adapter
    from bicpick.adapters.scoring import compare as compare
    from bicpick.adapters.scoring import score as score
    from bicpick.clustering.kmeans.select import select_kmeans as select_kmeans
    from bicpick.clustering.mixture.search import select_mixture as select_mixture
    from bicpick.core.comparison import Comparison as Comparison
    from bicpick.core.criteria import aic as aic
    from bicpick.core.criteria import aicc as aicc
    from bicpick.core.criteria import bic as bic
    from bicpick.core.criteria import hqic as hqic
    from bicpick.core.fit import Fit as Fit
    from bicpick.core.notes import Note as Note
    from bicpick.core.observations import Observations as Observations
    from bicpick.distributions.search import select_distribution as select_distribution
    from bicpick.evidence.laplace import laplace_evidence as laplace_evidence
    from bicpick.regression.select import select_regression as select_regression
    from bicpick.runtime.progress import show_progress as show_progress

_HOMES = {
    "Comparison": "core.comparison",
    "Fit": "core.fit",
    "Note": "core.notes",
    "Observations": "core.observations",
    "aic": "core.criteria",
    "aicc": "core.criteria",
    "bic": "core.criteria",
    "compare": "adapters.scoring",
    "hqic": "core.criteria",
    "laplace_evidence": "evidence.laplace",
    "register_adapter": "adapters.registry",
    "score": "adapters.scoring",
    "select_distribution": "distributions.search",
    "select_kmeans": "clustering.kmeans.select",
    "select_mixture": "clustering.mixture.search",
    "select_regression": "regression.select",
    "show_progress": "runtime.progress",
}

__all__ = ["BicpickError", "BicpickWarning", "__version__", *_HOMES]  # noqa: PLE0604, RUF100


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bicpick' has no attribute {name!r}")
    return getattr(import_module(f"bicpick.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
