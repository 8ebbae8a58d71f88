"""`bicpick kmeans`."""

from typing import Annotated

import typer

from bicpick.cli.clustering import Columns, Labels, write_labels
from bicpick.cli.command import Run, split_list
from bicpick.comparison import Comparison


def kmeans(
    run: Run,
    clusters: Annotated[
        str | None, typer.Option(metavar="1-20", help="The counts to try; 1 to about sqrt(rows) by default.")
    ] = None,
    families: Annotated[
        str | None, typer.Option(metavar="EII,VVV", help="Of EII, VII, EEI, VVI, EEE, VVV; add -t for heavy tails.")
    ] = None,
    columns: Columns = None,
    labels: Labels = None,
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
        refine=refine,
        sigma=sigma,
        jobs=run.jobs,
    )
    write_labels(run, result, labels)
    return result
