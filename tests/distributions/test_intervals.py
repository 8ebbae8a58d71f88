"""Quantiles and parameters with their intervals, against closed forms and plain profiles."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from bicpick import BicpickError, select_distribution

VALUES = np.random.default_rng(1).gamma(3, 2, 60)
CUTOFF = stats.chi2.ppf(0.9, 1)


def normal_deviance(values, quantile, share):
    """Of the normals with this quantile. The best sd solves a quadratic."""
    z, gaps = stats.norm.ppf(share), values - quantile
    sd = (z * gaps.mean() + np.sqrt((z * gaps.mean()) ** 2 + 4 * np.mean(gaps**2))) / 2
    return 2 * np.sum(stats.norm.logpdf(values, values.mean(), values.std()) - stats.norm.logpdf(gaps, -z * sd, sd))


@pytest.mark.parametrize("n_obs", [12, 20_000])
def test_a_lognormal_quantile_ends_where_the_deviance_reaches_its_cutoff(n_obs):
    values = np.random.default_rng(0).lognormal(3, 1.5, n_obs)
    result = select_distribution(values, families="lognormal")
    estimate, *bounds = result.quantile(0.99, level=0.9)
    assert estimate == result.best.model.ppf(0.99) and bounds[0] < estimate < bounds[1]
    assert [normal_deviance(np.log(values), np.log(end), 0.99) for end in bounds] == pytest.approx(
        [CUTOFF] * 2, abs=0.02
    )


def test_an_average_leaves_the_right_weighted_tail_areas():
    result = pickle.loads(pickle.dumps(select_distribution(VALUES + 12, families=["normal", "lognormal"])))
    assert min(result.posterior.values()) > 0.02

    def share_below(end):
        return sum(
            result.posterior[name]
            * stats.norm.cdf(
                np.sign(end - result[name].model.ppf(0.99)) * normal_deviance(on(VALUES + 12), on(end), 0.99) ** 0.5
            )
            for name, on in (("normal", np.positive), ("lognormal", np.log))
        )

    assert [share_below(end) for end in result.quantile(0.99, 0.9)] == pytest.approx([0.5, 0.05, 0.95], abs=0.002)


def test_the_intervals_of_normal_parameters_have_a_closed_form():
    found = select_distribution(VALUES, families="normal").intervals(0.9)
    half = VALUES.std() * np.sqrt(np.expm1(CUTOFF / 60))
    assert list(found.loc["mean"]) == pytest.approx(VALUES.mean() + np.array([0, -half, half]), abs=1e-3)
    ratios = (VALUES.std() / found.loc["sd", ["lower", "upper"]]) ** 2
    assert list(60 * (ratios - 1 - np.log(ratios))) == pytest.approx([CUTOFF] * 2, abs=0.02)


def test_a_censored_b10_life_matches_a_plain_profile():
    times, failed = VALUES.clip(max=6), VALUES < 6
    result = select_distribution(times, event=failed, families="weibull")

    def loss(shape, life):
        scale = life / (-np.log(0.9)) ** (1 / shape)
        return np.sum((times / scale) ** shape) - np.log(shape / scale * (times[failed] / scale) ** (shape - 1)).sum()

    for end in result.quantile(0.1, 0.9)[1:]:
        least = optimize.minimize_scalar(loss, bounds=(0.5, 9), args=(end,)).fun
        assert 2 * (result.best.log_likelihood + least) == pytest.approx(CUTOFF, abs=0.02)


def test_counts_have_whole_bounds():
    result = select_distribution(np.random.default_rng(0).poisson(40, 25), families="poisson")
    assert list(result.quantile(0.95)) == list(stats.poisson.ppf(0.95, result.intervals().loc["mean"]))


def test_limits_and_edges():
    even = np.linspace(1, 9, 40)
    found = select_distribution(even, families="student_t").intervals()
    assert found.loc["df", "upper"] == np.inf and 1 < found.loc["df", "lower"] < 30
    assert found.loc["location", "estimate"] == pytest.approx(5, abs=1e-3)
    _, lower, upper = select_distribution(even, families="uniform").intervals().loc["upper"]
    assert (lower, upper) == pytest.approx((9, 1 + 8 * 0.05 ** (-1 / 40)), abs=2e-3)


def test_a_quantile_among_the_zeros_is_zero_and_may_not_be():
    result = select_distribution(np.r_[VALUES, np.zeros(20)], families="zi_gamma")
    assert result.quantile(0.05) == (0, 0, 0)
    estimate, lower, upper = result.quantile(0.24)
    assert estimate == lower == 0 < upper


@pytest.mark.parametrize("options", [{"probability": 99}, {"probability": "0.5"}, {"level": 1}, {"family": "beta"}])
def test_refusals(options):
    with pytest.raises(BicpickError, match="between 0 and 1"):
        select_distribution(VALUES, families=["normal", "beta"]).quantile(**{"probability": 0.5, **options})


def test_the_command_prints_the_leaders_side_by_side(run_cli, tmp_path):
    pd.DataFrame({"flow": VALUES}).to_csv(tmp_path / "in.csv", index=False)
    command = ("distribution", tmp_path / "in.csv", "--families", "lognormal,weibull", "--resamples", "0")
    printed = run_cli(*command, "--quantiles", "0.99", "--intervals", "--level", "0.9", "--json").json
    expected = select_distribution(VALUES, families=["lognormal", "weibull"], quantiles=0.99, level=0.9)
    assert {row["family"] for row in printed["quantiles"]} == {None, "lognormal", "weibull"}
    for row in printed["quantiles"]:
        bounded = expected.quantile(0.99, 0.9, family=row["family"])
        assert (row["estimate"], row["lower"], row["upper"]) == pytest.approx(bounded, rel=1e-3)
    assert list(printed["intervals"]) == list(printed["best"]["parameters"])
    assert "90% interval" in expected.to_text() and "Beyond the data" in expected.to_text()
    assert "takes numbers" in run_cli(*command, "--quantiles", "99%").err
