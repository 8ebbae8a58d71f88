"""The short cut past SciPy's checks, which the lowest versions run too."""

import pytest
from scipy import stats

from bicpick.distributions.scipy_models import Unfrozen, normal_mixture, zi_gamma


@pytest.mark.parametrize(
    "model",
    [
        Unfrozen(stats.norm, (3.0, 2.0), {}),
        Unfrozen(stats.beta, (2.0, 5.0), {}),
        Unfrozen(stats.genextreme, (-0.2, 3.0, 2.0), {}),
        Unfrozen(stats.gamma, (2.5,), {"scale": 4.0, "loc": 7.0}),
        Unfrozen(stats.geom, (0.3,), {"loc": -1}),
        Unfrozen(zi_gamma, (0.3, 2.0), {"scale": 5.0}),
        Unfrozen(normal_mixture, (0.3, -2.0, 1.0, 3.0, 0.5), {}),
    ],
    ids=lambda model: model.dist.name,
)
def test_quantiles_are_those_of_the_frozen_distribution(model):
    assert [model.ppf(share) for share in (0.01, 0.99)] == pytest.approx(model.frozen().ppf([0.01, 0.99]), rel=1e-12)
