"""The result of a search over numbers of clusters and families."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bicpick.clustering.counts import described_counts
from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.mixture import Mixture
from bicpick.clustering.families import TAILS, candidate_name, codes_defined, described
from bicpick.clustering.profile.breakdown import Breakdown, break_down
from bicpick.clustering.profile.tables import brief_tables, cluster_frame, full_tables, profile_entry
from bicpick.clustering.sample import Sample
from bicpick.clustering.screening import NOT_NUMERIC
from bicpick.clustering.stability import ClusterResampler, Clusters
from bicpick.core.checks import whole_number
from bicpick.core.comparison import DECISIVE, NEAR_TIE, Comparison
from bicpick.core.criteria import Criterion
from bicpick.core.display import Column, Table
from bicpick.core.errors import BicpickError
from bicpick.core.fit import OK, Fit
from bicpick.core.notes import Note, counted, gravest_first, listed, warn_of_doubts
from bicpick.core.origins import remember
from bicpick.core.ranking import Row
from bicpick.core.stability import STRONG_LEAD, Resampler
from bicpick.runtime.workers import Workers

_CAVEATS = {
    "continuum": "The clusters are slices of a continuum",
    "falling": "The score is still falling at the end of the range",
    "local_optima": "Repeats of the search disagree",
    "out_of_passes": "Other counts were still gaining at the last pass over the rows",
    "chance_cut": "A cut with no clear gap scores a little better",
}
# What the code of a note shows the table to have, for which `select_clusters` has a model.
_UNMODELLED = {
    "skewed": "skew",
    "continuum": "groups that are not elliptical",
    "heaped_values": "heaps on one value",
    "few_values": "ratings and yes/no items",
    "coarse_clusters": "ratings and yes/no items",
    "few_distinct_rows": "ratings and yes/no items",
    "columns_dropped": "categories",
    "rows_dropped": "missing cells",
}


class ClusterComparison(Comparison, ABC):
    """What the results of `select_kmeans` and `select_mixture` share: one fit for each count and family.

    Each fit's `details` hold `n_clusters`, `family`, and whether it is `converged`.
    """

    _weighed = "that count"
    count_key: ClassVar[str] = "n_clusters"  # The detail that the search went through.

    def __init__(
        self, fits: Iterable[Fit], data: ClusterData, criterion: Criterion, notes: Iterable[Note], seed: int, most: int
    ) -> None:
        super().__init__(fits, criterion=criterion, notes=(*data.notes, *notes), seed=seed)
        self.data = data
        self._most_possible = most  # A winner at the largest count that the data allow is at no edge.
        self._finished: dict[tuple[str, bool], Fit] = {}

    @property
    def n_clusters(self) -> int:
        """The count of the best fit."""
        return self.best.details["n_clusters"]

    @property
    def is_settled(self) -> bool:
        """False where no probability should be quoted for the count; `answer()` then says why."""
        return not self._caveat

    @property
    def counts(self) -> list[int]:
        """Every number of clusters that was tried."""
        return sorted({row.fit.details[self.count_key] for row in self.rows})

    @property
    def posterior_n_clusters(self) -> dict[int, float] | None:
        """The probability of each count, summed over families; None if the criterion gives no weights."""
        if self.rows[0].posterior is None:
            return None
        totals = dict.fromkeys(sorted({fit.details["n_clusters"] for fit in self} - {None}), 0.0)
        for row in (row for row in self.rows if row.posterior):
            totals[row.fit.details["n_clusters"]] += row.posterior or 0.0
        return {count: min(total, 1.0) for count, total in totals.items()}

    def at(self, n_clusters: int, family: str | None = None) -> Fit:
        """The best fit with this many clusters, in one family if given, converged.

        The search leaves a fit once it is clearly out of the running. Here it is run on to its end, which
        takes some passes over the rows the first time, so its score can differ from that of its row.
        """
        count = whole_number(n_clusters, "n_clusters", least=1)
        rows = [row for row in self.rows if row.fit.details[self.count_key] == count]
        if not rows:
            tried = described_counts(self.counts)
            raise BicpickError(f"{counted(count, 'cluster')} was not tried; choose from {tried}.")
        matching = [row for row in rows if family is None or row.fit.details["family"].lower() == family.lower()]
        if not matching:
            tried = ", ".join(row.fit.details["family"] for row in rows)
            raise BicpickError(
                f"Family '{family}' was not tried with {counted(count, 'cluster')}; choose from {tried}."
            )
        fit, key = matching[0].fit, (matching[0].fit.name, family is None)
        if not matching[0].ok:
            raise BicpickError(f"'{fit.name}' is excluded ({matching[0].status}); choose another.")
        if key not in self._finished:
            is_final = fit is self.best and (fit.details["converged"] or not self.data.is_sampled)
            fit = self._finished[key] = fit if is_final else self._finish(fit, family is None)
            remember([fit])
            warn_of_doubts(fit.notes)
        return self._finished[key]

    @abstractmethod
    def _finish(self, fit: Fit, any_family: bool) -> Fit:
        """The fit run on to convergence."""

    def _resampler(self, seed: int, workers: Any) -> Resampler:
        caveat = self._caveat or "No other count was tried" * (len(self.counts) == 1)
        # Subsets have less power than all the rows, so they can agree on the smaller of two counts that are close.
        rivals = (row for row in self.rows if row.ok and row.fit.details["n_clusters"] != self.n_clusters)
        if not caveat and any(row.delta < STRONG_LEAD for row in rivals):
            caveat = "On all the rows, another count scores nearly as well"
        choose, labels, size = (
            partial(self._chosen_again, seed, workers),
            self.best.model.labels_of,
            self.best.details[self.count_key],
        )
        return ClusterResampler(self.data, self.n_clusters, labels, choose, seed, caveat, self._nouns, size)

    @abstractmethod
    def _chosen_again(self, seed: int, workers: Workers, subset: Sample, number: int) -> tuple[int, Clusters]:
        """The number of clusters that the search would choose for these rows, and their labels."""

    @property
    def _nouns(self) -> tuple[str, str]:
        return "cluster", "clusters"

    def best_per_count(self) -> list[Row]:
        """The best row of each count that has one, best first."""
        leaders: dict[int, Row] = {}
        for row in self.rows:
            if row.ok:
                leaders.setdefault(row.fit.details[self.count_key], row)
        return list(leaders.values())

    @property
    def notes(self) -> tuple[Note, ...]:
        """Those of k-means and mixtures include a pointer to `select_clusters`, if their assumptions fail."""
        notes = super().notes
        return notes if self.task == "clusters" else gravest_first([*notes, *_unmodelled_notes(notes)])

    def _ranking_notes(self) -> Iterator[Note]:
        leaders = self.best_per_count()
        count_is_settled = len(leaders) == 1 or leaders[1].delta >= NEAR_TIE
        for note in super()._ranking_notes():
            if note.code == "near_tie" and count_is_settled:
                yield Note(note.code, note.message.partition(" The data")[0] + " They agree on the number of clusters.")
            else:
                yield self._if_it_matters(note)
        if self.data.is_sampled:
            yield Note("sampled_search", f"{self._sampling()} Any that were only screened say so, and get no weight.")
        counts, at_top = self.counts, self._is_at_top
        if at_top or (len(counts) > 1 and self.n_clusters == counts[0] > 1):
            yield Note(
                "edge_of_range",
                f"The best count, {self.n_clusters}, is at the edge of the range tried ({described_counts(counts)}); "
                f"{'more' if at_top else 'fewer'} clusters may fit better. Widen the range.",
                doubt=True,
            )

    def _if_it_matters(self, note: Note) -> Note:
        """Most clusterings have few rows for their parameters. Rough differences matter where they are small."""
        if note.code != "few_observations":
            return note
        rivals = (row for row in self.rows if row.ok and row.fit.details["n_clusters"] != self.n_clusters)
        if any(row.delta < DECISIVE for row in rivals):
            return replace(note, message=f"{note.message} Another count is close, so try fewer columns or more rows.")
        return replace(note, doubt=False)

    def _sampling(self) -> str:
        if not self.data.is_sampled:
            return ""
        n_scored = sum(row.ok for row in self.rows)
        which = "every candidate was" if n_scored == len(self) else f"{n_scored:,} of {len(self):,} candidates were"
        return (
            f"The search ran on {self.data.sample.n_obs:,} rows drawn from all partitions, and {which} then fitted "
            f"and scored on all {self.n_obs:,}."
        )

    @property
    def _is_at_top(self) -> bool:
        return len(self.counts) > 1 and self.n_clusters == self.counts[-1] < self._most_possible

    @property
    def _caveat(self) -> str:
        """Why no probability should be quoted for the count, as the start of a sentence."""
        codes = {note.code for note in self._given_notes} | ({"falling"} if self._is_at_top else set())
        return next((text for code, text in _CAVEATS.items() if code in codes and len(self.counts) > 1), "")

    def answer(self) -> str:
        code, count = self.best.details["family"], counted(self.n_clusters, "cluster")
        shape = f": {described(code)}" if self.n_clusters > 1 else ", with heavy tails" * code.endswith(TAILS)
        best = f"{count} by {self.ranked_by.label} ({code}{shape})."
        return f"{self._caveat}, so the count is not settled: the best found is {best}" if self._caveat else best

    def finding(self) -> str:
        code = self.best.details["family"]
        return f"{self._best_model(described(code))}.{self._untold_caveat()}"

    @property
    def _headline_has_range(self) -> bool:
        return self._stability is not None and len(self._stability.plausible()) > 1

    def _best_model(self, family: str) -> str:
        """The count is repeated only after a headline that gave several."""
        code, best = self.best.details["family"], f"The best model by {self.ranked_by.label}"
        if self.n_clusters == 1:
            return f"{best} is a single {'heavy-tailed' if code.endswith(TAILS) else 'Gaussian'} group (family {code})"
        if self._headline_has_range:
            return f"{best} has {self.n_clusters} clusters (family {code}: {family})"
        return f"{best} gives them {family} (family {code})"

    def _untold_caveat(self) -> str:
        return f" {self._caveat}." if self._caveat and self._caveat not in self.headline() else ""

    def certainty(self) -> str:
        leaders = self.compared()
        if len(leaders) == 1:
            return "No other number of clusters was weighed against it."
        rival = counted(leaders[1].fit.details[self.count_key], "cluster")
        if not self.is_settled:
            return self._runner_up(rival, leaders[1].delta)
        return self._certainty_against(rival, leaders[1].delta, (self.posterior_n_clusters or {}).get(self.n_clusters))

    def compared(self) -> list[Row]:
        """The best row of each count that was searched as the winner's was, best first."""
        return self.best_per_count()

    def data_used(self) -> str:
        return self.data.summary()

    def tables(self, most: int = 10) -> list[Table]:
        leaders = self.compared()[:most]
        counts = [row.fit.details[self.count_key] for row in leaders]
        shares = (self.is_settled and self.posterior_n_clusters) or {}
        codes = [row.fit.details["family"] for row in leaders]
        columns = [
            Column("clusters", [str(count) for count in counts]),
            Column("family", codes, numeric=False, meaning=codes_defined(codes)),
            *self._score_columns(leaders, [shares.get(count) for count in counts]),
        ]
        n_excluded = sum(not row.ok for row in self.rows)
        footer = f"Tried {described_counts(self.counts)}; each count's best family is shown."
        footer += f" A {self.ranked_by.weights} is for all the count's families." * bool(shares)
        if n_excluded:
            footer += f" Of {counted(len(self), 'candidate')}, {n_excluded:,} could not be scored."
        return [self._ranking(columns, footer), *brief_tables(self.breakdown, most)]

    def report_tables(self, most: int) -> list[Table]:
        full = {table.title: table for table in full_tables(self.breakdown)}
        return [full.get(table.title, table) for table in self.tables(most)]

    def profile(self) -> pd.DataFrame:
        """The best fit's clusters by every column of the input, most distinguishing first.

        A number has one row, of means. A category has a row of shares for each level, named as in "sex = male".
        A column with gaps also has their share, as in "sex (missing)". The columns are the clusters, "noise" if
        there is any, "overall", "used", "separation" (from 0 to 1), and the row's "column" and "level".
        """
        return self.breakdown.to_frame()

    def describe(self) -> pd.DataFrame:
        """A row for each cluster: its "size", its "share", and a "description" of what sets it apart."""
        return cluster_frame(self.breakdown)

    @cached_property
    def breakdown(self) -> Breakdown:
        """What the profile, its tables and its figure present. It is computed on first use."""
        return break_down(self.data, self.best.model, self._numeric_categories())

    def _numeric_categories(self) -> Collection[str]:
        """The columns of numbers that the profile shows level by level, and not as a mean."""
        return ()

    def _parameters(self) -> Mapping[str, Any]:
        model = self.best.model
        return {
            "columns": self.data.columns.names,
            "sizes": model.sizes,
            "weights": model.weights,
            "means": model.means,
            "covariances": model.covariances,
            "tail_df": model.tail_df,
        }

    def _task_entries(self) -> Mapping[str, Any]:
        profile = profile_entry(self.breakdown)
        return {"posterior_n_clusters": self.posterior_n_clusters, "settled": self.is_settled, "profile": profile}


