"""The result of a search over numbers of clusters and families."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.counts import described_counts
from bicpick.clustering.data import ClusterData
from bicpick.clustering.families import FAMILIES
from bicpick.core.checks import whole_number
from bicpick.core.comparison import NEAR_TIE, Comparison
from bicpick.core.criteria import Criterion
from bicpick.core.display import Column, Table, significant
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted
from bicpick.core.ranking import Row

_MOST_CENTRE_COLUMNS = 6


class ClusterModel(Protocol):
    """What tables and plots need of `fit.model`. Clusters are numbered from 0, in the data's own units."""

    @property
    def weights(self) -> NDArray[np.float64]: ...
    @property
    def means(self) -> NDArray[np.float64]: ...
    @property
    def covariances(self) -> NDArray[np.float64]: ...
    @property
    def sizes(self) -> NDArray[np.int64]: ...
    @property
    def labels(self) -> NDArray[np.int64]:
        """One per input row; negative where the row is in no cluster."""

    def predict(self, new_rows: Any) -> NDArray[np.int64]: ...


class ClusterComparison(Comparison):
    """Fits whose `details` hold `n_clusters` and `family`.

    `most_possible` is the largest count that the data allow: a winner there is at no edge.
    """

    def __init__(
        self,
        fits: Iterable[Fit],
        *,
        data: ClusterData,
        criterion: Criterion,
        notes: Iterable[Note] = (),
        seed: int,
        most_possible: int | None = None,
    ) -> None:
        super().__init__(fits, criterion=criterion, notes=(*data.notes, *notes), seed=seed)
        self.data = data
        self._most_possible = most_possible or data.n_obs

    @property
    def n_clusters(self) -> int:
        return self.best.details["n_clusters"]

    @property
    def counts(self) -> list[int]:
        """Every number of clusters that was tried."""
        return sorted({row.fit.details["n_clusters"] for row in self.rows})

    @property
    def posterior_n_clusters(self) -> dict[int, float] | None:
        """The probability of each count, summed over families; None if the criterion gives no weights."""
        if self.rows[0].posterior is None:
            return None
        totals = dict.fromkeys(self.counts, 0.0)
        for row in self.rows:
            totals[row.fit.details["n_clusters"]] += row.posterior or 0.0
        return {count: min(total, 1.0) for count, total in totals.items()}

    def at(self, n_clusters: int, family: str | None = None) -> Fit:
        """The best fit with this many clusters, in one family if given. Nothing is refitted."""
        count = whole_number(n_clusters, "n_clusters", least=1)
        rows = [row for row in self.rows if row.fit.details["n_clusters"] == count]
        if not rows:
            raise BicpickError(
                f"{counted(count, 'cluster')} was not tried; choose from {described_counts(self.counts)}."
            )
        matching = [row for row in rows if family is None or row.fit.details["family"].lower() == family.lower()]
        if not matching:
            tried = ", ".join(row.fit.details["family"] for row in rows)
            raise BicpickError(
                f"Family '{family}' was not tried with {counted(count, 'cluster')}; choose from {tried}."
            )
        if not matching[0].ok:
            raise BicpickError(f"'{matching[0].fit.name}' takes no part ({matching[0].status}); choose another.")
        return matching[0].fit

    def best_per_count(self) -> list[Row]:
        """The best row of each count that has one, best first."""
        leaders: dict[int, Row] = {}
        for row in self.rows:
            if row.ok:
                leaders.setdefault(row.fit.details["n_clusters"], row)
        return list(leaders.values())

    def _ranking_notes(self) -> Iterator[Note]:
        leaders = self.best_per_count()
        count_is_settled = len(leaders) == 1 or leaders[1].delta >= NEAR_TIE
        for note in super()._ranking_notes():
            if note.code == "near_tie" and count_is_settled:
                yield Note(note.code, note.message.partition(" The data")[0] + " They agree on the number of clusters.")
            else:
                yield note
        if self.data.is_sampled:
            yield Note("sampled_search", f"{self._sampling()} Any that were only screened say so, and get no weight.")
        counts = self.counts
        at_top = self.n_clusters == counts[-1] < self._most_possible
        if len(counts) > 1 and (at_top or self.n_clusters == counts[0] > 1):
            yield Note(
                "edge_of_range",
                f"The best count, {self.n_clusters}, is at the edge of the range tried ({described_counts(counts)}); "
                f"{'more' if at_top else 'fewer'} clusters may fit better. Widen the range.",
                doubt=True,
            )

    def _sampling(self) -> str:
        if not self.data.is_sampled:
            return ""
        n_scored = sum(row.ok for row in self.rows)
        which = "every candidate was" if n_scored == len(self) else f"{n_scored:,} of {len(self):,} candidates were"
        return (
            f"The search ran on {len(self.data.values):,} rows drawn from all partitions, and {which} then fitted "
            f"and scored on all {self.n_obs:,}."
        )

    def answer(self) -> str:
        code = self.best.details["family"]
        plain, _, tails = code.partition("-")
        shape = "" if self.n_clusters == 1 or plain not in FAMILIES else f": {FAMILIES[plain].description}"
        shape += ", with heavy tails" if tails == "t" else ""
        return f"{counted(self.n_clusters, 'cluster')} by {self.ranked_by.label} ({code}{shape})."

    def certainty(self) -> str:
        leaders = self.best_per_count()
        if len(leaders) == 1:
            return "No other number of clusters was weighed against it."
        share = (self.posterior_n_clusters or {}).get(self.n_clusters)
        rival = counted(leaders[1].fit.details["n_clusters"], "cluster")
        return self._certainty_against(rival, leaders[1].delta, share)

    def data_used(self) -> str:
        return self.data.summary()

    def tables(self, most: int = 10) -> list[Table]:
        leaders = self.best_per_count()[:most]
        counts = [row.fit.details["n_clusters"] for row in leaders]
        shares = self.posterior_n_clusters or {}
        columns = [
            Column("clusters", [str(count) for count in counts]),
            Column("family", [row.fit.details["family"] for row in leaders], numeric=False),
            *self._score_columns(leaders, [shares.get(count) for count in counts]),
        ]
        n_excluded = sum(not row.ok for row in self.rows)
        footer = f"Tried {described_counts(self.counts)}; each count's best family is shown."
        if n_excluded:
            footer += f" {n_excluded:,} of {counted(len(self), 'candidate')} were not scored."
        return [Table("", columns, footer), self._centres_table(2 * most)]

    def _centres_table(self, most: int) -> Table:
        model: ClusterModel = self.best.model
        names, means = self.data.columns.names, model.means[:most]
        columns = [
            Column("cluster", [str(number) for number in range(len(means))]),
            Column("rows", [f"{size:,}" for size in model.sizes[:most]]),
        ]
        for j, name in enumerate(names[:_MOST_CENTRE_COLUMNS]):
            # Enough digits to tell the centres apart, however large their common offset.
            magnitude = np.abs(means[:, j]).max() / self.data.columns.scales[j]
            digits = 4 + max(0, int(np.log10(magnitude + 1)) - 1)
            columns.append(Column(name, [significant(mean, digits) for mean in means[:, j]]))
        is_cut = len(model.means) > most or len(names) > _MOST_CENTRE_COLUMNS
        return Table("Centres", columns, "... the JSON has every cluster and column." if is_cut else "")

    def _parameters(self) -> Mapping[str, Any]:
        model: ClusterModel = self.best.model
        return {
            "columns": self.data.columns.names,
            "sizes": model.sizes,
            "weights": model.weights,
            "means": model.means,
            "covariances": model.covariances,
        }

    def _task_entries(self) -> Mapping[str, Any]:
        return {"posterior_n_clusters": self.posterior_n_clusters}
