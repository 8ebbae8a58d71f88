"""Where a search gets its numbers from: rows in memory here, and a Dask table in `partitioned`."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from bicpick.core.notes import Note
from bicpick.core.observations import Observations
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.matrix import Design, DesignSpec
from bicpick.regression.design.qr_factor import QrFactor, summarise
from bicpick.regression.fitters.base import Fitter, GlmFitter
from bicpick.regression.search.problem import Problem
from bicpick.regression.search.strategy import SearchOutcome, search
from bicpick.runtime.workers import Workers


class Digest(NamedTuple):
    """What is known once all the rows have been read."""

    summary: QrFactor
    may_saturate: bool
    observations: Observations
    notes: tuple[Note, ...]


class Source(Protocol):
    @property
    def spec(self) -> DesignSpec: ...
    def digest(self, workers: Workers) -> Digest: ...
    def glm_fitter(self, layout: TermLayout, workers: Workers) -> Fitter: ...
    def search(self, problem: Problem, average: bool, time_limit: float) -> SearchOutcome: ...


@dataclass(frozen=True, eq=False)
class InMemory:
    design: Design

    @property
    def spec(self) -> DesignSpec:
        return self.design.spec

    def digest(self, workers: Workers) -> Digest:
        design = self.design
        return Digest(summarise(design, workers), design.may_saturate, design.observations, design.notes)

    def glm_fitter(self, layout: TermLayout, workers: Workers) -> Fitter:
        return GlmFitter.of(self.design, layout, workers)

    def search(self, problem: Problem, average: bool, time_limit: float) -> SearchOutcome:
        return search(problem, self.design.n_rows, average, time_limit)
