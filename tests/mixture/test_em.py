import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import multivariate_normal

from bicpick.clustering.families import FAMILIES
from bicpick.clustering.mixture.components import moments_of_partition, unpacked
from bicpick.clustering.mixture.densities import expected_log_likelihood
from bicpick.clustering.mixture.e_step import NO_NOISE, moments, summarise
from bicpick.clustering.mixture.em import Pace, race
from bicpick.clustering.mixture.hierarchy import partitions
from bicpick.clustering.mixture.m_steps import M_STEPS, maximise
from bicpick.clustering.mixture.tasks import Setting, Task, perform
from bicpick.numerics.matrices import diagonalise
from tests.mixture.truth import CODES, MCLUST, assert_in_family, joint_densities, real_data

GO_ON = np.zeros(1, np.int64)


def as_rows(values):
    rows = np.ascontiguousarray(values, dtype=float)
    rows.flags.writeable = False
    return rows


def labelled(source):
    frame = real_data(source, "from_labels")
    rows = as_rows(frame.iloc[:, :4] - frame.iloc[:, :4].mean())
    start = moments_of_partition(rows, pd.factorize(frame.iloc[:, 4])[0])
    return rows, start, Setting(rows.std(axis=0), np.zeros((4, 4)), NO_NOISE)


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("source", MCLUST["from_labels"])
def test_em_from_labels_matches_mclust(source, code):
    rows, start, setting = labelled(source)
    n_params, after_one, converged = MCLUST["from_labels"][source]["families"][code]
    assert sum(FAMILIES[code].parameter_counts(3, 4).values()) == n_params

    rules = setting.rules(code, 3)
    first = summarise(rows, maximise(*M_STEPS[code], start, start, 1000), False, NO_NOISE, GO_ON)[1]
    components, last, _, _ = race(rows, start[None], rules, Pace(1e-9, np.inf, 1000), -np.inf, GO_ON)
    assert_in_family(code, unpacked(components)[2])
    if code == "VVE":  # mclust's inner iteration stops short; the next test checks ours against an optimiser.
        assert last > converged
    else:
        assert (first, last) == pytest.approx((after_one, converged), rel=1e-7)


@pytest.mark.parametrize("source", MCLUST["from_labels"])
def test_shared_axes_are_the_best_that_an_optimiser_finds(source):
    _, start, _ = labelled(source)
    weights, _, scatters = unpacked(start)
    pooled_axes = np.linalg.eigh(np.tensordot(weights, scatters, 1))[1]

    def misfit(angles):
        turn = np.zeros((4, 4))
        turn[np.triu_indices(4, 1)] = angles
        axes = pooled_axes @ expm(turn - turn.T)
        return weights @ np.log(np.einsum("im,cij,jm->cm", axes, scatters, axes)).sum(axis=1)

    ours = weights @ np.linalg.slogdet(unpacked(maximise(*M_STEPS["VVE"], start, start, 1000))[2])[1]
    assert ours == pytest.approx(
        minimize(
            misfit,
            np.zeros(6),
            method="Nelder-Mead",
            tol=1e-9,
            options={"maxfev": 5000, "initial_simplex": 0.1 * np.eye(7, 6)},
        ).fun,
        abs=1e-7,
    )


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("source", MCLUST["from_labels"])
def test_the_likelihood_never_falls(source, code):
    rows, _, setting = labelled(source)
    start = moments_of_partition(rows, np.random.default_rng(0).integers(3, size=len(rows)))
    rules, components, heights = setting.rules(code, 3), maximise(*M_STEPS[code], start, start, 1), []
    for _ in range(80):
        sums, height, _ = summarise(rows, components, M_STEPS[code].diagonal, NO_NOISE, GO_ON)
        components = maximise(*M_STEPS[code], moments(sums, components, len(rows)), components, 1)
        heights.append(height)
    assert np.diff(heights).min() > -1e-8
    cycles = [race(rows, start[None], rules, Pace(-1.0, np.inf, n), -np.inf, GO_ON)[1] for n in range(1, 15)]
    assert np.diff(cycles).min() > -1e-8


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("n_columns", [1, 2, 3, 4, 5, 9, 14])
def test_a_pass_equals_its_naive_twin_and_merges_by_adding(n_columns, diagonal):
    random = np.random.default_rng(n_columns)
    rows = as_rows(random.normal(size=(601, n_columns)) + random.integers(3, size=(601, 1)))
    components = moments_of_partition(rows, np.digitize(rows[:, 0], [0, 2]))
    weights, means, covariances = unpacked(components)
    weights *= 0.9
    covariances *= np.eye(n_columns) if diagonal else 1
    log_noise = -2.0 * n_columns
    joint = np.column_stack([joint_densities(rows, weights, means, covariances), np.full(601, 0.1 * np.exp(log_noise))])
    memberships = joint / joint.sum(axis=1, keepdims=True)
    deviations = np.concatenate([rows - means[:, None], np.ones((3, 601, 1))], axis=2)
    expected = np.tril(np.einsum("rc,cri,crj->cij", memberships[:, :3], deviations, deviations))
    expected[:, :-1, :-1] *= np.eye(n_columns) if diagonal else 1

    blocks = [summarise(block, components, diagonal, log_noise, GO_ON) for block in (rows[:290], rows[290:])]
    sums, log_likelihood, log_certainty = map(sum, zip(*blocks, strict=True))
    np.testing.assert_allclose(sums, expected, atol=1e-9)
    assert log_likelihood == pytest.approx(np.log(joint.sum(axis=1)).sum(), rel=1e-12)
    assert log_certainty == pytest.approx(np.log(memberships.max(axis=1)).sum(), rel=1e-10)


