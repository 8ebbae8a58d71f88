"""A positive family whose start is estimated instead of being fixed at zero."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import optimize

from bicpick.distributions.family import NOT_CONVERGED, UNBOUNDED, Estimate, NoFitError, ParametricFamily
from bicpick.distributions.optimiser import resolution
from bicpick.distributions.sample import UnivariateSample

# Distances from the location to the smallest value, in units of the sample's spread.
_GAPS = np.r_[1e-13, 1e-11, 1e-9, np.geomspace(1e-7, 1e3, 21)]


@dataclass(frozen=True)
class Shifted(ParametricFamily):
    """The estimate is the best local maximum over locations.

    The global one is often infinite: a density with a pole at its start can put that pole on the
    smallest value.
    """

    plain: ParametricFamily

    def estimate(self, sample: UnivariateSample) -> Estimate:
        rows = sample.rows

        @cache
        def at(log_gap: float) -> Estimate | None:
            try:
                return self.plain.estimate(sample.starting_at(np.exp(log_gap)))
            except NoFitError:
                return None

        def profile(log_gap: float) -> float:
            estimate = at(log_gap)
            return -np.inf if estimate is None else estimate.log_likelihood

        grid = np.log(_GAPS * rows.middle[1])
        log_likelihoods = np.array([profile(log_gap) for log_gap in grid])
        if not np.isfinite(log_likelihoods).any():
            raise NoFitError(NOT_CONVERGED)
        noise = 100 * resolution(log_likelihoods.max(), rows.n_obs)
        rises = np.diff(log_likelihoods)
        peaks = [i for i in range(1, grid.size - 1) if rises[i - 1] > noise and rises[i] <= noise]
        found = [
            optimize.minimize_scalar(lambda g: -profile(g), bounds=(grid[i - 1], grid[i + 1]), method="bounded").x
            for i in peaks
        ]
        if abs(rises[0]) < 1e-3 + 1e-10 * rows.n_obs and rises[1] <= noise:  # A finite maximum on the edge.
            found.append(grid[0])
        best = max(found, key=profile, default=None)
        if rises[-1] > 0 and (best is None or log_likelihoods[-1] > profile(best)):
            raise NoFitError("degenerate: its location runs off to minus infinity")
        if best is None or (estimate := at(best)) is None:
            raise NoFitError(UNBOUNDED)
        location = min(rows.least - np.exp(best), np.nextafter(rows.least, -np.inf))
        model = estimate.model.dist(*estimate.model.args, **estimate.model.kwds, loc=location)
        return Estimate(estimate.log_likelihood, {**estimate.parameters, "location": float(location)}, model)


def shifted(plain: ParametricFamily) -> Shifted:
    return Shifted(plain.name, (*plain.parameters, "location"), plain, limits=plain.limits)
