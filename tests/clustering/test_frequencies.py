import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bicpick import BicpickError, compare, select_kmeans, select_mixture
from bicpick.clustering import preparation
from tests.clustering.cases import SELECT, blobs, both, both_commands, notes, scores
from tests.kmeans import naive

ASKED = range(1, 5), ["EII", "VVV"]
ROWS = blobs(n_rows=120)
COUNTS = np.random.default_rng(1).integers(1, 5, size=120)
TALLY = ROWS.assign(n=COUNTS)


def repeated(rows=ROWS, counts=COUNTS):
    return rows.loc[rows.index.repeat(counts)].reset_index(drop=True)


@both
@pytest.mark.parametrize("form", ["values", "list", "series", "name"])
def test_frequencies_give_the_fits_of_repeated_rows(select, form):
    given = {"values": COUNTS, "list": COUNTS.tolist(), "series": TALLY["n"], "name": "n"}[form]
    found = select(TALLY if form == "name" else ROWS, *ASKED, frequencies=given)
    expected = select(repeated().sample(frac=1, random_state=0), *ASKED)
    assert scores(found) == pytest.approx(scores(expected), rel=1e-10)
    assert found.n_obs == COUNTS.sum()
    model = found.best.model
    assert model.sizes.tolist() == expected.best.model.sizes.tolist() == np.bincount(model.labels, COUNTS).tolist()
    assert "repeated_rows" not in notes(found)


@both
def test_a_histogram_gives_the_fits_of_its_rows(select):
    values = np.random.default_rng(0).normal([20, 45], 4, size=(500, 2)).round().ravel()
    distinct, counts = np.unique(values, return_counts=True)
    found = select(distinct, range(1, 4), frequencies=counts)
    assert scores(found) == pytest.approx(scores(select(values, range(1, 4))), rel=1e-10)
    assert found.n_clusters == 2


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("is_tally", [False, True])
def test_every_partition_has_the_likelihood_of_its_repeated_rows(refine, is_tally):
    """Repeated rows are tallied too, so that the two agree shows little: SciPy must agree as well."""
    rows, given = (ROWS, COUNTS) if is_tally else (repeated(), None)
    result = select_kmeans(rows, *ASKED, frequencies=given, step=0, refine=refine)
    assert result.n_clusters >= 3
    for fit in result:
        labels = fit.model.predict(repeated())
        expected = naive.classification_log_likelihood(repeated().to_numpy(), labels, fit.details["family"])
        assert fit.log_likelihood == pytest.approx(expected), fit.name


def test_plain_k_means_finds_groups_in_whole_numbers_with_many_ties():
    rows = blobs(n_rows=1000).round().to_numpy()
    result = select_kmeans(rows, range(1, 6), ["EII"])
    assert result.n_clusters == 3
    assert result.best.model.inertia == pytest.approx(naive.inertia(rows, result.best.model.labels))


def test_the_weighted_likelihood_is_the_sum_over_repeated_rows():
    best = select_mixture(TALLY, *ASKED, frequencies="n").best
    assert best.bic == pytest.approx(best.n_params * np.log(COUNTS.sum()) - 2 * COUNTS @ best.model.log_density(ROWS))


@both_commands
def test_the_command_takes_a_column_of_frequencies(run_cli, tmp_path, command):
    TALLY.to_csv(tmp_path / "tally.csv", index=False)
    options = "--clusters", "1-4", "--families", "EII,VVV", "--labels", tmp_path / "labels.csv", "--json"
    answer = run_cli(command, tmp_path / "tally.csv", "--frequencies", "n", *options).json
    assert answer["best"]["bic"] == pytest.approx(SELECT[command](repeated(), *ASKED).best.bic, rel=1e-10)
    assert (answer["n_obs"], answer["best"]["parameters"]["columns"]) == (COUNTS.sum(), ["u", "v"])
    sizes = pd.read_csv(tmp_path / "labels.csv").groupby("cluster")["n"].sum()
    assert sizes.tolist() == answer["best"]["parameters"]["sizes"]


