import numpy as np
import pytest

from bicpick.data.screening import copied_share, dependent_columns, heaped_share

rng = np.random.default_rng


@pytest.mark.parametrize(
    ("draw", "heap"),
    [
        (lambda random: random.normal(10, 3, 1000).round().clip(1, 12), 12),
        (lambda random: random.normal(2, 3, 1000).round().clip(0, 10), 0),
        (lambda random: random.normal(size=300).clip(max=1), 1),
        (lambda random: np.append(random.normal(size=100_000), [0.5] * 5400), 0.5),
    ],
)
def test_heaps_floors_and_ceilings_are_found(draw, heap):
    for seed in range(10):
        values = draw(rng(seed))
        assert heaped_share(values) == (heap, np.mean(values == heap))


@pytest.mark.parametrize("size", [60, 300, 30_000])
def test_ordinary_discrete_columns_have_no_heap(size):
    random = rng(0)
    columns = [random.poisson(mean, size) for mean in (0.2, 1, 3, 20)]
    columns += [random.geometric(p, size) for p in (0.1, 0.3, 0.5, 0.8)]
    columns += [random.normal(0, scale, size).round() for scale in (0.5, 2, 10)]
    columns += [np.append(random.choice(5, size, p=[0.1, 0.1, 0.1, 0.1, 0.6]), [3.1, 3.4, 3.5])]
    assert [heaped_share(column.astype(float)) for column in columns] == [None] * len(columns)


@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("n_parts", [2, 20])
def test_a_total_in_single_precision_is_a_combination(offset, n_parts):
    parts = (rng(0).lognormal(size=(500, n_parts + 1)) + offset).astype(np.float32)
    total = parts[:, 1:].sum(axis=1)
    assert dependent_columns(np.column_stack([parts, total])) == {n_parts + 1: list(range(1, n_parts + 1))}
    total[7] *= 1.001
    assert dependent_columns(np.column_stack([parts, total])) == {}


@pytest.mark.parametrize(("top", "unit"), [(16_000_000, 1), (1_000_000, 0.5)])
def test_exact_columns_that_nearly_agree_are_kept(top, unit):
    first = rng(0).integers(top // 2, top, 300).astype(float)
    assert dependent_columns(np.column_stack([first, first + unit * (np.arange(300) == 5)])) == {}


@pytest.mark.parametrize("fill", [1e20, -9.97e36, 1e9])
@pytest.mark.parametrize("n_filled", [1, 150])
def test_a_fill_value_neither_makes_copies_nor_hides_them(fill, n_filled):
    values = rng(0).normal(size=(200, 3))[:, [0, 1, 2, 1]]
    values[:n_filled] = fill
    assert dependent_columns(values) == {3: [1]}


@pytest.mark.parametrize("size", [6, 200, 30_000])
def test_frequencies_equal_repeated_rows_in_any_order(size):
    random = rng(0)
    parts = random.normal(size=(size, 3)).clip(max=1)
    values, frequencies = np.column_stack([parts, parts[:, 0] - parts[:, 2]]), random.integers(1, 6, size)
    values[0], frequencies[0] = 5, 0
    repeated = random.permutation(np.repeat(values, frequencies, axis=0))
    assert dependent_columns(values, frequencies.astype(float)) == dependent_columns(repeated) == {3: [0, 2]}
    assert heaped_share(values[:, 0], frequencies.astype(float)) == heaped_share(repeated[:, 0])
    share = 1 - len(np.unique(repeated, axis=0)) / len(repeated) if size > 20 else None
    assert copied_share(values, frequencies.astype(float)) == copied_share(repeated) == share
