import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize
from scipy.stats import multivariate_t

from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.components.m_step import M_STEPS, constrained
from bicpick.clustering.components.packing import moments_of_memberships, unpacked, with_layout
from bicpick.clustering.em.fused import FusedMixture
from bicpick.clustering.em.iteration import Stopping
from bicpick.clustering.em.mixture import Mixture, Summary
from bicpick.clustering.sample import Sample
from bicpick.clustering.search.moves import splits
from bicpick.numerics.matrices import diagonalise
from tests.kmeans.naive import each_once
from tests.mixture.truth import CODES, MCLUST, assert_in_family, joint_densities, real_data

GO_ON = np.zeros(1, np.int64)


def moments_of_partition(sample, labels):
    return moments_of_memberships(sample, np.arange(labels.max() + 1)[:, None] == labels)


def fused(code, sample, rounding=0.0, **options):
    zeros = np.zeros(sample.values.shape[1])
    component = Gaussian(code, zeros, zeros + rounding, is_partition=options.get("is_hard", False))
    return FusedMixture(component=component, scales=sample.values.std(axis=0), **options)


def generic(mixture):
    return Mixture(mixture.component, mixture.is_hard, mixture.log_noise_density, mixture.partition)


def labelled(source):
    frame = real_data(source, "from_labels")
    sample = each_once(frame.iloc[:, :4] - frame.iloc[:, :4].mean())
    return sample, moments_of_partition(sample, pd.factorize(frame.iloc[:, 4])[0])


def tallied(n_columns):
    """Three overlapping groups with frequencies, the same as repeated rows, and the moments of three slices."""
    random = np.random.default_rng(n_columns)
    rows = random.standard_t(6, size=(601, n_columns)) + 3 * random.integers(3, size=(601, 1))
    counts = random.integers(1, 5, size=601)
    sample = Sample(rows, counts.astype(float))
    start = moments_of_partition(sample, np.digitize(rows[:, 0], [1, 4]))
    return sample, each_once(np.repeat(rows, counts, axis=0)), start


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("source", MCLUST["from_labels"])
def test_em_from_labels_matches_mclust(source, code):
    sample, start = labelled(source)
    n_params, after_one, converged = MCLUST["from_labels"][source]["families"][code]
    mixture = fused(code, sample)
    assert sum(mixture.parameter_counts(3).values()) == n_params

    own = mixture.component.in_own_layout(start)
    first = mixture.summarise(constrained(*M_STEPS[code], own, own, 1000), sample).log_likelihood
    solution = mixture.best_run([start], sample, Stopping(1e-9, np.inf, 1000), -np.inf, GO_ON)
    last = solution.log_likelihood
    assert_in_family(code, unpacked(with_layout(solution.parameters, True))[2])
    if code == "VVE":  # mclust's inner iteration stops short; the next test checks ours against an optimiser.
        assert last > converged
    else:
        assert (first, last) == pytest.approx((after_one, converged), rel=1e-7)


@pytest.mark.parametrize("source", MCLUST["from_labels"])
def test_shared_axes_are_the_best_that_an_optimiser_finds(source):
    _, start = labelled(source)
    weights, _, scatters = unpacked(start)
    pooled_axes = np.linalg.eigh(np.tensordot(weights, scatters, 1))[1]

    def misfit(angles):
        turn = np.zeros((4, 4))
        turn[np.triu_indices(4, 1)] = angles
        axes = pooled_axes @ expm(turn - turn.T)
        return weights @ np.log(np.einsum("im,cij,jm->cm", axes, scatters, axes)).sum(axis=1)

    ours = weights @ np.linalg.slogdet(unpacked(constrained(*M_STEPS["VVE"], start, start, 1000))[2])[1]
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


