"""How many starts were tried for a count and family, and how many ended at its best likelihood."""

from dataclasses import replace

import numpy as np
import pytest

from bicpick.clustering.em.iteration import Stopping
from bicpick.clustering.search.moves import MomentMoves
from bicpick.clustering.search.plan import Nesting
from bicpick.clustering.search.task import Task, Worker
from tests.kmeans.naive import each_once
from tests.mixture.test_em import GO_ON, fused, generic, moments_of_partition

# Two clusters for three groups: the better fit joins the two that are closer.
VALUES = np.random.default_rng(0).normal(np.repeat([0.0, 10.0, 30.0], 60))
SAMPLE = each_once(VALUES[:, None])
GOOD, NEARLY, POOR = (moments_of_partition(SAMPLE, (cut < VALUES).astype(int)) for cut in (20, 11, 5))
BROKEN = GOOD * np.nan
ENGINES = [fused("V", SAMPLE), generic(fused("V", SAMPLE))]


@pytest.mark.parametrize("mixture", ENGINES)
def test_a_run_counts_the_starts_that_end_at_its_best(mixture):
    starts, stopping, ends = [POOR, GOOD, BROKEN, NEARLY], Stopping(1e-8, np.inf, 500), np.empty(4)
    with np.errstate(all="ignore"):
        alone = [mixture.best_run([start], SAMPLE, stopping, -np.inf, GO_ON) for start in starts]
        found = mixture.best_run(starts, SAMPLE, stopping, -np.inf, GO_ON, ends)
    np.testing.assert_allclose(ends, [each.log_likelihood if each else np.nan for each in alone])
    assert (found.n_starts, found.n_reached) == (4, 2)


@pytest.mark.long
def test_tasks_add_up_their_starts_and_a_refit_is_none():
    worker = Worker(SAMPLE, {"V": ENGINES[0]}, Nesting({"V": []}, {"V": set()}), MomentMoves(np.ones(1)), GO_ON)
    task, counts = Task(2, {"V": 0.0}, {}, 1e-3, np.inf, (0,), searched=["V"]), []
    for starts in ([POOR, POOR], [POOR], [GOOD, POOR], [GOOD, BROKEN]):
        task.solutions = worker(replace(task, starts=starts))
        counts.append((task.solutions["V"].n_reached, task.solutions["V"].n_starts))
    assert counts == [(2, 2), (3, 3), (1, 5), (2, 7)]
    moved = replace(worker, sample=SAMPLE.take(slice(0, None, 2)))(replace(task, refits={"V": 1e-8}))["V"]
    assert (moved.n_reached, moved.n_starts) == (2, 7)
