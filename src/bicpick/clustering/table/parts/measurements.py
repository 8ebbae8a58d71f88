"""Measurements in a covariance family, with gaps (Ghahramani and Jordan 1994).

A gap is filled with its expectation given the rest of its row, under each component in turn. The filled row is
then as far from the mean as its observed cells are, so the passes for complete rows do the rest.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bicpick.clustering.components import m_step
from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.components.packing import packed, unpacked, variances_of, with_layout
from bicpick.clustering.em import e_step
from bicpick.clustering.em.e_step import TILE, add_distances, add_moments, aligned, padded
from bicpick.clustering.sample import Floats, Labels
from bicpick.clustering.table.parts.base import Expectation, Part, Places, member_gaps
from bicpick.clustering.table.parts.few_rows import FewRowsPass, Pattern, few_patterns
from bicpick.clustering.table.parts.tails import Dimensions, Tails, next_tail
from bicpick.numerics import matrices
from bicpick.numerics.matrices import whitener
from bicpick.runtime.jit import kernel

_THIN_SHARE = 1 / 50
_NEGLIGIBLE = 1e-12
_CALL_WORK = 4e5  # Multiplications that take as long as the calls to NumPy for one run of rows.


class MeasuredRows(NamedTuple):
    """`values` has 0 for a gap, and `columns` is its transpose. `gaps[r]` lists those of row r, ended by -1.

    The rows from each of `runs` to the next have the same gaps. Only a small table has `patterns`.
    """

    values: Floats
    columns: Floats
    gaps: Labels
    runs: Places
    observed: Floats
    dimensions: Dimensions
    patterns: list[Pattern]


class Measurements(Part):
    """The parameters are those of `gaussian`, flattened. The columns are standardised."""

    def __init__(self, gaussian: Gaussian) -> None:
        d = len(gaussian.rounding)
        self.gaussian, self.shape = gaussian, (d + 1 if gaussian.is_full else 2, d + 1)
        self.size = math.prod(self.shape)

    def read(self, values: Floats) -> MeasuredRows:
        is_gap = np.isnan(values)
        n_gaps = is_gap.sum(axis=1, keepdims=True)
        places = np.arange(n_gaps.max(initial=0) + 1)
        columns = np.argsort(np.hstack([~is_gap, n_gaps >= 0]), axis=1, kind="stable")[:, places]
        gaps = np.where(places < n_gaps, columns, -1).astype(np.int32, order="C")
        runs = np.flatnonzero(np.diff(gaps, axis=0, prepend=-2, append=-2).any(axis=1))
        filled, dimensions, patterns = np.where(is_gap, 0, values), Dimensions(~is_gap), few_patterns(is_gap)
        return MeasuredRows(filled.copy("C"), filled.T.copy("C"), gaps, runs, 1.0 - is_gap, dimensions, patterns)

    def parameter_counts(self, n_components: int) -> dict[str, int]:
        return self.gaussian.parameter_counts(n_components)

    def unflattened(self, parameters: Floats) -> Floats:
        return np.ascontiguousarray(parameters).reshape(-1, *self.shape)

    def expect(self, parameters: Floats, rows: MeasuredRows) -> Expectation:
        mixture = self.unflattened(parameters)
        found, few = np.empty((2, len(mixture), len(rows.values))), _few_rows_pass(mixture, rows)
        if few:
            found[0], found[1] = few.distances, few.log_dets
        elif self.whitens_once(len(mixture), rows):
            _proportional_distances(mixture, rows, found[0], found[1])
        else:
            _pass(rows.columns, rows.gaps, mixture, found[0], found[1], np.empty((0, 0, 0)))
        tails = Tails(mixture[0, 0, -1], found[0], rows.dimensions)
        return tails.log_density(found[1]), lambda weights: self._sums(mixture, rows, weights, tails, few)

    def whitens_once(self, n_components: int, rows: MeasuredRows) -> bool:
        """Whether the components share a shape, and the rows that share their gaps are many enough to gain by that."""
        saved_work = (n_components - 2) * rows.values.size * (self.shape[0] - 10) / (len(rows.runs) - 1)
        return self.gaussian.code[1:3] == "EE" and n_components > 2 and saved_work > _CALL_WORK

    def contrast(self, parameters: Floats, sides: Floats, rows: MeasuredRows, at: Places) -> tuple[Floats, float]:
        """Fisher's discriminant: unequal covariances or heavy tails would bend the axis, and make dips of their own."""
        _, means, covariances = unpacked(with_layout(self.unflattened(parameters), True))
        gaps = member_gaps(means, sides)
        pooled = np.tensordot(sides.mean(axis=0), covariances, 1) + gaps.T @ gaps
        both, found = packed(np.ones(2), sides @ means, pooled[None]), np.empty((2, 2, len(at)))
        if few := _few_rows_pass(both, rows):
            found[0] = few.distances[:, at]
        else:
            _pass(rows.columns.take(at, axis=1), rows.gaps[at], both, found[0], found[1], np.empty((0, 0, 0)))
        return (found[0, 0] - found[0, 1]) / 2, 0.0

    def _sums(
        self, mixture: Floats, rows: MeasuredRows, memberships: Floats, tails: Tails, few: FewRowsPass | None
    ) -> Floats:
        """As `Gaussian.statistics`, but with the derivatives by df, and a last line that counts the observed cells."""
        weights, derivatives = tails.weighted(memberships)
        sums = _summed(mixture, rows, weights, memberships, few)
        sums[0, -1, :2] = derivatives
        return np.concatenate([sums.reshape(len(sums), -1), memberships @ rows.observed], axis=1)

    def maximise(self, statistics: Floats, parameters: Floats) -> Floats:
        mixture, d = self.unflattened(parameters), self.shape[1] - 1
        sums, n_observed = statistics[:, :-d].reshape(len(mixture), -1, d + 1), statistics[:, -d:]
        found = self.gaussian.maximise(sums, mixture)
        found[:, 0, -1] = next_tail(mixture[0, 0, -1], sums[0, -1, 0], sums[0, -1, 1])
        found[:, -1, -1] /= found[:, -1, -1].sum()
        if self.gaussian.code[1:2] == "V" and n_observed.min() < 3 * self.shape[0] and self._is_thin(found, n_observed):
            found[:] = np.nan
        return found.reshape(len(found), -1)

    def _is_thin(self, mixture: Floats, n_observed: Floats) -> bool:
        """Whether a component is collapsing onto the few values that it has of a column, given the other columns."""
        left = variances_of(mixture)
        if self.gaussian.is_full:
            roots = np.zeros(mixture[:, :-1, :-1].shape)
            for gaussian, root in zip(mixture, roots, strict=True):
                whitener(gaussian, root, len(root))
            left = 1 / np.einsum("cij,cij->cj", roots, roots)
        typical = np.exp(np.sum(n_observed * np.log(left), axis=0) / n_observed.sum(axis=0))
        is_few = (n_observed < 3 * self.shape[0]) & (n_observed < 0.9 * n_observed.max(axis=1, keepdims=True))
        return bool(np.any(is_few & (left < _THIN_SHARE * typical)))

    def start(self, rows: MeasuredRows, memberships: Floats) -> Floats:
        return self.gaussian.start(self.moments(rows, memberships)).reshape(len(memberships), -1)

    def moments(self, rows: MeasuredRows, memberships: Floats) -> Floats:
        """Each component's share, mean and covariance, with its gaps taken as independent of the other columns."""
        sizes, values = memberships @ rows.observed + 1e-9, rows.values
        means = memberships @ values / sizes
        within = (memberships @ np.square(values) - sizes * np.square(means)).sum(axis=0) / sizes.sum(axis=0)
        variances = np.broadcast_to(np.maximum(within, 1e-12), (len(means), 1, len(within)))
        guess = with_layout(packed(np.ones(len(means)), means, variances), self.gaussian.is_full)
        sums = _summed(guess, rows, memberships, memberships, _few_rows_pass(guess, rows))
        found = m_step.moments(sums, guess, self.gaussian.rounding, m_step.NOTHING)
        found[:, -1, -1] /= found[:, -1, -1].sum()
        return found

    def sample(self, parameters: Floats, labels: Labels, random: np.random.Generator) -> Floats:
        return self.gaussian.sample(self.unflattened(parameters), labels, random)

    def is_degenerate(self, parameters: Floats, n_obs: int) -> bool:
        return self.gaussian.is_degenerate(self.unflattened(parameters), n_obs)

    def rows_needed(self, n_components: int) -> int:
        return self.gaussian.rows_needed(n_components)


