"""The parametric bootstrap, against closed forms and the distributions that theory gives."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bicpick import BicpickError, BicpickWarning, select_clusters, select_mixture
from bicpick.clustering.bootstrap.intervals import matched
from bicpick.clustering.bootstrap.replicates import Replicates
from bicpick.runtime.workers import Workers

pytestmark = pytest.mark.filterwarnings("ignore::bicpick.BicpickWarning")


@pytest.fixture(scope="module")
def apart():
    """Two groups so far apart that each row's is known."""
    random = np.random.default_rng(0)
    return pd.DataFrame({"x": np.r_[random.normal(100, 1, 150), random.normal(130, 2, 50)]})


@pytest.fixture(scope="module")
def two(apart):
    return select_mixture(apart, "1-4", "V", jobs=2)


@pytest.fixture(scope="module")
def classes():
    """The first item is the class itself, and a tally stands for the rows."""
    random, is_second = np.random.default_rng(1), np.arange(300) >= 200
    yes = np.where(is_second[:, None], [1, 0.9, 0.9, 0.85], [0, 0.1, 0.1, 0.2])
    table = pd.DataFrame(np.where(random.random(yes.shape) < yes, "yes", "no"), columns=list("abcd"))
    table.loc[::10, "d"] = None
    return select_clusters(table.value_counts(dropna=False).reset_index(), "1-3", frequencies="count")


def drawn(result, *, is_rounded=True):
    with Workers(1) as workers:
        replicates = Replicates(result.data, result._mixture_of(result.best), result._noise_box, 0, workers)
        return replicates.drawn(result.best.model.parameters, 20, np.random.default_rng(0), is_rounded=is_rounded)


def test_it_rejects_too_few_and_stops_at_the_true_count(two):
    tests = two.likelihood_ratio_tests(replicates=199)
    assert tests.index.tolist() == [2, 3]
    gain = two.at(2).log_likelihood - two.at(1).log_likelihood
    assert tests.loc[2, ["statistic", "best_statistic"]].tolist() == pytest.approx([2 * gain] * 2, abs=0.01)
    assert tests.loc[2, "p_value"] == 1 / (200 - tests.loc[2, "n_failed"])
    early, whole = tests.loc[3], two.likelihood_ratio_tests(3, replicates=199, stop_early=False).loc[3]
    assert (early["n_exceeding"], early["p_value"]) == (20, 20 / early["n_replicates"])
    assert whole["n_replicates"] + whole["n_failed"] == 199
    assert whole["p_value"] == (1 + whole["n_exceeding"]) / (1 + whole["n_replicates"])
    assert early["p_value"] == pytest.approx(whole["p_value"], abs=0.2)


def test_p_values_of_a_true_count_are_uniform():
    results = (
        select_mixture(np.random.default_rng(seed).normal(size=(80, 2)), "1-2", "EEE", seed) for seed in range(40)
    )
    p_values = [result.likelihood_ratio_tests(replicates=19)["p_value"][2] for result in results]
    assert np.mean(p_values) == pytest.approx(0.525, abs=3 * np.sqrt(1 / 12 / 40))
    assert np.std(p_values) == pytest.approx(np.sqrt(1 / 12), abs=0.06)


def test_threads_change_nothing_and_the_seed_does(apart, two):
    alone = select_mixture(apart, "1-4", "V", jobs=1)
    assert alone.likelihood_ratio_tests(replicates=99).equals(two.likelihood_ratio_tests(replicates=99))
    assert alone.intervals(replicates=59).equals(two.intervals(replicates=59))
    assert not alone.intervals(replicates=59, seed=1).equals(two.intervals(replicates=59))


def test_intervals_of_separate_groups_are_the_textbook_ones(apart, two):
    found = two.intervals(0.9, replicates=1999).set_index(["parameter", "component"])
    for component, values in enumerate(np.split(apart["x"].to_numpy(), [150])):
        n, error = len(values), stats.sem(values)
        mean, variance, share = (found.loc[name, component] for name in ("mean", "variance", "proportion"))
        exact = stats.t.interval(0.9, n - 1, values.mean(), error)
        assert [mean["lower"], mean["upper"]] == pytest.approx(exact, abs=0.3 * error)
        assert mean["std_error"] == pytest.approx(error, rel=0.07)
        exact = n * values.var() / stats.chi2.ppf([0.95, 0.05], n - 1)
        assert [variance["lower"], variance["upper"]] == pytest.approx(exact, rel=0.09)
        assert [share["lower"], share["upper"]] == pytest.approx(
            np.array(stats.binom.interval(0.9, 200, n / 200)) / 200, abs=0.011
        )


def test_switched_labels_are_matched():
    result = select_mixture(np.random.default_rng(0).normal([0, 9, 18], size=(40, 3)).ravel(), 3, "E")
    parameters, mixture = result.best.model.parameters, result._mixture_of(result.best)
    assert matched(mixture, parameters, parameters[[1, 2, 0]], result.data.sample).tolist() == [2, 0, 1]
    found = result.intervals(replicates=99)
    assert (found["upper"] - found["lower"]).max() < 1
    assert found.loc[found["parameter"] == "variance", "component"].tolist() == ["all"]


def test_a_probability_of_zero_gets_wilsons_interval(classes):
    found = classes.intervals(replicates=39)
    items = found[found["parameter"] == "probability"].set_index(["column", "level", "component"])
    np.testing.assert_allclose(items["estimate"], classes.best.model.item_probabilities().stack()[items.index])
    never = items.loc[(key := items["estimate"].idxmin())]
    assert never["estimate"] < 1e-4
    assert never["at_boundary"]
    wilson = stats.binomtest(0, round(300 * classes.best.model.weights[key[2]])).proportion_ci(method="wilson")
    assert never["upper"] >= 0.99 * wilson.high
    assert (found["upper"] - found["lower"]).min() > 0.01
    assert "boundary_estimates" in [note["code"] for note in found.attrs["notes"]]


