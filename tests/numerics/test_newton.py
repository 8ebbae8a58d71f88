import numpy as np
import pytest

from bicpick.numerics.newton import guarded, maximise


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("slack", [2, 8])
def test_the_normal_maximum_is_found_in_any_units(unit, slack):
    values = unit * np.random.default_rng(0).normal(5, 2, 200)
    function = guarded(lambda t: -200 * np.log(t[1]) - np.sum((values - t[0]) ** 2) / (2 * t[1] ** 2))
    peak = maximise(function, np.array([unit, unit], dtype=float), slack=slack)
    assert peak.converged
    assert peak.point == pytest.approx([values.mean(), values.std()], rel=1e-5, abs=0)


def test_a_flat_ridge_is_climbed_but_not_followed():
    values = np.random.default_rng(0).normal(1, 1, 50)
    function = guarded(lambda t: -50 * np.log(t[2]) - np.sum((values - t[0] + 1e6 * t[1]) ** 2) / (2 * t[2] ** 2))
    peak = maximise(function, np.array([0.3, 0.4, 1]))
    assert (peak.converged, peak.stalled) == (False, True)
    assert peak.value == pytest.approx(-50 * np.log(values.std()) - 25, abs=1e-6)
    assert abs(peak.point[0]) < 1e6  # The crest is 400,000 from the start.


def test_an_impossible_start_is_returned_unconverged():
    peak = maximise(guarded(lambda t: np.log(t[0])), np.array([-1.0]))
    assert (peak.value, peak.converged) == (-np.inf, False)