@pytest.mark.parametrize(("size", "unit"), [(3, 1.0), (12, 1.0), (4, 1e9), (12, 1e9)])
def test_eigenvalues_keep_their_digits_in_mixed_units(size, unit):
    correlation = np.corrcoef(np.random.default_rng(size).normal(size=(size, 3 * size)))
    scales = np.geomspace(1, unit, size)
    matrix, axes = correlation * np.outer(scales, scales), np.empty((size, size))
    diagonalise(matrix, axes, size)
    assert (np.diff(np.diag(matrix)) <= 0).all()
    np.testing.assert_allclose(axes.T * np.diag(matrix) @ axes / np.outer(scales, scales), correlation, atol=1e-6)


def test_the_hierarchy_equals_brute_force():
    points = np.random.default_rng(1).normal(size=(24, 2)) * [1, 3]
    unit = points / np.sqrt(points.var(axis=0).mean())

    def misfit(group):
        scatter = np.cov(unit[group].T, bias=True)
        return len(group) * np.log(np.linalg.det(scatter) + np.trace(scatter) + 1 / len(group))

    found, groups = partitions(points, list(range(1, 24)), GO_ON), [[row] for row in range(24)]
    while len(groups) > 1:
        pairs = ((a, b) for a in groups for b in groups if a < b)
        a, b = min(pairs, key=lambda pair: misfit(pair[0] + pair[1]) - misfit(pair[0]) - misfit(pair[1]))
        groups = [group for group in groups if group not in (a, b)] + [sorted(a + b)]
        labels = found[len(groups)]
        assert sorted(np.flatnonzero(labels == label).tolist() for label in set(labels)) == sorted(groups)


def test_a_task_can_travel_to_another_process():
    rows, start, setting = labelled("datasets/iris")
    task = Task(3, CODES, {}, 1e-6, 2, (0,), searched=CODES, starts=[start])
    task, setting = pickle.loads(pickle.dumps((task, setting)))
    solutions = pickle.loads(pickle.dumps(perform(task, rows, setting)))
    converged = MCLUST["from_labels"]["datasets/iris"]["families"]["VVV"][2]
    assert solutions["VVV"].log_likelihood == pytest.approx(converged, abs=1e-3)


def test_the_objective_of_em_equals_its_naive_twin():
    rows, start, _ = labelled(next(iter(MCLUST["from_labels"])))
    before, after = (maximise(*M_STEPS[code], start, start, 5) for code in ("EII", "VEV"))
    found = moments(summarise(rows, before, False, NO_NOISE, GO_ON)[0], before, len(rows))
    logs = [
        np.log([w * multivariate_normal(m, c).pdf(rows) for w, m, c in zip(*unpacked(mixture), strict=True)])
        for mixture in (before, after)
    ]
    gain = expected_log_likelihood(after, found) - expected_log_likelihood(before, found)
    assert gain * len(rows) == pytest.approx(np.sum(softmax(logs[0], axis=0) * (logs[1] - logs[0])), rel=1e-9)
