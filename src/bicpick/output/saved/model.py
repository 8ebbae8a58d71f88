"""`SavedModel`: what every kind of loaded model has."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from bicpick.core.display import printable
from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted, quoted
from bicpick.output.saved.document import Entry, Level


class SavedModel(ABC):
    """A model read from a file by `bicpick.load`.

    Attributes
    ----------
    kind : str
        "clusters", "kmeans", "mixture", "regression" or "distribution".
    description : str
        The answer of the search that chose it.
    n_obs : int
        The observations that it was fitted to.
    columns : tuple of str
        Those that `predict` needs.
    """

    columns: tuple[str, ...]

    def __init__(self, document: Entry) -> None:
        self.kind, self.description = document["kind"].text(), document["description"].text()
        self.n_obs = document["n_obs"].whole(1)

    @abstractmethod
    def predict(self, data: Any) -> Any:
        """An entry for each row of `data`."""

    @property
    def categories(self) -> Mapping[str, Sequence[Level]]:
        """The values that the model knows, for each column that it takes as categories."""
        return {}

    def __repr__(self) -> str:
        return f"<Saved {self.kind} model of {counted(self.n_obs, 'observation')}. {printable(self.description)}>"


def require_inputs(needed: Iterable[str], present: Container[str]) -> None:
    if absent := [name for name in needed if name not in present]:
        noun = "column" if len(absent) == 1 else "columns"
        raise BicpickError(f"The new rows lack the {noun} {quoted(absent)}, which the model needs. Check the names.")
