"""Regression on Dask tables against the in-memory search, which is tested against R."""

import pickle
import uuid
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bicpick import BicpickError, select_regression

pytestmark = pytest.mark.filterwarnings("ignore::bicpick.BicpickWarning")


@pytest.fixture(autouse=True)
def small_pilot(monkeypatch):
    monkeypatch.setattr("bicpick.regression.design.data.PILOT_ROWS", 500)
    with dask.config.set(scheduler="synchronous"):
        yield


def table(family="gaussian", n_rows=6_000):
    """Sorted by `a`, with gaps, and with a level that only the last rows have."""
    random = np.random.default_rng(1)
    frame = pd.DataFrame(random.normal(size=(n_rows, 4)), columns=list("abcd")).sort_values("a", ignore_index=True)
    frame["g"] = [*random.choice(["p", "q"], n_rows - 12), *["early"] * 12]
    linear = 0.4 * frame["a"] + 0.06 * frame["b"] + 0.3 * (frame["g"] == "q") - 2 * (frame["g"] == "early")
    frame["y"] = {
        "gaussian": random.normal(linear),
        "binomial": np.where(random.random(n_rows) < expit(linear), "yes", "no"),
        "poisson": random.poisson(np.exp(linear)),
        "negbin": random.negative_binomial(2, 2 / (2 + np.exp(linear))),
        "gamma": random.gamma(3, np.exp(linear) / 3),
    }[family]
    frame.loc[random.choice(n_rows, 40, replace=False), "c"] = np.nan
    return frame


