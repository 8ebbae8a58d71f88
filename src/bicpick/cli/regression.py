"""`bicpick regression`."""

from typing import Annotated

import typer

from bicpick.cli.command import DaskRun, Save, split_list
from bicpick.core.comparison import Comparison
from bicpick.core.errors import BicpickError

_FAMILY_HELP = "gaussian, binomial, probit, cloglog, poisson, negbin, gamma, ordinal, multinomial or cox."
_ORDER_HELP = "The classes of an ordinal response, lowest first; of a multinomial one, the reference first."
_PRIOR_HELP = "uniform, beta-binomial, 'beta-binomial(1,4)', an inclusion probability, or some by term: a=0.9,b=0.2."
_KEEP_HELP = "Keep the rows that lack predictors, with a level or an indicator for what is missing."
_REFERENCE_HELP = "The level that a factor's others are compared with. May be repeated."


def regression(
    run: DaskRun,
    context: typer.Context,
    formula: Annotated[str, typer.Argument(metavar="FORMULA", help='For example "y ~ ." or "y ~ a * b + log(c)".')],
    family: Annotated[str, typer.Option(help=_FAMILY_HELP)] = "gaussian",
    criterion: Annotated[str, typer.Option(help="bic, ebic (for many predictors), aic, aicc or hqic.")] = "bic",
    average: Annotated[bool, typer.Option(help="Weigh and average the models, or find the winner alone.")] = True,
    prior: Annotated[str, typer.Option(help=_PRIOR_HELP)] = "uniform",
    force: Annotated[str | None, typer.Option(metavar="a,b", help="Terms that every model has.")] = None,
    max_terms: Annotated[int | None, typer.Option(help="The most terms in a model, forced ones included.")] = None,
    weights: Annotated[str | None, typer.Option(metavar="COLUMN", help="Inverse variances of the rows.")] = None,
    frequencies: Annotated[str | None, typer.Option(metavar="COLUMN", help="How often each row occurred.")] = None,
    sampling_weights: Annotated[str | None, typer.Option(metavar="COLUMN", help="The weights of a survey.")] = None,
    trials: Annotated[str | None, typer.Option(metavar="COLUMN", help="Trials behind a count of successes.")] = None,
    offset: Annotated[str | None, typer.Option(metavar="COLUMN", help="Added to the linear predictor.")] = None,
    keep_missing: Annotated[bool, typer.Option("--keep-missing", help=_KEEP_HELP)] = False,
    reference: Annotated[list[str] | None, typer.Option(metavar="FACTOR=LEVEL", help=_REFERENCE_HELP)] = None,
    order: Annotated[str | None, typer.Option(metavar="a,b,c", help=_ORDER_HELP)] = None,
    ebic_gamma: Annotated[float, typer.Option(help="The strength of the extended BIC's penalty.")] = 1.0,
    time_limit: Annotated[float, typer.Option(metavar="SECONDS", help="For enumeration or the proof.")] = 60.0,
    save: Save = None,
) -> Comparison:
    """Which predictors?

    Finds the best subset of the terms of FORMULA, and how probable each term is. A dot stands for all other
    columns. Put a name with spaces or signs in backticks, and the formula in single quotes. The formula is
    run as code; column names never are. Add + (1 | group) for a random intercept. A Cox model is written as
    Surv(time, event) ~ a + strata(b).
    """
    from bicpick.regression.select import select_regression

    if "keep" in (context.params["missing"] or ()):
        raise BicpickError(
            "--missing names a spelling of a missing value, such as -999. To keep the rows that lack predictors, "
            "write --keep-missing instead of --missing keep."
        )
    if save is not None:
        from bicpick.output.saved.regression import require_savable

        require_savable(formula, list(run.table.frame.columns))
    result = select_regression(
        formula,
        run.table.frame,
        family,
        average,
        criterion=criterion,
        prior=_prior(prior),
        force=_terms(force),
        max_terms=max_terms,
        weights=weights,
        frequencies=frequencies,
        sampling_weights=sampling_weights,
        trials=trials,
        offset=offset,
        missing="keep" if keep_missing else "drop",
        reference=dict(map(_reference, reference or ())),
        order=split_list(order),
        ebic_gamma=ebic_gamma,
        time_limit=time_limit,
        seed=run.seed,
        jobs=run.jobs,
    )
    if save is not None:
        result.save(save)
    return result


def _terms(text: str | None) -> list[str]:
    """The items of a list whose commas may also stand in brackets or backticks, as in poly(x, 2)."""
    terms: list[str] = []
    for piece in split_list(text) or []:
        if terms and (terms[-1].count("(") > terms[-1].count(")") or terms[-1].count("`") % 2):
            terms[-1] += f", {piece}"
        else:
            terms.append(piece)
    return terms


def _reference(text: str) -> tuple[str, str]:
    """A level may hold any sign, as in '>=65', so the first '=' ends the factor's name."""
    factor, sign, level = text.partition("=")
    if not sign:
        raise BicpickError(f"Cannot read --reference '{text}'. Write FACTOR=LEVEL, as in species=Gentoo.")
    return factor.strip().strip("`"), level


def _prior(text: str) -> str | float | dict[str, float]:
    if "=" not in text and text.strip()[:1].isalpha():
        return text
    try:
        if "=" not in text:
            return float(text)
        return {name.strip(): float(chance) for name, _, chance in (term.rpartition("=") for term in _terms(text))}
    except ValueError as error:
        raise BicpickError(f"Cannot read --prior '{text}'. Use {_PRIOR_HELP}") from error
