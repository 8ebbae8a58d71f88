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
    from bicpick.clustering.kmeans.model import KMeansModel as KMeansModel
    from bicpick.clustering.kmeans.result import KMeansComparison as KMeansComparison
    from bicpick.clustering.kmeans.select import select_kmeans as select_kmeans
    from bicpick.clustering.mixture.model import MixtureModel as MixtureModel
    from bicpick.clustering.mixture.result import MixtureComparison as MixtureComparison
    from bicpick.clustering.mixture.select import select_mixture as select_mixture
    from bicpick.clustering.result import ClusterComparison as ClusterComparison
    from bicpick.clustering.stability import ClusterStability as ClusterStability
    from bicpick.clustering.table.model import ClustersModel as ClustersModel
    from bicpick.clustering.table.result import ClustersComparison as ClustersComparison
    from bicpick.clustering.table.select import select_clusters as select_clusters
    from bicpick.core.comparison import Comparison as Comparison
    from bicpick.core.criteria import aic as aic
    from bicpick.core.criteria import aicc as aicc
    from bicpick.core.criteria import bic as bic
    from bicpick.core.criteria import hqic as hqic
    from bicpick.core.fit import Fit as Fit
    from bicpick.core.notes import Note as Note
    from bicpick.core.observations import Observations as Observations
    from bicpick.core.stability import Stability as Stability
    from bicpick.distributions.groups import GroupedDistributions as GroupedDistributions
    from bicpick.distributions.result import DistributionComparison as DistributionComparison
    from bicpick.distributions.search import select_distribution as select_distribution
    from bicpick.evidence.laplace import laplace_evidence as laplace_evidence
    from bicpick.output.saved.files import load as load
    from bicpick.output.saved.model import SavedModel as SavedModel
    from bicpick.regression.results.comparison import RegressionComparison as RegressionComparison
    from bicpick.regression.results.model import RegressionModel as RegressionModel
    from bicpick.regression.select import select_regression as select_regression
    from bicpick.runtime.progress import show_progress as show_progress

_EXPORTS = {
    "adapters.registry": ["register_adapter"],
    "adapters.scoring": ["compare", "score"],
    "clustering.kmeans.model": ["KMeansModel"],
    "clustering.kmeans.result": ["KMeansComparison"],
    "clustering.kmeans.select": ["select_kmeans"],
    "clustering.mixture.model": ["MixtureModel"],
    "clustering.mixture.result": ["MixtureComparison"],
    "clustering.mixture.select": ["select_mixture"],
    "clustering.table.model": ["ClustersModel"],
    "clustering.table.result": ["ClustersComparison"],
    "clustering.table.select": ["select_clusters"],
    "clustering.result": ["ClusterComparison"],
    "core.comparison": ["Comparison"],
    "core.criteria": ["aic", "aicc", "bic", "hqic"],
    "core.fit": ["Fit"],
    "core.notes": ["Note"],
    "core.observations": ["Observations"],
    "core.stability": ["Stability"],
    "clustering.stability": ["ClusterStability"],
    "distributions.groups": ["GroupedDistributions"],
    "distributions.result": ["DistributionComparison"],
    "distributions.search": ["select_distribution"],
    "evidence.laplace": ["laplace_evidence"],
    "output.saved.files": ["load"],
    "output.saved.model": ["SavedModel"],
    "regression.results.comparison": ["RegressionComparison"],
    "regression.results.model": ["RegressionModel"],
    "regression.select": ["select_regression"],
    "runtime.progress": ["show_progress"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = ["BicpickError", "BicpickWarning", "__version__", *_HOMES]  # noqa: PLE0604, RUF100


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bicpick' has no attribute {name!r}")
    return getattr(import_module(f"bicpick.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
