import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import optimize, special, stats

from benchmarks.scenarios import SCENARIOS
from bicpick import BicpickError, select_kmeans
from tests.kmeans import naive

FAMILIES = {"EII": 12, "VII": 14, "EEI": 14, "VVI": 20, "EEE": 17, "VVV": 29}  # Parameters of 3 clusters in 3 columns.


@pytest.fixture(scope="module")
def rows():
    return naive.clusters(n_columns=3)[0]


@pytest.fixture(scope="module")
def result(rows):
    return select_kmeans(rows)


@pytest.mark.parametrize(("code", "n_params"), FAMILIES.items())
def test_likelihood_and_count_of_each_family(rows, result, code, n_params):
    fit = result.at(3, code)
    labels = fit.model.labels
    assert fit.n_params == n_params
    assert fit.log_likelihood == pytest.approx(naive.classification_log_likelihood(rows, labels, code), rel=1e-10)
    np.testing.assert_allclose(fit.model.covariances, naive.covariances(rows, labels, code), atol=1e-10)


def test_the_winner_is_a_converged_k_means(rows, result):
    model = result.best.model
    assert (result.n_clusters, model.sizes.tolist()) == (3, [100] * 3)
    assert model.labels.tolist() == naive.nearest(rows, model.centres).tolist() == model.predict(rows).tolist()
    assert sum(result.posterior_n_clusters.values()) == pytest.approx(1)
    assert result.counts == list(range(1, 19))


def test_every_count_can_be_taken_and_matches_its_row(rows, result):
    for count in result.counts:
        fit = result.at(count)
        labels = fit.model.labels
        assert len(set(labels)) == count
        assert fit.details["inertia"] == pytest.approx(naive.inertia(rows, labels))
        assert fit.log_likelihood == pytest.approx(naive.classification_log_likelihood(rows, labels, fit.model.family))
    with pytest.raises(BicpickError, match="choose from 1 to 18"):
        result.at(40)


def test_families_that_coincide_at_one_cluster_are_one_model():
    result = select_kmeans(np.random.default_rng(0).normal(size=(500, 2)))
    assert result.n_clusters == 1
    assert result["VII,1"].same_as == "EII,1"
    assert result.posterior["VII,1"] == result.posterior["EII,1"]
    assert not naive.codes(result)


def test_rounded_values_are_scored_as_spread_over_their_step():
    rows = np.round(naive.clusters(n_clusters=2)[0] * [2, 1]) / [2, 1]
    fit = select_kmeans(rows, 2, ["VVV"]).best
    matrices = naive.covariances(rows, fit.model.labels, "VVV", np.array([0.5, 1]))
    expected = sum(100 * np.log(0.5) - 50 * np.linalg.slogdet(2 * np.pi * np.e * matrix)[1] for matrix in matrices)
    assert fit.log_likelihood == pytest.approx(expected)


def test_student_t_reaches_the_maximum_that_scipy_finds():
    random = np.random.default_rng(2)
    members = np.repeat([0, 1], 400)
    values = random.standard_t(3, size=800) + 60 * members
    fit = select_kmeans(values).best
    assert fit.name == "EII-t,2"
    assert fit.n_params == 5

    def loss(theta):
        return -np.sum(stats.t.logpdf(values, np.exp(theta[3]), theta[members], np.exp(theta[2])) + np.log(0.5))

    assert fit.log_likelihood == pytest.approx(-optimize.minimize(loss, [0, 60, 0, 1]).fun, abs=0.1)


@pytest.mark.parametrize("n_rows", [300, 20_000])
def test_a_refined_heavy_tailed_fit_reports_the_likelihood_of_its_own_parameters_on_all_rows(n_rows):
    random = np.random.default_rng(3)
    rows = random.normal(size=(n_rows, 2)) / np.sqrt(random.chisquare(4, size=(n_rows, 1)) / 4)
    rows = (rows + [0, 9] * random.integers(2, size=(n_rows, 1))) @ [[12, 12], [-1, 1]]
    fit = select_kmeans(rows, range(1, 13)).best
    model = fit.model
    assert (fit.name, model.assigned_by) == ("EEE-t,2", "refined")
    joint = np.log(model.weights)[:, None] + [
        stats.multivariate_t(mean, matrix, df=model.tail_df).logpdf(rows)
        for mean, matrix in zip(model.means, model.covariances, strict=True)
    ]
    assert fit.log_likelihood == pytest.approx(joint[model.labels, np.arange(n_rows)].sum(), rel=1e-9)
    assert model.as_mixture().log_likelihood == pytest.approx(special.logsumexp(joint, axis=0).sum(), rel=1e-9)
    assert model.predict(rows).tolist() == model.labels.tolist()


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_simulated_problems_get_their_count(scenario):
    rows, n_clusters = SCENARIOS[scenario](np.random.default_rng(2026))
    assert select_kmeans(rows).n_clusters == n_clusters