def _few_rows_pass(mixture: Floats, rows: MeasuredRows) -> FewRowsPass | None:
    return FewRowsPass(mixture, rows.columns, rows.patterns) if rows.patterns else None


def _summed(
    mixture: Floats, rows: MeasuredRows, weights: Floats, memberships: Floats, few: FewRowsPass | None
) -> Floats:
    sums = np.zeros((len(mixture), mixture.shape[1] + 1, mixture.shape[2]))
    if few:
        few.add_to(sums, weights, memberships)
    else:
        _pass(rows.columns, rows.gaps, mixture, weights, memberships, sums)
    return sums


def _proportional_distances(mixture: Floats, rows: MeasuredRows, distances: Floats, log_dets: Floats) -> None:
    """As `_pass` writes them, for covariances that are multiples of the first."""
    _, means, covariances = unpacked(mixture)
    volumes = np.einsum("cii->c", covariances)[:, None] / np.trace(covariances[0])
    for start, end in pairwise(rows.runs.tolist()):
        seen = np.flatnonzero(rows.observed[start])
        root = np.zeros((len(seen), len(seen)))
        log_det = whitener(covariances[0].take(seen, axis=0).take(seen, axis=1), root, len(seen))
        points, centres = root @ rows.columns[seen, start:end], means[:, seen] @ root.T
        squares = np.einsum("ij,ij->j", points, points) + np.einsum("ij,ij->i", centres, centres)[:, None]
        distances[:, start:end] = (squares - 2 * centres @ points) / volumes
        log_dets[:, start:end] = log_det + len(seen) * np.log(volumes)


