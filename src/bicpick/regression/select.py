"""`select_regression`, and its choices about the set of models: criterion, prior, forced terms and size limit."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln

from bicpick.core.checks import one_of, unknown, whole_number
from bicpick.core.criteria import Criterion, criterion_named
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.data.rows import MemoryRows, rows_of
from bicpick.regression.design.aliasing import TermLayout, check_units, term_layout
from bicpick.regression.design.data import RegressionData, from_pilot
from bicpick.regression.design.encoding import Encoding
from bicpick.regression.design.matrix import DesignSpec
from bicpick.regression.design.reader import DesignReader
from bicpick.regression.families import family_for, family_named
from bicpick.regression.model_space import Floats, Space, SpaceRules, log_choose
from bicpick.regression.results.assembly import ResultBuilder
from bicpick.regression.results.comparison import RegressionComparison
from bicpick.regression.search.problem import Problem
from bicpick.regression.search.strategy import search
from bicpick.regression.sensitivity import Sensitivity
from bicpick.runtime.workers import Workers

ModelPrior = str | float | Mapping[str, float]

_BETA_BINOMIAL = re.compile(r"beta[-_ ]?binomial(?:\(\s*(\d*\.?\d+)\s*,\s*(\d*\.?\d+)\s*\))?")


def select_regression(
    formula: str,
    data: Any,
    family: str = "gaussian",
    average: bool = True,
    *,
    criterion: str = "bic",
    prior: ModelPrior = "uniform",
    force: str | Iterable[str] | None = None,
    max_terms: int | None = None,
    weights: str | ArrayLike | None = None,
    frequencies: str | ArrayLike | None = None,
    sampling_weights: str | ArrayLike | None = None,
    trials: str | ArrayLike | None = None,
    offset: str | ArrayLike | None = None,
    missing: str = "drop",
    reference: Mapping[str, Any] | None = None,
    order: Iterable[Any] | None = None,
    ebic_gamma: float = 1.0,
    time_limit: float = 60.0,
    seed: int = 0,
    jobs: int | None = None,
) -> RegressionComparison:
    """Which of the formula's terms do the data support?

    Finds the subset of terms with the best score, proves it the best where time allows, and averages over all
    subsets to say how sure that is. By default, rows with a missing value are dropped once, before the search.

    Parameters
    ----------
    formula : str
        Such as "y ~ ." or "y ~ a * b + log(c)". It is run as code, so take it only from someone you trust.
        Column names are never run. "+ (1 | site)" adds a random intercept, and a Cox model is written as
        "Surv(time, event) ~ a + strata(b)".
    data : table
        A pandas, Polars, Arrow or Dask table, a dict of columns, or an array, whose columns are x1, x2, ...
    family : str
        The model of the response: "gaussian", "binomial", "poisson", "negbin", "gamma", "ordinal", "multinomial" or
        "cox". "binomial" has the logit link, and "probit" and "cloglog" are its other links.
    average : bool
        False asks for the winner alone, without probabilities or averages.
    criterion : {"bic", "ebic", "aic", "aicc", "hqic"}
        The score. "ebic" is the extended BIC, for many predictors.
    prior : str, float or dict
        "uniform", "beta-binomial", "beta-binomial(a, b)", an inclusion probability, or such probabilities by
        term. It moves the probabilities and averages, not the winner.
    force : str or list of str, optional
        Terms that every model has.
    max_terms : int, optional
        The most terms in a model, forced ones included. By default, models that come close to having a
        coefficient for every row are excluded.
    weights, frequencies, trials, offset : str or array, optional
        Inverse variances, how often each row occurred, the trials of a binomial response, and an addition to the
        linear predictor. Each names a column or, unless the table is Dask's, gives one number per row.
    missing : {"drop", "keep"}
        "keep" uses the rows that lack predictors too: a gap is a level of a factor, and has an indicator in numbers.
        That suits prediction, but can bias coefficients.
    reference : dict, optional
        The reference level by factor, or of a binomial or multinomial response. By default it is the first level.
    sampling_weights : str or array, optional
        A survey's weights, on any scale. Models are ranked by pseudo-likelihood at Kish's effective sample size, and
        standard errors are by the sandwich. Clusters and strata are ignored.
    order : list, optional
        The classes of an ordinal response from lowest to highest, or of a multinomial one with the reference first.
    ebic_gamma : float
        The strength of the extended BIC's penalty.
    time_limit : float
        Seconds for enumeration or the proof. MCMC and the checks of the winner may add about as much again.
    seed : int
        For local search, MCMC, the sample of a Dask table and the result's `stability`.
    jobs : int, optional
        The number of threads; by default, one for each core. The result does not depend on it.

    Returns
    -------
    RegressionComparison
        The best models in order, with `best`, `inclusion`, `coefficients` and `predict`.

    Raises
    ------
    BicpickError
        If the formula, the data or an option cannot be used. The message says what to change.

    Examples
    --------
    >>> import numpy as np
    >>> x, z, noise = np.random.default_rng(0).normal(size=(3, 200))
    >>> result = select_regression("y ~ .", {"x": x, "z": z, "y": 2 * x + noise})
    >>> result.best.model.terms, result.proven_best, round(result.inclusion["x"], 3)
    (['x'], True, 1.0)
    """
    model_family, seed = family_named(family), whole_number(seed, "seed")
    _regression_criterion(criterion, ebic_gamma)
    if not isinstance(time_limit, Real) or not float(time_limit) >= 0:
        raise BicpickError(f"time_limit must be a number of seconds, at least 0, not {time_limit!r}.")
    extras = {"weights": weights, "frequencies": frequencies, "trials": trials, "offset": offset}
    extras["sampling weights"] = sampling_weights
    rows = rows_of(data)
    reader = DesignReader.of(formula, rows, model_family, extras)
    if not isinstance(reference, Mapping | None):
        raise BicpickError(f"reference takes a level by factor, such as {{'species': 'Gentoo'}}, not {reference!r}.")
    keeps_gaps = one_of("choice for missing", missing, {"drop": False, "keep": True})
    model_family = family_for(reader, order, is_in_memory=rows.is_in_memory)
    reader = replace(reader, family=model_family, keeps_gaps=keeps_gaps, references=dict(reference or {}))
    with Workers(jobs) as workers:
        if isinstance(rows, MemoryRows):
            table = RegressionData.in_memory(rows, reader, workers)
        else:
            table = from_pilot(rows, reader, seed)
        encoding = table.spec.encoding
        forced = _forced_terms(encoding, force)
        factor, n_obs = model_family.design_factor(table), model_family.n_obs(table)
        check_units(factor, [*encoding.column_labels, table.spec.response])
        layout = term_layout(encoding, factor, forced)

        ranking = _regression_criterion(criterion, ebic_gamma, len(layout.free), len(forced))
        size_prior, log_odds, prior_in_words = _prior_weights(prior, encoding, layout)
        may_saturate = model_family.may_saturate(table.sample.rows)
        rules = layout.space.rules._replace(size_prior=size_prior, log_odds=log_odds)
        space_at = partial(_space_at, rules, layout, may_saturate, max_terms, ranking, table.spec)

        problem = Problem(space_at(n_obs), model_family.fitter(table, layout, workers), workers, seed)
        found = search(problem, table.n_rows, bool(average), float(time_limit))
        checks = Sensitivity(table, layout, problem, space_at, found.masks[0]).notes(float(time_limit))
        found = replace(found, notes=(*found.notes, *checks))
        builder = ResultBuilder(table, n_obs, layout, problem, ranking, prior_in_words, max_terms is None, space_at)
        return builder.result(found).warned()


@dataclass(frozen=True)
class ExtendedBic:
    """Chen and Chen (2008): BIC plus `2 gamma ln C(free terms, those of them in the model)`."""

    gamma: float
    n_free: int = 0
    n_forced: int = 0

    def penalty(self, sizes: Any) -> Floats:
        return 2 * self.gamma * log_choose(self.n_free, sizes)

    def __call__(self, fit: Fit) -> float:
        return fit.bic + float(self.penalty(len(fit.details["terms"]) - self.n_forced))


def _regression_criterion(name: str, gamma: float, n_free: int = 0, n_forced: int = 0) -> Criterion:
    if not isinstance(gamma, Real) or not 0 <= gamma < math.inf:
        raise BicpickError(f"ebic_gamma must be a number of at least 0, usually up to 1, not {gamma!r}.")
    extended = Criterion("ebic", "EBIC", ExtendedBic(float(gamma), n_free, n_forced), "probability")
    return criterion_named(str(name), extended)


def _find_term(encoding: Encoding, name: str) -> int:
    """A term by its name, whatever its spacing and the order of its factors."""

    def spelling(label: str) -> frozenset[str]:
        return frozenset(re.sub(r"[\s`]", "", label).replace("^", "**").replace("factor(", "C(").split(":"))

    if name in encoding.labels:
        return encoding.labels.index(name)
    alike = [term for term, label in enumerate(encoding.labels) if spelling(label) == spelling(str(name))]
    if len(alike) != 1:
        raise unknown("term", name, encoding.labels)
    return alike[0]


def _forced_terms(encoding: Encoding, names: str | Iterable[str] | None) -> list[int]:
    """The named terms and all that they need."""
    names = [names] if isinstance(names, str) else [] if names is None else names
    terms = [_find_term(encoding, name) for name in names]
    return sorted(set(terms).union(*(encoding.margins[term] for term in terms)))


def _prior_weights(prior: ModelPrior, encoding: Encoding, layout: TermLayout) -> tuple[Floats, Floats, str]:
    """The log prior by size, each free term's log odds, and the prior in words."""
    n_free = len(layout.free)
    sizes, chances = np.arange(n_free + 1), np.full(len(encoding.terms), 0.5)
    by_size, text = np.zeros(n_free + 1), prior.strip().lower() if isinstance(prior, str) else ""
    if text == "uniform":
        words = "equal prior probabilities for all models"
    elif shapes := _BETA_BINOMIAL.fullmatch(text):
        first, second = (float(shape or 1) for shape in shapes.groups())
        if not (first and second):
            raise BicpickError(f"Both numbers of the prior '{prior}' must be above 0.")
        by_size = betaln(sizes + first, n_free - sizes + second)
        words = f"a beta-binomial({first:g}, {second:g}) prior on the number of terms"
    elif isinstance(prior, Real):
        chances[:] = _probability(prior, "each term")
        words = f"a prior inclusion probability of {float(prior):g} for each term"
    elif hasattr(prior, "items"):
        for name, chance in prior.items():
            chances[_find_term(encoding, name)] = _probability(chance, f"'{name}'")
        words = "prior inclusion probabilities set term by term"
    else:
        raise BicpickError(
            f"Unknown prior {prior!r}. Use 'uniform', 'beta-binomial', 'beta-binomial(a, b)', one inclusion "
            "probability for all terms, or probabilities by term."
        )
    chances = chances[list(layout.free)]
    return by_size - by_size[0], np.log(chances / (1 - chances)), words


