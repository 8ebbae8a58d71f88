"""`bicpick predict`."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from bicpick.cli.clustering import cluster_column, membership_columns
from bicpick.cli.command import FORMATS, open_file
from bicpick.core.comparison import note_text
from bicpick.core.display import printable
from bicpick.core.errors import BicpickError, BicpickWarning
from bicpick.core.notes import Note, counted
from bicpick.core.writing import check_outputs
from bicpick.runtime.progress import show_progress, stage

if TYPE_CHECKING:
    import pandas as pd

    from bicpick.data.files import InputTable, ReadOptions

_WIDTH = 100


def predict(
    read_options: "ReadOptions",
    model: Annotated[Path, Argument(metavar="MODEL.json", help="A file that --save wrote.", show_default=False)],
    file: Annotated[str, Argument(metavar="FILE", help=f"{FORMATS}.", show_default=False)],
    *,
    out: Annotated[Path, Option(metavar="OUT.csv", help="Where to write the rows.", show_default=False)],
    average: Annotated[bool, Option("--average", help="For a regression, the average over models.")] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="For a mixture, add the probability of each cluster.")
    ] = False,
) -> None:
    """Score new rows with a saved model.

    Writes the rows of FILE with one more column: cluster, or prediction. That is a regression's mean response, or
    a distribution's probability of a value no greater. It is empty for a row that cannot be scored. An ordinal or
    multinomial model gives the most probable class and the probability of each, and a Cox model a relative hazard.
    """
    check_outputs({"--out": out}, model, 0 if file == "-" else Path(file))
    import pandas as pd

    from bicpick.output.saved.files import load

    saved: Any = load(model)
    _check_request(saved, average, probabilities)
    with show_progress(), open_file("predict", read_options, file) as run:
        with warnings.catch_warnings(record=True) as caught, stage("Predicting"):
            warnings.simplefilter("always", BicpickWarning)
            try:
                columns = _new_columns(saved, _as_written(run.table, saved, read_options), average, probabilities)
            except BicpickError as error:
                hints = [note.message for note in run.table.notes if note.code == "identifier"]
                raise BicpickError(" ".join([run.table.located(str(error)), *hints])) from error
        with stage("Writing"):
            run.table.write_with(out, columns)
    name, values = next(iter(columns.items()))
    n_empty = int(pd.isna(values).sum())
    print(printable(f"Wrote {counted(len(values), 'row')} to '{out}', with {_meaning(saved, average)}."))
    doubts = dict.fromkeys(str(each.message) for each in caught if each.category is BicpickWarning)
    # The model's categories settle whether NA is a code or a gap.
    of_reading = [note for note in run.table.notes if note.code != "gap_assumed"]
    notes = [*of_reading, *(Note("rows_unscored", message, doubt=True) for message in doubts)]
    if n_empty:
        why = "missing values or the warning above" if doubts else "missing values"
        notes.append(Note("rows_empty", f"The {name} is empty in {counted(n_empty, 'row')}, because of {why}."))
    for note in notes:
        print(note_text(note, _WIDTH), file=sys.stderr)


def _check_request(model: Any, average: bool, probabilities: bool) -> None:
    if average and model.kind != "regression":
        raise BicpickError(f"--average is for a regression, and this model is from bicpick {model.kind}. Leave it out.")
    if probabilities and not hasattr(model, "predict_proba"):
        raise BicpickError(f"A model from bicpick {model.kind} has no probabilities of clusters. Leave out the flag.")
    if getattr(model, "takes_offset", False):
        raise BicpickError(
            "The search had its offset as values, which a file cannot supply. Search again with it as a column, or "
            "use bicpick.load(...).predict(data, offset=...)."
        )


def _as_written(table: "InputTable", model: Any, options: "ReadOptions") -> "pd.DataFrame":
    """A cell that spells one of the model's categories is that one, though it looks like a number or a gap."""
    import pandas as pd

    frame = table.frame.copy(deep=False)
    for name, levels in model.categories.items():
        if name in frame.columns and (labels := {each for each in levels if isinstance(each, str)}):
            cells = pd.Series(table.text(name), frame.index, dtype=object)
            frame[name] = cells.where(cells.isin(labels - {"", *options.missing}), frame[name].astype(object))
    return frame


def _new_columns(model: Any, frame: "pd.DataFrame", average: bool, probabilities: bool) -> dict[str, Any]:
    from bicpick.data.frames import refuse_stray_words
    from bicpick.output.saved.model import require_inputs

    require_inputs(model.columns, frame.columns)
    for name in model.columns:
        if name not in model.categories:
            refuse_stray_words(frame[name])
    if model.kind in ("regression", "distribution"):
        found = model.predict(frame, average=True) if average else model.predict(frame)
        return {"prediction": found} if found.ndim == 1 else _class_columns(model.classes, found)
    more = membership_columns(model.predict_proba(frame), has_noise=model.has_noise) if probabilities else {}
    return {"cluster": cluster_column(model.predict(frame)), **more}


def _class_columns(classes: tuple[Any, ...], chances: Any) -> dict[str, Any]:
    import numpy as np

    from bicpick.regression.design.evaluation import level_label

    labels = np.array(list(map(level_label, classes)), dtype=object)
    likeliest = np.where(np.isnan(chances[:, 0]), np.array(None), labels[chances.argmax(axis=1)])
    return {
        "prediction": likeliest,
        **{f"probability_{label}": each for label, each in zip(labels, chances.T, strict=True)},
    }


def _meaning(model: Any, average: bool) -> str:
    if model.kind == "distribution":
        return f"the probability of a value of '{model.columns[0]}' no greater than the row's"
    if model.kind != "regression":
        return "the cluster of each"
    what = (
        f"probability that '{model.response}' is '{model.classes[1]}'"
        if model.classes
        else f"mean of '{model.response}'"
    )
    if model.family in ("binomial", "probit", "cloglog") and not model.classes:
        what = "probability of a success"
    elif model.family in ("ordinal", "multinomial"):
        what = f"most probable class of '{model.response}', and the probability of each,"
    elif model.family == "cox":
        what = "hazard, relative to a row with average predictors,"
    return f"the {what} by {'the average over models' if average else 'the best model'}"
