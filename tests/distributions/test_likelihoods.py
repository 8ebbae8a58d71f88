"""Maxima on rounded and censored rows, boundaries, and the numerics at the extremes."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from bicpick import select_distribution
from bicpick.distributions import counts, forms
from bicpick.distributions.counts import best_whole_number, zi_negbin, zi_poisson
from bicpick.distributions.sample import Tally
from tests.distributions.truth import codes, of_model, polished


def censored_in_every_way(values):
    low, start, end, high = np.quantile(values, [0.15, 0.4, 0.6, 0.9], method="lower")
    cases = [values <= low, (values >= start) & (values <= end), values >= high]
    return np.select(cases, [-np.inf, start, high], values), np.select(cases, [low, end, np.inf], values)


@pytest.mark.parametrize("is_censored", [False, True])
@pytest.mark.parametrize(
    "source", [stats.beta(2, 4), stats.nbinom(2, 0.3), stats.binom(12, 0.3)], ids=lambda s: s.dist.name
)
def test_every_fit_is_the_maximum_of_its_own_model(source, is_censored):
    values = source.rvs(200, random_state=1).astype(float)
    lower, upper = censored_in_every_way(values) if is_censored else (values, values)
    result = select_distribution(lower, upper=upper)
    half = (result.to_dict()["step"] or 0) / 2
    assert not [fit.name for fit in result if not fit.ok and not fit.status.startswith("not applicable")]
    for fit in (fit for fit in result if fit.ok):
        bounds = lower - half, upper + half
        assert fit.log_likelihood == pytest.approx(of_model(fit.model, *bounds), abs=1e-6), fit.name
        assert polished(fit.model, *bounds) < fit.log_likelihood + 1e-5, fit.name


def test_searching_on_a_sketch_ends_at_the_maximum_of_all_rows():
    values = np.round(np.random.default_rng(0).gamma(3, 3000, 5000))
    result = select_distribution(values, families=["laplace", "pareto", "uniform", "weibull", "negbin"])
    for fit in result:
        assert fit.log_likelihood == pytest.approx(of_model(fit.model, values - 0.5, values + 0.5), abs=1e-5)
        assert polished(fit.model, values - 0.5, values + 0.5) < fit.log_likelihood + 1e-4, fit.name


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("student_t", stats.t(3, 10, 2)), ("gumbel_min", stats.gumbel_l()), ("laplace", stats.laplace(5)),
        ("uniform", stats.uniform(-1, 4)), ("weibull", stats.weibull_min(0.6)), ("pareto", stats.pareto(2, scale=7)),
        ("gamma", stats.gamma(0.02)), ("lomax", stats.lomax(3)), ("beta", stats.beta(0.5, 0.8)),
        ("poisson", stats.poisson(3)), ("geometric", stats.geom(0.4, loc=-1)), ("binomial", stats.binom(6, 0.7)),
        ("zi_poisson", zi_poisson(0.3, 4)), ("zi_negbin", zi_negbin(0.3, 3, 0.25)),
    ],
)  # fmt: skip
def test_the_true_family_wins_and_fits(name, source):
    result = select_distribution(source.rvs(3000, random_state=3))
    assert result.best.name == name
    assert "poor_fit" not in codes(result)


@pytest.mark.parametrize(
    ("values", "family", "limit"),
    [
        (np.linspace(0.5, 9, 80), "student_t", "normal"),
        (np.linspace(0.5, 9, 80), "lomax", "exponential"),
        (np.repeat([0, 1, 2, 3, 4], [3, 20, 30, 20, 3]), "negbin", "poisson"),
        (np.repeat([0, 1, 2, 3, 4], [3, 20, 30, 20, 3]), "zi_poisson", "poisson"),
        (np.repeat([0, 1, 2, 3, 4], [3, 20, 30, 20, 3]), "zi_negbin", "poisson"),
        (np.repeat([0, 2, 3, 4, 5], [40, 10, 20, 20, 10]), "zi_negbin", "zi_poisson"),
        (np.repeat([0, 1, 2, 5, 30], [3, 30, 20, 10, 5]), "zi_negbin", "negbin"),
        (np.repeat([0, 1, 2, 5, 30], [3, 30, 20, 10, 5]), "binomial", "poisson"),
    ],
)
def test_a_family_on_its_boundary_is_the_simpler_one_with_its_own_penalty(values, family, limit):
    alone, simpler = (select_distribution(values, families=name) for name in (family, limit))
    assert alone.best.details["collapsed_to"] == limit
    assert alone.best.log_likelihood == simpler.best.log_likelihood
    assert alone.best.n_params > simpler.best.n_params
    assert alone.best.model.cdf(2) == simpler.best.model.cdf(2)
    assert "collapsed" in codes(alone)


def test_slight_overdispersion_is_not_taken_for_the_boundary():
    values = np.arange(25)
    weights = np.round(1e9 * stats.nbinom.pmf(values, 5000, 5000 / 5003))
    result = select_distribution(values, "counts", weights=weights)
    assert result.best.name == "negbin"
    assert result.best.details["parameters"]["size"] == pytest.approx(5000, rel=0.01)


@pytest.mark.parametrize("start", [-3000.0, -45.0, 0.2, 60.0, 3000.0])
@pytest.mark.parametrize("width", [1e-9, 0.005, 1.0])
@pytest.mark.parametrize(
    "form",
    [forms.StandardNormal(), forms.Laplace(), forms.Cauchy(), forms.StandardT(5000.0), forms.LogGamma(1e4),
     forms.LogGamma(1e9), forms.LogitBeta(9000.0, 4000.0), forms.Logistic()],
    ids=lambda form: type(form).__name__,
)  # fmt: skip
def test_interval_probabilities_far_out_and_narrow(form, start, width):
    with np.errstate(all="ignore"):
        top = form.log_density(np.array([start, start + width])).max()
        if top < -1e9:
            width = min(width, 1e-14)  # Anything wider defeats the quadrature that checks it.
            top = form.log_density(np.array([start]))[0]
        area = integrate.quad(
            lambda s: np.exp(form.log_density(np.array([start + s * width]))[0] - top),
            0,
            1,
            points=[1e-3, 1 - 1e-3],
            full_output=1,
        )[0]
        found = form.log_probability(np.array([start]), np.array([start + width]), np.array([width]))[0]
    assert found == pytest.approx(top + np.log(area * width), abs=1e-6, rel=1e-9)


@pytest.mark.parametrize(
    ("distribution", "peer"),
    [(counts.PoissonMass(3.0), stats.poisson(3)), (counts.NegbinMass(3.0, 7.0), stats.nbinom(7, 0.7)),
     (counts.BinomialMass(5000, -7.0), stats.binom(5000, 1 / (1 + math.exp(7))))],
)  # fmt: skip
def test_count_tails_that_underflow(distribution, peer):
    rows = Tally.tallied(np.array([1999.5]), np.array([np.inf]), np.ones(1))
    with np.errstate(all="ignore"):
        found = distribution.log_likelihood(rows)
    assert found == pytest.approx(np.logaddexp.reduce(peer.logpmf(np.arange(2000, 2200))), abs=1e-4)


def test_huge_counts_keep_their_digits():
    values = 1e13 + np.round(np.random.default_rng(0).normal(0, 1e13**0.5, 200))
    poisson = select_distribution(values, "counts", families="poisson").best
    assert poisson.log_likelihood == pytest.approx(stats.norm.logpdf(values, values.mean(), 1e13**0.5).sum(), abs=1e-3)


def test_one_wild_value_leaves_every_family_a_finite_score():
    values = np.r_[np.random.default_rng(0).poisson(5, 300), 10**9]
    result = select_distribution(values)
    assert {fit.name for fit in result if not np.isfinite(fit.bic)} == {"beta", "logit_normal"}
    assert result["normal"].log_likelihood == pytest.approx(stats.norm.logpdf(values, *stats.norm.fit(values)).sum())


@given(st.integers(3, 10**6))
def test_the_whole_number_search_finds_the_peak(peak):
    assert best_whole_number(lambda number: -abs(number - peak), 3, 10**6) == peak


@pytest.mark.parametrize("model", [zi_poisson(0.3, 4), zi_negbin(0.2, 3, 0.25)], ids=["poisson", "negbin"])
def test_zero_inflated_models_are_whole_scipy_distributions(model):
    model, support = pickle.loads(pickle.dumps(model)), np.arange(400)
    mass = model.pmf(support)
    assert mass.sum() == pytest.approx(1)
    assert model.logpmf(support[:30]) == pytest.approx(np.log(mass[:30]))
    assert model.cdf(support + 0.5) == pytest.approx(mass.cumsum())
    assert model.sf(support) == pytest.approx(1 - mass.cumsum(), abs=1e-12)
    assert list(model.ppf(model.cdf(support[:15]))) == list(support[:15])
    assert (model.mean(), model.var()) == pytest.approx((mass @ support, mass @ (support - mass @ support) ** 2))
    assert model.rvs(20_000, random_state=0).mean() == pytest.approx(model.mean(), rel=0.03)


def test_a_sketch_of_uneven_intervals_keeps_the_rows_that_bound_a_support():
    random = np.random.default_rng(0)
    values = random.gamma(2.5, 10, 8000)
    lower, upper = values - random.exponential(6, 8000), values + random.exponential(6, 8000)
    for fit in select_distribution(lower, upper=upper, families=["pareto", "uniform", "weibull"]):
        assert fit.log_likelihood == pytest.approx(of_model(fit.model, lower, upper), abs=1e-5)
        assert polished(fit.model, lower, upper) < fit.log_likelihood + 1e-4, fit.name
