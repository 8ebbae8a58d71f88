import operator

import numpy as np
from threadpoolctl import threadpool_info

from bicpick.runtime.workers import Workers


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_sums_are_bit_for_bit_the_same_on_any_number_of_threads():
    values = np.random.default_rng(0).standard_cauchy(100_000)
    totals = set()
    for jobs in (1, 2, 5):
        with Workers(jobs) as workers:
            totals.add(workers.summarise(lambda rows: values[rows].sum(), operator.add, len(values), 777))
    assert len(totals) == 1
    np.testing.assert_allclose(totals.pop(), values.sum())


def test_a_worker_may_map_without_deadlock():
    with Workers(1) as workers:
        assert list(workers.map(lambda n: sum(workers.map(abs, range(n))), [3, 4])) == [3, 6]


def test_blas_threads_come_back_after_overlapping_searches():
    before = blas_threads()
    first, second = Workers(1).__enter__(), Workers(1).__enter__()
    first.__exit__()
    assert 1 in blas_threads()
    second.__exit__()
    assert blas_threads() == before