def test_a_list_of_families_is_taken_literally():
    rows = np.random.default_rng(0).standard_t(2, size=(300, 2))
    assert {fit.details["family"] for fit in select_kmeans(rows, families=["vvv", "EII"])} == {"EII", "VVV"}
    tailed = select_kmeans(rows, [1, 2], "EEI-t")
    assert [fit.name for fit in tailed] == ["EEI-t,1", "EEI-t,2"]
    assert tailed.best.model.tail_df < 4


def test_refinement_can_be_turned_off(penguins):
    refined, plain = select_kmeans(penguins), select_kmeans(penguins, refine=False)
    assert "refined" in naive.codes(refined) - naive.codes(plain)
    assert refined.best.bic < plain.best.bic
    agreement = pd.crosstab(refined.best.model.labels, penguins["species"]).drop(-1).max(axis=1).sum()
    assert agreement > 0.95 * refined.n_obs


def test_the_answer_is_bit_for_bit_the_same_for_any_jobs():
    rows = np.random.default_rng(0).standard_t(5, size=(17_000, 2)) * [1, 50]
    answers = {json.dumps(select_kmeans(rows, range(1, 20), jobs=jobs).to_dict()) for jobs in (1, 3)}
    assert len(answers) == 1


def test_the_textbook_criterion(rows):
    for sigma, scales in ((None, rows.std(axis=0)), (1, 1), ([1, 2, 3], [1, 2, 3])):
        result = select_kmeans(rows, range(1, 7), criterion="standardized", sigma=sigma)
        for row in result.rows:
            count = row.fit.details["n_clusters"]
            assert row.score == pytest.approx(naive.inertia(rows / scales, row.fit.model.labels) + count * np.log(300))
        assert result.to_dict()["posterior_n_clusters"] is None
        assert result.to_dict()["best"]["posterior"] is None


def test_a_sigma_from_inside_each_cluster_makes_the_textbook_sum_a_constant(rows, result):
    for count in range(1, 9):
        labels = result.at(count).model.labels
        total = sum(np.square(stats.zscore(rows[labels == j])).sum() for j in range(count))
        assert total == pytest.approx(rows.size)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_any_table_gives_the_same_answer(rows, result, convert):
    table = convert({name: rows[:, j] for j, name in enumerate("abc")})
    other = select_kmeans(table)
    assert other.best.bic == result.best.bic
    assert other.best.model.predict(table).tolist() == result.best.model.labels.tolist()


def test_prediction_goes_by_name_and_skips_incomplete_rows(penguins):
    model = select_kmeans(penguins).best.model
    assert model.predict(penguins[penguins.columns[::-1]]).tolist() == model.labels.tolist()
    assert model.labels[3] == -1
    assert model.predict(model.means[1]).tolist() == [1]
    with pytest.raises(BicpickError, match="lack 'body_mass_g'"):
        model.predict(penguins.drop(columns="body_mass_g"))
    with pytest.raises(BicpickError, match="have 2 columns"):
        model.predict(np.zeros((5, 2)))


def test_results_pickle_and_leave_the_input_alone(rows, result):
    assert pickle.loads(pickle.dumps(result)).at(5).model.labels.tolist() == result.at(5).model.labels.tolist()
    np.testing.assert_array_equal(rows, naive.clusters(n_columns=3)[0])


def test_wide_data_are_scored_without_full_covariances():
    rows, members = naive.clusters(size=30, n_columns=150, apart=1)
    result = select_kmeans(rows)
    assert naive.same_partition(result.best.model.labels, members)
    assert "families_dropped" in naive.codes(result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_clusters": 0}, "at least 1"),
        ({"n_clusters": 2.5}, "whole number"),
        ({"n_clusters": []}, "empty"),
        ({"n_clusters": range(1, 10**12)}, "limit is 2,000"),
        ({"n_clusters": 301}, "300 rows cannot make 301"),
        ({"families": ["VEV"]}, "Unknown family 'VEV'"),
        ({"criterion": "icl"}, "Unknown criterion"),
        ({"sigma": 1}, "criterion='standardized'"),
        ({"sigma": -1, "criterion": "standardized"}, "positive"),
        ({"seed": -1}, "seed"),
        ({"jobs": 0}, "jobs"),
    ],
)
def test_bad_arguments(rows, arguments, message):
    with pytest.raises(BicpickError, match=message):
        select_kmeans(rows, **arguments)