@kernel(paste=True)
def _invert(root: Floats, precision: Floats) -> None:
    """Write the inverse of the covariance that has this whitener."""
    precision.fill(0.0)
    for i in range(len(precision)):
        line, first = (i, 0) if len(root) > 1 else (0, i)
        for a in range(first, i + 1):
            for b in range(first, i + 1):
                precision[a, b] += root[line, a] * root[line, b]


@kernel(paste=True)
def _spread_of_gaps(precision: Floats, gaps: Labels, room: Floats, spread: Floats) -> tuple[int, float]:
    """Write the covariance of these gaps given the other columns. Returns their number and its -ln det."""
    m = 0
    while gaps[m] >= 0:
        for b in range(m + 1):
            spread[m, b] = precision[gaps[m], gaps[b]]
        m += 1
    log_det = whitener(spread, room, m)
    for a in range(m):
        for b in range(a + 1):
            total = 0.0
            for i in range(a, m):
                total += room[i, a] * room[i, b]
            spread[a, b] = spread[b, a] = total
    return m, log_det


@kernel(reorder_sums=True, calls=(e_step, matrices))
def _pass(columns: Floats, gaps: Labels, mixture: Floats, first: Floats, second: Floats, sums: Floats) -> None:
    """With no `sums`, write squared distances to `first` and log-determinants to `second`.

    Otherwise add each component's own rows to them, with the weights in `first` and the memberships in `second`.
    """
    (d, n_rows), is_full, is_adding, has_gaps = columns.shape, mixture.shape[1] > 2, len(sums) > 0, gaps.shape[1] > 1
    whiteners, precision = np.zeros((len(mixture), mixture.shape[1] - 1, d + 3)), np.empty((d, d))
    room, small = aligned(2 * d + 6), np.empty((3, gaps.shape[1] + 1, gaps.shape[1]))
    line, tile, deviations, spread, pulls = room[0], room[1 : d + 1], room[d + 1 :], small[0], small[2, 0]
    held, centred = np.empty(TILE, np.uint32), np.empty(d)
    for r in range(TILE):
        deviations[d, r] = 1.0
    for c in range(len(mixture)):
        log_det, end, last, m, extra = whitener(mixture[c], whiteners[c], d), 0, -1, 0, 0.0
        if has_gaps:
            _invert(whiteners[c], precision)
        while end < n_rows:
            start, n_held = end, 0
            while end < n_rows and n_held < TILE:
                held[n_held] = end
                n_held, end = n_held + (not is_adding or second[c, end] > _NEGLIGIBLE), end + 1
            for i in range(d):
                own, target = columns[i, start:], tile[i]
                for r in range(n_held if n_held == end - start else 0):
                    target[r] = own[r]
                for r in range(n_held if n_held < end - start else 0):
                    target[r] = columns[i, held[r]]
            for r in range(n_held if has_gaps else 0):
                row, is_same = np.int64(held[r]), last >= 0
                for a in range(m + 1):
                    is_same = is_same and gaps[row, a] == gaps[last, a]
                if not is_same:
                    m, extra = _spread_of_gaps(precision, gaps[row], small[1], spread)
                last = int(row)
                for j in range(d if m and is_full else 0):
                    centred[j] = tile[j, r] - mixture[c, -1, j]
                for a in range(m):
                    centred[gaps[row, a]], tile[gaps[row, a], r] = 0.0, mixture[c, -1, gaps[row, a]]
                for a in range(m if is_full else 0):
                    total, gap = 0.0, np.uint32(gaps[row, a])
                    for j in range(d):
                        total += precision[gap, j] * centred[j]
                    pulls[a] = total
                for a in range(m):
                    for b in range(m if is_full else 0):
                        tile[gaps[row, a], r] -= spread[a, b] * pulls[b]
                    for b in range(0 if is_full else a, a + 1 if is_adding else 0):
                        sums[c, gaps[row, a] * is_full, gaps[row, b]] += second[c, row] * spread[a, b]
                if not is_adding:
                    second[c, row] = log_det + extra
            width = padded(n_held)
            for r in range(width):
                line[r] = 0.0
            if is_adding:
                for r in range(n_held):
                    line[r] = first[c, held[r]]
                    sums[c, 0, d] += second[c, held[r]]
                add_moments(tile, mixture, c, line, deviations, sums, width)
            else:
                add_distances(tile, mixture, whiteners, c, deviations, line, width)
                distances, log_dets = first[c, start:], second[c, start:]
                for r in range(n_held):
                    distances[r], log_dets[r] = line[r], log_dets[r] if has_gaps else log_det
