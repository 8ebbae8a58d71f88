"""`Product`: a component for a whole row, as the product of its parts. `TableMixture` runs EM on it."""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components.base import Component
from bicpick.clustering.em.e_step import to_memberships
from bicpick.clustering.em.fused import FusedMixture
from bicpick.clustering.em.iteration import Stopping
from bicpick.clustering.em.mixture import Mixture, Solution, Summary
from bicpick.clustering.sample import Floats, Labels, Sample
from bicpick.clustering.table.parts.base import Part
from bicpick.clustering.table.parts.measurements import Measurements
from bicpick.clustering.table.treatment import TreatedRows, Treatment


class Product(Component):
    """A component's parameters are those of each part in turn, and then its proportion.

    `family` names the `measurements`' part. `extra_counts` are the treatment's own parameters.
    """

    def __init__(
        self, family: str, treatment: Treatment, measurements: Part | None, extra_counts: dict[str, int]
    ) -> None:
        self.code, self.treatment, self.measurements, self.extra_counts = family, treatment, measurements, extra_counts
        parts = (
            treatment.discrete if measurements is None else [(measurements, treatment.measured), *treatment.discrete]
        )
        ends = pairwise(accumulate((part.size for part, _ in parts), initial=0))
        self.parts = [(part, fields, slice(*own)) for (part, fields), own in zip(parts, ends, strict=True)]

    def parameter_counts(self, n_clusters: int) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for own in (*(part.parameter_counts(n_clusters) for part, _, _ in self.parts), self.extra_counts):
            counts.update(own)
        return dict(+counts)

    def rows_needed(self, n_clusters: int) -> int:
        if n_clusters == 1 and self.code[:1] in ("V", "U", "M"):  # It is then only another name for a simpler family.
            return sys.maxsize
        return max(part.rows_needed(n_clusters) for part, _, _ in self.parts)

    def expect(self, parameters: Floats, view: TreatedRows) -> tuple[Floats, Any]:
        """As `Part.expect`, without the view's constants. The statistics are an array of arrays, a part's each."""
        found = [part.expect(parameters[:, own], view.rows(part, fields)) for part, fields, own in self.parts]
        densities = found[0][0]
        for other, _ in found[1:]:
            densities += other

        def statistics(memberships: Floats) -> NDArray[np.object_]:
            sums = (*(of_part(memberships) for _, of_part in found), memberships.sum(axis=1))
            return np.fromiter(sums, dtype=object)

        return densities, statistics

    def log_density(self, parameters: Floats, values: Floats) -> Floats:
        view = TreatedRows(self.treatment, values, np.ones(len(values)))
        return self.expect(parameters, view)[0] + view.constants

    def statistics(self, parameters: Floats, values: Floats, memberships: Floats) -> Floats:
        return self.expect(parameters, TreatedRows(self.treatment, values, np.ones(len(values))))[1](memberships)

    def maximise(self, statistics: Floats, parameters: Floats) -> Floats:
        following = np.empty(parameters.shape)
        for (part, _, own), sums in zip(self.parts, statistics, strict=False):
            following[:, own] = part.maximise(sums, parameters[:, own])
        following[:, -1] = statistics[-1]
        return following

    def is_degenerate(self, parameters: Floats, n_obs: int) -> bool:
        is_empty = not parameters[:, -1].min() * n_obs >= 0.5
        return is_empty or any(part.is_degenerate(parameters[:, own], n_obs) for part, _, own in self.parts)

    def start(self, moments: Any, sample: Sample) -> Floats:
        """From a `Start`. A fit of its own goes on as it is."""
        if moments.source is self:
            return moments.parameters
        view, weights = self.treatment.view(sample), moments.weights(sample)
        firsts = [part.start(view.rows(part, fields), weights) for part, fields, _ in self.parts]
        return np.column_stack([*firsts, weights.sum(axis=1) / weights.sum()])

    def sample(self, parameters: Floats, labels: Labels, random: np.random.Generator) -> Floats:
        rows, treatment = np.full((len(labels), len(self.treatment.columns.fields)), np.nan), self.treatment
        if treatment.background is not None:
            rows = treatment.background[0].sample(treatment.background[1], np.zeros_like(labels), random)
        for part, fields, own in self.parts:
            rows[:, fields] = part.sample(parameters[:, own], labels, random)
        rows[:, treatment.measured] = treatment.transform.undo(rows[:, treatment.measured])
        return rows

    @np.errstate(all="ignore")
    def joint(self, parameters: Floats, sample: Sample) -> Floats:
        """ln(proportion x density) less the constants, with shape (components, rows)."""
        return self.expect(parameters, self.treatment.view(sample))[0] + np.log(parameters[:, -1:])


