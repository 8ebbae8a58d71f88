"""Do warnings mean something? How often each note appears on real tables, and whether the answer then recurs.

The test is the other half of the table, and not the stability check, whose verdict itself heeds some warnings.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from benchmarks.harness import Options, Table
from benchmarks.stability import CLUSTERINGS, Search, real_columns, real_regressions, real_tables, separated_problems
from bicpick import BicpickError

N_CLUSTERED_TABLES, MOST_CLUSTERED_ROWS, MOST_CLUSTERED_COLUMNS = 50, 500, 4
N_OTHER_CASES, MOST_OTHER_ROWS = 120, 300
LEAST_SHOWN = 4

Cases = Iterable[tuple[Search, pd.DataFrame]]


def run(options: Options) -> Iterator[Table]:
    return (part() for name, part in PARTS.items() if not options.parts or name in options.parts)


def halves(cases: Cases, most_rows: int) -> pd.DataFrame:
    """A row for each half: the `codes` of its notes, and whether the other half `failed` to agree."""
    random, records = np.random.default_rng(1), []
    for search, frame in cases:
        order = random.permutation(len(frame))[:most_rows]
        with suppress(BicpickError):
            results = [search(frame.iloc[order[side::2]]) for side in (0, 1)]
            first, second = (getattr(result, "n_clusters", result.best.name) for result in results)
            records += [({note.code for note in result.notes}, first != second) for result in results]
    return pd.DataFrame(records, columns=["codes", "failed"])


def by_code(title: str, found: pd.DataFrame) -> Table:
    def failures(failed: pd.Series) -> str:
        return f"{failed.mean():.0%}" if len(failed) else "-"

    codes = found["codes"].map(sorted).explode().value_counts().index
    has = {f"`{code}`": found["codes"].map({code}.issubset) for code in codes}
    rows = [
        [name, fires.sum(), failures(found["failed"][fires]), failures(found["failed"][~fires])]
        for name, fires in has.items()
        if fires.sum() >= LEAST_SHOWN
    ]
    return Table(f"{title}: {len(found)} halves", ["", "halves with it", "do not recur, with it", "without it"], rows)


def _clustering(name: str) -> Table:
    frames = (frame.iloc[:, :MOST_CLUSTERED_COLUMNS] for frame in real_tables(N_CLUSTERED_TABLES))
    return by_code(name, halves(((CLUSTERINGS[name], frame) for frame in frames), MOST_CLUSTERED_ROWS))


def _other(title: str, cases: Callable[[], Iterable[tuple[str, Search, pd.DataFrame]]]) -> Table:
    return by_code(title, halves((case[1:] for case in islice(cases(), N_OTHER_CASES)), MOST_OTHER_ROWS))


def _simulated() -> Table:
    problems, rows = separated_problems(), []
    for name, search in CLUSTERINGS.items():
        codes = pd.Series([sorted({n.code for n in search(values).notes if n.doubt}) for values, _ in problems])
        fired = ", ".join(f"`{code}` {times}" for code, times in codes.explode().value_counts().items())
        rows.append([name, (codes.map(len) == 0).sum(), fired])
    return Table(f"Of {len(problems)} well-separated problems", ["search", "no warning", "warnings"], rows)


PARTS: dict[str, Callable[[], Table]] = {
    **{name.removeprefix("select_"): partial(_clustering, name) for name in CLUSTERINGS},
    "regression": partial(_other, "select_regression", real_regressions),
    "distribution": partial(_other, "select_distribution", real_columns),
    "simulated": _simulated,
}
