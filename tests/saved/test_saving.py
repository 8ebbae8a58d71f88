"""A loaded model is the fitted one, and both treat new rows alike."""

import io
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import KFold, cross_val_score

import bicpick
from bicpick import BicpickError, BicpickWarning, select_regression
from bicpick.data.categories import GAP, UNSEEN, level_places
from bicpick.estimators import ClustersBIC, SubsetClassifier, SubsetRegressor
from tests.saved.cases import CASES, SIZES, answers, new_rows, result_of, table


@pytest.fixture
def reloaded(tmp_path):
    def through_a_file(result, **options):
        result.save(tmp_path / "model.json", **options)
        return bicpick.load(tmp_path / "model.json")

    return through_a_file


def assert_same(model, result, rows):
    pd.testing.assert_frame_equal(answers(model, rows), answers(result, rows), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_the_same_labels_and_predictions(reloaded, name):
    result = result_of(name)
    model = reloaded(result)
    assert_same(model, result, pd.concat([table(), new_rows()]))
    assert model.predict(table()[:0]).shape == (0, *model.predict(table()[:1]).shape[1:])
    assert (model.kind, model.n_obs) == (result.task, result.n_obs) and result.answer() in repr(model)
    if isinstance(result, bicpick.ClusterComparison):
        assert (model.predict(table()) == result.best.model.labels).all()
    if model.columns:
        with pytest.raises(BicpickError, match=f"lack.* '{model.columns[0]}'"):
            model.predict(table().drop(columns=model.columns[0]))


def test_columns_far_from_zero_and_rows_on_a_border(reloaded):
    far = table()[SIZES] + 1e9
    mixture = bicpick.select_mixture(far, 2, ["VVV"])
    assert_same(reloaded(mixture), mixture, far)
    kmeans = bicpick.select_kmeans(np.repeat([[0.1], [0.2], [0.3], [1.1], [1.2], [1.3]], 9, axis=0), 2, ["EII"])
    assert_same(reloaded(kmeans), kmeans, 0.7 + np.arange(-8, 9)[:, None] * np.spacing(0.7))


@pytest.mark.parametrize("term", ["I(-member * height)", "log1p(member)", "bs(height, df=4, degree=1)", "cs(w0, 3)"])
def test_more_transforms(reloaded, term):
    result = select_regression(f"income ~ {term}", table(), "gamma")
    assert_same(reloaded(result), result, table())


def test_true_counts_as_one_in_a_formula():
    found = select_regression("income ~ 0 + offset(-member + log1p(member))", table()).predict(table())
    assert found == pytest.approx(table()["member"] * (np.log(2) - 1), abs=1e-15)


def test_the_file_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for frame in (table()[:60], table()):
        bicpick.select_mixture(frame[SIZES], 2, ["VVV"]).save(tmp_path / "model.json")
        sizes.append(len(json.dumps(json.loads((tmp_path / "model.json").read_text())).split(",")))
    assert sizes[0] == sizes[1] < 50


def test_a_distribution_has_scipys_methods(reloaded):
    logs, model = np.log(table()["income"]), reloaded(result_of("distribution-lognormal"))
    truth = stats.lognorm(logs.std(ddof=0), scale=np.exp(logs.mean()))
    assert model.ppf([0.1, 0.99]) == pytest.approx(truth.ppf([0.1, 0.99]))
    assert model.predict([5, np.nan]) == pytest.approx([truth.cdf(5), np.nan], nan_ok=True)
    shifted = bicpick.select_distribution(table()["income"] + 9, families=["lognormal"], free_location=True)
    assert_same(reloaded(shifted), shifted, table())


def test_an_offset_given_as_values(reloaded):
    result = select_regression("visits ~ height", table(), "poisson", offset=table()["share"].to_numpy())
    model, offset = reloaded(result), np.array([0.5, np.nan, 2])
    np.testing.assert_allclose(model.predict(table()[:3], offset=offset), result.predict(table()[:3], offset=offset))
    with pytest.raises(BicpickError, match="pass offset="):
        model.predict(table())


@pytest.mark.parametrize("term", ["I(w0 - w0.mean())", "np.cumsum(w0)", "scale(poly(w0, 2))", "I(colour < 'h')"])
def test_an_unlisted_transform_is_refused(reloaded, tmp_path, term):
    result = select_regression(f"height ~ member + {term}", table().assign(height=table()["member"] + table()["share"]))
    with pytest.raises(BicpickError, match="cannot be saved.*winner_only=True"):
        reloaded(result)
    assert not list(tmp_path.iterdir())
    winner = reloaded(result, winner_only=True)
    assert winner.predict(table()).tolist() == result.predict(table()).tolist()
    with pytest.raises(BicpickError, match="best model alone"):
        winner.predict(table(), average=True)


def test_what_has_no_model_to_save(reloaded):
    with pytest.raises(BicpickError, match="select_ function"):
        reloaded(bicpick.compare([bicpick.Fit(-9.0, 2, 50, name="a")]))

    class Own(type(stats.logistic)):
        pass

    with pytest.raises(BicpickError, match="of your own"):
        reloaded(bicpick.select_distribution(table()["w0"][:20], families=[Own(name="logistic")]))


@pytest.mark.parametrize("name", ["clusters-mixed", "regression-transforms"])
def test_an_unseen_category_costs_only_its_row(reloaded, name):
    result, rows = result_of(name), table()[:6].set_axis(list("abcdef"))
    odd = rows.assign(colour=["pink", "mauve", *rows["colour"][2:]], member=[*rows["member"][:5], "maybe"])
    options = {"average": True} if result.task == "regression" else {}
    for model in (result if options else result.best.model, reloaded(result)):
        with pytest.warns(BicpickWarning, match="3 of 6 rows.*'pink' and 'mauve'") as caught:
            found = model.predict(odd.astype({"colour": "category"}), **options)
        assert len(caught) == 1 and caught[0].filename == __file__ and "'maybe'" in str(caught[0].message)
        assert found[2:5] == pytest.approx(model.predict(rows, **options)[2:5], rel=1e-12)
        np.testing.assert_equal(found[[0, 1, 5]], np.nan if options else -1)


def test_an_undefined_transform_costs_a_loaded_model_only_its_row(reloaded):
    result = select_regression("w0 ~ bs(w1, df=4) + log(income)", table(), force=["log(income)"])
    model, rows = reloaded(result), table()[:3].assign(w1=[99, 0, 0], income=[1, 0, 1])
    with pytest.warns(BicpickWarning, match="2 of 3 rows.*outside the range.*infinite"):
        np.testing.assert_allclose(model.predict(rows), [np.nan, np.nan, *result.predict(rows[2:])])
    with pytest.raises(BicpickError, match="'income' .* has the text 'oops' in row 3"):
        model.predict(rows.assign(income=[None, 2, "oops"]))


@pytest.mark.parametrize(
    ("levels", "values", "expected"),
    [
        ((False, True), ["TRUE", "false", 1, 0.0, None, "yes", 2], [1, 0, 1, 0, GAP, UNSEEN, UNSEEN]),
        (("False", "True"), [True, "FALSE"], [1, 0]),
        ((1, 2.5), ["1", "1.0", 1.0, "2.50", "01"], [0, 0, 0, 1, 0]),
        (("1", "2"), [1.0, 2, 1.5], [0, 1, UNSEEN]),
        (("1.1", "1.10", "01", "1"), ["1.10", "01", 1, "001"], [1, 2, 3, UNSEEN]),
        (("a ", "e\u0301"), ["a", "\xe9", "A"], [0, 1, UNSEEN]),
        (("12345678901234567",), ["12345678901234568", 12345678901234567], [UNSEEN, 0]),
    ],
)
def test_categories_match_by_meaning(levels, values, expected):
    assert level_places(levels, pd.Series(values, dtype=object)).tolist() == expected


def test_a_dask_table_is_scored_lazily(reloaded):
    rows = dd.from_pandas(table(), npartitions=2)
    for name in ("clusters-mixed", "regression-binomial"):
        model = reloaded(result_of(name))
        assert model.predict(rows).compute() == pytest.approx(model.predict(table()))


def test_a_category_of_one_row_costs_no_fold_its_score():
    X = table()[["colour", "height"]].copy()
    X.loc[0, "colour"], folds = "pink", KFold(2)
    y = table()["share"] + (X["colour"] == "red")
    scores = cross_val_score(SubsetRegressor(), X, y, cv=folds, error_score="raise")
    assert scores[0] == SubsetRegressor().fit(X[120:], y[120:]).score(X[1:120], y[1:120]) > 0.8
    labels = np.where(y > 0.7, "high", "low")
    classifier = SubsetClassifier().fit(X[120:], labels[120:])
    assert pd.isna(classifier.predict(X[:3])).tolist() == [True, False, False]
    assert classifier.score(X[:120], labels[:120]) == np.mean(classifier.predict(X[1:120]) == labels[1:120])
    groups = ClustersBIC(2).fit(X[120:])
    assert np.isnan(groups.score_samples(X[:1])).all()
    assert groups.score(X[:120]) == pytest.approx(groups.score(X[1:120]))


# The command line


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table().to_csv("old.csv", index=False)
    new_rows().to_csv("new.csv", index=False, sep=";", decimal=",", na_rep="-999")
    return tmp_path


SEARCHES = {
    "clusters": ["--components", "2", "--columns", "height,colour,member,rating"],
    "kmeans": ["--clusters", "2", "--families", "EII", "--columns", "height,income"],
    "mixture": ["--clusters", "2", "--families", "VVI", "--noise", "--columns", "height,income"],
    "regression": ["height ~ log(income) + member + C(rating)"],
    "distribution": ["--column", "income", "--families", "lognormal"],
}


@pytest.mark.parametrize("command", SEARCHES)
def test_each_search_saves_and_predict_scores_a_file(run_cli, files, command):
    refused = run_cli(command, "old.csv", *SEARCHES[command], "--save", "./old.csv")
    assert refused.code == 2 and "--save would overwrite the input" in refused.err
    labels = ["--labels", "labels.csv"] * (command in ("clusters", "kmeans", "mixture"))
    assert run_cli(command, "old.csv", *SEARCHES[command], *labels, "--save", "model.json").code == 0
    outcome = run_cli("predict", "model.json", "new.csv", "--missing", "-999", "--out", "out.csv")
    assert outcome.code == 0 and "Wrote 16 rows" in outcome.out
    out = pd.read_csv("out.csv", sep=";", decimal=",")
    assert list(out) == [*table(), "cluster" if labels else "prediction"]
    found = out.iloc[:, -1].replace("noise", "-2").astype(float)
    expected = bicpick.load("model.json").predict(new_rows())
    np.testing.assert_allclose(found.fillna(-1) if labels else found, expected, rtol=1e-12)
    if labels:
        flags = ["--probabilities"] * (command != "kmeans")
        assert run_cli("predict", "model.json", "old.csv", "--out", "again.csv", *flags).code == 0
        pd.testing.assert_frame_equal(pd.read_csv("again.csv"), pd.read_csv("labels.csv"), rtol=0, atol=1e-12)


def test_categories_from_python_match_those_of_a_file(run_cli, files):
    rating = table()["rating"].astype(int)
    frame = table()[["height", "member"]].assign(
        whole=rating.astype("category"),
        digits=rating.astype(str),
        padded=rating.map("0{}".format),
        version=rating.map({1: "1.1", 2: "1.10", 3: "1.2", 4: "1.20", 5: "2"}),
        country=np.where(table()["coin"] == "heads", "NA", "ZA"),
        band=pd.cut(table()["share"], 3),
    )
    written = frame.assign(member=frame["member"].map({True: "TRUE", False: "FALSE"}), whole=rating * 1.0)
    written.assign(digits=rating * 1.0, padded=rating).to_csv("written.csv", index=False)
    for term in (*frame.columns[1:], "I(member * 2 + (digits == '3'))"):
        result = select_regression(f"height ~ {term}", frame, force=term)
        result.save("model.json")
        assert "Warning" not in run_cli("predict", "model.json", "written.csv", "--out", "out.csv").err
        assert pd.read_csv("out.csv")["prediction"].tolist() == pytest.approx(result.predict(frame), rel=1e-12)
    clusters = bicpick.select_clusters(frame.drop(columns=["digits", "whole"]), 2)
    clusters.save("model.json")
    assert run_cli("predict", "model.json", "written.csv", "--out", "out.csv").code == 0
    assert pd.read_csv("out.csv")["cluster"].tolist() == clusters.best.model.labels.tolist()


def test_predict_warns_once_and_refuses_clearly(run_cli, files, monkeypatch):
    result = select_regression("height ~ colour + income + coin", table())
    result.save("model.json")
    text = "colour,income,coin\nred,20,heads\npink,20,heads\nblue,,tails\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    outcome = run_cli("predict", "model.json", "-", "--out", "out.csv", "--average")
    assert outcome.code == 0 and outcome.err.count("Warning") == 1 and "empty in 2 rows" in outcome.err
    expected = result.predict(pd.read_csv(io.StringIO(text)), average=True)
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], expected)
    table().drop(columns="colour").to_csv("narrow.csv", index=False)
    table().assign(income=["oops", *table()["income"][1:]]).to_csv("stray.csv", index=False)
    for arguments, message in {
        "model.json old.csv --out old.csv": "--out would overwrite the input",
        "model.json old.csv --out model.json": "--out would overwrite the input",
        "old.csv model.json --out a.csv": "not a saved model",
        "model.json narrow.csv --out a.csv": "lack the column 'colour'",
        "model.json stray.csv --out a.csv": "'oops' in row 1 (line 2 of the file)",
        "model.json old.csv --out a.csv --probabilities": "no probabilities",
        "model.json . --out a.csv": "reads one file",
    }.items():
        outcome = run_cli("predict", *arguments.split())
        assert outcome.code == 2 and message in outcome.err and not (files / "a.csv").exists()


def test_an_unlisted_transform_is_refused_before_the_search(run_cli, files, monkeypatch):
    monkeypatch.setattr("bicpick.regression.select.select_regression", None)
    outcome = run_cli("regression", "old.csv", "height ~ np.cumsum(w0)", "--save", "model.json")
    assert outcome.code == 2 and "'np.cumsum(w0)' cannot be saved" in outcome.err
