"""Tables drawn from a fitted mixture, as large as the observed one and recorded as it was."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.data import ClusterData
from bicpick.clustering.em.mixture import Mixture, proportions
from bicpick.clustering.mixture.noise import Box
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.screening import distinct_rows
from bicpick.clustering.table.variables import CONTINUOUS, TableColumns
from bicpick.core.errors import BicpickError
from bicpick.runtime.workers import Workers, block_slices, random_stream

T = TypeVar("T")

MOST_OBS, MOST_CELLS = 50_000, 1_000_000
_BATCH_CELLS, _LARGEST_BATCH = 20_000, 16  # Small tables are drawn several at once.


@dataclass(frozen=True, eq=False)
class Replicates:
    """`box` holds the noise component's rows, if there is one."""

    data: ClusterData
    mixture: Mixture
    box: Box | None
    seed: int
    workers: Workers

    def __post_init__(self) -> None:
        data = self.data
        if data.is_sampled or data.n_obs > MOST_OBS or data.n_obs * data.n_columns > MOST_CELLS:
            raise BicpickError(
                f"The bootstrap refits hundreds of tables as large as this one, of {data.n_obs:,} observations. It "
                f"takes up to {MOST_OBS:,} observations and {MOST_CELLS:,} cells, held in memory. Rely on BIC, or "
                "run the search on a random sample of the rows."
            )

    def each(
        self,
        function: Callable[[Sample, np.random.Generator], T],
        parameters: Floats,
        n_replicates: int,
        key: tuple[int, ...],
        *,
        is_rounded: bool,
    ) -> Iterator[T]:
        """`function` of each replicate in turn. Little is computed ahead, so the caller may stop at any point."""
        size = min(max(_BATCH_CELLS // (self.data.n_obs * self.data.n_columns), 1), _LARGEST_BATCH)

        def of_batch(batch: slice) -> list[T]:
            random = random_stream(self.seed, *key, batch.start)
            with np.errstate(all="ignore"):
                tables = self.drawn(parameters, size, random, is_rounded=is_rounded)
                return [function(table, random) for table in tables[: batch.stop - batch.start]]

        batches = block_slices(n_replicates, size)
        for wave in block_slices(len(batches), self.workers.n_threads):
            yield from chain.from_iterable(list(self.workers.map(of_batch, batches[wave])))

    def drawn(
        self, parameters: Floats, n_tables: int, random: np.random.Generator, *, is_rounded: bool
    ) -> list[Sample]:
        count, n_obs = len(parameters), self.data.n_obs
        labels = np.searchsorted(np.cumsum(proportions(parameters)), random.random(n_tables * n_obs))
        rows = self.mixture.component.sample(parameters, np.minimum(labels, count - 1), random)
        if self.box is not None:
            rows[labels == count] = self.box.sample(int(np.sum(labels == count)), random)
        for j, (origin, step) in self._grids.items() if is_rounded else ():
            rows[:, j] = origin + step * np.rint((rows[:, j] - origin) / step)
        tables = np.ascontiguousarray(rows).reshape(n_tables, n_obs, -1)
        tables[:, self._gaps] = np.nan
        for j in self._heaped:
            tables[tables[..., j + 1] > 0, j] = np.nan
        return [_tallied(table) if self._is_discrete else Sample(table, np.ones(n_obs)) for table in tables]

    @cached_property
    def _grids(self) -> dict[int, tuple[float, float]]:
        """For each column that has a recording step, its commonest value and that step."""
        sample, steps, grids = self.data.sample, self.data.columns.steps, {}
        for j in np.flatnonzero(steps).tolist():
            is_seen = ~np.isnan(sample.values[:, j])
            values, places = np.unique(sample.values[is_seen, j], return_inverse=True)
            grids[j] = values[np.bincount(places, sample.frequencies[is_seen]).argmax()], steps[j]
        return grids

    @cached_property
    def _gaps(self) -> NDArray[np.bool_]:
        """Each observation's missing cells. A value on a heap is not one: the model draws who is on a heap."""
        is_gap = np.isnan(self.data.sample.values)
        is_gap[:, self._heaped] = is_gap[:, [j + 1 for j in self._heaped]]
        return is_gap.repeat(self.data.sample.frequencies.astype(np.intp), axis=0)

    @cached_property
    def _heaped(self) -> list[int]:
        """The fields that are followed by one that says which heap their value is on."""
        fields = self.data.columns.fields if isinstance(self.data.columns, TableColumns) else []
        return [j for j in range(len(fields) - 1) if fields[j].source == fields[j + 1].source]

    @cached_property
    def _is_discrete(self) -> bool:
        return isinstance(self.data.columns, TableColumns) and CONTINUOUS not in self.data.columns.types


def _tallied(table: Floats) -> Sample:
    """Answers come in far fewer patterns than rows. None is negative."""
    sample = distinct_rows(list(np.nan_to_num(table, nan=-1).T), np.ones(len(table)))[0]
    return Sample(np.where(sample.values < 0, np.nan, sample.values), sample.frequencies)
