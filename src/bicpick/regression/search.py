"""Which search to run, and what it found."""

import time
from dataclasses import dataclass

import numpy as np

from bicpick.progress import stage
from bicpick.regression.averages import Averages, Ensemble
from bicpick.regression.enumeration import enumerate_models, expected_seconds
from bicpick.regression.local import local_search, widen_list
from bicpick.regression.problem import Ledger, Problem
from bicpick.regression.proof import MOST_PROOF_COLUMNS, Proof, prove
from bicpick.regression.sampling import Sampling, sample_posterior, sample_prior
from bicpick.regression.space import Floats, Masks

ENUMERATION, BRANCH_AND_BOUND, LOCAL_SEARCH = "enumeration", "branch and bound", "local search"
N_LISTED = 50
_PATIENCE_BEFORE_PROOF, _PATIENCE = 3, 45
_LEAST_SECONDS = 2.0  # Whatever the time limit, this much goes to enumeration or to sampling.


@dataclass(frozen=True, eq=False)
class Found:
    """`masks` are the models to list, best first. `unproven` says why the first may not be the best of all."""

    masks: Masks
    method: str
    n_models: int
    best_by_size: dict[int, float]
    unproven: str | None = None
    averages: Averages | None = None
    ensemble: Ensemble | None = None
    log_total: float | None = None
    prior_inclusion: Floats | None = None
    sampling: Sampling | None = None


def search(problem: Problem, n_rows: int, average: bool, time_limit: float) -> Found:
    ledger, space, start = Ledger(problem), problem.space, time.monotonic()
    deadline = start + time_limit
    is_wide = space.rules.starts[-1] > n_rows
    is_provable = space.n_terms > 0 and not is_wide and space.widths.sum() <= MOST_PROOF_COLUMNS
    if (average or not is_provable) and expected_seconds(problem) < max(time_limit, _LEAST_SECONDS):
        return _by_enumeration(ledger, average)
    with stage("Searching"):
        local_search(ledger, _PATIENCE_BEFORE_PROOF if is_provable else _PATIENCE, deadline)
        # The last tenth of the time is kept for a longer local search, in case the proof is not done.
        proof = prove(ledger, start + 0.9 * time_limit) if is_provable else Proof(False, 0)
        if is_provable and not proof.is_complete:
            local_search(ledger, _PATIENCE, deadline)
    if proof.is_complete:
        method, unproven = BRANCH_AND_BOUND, None
    elif is_provable:
        method, unproven = LOCAL_SEARCH, f"branch and bound did not finish within the time limit of {time_limit:g} s"
    else:
        why = "more columns than rows" if is_wide else f"more than {MOST_PROOF_COLUMNS:,} columns"
        method, unproven = LOCAL_SEARCH, f"no proof is attempted with {why}"
    if not average:
        return Found(ledger.best(1), method, len(ledger.scores) + proof.n_nodes, _best_by_size(ledger), unproven)

    seconds = max(time_limit / 2, _LEAST_SECONDS)
    sampled = sample_posterior(ledger, time.monotonic() + seconds)
    widen_list(ledger, N_LISTED // 2, time.monotonic() + seconds / 5)
    prior_inclusion = space.census.inclusion
    if prior_inclusion is None:
        prior_inclusion = sample_prior(problem, time.monotonic() + seconds / 5)
    return Found(
        _listed(ledger),
        method,
        sampled.n_models,
        _best_by_size(ledger),
        unproven,
        sampled.averages,
        sampled.ensemble,
        sampled.log_total,
        prior_inclusion,
        sampled.sampling,
    )


def _by_enumeration(ledger: Ledger, average: bool) -> Found:
    n_models, prior_inclusion = ledger.problem.space.census
    assert n_models is not None
    averages, ensemble, n_failed = enumerate_models(ledger, n_models, N_LISTED)
    unproven = f"the fit of {n_failed:,} of the models did not converge, and they got no weight" if n_failed else None
    by_size = _best_by_size(ledger)
    if not average:
        return Found(ledger.best(1), ENUMERATION, n_models, by_size, unproven)
    listed, log_total = _listed(ledger), averages.log_total
    return Found(listed, ENUMERATION, n_models, by_size, unproven, averages, ensemble, log_total, prior_inclusion)


def _listed(ledger: Ledger) -> Masks:
    """The best models, and the most probable one if the prior puts that further down."""
    best, (masks, scores) = ledger.best(N_LISTED), ledger.everything()
    favourite = masks[np.argmax(ledger.problem.space.log_prior(masks) - scores / 2)]
    return best if (best == favourite).all(axis=1).any() else np.vstack([best, favourite])


def _best_by_size(ledger: Ledger) -> dict[int, float]:
    masks, scores = ledger.everything()
    best = np.full(masks.shape[1] + 1, np.inf)
    np.minimum.at(best, masks.sum(axis=1), scores)
    return {size: score for size, score in enumerate(best.tolist()) if score < np.inf}
