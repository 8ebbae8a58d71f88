"""The built-in families of counts. A count is the row whose interval rounds to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar

import numpy as np
from scipy import special, stats

from bicpick.distributions import family
from bicpick.distributions.family import (
    Estimate,
    NoFitError,
    ParametricFamily,
    Surface,
    maximise,
    to_vanishing,
    vanishing,
)
from bicpick.distributions.sample import Tally, UnivariateSample
from bicpick.distributions.scipy_models import Unfrozen, unfrozen
from bicpick.numerics.special import Floats, log_between, log_binomial, log_gamma_tail, log_poisson, log_tail


class Mass:
    """One distribution of whole numbers."""

    def log_mass(self, count: Floats) -> Floats:
        raise NotImplementedError

    def log_cdf(self, count: Floats) -> Floats:
        raise NotImplementedError

    def log_sf(self, count: Floats) -> Floats:
        raise NotImplementedError

    def log_probability(self, rows: Tally) -> Floats:
        first, last = np.round(rows.lower + 0.5), np.round(rows.upper - 0.5)
        single = first == last
        if single.all():
            return self.log_mass(first)
        result = np.empty(first.shape)
        result[single] = self.log_mass(first[single])
        result[~single] = log_between(
            lambda count: self._mended(self.log_cdf(count), count, -1),
            lambda count: self._mended(self.log_sf(count), count + 1, 1),
            self._open_below(first[~single] - 1),
            last[~single],
        )[0]
        return result

    def log_likelihood(self, rows: Tally) -> float:
        return float(rows.counts @ self.log_probability(rows))

    def _open_below(self, count: Floats) -> Floats:
        return np.where(count < 0, -np.inf, count)

    def _mended(self, tail: Floats, nearest: Floats, side: int) -> Floats:
        """Where a tail underflows, its terms fall so steadily that they sum as a geometric series."""
        if (lost := tail == -np.inf).any():
            first, second = self.log_mass(nearest[lost]), self.log_mass(nearest[lost] + side)
            total = first - np.log(-np.expm1(np.where(np.isnan(second), -np.inf, second) - first))
            tail[lost] = np.where(np.isfinite(total), total, -np.inf)
        return tail


@dataclass(frozen=True)
class PoissonMass(Mass):
    mean: float

    def log_mass(self, count: Floats) -> Floats:
        return log_poisson(count, self.mean)

    def log_cdf(self, count: Floats) -> Floats:
        return log_gamma_tail(count + 1, np.log(self.mean / (count + 1)), upper=True)

    def log_sf(self, count: Floats) -> Floats:
        return log_gamma_tail(count + 1, np.log(self.mean / (count + 1)), upper=False)


@dataclass(frozen=True)
class NegbinMass(Mass):
    """The variance is `mean + mean**2 / size`."""

    mean: float
    size: float

    def log_mass(self, count: Floats) -> Floats:
        total = self.mean + self.size
        positive = log_binomial(self.size, count, self.size / total, self.mean / total) - np.log1p(count / self.size)
        return np.where(count == 0, -self.size * np.log1p(self.mean / self.size), positive)

    def log_cdf(self, count: Floats) -> Floats:
        return self._tail(count, special.betainc, special.betaincc)

    def log_sf(self, count: Floats) -> Floats:
        return self._tail(count, special.betaincc, special.betainc)

    def _tail(self, count: Floats, direct: Any, mirrored: Any) -> Floats:
        """From whichever of p and 1 - p is small, and so exact."""
        total = self.mean + self.size
        if self.size < self.mean:
            return log_tail(direct(self.size, count + 1, self.size / total))
        return log_tail(mirrored(count + 1, self.size, self.mean / total))


@dataclass(frozen=True)
class BinomialMass(Mass):
    trials: float
    log_odds: float

    def log_mass(self, count: Floats) -> Floats:
        p, q = special.expit([self.log_odds, -self.log_odds])
        ends = self.trials * special.log_expit(np.where(count == 0, -self.log_odds, self.log_odds))
        return np.where((count == 0) | (count == self.trials), ends, log_binomial(count, self.trials - count, p, q))

    def log_cdf(self, count: Floats) -> Floats:
        tail = special.betaincc(count + 1, self.trials - count, special.expit(self.log_odds))
        return log_tail(np.where(count < self.trials, tail, 1.0))

    def log_sf(self, count: Floats) -> Floats:
        tail = special.betainc(count + 1, self.trials - count, special.expit(self.log_odds))
        return log_tail(np.where(count < self.trials, tail, 0.0))


@dataclass(frozen=True)
class Inflated:
    """`odds` is the chance of an extra zero over that of a draw from `plain`."""

    plain: Mass
    odds: float

    def log_likelihood(self, rows: Tally) -> float:
        terms, has_zero = self.plain.log_probability(rows), rows.lower < 0
        terms[has_zero] = np.logaddexp(terms[has_zero], np.log(self.odds))
        return rows.counts @ (terms - np.log1p(self.odds))


@dataclass(frozen=True)
class Counts(ParametricFamily):
    """The Poisson and its relatives: with a `size` that is free, fixed or absent, and with or without extra zeros."""

    in_scipy: Callable[..., Unfrozen]
    size: float | None = field(default=None, kw_only=True)
    discrete: bool = field(default=True, kw_only=True)

    def check(self, sample: UnivariateSample) -> None:
        if sample.rows.least < 0:
            raise NoFitError("not applicable: needs values of at least 0, and there are negative values")
        if "extra_zeros" in self.parameters and sample.rows.lower.min() > 0:
            raise NoFitError("not applicable: there are no zeros")
        super().check(sample)

    def estimate(self, sample: UnivariateSample) -> Estimate:
        rows = sample.rows
        typical = max(rows.sketch.moments[0], 1 / rows.n_obs)

        def parameters_at(theta: Floats) -> dict[str, float]:
            named = dict(zip(self.parameters, theta, strict=True))
            named["mean"] = typical * np.exp(named["mean"])
            if "size" in named:
                named["size"] = typical / vanishing(named["size"])
            if "extra_zeros" in named:
                named["extra_zeros"] = 1 / (1 + 1 / vanishing(named["extra_zeros"]))
            return named

        def distribution_at(theta: Floats) -> Any:
            return self._distribution(**parameters_at(theta))

        def model_at(theta: Floats) -> Unfrozen:
            named = parameters_at(theta)
            if "size" in named:  # Beyond this, SciPy's p rounds to 1.
                named["size"] = min(named["size"], 1e7 * typical)
            return self.in_scipy(**named)

        peak = maximise(distribution_at, rows, sample, self._starts(rows.sketch, typical), len(self.parameters))
        parameters = {name: float(value) for name, value in parameters_at(peak.point).items()}
        surface = Surface(peak.point, family.likelihood(distribution_at, rows, sample), parameters_at, model_at)
        return Estimate(peak.value, parameters, self.in_scipy(**parameters).frozen(), surface)

    def _distribution(self, mean: float, size: float | None = None, extra_zeros: float | None = None) -> Any:
        size = self.size if size is None else size
        plain = PoissonMass(mean) if size is None else NegbinMass(mean, size)
        return plain if extra_zeros is None else Inflated(plain, extra_zeros / (1 - extra_zeros))

    def _starts(self, rows: Tally, typical: float) -> list[Sequence[float]]:
        """By moments, taking few, half or nearly all of the zeros as extra."""
        zeros = min(rows.counts[rows.lower < 0].sum() / rows.n_obs, 1 - 0.5 / rows.n_obs)
        square = rows.moments[1] ** 2 + typical**2
        starts: list[Sequence[float]] = []
        for share in (0.1 * zeros, 0.5 * zeros, 0.999 * zeros) if "extra_zeros" in self.parameters else (0.0,):
            mean = typical / (1 - share)
            excess = max(square / typical - mean - 1, 0.05) * (1 - share)
            extra_zeros = to_vanishing(share / (1 - share))
            for size in (excess, typical):
                named = {"mean": np.log(mean / typical), "size": to_vanishing(size), "extra_zeros": extra_zeros}
                starts.append(tuple(named[name] for name in self.parameters))
        return list(dict.fromkeys(starts))


def best_whole_number(profile: Callable[[int], float], least: int, most: int) -> int:
    """Where a function with one peak is greatest."""
    profile = cache(profile)
    low, middle, high = least, least, least + 1
    while high < most and (profile(high) > profile(middle) or profile(high) == -np.inf):
        low, middle, high = middle, high, min(least + 3 * (high - least), most)
    while high - low > 2:
        probe = (low + middle) // 2 if middle - low > high - middle else (middle + high + 1) // 2
        left, right = sorted((middle, probe))
        low, middle, high = (low, left, right) if profile(left) >= profile(right) else (left, right, high)
    return max(range(low, high + 1), key=profile)


class BinomialCounts(Counts):
    """The number of trials is estimated too."""

    def estimate(self, sample: UnivariateSample) -> Estimate:
        rows = sample.rows
        (mean, deviation), is_censored = rows.moments, rows.width.max() > 1 or rows.window is not None
        least = round(rows.greatest + 0.5)
        most = min(10**6 * least, 2**53)

        @cache
        def profile(trials: int) -> tuple[float, float]:
            def distribution_at(theta: Floats) -> BinomialMass:
                return BinomialMass(trials, theta[0])

            if is_censored:
                peak = maximise(distribution_at, rows, sample, [[special.logit(np.clip(mean / trials, 1e-15, 0.999))]])
                return peak.value, peak.point[0]
            log_odds = np.log(mean / (trials - mean))
            return family.likelihood(distribution_at, rows, sample)(np.array([log_odds])), log_odds

        # With a variance above the mean, more trials are always better (Levin and Reeds 1977).
        is_wide = not is_censored and deviation**2 >= mean
        trials = most if is_wide else best_whole_number(lambda trials: profile(trials)[0], least, most)
        value, log_odds = profile(trials)
        parameters = {"trials": trials, "p": float(special.expit(log_odds))}
        model, surface = self.in_scipy(*parameters.values()).frozen(), self._surface(sample, least, **parameters)
        return Estimate(-np.inf if is_wide else value, parameters, model, surface)

    def _surface(self, sample: UnivariateSample, least: int, trials: float, p: float) -> Surface:
        """With fractional trials, from `least` to the Poisson's limit."""

        def parameters_at(theta: Floats) -> dict[str, float]:
            number = least / (np.sin(theta[1]) ** 2 + 1e-9)
            return {"trials": number, "p": trials * p * np.exp(theta[0]) / number}

        def distribution_at(theta: Floats) -> BinomialMass:
            number, chance = parameters_at(theta).values()
            return BinomialMass(max(number, least), special.logit(chance))

        point = np.array([0, np.arcsin(np.sqrt(least / trials))])
        objective = family.likelihood(distribution_at, sample.rows, sample)
        return Surface(point, objective, parameters_at, lambda at: _FractionalBinomial(**parameters_at(at)))


