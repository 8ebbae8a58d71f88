"""From the search's solutions to ranked fits, each with its components joined into clusters."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bicpick.clustering.counts import described_counts
from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.mixture import Solution
from bicpick.clustering.indices import CountFit, fit_indices
from bicpick.clustering.result import cluster_fit
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.contenders import Contenders
from bicpick.clustering.search.driver import Outcome, converged
from bicpick.clustering.search.finishing import SCREENED
from bicpick.clustering.search.plan import Cell, fine_tolerance
from bicpick.clustering.table.joining import SIGNIFICANT, Joining, by_size
from bicpick.clustering.table.model import ClustersModel
from bicpick.clustering.table.product import TableMixture
from bicpick.clustering.table.search import TableSearch
from bicpick.clustering.table.variables import CONTINUOUS, TableColumns
from bicpick.core.comparison import DECISIVE
from bicpick.core.fit import Fit
from bicpick.runtime.workers import Workers

NOT_IDENTIFIED = "not identified: these items cannot determine the parameters of so many classes"
NO_FIT = "no sound fit: too few rows, or a component collapsed from every start"


@dataclass(frozen=True, eq=False)
class TableFits:
    """It holds no threads, so a result can keep it. Dips are measured on the rows of `reference`, if it `joins`."""

    data: ClusterData
    reference: Sample
    contenders: Contenders
    joins: bool
    jobs: int | None

    def all(self, search: TableSearch, outcome: Outcome) -> list[Fit]:
        """For each count its best fit, and those of other families that could take any weight from the winner."""
        mixtures, n_obs = search.candidates.mixtures, self.data.n_obs
        chosen: dict[Cell, tuple[TableMixture, Solution]] = {}
        scores = self.contenders.plan.scores(outcome.solutions, n_obs)
        scores = {cell: score for cell, score in scores.items() if _has_enough_cells(mixtures[cell[1]], cell[0])}
        cutoff, counts = min(scores.values(), default=math.inf) + DECISIVE, set()
        for (count, key), score in scores.items():
            if count not in counts or score < cutoff:
                chosen.setdefault((count, mixtures[key].component.code), (mixtures[key], outcome.solutions[count][key]))
                counts.add(count)
        observations = self.data.observations(self._measure(search.candidates.columns))
        fits = [*(self.fit(*each) for each in chosen.values()), *self._excluded(search, outcome, counts)]
        return [replace(fit, observations=observations) for fit in fits]

    def model(self, mixture: Any, parameters: Floats, rows: Sample, least_depth: float = SIGNIFICANT) -> ClustersModel:
        """With the components joined as the dips among these `rows` say."""
        clusters = by_size(np.arange(len(parameters)), parameters[:, -1])
        if self.joins and len(parameters) > 1:
            clusters = Joining(mixture.component, parameters, rows).clusters(least_depth)
        return ClustersModel(mixture, parameters, clusters, self.data)

    def fit(self, mixture: TableMixture, solution: Solution) -> Fit:
        parameters, n_obs = solution.parameters, self.data.n_obs
        model = self.model(mixture, parameters, self.reference)
        is_converged = solution.gain <= fine_tolerance(mixture, n_obs)
        fit = cluster_fit(mixture, len(parameters), n_obs, solution.log_likelihood, is_converged)
        starts = {"n_starts": solution.n_starts, "n_reached": solution.n_reached}
        details = {**fit.details, "n_clusters": model.n_clusters, "icl": fit.bic - 2 * solution.log_certainty, **starts}
        return replace(fit, details={"n_components": len(parameters), **details}, model=model)

    def finished(self, fit: Fit) -> Fit:
        """The fit run on to convergence, or as it is if EM leads from it to a collapse."""
        with Workers(self.jobs) as workers:
            solution = converged(fit.model.mixture, fit.model.parameters, self.data, workers)
        if solution is None:
            return fit
        solution = replace(solution, n_starts=fit.details["n_starts"], n_reached=fit.details["n_reached"])
        return replace(self.fit(fit.model.mixture, solution), observations=fit.observations)

    def indices(self, fits: Iterable[Fit]) -> pd.DataFrame:
        each = (CountFit(fit.model.n_components, fit, fit.model.mixture, fit.model.parameters) for fit in fits)
        with Workers(self.jobs) as workers:
            return fit_indices(each, self.data, workers).rename_axis("n_components")

    def _measure(self, columns: TableColumns) -> str:
        """Fits compare only if the same columns have a density, and the others a probability."""
        measured = [j for j, variable in enumerate(columns.variables, 1) if variable.type == CONTINUOUS]
        if len(measured) == len(columns.fields) and not np.isnan(self.data.sample.values.sum()):
            return "density"
        where = f", with a density in clustered columns {described_counts(measured)}" if measured else ""
        return f"likelihood of categories, heaps or gaps{where}"

    def _excluded(self, search: TableSearch, outcome: Outcome, fitted: set[int]) -> Iterator[Fit]:
        """The counts that were asked for or reached, and have no fit."""
        screened = dict(sorted(outcome.screened))
        reached = [count for count in outcome.solutions if count in self.contenders.plan.counts]
        if search.is_classes and not search.is_identified(top := max(reached) + 1):
            reached.append(top)
        for count in sorted(set(search.asked or reached) - fitted):
            mixture = search.candidates.mixtures[screened.get(count, self.contenders.plan.first_codes[-1])]
            status = SCREENED if count in screened else NO_FIT
            if not (search.is_identified(count) if search.is_classes else _has_enough_cells(mixture, count)):
                status = NOT_IDENTIFIED
            fit = cluster_fit(mixture, count, self.data.n_obs, status, False)
            details = {**fit.details, "n_clusters": None if self.joins else count, "icl": math.nan}
            yield replace(fit, details={"n_components": count, **details, "n_starts": None, "n_reached": None})


def _has_enough_cells(mixture: TableMixture, count: int) -> bool:
    """A table of nothing but ratings and categories determines fewer parameters than it has cells."""
    n_cells = math.prod(field.n_levels for field in mixture.component.treatment.columns.fields)
    counts = mixture.parameter_counts(count)
    return not 0 < n_cells <= sum(counts.values()) - counts.get("choice of columns", 0)
