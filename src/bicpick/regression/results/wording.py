"""The best model in ordinary words, and what its tables' labels mean."""

from collections import Counter
from collections.abc import Collection, Iterable

import pandas as pd

from bicpick.core.notes import Note, listed
from bicpick.regression.design.evaluation import level_label
from bicpick.regression.design.matrix import DesignSpec
from bicpick.regression.design.references import references_of

AVERAGES_MEANING = (
    "Prior and inclusion: the probability that the term is in the model, before and after the data. Mean and sd: of "
    "the coefficient, over all models (all) and over those that have the term (if in)."
)
_MOST_NAMED, _MOST_FACTORS = 5, 30
# The families in which a positive coefficient means a larger response.
_RISING = ("gaussian", "gamma", "poisson", "negbin", "binomial", "probit", "cloglog", "ordinal", "cox")


def finding_in_words(spec: DesignSpec, terms: Collection[str], coefficients: pd.DataFrame) -> str:
    """Only a plain column of numbers that is in no other term has a direction."""
    subject = _response_in_words(spec)
    if not terms:
        return f"In the best model, {subject} depends on none of the terms."
    parts = {
        label: term for label, term in zip(spec.encoding.labels, spec.encoding.terms, strict=True) if label in terms
    }
    uses = Counter(name for term in parts.values() for part in term for name in part.names)
    verbs: dict[str, list[str]] = {"rises with": [], "falls with": [], "depends on": []}
    for label, (part, *others) in parts.items():
        is_plain = not others and part.code is None and uses[part.names[0]] == 1 and spec.family.name in _RISING
        slope = coefficients["estimate"].get(label, 0) if is_plain else 0
        verbs["rises with" if slope > 0 else "falls with" if slope < 0 else "depends on"].append(label)
    clauses = [f"{verb} {listed(labels, most=_MOST_NAMED)}" for verb, labels in verbs.items() if labels]
    held = ", other terms being equal" * (len(terms) > 1)
    clauses[-1] = "and " * (len(clauses) > 1) + clauses[-1]
    return f"In the best model{held}, {subject} {', '.join(clauses)}."


def _response_in_words(spec: DesignSpec) -> str:
    if spec.family.is_survival:
        return "the hazard"
    if not spec.family.takes_trials:
        return spec.response
    if len(spec.classes) == 2:
        return f"the chance that {spec.response} is {level_label(spec.classes[1])}"
    return "the chance of a success"


def reference_levels(spec: DesignSpec, terms: Collection[str]) -> str:
    """A sentence on the factors in these terms, or nothing. A reference is the level that has no coefficient."""
    found = [f"{level} for {factor}" for factor, level in references_of(spec.encoding, terms).items()]
    return f"Reference level{'s' * (len(found) > 1)}: {listed(found, most=_MOST_FACTORS)}." if found else ""


def conventions(notes: Iterable[Note]) -> str:
    """How the response was coded and the likelihood defined, without which the coefficients cannot be read."""
    return " ".join(note.message for note in notes if note.code in ("response_coded", "convention"))


def estimates_meaning(spec: DesignSpec, terms: Collection[str]) -> str:
    levels = reference_levels(spec, terms)
    return (
        f"Coefficients of the {spec.family.title} for {_response_in_words(spec)}. Column {spec.family.statistic} is "
        "the estimate over its standard error."
        + (levels and f" A label such as x[b] sets level b against the reference. {levels}")
    )
