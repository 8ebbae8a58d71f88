"""Fitters for random halves of the rows.

Rows in memory are simply taken, and any family fits them. A long table of a linear model, and any table on Dask, is
summarised once in random folds, and a half is then half of the folds.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd

from bicpick.core.errors import BicpickError
from bicpick.data.halves import random_folds, random_half
from bicpick.regression.design.aliasing import TermLayout, scaled_columns
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.matrix import Design, DesignSpec, QrFactor, factor_of, stacked_factors, triangular
from bicpick.regression.design.reader import DesignReader
from bicpick.regression.families.base import NewtonFamily
from bicpick.regression.fitters.base import Fitter
from bicpick.regression.fitters.classes import PartitionedClasses
from bicpick.regression.fitters.glm_passes import QuadraticFitter
from bicpick.regression.fitters.likelihood import RowDerivatives
from bicpick.regression.fitters.linear import LinearFitter
from bicpick.regression.model_space import Floats, Integers
from bicpick.runtime.workers import Workers, block_slices, random_stream

_MANY_ROWS = 20_000
_FEWEST_FOLDS, _MOST_FOLDS, _FOLD_CELLS = 16, 64, 1_000_000
_PIECE_CELLS = 2_000_000
_FOLD_STREAM = 11

Folds = list[QrFactor | None]  # None for one that is empty.
Summarise = Callable[[Design], QrFactor]


class Halves(ABC):
    scheme: ClassVar[str]

    @abstractmethod
    def fitter(self, random: np.random.Generator) -> Fitter:
        """What fits subsets to one random half."""

    @abstractmethod
    def seconds_per_half(self) -> float:
        """Of `fitter`, from the sizes alone."""


def halves_of(
    data: RegressionData, layout: TermLayout, expansion: QuadraticFitter | None, workers: Workers, seed: int
) -> Halves:
    """`expansion` is the search's own fitter, where that only approximated most fits."""
    family, intercept = data.spec.family, data.spec.encoding.intercept
    is_long = data.n_rows > max(_MANY_ROWS, 4 * _MOST_FOLDS * len(layout.columns))
    if data.spec.grouping.is_random:
        return GroupHalves(data, layout, workers)
    if data.spec.is_survey:
        return WeightedHalves(data, layout, workers)
    if expansion is not None:
        if isinstance(expansion.data, PartitionedClasses):
            summarise = expansion.data.summariser(expansion.full)
        else:
            assert isinstance(family, NewtonFamily)
            full = expansion.full.fits
            summarise = partial(_expansion_factor, family, layout.columns, full.coefficients, float(full.phi))
        return FoldHalves(_folds(data, summarise, workers, seed), partial(_expanded, expansion, intercept))
    if family.is_least_squares and (is_long or not data.rows.is_in_memory):
        folds = _folds(data, partial(factor_of, data.factor.origin), workers, seed)
        return FoldHalves(folds, lambda factor: LinearFitter.of(factor, layout, intercept))
    return TakenHalves(data, layout, workers)


@dataclass(frozen=True, eq=False)
class TakenHalves(Halves):
    data: RegressionData
    layout: TermLayout
    workers: Workers
    scheme = "random halves of the rows"

    def counts(self, random: np.random.Generator) -> Floats:
        return random_half(self.data.sample.rows.filled("frequencies"), random)

    def fitter(self, random: np.random.Generator) -> Fitter:
        data, rows, counts = self.data, self.data.sample.rows, self.counts(random)
        kept = np.flatnonzero(counts)
        half = data.taken(kept, None if rows.frequencies is None else counts[kept])
        return data.spec.family.fitter(half, self.layout, self.workers)

    def seconds_per_half(self) -> float:
        n_rows, n_columns = self.data.n_rows, len(self.layout.columns)
        return 5e-4 + 1e-5 * n_columns + n_rows * (4e-8 + n_columns * (1e-8 + 1e-10 * min(n_columns, n_rows)))


class WeightedHalves(TakenHalves):
    """A respondent is one draw, whatever the sampling weight."""

    scheme = "random halves of the rows, each with its sampling weight"

    def counts(self, random: np.random.Generator) -> Floats:
        return self.data.sample.rows.filled("frequencies") * random_half(np.ones(self.data.n_rows), random)


