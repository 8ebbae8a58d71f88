import json
import pickle
import shutil
import threading
import time
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bicpick import BicpickError, BicpickWarning, select_distribution, select_kmeans, select_mixture
from bicpick.clustering import preparation
from bicpick.data.dask.rows import DaskRows
from bicpick.data.sampling import row_keys, survey
from tests.kmeans import naive

FAMILIES = ["EII", "VII", "EEE", "VVV"]


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(preparation, "SAMPLE_ROWS", 3_000)


@pytest.fixture(scope="module")
def table():
    """Sorted by cluster, with a rare one at the end, gaps, text and a row number."""
    random = np.random.default_rng(0)
    members = np.repeat(np.arange(4), [30_000, 20_000, 10_000, 25])
    centres, spreads = np.array([[0, 0], [6, 1], [2, 7], [40, -30]]), np.array([1, 0.7, 1.3, 1])
    rows = centres[members] + spreads[members, None] * random.normal(size=(len(members), 2))
    rows[random.choice(60_000, 50), 0] = np.nan
    return pd.DataFrame(rows, columns=["a", "b"]).assign(site="north", number=np.arange(len(rows)))


@pytest.fixture(scope="module")
def partitioned(table):
    pieces = [table.iloc[:0], table.iloc[:25_000], table.iloc[:0], table.iloc[25_000:55_000], table.iloc[55_000:]]
    return dd.from_delayed([dask.delayed(piece) for piece in pieces], meta=table.iloc[:0])


def test_kmeans_agrees_with_memory(cluster, table, partitioned):
    local, spread = select_kmeans(table, range(1, 9)), select_kmeans(partitioned, range(1, 9))
    assert (spread.best.name, spread.n_obs) == (local.best.name, local.n_obs)
    assert spread.n_clusters == 4
    assert spread.best.bic == pytest.approx(local.best.bic, rel=1e-4)
    assert len(spread.data.sample) < 4_000
    assert {"columns_dropped", "rows_dropped", "sampled_search"} <= naive.codes(spread)

    labels = spread.best.model.labels
    assert labels.chunks == ((0, 25_000, 0, 30_000, 5_025),)
    labels, used = labels.compute(), table["a"].notna().to_numpy()
    assert (labels[~used] == -1).all()
    truth = naive.classification_log_likelihood(
        table[["a", "b"]].to_numpy()[used], labels[used], spread.best.model.family
    )
    assert spread.best.log_likelihood == pytest.approx(truth, rel=1e-9)
    assert spread.best.model.sizes.tolist() == np.bincount(labels[used]).tolist()


@pytest.mark.parametrize("noise", [False, True])
def test_mixtures_agree_with_memory(cluster, table, partitioned, noise):
    local, spread = (select_mixture(data, range(2, 6), FAMILIES, noise=noise) for data in (table, partitioned))
    assert spread.best.name == local.best.name == "VII,4"
    assert spread.best.bic == pytest.approx(local.best.bic, rel=1e-5)
    model = spread.best.model
    assert float(da.nansum(model.log_density(partitioned))) == pytest.approx(spread.best.log_likelihood, rel=1e-9)
    assert np.mean(model.labels.compute() == local.best.model.labels) > 0.999
    assert model.uncertainty.shape == (len(table),)


@pytest.mark.parametrize("select", [select_kmeans, select_mixture])
def test_screened_candidates_say_so_and_have_no_likelihood(least_shortlist, partitioned, select):
    result = select(partitioned, range(1, 10), FAMILIES)
    rows = json.loads(json.dumps(result.to_dict(), allow_nan=False))["models"]
    screened = [row for row in rows if row["status"].startswith("screened")]
    assert result.n_clusters == 4
    assert screened
    assert {(row["log_likelihood"], row["posterior"]) for row in screened} == {(None, 0)}
    assert "4 clusters" in result.to_html()


def test_kmeans_on_skewed_rows_takes_few_passes_and_says_what_they_left_open():
    rows, reads = pd.DataFrame(np.random.default_rng(0).lognormal(size=(24_000, 2)), columns=["a", "b"]), []

    def read(number):
        reads.append(number)
        return rows.iloc[number * 8_000 : (number + 1) * 8_000]

    result = select_kmeans(dd.from_map(read, range(3), meta=rows.iloc[:0]))
    assert result.stability().verdict == "uncertain"
    assert reads.count(2) <= 12
    assert "out_of_passes" in naive.codes(result)
    assert not result.is_settled
    finished = result.at(result.n_clusters)
    assert finished.details["converged"]
    assert finished.bic <= result.best.bic


def test_a_rare_cluster_that_the_sample_misses_is_found():
    random = np.random.default_rng(1)
    rows = np.vstack([random.normal(size=(200_000, 3)), random.normal(size=(12, 3)) + 9])
    result = select_kmeans(da.from_array(rows, chunks=(50_000, 2)), range(1, 6))
    assert result.best.model.sizes.tolist() == [200_000, 12]


