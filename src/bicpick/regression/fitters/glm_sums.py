"""All that a fit of a generalised linear model needs from a block of rows, as sums that merge.

A model is a `point` in an orthonormal basis of its own columns, so that collinearity cannot upset the solver.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bicpick.regression.fitters import likelihood
from bicpick.regression.fitters.likelihood import N_TOTALS, GlmLikelihood, ResponseBlock, RowDerivatives, call_address
from bicpick.regression.model_space import Floats
from bicpick.runtime.jit import kernel

OBSERVED, FISHER, LIVE = range(3)
REACH, CHANGE = range(2)
_CURVATURE, _EXPECTED = 2, 3  # Their places in `RowDerivatives`.
_CHUNK = 512
_FAR_OUT = 100.0  # A row with a linear predictor beyond this no longer feels where exactly it is.
_SETTINGS = [("rank", "i8"), ("phi", "f8"), ("least_curvature", "f8"), ("wants_fisher", "?"), ("is_framed", "?")]


class TrialPoint(NamedTuple):
    """Where to evaluate a model, and the `step` that led there. Only the first `rank` entries count.

    `settings` is one record. If it `is_framed`, derivatives are taken along the rows of the triangular `frame`.
    """

    settings: NDArray[Any]
    point: Floats
    step: Floats
    frame: Floats

    @classmethod
    def empty(cls, size: int) -> "TrialPoint":
        return cls(one_record(_SETTINGS), np.zeros(size), np.zeros(size), np.zeros((size, size)))


class Sums(NamedTuple):
    """`totals` are those of `likelihood`. `gradients` are that of ln L and its derivative in phi.

    `matrices` are lower triangles of information: OBSERVED; FISHER's, if wanted; and his for the LIVE rows alone, if
    the trial sets a `least_curvature` for them. `extremes` are the largest linear predictor and change to one.
    """

    totals: Floats
    gradients: Floats
    matrices: Floats
    extremes: Floats

    @classmethod
    def empty(cls, size: int) -> "Sums":
        return cls(np.zeros(N_TOTALS), np.zeros((2, size)), np.zeros((3, size, size)), np.zeros(2))

    def merge(self, other: "Sums") -> "Sums":
        added = self.totals + other.totals, self.gradients + other.gradients, self.matrices + other.matrices
        return Sums(*added, np.maximum(self.extremes, other.extremes))


def one_record(fields: list[tuple[str, str]]) -> NDArray[Any]:
    """Named numbers that a kernel can change."""
    return np.zeros(1, np.dtype((np.record, fields), align=True))


def new_scratch(size: int) -> Floats:
    return np.zeros((2, max(size, 7), _CHUNK))


@kernel(reorder_sums=True, inline=True, borrows=True)
def dot(matrix: Floats, row: int, vector: Floats, length: int, first: int = 0) -> float:
    """Of the start of `vector` with a row from `first` on. Unsigned places let the loop vectorise."""
    total = 0.0
    for i in range(np.uint64(length)):
        total += matrix[row, np.uint64(first) + i] * vector[i]
    return total


@kernel(reorder_sums=True, inline=True, borrows=True)
def add(vector: Floats, length: int, scale: float, matrix: Floats, row: int, first: int = 0) -> None:
    """To the start of `vector`, a multiple of a row from `first` on."""
    for i in range(np.uint64(length)):
        vector[i] += scale * matrix[row, np.uint64(first) + i]


@kernel(reorder_sums=True, borrows=True, calls=[likelihood])
def summarise(glm: GlmLikelihood, basis: Floats, trial: TrialPoint, sums: Sums, scratch: Floats) -> None:
    """Overwrite `sums` with those of the rows of `glm`, which are the columns of `basis`."""
    settings, (totals, gradients, matrices, extremes) = trial.settings[0], sums
    rank, rows, framed = settings.rank, scratch[0], scratch[1]
    linear, move, weighted = rows[4], rows[5], rows[6]  # After the four that the family fills.
    (response, frequencies, sizes, levels, tallies), offset = glm.rows, glm.offset
    for i in range(N_TOTALS):
        totals[i] = 0.0
    for j in range(rank):
        gradients[0, j] = gradients[1, j] = 0.0
        for i in range(j + 1):
            matrices[OBSERVED, j, i] = matrices[FISHER, j, i] = matrices[LIVE, j, i] = 0.0
    reach, change, far_out = 0.0, 0.0, _FAR_OUT if glm.traits.can_separate else np.inf
    for first in range(0, basis.shape[1], _CHUNK):
        length = min(_CHUNK, basis.shape[1] - first)
        for i in range(length):
            linear[i] = move[i] = 0.0
        for j in range(rank):
            along, further = trial.point[j], trial.step[j]
            for i in range(np.uint64(length)):
                entry = basis[j, np.uint64(first) + i]
                linear[i], move[i] = linear[i] + along * entry, move[i] + further * entry
        for i in range(length):
            if abs(linear[i]) > reach or abs(move[i]) > change:
                after = linear[i] + offset[first + i]
                if min(after, after - move[i]) < far_out and max(after, after - move[i]) > -far_out:
                    reach, change = max(reach, abs(linear[i])), max(change, abs(move[i]))
        last, pearson, n_obs = first + length, 0.0, 0.0
        for i in range(np.uint64(length)):
            linear[i] += offset[np.uint64(first) + i]
            n_obs += frequencies[np.uint64(first) + i]
        end = len(levels) if last == len(response) else 0
        block = ResponseBlock(
            response[first:last], frequencies[first:last], sizes[first:last], levels[:end], tallies[:end]
        )
        out = RowDerivatives(rows[0, :length], rows[1, :length], rows[2, :length], rows[3, :length], totals)
        value = call_address(glm.address, block, linear[:length], settings.phi, out)
        for i in range(length):
            pearson += out.slope[i] ** 2 / (out.expected[i] + 1e-200)
        totals[likelihood.CORE] += value
        totals[likelihood.PEARSON] += pearson
        totals[likelihood.N_OBS] += n_obs

        vectors, start = (framed, 0) if settings.is_framed else (basis, first)
        for j in range(rank if settings.is_framed else 0):
            for i in range(length):
                framed[j, i] = 0.0
            for i in range(j + 1):
                add(framed[j], length, trial.frame[j, i], basis, i, first)
        for kind in range(2 if glm.traits.has_dispersion else 1):
            for j in range(rank):
                gradients[kind, j] += dot(vectors, j, rows[kind], length, start)
        for kind in range(3):
            if (kind == FISHER and not settings.wants_fisher) or (kind == LIVE and not settings.least_curvature):
                continue
            weights = rows[_CURVATURE if kind == OBSERVED else _EXPECTED]
            for i in range(length if kind == LIVE else 0):
                weights[i] *= weights[i] > settings.least_curvature
            for j in range(rank):
                for i in range(np.uint64(length)):
                    weighted[i] = weights[i] * vectors[j, np.uint64(start) + i]
                for pair in range(0, j + 1, 2):  # Two at a time, to share the loads. The last may repeat itself.
                    other, one, two = min(pair + 1, j), 0.0, 0.0
                    for i in range(np.uint64(length)):
                        one += weighted[i] * vectors[pair, np.uint64(start) + i]
                        two += weighted[i] * vectors[other, np.uint64(start) + i]
                    matrices[kind, j, pair] += one
                    matrices[kind, j, other] += two if other > pair else 0.0
    extremes[REACH], extremes[CHANGE], totals[likelihood.CONSTANT] = reach, change, glm.constant
