"""Past memory: Parquet files on a cluster of two 1 GB workers, beside a Dask column sum of the same files.

It writes 80 bytes a row to the temporary folder. `BICPICK_SCALE_ROWS` sets the rows.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import bicpick
from benchmarks.harness import Options, Table, timed

N_ROWS = int(os.environ.get("BICPICK_SCALE_ROWS", 50_000_000))
FILE_ROWS = 500_000

SUM, KMEANS, MIXTURE = "column sum", "k-means, 1-50", "mixture, 126 cells"
TASKS: dict[str, Callable[[Any], Any]] = {
    SUM: lambda table: table.sum().compute(),
    "Gaussian regression": lambda table: bicpick.select_regression("x10 ~ .", table),
    KMEANS: lambda table: bicpick.select_kmeans(table, range(1, 51)),
    MIXTURE: lambda table: bicpick.select_mixture(table),
}


class Measured(NamedTuple):
    """`megabytes` is this process's peak resident memory (Linux)."""

    seconds: float
    megabytes: float
    winner: str


def run(options: Options) -> list[Table]:
    # Each counts at its best of three, in turns. Mixtures take long enough to even out a busy host.
    turns = [*TASKS, *2 * [name for name in TASKS if name != MIXTURE]]
    with _files(_round_clusters) as files:
        with _cluster(2):
            small, large = _measure(files[: len(files) // 10], turns), _measure(files, turns)
        with _cluster(1):
            alone = _measure(files, turns)
    with _files(_ellipsoids) as files, _cluster(2):
        harder = _measure(files, [SUM, SUM, SUM, KMEANS])

    def against_sum(name: str, found: dict[str, Measured]) -> list[str]:
        seconds = found[name].seconds
        return [name, found[name].winner, f"{seconds:.1f}", f"{seconds / found[SUM].seconds:.1f}x"]

    rows = [
        [
            *against_sum(name, large),
            f"{seconds / small[name].seconds:.1f}x",
            f"{small[name].megabytes:.0f}, {megabytes:.0f}",
            f"{alone[name].seconds / seconds:.2f}x",
        ]
        for name, (seconds, megabytes, _) in large.items()
    ]
    headings = ["task", "winner", "s", "of the sum"]
    scaling = ["of a tenth of the rows", "client MB: a tenth, all", "two workers to one"]
    return [
        Table(f"{N_ROWS:,} rows by 10 columns on Dask: round clusters", headings + scaling, rows),
        Table("The same size: overlapping ellipsoids", headings, [against_sum(name, harder) for name in harder]),
    ]


def _round_clusters(random: np.random.Generator) -> np.ndarray:
    centres = np.random.default_rng(0).normal(scale=2.5, size=(5, 10))
    return centres[random.integers(5, size=FILE_ROWS)] + random.normal(size=(FILE_ROWS, 10))


def _ellipsoids(random: np.random.Generator) -> np.ndarray:
    """Nearest centres cut these wrongly, so k-means has to refine on all rows."""
    shared = np.random.default_rng(0)
    centres, roots = shared.normal(scale=1.5, size=(5, 10)), shared.normal(size=(5, 10, 10)) / np.sqrt(10) + np.eye(10)
    sizes = random.multinomial(FILE_ROWS, [0.35, 0.25, 0.2, 0.15, 0.05])
    clusters = zip(centres, roots, sizes, strict=True)
    return random.permutation(np.vstack([mean + random.normal(size=(n, 10)) @ root for mean, root, n in clusters]))


@contextmanager
def _files(draw: Callable[[np.random.Generator], np.ndarray]) -> Iterator[list[Path]]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"part-{number:04}.parquet" for number in range(N_ROWS // FILE_ROWS)]
        for number, path in enumerate(paths):
            rows = draw(np.random.default_rng([1, number]))
            pd.DataFrame(rows, columns=[f"x{j + 1}" for j in range(10)]).to_parquet(path, use_dictionary=False)
        os.sync()  # Or the system would still be writing them out while the first tasks run.
        yield paths


@contextmanager
def _cluster(n_workers: int) -> Iterator[None]:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, memory_limit="1GB", **local) as workers,
        Client(workers),
    ):
        yield


def _measure(files: list[Path], names: Iterable[str]) -> dict[str, Measured]:
    measured: dict[str, Measured] = {}
    for name in names:
        TASKS[name](dd.read_parquet(files[:4]))  # Every worker loads its kernels.
        for file in files:  # Into the system's cache, or some tasks would wait for the disk and others not.
            file.read_bytes()
        Path("/proc/self/clear_refs").write_text("5")
        seconds, result = timed(partial(TASKS[name], dd.read_parquet(files)))
        peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        found = Measured(seconds, peak, _winner(result))
        measured[name] = min(found, measured.get(name, found))
    return measured


def _winner(result: Any) -> str:
    if not isinstance(result, bicpick.Comparison):
        return "-"
    return f"{len(result.best.details['terms'])} terms" if "terms" in result.best.details else result.best.name
