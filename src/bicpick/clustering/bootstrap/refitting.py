"""`Refitter`: the short search that the bootstrap gives to each replicate, and to the observed table alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.em.iteration import Stopping
from bicpick.clustering.em.mixture import Mixture, Solution
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.search.moves import Moves

_QUICK = Stopping(tolerance=1e-2, patience=6.0, most_cycles=40)
_THOROUGH = Stopping(tolerance=1e-3, patience=20.0, most_cycles=100)
_LEAST_GAIN, _PATIENCE, _MOST_CYCLES = 1e-5, 50.0, 300


@dataclass(frozen=True, eq=False)
class Refitter:
    """Each method gives None if every start collapses."""

    mixture: Mixture
    moves: Moves
    stop: NDArray[np.int64]
    is_thorough: bool = False

    def converged(self, starts: Sequence[Any], sample: Sample) -> Solution | None:
        return self._best(starts, sample, Stopping(max(_LEAST_GAIN, self.mixture.least_gain), _PATIENCE, _MOST_CYCLES))

    def quick(self, starts: Sequence[Any], sample: Sample) -> Solution | None:
        return self._best(starts, sample, _THOROUGH if self.is_thorough else _QUICK)

    def grown(self, parameters: Floats, sample: Sample, random: np.random.Generator) -> Solution | None:
        """With one more component. Each is split in turn, and some again at random.

        A thorough search has more of those, with cuts at gaps and a component at the row that fits worst.
        """
        most = max(3, math.ceil(1.5 * len(parameters))) + 6 * self.is_thorough
        own, dear = self.moves.upward(self.mixture, parameters, sample, 1, most, self.is_thorough, random)
        return self.quick(own + dear, sample)

    def merged(self, parameters: Floats, sample: Sample, most: int) -> list[Any]:
        """Starts with one component fewer."""
        return self.moves.downward(self.mixture, parameters, sample, 1, most)

    def starts(self, sample: Sample, *solutions: Solution | None) -> list[Any]:
        return [self.mixture.as_start(solution.parameters, sample) for solution in solutions if solution]

    def _best(self, starts: Sequence[Any], sample: Sample, stopping: Stopping) -> Solution | None:
        return self.mixture.best_run(starts, sample, stopping, -math.inf, self.stop) if starts else None