class GroupHalves(TakenHalves):
    """Groups are what is independent, so each is taken whole or not at all."""

    scheme = "random halves of the groups"

    def counts(self, random: np.random.Generator) -> Floats:
        rows, is_taken = self.data.sample.rows, random_half(np.ones(len(self.data.spec.grouping.levels)), random)
        return rows.filled("frequencies") * is_taken[rows.filled("groups").astype(np.intp)]


@dataclass(frozen=True, eq=False)
class FoldHalves(Halves):
    folds: Folds
    fitter_of: Callable[[QrFactor], Fitter]
    scheme = "random halves of the rows, each made of half of the same random folds"

    def fitter(self, random: np.random.Generator) -> Fitter:
        drawn = (self.folds[fold] for fold in random.permutation(len(self.folds))[: len(self.folds) // 2])
        if not (factors := [factor for factor in drawn if factor is not None]):
            raise BicpickError("This half has no rows.")
        return self.fitter_of(stacked_factors(factors))

    def seconds_per_half(self) -> float:
        n_columns = max(len(factor.origin) for factor in self.folds if factor is not None)
        return 3e-4 + len(self.folds) * n_columns**2 * (3e-9 + 1e-10 * n_columns)


def _expansion_factor(
    family: NewtonFamily, columns: Integers, coefficients: Floats, phi: float, design: Design
) -> QrFactor:
    """Least squares on it is the quadratic expansion of these rows' -2 ln L at the `coefficients`."""
    matrix, glm = design.matrix(slice(0, design.n_rows))[columns], family.likelihood(design.rows)
    linear, rows = coefficients @ matrix, RowDerivatives.empty(design.n_rows)
    family.row_derivatives(glm.rows, linear + glm.offset, phi, rows)
    root = np.sqrt(np.maximum(rows.curvature, 1e-12 * rows.curvature.mean() + 1e-300))
    factor = triangular(np.vstack([matrix * root, root * linear + rows.slope / root]).T)
    return QrFactor(factor, np.zeros(len(columns) + 1), int(glm.rows.frequencies.sum()), 0.0)


def _expanded(expansion: QuadraticFitter, intercept: bool, half: QrFactor) -> QuadraticFitter:
    columns, lengths = scaled_columns(half.factor[:, :-1], intercept)
    columns = np.vstack([columns, half.factor[:, -1]])
    return replace(expansion, columns=columns, lengths=lengths, corrections=expansion.corrections / 2, known={})


def _folds(data: RegressionData, summarise: Summarise, workers: Workers, seed: int) -> Folds:
    """One pass over the rows."""
    n_columns = int(data.spec.shape.firsts(len(data.factor.origin)))
    n_folds = 2 * int(np.clip(_FOLD_CELLS / n_columns**2, _FEWEST_FOLDS, _MOST_FOLDS) / 2)
    of_piece = partial(_folds_of_piece, summarise, n_folds, seed)
    length = max(_PIECE_CELLS // n_columns, 4 * n_folds * n_columns)
    if data.rows.is_in_memory:
        return workers.summarise(partial(of_piece, data.sample, 0), _merged, data.n_rows, length)
    of_partition = partial(_folds_of_partition, data.reader, data.spec, of_piece, length)
    return data.rows.reduce(of_partition, _merged, "Summarising random folds")


def _folds_of_piece(summarise: Summarise, n_folds: int, seed: int, design: Design, number: int, piece: slice) -> Folds:
    random, frequencies = random_stream(seed, _FOLD_STREAM, number, piece.start), design.rows[piece].frequencies
    folds = random_folds(piece.stop - piece.start, frequencies, n_folds, random)
    return [summarise(design.taken(piece.start + rows, counts)) if len(rows) else None for rows, counts in folds]


def _folds_of_partition(
    reader: DesignReader,
    spec: DesignSpec,
    of_piece: Callable[[Design, int, slice], Folds],
    length: int,
    frame: pd.DataFrame,
    number: int,
) -> Folds:
    folds: Folds = []
    if len((usable := reader.usable(frame)).frame):
        design = reader.read(spec, usable)
        for piece in block_slices(design.n_rows, length):
            folds = _merged(folds, of_piece(design, number, piece))
    return folds


def _merged(first: Folds, second: Folds) -> Folds:
    if not (first and second):
        return first or second
    return [one.merge(other) if one and other else one or other for one, other in zip(first, second, strict=True)]
