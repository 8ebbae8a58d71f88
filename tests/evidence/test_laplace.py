import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from bicpick import BicpickError, compare, laplace_evidence

VALUES = np.random.default_rng(0).normal(1, 1, 50)


def flat(theta):
    return 0.0


def codes(fit):
    return {note.code for note in fit.notes}


def coin(heads, n, **options):
    def log_likelihood(p):
        return heads * math.log(p[0]) + (n - heads) * math.log(1 - p[0])

    return laplace_evidence(log_likelihood, lambda p: stats.beta.logpdf(p, 2, 3), [0.5], n_obs=n, **options)


def beta_binomial(n):
    heads = 3 * n // 10
    return coin(heads, n, bounds=[(0, 1)]), special.betaln(heads + 2, n - heads + 3) - special.betaln(2, 3)


def normal_mean(n):
    values = np.tile(VALUES[:10], n // 10)
    fit = laplace_evidence(lambda m: stats.norm.logpdf(values, m).sum(), lambda m: stats.norm.logpdf(m, 0, 2), 0, n)
    within = stats.norm.logpdf(values, values.mean()).sum() + math.log(2 * math.pi / n) / 2
    return fit, within + stats.norm.logpdf(values.mean(), 0, math.sqrt(4 + 1 / n))


def conjugate_regression(n):
    """Coefficients N(0, 4 variance), and an inverse-gamma(2, 1) variance."""
    X = np.tile(np.column_stack([np.ones(10), VALUES[10:20]]), (n // 10, 1))
    y = X @ [1, 0.5] + np.tile(VALUES[20:30] - 1, n // 10)
    fit = laplace_evidence(
        lambda t: -(n * np.log(2 * np.pi * t[2]) + ((y - X @ t[:2]) ** 2).sum() / t[2]) / 2,
        lambda t: stats.norm.logpdf(t[:2], 0, 2 * np.sqrt(t[2])).sum() + stats.invgamma.logpdf(t[2], 2),
        [0, 0, 1],
        n,
        bounds=[(None, None), (None, None), (0, None)],
    )
    precision = X.T @ X + np.eye(2) / 4
    rate = 1 + (y @ y - y @ X @ np.linalg.solve(precision, X.T @ y)) / 2
    volume = -np.linalg.slogdet(4 * precision)[1] / 2
    return fit, volume - n / 2 * math.log(2 * math.pi) + special.gammaln(2 + n / 2) - (2 + n / 2) * math.log(rate)


@pytest.mark.parametrize("problem", [beta_binomial, normal_mean, conjugate_regression])
def test_the_error_falls_like_one_over_n_while_that_of_bic_stays(problem):
    sizes = np.array([100, 1000, 10_000])
    results = [problem(n) for n in sizes]
    laplace = np.array([fit.log_evidence - exact for fit, exact in results])
    bic = np.array([-fit.bic / 2 - exact for fit, exact in results])
    assert laplace * sizes == pytest.approx(laplace[-1] * sizes[-1], rel=0.1)
    assert abs(laplace[-1]) < 1e-3
    assert bic == pytest.approx(bic[-1], abs=0.1)
    assert abs(bic[-1]) > 100 * abs(laplace[-1])


@pytest.mark.parametrize("bounds", [None, [(0, 1)], [(0, None)], [(None, 1)]])
def test_the_parts(bounds):
    fit = coin(30, 100, bounds=bounds, names=["p"])
    expected = {
        "fit": 30 * math.log(0.3) + 70 * math.log(0.7),
        "penalty": -math.log(100) / 2,
        "information": math.log(2 * math.pi * 0.21) / 2,
        "prior": stats.beta.logpdf(0.3, 2, 3),
    }
    assert fit.parts == pytest.approx(expected, abs=1e-6)
    assert fit.log_evidence == pytest.approx(sum(expected.values()))
    assert fit.parts["fit"] + fit.parts["penalty"] == pytest.approx(-fit.bic / 2)
    assert fit.model.standard_errors == pytest.approx([math.sqrt(0.0021)])
    assert not fit.notes
    assert "information 0.1386" in repr(pickle.loads(pickle.dumps(fit)))


@given(seed=st.integers(0, 9999), n_params=st.integers(1, 5))
def test_exact_for_a_gaussian_peak_in_any_units(seed, n_params):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.uniform(-9, 9, n_params)
    mixing = rng.normal(size=(n_params, n_params)) * 10 ** rng.uniform(0, 3, (n_params, 1))
    centre = rng.normal(size=n_params) * 100
    fit = laplace_evidence(lambda t: -50 - ((mixing @ (t / units - centre)) ** 2).sum() / 2, flat, units * 0, 100)
    exact = -50 + n_params / 2 * math.log(2 * math.pi) - np.linalg.slogdet(mixing)[1] + np.log(units).sum()
    assert fit.log_evidence == pytest.approx(exact, abs=1e-5)


@settings(max_examples=12)
@given(power=st.integers(-9, 9), bounded=st.booleans())
def test_a_location_and_scale_far_from_the_start(power, bounded):
    values = (VALUES + 100) * 10.0**power
    fit = laplace_evidence(
        lambda t: -(((values - t[0]) / t[1]) ** 2).sum() / 2 - 50 * np.log(t[1]),
        flat,
        [0, 1],
        50,
        bounds=[(None, None), (0, None)] if bounded else None,
    )
    assert fit.model.estimate == pytest.approx([values.mean(), values.std()], rel=1e-6, abs=0)
    assert fit.model.standard_errors == pytest.approx(values.std() / np.sqrt([50, 100]), rel=1e-5, abs=0)


def test_nearly_collinear_parameters_are_not_called_flat():
    X = np.vander(np.linspace(1990, 2020, 50), 3)
    fit = laplace_evidence(lambda t: -((VALUES - X @ t) ** 2).sum() / 2, flat, np.zeros(3), 50)
    volume = -np.log(np.abs(np.diag(np.linalg.qr(X)[1]))).sum()
    assert fit.log_evidence - fit.log_likelihood == pytest.approx(1.5 * math.log(2 * math.pi) + volume, abs=1e-4)


@pytest.mark.parametrize(
    ("mean", "bounds", "named"),
    [
        (lambda a, b: a + b, None, "moves 'a' by \\+1, 'b' by -1,"),
        (lambda a, b: a - 1e6 * b, None, "moves 'a' by \\+1, 'b' by \\+1e-06,"),
        (lambda a, b: a + b, [(0, None)] * 3, "moves 'a' by \\+1, 'b' by -1,"),
        (lambda a, b: a * b, None, "moves 'a' by \\+1, 'b' by -"),
        (lambda a, b: a, None, "flat along 'b'"),
    ],
)
@pytest.mark.parametrize("start", [[0.3, 0.4, 1], [2, 5, 3]])
def test_singular_information_is_refused_with_its_direction(mean, bounds, named, start):
    def log_likelihood(t):
        return -(((VALUES - mean(t[0], t[1])) / t[2]) ** 2).sum() / 2 - 50 * np.log(t[2])

    with pytest.raises(BicpickError, match=f"singular.*{named}"):
        laplace_evidence(log_likelihood, flat, start, 50, bounds=bounds, names=["a", "b", "sd"])


@pytest.mark.parametrize("bounds", [None, [(0, 1)]])
@pytest.mark.parametrize("heads", [0, 20])
def test_a_maximum_on_the_bound_is_refused(heads, bounds):
    with pytest.raises(BicpickError, match="no interior maximum"):
        coin(heads, 20, bounds=bounds)


@pytest.mark.parametrize(
    ("log_likelihood", "bounds"),
    [
        (lambda t: -np.logaddexp(0, -t[0] * np.abs(VALUES)).sum(), None),
        (lambda t: t[0], None),
        (lambda t: -((VALUES + t[0]) ** 2).sum() / 2, [(0, None)]),
    ],
)
def test_a_runaway_maximum_is_refused(log_likelihood, bounds):
    with pytest.raises(BicpickError, match="no interior maximum"):
        laplace_evidence(log_likelihood, flat, [1], 50, bounds=bounds)


def test_a_corner_needs_a_hessian():
    def log_likelihood(t):
        return -np.abs(VALUES[:49] - t).sum()

    with pytest.raises(BicpickError, match="corner"):
        laplace_evidence(log_likelihood, flat, [0], 49)
    fit = laplace_evidence(log_likelihood, flat, [0], 49, hessian=[[-49]])
    assert fit.model.estimate == pytest.approx(np.median(VALUES[:49]), abs=1e-4)
    assert fit.parts["information"] == pytest.approx(math.log(2 * math.pi) / 2)


def test_a_supplied_hessian_is_used_and_checked():
    exact = coin(30, 100, bounds=[(0, 1)], hessian=lambda p: -30 / p**2 - 70 / (1 - p) ** 2)
    assert (exact.log_evidence, exact.notes) == (pytest.approx(coin(30, 100).log_evidence, abs=1e-6), ())
    assert "hessian_differs" in codes(coin(30, 100, hessian=[[-1 / 0.21]]))
    with pytest.raises(BicpickError, match="not of its negative"):
        coin(30, 100, hessian=[[100 / 0.21]])


def test_doubts():
    assert "near_bound" in codes(coin(1, 100, bounds=[(0, 1)]))
    with pytest.warns(UserWarning, match="this prior is not"):
        laplace_evidence(lambda m: -((VALUES - m) ** 2).sum() / 2, lambda m: stats.norm.logpdf(m, 1, 0.02), 0, 50)


def test_ranking_by_evidence_follows_the_prior_where_bic_cannot():
    def mean_within(width):
        return laplace_evidence(lambda m: -((VALUES - m) ** 2).sum() / 2, lambda m: -math.log(width), 0, 50)

    null = laplace_evidence(lambda _: -((VALUES - 0.8) ** 2).sum() / 2, flat, [], 50)
    fits = {"vague": mean_within(1000), "sharp": mean_within(4), "null": null}
    ranking = compare(fits, criterion="laplace")
    assert [fit.name for fit in ranking] == ["sharp", "null", "vague"]
    assert ranking.bayes_factor("sharp", "vague") == pytest.approx(250)
    assert ranking.row("null").score == -2 * null.log_likelihood
    assert compare(fits).bayes_factor("sharp", "vague") == pytest.approx(1)


@pytest.mark.parametrize(
    ("changes", "match"),
    [
        ({"start": [math.nan]}, "finite number"),
        ({"start": np.zeros(201)}, "limit is 200"),
        ({"bounds": [(0, 1)]}, "strictly between"),
        ({"bounds": (0, 1)}, "1 pair"),
        ({"names": ["a", "b"]}, "1 different name"),
        ({"n_obs": 0}, "n_obs"),
        ({"log_likelihood": lambda m: -((VALUES - m) ** 2)}, "return the sum"),
        ({"log_likelihood": lambda m: -math.inf}, "at start"),
        ({"log_prior": lambda m: -math.inf}, "widen it"),
        ({"log_prior": None}, "must be a function"),
        ({"hessian": np.eye(2)}, "shape"),
    ],
)
def test_bad_arguments(changes, match):
    sound = {"log_likelihood": lambda m: -((VALUES - m) ** 2).sum(), "log_prior": flat, "start": [0], "n_obs": 50}
    with pytest.raises(BicpickError, match=match):
        laplace_evidence(**{**sound, **changes})
