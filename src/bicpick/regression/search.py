"""Which search to run, and what it found."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bicpick.core.notes import Note, counted
from bicpick.regression.averages import Averages, Ensemble
from bicpick.regression.clock import now
from bicpick.regression.enumeration import enumerate_models, expected_seconds
from bicpick.regression.fitters import LinearFitter
from bicpick.regression.local import local_search, widen_list
from bicpick.regression.problem import Ledger, Problem
from bicpick.regression.proof import MOST_PROOF_COLUMNS, Proof, prove
from bicpick.regression.sampling import Sampling, checked_against, sample_posterior, sample_prior
from bicpick.regression.space import Floats, Masks
from bicpick.runtime.progress import stage

ENUMERATION, BRANCH_AND_BOUND, LOCAL_SEARCH = "enumeration", "branch and bound", "local search"
SCREENING = "screening"
N_LISTED = 50
_PATIENCE_BEFORE_PROOF, _PATIENCE = 3, 45
_SLOW_FIT = 0.002  # Seconds. With slower GLM fits, restarts cost more than they save the proof.
_LEAST_SECONDS = 2.0  # Whatever the time limit, this much goes to enumeration or to sampling.


@dataclass(frozen=True, eq=False)
class Found:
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


def search(problem: Problem, n_rows: int, average: bool, time_limit: float) -> Found:
    ledger, space, start = Ledger(problem), problem.space, now()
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
        return _by_enumeration(ledger, average)

    proof = Proof(False, 0)
    with stage("Searching"):
        if obstacle is None:
            per_fit = problem.fitter.seconds_per_fit(n_columns)
            is_quick = per_fit < _SLOW_FIT or isinstance(problem.fitter, LinearFitter)
            local_search(ledger, _PATIENCE_BEFORE_PROOF if is_quick else 0, start + time_limit / 2)
            # Bounds that prune badly can cost more than enumeration. A tenth of the time is kept for local search.
            most_nodes = (seconds + 1) / per_fit if can_enumerate else math.inf
            proof = prove(ledger, most_nodes, start + 0.9 * time_limit)
        if not proof.is_complete and not can_enumerate:
            local_search(ledger, _PATIENCE, start + time_limit)
    if not proof.is_complete and can_enumerate:
        return _by_enumeration(ledger, average)
    method = BRANCH_AND_BOUND if proof.is_complete else LOCAL_SEARCH
    if proof.n_failed:
        obstacle = _failures(proof.n_failed)
    unproven = None if proof.is_complete else obstacle or f"the proof ran past the time limit of {time_limit:g} s"
    if average:
        return _with_sampling(ledger, method, unproven, max(time_limit / 2, _LEAST_SECONDS))
    widen_list(ledger, 1, start + time_limit)
    return _found(ledger, ledger.best(1), method, len(ledger.scores) + proof.n_nodes, unproven)


def _by_enumeration(ledger: Ledger, average: bool) -> Found:
    n_models, prior_inclusion = ledger.problem.space.census
    assert n_models is not None
    averages, ensemble, n_failed = enumerate_models(ledger, n_models, N_LISTED)
    found = _found(ledger, ledger.best(1), ENUMERATION, n_models, _failures(n_failed) if n_failed else None)
    if not average:
        return found
    return replace(
        found,
        masks=_listed(ledger),
        averages=averages,
        ensemble=ensemble,
        log_total=averages.log_total,
        prior_inclusion=prior_inclusion,
    )


def _with_sampling(ledger: Ledger, method: str, unproven: str | None, seconds: float) -> Found:
    sampled = sample_posterior(ledger, now() + seconds)
    widen_list(ledger, N_LISTED // 2, now() + seconds / 5)
    sampled = checked_against(ledger, sampled)
    prior_inclusion = ledger.problem.space.census.inclusion
    return replace(
        _found(ledger, _listed(ledger), method, sampled.n_models, unproven),
        averages=sampled.averages,
        ensemble=sampled.ensemble,
        log_total=sampled.log_total,
        prior_inclusion=sample_prior(ledger.problem, now() + seconds / 5)
        if prior_inclusion is None
        else prior_inclusion,
        sampling=sampled.sampling,
    )


def _found(ledger: Ledger, listed: Masks, method: str, n_models: int, unproven: str | None) -> Found:
    masks, scores = ledger.everything()
    best = np.full(masks.shape[1] + 1, np.inf)
    np.minimum.at(best, masks.sum(axis=1), scores)
    by_size = {size: score for size, score in enumerate(best.tolist()) if score < math.inf}
    first, second = np.sort(np.append(scores, math.inf))[:2].tolist()
    return Found(listed, method, n_models, by_size, second - first, unproven)


def _failures(count: int) -> str:
    return f"{counted(count, 'fit')} did not converge and got no weight"


def _listed(ledger: Ledger) -> Masks:
    """The best models, and the most probable one if the prior puts that further down."""
    best, (masks, scores) = ledger.best(N_LISTED), ledger.everything()
    favourite = masks[np.argmax(ledger.problem.space.log_prior(masks) - scores / 2)]
    return best if (best == favourite).all(axis=1).any() else np.vstack([best, favourite])
