"""Notes: everything that a search dropped, assumed or doubts."""

import inspect
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bicpick.core.display import printable
from bicpick.core.errors import BicpickWarning

_CLOSE_CHOICES = ("near_tie", "borderline_clusters", "chance_cut", "icl_disagrees", "few_observations", "prior_decides")


@dataclass(frozen=True)
class Note:
    """One remark on a result.

    `code` is stable, for programs; `message` is for people. `doubt` marks a note that may change
    the conclusion, as against one that only records what was done. `gist` is the message in one short sentence.
    A doubt that has one is grave: the data are not what they seem, so the gist comes before any claim of certainty.
    """

    code: str
    message: str
    doubt: bool = False
    gist: str = ""

    @property
    def is_grave(self) -> bool:
        return self.doubt and bool(self.gist)

    def __str__(self) -> str:
        return self.message


def gravest_first(notes: Iterable[Note]) -> tuple[Note, ...]:
    """Grave doubts, those about the data or the search, those that only say the choice is close, and the rest."""
    return tuple(sorted(notes, key=lambda n: (not n.doubt, not n.is_grave, n.doubt and n.code in _CLOSE_CHOICES)))


def warn_of_doubts(notes: Iterable[Note]) -> None:
    """Raise one warning for all doubts, at the first caller outside bicpick."""
    if doubts := [note.message for note in gravest_first(notes) if note.doubt]:
        warnings.warn(printable(" ".join(doubts)), BicpickWarning, stacklevel=_depth_of_user_code())


def _depth_of_user_code() -> int:
    package, depth = str(Path(__file__).parents[1]), 0
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, depth = frame.f_back, depth + 1
    return depth


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """'1 row' or '1,200 rows'."""
    return f"{count:,.12g} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], *, most: int = 8, last: str = "and") -> str:
    """'a, b and c', cut short after `most` items."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def quoted(names: Iterable[object], *, most: int = 8, last: str = "and") -> str:
    """`listed`, with each name in quotes."""
    return listed((f"'{name}'" for name in names), most=most, last=last)


def shortened(text: object, most: int = 40) -> str:
    """A user's text, cut to `most` characters."""
    whole = str(text)
    return whole if len(whole) <= most else whole[: most - 1] + "…"
