"""The covariance families that a table's measurements may have, and which lie next to each other.

They are those of `clustering.families` that a change of a column's units leaves as they are, and the factor
analysers: CCU3 has three factors whose loadings the components share, in UCU3 each has its own, and in
MCF3 the means differ only along the shared factors.
"""

from functools import cache
from itertools import pairwise

import numpy as np

from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.families import TAILS, described
from bicpick.clustering.sample import MOST_FULL_COLUMNS
from bicpick.clustering.table.parts.base import Part
from bicpick.clustering.table.parts.factors import Factors
from bicpick.clustering.table.parts.measurements import Measurements
from bicpick.clustering.table.treatment import Treatment
from bicpick.core.notes import counted

CLASSES = "LC"  # No measurements: latent classes.

_RANKS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32)
_COLUMNS_PER_FACTOR, _LEAST_FACTOR_COLUMNS = 4, 10
_LEAST_COMMON_COLUMNS = MOST_FULL_COLUMNS // 2
_LINKS = ("EEI VEI VVI VVV", "EEI EEE VEE VVV", "VEI VEE")


@cache
def relatives(n_columns: int) -> dict[str, list[str]]:
    """The families for so many measurements, simplest first, each with those next to it."""
    if not n_columns:
        return {CLASSES: []}
    chains = [["E", "V"]] if n_columns == 1 else [links.split() for links in _LINKS] * (n_columns <= MOST_FULL_COLUMNS)
    if n_columns >= _LEAST_FACTOR_COLUMNS:
        ranks = [rank for rank in _RANKS if rank * _COLUMNS_PER_FACTOR <= n_columns]
        shared, own, common = ([f"{form}{rank}" for rank in ranks] for form in ("CCU", "UCU", "MCF"))
        ends = (["EEE"], ["VVV"]) if n_columns <= MOST_FULL_COLUMNS else ([], [])
        chains += [["EEI", *shared, *ends[0]], ["EEI", *own, *ends[1]], *map(list, zip(shared, own, strict=True))]
        if n_columns >= _LEAST_COMMON_COLUMNS:
            chains += [common, *map(list, zip(shared, common, strict=True))]
        # Several components with a few factors each look, at first, like one with all of those factors.
        fewer = {rank: max(each for each in ranks if 4 * each <= rank) for rank in ranks if rank >= 4}
        forms = ("CCU", "MCF")[: 1 + (n_columns >= _LEAST_COMMON_COLUMNS)]
        chains += [[f"{form}{rank}", f"UCU{few}"] for form in forms for rank, few in fewer.items()]
    links = [pair for chain in chains for pair in pairwise(chain)]
    plain = list(dict.fromkeys(code for pair in links for code in pair))
    links += [*((a + TAILS, b + TAILS) for a, b in links), *((code, code + TAILS) for code in plain)]
    found: dict[str, list[str]] = {code: [] for code in (*plain, *(code + TAILS for code in plain))}
    for a, b in dict.fromkeys(links):
        found[a].append(b)
        found[b].append(a)
    return found


def measurements_in(family: str, treatment: Treatment) -> Part | None:
    code, d = family.removesuffix(TAILS), len(treatment.measured)
    if code == CLASSES:
        return None
    if d <= MOST_FULL_COLUMNS and not code[3:]:
        # A component for an outlier does no harm here, as it is joined to its neighbour.
        return Measurements(Gaussian(family, treatment.floor, np.zeros(d), least_tailed_size=1))
    return Factors(
        treatment.noise_floor,
        int(code[3:] or 0),
        is_shared=code[0] != "U",
        has_tails=code != family,
        holds_means=code[0] == "M",
    )


def family_in_words(family: str) -> str:
    code = family.removesuffix(TAILS)
    if not code[3:]:
        return "latent classes" if code == CLASSES else described(family)
    whose = {"C": "that all share", "U": "of its own in each", "M": "along which the means differ"}[code[0]]
    return f"correlations from {counted(int(code[3:]), 'factor')} {whose}" + ", with heavy tails" * (code != family)
