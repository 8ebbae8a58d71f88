"""The result of `select_mixture`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bicpick.clustering.bootstrap.result import BootstrapComparison
from bicpick.clustering.counts import described_counts
from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.mixture import Mixture, Solution
from bicpick.clustering.families import CODES, LETTERS, candidate_name, simplest_equal
from bicpick.clustering.indices import CountFit, fit_indices, indices_records, indices_table
from bicpick.clustering.mixture.model import MixtureModel
from bicpick.clustering.mixture.noise import Box
from bicpick.clustering.result import cluster_fit
from bicpick.clustering.sample import Sample
from bicpick.clustering.search.driver import Outcome, converged
from bicpick.clustering.search.finishing import SCREENED
from bicpick.clustering.search.plan import ICL, Cell, fine_tolerance
from bicpick.clustering.stability import Clusters
from bicpick.core.criteria import BIC, Criterion, criterion_named
from bicpick.core.display import Column, Table, fixed
from bicpick.core.fit import Fit
from bicpick.core.glossary import criterion_meaning
from bicpick.core.notes import Note, counted, listed, quoted
from bicpick.runtime.workers import Workers

COLLAPSED = "degenerate: a component collapsed from every start"
_SMALL_CLUSTER = 10
_FEW_STEPS = 3.5  # The standard deviation of a column, in recording steps, up to which it is coarse: 0 to 10 is.
_CUT_SHARE = 0.7  # Of that standard deviation: a narrower cluster owes something to the column.
_SAME_CENTRE = 0.3  # In standard deviations of the wider component.


@dataclass(frozen=True, eq=False)
class MixtureFits:
    """It holds no threads, so a result can keep it for `finished`."""

    data: ClusterData
    mixtures: Mapping[str, Mixture]
    box: Box | None
    outcome: Outcome
    jobs: int | None

    def all(self, counts: Sequence[int], codes: Sequence[str]) -> Iterator[Fit]:
        """A fit for every count and family. Families that are one model at some count share the best of their fits."""
        observations = self.data.observations("density")
        for count in counts:
            held, equals = self.outcome.solutions.get(count, {}), dict[str, list[str]]()
            for code in codes:
                equals.setdefault(simplest_equal(code, count, self.data.n_columns), []).append(code)
            for group in equals.values():
                sound = [held[code] for code in group if code in held]
                best = max(sound, key=lambda solution: solution.log_likelihood, default=None)
                for code in group:
                    same_as = None if code == group[0] else candidate_name(group[0], count)
                    yield replace(self._fit((count, code), best), same_as=same_as, observations=observations)

    def finished(self, fit: Fit) -> Fit:
        """The fit run on to convergence, or as it is, with a doubt, if EM leads from it to a collapse."""
        cell = fit.details["n_clusters"], fit.details["family"]
        with Workers(self.jobs) as workers:
            solution = converged(self.mixtures[cell[1]], fit.model.parameters, self.data, workers)
        if solution is not None:
            solution = replace(solution, n_starts=fit.details["n_starts"], n_reached=fit.details["n_reached"])
            return replace(self._fit(cell, solution), same_as=fit.same_as, observations=fit.observations)
        message = (
            f"'{fit.name}' is not converged: EM leads from it to a component that collapses onto tied values or a "
            "few rows. Ask for this count and family alone, to search for a sound fit."
        )
        return replace(fit, notes=(Note("not_converged", message, doubt=True),))

    def indices(self, fits: Iterable[Fit]) -> pd.DataFrame:
        """The fit indices of these, which have different counts."""
        each = (CountFit(f.model.n_clusters, f, self.mixtures[f.details["family"]], f.model.parameters) for f in fits)
        with Workers(self.jobs) as workers:
            return fit_indices(each, self.data, workers)

    def _fit(self, cell: Cell, solution: Solution | None) -> Fit:
        (count, code), n_obs = cell, self.data.n_obs
        mixture, status = self.mixtures[code], SCREENED if cell in self.outcome.screened else COLLAPSED
        if solution is None:
            needed = mixture.component.rows_needed(count)
            status = f"too few rows: needs at least {needed:,}" if n_obs < needed else status
            fit = cluster_fit(mixture, count, n_obs, status, False)
            return replace(fit, details={**fit.details, "icl": math.nan, "n_starts": None, "n_reached": None})
        fit = cluster_fit(
            mixture, count, n_obs, solution.log_likelihood, solution.gain <= fine_tolerance(mixture, n_obs)
        )
        model = MixtureModel(mixture, solution.parameters, self.data, self.box)
        starts = {"n_starts": solution.n_starts, "n_reached": solution.n_reached}
        return replace(fit, details={**fit.details, "icl": fit.bic - 2 * solution.log_certainty, **starts}, model=model)


class MixtureComparison(BootstrapComparison):
    """The result of `select_mixture`: one fit for every count and family. Each `fit.model` is a `MixtureModel`."""

    task = "mixture"

    def __init__(self, fits: Iterable[Fit], fitter: MixtureFits, by: Criterion, notes: list[Note], seed: int) -> None:
        super().__init__(fits, fitter.data, by, notes, seed, len(fitter.data.sample))
        self._fitter, self._noise_box = fitter, fitter.box

    def _finish(self, fit: Fit, any_family: bool) -> Fit:
        return fit if fit.details["converged"] else self._fitter.finished(fit)

    def _chosen_again(self, seed: int, workers: Workers, subset: Sample, number: int) -> tuple[int, Clusters]:
        grid, (count, code) = self._fitter.outcome.contenders.searched(subset, seed, number, workers)
        model = MixtureModel(
            grid.plan.mixtures[code], grid.solutions[count][code].parameters, self.data, self._noise_box
        )
        return count, model.labels_of(subset.values)

    def _mixture_of(self, fit: Fit) -> Mixture:
        return self._fitter.mixtures[fit.details["family"]]

    @property
    def families(self) -> list[str]:
        """The codes of the families that were tried."""
        tried = {fit.details["family"] for fit in self}
        return [code for code in CODES if code in tried]

    def grid(self, criterion: str | None = None) -> pd.DataFrame:
        """Scores by count (rows) and family (columns), NaN where there is none. Lower is better."""
        score = (self.ranked_by if criterion is None else criterion_named(criterion, ICL)).score
        cells = {(fit.details["n_clusters"], fit.details["family"]): score(fit) for fit in self if fit.ok}
        values = [[cells.get((count, code), np.nan) for code in self.families] for count in self.counts]
        names = pd.Index(self.counts, name="n_clusters"), pd.Index(self.families, name="family")
        return pd.DataFrame(values, *names).replace(np.inf, np.nan)

    def fit_indices(self, *, converge: bool = False) -> pd.DataFrame:
        """The table for a paper: a row for each count, in its best family, with the scores of the ranking.

        Parameters
        ----------
        converge
            Whether to run on, as `at` does, the fits that are not `converged`. The search leaves them so on
            more than 5,000 distinct rows. Their scores then differ from those of the ranking.

        Returns
        -------
        DataFrame
            Indexed by `n_clusters`, with `family`, `log_likelihood`, `n_params`, `aic`, `bic`, `sabic` (sample-size
            adjusted), `caic`, `icl`, the relative `entropy`, the `smallest_share` of the rows that a cluster gets,
            `n_reached` of `n_starts` that ended at this likelihood, and `converged`.
        """
        if converge and not self._indices["converged"].all():
            return self._fitter.indices([self.at(count) for count in self._indices.index.tolist()])
        return self._indices.copy()

    @cached_property
    def _indices(self) -> pd.DataFrame:
        return self._fitter.indices(row.fit for row in self.best_per_count())

    def _ranking_notes(self) -> Iterator[Note]:
        yield from super()._ranking_notes()
        yield from self._disagreement_notes()
        yield from self._collapse_notes()
        yield from self._concentric_notes()
        if self.n_clusters > 1:
            yield from self._small_cluster_notes()
            yield from self._coarse_notes()

    def _coarse_notes(self) -> Iterator[Note]:
        columns, model = self.data.columns, self.best.model
        spreads = np.sqrt(np.einsum("cii->ci", model.covariances)).min(axis=0)
        is_coarse = columns.scales < _FEW_STEPS * columns.steps
        is_cut = is_coarse & (spreads < np.minimum(columns.steps, _CUT_SHARE * columns.scales))
        if names := [name for name, cut in zip(columns.names, is_cut, strict=True) if cut]:
            yield Note(
                "coarse_clusters",
                f"In {quoted(names)}, a cluster covers only two or three of a few recorded values. Ratings and "
                "small counts are not Gaussian, and can be cut into clusters that are no groups. Check that the "
                "clusters remain without such columns.",
                doubt=True,
            )

    def _small_cluster_notes(self) -> Iterator[Note]:
        expected = self.best.model.weights * self.n_obs
        if expected.min() < _SMALL_CLUSTER - 0.5:
            remedy = (
                " Outliers can change the family and the count of the other clusters too; if that is what "
                "it holds, let a noise component take them."
            )
            yield Note(
                "small_cluster",
                f"Cluster {expected.argmin()} rests on about {counted(round(expected.min()), 'row')}."
                + (" Check those rows." if self._noise_box else remedy),
                doubt=True,
            )

    def _disagreement_notes(self) -> Iterator[Note]:
        sound = [fit for fit in self if fit.ok]
        by_bic, by_icl = (min(sound, key=lambda fit: (c.score(fit), fit.n_params)) for c in (BIC, ICL))
        if (by_bic.same_as or by_bic.name) == (by_icl.same_as or by_icl.name):
            return
        message = f"BIC prefers '{by_bic.name}' and ICL prefers '{by_icl.name}'. "
        if by_bic.details["n_clusters"] == by_icl.details["n_clusters"]:
            yield Note("icl_disagrees", message + "They agree on the number of clusters.")
        else:
            reason = (
                "BIC counts the Gaussians that the density needs, even where they overlap; "
                "ICL counts groups that can be told apart. Choose the criterion that asks your question."
            )
            yield Note("icl_disagrees", message + reason, doubt=True)

    def _collapse_notes(self) -> Iterator[Note]:
        if n_collapsed := sum(fit.status == COLLAPSED for fit in self):
            yield Note(
                "degenerate_fits",
                f"In {n_collapsed:,} of {counted(len(self), 'candidate')} a component collapsed onto tied values, "
                "a line or a few rows from every start; they are excluded.",
            )

    def _concentric_notes(self) -> Iterator[Note]:
        means, covariances = self.best.model.means, self.best.model.covariances
        gaps = means[None] - means[:, None]
        whitened = np.linalg.solve(np.linalg.cholesky(covariances), gaps.transpose(0, 2, 1))
        is_close = np.square(whitened).sum(axis=1) < _SAME_CENTRE**2
        if pairs := [f"{a} and {b}" for a, b in np.argwhere(np.triu(is_close | is_close.T, 1))]:
            yield Note(
                "shared_centres",
                f"Clusters {listed(pairs, most=3, last='as well as')} have about the same centre. Such a pair is "
                "often one peaked or heavy-tailed group, so there may be fewer groups than Gaussians; "
                "the families with -t, such as VVV-t, allow for heavy tails.",
                doubt=True,
            )

    def answer(self) -> str:
        return super().answer() + self._noise_in_words()

    def finding(self) -> str:
        return super().finding() + self._noise_in_words()

    def _noise_in_words(self) -> str:
        return "" if self._noise_box is None else f" The noise takes {counted(self.best.model.noise_size, 'row')}."

    def tables(self, most: int = 10) -> list[Table]:
        ranking, *rest = super().tables(most)
        rest += self._bootstrap_tables(most)
        other = BIC if self.ranked_by == ICL else ICL
        shown = [row.fit for row in self.best_per_count()[:most]]
        beside = Column(other.label, [fixed(other.score(fit)) for fit in shown], meaning=criterion_meaning(other.label))
        indices = indices_table(self._indices.loc[sorted(fit.details["n_clusters"] for fit in shown)])
        return [replace(ranking, columns=[*ranking.columns, beside]), indices, *rest, *self._excluded_tables(most=3)]

    def method(self) -> str:
        noise = (
            " Each had a further component, uniform over the smaller of two boxes around the data, for noise."
            if self._noise_box
            else ""
        )
        tails = " The suffix -t marks Student t components." * any("-" in code for code in self.families)
        return (
            f"Mixtures of {described_counts(self.counts)} Gaussian components were fitted in the covariance "
            f"{'family' if len(self.families) == 1 else 'families'} {listed(self.families, most=14)} "
            f"(Celeux and Govaert 1995) by maximum likelihood with the EM algorithm. {LETTERS}{tails}{noise} "
            "Runs started from slices and random partitions of the rows, from splits and merges of neighbouring "
            f"counts, and from related families (seed {self.seed}). A run was discarded if a component collapsed onto "
            "a few rows, or had less variance in a column than a quarter of the squared recording step. The best "
            f"remaining fit of each count and family was ranked by {self.ranked_by.label}, lower being better. "
            f"{self._sampling()}"
        ).strip() + self._bootstrap_method()

    def _task_entries(self) -> Mapping[str, Any]:
        return {**super()._task_entries(), "fit_indices": indices_records(self._indices)}

    def _parameters(self) -> Mapping[str, Any]:
        if self._noise_box is None:
            return super()._parameters()
        model = self.best.model
        noise = {"weight": model.noise_weight, "size": model.noise_size, "log_volume": self._noise_box.log_volume}
        return {**super()._parameters(), "noise": noise}
