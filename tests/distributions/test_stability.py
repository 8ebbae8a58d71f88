"""The check of a distribution, against whole searches of the same halves."""

import pickle
from collections import Counter

import numpy as np
import pytest

from bicpick import select_distribution
from bicpick.data.halves import random_half
from bicpick.distributions.stability import DistributionStability
from bicpick.runtime.workers import random_stream

RANDOM = np.random.default_rng(0)
LIVES, ENDS = RANDOM.gamma(3, size=300), RANDOM.uniform(0, 10, 300)
POSITIVE = ["gamma", "weibull", "lognormal"]


def by_whole_searches(values, counts, n_halves, censored=None, **options):
    """The rows must be distinct and in the check's order: sorted, and the censored ones last."""
    halves = (random_half(counts * 1.0, random_stream(0, number)) for number in range(n_halves))
    return Counter(select_distribution(values, weights=half, censored=censored, **options).best.name for half in halves)


def test_each_half_of_censored_values_gets_the_answer_of_a_whole_search(monkeypatch):
    monkeypatch.setattr("bicpick.distributions.stability._BUDGET", 1e9)
    values, is_censored = np.minimum(LIVES, ENDS), LIVES > ENDS
    order = np.lexsort([values, is_censored])
    check = select_distribution(values, censored=is_censored, families=POSITIVE).stability(10)
    expected = by_whole_searches(values[order], np.ones(300), 10, is_censored[order], families=POSITIVE)
    assert len(expected) > 1 and check.tally == expected and not check.not_refitted


def test_weighted_counts_are_halved_by_observation(monkeypatch):
    monkeypatch.setattr("bicpick.distributions.stability._BUDGET", 1e9)
    values, counts, families = np.arange(8), np.array([68, 88, 68, 42, 20, 9, 4, 2]), ["poisson", "negbin", "geometric"]
    check = select_distribution(values, weights=counts, families=families).stability(10)
    assert len(check.tally) > 1 and check.tally == by_whole_searches(values, counts, 10, families=families)


def test_families_that_keep_their_estimates_get_about_the_same_shares(monkeypatch):
    refitted = select_distribution(LIVES, families=POSITIVE).stability(40)
    monkeypatch.setattr("bicpick.distributions.stability._BUDGET", 0)
    kept = select_distribution(LIVES, families=POSITIVE).stability(40)
    assert not refitted.not_refitted and set(kept.not_refitted) == set(POSITIVE)
    assert 0.3 < refitted.share < 0.9 and kept.share == pytest.approx(refitted.share, abs=0.1)


def test_a_choice_that_rests_on_one_outlier_is_uncertain():
    result = select_distribution(np.r_[np.random.default_rng(1).normal(size=300), 40], families=["normal", "t"])
    assert result.strength() == "very strong"
    check = result.stability(60)
    assert check.share == pytest.approx(0.5, abs=0.2)
    assert check.headline().startswith("The t or normal distribution; the data do not settle it")


def test_a_long_column_is_firm_and_its_result_pickles():
    result = select_distribution(np.random.default_rng(2).gamma(3, size=30_000), families=POSITIVE)
    check = pickle.loads(pickle.dumps(result)).stability()
    assert check.headline() == "The gamma distribution, and firm: 30 of 30 resamples agree."
    assert check.headline() in result.to_html()  # The report runs the check.


def test_a_poor_winner_and_a_lone_family_are_said():
    assert "a poor fit" in select_distribution(LIVES**3, families=["normal", "uniform"]).stability().headline()
    alone = select_distribution(LIVES, families="gamma")
    assert alone.checked().to_dict()["stability"] is None
    assert alone.stability().verdict == "uncertain"


def test_a_family_with_an_estimated_end_wins_no_more_halves_than_new_samples():
    random, families = np.random.default_rng(3), ["normal", "uniform"]
    results = [select_distribution(random.normal(size=40), families=families) for _ in range(60)]
    in_new_samples = np.mean([result.best.name == "uniform" for result in results])
    in_halves = np.mean([result.stability(30).shares.get("uniform", 0) for result in results[:12]])
    assert in_halves == pytest.approx(in_new_samples, abs=0.12)


def test_the_verdict_names_near_ties_and_no_rare_family_that_is_far_behind():
    def named(**tally):
        deltas = {"lognormal": 0, "gumbel": 1.3, "gamma": 2.1, "pareto": 2.9, "uniform": 8.4}
        fields = {"not_refitted": (), "fits_poorly": False, "firm_share": 0.9, "deltas": deltas}
        return DistributionStability(answer="lognormal", tally=tally, **fields).plausible()

    assert named(pareto=13, lognormal=12, uniform=5) == ["lognormal", "gumbel", "pareto"]
    assert named(lognormal=16, uniform=14) == ["lognormal", "gumbel", "uniform"]
