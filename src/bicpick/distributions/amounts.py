"""Amounts that are often exactly zero: a mass there, and a positive family for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bicpick.distributions.continuous import CONTINUOUS, Continuous, Starts
from bicpick.distributions.family import NoFitError, to_vanishing, vanishing
from bicpick.distributions.forms import Density
from bicpick.distributions.sample import Scaled, Tally, UnivariateSample
from bicpick.distributions.scipy_models import Unfrozen, zi_gamma, zi_lognormal, zi_weibull
from bicpick.numerics.special import Floats


@dataclass(frozen=True)
class _InflatedDensity(Density):
    """On logarithms, where a row that may be zero starts at minus infinity. `odds` are those of an extra zero."""

    odds: float

    def log_probability(self, rows: Tally) -> Floats:
        terms = super().log_probability(rows)
        return np.where(rows.lower == -np.inf, np.logaddexp(terms, np.log(self.odds)), terms)

    def log_likelihood(self, rows: Tally) -> float:
        return super().log_likelihood(rows) - rows.n_obs * np.log1p(self.odds)


@dataclass(frozen=True)
class ZeroInflated(Continuous):
    """A zero is an extra one, or a value of `plain` too small to record. `theta` ends in the former's odds."""

    plain: Continuous

    def check(self, sample: UnivariateSample) -> None:
        if sample.rows.least > 0 and not sample.has_zeros:
            raise NoFitError("not applicable: there are no zeros")
        if sample.rows.least == 0:
            raise NoFitError("not applicable: one zero is too few to show a mass there")
        super().check(sample)

    def density(self, scaled: Scaled, theta: Floats) -> Density:
        plain = self.plain.density(scaled, theta[:-1])
        return _InflatedDensity(plain.form, plain.location, plain.scale, vanishing(theta[-1]))

    def starts(self, rows: Tally) -> Starts:
        is_zero = rows.lower == -np.inf
        zeros = rows.counts[is_zero].sum() / (rows.n_obs + 1)
        positive = rows.recounted(np.r_[rows.exact_counts, rows.counts * ~is_zero])
        return [
            (*start, to_vanishing(share / (1 - share)))
            for part, share in ((positive, zeros), (rows, zeros / 10))
            if len(part) > 1
            for start in self.plain.starts(part)
        ]

    def values(self, theta: Floats, scaled: Scaled, sample: UnivariateSample) -> Sequence[float]:
        return *self.plain.values(theta[:-1], scaled, sample), 1 / (1 + 1 / vanishing(theta[-1]))


def _inflated(name: str, dist: Any) -> ZeroInflated:
    plain = next(family for family in CONTINUOUS if family.name == name)

    def in_scipy(*values: float) -> Unfrozen:
        rest = plain.in_scipy(*values[:-1])
        return Unfrozen(dist, (values[-1], *rest.args), rest.kwds)

    parameters, limits = (*plain.parameters, "extra_zeros"), {name: {"extra_zeros": 0.0}}
    return ZeroInflated(dist.name, parameters, in_scipy, plain, axis="log", limits=limits)


AMOUNTS = (_inflated("lognormal", zi_lognormal), _inflated("gamma", zi_gamma), _inflated("weibull", zi_weibull))
