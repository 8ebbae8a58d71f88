"""The mixtures that compete for a table: every covariance family, under each treatment proposed so far."""

from collections.abc import Container
from functools import partial

import numpy as np

from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.mixture import Summary
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.table.families import measurements_in, relatives
from bicpick.clustering.table.parts.factors import Factors
from bicpick.clustering.table.product import Product, Start, TableMixture
from bicpick.clustering.table.treatment import Assumptions, Treatment
from bicpick.clustering.table.variables import TableColumns
from bicpick.runtime.workers import Workers

_BACKGROUND_STEPS = 6
_GAIN, _FACTORS_GAIN = 1e-6, 1e-3  # Where a noise variance tends to 0, EM creeps on for ever.


class TableCandidates:
    """A mixture's key is its family and the number of its treatment, as in "VVV-t 2".

    The treatments take their scales from the `reference` rows.
    """

    def __init__(self, data: ClusterData, reference: Sample) -> None:
        assert isinstance(data.columns, TableColumns)
        self.data, self.columns, self.reference = data, data.columns, reference
        self.treatments: dict[Assumptions, Treatment] = {}
        self.mixtures: dict[str, TableMixture] = {}
        self.relatives: dict[str, list[str]] = {}

    def add(self, assumptions: Assumptions, workers: Workers) -> None:
        is_own = ~np.isin(fields := np.arange(len(self.columns.fields)), list(assumptions.background))
        treatment, number = Treatment(self.columns, assumptions, fields[is_own], self.reference), len(self.treatments)
        if assumptions.background:
            treatment.background = self._fitted(
                Treatment(self.columns, assumptions, fields[~is_own], self.reference), workers
            )
        self.treatments[assumptions], counts = treatment, treatment.parameter_counts(self.data.n_obs)
        for family, others in relatives(len(treatment.measured)).items():
            product = Product(family, treatment, measurements_in(family, treatment), counts)
            is_slow = isinstance(product.measurements, Factors)
            self.mixtures[f"{family} {number}"] = TableMixture(product, least_gain=_FACTORS_GAIN if is_slow else _GAIN)
            self.relatives[f"{family} {number}"] = [f"{other} {number}" for other in others]
        for key in [key for key in self.mixtures if not key.endswith(f" {number}")]:
            self.relatives[key].append(self.counterpart(key, number))
        for key in [key for key in self.mixtures if key.endswith(f" {number}")]:
            self.relatives[key] += [self.counterpart(key, other) for other in range(number)]

    def keep(self, treatments: Container[Treatment]) -> None:
        """Fits are no longer offered to any other treatment."""
        for key, others in self.relatives.items():
            own = self.mixtures[key].component.treatment
            others[:] = [
                each
                for each in others
                if (theirs := self.mixtures[each].component.treatment) is own or theirs in treatments
            ]

    def counterpart(self, key: str, number: int) -> str:
        """The same family under another treatment, or the nearest to it that its number of measurements allows."""
        family = key.split()[0]
        volume, tails = "V" if family[0] in "VU" else "E", "-t" * family.endswith("-t")
        nearest = (family, volume * 3 + tails, volume + tails, "EEI" + tails, "LC")
        return next(key for other in nearest if (key := f"{other} {number}") in self.mixtures)

    def _fitted(self, treatment: Treatment, workers: Workers) -> tuple[Product, Floats]:
        """One component of independent columns: on the reference rows, and then a step on all."""
        measurements = Factors(treatment.noise_floor) if len(treatment.measured) else None
        product, sample = Product("", treatment, measurements, treatment.parameter_counts(2)), self.reference
        parameters, summarise = product.start(Start(sample.frequencies[None]), sample), TableMixture(product).summarise
        for step in range(_BACKGROUND_STEPS):
            is_last = step == _BACKGROUND_STEPS - 1 and sample.n_obs < self.data.n_obs
            request = partial(summarise, parameters)
            summary = self.data.total(request, Summary.merged, workers) if is_last else request(sample)
            parameters = product.maximise(summary.statistics, parameters)
            parameters[:, -1] = 1
        sample.derived.pop(treatment)
        return product, parameters