def test_a_small_table_gives_the_very_answer_of_memory(penguins):
    result = select_kmeans(dd.from_pandas(penguins, npartitions=3))
    local = select_kmeans(penguins)
    assert result.best.bic == local.best.bic
    assert result.best.model.labels.compute().tolist() == local.best.model.labels.tolist()
    assert (
        local.best.model.predict(dd.from_pandas(penguins, npartitions=2)).compute().tolist()
        == local.best.model.labels.tolist()
    )


def test_the_textbook_criterion_uses_the_spread_of_all_rows(table, partitioned):
    local, spread = (select_kmeans(data, [1, 2], criterion="standardized") for data in (table, partitioned))
    assert spread.row("EII,1").score == pytest.approx(local.row("EII,1").score, rel=1e-9)


def test_the_grid_of_data_in_memory_spreads_over_a_cluster(cluster, penguins):
    local, spread = (select_mixture(penguins, range(1, 4), FAMILIES, scheduler=where) for where in (None, cluster))
    pd.testing.assert_frame_equal(spread.to_frame(), local.to_frame())


def test_a_bad_partition_is_named(table):
    broken = table.assign(b=np.where(table.index == 40_000, np.inf, table["b"]))
    with pytest.raises(BicpickError, match="In partition 2 .*'b' has 1 infinite value"):
        select_kmeans(dd.from_pandas(broken, npartitions=4))
    with pytest.raises(BicpickError, match=r"\.compute\(\)"):
        select_distribution(dd.from_pandas(table, npartitions=2)["a"])


@pytest.mark.parametrize("select", [select_kmeans, select_mixture])
@pytest.mark.long
def test_a_worker_killed_in_mid_run_changes_nothing(cluster, table, tmp_path, select):
    def die_once(frame, marker):
        import os

        visits = len(list(marker.iterdir()))
        (marker / f"{os.getpid()}-{time.monotonic_ns()}-{threading.get_ident()}").touch()
        if visits >= 10 and not (marker / "died").exists():
            (marker / "died").touch()
            os._exit(1)
        return frame

    steady = dd.from_pandas(table[["a", "b"]], npartitions=4)
    with dask.config.set(scheduler="sync"):
        expected = select(steady, range(3, 6), ["VII"])
    found = select(steady.map_partitions(die_once, tmp_path, meta=steady._meta), range(3, 6), ["VII"])
    assert (tmp_path / "died").exists()
    assert found.to_dict() == expected.to_dict()


@pytest.fixture
def least_shortlist(monkeypatch):
    """As for a table so long that only a few candidates meet all its rows."""
    monkeypatch.setattr("bicpick.clustering.search.finishing._ROW_BUDGET", 0)


def three_clusters(n_rows, noise=None):
    random = np.random.default_rng(0)
    centres = np.array([[0, 0], [12, 0], [0, 12]])[np.sort(random.integers(3, size=n_rows))]
    return centres + (random.normal(size=(n_rows, 2)) if noise is None else noise(random))


def test_a_family_that_only_all_rows_can_show_wins(least_shortlist, monkeypatch):
    monkeypatch.setattr(preparation, "SAMPLE_ROWS", 1_000)
    rows = three_clusters(90_000, lambda random: random.normal(size=(90_000, 2)) @ [[1, 0.03], [0, 1]])
    result = select_mixture(da.from_array(rows, chunks=30_000), range(2, 6))
    assert result.best.name == "EEE,3"
    assert result.best.bic == pytest.approx(select_mixture(rows, 3, "EEE").best.bic, rel=1e-9)
    assert {row.fit.details["n_clusters"] for row in result.rows if row.ok} >= {2, 3, 4}


def test_the_default_range_grows_for_a_count_that_the_sample_hides(least_shortlist):
    random = np.random.default_rng(0)
    centres = np.append(np.repeat(20.0 * np.arange(9), 5_000), np.full(15, 400))
    result = select_mixture(da.from_array(centres + random.normal(size=len(centres)), chunks=20_000), families="E")
    assert result.best.model.sizes.tolist() == [5_000] * 9 + [15]
    assert max(result.counts) > 10


@pytest.mark.parametrize("families", [None, ["EII-t"]])
def test_heavy_tails_are_not_taken_for_rare_clusters(least_shortlist, families):
    rows = three_clusters(
        24_000, lambda random: random.normal(size=(24_000, 2)) / np.sqrt(random.chisquare(4, size=(24_000, 1)) / 4)
    )
    local, spread = (select_kmeans(data, range(1, 9), families) for data in (rows, da.from_array(rows, chunks=8_000)))
    assert spread.best.name == local.best.name == "EII-t,3"
    assert spread.best.bic == pytest.approx(local.best.bic, rel=1e-4)


