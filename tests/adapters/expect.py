import pytest

import bicpick


def codes(result):
    return {note.code for note in result.notes}


def message(result, code):
    return next(note.message for note in result.notes if note.code == code)


def assert_fit(fit, bic, n_params, n_obs=60, within=2e-4):
    assert (fit.n_params, fit.n_obs) == (pytest.approx(n_params, abs=1e-4), n_obs)
    assert fit.bic == pytest.approx(bic, abs=within)
    assert sum(fit.parameter_counts.values()) == pytest.approx(fit.n_params)


def refused(match):
    return pytest.raises(bicpick.BicpickError, match=match)
