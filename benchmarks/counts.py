"""How often `select_kmeans`, with its defaults, finds a known number of clusters."""

from pathlib import Path

import numpy as np
import pandas as pd

import bicpick
from benchmarks.harness import Options, Table
from benchmarks.scenarios import SCENARIOS

PROBLEMS = 30
FIRST_SEED = 1_000


def run(options: Options) -> list[Table]:
    return [_simulated()] if options.clusters is None else [_simulated(), _labelled(options.clusters)]


def _simulated() -> Table:
    right = dict.fromkeys(SCENARIOS, 0)
    for number, (name, draw) in enumerate(SCENARIOS.items()):
        for seed in range(FIRST_SEED, FIRST_SEED + PROBLEMS):
            rows, n_clusters = draw(np.random.default_rng([number, seed]))
            right[name] += bicpick.select_kmeans(rows).n_clusters == n_clusters
    rows = [[name, f"{count} of {PROBLEMS}"] for name, count in right.items()]
    total = ["all", f"{sum(right.values()) / PROBLEMS / len(right):.1%}"]
    return Table("Right count on simulated clusters", ["clusters", "right"], [*rows, total])


def _labelled(folder: Path) -> Table:
    """`index.csv` has the columns name, n_obs and n_clusters, and each set is NAME.csv.gz."""
    sets = pd.read_csv(folder / "index.csv")
    sets["found"] = [bicpick.select_kmeans(pd.read_csv(folder / f"{name}.csv.gz")).n_clusters for name in sets["name"]]
    rows = []
    for is_large, group in sets.groupby(sets["n_obs"] > 10_000):
        wrong = group[group["found"] != group["n_clusters"]]
        misses = ", ".join(f"{row.name} ({row.found} for {row.n_clusters})" for row in wrong.itertuples())
        title = ", ".join(group["name"]) if is_large else "up to 10,000 rows"
        rows.append([title, f"{len(group) - len(wrong)} of {len(group)}", misses or "none"])
    return Table("Right count on labelled sets", ["sets", "right", "missed"], rows)
