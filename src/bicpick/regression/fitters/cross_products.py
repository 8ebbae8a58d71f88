"""The cross-products of many more vectors than they have entries, worked out only as far as a search asks."""

import numpy as np

from bicpick.regression.model_space import Floats

_MOST_CELLS = 4_000_000


class CrossProducts:
    def __init__(self, vectors: Floats) -> None:
        self.vectors, self.squares = vectors, np.einsum("ij,ij->i", vectors, vectors)
        self._known: dict[int, Floats] = {}

    def of(self, places: list[int]) -> Floats:
        """These vectors by all of them."""
        if len(self._known) * len(self.vectors) > _MOST_CELLS:
            self._known = {place: self._known[place] for place in places if place in self._known}
        if new := [place for place in places if place not in self._known]:
            self._known.update(zip(new, (self.vectors @ self.vectors[new].T).T.copy(), strict=True))
        return np.array([self._known[place] for place in places])
