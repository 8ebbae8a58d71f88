"""`bicpick distribution`."""

from typing import Annotated, Any

import typer

from bicpick.cli.command import CriterionName, FileRun, Save, split_list
from bicpick.core.comparison import Comparison
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted, shortened


def distribution(
    run: FileRun,
    column: Annotated[str | None, typer.Option(help="The values; needed if several columns hold numbers.")] = None,
    kind: Annotated[str, typer.Option(help="auto, continuous or counts.")] = "auto",
    families: Annotated[
        str | None, typer.Option(metavar="A,B", help="Built-in or scipy.stats names; 'default' is the usual set.")
    ] = None,
    quantiles: Annotated[
        str | None, typer.Option(metavar="0.5,0.99", help="Print these quantiles, with intervals.")
    ] = None,
    intervals: Annotated[bool, typer.Option("--intervals", help="Print intervals for the parameters.")] = False,
    level: Annotated[float, typer.Option(help="The confidence of the intervals.")] = 0.95,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Fit each group, and say if they differ.")] = None,
    frequencies: Annotated[str | None, typer.Option(metavar="COLUMN", help="How often each value occurred.")] = None,
    weights: Annotated[str | None, typer.Option(metavar="COLUMN", help="Another name for --frequencies.")] = None,
    event: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="1 or true if observed; 0 or false if right-censored.")
    ] = None,
    censored: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="left, right or none per row; 1 or true is right-censored.")
    ] = None,
    upper: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Upper bounds, for which the values are the lower ones.")
    ] = None,
    truncation: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="Only these could be recorded; 500, leaves one end open.")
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
    roles = {
        "frequencies": frequencies,
        "weights": weights,
        "censored": censored,
        "event": event,
        "upper": upper,
        "by": by,
    }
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
        truncation=_numbers("--truncation", truncation, "500,2000"),
        quantiles=_numbers("--quantiles", quantiles, "0.5,0.99"),
        intervals=intervals,
        level=level,
        step=step,
        free_location=free_location,
        criterion=criterion,
        seed=run.seed,
        jobs=run.jobs,
    ).with_notes(before=notes)
    if save is not None:
        result.save(save)
    return result


def _numbers(option: str, text: str | None, example: str) -> Any:
    """A blank is None."""
    try:
        return None if text is None else tuple(float(item) if item.strip() else None for item in text.split(","))
    except ValueError:
        raise BicpickError(f"{option} takes numbers such as {example}, not '{shortened(text)}'.") from None
