import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from statsmodels.formula.api import glm, logit, ols, poisson, wls

from bicpick import Fit, Observations, compare, register_adapter, score
from tests.adapters.expect import assert_fit, codes, message, refused


def of(values, measure="density", frequencies=None):
    """A fit with log-likelihood 0, so that what `compare` adds is plain to see."""
    n_obs = len(values) if frequencies is None else int(np.sum(frequencies))
    return Fit(0.0, 1, n_obs, observations=Observations(np.asarray(values, float), measure, frequencies))


def test_one_regression_has_one_bic_from_any_library(t8):
    models = [ols("y ~ x", t8).fit(), glm("y ~ x", t8).fit(), LinearRegression().fit(t8[["x"]], t8.y)]
    ranking = compare(models, t8, t8.y)
    for fit in ranking:
        assert_fit(fit, 1.8663, 3, 8)
    assert set(ranking.posterior) == {"OLS", "GLM", "LinearRegression"}


def test_zero_weight(t8):
    assert_fit(score(wls("y ~ x", t8, weights=t8.x.where(t8.x > 1, 0)).fit()), 3.4488, 3, 7)


def test_fractional_frequencies_are_refused(t8):
    with refused("whole numbers"):
        score(glm("y ~ x", t8, freq_weights=np.full(8, 1 / 8)).fit())


def test_different_rows_are_refused_with_both_counts(d):
    d.loc[:9, "z"] = np.nan
    with refused("'wide' used 50 rows but 'narrow' used 60; refit"):
        compare({"narrow": ols("y ~ x", d).fit(), "wide": ols("y ~ x + z", d).fit()})


def test_other_observations_of_the_same_count_are_refused(d):
    with refused("different observations"):
        compare([ols("y ~ x", d[:30]).fit(), ols("y ~ x", d[30:]).fit()])
    with refused("different observations"):
        compare([ols("y ~ x", d).fit(), ols("z ~ x", d).fit()])


def test_halves_with_equally_many_successes_are_told_apart(d):
    d["b"] = np.concatenate([d.b[:30], d.b[:30][::-1]])
    with refused("different observations"):
        compare([logit("b ~ x", half).fit(disp=0) for half in (d[:30], d[30:])])
    assert "rows_unconfirmed" in codes(
        compare([logit("b ~ x", d[:30]).fit(disp=0), logit("b ~ z", d[30:]).fit(disp=0)])
    )


@pytest.mark.parametrize(("make", "response"), [(ols, "y"), (logit, "b"), (poisson, "cnt")])
def test_row_order_does_not_matter(d, make, response):
    shuffled = d.sample(frac=1, random_state=1).reset_index(drop=True)
    options = {} if make is ols else {"disp": 0}
    ranking = compare([make(f"{response} ~ x", rows).fit(**options) for rows in (d, shuffled)])
    assert ranking.rows[1].delta < 1e-8
    assert codes(ranking) == ({"near_tie", "overdispersion"} if response == "cnt" else {"near_tie"})


def test_classes_may_be_coded_in_any_way(d):
    words = d.b.map({0: "yes", 1: "no"})
    models = [logit("b ~ x", d).fit(disp=0), LogisticRegression(C=np.inf).fit(d[["x"]], words)]
    assert compare(models, d, words).rows[1].delta < 1e-4
    with refused("different observations"):
        compare([of([3, 9, 4, 7], "mass"), of([10, 2, 6, 5], "mass")])


@pytest.mark.parametrize("order", [1, -1])
def test_a_logged_response_gets_its_jacobian(d, order):
    d["small"], d["logged"] = d.pos / 100, np.log(d.pos / 100)
    ranking = compare(dict([("raw", ols("small ~ x", d).fit()), ("log", ols("logged ~ x", d).fit())][::order]))
    assert_fit(ranking["raw"], -387.6904, 3)
    assert_fit(ranking["log"], -418.4027, 3)
    assert "'log': The response is the logarithm of that of 'raw'" in message(ranking, "jacobian")
    assert_fit(compare(list(ranking))["log"], -418.4027, 3)


