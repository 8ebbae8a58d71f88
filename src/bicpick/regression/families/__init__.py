"""The response distributions, one to a file. `base` has the interface."""

from collections.abc import Iterable
from typing import Any

from bicpick.core.checks import one_of
from bicpick.core.errors import BicpickError
from bicpick.core.notes import listed
from bicpick.regression.design.reader import DesignReader
from bicpick.regression.families.base import GlmFamily
from bicpick.regression.families.binomial import BinomialFamily
from bicpick.regression.families.classes import ClassFamily
from bicpick.regression.families.cloglog import CloglogFamily
from bicpick.regression.families.cox import CoxFamily
from bicpick.regression.families.gamma import GammaFamily
from bicpick.regression.families.gaussian import GaussianFamily
from bicpick.regression.families.grouped import GroupedGlmFamily, GroupedLinearFamily
from bicpick.regression.families.multinomial import MultinomialFamily
from bicpick.regression.families.negbin import NegbinFamily
from bicpick.regression.families.ordinal import OrdinalFamily
from bicpick.regression.families.poisson import PoissonFamily
from bicpick.regression.families.probit import ProbitFamily

FAMILIES: dict[str, GlmFamily] = {
    family.name: family
    for family in (
        *(GaussianFamily(), BinomialFamily(), PoissonFamily(), NegbinFamily(), GammaFamily()),
        *(OrdinalFamily(), MultinomialFamily(), CoxFamily(), ProbitFamily(), CloglogFamily()),
    )
}


def family_named(name: str) -> GlmFamily:
    return one_of("family", name, FAMILIES)


def family_for(reader: DesignReader, order: Iterable[Any] | None, *, is_in_memory: bool) -> GlmFamily:
    """The reader's family with any order of classes or random intercept. Refuses a formula that does not suit it."""
    family, formula, grouping = reader.family, reader.formula, reader.formula.grouping
    is_timed = (formula.response[0].code or "").startswith("Surv(")
    if family.is_survival and not is_timed:
        raise BicpickError(f"The {family.name} family needs a response such as Surv(time, event); change the formula.")
    if not family.is_survival and (is_timed or (grouping.columns and not grouping.is_random)):
        raise BicpickError(f"Surv(...) and strata(...) belong to the cox family, not to {family.name}; choose it.")
    if family.needs_intercept and not formula.intercept:
        raise BicpickError(
            f"The {family.name} family cannot drop its intercept; take '0 +' or '- 1' out of the formula."
        )
    if not family.takes_offset and (formula.offsets or "offset" in reader.sides):
        raise BicpickError(f"The {family.name} family has several linear predictors, and takes no offset; remove it.")
    if not is_in_memory and (family.is_survival or grouping.is_random):
        raise BicpickError(
            "Cox models and random intercepts need their rows in memory, not in a Dask table. Select the columns that "
            "the formula uses and call .compute(), or give the command one file without Dask."
        )
    if order is not None:
        if not isinstance(family, ClassFamily):
            raise BicpickError(f"order is for the ordinal and multinomial families, not for {family.name}; remove it.")
        family = family.with_order(order)
    if not grouping.is_random:
        return family
    if not family.takes_groups:
        names = listed(name for name, other in FAMILIES.items() if other.takes_groups)
        raise BicpickError(
            f"A random intercept is for the {names} families, not for {family.name}. Fit such models elsewhere, and "
            "rank them with bicpick.compare."
        )
    return (GroupedLinearFamily if family.is_least_squares else GroupedGlmFamily)(family, grouping.columns[0])
