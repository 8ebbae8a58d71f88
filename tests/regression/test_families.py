"""Families written here, outside the package, against statsmodels."""

import ast
import pickle
from itertools import combinations
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import log_ndtr, ndtr

from bicpick import regression, select_regression
from bicpick.regression.families import FAMILIES
from bicpick.regression.families.base import NewtonFamily
from bicpick.regression.families.binomial import BinomialFamily
from bicpick.regression.families.gaussian import GaussianFamily
from bicpick.regression.families.poisson import PoissonFamily
from bicpick.regression.fitters.likelihood import add_dispersion_terms
from tests.regression.naive import codes

PROBIT = sm.families.Binomial(sm.families.links.Probit())


class Probit(BinomialFamily):
    name, title = "probit", "binomial regression (probit link)"
    is_canonical = False
    inverse_link = ndtr

    @staticmethod
    def row_derivatives(rows, linear, phi, out):
        successes, failures = rows.frequencies * rows.response, rows.frequencies * (rows.sizes - rows.response)
        log_density, log_p, log_q = -(linear**2 + np.log(2 * np.pi)) / 2, log_ndtr(linear), log_ndtr(-linear)
        up, down = np.exp(log_density - log_p), np.exp(log_density - log_q)
        out.slope[:] = successes * up - failures * down
        out.curvature[:] = successes * up * (up + linear) + failures * down * (down - linear)
        out.expected[:] = (successes + failures) * up * down
        return successes @ log_p + failures @ log_q


class Lognormal(NewtonFamily):
    """It has a dispersion, the variance of the logarithm."""

    name, title, measure, dispersion = "lognormal", "lognormal regression", "density", "precision"
    scales_by_pearson, can_separate = True, False
    inverse_link = np.exp

    def constant(self, rows):
        return -np.log(rows.response * np.sqrt(2 * np.pi))

    @staticmethod
    def row_derivatives(rows, linear, phi, out):
        residuals, n_obs = np.log(rows.response) - linear, rows.frequencies.sum()
        out.slope[:] = rows.frequencies * residuals / phi
        out.cross[:] = -out.slope / phi
        out.curvature[:] = out.expected[:] = rows.frequencies / phi
        squares = out.slope @ residuals
        slope, second = (squares - n_obs) / (2 * phi), (n_obs / 2 - squares) / phi**2
        add_dispersion_terms(out, -n_obs * np.log(phi) / 2, slope, second, n_obs / phi, n_obs / phi**2)
        return -squares / 2


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for family in (Probit(), Lognormal()):
        monkeypatch.setitem(FAMILIES, family.name, family)


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1_200, 4)), columns=["a", "b", "c", "shift"])
    frame["g"] = random.choice(list("pqr"), len(frame))
    linear = 0.6 * frame["a"] + 0.1 * frame["b"] + 0.4 * (frame["g"] == "q")
    frame["y"] = (random.normal(linear) > 0).astype(int)
    frame["wins"] = random.binomial(5, ndtr(linear + frame["shift"]))
    return frame.assign(losses=5 - frame["wins"], size=np.exp(random.normal(linear, 0.5)))


def test_probit_matches_statsmodels_for_every_subset(data):
    result = select_regression("y ~ a + b + c + g", data, "probit")
    subsets = (" + ".join(terms) for size in range(5) for terms in combinations("abcg", size))
    truth = {
        name or "(intercept only)": smf.glm(f"y ~ {name or 1}", data, family=PROBIT).fit(tol=1e-12) for name in subsets
    }
    expected = {name: fit.bic_llf for name, fit in truth.items()}
    assert {row.fit.name: row.score for row in result.rows} == pytest.approx(expected, abs=1e-6)
    best = truth[result.best.name]
    best_columns = [name.replace("[T.", "[") for name in best.params.index]
    assert result.coefficients["estimate"][best_columns].to_numpy() == pytest.approx(best.params.to_numpy(), abs=1e-6)
    assert result.coefficients["std_error"][best_columns].to_numpy() == pytest.approx(best.bse.to_numpy(), rel=1e-4)
    assert result.predict(data) == pytest.approx(best.fittedvalues.to_numpy(), abs=1e-6)
    proven = select_regression("y ~ a + b + c + g", data, "probit", average=False)
    assert (proven.search, proven.best.name) == ("branch and bound", min(expected, key=expected.get))
    assert "probit link" in result.method() and result.to_dict()["family"] == "probit"


