"""A distribution of which only the values between known bounds could be recorded."""

from typing import Any

import numpy as np
from scipy import stats

Window = tuple[float, float]


def truncated(parent: Any, window: Window | None) -> Any:
    """A frozen SciPy distribution, given that the value lies in the window. `dist.parent` is the whole one."""
    if window is None:
        return parent
    start, end = parent.support()
    if hasattr(parent.dist, "pmf"):
        start, end = max(start, np.ceil(window[0])), min(end, np.floor(window[1]))
        return _TruncatedCounts(parent, window, a=start, b=end, name="truncated")()
    return _TruncatedContinuous(parent, window, a=max(start, window[0]), b=min(end, window[1]), name="truncated")()


def untruncated(model: Any) -> tuple[Any, Window | None]:
    """The arguments of `truncated`."""
    return (model.dist.parent, model.dist.window) if isinstance(model.dist, _Truncated) else (model, None)


def probability_between(parent: Any, lower: Any, upper: Any) -> Any:
    """From the nearer tail, so that the difference does not cancel."""
    below = parent.cdf(lower)
    return np.where(below > 0.5, parent.sf(lower) - parent.sf(upper), parent.cdf(upper) - below)


def quantile_within(parent: Any, window: Window, share: Any) -> Any:
    low, high = parent.cdf(window)
    if low > 0.5:
        low, high = parent.sf(window)
        return parent.isf(low + share * (high - low))
    return parent.ppf(low + share * (high - low))


class _Truncated:
    a: float
    b: float

    def __init__(self, parent: Any, window: Window, **options: Any) -> None:
        self.parent, self.window, self.share = parent, window, float(probability_between(parent, *window))
        super().__init__(**options)

    def _updated_ctor_param(self) -> dict[str, Any]:
        """SciPy freezes a distribution by making it again from these."""
        return {**super()._updated_ctor_param(), "parent": self.parent, "window": self.window}  # type: ignore[misc]

    def _cdf(self, x: Any) -> Any:
        return probability_between(self.parent, self.window[0], x) / self.share

    def _sf(self, x: Any) -> Any:
        return probability_between(self.parent, x, self.window[1]) / self.share

    def _ppf(self, share: Any) -> Any:
        return np.clip(quantile_within(self.parent, self.window, share), self.a, self.b)


class _TruncatedContinuous(_Truncated, stats.rv_continuous):
    def _open_support_mask(self, x: Any) -> Any:
        return (x >= self.a) & (x < self.b) & np.isfinite(x)  # The parent may have a mass at its start.

    def _pdf(self, x: Any) -> Any:
        return self.parent.pdf(x) / self.share

    def _logpdf(self, x: Any) -> Any:
        return self.parent.logpdf(x) - np.log(self.share)


class _TruncatedCounts(_Truncated, stats.rv_discrete):
    def __new__(cls, *_: Any, **__: Any) -> "_TruncatedCounts":
        return object.__new__(cls)  # SciPy's would refuse the further arguments.

    def _pmf(self, count: Any) -> Any:
        return self.parent.pmf(count) / self.share

    def _logpmf(self, count: Any) -> Any:
        return self.parent.logpmf(count) - np.log(self.share)