def _probability(value: object, owner: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise BicpickError(
            f"The prior probability of {owner} is {value}; give one strictly between 0 and 1. "
            "To be certain of a term, force it or leave it out."
        )
    return float(value)


def _space_at(
    rules: SpaceRules,
    layout: TermLayout,
    may_saturate: bool,
    max_terms: int | None,
    criterion: Criterion,
    spec: DesignSpec,
    n_obs: int,
) -> Space:
    """The models that `n_obs` observations allow, with their penalties."""
    most_terms, most_columns = _size_limits(layout, n_obs, may_saturate, max_terms)
    limited = Space(rules._replace(most_terms=most_terms, most_columns=most_columns), layout.space.exchanges)
    return _with_penalties(limited, criterion, n_obs, spec)


def _size_limits(layout: TermLayout, n_obs: int, may_saturate: bool, max_terms: int | None) -> tuple[int, int]:
    """The most free terms and free columns in a model.

    The likelihood of a nearly saturated model runs away whatever the data, so unless the user sets a
    limit, a model may use half of the observations; fewer where it can pick from more columns than those.
    """
    space = layout.space
    n_base, n_columns = int(space.rules.starts[0]), int(space.widths.sum())
    room = n_obs - n_base - (not may_saturate)
    if room < 0:
        raise BicpickError(
            f"The terms that every model has take {n_base:,} coefficients, which leaves nothing of {n_obs:,} "
            "observations; force fewer terms."
        )
    if max_terms is not None:
        if whole_number(max_terms, "max_terms") < len(layout.forced):
            raise BicpickError(f"max_terms is {max_terms}, but {len(layout.forced)} terms are forced; raise it.")
        return min(int(max_terms) - len(layout.forced), space.n_terms), min(room, n_columns)
    if not (may_saturate and n_columns <= room):
        divisor = max(math.log(n_columns), 2) if n_columns > max(room, 1) else 2
        room = min(room, int((n_obs - n_base + 1) / divisor))
    return space.n_terms, min(room, n_columns)


def _with_penalties(space: Space, criterion: Criterion, n_obs: int, spec: DesignSpec) -> Space:
    """The space with the criterion's penalties."""
    if isinstance(criterion.score, ExtendedBic):
        size_penalty, criterion = criterion.score.penalty(np.arange(space.n_terms + 1)), criterion_named("bic")
    else:
        size_penalty = np.zeros(space.n_terms + 1)
    n_ranks = int(space.rules.starts[-1]) + 2
    n_reached = min(n_ranks, 2 * n_obs + 2)  # Larger models are far outside the space.
    ranks = (max(rank, int(spec.encoding.intercept)) for rank in range(n_reached))
    counts = (spec.family.parameter_counts(spec, rank) for rank in ranks)
    rank_penalty = np.array([criterion.score(Fit(0.0, sum(kinds.values()), n_obs)) for kinds in counts])
    rank_penalty = np.pad(rank_penalty, (0, n_ranks - n_reached), mode="edge")
    # Models for which the criterion is undefined are not in the space.
    n_defined = int(np.isfinite(rank_penalty).sum()) - int(space.rules.starts[0])
    if n_defined < 1:
        raise BicpickError(f"No model can be ranked: {criterion.undefined}. Use another criterion or more rows.")
    most_columns = min(space.rules.most_columns, n_defined - 1)
    rules = space.rules._replace(rank_penalty=rank_penalty, size_penalty=size_penalty, most_columns=most_columns)
    return replace(space, rules=rules)
