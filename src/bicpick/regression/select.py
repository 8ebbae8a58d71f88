"""`select_regression`."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

from numpy.typing import ArrayLike

from bicpick.core.checks import whole_number
from bicpick.core.errors import BicpickError
from bicpick.data.rows import MemoryRows, rows_of
from bicpick.regression import options
from bicpick.regression.design.aliasing import check_units, term_layout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.pilot import from_pilot
from bicpick.regression.design.reader import DesignReader
from bicpick.regression.families import family_named
from bicpick.regression.model_space import Space
from bicpick.regression.results.assembly import ResultBuilder
from bicpick.regression.results.comparison import RegressionComparison
from bicpick.regression.search.problem import Problem
from bicpick.regression.search.strategy import search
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

    Finds the subset of terms with the best score, proves it the best where time allows, and averages over all
    subsets to say how sure that is. Rows with a missing value are dropped once, before the search.

    Parameters
    ----------
    formula : str
        Such as "y ~ ." or "y ~ a * b + log(c)". It is run as code, so take it only from someone you trust.
        Column names are never run.
    data : table
        A pandas, Polars, Arrow or Dask table, a dict of columns, or an array, whose columns are x1, x2, ...
    family : {"gaussian", "binomial", "poisson", "negbin", "gamma"}
        The distribution of the response. The links are the identity, the logit, and the log for the rest.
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
    ebic_gamma : float
        The strength of the extended BIC's penalty.
    time_limit : float
        Seconds for the proof. MCMC, where needed, may add about as much again.
    seed : int
        For local search, MCMC and the sample of a Dask table.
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
    options.regression_criterion(criterion, ebic_gamma)
    if not isinstance(time_limit, Real) or not float(time_limit) >= 0:
        raise BicpickError(f"time_limit must be a number of seconds, at least 0, not {time_limit!r}.")
    extras = {"weights": weights, "frequencies": frequencies, "trials": trials, "offset": offset}
    rows = rows_of(data)
    reader = DesignReader.of(formula, rows, model_family, extras)
    with Workers(jobs) as workers:
        if isinstance(rows, MemoryRows):
            table = RegressionData.in_memory(rows, reader, workers)
        else:
            table = from_pilot(rows, reader, seed)
        encoding = table.spec.encoding
        forced = options.forced_terms(encoding, force)
        factor, n_obs = table.factor.unshifted(), model_family.n_obs(table)
        check_units(factor, [*encoding.column_labels, table.spec.response])
        layout = term_layout(encoding, factor, forced)

        ranking = options.regression_criterion(criterion, ebic_gamma, len(layout.free), len(forced))
        size_prior, log_odds, prior_in_words = options.prior_weights(prior, encoding, layout)
        may_saturate = model_family.may_saturate(table.sample.rows)
        most_terms, most_columns = options.size_limits(layout, n_obs, may_saturate, max_terms)
        rules = layout.space.rules._replace(
            most_terms=most_terms, most_columns=most_columns, size_prior=size_prior, log_odds=log_odds
        )
        space = options.with_penalties(Space(rules), ranking, n_obs, table.spec)

        problem = Problem(space, model_family.fitter(table, layout, workers), workers, seed)
        found = search(problem, table.n_rows, bool(average), float(time_limit))
        builder = ResultBuilder(table, n_obs, layout, problem, ranking, prior_in_words, max_terms is None)
        return builder.result(found).warned()
