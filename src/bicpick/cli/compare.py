"""`bicpick compare`."""

from typing import Annotated

import typer

from bicpick.cli.command import Run
from bicpick.comparison import Comparison
from bicpick.errors import BicpickError
from bicpick.fit import Fit
from bicpick.notes import Note, quoted

REQUIRED = ("name", "log_likelihood", "n_params", "n_obs")


def compare(run: Run, criterion: Annotated[str, typer.Option(help="bic, aic, aicc or hqic.")] = "bic") -> Comparison:
    """Which of my fitted models?

    FILE has one row per model, and the columns name, log_likelihood, n_params, n_obs and, optionally, prior.
    """
    from bicpick.frames import is_number_column

    frame = run.table.frame.rename(columns=lambda name: str(name).strip().lower())
    if missing := [name for name in REQUIRED if name not in frame]:
        raise BicpickError(
            f"The table lacks {quoted(missing)}: its columns are {quoted(frame.columns)}. "
            f"It needs {quoted(REQUIRED)}, and may have 'prior'."
        )
    numeric = [name for name in (*REQUIRED[1:], "prior") if name in frame]
    for name in numeric:
        if len(frame) and not is_number_column(frame[name]):
            raise BicpickError(f"Column '{name}' must hold numbers; correct the text in it.")
    fits = []
    for place, (name, log_likelihood, n_params, n_obs) in enumerate(frame[list(REQUIRED)].itertuples(index=False), 1):
        try:
            fits.append(Fit(log_likelihood, n_params, n_obs, name=str(name)))
        except BicpickError as error:
            raise BicpickError(f"Row {place} ('{name}'): {error}") from error
    unused = [name for name in frame.columns if name not in ("name", *numeric)]
    notes = [Note("columns_dropped", f"Not used: {quoted(unused)}.")] if unused else []
    return Comparison(fits, criterion=criterion, prior=list(frame["prior"]) if "prior" in frame else None, notes=notes)
