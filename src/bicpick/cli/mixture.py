"""`bicpick mixture`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bicpick.cli.clustering import Columns, Labels
from bicpick.cli.command import Run, split_list
from bicpick.comparison import Comparison

if TYPE_CHECKING:
    from bicpick.clustering.mixture.model import MixtureModel


def mixture(
    run: Run,
    clusters: Annotated[
        str | None, typer.Option(metavar="1-9", help="The counts to try; by default 1 to 9, and more if need be.")
    ] = None,
    families: Annotated[
        str | None, typer.Option(metavar="VVV,EEE", help="Covariance families; all 14 by default, or E and V.")
    ] = None,
    columns: Columns = None,
    labels: Labels = None,
    noise: Annotated[bool, typer.Option("--noise", help="Add a uniform component that takes outliers.")] = False,
    criterion: Annotated[str, typer.Option(help="bic, icl, aic, aicc or hqic.")] = "bic",
) -> Comparison:
    """How many Gaussians, even if they overlap?"""
    from bicpick.clustering.mixture.search import select_mixture

    result = select_mixture(
        run.table.frame,
        clusters,
        split_list(families),
        run.seed,
        criterion=criterion,
        columns=split_list(columns),
        noise=noise,
        jobs=run.jobs,
    )
    if labels is not None:
        _write_labels(run, result.best.model, labels)
    return result


def _write_labels(run: Run, model: "MixtureModel", path: Path) -> None:
    """Skipped rows keep their place, with empty cells."""
    import numpy as np

    from bicpick.clustering.data import SKIPPED
    from bicpick.clustering.mixture.model import NOISE

    spellings = {NOISE: "noise", SKIPPED: None}
    clusters = np.array([spellings.get(label, str(label)) for label in model.labels.tolist()], dtype=object)
    run.table.write_with(path, {"cluster": clusters, "uncertainty": model.uncertainty})
