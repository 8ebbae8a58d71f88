"""Standard densities, and the log-likelihood of rows under one that is shifted and scaled."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from bicpick.distributions.sample import Tally
from bicpick.numerics import special as accurate
from bicpick.numerics.special import LOG_2PI, Floats, log_between, log_tail, stirling_error

_NARROW = 0.01  # Below this width the two-point Gauss rule is good to about 1e-11.
_LEAST_SHARE = 1e-5  # A smaller share of a tail has lost too many digits in the subtraction.
_LAGUERRE_NODES, _LAGUERRE_WEIGHTS = special.roots_laguerre(16)
_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = special.roots_legendre(10)


class Form:
    """A density with a width of about one. Unless `log_sf` is overridden, it is symmetric about zero."""

    smooth: ClassVar[bool] = True

    def log_density(self, z: Floats) -> Floats:
        raise NotImplementedError

    def log_cdf(self, z: Floats) -> Floats:
        raise NotImplementedError

    def log_sf(self, z: Floats) -> Floats:
        return self.log_cdf(-z)

    def log_probability(self, lower: Floats, upper: Floats, width: Floats) -> Floats:
        """Of each interval, however narrow it is and however far out."""
        if not (self.smooth and (narrow := width < _NARROW).any()):
            return self._by_difference(lower, upper, width)
        result, wide = np.empty(lower.shape), ~narrow
        result[narrow], change = self._integrated(lower[narrow], width[narrow])
        wide[narrow] = change > _NARROW
        if wide.any():
            result[wide] = self._by_difference(lower[wide], upper[wide], width[wide])
        return result

    def cdf(self, z: Floats) -> Floats:
        return np.exp(self.log_cdf(z))

    def _by_difference(self, lower: Floats, upper: Floats, width: Floats) -> Floats:
        """Of the distribution function, and where that cancels or underflows, of the nearer tail's logarithm."""
        below, upto = self.cdf(np.concatenate([lower, upper])).reshape(2, -1)
        result = np.log(mass := upto - below)
        if (lost := np.flatnonzero(~(mass > _LEAST_SHARE * upto + 1e-250))).size:
            result[lost], log_share = log_between(
                lambda z: self._tail(z, -1), lambda z: self._tail(z, 1), lower[lost], upper[lost]
            )
            if (cancelled := lost[~(log_share > np.log(_LEAST_SHARE)) & np.isfinite(width[lost])]).size:
                result[cancelled] = self._integrated(lower[cancelled], width[cancelled])[0]
        return result

    def _integrated(self, lower: Floats, width: Floats) -> tuple[Floats, Floats]:
        """The two-point Gauss rule, and how much the log-density changes between its points."""
        first, second = (self.log_density(lower + width * (0.5 + side / np.sqrt(12))) for side in (-1, 1))
        change = np.abs(first - second)
        return np.maximum(first, second) + np.log(width * (1 + np.exp(-change)) / 2), change

    def _tail(self, z: Floats, side: int) -> Floats:
        """ln of the tail on one side of `z`. Where that underflows, the density is integrated outwards."""
        result = np.array(self.log_sf(z) if side > 0 else self.log_cdf(z))
        if (lost := result == -np.inf).any():
            start, nudge = z[lost], 1e-6 * np.abs(z[lost])
            reach = nudge / (self.log_density(start) - self.log_density(start + side * nudge))
            log_densities = self.log_density(start[:, None] + side * reach[:, None] * _LAGUERRE_NODES)
            terms = log_densities + _LAGUERRE_NODES + np.log(_LAGUERRE_WEIGHTS)
            tail = np.logaddexp.reduce(terms, axis=1) + np.log(reach)
            result[lost] = np.where(np.isfinite(tail), tail, -np.inf)
        return result


@dataclass(frozen=True)
class Density:
    """One distribution, on the axis of some rows."""

    form: Form
    location: float
    scale: float

    def log_likelihood(self, rows: Tally) -> float:
        """Of one block of rows. Blocks add up."""
        total = 0.0
        if rows.exact.size:
            total += float(rows.exact_counts @ self.form.log_density(self._standard(rows.exact)))
            total -= rows.n_exact * np.log(self.scale)
        if rows.lower.size:
            total += float(rows.counts @ self.log_probability(rows))
        return total

    def log_probability(self, rows: Tally) -> Floats:
        """Of each interval."""
        bounds = self._standard(rows.lower), self._standard(rows.upper)
        return self.form.log_probability(*bounds, rows.width / self.scale)

    def _standard(self, values: Floats) -> Floats:
        return (values - self.location) / self.scale


