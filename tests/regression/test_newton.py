"""The sums behind every fit of a generalised linear model, against SciPy's densities."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from bicpick import select_regression
from bicpick.regression.design.matrix import ResponseColumns
from bicpick.regression.families import family_named
from bicpick.regression.fitters import likelihood
from bicpick.regression.fitters.glm_sums import CHANGE, OBSERVED, Sums, TrialPoint, new_scratch, summarise
from bicpick.regression.fitters.rehearsal import REHEARSAL

DENSITIES = {
    "binomial": lambda rows, eta, phi: stats.binom.logpmf(rows.response, rows.trials, expit(eta)),
    "poisson": lambda rows, eta, phi: stats.poisson.logpmf(rows.response, np.exp(eta)),
    "negbin": lambda rows, eta, phi: stats.nbinom.logpmf(rows.response, 1 / phi, 1 / (1 + phi * np.exp(eta))),
    "gamma": lambda rows, eta, phi: stats.gamma.logpdf(
        rows.response, rows.weights / phi, scale=np.exp(eta) * phi / rows.weights
    ),
}


@pytest.mark.parametrize("phi", [3.0, 0.05, 5e-4])
@pytest.mark.parametrize("family", DENSITIES)
def test_merged_blocks_give_the_likelihood_and_its_derivatives(family, phi):
    random, n_rows = np.random.default_rng(0), 700
    basis, (offset, weights) = random.normal(size=(2, n_rows)), random.uniform(0.5, 2, (2, n_rows))
    response = random.integers(family == "gamma", 9, n_rows).astype(float)
    rows = ResponseColumns(response, offset, weights, random.integers(1, 4, n_rows).astype(float), np.full(n_rows, 9.0))
    trial, blocks = TrialPoint.empty(2), [Sums.empty(2), Sums.empty(2)]
    trial.settings[0].rank, trial.settings[0].phi = 2, phi
    trial.point[:] = trial.step[:] = 0.3, -0.2
    for sums, block in zip(blocks, (slice(0, 100), slice(100, n_rows)), strict=True):
        summarise(family_named(family).likelihood(rows[block]), basis[:, block].copy(), trial, sums, new_scratch(2))
    totals, gradients, matrices, extremes = Sums.merge(*blocks)

    def truth(nudges):
        eta = (trial.point + nudges[:2]) @ basis + offset
        return rows.frequencies @ DENSITIES[family](rows, eta, phi + nudges[2])

    steps = np.diag([1e-3, 1e-3, 1e-2 * phi])
    slopes = [(truth(a) - truth(-a)) / (2 * a.sum()) for a in steps]
    bends = np.array([[truth(a + b) - truth(a - b) - truth(b - a) + truth(-a - b) for a in steps] for b in steps])
    bends /= 4 * np.outer(steps.diagonal(), steps.diagonal())
    assert totals[[likelihood.CORE, likelihood.REST, likelihood.CONSTANT]].sum() == pytest.approx(
        truth(np.zeros(3)), rel=1e-11
    )
    assert [*gradients[0], totals[likelihood.PHI_SLOPE]] == pytest.approx(slopes, rel=1e-3)
    assert matrices[OBSERVED] == pytest.approx(-np.tril(bends[:2, :2]), rel=1e-3)
    assert [*gradients[1], totals[likelihood.PHI_SECOND]] == pytest.approx(bends[2], rel=1e-2, abs=1e-2)
    assert extremes[CHANGE] == pytest.approx(np.abs(trial.step @ basis).max())


def test_the_rehearsal_compiles_the_step_that_a_search_takes():
    rehearsal, step = REHEARSAL
    rehearsal()
    select_regression("y ~ x", {"x": [1, 2, 3, 4, 5, 6], "y": [1, 0, 2, 5, 3, 9]}, "poisson")
    assert len(getattr(step, "signatures", [None])) == 1
