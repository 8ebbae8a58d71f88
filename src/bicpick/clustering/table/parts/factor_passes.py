"""The E-step of factor analysers for rows without gaps, which needs no array of components by rows by factors.

Each form gives the squared Mahalanobis `distances`, with shape (components, rows). With f = (1, factors), its `sums`
are the weighted sums of f x' and of f f' at the factors' expected values.
"""

import numpy as np

from bicpick.clustering.sample import Floats
from bicpick.runtime.workers import block_slices

NEGLIGIBLE = 1e-12  # A smaller membership changes no sum.
_CACHED_PRODUCTS = 400_000


class SharedLoadings:
    """The M-step pools the factors' own sums, so the first component holds those of all.

    `scaled` are the loadings over the noise's variances, and `spreads` the covariances of the factors given a row.
    """

    def __init__(self, values: Floats, means: Floats, noise: Floats, scaled: Floats, spreads: Floats) -> None:
        q, centres = scaled.shape[1], means / noise
        products, offsets = np.vstack([scaled[0], centres]) @ values.T, means @ scaled[0].T
        # A row's expected factors under a component are its scores less that component's shifts.
        self._values, self._scores, self._shifts = values, spreads[0] @ products[:q], offsets @ spreads[0]
        levels = np.vecdot(centres, means) - np.vecdot(offsets, self._shifts)
        self.distances = levels[:, None] - 2 * (products[q:] - offsets @ self._scores)
        self.distances -= np.einsum("qr,qr->r", products[:q], self._scores)

    def sums(self, weights: Floats) -> tuple[Floats, Floats]:
        scores, shifts, (k, q) = self._scores, self._shifts, self._shifts.shape
        weighted, totals, own = scores * weights.sum(axis=0), weights.sum(axis=1), weights @ scores.T
        products = np.vstack([weights, weighted]) @ self._values
        cross, gram = np.zeros((k, q + 1, products.shape[1])), np.zeros((k, q + 1, q + 1))
        cross[:, 0], cross[0, 1:] = products[:k], products[k:] - shifts.T @ products[:k]
        gram[:, 0, 0] = totals
        gram[:, 0, 1:] = gram[:, 1:, 0] = own - totals[:, None] * shifts
        gram[0, 1:, 1:] = weighted @ scores.T - own.T @ shifts - shifts.T @ gram[:, 0, 1:]
        return cross, gram


class OwnLoadings:
    """Each component sums only over the rows that it has a share of."""

    def __init__(self, values: Floats, means: Floats, noise: Floats, scaled: Floats, spreads: Floats) -> None:
        (k, q, d), centres = scaled.shape, means / noise
        self._values, self._means, self._slopes = values, means, spreads @ scaled
        variances, axes = np.linalg.eigh(np.nan_to_num(spreads))
        roots = (axes * np.sqrt(np.abs(variances))[:, None]).mT @ scaled
        offsets, levels = roots @ means[:, :, None], np.vecdot(centres, means)[:, None]
        lines = np.vstack([-2 * centres, roots.reshape(k * q, d)])
        self.distances = np.empty((k, len(values)))
        for rows in block_slices(len(values), _CACHED_PRODUCTS // len(lines) + 256):
            products = lines @ values[rows].T
            along = products[k:].reshape(k, q, rows.stop - rows.start)
            along -= offsets
            self.distances[:, rows] = levels + products[:k] - np.einsum("cqr,cqr->cr", along, along)

    def sums(self, weights: Floats) -> tuple[Floats, Floats]:
        k, q, d = self._slopes.shape
        cross, gram = np.empty((k, q + 1, d)), np.empty((k, q + 1, q + 1))
        shifts = self._slopes @ self._means[:, :, None]
        for c, is_held in enumerate(weights > NEGLIGIBLE):
            held = slice(None) if 2 * np.count_nonzero(is_held) > len(is_held) else np.flatnonzero(is_held)
            values = self._values[held]
            design = np.ones((q + 1, len(values)))
            design[1:] = self._slopes[c] @ values.T - shifts[c]
            weighted = design * weights[c, held]
            cross[c], gram[c] = weighted @ values, weighted @ design.T
        return cross, gram