TRANSFORMS = {
    "log10": np.log10,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "reciprocal": lambda y: 1 / y,
    "logit": special.logit,
    "probit": special.ndtri,
    "arcsine": lambda y: np.arcsin(np.sqrt(y)),
    "asinh": np.arcsinh,
    "units": lambda y: 32 - 1.8 * y,
    "standardised log": lambda y: (np.log(y) + 0.7) / 0.31,
    "Box-Cox": lambda y: special.boxcox(y, 0.25),
    "shifted log": lambda y: np.log(y + 0.5),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@given(seed=st.integers(0, 999), shuffle=st.booleans())
def test_the_jacobian_is_the_slope_of_the_transform(name, seed, shuffle):
    rng, transform = np.random.default_rng(seed), TRANSFORMS[name]
    y = rng.uniform(0.05, 0.95, 40)
    slopes = (transform(y + 1e-6) - transform(y - 1e-6)) / 2e-6
    ranking = compare({"raw": of(y), "new": of(transform(rng.permutation(y) if shuffle else y))})
    assert ranking["new"].log_likelihood - ranking["raw"].log_likelihood == pytest.approx(
        np.log(np.abs(slopes)).sum(), abs=1e-5
    )
    assert ranking["new"].n_params == ranking["raw"].n_params == 1


def test_the_raw_response_sets_the_scale_whichever_comes_first(d):
    for formula in ("np.sqrt(pos)", "I(1 / pos)", "I(pos**2)"):
        raw = ols("pos ~ x", d).fit()
        assert compare({"new": ols(f"{formula} ~ x", d).fit(), "raw": raw})["raw"].bic == score(raw).bic
    assert compare({"new": of(np.sqrt(d.pos)), "raw": of(d.pos)})["raw"].log_likelihood == 0


def test_a_logarithm_that_was_saved_to_four_decimals(d):
    fit = compare({"raw": of(d.pos), "log": of(np.log(d.pos).round(4))})["log"]
    assert fit.log_likelihood == pytest.approx(-np.log(d.pos).sum(), abs=0.01)


def test_an_estimated_box_cox_power_is_counted(d):
    transformed, power = stats.boxcox(d.pos)
    fit = compare({"raw": of(d.pos), "new": of(transformed)})["new"]
    assert (fit.log_likelihood, fit.n_params) == (pytest.approx((power - 1) * np.log(d.pos).sum()), 2)


def test_transforms_without_a_jacobian_are_refused(d):
    for other in (stats.rankdata(d.pos), d.pos + np.sin(d.pos), np.minimum(d.pos, 3), d.pos.round(1)):
        with refused("not by a transform that bicpick recognises"):
            compare([of(d.pos), of(other)])
    with refused("no finite slope"):
        compare({"raw": of(d.cnt), "root": of(np.sqrt(d.cnt))})


def test_mixtures_of_standardised_or_reordered_columns(d):
    raw = d[["c1", "c2"]].to_numpy()
    versions = [raw, (raw - raw.mean(0)) / raw.std(0), raw[::-1, ::-1]]
    ranking = compare([score(GaussianMixture(reg_covar=0).fit(X), X) for X in versions])
    assert ranking.rows[-1].delta < 1e-8


@given(st.lists(st.integers(0, 5), min_size=8, max_size=8).filter(any))
def test_frequencies_match_repeated_rows_and_nothing_else(counts):
    values = np.sqrt(np.arange(8.0))
    assert len(compare([of(values, "mass", np.array(counts)), of(np.repeat(values, counts)[::-1], "mass")])) == 2
    with refused("different observations"):
        compare([of(values, "mass", np.array(counts) + 1), of(values**2, "mass", np.array(counts) + 1)])


def test_density_never_meets_probability_mass(d):
    counts = d.cnt + 1
    with refused("'exponential' has a density and 'geometric' has a probability mass.*select_distribution"):
        compare({"exponential": stats.expon(0, counts.mean()), "geometric": stats.geom(1 / counts.mean())}, counts)
    with refused("not on one scale"):
        compare([ols("cnt ~ x", d).fit(), poisson("cnt ~ x", d).fit(disp=0)])


def test_pseudo_likelihoods_need_equal_weights(d):
    def weighted(formula, weights):
        return glm(formula, d, family=sm.families.Poisson(), var_weights=weights).fit()

    assert "pseudo_likelihood" in codes(compare([weighted("cnt ~ x", d.w), weighted("cnt ~ 1", d.w)]))
    with refused("same weights"):
        compare([weighted("cnt ~ x", d.w), weighted("cnt ~ x", d.w / 2)])
    with refused("same var_weights"):
        compare([weighted("cnt ~ x", d.w), weighted("cnt ~ x", None)])


def test_large_scores_do_not_underflow():
    fits = {"a": Fit(-1000, 0, 50), "b": Fit(-1001, 0, 50)}
    assert compare(fits).posterior == pytest.approx({"a": 0.7311, "b": 0.2689}, abs=1e-4)
    assert compare(fits, prior={"a": 1, "b": np.e}).posterior == pytest.approx({"a": 0.5, "b": 0.5})


def test_undefined_aicc_never_wins():
    ranking = compare({"full": Fit(100, 6, 6), "small": Fit(-100, 1, 6)}, criterion="aicc")
    assert ranking.posterior == {"small": 1, "full": 0}


def test_registered_adapters(d):
    class Constant:
        def __init__(self, values):
            self.density = stats.norm(*stats.norm.fit(values))

    class Child(Constant):
        pass

    with refused("register_adapter"):
        score(Constant(d.y))
    register_adapter(
        Constant, lambda model, X, y: Fit(model.density.logpdf(y).sum(), 2, len(y), observations=Observations(y))
    )
    assert compare([Child(d.y), ols("y ~ 1", d).fit()], y=d.y).rows[1].delta < 1e-9
    with refused("different observations"):
        compare([Child(d.z), ols("y ~ 1", d).fit()], y=d.z)
    register_adapter(Child, lambda model, X, y: 3.0)
    with refused("must return a bicpick.Fit"):
        score(Child(d.y))


def test_a_bare_fit_is_checked_by_its_count_alone(d):
    assert "observations_unchecked" in codes(compare([Fit(-100, 2, 60), ols("y ~ x", d).fit()]))
    with refused("same rows"):
        compare([Fit(-100, 2, 59), ols("y ~ x", d).fit()])


def test_the_result_exports_and_pickles(d):
    ranking = compare({"raw": ols("pos ~ x", d).fit(), "log": sm.OLS(np.log(d.pos), sm.add_constant(d.x)).fit()})
    assert json.loads(json.dumps(ranking.to_dict(), allow_nan=False))["best"]["name"] == "log"
    assert pickle.loads(pickle.dumps(ranking)).posterior == ranking.posterior
    assert "Jacobian" in ranking.method()


def test_bad_arguments(d):
    line = ols("y ~ x", d).fit()
    for match, call in {
        "by name": lambda: compare(line),
        "no models": lambda: compare({}),
        "Unknown criterion": lambda: compare([line], criterion="waic"),
        "laplace_evidence": lambda: compare([line], criterion="laplace"),
        "do not apply": lambda: score(line, weights=d.w),
        "at least -3": lambda: score(line, extra_params=-4),
        "takes a class": lambda: register_adapter(line, print),
    }.items():
        with refused(match):
            call()


def test_adapters_import_nothing_that_the_user_has_not():
    program = (
        "import sys, bicpick; bicpick.compare([bicpick.Fit(-1, 1, 50)]); "
        "print({'statsmodels', 'sklearn', 'pandas', 'numba', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("outcomes", [np.repeat([0, 1], 15), np.tile([1, 0], 15)])
def test_outcomes_laid_out_by_design_do_not_prove_that_the_rows_are_the_same(d, outcomes):
    first, second = (half.assign(case=outcomes) for half in (d[:30], d[30:]))

    def notes_against(formula, rows):
        models = {"a": logit("case ~ x", first), "b": logit(formula, rows)}
        return codes(compare({name: model.fit(disp=0) for name, model in models.items()}))

    assert "rows_unconfirmed" in notes_against("case ~ x + z", second)
    assert "rows_unconfirmed" in notes_against("case ~ x + z", second.assign(case=1 - outcomes))
    assert "rows_unconfirmed" not in notes_against("case ~ x + z", first.assign(x=first["x"] * 10))
