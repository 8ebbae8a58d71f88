"""The result of `select_distribution` with `by`: one distribution for all the groups, or one for each?"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, NoReturn

import pandas as pd

from bicpick.core.comparison import NEAR_TIE, Comparison
from bicpick.core.display import Column, Table
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, counted, shortened
from bicpick.core.ranking import Row
from bicpick.distributions.catalogue import BUILT_IN, built_in_name
from bicpick.distributions.pointwise import row_log_likelihoods
from bicpick.distributions.result import DistributionComparison

_ABOUT_THE_FIT = ("poor_fit", "fit_failed", "irregular_shape", "rounding_matters", "impossible_values", "tied_edge")


class GroupedDistributions(Comparison):
    """Each family twice, best first: with the same parameters in all groups, and with each group's own.

    Attributes
    ----------
    differ : Whether those that give each group its own parameters have most of the weight; without weights, the best.
    probability_differ : The total weight of those that do; None under a criterion without weights.
    family : The best family among those that agree with `differ`.
    groups : The `DistributionComparison` of each group alone, by its label.
    pooled : That of all rows together.
    """

    task = "distribution"

    def __init__(self, pooled: DistributionComparison, groups: Mapping[Any, DistributionComparison], by: str) -> None:
        self.pooled, self.groups, self.by = pooled, dict(groups), by
        notes = [
            note for note in pooled._given_notes if note.code not in (*_ABOUT_THE_FIT, "collapsed", "two_components")
        ]
        super().__init__(_candidates(pooled, self.groups), criterion=pooled.ranked_by, notes=notes, seed=pooled.seed)
        shares = [row.posterior for row in self.rows if row.fit.details["by_group"]]
        self.probability_differ = None if None in shares else math.fsum(filter(None, shares))
        share = self.probability_differ
        self.differ = bool(self.best.details["by_group"] if share is None else share > 0.5)
        self.family: str = self._leaders()[0].fit.details["family"]
        answers = {f"In '{shortened(label)}'": group for label, group in self.groups.items()}
        self._given_notes += tuple(
            Note(note.code, f"{place}: {note.message}", doubt=True)
            for place, result in (answers if self.differ else {"For all rows": pooled}).items()
            for note in result.notes
            if note.doubt and note.code in _ABOUT_THE_FIT
        )

    def quantile(self, probability: float, level: float = 0.95) -> pd.DataFrame:
        """Each group's own `quantile`, averaged over its families: a row of `estimate`, `lower` and `upper` for each.

        Examples
        --------
        >>> import numpy as np, bicpick
        >>> values = np.random.default_rng(0).normal([10, 20], size=(200, 2)).ravel()
        >>> result = bicpick.select_distribution(values, families="normal", by=["a", "b"] * 200)
        >>> result.differ, result.quantile(0.5)["estimate"].round().tolist()
        (True, [10.0, 20.0])
        """
        found = [group.quantile(probability, level) for group in self.groups.values()]
        return pd.DataFrame(found, pd.Index(list(self.groups), name=self.by))

    def fits_by_group(self) -> dict[Any, Fit]:
        """The family that the answer names, as fitted to each group. One too small for it has the pooled fit."""
        pooled = self.pooled[self.family]
        return {label: _in_group(pooled, group)[1] for label, group in self.groups.items()}

    @property
    def _has_choice_to_check(self) -> bool:
        return False

    def _resampler(self, seed: int, workers: Any) -> NoReturn:
        raise BicpickError("A comparison of groups has no stability check. Check each group's own result instead.")

    def _save(self, path: str | PathLike[str], **options: Any) -> NoReturn:
        raise BicpickError("A saved model holds one distribution. Save one group's result, or fit without by.")

    def _ranking_notes(self) -> Iterator[Note]:
        """A near tie between two families on the same side of the question leaves it settled."""
        yield from (note for note in super()._ranking_notes() if note.code != "near_tie")
        leader, rival = self._leaders()
        if rival.delta - leader.delta < NEAR_TIE:
            message = (
                f"Near tie: '{rival.fit.name}' scores about as well as '{leader.fit.name}'. The data do not settle "
                "whether the groups differ; report both."
            )
            yield Note("near_tie", message, doubt=True)

    def _leaders(self) -> tuple[Row, Row]:
        """The best row that agrees with `differ`, and the best that does not."""
        best = {row.fit.details["by_group"]: row for row in reversed(self.rows)}
        return best[self.differ], best[not self.differ]

    def answer(self) -> str:
        family, groups = self.family, f"{len(self.groups)} groups of '{self.by}'"
        if self.differ:
            return f"The {groups} differ: by {self.ranked_by.label}, each is best given its own {family} distribution."
        return f"The {groups} show no difference: by {self.ranked_by.label}, one {family} distribution serves them all."

    def certainty(self) -> str:
        share, (_, rival) = self.probability_differ, self._leaders()
        share = share if share is None or self.differ else 1 - share
        if share is not None and rival.fit is self.best:
            return f"{self._probability(share)} That is summed over the families; the best alone is {rival.fit.name}."
        return self._certainty_against(rival.fit.name, rival.delta, share)

    def data_used(self) -> str:
        return self.pooled.data_used()

    def method(self) -> str:
        return (
            f"{self.pooled.fitting_method()} Each family was fitted both to all rows and to each of the "
            f"{counted(len(self.groups), 'group')} of '{self.by}', and the two versions were ranked together. "
            "Families with an estimated end, such as the uniform, took part only if there were no others. "
            f"{self.pooled.interval_method()}"
        ).strip()

    def tables(self, most: int = 10) -> list[Table]:
        results, labels = list(self.groups.values()), [str(label) for label in self.groups]
        columns = [
            Column(self.by, labels, numeric=False),
            Column("n", [f"{result.n_obs:,}" for result in results]),
            Column("family", [result.best.name for result in results], numeric=False),
            Column("estimates", [result._in_words(result.best) for result in results], numeric=False),
        ]
        tables = [*self._answer_tables(), Table("The best family for each group alone", columns, leads=True)]
        if self.pooled._quantiles:
            shown = [*zip(labels, results, strict=True), ("all rows", self.pooled)]
            rows = [(share, *each) for share in self.pooled._quantiles for each in shown]
            columns = [
                Column("quantile", [f"{share:.10g}" for share, _, _ in rows], numeric=False),
                Column(self.by, [label for _, label, _ in rows], numeric=False),
                *self.pooled.bounded_columns([result._quantiles[share][None] for share, _, result in rows]),
            ]
            fewest = min(results, key=lambda result: result.n_obs)
            tables.append(Table("Quantiles, averaged over the families", columns, fewest.far_quantiles(), leads=True))
        for label, result in self.groups.items():
            tables += [replace(t, title=f"{label}: {t.title}") for t in result.parameter_tables()]
        return [*super().tables(most), *tables]

    def _answer_tables(self) -> list[Table]:
        """The estimates behind the `answer`, unless they are those of each group's best."""
        family, fits = self.family, self.fits_by_group()
        if self.differ and all(fit is self.groups[label].best for label, fit in fits.items()):
            return []
        shown = fits if self.differ else {"all rows": self.pooled[family]}
        cells = [f"{fit.name}: " * (fit.name != family) + self.pooled._in_words(fit) for fit in shown.values()]
        columns = [Column(self.by, list(map(str, shown)), numeric=False), Column("estimates", cells, numeric=False)]
        return [Table(f"The {family} distribution", columns, leads=True)]

    def _task_entries(self) -> Mapping[str, Any]:
        return {
            "column": self.pooled.column,
            "by": self.by,
            "differ": self.differ,
            "family": self.family,
            "probability_differ": self.probability_differ,
            "pooled": self.pooled.to_dict(),
            "groups": [{"group": str(label), **result.to_dict()} for label, result in self.groups.items()],
        }


