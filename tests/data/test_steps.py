import numpy as np
import pytest

from bicpick.data.steps import recording_step

SEEDS = range(20)


def normal(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def test_real_steps_are_kept():
    random = np.random.default_rng(0)
    assert recording_step(np.append(random.normal(size=200).round(1), [-999] * 300)) == 0.1
    assert recording_step(np.log1p(random.poisson(1.0, 500))) == pytest.approx(np.log(1.5), rel=1e-12)
    assert recording_step(np.append(random.integers(2, size=300), [0.4, 0.41, 0.42, 0.43, 0.44])) == 1


@pytest.mark.parametrize(
    ("change", "step"),
    [
        (lambda x: x, 0.1),
        (lambda x: 2.54 * x, 0.254),
        (lambda x: 1.8 * x + 32, 0.18),
        (lambda x: x + 1e9, 0.1),
        (lambda x: x * 1e-30, 1e-31),
        (lambda x: (x + 1000).astype(np.float32), 0.1),
        (lambda x: x.astype(np.float32) + x[::-1].astype(np.float32), 0.1),
        (lambda x: (x + 100 * x[::-1]) - 100 * x[::-1], 0.1),
        (lambda x: np.append(x, [0.123, -0.31, 0.55, 0.551]), 0.1),
        (lambda x: np.append(x, [x.mean() + 0.03] * 100), 0.1),
        (lambda x: np.append(2.54 * x, [-999] * 5000), 0.254),
        (lambda x: np.append(x, [-999, 999] * 5000), 0.1),
        (lambda x: np.append(x, 1e20), 0.1),
    ],
)
def test_an_even_grid_gives_its_exact_step(change, step):
    for seed in SEEDS:
        values = change(normal(300, seed).round(1))
        assert recording_step(values) == recording_step(values, even=True) == step


@pytest.mark.parametrize(("size", "digits"), [(15, 1), (40, 2), (150, 3), (2000, 5)])
def test_sparse_ties_are_enough(size, digits):
    for seed in SEEDS:
        values = normal(size, seed).round(digits)
        assert recording_step(values) == (float(f"1e-{digits}") if len(set(values)) < size else 0)


@pytest.mark.parametrize("tied", [[], [0] * 16, [-50] * 400, [-999] * 10, [9999] * 2, [0, 100] * 400, [1, 2, 3] * 9])
@pytest.mark.parametrize("size", [50, 300, 19_000])
def test_heaps_in_a_continuous_column_are_no_grid(tied, size):
    assert not any(recording_step(np.append(normal(size, seed), tied)) for seed in range(5))


def test_copies_and_single_precision_are_no_grid():
    for seed in SEEDS:
        assert recording_step(normal(100, seed), np.full(100, 4.0)) == 0
    assert recording_step(np.random.default_rng(0).random(15_000, dtype=np.float32)) == 0
    assert recording_step(np.ones(5)) == recording_step(np.empty(0)) == 0


def test_a_warped_grid_gives_its_typical_gap_and_is_not_even():
    values = np.log(np.random.default_rng(0).normal(50, 10, 1000).round())
    assert recording_step(values) == pytest.approx(1 / 50, rel=0.05)
    assert recording_step(values, even=True) == 0


@pytest.mark.parametrize("values", [normal(200).round(2), np.log1p(np.arange(30.0)), normal(200), normal(30_000)])
def test_frequencies_equal_repeated_rows_in_any_order(values):
    random = np.random.default_rng(1)
    frequencies = random.integers(0, 9, len(values))
    repeated = random.permutation(np.repeat(values, frequencies))
    assert recording_step(values, frequencies.astype(float)) == recording_step(repeated)