@pytest.mark.parametrize("code", [*CODES, "EII-t", "VVI-t", "EEE-t", "VEV-t", "EVV-t", "VVV-t"])
@pytest.mark.parametrize("source", MCLUST["from_labels"])
def test_the_likelihood_never_falls(source, code):
    sample, _ = labelled(source)
    start = moments_of_partition(sample, np.random.default_rng(0).integers(3, size=len(sample)))
    mixture, heights = fused(code, sample), []
    parameters = mixture.component.start(start)
    for _ in range(80):
        sums, height, _ = mixture.summarise(parameters, sample)
        parameters = mixture.component.maximise(sums, parameters)
        parameters[:, -1, -1] /= len(sample)
        heights.append(height)
    assert np.diff(heights).min() > -1e-8
    runs = [mixture.best_run([start], sample, Stopping(-1.0, np.inf, n), -np.inf, GO_ON) for n in range(1, 15)]
    assert np.diff([run.log_likelihood for run in runs]).min() > -1e-8


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("n_columns", [1, 2, 3, 4, 5, 9, 14])
def test_a_pass_equals_its_naive_twin_and_merges_by_adding(n_columns, diagonal):
    random = np.random.default_rng(n_columns)
    rows = random.normal(size=(601, n_columns)) + random.integers(3, size=(601, 1))
    sample = each_once(rows)
    components = moments_of_partition(sample, np.digitize(rows[:, 0], [0, 2]))
    weights, means, covariances = unpacked(components)
    weights *= 0.9
    covariances *= np.eye(n_columns) if diagonal else 1
    log_noise = -2.0 * n_columns
    joint = np.column_stack([joint_densities(rows, weights, means, covariances), np.full(601, 0.1 * np.exp(log_noise))])
    memberships = joint / joint.sum(axis=1, keepdims=True)
    deviations = np.concatenate([rows - means[:, None], np.ones((3, 601, 1))], axis=2)
    products = np.tril(np.einsum("rc,cri,crj->cij", memberships[:, :3], deviations, deviations))
    expected = with_layout(products, not diagonal)
    expected[:, 0, -1] = memberships[:, :3].sum(axis=0)

    mixture = fused("VVI" if diagonal else "VVV", sample, log_noise_density=log_noise)
    parameters = with_layout(components, not diagonal)
    blocks = [mixture.summarise(parameters, sample.take(block)) for block in (slice(290), slice(290, None))]
    sums, log_likelihood, log_certainty = Summary.merged(*blocks)
    np.testing.assert_allclose(sums[:, :-1], expected, atol=1e-9)
    assert log_likelihood == pytest.approx(np.log(joint.sum(axis=1)).sum(), rel=1e-12)
    assert log_certainty == pytest.approx(np.log(memberships.max(axis=1)).sum(), rel=1e-10)


