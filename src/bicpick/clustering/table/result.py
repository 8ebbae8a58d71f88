"""The result of `select_clusters`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bicpick.clustering.bootstrap.result import BootstrapComparison
from bicpick.clustering.counts import described_counts
from bicpick.clustering.em.mixture import Mixture
from bicpick.clustering.families import codes_defined
from bicpick.clustering.indices import indices_records, indices_table
from bicpick.clustering.profile.tables import brief_tables
from bicpick.clustering.sample import MOST_FULL_COLUMNS, Sample
from bicpick.clustering.stability import Clusters
from bicpick.clustering.table.diagnostics import Findings
from bicpick.clustering.table.families import CLASSES, family_in_words
from bicpick.clustering.table.fits import NOT_IDENTIFIED, TableFits
from bicpick.clustering.table.joining import SIGNIFICANT
from bicpick.clustering.table.variables import CATEGORICAL, TableColumns
from bicpick.clustering.table.wording import item_tables, model_in_words, treatment_table
from bicpick.core.comparison import DECISIVE, NEAR_TIE, Comparison
from bicpick.core.criteria import BIC
from bicpick.core.display import Column, Table, probability
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted
from bicpick.core.ranking import Row
from bicpick.runtime.workers import Workers

_RIVAL_SHARE = 0.01  # Of the curve's whole fall: another start, or a slightly other model, could make that up.
_MOST_REPORTED = 2_000
_JOINED = "Those with no dip in the density between them are joined"
_COMPONENTS = f"Components: the terms of the mixture. {_JOINED} into one cluster."


class ClustersComparison(BootstrapComparison):
    """The result of `select_clusters`. Each `fit.model` is a `ClustersModel`.

    BIC ranks mixtures, so `counts` and `at` go by the number of components. `n_clusters` is the number of clusters
    that the best mixture's components are joined into. Each fit's `details` hold both.
    """

    task = "clusters"
    count_key = "n_components"

    def __init__(self, fits: Iterable[Fit], fitter: TableFits, findings: Findings, seed: int, most: int) -> None:
        super().__init__(fits, fitter.data, BIC, (), seed, most)
        assert isinstance(fitter.data.columns, TableColumns)
        self._fitter, self._findings, self._columns = fitter, findings, fitter.data.columns

    @property
    def n_components(self) -> int:
        """The number of components in the best fit."""
        return self.best.details["n_components"]

    @property
    def n_clusters_range(self) -> tuple[int, int]:
        """The fewest and the most clusters, as doubtful dips count or not, and among the fits close to the best."""
        found = [*self._findings.by_dips, *(fit.details["n_clusters"] for fit in self._rivals_for_joining)]
        return min(found), max(found)

    @property
    def idle_columns(self) -> tuple[str, ...]:
        """The clustered columns that do not tell the clusters apart."""
        return self._findings.idle_columns

    @property
    def trait(self) -> Fit | None:
        """For a table of items, the fit of one continuous trait, whose BIC compares with those of the classes."""
        return self._findings.trait

    def fit_indices(self, *, converge: bool = False) -> pd.DataFrame:
        """The table for a paper, as `MixtureComparison.fit_indices` gives it, but indexed by `n_components`."""
        if converge and not self._indices["converged"].all():
            return self._fitter.indices([self.at(count) for count in self._indices.index.tolist()])
        return self._indices.copy()

    @cached_property
    def _indices(self) -> pd.DataFrame:
        return self._fitter.indices(row.fit for row in self.best_per_count())

    def _finish(self, fit: Fit, any_family: bool) -> Fit:
        return fit if fit.details["converged"] else self._fitter.finished(fit)

    def _chosen_again(self, seed: int, workers: Workers, subset: Sample, number: int) -> tuple[int, Clusters]:
        grid, (count, key) = self._fitter.contenders.searched(subset, seed, number, workers)
        # A dip's depth grows as the root of the rows, so this is the test that a table of the full size would pass.
        depth = SIGNIFICANT * min(subset.n_obs / self._fitter.reference.n_obs, 1) ** 0.5
        model = self._fitter.model(grid.plan.mixtures[key], grid.solutions[count][key].parameters, subset, depth)
        return model.n_clusters, model.labels_of(subset.values)

    @property
    def _nouns(self) -> tuple[str, str]:
        return ("class", "classes") if self._columns.is_all_categorical else super()._nouns

    def _mixture_of(self, fit: Fit) -> Mixture:
        return fit.model.mixture

    def _numeric_categories(self) -> Collection[str]:
        return [variable.name for variable in self._columns.variables if variable.type == CATEGORICAL]

    @property
    def _rivals_for_joining(self) -> list[Fit]:
        """Where components only trace shapes, BIC's lead says little, so fits a little further behind count too."""
        if not self._fitter.joins:
            return []
        leaders, is_traced = self.best_per_count(), self.n_components > self.n_clusters
        cutoff = max(DECISIVE, _RIVAL_SHARE * leaders[-1].delta) if is_traced else 0
        return [row.fit for row in leaders if row.delta < cutoff]

    @property
    def _is_at_top(self) -> bool:
        """More components are no doubt once they have stopped being more clusters."""
        is_top = len(self.counts) > 1 and self.n_components == self.counts[-1] < self._most_possible
        return is_top and 2 * self.n_clusters > self.n_components

    @property
    def _is_one_by_force(self) -> bool:
        """Whether one component won only because two are not identified."""
        return any(fit.status == NOT_IDENTIFIED and fit.details["n_components"] == 2 for fit in self)

    @property
    def _range_in_words(self) -> str:
        fewest, most = self.n_clusters_range
        return f"{fewest} {'or' if most == fewest + 1 else 'to'} {most} clusters" if fewest < most else ""

    @property
    def _caveat(self) -> str:
        if self._is_at_top:
            return "The score is still falling at the end of the range"
        if self._is_one_by_force:
            return "So few items cannot identify two classes"
        if self._range_in_words:
            return f"The data allow {self._range_in_words}"
        is_trait = self.trait is not None and self.trait.bic < self.best.bic and self.n_clusters > 1
        return "One continuous trait fits better than any classes" * is_trait

    def answer(self) -> str:
        k, code = self.n_components, self.best.details["family"]
        if self._columns.is_all_categorical:
            found = f"{counted(k, 'latent class', 'latent classes')} by BIC" + ": no separate groups" * (k == 1)
        else:
            found = "no separate groups: 1 cluster" if self.n_clusters == 1 else f"{self.n_clusters} clusters"
            found += f", joined from the {k} components that BIC chose" if k > self.n_clusters else " by BIC"
            found += "" if code == CLASSES or k == 1 else f" ({code}: {family_in_words(code)})"
        if self._caveat:
            return f"{self._caveat}, so the count is not settled. The best found is {found}."
        return f"{found[0].upper()}{found[1:]}."

    def finding(self) -> str:
        k, code, clusters = self.n_components, self.best.details["family"], counted(self.n_clusters, *self._nouns)
        family = "" if code == CLASSES else f" (family {code}: {family_in_words(code)})"
        if k > self.n_clusters:
            into = f", which leaves {clusters}" * self._headline_has_range
            found = f"The best model by BIC has {k} components{family}. {_JOINED}{into}."
        elif code == CLASSES or k == 1:  # Nothing is left to say but the count.
            found = f"The best model by BIC has {clusters}." * self._headline_has_range
        else:
            found = f"{self._best_model(family_in_words(code))}."
        # The resamples' range supersedes the search's own.
        is_superseded = self._headline_has_range and bool(self._range_in_words) and not self._is_at_top
        return (found + self._untold_caveat() * (not is_superseded)).strip()

    @property
    def _rival(self) -> Row | None:
        """The best fit that makes another number of clusters. It need not be the best with its components."""
        return next((row for row in self.rows if row.ok and row.fit.details["n_clusters"] != self.n_clusters), None)

    def certainty(self) -> str:
        if (rival := self._rival) is None:
            count = counted(self.n_clusters, "cluster")
            return (
                "No other count was weighed against it." if len(self.compared()) == 1 else f"Every fit makes {count}."
            )
        count = counted(rival.fit.details["n_clusters"], *self._nouns)
        if (n_joined := rival.fit.details["n_components"]) > rival.fit.details["n_clusters"]:
            count += f" joined from {n_joined} components"
        if self.n_components > self.n_clusters:
            # BIC weighs densities. It has no say in where one is cut into clusters.
            how = "The joined components have no dip in the density between them. " * (self._stability is None)
            return f"{how}BIC does not weigh that, so it gives no probability. {self._runner_up(count, rival.delta)}"
        if not self.is_settled:
            return self._runner_up(count, rival.delta)
        return self._certainty_against(count, rival.delta, (self.posterior_n_clusters or {})[self.n_clusters])

    def _probability(self, share: float) -> str:
        unchecked = f"Probability {probability(share)}, if one of the models tried is true."
        return unchecked if self._stability is None else super()._probability(share)

    def data_used(self) -> str:
        return super().data_used() + " Rows with gaps count by the cells that they have." * self._has_gaps

    @cached_property
    def _has_gaps(self) -> bool:
        is_whole = [
            not self._columns.variables[field.source].heaps or field.n_levels > 0 for field in self._columns.fields
        ]
        return bool(np.isnan(self._fitter.reference.values.sum(axis=0)[is_whole]).any())

    def _ranking_notes(self) -> Iterator[Note]:
        for note in Comparison._ranking_notes(self):
            # The dips and the rival fits say more about the clusters than these do about the components.
            is_moot = self._fitter.joins and not self._is_near_tie
            yield replace(note, doubt=False) if is_moot else self._if_it_matters(note)
        yield from self._findings.notes(self.best)
        if self._range_in_words:
            others = "Other rows may well give another count"
            if self._headline_has_range:
                others = "The range in the verdict comes from resampling the rows instead, so it can differ"
            message = (
                "With a slightly stricter or looser test for a dip, or in a fit that is nearly as good, these same "
                f"rows give {self._range_in_words}. {others}; look at the figure."
            )
            yield Note("borderline_clusters", message, doubt=True)
        if self.n_clusters == 1 < self.n_components:
            message = (
                f"The {self.n_components} components overlap too much to be separate groups. If you want segments of "
                "a continuum, join=False (--no-join) keeps them."
            )
            yield Note("all_joined", message)
        if self._is_one_by_force:
            message = "So few items cannot identify two classes, so any groups would go unseen. Add columns."
            yield Note("too_few_items", message, doubt=True)
        if self.data.is_sampled:
            yield Note("sampled_search", f"{self._sampling()} Dips were measured on the drawn rows.")
        if self._is_at_top or (len(self.counts) > 1 and self.n_components == self.counts[0] > 1):
            message = (
                f"The best number of components, {self.n_components}, is at the edge of the range tried "
                f"({described_counts(self.counts)}). Widen the range."
            )
            yield Note("edge_of_range", message, doubt=True)
        if self._columns.is_all_categorical and self.n_components > 1 and self.best.details["n_reached"] < 2:
            message = "Only one start reached the best likelihood. Run other seeds, and keep the lowest BIC."
            yield Note("local_optima", message, doubt=True)

    @property
    def _is_near_tie(self) -> bool:
        return any(
            row.ok and row.delta < NEAR_TIE and row.fit.details["n_clusters"] != self.n_clusters for row in self.rows
        )

    def tables(self, most: int = 10) -> list[Table]:
        leaders, model, rival = self.compared()[:most], self.best.model, self._rival
        shown = [row for row in self.rows if row is rival or any(row is leader for leader in leaders)]
        counts = {key: [str(row.fit.details[key]) for row in shown] for key in ("n_components", "n_clusters", "family")}
        columns = [Column("classes", counts["n_components"])]
        if not self._columns.is_all_categorical:
            columns = [
                Column("components", counts["n_components"], meaning=_COMPONENTS),
                Column("clusters", counts["n_clusters"]),
                Column("family", counts["family"], False, meaning=codes_defined(counts["family"], family_in_words)),
            ]
        footer = f"Tried {described_counts(self.counts)}; the best model of each count is shown"
        footer += ", and so is the runner-up." if len(shown) > len(leaders) else "."
        indices = indices_table(
            self._indices.loc[sorted(row.fit.details["n_components"] for row in leaders)],
            columns[0].heading,
            family_in_words,
        )
        is_items = self._columns.is_all_categorical and self.n_components > 1
        return [
            self._ranking([*columns, *self._score_columns(shown, [None] * len(shown))], footer),
            *(brief_tables(self.breakdown, most) if self.n_clusters > 1 else ()),
            *(item_tables(model, 2 * most) if is_items else ()),
            treatment_table(model.treatment(), most),
            indices,
            *self._bootstrap_tables(most),
            *self._excluded_tables(most=3),
        ]

    def report_tables(self, most: int) -> list[Table]:
        model = self.best.model
        full = [
            treatment_table(model.treatment(), _MOST_REPORTED),
            *item_tables(model, _MOST_REPORTED, model.n_components),
        ]
        by_title = {table.title: table for table in full}
        return [by_title.get(table.title, table) for table in super().report_tables(most)]

    def method(self) -> str:
        joining = (
            "Neighbouring components were joined into one cluster unless the density of the rows along their "
            f"discriminant axis dipped between them by {SIGNIFICANT:g} standard errors; BIC has no part in that step."
        )
        sentences = [
            f"Mixtures of {described_counts(self.counts)} components were fitted by maximum likelihood with the EM "
            f"algorithm (seed {self.seed}), and ranked by BIC, lower being better.",
            *model_in_words(self.best.model.treatment(), self._has_gaps),
            "Runs started from k-means, from splits and merges of neighbouring counts, and from related models.",
            joining * self._fitter.joins,
            self._sampling(),
        ]
        return " ".join(filter(None, sentences)) + self._bootstrap_method()

    def _parameters(self) -> Mapping[str, Any]:
        model = self.best.model
        found, items, counts = model.measurements(), model.item_probabilities(), model.count_means()
        is_narrow = len(found.columns) <= MOST_FULL_COLUMNS
        spread = {"covariances": found.covariances} if is_narrow else {"loadings": found.loadings, "noise": found.noise}
        return {
            "columns": self.data.columns.names,
            "sizes": model.sizes,
            "weights": model.weights,
            "component_clusters": model.component_clusters,
            "component_weights": model.component_weights,
            "measurements": {"columns": found.columns, "means": found.means, **spread, "tail_df": found.tail_df},
            "counts": [
                {"column": name, "means": row[:-1], "shape": row[-1]}
                for name, row in zip(counts.index, counts.to_numpy(), strict=True)
            ],
            "items": [
                {"column": name, "level": level, "probabilities": row}
                for (name, level), row in zip(items.index, items.to_numpy(), strict=True)
            ],
        }

    def _task_entries(self) -> Mapping[str, Any]:
        trait = self.trait and {key: getattr(self.trait, key) for key in ("log_likelihood", "n_params", "bic")}
        return {
            "n_clusters": self.n_clusters,
            "n_clusters_range": self.n_clusters_range,
            **super()._task_entries(),
            "treatment": self.best.model.treatment().reset_index().to_dict("records"),
            "idle_columns": self.idle_columns,
            "fit_indices": indices_records(self._indices),
            "trait": trait,
        }
