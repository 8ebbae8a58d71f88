"""Covariance families, in the volume, shape and orientation code of Celeux and Govaert (1995).

Each letter is E (equal across clusters), V (variable) or I (identity: round, or along the axes).
One column has only a volume, so its families are E and V.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bicpick.core.checks import one_of
from bicpick.core.errors import BicpickError


@dataclass(frozen=True)
class Family:
    code: str
    description: str

    def parameter_counts(self, n_clusters: int, n_columns: int) -> dict[str, int]:
        copies = {"I": 0, "E": 1, "V": n_clusters}
        volume, shape, orientation = (copies[letter] for letter in self.code.ljust(3, "I"))
        return {
            "proportions": n_clusters - 1,
            "means": n_clusters * n_columns,
            "covariances": volume + shape * (n_columns - 1) + orientation * n_columns * (n_columns - 1) // 2,
        }

    def simplest_equal(self, n_clusters: int, n_columns: int) -> "Family":
        """The simplest family that is the very same model: with one cluster, V means no more than E."""
        code = self.code.replace("V", "E") if n_clusters == 1 else self.code
        return FAMILIES[code[0] + "II" if n_columns == 1 and len(code) == 3 else code]


FAMILIES = {
    code: Family(code, description)
    for code, description in {
        "EII": "round, of equal spread",
        "VII": "round, of varying spread",
        "EEI": "along the axes, all alike",
        "VEI": "along the axes, of one shape and varying spread",
        "EVI": "along the axes, of one spread and varying shape",
        "VVI": "along the axes, of varying spread and shape",
        "EEE": "tilted, all alike",
        "VEE": "tilted alike, of one shape and varying spread",
        "EVE": "tilted alike, of one spread and varying shape",
        "VVE": "tilted alike, of varying spread and shape",
        "EEV": "of one spread and shape, each tilted its own way",
        "VEV": "of one shape and varying spread, each tilted its own way",
        "EVV": "of one spread and varying shape, each tilted its own way",
        "VVV": "each with a spread, shape and tilt of its own",
        "E": "of equal variance",
        "V": "of varying variance",
    }.items()
}


def checked_codes(families: Iterable[str] | str, offered: Sequence[str]) -> list[str]:
    """The requested codes, in the order of `offered`, from a list or from text such as "EII,VVV"."""
    names = families.split(",") if isinstance(families, str) else families
    chosen = {one_of("family", name, {code: code for code in offered}) for name in names}
    if not chosen:
        raise BicpickError("The list of families is empty; name at least one, or leave it out to try all.")
    return [code for code in offered if code in chosen]


def candidate_name(code: str, n_clusters: int) -> str:
    return f"{code},{n_clusters}"
