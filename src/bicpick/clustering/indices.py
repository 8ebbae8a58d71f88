"""The table of fit indices that a latent class or profile analysis reports, with a row for each count."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.mixture import NO_NOISE, Mixture
from bicpick.clustering.families import codes_defined, described
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.finishing import summarise_together
from bicpick.core.display import Column, Table, fixed
from bicpick.core.fit import Fit
from bicpick.core.glossary import MEANINGS, criterion_meaning
from bicpick.runtime.workers import Workers

_MEANINGS = {
    "entropy": "Entropy: 1 if every row's membership is certain, and 0 if none is better than a guess.",
    "smallest": "Smallest: the share of the rows in the smallest group.",
}
_CRITERIA = {"aic": "AIC", "bic": "BIC", "sabic": "SABIC", "caic": "CAIC", "icl": "ICL"}
_NO_DECIMALS, _NO_ICL = 1e6, 1e9  # The scores from which the terminal has no room for these.


class CountFit(NamedTuple):
    """The best fit of a count. `fit.details` holds `family`, `icl`, `converged`, `n_starts` and `n_reached`."""

    n_clusters: int
    fit: Fit
    mixture: Mixture
    parameters: Floats


class _Assignments(NamedTuple):
    """The sum of -p ln p over rows and classes, and how many rows are most probably in each class, the noise last."""

    entropy: float
    sizes: Floats

    def merged(self, other: "_Assignments") -> "_Assignments":
        return _Assignments(self.entropy + other.entropy, self.sizes + other.sizes)


def fit_indices(fits: Iterable[CountFit], data: ClusterData, workers: Workers) -> pd.DataFrame:
    """The indices at full precision, in order of the count. All counts share one pass over the rows."""
    ordered = sorted(fits, key=lambda each: each.n_clusters)
    requests = [partial(_assignments, each.mixture, each.parameters) for each in ordered]
    records = map(_record, ordered, summarise_together(requests, data, workers))
    return pd.DataFrame(records, pd.Index([each.n_clusters for each in ordered], name="n_clusters"))


def _assignments(mixture: Mixture, parameters: Floats, block: Sample) -> _Assignments:
    entropy, sizes = 0.0, np.zeros(len(parameters) + 1)
    for rows, joint in mixture.log_joint(parameters, block.values):
        shares = np.exp(joint - joint.max(axis=0))
        entropy += entr(shares / shares.sum(axis=0)).sum(axis=0) @ block.frequencies[rows]
        sizes += np.bincount(joint.argmax(axis=0), block.frequencies[rows], len(sizes))
    return _Assignments(entropy, sizes)


def _record(of: CountFit, found: _Assignments) -> dict[str, object]:
    fit, n_classes = of.fit, of.n_clusters + (of.mixture.log_noise_density != NO_NOISE)
    return {
        "family": fit.details["family"],
        "log_likelihood": fit.log_likelihood,
        "n_params": fit.n_params,
        "aic": fit.aic,
        "bic": fit.bic,
        "sabic": fit.n_params * math.log((fit.n_obs + 2) / 24) - 2 * fit.log_likelihood,  # Sclove 1987.
        "caic": fit.bic + fit.n_params,  # Bozdogan 1987.
        "icl": fit.details["icl"],
        "entropy": 1 - found.entropy / (fit.n_obs * math.log(n_classes)) if n_classes > 1 else math.nan,
        "smallest_share": found.sizes[:-1].min() / fit.n_obs,
        **{key: fit.details[key] for key in ("n_reached", "n_starts", "converged")},
    }


def indices_records(indices: pd.DataFrame) -> list[dict[str, object]]:
    """For the JSON."""
    return indices.reset_index().to_dict("records")


def indices_table(
    indices: pd.DataFrame, heading: str = "clusters", in_words: Callable[[str], str] = described
) -> Table:
    """For people. The terminal leaves out columns that the ranking above it has."""
    largest = indices[list(_CRITERIA)].abs().to_numpy().max()
    scores = {label: [fixed(x, 2 * (largest < _NO_DECIMALS)) for x in indices[key]] for key, label in _CRITERIA.items()}
    counts = [f"{'*' * (not is_converged)}{count}" for count, is_converged in indices["converged"].items()]
    codes = list(indices["family"])
    meanings = MEANINGS | {label: criterion_meaning(label) for label in scores if label != "SABIC"} | _MEANINGS
    meanings["family"] = codes_defined(codes, in_words)
    columns = [
        Column(heading, counts),
        Column("family", codes, numeric=False, in_terminal=False),
        Column("log-lik", [fixed(value) for value in indices["log_likelihood"]], in_terminal=False),
        Column("params", [f"{value:.10g}" for value in indices["n_params"]], in_terminal=False),
        *(Column(label, cells, in_terminal=label != "ICL" or largest < _NO_ICL) for label, cells in scores.items()),
        Column("entropy", [fixed(value, 3) for value in indices["entropy"]]),
        Column("smallest", ["<0.1%" if 0 < share < 1e-3 else f"{share:.1%}" for share in indices["smallest_share"]]),
        Column("starts", [f"{row.n_reached}/{row.n_starts}" for row in indices.itertuples()]),
    ]
    footer = "SABIC is the sample-size adjusted BIC. Starts: those that reached the best fit, of those tried."
    if not indices["converged"].all():
        footer += " Counts marked * are not converged, so their scores may be a little high."
    return Table("Fit indices", [replace(each, meaning=meanings.get(each.heading, "")) for each in columns], footer)
