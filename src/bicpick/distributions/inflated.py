"""Zero-inflated counts as SciPy distributions, which SciPy lacks."""

from typing import Any, ClassVar

import numpy as np
from scipy import stats


class _ZeroInflated(stats.rv_discrete):
    """Zero with probability `extra_zeros`, and otherwise a draw from `plain`."""

    plain: ClassVar[Any]

    def _argcheck(self, extra_zeros: Any, *shapes: Any) -> Any:
        return (extra_zeros >= 0) & (extra_zeros < 1) & ~np.isnan(self.plain.support(*shapes)[0])

    def _pmf(self, count: Any, extra_zeros: Any, *shapes: Any) -> Any:
        return extra_zeros * (count == 0) + (1 - extra_zeros) * self.plain.pmf(count, *shapes)

    def _logpmf(self, count: Any, extra_zeros: Any, *shapes: Any) -> Any:
        drawn = np.log1p(-extra_zeros) + self.plain.logpmf(count, *shapes)
        with np.errstate(divide="ignore"):
            return np.logaddexp(drawn, np.log(extra_zeros * (count == 0)))

    def _cdf(self, count: Any, extra_zeros: Any, *shapes: Any) -> Any:
        return extra_zeros + (1 - extra_zeros) * self.plain.cdf(count, *shapes)

    def _sf(self, count: Any, extra_zeros: Any, *shapes: Any) -> Any:
        return (1 - extra_zeros) * self.plain.sf(count, *shapes)

    def _ppf(self, share: Any, extra_zeros: Any, *shapes: Any) -> Any:
        count = np.maximum(self.plain.ppf(np.maximum(share - extra_zeros, 0) / (1 - extra_zeros), *shapes), 0)
        # Rescaling the share can round it just past a step of the distribution function.
        return count - ((count > 0) & (self._cdf(count - 1, extra_zeros, *shapes) >= share))

    def _rvs(self, extra_zeros: Any, *shapes: Any, size: Any = None, random_state: Any = None) -> Any:
        drawn = self.plain.rvs(*shapes, size=size, random_state=random_state)
        return drawn * (random_state.uniform(size=size) >= extra_zeros)

    def _munp(self, order: int, extra_zeros: Any, *shapes: Any) -> Any:
        return (1 - extra_zeros) * self.plain.moment(order, *shapes) if order else 1.0


class _ZeroInflatedPoisson(_ZeroInflated):
    plain = stats.poisson


class _ZeroInflatedNegbin(_ZeroInflated):
    plain = stats.nbinom


zi_poisson = _ZeroInflatedPoisson(name="zi_poisson", shapes="extra_zeros, mu")
zi_negbin = _ZeroInflatedNegbin(name="zi_negbin", shapes="extra_zeros, n, p")
