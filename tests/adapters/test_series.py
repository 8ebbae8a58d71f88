"""Expected BICs are R 4.3's, from arima(method = "ML") and from lm on lagged values."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa.api import ARIMA, SARIMAX, AutoReg, ETSModel, ExponentialSmoothing, SimpleExpSmoothing

from bicpick import compare, score
from tests.adapters.expect import assert_fit, codes, message, refused

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels", "ignore::UserWarning")


def sarimax(values, order=(1, 1, 0), **options):
    return SARIMAX(values, order=order, **options).fit(disp=0)


CASES = {
    "AR": (lambda d: ARIMA(d.ar, order=(1, 0, 0)).fit(), 183.6143, 3, 60),
    "concentrated": (lambda d: ARIMA(d.ar, order=(1, 0, 0), concentrate_scale=True).fit(), 183.6143, 3, 60),
    "Yule-Walker": (lambda d: ARIMA(d.ar, order=(1, 0, 0)).fit(method="yule_walker"), 183.6143, 3, 60),
    "fixed": (lambda d: ARIMA(d.ar, order=(1, 0, 1)).fit_constrained({"ma.L1": 0}), 183.6143, 3, 60),
    "ARIMA": (lambda d: ARIMA(d.rw, order=(1, 1, 0)).fit(), 177.5407, 2, 59),
    "SARIMAX": (lambda d: sarimax(d.rw), 177.5407, 2, 59),
    "seasonal": (lambda d: sarimax(d.rw, seasonal_order=(0, 1, 0, 4)), 207.7751, 2, 55),
    "large units": (lambda d: ARIMA(d.rw * 1e4, order=(1, 1, 0)).fit(), 1264.3608, 2, 59),
    "large level": (lambda d: ARIMA(d.rw + 1e7, order=(1, 1, 0)).fit(), 177.5407, 2, 59),
    "simple differencing": (lambda d: sarimax(d.rw * 1e4, simple_differencing=True), 1264.3608, 2, 59),
    "low memory": (lambda d: SARIMAX(d.rw, order=(1, 1, 0)).fit(disp=0, low_memory=True), 177.5407, 2, 59),
    "differenced constant": (lambda d: sarimax(d.rw, exog=np.ones(60)), 177.5407, 2, 59),
    "exact diffuse": (lambda d: sarimax(d.rw, use_exact_diffuse=True), 177.5407, 2, 59),
    "AutoReg": (lambda d: AutoReg(d.ar, 2).fit(), 182.0013, 4, 58),
    "ETS": (lambda d: ETSModel(d.rw).fit(disp=0), 202.5603, 3, 60),
    "Holt-Winters": (lambda d: ExponentialSmoothing(d.rw).fit(), 202.55, 3, 60),
    "simple smoothing": (lambda d: SimpleExpSmoothing(d.rw, initialization_method="estimated").fit(), 202.55, 3, 60),
}


@pytest.mark.parametrize("case", CASES)
def test_bic_and_count(d, case):
    make, bic, n_params, n_obs = CASES[case]
    assert_fit(score(make(d)), bic, n_params, n_obs, within=0.01)


def test_regression_with_autoregressive_errors(d):
    assert_fit(score(ARIMA(d.y, d[["x"]], order=(1, 0, 0)).fit()), 218.6040, 4, within=0.01)


def test_missing_values_are_no_observations(d):
    result = ARIMA(d.ar.mask(d.index.isin([5, 6, 20, 33, 41, 50])), order=(1, 0, 0)).fit()
    fit = score(result)
    assert_fit(fit, 3 * np.log(54) - 2 * result.llf, 3, 54)
    assert "missing values" in message(fit, "library_differs")


def test_conventions_for_the_start_give_one_number(d):
    options = [{}, {"use_exact_diffuse": True}, {"simple_differencing": True}]
    ranking = compare([sarimax(d.rw, **option) for option in options])
    assert max(row.delta for row in ranking.rows) < 0.01


def test_models_that_use_up_different_rows_are_refused(d):
    with refused("59 rows.*60.*equal d and D"):
        compare({"level": sarimax(d.rw, (1, 0, 0)), "change": sarimax(d.rw)})
    with refused("enforce_stationarity"):
        compare([sarimax(d.ar, (p, 0, 0), trend="c", enforce_stationarity=False) for p in (1, 2)])
    with refused("hold_back"):
        compare([AutoReg(d.ar, p).fit() for p in (1, 2)])
    assert compare([AutoReg(d.ar, p, hold_back=2).fit() for p in (0, 1, 2)]).n_obs == 58


def test_a_logged_series_gets_the_jacobian_of_the_rows_that_count(d):
    logged = sarimax(np.log(d.rw))
    ranking = compare({"log": logged, "raw": sarimax(d.rw)})
    assert ranking["log"].log_likelihood == pytest.approx(score(logged).log_likelihood - np.log(d.rw[1:]).sum())


def test_one_seasonal_start_value_is_not_free(d):
    season = {"seasonal": "add", "seasonal_periods": 4}
    assert score(ETSModel(d.ar, **season).fit(disp=0)).n_params == 7
    assert score(ExponentialSmoothing(d.ar, **season).fit()).n_params == 7
    rough = score(ETSModel(d.ar, initialization_method="heuristic", **season).fit(disp=0))
    assert (rough.n_params, "not_maximum" in codes(rough)) == (7, True)
    assert score(ETSModel(d.ar, initialization_method="known", initial_level=5).fit(disp=0)).n_params == 2
    assert score(ExponentialSmoothing(d.ar).fit(smoothing_level=0.5)).n_params == 2


def test_dated_series_with_a_trend_and_regressors(d):
    dated = d.set_index(pd.date_range("2020-01-01", periods=60, freq="MS"))
    result = ARIMA(dated.rw, dated[["x"]], order=(1, 1, 1), trend="t").fit()
    assert_fit(score(result), result.bic, 5, 59, within=0.01)


def test_refusals(d):
    with refused("mle_regression=True"):
        score(sarimax(d.rw, exog=d.x, mle_regression=False))
    with refused("Transform the series yourself"):
        score(ExponentialSmoothing(d.rw, use_boxcox=0.0).fit())
