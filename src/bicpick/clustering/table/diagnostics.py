"""What a table's best mixture leaves open: borderline dips, idle columns, and one trait in place of classes."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import add

import numpy as np

from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.e_step import to_memberships
from bicpick.clustering.sample import Sample
from bicpick.clustering.table.choosing import evidence_of_difference
from bicpick.clustering.table.fits import TableFits
from bicpick.clustering.table.joining import DOUBTFUL, Joining
from bicpick.clustering.table.model import ClustersModel
from bicpick.clustering.table.trait import fit_trait
from bicpick.clustering.table.variables import ORDINAL, TableColumns
from bicpick.core.display import fixed
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted, quoted
from bicpick.runtime.workers import Workers

_MOST_TRAIT_LEVELS = 2_000


@dataclass(frozen=True)
class Findings:
    """`by_dips` are the fewest and the most clusters that the best fit makes, as doubtful dips count or not."""

    by_dips: tuple[int, int]
    idle_columns: tuple[str, ...]
    trait: Fit | None

    def notes(self, best: Fit) -> Iterator[Note]:
        if idle := self.idle_columns:
            verb = "does" if len(idle) == 1 else "do"
            yield Note("idle_columns", f"{quoted(idle, most=12)} {verb} not tell the clusters apart.")
        if self.trait is None or best.model.n_components == 1:
            return
        rival = (
            f"One continuous trait behind all the items (an item response model) has a BIC of {fixed(self.trait.bic)}"
        )
        if (lead := best.bic - self.trait.bic) > 0:
            advice = "The classes may be only steps along one scale, from low to high, and not kinds: consider a score."
            yield Note("one_trait", f"{rival}, which is {fixed(lead)} better than any classes. {advice}", doubt=True)
        else:
            classes = counted(best.model.n_components, "class", "classes")
            yield Note("classes_beat_trait", f"{rival}, which is {fixed(-lead)} worse than {classes}.")


def findings(model: ClustersModel, fitter: TableFits, uniform: Sample, workers: Workers) -> Findings:
    """`uniform` are the fitter's reference rows without the rare ones."""
    product, by_dips = model.mixture.component, [model.n_clusters]
    if fitter.joins and model.n_components > 1:
        joining = Joining(product, model.parameters, fitter.reference)
        by_dips += [int(joining.clusters(depth).max()) + 1 for depth in DOUBTFUL]
    idle = _idle_columns(model, fitter.reference) if model.n_clusters > 1 else ()
    return Findings(
        (min(by_dips), max(by_dips)), idle, _trait(product.treatment.columns, fitter.data, uniform, workers)
    )


def _idle_columns(model: ClustersModel, sample: Sample) -> tuple[str, ...]:
    """Those for which, taken alone, BIC prefers one distribution for all the clusters."""
    product = model.mixture.component
    columns, assumptions = product.treatment.columns, product.treatment.assumptions
    to_memberships(weights := product.joint(model.parameters, sample), sample.frequencies)
    by_cluster = (np.arange(model.n_clusters)[:, None] == model.component_clusters) @ weights
    evidence = evidence_of_difference(columns, sample, by_cluster, np.array(assumptions.powers))[0]
    telling = {
        field.source for j, field in enumerate(columns.fields) if evidence[j] > 0 and j not in assumptions.background
    }
    return tuple(name for source, name in enumerate(columns.names) if source not in telling)


def _trait(columns: TableColumns, data: ClusterData, reference: Sample, workers: Workers) -> Fit | None:
    """Only for three or more items, and nothing else."""
    n_levels = [len(variable.levels) for variable in columns.variables]
    if len(n_levels) < 3 or 0 in n_levels or sum(n_levels) > _MOST_TRAIT_LEVELS:
        return None
    log_likelihood, n_params, model = fit_trait(reference, n_levels, (columns.types == ORDINAL).tolist())
    if reference.n_obs != data.n_obs:
        log_likelihood = data.total(model.log_likelihood, add, workers)
    return Fit(log_likelihood, n_params, data.n_obs, name="one trait")
