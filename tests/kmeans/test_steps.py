import numpy as np
import pytest

from bicpick import select_kmeans
from bicpick.data.screening import recording_step

pytestmark = pytest.mark.filterwarnings("ignore::bicpick.BicpickWarning")


@pytest.mark.parametrize(("code", "times"), [(-999, 10), (9999, 2), (-50, 400)])
def test_a_repeated_value_that_stands_apart_is_no_recording_step(code, times):
    random = np.random.default_rng(0)
    groups = random.normal(size=(300, 2)) + np.repeat([[0, 0], [9, 0], [0, 9]], 100, axis=0)
    rows = np.vstack([groups, np.column_stack([np.full(times, code), random.normal(size=times)])])
    assert recording_step(rows[:, 0]) < 1.5
    assert sorted(select_kmeans(rows).best.model.sizes) == sorted([times, 100, 100, 100])


def test_real_steps_are_kept():
    random = np.random.default_rng(0)
    assert recording_step(np.append(random.normal(size=200).round(1), [-999] * 300)) < 1.5
    assert recording_step(np.log1p(random.poisson(1.0, 500))) == pytest.approx(np.log(1.5))
    assert recording_step(np.append(random.integers(2, size=300), [0.4, 0.41, 0.42, 0.43, 0.44])) >= 0.4


@pytest.mark.parametrize("heap", [0, 2.5, -999])
def test_a_heap_on_one_value_is_named(heap):
    rows = np.random.default_rng(0).normal(2.5, size=(300, 2))
    assert "heaped_values" not in {note.code for note in select_kmeans(rows.round(1), 1).notes}
    rows[:90, 1] = heap
    notes = {note.code: note for note in select_kmeans(rows, range(1, 4)).notes}
    assert notes["heaped_values"].doubt
    assert notes["heaped_values"].message.startswith(f"'x2' is {heap} in 30% of the rows.")


def test_copied_rows_are_doubted_and_coarse_ones_are_not():
    def is_doubted(rows):
        return any(note.code == "repeated_rows" and note.doubt for note in select_kmeans(rows, 1).notes)

    random = np.random.default_rng(0)
    rows = random.normal(size=(100, 3))
    assert is_doubted(np.repeat(rows.round(1), 4, axis=0))
    assert is_doubted(random.choice(rows, 1000))
    assert not is_doubted(random.normal(size=(5000, 2)).round())
    assert not is_doubted(random.integers(5, size=(2000, 3)))


def test_partly_copied_rows_are_flagged_but_rounded_ones_are_not():
    rows = np.random.default_rng(0).normal(size=(400, 2))
    for table, is_flagged in ((np.vstack([rows, rows[:200]]), True), (rows.round(1), False), (rows.round(), False)):
        assert any(note.code == "repeated_rows" for note in select_kmeans(table, 1).notes) == is_flagged


def test_a_few_ties_in_a_long_continuous_column_make_no_coarse_step():
    values = np.append(np.random.default_rng(0).normal(size=20_000 - 40), np.full(39, -20.0))
    assert recording_step(values) < 1e-3