def test_probit_with_trials_and_an_offset(data):
    result = select_regression("cbind(wins, losses) ~ a + g", data, "probit", offset="shift", force=["a", "g"])
    truth = smf.glm("wins + losses ~ a + g", data, family=PROBIT, offset=data["shift"]).fit()
    assert result.best.log_likelihood == pytest.approx(truth.llf, abs=1e-6)


def test_probit_finds_separation(data):
    result = select_regression("y ~ a + rare", data.assign(rare=(data["y"] == 1) & (data.index < 60)), "probit")
    assert result.best.model.separated and "separation" in codes(result)


def test_probit_on_dask(data, monkeypatch):
    monkeypatch.setattr("bicpick.regression.design.data.PILOT_ROWS", 300)
    with dask.config.set(scheduler="synchronous"):
        found = select_regression("y ~ a + b + c + g", dd.from_pandas(data, npartitions=3), "probit")
    expected = select_regression("y ~ a + b + c + g", data, "probit")
    assert found.search == "screening" and found.best.bic == pytest.approx(expected.best.bic, abs=1e-6)


def test_a_numpy_family_with_a_dispersion(data):
    result = select_regression("size ~ a + c", data, "lognormal")
    truth = smf.ols("np.log(size) ~ a", data).fit()
    assert (result.best.name, result.best.n_params) == ("a", 3)
    assert result.best.log_likelihood == pytest.approx(truth.llf - np.log(data["size"]).sum(), abs=1e-6)
    assert result.best.model.dispersion == pytest.approx(truth.nobs / truth.ssr, rel=1e-6)
    assert result.coefficients["std_error"].to_numpy() == pytest.approx(truth.bse.to_numpy(), rel=1e-4)


def test_an_error_in_a_family_reaches_the_caller(data, monkeypatch):
    class Broken(PoissonFamily):
        @staticmethod
        def row_derivatives(rows, linear, phi, out):
            raise ArithmeticError("in the family")

    monkeypatch.setitem(FAMILIES, "broken", Broken())
    with pytest.raises(ArithmeticError, match="in the family"):
        select_regression("y ~ a", data, "broken")


@pytest.mark.parametrize("average", [True, False])
def test_the_search_pays_for_the_parameters_and_observations_that_a_family_counts(data, monkeypatch, average):
    class Costly(GaussianFamily):
        def parameter_counts(self, spec, rank):
            return {"thresholds": 3, "slopes": 8 * (rank - 1)}

        def n_obs(self, data):
            return 500

    monkeypatch.setitem(FAMILIES, "costly", Costly())
    formula = "log(size) ~ a + b + c + g"
    scores = {
        row.fit.name: -2 * row.fit.log_likelihood + (3 + 8 * (row.fit.n_params - 2)) * np.log(500)
        for row in select_regression(formula, data).rows
    }
    best = select_regression(formula, data, "costly", average).best
    assert best.name == min(scores, key=scores.get) != select_regression(formula, data).best.name
    assert best.bic == pytest.approx(scores[best.name])


def test_a_result_holds_no_address_of_compiled_code(data):
    result = select_regression("y ~ a", data, "binomial")
    assert b"GlmLikelihood" not in pickle.dumps(result)


def test_regression_imports_neither_dask_nor_any_one_family():
    package = Path(regression.__file__).parent
    own_files = tuple(f"bicpick.regression.families.{name}" for name in FAMILIES)
    for path in set(package.rglob("*.py")) - {package / "families" / "__init__.py"}:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                banned = ("dask", "distributed", "bicpick.data.dask")
                banned += () if path.parent.name == "families" else own_files
                assert not any((prefix + alias.name).startswith(banned) for alias in node.names), path
