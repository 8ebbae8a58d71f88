"""The check of a regression, against whole searches of the same halves."""

import pickle
from collections import Counter

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bicpick import BicpickError, select_regression
from bicpick.data.halves import random_folds, random_half
from bicpick.regression.stability import RegressionStability
from bicpick.runtime.workers import random_stream
from tests.regression.naive import FAMILIES, response


def table(family="gaussian", n_rows=400, weak=0.2, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(n_rows, 3)), columns=list("abc"))
    return data.assign(y=response(random, data.a + weak * data.b, family))


def tally_by_whole_searches(data, formula, family, n_halves, frequencies=None, **options):
    """Each half is a table of its own, with a row for each observation."""
    counts = np.ones(len(data)) if frequencies is None else data[frequencies].to_numpy(float)
    halves = (random_half(counts, random_stream(0, 10, number)).astype(int) for number in range(n_halves))
    tables = (data.loc[data.index.repeat(half)].reset_index(drop=True) for half in halves)
    return Counter(select_regression(formula, half, family, False, **options).best.name for half in tables)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_half_gets_the_answer_of_a_whole_search(family):
    data = table(family, weak={"binomial": 0.15, "negbin": 0.35}.get(family, 0.2))
    check = select_regression("y ~ .", data, family).stability(10)
    expected = tally_by_whole_searches(data, "y ~ .", family, 10)
    assert len(expected) > 1 and check.tally == expected
    shares = {term: sum(n for name, n in expected.items() if term in name.split()) / 10 for term in "abc"}
    assert check.inclusion == pytest.approx(shares)


def test_halves_keep_frequencies_weights_offsets_factors_and_the_criterion():
    data = table(n_rows=150)
    random = np.random.default_rng(1)
    data = data.assign(n=random.integers(1, 4, 150), w=random.uniform(1, 3, 150), g=random.choice(list("pqr"), 150))
    formula, options = "y ~ a * g + b + offset(c / 9)", {"weights": "w", "criterion": "aic", "force": "a"}
    check = select_regression(formula, data, frequencies="n", **options).stability(10)
    assert len(check.tally) > 1 and check.tally == tally_by_whole_searches(
        data, formula, "gaussian", 10, "n", **options
    )
    assert "a" not in check.inclusion


def test_halves_and_folds_share_out_every_observation():
    random, frequencies = np.random.default_rng(0), np.array([0.0, 1, 7, 1000, 3])
    half = random_half(frequencies, random)
    assert half.sum() == 505 and (half <= frequencies).all()
    assert random_half(frequencies * 1e9, random) == pytest.approx(frequencies * 5e8, rel=1e-3)
    folds = list(random_folds(5, frequencies, 4, random))
    assert sum(np.bincount(rows, counts, 5) for rows, counts in folds).tolist() == frequencies.tolist()
    assert all(200 < counts.sum() < 300 for _, counts in folds)
    assert sorted(np.concatenate([rows for rows, _ in random_folds(50, None, 4, random)])) == list(range(50))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_folds_on_dask_give_the_shares_of_plain_halves(family, monkeypatch):
    monkeypatch.setattr("bicpick.regression.design.data.PILOT_ROWS", 500)
    data = table(family, 3_000, weak=0.047 if family == "gaussian" else 0.125)
    plain = select_regression("y ~ .", data, family).stability(150)
    with dask.config.set(scheduler="synchronous"):
        result = select_regression("y ~ .", dd.from_pandas(data, npartitions=3), family)
        folded = result.stability(150)
    copy = pickle.loads(pickle.dumps(result))
    assert copy.stability(150) == folded
    with pytest.raises(BicpickError, match="before pickling"):
        copy.stability(20)
    assert "folds" in folded.scheme and "folds" not in plain.scheme
    assert 0.2 < plain.inclusion["b"] < 0.8
    assert folded.inclusion == pytest.approx(plain.inclusion, abs=0.15)  # The difference has a standard error of 0.06.


