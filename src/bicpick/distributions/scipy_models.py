"""SciPy distributions that SciPy lacks, and a stand-in for a frozen one that costs nothing to make."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import optimize, special, stats


@dataclass(frozen=True)
class Unfrozen:
    """A distribution with its parameters. Freezing takes a millisecond, too long for each step of a search."""

    dist: Any
    args: tuple[Any, ...]
    kwds: dict[str, Any]

    def frozen(self) -> Any:
        return self.dist(*self.args, **self.kwds)

    def ppf(self, share: float) -> Any:
        """By `_ppf`, which SciPy documents for subclasses. The checks in `ppf` would double an interval's time."""
        if hasattr(self.dist, "pmf"):
            return self.dist.ppf(share, *self.args, **self.kwds)
        shapes, rest = self.args[: self.dist.numargs], self.args[self.dist.numargs :]
        placed = {"loc": 0, "scale": 1, **dict(zip(("loc", "scale"), rest, strict=False)), **self.kwds}
        return placed["loc"] + placed["scale"] * self.dist._ppf(*np.array([share, *shapes])[:, None])[0]

    def __getattr__(self, method: str) -> Any:
        return lambda values: getattr(self.dist, method)(values, *self.args, **self.kwds)


def unfrozen(dist: Any) -> Callable[..., Unfrozen]:
    return lambda *args, **kwds: Unfrozen(dist, args, kwds)


class ZeroInflatedAmount(stats.rv_continuous):
    """Exactly zero with probability `extra_zeros`, and otherwise a draw from `plain`. The density is the latter's."""

    plain: ClassVar[Any]

    def _argcheck(self, extra_zeros: Any, shape: Any) -> Any:
        return (extra_zeros >= 0) & (extra_zeros < 1) & (shape > 0)

    def _open_support_mask(self, x: Any, *shapes: Any) -> Any:
        return (x >= 0) & (x < np.inf)  # SciPy would take the distribution function at zero to be 0.

    def _pdf(self, x: Any, extra_zeros: Any, shape: Any) -> Any:
        return (1 - extra_zeros) * self.plain.pdf(x, shape)

    def _logpdf(self, x: Any, extra_zeros: Any, shape: Any) -> Any:
        return np.log1p(-extra_zeros) + self.plain.logpdf(x, shape)

    def _cdf(self, x: Any, extra_zeros: Any, shape: Any) -> Any:
        return extra_zeros + (1 - extra_zeros) * self.plain.cdf(x, shape)

    def _sf(self, x: Any, extra_zeros: Any, shape: Any) -> Any:
        return (1 - extra_zeros) * self.plain.sf(x, shape)

    def _ppf(self, share: Any, extra_zeros: Any, shape: Any) -> Any:
        return self.plain.ppf(np.maximum(share - extra_zeros, 0) / (1 - extra_zeros), shape)

    def _isf(self, share: Any, extra_zeros: Any, shape: Any) -> Any:
        return self.plain.isf(np.minimum(share / (1 - extra_zeros), 1), shape)

    def _munp(self, order: int, extra_zeros: Any, shape: Any) -> Any:
        return (1 - extra_zeros) * self.plain.moment(order, shape) if order else 1.0


class _ZeroInflatedLognormal(ZeroInflatedAmount):
    plain = stats.lognorm


class _ZeroInflatedGamma(ZeroInflatedAmount):
    plain = stats.gamma


class _ZeroInflatedWeibull(ZeroInflatedAmount):
    plain = stats.weibull_min


