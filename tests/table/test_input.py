"""Types of columns, and input that is degenerate or wrong."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bicpick import BicpickError, select_clusters
from tests.table.truth import codes, item_table, mixed_table

N_ROWS = 120
GROUPS, RANDOM = np.arange(N_ROWS) % 2, np.random.default_rng(0)
PLAIN = pd.DataFrame({"x": RANDOM.normal(8.0 * GROUPS), "y": RANDOM.normal(-6.0 * GROUPS)})
LETTERS, SKEWED = RANDOM.choice(list("abc"), N_ROWS), RANDOM.lognormal(size=N_ROWS)


def only(values, fill=np.nan):
    return np.append(values, np.full(N_ROWS - len(values), fill))


def sound(data, n_components="1-2", **options):
    """The result, once every way of presenting it has worked."""
    result = select_clusters(data, n_components, **options)
    assert str(result) and result.method() and result.report_tables(10)
    json.dumps(result.to_dict(), allow_nan=False)
    assert np.nansum(result.best.model.log_density(data)) == pytest.approx(result.best.log_likelihood)
    return result


def types_of(data, **options):
    return select_clusters(data, 1, **options).best.model.treatment()["type"].to_dict()


def test_types_are_inferred_and_can_be_given():
    frame = mixed_table()[0]
    kinds = ["continuous"] * 3 + ["count", "ordinal", "categorical", "categorical"]
    inferred, given = dict(zip(frame, kinds, strict=True)), {"visits": "continuous", "rating": "count"}
    assert types_of(frame) == inferred
    assert types_of(frame, types=given) == inferred | given
    assert types_of(frame, types="categorical", columns=["visits", "rating"]) == dict.fromkeys(given, "categorical")


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"colour": "category", "member": "category"}),
        lambda frame: pa.table(frame.astype({"colour": "category"})).to_pandas(types_mapper=pd.ArrowDtype),
        pa.table,
        pl.from_pandas,
    ],
    ids=["nullable", "arrow dtypes", "objects", "categories", "arrow dictionary", "arrow", "polars"],
)
def test_how_a_table_is_stored_changes_nothing(convert):
    frame = mixed_table(150, gaps=0.1)[0]
    assert sound(convert(frame), 1).best.bic == select_clusters(frame, 1).best.bic


def test_an_ordered_category_keeps_its_order_and_a_numeric_one_has_none():
    sizes = pd.Categorical.from_codes(np.arange(N_ROWS) % 3, ["small", "medium", "large", "unused"], ordered=True)
    frame = PLAIN.assign(size=sizes, code=pd.Categorical(np.arange(N_ROWS) % 5 * 5))
    model = sound(frame).best.model
    assert model.treatment()["type"].tolist()[2:] == ["ordinal", "categorical"]
    assert model.item_probabilities().loc["size"].index.tolist() == ["small", "medium", "large"]


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (3.0, "constant"),
        ("same", "constant"),
        (np.nan, "empty"),
        (None, "empty"),
        (np.arange(N_ROWS), "an identifier"),
        ([f"row {number}" for number in range(N_ROWS)], "too many different labels"),
        (pd.date_range("2020", periods=N_ROWS), "dates or times"),
        ([datetime.date(2020, 1, 1 + number % 3) for number in range(N_ROWS)], "dates or times"),
        ([[1]] * N_ROWS, "neither numbers nor labels"),
        (2 * PLAIN["x"], "a copy of 'x'"),
        (PLAIN["x"] + PLAIN["y"], "a combination of 'x' and 'y'"),
        (only([1.5, 2.7]), "nearly empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_column_that_describes_nothing_is_left_out_and_named(column, reason):
    result = sound(PLAIN.assign(z=column))
    assert f"Left out 'z' ({reason})." in [note.message for note in result.notes]
    assert result.best.model.sizes.tolist() == [60, 60]


@pytest.mark.parametrize("types", [None, "continuous"])
@pytest.mark.parametrize("n_others", [1, 2, 6, 15, 25])
def test_a_column_that_is_nearly_one_value_does_not_take_over(n_others, types):
    result = sound(PLAIN.assign(z=only(SKEWED[:n_others], 0)), types=types)
    assert result.best.model.sizes.tolist() == [60, 60]


@pytest.mark.parametrize("n_values", [1, 3, 5, 10])
def test_a_column_that_is_nearly_all_gaps_does_not_take_over(n_values):
    assert sound(PLAIN.assign(z=only(SKEWED[:n_values]))).best.model.sizes.tolist() == [60, 60]


@pytest.mark.parametrize("n_rows", [2, 3, 4, 5])
def test_a_few_rows_are_one_cluster(n_rows):
    mixed = pd.DataFrame({"a": list("ababa"), "b": [0, 1, 1, 7, 2], "c": [0.1, np.nan, 3, 4.5, 2]})
    for data in (SKEWED[:n_rows], SKEWED.reshape(-1, 12)[:n_rows], mixed[:n_rows], mixed[["a"]][:n_rows]):
        result = sound(data, None)
        assert result.n_clusters == 1
        assert "few_observations" in codes(result)


@pytest.mark.parametrize(
    ("data", "n_clusters"),
    [
        (PLAIN["x"], 2),
        (RANDOM.poisson(2 + 20 * GROUPS), 2),
        (LETTERS, 1),
        (item_table(), 2),
        (item_table().to_numpy() == "yes", 2),
        (PLAIN + 1e12, 2),
        (pd.concat([PLAIN[:3]] * 20), 1),
    ],
    ids=["one measurement", "one count", "one category", "text", "booleans", "huge offset", "three rows repeated"],
)
def test_odd_tables_have_an_answer(data, n_clusters):
    assert sound(data).n_clusters == n_clusters


def test_only_rows_with_no_value_are_left_out():
    frame = PLAIN.copy()
    frame.iloc[:3], frame.iloc[3:9, 0] = np.nan, np.nan
    result = sound(frame)
    assert (result.n_obs, "rows_dropped" in codes(result)) == (N_ROWS - 3, True)
    assert np.flatnonzero(result.best.model.labels == -1).tolist() == [0, 1, 2]


def test_counts_beyond_the_rows_are_excluded():
    result = sound(PLAIN[:5], "1-9")
    assert not any(fit.ok for fit in result if fit.details["n_components"] > 4)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (PLAIN[:0], {}, "0 rows"),
        (PLAIN[:1], {}, "1 row"),
        (PLAIN[[]], {}, "No column is left"),
        (pd.concat([PLAIN[:1]] * 20), {}, "constant"),
        (PLAIN * 1e200, {}, "change its units"),
        (PLAIN.assign(z=only([np.inf], 1)), {}, "infinite"),
        (PLAIN.assign(z=[*SKEWED[1:], "n/a"]), {}, "'n/a' in row 120"),
        (PLAIN[:5], {"n_components": 9}, "5 rows cannot make 9"),
        (PLAIN[:5], {"n_components": 5}, "too few rows"),
        (PLAIN, {"n_components": 0}, "at least 1"),
        (PLAIN, {"n_components": 2.5}, "whole number"),
        (PLAIN, {"columns": "z"}, "Unknown column 'z'"),
        (PLAIN, {"columns": 3}, "Unknown column '3'"),
        (PLAIN, {"types": "nominal"}, "Unknown type"),
        (PLAIN, {"types": {"z": "count"}}, "Unknown clustered column"),
        (PLAIN, {"types": "count"}, "negative or not whole"),
        (PLAIN.assign(z=LETTERS), {"types": {"z": "continuous"}}, "not numeric"),
        (PLAIN.assign(z=LETTERS), {"types": {"z": "ordinal"}}, "ordered category"),
        (np.arange(1_500) / 7, {"types": "categorical"}, "limit for categories"),
        (PLAIN, {"frequencies": SKEWED}, "whole numbers"),
        (PLAIN, {"join": "no"}, "True or False"),
        (PLAIN, {"join": GROUPS}, "True or False"),
        (PLAIN, {"seed": -1}, "seed"),
        (PLAIN, {"jobs": 0}, "jobs"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(BicpickError, match=message):
        select_clusters(data, **options)


def test_lists_are_left_out_whatever_their_type():
    assert "columns_dropped" in codes(sound(PLAIN.assign(z=[[1]] * N_ROWS), types={"z": "ordinal"}))
