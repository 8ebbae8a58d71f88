"""Past memory: Parquet files on a cluster of two 1 GB workers, beside a Dask column sum of the same files.

It writes 80 bytes a row to the temporary folder. `BICPICK_SCALE_ROWS` sets the rows.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import bicpick
from benchmarks.harness import Options, Table, timed

N_ROWS = int(os.environ.get("BICPICK_SCALE_ROWS", 50_000_000))
FILE_ROWS = 500_000

TASKS: dict[str, Callable[[Any], Any]] = {
    "column sum": lambda table: table.sum().compute(),
    "Gaussian regression": lambda table: bicpick.select_regression("x10 ~ .", table),
    "k-means, 1-50": lambda table: bicpick.select_kmeans(table, range(1, 51)),
    "mixture, 126 cells": lambda table: bicpick.select_mixture(table),
}


def run(options: Options) -> list[Table]:
    with tempfile.TemporaryDirectory() as folder:
        files = [_write(Path(folder), number) for number in range(N_ROWS // FILE_ROWS)]
        tenth = files[: len(files) // 10]
        with _cluster(2):
            _measure(files[:2])  # Workers load their kernels.
            small, large = _measure(tenth), _measure(files)
        with _cluster(1):
            _measure(files[:2], ["Gaussian regression"])
            alone = _measure(files, ["column sum", "Gaussian regression"])
            _measure(files[:2], ["k-means, 1-50"])
            alone |= _measure(files, ["k-means, 1-50"])
    rows = [
        [
            name,
            winner,
            f"{seconds:.1f}",
            f"{seconds / large['column sum'][0]:.1f}x",
            f"{seconds / small[name][0]:.1f}x",
            f"{small[name][1]:.0f}, {memory:.0f}",
            f"{alone[name][0] / seconds:.2f}x" if name in alone else "-",
        ]
        for name, (seconds, memory, winner) in large.items()
    ]
    headings = [
        "task",
        "winner",
        "s",
        "of the sum",
        "of a tenth of the rows",
        "client MB: a tenth, all",
        "two workers to one",
    ]
    return [Table(f"{N_ROWS:,} rows by 10 columns on Dask", headings, rows)]


def _write(folder: Path, number: int) -> Path:
    """Five round clusters."""
    centres = np.random.default_rng(0).normal(scale=2.5, size=(5, 10))
    random = np.random.default_rng([1, number])
    rows = centres[random.integers(5, size=FILE_ROWS)] + random.normal(size=(FILE_ROWS, 10))
    path = folder / f"part-{number:04}.parquet"
    pd.DataFrame(rows, columns=[f"x{j + 1}" for j in range(10)]).to_parquet(path, use_dictionary=False)
    return path


@contextmanager
def _cluster(n_workers: int) -> Iterator[None]:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, memory_limit="1GB", **local) as workers,
        Client(workers),
    ):
        yield


def _measure(files: list[Path], names: list[str] | None = None) -> dict[str, tuple[float, float, str]]:
    """Each task's seconds, this process's peak resident megabytes (Linux), and its winner."""
    measured = {}
    for file in files:  # Into the system's cache, or the first task alone would wait for the disk.
        file.read_bytes()
    for name in names or TASKS:
        Path("/proc/self/clear_refs").write_text("5")
        seconds, result = timed(partial(TASKS[name], dd.read_parquet([str(file) for file in files])))
        peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        best = result.best if isinstance(result, bicpick.Comparison) else None
        winner = (
            "-" if best is None else f"{len(best.details['terms'])} terms" if "terms" in best.details else best.name
        )
        measured[name] = seconds, peak, winner
    return measured