@both
@pytest.mark.parametrize("is_sampled", [False, True])
def test_a_dask_table_takes_a_column_of_frequencies(monkeypatch, select, is_sampled):
    rows, counts = blobs(n_rows=900), np.random.default_rng(1).integers(5, size=900)
    tally = rows.assign(n=np.where(np.arange(900) == 7, np.nan, counts))
    counts[7] = 0
    expected = select(repeated(rows, counts), *ASKED)
    if is_sampled:
        monkeypatch.setattr(preparation, "SAMPLE_ROWS", 400)
    with dask.config.set(scheduler="sync"):
        found = select(dd.from_pandas(tally, npartitions=3), *ASKED, frequencies="n")
        labels = np.asarray(found.best.model.labels)
        assert found.best.model.sizes.tolist() == expected.best.model.sizes.tolist()
    assert ("sampled_search" in notes(found)) == is_sampled
    assert (found.best.name, found.n_obs) == (expected.best.name, counts.sum())
    assert found.best.bic == pytest.approx(expected.best.bic, abs=1e-3)
    assert labels.tolist() == np.where(counts > 0, expected.best.model.predict(rows), -1).tolist()
    assert f"{np.sum(tally['n'] == 0)} rows with a frequency of 0" in notes(found)["zero_frequencies"].message


@both
def test_a_dask_table_refuses_frequencies_that_are_not_its_own_or_not_counts(monkeypatch, select):
    monkeypatch.setattr(preparation, "SAMPLE_ROWS", 60)
    spoiled = TALLY.assign(n=np.where(np.arange(120) == 101, 2.5, COUNTS))
    with dask.config.set(scheduler="sync"):
        with pytest.raises(BicpickError, match="must name one of its columns"):
            select(dd.from_pandas(ROWS, npartitions=2), *ASKED, frequencies=COUNTS)
        with pytest.raises(BicpickError, match="whole numbers"):
            select(dd.from_pandas(spoiled, npartitions=2), *ASKED, frequencies="n")


@both
@pytest.mark.parametrize(("value", "code"), [(0, "zero_frequencies"), (np.nan, "rows_dropped")])
def test_a_row_that_never_occurred_or_has_no_count_is_left_out_and_named(select, value, code):
    tally = TALLY.astype(float)
    tally.loc[[3, 50], ["u", "n"]] = [[500, value], [-500, value]]
    found = select(tally, *ASKED, frequencies="n")
    expected = select(repeated(ROWS.drop([3, 50]), np.delete(COUNTS, [3, 50])), *ASKED)
    assert scores(found) == pytest.approx(scores(expected), rel=1e-10)
    assert np.flatnonzero(found.best.model.labels == -1).tolist() == [3, 50]
    assert "2 " in notes(found)[code].message


@both
@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.r_[COUNTS[:-1], 1.5], "row 120 has 1.5"),
        (np.r_[-1, COUNTS[1:]], "row 1 has -1"),
        (np.r_[np.inf, COUNTS[1:]], "infinite"),
        (COUNTS[1:], "each of the 120 rows"),
        (np.zeros(120), "0 rows"),
        (["often"] * 120, "not numeric"),
        ("count", "Unknown column 'count'"),
    ],
)
def test_frequencies_that_count_nothing_are_refused(select, given, message):
    with pytest.raises(BicpickError, match=message):
        select(ROWS, *ASKED, frequencies=given)


def test_fits_with_the_same_frequencies_compare():
    mixtures, partitions = (select(TALLY, *ASKED, frequencies="n") for select in (select_mixture, select_kmeans))
    fits = {"three": mixtures.at(3), "two": mixtures.at(2), "k-means": partitions.best.model.as_mixture()}
    found = compare(fits)
    assert scores(found) == pytest.approx({name: fit.bic for name, fit in fits.items()})
    assert found.n_obs == COUNTS.sum()
    expected = select_kmeans(repeated(), *ASKED).best.model.as_mixture()
    assert fits["k-means"].bic == pytest.approx(expected.bic, rel=1e-10)


@both
@pytest.mark.parametrize("other", [None, COUNTS[::-1]], ids=["none", "the same total"])
def test_fits_with_other_frequencies_do_not_compare(select, other):
    fits = [select(ROWS, 3, ["EII"], frequencies=counts).best for counts in (COUNTS, other)]
    with pytest.raises(BicpickError):
        compare(dict(zip("ab", fits, strict=True)))
