"""Expected BICs are R 4.3's BIC() of the same model (lm, glm, MASS, nlme, survival), or, where R does not
reach the maximum over a dispersion, that maximum found separately."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

from bicpick import compare, score
from tests.adapters.expect import assert_fit, codes, message, refused

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels", "ignore::UserWarning")

F, LOG = sm.families, sm.families.links.Log()


def glm(d, formula, family, **weights):
    return smf.glm(formula, d, family=family, **{kind: d[column] for kind, column in weights.items()})


def design(d):
    return sm.add_constant(d[["x"]])


CASES = {
    "OLS": (lambda d: smf.ols("y ~ x", d).fit(), 235.2655, 3),
    "OLS, duplicate column": (lambda d: smf.ols("y ~ x + I(2 * x)", d).fit(), 235.2655, 3),
    "OLS, no intercept": (lambda d: smf.ols("y ~ x - 1", d).fit(), 241.7964, 2),
    "OLS, robust errors": (lambda d: smf.ols("y ~ x", d).fit(cov_type="HC3"), 235.2655, 3),
    "OLS, timestamps": (lambda d: smf.ols("y ~ I(x + 1.7e9)", d).fit(), 235.2655, 3),
    "WLS": (lambda d: smf.wls("y ~ x", d, weights=d.w).fit(), 244.3646, 3),
    "WLS, scaled weights": (lambda d: smf.wls("y ~ x", d, weights=d.w / 1000).fit(), 244.3646, 3),
    "GLS, diagonal": (lambda d: smf.gls("y ~ x", d, sigma=1 / d.w).fit(), 244.3646, 3),
    "GLS, diagonal matrix": (lambda d: smf.gls("y ~ x", d, sigma=np.diag(1 / d.w)).fit(), 244.3646, 3),
    "Gaussian": (lambda d: glm(d, "y ~ x", F.Gaussian()).fit(), 235.2655, 3),
    "Gaussian, deviance scale": (lambda d: glm(d, "y ~ x", F.Gaussian()).fit(scale="dev"), 235.2655, 3),
    "Gaussian, fixed scale": (lambda d: glm(d, "y ~ x", F.Gaussian()).fit(scale=1.0), 254.7094 + 8.1887, 2),
    "Gaussian, log link": (lambda d: glm(d, "pos ~ x", F.Gaussian(LOG)).fit(), 165.3414, 3),
    "Binomial": (lambda d: glm(d, "b ~ x", F.Binomial()).fit(), 84.3019, 2),
    "Binomial, two columns": (lambda d: glm(d, "s + I(m - s) ~ x", F.Binomial()).fit(), 206.0013, 2),
    "Binomial, var_weights": (lambda d: glm(d, "I(s / m) ~ x", F.Binomial(), var_weights="m").fit(), 206.0013, 2),
    "Binomial, freq_weights": (lambda d: glm(d, "I(s / m) ~ x", F.Binomial(), freq_weights="m").fit(), 206.0013, 2),
    "Poisson GLM": (lambda d: glm(d, "cnt ~ x", F.Poisson()).fit(), 319.9506, 2),
    "Poisson, duplicate": (lambda d: glm(d, "cnt ~ x + I(2 * x)", F.Poisson()).fit(), 319.9506, 2),
    "Poisson, constrained": (lambda d: glm(d, "cnt ~ x + z", F.Poisson()).fit_constrained("z = 0"), 319.9506, 2),
    "Gamma": (lambda d: glm(d, "pos ~ x", F.Gamma(LOG)).fit(), 139.8273, 3),
    "Gamma, constrained": (lambda d: glm(d, "pos ~ x + z", F.Gamma(LOG)).fit_constrained("z = 0"), 139.8273, 3),
    "Gamma by BFGS": (lambda d: glm(d, "pos ~ x", F.Gamma(LOG)).fit(method="bfgs"), 139.8273, 3),
    "InverseGaussian": (lambda d: glm(d, "pos ~ x", F.InverseGaussian(LOG)).fit(), 137.3377, 3),
    "NegativeBinomial GLM": (lambda d: glm(d, "cnt ~ x", F.NegativeBinomial(alpha=1)).fit(), 267.8621, 2),
    "Tweedie with zeros": (lambda d: glm(d, "cnt ~ x", F.Tweedie(var_power=1.5)).fit(), 282.7493, 3),
    "Tweedie at power 2": (lambda d: glm(d, "pos ~ x", F.Tweedie(var_power=2)).fit(), 139.8273, 3),
    "Gaussian, var_weights": (lambda d: glm(d, "y ~ x", F.Gaussian(), var_weights="w").fit(), 244.3646, 3),
    "Poisson, var_weights": (lambda d: glm(d, "cnt ~ x", F.Poisson(), var_weights="w").fit(), 883.3312, 2),
    "0/1, var_weights": (lambda d: glm(d, "b ~ x", F.Binomial(), var_weights="w").fit(), 224.7121, 2),
    "NB, var_weights": (lambda d: glm(d, "cnt ~ x", F.NegativeBinomial(alpha=1), var_weights="w").fit(), 755.5766, 2),
    "Gamma, var_weights": (lambda d: glm(d, "pos ~ x", F.Gamma(LOG), var_weights="w").fit(), 139.6091, 3),
    "InvGauss, var_weights": (lambda d: glm(d, "pos ~ x", F.InverseGaussian(LOG), var_weights="w").fit(), 136.1385, 3),
    "Logit": (lambda d: smf.logit("b ~ x", d).fit(disp=0), 84.3019, 2),
    "Probit": (lambda d: smf.probit("b ~ x", d).fit(disp=0), 84.2661, 2),
    "Poisson": (lambda d: smf.poisson("cnt ~ x", d).fit(disp=0), 319.9506, 2),
    "Poisson, z held": (lambda d: smf.poisson("cnt ~ x + z", d).fit_constrained("z = 0", disp=0), 319.9506, 2),
    "NegativeBinomial": (lambda d: smf.negativebinomial("cnt ~ x", d).fit(disp=0), 270.7473, 3),
    "NegativeBinomialP": (lambda d: sm.NegativeBinomialP(d.cnt, design(d)).fit(disp=0), 270.7473, 3),
    "geometric": (lambda d: sm.NegativeBinomial(d.cnt, design(d), "geometric").fit(disp=0), 267.8621, 2),
    "NB, no intercept": (lambda d: smf.negativebinomial("cnt ~ x - 1", d).fit(disp=0), 309.5682, 2),
    "NBP, no intercept": (lambda d: sm.NegativeBinomialP(d.cnt, d[["x"]]).fit(disp=0), 309.5682, 2),
    "MNLogit": (lambda d: smf.mnlogit("cat ~ x", d).fit(disp=0), 134.2482, 4),
    "OrderedModel": (lambda d: OrderedModel(d["cat"], d[["x"]], distr="logit").fit(method="bfgs", disp=0), 129.9872, 3),
    "MixedLM": (lambda d: smf.mixedlm("y ~ x", d, groups=d.g).fit(reml=False), 199.4539, 4),
    "QuantReg": (lambda d: smf.quantreg("y ~ x", d).fit(), 242.2256, 3),
}


@pytest.mark.parametrize("case", CASES)
def test_bic_and_count(d, case):
    make, bic, n_params = CASES[case]
    fit = score(make(d))
    assert_fit(fit, bic, n_params)
    assert {note.code for note in fit.notes if note.doubt} <= {"pseudo_likelihood"} or case == "OLS, timestamps"


@pytest.mark.parametrize(
    ("formula", "family", "bic", "n_params"),
    [
        ("cnt ~ x", F.Poisson(), 885.4375, 2),
        ("b ~ x", F.Binomial(), 226.8184, 2),
        ("cnt ~ x", F.NegativeBinomial(alpha=1), 757.6829, 2),
        ("y ~ x", F.Gaussian(), 662.0888, 3),
        ("pos ~ x", F.Gamma(LOG), 361.9378, 3),
        ("pos ~ x", F.InverseGaussian(LOG), 354.7020, 3),
    ],
)
def test_frequency_weights_are_repeated_rows(d, formula, family, bic, n_params):
    repeated = d.loc[d.index.repeat(d.w)].sample(frac=1, random_state=0)
    both = compare({"w": glm(d, formula, family, freq_weights="w").fit(), "r": glm(repeated, formula, family).fit()})
    for fit in both:
        assert_fit(fit, bic, n_params, 172)


def test_a_fit_explains_itself(d):
    text = repr(score(smf.ols("y ~ x", d).fit()))
    assert "intercept 1, slopes 1, error variance 1" in text
    assert "231.1711: it does not count the error variance" in text
    assert not score(smf.logit("b ~ x", d).fit(disp=0)).notes


def test_zero_weights_are_no_observations(d):
    weights = d.w.where(d.index >= 5, 0)
    for result in (smf.wls("y ~ x", d, weights=weights).fit(), smf.glm("y ~ x", d, var_weights=weights).fit()):
        fit = score(result)
        assert_fit(fit, 223.4485, 3, 55)
        assert "5 of 60" in message(fit, "rows_dropped")


def test_rank_and_maximum_do_not_depend_on_units(d):
    fit = score(smf.ols("y ~ x + I(z * 1e17)", d).fit())
    assert_fit(fit, score(smf.ols("y ~ x + z", d).fit()).bic, 4)
    assert "not_maximum" in codes(fit)


def test_regularised_fits_count_their_non_zero_coefficients(d):
    model = smf.ols("y ~ x + z", d)
    assert_fit(score(model.fit_regularized(alpha=0.2, refit=True)), 235.2655, 3)
    for shrunken, n_params in [
        (model.fit_regularized(alpha=0.2), 3),
        (glm(d, "cnt ~ x + z", F.Poisson()).fit_regularized(alpha=[0, 0, 9]), 2),
        (smf.logit("b ~ x + z", d).fit_regularized(alpha=[0, 0, 50], disp=0), 2),
    ]:
        fit = score(shrunken)
        assert (fit.n_params, "penalised" in codes(fit)) == (n_params, True)


def test_gls_with_known_correlations(d):
    lags = np.abs(np.subtract.outer(np.arange(60), np.arange(60)))
    result = smf.gls("y ~ x", d, sigma=0.5**lags).fit()
    assert_fit(score(result), 214.6551, 3)
    assert_fit(score(result, extra_params=1), 214.6551 + np.log(60), 4)


def test_glsar_loses_a_row(d):
    result = sm.GLSAR(d.y, design(d), rho=1).iterative_fit(maxiter=50)
    assert_fit(score(result), 2 * 99.2540 + 4 * np.log(59), 4, 59, within=0.01)
    with refused("60 rows.*59.*ARIMA"):
        compare({"ar": result, "ols": smf.ols("y ~ x", d).fit()})


def test_poisson_rates_weighted_by_exposure_are_counts(d):
    rates = glm(d, "I(cnt / m) ~ x", F.Poisson(), var_weights="m").fit()
    offset = smf.glm("cnt ~ x", d, family=F.Poisson(), exposure=d.m).fit()
    for fit in compare({"rates": rates, "offset": offset}):
        assert fit.log_likelihood == pytest.approx(stats.poisson.logpmf(d.cnt, offset.mu).sum())


def test_a_later_fit_of_the_same_model_changes_nothing(d):
    mixed = smf.mixedlm("y ~ x", d, groups=d.g)
    by_ml, _ = mixed.fit(reml=False), mixed.fit()
    assert_fit(score(by_ml), 199.4539, 4)
    gaussian = glm(d, "y ~ x", F.Gaussian())
    fixed, free, _ = gaussian.fit(scale=1.0), gaussian.fit(), gaussian.fit(scale=2.0)
    assert (score(fixed).n_params, score(free).n_params) == (2, 3)
    poisson = glm(d, "cnt ~ x", F.Poisson())
    plain, _ = poisson.fit(), poisson.fit(scale="X2")
    assert_fit(score(plain), 319.9506, 2)


def test_random_slope(d):
    assert_fit(score(smf.mixedlm("y ~ x", d, groups=d.g, re_formula="~x").fit(reml=False)), 203.75, 6, within=0.05)


def test_cox_counts_events_and_compares_only_with_cox(d):
    def cox(formula, **options):
        return smf.phreg(formula, d, status=d.ev, **options).fit()

    assert_fit(score(cox("pos ~ x + z")), 216.8002, 2, 34)
    assert compare({"both": cox("pos ~ x + z"), "x": cox("pos ~ x")}).n_obs == 34
    with refused("Cox partial likelihood"):
        compare({"cox": cox("pos ~ x"), "ols": smf.ols("pos ~ x", d).fit()})
    with refused("1 for an event"):
        score(smf.phreg("pos ~ x", d, status=d.ev + 1).fit())
    with refused("same strata"):
        compare({"plain": cox("pos ~ x"), "strata": cox("pos ~ x", strata=d.b)})


def test_zero_inflated_and_beta_models(d):
    inflated = sm.ZeroInflatedPoisson(d.cnt, design(d)).fit(disp=0)
    zero, mean = 1 / (1 + np.exp(-inflated.params.iloc[0])), np.exp(design(d) @ inflated.params.iloc[1:])
    by_hand = np.log(zero * (d.cnt == 0) + (1 - zero) * stats.poisson.pmf(d.cnt, mean)).sum()
    assert_fit(score(inflated), 3 * np.log(60) - 2 * by_hand, 3)
    share = d.pos / (1 + d.pos)
    beta = BetaModel(share, design(d)).fit(disp=0)
    mean, precision = beta.predict(), np.exp(beta.params.iloc[-1])
    by_hand = stats.beta.logpdf(share, mean * precision, (1 - mean) * precision).sum()
    assert_fit(score(beta), 3 * np.log(60) - 2 * by_hand, 3)


NO_LIKELIHOOD = {
    "reml=False": lambda d: smf.mixedlm("y ~ x", d, groups=d.g).fit(),
    "quasi-Poisson.*NegativeBinomial": lambda d: glm(d, "cnt ~ x", F.Poisson()).fit(scale="X2"),
    "quasi-binomial": lambda d: glm(d, "s + I(m - s) ~ x", F.Binomial()).fit(scale="X2"),
    "eql=False": lambda d: glm(d, "cnt ~ x", F.Tweedie(var_power=1.5, eql=True)).fit(),
    "Refit with OLS": lambda d: smf.rlm("y ~ x", d).fit(),
    "Refit as a GLM": lambda d: smf.gee("cnt ~ x", "g", d, family=F.Poisson()).fit(),
    "only for whole numbers": lambda d: glm(d, "pos ~ x", F.Poisson()).fit(),
    "binomial fit to fractions": lambda d: glm(d, "I(s / m) ~ x", F.Binomial()).fit(),
    "binary model of fractions": lambda d: smf.logit("I(s / m) ~ x", d).fit(disp=0),
    "not fitted": lambda d: smf.ols("y ~ x", d),
    "will not guess": lambda d: sm.RecursiveLS(d.y, design(d)).fit(),
}


@pytest.mark.parametrize("repair", NO_LIKELIHOOD)
def test_refusals_name_the_repair(d, repair):
    with refused(f"Model 'culprit'.*{repair}"):
        compare({"sound": smf.ols("y ~ x", d).fit(), "culprit": NO_LIKELIHOOD[repair](d)})


def test_separation_and_early_stops_are_flagged(d):
    separated = {"x": [0, 0, 0, 0, 0, 1, 1, 1], "y": [0, 1, 0, 1, 0, 1, 1, 1]}
    assert "separation" in codes(score(smf.glm("y ~ x", separated, family=F.Binomial()).fit()))
    assert "separation" in codes(score(smf.logit("y ~ x", separated).fit(disp=0)))
    assert "not_converged" in codes(score(smf.negativebinomial("cnt ~ x", d).fit(maxiter=1, disp=0)))


def test_a_perfect_fit_takes_no_part(d):
    ranking = compare({"leak": smf.ols("y ~ I(3 * y)", d).fit(), "line": smf.ols("y ~ x", d).fit()})
    assert ranking.best.name == "line"
    assert ranking.row("leak").status.startswith("degenerate")


@pytest.mark.filterwarnings("ignore")
def test_a_solver_that_reports_success_below_the_maximum_is_doubted(d):
    for fit in (
        lambda data: smf.logit("b ~ small", data).fit(method="bfgs", disp=0),
        lambda data: smf.poisson("cnt ~ small", data).fit(method="bfgs", disp=0),
        lambda data: smf.glm("cnt ~ I(small**3)", data, family=F.Poisson()).fit(),
    ):
        sound, short = score(fit(d.assign(small=d.x))), fit(d.assign(small=d.x / 1e8))
        assert short.llf < sound.log_likelihood - 0.1
        assert "not_maximum" in codes(score(short)) - codes(sound)