@dataclass(eq=False)
class Start:
    """Where EM begins: memberships times frequencies, or else the fit of some `source` that gives them."""

    memberships: Floats | None = None
    source: Product | None = None
    parameters: Any = None
    moments: dict[Any, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.parameters if self.memberships is None else self.memberships)

    def weights(self, sample: Sample) -> Floats:
        if self.memberships is None:
            assert self.source is not None
            self.memberships = self.source.joint(self.parameters, sample)
            to_memberships(self.memberships, sample.frequencies)
        return self.memberships


@dataclass(frozen=True, eq=False)
class TableMixture(Mixture):
    component: Product

    @np.errstate(all="ignore")
    def summarise(self, parameters: Floats, sample: Sample) -> Summary:
        view = self.component.treatment.view(sample)
        joint, statistics = self.component.expect(parameters, view)
        joint += np.log(parameters[:, -1:])
        log_likelihood, log_certainty = to_memberships(joint, sample.frequencies)
        is_sound = math.isfinite(log_likelihood + joint.sum()) and parameters[:, -1].min() > 0
        return Summary(statistics(joint), log_likelihood + view.constant if is_sound else math.nan, log_certainty)

    def as_start(self, parameters: Floats, sample: Sample) -> Start:
        return Start(source=self.component, parameters=parameters)

    def units(self, parameters: Floats) -> Floats:
        return np.ones(parameters.shape[1])

    def best_run(
        self,
        starts: Sequence[Any],
        sample: Sample,
        stopping: Stopping,
        cutoff: float,
        stop: NDArray[np.int64],
        ends: Floats | None = None,
    ) -> Solution | None:
        """Complete measurements alone take the fused path."""
        product, part = self.component, self.component.measurements
        view, ends = product.treatment.view(sample), np.empty(len(starts)) if ends is None else ends
        if len(product.parts) > 1 or not isinstance(part, Measurements) or not view.is_complete:
            return super().best_run(starts, sample, stopping, cutoff, stop, ends)
        rows, key = view.rows(part, product.treatment.measured), (product.treatment, part.shape)
        if part.whitens_once(len(starts[0]) // 2, rows):
            return super().best_run(starts, sample, stopping, cutoff, stop, ends)
        for start in starts:
            if start.source is not product and key not in start.moments:
                start.moments[key] = part.moments(rows, start.weights(sample))
        firsts = [
            part.unflattened(each.parameters[:, :-1]) if each.source is product else each.moments[key]
            for each in starts
        ]
        found = self._fused.best_run(
            firsts, Sample(rows.values, sample.frequencies), stopping, cutoff - view.constant, stop, ends
        )
        ends += view.constant
        if found is None:
            return None
        flat = found.parameters.reshape(len(found.parameters), -1)
        return replace(
            found, parameters=np.hstack([flat, flat[:, -1:]]), log_likelihood=found.log_likelihood + view.constant
        )

    @cached_property
    def _fused(self) -> FusedMixture:
        assert isinstance(self.component.measurements, Measurements)
        gaussian = self.component.measurements.gaussian
        return FusedMixture(component=gaussian, scales=np.ones(len(gaussian.rounding)))
