"""The treatment that suits a partition of the rows. It is only proposed: the search scores it like any candidate."""

import math

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.sample import MOST_FULL_COLUMNS, Floats, Sample
from bicpick.clustering.table.parts.counts import NegativeBinomials
from bicpick.clustering.table.parts.items import Categories, Ratings
from bicpick.clustering.table.powers import Transform, best_powers, residuals
from bicpick.clustering.table.treatment import Assumptions
from bicpick.clustering.table.variables import CATEGORICAL, CONTINUOUS, COUNT, ORDINAL, TableColumns


def plain_assumptions(columns: TableColumns) -> Assumptions:
    return Assumptions((1.0,) * len(columns.fields))


@np.errstate(all="ignore")
def proposed(columns: TableColumns, sample: Sample, weights: Floats) -> Assumptions:
    """`weights` are memberships times frequencies. The background is as large as these components allow."""
    penalty, labels, measured = math.log(sample.n_obs), weights.argmax(axis=0), columns.types == CONTINUOUS
    powers, own = np.ones(len(measured)), Sample(sample.values[:, measured], sample.frequencies)
    if measured.any():
        powers[measured] = best_powers(own, labels, penalty)
    if len(weights) == 1:
        return Assumptions(tuple(powers.tolist()))
    evidence, is_free = evidence_of_difference(columns, sample, weights, powers)
    is_idle = evidence < 2 * math.log(len(evidence))
    if 1 < measured.sum() <= MOST_FULL_COLUMNS and is_idle[measured].any():
        # The background is independent of everything, so a column that is related to another cannot join it.
        gaps = residuals(Transform.of(own, powers[measured]).apply(own.values)[0], own.frequencies, labels)
        gaps /= np.linalg.norm(gaps, axis=0) + 1e-300
        closest = np.square(gaps.T @ gaps - np.eye(gaps.shape[1])).max(axis=0)
        is_idle[measured] &= own.n_obs * closest < penalty + 2 * math.log(gaps.shape[1])
    is_idle &= not (is_idle.all() or columns.is_all_categorical)
    free, background = (frozenset(np.flatnonzero(marks).tolist()) for marks in (is_free & ~is_idle, is_idle))
    return Assumptions(tuple(powers.tolist()), free, background)


@np.errstate(all="ignore")
def evidence_of_difference(
    columns: TableColumns, sample: Sample, weights: Floats, powers: Floats
) -> tuple[Floats, NDArray[np.bool_]]:
    """For each field on its own, the BIC gained by letting it differ between these groups; and the ratings that
    gain more with free probabilities."""
    cost, types = (len(weights) - 1) * math.log(sample.n_obs), columns.types
    evidence, is_free = np.zeros(len(types)), np.zeros(len(types), dtype=bool)
    if (at := types == CONTINUOUS).any():
        own = Sample(sample.values[:, at], sample.frequencies)
        values = Transform.of(own, powers[at]).apply(own.values)[0]
        sizes, values = weights @ ~np.isnan(values), np.nan_to_num(values, copy=False)
        scatter = weights @ np.square(values) - np.square(weights @ values) / (sizes + 1e-300)
        pooled = np.maximum(scatter.sum(axis=0) / sizes.sum(axis=0), 1e-12)
        apart = -np.sum(sizes * np.log((np.abs(scatter) + pooled) / (sizes + 1)), axis=0)
        evidence[at] = np.maximum(-sizes.sum(axis=0) * np.log(pooled) - cost, apart - 2 * cost)
    if (at := types == COUNT).any():
        counts = NegativeBinomials(int(at.sum()))
        rows = counts.read(sample.values[:, at])
        totals, sizes = np.hsplit(weights @ rows.features, 2)
        means, shapes = counts.means_and_shapes(counts.start(rows, weights))
        gains = [
            -totals * np.log1p(shapes / mean) - sizes * shapes * np.log1p(mean / shapes)
            for mean in (means, totals.sum(axis=0) / sizes.sum(axis=0))
        ]
        evidence[at] = 2 * np.sum(gains[0] - gains[1], axis=0) - cost
    if (at := np.isin(types, (ORDINAL, CATEGORICAL))).any():
        n_levels = columns.n_levels[at]
        items, ratings = Categories(n_levels), Ratings(n_levels)
        slots = items.read(sample.values[:, at])
        seen = items.counts(slots, weights) + 1e-12
        pooled = np.log(items.shares(seen.sum(axis=0)))
        gains = [np.log(items.shares(seen)) - pooled]
        evidence[at] = 2 * items.item_totals(np.sum(seen * gains[0], axis=0)) - cost * (n_levels - 1)
        if (is_rating := types[at] == ORDINAL).any():
            gain = np.sum(seen * (ratings.log_probabilities(ratings.start(slots, weights)) - pooled), axis=0)
            ordered = np.where(is_rating, 2 * items.item_totals(gain) - cost, -np.inf)
            is_free[at], evidence[at] = is_rating & (evidence[at] > ordered + 1), np.maximum(evidence[at], ordered)
    return np.nan_to_num(evidence), is_free
