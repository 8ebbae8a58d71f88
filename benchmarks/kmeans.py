"""k-means: speed and inertia beside scikit-learn and faiss, growth with the rows, and start-up."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
from sklearn.cluster import KMeans

import bicpick
from benchmarks import workloads
from benchmarks.harness import Options, Table, peak_megabytes, timed

MOST_CLUSTERS = {"grid": 200, "blobs": 100, "noise": 50, "embeddings": 100}
SEEDS = (101, 102, 103)  # Not for tuning.
PEER_COUNTS = 5  # The peers are timed at the middle of each fifth of the range.
PENGUINS = Path(__file__).parent.parent / "examples/penguins.csv"

_BY_HAND = """
import sys
import matplotlib.pyplot as plt, numpy as np, pandas as pd
from sklearn.cluster import KMeans
rows = pd.read_csv(sys.argv[1]).select_dtypes("number").dropna()
rows = ((rows - rows.mean()) / rows.std()).to_numpy()
n, d = rows.shape
fits = [KMeans(count, n_init=1, random_state=0).fit(rows) for count in range(1, 20)]
pairs = [(fit.inertia_, np.bincount(fit.labels_)) for fit in fits]
bic = [n * d * np.log(inertia) - 2 * s @ np.log(s / n) + len(s) * (d + 1) * np.log(n) for inertia, s in pairs]
print(pd.Series(bic, range(1, 20)))
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5.4))
left.plot(range(1, 20), bic)
right.scatter(rows[:, 0], rows[:, 1], c=fits[np.argmin(bic)].labels_)
figure.savefig(sys.argv[2], dpi=150)
"""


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
    parts = {"speed": _speed, "growth": _growth, "start-up": _start_up}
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


def _start_up() -> Table:
    with tempfile.TemporaryDirectory() as folder:
        figure = Path(folder, "figure.png")
        launch = partial(subprocess.run, check=True, capture_output=True, env={**os.environ, "NUMBA_CACHE_DIR": folder})
        demo = partial(launch, [sys.executable, "-m", "bicpick", "kmeans", PENGUINS, "--plot", figure])
        first, warm = timed(demo)[0], timed(demo, repeats=5)[0]
        by_hand = timed(partial(launch, [sys.executable, "-c", _BY_HAND, PENGUINS, figure]), repeats=5)[0]
    headings = ["warm, s", "pandas + scikit-learn script, s", "first run, s"]
    return Table(
        "Start-up of the demo",
        headings,
        [[f"{warm:.2f}", f"{by_hand:.2f}", f"{first:.1f} ({first / warm:.1f} warm runs)"]],
    )