def test_a_clear_choice_is_firm_whatever_the_threads_and_after_pickling(monkeypatch):
    monkeypatch.setattr("bicpick.regression.fitters.halves._MANY_ROWS", 0)
    monkeypatch.setattr("bicpick.regression.fitters.halves._PIECE_CELLS", 0)
    result = select_regression("y ~ .", table(n_rows=4_000, weak=1))
    copy, check = pickle.loads(pickle.dumps(result)), result.stability(jobs=1)
    assert check.headline().startswith("2 terms (a and b), and firm: ") and "folds" in check.scheme
    assert copy.stability(jobs=3) == check
    assert check.chance_of_newcomer == pytest.approx(stats.chi2.sf(np.log(4_000), 1))


def with_statistic(n_rows, statistic):
    """`b` has just this t statistic."""
    a, b, noise = np.linalg.qr(np.random.default_rng(0).normal(size=(n_rows, 4)) * [0, 1, 1, 1] + [1, 0, 0, 0])[0].T[1:]
    return {"a": a, "b": b, "y": a + noise + statistic / np.sqrt(n_rows) * b}


@pytest.mark.parametrize(("statistic", "verdict"), [(0.5, "firm"), (3.0, "uncertain"), (8, "firm")])
def test_a_term_that_only_just_stays_out_is_a_doubt_though_halves_miss_it(statistic, verdict):
    check = select_regression("y ~ .", with_statistic(200_000, statistic)).stability()
    assert check.share >= 0.9 and check.verdict == verdict


def test_halves_do_not_confirm_an_empty_model_for_lack_of_power():
    assert select_regression("y ~ b", with_statistic(1_000, 0.1)).stability().verdict == "firm"
    check = select_regression("y ~ b", with_statistic(1_000, 2.7)).stability()  # The residual has `a` too: t is 1.9.
    assert check.answer == "(intercept only)" and check.share < 0.9


def test_too_few_rows_and_no_choice_are_said():
    few = select_regression("y ~ .", table(n_rows=3), force="a").stability()
    assert few.verdict == "uncertain" and "too few" in few.headline()
    forced = select_regression("y ~ a", table(), force="a")
    assert forced.checked().to_dict()["stability"] is None
    assert "no term to choose" in forced.stability().headline()


def test_the_command_and_the_report_lead_with_the_check(run_cli, tmp_path):
    table().to_csv(tmp_path / "in.csv", index=False)
    command = ("regression", tmp_path / "in.csv", "y ~ .")
    found = run_cli(*command, "--json", "--report", tmp_path / "out.html", checked=True).json
    check, page = found["stability"], (tmp_path / "out.html").read_text("utf-8")
    assert check["headline"].startswith("1 steady term (a), with or without b; the data do not settle it: ")
    assert f"<h1>{check['headline']}</h1>" in page and check["method"] in page and "How often" in page
    assert all(isinstance(note["doubt"], bool) for note in found["notes"])
    shown = " ".join(run_cli(*command, "--resamples", 7).out.split())
    assert (
        shown.startswith("1 steady term (a)")
        and "of 7 resamples" in shown
        and "Conditional on the models tried" in shown
    )
    assert run_cli(*command, "--resamples", 0, "--json").json["stability"] is None
    assert "--resamples must be" in run_cli(*command, "--resamples", -1).err


@pytest.mark.parametrize(
    ("tally", "opening"),
    [
        ({"a b": 12, "a": 12, "a b c": 2, "b": 2}, "1 steady term (a), with or without b;"),
        ({"a b": 24, "a b c": 2, "a b d": 2}, "2 terms (a and b), with slight doubts about several terms;"),
    ],
    ids=["one wavers", "none wavers"],
)
def test_the_verdict_names_only_the_terms_that_waver(tally, opening):
    terms = {name: name.split() for name in tally}
    inclusion = {term: sum(n for name, n in tally.items() if term in name) / 28 for term in "abcd"}
    fields = {"inclusion": inclusion, "terms": terms, "chance_of_newcomer": 0, "firm_share": 0.9}
    assert RegressionStability(answer="a b", tally=tally, **fields).headline().startswith(opening)
