"""Covariance families, in the volume, shape and orientation code of Celeux and Govaert (1995).

Each letter is E (equal across clusters), V (variable) or I (identity: spherical, or along the axes).
One column has only a volume, so its families are E and V. The suffix -t marks Student t components.
"""

from collections.abc import Callable, Iterable, Sequence

from bicpick.core.checks import one_of
from bicpick.core.errors import BicpickError

TAILS = "-t"

FAMILIES = {
    "EII": "spherical, equal variance",
    "VII": "spherical, unequal variances",
    "EEI": "equal variances, no correlations",
    "VEI": "proportional variances, no correlations",
    "EVI": "unequal variances of equal volume, no correlations",
    "VVI": "unequal variances, no correlations",
    "EEE": "equal variances and covariances",
    "VEE": "proportional covariances",
    "EVE": "common principal axes, equal volume",
    "VVE": "common principal axes",
    "EEV": "equal volume and shape, varying orientation",
    "VEV": "equal shape, varying volume and orientation",
    "EVV": "equal volume, varying shape and orientation",
    "VVV": "unequal variances and covariances",
    "E": "equal variance",
    "V": "unequal variances",
}
LETTERS = (
    "A family's letters say whether the clusters' volume, shape and orientation are equal (E), variable (V), or "
    "spherical or along the axes (I)."
)
CLOSED_FORMS = ("EII", "VII", "EEI", "VVI", "EEE", "VVV")  # Their estimates take no iteration and no axes.
CODES = [*FAMILIES, *(code + TAILS for code in FAMILIES)]


def letters(code: str) -> str:
    """The three letters of any code: 'VII' for 'V-t'."""
    return code.removesuffix(TAILS).ljust(3, "I")


def described(code: str) -> str:
    return FAMILIES[code.removesuffix(TAILS)] + ", with heavy tails" * code.endswith(TAILS)


def codes_defined(codes: Iterable[str], in_words: Callable[[str], str] = described) -> str:
    """For the caption of a table that has these codes."""
    each = "; ".join(f"{code}, {in_words(code)}" for code in dict.fromkeys(codes))
    return f"Family: how the clusters' covariances compare ({each})."


def simplest_equal(code: str, n_clusters: int, n_columns: int) -> str:
    """The simplest family that is the very same model: with one cluster, V means no more than E."""
    code = code.replace("V", "E") if n_clusters == 1 else code
    return letters(code[:1] if n_columns == 1 else code) + TAILS * code.endswith(TAILS)


def checked_codes(families: Iterable[str] | str, offered: Sequence[str]) -> list[str]:
    """The requested codes, in the order of `CODES`, from a list or from text such as "EII,VVV-t"."""
    names = families.split(",") if isinstance(families, str) else families
    known = {code: code for code in CODES if code.removesuffix(TAILS) in offered}
    if not (chosen := {one_of("family", name, known) for name in names}):
        raise BicpickError("The list of families is empty; name at least one, or leave it out to try all.")
    return [code for code in CODES if code in chosen]


def candidate_name(code: str, n_clusters: int) -> str:
    return f"{code},{n_clusters}"
