"""Which searches to run, in what order, and what they found."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bicpick.core.notes import Note, counted
from bicpick.regression.fitters.glm_passes import QuadraticFitter
from bicpick.regression.fitters.linear import LinearFitter
from bicpick.regression.model_space import Masks, pack, unpack
from bicpick.regression.search.averages import Posterior
from bicpick.regression.search.branch_and_bound import MOST_PROOF_COLUMNS, Proof, prove
from bicpick.regression.search.deadline import until
from bicpick.regression.search.enumeration import N_LISTED, enumerate_models, expected_seconds
from bicpick.regression.search.local import LEAST_DESCENT, local_search, widen_list
from bicpick.regression.search.mcmc import sample_posterior
from bicpick.regression.search.problem import Problem, ScoreCache
from bicpick.runtime.jit import now
from bicpick.runtime.progress import stage

ENUMERATION, BRANCH_AND_BOUND, LOCAL_SEARCH = "enumeration", "branch and bound", "local search"
SCREENING = "screening"
_PATIENCE_BEFORE_PROOF, _PATIENCE = 3, 45
_SLOW_FIT = 0.002  # Seconds. With slower GLM fits, restarts cost more than they save the proof.
_LEAST_SECONDS = 2.0  # Whatever the time limit, this much goes to enumeration or to sampling.
_WINDOW = 20.0  # A model this far behind has under 1/20,000 of the best one's weight.
_LEAST_CONTENDERS, _MOST_CONTENDERS, _FEW_MODELS = 5, 24, 8
_MOST_ROUNDS = 4
# Errors of the expansion in -2 ln L: not worth another search, felt in the averages, and able to change the winner.
_NEGLIGIBLE, _STALE, _MOST_ERROR = 1e-4, 0.1, 2.0


@dataclass(frozen=True, eq=False)
class SearchOutcome:
    """`masks` are those of the `scored` models to list, best first. `unproven` says why one may be better still."""

    scored: ScoreCache
    masks: Masks
    method: str
    n_models: int
    unproven: str | None
    posterior: Posterior | None = None
    notes: tuple[Note, ...] = ()


def search(problem: Problem, n_rows: int, average: bool, time_limit: float) -> SearchOutcome:
    once = partial(_search_once, problem, n_rows, average, f"the search ran past the time limit of {time_limit:g} s")
    if isinstance(problem.fitter, QuadraticFitter):
        return _screen(problem, problem.fitter, once, average, time_limit)
    return once(time_limit)


def _search_once(problem: Problem, n_rows: int, average: bool, too_late: str, time_limit: float) -> SearchOutcome:
    cache, space, start = ScoreCache(problem), problem.space, now()
    n_columns = int(space.rules.starts[-1])
    if n_columns > n_rows:
        obstacle = "no proof is attempted with more columns than rows"
    elif space.widths.sum() > MOST_PROOF_COLUMNS:
        obstacle = f"no proof is attempted with more than {MOST_PROOF_COLUMNS:,} columns"
    else:
        obstacle = None
    seconds = expected_seconds(problem) if space.n_terms else 0.0
    can_enumerate = seconds < max(time_limit, _LEAST_SECONDS)
    if can_enumerate and (average or obstacle or not space.n_terms):
        deadline = start + max(time_limit, _LEAST_SECONDS) if space.n_terms else math.inf
        if found := _by_enumeration(cache, average, deadline):
            return found
        can_enumerate, obstacle = False, too_late

    proof = Proof(False, 0)
    with stage("Searching"):
        if obstacle is None:
            per_fit = problem.fitter.seconds_per_fit(n_columns)
            is_quick = per_fit < _SLOW_FIT or isinstance(problem.fitter, LinearFitter)
            _search_locally(cache, _PATIENCE_BEFORE_PROOF if is_quick else 0, start + time_limit / 2)
            # Bounds that prune badly can cost more than enumeration. A tenth of the time is kept for local search.
            most_nodes = (seconds + 1) / per_fit if can_enumerate else math.inf
            proof = prove(cache, most_nodes, start + 0.9 * time_limit)
        if not proof.is_complete and not can_enumerate:
            _search_locally(cache, _PATIENCE, start + time_limit)
    last_chance = max(start + 1.5 * time_limit, now() + _LEAST_SECONDS)
    if not proof.is_complete and can_enumerate and (found := _by_enumeration(cache, average, last_chance)):
        return found
    method = BRANCH_AND_BOUND if proof.is_complete else LOCAL_SEARCH
    if proof.is_hopeless:
        obstacle = "a trial showed that the proof would take far longer than the time limit"
    if proof.n_failed:
        obstacle = _failures(proof.n_failed)
    unproven = None if proof.is_complete else obstacle or too_late
    if average:
        posterior = sample_posterior(cache, N_LISTED // 2, max(time_limit / 2, _LEAST_SECONDS))
        masks = _listed(cache, _n_affordable(cache, time_limit) if unproven == too_late else N_LISTED)
        return SearchOutcome(cache, masks, method, posterior.n_models, unproven, posterior)
    widen_list(cache, 1, start + time_limit)
    return SearchOutcome(cache, cache.best(1), method, len(cache.scores) + proof.n_nodes, unproven)


def _search_locally(cache: ScoreCache, patience: int, deadline: float) -> None:
    cache.score(np.zeros((1, cache.problem.space.n_terms), dtype=bool))  # So that there is always an answer.
    with until(max(deadline, now() + LEAST_DESCENT), cache.problem.workers):
        local_search(cache, patience, deadline)


def _by_enumeration(cache: ScoreCache, average: bool, deadline: float) -> SearchOutcome | None:
    """None if it runs out of time."""
    with until(deadline, cache.problem.workers):
        posterior, n_failed = enumerate_models(cache)
        masks, unproven = _listed(cache) if average else cache.best(1), _failures(n_failed) if n_failed else None
        return SearchOutcome(cache, masks, ENUMERATION, posterior.n_models, unproven, posterior if average else None)
    return None


def _n_affordable(cache: ScoreCache, time_limit: float) -> int:
    """The listed models are fitted again, which takes long where fits are slow."""
    seconds = max(time_limit / 4, _LEAST_SECONDS)
    return int(np.clip(seconds * cache.n_fits / max(cache.seconds, 1e-9), 2, N_LISTED))


def _failures(count: int) -> str:
    return f"{counted(count, 'fit')} did not converge and got no weight"


def _listed(cache: ScoreCache, count: int = N_LISTED) -> Masks:
    """The best models, and the most probable one if the prior puts that further down."""
    best, (masks, log_weights) = cache.best(count), cache.log_weights()
    most_probable = masks[np.argmax(log_weights)]
    return best if (best == most_probable).all(axis=1).any() else np.vstack([best, most_probable])


def _screen(
    problem: Problem, fitter: QuadraticFitter, run: Callable[[float], SearchOutcome], average: bool, time_limit: float
) -> SearchOutcome:
    """The search where most fits are only approximate. Every model that it lists has been fitted to all rows.

    The usual search runs on the approximation, and needs no rows. Its contenders are then fitted, and it is repeated.
    Each round may take half of the time that is left. Passes over the rows are not counted.
    """
    space, n_models = problem.space, problem.space.model_count.n_models
    if n_models is not None and n_models <= _FEW_MODELS:
        fitter.refine(space.columns(space.every_model(n_models)))
        return _with_median(problem, fitter, run(time_limit))
    fitter.correct(space)
    for _ in range(_MOST_ROUNDS):
        start = now()
        found = run(time_limit / 2)
        time_limit = max(time_limit - (now() - start), 0.0)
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
    if found.posterior is None:
        return found.masks[:1]
    return found.posterior.averages.median_model(problem.space, problem.fitter.shape)


def _with_median(problem: Problem, fitter: QuadraticFitter, found: SearchOutcome) -> SearchOutcome:
    fitter.refine(problem.space.columns(_median(problem, found)))
    return found


def _among_fitted(problem: Problem, fitter: QuadraticFitter, found: SearchOutcome, is_settled: bool) -> SearchOutcome:
    space, cache = problem.space, ScoreCache(problem)
    masks = unpack(list(fitter.known), len(fitter.corrections))[:, space.rules.starts[:-1]]
    masks = masks[space.allows(masks)]
    scores = cache.score(masks)
    found = replace(found, scored=cache, masks=cache.best(1 if found.posterior is None else len(masks)))
    if found.method == ENUMERATION and len(masks) == found.n_models:
        return found
    close = pack(space.columns(masks[scores < scores.min() + _WINDOW]))
    error = max(abs(fitter.errors.get(key, 0.0)) for key in close)
    notes: tuple[Note, ...] = (_screened_note(len(masks), error, is_settled, found.posterior is not None),)
    if found.unproven:
        message = f"The screening may have missed a better model: {found.unproven}. Name fewer terms."
        notes += (Note("not_proven", message, doubt=True),)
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
