"""Profile likelihood of one function of a family's parameters, as a confidence distribution.

Maximising the likelihood less a penalty that pulls the function towards a target gives an exact point of the profile,
wherever the function ends up. So the profile is traced by moving the target, with no constraint to solve.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.interpolate import PchipInterpolator

from bicpick.distributions.family import Surface, local_maximum, rough_maximum
from bicpick.numerics.newton import Function, guarded, target_bend
from bicpick.numerics.special import Floats

_MOST_STEPS = 50
_STRIDE = 0.6  # In the root of the deviance.
_ENDLESS = 10  # A profile still flat after this many factors of e is taken to stay so.


@dataclass(frozen=True)
class Confidence:
    """`shares` is the confidence that the truth lies below each of `values`.

    Where it starts above 0 or ends below 1, the data set no limit on that side, other than `floor`.
    """

    values: Floats
    shares: Floats
    floor: float

    def at(self, shares: Sequence[float]) -> Floats:
        return np.interp(shares, self.shares, self.values, left=self.floor, right=np.inf)

    def moved(self, distance: float) -> "Confidence":
        return Confidence(self.values + distance, self.shares, self.floor)


def averaged(curves: Sequence[Confidence], weights: Sequence[float]) -> Confidence:
    """The weighted mean of the tail areas (Fletcher and Turek 2012)."""
    values = np.unique(np.concatenate([curve.values for curve in curves]))
    shares = np.average([np.interp(values, curve.values, curve.shares) for curve in curves], axis=0, weights=weights)
    return Confidence(values, shares, min(curve.floor for curve in curves))


class Profiler:
    def __init__(self, surface: Surface, n_obs: float) -> None:
        self.log_likelihood, self.n_obs = guarded(surface.log_likelihood), n_obs
        self.peak = local_maximum(self.log_likelihood, surface.point, n_obs, smooth=True)
        errors = self.peak.steps.T / np.sqrt(target_bend(self.peak.value, n_obs))
        self.errors = np.r_[errors, -errors]

    def confidence(self, function: Function, tail: float, *, is_edge: bool) -> Confidence:
        """Followed to each side until less than `tail` is left.

        At the edge of a support the deviance is chi-squared with two degrees of freedom, not one.
        """
        reach = 0.05 + (np.sqrt(-2 * np.log(2 * tail)) if is_edge else -special.ndtri(tail))
        function, point = guarded(function), self.peak.point
        estimate = function(point)
        is_positive = estimate > 0 and not any(-np.inf < function(point + 30 * error) < 0 for error in self.errors)
        along = guarded(lambda theta: np.log(function(theta) / estimate) if is_positive else function(theta) - estimate)
        moves = np.abs([along(point + error) for error in self.errors])
        error = moves[np.isfinite(moves)].max(initial=0) or 1e-3
        (down, below, open_below), (up, above, open_above) = (
            self._side(lambda theta, sign=sign: sign * along(theta), error, reach, is_positive)  # type: ignore[misc]
            for sign in (-1, 1)
        )
        roots, distances = np.r_[-down[:0:-1], up], np.r_[-below[:0:-1], above]
        if roots.size > 1:
            curve, roots = PchipInterpolator(roots, distances), np.union1d(np.linspace(roots[0], roots[-1], 1000), 0)
            distances = curve(roots)
        values = estimate * np.exp(distances) if is_positive else estimate + distances
        tails = np.exp(-(roots**2) / 2) / 2 if is_edge else special.ndtr(-np.abs(roots))
        shares = np.where(roots < 0, tails, 1 - tails)
        values = np.r_[np.nextafter(values[0], -np.inf), values, np.nextafter(values[-1], np.inf)]
        shares = np.r_[shares[0] * open_below, shares, shares[-1] if open_above else 1]
        return Confidence(values, shares, 0.0 if is_positive else -np.inf)

    def _side(self, distance_at: Function, error: float, reach: float, is_log: bool) -> tuple[Floats, Floats, bool]:
        """Roots of the deviance at increasing distances, and whether the profile goes on without reaching `reach`."""
        roots, distances, step = [0.0], [0.0], _STRIDE * error
        point, heading, reached = self.peak.point, np.zeros_like(self.peak.point), 0.0
        for _ in range(_MOST_STEPS):

            def pulled(theta: Floats, target: float = reached + step, width: float = step / 3) -> float:
                value = self.log_likelihood(theta) - np.square((distance_at(theta) - target) / width) / 2
                return value if np.isfinite(value) else -np.inf

            start = max(point, point + heading * step, key=pulled)
            found = rough_maximum(pulled, start, self.n_obs).point
            root, moved = (
                np.sqrt(2 * max(self.peak.value - self.log_likelihood(found), 0)),
                distance_at(found) - reached,
            )
            rise = root - roots[-1]
            if not moved > step / 10 or rise > 2 * _STRIDE:  # The pull was too weak for the slope, or too far.
                step /= 4
                if step < 1e-4 * min(error, reached or error):  # The parameters can go no further.
                    return np.array(roots), np.array(distances), is_log and reached > _ENDLESS
                continue
            point, heading, reached = found, (found - point) / moved, reached + moved
            if rise > 1e-4:
                roots.append(root)
                distances.append(reached)
            if root >= reach:
                return np.array(roots), np.array(distances), False
            if reached > (20 * _ENDLESS if is_log else 1e9 * error):
                break
            step = min(step, 1.5 * moved) * min(_STRIDE / max(rise, 1e-9), 3)
        return np.array(roots), np.array(distances), True
