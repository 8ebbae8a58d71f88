"""`KMeansComparison`: the ranking of partitions, in words."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar

import numpy as np

from bicpick.clustering.components.gaussian import LEAST_TAILED_SIZE
from bicpick.clustering.counts import described_counts
from bicpick.clustering.families import CODES, LETTERS, candidate_name, simplest_equal
from bicpick.clustering.kmeans.candidates import Candidate
from bicpick.clustering.kmeans.model import KMeansModel
from bicpick.clustering.kmeans.search import KMeansSearch
from bicpick.clustering.kmeans.textbook import STANDARDIZED
from bicpick.clustering.result import ClusterComparison, cluster_fit
from bicpick.clustering.sample import Sample
from bicpick.clustering.stability import Clusters
from bicpick.core.display import Table
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted, listed
from bicpick.core.ranking import Row
from bicpick.runtime.workers import Workers


class KMeansComparison(ClusterComparison):
    """The result of `select_kmeans`. Each `fit.model` is a `KMeansModel`, and `details["refined"]` marks its count."""

    task: ClassVar[str] = "kmeans"

    def __init__(self, search: KMeansSearch, notes: Iterable[Note], jobs: int | None) -> None:
        self._search, self._jobs = search, jobs
        super().__init__(_fits(search), search.data, search.table.criterion, notes, search.seed, search.most_possible)

    @property
    def refined_counts(self) -> list[int]:
        """The counts that were refined. Any others have only a plain k-means score, which does not compare."""
        return sorted(self._search.solutions)

    @property
    def plain_scores(self) -> dict[int, float]:
        """The score of each count's plain k-means partition, in its best family."""
        return dict(sorted((each.n_clusters, score) for score, each in self._search.table.leaders(refined=False)))

    @property
    def chance_cut_scores(self) -> dict[int, float]:
        """The scores of the counts that were excluded for winning narrowly by a cut with no clear gap."""
        return {cut.n_clusters: score for score, cut in reversed(self._search.chance_cuts)}

    def compared(self) -> list[Row]:
        return [row for row in self.best_per_count() if row.fit.details["refined"] == self.best.details["refined"]]

    def _finish(self, fit: Fit, any_family: bool) -> Fit:
        is_unrefined = any_family and bool(self.refined_counts) and not fit.details["refined"]
        if fit.details["converged"] and not is_unrefined:
            return fit
        with Workers(self._jobs) as workers:
            found = self._search.finished(fit.model.candidate, workers, any_family=any_family)
        code = found.code if any_family else fit.details["family"]
        finished = _fit(self._search, found.n_clusters, code, found)
        details = {**finished.details, "refined": fit.details["refined"] or is_unrefined}
        return replace(finished, details=details, observations=fit.observations)

    def _chosen_again(self, seed: int, workers: Workers, subset: Sample, number: int) -> tuple[int, Clusters]:
        return self._search.chosen_again(self.n_clusters, subset, seed, number, workers)

    def tables(self, most: int = 10) -> list[Table]:
        ranking, *rest = super().tables(most)
        plain = [count for count in self.plain_scores if self.refined_counts and count not in self.refined_counts]
        footer = f" Counts with only a plain k-means score are left out: {described_counts(plain)}."
        return [replace(ranking, footer=ranking.footer + footer * bool(plain)), *rest]

    def certainty(self) -> str:
        if self.ranked_by.weights is None:
            return f"{super().certainty()} This criterion gives no probabilities."
        return f"{super().certainty()} In k-means, overlapping groups count as one."

    def _ranking_notes(self) -> Iterator[Note]:
        yield from super()._ranking_notes()
        if not self.best.details["converged"] and self.data.is_sampled:
            message = "A few rows were still changing cluster at the last pass. at() runs the winner on to its end."
            yield Note("not_converged", message)
        sizes = self.best.model.sizes
        if len(sizes) > 1 and (tiny := np.flatnonzero(sizes < min(LEAST_TAILED_SIZE, sizes.max()))).size:
            yield Note(
                "outlier_clusters",
                f"{'Cluster' if tiny.size == 1 else 'Clusters'} {listed(tiny)} {'holds' if tiny.size == 1 else 'hold'} "
                f"only {counted(int(sizes[tiny].sum()), 'row')}: outliers rather than a group. Check those rows.",
                doubt=True,
            )

    def method(self) -> str:
        opening = (
            f"The rows were partitioned by k-means into {described_counts(self.counts)} clusters, along one path "
            f"of principal-axis splits and Ward merges, each followed by Lloyd's iteration. {self._sampling()}"
        ).strip()
        if self.ranked_by.weights is None:
            return (
                f"{opening} Each partition was scored by its sum of squared standardised distances to the cluster "
                "means plus the number of clusters times ln(n)."
            )
        codes = dict.fromkeys(sorted(fit.details["family"] for fit in self))
        columns = self.data.columns
        sentences = [
            opening,
            "Both the raw and the standardised columns were partitioned." if len(self._search.metrics) > 1 else "",
            f"Each partition was scored by {self.ranked_by.label} of its classification likelihood, in the original "
            f"units, under the covariance families {listed(codes, most=12)} (Celeux and Govaert 1995).",
            LETTERS,
            "The suffix -t marks Student t clusters." if any("-" in code for code in codes) else "",
            "Tied values were treated as spread evenly over their recording step." if columns.steps.any() else "",
            f"The partitions into {described_counts(self.refined_counts)} clusters were refined by classification EM "
            f"(Celeux and Govaert 1992), each started from its neighbours by splits and merges (seed {self.seed})."
            if self.refined_counts
            else "",
        ]
        return " ".join(filter(None, sentences))

    def _parameters(self) -> Mapping[str, Any]:
        return {**super()._parameters(), "assigned_by": self.best.model.assigned_by}


def _fits(search: KMeansSearch) -> Iterator[Fit]:
    """A fit for every count and family, those without a likelihood included."""
    held = {(each.n_clusters, each.code): each for _, each in search.table.cells()}
    observations, first_codes = search.data.observations("classification"), dict[tuple[int, str], str]()
    cells = {*held, *product(search.counts, search.table.codes)}
    for count, code in sorted(cells, key=lambda cell: (cell[0], CODES.index(cell[1]))):
        first = first_codes.setdefault((count, simplest_equal(code, count, search.data.n_columns)), code)
        same_as = None if first == code else candidate_name(first, count)
        yield replace(_fit(search, count, code, held.get((count, first))), same_as=same_as, observations=observations)


def _fit(search: KMeansSearch, count: int, code: str, found: Candidate | None) -> Fit:
    unfilled = "more clusters than distinct rows" if count > len(search.data.sample) else "failed: a cluster emptied"
    outcome, inertias = (unfilled, (math.nan, math.nan)) if found is None else (found.outcome, found.inertias)
    details: dict[str, Any] = {"inertia": inertias[0], "refined": count in search.solutions}
    details |= {"standardized_inertia": inertias[1]} if search.table.criterion == STANDARDIZED else {}
    model = None if found is None or isinstance(outcome, str) else KMeansModel(search.data, found)
    is_converged = found is not None and found.is_converged
    fit = cluster_fit(search.table.mixtures[code], count, search.data.n_obs, outcome, is_converged)
    return replace(fit, details={**fit.details, **details}, model=model)
