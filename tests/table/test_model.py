"""Using a result: new rows, other counts, pickles, JSON and comparisons."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bicpick
from bicpick import BicpickError, select_clusters, select_mixture
from tests.table.truth import item_table, mixed_table


@pytest.fixture(scope="module")
def frame():
    return mixed_table()[0]


@pytest.fixture(scope="module")
def result(frame):
    return select_clusters(frame, "1-3")


@pytest.fixture(scope="module")
def model(result):
    return result.best.model


def test_the_answers_for_each_row_agree(model, frame):
    assert model.labels.tolist() == model.memberships.argmax(axis=1).tolist()
    assert model.uncertainty == pytest.approx(1 - model.memberships.max(axis=1))
    assert model.predict_proba(frame) == pytest.approx(model.memberships)
    assert model.sizes.tolist() == np.bincount(model.labels).tolist() == sorted(model.sizes, reverse=True)
    assert model.weights == pytest.approx(model.memberships.mean(axis=0), abs=1e-3)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.iloc[:, ::-1].assign(other=1),
        lambda frame: frame.to_numpy(),
        lambda frame: frame.to_numpy().tolist(),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"colour": "category", "rating": "category", "member": "category"}),
        lambda frame: frame.astype({"member": float}),
        lambda frame: pl.DataFrame(frame.to_dict("list")),
    ],
    ids=["reordered", "array", "lists", "dict", "arrow", "categories", "true as 1", "polars"],
)
def test_new_rows_may_come_in_any_form(model, frame, convert):
    assert model.log_density(convert(frame)) == pytest.approx(model.log_density(frame))


def test_one_new_row_and_none(model, frame):
    assert model.predict(frame.iloc[3].tolist()).tolist() == [model.labels[3]]
    assert model.predict_proba(frame[:0]).shape == (0, 2)


def test_a_gap_is_summed_out_and_an_unseen_level_has_no_density(model, frame):
    rows = frame[:20]
    whole = sum(np.exp(model.log_density(rows.assign(colour=colour))) for colour in ("red", "green", "blue"))
    assert model.log_density(rows.assign(colour=None)) == pytest.approx(np.log(whole))
    for unseen in (rows.assign(colour="pink"), rows.assign(rating=9)):
        assert np.isnan(model.log_density(unseen)).all() and (model.predict(unseen) == -1).all()


def test_a_row_with_no_value_has_no_cluster(model, frame):
    rows = frame[:2].reindex([0, 999])
    assert model.predict(rows).tolist() == [model.labels[0], -1]
    assert np.isnan(model.predict_proba(rows)[1]).all()


@pytest.mark.parametrize("value", [-5.0, 0.0, 1e12])
def test_values_beyond_the_fitted_range_have_memberships(model, frame, value):
    rows = frame[:5].assign(income=value, spend=value, visits=abs(value))
    assert model.predict_proba(rows).sum(axis=1) == pytest.approx(1)
    assert np.isfinite(model.log_density(rows)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="colour"), "lack 'colour'"),
        (lambda frame: frame.assign(height="tall"), "'height' .* not numeric"),
        (lambda frame: frame.assign(visits=-1), "'visits' is modelled as a count"),
        (lambda frame: frame.assign(height=np.inf), "infinite"),
        (lambda frame: frame.assign(height=1e200), "too far"),
        (lambda frame: frame.assign(colour=[[1]] * len(frame)), "'colour' .* labels"),
        (lambda frame: np.zeros((3, 2)), "have 2 columns"),
    ],
)
def test_bad_new_rows_are_refused(model, frame, change, message):
    with pytest.raises(BicpickError, match=message):
        model.predict(change(frame))


def test_drawn_rows_resemble_the_fitted_ones(result, model):
    random = np.random.default_rng(0)
    labels = random.choice(model.n_components, 20_000, p=model.component_weights)
    drawn, fitted = model.mixture.component.sample(model.parameters, labels, random), result.data.sample.values
    drawn[drawn[:, 3] > 0, 2] = np.nan  # The fourth field says that the third is on its heap.
    errors = np.nanstd(fitted, axis=0) / np.sqrt(np.sum(~np.isnan(fitted), axis=0))
    assert (np.abs(np.nanmean(drawn, axis=0) - np.nanmean(fitted, axis=0)) < 2 * errors).all()


def test_at_gives_a_converged_fit_of_any_count(result, frame):
    assert result.at(2) is result.best
    for row in result.best_per_count():
        fit = result.at(row.fit.details["n_components"])
        assert fit.details["converged"]
        assert fit.log_likelihood >= row.fit.log_likelihood - 1e-6
        assert fit.model.log_density(frame).sum() == pytest.approx(fit.log_likelihood)
    with pytest.raises(BicpickError, match="not tried"):
        result.at(4)


def test_fit_indices_by_their_formulas(result, model):
    fit, shares, row = result.best, model.memberships, result.fit_indices().loc[2]
    assert row["bic"] == pytest.approx(-2 * fit.log_likelihood + fit.n_params * np.log(300))
    assert row["icl"] == pytest.approx(fit.bic - 2 * np.log(shares.max(axis=1)).sum())


def test_a_result_survives_pickling(result, frame):
    again = pickle.loads(pickle.dumps(result))
    assert str(again) == str(result)
    assert again.at(3).model.log_density(frame).tolist() == result.at(3).model.log_density(frame).tolist()


def test_the_json_is_strict(result):
    found = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert found["n_clusters"] == 2
    assert {(row["n_components"], row["n_clusters"]) for row in found["models"]} >= {(1, 1), (2, 2)}
    assert [row["column"] for row in found["treatment"]] == list(result.data.columns.names)


def test_fits_of_the_same_rows_compare(result, frame):
    assert bicpick.compare({"one": result.at(1), "two": result.best}).best.name == "two"
    rows, items = frame[["height", "income"]], item_table()
    fits = {"plain": select_mixture(rows, 2, ["VVV"]).best, "powers": select_clusters(rows, 2).best}
    assert bicpick.compare(fits).best.name == "powers"
    classes = select_clusters(items, "1-2")
    assert bicpick.compare({"classes": classes.best, "trait": classes.trait}).best.name == "classes"
    with pytest.raises(BicpickError):
        bicpick.compare({"all": result.best, "fewer": select_clusters(frame[:200], 1).best})


def test_a_density_does_not_compare_with_a_probability(frame):
    rows = frame[["visits", "colour"]]
    with pytest.raises(BicpickError):
        bicpick.compare(
            {kind: select_clusters(rows, 1, types={"visits": kind}).best for kind in ("count", "continuous")}
        )


def test_ratings_compare_with_categories(frame):
    rows = pd.DataFrame({"rating": frame["rating"], "height": frame["height"]})
    fits = {kind: select_clusters(rows, 2, types={"rating": kind}).best for kind in ("ordinal", "categorical")}
    assert bicpick.compare(fits).best.name == "ordinal"


def test_the_ranking_shows_the_runner_up_that_the_opening_names(penguins):
    result = select_clusters(penguins, "5-6")
    rival = next(row for row in result.rows if row.ok and row.fit.details["n_clusters"] != result.n_clusters)
    assert all(rival is not row for row in result.best_per_count())
    assert f"joined from {rival.fit.details['n_components']} components" in result.certainty()
    assert f"{rival.delta:.2f}" in result.certainty() and f"{rival.delta:.2f}" in result.tables()[0].to_text()
