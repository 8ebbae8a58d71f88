"""`bicpick clusters`."""

from typing import Annotated, Any

import typer

from bicpick.cli.clustering import (
    Blrt,
    Frequencies,
    Intervals,
    Labels,
    NReplicates,
    Thorough,
    by_column,
    membership_columns,
    write_labels,
)
from bicpick.cli.command import DaskRun, Save, split_list
from bicpick.core.comparison import Comparison


def clusters(
    run: DaskRun,
    components: Annotated[
        str | None, typer.Option(metavar="1-9", help="The numbers of components to try; by default until BIC turns.")
    ] = None,
    columns: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="The columns to cluster; by default all but identifiers, free text and copies."
        ),
    ] = None,
    types: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE|A=TYPE,B=TYPE", help="continuous, count, ordinal or categorical; inferred by default."
        ),
    ] = None,
    frequencies: Frequencies = None,
    join: Annotated[bool, typer.Option(help="Count components with no dip between them as one cluster.")] = True,
    labels: Labels = None,
    save: Save = None,
    blrt: Blrt = False,
    intervals: Intervals = False,
    replicates: NReplicates = 999,
    thorough: Thorough = False,
) -> Comparison:
    """What groups does this table have, if any?"""
    from bicpick.clustering.table.select import select_clusters

    result = select_clusters(
        run.table.frame,
        components,
        columns=split_list(columns),
        types=by_column(types, str.strip, "types; write one type, or a=ordinal,b=count"),
        frequencies=frequencies,
        join=join,
        seed=run.seed,
        jobs=run.jobs,
    )
    result = result.with_bootstrap(tests=blrt, intervals=intervals, replicates=replicates, thorough=thorough)
    if labels is not None:
        write_labels(run, labels, _new_columns, result.best.model.labels, result.best.model.memberships)
    if save is not None:
        result.save(save)
    return result


def _new_columns(labels: Any, memberships: Any) -> dict[str, Any]:
    """Skipped rows keep their place, with empty cells."""
    import numpy as np

    return {"cluster": np.ma.masked_less(labels, 0), **membership_columns(memberships)}
