"""Timing, memory and R, for every benchmark."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

T = TypeVar("T")

SEEDS = (101, 102, 103)  # Timings are medians over these, so they are not for tuning.


@dataclass(frozen=True)
class Options:
    clusters: Path | None
    rscript: str | None
    parts: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


def markdown(table: Table) -> str:
    lines = [table.headings, ["---"] * len(table.headings), *table.rows]
    return f"**{table.title}**\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The shortest of `repeats` runs in seconds, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def peak_megabytes(setup: str, work: str) -> float:
    """In a fresh process on Linux, the peak resident memory during `work` above that after `setup`."""
    script = f"""
import pathlib, re, warnings
warnings.simplefilter("ignore")
def status(key): return int(re.search(key + r":\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
{setup}
pathlib.Path("/proc/self/clear_refs").write_text("5")
resident_before = status("VmRSS")
{work}
print((status("VmHWM") - resident_before) * 1024 / 1e6)
"""
    return float(subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE).stdout)


def run_r(rscript: str, data: pd.DataFrame, code: str, most_seconds: float | None = None) -> Any:
    """Run `code` with the table as `data`, and return what it leaves in `result`. It may raise `TimeoutExpired`."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "data.csv"), index=False)
        script = (
            f'data <- read.csv("data.csv")\n{code}\n'
            'jsonlite::write_json(result, "result.json", auto_unbox = TRUE, digits = NA)'
        )
        Path(folder, "peer.R").write_text(script)
        subprocess.run([rscript, "peer.R"], cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=most_seconds)
        return json.loads(Path(folder, "result.json").read_text())
