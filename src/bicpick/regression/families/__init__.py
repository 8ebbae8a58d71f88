"""The response distributions, one to a file. `base` has the interface."""

from bicpick.core.checks import one_of
from bicpick.regression.families.base import GlmFamily
from bicpick.regression.families.binomial import BinomialFamily
from bicpick.regression.families.gamma import GammaFamily
from bicpick.regression.families.gaussian import GaussianFamily
from bicpick.regression.families.negbin import NegbinFamily
from bicpick.regression.families.poisson import PoissonFamily

FAMILIES: dict[str, GlmFamily] = {
    family.name: family
    for family in (GaussianFamily(), BinomialFamily(), PoissonFamily(), NegbinFamily(), GammaFamily())
}


def family_named(name: str) -> GlmFamily:
    return one_of("family", name, FAMILIES)
