import math

import pytest

import bicpick
from bicpick import BicpickError, Fit


def test_closed_forms():
    assert bicpick.bic(-100, 3, 50) == pytest.approx(3 * math.log(50) + 200)
    assert bicpick.aic(-100, 3, 50) == 206
    assert bicpick.aicc(-100, 3, 50) == pytest.approx(206 + 24 / 46)
    assert bicpick.hqic(-100, 3, 50) == pytest.approx(200 + 6 * math.log(math.log(50)))


def test_bic_of_a_line_matches_r():
    # R 4.3: BIC(lm(dist ~ speed, cars))
    assert bicpick.bic(-206.5784315, 3, 50) == pytest.approx(424.8929320, abs=1e-6)


@pytest.mark.parametrize("n_obs", [6, 7])
def test_aicc_is_infinite_without_spare_rows(n_obs):
    assert bicpick.aicc(-1, 6, n_obs) == math.inf


def test_hqic_never_rewards_parameters():
    assert bicpick.hqic(-1, 1, 2) == math.inf


@pytest.mark.parametrize(
    ("arguments", "culprit"),
    [
        ((-1, -1, 5), "n_params"),
        ((-1, math.nan, 5), "n_params"),
        ((-1, 1, 0), "n_obs"),
        ((-1, 1, 2.5), "n_obs"),
        ((-1, 1, math.inf), "n_obs"),
        (([-1, -2], 1, 5), "log_likelihood"),
        (("-1", 1, 5), "log_likelihood"),
    ],
)
def test_impossible_arguments_are_named(arguments, culprit):
    for build in (bicpick.bic, Fit):
        with pytest.raises(BicpickError, match=culprit):
            build(*arguments)


def test_a_fit_explains_its_count():
    fit = Fit(-10, 3, 40, parameter_counts={"intercept": 1, "slopes": 1, "error variance": 1})
    assert "3 parameters: intercept 1, slopes 1, error variance 1" in repr(fit)
    with pytest.raises(BicpickError, match="add up to 1 but n_params is 3"):
        Fit(-10, 3, 40, parameter_counts={"intercept": 1})


def test_a_refusal_is_a_value_error():
    assert issubclass(BicpickError, ValueError)
