import numpy as np
import pytest
from scipy import optimize, stats
from statsmodels.formula.api import ols, poisson

from bicpick import compare, score
from tests.adapters.expect import codes, refused


def fitted(family, values, **bounds):
    def seeded(objective, **options):
        return optimize.differential_evolution(objective, seed=0, **options)

    return stats.fit(family, values, bounds, optimizer=seeded)


def test_a_normal_is_a_regression_on_a_constant(d):
    models = {
        "fit": fitted(stats.norm, d.y, loc=(-9, 9), scale=(0.1, 9)),
        "frozen": stats.norm(*stats.norm.fit(d.y)),
        "ols": ols("y ~ 1", d).fit(),
    }
    ranking = compare(models, d.y)
    assert [fit.n_params for fit in ranking] == [2, 2, 2]
    assert ranking.rows[-1].delta < 1e-4


def test_counts(d):
    ranking = compare([fitted(stats.poisson, d.cnt, mu=(0, 20)), poisson("cnt ~ 1", d).fit(disp=0)])
    assert [fit.n_params for fit in ranking] == [1, 1]
    assert ranking.rows[-1].delta < 1e-4


def test_fixed_parameters_are_not_counted(d):
    assert score(fitted(stats.gamma, d.pos, a=(0.1, 20), scale=(0.01, 9))).parameter_counts == {"a": 1, "scale": 1}
    assert score(fitted(stats.t, d.y, df=(5, 5), loc=(-9, 9), scale=(0.1, 9))).n_params == 2
    assert score(stats.gamma(*stats.gamma.fit(d.pos, floc=0)), d.pos).n_params == 2
    assert score(stats.gamma(*stats.gamma.fit(d.pos)), d.pos).n_params == 3
    assert score(stats.norm(), d.z).n_params == 0


def test_estimates_that_happen_to_be_round_are_counted():
    values = [-1, -1, 1, 1]
    assert score(stats.norm(*stats.norm.fit(values)), values).n_params == 2
    assert score(stats.uniform(*stats.uniform.fit(values)), values).n_params == 2


def test_estimates_from_other_data_are_doubted(d):
    assert "not_maximum" in codes(score(stats.norm(*stats.norm.fit(d.y)), d.z))


def test_frequencies(d):
    repeated = np.repeat(d.y, d.w)
    normal = stats.norm(*stats.norm.fit(repeated))
    assert score(normal, d.y, frequencies=d.w).bic == pytest.approx(score(normal, repeated).bic)


def test_refusals(d):
    with refused("pass it frozen"):
        score(stats.norm.fit(d.y), d.y)
    with refused("pass the values"):
        score(stats.norm())


def test_binomial_trials_are_taken_as_known_with_a_warning():
    successes = np.random.default_rng(0).binomial(10, 0.3, 200)
    with pytest.warns(UserWarning, match="Taken as fixed: n=10"):
        assert score(stats.binom(10, successes.mean() / 10), successes).parameter_counts == {"p": 1}


def test_a_location_that_only_starts_the_counts_is_fixed():
    counts = np.random.default_rng(0).geometric(0.3, 200) - 1
    for fit in (
        score(stats.geom(1 / (1 + counts.mean()), loc=-1), counts),
        score(stats.poisson(counts.mean(), 1), counts + 1),
    ):
        assert fit.n_params == 1
        assert not any(note.doubt for note in fit.notes)
    assert score(stats.poisson(counts.mean(), loc=7), counts + 7).n_params == 2


def test_parameters_that_gain_only_together():
    values = np.random.default_rng(0).gamma(2000, 1, 100)
    shape = 1.3 * stats.gamma.fit(values, floc=0)[0]
    assert "not_maximum" in codes(score(stats.gamma(shape, scale=values.mean() / shape), values))
