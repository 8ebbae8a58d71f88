"""`bicpick kmeans`."""

from typing import Annotated, Any

import typer

from bicpick.cli.clustering import Columns, Frequencies, Labels, Step, steps_in, write_labels
from bicpick.cli.command import DaskRun, Save, split_list
from bicpick.core.comparison import Comparison


def kmeans(
    run: DaskRun,
    clusters: Annotated[
        str | None, typer.Option(metavar="1-20", help="The counts to try; 1 to about sqrt(rows) by default.")
    ] = None,
    families: Annotated[
        str | None, typer.Option(metavar="EII,VVV", help="Of EII, VII, EEI, VVI, EEE, VVV; add -t for heavy tails.")
    ] = None,
    columns: Columns = None,
    frequencies: Frequencies = None,
    step: Step = None,
    labels: Labels = None,
    save: Save = None,
    refine: Annotated[bool, typer.Option(help="Reassign rows by cluster shape, where that changes the answer.")] = True,
    criterion: Annotated[str, typer.Option(help="bic, aic, aicc, hqic or standardized.")] = "bic",
    sigma: Annotated[float | None, typer.Option(help="A known spread, for --criterion standardized.")] = None,
) -> Comparison:
    """How many separated clusters?"""
    from bicpick.clustering.kmeans.select import select_kmeans

    result = select_kmeans(
        run.table.frame,
        clusters,
        split_list(families),
        run.seed,
        criterion=criterion,
        columns=split_list(columns),
        frequencies=frequencies,
        step=steps_in(step),
        refine=refine,
        sigma=sigma,
        jobs=run.jobs,
    )
    if labels is not None:
        write_labels(run, labels, _new_columns, result.best.model.labels)
    if save is not None:
        result.save(save)
    return result


def _new_columns(labels: Any) -> dict[str, Any]:
    """Skipped rows keep their place, with an empty cell."""
    import numpy as np

    return {"cluster": np.ma.masked_less(labels, 0)}