def test_a_column_of_mostly_gaps_leaves_a_full_sample():
    rows = three_clusters(90_000)
    rows[np.arange(90_000) % 20 > 0, 1] = np.nan
    local, spread = (select_kmeans(data, range(1, 6)) for data in (rows, da.from_array(rows, chunks=30_000)))
    assert (len(spread.data.sample), spread.n_obs, spread.best.name) == (3_000, 4_500, local.best.name)
    assert spread.best.bic == pytest.approx(local.best.bic, rel=1e-9)


@pytest.mark.parametrize("lengths", [[500] * 40, [19_610] + [10] * 39, [0] * 39 + [20_000]])
def test_the_sample_is_the_rows_of_lowest_key_however_uneven_the_partitions(lengths):
    rows = da.from_array(np.arange(20_000.0), chunks=(tuple(lengths),))
    keys = np.concatenate([row_keys(5, number, length) for number, length in enumerate(lengths)])
    found = survey(DaskRows.of(rows), 1_000, seed=5)
    assert found.sample["x1"].tolist() == sorted(np.argsort(keys)[:1_000])
    assert (found.lengths, sorted(found.extremes["x1"])) == (tuple(lengths), [0, 19_999])


@pytest.mark.parametrize("select", [select_kmeans, select_mixture])
def test_a_result_shows_and_pickles_without_its_files(tmp_path, select):
    dd.from_array(three_clusters(9_000), 3_000, ["a", "b"]).to_parquet(tmp_path / "parts")
    result = select(dd.read_parquet(tmp_path / "parts"), range(2, 5), ["EII"])
    shutil.rmtree(tmp_path / "parts")
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    assert "3 clusters" in repr(result)


@pytest.mark.parametrize("damage", ["cut short", "other columns"])
def test_a_file_that_dask_cannot_read_is_named(tmp_path, damage):
    frame = pd.DataFrame(three_clusters(300), columns=["a", "b"])
    for number in range(5):
        frame.to_parquet(tmp_path / f"{number}.parquet")
    if damage == "cut short":
        (tmp_path / "3.parquet").write_bytes((tmp_path / "3.parquet").read_bytes()[:500])
    else:
        frame.rename(columns={"b": "c"}).to_parquet(tmp_path / "3.parquet")
    with pytest.raises(BicpickError, match=r"Dask cannot read '.*3\.parquet'"):
        select_kmeans(dd.read_parquet(tmp_path))


def test_a_csv_file_with_other_columns_is_named(tmp_path):
    frame = pd.DataFrame(three_clusters(300), columns=["a", "b"])
    frame.to_csv(tmp_path / "0.csv", index=False)
    frame.rename(columns={"b": "c"}).to_csv(tmp_path / "1.csv", index=False)
    with pytest.raises(BicpickError, match=r"1\.csv'"):
        select_kmeans(dd.read_csv(tmp_path / "*.csv"))


def test_a_regular_series_is_an_identifier_in_a_sample_too():
    frame = pd.DataFrame(three_clusters(20_000), columns=["a", "b"]).assign(time=1.7e9 + 60 * np.arange(20_000))
    assert select_kmeans(dd.from_pandas(frame, npartitions=3), 3, "EII").data.columns.names == ("a", "b")


def test_a_dask_array_is_predicted_by_position_like_any_array():
    frame = pd.DataFrame(three_clusters(300) * [1, 3], columns=["x2", "x1"])
    model = select_kmeans(frame, 3).best.model
    assert model.predict(da.from_array(frame.to_numpy(), chunks=70)).compute().tolist() == model.labels.tolist()
    with pytest.raises(BicpickError, match="lack 'x1'"):
        model.predict(dd.from_pandas(frame[["x2"]], npartitions=2))


def test_labels_of_a_shuffled_table_warn_until_it_is_persisted():
    frame = pd.DataFrame(three_clusters(300), columns=["a", "b"]).assign(key=np.arange(300) % 7)
    model = select_kmeans(frame, 3, columns=["a", "b"]).best.model
    shuffled = dd.from_pandas(frame, npartitions=3).set_index("key")
    with pytest.warns(BicpickWarning, match="persist"):
        model.predict(shuffled)
    with warnings.catch_warnings(action="error", category=BicpickWarning):
        labels = model.predict(kept := shuffled.persist())
    assert labels.compute().tolist() == model.predict(kept.compute()).tolist()


@pytest.mark.parametrize("is_persisted", [False, True])
def test_a_slice_that_keeps_whole_partitions_can_be_mapped(is_persisted):
    whole = dd.from_pandas(pd.DataFrame({"a": np.arange(30.0)}), npartitions=6)
    rows = DaskRows.of((whole.persist() if is_persisted else whole).loc[7:22])
    assert rows.map(lambda frame: frame.a.to_numpy(), float).compute().tolist() == list(range(7, 23))
