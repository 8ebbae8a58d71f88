"""`select_regression`."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

from numpy.typing import ArrayLike

from bicpick.core.checks import whole_number
from bicpick.core.errors import BicpickError
from bicpick.data.frames import as_frame, is_partitioned
from bicpick.regression import options
from bicpick.regression.design.aliasing import check_units, term_layout
from bicpick.regression.design.matrix import build_design
from bicpick.regression.design.source import InMemory, Source
from bicpick.regression.families.base import GAUSSIAN, GlmFamily, family_named
from bicpick.regression.fitters.base import Fitter, LinearFitter
from bicpick.regression.model_space import Space
from bicpick.regression.results.assembly import ResultBuilder
from bicpick.regression.results.comparison import RegressionComparison
from bicpick.regression.search.problem import Problem
from bicpick.runtime.workers import Workers


def select_regression(
    formula: str,
    data: Any,
    family: str = "gaussian",
    average: bool = True,
    *,
    criterion: str = "bic",
    prior: options.ModelPrior = "uniform",
    force: str | Iterable[str] | None = None,
    max_terms: int | None = None,
    weights: str | ArrayLike | None = None,
    frequencies: str | ArrayLike | None = None,
    trials: str | ArrayLike | None = None,
    offset: str | ArrayLike | None = None,
    ebic_gamma: float = 1.0,
    time_limit: float = 60.0,
    seed: int = 0,
    jobs: int | None = None,
) -> RegressionComparison:
    """Which of the formula's terms do the data support?

    >>> import numpy as np
    >>> x, z, noise = np.random.default_rng(0).normal(size=(3, 200))
    >>> select_regression("y ~ .", {"x": x, "z": z, "y": 2 * x + noise}).best.model.terms
    ['x']

    The formula is run as code, so take it only from someone you trust. Column names are never run.

    `family` is "gaussian", "binomial", "poisson", "negbin" or "gamma". `average=False` asks for the winner
    alone. `criterion` is "bic", "ebic" (with `ebic_gamma`), "aic", "aicc" or "hqic". `prior` is "uniform",
    "beta-binomial", "beta-binomial(a, b)", an inclusion probability, or such probabilities by term.
    `force` names terms that every model has, and `max_terms` counts those too.

    `weights` (inverse variances), `frequencies` (how often each row occurred), `trials` (of a binomial
    response) and `offset` each name a column or give one number per row.

    `data` may be a Dask DataFrame or array. Those four must then name columns.

    `time_limit` bounds the search for a proof, in seconds; MCMC, where needed, may add about as much again.
    """
    model_family, seed = family_named(family), whole_number(seed, "seed")
    options.regression_criterion(criterion, ebic_gamma)
    if not isinstance(time_limit, Real) or not float(time_limit) >= 0:
        raise BicpickError(f"time_limit must be a number of seconds, at least 0, not {time_limit!r}.")
    extras = {"weights": weights, "frequencies": frequencies, "trials": trials, "offset": offset}
    source = _source(formula, data, model_family, extras, seed)
    encoding = source.spec.encoding
    forced = options.forced_terms(encoding, force)
    with Workers(jobs) as workers:
        digest = source.digest(workers)
        summary = digest.summary
        check_units(summary.unshifted(), [*encoding.column_labels, source.spec.response])
        layout = term_layout(encoding, summary.unshifted(), forced)
        ranking = options.regression_criterion(criterion, ebic_gamma, len(layout.free), len(forced))
        size_prior, log_odds, prior_in_words = options.prior_weights(prior, encoding, layout)
        most_terms, most_columns = options.size_limits(layout, summary.n_obs, digest.may_saturate, max_terms)
        rules = layout.space.rules._replace(
            most_terms=most_terms, most_columns=most_columns, size_prior=size_prior, log_odds=log_odds
        )
        space = options.with_penalties(Space(rules), ranking, summary.n_obs, model_family.dispersion is not None)
        fitter: Fitter = (
            LinearFitter.of(summary, layout, encoding.intercept)
            if model_family == GAUSSIAN
            else source.glm_fitter(layout, workers)
        )
        problem = Problem(space, fitter, workers, seed)
        found = source.search(problem, bool(average), float(time_limit))
        notes = (*digest.notes, *layout.notes)
        assembly = ResultBuilder(
            source.spec,
            layout,
            problem,
            digest.observations,
            summary.n_obs,
            ranking,
            prior_in_words,
            max_terms is None,
            notes,
        )
        return assembly.result(found).warned()


def _source(formula: str, data: Any, family: GlmFamily, extras: dict[str, Any], seed: int) -> Source:
    if is_partitioned(data):
        from bicpick.regression.design.partitions import PartitionedSource

        return PartitionedSource.of(formula, data, family, extras, seed)
    return InMemory(build_design(formula, as_frame(data), family, extras))