def cluster_fit(mixture: Mixture, n_clusters: int, n_obs: int, outcome: float | str, is_converged: bool) -> Fit:
    """`outcome` is the log-likelihood, or why there is none."""
    code, counts = mixture.component.code, mixture.parameter_counts(n_clusters)
    log_likelihood, status = (np.nan, outcome) if isinstance(outcome, str) else (outcome, OK)
    fit = Fit(log_likelihood, sum(counts.values()), n_obs, name=candidate_name(code, n_clusters), status=status)
    details = {"n_clusters": n_clusters, "family": code, "converged": is_converged}
    return replace(fit, parameter_counts=counts, details=details)


def _unmodelled_notes(notes: Iterable[Note]) -> Iterator[Note]:
    """One pointer for all the assumptions that fail. For items it is a warning, as no Gaussian can suit them."""
    failed = [note for note in notes if note.code in _UNMODELLED]
    failed = [note for note in failed if note.code != "columns_dropped" or f"({NOT_NUMERIC})" in note.message]
    if failed:
        what = listed(dict.fromkeys(_UNMODELLED[note.code] for note in failed))
        message = f"To model {what}, use select_clusters (bicpick clusters)."
        yield Note("use_clusters", message, doubt=any(note.code == "few_values" for note in failed))


def unsettled_notes(shortfall: float) -> Iterator[Note]:
    if shortfall:
        behind = f": one scored {shortfall:,.0f} worse" if shortfall < np.inf else ""
        message = (
            f"The search was repeated with other random moves, and the repeats disagree{behind}. "
            "Better fits may remain, at this count or another. Run other seeds and keep the lowest score."
        )
        yield Note("local_optima", message, doubt=True)
