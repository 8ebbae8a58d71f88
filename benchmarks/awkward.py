"""Tables with plainly separate groups that are not Gaussian clouds of complete measurements."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.random import Generator

_ROWS = {"large": [100_000], "wide": [600]}


def problem(kind: str, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A table of one of the `KINDS`, and each row's group."""
    random = np.random.default_rng([list(KINDS).index(kind), seed])
    n_groups = 1 if kind == "none" else random.integers(2, 6)
    groups = random.choice(n_groups, random.choice(_ROWS.get(kind, [800, 3_000])), p=random.dirichlet([10] * n_groups))
    return pd.DataFrame(KINDS[kind](random, groups)).add_prefix("x"), groups


def _centres(random: Generator, groups: np.ndarray, d: int, apart: float) -> np.ndarray:
    """Each row's centre. No two are closer than `apart`."""
    found, n_groups = [], groups.max() + 1
    while len(found) < n_groups:
        centre = random.uniform(0, 1.6 * apart * n_groups ** (1 / d), d)
        found += [centre] * all(np.linalg.norm(centre - other) > apart for other in found)
    return np.array(found)[groups]


def clouds(random: Generator, groups: np.ndarray, d: int | None = None) -> np.ndarray:
    return random.normal(_centres(random, groups, d or random.integers(2, 5), 7))


def _boxes(random: Generator, groups: np.ndarray) -> np.ndarray:
    d = random.integers(2, 5)
    return _centres(random, groups, d, 3 * np.sqrt(d)) + random.uniform(-1, 1, (len(groups), d))


def _curved(random: Generator, groups: np.ndarray) -> np.ndarray:
    angles = random.normal(random.uniform(0, 2 * np.pi, groups.max() + 1)[groups], 0.7)
    arcs = random.normal(4, 0.4, (len(groups), 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    return _centres(random, groups, 2, 14) + arcs


def _zeros(random: Generator, groups: np.ndarray) -> np.ndarray:
    spend = random.lognormal(4, 1, len(groups)).round(2) * (random.random(len(groups)) > 0.4)
    return np.column_stack([clouds(random, groups), spend])


def _counts(random: Generator, groups: np.ndarray) -> np.ndarray:
    return random.negative_binomial(12, 12 / (12 + np.exp(1 + 0.35 * _centres(random, groups, 6, 7)).clip(max=2_000)))


def _ratings(random: Generator, groups: np.ndarray) -> np.ndarray:
    return random.normal(random.choice([1.5, 3, 4.5], (groups.max() + 1, 12))[groups], 0.8).round().clip(1, 5)


def mixed(random: Generator, groups: np.ndarray) -> pd.DataFrame:
    """Only the answers tell the last two groups apart."""
    frame = pd.DataFrame(clouds(random, groups.clip(max=groups.max() - 1)))
    for number in range(6):
        usual, chance = random.permutation(5)[groups], random.integers(5, size=len(groups))
        frame[f"q{number}"] = np.array(list("abcde"))[np.where(random.random(len(groups)) < 0.75, usual, chance)]
    return frame


def _missing(random: Generator, groups: np.ndarray) -> np.ndarray:
    return np.where(random.random((len(groups), 8)) < 0.25, np.nan, clouds(random, groups, 8))


def _wide(random: Generator, groups: np.ndarray) -> np.ndarray:
    """Each group has a mean and three factors of its own in 120 columns."""
    scores = np.column_stack([np.full(len(groups), 0.8), random.normal(size=(len(groups), 3))])
    return random.normal(np.einsum("rq,rqj->rj", scores, random.normal(size=(groups.max() + 1, 4, 120))[groups]))


def _large(random: Generator, groups: np.ndarray) -> np.ndarray:
    """A slight skew, which so many rows are enough to detect."""
    noise = random.normal(size=(len(groups), random.integers(2, 5)))
    return _centres(random, groups, noise.shape[1], 8) + noise + 0.08 * noise**2


def _none(random: Generator, groups: np.ndarray) -> np.ndarray:
    shape = len(groups), random.integers(2, 5)
    related = (random.normal(size=shape) + random.normal(size=(len(groups), 1))) / np.sqrt(2)
    return [np.exp(related), random.uniform(size=shape), random.gamma(1.5, size=shape)][random.integers(3)]


KINDS: dict[str, Callable[[Generator, np.ndarray], np.ndarray | pd.DataFrame]] = {
    "skewed": lambda random, groups: np.exp(clouds(random, groups) / 2),
    "boxes": _boxes,
    "curved": _curved,
    "zeros": _zeros,
    "counts": _counts,
    "ratings": _ratings,
    "mixed": mixed,
    "missing": _missing,
    "wide": _wide,
    "large": _large,
    "none": _none,
}
