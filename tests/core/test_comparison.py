import json
import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bicpick import BicpickError, BicpickWarning, Comparison, Fit


def with_bics(n_obs=1000, **bics):
    return [Fit((math.log(n_obs) - bic) / 2, 1, n_obs, name=name) for name, bic in bics.items()]


def codes(result):
    return {note.code for note in result.notes}


def test_probabilities_do_not_underflow():
    result = Comparison(with_bics(b=2002, a=2000))
    assert result.best.name == "a"
    assert result.posterior == pytest.approx({"a": 0.7311, "b": 0.2689}, abs=5e-5)
    assert result.bayes_factor() == pytest.approx(math.e)
    assert result.bayes_factor("b", "a") == pytest.approx(1 / math.e)


@given(st.lists(st.tuples(st.floats(-1e6, 1e6), st.floats(0.01, 100)), min_size=2, max_size=8))
def test_posterior_odds_are_prior_odds_times_the_bayes_factor(models):
    names = [f"m{i}" for i in range(len(models))]
    prior = {name: weight for name, (_, weight) in zip(names, models, strict=True)}
    result = Comparison(with_bics(**{name: bic for name, (bic, _) in zip(names, models, strict=True)}), prior=prior)
    best = result.best.name
    assert sum(result.posterior.values()) == pytest.approx(1)
    for name in names:
        expected = result.posterior[best] * prior[name] / prior[best] * result.bayes_factor(name, best)
        assert result.posterior[name] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("gap", "words"), [(1.9, "weak"), (2.1, "positive"), (6.1, "strong"), (1e4, "very strong")])
def test_evidence_in_words(gap, words):
    result = Comparison(with_bics(a=0, b=gap))
    assert result.strength() == words
    assert f"is {words} (" in result.certainty()
    assert ("near_tie" in codes(result)) == (gap < 2)


def test_a_prior_that_overturns_the_ranking_is_noted():
    result = Comparison(with_bics(a=0, b=3), prior={"a": 1, "b": 99})
    assert result.best.name == "a"
    assert result.posterior["b"] == pytest.approx(99 * math.exp(-1.5) / (1 + 99 * math.exp(-1.5)))
    assert "prior_decides" in codes(result)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"a": 1}, "no weight for 'b'"),
        ({"a": 1, "b": 1, "c": 1}, "Unknown model in the prior 'c'"),
        ([1, -1], "weight of 'b'"),
        ([1, math.nan], "weight of 'b'"),
        ([0, 0], "no weight to any"),
        ([1], "one for each"),
    ],
)
def test_bad_priors(prior, message):
    with pytest.raises(BicpickError, match=message):
        Comparison(with_bics(a=0, b=3), prior=prior)


def test_failed_and_degenerate_fits_keep_their_rows_and_get_no_weight():
    broken = [Fit(math.inf, 2, 1000, name="spike"), Fit(math.nan, 2, 1000, name="lost")]
    result = Comparison([*broken, Fit(0, 2, 1000, name="stuck", status="did not converge"), *with_bics(a=5000)])
    rows = json.loads(json.dumps(result.to_dict(), allow_nan=False))["models"]
    assert [(row["name"], row["posterior"]) for row in rows] == [("a", 1), ("spike", 0), ("lost", 0), ("stuck", 0)]
    assert [row["status"].split(":")[0] for row in rows] == ["ok", "degenerate", "failed", "did not converge"]
    assert "did not converge" in repr(result)
    with pytest.raises(BicpickError, match="No model can be ranked"):
        Comparison(broken)


def test_undefined_aicc_never_wins():
    result = Comparison([Fit(100, 6, 6, name="saturated"), Fit(-9, 2, 6, name="small")], criterion="aicc")
    assert result.best.name == "small"
    assert "undefined" in result.row("saturated").status


def test_only_bic_speaks_of_probability():
    result = Comparison(with_bics(a=0, b=3), criterion="aic")
    assert "weight" in repr(result)
    assert "robability" not in repr(result)
    with pytest.raises(BicpickError, match="no Bayes factors"):
        result.bayes_factor()


def test_ties_go_to_the_simpler_model():
    assert Comparison([Fit(-9, 2, 50, name="big"), Fit(-10, 1, 50, name="small")], criterion="aic").best.name == "small"


def test_two_names_for_one_model_share_its_weight_and_are_no_tie():
    twin = Fit(with_bics(a=0)[0].log_likelihood, 1, 1000, name="twin", same_as="a")
    result = Comparison([*with_bics(a=0, b=4), twin])
    assert result.posterior["b"] == pytest.approx(1 / (1 + math.exp(2)))
    assert "near_tie" not in codes(result)


def test_different_rows_and_repeated_names_are_refused():
    with pytest.raises(BicpickError, match="'b' used 48 rows but 'a' used 50"):
        Comparison([Fit(0, 1, 50, name="a"), Fit(0, 1, 48, name="b")])
    with pytest.raises(BicpickError, match="More than one model is called 'a'"):
        Comparison(with_bics(a=0) * 2)


def test_few_observations_are_noted_and_warned_of_once():
    result = Comparison([Fit(-3, 4, 12, name="a"), Fit(-3.1, 4, 12, name="b")])
    assert codes(result) == {"few_observations", "near_tie"}
    with pytest.warns(BicpickWarning) as caught:
        result.warned()
    assert [warning.filename for warning in caught] == [__file__]


def test_names_stay_text_and_results_pickle():
    result = pickle.loads(pickle.dumps(Comparison([Fit(0, 1, 50, name="<b>\x1b[2J")])))
    assert "<b>\\x1b" in repr(result)
    assert "&lt;b&gt;" in result._repr_html_()
    assert result.to_frame()["name"].tolist() == ["<b>\x1b[2J"]
