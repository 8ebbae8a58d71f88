"""`bicpick mixture`."""

from functools import partial
from typing import Annotated, Any

import typer

from bicpick.cli.clustering import (
    Blrt,
    Columns,
    Frequencies,
    Intervals,
    Labels,
    NReplicates,
    Step,
    Thorough,
    cluster_column,
    membership_columns,
    steps_in,
    write_labels,
)
from bicpick.cli.command import DaskRun, Save, split_list
from bicpick.core.comparison import Comparison


def mixture(
    run: DaskRun,
    clusters: Annotated[
        str | None, typer.Option(metavar="1-9", help="The counts to try; by default 1 to 9, and more if need be.")
    ] = None,
    families: Annotated[
        str | None,
        typer.Option(metavar="VVV,EEE", help="All 14 covariance families by default; add -t for heavy tails."),
    ] = None,
    columns: Columns = None,
    frequencies: Frequencies = None,
    step: Step = None,
    labels: Labels = None,
    save: Save = None,
    blrt: Blrt = False,
    intervals: Intervals = False,
    replicates: NReplicates = 999,
    thorough: Thorough = False,
    noise: Annotated[bool, typer.Option("--noise", help="Add a uniform component that takes outliers.")] = False,
    criterion: Annotated[str, typer.Option(help="bic, icl, aic, aicc or hqic.")] = "bic",
) -> Comparison:
    """How many Gaussians, even if they overlap?"""
    from bicpick.clustering.mixture.select import select_mixture

    result = select_mixture(
        run.table.frame,
        clusters,
        split_list(families),
        run.seed,
        criterion=criterion,
        columns=split_list(columns),
        frequencies=frequencies,
        step=steps_in(step),
        noise=noise,
        jobs=run.jobs,
        scheduler=run.client,
    )
    result = result.with_bootstrap(tests=blrt, intervals=intervals, replicates=replicates, thorough=thorough)
    if labels is not None:
        model = result.best.model
        write_labels(run, labels, partial(_new_columns, noise), model.labels, model.memberships)
    if save is not None:
        result.save(save)
    return result


def _new_columns(has_noise: bool, labels: Any, memberships: Any) -> dict[str, Any]:
    return {"cluster": cluster_column(labels), **membership_columns(memberships, has_noise=has_noise)}