def is_spike(density: Density, rows: Tally) -> bool:
    """Whether the density has shrunk onto one exact value, so that it is far narrower than the way to the next."""
    if not rows.exact.size:
        return False
    distances = np.abs(rows.exact - density.location)
    nearest = distances.min()
    to_next = distances[distances > nearest].min(initial=rows.middle[1])
    return max(nearest, density.scale) < 1e-3 * to_next


class StandardNormal(Form):
    def log_density(self, z: Floats) -> Floats:
        return -0.5 * (z * z + LOG_2PI)

    def log_cdf(self, z: Floats) -> Floats:
        return special.log_ndtr(z)

    def cdf(self, z: Floats) -> Floats:
        return special.ndtr(z)


class Logistic(Form):
    def log_density(self, z: Floats) -> Floats:
        inward = -np.abs(z)
        return inward - 2 * np.log(1 + np.exp(inward))

    def log_cdf(self, z: Floats) -> Floats:
        return special.log_expit(z)

    def cdf(self, z: Floats) -> Floats:
        return 1 / (1 + np.exp(-z))


class Laplace(Form):
    smooth = False

    def log_density(self, z: Floats) -> Floats:
        return -np.abs(z) - np.log(2)

    def log_cdf(self, z: Floats) -> Floats:
        return np.where(z < 0, z - np.log(2), np.log1p(-np.exp(-np.abs(z)) / 2))

    def cdf(self, z: Floats) -> Floats:
        tail = np.exp(-np.abs(z)) / 2
        return np.where(z < 0, tail, 1 - tail)


class Cauchy(Form):
    def log_density(self, z: Floats) -> Floats:
        return -np.log(np.pi * (1 + z * z))

    def log_cdf(self, z: Floats) -> Floats:
        return np.log(np.arctan2(1, -z) / np.pi)


@dataclass(frozen=True)
class StandardT(Form):
    df: float

    def log_density(self, z: Floats) -> Floats:
        half = self.df / 2
        log_peak = half * np.log1p(1 / self.df) - (1 + LOG_2PI) / 2 + stirling_error(half + 0.5) - stirling_error(half)
        return log_peak - (half + 0.5) * np.log1p(z * z / self.df)

    def log_cdf(self, z: Floats) -> Floats:
        return log_tail(special.stdtr(self.df, z))

    def _by_difference(self, lower: Floats, upper: Floats, width: Floats) -> Floats:
        """SciPy's t is slow. Ten Gauss points are good to 1e-12 where the density bends and falls this little."""
        is_gentle = (width**2 < min(self.df, 4)) & (np.abs(lower) < 6)
        result, rest = np.empty(lower.shape), ~is_gentle
        nodes = lower[is_gentle] + width[is_gentle] * (1 + _LEGENDRE_NODES[:, None]) / 2
        result[is_gentle] = np.log(_LEGENDRE_WEIGHTS @ np.exp(self.log_density(nodes)) * width[is_gentle] / 2)
        if rest.any():
            result[rest] = super()._by_difference(lower[rest], upper[rest], width[rest])
        return result


class GumbelMin(Form):
    """Also the logarithm of an exponential or Weibull variable."""

    def log_density(self, z: Floats) -> Floats:
        return z - np.exp(z)

    def log_cdf(self, z: Floats) -> Floats:
        return np.where(z < -40, z, np.log(-np.expm1(-np.exp(z))))

    def log_sf(self, z: Floats) -> Floats:
        return -np.exp(z)


class GumbelMax(GumbelMin):
    def log_density(self, z: Floats) -> Floats:
        return super().log_density(-z)

    def log_cdf(self, z: Floats) -> Floats:
        return super().log_sf(-z)

    def log_sf(self, z: Floats) -> Floats:
        return super().log_cdf(-z)


def _straightened(z: Floats, shape: float) -> Floats:
    """`ln(1 + shape * z) / shape`, which is `z` at a shape of 0, and infinite beyond the end of the support."""
    return np.log1p(np.maximum(shape * z, -1)) / shape if shape else z


