"""Intervals for new responses: quantiles of the models' predictive distributions, mixed by posterior probability."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax, stdtr

from bicpick.core.errors import BicpickError
from bicpick.data.categories import Unscored
from bicpick.data.frequencies import given_per_row
from bicpick.data.rows import MemoryRows, rows_of
from bicpick.regression.design.evaluation import as_numbers
from bicpick.regression.design.matrix import check_side
from bicpick.regression.families.base import GlmFamily
from bicpick.regression.families.grouped import GroupedFamily
from bicpick.regression.fitters.base import Fitter
from bicpick.regression.model_space import Floats, Integers, Masks
from bicpick.regression.results.intervals import tail_of
from bicpick.regression.results.model import predict
from bicpick.regression.results.sandwich import covariance_for
from bicpick.regression.search.averages import Ensemble
from bicpick.regression.search.problem import Problem, ScoreCache
from bicpick.regression.stability import RepeatableSearch
from bicpick.runtime.workers import Workers, block_slices, random_stream

_NEARLY_ALL = 0.99  # Of the posterior. Listed models that hold this much stand for all.
_N_CHAINS, _SWEEPS, _FEWEST_STEPS, _SECONDS, _STREAM = 200, 5, 10, 5.0, 12
_N_NODES = 512
_BLOCK_ROWS = 500
_MOST_STEPS, _PRECISION = 200, 1e-3
_GOLDEN = (math.sqrt(5) - 1) / 2


class _Predictive(NamedTuple):
    """One model. `columns` are the design's, and `df` belongs to the variance of a new response of a linear model."""

    columns: Integers
    coefficients: Floats
    covariance: Floats
    phi: float
    group_variance: float
    df: float


def prediction_intervals(
    search: RepeatableSearch,
    averaged: tuple[tuple[int, ...], Ensemble],
    listed_share: float | None,
    seed: int,
    data: Any,
    level: float,
    sides: dict[str, Any],
) -> pd.DataFrame:
    """`listed_share` is the posterior probability of the search's contenders, or None for the winner alone."""
    spec, tail, rows, (terms, ensemble) = search.data.spec, tail_of(level), rows_of(data), averaged
    family = spec.family.plain if isinstance(spec.family, GroupedFamily) else spec.family
    _require_meaning(family, sides, has_weights=search.data.sample.rows.weights is not None)
    if not isinstance(rows, MemoryRows):
        raise BicpickError("Prediction intervals need the new rows in memory; call .compute() on the Dask table.")
    frame, sizes = rows.frame.reset_index(drop=True), _sizes(sides, rows.frame)
    means = predict(spec, terms, replace(ensemble, group_effects=None), rows.frame, sides["offset"])
    table = np.full((3, len(frame)), np.nan)
    table[0] = means * sizes if family.takes_trials else means
    if (known := np.flatnonzero(np.isfinite(means) & (sizes > 0))).size:
        frame, (models, weights) = frame.iloc[known], _models(search, listed_share, seed)
        values, columns = spec.encoding.read(frame, terms, Unscored(len(means))), spec.encoding.columns_with_intercept
        shifts = sum((shift.read(frame)[0] for shift in spec.offsets), np.zeros(len(known)))
        if sides["offset"] is not None:
            shifts += as_numbers(given_per_row("offset", sides["offset"], rows.frame)[known], "offset", frame.index)[0]
        places = [np.searchsorted(columns(terms), model.columns) for model in models]
        for block in block_slices(len(known), _BLOCK_ROWS):
            matrix, own = spec.encoding.matrix(values, block, terms), known[block]
            pairs = [(model, matrix[place]) for model, place in zip(models, places, strict=True)]
            linear = np.array([model.coefficients @ x for model, x in pairs]) + shifts[block]
            variances = np.array([(x * (each.covariance @ x)).sum(axis=0) + each.group_variance for each, x in pairs])
            mixture = _t_mixture if family.is_least_squares else partial(_node_mixture, family)
            cdf, spread = mixture(models, weights, linear, np.maximum(variances, 0), sizes[own])
            for end, chance in ((1, tail), (2, 1 - tail)):
                table[end, own] = _quantiles(cdf, chance, table[0, own], spread, is_count=family.measure == "mass")
    return pd.DataFrame(table.T, rows.frame.index, ["prediction", "lower", "upper"])


