"""k-means: speed and inertia beside scikit-learn and faiss, growth with the rows, and start-up."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from sklearn.cluster import KMeans

import bicpick
from benchmarks import workloads
from benchmarks.harness import Options, Table, peak_megabytes, timed

MOST_CLUSTERS = {"grid": 200, "blobs": 100, "noise": 50}
PEER_STRIDE = 10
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


def run(options: Options) -> list[Table]:
    bicpick.select_kmeans(workloads.grid(2_000))
    return [_speed(), _growth(), _start_up()]


def _speed() -> Table:
    rows = []
    for name, most in MOST_CLUSTERS.items():
        values = np.ascontiguousarray(getattr(workloads, name)().to_numpy())
        seconds, result = timed(partial(bicpick.select_kmeans, values, range(1, most + 1)), repeats=3)
        sklearn_seconds, faiss_seconds, ratios = 0.0, 0.0, []
        for count in range(PEER_STRIDE // 2, most, PEER_STRIDE):
            spent, peer = timed(partial(KMeans(count, n_init=1, random_state=0).fit, values))
            sklearn_seconds += PEER_STRIDE * spent
            ratios.append(result.at(count).model.inertia / peer.inertia_)
        singles = values.astype(np.float32)
        for count in range(PEER_STRIDE // 2, most, PEER_STRIDE):
            peer = faiss.Kmeans(values.shape[1], count, max_points_per_centroid=len(values))
            faiss_seconds += PEER_STRIDE * timed(partial(peer.train, singles))[0]
        rows.append(
            [
                f"`{name}`, 1-{most}",
                result.n_clusters,
                f"{seconds:.2f}",
                *(f"{peer:.1f} ({peer / seconds:.1f}x)" for peer in (sklearn_seconds, faiss_seconds)),
                f"{np.mean(ratios):.4f}",
            ]
        )
    headings = ["workload", "clusters", "bicpick, s", "scikit-learn, s", "faiss, s", "inertia / scikit-learn's"]
    return Table("k-means over a range of counts", headings, rows)


def _growth() -> Table:
    rows = []
    for name, most in MOST_CLUSTERS.items():
        small = getattr(workloads, name)()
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
