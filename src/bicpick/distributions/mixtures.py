"""Two normal or two lognormal components, for values with two humps.

The likelihood has no greatest value, since a component can shrink onto one row. The fit is the best local maximum
at which each component holds several observations and is wider than their rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from bicpick.distributions.continuous import Continuous, Starts
from bicpick.distributions.family import likelihood
from bicpick.distributions.forms import Density, Form, StandardNormal
from bicpick.distributions.sample import Scaled, Tally, UnivariateSample
from bicpick.distributions.scipy_models import lognormal_mixture, normal_mixture, unfrozen
from bicpick.numerics import newton
from bicpick.numerics.special import Floats

_LEAST_PER_COMPONENT = 5
_CUTS = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)
_EM_STEPS = 25


@dataclass(frozen=True)
class _NormalPair(Form):
    """A standard normal and a second one, with the given log-odds of the first."""

    log_odds: float
    mean: float
    sd: float

    def _mixed(self, first: Floats, second: Floats) -> Floats:
        return np.logaddexp(first + self.log_odds, second) + special.log_expit(-self.log_odds)

    def log_density(self, z: Floats) -> Floats:
        normal = StandardNormal().log_density
        return self._mixed(normal(z), normal((z - self.mean) / self.sd) - np.log(self.sd))

    def log_probability(self, lower: Floats, upper: Floats, width: Floats) -> Floats:
        normal = StandardNormal().log_probability
        second = normal((lower - self.mean) / self.sd, (upper - self.mean) / self.sd, width / self.sd)
        return self._mixed(normal(lower, upper, width), second)


class TwoComponents(Continuous):
    """`theta` is the log-odds of the first component, and each one's mean and the logarithm of its sd."""

    def density(self, scaled: Scaled, theta: Floats) -> Density:
        scale = np.exp(theta[2])
        return Density(_NormalPair(theta[0], (theta[3] - theta[1]) / scale, np.exp(theta[4]) / scale), theta[1], scale)

    def starts(self, rows: Tally) -> Starts:
        """A few steps of EM from each of several cuts, and from a core inside a wider component."""
        (values, counts), (median, spread) = rows.points, rows.middle
        is_first = np.vstack([values <= rows.quantiles(*_CUTS)[:, None], np.abs(values - median) < spread])
        first = np.where(is_first, 0.999, 0.001)
        for _ in range(_EM_STEPS):
            members = np.stack([first, 1 - first]) * counts
            sizes = members.sum(axis=2, keepdims=True)
            means = (members @ values)[..., None] / sizes
            squares = (values - means) ** 2
            variances = (members * squares).sum(axis=2, keepdims=True) / sizes + (spread / 1000) ** 2
            terms = np.log(sizes) - (np.log(variances) + squares / variances) / 2
            first = special.expit(terms[0] - terms[1])
        log_sds = np.log(variances) / 2
        return list(np.hstack([np.log(sizes[0] / sizes[1]), means[0], log_sds[0], means[1], log_sds[1]]))

    def has_run_away(self, theta: Floats, scaled: Scaled) -> bool:
        if not scaled.rows.n_obs * special.expit(-abs(theta[0])) >= _LEAST_PER_COMPONENT:
            return True
        values = scaled.rows.points[0]
        near = (
            np.searchsorted(values, mean + np.exp(log_sd) * np.array([-3, 3]))
            for mean, log_sd in theta[1:].reshape(2, 2)
        )
        return any(last - first < _LEAST_PER_COMPONENT for first, last in near)

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        origin = scaled.centre if self.axis == "line" else np.log(scaled.centre)
        (log_odds, *first), (_, *second) = sorted(
            [(theta[0], *theta[1:3]), (-theta[0], *theta[3:])], key=lambda component: component[1]
        )
        pairs = ((origin + scaled.unit * mean, scaled.unit * np.exp(log_sd)) for mean, log_sd in (first, second))
        return special.expit(log_odds), *(value for pair in pairs for value in pair)

    def rough_log_likelihood(self, sample: UnivariateSample) -> float:
        """Nearly the maximum, at a small part of the cost of the fit; minus infinity if EM finds just one hump."""
        scaled = sample.on(self.axis)
        rough = likelihood(partial(self.density, scaled), scaled.rows.sketch, sample)
        starts = [s for s in map(np.array, self.starts(scaled.rows.sketch)) if not self.has_run_away(s, scaled)]
        start = max(starts, key=rough, default=None)
        if start is None or not has_two_humps(*self.values(start, scaled, sample)):
            return -np.inf
        n_steps = 3 * bool(np.isinf(sample.rows.width).any() or sample.rows.window is not None)  # EM ignored these.
        return newton.maximise(rough, start, scaled.rows.n_obs, n_steps, 8).value + scaled.log_jacobian


def has_two_humps(weight: float, mean1: float, sd1: float, mean2: float, sd2: float) -> bool:
    """Whether the density of two normals dips between their means."""
    heights = normal_mixture.logpdf(np.linspace(mean1, mean2, 400), weight, mean1, sd1, mean2, sd2)
    rises = np.diff(heights) > 0
    return bool(np.any(~rises[:-1] & rises[1:]))


MIXTURES = (
    TwoComponents("normal_mixture", ("weight", "mean1", "sd1", "mean2", "sd2"), unfrozen(normal_mixture), n_starts=3),
    TwoComponents(
        "lognormal_mixture",
        ("weight", "meanlog1", "sdlog1", "meanlog2", "sdlog2"),
        unfrozen(lognormal_mixture),
        axis="log",
        n_starts=3,
        twin="normal_mixture",
    ),
)
