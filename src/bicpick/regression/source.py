"""Where a search gets its numbers from: rows in memory here, and a Dask table in `partitioned`."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from bicpick.core.notes import Note
from bicpick.core.observations import Observations
from bicpick.regression.aliasing import Layout
from bicpick.regression.design import Design, Recipe
from bicpick.regression.fitters import Fitter, GlmFitter
from bicpick.regression.problem import Problem
from bicpick.regression.search import Found, search
from bicpick.regression.summary import Summary, summarise
from bicpick.runtime.workers import Workers


class Digest(NamedTuple):
    """What is known once all the rows have been read."""

    summary: Summary
    may_saturate: bool
    observations: Observations
    notes: tuple[Note, ...]


class Source(Protocol):
    @property
    def recipe(self) -> Recipe: ...
    def digest(self, workers: Workers) -> Digest: ...
    def glm_fitter(self, layout: Layout, workers: Workers) -> Fitter: ...
    def search(self, problem: Problem, average: bool, time_limit: float) -> Found: ...


@dataclass(frozen=True, eq=False)
class InMemory:
    design: Design

    @property
    def recipe(self) -> Recipe:
        return self.design.recipe

    def digest(self, workers: Workers) -> Digest:
        design = self.design
        return Digest(summarise(design, workers), design.may_saturate, design.observations, design.notes)

    def glm_fitter(self, layout: Layout, workers: Workers) -> Fitter:
        return GlmFitter.of(self.design, layout, workers)

    def search(self, problem: Problem, average: bool, time_limit: float) -> Found:
        return search(problem, self.design.n_rows, average, time_limit)
