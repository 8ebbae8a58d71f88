"""k-means: speed and inertia beside scikit-learn and faiss, and growth with the rows."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import faiss
import numpy as np
from sklearn.cluster import KMeans

import bicpick
from benchmarks import workloads
from benchmarks.harness import SEEDS, Options, Table, peak_megabytes, timed

MOST_CLUSTERS = {"grid": 200, "blobs": 100, "noise": 50, "embeddings": 100}
PEER_COUNTS = 5  # The peers are timed at the middle of each fifth of the range.


class _Run(NamedTuple):
    """One search and its peers on one table. `inertia` is over scikit-learn's."""

    n_clusters: int
    seconds: float
    sklearn_seconds: float
    faiss_seconds: float
    inertia: float


def run(options: Options) -> Iterator[Table]:
    for name in MOST_CLUSTERS:  # Load the kernels.
        bicpick.select_kmeans(getattr(workloads, name)(6_000), range(1, 4), refine=name != "embeddings")
    bicpick.select_clusters(workloads.embeddings(3_000, n_topics=4, n_columns=200))
    parts = {"speed": _speed, "growth": _growth}
    return (part() for name, part in parts.items() if name in (options.parts or parts))


def _speed() -> Table:
    rows = []
    for name, most in MOST_CLUSTERS.items():
        runs, searches = [], []
        for seed in SEEDS:
            values = np.ascontiguousarray(getattr(workloads, name)(seed=seed).to_numpy())
            runs.append(_beside_peers(values, most))
            if name == "embeddings":
                seconds, result = timed(partial(bicpick.select_clusters, values))
                searches.append(runs[-1]._replace(n_clusters=result.n_clusters, seconds=seconds, inertia=np.nan))
        for label, own in ((f"`{name}`, 1-{most}", runs), (f"`{name}`, `select_clusters`", searches)):
            if own:
                rows.append(_row(label, own))
                print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    headings = ["workload", "clusters", "bicpick, s", "scikit-learn, s", "faiss, s", "inertia / scikit-learn's"]
    return Table("k-means over a range of counts", headings, rows)


def _beside_peers(values: np.ndarray, most: int) -> _Run:
    seconds, result = timed(partial(bicpick.select_kmeans, values, range(1, most + 1)), repeats=2)
    stride, singles = most // PEER_COUNTS, values.astype(np.float32)
    counts = range(stride // 2, most, stride)
    fits = [timed(partial(KMeans(count, n_init=1, random_state=0).fit, values)) for count in counts]
    peers = (faiss.Kmeans(values.shape[1], count, max_points_per_centroid=len(values)) for count in counts)
    faiss_seconds = stride * sum(timed(partial(peer.train, singles))[0] for peer in peers)
    inertia = np.mean([result.at(fit.n_clusters).model.inertia / fit.inertia_ for _, fit in fits])
    return _Run(result.n_clusters, seconds, stride * sum(spent for spent, _ in fits), faiss_seconds, float(inertia))


def _row(label: str, runs: list[_Run]) -> list[str]:
    """Every count that was found, and the median of each other figure."""
    counts, seconds, *peers, inertias = np.array(runs).T
    return [
        label,
        ", ".join(f"{count:.0f}" for count in np.unique(counts)),
        f"{np.median(seconds):.2f}",
        *(f"{np.median(peer):.1f} ({np.median(peer / seconds):.1f}x)" for peer in peers),
        "" if np.isnan(inertias).any() else f"{np.median(inertias):.4f}",
    ]


def _growth() -> Table:
    rows = []
    for name in ("grid", "blobs", "noise"):
        most, small = MOST_CLUSTERS[name], getattr(workloads, name)()
        large = getattr(workloads, name)(10 * len(small))
        before, after = (
            timed(partial(bicpick.select_kmeans, table, range(1, most + 1)))[0] for table in (small, large)
        )
        setup = "import bicpick; from benchmarks import workloads; bicpick.select_kmeans(workloads.grid(2000))"
        peak = peak_megabytes(setup, f"bicpick.select_kmeans(workloads.{name}({len(large)}), range(1, {most + 1}))")
        rows.append(
            [f"`{name}`", f"{len(large):,}", f"{after / before:.1f}x", f"{large.size * 8 / 1e6:.0f}", f"{peak:.0f}"]
        )
    return Table("k-means on ten times the rows", ["workload", "rows", "time", "data, MB", "peak with data, MB"], rows)
