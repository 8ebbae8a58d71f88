"""Counts: negative binomials with a mean for each component, and for each column one dispersion."""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, zeta

from bicpick.clustering.sample import Floats, Labels
from bicpick.clustering.table.parts.base import Expectation, Part, Places

_LOG_SHAPES = (-7.0, 14.0)  # The upper end is as good as a Poisson.
_TINY = 1e-9


class CountRows(NamedTuple):
    """`features` are the counts, 0 for a gap, beside whether each was observed.

    `levels` are the distinct counts of each column in turn, `owners` their columns, and `places` each cell's level.
    """

    features: Floats
    levels: Floats
    owners: Places
    places: Places


class NegativeBinomials(Part):
    """The parameters are the square roots of the means, and then the logarithms of the shapes."""

    def __init__(self, n_columns: int) -> None:
        self.n_columns, self.size = n_columns, 2 * n_columns

    def read(self, values: Floats) -> CountRows:
        counts = np.nan_to_num(values)  # A 0 adds nothing to the terms that need the levels.
        levels, places = zip(*(np.unique(column, return_inverse=True) for column in counts.T), strict=True)
        sizes = [len(own) for own in levels]
        owners, firsts = np.repeat(np.arange(self.n_columns), sizes), np.cumsum([0, *sizes[:-1]])
        features = np.hstack([counts, ~np.isnan(values)])
        return CountRows(features, np.concatenate(levels), owners, np.column_stack(places) + firsts)

    def parameter_counts(self, n_components: int) -> dict[str, int]:
        return {"means": n_components * self.n_columns, "dispersions": self.n_columns}

    def means_and_shapes(self, parameters: Floats) -> tuple[Floats, Floats]:
        d = self.n_columns
        return np.square(parameters[:, :d]) + _TINY, np.exp(parameters[0, d:].clip(*_LOG_SHAPES))

    def expect(self, parameters: Floats, rows: CountRows) -> Expectation:
        means, shapes = self.means_and_shapes(parameters)
        own, levels = shapes[rows.owners], rows.levels
        constants = (gammaln(levels + own) - gammaln(own) - gammaln(levels + 1))[rows.places].sum(axis=1)
        slopes = np.hstack([-np.log1p(shapes / means), -shapes * np.log1p(means / shapes)])

        def statistics(weights: Floats) -> Floats:
            """The sums of the features, and in the first line the derivatives by the shapes that need each count."""
            times = np.bincount(rows.places.ravel(), weights.sum(axis=0).repeat(self.n_columns), len(levels))
            sums = np.zeros((len(weights), 4, self.n_columns))
            sums[:, :2] = (weights @ rows.features).reshape(len(weights), 2, -1)
            sums[0, 2] = np.bincount(rows.owners, times * (digamma(levels + own) - digamma(own)))
            sums[0, 3] = np.bincount(rows.owners, times * (zeta(2, levels + own) - zeta(2, own)))
            return sums.reshape(len(weights), -1)

        return slopes @ rows.features.T + constants, statistics

    def contrast(self, parameters: Floats, sides: Floats, rows: CountRows, at: Places) -> tuple[Floats, float]:
        """On the scale of square roots, where a count's spread no longer grows with its mean."""
        means, shapes = self.means_and_shapes(parameters)
        counts, is_seen = np.hsplit(rows.features[at], 2)
        centres, own = (np.sqrt(shapes) * np.arcsinh(np.sqrt((each + 0.375) / shapes)) for each in (means, counts))
        middles = sides @ centres
        slopes = (middles[1] - middles[0]) / (1 / 4 + np.mean(sides @ np.square(centres) - np.square(middles), axis=0))
        return (own - middles.mean(axis=0)) * is_seen @ slopes, float(np.abs(slopes).max() / 2)

    def maximise(self, statistics: Floats, parameters: Floats) -> Floats:
        """The means in closed form, and a Newton step for each log-shape."""
        totals, sizes, firsts, seconds = statistics.reshape(len(statistics), 4, -1).swapaxes(0, 1)
        means, shapes = totals / (sizes + _TINY), self.means_and_shapes(parameters)[1]
        slope = firsts[0] - np.sum(sizes * np.log1p(means / shapes), axis=0)
        bend = seconds[0] + np.sum(totals / (shapes * (means + shapes)), axis=0)
        step = slope / np.maximum(-shapes * bend - slope, np.abs(slope) + 1e-300)
        return np.hstack([np.sqrt(means), np.broadcast_to((np.log(shapes) + step).clip(*_LOG_SHAPES), means.shape)])

    def start(self, rows: CountRows, memberships: Floats) -> Floats:
        """By the method of moments."""
        totals, sizes = np.hsplit(memberships @ rows.features, 2)
        means = (totals + 0.1) / (sizes + 0.1)
        squares = memberships @ np.square(rows.features[:, : self.n_columns])
        excess = np.sum((squares - totals * (means + 1)) / (means + 1), axis=0)
        dispersions = excess / np.sum(totals * means / (means + 1) + _TINY, axis=0)
        return np.hstack([np.sqrt(means), np.broadcast_to(-np.log(dispersions.clip(1e-2, 10)), means.shape)])

    def sample(self, parameters: Floats, labels: Labels, random: np.random.Generator) -> Floats:
        means, shapes = self.means_and_shapes(parameters)
        return random.negative_binomial(shapes, shapes / (shapes + means[labels])).astype(np.float64)
