"""`KMeansComparison`: the ranking of partitions, in words."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from bicpick.clustering.counts import described_counts
from bicpick.clustering.kmeans.board import REFINED
from bicpick.clustering.kmeans.climb import LEAST_TAILED_SIZE
from bicpick.clustering.result import ClusterComparison
from bicpick.core.notes import Note, counted, listed


class KMeansComparison(ClusterComparison):
    task: ClassVar[str] = "kmeans"

    def certainty(self) -> str:
        if self.ranked_by.weights is None:
            return f"{super().certainty()} This criterion gives no probabilities."
        return f"{super().certainty()} This counts separated groups: overlapping ones count as one."

    def _ranking_notes(self) -> Iterator[Note]:
        yield from super()._ranking_notes()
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
        sources = {fit.model.assigned_by for fit in self if fit.model is not None}
        columns = self.data.columns
        sentences = [
            opening,
            "Both the raw and the standardised columns were partitioned." if "standardized" in sources else "",
            f"Each partition was scored by {self.ranked_by.label} of its classification likelihood, in the original "
            f"units, under the covariance families {listed(codes, most=12)} (Celeux and Govaert 1995).",
            "The suffix -t marks Student t clusters." if any("-" in code for code in codes) else "",
            "Tied values were treated as spread evenly over their recording step." if columns.steps.any() else "",
            "The leading partitions were refined by classification EM with merges and splits (Celeux and Govaert 1992)."
            if REFINED in sources
            else "",
        ]
        return " ".join(filter(None, sentences))

    def _parameters(self) -> Mapping[str, Any]:
        model = self.best.model
        return {**super()._parameters(), "tail_df": model.tail_df, "assigned_by": model.assigned_by}
