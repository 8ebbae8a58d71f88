"""One small table, and ways to spell it."""

import numpy as np
import pandas as pd

_random = np.random.default_rng(3)
CLEAN = pd.DataFrame(
    {
        "site": _random.choice(["hill", "shore", "marsh"], 24),
        "depth": _random.integers(-300, 300, 24) / 100,
        "cost": _random.integers(100_000, 9_000_000, 24) / 100,
        "visits": _random.integers(200, 5000, 24),
    }
)
DAYS = pd.date_range("2031-05-04", periods=24, unit="us")


def spelled(separator=",", number=str, frame=CLEAN, header=True):
    rows = [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in frame.itertuples(index=False)]
    return "".join(separator.join(row) + "\n" for row in [list(frame)] * header + rows)


def assert_same(table, expected=CLEAN):
    pd.testing.assert_frame_equal(table.frame.reset_index(drop=True), expected, check_exact=True)


def codes(table):
    return [note.code for note in table.notes]