@pytest.mark.parametrize("is_hard", [False, True])
@pytest.mark.parametrize("code", ["VVI", "VVV", "VVI-t", "VVV-t"])
@pytest.mark.parametrize("n_columns", [1, 2, 5, 9])
def test_a_pass_with_frequencies_equals_scipy_on_repeated_rows(n_columns, code, is_hard):
    sample, repeated, start = tallied(n_columns)
    mixture, rows = fused(code, sample, is_hard=is_hard), repeated.values
    parameters, df = mixture.component.start(start), 4.5 if code.endswith("-t") else np.inf
    parameters[:, 0, -1] = 1 / df
    weights, means, matrices = unpacked(with_layout(parameters, True))
    densities = np.array([multivariate_t(*pair, df=df).logpdf(rows) for pair in zip(means, matrices, strict=True)])
    np.testing.assert_allclose(mixture.component.log_density(parameters, rows), densities, rtol=1e-11)

    joint = np.exp(densities) * weights[:, None]
    joint *= joint == joint.max(axis=0) if is_hard else 1
    memberships, gaps = joint / joint.sum(axis=0), rows - means[:, None]
    pulls = memberships * (1 + n_columns / df) / (1 + np.sum(gaps @ np.linalg.inv(matrices) * gaps, axis=2) / df)
    centres = pulls @ rows / pulls.sum(axis=1)[:, None]
    scatters = np.array([np.atleast_2d(np.cov(rows.T, aweights=own, bias=True)) for own in pulls])
    scatters *= np.eye(n_columns) if code.startswith("VVI") else 1
    for engine in (mixture, generic(mixture)):
        sums, log_likelihood, log_certainty = engine.summarise(parameters, sample)
        assert log_likelihood == pytest.approx(np.log(joint.sum(axis=0)).sum(), rel=1e-11)
        assert log_certainty == pytest.approx(np.log(memberships.max(axis=0)).sum(), rel=1e-9)
        following = unpacked(with_layout(engine.component.maximise(sums, parameters), True))
        for found, expected in zip(following, (memberships.sum(axis=1), centres, scatters), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("kind", ["soft", "noise", "hard", "given"])
@pytest.mark.parametrize("code", ["VVI", "VVV", "VVI-t", "VVV-t"])
@pytest.mark.parametrize("n_columns", [1, 2, 5, 9])
def test_the_fused_pass_equals_the_generic_one(n_columns, code, kind):
    sample, repeated, start = tallied(n_columns)
    options = {
        "soft": {},
        "noise": {"log_noise_density": -3.0 * n_columns},
        "hard": {"is_hard": True},
        "given": {"is_hard": True, "partition": lambda rows: np.digitize(rows[:, -1], [0, 3]).astype(np.int32)},
    }[kind]
    mixture = fused(code, sample, np.linspace(0.01, 0.2, n_columns), **options)
    parameters = mixture.component.start(start)
    parameters[:, -1, -1] *= 0.9 if kind == "noise" else 1
    expected = generic(mixture).summarise(parameters, repeated)
    for rows in (sample, repeated):
        found = mixture.summarise(parameters, rows)
        np.testing.assert_allclose(found.statistics, expected.statistics, atol=1e-8)
        assert found[1:] == pytest.approx(expected[1:], rel=1e-10)
    labels = [engine.classify(parameters, sample.values)[0].tolist() for engine in (mixture, generic(mixture))]
    assert labels[0] == labels[1]


@pytest.mark.parametrize(
    ("code", "is_hard"),
    [
        *((code, False) for code in ("EII", "VEI", "EEE", "VVE", "EEV", "VVV", "VVI-t", "EEE-t", "VVV-t")),
        *((code, True) for code in ("EII", "VVI", "EEE", "VVV", "VII-t", "VVV-t")),
    ],
)
def test_the_compiled_run_equals_the_generic_one(monkeypatch, code, is_hard):
    sample, repeated, start = tallied(3)
    starts = [moments_of_partition(sample, np.digitize(sample.values[:, 1], [-1, 1])), start]
    mixture, stopping = fused(code, sample, is_hard=is_hard), Stopping(1e-9, np.inf, 1000)
    found = mixture.best_run(starts, sample, stopping, -np.inf, GO_ON)
    stays = generic(mixture).best_run([found.parameters], repeated, stopping, -np.inf, GO_ON)
    assert stays.log_likelihood == pytest.approx(found.log_likelihood, abs=1e-6)

    # Leaps measured in other units can end on another local maximum.
    monkeypatch.setattr(Mixture, "units", lambda _, parameters: mixture.units(parameters))
    expected = generic(mixture).best_run(starts, repeated, stopping, -np.inf, GO_ON)
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    assert found.log_certainty == pytest.approx(expected.log_certainty, rel=1e-4)
    np.testing.assert_allclose(found.parameters, expected.parameters, atol=1e-4)
    for engine in (mixture, generic(mixture)):
        assert engine.best_run(starts, sample, stopping, found.log_likelihood + 0.01, GO_ON) is None


@pytest.mark.parametrize("code", ["EII", "EEI-t", "VVI", "VVI-t", "EEE", "EEE-t", "VVV", "VVV-t"])
@pytest.mark.parametrize("tolerance", [1e-7, 0.3])
def test_what_classification_em_keeps_from_other_starts_changes_nothing(code, tolerance):
    random = np.random.default_rng(0)
    values = random.standard_t(6, (700, 5)) @ random.normal(size=(5, 5)) + 9 * random.normal(size=(4, 5)).repeat(175, 0)
    sample, stopping = Sample(values, random.integers(1, 4, 700) * 1.0), Stopping(tolerance, np.inf, 200)
    mixture = fused(code, sample, is_hard=True, rounding=0.01)
    parent = mixture.best_run([moments_of_partition(sample, np.arange(700) // 175)], sample, stopping, -np.inf, GO_ON)
    starts, ends = splits(mixture.moments(parent.parameters, sample), mixture.scales, 1, 9, random) * 2, np.empty(14)
    found = mixture.best_run(starts, sample, stopping, -1e9, GO_ON, ends)
    alone = [mixture.best_run([start], sample, stopping, -1e9, GO_ON) for start in starts]
    np.testing.assert_allclose(ends, [np.nan if each is None else each.log_likelihood for each in alone], rtol=1e-12)
    assert found.log_likelihood == pytest.approx(generic(mixture).summarise(found.parameters, sample)[1], rel=1e-11)


def test_both_runs_give_up_on_a_collapse():
    sample = each_once(np.r_[np.random.default_rng(0).normal(size=100), np.full(20, 3.0)][:, None])
    start = moments_of_partition(sample, (sample.values[:, 0] > 1.5).astype(int))
    mixture = FusedMixture(component=Gaussian("V", np.full(1, 1e-3), np.zeros(1)), scales=np.ones(1))
    for engine in (mixture, generic(mixture)):
        assert engine.best_run([start], sample, Stopping(1e-9, np.inf, 1000), -np.inf, GO_ON) is None


@pytest.mark.parametrize(("size", "unit"), [(3, 1.0), (5, 1.0), (12, 1.0), (40, 9e3), (4, 1e9), (12, 1e9)])
def test_eigenvalues_keep_their_digits_in_mixed_units(size, unit):
    correlation = np.corrcoef(np.random.default_rng(size).normal(size=(size, 3 * size)))
    scales = np.geomspace(1, unit, size)
    matrix, axes = correlation * np.outer(scales, scales), np.empty((size, size))
    diagonalise(matrix, axes, size)
    assert (np.diff(np.diag(matrix)) <= 0).all()
    np.testing.assert_allclose(axes.T * np.diag(matrix) @ axes / np.outer(scales, scales), correlation, atol=1e-6)


@pytest.mark.parametrize("size", [2, 5, 9, 30])
@pytest.mark.parametrize("kind", ["random", "diagonal", "repeated", "singular", "blocks", "huge", "tiny"])
def test_eigenvalues_and_axes_are_those_of_lapack(size, kind):
    root = np.random.default_rng(size).normal(size=(size, 2 * size))
    plain, parity = root @ root.T, np.arange(size) % 2
    given = {
        "random": plain,
        "diagonal": np.diag(np.diag(plain)),
        "repeated": np.eye(size) + 1,
        "singular": root[:, :2] @ root[:, :2].T,
        "blocks": plain * (parity == parity[:, None]),
        "huge": 1e200 * plain,
        "tiny": 1e-200 * plain,
    }[kind]
    matrix, axes, largest = given.copy(), np.empty((size, size)), given.max()
    diagonalise(matrix, axes, size)
    np.testing.assert_allclose(np.diag(matrix), np.linalg.eigvalsh(given)[::-1], atol=1e-10 * largest)
    np.testing.assert_allclose(axes @ axes.T, np.eye(size), atol=1e-12)
    np.testing.assert_allclose(axes.T * np.diag(matrix) @ axes, given, atol=1e-6 * largest)


def test_a_mixture_and_its_solution_can_travel_to_another_process():
    sample, start = labelled("datasets/iris")
    mixture, sample = pickle.loads(pickle.dumps((fused("VVV", sample), sample)))
    solution = mixture.best_run([start], sample, Stopping(1e-6, np.inf, 1000), -np.inf, GO_ON)
    converged = MCLUST["from_labels"]["datasets/iris"]["families"]["VVV"][2]
    assert pickle.loads(pickle.dumps(solution)).log_likelihood == pytest.approx(converged, abs=1e-3)
