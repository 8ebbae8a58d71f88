"""The paragraph for the methods section of a paper."""

from collections.abc import Sequence

from bicpick.core.criteria import Criterion
from bicpick.core.notes import Note, counted, listed
from bicpick.regression.design import survey
from bicpick.regression.results.record import AveragedResult, SearchRecord
from bicpick.regression.results.wording import (
    conventions,
    reference_levels,
)
from bicpick.regression.search.strategy import BRANCH_AND_BOUND, ENUMERATION, SCREENING

_MOST_NAMED = 30
_KEPT_GAPS = (
    "Rows with missing predictors were kept: a missing value was a level of its own in a factor, and had an "
    "indicator in a number. That can bias the coefficients."
)


def method_in_words(
    record: SearchRecord, averaged: AveragedResult | None, criterion: Criterion, sample: str, notes: Sequence[Note]
) -> str:
    """`sample` is the number of observations, with their unit."""
    spec, label = record.spec, criterion.label
    extra = f", the {spec.family.dispersion} included" if spec.family.dispersion else ""
    sentences = [
        f"Subsets of {counted(record.n_terms, 'term')} were compared as predictors of {spec.response} in a "
        f"{spec.family.title}, fitted by maximum {'partial ' * spec.family.is_survival}likelihood to "
        f"the same {sample} "
        f"and ranked by {label}, counting every estimated parameter{extra}.",
        conventions(notes),
        survey.METHOD * spec.is_survey,
        _KEPT_GAPS * any(note.code == "gaps_kept" for note in notes),
        f"EBIC is the extended BIC of Chen and Chen (2008), with gamma = {criterion.score.gamma:g}."  # type: ignore[attr-defined]
        if criterion.name == "ebic"
        else "",
        "Factors entered whole, and interactions only with their main effects."
        if spec.encoding.starts[-1] > len(spec.encoding.terms) + 1 or any(spec.encoding.margins)
        else "",
        f"Every model had {spec.grouping.label}." if spec.grouping.columns else "",
        reference_levels(spec, spec.encoding.labels),
        f"Every model included {listed(record.forced, most=_MOST_NAMED)}." if record.forced else "",
        f"Models were limited to {record.limit}." if record.limit else "",
        {
            ENUMERATION: f"All {counted(record.n_models, 'model')} were evaluated.",
            BRANCH_AND_BOUND: "The best model was proven by branch and bound on the likelihood.",
            SCREENING: "Models were screened by a quadratic approximation to the likelihood of all rows, and the "
            "leading ones were then fitted exactly; the others enter any averages by that approximation.",
        }.get(record.method, "The best model was sought by local search, and is not proven to be the best of all."),
    ]
    if averaged is not None:
        sentences.append(f"Models were averaged with weights proportional to exp(-{label}/2), under {record.prior}.")
    if averaged is not None and (chains := averaged.sampling) is not None:
        sentences.append(
            f"The averages came from {chains.n_draws:,} draws of {chains.n_chains} Markov chains (largest "
            f"split R-hat {chains.r_hat:.3f}, largest standard error of an inclusion probability "
            f"{chains.standard_error:.3f}){'' if chains.converged else ', which did not converge'}."
        )
    return " ".join(filter(None, sentences))
