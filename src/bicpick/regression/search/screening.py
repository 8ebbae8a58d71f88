"""The search where most fits are only approximate, as those of generalised linear models on a Dask table are.

The usual search runs on the approximation, and needs no rows. Its contenders are then fitted, and it is repeated.
"""

from dataclasses import replace

import numpy as np

from bicpick.core.notes import Note, counted
from bicpick.regression.fitters.quadratic import QuadraticFitter
from bicpick.regression.model_space import Masks, pack, unpack
from bicpick.regression.search.problem import Problem, ScoreCache
from bicpick.regression.search.strategy import ENUMERATION, SCREENING, SearchOutcome, search

_WINDOW = 20.0  # A model this far behind has under 1/20,000 of the best one's weight.
_LEAST_CONTENDERS, _MOST_CONTENDERS, _FEW_MODELS = 5, 24, 8
_MOST_ROUNDS = 4
# Errors of the expansion in -2 ln L: not worth another search, felt in the averages, and able to change the winner.
_NEGLIGIBLE, _STALE, _MOST_ERROR = 1e-4, 0.1, 2.0


def screen(problem: Problem, fitter: QuadraticFitter, n_rows: int, average: bool, time_limit: float) -> SearchOutcome:
    """Every model that it lists has been fitted to all rows."""
    space, n_models = problem.space, problem.space.model_count.n_models
    if n_models is not None and n_models <= _FEW_MODELS:
        fitter.refine(space.columns(space.every_model(n_models)))
        return _with_median(problem, fitter, search(problem, n_rows, average, time_limit))
    fitter.correct(space)
    for _ in range(_MOST_ROUNDS):
        found = search(problem, n_rows, average, time_limit)
        error = _largest_error(problem, fitter, _contenders(problem, found))
        if error < (_NEGLIGIBLE if average else _MOST_ERROR):
            break
    is_settled = error < (_STALE if average else _MOST_ERROR)
    return _among_fitted(problem, fitter, _with_median(problem, fitter, found), is_settled)


def _largest_error(problem: Problem, fitter: QuadraticFitter, contenders: Masks) -> float:
    """Fit the contenders. Returns the largest new error, less an allowance for models that are far behind."""
    chosen = problem.space.columns(contenders)
    is_new = ~fitter.knows(chosen)
    errors, scores = np.abs(fitter.refine(chosen)), problem.fit(contenders)[1]
    allowances = np.clip(scores - scores.min() - _WINDOW, 0.0, 1e300) / 4
    return float((errors - allowances)[is_new].max(initial=0.0))


def _contenders(problem: Problem, found: SearchOutcome) -> Masks:
    """The leading models, the most probable one and the median one."""
    space, cache = problem.space, ScoreCache(problem)
    flipped = found.masks[0] ^ np.eye(space.n_terms, dtype=bool)
    cache.score(np.vstack([found.masks, flipped[space.allows(flipped)]]))
    best = cache.best(_MOST_CONTENDERS)
    scores = cache.score(best)
    close = best[: max(_LEAST_CONTENDERS, int((scores < scores[0] + _WINDOW).sum()))]
    most_probable = found.masks[np.argmax(space.log_prior(found.masks) - cache.score(found.masks) / 2)]
    return np.vstack([close, most_probable, _median(problem, found)])


def _median(problem: Problem, found: SearchOutcome) -> Masks:
    return found.masks[:1] if found.posterior is None else found.posterior.averages.median_model(problem.space)


def _with_median(problem: Problem, fitter: QuadraticFitter, found: SearchOutcome) -> SearchOutcome:
    fitter.refine(problem.space.columns(_median(problem, found)))
    return found


def _among_fitted(problem: Problem, fitter: QuadraticFitter, found: SearchOutcome, is_settled: bool) -> SearchOutcome:
    space, cache = problem.space, ScoreCache(problem)
    masks = unpack(list(fitter.known), len(fitter.lengths))[:, space.rules.starts[:-1]]
    masks = masks[space.allows(masks)]
    scores = cache.score(masks)
    found = replace(found, scored=cache, masks=cache.best(1 if found.posterior is None else len(masks)))
    if found.method == ENUMERATION and len(masks) == found.n_models:
        return found
    close = pack(space.columns(masks[scores < scores.min() + _WINDOW]))
    error = max(abs(fitter.errors.get(key, 0.0)) for key in close)
    notes: tuple[Note, ...] = (_screened_note(len(masks), error, is_settled, found.posterior is not None),)
    if found.unproven:
        notes += (Note("not_proven", f"The screening may have missed a better model: {found.unproven}.", doubt=True),)
    return replace(found, method=SCREENING, unproven="most models were only screened", notes=notes)


def _screened_note(n_fitted: int, error: float, is_settled: bool, is_averaged: bool) -> Note:
    message = (
        f"Fitted {counted(n_fitted, 'model')} to all rows. The others were only screened, by a quadratic approximation "
        f"to the likelihood{', which is also how they enter the probabilities' if is_averaged else ''}. On the leading "
        f"models it was off by at most {error:.2g} in -2 ln L."
    )
    is_doubtful = error > _MOST_ERROR or not is_settled
    if is_doubtful:
        message += " It is too rough here to rule out a better model; force the certain terms, or name fewer."
    return Note("screened", message, doubt=is_doubtful)
