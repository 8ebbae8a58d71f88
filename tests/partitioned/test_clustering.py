import json
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bicpick import BicpickError, select_distribution, select_kmeans, select_mixture
from bicpick.partitioned import cluster_data
from tests.kmeans import naive

FAMILIES = ["EII", "VII", "EEE", "VVV"]


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(cluster_data, "SAMPLE_ROWS", 3_000)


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
    assert len(spread.data.values) < 4_000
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
def test_screened_candidates_say_so_and_have_no_likelihood(monkeypatch, partitioned, tmp_path, select):
    monkeypatch.setattr("bicpick.partitioned.screening._ROW_BUDGET", 0)
    result = select(partitioned, range(1, 10), FAMILIES)
    rows = json.loads(json.dumps(result.to_dict(), allow_nan=False))["models"]
    screened = [row for row in rows if row["status"].startswith("screened")]
    assert result.n_clusters == 4
    assert screened
    assert {(row["log_likelihood"], row["posterior"]) for row in screened} == {(None, 0)}
    assert "4 clusters" in result.to_html()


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


def test_a_worker_killed_in_mid_run_changes_nothing(cluster, table, tmp_path):
    def die_once(frame, marker):
        import os

        visits = len(list(marker.iterdir()))
        (marker / f"{os.getpid()}-{time.monotonic_ns()}-{threading.get_ident()}").touch()
        if visits >= 6 and not (marker / "died").exists():
            (marker / "died").touch()
            os._exit(1)
        return frame

    steady = dd.from_pandas(table[["a", "b"]], npartitions=4)
    expected = select_kmeans(steady, range(1, 7)).to_dict()
    assert (
        select_kmeans(steady.map_partitions(die_once, tmp_path, meta=steady._meta), range(1, 7)).to_dict() == expected
    )
    assert (tmp_path / "died").exists()
