"""A fit that is short of its maximum, or whose likelihood is none, never passes in silence.

The truth is the library's own likelihood for the same model where it fits well, or a density from SciPy.
"""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, stats
from sklearn import linear_model as lm
from sklearn.mixture import GaussianMixture
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

from bicpick import compare, score
from tests.adapters.expect import codes, message

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels", "ignore:::sklearn", "ignore::UserWarning")
rng = np.random.default_rng
F, LOG = sm.families, sm.families.links.Log()


def doubts(result):
    return {note.code for note in result.notes if note.doubt}


MODELS = {
    "logit": lambda d, X: sm.Logit(d.b, X, offset=d.z),
    "probit": lambda d, X: sm.Probit(d.b, X),
    "multinomial": lambda d, X: sm.MNLogit(d["cat"], X),
    "ordered": lambda d, X: OrderedModel(d["cat"], X[:, 1:]),
    "Poisson": lambda d, X: sm.Poisson(d.cnt, X, exposure=d.m),
    "NB1": lambda d, X: sm.NegativeBinomial(d.cnt, X, "nb1"),
    "NBP": lambda d, X: sm.NegativeBinomialP(d.cnt, X, p=1.5, exposure=d.m),
    "generalised Poisson": lambda d, X: sm.GeneralizedPoisson(d.cnt, X, p=2),
    "inflated": lambda d, X: sm.ZeroInflatedPoisson(d.cnt, X, inflation="probit", exposure=d.m),
    "inflated NB": lambda d, X: sm.ZeroInflatedNegativeBinomialP(d.cnt * (d.index % 3 > 0), X),
    "beta": lambda d, X: BetaModel(d.pos / (1 + d.pos), X),
    "binomial GLM": lambda d, X: sm.GLM(np.c_[d.s, d.m - d.s], X, F.Binomial(F.links.CLogLog())),
    "Cox": lambda d, X: sm.PHReg(d.pos.round(1), X[:, 1:], d.ev, strata=d.b, offset=d.z.to_numpy(), ties="efron"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_that_was_stopped_is_scored_at_its_maximum(d, name):
    options = {"disp": 0, "max_start_irls": 0} if "GLM" in name else {"disp": 0}
    sound = MODELS[name](d, np.vander(d.x, 3, increasing=True)).fit(method="bfgs", maxiter=500, **options)
    assert score(sound).log_likelihood == pytest.approx(sound.llf, abs=1e-6)
    assert not doubts(score(sound))
    # The same model, in powers of something like a calendar year.
    model = MODELS[name](d, np.vander(1 + d.x / 200, 3, increasing=True))
    short = score(model.fit(method="bfgs", maxiter=1, **options))
    assert short.log_likelihood == pytest.approx(sound.llf, abs=1e-3)
    assert codes(short) & {"not_maximum", "not_converged"}
    assert short.row_log_likelihoods is None or short.row_log_likelihoods.sum() == pytest.approx(short.log_likelihood)


def test_a_dispersion_is_maximised_again_with_the_coefficients(d):
    assert score(smf.glm("pos ~ x", d, family=F.Gamma(LOG)).fit([1, -1], maxiter=1)).bic == pytest.approx(139.8273)
    assert score(lm.GammaRegressor(alpha=0, tol=10).fit(d[["x"]], d.pos), d, d.pos).bic == pytest.approx(139.8273)


def test_a_regularised_refit_with_an_exposure(d):
    lasso = smf.poisson("cnt ~ x + z", d, exposure=d.m + 2)
    glm = smf.glm("cnt ~ x + z", d, family=F.Poisson(), exposure=d.m + 2)
    fit = score(glm.fit_regularized(alpha=[0, 0, 9], refit=True))
    assert fit.log_likelihood == pytest.approx(lasso.fit_constrained("z = 0", disp=0).llf, abs=1e-4)


@pytest.fixture
def seasonal():
    t = np.arange(120)
    return 20 + 0.1 * t + 2 * np.sin(t * np.pi / 2) + rng(0).normal(size=120)


@pytest.mark.parametrize(("model", "options"), [(sm.tsa.ETSModel, {"disp": 0}), (sm.tsa.ExponentialSmoothing, {})])
def test_smoothing_does_not_depend_on_units(seasonal, model, options):
    # Without smoothing, the model is a line plus seasons; these data ask for none.
    line = sm.OLS(seasonal, np.c_[np.arange(120), np.eye(4)[np.arange(120) % 4]]).fit().llf
    for unit in (1, 1e5):
        fit = score(model(unit * seasonal, trend="add", seasonal="add", seasonal_periods=4).fit(**options))
        assert fit.log_likelihood + 120 * np.log(unit) == pytest.approx(line, abs=0.02)


def test_coefficients_from_other_rows(d):
    for model, options in (lambda y: sm.tsa.AutoReg(y, 2), {}), (lambda y: sm.tsa.ARIMA(y, order=(1, 0, 0)), {}):
        fit = score(model(d.rw[:15].to_numpy()).fit(**options).append(d.rw[15:].to_numpy()))
        assert fit.log_likelihood == pytest.approx(model(d.rw).fit().llf, abs=1e-3)
        assert "not_maximum" in doubts(fit)
    assert score(sm.tsa.ETSModel(d.rw).smooth([0.1, 0])).bic == pytest.approx(202.5603, abs=0.01)


def test_an_autoregression_of_huge_values(d):
    for values, unit in (d.ar * 1e16, 1e16), (d.ar + 1e9, 1):
        assert score(sm.tsa.AutoReg(values, 2).fit()).bic - 116 * np.log(unit) == pytest.approx(182.0013, abs=1e-3)


def test_autocorrelations_that_the_user_guessed(d):
    assert "not_maximum" in doubts(score(sm.GLSAR(d.y, sm.add_constant(d.x), rho=np.array([-0.5])).fit()))


def test_series_options_are_kept(d):
    quarters = pd.get_dummies(np.arange(60) % 4, drop_first=True).astype(float)
    for model in (
        sm.tsa.ARIMA(d.rw, order=(1, 0, 0), trend="t", trend_offset=200),
        sm.tsa.ARIMA(d.ar, quarters, (1, 0, 0)),
    ):
        result = model.fit()
        assert score(result).log_likelihood == pytest.approx(result.llf, abs=0.05)


@pytest.mark.parametrize("n_rows", [200, 3000])
def test_a_quantile_regression_that_lost_a_column(n_rows):
    data = pd.DataFrame({"year": rng(0).uniform(1990, 2020, n_rows)}).eval("c = year - 2005")
    data["y"] = 0.02 * data.c**2 + rng(1).normal(size=n_rows)
    residuals = smf.quantreg("y ~ c + I(c**2)", data).fit(0.3).resid
    loss = np.mean(residuals * (0.3 - (residuals < 0)))
    fit = score(smf.quantreg("y ~ year + I(year**2)", data).fit(0.3))
    assert fit.log_likelihood == pytest.approx(n_rows * (np.log(0.21 / loss) - 1), abs=0.01)


def test_em_that_stopped_early():
    X = np.r_[rng(0).normal(size=(1000, 1)), rng(1).normal(1, 2, (1000, 1))]
    assert "tol=1e-8" in message(score(GaussianMixture(2, random_state=0).fit(X), X), "not_maximum")
    assert not score(GaussianMixture(2, tol=1e-8, max_iter=999, random_state=0).fit(X), X).notes


def test_probabilities_that_do_not_sum_to_one():
    ones, x = np.ones((200, 1)), np.linspace(-1, 1, 200)
    assert not score(sm.GeneralizedPoisson(rng(0).binomial(2, 0.9, 200), ones).fit(disp=0)).ok
    assert not doubts(score(sm.GeneralizedPoisson(rng(0).binomial(20, 0.3, 200), ones).fit(disp=0)))
    linear = sm.GLM(rng(0).random(200) < 0.5 + x, np.c_[ones, x], F.Binomial(F.links.Identity()))
    fit = score(linear.fit([0.5, 0.7], maxiter=0))
    assert not fit.ok
    assert "link" in message(fit, "not_a_distribution")


def test_a_negative_binomial_is_scored_whatever_its_state():
    ones = np.ones((200, 1))
    result = sm.NegativeBinomial(rng(0).negative_binomial(2, 0.3, 200), ones).fit(disp=0)
    assert score(pickle.loads(pickle.dumps(result))).log_likelihood == pytest.approx(result.llf)
    narrow = rng(0).binomial(10, 0.5, 200)
    result = sm.NegativeBinomial(narrow, ones).fit(disp=0)
    result.params[-1] = 1e-15
    assert score(result).log_likelihood == pytest.approx(stats.poisson.logpmf(narrow, narrow.mean()).sum(), abs=1e-4)


def test_a_variance_at_zero():
    random, group = rng(2), np.repeat(np.arange(12), 6)
    x = random.normal(size=72)
    data = pd.DataFrame({"t": group % 2.0, "x": x, "y": 5 + 2 * (group % 2) + x + random.normal(size=72)})
    result = smf.mixedlm("y ~ t + x", data, groups=group).fit(reml=False, method="lbfgs")
    assert score(result).bic == pytest.approx(207.3776, abs=1e-3)  # lme4's.


def test_variance_components_against_the_dense_normal(d):
    result = smf.mixedlm("y ~ x", d, groups=d.g, re_formula="1", vc_formula={"b": "0 + C(b)"}).fit(
        reml=False, maxiter=1
    )
    same_group, same_b = (np.equal.outer(*[d[name].to_numpy()] * 2) for name in "gb")

    def loss(logs):
        covariance = np.tensordot(np.exp(logs), [np.eye(60), same_group, same_group & same_b], 1)
        return -sm.GLS(d.y.to_numpy(), np.vander(d.x, 2), covariance).fit().llf

    fit = score(result)
    assert (fit.n_params, fit.log_likelihood) == (
        5,
        pytest.approx(-optimize.minimize(loss, np.zeros(3)).fun, abs=0.005),
    )


def test_separation_in_a_cox_model(d):
    for column in d.pos.rank() / 60, (d.ev == 0) & (d.index < 20):
        result = sm.PHReg(d.pos, np.c_[d.x, column], d.ev).fit(maxiter=3)
        assert "separation" in doubts(score(result))


def test_overdispersion_is_a_doubt_about_the_winner(d):
    poisson = [smf.glm(f"cnt ~ {terms}", d, family=F.Poisson()).fit() for terms in ("x", "x + z")]
    assert f"{poisson[0].pearson_chi2 / 58:.1f} times" in message(score(poisson[0]), "overdispersion")
    assert "overdispersion" in doubts(compare(poisson))
    assert "overdispersion" not in codes(compare([*poisson, smf.negativebinomial("cnt ~ x", d).fit(disp=0)]))
    lumpy = d.assign(s=d.m * d.b)
    assert "overdispersion" in codes(score(smf.glm("s + I(m - s) ~ x", lumpy, family=F.Binomial()).fit()))


def test_declared_clusters_are_a_doubt(d):
    clustered = smf.ols("y ~ x", d).fit(cov_type="cluster", cov_kwds={"groups": d.g.factorize()[0]})
    assert doubts(score(clustered)) == {"dependent_rows"}