@dataclass(frozen=True)
class ExtremeValue(Form):
    """The generalised extreme value. A positive shape is a heavy upper tail."""

    shape: float

    def log_density(self, z: Floats) -> Floats:
        gumbel = _straightened(z, self.shape)
        return np.where(np.isfinite(gumbel), -(1 + self.shape) * gumbel - np.exp(-gumbel), -np.inf)

    def log_cdf(self, z: Floats) -> Floats:
        return GumbelMax().log_cdf(_straightened(z, self.shape))

    def log_sf(self, z: Floats) -> Floats:
        return GumbelMax().log_sf(_straightened(z, self.shape))


class Flat(Form):
    """Uniform from 0 to 1."""

    smooth = False

    def log_density(self, z: Floats) -> Floats:
        return np.where((z >= 0) & (z <= 1), 0.0, -np.inf)

    def log_cdf(self, z: Floats) -> Floats:
        return np.log(np.clip(z, 0, 1))

    def log_sf(self, z: Floats) -> Floats:
        return self.log_cdf(1 - z)

    def log_probability(self, lower: Floats, upper: Floats, width: Floats) -> Floats:
        return np.log(np.minimum(np.minimum(upper, 1 - lower), np.minimum(width, 1)))


class LogPareto(Form):
    """The logarithm of a Pareto variable, which is exponential."""

    smooth = False

    def log_density(self, z: Floats) -> Floats:
        return np.where(z >= 0, -z, -np.inf)

    def log_cdf(self, z: Floats) -> Floats:
        return np.log(-np.expm1(self.log_sf(z)))

    def log_sf(self, z: Floats) -> Floats:
        return -np.maximum(z, 0)

    def log_probability(self, lower: Floats, upper: Floats, width: Floats) -> Floats:
        return np.log(-np.expm1(-np.minimum(width, upper))) + self.log_sf(lower)


@dataclass(frozen=True)
class LogLomax(Form):
    """The logarithm of a generalised Pareto variable. For a positive `tail` that is a Lomax of shape `1 / tail`."""

    tail: float

    def log_density(self, z: Floats) -> Floats:
        log_sf = self.log_sf(z)
        return np.where(log_sf > -np.inf, z + (1 + self.tail) * log_sf, -np.inf)

    def log_cdf(self, z: Floats) -> Floats:
        return np.log(-np.expm1(self.log_sf(z)))

    def log_sf(self, z: Floats) -> Floats:
        return -_straightened(np.exp(z), self.tail)


@dataclass(frozen=True)
class LogGamma(Form):
    """`sqrt(shape) * ln(x / mean)` for a gamma variable."""

    shape: float

    def log_density(self, z: Floats) -> Floats:
        return -self.shape * accurate.exp_excess(z / np.sqrt(self.shape)) - (stirling_error(self.shape) + LOG_2PI / 2)

    def log_cdf(self, z: Floats) -> Floats:
        return accurate.log_gamma_tail(self.shape, z / np.sqrt(self.shape), upper=False)

    def log_sf(self, z: Floats) -> Floats:
        return accurate.log_gamma_tail(self.shape, z / np.sqrt(self.shape), upper=True)


@dataclass(frozen=True)
class LogitBeta(Form):
    """The logit of a beta variable, less that of its mean, in units of `sqrt(1 / a + 1 / b)`."""

    a: float
    b: float

    @property
    def unit(self) -> float:
        return np.sqrt(1 / self.a + 1 / self.b)

    def log_density(self, z: Floats) -> Floats:
        logit = self._logit(z)
        if self.a + self.b > 1e4:
            return accurate.log_binomial(self.a, self.b, *special.expit([logit, -logit])) - np.log(self.unit)
        log_x = np.minimum(logit, 0) - np.log1p(np.exp(-np.abs(logit)))
        return self.a * log_x + self.b * (log_x - logit) + (np.log(self.unit) - special.betaln(self.a, self.b))

    def log_cdf(self, z: Floats) -> Floats:
        return log_tail(special.betainc(self.a, self.b, special.expit(self._logit(z))))

    def log_sf(self, z: Floats) -> Floats:
        return LogitBeta(self.b, self.a).log_cdf(-z)

    def _logit(self, z: Floats) -> Floats:
        return z * self.unit + np.log(self.a / self.b)