def _require_meaning(family: GlmFamily, sides: dict[str, Any], *, has_weights: bool) -> None:
    if not family.is_least_squares and type(family).cdf is GlmFamily.cdf:
        raise BicpickError(
            f"The {family.name} family predicts no number that an interval could hold. Use predict(data, "
            "average=True), which includes the uncertainty about the model."
        )
    if family.takes_trials and sides["trials"] is None:
        raise BicpickError(
            "An interval is for the number of successes, so give the new rows' trials=. For a single outcome, use the "
            "probability from predict(data, average=True)."
        )
    if sides["trials"] is not None and not family.takes_trials:
        raise BicpickError(f"Trials belong to the binomial family, not to {family.name}; remove them.")
    if has_weights != (sides["weights"] is not None):
        had, advice = ("", "pass weights=") if has_weights else ("no ", "pass none")
        raise BicpickError(f"The search had {had}weights that scale the variance, so {advice} for the new rows.")


def _sizes(sides: dict[str, Any], frame: pd.DataFrame) -> Floats:
    """The trials or weights of the new rows, NaN where missing."""
    sizes = np.ones(len(frame))
    for role in (role for role in ("weights", "trials") if sides[role] is not None):
        given = given_per_row(role, sides[role], frame).dropna()
        sizes[:] = np.nan
        if len(given):
            sizes[given.index] = as_numbers(given, role, given.index)[0]
            check_side(role, sizes[given.index], given.index)
    return sizes


def _models(search: RepeatableSearch, listed_share: float | None, seed: int) -> tuple[list[_Predictive], Floats]:
    masks, weights, space = search.contenders[:1], np.ones(1), search.space_at(search.n_obs)
    with Workers(1) as workers:
        fitter = search.expansion or search.data.spec.family.fitter(search.data, search.layout, workers)
        if listed_share is not None:
            masks = search.contenders
            weights = softmax(space.log_prior(masks) - search.scores / 2)
            if listed_share < _NEARLY_ALL and search.expansion:
                raise BicpickError(
                    "On a Dask table only the listed models were fitted exactly, and they hold too little of the "
                    "probability. Search the computed table, or pass average=False for the winner's intervals."
                )
            if listed_share < _NEARLY_ALL:
                masks, weights = _drawn(Problem(space, fitter, workers, seed), masks, weights, search.seconds_per_fit)
        masks, shares = masks[weights > 1e-9], weights[weights > 1e-9]
        return [_predictive(search, fitter, space.columns(mask)) for mask in masks], shares / shares.sum()


def _drawn(problem: Problem, listed: Masks, weights: Floats, seconds_per_fit: float) -> tuple[Masks, Floats]:
    """The ends of Metropolis chains that start among the listed models, and flip one or two terms at a step."""
    space, cache, random = problem.space, ScoreCache(problem), random_stream(problem.seed, _STREAM)

    def log_posterior(masks: Masks) -> Floats:
        values, allowed = np.full(len(masks), -np.inf), space.allows(masks)
        if allowed.any():
            values[allowed] = space.log_prior(masks[allowed]) - cache.score(masks[allowed]) / 2
        return values

    states = listed[random.choice(len(listed), _N_CHAINS, p=weights)]
    current, chains = log_posterior(states), np.arange(_N_CHAINS)
    affordable = max(int(_SECONDS / (_N_CHAINS * (seconds_per_fit + 1e-5))), _FEWEST_STEPS)
    for step in range(min(2 * _SWEEPS * space.n_terms, affordable)):
        proposals = states.copy()
        for _ in range(1 + step % 2):
            proposals[chains, random.integers(space.n_terms, size=_N_CHAINS)] ^= True
        proposed = log_posterior(proposals)
        moves = proposed - current > -random.exponential(size=_N_CHAINS)
        states[moves], current[moves] = proposals[moves], proposed[moves]
    masks, counts = np.unique(states, axis=0, return_counts=True)
    return masks, counts / _N_CHAINS


