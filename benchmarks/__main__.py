"""Run benchmarks and print their tables as Markdown."""

import argparse
import shutil
import warnings
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Options, markdown
from bicpick import BicpickWarning

TOPICS: list[str] = [
    "counts",
    "real",
    "real_speed",
    "first_run",
    "kmeans",
    "regression",
    "intervals",
    "diagnostics",
    "distributions",
    "mixtures",
    "clusters",
    "stability",
    "bootstrap",
    "notes",
    "scale",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(TOPICS)}; all by default")
    parser.add_argument("--clusters", type=Path, help="a folder of labelled cluster sets, with an index.csv")
    parser.add_argument("--rscript", default=shutil.which("Rscript"), help="R, for the peers that need it")
    parser.add_argument("--part", action="append", default=[], help="only this table of a topic that has parts")
    arguments = parser.parse_args()
    if strangers := set(arguments.topics) - set(TOPICS):
        parser.error(f"unknown topic {strangers.pop()}; choose from {', '.join(TOPICS)}")
    warnings.simplefilter("ignore", BicpickWarning)
    options = Options(arguments.clusters, arguments.rscript, arguments.part)
    for topic in arguments.topics or TOPICS:
        for table in import_module(f"benchmarks.{topic}").run(options):
            print(markdown(table), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
