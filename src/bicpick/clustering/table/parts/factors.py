"""Measurements whose covariance is low rank plus diagonal: factor analysers (McNicholas and Murphy 2008).

No matrix of columns by columns is ever formed, so there may be many more columns than rows. EM is sped up by
letting the factors have any mean and covariance, and then standardising them (Liu, Rubin and Wu 1998).
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bicpick.clustering.sample import Floats, Labels
from bicpick.clustering.table.parts import factor_passes
from bicpick.clustering.table.parts.base import Expectation, Part, Places, member_gaps
from bicpick.clustering.table.parts.factor_passes import NEGLIGIBLE, OwnLoadings, SharedLoadings
from bicpick.clustering.table.parts.tails import FIRST_TAIL, Dimensions, Tails, next_tail
from bicpick.runtime.jit import kernel

_LEAST_ROWS = 3  # Beyond one for each loading of a column that is a component's own.
_USEFUL_DF = 50
_SPARE_AXES = 4  # The leading axes come out sooner among a few more.


class FactorRows(NamedTuple):
    """`values` has 0 for a gap. Row r has the gaps marked in `gaps[patterns[r]]`; `gaps` is None if no row has any."""

    values: Floats
    squares: Floats
    gaps: Floats | None
    patterns: Any
    dimensions: Dimensions


class Factors(Part):
    """Each component has its means, and loadings on `rank` factors, which all may share. All share the noise.

    A component's parameters are the means, each factor's loadings, the noise's standard deviations, and the tail.
    If it `holds_means`, the means differ only along the shared factors (Baek, McLachlan and Flack 2010). A further
    component then costs a parameter per factor, not per column, which lets BIC see groups in a wide table.
    The columns are standardised, and `floor` is the least variance of each one's noise.
    """

    def __init__(
        self,
        floor: Floats,
        rank: int = 0,
        *,
        is_shared: bool = True,
        has_tails: bool = False,
        holds_means: bool = False,
    ) -> None:
        self.holds_means = holds_means
        self.floor, self.rank, self.is_shared, self.has_tails = floor, rank, is_shared, has_tails
        self.size = (rank + 2) * len(floor) + 1

    def read(self, values: Floats) -> FactorRows:
        if not (is_gap := np.isnan(values)).any():
            filled = np.ascontiguousarray(values)
            return FactorRows(filled, np.square(filled), None, None, Dimensions(~is_gap))
        filled = np.where(is_gap, 0, values).copy("C")
        _, firsts, patterns = np.unique(np.packbits(is_gap, axis=1), return_index=True, return_inverse=True, axis=0)
        return FactorRows(filled, np.square(filled), is_gap[firsts] * 1.0, patterns, Dimensions(~is_gap))

    def parameter_counts(self, n_components: int) -> dict[str, int]:
        d, q = len(self.floor), self.rank
        loadings = (1 if self.is_shared else n_components) * (d * q - q * (q - 1) // 2)
        return {
            "means": d + (n_components - 1) * (q if self.holds_means else d),
            "covariances": loadings + d,
            **({"tail weight": 1} if self.has_tails else {}),
        }

    def rows_needed(self, n_components: int) -> int:
        for_tails = self._n_exact(n_components) * (1 + 2 * len(self.floor) / _USEFUL_DF) * self.has_tails
        return max(2 * (self._n_exact(n_components) + n_components * (not self.is_shared) * 2), math.ceil(for_tails))

    def _n_exact(self, n_components: int) -> int:
        """The rows that can be fitted exactly. A t's likelihood is unbounded if their cells outweigh df x the rest."""
        return self.rank + 1 if self.holds_means else n_components + self.rank * (1 if self.is_shared else n_components)

    def unpacked(self, parameters: Floats) -> tuple[Floats, Floats, Floats]:
        """Means (components, columns), loadings (1 or components, factors, columns), and the noise's variances."""
        lines = parameters[:, :-1].reshape(len(parameters), self.rank + 2, -1)
        loadings = lines[: 1 if self.is_shared else None, 1:-1]
        return lines[:, 0], loadings, np.maximum(np.square(lines[0, -1]), self.floor)

    def packed(self, means: Floats, loadings: Floats, noise: Floats, tail: float) -> Floats:
        parameters, d = np.empty((len(means), self.size)), len(noise)
        parameters[:, :d], parameters[:, d : -d - 1] = means, loadings.reshape(len(loadings), self.rank * d)
        parameters[:, -d - 1 : -1], parameters[:, -1] = np.sqrt(np.maximum(noise, self.floor)), tail
        return parameters

    def expect(self, parameters: Floats, rows: FactorRows) -> Expectation:
        means, loadings, noise = self.unpacked(parameters)
        (n_rows, d), q, at = rows.values.shape, self.rank, rows.patterns
        scaled, centres = loadings / noise, means / noise
        if rows.gaps is None:
            inner = scaled @ loadings.mT + np.eye(q)
            spreads: Any = np.linalg.inv(inner)
            log_dets = np.linalg.slogdet(inner)[1] + np.log(noise).sum()
            form = (SharedLoadings if len(loadings) == 1 else OwnLoadings)(rows.values, means, noise, scaled, spreads)
            tails = Tails(parameters[0, -1], form.distances + rows.squares @ (1 / noise), rows.dimensions)
            return tails.log_density(log_dets[:, None]), partial(_complete_sums, rows, form, tails, spreads)
        # Sums over a row's observed columns, for each pattern of gaps: (components, patterns, ...).
        seen = 1 - rows.gaps
        levels, offsets = (centres * means) @ seen.T, seen @ (scaled * means[:, None]).mT
        pairs = (scaled[:, :, None] * loadings[:, None]).reshape(len(scaled), q * q, d)
        inner = (seen @ pairs.mT).reshape(len(scaled), len(seen), q, q) + np.eye(q)
        spreads, log_dets = np.linalg.inv(inner), np.linalg.slogdet(inner)[1] + seen @ np.log(noise)
        along = (scaled.reshape(len(scaled) * q, d) @ rows.values.T).reshape(len(scaled), q, n_rows)
        distances = rows.squares @ (1 / noise) - 2 * centres @ rows.values.T + levels[:, at]
        scores = _scores_by_pattern(along, offsets.copy("C"), np.array(spreads, np.float64, order="C"), at, distances)
        tails = Tails(parameters[0, -1], distances, rows.dimensions)
        return tails.log_density(log_dets[:, at]), partial(self._sums, parameters, rows, tails, scores, spreads)

    def contrast(self, parameters: Floats, sides: Floats, rows: FactorRows, at: Places) -> tuple[Floats, float]:
        """Fisher's discriminant. The clusters' mean covariance has the factors of all their components."""
        (means, loadings, noise), shares = self.unpacked(parameters), sides.mean(axis=0)
        loadings = loadings if self.is_shared else (loadings * np.sqrt(shares)[:, None, None])[shares > 0]
        loadings = np.vstack([*loadings, member_gaps(means, sides)])
        both = Factors(self.floor, len(loadings))
        values = rows.values[at]
        own = both.read(values if rows.gaps is None else np.where(rows.gaps[rows.patterns[at]], np.nan, values))
        return np.diff(both.expect(both.packed(sides @ means, loadings[None], noise, 0), own)[0], axis=0)[0], 0.0

    def _sums(
        self, parameters: Floats, rows: Any, tails: Tails, scores: Floats, spreads: Any, memberships: Floats
    ) -> Floats:
        """For rows with gaps."""
        (weights, derivatives), (k, n_rows, q), d = tails.weighted(memberships), scores.shape, len(self.floor)
        design = np.concatenate([np.ones((k, n_rows, 1)), scores], axis=2)
        cross = ((design.mT * weights[:, None]).reshape(-1, n_rows) @ rows.values).reshape(k, q + 1, d)
        means, loadings, noise = self.unpacked(parameters)
        each, held = _grams_by_pattern(design, weights.copy("C"), memberships.copy("C"), rows.patterns, len(rows.gaps))
        each[:, :, 1:, 1:] += held[..., None, None] * spreads
        of_gaps = (each.reshape(*held.shape, -1).mT @ rows.gaps).reshape(k, q + 1, q + 1, d)
        lines = np.concatenate([means[:, None], np.broadcast_to(loadings, (k, q, d))], axis=1)
        expected = np.einsum("cabj,cbj->caj", of_gaps, lines)
        squares = np.sum(expected * lines, axis=1) + held @ rows.gaps * noise
        squares[0] += weights.sum(axis=0) @ rows.squares
        return _statistics(cross + expected, squares, each.sum(axis=1), memberships.sum(axis=1), derivatives)

    def maximise(self, statistics: Floats, parameters: Floats) -> Floats:
        k, q, d = len(statistics), self.rank, len(self.floor)
        lines, sizes = statistics[:, : (q + 2) * d].reshape(k, q + 2, d), statistics[:, -3]
        gram = statistics[:, (q + 2) * d : -3].reshape(k, q + 1, q + 1)
        if not (np.isfinite(gram).all() and sizes.min() > (0.5 if self.is_shared else q + _LEAST_ROWS)):
            return parameters * np.nan
        weights, totals = gram[:, 0, 0], gram[:, 1:, :1]
        means = lines[:, 0] / weights[:, None]
        cross, scatter = (
            lines[:, 1:-1] - totals * means[:, None],
            gram[:, 1:, 1:] - totals * totals.mT / gram[:, :1, :1],
        )
        if self.is_shared:
            cross, scatter, sizes = (each.sum(axis=0, keepdims=True) for each in (cross, scatter, sizes))
        left = lines[:, -1].sum(axis=0) - weights @ np.square(means)
        if self.holds_means:
            # One regression of the columns on the factors, each component's own mean of them included.
            (before, loadings, noise), shares = self.unpacked(parameters), weights / weights.sum()
            scaled = loadings[0] / noise
            places = before @ scaled.T @ np.linalg.pinv(scaled @ loadings[0].T) + totals[:, :, 0] / weights[:, None]
            places, gaps = places - shares @ places, means - shares @ means
            total_cross = cross[0] + places.T * weights @ gaps
            slopes = np.linalg.solve(scatter[0] + places.T * weights @ places, total_cross)
            left += weights @ np.square(gaps) - np.sum(slopes * total_cross, axis=0)
            means, cross = shares @ means + places @ slopes, scatter @ slopes
        variances, axes = np.linalg.eigh(scatter)
        explained = (axes / np.sqrt(variances)[:, None]) @ axes.mT @ cross
        left -= 0 if self.holds_means else np.einsum("cqj,cqj->j", explained, explained)
        scale = sizes.sum() / weights.sum()  # For Student t's, this reaches the same maximum sooner.
        loadings = explained * np.sqrt(scale / sizes)[:, None, None]
        tail = min(next_tail(parameters[0, -1], *statistics[0, -2:]), self._heaviest_tail(k, sizes.sum()))
        return self.packed(means, loadings, left / weights.sum(), tail)

    def _heaviest_tail(self, n_components: int, n_obs: float) -> float:
        return max(n_obs / self._n_exact(n_components) - 1, 0) / (2 * len(self.floor)) * self.has_tails

    def start(self, rows: FactorRows, memberships: Floats) -> Floats:
        """Probabilistic principal components of the rows less their components' means."""
        if self.holds_means and len(memberships) > 1:
            alike = self.start(rows, memberships.sum(axis=0, keepdims=True)).repeat(len(memberships), axis=0)
            return self.maximise(self.expect(alike, rows)[1](memberships), alike)
        seen = None if rows.gaps is None else 1 - rows.gaps[rows.patterns]
        sizes = (memberships.sum(axis=1, keepdims=True) if seen is None else memberships @ seen) + 1e-9
        means, labels, weights = memberships @ rows.values / sizes, memberships.argmax(axis=0), memberships.sum(axis=0)
        within = (weights @ rows.squares - np.sum(sizes * np.square(means), axis=0)) / sizes.sum(axis=0)
        scales = np.sqrt(np.maximum(within, self.floor))
        groups = [labels >= 0] if self.is_shared else [labels == c for c in range(len(means))]
        loadings = np.zeros((len(groups), self.rank, len(scales)))
        for own, group in zip(loadings, groups if self.rank else (), strict=False):
            gaps = rows.values[group]
            gaps -= means[labels[group]]
            gaps *= np.sqrt(weights[group] / weights[group].sum())[:, None]
            gaps *= 1 / scales if seen is None else seen[group] / scales
            variances, axes = leading_axes(gaps, self.rank)
            rest = max((len(scales) - variances.sum()) / (len(scales) - self.rank), 0)
            own[: len(axes)] = axes * np.sqrt(np.maximum(variances - rest, variances / 10))[:, None]
        shares = np.array([weights[group].sum() for group in groups]) / weights.sum()
        left = np.maximum(1 - np.einsum("c,cqj->j", shares, np.square(loadings)), 0.01)
        tail = min(FIRST_TAIL, self._heaviest_tail(len(means), weights.sum()))
        return self.packed(means, loadings * scales, left * np.square(scales), tail)

    def sample(self, parameters: Floats, labels: Labels, random: np.random.Generator) -> Floats:
        means, loadings, noise = self.unpacked(parameters)
        rows = random.normal(size=(len(labels), len(noise))) * np.sqrt(noise)
        for c in range(len(means)):
            rows[labels == c] += random.normal(size=(np.sum(labels == c), self.rank)) @ loadings[c % len(loadings)]
        if tail := parameters[0, -1]:
            rows /= np.sqrt(random.chisquare(1 / tail, (len(labels), 1)) * tail)
        return rows + means[labels]