def _predictive(search: RepeatableSearch, fitter: Fitter, chosen: Masks) -> _Predictive:
    """Variances lose the bias of maximum likelihood. With groups, the degrees of freedom are Satterthwaite's."""
    data, fits, columns = search.data, fitter.fit(chosen[None]), search.layout.columns[chosen]
    covariance = covariance_for(data, search.layout, fitter, chosen)[np.ix_(chosen, chosen)]
    df, coefficients, between = float(max(search.n_obs - fits.rank[0], 1)), fits.coefficients[0, chosen], 0.0
    phi = float(fits.phi[0]) * search.n_obs / df
    if data.spec.grouping.is_random:
        linear = np.concatenate(
            [coefficients @ data.sample.matrix(rows)[columns] for rows in block_slices(data.n_rows)]
        )
        groups, group_df = (
            data.spec.family.random_intercept(data.sample.rows, linear),
            len(data.spec.grouping.levels) - 1,
        )
        between = groups.variance * (group_df + 1) / group_df if groups else 0.0
        df = (phi + between) ** 2 / (phi**2 / df + between**2 / group_df)
    return _Predictive(columns, coefficients, covariance, phi, between, df)


# Each mixture takes models by rows of the linear predictor and its variance. It gives its distribution function, and
# a first step for the search of a quantile.
_Mixture = tuple[Callable[[Floats], Floats], Floats]


def _t_mixture(
    models: list[_Predictive], weights: Floats, linear: Floats, variances: Floats, sizes: Floats
) -> _Mixture:
    phi, df = np.array([(model.phi, model.df) for model in models]).T[..., None]
    scales = np.sqrt(variances + phi / sizes)
    return lambda values: weights @ stdtr(df, (values - linear) / scales), weights @ scales


def _node_mixture(
    family: GlmFamily, models: list[_Predictive], weights: Floats, linear: Floats, variances: Floats, sizes: Floats
) -> _Mixture:
    """A lattice rule over the model and the normal error of its linear predictor."""
    grid = (np.arange(_N_NODES) + 0.5) / _N_NODES
    picks = np.searchsorted(np.cumsum(weights), grid)
    errors = ndtri(grid)[np.argsort(np.argsort(np.arange(_N_NODES) * _GOLDEN % 1)), None]
    with np.errstate(over="ignore"):
        means = family.inverse_link(linear[picks] + errors * np.sqrt(variances[picks]))
    phi = np.array([model.phi for model in models])[picks, None]

    def cdf(values: Floats) -> Floats:
        return np.where(values < 0, 0.0, family.cdf(np.maximum(values, 0), means, phi, sizes).mean(axis=0))

    return cdf, np.median(means, axis=0) / 2


def _quantiles(
    cdf: Callable[[Floats], Floats], chance: float, start: Floats, step: Floats, *, is_count: bool
) -> Floats:
    """The least values at which `cdf` reaches `chance`, by bisection. Infinite where it never does."""
    start, step = (np.floor(start), np.ceil(step) + 1) if is_count else (start, step)
    low, high = start - step, start + step
    for turn in range(_MOST_STEPS):
        at_low, at_high = cdf(low), cdf(high)
        if not ((at_low >= chance) | (at_high < chance)).any():
            break
        low, high = low - (at_low >= chance) * step * 2.0**turn, high + (at_high < chance) * step * 2.0**turn
    for _ in range(_MOST_STEPS):
        is_close = high - low <= 1 if is_count else at_high - at_low < _PRECISION * min(chance, 1 - chance)
        if is_close.all():
            break
        middle = np.floor((low + high) / 2) if is_count else (low + high) / 2
        is_reached = (at_middle := cdf(middle)) >= chance
        low, at_low = np.where(is_reached, [low, at_low], [middle, at_middle])
        high, at_high = np.where(is_reached, [middle, at_middle], [high, at_high])
    if not is_count:  # Interpolation squares the precision.
        high = low + (high - low) * (chance - at_low) / np.maximum(at_high - at_low, 1e-300)
    return np.where(at_high < chance, np.inf, high)
