"""Which search to run, and what it found."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bicpick.core.notes import Note, counted
from bicpick.regression.fitters.linear import LinearFitter
from bicpick.regression.model_space import Floats, Masks
from bicpick.regression.search.averages import Averages, Ensemble
from bicpick.regression.search.branch_and_bound import MOST_PROOF_COLUMNS, Proof, prove
from bicpick.regression.search.clock import now
from bicpick.regression.search.enumeration import enumerate_models, expected_seconds
from bicpick.regression.search.local import local_search, widen_list
from bicpick.regression.search.mcmc import Sampling, checked_against, sample_posterior, sample_prior
from bicpick.regression.search.problem import Problem, ScoreCache
from bicpick.runtime.progress import stage

ENUMERATION, BRANCH_AND_BOUND, LOCAL_SEARCH = "enumeration", "branch and bound", "local search"
SCREENING = "screening"
N_LISTED = 50
_PATIENCE_BEFORE_PROOF, _PATIENCE = 3, 45
_SLOW_FIT = 0.002  # Seconds. With slower GLM fits, restarts cost more than they save the proof.
_LEAST_SECONDS = 2.0  # Whatever the time limit, this much goes to enumeration or to sampling.


@dataclass(frozen=True, eq=False)
class SearchOutcome:
    """`masks` are the models to list, best first. `unproven` says why the first may not be the best of all.

    `lead` is how far it is ahead of the next best that the search met.
    """

    masks: Masks
    method: str
    n_models: int
    best_by_size: dict[int, float]
    lead: float
    unproven: str | None = None
    averages: Averages | None = None
    ensemble: Ensemble | None = None
    log_total: float | None = None
    prior_inclusion: Floats | None = None
    sampling: Sampling | None = None
    notes: tuple[Note, ...] = ()


def search(problem: Problem, n_rows: int, average: bool, time_limit: float) -> SearchOutcome:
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
        return _by_enumeration(cache, average)

    proof = Proof(False, 0)
    with stage("Searching"):
        if obstacle is None:
            per_fit = problem.fitter.seconds_per_fit(n_columns)
            is_quick = per_fit < _SLOW_FIT or isinstance(problem.fitter, LinearFitter)
            local_search(cache, _PATIENCE_BEFORE_PROOF if is_quick else 0, start + time_limit / 2)
            # Bounds that prune badly can cost more than enumeration. A tenth of the time is kept for local search.
            most_nodes = (seconds + 1) / per_fit if can_enumerate else math.inf
            proof = prove(cache, most_nodes, start + 0.9 * time_limit)
        if not proof.is_complete and not can_enumerate:
            local_search(cache, _PATIENCE, start + time_limit)
    if not proof.is_complete and can_enumerate:
        return _by_enumeration(cache, average)
    method = BRANCH_AND_BOUND if proof.is_complete else LOCAL_SEARCH
    if proof.n_failed:
        obstacle = _failures(proof.n_failed)
    unproven = None if proof.is_complete else obstacle or f"the proof ran past the time limit of {time_limit:g} s"
    if average:
        return _with_sampling(cache, method, unproven, max(time_limit / 2, _LEAST_SECONDS))
    widen_list(cache, 1, start + time_limit)
    return _found(cache, cache.best(1), method, len(cache.scores) + proof.n_nodes, unproven)


def _by_enumeration(cache: ScoreCache, average: bool) -> SearchOutcome:
    n_models, prior_inclusion = cache.problem.space.model_count
    assert n_models is not None
    averages, ensemble, n_failed = enumerate_models(cache, n_models, N_LISTED)
    found = _found(cache, cache.best(1), ENUMERATION, n_models, _failures(n_failed) if n_failed else None)
    if not average:
        return found
    return replace(
        found,
        masks=_listed(cache),
        averages=averages,
        ensemble=ensemble,
        log_total=averages.log_total,
        prior_inclusion=prior_inclusion,
    )


def _with_sampling(cache: ScoreCache, method: str, unproven: str | None, seconds: float) -> SearchOutcome:
    sampled = sample_posterior(cache, now() + seconds)
    widen_list(cache, N_LISTED // 2, now() + seconds / 5)
    sampled = checked_against(cache, sampled)
    prior_inclusion = cache.problem.space.model_count.inclusion
    return replace(
        _found(cache, _listed(cache), method, sampled.n_models, unproven),
        averages=sampled.averages,
        ensemble=sampled.ensemble,
        log_total=sampled.log_total,
        prior_inclusion=sample_prior(cache.problem, now() + seconds / 5)
        if prior_inclusion is None
        else prior_inclusion,
        sampling=sampled.sampling,
    )


def _found(cache: ScoreCache, listed: Masks, method: str, n_models: int, unproven: str | None) -> SearchOutcome:
    return SearchOutcome(listed, method, n_models, cache.best_by_size(), cache.lead(), unproven)


def _failures(count: int) -> str:
    return f"{counted(count, 'fit')} did not converge and got no weight"


def _listed(cache: ScoreCache) -> Masks:
    """The best models, and the most probable one if the prior puts that further down."""
    best, (masks, scores) = cache.best(N_LISTED), cache.everything()
    most_probable = masks[np.argmax(cache.problem.space.log_prior(masks) - scores / 2)]
    return best if (best == most_probable).all(axis=1).any() else np.vstack([best, most_probable])