def test_an_unidentified_count_gets_no_p_value(classes):
    tests = classes.likelihood_ratio_tests(replicates=19)
    assert tests["p_value"][2] == 0.05
    assert np.isnan(tests["p_value"][3])
    assert tests["status"][3].startswith("not identified")


def test_replicates_keep_the_total_and_the_gaps(classes):
    for table in drawn(classes):
        assert table.n_obs == 300
        assert (table.frequencies @ np.isnan(table.values)).tolist() == [0, 0, 0, 30]


def test_replicates_keep_the_step_and_have_noise():
    random = np.random.default_rng(0)
    values = np.r_[random.normal(size=270), random.uniform(-30, 30, 30)]
    result = select_mixture(0.1 + np.rint(4 * values) / 4, 1, "E", noise=True)
    rows = np.concatenate([table.values for table in drawn(result)]) + result.data.columns.offsets
    np.testing.assert_allclose(np.sin(4 * np.pi * (rows - 0.1)), 0, atol=1e-9)
    assert np.mean(np.abs(rows) > 5) == pytest.approx(np.mean(np.abs(values) > 5), abs=0.02)
    found = result.intervals(replicates=99).set_index(["parameter", "component"])
    assert found.loc["proportion", "noise"]["lower"] < 0.1 < found.loc["proportion", "noise"]["upper"]


@pytest.mark.long
def test_heaps_counts_powers_and_shared_columns():
    random, is_second = np.random.default_rng(0), np.arange(240) >= 140
    table = pd.DataFrame(
        {
            "income": random.lognormal(4 * is_second, 0.4),
            "spent": np.where(random.random(240) < 0.3, 0, random.normal(20 + 9 * is_second)),
            "visits": random.poisson(3 + 9 * is_second),
            "idle": random.normal(50, 2, 240),
        }
    )
    table.loc[:19, "spent"] = np.nan
    result = select_clusters(table, 2, types={"visits": "count"})
    assert not result.best.model.treatment()["differing"]["idle"]
    for replicate in drawn(result):
        value, heap = replicate.values[:, 1:3].T
        assert np.isnan(heap).sum() == 20
        assert np.array_equal(np.isnan(value), heap != 0)
    found = result.intervals(replicates=59).set_index(["parameter", "column", "component"]).sort_index()
    for key, estimate in {
        ("median", "income", 1): np.exp(np.log(table["income"][is_second]).mean()),
        ("count mean", "visits", 1): table["visits"][is_second].mean(),
        ("mean", "idle", "all"): table["idle"].mean(),
    }.items():
        assert found.loc[[key], "estimate"].item() == pytest.approx(estimate, rel=1e-3)
    assert found.loc[[("mean", "idle", "all")], "std_error"].item() == pytest.approx(stats.sem(table["idle"]), rel=0.3)


def test_failed_replicates_are_counted_and_said():
    values = np.r_[np.random.default_rng(0).normal(size=60), 20, 21.1, 22.3, 19.2]
    with pytest.warns(BicpickWarning, match=r"In \d+ of 99 replicates for the intervals"):
        found = select_mixture(values, 2, "V").intervals(replicates=99)
    # The small component often draws fewer than the three rows that it needs.
    assert found.attrs["n_failed"] >= stats.binom.ppf(0.001, 99, stats.binom.cdf(2, 64, 4 / 64)) / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: result.likelihood_ratio_tests(7), "choose from 2 to 4"),
        (lambda result: result.likelihood_ratio_tests(1), "choose from 2 to 4"),
        (lambda result: result.likelihood_ratio_tests(replicates=5), "at least 19"),
        (lambda result: result.likelihood_ratio_tests(family="VVV"), "Unknown family"),
        (lambda result: result.intervals(95), "between 0 and 1"),
        (lambda result: result.intervals(0.99, replicates=99), "at least 199"),
        (lambda result: result.intervals(replicates=10**9), "limit is 100,000"),
        (lambda _: select_mixture(np.arange(30.0) ** 2, 1).likelihood_ratio_tests(), "nothing to test"),
        (lambda _: select_mixture(np.arange(30.0) ** 2, 1, frequencies=[9999] * 30).intervals(), "up to 50,000"),
    ],
)
def test_refusals(two, call, message):
    with pytest.raises(BicpickError, match=message):
        call(two)


@pytest.mark.parametrize(("command", "counts"), [("mixture", "--clusters"), ("clusters", "--components")])
def test_the_commands_present_both(run_cli, apart, tmp_path, command, counts):
    apart.to_csv(path := tmp_path / "in.csv", index=False)
    arguments = command, path, counts, "1-2", "--blrt", "--intervals", "--replicates", 39
    text, found = run_cli(*arguments), run_cli(*arguments, "--json").json
    assert all(words in text.out for words in ("2 against 1", "95% intervals", "mean of x"))
    assert "is the true model" in " ".join(text.err.split())
    assert found["likelihood_ratio_tests"]["rows"][0]["p_value"] <= 0.05
    shares = [row["estimate"] for row in found["intervals"]["rows"] if row["parameter"] == "proportion"]
    assert shares == pytest.approx(found["best"]["parameters"]["weights"])


def test_a_copy_has_the_methods_and_the_notes_once(two):
    result = two.with_bootstrap(replicates=39).with_bootstrap(replicates=59)
    assert "59 replicates" in result.method()
    assert "bootstrap" not in two.method() + json.dumps(two.to_dict())
    assert [note.code for note in result.notes].count("conditional_intervals") == 1
    assert "95% intervals" in [table.title for table in result.report_tables(15)]