def _candidates(pooled: DistributionComparison, groups: Mapping[Any, DistributionComparison]) -> Iterator[Fit]:
    # An estimated end of the support gains far more by chance than BIC charges, so such a family would part any groups.
    fits = [row.fit for row in pooled.rows if row.ok]
    for fit in [fit for fit in fits if not _has_edges(fit)] or fits:
        shared: dict[str, Any] = {"observations": fit.observations}
        details = {"family": fit.name, "by_group": False}
        yield Fit(
            fit.log_likelihood,
            fit.n_params,
            fit.n_obs,
            name=f"{fit.name}, pooled",
            details=details,
            model=fit.model,
            **shared,
        )
        values, own = zip(*(_in_group(fit, group) for group in groups.values()), strict=True)
        yield Fit(
            math.fsum(values),
            fit.n_params * len(groups),
            fit.n_obs,
            name=f"{fit.name}, by group",
            details={**details, "by_group": True},
            model={label: each.model for label, each in zip(groups, own, strict=True)},
            **shared,
        )


def _has_edges(fit: Fit) -> bool:
    family = BUILT_IN.get(built_in_name(fit.name))
    return bool(family and family.edges)


def _in_group(pooled: Fit, group: DistributionComparison) -> tuple[float, Fit]:
    """The family's best on a group. Where it has no fit there, that is a simpler member, or the pooled one."""
    family = BUILT_IN.get(built_in_name(pooled.name))
    names = [pooled.name, *(family.limits if family else ())]
    found = [(group[name].log_likelihood, group[name]) for name in names if name in group]
    lower, upper, counts = group._sample.rows.bounds()
    found.append((float(counts @ row_log_likelihoods(pooled.model, lower, upper)), pooled))
    return max(found, key=lambda option: option[0] if math.isfinite(option[0]) else -math.inf)
