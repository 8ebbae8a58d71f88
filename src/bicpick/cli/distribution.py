"""`bicpick distribution`."""

from typing import Annotated

import typer

from bicpick.cli.command import CriterionName, FileRun, Save, split_list
from bicpick.core.comparison import Comparison
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted


def distribution(
    run: FileRun,
    column: Annotated[str | None, typer.Option(help="The values; needed if several columns hold numbers.")] = None,
    kind: Annotated[str, typer.Option(help="auto, continuous or counts.")] = "auto",
    families: Annotated[
        str | None, typer.Option(metavar="A,B", help="Built-in or scipy.stats names; 'default' is the usual set.")
    ] = None,
    weights: Annotated[str | None, typer.Option(metavar="COLUMN", help="How often each value occurred.")] = None,
    censored: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="left, right or none per row; 1 or true is right-censored.")
    ] = None,
    upper: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Upper bounds, for which the values are the lower ones.")
    ] = None,
    step: Annotated[float | None, typer.Option(help="What the values were rounded to, such as 0.1.")] = None,
    free_location: Annotated[
        bool, typer.Option("--free-location", help="Estimate where positive families start.")
    ] = False,
    criterion: CriterionName = "bic",
    save: Save = None,
) -> Comparison:
    """Which distribution describes this column?"""
    from bicpick.data.frames import is_number_column, require_columns, stray_words
    from bicpick.distributions.search import select_distribution

    frame, notes = run.table.frame, []
    roles = {"weights": weights, "censored": censored, "upper": upper}
    companions = {role: name for role, name in roles.items() if name is not None}
    require_columns(frame, [*companions.values(), *([] if column is None else [column])])
    if column is None:
        others = [name for name in frame.columns if name not in companions.values()]
        numeric = [name for name in others if is_number_column(frame[name]) or stray_words(frame[name]).size]
        numeric = [name for name in numeric if frame[name].notna().any()] or others
        if len(numeric) != 1:
            raise BicpickError(f"Say which column to fit with --column: {quoted(numeric or frame.columns, last='or')}.")
        column = numeric[0]
        if unused := [name for name in others if name != column]:
            notes.append(Note("columns_dropped", f"Used '{column}', the only numbers, and not {quoted(unused)}."))
    result = select_distribution(
        frame[[column]],
        kind,
        families=split_list(families),
        **{role: frame[name] for role, name in companions.items()},
        step=step,
        free_location=free_location,
        criterion=criterion,
        seed=run.seed,
        jobs=run.jobs,
    ).with_notes(before=notes)
    if save is not None:
        result.save(save)
    return result