def _complete_sums(
    rows: FactorRows, form: SharedLoadings | OwnLoadings, tails: Tails, spreads: Floats, memberships: Floats
) -> Floats:
    (weights, derivatives), sizes = tails.weighted(memberships), memberships.sum(axis=1)
    (cross, gram), squares = form.sums(weights), np.zeros((len(sizes), rows.values.shape[1]))
    squares[0] = weights.sum(axis=0) @ rows.squares
    gram[:, 1:, 1:] += sizes[:, None, None] * spreads
    return _statistics(cross, squares, gram, sizes, derivatives)


def _statistics(cross: Floats, squares: Floats, gram: Floats, sizes: Floats, derivatives: Any) -> Floats:
    """With f = (1, factors), the expected sums of f x', x^2 and f f'; the size; and the derivatives by df."""
    ends = np.column_stack([sizes, np.broadcast_to(derivatives, (len(sizes), 2))])
    return np.concatenate([cross.reshape(len(sizes), -1), squares, gram.reshape(len(sizes), -1), ends], axis=1)


@kernel
def _scores_by_pattern(along: Floats, offsets: Floats, spreads: Floats, patterns: Places, distances: Floats) -> Floats:
    """Each row's expected factors under each component. What they explain is taken off the `distances`."""
    scores = np.zeros((len(offsets), len(patterns), along.shape[1]))
    for c in range(len(offsets)):
        own = min(c, len(along) - 1)
        for r, at in enumerate(patterns):
            for a in range(along.shape[1]):
                total = 0.0
                for b in range(along.shape[1]):
                    total += spreads[own, at, a, b] * (along[own, b, r] - offsets[c, at, b])
                scores[c, r, a] = total
                distances[c, r] -= total * (along[own, a, r] - offsets[c, at, a])
    return scores