@dataclass(frozen=True)
class _FractionalBinomial:
    """SciPy's binomial refuses trials that are not whole."""

    trials: float
    p: float

    def sf(self, counts: Any) -> Any:
        counts = np.floor(counts)
        inside = special.betainc(counts + 1, self.trials - counts, self.p)
        return np.where(counts < 0, 1.0, np.where(counts < self.trials, inside, 0.0))

    def cdf(self, counts: Any) -> Any:
        return 1 - self.sf(counts)

    def ppf(self, share: float) -> Any:
        near = stats.binom.ppf(share, np.floor(self.trials), self.p)
        return near + (self.cdf(near) < share)

    def isf(self, share: float) -> Any:
        return self.ppf(1 - share)


class _ZeroInflated(stats.rv_discrete):
    """Zero with probability `extra_zeros`, and otherwise a draw from `plain`. SciPy lacks these."""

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


_NO_EXTRA, _NO_EXCESS = {"extra_zeros": 0.0}, {"size": np.inf}

COUNTS: tuple[ParametricFamily, ...] = (
    Counts("poisson", ("mean",), lambda mean: unfrozen(stats.poisson)(mean)),
    Counts("geometric", ("mean",), lambda mean: unfrozen(stats.geom)(1 / (1 + mean), loc=-1), size=1.0),
    Counts(
        "negbin",
        ("mean", "size"),
        lambda mean, size: unfrozen(stats.nbinom)(size, size / (size + mean)),
        limits={"poisson": _NO_EXCESS},
        twin="normal",
    ),
    BinomialCounts(
        "binomial", ("trials", "p"), unfrozen(stats.binom), limits={"poisson": {"trials": np.inf}}, twin="normal"
    ),
    Counts(
        "zi_poisson",
        ("mean", "extra_zeros"),
        lambda mean, extra_zeros: unfrozen(zi_poisson)(extra_zeros, mean),
        limits={"poisson": _NO_EXTRA},
    ),
    Counts(
        "zi_negbin",
        ("mean", "size", "extra_zeros"),
        lambda mean, size, extra_zeros: unfrozen(zi_negbin)(extra_zeros, size, size / (size + mean)),
        limits={"poisson": _NO_EXCESS | _NO_EXTRA, "negbin": _NO_EXTRA, "zi_poisson": _NO_EXCESS},
    ),
)
