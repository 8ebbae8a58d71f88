"""Arguments, results, figures and the command."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from bicpick import BicpickError, load, select_distribution
from bicpick.output.plots import draw
from tests.distributions.truth import codes, of_model, polished

VALUES = np.random.default_rng(1).gamma(2.5, 2, 200)
COUNTS = stats.betabinom(12, 1, 2).rvs(200, random_state=1)


@pytest.mark.parametrize(
    "values",
    [list(VALUES), VALUES[:, None], pd.Series(VALUES), pd.Index(VALUES), pl.Series(VALUES),
     {"x": VALUES, "id": ["a"] * 200},
     np.ma.masked_invalid(np.r_[VALUES, np.nan]), stats.CensoredData(VALUES)],
    ids=lambda values: type(values).__name__,
)  # fmt: skip
def test_kinds_of_input(values):
    expected = stats.norm.logpdf(VALUES, *stats.norm.fit(VALUES)).sum()
    assert select_distribution(values, families="normal").best.log_likelihood == pytest.approx(expected)


def test_every_way_to_say_censored_agrees():
    low, high, clipped = VALUES < 2, VALUES > 8, VALUES.clip(2, 8)
    ways = [
        {"values": clipped, "censored": np.select([low, high], ["left", "Right"], "none")},
        {"values": clipped, "censored": np.select([low, high], ["<", ">"], None)},
        {"values": clipped, "censored": high * 1.0 - low},
        {"values": np.where(low, np.nan, clipped), "upper": np.where(high, np.inf, clipped)},
        {"values": stats.CensoredData(VALUES[~low & ~high], left=clipped[low], right=clipped[high])},
    ]
    shape, _, scale = stats.gamma.fit(ways[-1]["values"], floc=0)
    for way in ways:
        fit = select_distribution(**way, families="gamma").best
        assert fit.details["parameters"] == pytest.approx({"shape": shape, "scale": scale}, rel=1e-3)
        assert fit.observations.measure == "censored density"


def test_missing_and_weightless_rows_are_dropped_with_a_note():
    result = select_distribution([1.5, np.nan, 2.5, 4.0, -9.0, 7.0], weights=[2, 1, 3, 1, 0, None])
    assert result.n_obs == 6 and result["gamma"].ok
    assert {"rows_dropped", "zero_weights"} <= codes(result)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([], {}, "no values"),
        ([3.5] * 9, {}, "are all 3.5"),
        ([1, 2, np.inf], {}, "infinite"),
        (["1", "<0.5"], {}, "has '<0.5'.* Put the limit"),
        (np.ones((5, 2)), {}, "choose one of"),
        (VALUES, {"kind": "count"}, "Did you mean 'counts'"),
        (VALUES, {"kind": "counts"}, "whole numbers"),
        ([-1, 2, 3], {"kind": "counts"}, "has -1"),
        (VALUES, {"families": "skewnrom"}, "Did you mean 'skewnorm'"),
        (VALUES, {"families": [stats.norm(0, 1)]}, "without parameters"),
        (VALUES, {"families": "vonmises"}, "no density"),
        (VALUES, {"families": []}, "empty"),
        (VALUES, {"families": "poisson"}, "not whole numbers"),
        (VALUES, {"weights": [1, 2]}, "2 entries for 200"),
        (VALUES, {"weights": "count"}, "the column itself"),
        (VALUES, {"censored": np.ones(200)}, "could all be one number"),
        (VALUES, {"censored": np.full(200, 2)}, "holds '2'"),
        (VALUES, {"upper": VALUES - 1}, "holds no number"),
        (VALUES, {"upper": VALUES, "censored": VALUES > 3}, "not both"),
        (VALUES, {"step": 0}, "positive"),
        (VALUES, {"step": 0.5}, "less than one step"),
        (pd.Series([1, 2, 3]), {"weights": pd.Series([5, 1, 1], index=[2, 0, 1])}, "another order"),
    ],
)
def test_refusals(values, options, message):
    with pytest.raises(BicpickError, match=message):
        select_distribution(values, **options)


@pytest.mark.parametrize(("name", "fixed"), [("genextreme", {}), ("skewnorm", {}), ("invgauss", {"floc": 0})])
def test_any_scipy_family_in_any_units(name, fixed):
    peer = getattr(stats, name)
    fit = select_distribution(VALUES * 1e9, families=[peer]).best
    expected = peer.logpdf(VALUES, *peer.fit(VALUES, **fixed)).sum() - 200 * np.log(1e9)
    assert fit.n_params == 3 - len(fixed)
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-4)
    assert fit.log_likelihood == pytest.approx(fit.model.logpdf(VALUES * 1e9).sum())


@pytest.mark.parametrize("name", ["betabinom", "skellam", "genextreme"])
def test_scipy_families_on_whole_numbers(name):
    fit = select_distribution(COUNTS, families=name).best
    assert fit.log_likelihood == pytest.approx(of_model(fit.model, COUNTS - 0.5, COUNTS + 0.5))
    assert polished(fit.model, COUNTS - 0.5, COUNTS + 0.5) < fit.log_likelihood + 1e-5


def test_a_scipy_family_with_a_pole_on_a_value_takes_no_part():
    result = select_distribution(VALUES, families=["normal", "powerlaw"])
    assert "without bound" in result["powerlaw"].status


def test_a_family_is_listed_once_whatever_it_is_called():
    result = select_distribution(VALUES, families=["lognorm", "default", stats.norm, "rayleigh"])
    assert len(result) == 19 and "lognorm" in result and "lognormal" not in result


def test_results_pickle_and_export():
    counts = np.random.default_rng(0).poisson(5, 500) * (np.arange(500) % 3 > 0)
    result = pickle.loads(pickle.dumps(select_distribution(counts, criterion="aic")))
    exported = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (exported["task"], exported["criterion"], exported["best"]["name"]) == ("distribution", "aic", "zi_poisson")
    assert exported["best"]["parameters"] == pytest.approx({"mean": 5, "extra_zeros": 1 / 3}, rel=0.05)
    assert result.best.model.logpmf(counts).sum() == pytest.approx(result.best.log_likelihood)
    assert "zi_poisson" in repr(result) and "interval of width 1" in result.method()


def test_threads_change_nothing():
    values = np.random.default_rng(0).gamma(3, 1, 40_000)
    assert select_distribution(values, jobs=1).to_dict() == select_distribution(values, jobs=2).to_dict()


@pytest.mark.parametrize(
    "options",
    [
        {"values": VALUES},
        {"values": COUNTS},
        {"values": COUNTS > 3},
        {"values": np.exp(VALUES)},
        {"values": VALUES.clip(2, 8), "censored": (VALUES > 8) * 1 - (VALUES < 2)},
        {"values": np.floor(VALUES), "upper": np.ceil(VALUES) + np.arange(200) % 3, "kind": "continuous"},
        {"values": [1.5, 2.5]},
    ],
)
def test_the_figure_has_three_labelled_panels(options):
    column = pd.Series(options["values"], name="cost $x$", dtype=float)
    result = select_distribution(**{**options, "values": column}, families=["exponential", "lognormal", "poisson"])
    figure = draw(result)
    figure.draw_without_rendering()
    assert [axes.get_title("left") for axes in figure.axes] == ["Density", "CDF", "Q-Q"]
    assert all(axes.get_xlabel() and axes.get_ylabel() for axes in figure.axes)
    assert figure.axes[0].get_xlabel().startswith(r"cost \$x\$")
    assert figure.axes[2].collections[0].get_offsets().shape[0] >= 2


def test_the_bars_hold_the_observed_shares():
    bars = draw(select_distribution(COUNTS, "counts")).axes[0].patches
    assert [bar.get_height() for bar in bars] == pytest.approx(np.bincount(COUNTS) / 200)


def test_the_command(run_cli, tmp_path):
    table = pd.DataFrame({"site": "a", "days": VALUES.clip(max=9), "open": VALUES > 9, "times": np.arange(200) % 3})
    table.to_csv(tmp_path / "in.csv", index=False)
    options = ("--weights", "times", "--censored", "open", "--families", "gamma,weibull,invgauss")
    printed = run_cli("distribution", tmp_path / "in.csv", *options, "--json", "--plot", tmp_path / "out.png").json
    expected = select_distribution(table["days"], weights=table["times"], censored=table["open"])
    assert (printed["column"], printed["n_obs"], len(printed["models"])) == ("days", 199, 3)
    assert printed["best"]["bic"] == pytest.approx(expected[printed["best"]["name"]].bic)
    rebuilt = getattr(stats, printed["scipy"]["name"])(*printed["scipy"]["args"], **printed["scipy"]["kwds"])
    assert rebuilt.mean() == pytest.approx(expected[printed["best"]["name"]].model.mean())
    assert (tmp_path / "out.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("options", "message"),
    [((), "--column: 'x' or 'y'"), (("--column", "X1"), "Unknown column"), (("--column", "name"), "must hold numbers")],
)
def test_the_command_names_the_column_at_fault(run_cli, tmp_path, options, message):
    pd.DataFrame({"name": "a", "x": VALUES, "y": COUNTS}).to_csv(tmp_path / "in.csv", index=False)
    outcome = run_cli("distribution", tmp_path / "in.csv", *options)
    assert outcome.code == 2 and message in outcome.err


def test_ranges_that_share_their_ends_are_sharp_and_drawn_spread_out():
    options = {"values": [0, 1, 3, 7], "upper": [1, 3, 7, None], "weights": [10, 40, 30, 20]}
    result = select_distribution(**options)
    assert result.best.bic == select_distribution(**options, kind="continuous").best.bic
    bars = draw(result).axes[0].patches
    assert (bars[0].get_height(), bars[-1].get_height()) == pytest.approx((0.1, 0.3 / 4))


@pytest.mark.parametrize("dtype", ["category", "bool", "timedelta64[s]"])
def test_a_column_of_another_type_is_refused_by_its_type(dtype):
    with pytest.raises(BicpickError, match="is of type.*astype"):
        select_distribution(pd.Series([0, 4, 2, 7]).astype(dtype))


@pytest.mark.parametrize("name", ["dates.csv", "dates.parquet"])
def test_dates_are_refused_and_nothing_is_saved(run_cli, tmp_path, name):
    days = pd.DataFrame({"day": pd.date_range("2031-05-04", periods=30)})
    (days.to_csv if name.endswith("csv") else days.to_parquet)(tmp_path / name, index=False)
    for column in (), ("--column", "day"):
        outcome = run_cli("distribution", tmp_path / name, *column, "--save", tmp_path / "model.json")
        assert outcome.code == 2 and "'day' must hold numbers" in outcome.err
    assert not (tmp_path / "model.json").exists()


def test_dates_as_numbers_are_saved_in_full_and_real_dates_do_not_pass_for_them(tmp_path):
    seconds = 1.9e9 + np.random.default_rng(0).normal(0, 600, 50)
    select_distribution(pd.Series(seconds, name="day"), families="normal").save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert model.predict({"day": seconds}) == pytest.approx(stats.norm.cdf(stats.zscore(seconds)), abs=1e-7)
    with pytest.raises(BicpickError, match="not numeric"):
        model.predict({"day": pd.to_datetime(seconds, unit="s")})
