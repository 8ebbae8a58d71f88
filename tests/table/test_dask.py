"""Dask tables against the same rows in memory. A small sample makes a short table count as a long one."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bicpick import select_clusters
from bicpick.clustering import preparation
from tests.table.truth import codes, item_table, mixed_table


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(preparation, "SAMPLE_ROWS", 600)


def both(frame, n_components, **options):
    """The results in memory and on Dask, once the latter's likelihood is shown to be that of all the rows."""
    local = select_clusters(frame, n_components, **options)
    spread = select_clusters(dd.from_pandas(frame, npartitions=3), n_components, **options)
    times = frame[options["frequencies"]] if "frequencies" in options else 1
    assert np.nansum(spread.best.model.log_density(frame) * times) == pytest.approx(spread.best.log_likelihood)
    assert (spread.n_obs, spread.data_used(), spread.n_clusters) == (local.n_obs, local.data_used(), local.n_clusters)
    assert "sampled_search" in codes(spread)
    assert str(spread) and json.dumps(spread.to_dict(), allow_nan=False)
    return local, spread


def test_a_short_table_gives_the_very_answer_of_memory():
    frame = mixed_table(200, gaps=0.1)[0]
    local, spread = (select_clusters(data, "1-2") for data in (frame, dd.from_pandas(frame, npartitions=3)))
    assert spread.best.bic == local.best.bic
    assert spread.best.model.labels.compute().tolist() == local.best.model.labels.tolist()


def test_mixed_columns_with_gaps_frequencies_and_rare_levels():
    frame = mixed_table(4_000, gaps=0.1)[0].assign(times=np.arange(4_000) % 7 // 5 + 1)
    frame.loc[:9, "times"], frame.iloc[10:13, :-1] = 0, np.nan
    frame.loc[3_001, "colour"], frame.loc[3_002, "rating"] = "pink", 2.5
    local, spread = both(frame, "1-2", frequencies="times")
    model = spread.best.model
    assert model.item_probabilities().index.equals(local.best.model.item_probabilities().index)
    assert spread[local.best.name].n_params == local.best.n_params
    # Beyond the range of the drawn rows a power goes on as a straight line, which costs a little likelihood.
    assert spread.best.bic == pytest.approx(local.best.bic, abs=10)
    labels = model.labels.compute()
    assert np.flatnonzero(labels == -1).tolist() == list(range(13))
    assert np.mean(labels == local.best.model.labels) > 0.999
    assert model.sizes.tolist() == np.bincount(labels[13:], frame["times"][13:]).tolist()


def test_latent_classes_and_their_trait():
    frame = item_table(4_000, 6)
    frame.loc[3_001, "q0"] = "unsure"
    local, spread = both(frame, "1-2")
    assert spread.best.bic == pytest.approx(local.best.bic, abs=1)
    assert spread.trait.bic == pytest.approx(local.trait.bic, rel=0.01)


def test_a_cluster_too_rare_for_the_sample():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(20_010, 3))).add_prefix("x").assign(coin=random.random(20_010) < 0.5)
    frame.iloc[20_000:, :3] += 12
    assert both(frame, "1-2")[1].best.model.sizes.tolist() == [20_000, 10]


def test_stability_is_checked_on_the_sample_with_no_further_pass(monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2_000, 2)) + 9 * (np.arange(2_000) % 2)[:, None])
    result = select_clusters(dd.from_pandas(frame.add_prefix("x"), npartitions=3), "1-4")
    monkeypatch.setattr(type(result.data.rows), "reduce", None)
    check = result.stability(6)
    assert (check.answer, check.verdict) == (2, "firm")
    assert "of the 2,000 observations" in check.method()