@kernel(calls=[factor_passes])
def _grams_by_pattern(
    design: Floats, weights: Floats, memberships: Floats, patterns: Places, n_patterns: int
) -> tuple[Floats, Floats]:
    """For each component and pattern of gaps, the weighted cross-products of `design` and the sum of memberships."""
    k, _, size = design.shape
    grams, sizes = np.zeros((k, n_patterns, size, size)), np.zeros((k, n_patterns))
    for c in range(k):
        for r, at in enumerate(patterns):
            sizes[c, at] += memberships[c, r]
            for a in range(size if memberships[c, r] > NEGLIGIBLE else 0):
                for b in range(size):
                    grams[c, at, a, b] += weights[c, r] * design[c, r, a] * design[c, r, b]
    return grams, sizes


def leading_axes(rows: Floats, rank: int) -> tuple[Floats, Floats]:
    """Roughly the largest eigenvalues of `rows.T @ rows`, and their eigenvectors as lines, by subspace iteration."""
    basis = rows[:: max(len(rows) // (rank + _SPARE_AXES), 1)][: rank + _SPARE_AXES].T
    for _ in range(2):
        basis = rows.T @ np.linalg.qr(rows @ basis)[0]
    variances, turn = np.linalg.eigh(basis.T @ basis)
    variances = np.maximum(variances[::-1][:rank], 1e-300)
    return variances, (basis @ turn[:, ::-1][:, :rank] / np.sqrt(variances)).T
