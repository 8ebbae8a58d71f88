"""The standard errors of `compare`, against SciPy's densities and the spread over simulated samples."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from sklearn.linear_model import LinearRegression

from bicpick import BicpickError, Fit, compare, select_distribution, select_regression


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 200))
    mean = np.exp(1 + x / 2 + z / 5)
    columns = {"y": random.gamma(4, mean / 4), "count": random.negative_binomial(3, 3 / (3 + mean))}
    return pd.DataFrame(columns).assign(x=x, z=z, yes=(mean > 6 * random.random(200)) * 1, n=random.integers(1, 4, 200))


def only_error(*arguments, **options):
    [error] = compare(*arguments, **options).standard_errors.values()
    return error


def vuong(first, second):
    return 2 * np.sqrt(len(first)) * np.std(first - second, ddof=1)


def test_a_transformed_response_gets_each_row_its_jacobian(data):
    raw, logged = LinearRegression().fit(data[["x"]], data.y), smf.ols("np.log(y) ~ x", data).fit()
    residuals = data.y - raw.predict(data[["x"]])
    first = stats.norm.logpdf(residuals, scale=residuals.std(ddof=0))
    second = stats.lognorm.logpdf(data.y, logged.resid.std(ddof=0), scale=np.exp(logged.fittedvalues))
    result = compare({"raw": raw, "logged": logged}, data, data.y)
    error = vuong(first, second)
    assert [model["delta_std_error"] for model in result.to_dict()["models"]] == [None, pytest.approx(error)]
    assert f"standard error {error:.2f}" in result.certainty() and "reverse" not in result.certainty()
    assert "std. error" in result.to_text() and "Vuong" in result.method()


def test_it_is_the_spread_of_the_difference_between_samples():
    differences, errors = [], []
    for values in np.random.default_rng(1).normal(size=(300, 200)):
        rows = {"a": stats.norm.logpdf(values, 0.5), "b": stats.laplace.logpdf(values)}
        result = compare({name: Fit(row.sum(), 0, 200, row_log_likelihoods=row) for name, row in rows.items()})
        differences.append(result["a"].bic - result["b"].bic)
        errors += result.standard_errors.values()
    assert np.mean(errors) == pytest.approx(np.std(differences), rel=0.12)  # Three standard errors of the spread.


def test_a_lead_within_two_standard_errors_is_said_to_be():
    rows = np.random.default_rng(2).normal(size=400)
    rows += 10 / 400 - rows.mean()
    fits = {"a": Fit(10, 1, 400, row_log_likelihoods=rows), "b": Fit(0, 1, 400, row_log_likelihoods=0 * rows)}
    words = compare(fits).certainty()
    assert "very strong" in words and "The lead over b is less than two standard errors" in words


def test_frequencies_are_repeated_rows(data):
    def error(frame, **weights):
        family = sm.families.Poisson()
        return only_error([smf.glm(f"count ~ {term}", frame, family=family, **weights).fit() for term in "xz"])

    assert error(data, freq_weights=data.n) == pytest.approx(error(data.loc[data.index.repeat(data.n)]))


@pytest.mark.parametrize(
    ("family", "name", "fit"),
    [
        ("gaussian", "y", smf.ols),
        ("gamma", "y", lambda *given: smf.glm(*given, family=sm.families.Gamma(sm.families.links.Log()))),
        ("poisson", "count", smf.poisson),
        ("negbin", "count", smf.negativebinomial),
        ("binomial", "yes", smf.logit),
    ],
)
def test_our_regressions_have_the_rows_of_statsmodels(data, family, name, fit):
    ours = [select_regression(f"{name} ~ {term}", data, family, force=term) for term in "xz"]
    theirs = [fit(f"{name} ~ {term}", data).fit() for term in "xz"]
    assert only_error([ours[0], theirs[1]]) == pytest.approx(only_error([theirs[0], ours[1].best.model]), rel=1e-4)


def test_our_distributions_have_the_rows_of_scipy(data):
    counts = select_distribution(data["count"], families=["poisson", "normal"])
    rounded = counts["normal"].model.cdf(data["count"] + 0.5) - counts["normal"].model.cdf(data["count"] - 0.5)
    expected = vuong(counts["poisson"].model.logpmf(data["count"]), np.log(rounded))
    assert only_error(list(counts)) == pytest.approx(expected, rel=1e-6)
    gamma, normal = select_distribution(data.y, families="gamma").best, stats.norm(*stats.norm.fit(data.y))
    assert only_error([gamma, normal], data.y) == pytest.approx(
        vuong(gamma.model.logpdf(data.y), normal.logpdf(data.y))
    )


def test_dependent_or_unpaired_rows_get_none(data):
    plain = smf.ols("y ~ x", data).fit()
    others = [
        sm.tsa.ARIMA(data.y, order=(1, 0, 0)).fit(),
        smf.gls("y ~ z", data, sigma=0.3 ** np.abs(np.subtract.outer(range(200), range(200)))).fit(),
        smf.ols("y ~ z", data).fit(cov_type="cluster", cov_kwds={"groups": data.n}),
        smf.ols("y ~ z", data[::-1]).fit(),
        Fit(-300, 3, 200),
        Fit(-300, 3, 200, row_log_likelihoods=np.zeros(200)),  # They do not add up.
    ]
    for other in others:
        result = compare([plain, other])
        assert not result.standard_errors and "std. error" not in result.to_text()
    with pytest.raises(BicpickError, match="must be 200 numbers"):
        compare([plain, Fit(-300, 3, 200, row_log_likelihoods=[1, 2])])
    with pytest.raises(BicpickError, match="cannot be refitted"):
        result.stability()
