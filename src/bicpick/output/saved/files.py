"""Saving and loading a model. docs/methods/saved-format.md defines the format; tests/saved/samples keeps it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from bicpick.core.comparison import Comparison
from bicpick.core.errors import BicpickError
from bicpick.core.writing import FilePath, write_text
from bicpick.output.saved import clustering, distribution, regression, table
from bicpick.output.saved.document import DamagedError, Entry, as_text
from bicpick.output.saved.model import SavedModel
from bicpick.version import __version__

FORMAT, VERSION = "bicpick model", 1


class ModelKind(NamedTuple):
    """`entries` gives the file's "model" for a result, and `read` takes the whole file."""

    entries: Callable[..., dict[str, Any]]
    read: Callable[[Entry], SavedModel]


KINDS = {
    "clusters": ModelKind(table.entries, table.SavedTableMixture),
    "kmeans": ModelKind(clustering.kmeans_entries, clustering.SavedKMeans),
    "mixture": ModelKind(clustering.mixture_entries, clustering.SavedGaussianMixture),
    "regression": ModelKind(regression.entries, regression.SavedRegression),
    "distribution": ModelKind(distribution.entries, distribution.SavedDistribution),
}


def save(result: Comparison, path: FilePath, **options: Any) -> None:
    if result.task not in KINDS:
        raise BicpickError("Only the result of a select_ function has a model to save. For the ranking use to_dict().")
    kind = KINDS[result.task]
    heading = {"format": FORMAT, "version": VERSION, "written_by": f"bicpick {__version__}", "kind": result.task}
    about = {"description": result.answer(), "n_obs": result.n_obs}
    text = as_text({**heading, **about, "model": kind.entries(result, **options)}) + "\n"
    try:  # Now, while the data are at hand, and not next month.
        kind.read(Entry(json.loads(text)))
    except DamagedError as error:
        raise BicpickError(f"This model cannot be saved: {error}. Choose another model.") from None
    write_text(path, text)


def load(path: FilePath) -> SavedModel:
    """Read a model that `result.save` or `--save` wrote, in this version of bicpick or any earlier one.

    The file is plain JSON. Nothing in it is run as code.

    Parameters
    ----------
    path : str or path
        The model's file.

    Returns
    -------
    SavedModel
        Its `predict(data)` gives each row's cluster, its mean response, or its cumulative probability.

    Raises
    ------
    BicpickError
        If the file cannot be read, is damaged, or has a newer format.

    Examples
    --------
    >>> import tempfile, bicpick
    >>> result = bicpick.select_regression("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.0, 8.1, 9.9]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.save(f"{folder}/model.json")
    ...     model = bicpick.load(f"{folder}/model.json")
    >>> model.predict({"x": [3, 10]}).round(1).tolist()
    [6.0, 19.9]
    """
    document = _document(path)
    try:
        if (version := document["version"].whole(1)) > VERSION:
            raise BicpickError(
                f"'{path}' has version {version} of the format, and bicpick {__version__} reads up to version "
                f"{VERSION}. Upgrade bicpick."
            )
        document["written_by"].text()
        return document["kind"].choice(KINDS).read(document)
    except (DamagedError, RecursionError) as error:
        problem = error if isinstance(error, DamagedError) else "its entries are nested too deeply"
        raise BicpickError(f"'{path}' is damaged: {problem}. Restore it, or save the model again.") from None


def _document(path: FilePath) -> Entry:
    advice = "Give a file that --save or result.save wrote"
    try:
        value = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise BicpickError(f"Cannot read '{path}': {error.strerror}. {advice}.") from None
    except (ValueError, RecursionError) as error:
        where = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise BicpickError(
            f"'{path}' is damaged or is not a saved model: it is not valid JSON{where}. {advice}."
        ) from None
    if not isinstance(value, dict) or value.get("format") != FORMAT:
        raise BicpickError(
            f"'{path}' is damaged or is not a saved model: its format is not '{FORMAT}'. {advice}, which --json "
            "does not."
        )
    return Entry(value)