class _TwoNormals(stats.rv_continuous):
    """A draw from the first normal with probability `weight`, and otherwise from the second."""

    def _argcheck(self, weight: Any, mean1: Any, sd1: Any, mean2: Any, sd2: Any) -> Any:
        return (weight >= 0) & (weight <= 1) & (sd1 > 0) & (sd2 > 0) & np.isfinite(mean1 + mean2)

    def _logpdf(self, x: Any, weight: Any, mean1: Any, sd1: Any, mean2: Any, sd2: Any) -> Any:
        first, second = stats.norm.logpdf(x, mean1, sd1), stats.norm.logpdf(x, mean2, sd2)
        return np.logaddexp(np.log(weight) + first, np.log1p(-weight) + second)

    def _pdf(self, x: Any, *shapes: Any) -> Any:
        return np.exp(self._logpdf(x, *shapes))

    def _cdf(self, x: Any, *shapes: Any) -> Any:
        return _normals_tail(x, -1, *shapes)

    def _sf(self, x: Any, *shapes: Any) -> Any:
        return _normals_tail(x, 1, *shapes)

    def _ppf(self, share: Any, *shapes: Any) -> Any:
        return _normals_quantile(share, -1, *shapes)

    def _isf(self, share: Any, *shapes: Any) -> Any:
        return _normals_quantile(share, 1, *shapes)

    def _rvs(self, *shapes: Any, size: Any = None, random_state: Any = None) -> Any:
        weight, mean1, sd1, mean2, sd2 = shapes
        is_first = random_state.uniform(size=size) < weight
        return random_state.normal(np.where(is_first, mean1, mean2), np.where(is_first, sd1, sd2), size)

    def _munp(self, order: int, weight: Any, mean1: Any, sd1: Any, mean2: Any, sd2: Any) -> Any:
        return weight * stats.norm.moment(order, mean1, sd1) + (1 - weight) * stats.norm.moment(order, mean2, sd2)


class _TwoLognormals(_TwoNormals):
    def _logpdf(self, x: Any, *shapes: Any) -> Any:
        logarithm = np.log(np.where(x > 0, x, 1))
        return np.where(x > 0, super()._logpdf(logarithm, *shapes) - logarithm, -np.inf)

    def _cdf(self, x: Any, *shapes: Any) -> Any:
        return super()._cdf(np.log(x), *shapes)

    def _sf(self, x: Any, *shapes: Any) -> Any:
        return super()._sf(np.log(x), *shapes)

    def _ppf(self, share: Any, *shapes: Any) -> Any:
        return np.exp(super()._ppf(share, *shapes))

    def _isf(self, share: Any, *shapes: Any) -> Any:
        return np.exp(super()._isf(share, *shapes))

    def _rvs(self, *shapes: Any, size: Any = None, random_state: Any = None) -> Any:
        return np.exp(super()._rvs(*shapes, size=size, random_state=random_state))

    def _munp(self, order: int, weight: Any, mean1: Any, sd1: Any, mean2: Any, sd2: Any) -> Any:
        first, second = (np.exp(order * mean + (order * sd) ** 2 / 2) for mean, sd in ((mean1, sd1), (mean2, sd2)))
        return weight * first + (1 - weight) * second


def _normals_tail(x: Any, side: int, weight: Any, mean1: Any, sd1: Any, mean2: Any, sd2: Any) -> Any:
    return weight * special.ndtr(side * (mean1 - x) / sd1) + (1 - weight) * special.ndtr(side * (mean2 - x) / sd2)


@np.vectorize
def _normals_quantile(share: float, side: int, *shapes: float) -> float:
    """It lies between those of the two components."""
    (_, mean1, sd1, mean2, sd2), z = shapes, -side * special.ndtri(share)
    (low, high), slack = sorted((mean1 + z * sd1, mean2 + z * sd2)), max(sd1, sd2)
    return optimize.brentq(
        lambda x: _normals_tail(x, side, *shapes) - share, low - slack, high + slack, xtol=1e-13 * min(sd1, sd2)
    )


_TWO = "weight, mean1, sd1, mean2, sd2"
zi_lognormal = _ZeroInflatedLognormal(a=0, name="zi_lognormal", shapes="extra_zeros, s")
zi_gamma = _ZeroInflatedGamma(a=0, name="zi_gamma", shapes="extra_zeros, a")
zi_weibull = _ZeroInflatedWeibull(a=0, name="zi_weibull", shapes="extra_zeros, c")
normal_mixture = _TwoNormals(name="normal_mixture", shapes=_TWO)
lognormal_mixture = _TwoLognormals(a=0, name="lognormal_mixture", shapes=_TWO)
