import itertools
import json

import numpy as np
import pytest

from bicpick import BicpickError, Comparison, Fit, Stability
from bicpick.core.stability import Replicate, Resampler, check_stability

FITS = [Fit(-100.0, 3, 500, name="line"), Fit(-104.0, 4, 500, name="curve")]


class Coin(Resampler):
    """Agrees with a given chance, and records which resamples it was asked for."""

    answer, scheme = "line", "tosses"

    def __init__(self, chance, seed=0, least=8, most=30):
        self.chance, self.seed, self.least, self.most, self.asked = chance, seed, least, most, []

    def agrees(self, number):
        return np.random.default_rng([self.seed, number]).random() < self.chance

    def repeat(self, number):
        self.asked.append(number)
        return Replicate("line" if self.agrees(number) else "curve")


class Tossed(Comparison):
    chance = 1.0

    def _resampler(self, seed, workers):
        return Coin(self.chance, seed)


def tossed(chance):
    result = Tossed(FITS)
    result.chance = chance
    return result


@pytest.mark.parametrize(("least", "most"), [(6, 20), (8, 30), (50, 200)])
def test_it_stops_where_a_test_after_every_resample_would_and_runs_none_in_vain(least, most):
    for chance, seed in itertools.product([0, 0.5, 0.75, 0.85, 0.95, 1], range(4)):
        coin = Coin(chance, seed, least, most)
        agreeing = np.cumsum([coin.agrees(number) for number in range(most)])
        stop = next((n for n in range(least, most) if abs(5 * agreeing[n - 1] - 4 * n) >= least), most)
        check = check_stability(coin, None, seed)
        assert coin.asked == list(range(stop))
        assert (check.n_resamples, check.n_agreeing) == (stop, agreeing[stop - 1])
        assert check.verdict == ("firm" if 5 * check.n_agreeing >= 4 * stop else "uncertain")


def test_a_given_number_is_run_in_full_and_too_few_are_never_firm():
    assert tossed(1).stability(40).n_resamples == tossed(0).stability(40).n_resamples == 40
    few = tossed(1).stability(3)
    assert (few.share, few.verdict) == (1, "uncertain")
    assert "at least 6 resamples" in few.headline()


def test_failed_resamples_disagree():
    class Brittle(Coin):
        def repeat(self, number):
            if number % 2:
                raise BicpickError("No model can be ranked.")
            return super().repeat(number)

    check = check_stability(Brittle(1), 10, 0)
    assert (check.verdict, check.shares, check.n_failed) == ("uncertain", {"line": 0.5}, 5)
    assert "No model could be fitted to 5 resamples" in check.headline()


def test_the_seed_matters_and_the_threads_do_not():
    first, second = (tossed(0.8).stability(jobs=jobs) for jobs in (1, 3))
    assert first == second
    assert len({tossed(0.5).stability(50, seed=seed).share for seed in range(5)}) > 1


def test_the_plausible_answers_cover_the_firm_share():
    check = Stability(answer=4, tally={5: 4, 4: 3, 7: 2, 2: 1})
    assert check.plausible() == [4, 5, 7]
    assert check.headline() == "4 or 5 or 7; the data do not settle it: 3 of 10 resamples give 4."


def test_a_result_leads_with_its_check_once_that_is_run():
    result = tossed(1)
    assert result.to_dict()["stability"] is None
    assert result.checked(0).to_text().startswith("Best model")
    check, headline = result.stability(), "line, and firm: 8 of 8 resamples agree."
    assert result.stability() is check
    assert result.with_notes().to_text().startswith(headline)
    assert "Conditional on the models tried, it has probability 0.999." in result.certainty()
    assert f"<b><bdi>{headline}" in result._repr_html_()
    assert "repeated on 8 tosses" in result.methods()
    assert json.loads(json.dumps(result.to_dict()))["stability"]["shares"] == {"line": 1}


def test_an_uncertain_answer_is_not_called_strong_evidence():
    result = tossed(0.3)
    assert "very strong" in result.certainty()
    result.stability()
    assert "strong" not in result.to_text()
    assert "The choice on 8 resamples" in result.to_text()
    assert "The choice on 8 resamples" in result.to_markdown()


def test_a_near_tie_is_never_firm():
    check = Tossed([FITS[0], Fit(-100.5, 3, 500, name="curve")]).stability()
    assert (check.share, check.verdict) == (1, "uncertain")


def test_refusals():
    with pytest.raises(BicpickError, match="cannot be refitted"):
        Comparison(FITS).stability()
    assert Comparison(FITS).checked().to_dict()["stability"] is None
    for resamples in (0, -1, 2.5, "ten", 10**9):
        with pytest.raises(BicpickError, match="resamples"):
            tossed(1).stability(resamples)
