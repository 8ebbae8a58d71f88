"""Which search to run, and what it found."""

import math
from dataclasses import dataclass

import numpy as np

from bicpick.core.notes import Note, counted
from bicpick.regression.fitters.linear import LinearFitter
from bicpick.regression.model_space import Masks
from bicpick.regression.search.averages import Posterior
from bicpick.regression.search.branch_and_bound import MOST_PROOF_COLUMNS, Proof, prove
from bicpick.regression.search.clock import now
from bicpick.regression.search.enumeration import enumerate_models, expected_seconds
from bicpick.regression.search.local import local_search, widen_list
from bicpick.regression.search.mcmc import sample_posterior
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
    """`masks` are those of the `scored` models to list, best first. `unproven` says why one may be better still."""

    scored: ScoreCache
    masks: Masks
    method: str
    n_models: int
    unproven: str | None
    posterior: Posterior | None = None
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
        posterior = sample_posterior(cache, N_LISTED // 2, max(time_limit / 2, _LEAST_SECONDS))
        return SearchOutcome(cache, _listed(cache), method, posterior.n_models, unproven, posterior)
    widen_list(cache, 1, start + time_limit)
    return SearchOutcome(cache, cache.best(1), method, len(cache.scores) + proof.n_nodes, unproven)


def _by_enumeration(cache: ScoreCache, average: bool) -> SearchOutcome:
    posterior, n_failed = enumerate_models(cache, N_LISTED)
    masks, unproven = _listed(cache) if average else cache.best(1), _failures(n_failed) if n_failed else None
    return SearchOutcome(cache, masks, ENUMERATION, posterior.n_models, unproven, posterior if average else None)


def _failures(count: int) -> str:
    return f"{counted(count, 'fit')} did not converge and got no weight"


def _listed(cache: ScoreCache) -> Masks:
    """The best models, and the most probable one if the prior puts that further down."""
    best, (masks, log_weights) = cache.best(N_LISTED), cache.log_weights()
    most_probable = masks[np.argmax(log_weights)]
    return best if (best == most_probable).all(axis=1).any() else np.vstack([best, most_probable])