def partitioned(frame):
    """With empty partitions first and in the middle, and one of a single row."""
    cuts = [0, 0, 1, len(frame) // 3, len(frame) // 3, len(frame) - 100, len(frame)]
    pieces = [frame.iloc[first:last] for first, last in pairwise(cuts)]
    return dd.from_map(lambda number: pieces[number], range(len(pieces)), meta=frame.iloc[:0])


def note(result, code):
    return next(note for note in result.notes if note.code == code)


def compared(formula, frame, *arguments, inclusion=1e-8, **options):
    expected = select_regression(formula, frame, *arguments, **options)
    found = select_regression(formula, partitioned(frame), *arguments, **options)
    assert (found.best.name, found.n_obs) == (expected.best.name, expected.n_obs)
    scores = {row.fit.name: row.score for row in expected.rows}
    for row in found.rows:
        assert row.score == pytest.approx(scores.get(row.fit.name, row.score), rel=1e-9)
    assert found.inclusion == pytest.approx(expected.inclusion, abs=inclusion)
    return found, expected


def test_gaussian_on_worker_processes(idle_cluster):
    frame = table()
    with dask.config.set(scheduler=idle_cluster):
        found, expected = compared("y ~ . + a:g", frame)
        predictions = found.predict(partitioned(frame), average=True).compute()
    pd.testing.assert_frame_equal(found.coefficients, expected.coefficients, rtol=1e-7)
    np.testing.assert_allclose(predictions, expected.predict(frame, average=True), atol=1e-9)
    assert found.proven_best and found.exhaustive and found.best.observations.values is None
    first = np.flatnonzero(frame["c"].isna())[0] + 1
    assert note(found, "rows_dropped").message.startswith("Left out 40 of 6,000 rows with missing values in 'c' (40)")
    assert f"rows {first}, " in note(found, "rows_dropped").message
    assert pickle.loads(pickle.dumps(found)).best.bic == found.best.bic


@pytest.mark.parametrize(
    ("formula", "categories", "n_passes"),
    [
        ("y ~ a * b + log(d + 9)", None, 1),
        ("y ~ a + g", None, 2),
        ("y ~ a * g + high", ["q", "p", "early"], 1),
        ("y ~ a * g + high", ["unused", "q", "p", "never", "early"], 1),
        ("y ~ a + C(g, contr.sum)", ["q", "unused", "p", "early"], 2),
    ],
)
def test_gaussian_passes(formula, categories, n_passes):
    frame, reads = table().assign(high=lambda rows: rows["a"] > 1), []
    frame = frame.astype({"g": pd.CategoricalDtype(categories)}) if categories else frame

    def read(number):
        reads.append(number)
        return frame.iloc[number * 2_000 : (number + 1) * 2_000]

    found = select_regression(formula, dd.from_map(read, range(3), meta=frame.iloc[:0]))
    assert [reads.count(number) for number in range(3)] == [n_passes + 1, n_passes, n_passes]
    expected = select_regression(formula, frame)
    assert found.best.bic == pytest.approx(expected.best.bic, rel=1e-9)
    pd.testing.assert_frame_equal(found.averaged_coefficients, expected.averaged_coefficients)


def test_categories_that_the_table_does_not_declare_are_found():
    frame = table()
    pieces = [frame[first : first + 3_000].astype({"g": "category"}) for first in (0, 3_000)]
    data = dd.from_map(lambda number: pieces[number], range(2), meta=pieces[0][:0], enforce_metadata=False)
    assert select_regression("y ~ .", data).best.bic == pytest.approx(select_regression("y ~ .", frame).best.bic)


@pytest.mark.parametrize(("family", "fatal_read"), [("gaussian", 5), ("negbin", 11)])
@pytest.mark.long
def test_a_worker_killed_in_mid_run_changes_nothing(cluster, tmp_path, family, fatal_read):
    def die_once(frame, marker):
        import os

        (marker / uuid.uuid4().hex).touch()
        if len(list(marker.iterdir())) > fatal_read:
            try:
                (marker / "died").touch(exist_ok=False)
            except FileExistsError:
                return frame
            os._exit(1)
        return frame

    steady = dd.from_pandas(table(family), npartitions=3)
    found = select_regression("y ~ a + g", steady.map_partitions(die_once, tmp_path, meta=steady._meta), family)
    assert (tmp_path / "died").exists()
    with dask.config.set(scheduler="synchronous"):
        assert found.to_dict() == select_regression("y ~ a + g", steady, family).to_dict()


def test_an_array_with_a_large_common_part():
    values = table()[list("abdy")].to_numpy() + np.array([1e9, 0, 0, 0])
    found = select_regression("x4 ~ .", da.from_array(values, chunks=(1_000, 2)))
    assert found.best.bic == pytest.approx(select_regression("x4 ~ .", values).best.bic, rel=1e-9)


def test_side_columns():
    random = np.random.default_rng(2)
    frame = table().assign(w=random.random(6_000), f=random.integers(0, 3, 6_000))
    found, expected = compared("y ~ .", frame, weights="w", frequencies="f", offset="d")
    assert note(found, "zero_weights") == note(expected, "zero_weights")
    with pytest.raises(BicpickError, match="weights must name a column"):
        select_regression("y ~ a", partitioned(frame), weights=frame["w"])


def test_columns_that_cannot_be_predictors():
    frame = table().assign(nothing=np.nan, name=[f"n{row}" for row in range(6_000)], day=pd.Timestamp("2020-01-01"))
    found, _ = compared("y ~ .", frame)
    assert all(f"'{name}'" in note(found, "columns_dropped").message for name in ("nothing", "name", "day"))


def test_categories_keep_their_order():
    frame = table().astype({"g": pd.CategoricalDtype(["q", "unused", "p", "early"])})
    found, expected = compared("y ~ a + g + C(d > 1)", frame)
    assert list(found.coefficients.index) == list(expected.coefficients.index)


def test_parquet_files_with_their_own_categories_and_an_empty_column(tmp_path):
    frame = table()
    frame.loc[:1_999, "d"] = np.nan
    for number in range(3):
        piece = frame[number * 2_000 : (number + 1) * 2_000]
        piece.astype({"g": "category"}).to_parquet(tmp_path / f"{number}.parquet")
    files = dd.read_parquet(tmp_path)
    found, expected = select_regression("y ~ .", files), select_regression("y ~ .", files.compute())
    assert found.best.bic == pytest.approx(expected.best.bic, rel=1e-9)
    pd.testing.assert_frame_equal(found.averaged_coefficients, expected.averaged_coefficients)


def test_transforms_that_leave_the_scores_alone():
    found, _ = compared("y ~ poly(a, 2) + scale(b) + bs(d, knots=[0], lower_bound=-9, upper_bound=9)", table())
    assert "'poly(a, 2)' and 'scale(b)'" in note(found, "transform_sampled").message


@pytest.mark.parametrize(
    "formula",
    ["y ~ I(a - a.mean())", "y ~ bs(a, df=4)", "y ~ I(center(a)**2)", "y ~ 0 + scale(a)", "scale(y) ~ a",
     "I(y - y.mean()) ~ a", "y ~ I(year - year.mean())"],
)  # fmt: skip
def test_transforms_that_need_all_rows_are_refused(formula):
    frame = table().assign(year=np.arange(6_000) // 2_000)
    with pytest.raises(BicpickError, match="depends on all the rows together"):
        select_regression(formula, dd.from_pandas(frame, npartitions=3))


def test_bad_values_name_their_partition():
    frame = table()
    frame.loc[5_990, "b"] = np.inf
    with pytest.raises(BicpickError, match=r"partition 2.*'b' is infinite"):
        select_regression("y ~ a + b", dd.from_pandas(frame, npartitions=3))
    with pytest.raises(BicpickError, match="2 or more usable rows"):
        select_regression("y ~ a + b", partitioned(frame.assign(b=np.nan)))


@pytest.mark.parametrize("family", ["binomial", "poisson", "negbin", "gamma"])
def test_generalised_linear_models(family):
    found, expected = compared("y ~ .", table(family), family, inclusion=1e-3)
    columns = ["estimate", "std_error"]
    pd.testing.assert_frame_equal(found.coefficients[columns], expected.coefficients[columns], rtol=2e-3)
    assert (found.best.model.dispersion or 1) == pytest.approx(expected.best.model.dispersion or 1, rel=1e-4)
    assert (found.search, found.proven_best, found.exhaustive) == ("screening", False, False)
    assert not note(found, "screened").doubt
    assert "screened" in found.method()


def test_few_models_are_all_fitted_on_worker_processes(idle_cluster):
    with dask.config.set(scheduler=idle_cluster):
        found, _ = compared("y ~ a + b", table("negbin"), "poisson", inclusion=1e-5, offset="d")
    assert found.proven_best and found.exhaustive
    assert note(found, "overdispersion").doubt


@pytest.mark.parametrize("average", [True, False])
def test_a_rare_level_that_separates(average):
    frame = table("binomial").assign(rare=np.arange(6_000) >= 5_985)
    frame.loc[frame["rare"], "y"] = "no"
    found, _ = compared("y ~ . - g", frame, "binomial", average, inclusion=1e-3)
    assert "rare" in found.best.model.terms and found.best.model.separated


def test_a_large_common_part_leaves_the_screening_accurate():
    frame = table("poisson").assign(a=lambda rows: rows["a"] + 1.7e9)
    assert not note(compared("y ~ .", frame, "poisson", inclusion=1e-3)[0], "screened").doubt


def test_a_far_outlier_is_not_separation():
    frame = table("binomial")
    frame.loc[0, ["a", "y"]] = -1e9, "no"
    assert not compared("y ~ a + b + d + g", frame, "binomial", inclusion=1e-3)[0].best.model.separated


def test_counts_without_overdispersion():
    frame = table().assign(y=np.random.default_rng(3).binomial(4, 0.5, 6_000))
    assert compared("y ~ a + b", frame, "negbin", inclusion=1e-5)[0].best.model.dispersion == np.inf


def test_successes_and_failures():
    frame = table("poisson").assign(n=np.random.default_rng(4).poisson(1, 6_000))
    compared("cbind(y, n) ~ a + b", frame, "binomial", inclusion=1e-5)


def test_a_table_no_larger_than_the_sample_is_searched_in_full():
    found, _ = compared("y ~ .", table("poisson", 400), "poisson")
    assert found.proven_best and found.exhaustive


def test_predictions_of_a_result_from_memory_are_lazy():
    frame = table("poisson")
    result = select_regression("y ~ a + c + g", frame, "poisson", force="c")
    predictions = result.predict(partitioned(frame))
    assert isinstance(predictions, da.Array)
    np.testing.assert_allclose(predictions.compute(), result.predict(frame))
    with pytest.raises(BicpickError, match="column 'a'"):
        result.predict(partitioned(frame.drop(columns="a")))
